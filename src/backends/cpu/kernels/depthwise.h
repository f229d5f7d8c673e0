/* Depthwise convolution, in tiles of one vector of channels by some pixels of a line. Each column
 * of input is loaded once, and added to all the outputs that it is part of. Quantised values go
 * through floats, which hold their sums exactly, unless `dot` takes bytes. */
#ifndef FRL_CPU_KERNELS_DEPTHWISE_H
#define FRL_CPU_KERNELS_DEPTHWISE_H

#include "backends/cpu/vector/permute.h"
#include "slide_bytes.h"

enum {
    TILE_PIXELS = MOST_TILE_ROWS,
    /* A wide window makes long chains of dependent sums, so it needs more of them side by side. */
    WIDE_TILE_PIXELS = TILE_VECTORS > 2 ? 14 : 10,
    MOST_TAPS_AT_ONCE = LANES == 16 ? 7 : 5,
    PIXEL_VECTORS = 4,
};

/* With one tap at once, the window may have any width and stride. One that `is_wide` has any width,
 * and takes `taps` at once while it can. */
typedef struct window_shape {
    frl_cpu_element element;
    size_t taps, stride;
    bool has_few_channels, is_wide, is_grouped, in_bytes;
} window_shape;

/* A tile's columns of input, as offsets into a line. In the leading padding they have wrapped. */
typedef struct column_walk {
    size_t offset, step, end;
    size_t count; /* of those that a live output needs */
} column_walk;

/* A tile uses the floats or the integers. */
typedef struct window_tile {
    vf32 real[WIDE_TILE_PIXELS];
    vi32 whole[WIDE_TILE_PIXELS];
    vi32 partners; /* the lane of its group that each lane now reads */
    const char *lines[FRL_CPU_FILTER_DEPTH];
    size_t channels;
} window_tile;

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

INLINE size_t tile_pixels(window_shape shape)
{
    return shape.is_wide ? WIDE_TILE_PIXELS : TILE_PIXELS;
}

INLINE size_t lines_at_once(window_shape shape)
{
    return shape.in_bytes ? FRL_CPU_FILTER_DEPTH : 1;
}

/* Bytes are given the signedness that `dot` takes, which the bias allows for. */
INLINE vf32 load_window_column(window_shape shape, const char *const *lines, size_t offset,
                               size_t count)
{
#if DOT_DEPTH == 4
    if (shape.in_bytes) {
        vi32 column = splat_i32(0);
        UNROLL
        for (size_t k = 0; k < FRL_CPU_FILTER_DEPTH; k++)
            column = insert_bytes(column, k, lines[k] + offset, count);
        return (vf32)((vu8)column ^
                      splat_bytes((shape.element == FRL_CPU_I8 ? 128 : 0) ^ DOT_FLIP));
    }
#endif
    return load_element(shape.element, lines[0] + offset, count);
}

INLINE void add_taps(window_shape shape, window_tile *tile, column_walk walk, const float *taps,
                     vf32 padding)
{
    vf32 weights[MOST_TAPS_AT_ONCE];
    UNROLL
    for (size_t tap = 0; tap < shape.taps; tap++)
        weights[tap] = load_f32(taps + tap * LANES, LANES);
    const size_t pixels = tile_pixels(shape);
    UNROLL
    for (size_t column = 0; column < (pixels - 1) * shape.stride + shape.taps; column++) {
        vf32 value = padding;
        if (__builtin_expect(walk.offset < walk.end, 1))
            value = load_window_column(shape, tile->lines, walk.offset, tile->channels);
        else if (column >= walk.count)
            return;
        if (shape.is_grouped)
            value = permute_lanes(value, tile->partners);
        walk.offset += walk.step;
        __asm__("" : "+r"(walk.offset)); /* or else all the offsets are worked out, and spilled */
        UNROLL
        for (size_t tap = 0; tap < shape.taps; tap++) {
            const size_t pixel = (column - tap) / shape.stride;
            if (tap > column || (column - tap) % shape.stride || pixel >= pixels)
                continue;
#if DOT_DEPTH == 4
            if (shape.in_bytes)
                tile->whole[pixel] = dot(tile->whole[pixel], (vi32)value, (vi32)weights[tap]);
#endif
            if (!shape.in_bytes)
                tile->real[pixel] = add_product(tile->real[pixel], value, weights[tap]);
        }
    }
}

