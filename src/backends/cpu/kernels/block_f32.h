/* Floats by block-quantised weights, with no rounding of either. */
#ifndef FRL_CPU_KERNELS_BLOCK_F32_H
#define FRL_CPU_KERNELS_BLOCK_F32_H

#include "block_panel.h"

enum {
    FLOAT_TILE_ROWS = 4,
    MOST_PLACES = 4,
};

INLINE vu32 load_unsigned_fields(const char *line, size_t bits)
{
    return (vu32)load_i32(line, LANES) ^ (bits == 8 ? 0x80808080U : 0);
}

INLINE vf32 weights_of(vu32 words, size_t bits, size_t field, vf32 zeros, vf32 scales)
{
    return (to_f32((vi32)(words >> field * bits & ((1U << bits) - 1))) - zeros) * scales;
}

/* A field needs no shift or conversion if it stays where it is, in the mantissa of a power of two
 * whose bit there is worth 1. Taking away that power and the zero point leaves the exact weight.
 * Fields take turns at a few such places. */
INLINE size_t places_of(size_t bits)
{
    return bits == 8 ? 2 : 4;
}

INLINE vf32 power_for(size_t bits, size_t place)
{
    return splat_f32((float)(1U << (23 - place * bits)));
}

INLINE void multiply_fields(block_tile tile, const block_operands *at, size_t offset, size_t k,
                            vf32 (*biases)[MOST_BLOCK_VECTORS], vf32 *sums)
{
    vu32 words[MOST_BLOCK_VECTORS];
    EACH_PANEL(tile, v) words[v] = load_unsigned_fields(at->panels[v] + offset, tile.bits);
    UNROLL
    for (size_t field = 0; field < 32 / tile.bits; field++) {
        const size_t place = field % places_of(tile.bits);
        const uint32_t mask = ((1U << tile.bits) - 1) << place * tile.bits;
        EACH_PANEL(tile, v)
        {
            KEEP_ORDER(words[v]);
            words[v] >>= field && !place ? places_of(tile.bits) * tile.bits : 0;
            const vu32 biased = (words[v] & mask) | (vu32)power_for(tile.bits, place);
            const vf32 weights = (vf32)biased - biases[place][v];
            UNROLL
            for (size_t r = 0; r < tile.rows; r++) {
                const vf32 inputs = splat_f32(((const float *)at->rows[r])[k + field]);
                sums[r * tile.vectors + v] =
                    add_product(sums[r * tile.vectors + v], inputs, weights);
                KEEP_ORDER(sums[r * tile.vectors + v]);
            }
        }
    }
}

INLINE void tile_f32(const frl_cpu_block_gemm *job, block_tile tile, const block_place *place)
{
    const frl_cpu_block_layout *layout = job->layout;
    const block_operands at = operands_at(job, tile, place);
    vf32 totals[MOST_BLOCK_SUMS];
    start_totals(job, tile, place, totals);
    for (size_t k = 0, block = 0; k < layout->depth; block += layout->block_bytes) {
        block_header header;
        vf32 biases[MOST_PLACES][MOST_BLOCK_VECTORS];
        vf32 sums[MOST_BLOCK_SUMS] = {0};
        load_zeros(layout, tile, &at, block, header.zeros);
        UNROLL
        for (size_t i = 0; i < places_of(tile.bits); i++)
            EACH_PANEL(tile, v) biases[i][v] = header.zeros[v] + power_for(tile.bits, i);
        const size_t end = FRL_MIN(k + layout->block, layout->depth);
        size_t offset = block + layout->lines_offset;
        prefetch_panels(tile, &at, block + place->prefetch_bytes, VECTOR_BYTES);
        for (; k < end; k += 32 / tile.bits, offset += VECTOR_BYTES) {
            prefetch_panels(tile, &at, offset + place->prefetch_bytes, VECTOR_BYTES);
            multiply_fields(tile, &at, offset, k, biases, sums);
        }
        load_scales(layout, tile, &at, block, header.scales);
        UNROLL
        for (size_t i = 0; i < tile.rows * tile.vectors; i++)
            totals[i] = multiply_add(sums[i], header.scales[i % tile.vectors], totals[i]);
        keep_in_memory(tile, totals);
    }
    store_totals(job, place, tile.vectors, totals);
}

DEFINE_BLOCK_TILE(block_row_f32, tile_f32, 1, GEMV_STREAMS)
DEFINE_BLOCK_TILE(block_tile_f32, tile_f32, FLOAT_TILE_ROWS, 2)

static void block_gemm_f32(const frl_cpu_block_gemm *job)
{
    run_block_tiles(job, &(block_tiles){block_row_f32, NULL, block_tile_f32, FLOAT_TILE_ROWS, 2});
}

INLINE void widen_columns(const frl_cpu_block_layout *layout, size_t bits, const char *panel,
                          float *y, size_t width)
{
    const block_tile tile = {bits, 0, 1};
    const block_operands at = {.panels = {panel}};
    for (size_t k = 0, offset = 0; k < layout->depth;) {
        block_header header;
        load_scales(layout, tile, &at, offset, header.scales);
        load_zeros(layout, tile, &at, offset, header.zeros);
        offset += layout->lines_offset;
        const size_t end = FRL_MIN(k + layout->block, layout->depth);
        for (; k < end; k += 32 / bits, offset += VECTOR_BYTES) {
            const vu32 words = load_unsigned_fields(panel + offset, bits);
            prefetch_panels(tile, &at, offset + STREAM_AHEAD_BYTES, VECTOR_BYTES);
            UNROLL
            for (size_t field = 0; field < 32 / bits; field++, y += width)
                store_f32(y, weights_of(words, bits, field, *header.zeros, *header.scales), LANES);
        }
    }
}

static void block_widen(const frl_cpu_block_gemm *job, float *wide)
{
    const frl_cpu_block_layout layout = *job->layout;
    const size_t width = panel_count(job) * LANES;
    for (size_t v = 0; v < panel_count(job); v++) {
        const char *panel = job->panels + v * layout.panel_bytes;
        float *lines = wide + FRL_CPU_PANEL_FLOAT_HEADER * width + v * LANES;
        store_f32(wide + v * LANES, bias_of(job, v), LANES);
        if (layout.bits == 4)
            widen_columns(&layout, 4, panel, lines, width);
        else if (layout.bits == 8)
            widen_columns(&layout, 8, panel, lines, width);
        else
            widen_columns(&layout, 2, panel, lines, width);
    }
}

INLINE void fill_block_f32(frl_cpu_kernels *kernels)
{
    kernels->blocks.gemm_f32 = block_gemm_f32;
    kernels->blocks.widen = block_widen;
    /* Many rows go through widened panels, by the microkernels of float32. */
    kernels->gemms[FRL_CPU_BLOCKS] = kernels->gemms[FRL_CPU_FLOAT32];
}

#endif
