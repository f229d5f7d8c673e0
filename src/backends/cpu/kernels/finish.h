/* From a tile of sums in registers to its place in a frl_cpu_result. */
#ifndef FRL_CPU_KERNELS_FINISH_H
#define FRL_CPU_KERNELS_FINISH_H

#include "backends/cpu/vector/functions.h"

/* The sums come row by row. `rows` and `vectors` are constants. */
typedef struct result_tile {
    size_t rows, vectors;
    size_t row, row_step, column;
    size_t live_rows, last_count; /* the rows to store, and the lanes of their last vector */
} result_tile;

/* A result, with its range spread out once for all its tiles. */
typedef struct ending {
    vu8 least, most, flip;
    int32_t zero;
    frl_cpu_result result;
} ending;

INLINE ending ending_of(const frl_cpu_result *result)
{
    const frl_cpu_range range = result->range;
    return (ending){splat_bytes((uint8_t)(range.least + range.flip)),
                    splat_bytes((uint8_t)(range.most + range.flip)),
                    splat_bytes((uint8_t)range.flip), range.zero + range.flip, *result};
}

/* Hides what a pointer leads to from the compiler, which would otherwise load what comes after an
 * inner loop before it, and keep that in registers which the loop needs. */
INLINE const void *compiler_barrier(const void *pointer)
{
    __asm__ volatile("" : "+r"(pointer));
    return pointer;
}

INLINE size_t lanes_in(result_tile tile, size_t vector)
{
    return vector + 1 < tile.vectors ? LANES : tile.last_count;
}

INLINE void store_words(const frl_cpu_result *result, result_tile tile, const vi32 *words)
{
    const size_t step = tile.row_step * result->stride;
    char *y = (char *)result->y + tile.row * result->stride + tile.column * 4;
    UNROLL
    for (size_t r = 0; r < tile.rows; r++, y += step) {
        if (r && r >= tile.live_rows)
            break;
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            store_i32(y + v * VECTOR_BYTES, words[r * tile.vectors + v], lanes_in(tile, v));
    }
}

INLINE void add_addend(const frl_cpu_result *result, result_tile tile, vf32 *sums)
{
    if (!result->addend)
        return;
    const size_t step = tile.row_step * result->addend_stride;
    const char *row =
        (const char *)result->addend + tile.row * result->addend_stride + tile.column * 4;
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            sums[r * tile.vectors + v] += load_f32(row + v * VECTOR_BYTES, lanes_in(tile, v));
        row += r + 1 < tile.live_rows ? step : 0;
    }
}

INLINE void activate(const frl_cpu_result *result, result_tile tile, vf32 *sums)
{
    const size_t total = tile.rows * tile.vectors;
    if (result->slopes) {
        UNROLL
        for (size_t i = 0; i < total; i++)
            sums[i] = leak(
                sums[i], load_f32(result->slopes + tile.column + i % tile.vectors * LANES, LANES));
    } else if (result->hard_swish) {
        UNROLL
        for (size_t i = 0; i < total; i++)
            sums[i] = hard_swish(sums[i]);
    }
    if (result->least > -INFINITY) {
        UNROLL
        for (size_t i = 0; i < total; i++)
            sums[i] = at_least(sums[i], splat_f32(result->least));
    }
    if (result->most < INFINITY) {
        UNROLL
        for (size_t i = 0; i < total; i++)
            sums[i] = at_most(sums[i], splat_f32(result->most));
    }
}

enum {
    MOST_TILE_ROWS = 8,
    MOST_TILE_SUMS = MOST_TILE_ROWS * TILE_VECTORS
};

INLINE void store_activated(const frl_cpu_result *result, result_tile tile, vf32 *sums)
{
    activate(result, tile, sums);
    vi32 words[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        words[i] = (vi32)sums[i];
    store_words(result, tile, words);
}

/* Four vectors at a time: one row of a wide tile, or several of a narrow one. */
INLINE void store_narrowed(const ending *end, result_tile tile, const vf32 *sums,
                           const float *scales)
{
    const size_t together = 4 / tile.vectors;
    const size_t count = (tile.vectors - 1) * LANES + tile.last_count;
    const size_t step = tile.row_step * end->result.stride;
    char *y = (char *)end->result.y + tile.row * end->result.stride + tile.column;
    UNROLL
    for (size_t top = 0; top < MOST_TILE_ROWS; top++) {
        if (top % together || top >= tile.rows)
            continue; /* with these for its step and bound, Clang unrolls the loop too late */
        vi32 four[4];
        UNROLL
        for (size_t i = 0; i < 4; i++) {
            const size_t r = FRL_MIN(top + i * together / 4, tile.rows - 1);
            const size_t v = FRL_MIN(i % (4 / together), tile.vectors - 1);
            four[i] =
                round_to_i32(sums[r * tile.vectors + v] * load_f32(scales + v * LANES, LANES));
        }
        const vu8 bytes =
            min_bytes(max_bytes(pack_bytes(four, end->zero), end->least), end->most) ^ end->flip;
        UNROLL
        for (size_t part = 0; part < together; part++, y += step) {
            store_part(y, bytes, part, together, count);
            if (top + part + 1 >= FRL_MIN(tile.rows, tile.live_rows))
                return;
        }
    }
}

INLINE void store_integers(const ending *end, result_tile tile, const vi32 *sums,
                           const float *scales)
{
    if (end->result.keep_sums) {
        store_words(&end->result, tile, sums);
        return;
    }
    vf32 reals[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        reals[i] = to_f32(sums[i]);
    store_narrowed(end, tile, reals, scales);
}

#endif
