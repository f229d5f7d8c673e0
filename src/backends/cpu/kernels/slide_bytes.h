/* Depthwise convolution of bytes by a 3x3 window, a whole vector of bytes at a time. Interleaving
 * three lines gives each channel a word for `dot`, and the packing of the results undoes its order.
 */
#ifndef FRL_CPU_KERNELS_SLIDE_BYTES_H
#define FRL_CPU_KERNELS_SLIDE_BYTES_H

#include "backends/cpu/vector/blocks.h"
#include "slide.h"

#if DOT_DEPTH == 4
/* Each member has the four vectors of words that one vector of bytes becomes. */
typedef struct byte_filter {
    vi32 taps[SLIDE_SIDE][4], bias[4], scales[4];
} byte_filter;

typedef struct byte_slider {
    const char *lines[SLIDE_SIDE];
    /* As offsets into a line, which in the leading padding have wrapped. */
    size_t offset, step, end;
    size_t channels;
    vu8 padding, flip;
} byte_slider;

/* Half a vector of channels still gains. */
INLINE bool can_slide_bytes(const frl_cpu_depthwise *job)
{
    return job->in_bytes && job->down.kernel == SLIDE_SIDE && !job->result.keep_sums &&
           job->channels % 4 == 0 && job->channels >= (CHEAP_TAILS ? LANES + 4 : VECTOR_BYTES);
}

/* The packed filter's words for the channels from `first` on, in the order of interleaving. */
INLINE void gather_filter(const frl_cpu_depthwise *job, size_t first, byte_filter *filter)
{
    const size_t stride = (size_t)(FRL_CPU_FILTER_TAPS + SLIDE_SIDE) * LANES;
    for (size_t i = 0; i < LANES; i++) {
        const size_t channel = FRL_MIN(first + 4 * i, job->channels - 4);
        const size_t vector = channel / LANES;
        const float *words = job->filter + vector * stride + channel -
                             FRL_MIN(vector * LANES, job->channels - LANES);
#define COPY_BLOCK(member, line)                                                               \
    memcpy((char *)&filter->member[i % 4] + i / 4 * BLOCK_BYTES, words + (size_t)(line)*LANES, \
           BLOCK_BYTES)
        COPY_BLOCK(bias, FRL_CPU_FILTER_BIAS);
        COPY_BLOCK(scales, FRL_CPU_FILTER_SCALE);
        UNROLL
        for (size_t tap = 0; tap < SLIDE_SIDE; tap++)
            COPY_BLOCK(taps[tap], FRL_CPU_FILTER_TAPS + tap);
#undef COPY_BLOCK
    }
}

/* The fourth byte of each word meets a weight of zero. */
INLINE void next_byte_column(byte_slider *window, vi32 *column)
{
    vu8 lines[SLIDE_SIDE] = {window->padding, window->padding, window->padding};
    if (__builtin_expect(window->offset < window->end, 1)) {
        UNROLL
        for (size_t y = 0; y < SLIDE_SIDE; y++)
            lines[y] =
                load_bytes(window->lines[y] + window->offset, window->channels) ^ window->flip;
    }
    window->offset += window->step;
    UNROLL
    for (size_t i = 0; i < 4; i++)
        column[i] = (vi32)interleave(interleave(lines[0], lines[1], 1, i / 2),
                                     interleave(lines[2], lines[2], 1, i / 2), 2, i % 2);
}

INLINE void add_byte_column(vi32 *sums, const vi32 *before, const vi32 *column, const vi32 *taps)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        sums[i] = dot(before[i], column[i], taps[i]);
}

/* `one` and `two` are the sums of the windows that have taken so many columns. */
INLINE void slide_bytes(byte_slider window, size_t stride, const byte_filter *filter,
                        const ending *end, char *y, size_t y_step, size_t pixels)
{
    vi32 column[4];
    vi32 one[4];
    vi32 two[4];
    vi32 all[4];
    next_byte_column(&window, column);
    add_byte_column(one, filter->bias, column, filter->taps[0]);
    if (stride == 1) {
        next_byte_column(&window, column);
        add_byte_column(two, one, column, filter->taps[1]);
        add_byte_column(one, filter->bias, column, filter->taps[0]);
    }
    for (; pixels; pixels--, y += y_step) {
        if (stride == 2) {
            next_byte_column(&window, column);
            add_byte_column(two, one, column, filter->taps[1]);
        }
        next_byte_column(&window, column);
        const byte_filter *in_memory = compiler_barrier(filter);
        add_byte_column(all, two, column, in_memory->taps[2]);
        if (stride == 1)
            add_byte_column(two, one, column, filter->taps[1]);
        add_byte_column(one, in_memory->bias, column, filter->taps[0]);
        UNROLL
        for (size_t i = 0; i < 4; i++)
            all[i] = round_to_i32(to_f32(all[i]) * (vf32)in_memory->scales[i]);
        const vu8 bytes = min_bytes(max_bytes(pack_blocks(all, end->zero), end->least), end->most);
        store_bytes(y, bytes ^ end->flip, window.channels);
    }
}

/* With dilation, outputs that share columns lie that far apart, in as many phases. */
INLINE void slide_byte_lines(const frl_cpu_depthwise *restrict job, size_t stride, uint8_t flip)
{
    const frl_cpu_axis across = job->across;
    const size_t phases = across.dilation;
    const ending end = ending_of(&job->result);
    byte_slider window = {
        .step = phases * job->pixel_stride,
        .end = across.input * job->pixel_stride,
        .channels = CHEAP_TAILS ? FRL_MIN(job->channels, VECTOR_BYTES) : VECTOR_BYTES,
        .padding = splat_bytes(*(const uint8_t *)job->padding ^ flip),
        .flip = splat_bytes(flip),
    };
    for (size_t next = 0; next < job->channels; next += VECTOR_BYTES) {
        const size_t first = FRL_MIN(next, job->channels - window.channels);
        byte_filter filter;
        gather_filter(job, first, &filter);
        for (size_t line = 0; line < job->lines; line++) {
            const size_t top = (job->first_line + line) * job->down.stride - job->down.pad;
            char *y = (char *)end.result.y + line * across.output * end.result.stride + first;
            UNROLL
            for (size_t k = 0; k < SLIDE_SIDE; k++)
                window.lines[k] = input_line(job, top + k * job->down.dilation, first);
            for (size_t phase = 0; phase < FRL_MIN(phases, across.output); phase++) {
                window.offset = (phase - across.pad) * job->pixel_stride;
                slide_bytes(window, stride, &filter, &end, y + phase * end.result.stride,
                            phases * end.result.stride,
                            phases == 1 ? across.output
                                        : frl_divide_up(across.output - phase, phases));
            }
        }
    }
}

/* `flip` gives the input the signedness that `dot` takes. */
__attribute__((noinline, unused)) static void slide_byte_job(const frl_cpu_depthwise *restrict job,
                                                             uint8_t flip)
{
    if (job->across.stride == 1)
        slide_byte_lines(job, 1, flip);
    else
        slide_byte_lines(job, 2, flip);
}
#endif

#endif
