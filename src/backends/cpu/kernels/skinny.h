/* Products whose weights are packed narrower than the arithmetic takes them: bytes for int16, and
 * float16 or bfloat16 for float32. A few rows wait for the memory, so a skinny GEMM widens each
 * weight in a register. For more rows, a panel is widened once, for the usual microkernels. */
#ifndef FRL_CPU_KERNELS_SKINNY_H
#define FRL_CPU_KERNELS_SKINNY_H

#include "gemm.h"

INLINE bool is_in_bytes(frl_cpu_format_id format)
{
    return format == FRL_CPU_INT8_BYTES;
}

INLINE size_t header_lines(frl_cpu_format_id format)
{
    return is_in_bytes(format) ? FRL_CPU_PANEL_INTEGER_HEADER : FRL_CPU_PANEL_FLOAT_HEADER;
}

/* Two lines of the wide format are packed in the room of one, at `pair`. */
INLINE vi32 widened_vector(frl_cpu_format_id format, const int32_t *pair, size_t vectors,
                           bool is_second, size_t vector, vi32 zero_points)
{
    if (is_in_bytes(format)) {
        const vu16 both = (vu16)load_i32(pair + vector * LANES, LANES);
        return (vi32)((is_second ? both >> 8 : both & 255) - (vu16)zero_points);
    }
    const uint16_t *halves = (const uint16_t *)pair + (is_second * vectors + vector) * LANES;
    return format == FRL_CPU_FLOAT16_WEIGHTS ? (vi32)load_f16(halves)
                                             : (vi32)((vu32)load_i16(halves, LANES) << 16);
}

INLINE vi32 zero_points_of(frl_cpu_format_id format, const int32_t *panel, size_t vectors,
                           size_t vector)
{
    const size_t at = (FRL_CPU_PANEL_CORRECTION * vectors + vector) * LANES;
    return is_in_bytes(format) ? load_i32(panel + at, LANES) : splat_i32(0);
}

/* It holds no array, or else Clang would not see that its shape is constant. */
typedef struct skinny_tile {
    frl_cpu_format_id format;
    tile_shape shape;
    const char *const *rows;
    vi32 *zero_points;
    uint32_t row_sum;
} skinny_tile;

/* One row takes the zero points out of its sums at the end, and not out of every weight. */
INLINE bool corrects_later(const skinny_tile *tile)
{
    return is_in_bytes(tile->format) && tile->shape.rows == 1;
}

/* Of all the int16 in those words, since the last word's spare half is multiplied too. */
INLINE uint32_t sum_of_row(const char *row, size_t words)
{
    vi32 sum = splat_i32(0);
    EACH_VECTOR(words, at, count, {
        const vi32 pairs = load_i32(row + 4 * at, count);
        sum = wrapping_add(sum, ((vi32)((vu32)pairs << 16) >> 16) + (pairs >> 16));
    });
    ACROSS_LANES(sum, wrapping_add);
    return (uint32_t)sum[0];
}

INLINE void take_out_zero_points(const int32_t *panel, size_t vectors, uint32_t row_sum,
                                 tile_sums *sums)
{
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        const vi32 pairs = zero_points_of(FRL_CPU_INT8_BYTES, panel, vectors, v);
        const vu32 zero_points = (vu32)dot(splat_i32(0), splat_i32(1), pairs);
        sums->whole[v] = (vi32)((vu32)sums->whole[v] - zero_points * row_sum);
    }
}

/* The first `count` of LINES_AT_ONCE words of each row, from `at` on. */
INLINE void multiply_narrow(const skinny_tile *tile, size_t at, const int32_t *pairs, size_t count,
                            tile_sums *sums)
{
    const size_t vectors = tile->shape.vectors;
    UNROLL
    for (size_t k = 0; k < LINES_AT_ONCE; k++) {
        if (k >= count)
            continue; /* Clang does not unroll a loop that this would end */
        vi32 weights[TILE_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            weights[v] =
                widened_vector(tile->format, pairs + k / 2 * vectors * LANES, vectors, k % 2, v,
                               corrects_later(tile) ? splat_i32(0) : tile->zero_points[v]);
        UNROLL
        for (size_t r = 0; r < tile->shape.rows; r++) {
            int32_t word;
            memcpy(&word, tile->rows[r] + at + 4 * k, sizeof word);
            const vi32 inputs = splat_i32(word);
            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                const size_t i = (tile->shape.rows == 1 ? k % 2 : r) * vectors + v;
                if (tile->shape.integer)
                    sums->whole[i] = dot(sums->whole[i], inputs, weights[v]);
                else
                    sums->real[i] = add_product(sums->real[i], (vf32)inputs, (vf32)weights[v]);
            }
        }
    }
}

INLINE void multiply_skinny(skinny_tile *tile, const int32_t *panel, size_t words, tile_sums *sums)
{
    const size_t width = tile->shape.vectors * LANES;
    const int32_t *pairs = panel + header_lines(tile->format) * width;
    UNROLL
    for (size_t v = 0; v < tile->shape.vectors; v++)
        tile->zero_points[v] = zero_points_of(tile->format, panel, tile->shape.vectors, v);
    start_tile(panel, tile->shape, sums);
    size_t word = 0;
    for (; word + LINES_AT_ONCE <= words; word += LINES_AT_ONCE, pairs += 2 * width) {
        multiply_narrow(tile, 4 * word, pairs, LINES_AT_ONCE, sums);
        stream_ahead(pairs, 2 * width * sizeof *pairs);
    }
    multiply_narrow(tile, 4 * word, pairs, words % LINES_AT_ONCE, sums);
    join_sets(tile->shape, sums);
    if (corrects_later(tile))
        take_out_zero_points(panel, tile->shape.vectors, tile->row_sum, sums);
}