INLINE void start_window(window_shape shape, const ending *end, const float *filter,
                         window_tile *tile)
{
    vf32 start = load_f32(filter + (size_t)FRL_CPU_FILTER_START * LANES, LANES);
    if (shape.element != FRL_CPU_F32 && end->result.keep_sums)
        start = splat_f32(0);
    UNROLL
    for (size_t pixel = 0; pixel < tile_pixels(shape); pixel++) {
        tile->real[pixel] = start;
        tile->whole[pixel] = load_i32(filter + (size_t)FRL_CPU_FILTER_BIAS * LANES, LANES);
    }
}

INLINE void finish_window(window_shape shape, const ending *end, const float *filter,
                          result_tile place, window_tile *tile)
{
    const float *scales = filter + (size_t)FRL_CPU_FILTER_SCALE * LANES;
    if (shape.element == FRL_CPU_F32) {
        store_activated(&end->result, place, tile->real);
    } else if (shape.in_bytes) {
        store_integers(end, place, tile->whole, scales);
    } else if (end->result.keep_sums) {
        const vi32 bias = load_i32(filter + (size_t)FRL_CPU_FILTER_BIAS * LANES, LANES);
        UNROLL
        for (size_t pixel = 0; pixel < place.rows; pixel++)
            tile->whole[pixel] = wrapping_add(truncate_to_i32(tile->real[pixel]), bias);
        store_words(&end->result, place, tile->whole);
    } else {
        store_narrowed(end, place, tile->real, scales);
    }
}

/* Takes `count` taps at a time while so many of the line's are `left`. */
INLINE void add_runs_of_taps(window_shape shape, size_t count, window_tile *tile, column_walk *walk,
                             const float **taps, size_t *left)
{
    shape.taps = count;
    for (; *left >= count; *left -= count) {
        add_taps(shape, tile, *walk, *taps, splat_f32(0));
        *taps += count * LANES;
        walk->offset += count * walk->step;
    }
}

/* One line of the window, or `lines_at_once`. Returns the taps that follow. */
INLINE const float *add_line(const frl_cpu_depthwise *job, window_shape shape, window_tile *tile,
                             column_walk walk, const float *taps, vf32 padding)
{
    if (shape.is_wide) {
        size_t left = job->across.kernel;
        if (MOST_TAPS_AT_ONCE > shape.taps && left % MOST_TAPS_AT_ONCE == 0)
            add_runs_of_taps(shape, MOST_TAPS_AT_ONCE, tile, &walk, &taps, &left);
        add_runs_of_taps(shape, shape.taps, tile, &walk, &taps, &left);
        add_runs_of_taps(shape, 2, tile, &walk, &taps, &left);
        add_runs_of_taps(shape, 1, tile, &walk, &taps, &left);
        return taps;
    }
    for (size_t kx = 0; kx < (shape.taps == 1 ? job->across.kernel : 1); kx++) {
        add_taps(shape, tile, walk, taps, padding);
        taps += shape.taps * LANES;
        walk.offset += job->across.dilation * job->pixel_stride;
    }
    return taps;
}

