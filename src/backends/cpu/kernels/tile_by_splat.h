/* The inner loop where a load can spread one word over a vector at no cost. */
#ifndef FRL_CPU_KERNELS_TILE_BY_SPLAT_H
#define FRL_CPU_KERNELS_TILE_BY_SPLAT_H

#include "tile.h"

/* One word of each row by one line of the panel, into the sets of sums from `set` on. */
INLINE void multiply_line(tile_shape tile, const char *const *rows, size_t at, const int32_t *line,
                          size_t set, tile_sums *sums)
{
    vi32 weights[TILE_VECTORS];
    UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        weights[v] = load_i32(line + v * LANES, LANES);
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        int32_t word;
        float real;
        memcpy(&word, rows[r] + at, sizeof word);
        memcpy(&real, rows[r] + at, sizeof real);
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            const size_t i = (set + r) * tile.vectors + v;
#if HAS_DOT_QUADS
            if (tile.in_quads) {
                sums->whole[i] = dot_quads(sums->whole[i], splat_i32(word), weights[v]);
                continue;
            }
#endif
#if HAS_HALF_VECTORS
            if (tile.ends_in_half && v + 1 == tile.vectors) {
                if (tile.integer)
                    sums->whole[i] = dot_half(sums->whole[i], splat_i32(word), weights[v]);
                else
                    sums->real[i] = add_half_product(sums->real[i], (const float *)(rows[r] + at),
                                                     !v, (vf32)weights[v]);
                continue;
            }
#endif
            if (tile.integer)
                sums->whole[i] = dot(sums->whole[i], splat_i32(word), weights[v]);
            else
                sums->real[i] = add_product(sums->real[i], splat_f32(real), (vf32)weights[v]);
        }
    }
}

INLINE const int32_t *multiply_tile(gemm_state *state, tile_shape tile, const char *const *rows,
                                    const int32_t *line, tile_sums *sums)
{
    const frl_cpu_patches *x = &state->job->x;
    const size_t width = tile.vectors * LANES;
    const size_t prefetches = tile.rows > 1 ? prefetches_at_once(tile.vectors) : 0;
    const size_t *segment = x->segments;
    uintptr_t ahead = state->prefetch;
    do {
        size_t at = *segment;
        for (size_t left = x->segment_bytes / 4 / LINES_AT_ONCE; left; left--) {
            UNROLL
            for (size_t i = 0; i < LINES_AT_ONCE; i++)
                multiply_line(tile, rows, at + 4 * i, line + i * width, tile.rows == 1 ? i : 0,
                              sums);
            UNROLL
            for (size_t i = 0; i < prefetches; i++) {
                __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
                ahead += state->prefetch_step;
            }
            if (tile.rows == 1)
                stream_ahead(line, LINES_AT_ONCE * width * sizeof *line);
            at += 4 * (size_t)LINES_AT_ONCE;
            line += LINES_AT_ONCE * width;
            __asm__("" : "+r"(at)); /* or else each row gets a pointer of its own to advance */
        }
        for (; at < *segment + x->segment_bytes; at += 4, line += width)
            multiply_line(tile, rows, at, line, 0, sums);
    } while (++segment != x->segments + x->segment_count);
    state->prefetch = ahead;
    return line;
}

#endif
