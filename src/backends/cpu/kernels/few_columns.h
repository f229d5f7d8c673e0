/* Products of floats with up to four columns, such as a convolution that makes a picture or a
 * waveform. The lanes run along the depth, and are added up at the end. */
#ifndef FRL_CPU_KERNELS_FEW_COLUMNS_H
#define FRL_CPU_KERNELS_FEW_COLUMNS_H

#include "finish.h"
#include "unpacked.h"

enum {
    FEW_COLUMNS_ROWS = 4
};

INLINE void add_few_columns(const char *const *rows, size_t offset, const float *weights,
                            size_t depth, result_tile tile, size_t count, vf32 *sums)
{
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        const vf32 values = in_register(load_f32(rows[r] + offset, count));
        UNROLL
        for (size_t c = 0; c < tile.last_count; c++)
            sums[r * FRL_CPU_MOST_FEW_COLUMNS + c] =
                multiply_add(values, load_f32(weights + c * depth, count),
                             sums[r * FRL_CPU_MOST_FEW_COLUMNS + c]);
    }
}

/* Lane c gets the total of vector c. */
INLINE vf32 totals_of(const vf32 *sums, size_t columns)
{
    vf32 all = columns > 1 ? fold_floats(sums[0], sums[1], 1) : sums[0];
    if (columns > 2)
        all = fold_floats(all, fold_floats(sums[2], sums[columns - 1], 1), 2);
    UNROLL
    for (int distance = columns > 2 ? 4 : (int)columns; distance < LANES; distance *= 2)
        all += (vf32)exchange((vi32)all, distance);
    return all;
}

INLINE void multiply_few_columns(const frl_cpu_gemm *job, size_t columns)
{
    const size_t height = columns > 3 && TILE_VECTORS < 4 ? 3 : FEW_COLUMNS_ROWS;
    const size_t length = job->x.segment_bytes / sizeof(float);
    const size_t depth = job->x.segment_count * length;
    for (size_t top = 0; top < job->rows; top += height) {
        const result_tile tile = {height, 1, top, 1, 0, FRL_MIN(job->rows - top, height), columns};
        const char *rows[FEW_COLUMNS_ROWS];
        vf32 sums[FEW_COLUMNS_ROWS * FRL_CPU_MOST_FEW_COLUMNS] = {{0}};
        UNROLL
        for (size_t r = 0; r < height; r++)
            rows[r] = (const char *)job->x.base + job->x.rows[FRL_MIN(top + r, job->rows - 1)];
        const float *weights = (const float *)job->panel + FRL_CPU_PANEL_FLOAT_HEADER * LANES;
        for (size_t s = 0; s < job->x.segment_count; s++, weights += length)
            EACH_VECTOR(length, at, count,
                        add_few_columns(rows, job->x.segments[s] + at * sizeof(float), weights + at,
                                        depth, tile, count, sums));
        vf32 totals[FEW_COLUMNS_ROWS];
        UNROLL
        for (size_t r = 0; r < height; r++)
            totals[r] = totals_of(sums + r * FRL_CPU_MOST_FEW_COLUMNS, columns) +
                        load_f32(job->panel, LANES);
        const frl_cpu_result *result = compiler_barrier(&job->result);
        add_addend(result, tile, totals);
        store_activated(result, tile, totals);
    }
}

/* It is given at most half a vector of columns. */
static void gemm_few_columns(const frl_cpu_gemm *job)
{
    if (job->columns == 1)
        multiply_few_columns(job, 1);
    else if (job->columns == 2 || LANES == 4)
        multiply_few_columns(job, 2);
    else if (job->columns == 3)
        multiply_few_columns(job, 3);
    else
        multiply_few_columns(job, 4);
}

static void fill_few_columns(frl_cpu_kernels *kernels)
{
    kernels->gemms[FRL_CPU_FEW_COLUMNS] =
        (frl_cpu_gemms){1, {FEW_COLUMNS_ROWS}, {gemm_few_columns}};
}

#endif
