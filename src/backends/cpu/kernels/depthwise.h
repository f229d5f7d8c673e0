/* Depthwise convolution. Quantised values go through floats too, which hold their sums exactly. */
#ifndef FRL_CPU_KERNELS_DEPTHWISE_H
#define FRL_CPU_KERNELS_DEPTHWISE_H

#include "narrow.h"

enum {
    MOST_SLIDING = 5
};

/* With `parts`, bytes are multiplied by `dot`, a whole column at a time, and each weight is the sum
 * of that many signed bytes. */
typedef struct sliding_shape {
    frl_cpu_element element;
    size_t size, stride, parts;
} sliding_shape;

/* One vector of channels, and what its outputs have in common. */
typedef struct channel_vector {
    frl_cpu_element element;
    size_t first, count;
    vf32 start, scale;
    vi32 bias;
} channel_vector;

INLINE size_t element_bytes(frl_cpu_element element)
{
    return element == FRL_CPU_F32 ? 4 : 1;
}

INLINE vf32 load_element(frl_cpu_element element, const void *from, size_t count)
{
    if (element == FRL_CPU_F32)
        return load_f32(from, count);
    return to_f32(element == FRL_CPU_U8 ? load_u8(from, count) : load_i8(from, count));
}

INLINE vf32 filter_vector(const frl_cpu_depthwise *job, size_t line, size_t first)
{
    return load_f32(job->filter + line * job->filter_stride + first, LANES);
}

INLINE channel_vector channel_vector_of(const frl_cpu_depthwise *job, frl_cpu_element element,
                                        size_t first, size_t count)
{
    channel_vector channels = {element, first, count};
    if (element == FRL_CPU_F32 || !job->result.keep_sums)
        channels.start = filter_vector(job, FRL_CPU_FILTER_START, first);
    if (element != FRL_CPU_F32) {
        channels.scale = filter_vector(job, FRL_CPU_FILTER_SCALE, first);
        channels.bias = (vi32)filter_vector(job, FRL_CPU_FILTER_BIAS, first);
    }
    return channels;
}

INLINE void store_channels(const frl_cpu_result *result, const channel_vector *channels,
                           char *pixel, vf32 sum)
{
    const size_t count = channels->count;
    if (channels->element == FRL_CPU_F32)
        store_f32(pixel + channels->first * 4, clamp_f32(sum, result->least, result->most), count);
    else if (__builtin_expect(result->keep_sums, 0))
        store_i32(pixel + channels->first * 4, wrapping_add(truncate_to_i32(sum), channels->bias),
                  count);
    else
        store_u8(pixel + channels->first, narrow_float(sum * channels->scale, result->range),
                 count);
}

INLINE void store_whole(const frl_cpu_result *result, const channel_vector *channels, char *pixel, vi32 sum)
{
    if (__builtin_expect(result->keep_sums, 0))
        store_i32(pixel + channels->first * 4, sum, channels->count);
    else
        store_u8(pixel + channels->first, narrow_float(to_f32(sum) * channels->scale, result->range), channels->count);
}

/* A window that slides along a line. Each column of input is loaded once, and added to the sums of
 * all the outputs that it is part of. */
typedef struct slider {
    vf32 weights[MOST_SLIDING][MOST_SLIDING];
    vf32 sums[MOST_SLIDING];
    vf32 padding;
    /* The same, for a shape with parts. */
    vi32 columns_of[2][MOST_SLIDING];
    vi32 wholes[MOST_SLIDING];
    vi32 whole_start, whole_padding;
    const char *lines[MOST_SLIDING];
    /* Of the next column within each line. In the leading padding it has wrapped. */
    size_t offset, step, end;
size_t result_step;
} slider;

#if DOT_DEPTH == 4
INLINE void feed_bytes(slider *window, sliding_shape shape, size_t count, size_t place)
{
    vi32 column = window->whole_padding;
    if (__builtin_expect(window->offset < window->end, 1)) {
        UNROLL
        for (size_t k = 0; k < shape.size; k++) column = insert_bytes(column, k, window->lines[k] + window->offset, count);
    }
    window->offset += window->step;
    if (shape.element == FRL_CPU_I8)
        column = (vi32)((vu8)column ^ 128);
    UNROLL
    for (size_t part = 0; part < shape.parts; part++) {
        UNROLL
        for (size_t later = 0; later * shape.stride <= place; later++)
            window->wholes[later] = dot(window->wholes[later], column,
                                        window->columns_of[part][place - later * shape.stride]);
    }
}
#endif