INLINE void run_skinny(const frl_cpu_gemm *job, frl_cpu_format_id format, size_t height,
                       size_t vectors)
{
    const size_t width = vectors * LANES;
    const size_t words = frl_divide_up(job->x.segment_bytes, 4);
    const ending end = ending_of(&job->result);
    const char *rows[FRL_CPU_MOST_SKINNY_ROWS];
    UNROLL
    for (size_t r = 0; r < height; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[FRL_MIN(r, job->rows - 1)];
    vi32 zero_points[TILE_VECTORS];
    skinny_tile tile = {format, {is_in_bytes(format), height, vectors}, rows, zero_points};
    if (corrects_later(&tile))
        tile.row_sum = sum_of_row(rows[0], words);
    const int32_t *panel = job->panel;
    for (size_t column = 0; column < job->columns; column += width) {
        tile_sums sums;
        multiply_skinny(&tile, panel, words, &sums);
        const size_t last_count = FRL_MIN(job->columns - column, width) + LANES - width;
        const result_tile place = {height, vectors, 0, 1, column, job->rows, last_count};
        if (height == 1)
            end_tile(compiler_barrier(&end), tile.shape, place, panel, &sums);
        else
            park_tile(&end, tile.shape, place, panel, &sums);
        panel += (header_lines(format) + frl_divide_up(words, 2)) * width;
    }
}

INLINE void gemm_skinny(const frl_cpu_gemm *job, frl_cpu_format_id format, size_t vectors)
{
    if (job->rows == 1)
        run_skinny(job, format, 1, vectors);
    else
        run_skinny(job, format, FRL_CPU_MOST_SKINNY_ROWS, vectors);
}

INLINE void widen_panel(frl_cpu_format_id format, const int32_t *panel, size_t vectors,
                        size_t words, int32_t *wide)
{
    const size_t width = vectors * LANES;
    const size_t header = header_lines(format) * width;
    const int32_t *pair = panel + header;
    memcpy(wide, panel, header * sizeof *panel);
    wide += header;
    for (size_t word = 0; word < words; word += 2, pair += width, wide += 2 * width) {
        for (size_t v = 0; v < vectors; v++) {
            const vi32 zero_points = zero_points_of(format, panel, vectors, v);
            store_i32(wide + v * LANES, widened_vector(format, pair, vectors, 0, v, zero_points),
                      LANES);
            if (word + 1 < words)
                store_i32(wide + width + v * LANES,
                          widened_vector(format, pair, vectors, 1, v, zero_points), LANES);
        }
    }
}

#define DEFINE_SKINNY_WIDTH(name, format, vectors)                        \
    static void gemm_##name##_##vectors(const frl_cpu_gemm *restrict job) \
    {                                                                     \
        gemm_skinny(job, format, vectors);                                \
    }

#if TILE_VECTORS == 4
#define DEFINE_WIDEST_SKINNY(name, format) \
    DEFINE_SKINNY_WIDTH(name, format, 3) DEFINE_SKINNY_WIDTH(name, format, 4)
#else
#define DEFINE_WIDEST_SKINNY(name, format)
#endif

#define DEFINE_SKINNY(name, format)                                                       \
    DEFINE_SKINNY_WIDTH(name, format, 1)                                                  \
    DEFINE_SKINNY_WIDTH(name, format, 2)                                                  \
    DEFINE_WIDEST_SKINNY(name, format)                                                    \
    static void widen_##name(const void *panel, size_t vectors, size_t words, void *wide) \
    {                                                                                     \
        widen_panel(format, panel, vectors, words, wide);                                 \
    }

DEFINE_SKINNY(float16, FRL_CPU_FLOAT16_WEIGHTS)
DEFINE_SKINNY(bfloat16, FRL_CPU_BFLOAT16_WEIGHTS)
#if DOT_DEPTH == 2
DEFINE_SKINNY(bytes, FRL_CPU_INT8_BYTES)
#endif

INLINE void fill_skinny(frl_cpu_kernels *kernels)
{
    frl_cpu_gemms *gemms = kernels->gemms;
    gemms[FRL_CPU_FLOAT16_WEIGHTS] = gemms_of(GEMMS_OF(float16), NULL);
    gemms[FRL_CPU_FLOAT16_WEIGHTS].widen_panel = widen_float16;
    gemms[FRL_CPU_BFLOAT16_WEIGHTS] = gemms_of(GEMMS_OF(bfloat16), NULL);
    gemms[FRL_CPU_BFLOAT16_WEIGHTS].widen_panel = widen_bfloat16;
#if DOT_DEPTH == 2
    gemms[FRL_CPU_INT8_BYTES] = gemms_of(GEMMS_OF(bytes), pack_input_q8);
    gemms[FRL_CPU_INT8_BYTES].widen_panel = widen_bytes;
#endif
}

#endif