/* `top` is the window's first line. Returns the filter of the next vector of channels. */
INLINE const float *filter_tile(const frl_cpu_depthwise *job, window_shape shape, const ending *end,
                                const float *filter, size_t top, column_walk walk,
                                result_tile place)
{
    const char *const blank[FRL_CPU_FILTER_DEPTH] = {job->padding, job->padding, job->padding};
    const vf32 padding =
        shape.element == FRL_CPU_F32 ? splat_f32(0) : load_window_column(shape, blank, 0, LANES);
    const size_t at = place.column * element_bytes(shape.element);
    const float *taps = filter + (size_t)FRL_CPU_FILTER_TAPS * LANES;
    window_tile tile;
    tile.channels = place.last_count;
    start_window(shape, end, filter, &tile);
    size_t ky = 0;
    do {
        UNROLL
        for (size_t k = 0; k < lines_at_once(shape); k++, ky++, top += job->down.dilation)
            tile.lines[k] = !k || ky < job->down.kernel ? input_line(job, top, at) : tile.lines[0];
        for (size_t i = 0; i < (shape.is_grouped ? job->group : 1); i++) {
            tile.partners = lane_numbers() ^ (int32_t)i;
            taps = add_line(job, shape, &tile, walk, taps, padding);
        }
    } while (ky < job->down.kernel);
    finish_window(shape, compiler_barrier(end), filter, place, &tile);
    return taps;
}

/* With dilation, outputs that share columns lie that far apart: `phases` runs of them interleave.
 */
INLINE void filter_line(const frl_cpu_depthwise *job, window_shape shape, const ending *end,
                        size_t line)
{
    const frl_cpu_axis across = job->across;
    const size_t phases = shape.taps == 1 ? 1 : across.dilation;
    const size_t pixels = tile_pixels(shape);
    const size_t count = shape.has_few_channels ? job->channels : LANES;
    const size_t top = (job->first_line + line) * job->down.stride - job->down.pad;
    column_walk walk = {.step = (shape.taps == 1 ? across.stride : phases) * job->pixel_stride,
                        .end = across.input * job->pixel_stride};
    for (size_t phase = 0; phase < FRL_MIN(phases, across.output); phase++) {
        size_t left = phases == 1 ? across.output : frl_divide_up(across.output - phase, phases);
        for (size_t pixel = phase; left; pixel += pixels * phases) {
            const size_t live = FRL_MIN(left, pixels);
            result_tile place = {pixels, 1, line * across.output + pixel, phases, 0, live, count};
            walk.offset = (pixel * across.stride - across.pad) * job->pixel_stride;
            walk.count = (live - 1) * shape.stride + shape.taps;
            const float *filter = job->filter;
            for (size_t first = 0; first < job->channels; first += LANES) {
                place.column = FRL_MIN(first, job->channels - count);
                filter = filter_tile(job, shape, end, filter, top, walk, place);
            }
            left -= live;
        }
    }
}

/* One output whose window meets no padding, as in each step of a streaming model. */
INLINE bool is_one_pixel(const frl_cpu_depthwise *job)
{
    return job->down.output == 1 && job->across.output == 1 && !job->down.pad && !job->across.pad &&
           (job->down.kernel - 1) * job->down.dilation < job->down.input &&
           (job->across.kernel - 1) * job->across.dilation < job->across.input && !job->ring_lines;
}

/* Its tile is several vectors of channels, of which the last may be repeated. */
INLINE void filter_pixel(const frl_cpu_depthwise *job, window_shape shape, const ending *end)
{
    const size_t vectors = frl_divide_up(job->channels, LANES);
    const size_t stride = (FRL_CPU_FILTER_TAPS + job->down.kernel * job->across.kernel) * LANES;
    for (size_t first = 0; first < vectors; first += PIXEL_VECTORS) {
        const float *filters[PIXEL_VECTORS];
        size_t columns[PIXEL_VECTORS];
        vf32 sums[PIXEL_VECTORS];
        window_tile tile;
        UNROLL
        for (size_t v = 0; v < PIXEL_VECTORS; v++) {
            filters[v] = job->filter + FRL_MIN(first + v, vectors - 1) * stride;
            columns[v] = FRL_MIN((first + v) * LANES, job->channels - LANES);
            start_window(shape, end, filters[v], &tile);
            sums[v] = tile.real[0];
        }
        size_t tap = (size_t)FRL_CPU_FILTER_TAPS * LANES;
        for (size_t ky = 0; ky < job->down.kernel; ky++) {
            const char *x = (const char *)job->x + ky * job->down.dilation * job->line_stride;
            for (size_t kx = 0; kx < job->across.kernel; kx++, tap += LANES) {
                UNROLL
                for (size_t v = 0; v < PIXEL_VECTORS; v++) {
                    const char *from = x + columns[v] * element_bytes(shape.element);
                    sums[v] = multiply_add(load_element(shape.element, from, LANES),
                                           load_f32(filters[v] + tap, LANES), sums[v]);
                }
                x += job->across.dilation * job->pixel_stride;
            }
        }
        UNROLL
        for (size_t v = 0; v < PIXEL_VECTORS; v++) {
            tile.real[0] = sums[v];
            finish_window(shape, end, filters[v], (result_tile){1, 1, 0, 1, columns[v], 1, LANES},
                          &tile);
        }
    }
}