/* `place` is the column's place in the window of the next output. */
INLINE void feed_column(slider *window, sliding_shape shape, size_t count, size_t place)
{
#if DOT_DEPTH == 4
    if (shape.parts) {
        feed_bytes(window, shape, count, place);
        return;
    }
#endif
    vf32 values[MOST_SLIDING];
    if (__builtin_expect(window->offset < window->end, 1)) {
        UNROLL
        for (size_t k = 0; k < shape.size; k++) values[k] = load_element(shape.element, window->lines[k] + window->offset, count);
    } else {
        UNROLL
        for (size_t k = 0; k < shape.size; k++)
            values[k] = window->padding;
    }
    window->offset += window->step;
    UNROLL
    for (size_t k = 0; k < shape.size; k++) {
        UNROLL
        for (size_t later = 0; later * shape.stride <= place; later++)
            window->sums[later] = multiply_add(
                values[k], window->weights[k][place - later * shape.stride], window->sums[later]);
    }
}

/* `outputs` neighbours, or with dilation every so many, which is to say those that share columns. */
INLINE void slide(const frl_cpu_result *result, sliding_shape shape, slider *window,
                  const channel_vector *channels, char *pixel, size_t outputs)
{
    const size_t live = frl_divide_up(shape.size, shape.stride);
    UNROLL
    for (size_t later = 0; later < live; later++) {
        window->sums[later] = channels->start;
        window->wholes[later] = window->whole_start;
    }
    UNROLL
    for (size_t place = 0; place < shape.size - shape.stride; place++)
        feed_column(window, shape, channels->count, place);
    do {
        UNROLL
        for (size_t place = shape.size - shape.stride; place < shape.size; place++)
            feed_column(window, shape, channels->count, place);
if (shape.parts)
store_whole(result, channels, pixel, window->wholes[0]);
else
store_channels(result, channels, pixel, window->sums[0]);
        pixel += window->result_step;
        UNROLL
        for (size_t later = 0; later < live; later++) {
window->sums[later] = later + 1 < live ? window->sums[later + 1] : channels->start;
window->wholes[later] = later + 1 < live ? window->wholes[later + 1] : window->whole_start;
}
} while (--outputs);
}

/* Signed inputs are made unsigned, so the start takes 128 of each weight back. */
INLINE void load_weights(const frl_cpu_depthwise *job, sliding_shape shape, slider *window,
                         const channel_vector *channels)
{
    window->whole_start = channels->bias;
    UNROLL
    for (size_t x = 0; x < shape.size; x++) {
        window->columns_of[0][x] = window->columns_of[1][x] = splat_i32(0);
        UNROLL
        for (size_t y = 0; y < shape.size; y++) {
            window->weights[y][x] = filter_vector(job, FRL_CPU_FILTER_TAPS + y * shape.size + x, channels->first);
            if (!shape.parts)
                continue;
            const vi32 weight = truncate_to_i32(window->weights[y][x]);
            const vi32 half = shape.parts == 2 ? weight >> 1 : splat_i32(0);
            window->columns_of[0][x] |= ((weight - half) & 255) << 8 * (int)y;
            window->columns_of[1][x] |= (half & 255) << 8 * (int)y;
            if (shape.element == FRL_CPU_I8)
                window->whole_start = wrapping_add(window->whole_start, weight * -128);
        }
    }
}

INLINE void find_lines(const frl_cpu_depthwise *job, sliding_shape shape, slider *window, size_t line, size_t first)
{
    size_t y = (job->first_line + line) * job->down.stride - job->down.pad;
    UNROLL
    for (size_t k = 0; k < shape.size; k++, y += job->down.dilation) {
        const char *start = y < job->down.input ? (const char *)job->x + y * job->line_stride : job->padding;
        window->lines[k] = start + first * element_bytes(shape.element);
    }
}

INLINE void slide_channels(const frl_cpu_depthwise *job, sliding_shape shape, size_t first, size_t count)
{
    const vu8 padding = splat_bytes(shape.element == FRL_CPU_F32 ? 0 : (uint8_t)job->zero);
    const channel_vector channels = channel_vector_of(job, shape.element, first, count);
    const frl_cpu_result result = job->result;
    const size_t phases = shape.stride == 1 ? job->across.dilation : 1;
    slider window;
    window.padding = load_element(shape.element, &padding, LANES);
    window.whole_padding = (vi32)padding;
    window.step = phases * job->pixel_stride;
    window.end = job->across.input * job->pixel_stride;
    window.result_step = phases * result.stride;
    load_weights(job, shape, &window, &channels);
    for (size_t phase = 0; phase < FRL_MIN(phases, job->across.output); phase++) {
        const size_t outputs = phases == 1 ? job->across.output : frl_divide_up(job->across.output - phase, phases);
        for (size_t line = 0; line < job->lines; line++) {
            find_lines(job, shape, &window, line, first);
            window.offset = (phase - job->across.pad) * job->pixel_stride;
            slide(&result, shape, &window, &channels,
                  (char *)result.y + (line * job->across.output + phase) * result.stride, outputs);
        }
    }
}

