/* What the microkernels for block-quantised weights share: walking panels, and storing a tile. */
#ifndef FRL_CPU_KERNELS_BLOCK_PANEL_H
#define FRL_CPU_KERNELS_BLOCK_PANEL_H

#include "backends/cpu/jobs/blocks.h"
#include "tile.h"

enum {
    MOST_BLOCK_ROWS = 8,
    MOST_BLOCK_VECTORS = 4,
    MOST_BLOCK_SUMS = 16,
    STORED_ROWS = 4, /* at once */
    /* The panels that one row reads at once. Several streams come from memory faster than one. */
    GEMV_STREAMS = FRL_CPU_GEMV_STREAMS,
};

/* The layouts that block_q8.h has a loop for. */
typedef enum block_loop {
    ANY_BLOCKS,
    SHORT_BLOCKS,
    LONG_BLOCKS
} block_loop;

/* All are constants. */
typedef struct block_tile {
    size_t bits, rows, vectors;
    bool is_unpacked; /* its panels are in scratch, with fields of fewer bits in its 8 */
    block_loop loop;
} block_tile;

/* A tile's rows, and its panels, which are `apart`. Those past either end repeat the last. */
typedef struct block_place {
    size_t row, live_rows, panel, apart;
    size_t prefetch_bytes; /* how far ahead in each panel; 0 if another tile has been there */
} block_place;

typedef struct block_operands {
    const char *rows[MOST_BLOCK_ROWS], *panels[MOST_BLOCK_VECTORS];
} block_operands;

/* Of one block of each panel. */
typedef struct block_header {
    vf32 scales[MOST_BLOCK_VECTORS], zeros[MOST_BLOCK_VECTORS];
} block_header;

typedef void block_tile_fn(const frl_cpu_block_gemm *job, const block_place *place);

/* The tiles that cover a job. The first two are GEMV_STREAMS wide. */
typedef struct block_tiles {
    block_tile_fn *one_row;
    block_tile_fn *two_rows; /* only where rows are multiplied in pairs */
    block_tile_fn *tall;
    size_t rows, vectors; /* of the tall one */
} block_tiles;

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
    block_operands at = {0};
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        at.rows[r] = job->x + (place->row + FRL_MIN(r, place->live_rows - 1)) * job->x_stride;
    UNROLL
    for (size_t v = 0; v < tile.vectors; v++)
        at.panels[v] = job->panels +
                       (tile.is_unpacked ? v : panel_at(job, place, v)) * job->layout->panel_bytes;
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

/* The vector is made here and no later. On Arm, GCC's own order spills, or stalls in-order cores.
 */
#if MULTIPLIES_BY_LANE
#define KEEP_ORDER(vector) __asm__ volatile("" : "+w"(vector))
#else
#define KEEP_ORDER(vector) (void)(vector)
#endif

#define EACH_PANEL(tile, v) \
    UNROLL                  \
    for (size_t v = 0; v < (tile).vectors; v++)

/* The compiler would otherwise work out every such address beforehand, and spill them. */
INLINE const char *within(const block_operands *at, size_t vector, size_t offset)
{
    __asm__ volatile("" : "+r"(offset));
    return at->panels[vector] + offset;
}

INLINE void load_scales(const frl_cpu_block_layout *layout, block_tile tile,
                        const block_operands *at, size_t offset, vf32 *scales)
{
    if (tile.is_unpacked || layout->scales == FRL_CPU_AS_F32)
        EACH_PANEL(tile, v) scales[v] = load_f32(within(at, v, offset), LANES);
    else if (layout->scales == FRL_CPU_AS_F16)
        EACH_PANEL(tile, v) scales[v] = load_f16(within(at, v, offset));
    else
        EACH_PANEL(tile, v) scales[v] = (vf32)((vu32)load_i16(within(at, v, offset), LANES) << 16);
}

INLINE void load_zeros(const frl_cpu_block_layout *layout, block_tile tile,
                       const block_operands *at, size_t offset, vf32 *zeros)
{
    offset += layout->zeros_offset;
    if (!tile.is_unpacked && layout->zeros == FRL_CPU_NOT_STORED)
        EACH_PANEL(tile, v) zeros[v] = splat_f32(middle_of(tile.bits));
    else if (!tile.is_unpacked && layout->zeros == FRL_CPU_AS_U8)
        EACH_PANEL(tile, v) zeros[v] = to_f32(load_u8(within(at, v, offset), LANES));
    else
        EACH_PANEL(tile, v) zeros[v] = load_f32(within(at, v, offset), LANES);
}

