/* The inner loops where a multiplication can take one lane of a register, as NEON's do. A vector of
 * each row then serves several lines of the panel. The vector layer gives:
 *
 *   load_in_order      2, 4, 8 or 16 bytes, in the first lanes
 *   multiply_by_lane   adds the products of some weights with one lane of the inputs. The lanes of
 *                      int16 take the first and the second plane of weights in turn.
 *
 * Both stay in the order of the code, which is what a core that runs in order needs: each load
 * comes between multiplications, some way before its use. */
#ifndef FRL_CPU_KERNELS_TILE_BY_LANE_H
#define FRL_CPU_KERNELS_TILE_BY_LANE_H

#include "tile.h"

enum {
    MOST_WEIGHT_LOADS = 16,
    MOST_OFFSETS = 8,
    /* Of each row, that are summed in float16 before they join a float32 total. */
    HALF_RUN_BYTES = 128,
};

typedef struct lane_tile {
    bool integer;
    size_t rows, vectors; /* of sums */
    size_t word_bytes, line_bytes, line_stride;
} lane_tile;

/* Some lines of the panel, and what has been loaded for them. */
typedef struct lane_operands {
    const char *base;
    vi32 inputs[MOST_TILE_ROWS];
    vi32 weights[MOST_WEIGHT_LOADS];
} lane_operands;

/* How far the loads of weights run ahead: as far as they need to, or as the registers allow. */
INLINE size_t lead_of(lane_tile tile, size_t lines)
{
    const size_t lead = tile.rows == 1 ? 3 : 1;
    return FRL_MIN(lead, lines * tile.vectors);
}

/* Vectors are loaded in order. The base moves on so that a few offsets in registers reach all. */
INLINE vi32 load_weights(lane_tile tile, size_t lines, size_t index, const char **base)
{
    const size_t stride = lines * tile.vectors > MOST_OFFSETS ? FRL_MAX(lines / 2, 1) : lines;
    const size_t at = index % tile.vectors * VECTOR_BYTES;
    const vi32 weights = load_in_order(*base, index / tile.vectors % stride * tile.line_stride + at,
                                       FRL_MIN(tile.line_bytes - at, VECTOR_BYTES));
    if ((index + 1) % (stride * tile.vectors) == 0)
        *base = compiler_barrier(*base + stride * tile.line_stride);
    return weights;
}

INLINE void start_lines(lane_tile tile, const char *const *rows, size_t at, size_t lines,
                        lane_operands *now)
{
    const size_t lead = lead_of(tile, lines);
    UNROLL
    for (size_t i = 0; i < lead; i++)
        now->weights[i] = load_weights(tile, lines, i, &now->base);
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        now->inputs[r] = load_in_order(rows[r], at, lines * tile.word_bytes);
}

/* If it `goes_on`, it also starts the next lines, whose inputs are at `at`. */
INLINE void multiply_lines(lane_tile tile, const char *const *rows, size_t at, size_t lines,
                           bool goes_on, lane_operands *now, vi32 *sums)
{
    const size_t planes = tile.integer && INTEGER_PRODUCT == BY_INT16 ? 2 : 1;
    const size_t loads = lines * tile.vectors;
    UNROLL
    for (size_t i = 0; i < loads; i++) {
        const vi32 weights = now->weights[i];
        const size_t ahead = (i + lead_of(tile, lines)) % loads;
        if (goes_on || ahead > i)
            now->weights[ahead] = load_weights(tile, lines, ahead, &now->base);
        UNROLL
        for (size_t use = 0; use < planes * tile.rows; use++) {
            const size_t r = use % tile.rows;
            const size_t set = tile.rows == 1 ? i / tile.vectors % LINES_AT_ONCE : r;
            const size_t lane = i / tile.vectors * planes + use / tile.rows;
            vi32 *sum = &sums[set * tile.vectors + i % tile.vectors];
            *sum = multiply_by_lane(tile.integer, *sum, weights, now->inputs[r], lane);
            if (goes_on && i + 1 == loads && lane + 1 == lines * planes)
                now->inputs[r] = load_in_order(rows[r], at, VECTOR_BYTES);
        }
    }
}

/* The bytes of each row from `at` up to `end`. */
INLINE const char *multiply_run(lane_tile tile, const char *const *rows, size_t at, size_t end,
                                const char *line, vi32 *sums)
{
    const size_t lines = VECTOR_BYTES / tile.word_bytes;
    const size_t last = end - (end - at) % VECTOR_BYTES;
    lane_operands now;
    now.base = line;
    if (at != last) {
        start_lines(tile, rows, at, lines, &now);
        for (size_t left = (last - at) / VECTOR_BYTES - 1; left;) {
            at += VECTOR_BYTES;
            left--;
            __asm__ volatile("" : "+r"(at), "+r"(left)); /* well before the branch */
            multiply_lines(tile, rows, at, lines, true, &now, sums);
        }
        multiply_lines(tile, rows, at, lines, false, &now, sums);
        at = last;
    }
    for (; at < end; at += tile.word_bytes) {
        start_lines(tile, rows, at, 1, &now);
        multiply_lines(tile, rows, at, 1, false, &now, sums);
    }
    return now.base;
}

