/* What comes before and after a product whose float input is quantised at run time. */
#ifndef FRL_CPU_KERNELS_DYNAMIC_H
#define FRL_CPU_KERNELS_DYNAMIC_H

#include "finish.h"

/* As integers, positive floats keep their order, NaNs come last, and negative ones are below 0. */
INLINE void widen_by_vector(vi32 bits, vi32 *below, vi32 *above)
{
    *above = max_i32(*above, bits);
    *below = max_i32(*below, bits ^ INT32_MIN);
}

static void widen_limits(const frl_cpu_rows *rows, frl_cpu_limits *limits)
{
    const frl_cpu_rows job = *rows;
    vi32 below[2] = {splat_i32(limits->below)};
    vi32 above[2] = {splat_i32(limits->above)};
    for (size_t row = 0; row < job.rows; row++) {
        const float *x = (const float *)((const char *)job.a + row * job.a_stride);
        size_t left = job.columns;
        for (; left >= 2 * (size_t)LANES; left -= 2 * (size_t)LANES, x += 2 * (size_t)LANES) {
            widen_by_vector(load_i32(x, LANES), &below[0], &above[0]);
            widen_by_vector(load_i32(x + LANES, LANES), &below[1], &above[1]);
        }
        EACH_VECTOR(left, at, count, widen_by_vector(load_i32(x + at, count), below, above));
    }
    vi32 lowest = max_i32(below[0], below[1]);
    vi32 highest = max_i32(above[0], above[1]);
    ACROSS_LANES(lowest, max_i32);
    ACROSS_LANES(highest, max_i32);
    *limits = (frl_cpu_limits){lowest[0], highest[0]};
}

/* Some vectors of columns, down all the rows. */
INLINE void dequantise_columns(const frl_cpu_real_sums *job, size_t column, size_t vectors,
                               size_t last_count)
{
    const frl_cpu_result result = job->result;
    const frl_cpu_encoding *encoding = job->encodings;
    const char *x = (const char *)(job->x + column);
    const size_t rows = job->rows;
    result_tile tile = {1, vectors, 0, 1, column, 1, last_count};
    vu32 totals[TILE_VECTORS];
    vf32 scales[TILE_VECTORS];
    vf32 bias[TILE_VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        totals[v] = (vu32)load_i32(job->totals + column + v * LANES, lanes_in(tile, v));
        scales[v] = load_f32(job->scales + column + v * LANES, lanes_in(tile, v));
        bias[v] = load_f32(job->bias + column + v * LANES, lanes_in(tile, v));
    }
    for (; tile.row < rows; tile.row++, x += job->x_stride, encoding += job->encoding_step) {
        vf32 reals[TILE_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vu32 sums = (vu32)load_i32(x + v * VECTOR_BYTES, lanes_in(tile, v));
            reals[v] = multiply_add(to_f32((vi32)(sums - totals[v] * (uint32_t)encoding->zero)),
                                    scales[v] * encoding->scale, bias[v]);
        }
        add_addend(&result, tile, reals);
        store_activated(&result, tile, reals);
    }
}

static void dequantise_sums(const frl_cpu_real_sums *job)
{
    const size_t width = (size_t)TILE_VECTORS * LANES;
    size_t column = 0;
    for (; column + width <= job->columns; column += width)
        dequantise_columns(job, column, TILE_VECTORS, LANES);
    for (; column < job->columns; column += LANES)
        dequantise_columns(job, column, 1, FRL_MIN(job->columns - column, LANES));
}

static void fill_dynamic(frl_cpu_kernels *kernels)
{
    kernels->widen_limits = widen_limits;
    kernels->dequantise_sums = dequantise_sums;
}

#endif