/* The processor's own prefetching is slow to start, and stops at the end of each page. */
INLINE void prefetch_panels(block_tile tile, const block_operands *at, size_t offset, size_t bytes)
{
    __asm__ volatile("" : "+r"(offset));
    EACH_PANEL(tile, v)
    {
        uintptr_t ahead = (uintptr_t)at->panels[v] + offset;
        __asm__ volatile("" : "+r"(ahead));
        UNROLL
        for (size_t i = 0; i < bytes; i += PREFETCH_BYTES)
            __builtin_prefetch((const void *)(ahead + i)); // NOLINT(performance-no-int-to-ptr)
    }
}

/* Which leaves the registers to the sums of one block or group. */
INLINE void keep_in_memory(block_tile tile, vf32 *totals)
{
    if (tile.rows > 1)
        __asm__ volatile("" : : "r"(totals) : "memory");
}

/* `totals` has `vectors` for each row. */
__attribute__((noinline)) static void store_totals(const frl_cpu_block_gemm *job,
                                                   const block_place *place, size_t vectors,
                                                   const vf32 *totals)
{
    const frl_cpu_result result = job->result;
    for (size_t v = 0; v < vectors; v++) {
        const size_t column = (place->panel + v * place->apart) * LANES;
        if (column >= job->columns)
            return;
        const size_t count = FRL_MIN(job->columns - column, LANES);
        size_t r = 0;
        for (; count == LANES && r + STORED_ROWS <= place->live_rows; r += STORED_ROWS) {
            const result_tile some = {STORED_ROWS, 1,           place->row + r, 1,
                                      column,      STORED_ROWS, LANES};
            vf32 sums[STORED_ROWS];
            UNROLL
            for (size_t i = 0; i < STORED_ROWS; i++)
                sums[i] = totals[(r + i) * vectors + v];
            add_addend(&result, some, sums);
            store_activated(&result, some, sums);
        }
        for (; r < place->live_rows; r++) {
            const result_tile one = {1, 1, place->row + r, 1, column, 1, count};
            vf32 sum = totals[r * vectors + v];
            add_addend(&result, one, &sum);
            store_activated(&result, one, &sum);
        }
    }
}

/* Takes rows from `first` up to `end` through some panels, which the first tile prefetches for. */
static void run_rows(const frl_cpu_block_gemm *job, block_tile_fn *tile, size_t height,
                     size_t first, size_t end, block_place place)
{
    for (place.row = first; place.row < end; place.row += height) {
        place.live_rows = FRL_MIN(height, end - place.row);
        place.prefetch_bytes = place.row ? 0 : place.prefetch_bytes;
        tile(job, &place);
    }
}

/* A few rows read the weights as long streams. Many go through neighbouring panels. */
static void run_block_tiles(const frl_cpu_block_gemm *job, const block_tiles *tiles)
{
    const size_t panels = panel_count(job);
    const size_t paired = tiles->two_rows ? job->rows - job->rows % 2 : job->rows;
    const size_t over = paired % tiles->rows;
    const size_t tall = over > tiles->rows / 2 ? paired : paired - over;
    const size_t lone = tiles->two_rows ? paired : tall;
    const bool streams = job->rows <= 2 * tiles->rows;
    const size_t count = frl_divide_up(panels, GEMV_STREAMS);
    const size_t ahead = streams ? STREAM_AHEAD_BYTES : GEMV_STREAMS * job->layout->panel_bytes;
    for (size_t i = 0; i < count; i++) {
        const block_place place = {0, 0, streams ? i : i * GEMV_STREAMS, streams ? count : 1,
                                   ahead};
        block_place part = place;
        for (size_t v = 0; v < GEMV_STREAMS && part.panel < panels && tall; v += tiles->vectors) {
            run_rows(job, tiles->tall, tiles->rows, 0, tall, part);
            part.panel += tiles->vectors * part.apart;
        }
        run_rows(job, tiles->two_rows, 2, tall, lone, place);
        run_rows(job, tiles->one_row, 1, lone, job->rows, place);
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
