/* Products of a few rows of floats with weights that stay bytes. Such a product waits for its
 * weights, so converting each as it arrives is quicker than reading four times as much. */
#ifndef FRL_CPU_KERNELS_HYBRID_H
#define FRL_CPU_KERNELS_HYBRID_H

#include "gemm.h"

/* The first `count` of a line's four weights. Each is converted as the top byte of its word. */
INLINE void multiply_bytes(tile_shape tile, const char *const *rows, size_t at, const int32_t *line,
                           size_t count, vf32 *sums)
{
    UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const vu32 words = (vu32)load_i32(line + v * LANES, LANES);
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            if (k >= count)
                break;
            const vf32 weights = to_f32((vi32)(words << (24 - 8 * k) & 0xff000000U));
            UNROLL
            for (size_t r = 0; r < tile.rows; r++) {
                vf32 *sum = &sums[(tile.rows == 1 ? k : r) * tile.vectors + v];
                *sum = add_product(*sum, splat_f32(((const float *)(rows[r] + at))[k]), weights);
            }
        }
    }
}

/* One vector of a row's results, with each weight scaled first. That is slower, but it overflows
 * only where the results do. `column` is that vector in the panel's first line. */
__attribute__((noinline, cold)) static void
multiply_scaled(const float *row, size_t depth, const int32_t *column, size_t width, vi32 *results)
{
    const vf32 scale = load_f32(column + FRL_CPU_PANEL_SCALE * width, LANES);
    vf32 sum = load_f32(column + FRL_CPU_PANEL_BIAS * width, LANES);
    for (size_t k = 0; k < depth; k++) {
        const vu32 words =
            (vu32)load_i32(column + (FRL_CPU_PANEL_HYBRID_HEADER + k / 4) * width, LANES);
        sum += to_f32((vi32)(words << (24 - k % 4 * 8)) >> 24) * scale * row[k];
    }
    *results = (vi32)sum;
}

/* Returns the end of the panel. */
INLINE const int32_t *multiply_hybrid(size_t bytes, tile_shape tile, const char *const *rows,
                                      const int32_t *panel, vi32 *results)
{
    const size_t width = tile.vectors * LANES;
    const int32_t *line = panel + FRL_CPU_PANEL_HYBRID_HEADER * width;
    vf32 sums[SHORT_TILE_ROWS * TILE_VECTORS] = {{0}};
    size_t at = 0;
    for (; at + 16 <= bytes; at += 16, line += width) {
        multiply_bytes(tile, rows, at, line, 4, sums);
        stream_ahead(line, width * sizeof *line);
    }
    if (at < bytes) {
        multiply_bytes(tile, rows, at, line, bytes / 4 % 4, sums);
        line += width;
    }
    UNROLL
    for (size_t i = tile.rows * tile.vectors; i < sets_of(tile) * tile.vectors; i++)
        sums[i % tile.vectors] += sums[i];
    vf32 zeros = {0}; /* unless a sum is not finite */
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++) {
        const vf32 scale = (vf32)panel_vector(panel, tile, FRL_CPU_PANEL_SCALE, i % tile.vectors);
        const vf32 bias = (vf32)panel_vector(panel, tile, FRL_CPU_PANEL_BIAS, i % tile.vectors);
        results[i] = (vi32)multiply_add(sums[i] * 0x1p-24F, scale, bias);
        zeros = multiply_add(sums[i], splat_f32(0), zeros);
    }
    if (__builtin_expect(any_lane(is_nan(zeros)), 0))
        for (size_t i = 0; i < tile.rows * tile.vectors; i++)
            multiply_scaled((const float *)rows[i / tile.vectors], bytes / sizeof(float),
                            panel + i % tile.vectors * LANES, width, &results[i]);
    return line;
}

INLINE void gemm_hybrid(const frl_cpu_gemm *job, size_t vectors)
{
    const size_t width = vectors * LANES;
    const ending end = ending_of(&job->result);
    const char *rows[SHORT_TILE_ROWS];
    for (size_t r = 0; r < SHORT_TILE_ROWS; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[FRL_MIN(r, job->rows - 1)];
    const int32_t *panel = job->panel;
    for (size_t column = 0; column < job->columns; column += width) {
        vi32 results[SHORT_TILE_ROWS * TILE_VECTORS];
        const int32_t *next =
            job->rows == 1 ? multiply_hybrid(job->x.segment_bytes, (tile_shape){false, 1, vectors},
                                             rows, panel, results)
                           : multiply_hybrid(job->x.segment_bytes,
                                             (tile_shape){false, SHORT_TILE_ROWS, vectors}, rows,
                                             panel, results);
        const size_t last_count = FRL_MIN(job->columns - column, width) + LANES - width;
        const result_tile place = {SHORT_TILE_ROWS, vectors, 0, 1, column, job->rows, last_count};
        finish_ragged(&end, false, &place, panel, results);
        panel = next;
    }
}

#define DEFINE_HYBRID(vectors)                                 \
    static void gemm_hybrid_##vectors(const frl_cpu_gemm *job) \
    {                                                          \
        gemm_hybrid(job, vectors);                             \
    }

DEFINE_HYBRID(1)
DEFINE_HYBRID(2)
#if TILE_VECTORS == 4
DEFINE_HYBRID(3)
DEFINE_HYBRID(4)
#endif

static void widen_hybrid(const void *panel, size_t vectors, size_t words, void *wide)
{
    const size_t width = vectors * LANES;
    const float *scales = (const float *)panel + FRL_CPU_PANEL_SCALE * width;
    const int32_t *lines = (const int32_t *)panel + FRL_CPU_PANEL_HYBRID_HEADER * width;
    float *line = (float *)wide + FRL_CPU_PANEL_FLOAT_HEADER * width;
    memcpy(wide, panel, FRL_CPU_PANEL_FLOAT_HEADER * width * sizeof(float));
    for (size_t k = 0; k < words; k++, line += width) {
        for (size_t at = 0; at < width; at += LANES) {
            const vu32 quads = (vu32)load_i32(lines + k / 4 * width + at, LANES);
            const vf32 weights = to_f32((vi32)(quads << (24 - k % 4 * 8)) >> 24);
            store_f32(line + at, weights * load_f32(scales + at, LANES), LANES);
        }
    }
}

static void fill_hybrid(frl_cpu_kernels *kernels)
{
    _Static_assert((int)FRL_CPU_MOST_SKINNY_ROWS == SHORT_TILE_ROWS, "a job is one tile");
    kernels->gemms[FRL_CPU_HYBRID] = gemms_of(GEMMS_OF(hybrid), NULL);
    kernels->gemms[FRL_CPU_HYBRID].widen_panel = widen_hybrid;
}

#endif
