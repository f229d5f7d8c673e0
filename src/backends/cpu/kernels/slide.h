/* Depthwise convolution of floats by a 3x3 window, with nothing after it but a clamp. The weights
 * of one vector of channels stay in registers while the window slides along a line. */
#ifndef FRL_CPU_KERNELS_SLIDE_H
#define FRL_CPU_KERNELS_SLIDE_H

#include "finish.h"

enum {
    SLIDE_SIDE = 3,
    SLIDE_TAPS = SLIDE_SIDE * SLIDE_SIDE,
    /* Addresses 4 KiB apart compete for one set of the first cache. That matters less where a
     * vector is a whole line of it, which the next vector of channels does not come back to. */
    PATCH_BYTES = VECTOR_BYTES < 64 ? 4096 : 16384,
    SHORTEST_SLIDE = 8,
    LINES_IN_PATCH = 2,
};

typedef struct slider {
    const char *lines[SLIDE_SIDE];
    /* As offsets into a line, which in the leading padding have wrapped. */
    size_t offset, step, end;
    size_t channels;
    vf32 weights[SLIDE_TAPS];
} slider;

/* Where the job's line of input lies, or else the padding. */
INLINE const char *input_line(const frl_cpu_depthwise *job, size_t line, size_t offset)
{
    if (line >= job->down.input)
        return job->padding;
    return (const char *)job->x + (line & (job->ring_lines - 1)) * job->line_stride + offset;
}

INLINE bool can_slide(const frl_cpu_depthwise *job)
{
    return job->down.kernel == SLIDE_SIDE && job->across.kernel == SLIDE_SIDE &&
           job->across.stride <= 2 && job->across.dilation == 1 &&
           (CHEAP_TAILS || job->channels >= LANES) && !job->result.slopes &&
           !job->result.hard_swish && !job->has_infinity;
}

/* Adds the next column of input to `count` sums. It is column `tap` of the first one's window. That
 * sum takes a column's products together, which shortens its chain of dependent steps. */
INLINE void add_column(slider *window, size_t stride, size_t tap, size_t count, vf32 *sums)
{
    if (__builtin_expect(window->offset < window->end, 1)) {
        vf32 column = {0};
        UNROLL
        for (size_t y = 0; y < SLIDE_SIDE; y++) {
            const vf32 *weights = window->weights + y * SLIDE_SIDE;
            const vf32 value =
                in_register(load_f32(window->lines[y] + window->offset, window->channels));
            column = y ? add_product(column, value, weights[tap]) : value * weights[tap];
            UNROLL
            for (size_t i = 1; i < count; i++)
                sums[i] = add_product(sums[i], value, weights[tap - i * stride]);
        }
        sums[0] += column;
    }
    window->offset += window->step;
}

INLINE void slide(slider *window, size_t stride, const float *start, frl_cpu_result result,
                  size_t pixels)
{
    vf32 sums[SLIDE_SIDE] = {load_f32(start, LANES), load_f32(start, LANES)};
    add_column(window, stride, 0, 1, sums);
    if (stride == 1)
        add_column(window, stride, 1, 2, sums);
    const size_t open = stride == 1 ? 3 : 2;
    for (char *y = result.y; pixels; pixels--, y += result.stride) {
        sums[open - 1] = load_f32(compiler_barrier(start), LANES);
        if (stride == 2)
            add_column(window, stride, 1, 1, sums);
        add_column(window, stride, 2, open, sums);
        store_f32(y, clamp_f32(sums[0], result.least, result.most), window->channels);
        sums[0] = sums[1];
        sums[1] = sums[2];
    }
}

/* Every vector of channels, over `count` pixels of up to LINES_IN_PATCH lines. */
INLINE void slide_patch(const frl_cpu_depthwise *restrict job, size_t stride, size_t line,
                        size_t pixel, size_t count)
{
    const size_t lines = FRL_MIN(job->lines - line, (size_t)LINES_IN_PATCH);
    const char *inputs[LINES_IN_PATCH][SLIDE_SIDE];
    for (size_t i = 0; i < lines; i++) {
        const size_t top = (job->first_line + line + i) * job->down.stride - job->down.pad;
        for (size_t y = 0; y < SLIDE_SIDE; y++)
            inputs[i][y] = input_line(job, top + y * job->down.dilation, 0);
    }
    slider window = {.step = job->pixel_stride, .end = job->across.input * job->pixel_stride};
    window.channels = CHEAP_TAILS ? FRL_MIN(job->channels, LANES) : LANES;
    frl_cpu_result result = job->result;
    char *y = (char *)result.y + (line * job->across.output + pixel) * result.stride;
    const float *filter = job->filter;
    for (size_t first = 0; first < job->channels; first += LANES) {
        const size_t at = FRL_MIN(first, job->channels - window.channels) * sizeof(float);
        UNROLL
        for (size_t tap = 0; tap < SLIDE_TAPS; tap++)
            window.weights[tap] = load_f32(filter + (FRL_CPU_FILTER_TAPS + tap) * LANES, LANES);
        for (size_t i = 0; i < lines; i++) {
            memcpy((void *)window.lines, (const void *)inputs[i], sizeof window.lines);
            window.offset = (pixel * stride - job->across.pad) * window.step + at;
            result.y = y + i * job->across.output * result.stride + at;
            slide(&window, stride, filter + (size_t)FRL_CPU_FILTER_START * LANES, result, count);
        }
        filter += (size_t)(FRL_CPU_FILTER_TAPS + SLIDE_TAPS) * LANES;
    }
}

/* A patch is narrow enough to be still in the cache for the next line or vector of channels. */
INLINE void slide_lines(const frl_cpu_depthwise *restrict job, size_t stride)
{
    const size_t run =
        FRL_MAX((size_t)PATCH_BYTES >> __builtin_ctzll(job->pixel_stride), (size_t)SHORTEST_SLIDE);
    for (size_t line = 0; line < job->lines; line += LINES_IN_PATCH)
        for (size_t pixel = 0; pixel < job->across.output; pixel += run)
            slide_patch(job, stride, line, pixel, FRL_MIN(job->across.output - pixel, run));
}

/* On its own, it has all the registers. */
__attribute__((noinline, unused)) static void slide_job(const frl_cpu_depthwise *restrict job)
{
    if (job->across.stride == 1)
        slide_lines(job, 1);
    else
        slide_lines(job, 2);
}

#endif