#if FLOAT_PRODUCT == BY_HALF
/* The totals wait in memory. */
INLINE const char *multiply_fp16(const frl_cpu_patches *x, tile_shape shape,
                                 const char *const *rows, const char *line, vf32 *sums)
{
    const size_t line_bytes = shape.vectors * VECTOR_BYTES / 2;
    const lane_tile tile = {false, shape.rows, frl_divide_up(shape.vectors, 2),
                            2,     line_bytes, line_bytes};
    const size_t count = sets_of(shape) * shape.vectors;
    vf32 parked[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < count; i++)
        parked[i] = sums[i];
    for (size_t s = 0; s < x->segment_count; s++) {
        const size_t end = x->segments[s] + x->segment_bytes;
        for (size_t at = x->segments[s]; at < end; at += HALF_RUN_BYTES) {
            vi32 parts[MOST_TILE_SUMS / 2] = {{0}};
            line = multiply_run(tile, rows, at, FRL_MIN(at + HALF_RUN_BYTES, end), line, parts);
            vf32 *totals = (vf32 *)compiler_barrier(parked);
            UNROLL
            for (size_t i = 0; i < count; i++) {
                const size_t v = i % shape.vectors;
                const float16x8_t part =
                    (float16x8_t)parts[i / shape.vectors * tile.vectors + v / 2];
                totals[i] +=
                    (vf32)(v % 2 ? vcvt_high_f32_f16(part) : vcvt_f32_f16(vget_low_f16(part)));
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < count; i++)
        sums[i] = parked[i];
    return line;
}
#endif

#if INTEGER_PRODUCT == BY_MATRIX
/* Turns four columns of two rows into two squares, or back. */
INLINE void swap_squares(tile_shape tile, vi32 *sums)
{
    UNROLL
    for (size_t i = 0; i < frl_divide_up(tile.rows, 2) * tile.vectors; i++) {
        vi32 *upper = &sums[i / tile.vectors * 2 * tile.vectors + i % tile.vectors];
        const int64x2_t first = (int64x2_t)upper[0];
        const int64x2_t second = (int64x2_t)upper[tile.vectors];
        upper[0] = (vi32)vzip1q_s64(first, second);
        upper[tile.vectors] = (vi32)vzip2q_s64(first, second);
    }
}

/* Eight bytes of each row by a pair of lines, or four by a line that is left over. */
INLINE const char *multiply_squares(tile_shape shape, const char *const *rows, size_t at,
                                    const char *line, size_t bytes, vi32 *sums)
{
    const size_t line_bytes = shape.vectors * bytes * LANES;
    const lane_tile tile = {true,  shape.rows, line_bytes / VECTOR_BYTES,
                            bytes, line_bytes, line_bytes};
    const size_t pairs = frl_divide_up(tile.rows, 2);
    vi32 inputs[MOST_TILE_ROWS / 2];
    UNROLL
    for (size_t p = 0; p < pairs; p++) {
        inputs[p] = load_in_order(rows[2 * p], at, bytes);
        if (tile.rows > 1)
            inputs[p] = (vi32)vzip1q_s64((int64x2_t)inputs[p],
                                         (int64x2_t)load_in_order(rows[2 * p + 1], at, bytes));
    }
    vi32 next = load_weights(tile, 1, 0, &line);
    UNROLL
    for (size_t i = 0; i < 2 * shape.vectors; i++) {
        vi32 weights = next;
        if (bytes == 4)
            weights = (vi32)(i % 2 ? vzip2q_s32((int32x4_t)weights, vdupq_n_s32(0))
                                   : vzip1q_s32((int32x4_t)weights, vdupq_n_s32(0)));
        if ((bytes == 8 || i % 2) && i + 1 < 2 * shape.vectors)
            next = load_weights(tile, 1, (i + 1) * bytes / 8, &line);
        UNROLL
        for (size_t p = 0; p < pairs; p++)
            __asm__ volatile("smmla %0.4s, %1.16b, %2.16b"
                             : "+w"(sums[(2 * p + i % 2) * shape.vectors + i / 2])
                             : "w"(inputs[p]), "w"(weights));
    }
    return line;
}

INLINE const char *multiply_matrices(const frl_cpu_patches *x, tile_shape tile,
                                     const char *const *rows, const char *line, vi32 *sums)
{
    const size_t bytes = frl_round_up(x->segment_bytes, 4);
    const size_t *segment = x->segments;
    swap_squares(tile, sums);
    do {
        size_t at = *segment;
        for (const size_t last = at + bytes - bytes % 8; at != last; at += 8)
            line = multiply_squares(tile, rows, at, line, 8, sums);
        if (bytes % 8)
            line = multiply_squares(tile, rows, at, line, 4, sums);
    } while (++segment != x->segments + x->segment_count);
    swap_squares(tile, sums);
    return line;
}
#endif

INLINE const char *multiply_words(const frl_cpu_patches *x, tile_shape shape,
                                  const char *const *rows, const char *line, vi32 *sums)
{
    const size_t line_bytes = shape.vectors * VECTOR_BYTES;
    const lane_tile tile = {shape.integer, shape.rows, shape.vectors, 4, line_bytes, line_bytes};
    const size_t *segment = x->segments;
    do
        line = multiply_run(tile, rows, *segment, *segment + x->segment_bytes, line, sums);
    while (++segment != x->segments + x->segment_count);
    return line;
}

/* Panels are read from end to end, so fetching ahead is left to the processor. */
INLINE const void *multiply_tile(gemm_state *state, tile_shape tile, const char *const *rows,
                                 const void *line, tile_sums *sums)
{
    const frl_cpu_patches *x = &state->job->x;
#if FLOAT_PRODUCT == BY_HALF
    if (!tile.integer)
        return multiply_fp16(x, tile, rows, line, sums->real);
#endif
#if INTEGER_PRODUCT == BY_MATRIX
    if (tile.integer)
        return multiply_matrices(x, tile, rows, line, sums->whole);
#endif
    /* Floats pass as their bits, which `whole` starts with too. */
    line = multiply_words(x, tile, rows, line, sums->whole);
    UNROLL
    for (size_t i = 0; i < sets_of(tile) * tile.vectors; i++)
        sums->real[i] = (vf32)sums->whole[i];
    return line;
}

#endif
