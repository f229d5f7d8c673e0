/* What the microkernels for block-quantised weights share: walking panels, and storing a tile. */
#ifndef FRL_CPU_KERNELS_BLOCK_PANEL_H
#define FRL_CPU_KERNELS_BLOCK_PANEL_H

#include "backends/cpu/block_kernels.h"
#include "tile.h"

enum {
    MOST_BLOCK_ROWS = 4,
    MOST_BLOCK_VECTORS = 4,
    MOST_BLOCK_SUMS = MOST_BLOCK_ROWS * MOST_BLOCK_VECTORS,
    /* The panels that one row reads at once. Several streams come from memory faster than one. */
    GEMV_STREAMS = 4,
    GEMV_PREFETCH_BYTES = 2048,
};

/* All three are constants. */
typedef struct block_tile {
    size_t bits, rows, vectors;
} block_tile;

/* A tile's rows, and its panels, which are `apart`. Those past the job's end repeat the last. */
typedef struct block_place {
    size_t row, panel, apart;
} block_place;

typedef struct block_operands {
    const char *rows[MOST_BLOCK_ROWS], *panels[MOST_BLOCK_VECTORS];
} block_operands;

/* Of one block of each panel. */
typedef struct block_header {
    vf32 scales[MOST_BLOCK_VECTORS], zeros[MOST_BLOCK_VECTORS];
} block_header;

typedef void block_tile_fn(const frl_cpu_block_gemm *job, const block_place *place);

INLINE size_t panel_count(const frl_cpu_block_gemm *job)
{
    return frl_divide_up(job->columns, LANES);
}

INLINE size_t panel_at(const frl_cpu_block_gemm *job, const block_place *place, size_t vector)
{
    return FRL_MIN(place->panel + vector * place->apart, panel_count(job) - 1);
}

INLINE block_operands operands_at(const frl_cpu_block_gemm *job, block_tile tile,
                                  const block_place *place)
{
    block_operands at;
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        at.rows[r] = job->x + FRL_MIN(place->row + r, job->rows - 1) * job->x_stride;
    UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        at.panels[v] = job->panels + panel_at(job, place, v) * job->layout->panel_bytes;
    return at;
}

INLINE vf32 bias_of(const frl_cpu_block_gemm *job, size_t panel)
{
    return job->bias ? load_f32(job->bias + panel * LANES, LANES) : splat_f32(0);
}

INLINE void start_totals(const frl_cpu_block_gemm *job, block_tile tile, const block_place *place,
                         vf32 *totals)
{
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        totals[i] = bias_of(job, panel_at(job, place, i % tile.vectors));
}

INLINE float middle_of(size_t bits)
{
    return (float)(1U << (bits - 1));
}

#define EACH_PANEL(tile, v) \
    UNROLL                  \
    for (size_t v = 0; v < (tile).vectors; v++)

INLINE void load_scales(const frl_cpu_block_layout *layout, block_tile tile,
                        const block_operands *at, size_t offset, vf32 *scales)
{
    if (layout->scales == FRL_CPU_AS_BF16)
        EACH_PANEL(tile, v) scales[v] = (vf32)((vu32)load_i16(at->panels[v] + offset, LANES) << 16);
    else if (layout->scales == FRL_CPU_AS_F16)
        EACH_PANEL(tile, v) scales[v] = load_f16(at->panels[v] + offset);
    else
        EACH_PANEL(tile, v) scales[v] = load_f32(at->panels[v] + offset, LANES);
}

INLINE void load_zeros(const frl_cpu_block_layout *layout, block_tile tile,
                       const block_operands *at, size_t offset, vf32 *zeros)
{
    offset += layout->zeros_offset;
    if (layout->zeros == FRL_CPU_NOT_STORED)
        EACH_PANEL(tile, v) zeros[v] = splat_f32(middle_of(tile.bits));
    else if (layout->zeros == FRL_CPU_AS_U8)
        EACH_PANEL(tile, v) zeros[v] = to_f32(load_u8(at->panels[v] + offset, LANES));
    else
        EACH_PANEL(tile, v) zeros[v] = load_f32(at->panels[v] + offset, LANES);
}

/* The processor's own prefetching is slow to start, and stops at the end of each page. */
INLINE void prefetch_panels(block_tile tile, const block_operands *at, size_t offset, size_t bytes)
{
    EACH_PANEL(tile, v)
    {
        const uintptr_t ahead = (uintptr_t)at->panels[v] + offset + GEMV_PREFETCH_BYTES;
        UNROLL
        for (size_t i = 0; i < bytes; i += PREFETCH_BYTES)
            __builtin_prefetch((const void *)(ahead + i)); // NOLINT(performance-no-int-to-ptr)
    }
}

/* `totals` has `vectors` for each of `rows`. */
__attribute__((noinline)) static void store_totals(const frl_cpu_block_gemm *job,
                                                   const block_place *place, size_t rows,
                                                   size_t vectors, const vf32 *totals)
{
    const frl_cpu_result result = job->result;
    rows = FRL_MIN(rows, job->rows - place->row);
    for (size_t v = 0; v < vectors; v++) {
        const size_t column = (place->panel + v * place->apart) * LANES;
        if (column >= job->columns)
            return;
        const size_t count = FRL_MIN(job->columns - column, LANES);
        for (size_t r = 0; r < rows; r++) {
            const result_tile one = {1, 1, place->row + r, 1, column, 1, count};
            vf32 sum = totals[r * vectors + v];
            add_addend(&result, one, &sum);
            store_activated(&result, one, &sum);
        }
    }
}

/* Covers a job with tiles of one row by GEMV_STREAMS, and of `rows` by `vectors`. */
static void run_block_tiles(const frl_cpu_block_gemm *job, block_tile_fn *one_row,
                            block_tile_fn *tall, size_t rows, size_t vectors)
{
    const size_t panels = panel_count(job);
    const size_t lone_rows = job->rows % rows <= rows / 2 ? job->rows % rows : 0;
    const size_t tall_rows = job->rows - lone_rows;
    if (job->rows <= rows) {
        const size_t apart = frl_divide_up(panels, tall_rows ? vectors : GEMV_STREAMS);
        for (size_t panel = 0; panel < apart; panel++)
            for (size_t row = 0; row < FRL_MAX(lone_rows, 1); row++)
                (tall_rows ? tall : one_row)(job, &(block_place){row, panel, apart});
        return;
    }
    for (size_t first = 0; first < panels; first += GEMV_STREAMS) {
        for (size_t panel = first; panel < FRL_MIN(first + GEMV_STREAMS, panels); panel += vectors)
            for (size_t row = 0; row < tall_rows; row += rows)
                tall(job, &(block_place){row, panel, 1});
        for (size_t row = tall_rows; row < job->rows; row++)
            one_row(job, &(block_place){row, first, 1});
    }
}

/* Defines `name` as `body`, with a copy for each number of bits. */
#define DEFINE_BLOCK_TILE(name, body, rows, vectors)                          \
    static void name(const frl_cpu_block_gemm *job, const block_place *place) \
    {                                                                         \
        if (job->layout->bits == 4)                                           \
            body(job, (block_tile){4, rows, vectors}, place);                 \
        else if (job->layout->bits == 8)                                      \
            body(job, (block_tile){8, rows, vectors}, place);                 \
        else                                                                  \
            body(job, (block_tile){2, rows, vectors}, place);                 \
    }

#endif