/* The last vector of channels overlaps the one before it. */
INLINE void depthwise_sliding(const frl_cpu_depthwise *restrict job, sliding_shape shape)
{
    if (CHEAP_TAILS && job->channels < LANES) {
        slide_channels(job, shape, 0, job->channels);
        return;
    }
    for (size_t first = 0; first < job->channels; first += LANES)
        slide_channels(job, shape, FRL_MIN(first, job->channels - LANES), LANES);
}

INLINE void depthwise_square(const frl_cpu_depthwise *restrict job, sliding_shape shape)
{
    const bool has_dot = DOT_DEPTH == 4 && shape.element != FRL_CPU_F32 && shape.size <= DOT_DEPTH;
    if (has_dot && job->weight_parts == 1)
        depthwise_sliding(job, (sliding_shape){shape.element, shape.size, shape.stride, 1});
    else if (has_dot && job->weight_parts == 2)
        depthwise_sliding(job, (sliding_shape){shape.element, shape.size, shape.stride, 2});
    else
        depthwise_sliding(job, shape);
}

INLINE void depthwise_pixel(const frl_cpu_depthwise *job, const channel_vector *channels,
                            size_t line, size_t column)
{
    const frl_cpu_element element = channels->element;
    const char *image = (const char *)job->x + channels->first * element_bytes(element);
    vf32 sum = channels->start;
    size_t tap = FRL_CPU_FILTER_TAPS;
    size_t y = (job->first_line + line) * job->down.stride - job->down.pad;
    for (size_t ky = 0; ky < job->down.kernel; ky++, y += job->down.dilation) {
        const size_t width = y < job->down.input ? job->across.input : 0;
        size_t x = column * job->across.stride - job->across.pad;
        for (size_t kx = 0; kx < job->across.kernel; kx++, x += job->across.dilation) {
            vf32 value = splat_f32((float)job->zero);
            if (x < width)
                value = load_element(element, image + y * job->line_stride + x * job->pixel_stride,
                                     channels->count);
            sum = multiply_add(value, filter_vector(job, tap++, channels->first), sum);
        }
    }
    char *pixel = (char *)job->result.y + (line * job->across.output + column) * job->result.stride;
    store_channels(&job->result, channels, pixel, sum);
}

INLINE void depthwise_any(const frl_cpu_depthwise *restrict job, frl_cpu_element element)
{
    for (size_t first = 0; first < job->channels; first += LANES) {
        const channel_vector channels =
            channel_vector_of(job, element, first, FRL_MIN(job->channels - first, (size_t)LANES));
        for (size_t line = 0; line < job->lines; line++)
            for (size_t column = 0; column < job->across.output; column++)
                depthwise_pixel(job, &channels, line, column);
    }
}

#define DEFINE_SLIDING(name, element, size, stride)                                         \
    static void depthwise_##name##_##size##_##stride(const frl_cpu_depthwise *restrict job) \
    {                                                                                       \
        depthwise_square(job, (sliding_shape){element, size, stride});                     \
    }

#define DEFINE_DEPTHWISE(name, element)                                 \
    DEFINE_SLIDING(name, element, 3, 1)                                 \
    DEFINE_SLIDING(name, element, 3, 2)                                 \
    DEFINE_SLIDING(name, element, 5, 1)                                 \
    DEFINE_SLIDING(name, element, 5, 2)                                 \
    static void depthwise_##name(const frl_cpu_depthwise *restrict job) \
    {                                                                   \
        depthwise_any(job, element);                                    \
    }                                                                   \
    static void fill_depthwise_##name(frl_cpu_kernels *kernels)         \
    {                                                                   \
        frl_cpu_depthwise_fn **list = kernels->depthwise[element];      \
        list[FRL_CPU_ANY_WINDOW] = depthwise_##name;                    \
        list[FRL_CPU_3X3] = depthwise_##name##_3_1;                     \
        list[FRL_CPU_3X3_STRIDE_2] = depthwise_##name##_3_2;            \
        list[FRL_CPU_5X5] = depthwise_##name##_5_1;                     \
        list[FRL_CPU_5X5_STRIDE_2] = depthwise_##name##_5_2;            \
    }

DEFINE_DEPTHWISE(f32, FRL_CPU_F32)
DEFINE_DEPTHWISE(u8, FRL_CPU_U8)
DEFINE_DEPTHWISE(i8, FRL_CPU_I8)

static void fill_depthwise(frl_cpu_kernels *kernels)
{
    kernels->least_sliding_channels = CHEAP_TAILS ? 1 : LANES;
    fill_depthwise_f32(kernels);
    fill_depthwise_u8(kernels);
    fill_depthwise_i8(kernels);
}

#endif
