/* Inputs that are quantised to int8 at run time, by block-quantised weights. Each group's sum is an
 * exact integer, which is then scaled and added in floats. */
#ifndef FRL_CPU_KERNELS_BLOCK_Q8_H
#define FRL_CPU_KERNELS_BLOCK_Q8_H

#include "backends/cpu/vector/byte_dot.h"
#include "block_panel.h"

/* ---- Quantising the input ---- */

/* Masking a word gives every second field of four bits, or every fourth of two. */
INLINE sixteen_bytes order_of_fields(size_t bits)
{
    if (bits == 4)
        return (sixteen_bytes){0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    return (sixteen_bytes){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
}

INLINE void quantise_group(const float *x, size_t length, int32_t centre, frl_cpu_input_group *y)
{
    /* As integers, magnitudes keep their order, and NaNs come last. */
    vi32 largest = splat_i32(0);
    UNROLL
    for (size_t at = 0; at < length; at += LANES)
        largest = max_i32(largest, load_i32(x + at, LANES) & INT32_MAX);
    ACROSS_LANES(largest, max_i32);
    /* Neither the scale nor its reciprocal may leave the normal floats. */
    const float reach = ((vf32)max_i32(largest, (vi32)splat_f32(0x1p-118F)))[0];
    const vf32 reciprocal = splat_f32(INT8_MAX / reach);
    vi32 sum = splat_i32(0);
    UNROLL
    for (size_t at = 0; at < length; at += LANES) {
        const vi32 values = round_to_i32(load_f32(x + at, LANES) * reciprocal);
        store_u8(y->values + at, values, LANES);
        sum = wrapping_add(sum, values);
    }
    ACROSS_LANES(sum, wrapping_add);
    y->scale = largest[0] >= 0x7f800000 ? NAN : largest[0] ? reach / INT8_MAX : 0;
    y->sum = (float)sum[0];
    y->correction = (int32_t)((uint32_t)sum[0] * (uint32_t)-centre);
}

INLINE void quantise_row(const float *x, size_t count, const frl_cpu_block_layout *layout,
                         size_t length, frl_cpu_input_group *y)
{
    const size_t bits = layout->bits;
    const size_t groups = layout->depth / length;
    const int32_t centre =
        (layout->zeros ? 0 : 1 << (bits - 1)) - (bits == 8 && !BYTE_DOT_UNSIGNED ? 128 : 0);
    for (size_t g = 0; g < groups; g++) {
        const float *from = x + g * length;
        float last[FRL_CPU_LONGEST_GROUP];
        if ((g + 1) * length > count)
            from = memcpy(memset(last, 0, sizeof last), from, (count - g * length) * sizeof *x);
        quantise_group(from, length, centre, &y[g]);
    }
    /* Apart, so that no load waits for the narrower stores just before it. */
    const sixteen_bytes order = order_of_fields(bits);
    for (size_t g = 0; g < groups && bits < 8; g++)
        for (int8_t *chunk = y[g].values; chunk < y[g].values + length; chunk += FRL_CPU_CHUNK)
            store_sixteen(chunk, pick_bytes(load_sixteen(chunk, 16), order), 16);
}

static void block_quantise(const frl_cpu_rows *rows, const frl_cpu_block_layout *layout)
{
    for (size_t row = 0; row < rows->rows; row++) {
        const float *x = (const float *)((const char *)rows->a + row * rows->a_stride);
        frl_cpu_input_group *y = (frl_cpu_input_group *)((char *)rows->y + row * rows->y_stride);
        if (layout->group == FRL_CPU_CHUNK)
            quantise_row(x, rows->columns, layout, FRL_CPU_CHUNK, y);
        else
            quantise_row(x, rows->columns, layout, FRL_CPU_LONGEST_GROUP, y);
    }
}

/* ---- Multiplying ---- */

INLINE const frl_cpu_input_group *group_of(const block_operands *at, size_t row, size_t group)
{
    return (const frl_cpu_input_group *)at->rows[row] + group;
}

/* Four weights of each column, a byte each: those for one word of a chunk of inputs. */
INLINE vi32 unpack_weights(const char *lines, size_t bits, size_t word)
{
    const size_t per_line = 8 / bits;
    const vi32 line = load_i32(lines + word / per_line * VECTOR_BYTES, LANES);
    if (bits == 8)
        return BYTE_DOT_UNSIGNED ? (vi32)((vu8)line ^ 128) : line;
    return byte_fields(line, word % per_line * bits, bits);
}

INLINE void multiply_chunk(block_tile tile, const block_operands *at, size_t offset, size_t group,
                           size_t first, byte_sums *sums)
{
    UNROLL
    for (size_t word = 0; word < FRL_CPU_CHUNK / 4; word++) {
        vi32 weights[MOST_BLOCK_VECTORS];
        EACH_PANEL(tile, v) weights[v] = unpack_weights(at->panels[v] + offset, tile.bits, word);
        UNROLL
        for (size_t i = 0; i < tile.rows * tile.vectors; i++)
            sums[i] = byte_dot(sums[i], weights[i % tile.vectors],
                               group_of(at, i / tile.vectors, group)->values + first, word,
                               tile.bits == 8);
    }
}

INLINE void add_group(block_tile tile, const block_operands *at, size_t group,
                      const byte_sums *sums, const block_header *header, bool has_zeros,
                      vf32 *totals)
{
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++) {
        const size_t v = i % tile.vectors;
        const frl_cpu_input_group *x = group_of(at, i / tile.vectors, group);
        vf32 sum = to_f32(end_byte_dot(sums[i], x->correction, tile.bits == 8));
        if (has_zeros)
            sum = multiply_add(-header->zeros[v], splat_f32(x->sum), sum);
        totals[i] = multiply_add(sum, header->scales[v] * x->scale, totals[i]);
    }
}

INLINE void tile_q8(const frl_cpu_block_gemm *job, block_tile tile, const block_place *place)
{
    const frl_cpu_block_layout *layout = job->layout;
    const size_t chunk_bytes = tile.bits / 2 * VECTOR_BYTES;
    const block_operands at = operands_at(job, tile, place);
    vf32 totals[MOST_BLOCK_SUMS];
    start_totals(job, tile, place, totals);
    size_t block = 0; /* where its header is */
    for (size_t group = 0, offset = 0; offset < layout->panel_bytes; group++) {
        if (offset == block + layout->block_bytes)
            block = offset;
        offset += offset == block ? layout->lines_offset : 0;
        byte_sums sums[MOST_BLOCK_SUMS];
        UNROLL
        for (size_t i = 0; i < tile.rows * tile.vectors; i++)
            sums[i] = begin_byte_dot(group_of(&at, i / tile.vectors, group)->correction);
        if (tile.rows == 1 || !place->row)
            prefetch_panels(tile, &at, offset, 2 * chunk_bytes + VECTOR_BYTES);
        size_t first = 0;
        do {
            multiply_chunk(tile, &at, offset, group, first, sums);
            offset += chunk_bytes;
        } while ((first += FRL_CPU_CHUNK) < layout->group);
        block_header header;
        load_scales(layout, tile, &at, block, header.scales);
        if (layout->zeros) {
            load_zeros(layout, tile, &at, block, header.zeros);
            add_group(tile, &at, group, sums, &header, true, totals);
        } else {
            add_group(tile, &at, group, sums, &header, false, totals);
        }
        /* The totals stay in memory, which leaves the registers to the sums. */
        __asm__ volatile("" : : "r"(totals) : "memory");
    }
    store_totals(job, place, tile.rows, tile.vectors, totals);
}

DEFINE_BLOCK_TILE(block_row_q8, tile_q8, 1, GEMV_STREAMS)
DEFINE_BLOCK_TILE(block_tile_q8, tile_q8, BYTE_DOT_ROWS, BYTE_DOT_VECTORS)

static void block_gemm_q8(const frl_cpu_block_gemm *job)
{
    run_block_tiles(job, block_row_q8, block_tile_q8, BYTE_DOT_ROWS, BYTE_DOT_VECTORS);
}

INLINE void fill_block_q8(frl_cpu_kernels *kernels)
{
    kernels->blocks.quantise = block_quantise;
    kernels->blocks.gemm_q8 = block_gemm_q8;
}

#endif