INLINE void filter_lines(const frl_cpu_depthwise *restrict job, window_shape shape)
{
    if (shape.element == FRL_CPU_F32 && !shape.is_grouped && can_slide(job)) {
        slide_job(job);
        return;
    }
#if DOT_DEPTH == 4
    if (shape.element != FRL_CPU_F32 && shape.taps == SLIDE_SIDE && can_slide_bytes(job)) {
        slide_byte_job(job, (shape.element == FRL_CPU_I8 ? 128 : 0) ^ DOT_FLIP);
        return;
    }
#endif
    const ending end = ending_of(&job->result);
    if ((shape.taps == 1 || shape.is_wide) && !shape.has_few_channels && !shape.is_grouped &&
        !job->in_bytes && is_one_pixel(job)) {
        filter_pixel(job, shape, &end);
        return;
    }
    window_shape in_bytes = shape;
    in_bytes.in_bytes = true;
    for (size_t line = 0; line < job->lines; line++) {
        if (DOT_DEPTH == 4 && shape.element != FRL_CPU_F32 && job->in_bytes)
            filter_line(job, in_bytes, &end, line);
        else
            filter_line(job, shape, &end, line);
    }
}

/* The window, the kernel's name, and the rest of its window_shape. */
#define WINDOWS(X, element)                       \
    X(element, FEW_CHANNELS, few, 1, 1, true)     \
    X(element, ANY_WINDOW, any, 1, 1, false)      \
    X(element, 3_WIDE, 3_1, 3, 1, false)          \
    X(element, 3_WIDE_STRIDE_2, 3_2, 3, 2, false) \
    X(element, 5_WIDE_STRIDE_2, 5_2, 5, 2, false)
#define INTEGER_WINDOWS(X, element) \
    WINDOWS(X, element)             \
    X(element, 5_WIDE, 5_1, 5, 1, false)
#define FLOAT_WINDOWS(X)                               \
    WINDOWS(X, F32)                                    \
    X(F32, ANY_WIDTH, wide, 5, 1, false, true)         \
    X(F32, GROUPED, grouped, 1, 1, false, false, true) \
    X(F32, GROUPED_3_WIDE, grouped_3, 3, 1, false, false, true)

#define DEFINE_DEPTHWISE(element, window, name, ...)                                \
    static void depthwise_##element##_##name(const frl_cpu_depthwise *restrict job) \
    {                                                                               \
        filter_lines(job, (window_shape){FRL_CPU_##element, __VA_ARGS__});          \
    }

FLOAT_WINDOWS(DEFINE_DEPTHWISE)
INTEGER_WINDOWS(DEFINE_DEPTHWISE, U8)
INTEGER_WINDOWS(DEFINE_DEPTHWISE, I8)

#define FILL_DEPTHWISE(element, window, name, ...) \
    kernels->depthwise[FRL_CPU_##element][FRL_CPU_##window] = depthwise_##element##_##name;

INLINE void fill_integer_depthwise(frl_cpu_kernels *kernels){
    INTEGER_WINDOWS(FILL_DEPTHWISE, U8) INTEGER_WINDOWS(FILL_DEPTHWISE, I8)}

INLINE void fill_depthwise(frl_cpu_kernels *kernels)
{
    FLOAT_WINDOWS(FILL_DEPTHWISE)
    kernels->depthwise[FRL_CPU_F32][FRL_CPU_5_WIDE] = depthwise_F32_wide;
    fill_integer_depthwise(kernels);
}

#endif
