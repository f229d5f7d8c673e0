/* One row by many of the widest panels. Each weight is used once, so the row waits for memory, and
 * that comes half as fast again in several long streams as in one. */
#ifndef FRL_CPU_KERNELS_GEMV_H
#define FRL_CPU_KERNELS_GEMV_H

#include "skinny.h"

enum {
    GEMV_WIDTH = TILE_VECTORS * LANES
};

/* How many words of the row one line of a panel is for. */
INLINE size_t words_in_line(frl_cpu_format_id format)
{
    return format == FRL_CPU_FLOAT32 || format == FRL_CPU_INT8 ? 1 : 2;
}

INLINE tile_shape gemv_tile(frl_cpu_format_id format)
{
    return (tile_shape){is_in_bytes(format) || format == FRL_CPU_INT8, 1, TILE_VECTORS};
}

/* The first `count` words of one line of each panel, which is `at` words along them. */
INLINE void multiply_streams(frl_cpu_format_id format, const char *x, size_t count,
                             const int32_t *const *panels, size_t at, vi32 sums[][TILE_VECTORS])
{
    UNROLL
    for (size_t s = 0; s < FRL_CPU_GEMV_STREAMS; s++) {
        const int32_t *line = panels[s] + at;
        stream_ahead(line, GEMV_WIDTH * sizeof *line);
        UNROLL
        for (size_t i = 0; i < count * TILE_VECTORS; i++) {
            const size_t k = i % count;
            const size_t v = i / count;
            int32_t word;
            memcpy(&word, x + k * sizeof word, sizeof word);
            const vi32 weights =
                words_in_line(format) == 1
                    ? load_i32(line + v * LANES, LANES)
                    : widened_vector(format, line, TILE_VECTORS, k, v, splat_i32(0));
            sums[s][v] =
                gemv_tile(format).integer
                    ? dot(sums[s][v], splat_i32(word), weights)
                    : (vi32)add_product((vf32)sums[s][v], (vf32)splat_i32(word), (vf32)weights);
        }
    }
}

INLINE void gemv(const frl_cpu_gemm *job, frl_cpu_format_id format)
{
    const tile_shape tile = gemv_tile(format);
    const size_t step = words_in_line(format);
    const size_t words = frl_divide_up(job->x.segment_bytes, 4);
    const size_t header = tile.integer ? FRL_CPU_PANEL_INTEGER_HEADER : FRL_CPU_PANEL_FLOAT_HEADER;
    const size_t panel_words = (header + frl_divide_up(words, step)) * GEMV_WIDTH;
    const size_t count = frl_divide_up(job->columns, GEMV_WIDTH);
    const size_t apart = frl_divide_up(count, FRL_CPU_GEMV_STREAMS);
    const char *x = (const char *)job->x.base + job->x.rows[0] + job->x.segments[0];
    const uint32_t row_sum = is_in_bytes(format) ? sum_of_row(x, words) : 0;
    const ending end = ending_of(&job->result);
    for (size_t first = 0; first < apart; first++) {
        const int32_t *panels[FRL_CPU_GEMV_STREAMS];
        vi32 sums[FRL_CPU_GEMV_STREAMS][TILE_VECTORS];
        UNROLL
        for (size_t s = 0; s < FRL_CPU_GEMV_STREAMS; s++) {
            /* A stream that has ended follows the first. */
            const size_t panel = first + s * apart < count ? first + s * apart : first;
            panels[s] = (const int32_t *)job->panel + panel * panel_words;
            UNROLL
            for (size_t v = 0; v < TILE_VECTORS; v++)
                sums[s][v] = panel_vector(panels[s], tile, FRL_CPU_PANEL_BIAS, v);
        }
        size_t word = 0;
        size_t at = header * GEMV_WIDTH;
        for (; word + step <= words; word += step, at += GEMV_WIDTH)
            multiply_streams(format, x + 4 * word, step, panels, at, sums);
        if (step > 1 && word < words)
            multiply_streams(format, x + 4 * word, 1, panels, at, sums);

        vi32 parked[FRL_CPU_GEMV_STREAMS][TILE_VECTORS];
        UNROLL
        for (size_t i = 0; i < (size_t)FRL_CPU_GEMV_STREAMS * TILE_VECTORS; i++)
            parked[i / TILE_VECTORS][i % TILE_VECTORS] = sums[i / TILE_VECTORS][i % TILE_VECTORS];
        for (size_t s = 0; s < FRL_CPU_GEMV_STREAMS && first + s * apart < count; s++) {
            const size_t column = (first + s * apart) * GEMV_WIDTH;
            const int32_t *panel = (const int32_t *)job->panel + (first + s * apart) * panel_words;
            const size_t last_count =
                FRL_MIN(job->columns - column, GEMV_WIDTH) + LANES - GEMV_WIDTH;
            tile_sums results;
            UNROLL
            for (size_t v = 0; v < TILE_VECTORS; v++) {
                results.whole[v] = parked[s][v];
                results.real[v] = (vf32)parked[s][v];
            }
            if (is_in_bytes(format))
                take_out_zero_points(panel, TILE_VECTORS, row_sum, &results);
            else if (tile.integer && job->row_sums)
                correct_tile(panel, tile, job->row_sums, 1, &results);
            end_tile(compiler_barrier(&end), tile,
                     (result_tile){1, TILE_VECTORS, 0, 1, column, 1, last_count}, panel, &results);
        }
    }
}

#define DEFINE_GEMV(name, format)                    \
    static void gemv_##name(const frl_cpu_gemm *job) \
    {                                                \
        gemv(job, format);                           \
    }

DEFINE_GEMV(f32, FRL_CPU_FLOAT32)
DEFINE_GEMV(float16, FRL_CPU_FLOAT16_WEIGHTS)
DEFINE_GEMV(bfloat16, FRL_CPU_BFLOAT16_WEIGHTS)
DEFINE_GEMV(q8, DOT_DEPTH == 4 ? FRL_CPU_INT8 : FRL_CPU_INT8_BYTES)

/* Arm's tiles, which multiply by lanes, keep their own order of loads. */
INLINE void fill_integer_gemv(frl_cpu_kernels *kernels)
{
    if (LANES > 4)
        kernels->gemms[DOT_DEPTH == 4 ? FRL_CPU_INT8 : FRL_CPU_INT8_BYTES].gemv = gemv_q8;
}

INLINE void fill_gemv(frl_cpu_kernels *kernels)
{
    fill_integer_gemv(kernels);
    if (LANES == 4)
        return;
    kernels->gemms[FRL_CPU_FLOAT32].gemv = gemv_f32;
    kernels->gemms[FRL_CPU_FLOAT16_WEIGHTS].gemv = gemv_float16;
    kernels->gemms[FRL_CPU_BFLOAT16_WEIGHTS].gemv = gemv_bfloat16;
}

#endif
