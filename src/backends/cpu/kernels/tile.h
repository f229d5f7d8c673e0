/* A tile of a matrix product. Its inner loop is multiply_tile, which takes some rows through the
 * lines of one panel and returns the panel's end. */
#ifndef FRL_CPU_KERNELS_TILE_H
#define FRL_CPU_KERNELS_TILE_H

#include "finish.h"

enum {
    LINES_AT_ONCE = 4,
    PREFETCH_BYTES = 64,
    /* On Zen 3, asking for more takes the place of the processor's own fetching, which is quicker.
     */
    STREAM_AHEAD_BYTES = LANES > 4 ? 512 : 2048,
};

/* A tile of one row has a set of sums for each of LINES_AT_ONCE, so that no sum waits for the last.
 */
typedef struct tile_shape {
    bool integer;
    size_t rows, vectors;
    bool ends_in_half; /* of its last vector */
    bool in_quads;     /* of bytes, on a level whose `dot` takes pairs of int16 */
} tile_shape;

/* A tile uses one of the two. */
typedef struct tile_sums {
    vf32 real[MOST_TILE_SUMS];
    vi32 whole[MOST_TILE_SUMS];
} tile_sums;

typedef struct gemm_state {
    ending end;
    const frl_cpu_gemm *job;
    uintptr_t prefetch, prefetch_step;
} gemm_state;

INLINE size_t sets_of(tile_shape tile)
{
    return tile.rows == 1 ? LINES_AT_ONCE : tile.rows;
}

/* Enough that two tiles between them can fetch as much as they read. */
INLINE size_t prefetches_at_once(size_t vectors)
{
    return frl_divide_up(LINES_AT_ONCE * vectors * VECTOR_BYTES, 2 * (size_t)PREFETCH_BYTES);
}

/* One row uses each weight once, and so waits for memory. The processor's own fetching ahead stops
 * at the end of each page. Fetching only as far as the second cache slows what is already in it. */
INLINE void stream_ahead(const void *line, size_t bytes)
{
    const uintptr_t ahead = (uintptr_t)line + STREAM_AHEAD_BYTES;
    UNROLL
    for (size_t at = 0; at < bytes; at += PREFETCH_BYTES)
        __builtin_prefetch((const void *)(ahead + at)); // NOLINT(performance-no-int-to-ptr)
}

#endif
