/* Inputs that are quantised to int8 at run time, by block-quantised weights. Each group's sum is an
 * exact integer, which is then scaled and added in floats.
 *
 * A tile's sums come row by row. Where rows are multiplied in pairs, each vector is a square of two
 * rows by two columns instead: the upper row's place has a panel's first two columns. */
#ifndef FRL_CPU_KERNELS_BLOCK_Q8_H
#define FRL_CPU_KERNELS_BLOCK_Q8_H

#include "block_panel.h"
#include "block_quantise.h"

#define EACH_SUM(tile, i) \
    UNROLL                \
    for (size_t i = 0; i < (tile).rows * (tile).vectors; i++)

/* All count bytes: along a panel, to a block and to one of its lines; and along a row, to a group
 * and to where a group would be that began with one of its chunks. */
typedef struct block_cursor {
    size_t block, line, group, chunk;
} block_cursor;

INLINE bool is_wide(block_tile tile)
{
    return tile.bits == 8 && !tile.is_unpacked;
}

INLINE const frl_cpu_input_group *group_of(const block_operands *at, size_t row, size_t group)
{
    return (const frl_cpu_input_group *)(at->rows[row] + group);
}

/* Four weights of each column, a byte each: those for one word of a chunk of inputs. */
INLINE vi32 unpack_weights(vi32 line, size_t bits, size_t word)
{
    if (bits == 8)
        return BYTE_DOT_UNSIGNED ? (vi32)((vu8)line ^ 128) : line;
    return byte_fields(line, word * bits % 8, bits);
}

/* ---- Rows in pairs ---- */

INLINE bool is_paired(block_tile tile)
{
    return BYTE_DOT_PAIRS && tile.rows > 1;
}

#if BYTE_DOT_PAIRS
/* Words `word` and `word + 2` of two of a panel's columns. */
INLINE vi32 unpack_pair(const char *lines, size_t bits, size_t word, size_t half)
{
    const char *line = lines + (bits == 8 ? word * VECTOR_BYTES : 0);
    const vi32 first = load_i32(line, LANES);
    const vi32 second =
        bits == 2 ? (vi32)((vu8)first >> 4) : load_i32(line + bits / 4 * VECTOR_BYTES, LANES);
    const vi32 both = (vi32)vzipq_s32((int32x4_t)first, (int32x4_t)second).val[half];
    return bits == 8 ? both : byte_fields(both, word * bits, bits);
}

INLINE void multiply_pairs(block_tile tile, const block_operands *at, size_t offset, size_t chunk,
                           byte_sums *sums)
{
    UNROLL
    for (size_t word = 0; word < 2; word++) {
        UNROLL
        for (size_t i = 0; i < 2 * tile.vectors; i++) {
            const vi32 weights = unpack_pair(at->panels[i / 2] + offset, tile.bits, word, i % 2);
            UNROLL
            for (size_t r = 0; r < tile.rows; r += 2) {
                byte_sums *square = &sums[(r + i % 2) * tile.vectors + i / 2];
                *square = byte_matrix(
                    *square, load_i32(group_of(at, r + word, chunk)->values, LANES), weights);
            }
        }
    }
}
#endif

/* One half of each. */
INLINE vi32 join_halves(vi32 first, vi32 second, size_t half)
{
#if BYTE_DOT_PAIRS
    return (vi32)(half ? vzip2q_s64((int64x2_t)first, (int64x2_t)second)
                       : vzip1q_s64((int64x2_t)first, (int64x2_t)second));
#else
    return first;
#endif
}

/* Turns rows into squares, or back. */
INLINE void swap_totals(block_tile tile, vf32 *totals)
{
    EACH_SUM(tile, i)
    {
        if (!is_paired(tile) || i / tile.vectors % 2)
            continue;
        const vi32 upper = (vi32)totals[i];
        const vi32 lower = (vi32)totals[i + tile.vectors];
        totals[i] = (vf32)join_halves(upper, lower, 0);
        totals[i + tile.vectors] = (vf32)join_halves(upper, lower, 1);
    }
}

/* Of one vector for each panel, what lines up with sum `i`. */
INLINE vf32 by_column(block_tile tile, const vf32 *vectors, size_t i)
{
    const vi32 all = (vi32)vectors[i % tile.vectors];
    return (vf32)(is_paired(tile) ? join_halves(all, all, i / tile.vectors % 2) : all);
}

/* Likewise of a member of the rows' groups, which lies `member` bytes along them. */
INLINE vi32 by_row(block_tile tile, const block_operands *at, size_t member, size_t i)
{
    const size_t row = i / tile.vectors;
    if (!is_paired(tile))
        return splat_word((const int8_t *)at->rows[row] + member, 0);
    return join_halves(splat_word((const int8_t *)at->rows[row - row % 2] + member, 0),
                       splat_word((const int8_t *)at->rows[row | 1] + member, 0), 0);
}

#define BY_ROW(name) by_row(tile, at, group + offsetof(frl_cpu_input_group, name), i)

/* ---- A tile ---- */

/* Several words are all loaded first, and then all unpacked. */
INLINE void unpack_words(block_tile tile, const block_operands *at, size_t offset, size_t first,
                         size_t count, vi32 (*weights)[MOST_BLOCK_VECTORS])
{
    const size_t per_line = 8 / tile.bits;
    vi32 lines[FRL_CPU_CHUNK / 4][MOST_BLOCK_VECTORS];
    UNROLL
    for (size_t w = 0; w < count; w += per_line) {
        const size_t line = offset + (first + w) / per_line * VECTOR_BYTES;
        EACH_PANEL(tile, v) lines[w][v] = load_i32(at->panels[v] + line, LANES);
        if (count > 1)
            EACH_PANEL(tile, v) KEEP_ORDER(lines[w][v]);
    }
    UNROLL
    for (size_t w = 0; w < count; w++) {
        EACH_PANEL(tile, v)
        weights[w][v] = tile.is_unpacked
                            ? lines[w][v]
                            : unpack_weights(lines[w - w % per_line][v], tile.bits, first + w);
        if (count > 1)
            EACH_PANEL(tile, v) KEEP_ORDER(weights[w][v]);
    }
}

INLINE void multiply_chunk(block_tile tile, const block_operands *at, size_t offset, size_t chunk,
                           byte_sums *sums)
{
#if BYTE_DOT_PAIRS
    if (is_paired(tile)) {
        multiply_pairs(tile, at, offset, chunk, sums);
        return;
    }
#endif
    const size_t words = BYTE_DOT_WORDS(tile.rows);
    UNROLL
    for (size_t first = 0; first < FRL_CPU_CHUNK / 4; first += words) {
        vi32 weights[FRL_CPU_CHUNK / 4][MOST_BLOCK_VECTORS];
        unpack_words(tile, at, offset, first, words, weights);
        UNROLL
        for (size_t w = 0; w < words; w++)
            EACH_SUM(tile, i)
            {
                const int8_t *inputs = group_of(at, i / tile.vectors, chunk)->values;
                sums[i] = byte_dot(sums[i], weights[w][i % tile.vectors], inputs, first + w,
                                   is_wide(tile));
            }
    }
}

/* A run's sums, and the place along the rows of the corrections that they began with. */
typedef struct block_run {
    byte_sums sums[MOST_BLOCK_SUMS];
    vf32 reals[MOST_BLOCK_SUMS]; /* on Arm, which converts them all first */
    size_t group, correction;
} block_run;

INLINE vf32 real_sum(block_tile tile, const block_operands *at, const block_run *run, size_t i)
{
    byte_sums sums = run->sums[i];
#ifdef FRL_CPU_VECTOR_AVX2_H
    /* Or GCC would convert all of them before the branch, and spill. */
    __asm__ volatile("" : "+x"(sums));
#endif
    return to_f32(end_byte_dot(sums, by_row(tile, at, run->correction, i), is_wide(tile)));
}

INLINE void scale_sums(block_tile tile, const block_operands *at, const block_run *run,
                       const block_header *header, bool has_zeros, vf32 *totals)
{
    const size_t group = run->group;
    keep_in_memory(tile, totals);
    EACH_SUM(tile, i)
    {
        vf32 real = MULTIPLIES_BY_LANE ? run->reals[i] : real_sum(tile, at, run, i);
        if (has_zeros)
            real = multiply_add(-by_column(tile, header->zeros, i), (vf32)BY_ROW(sum), real);
        totals[i] =
            multiply_add(real, by_column(tile, header->scales, i) * (vf32)BY_ROW(scale), totals[i]);
    }
}

INLINE void begin_sums(block_tile tile, const block_operands *at, block_cursor cursor,
                       block_run *run)
{
    run->group = cursor.group;
    run->correction = cursor.group + offsetof(frl_cpu_input_group, corrections);
    if (LONGEST_RUN < FRL_CPU_LONGEST_GROUP)
        run->correction += (cursor.chunk - cursor.group) / (LONGEST_RUN / sizeof(int32_t));
    EACH_SUM(tile, i) run->sums[i] = begin_byte_dot(by_row(tile, at, run->correction, i));
}

/* On x86 the branches come first, so that each sum goes from its register into its total. */
INLINE void end_sums(const frl_cpu_block_layout *layout, block_tile tile, const block_operands *at,
                     size_t block, block_run *run, vf32 *totals)
{
    if (MULTIPLIES_BY_LANE)
        EACH_SUM(tile, i) run->reals[i] = real_sum(tile, at, run, i);
    block_header header;
    load_scales(layout, tile, at, block, header.scales);
    if (tile.loop != SHORT_BLOCKS && layout->zeros) {
        load_zeros(layout, tile, at, block, header.zeros);
        scale_sums(tile, at, run, &header, true, totals);
    } else {
        scale_sums(tile, at, run, &header, false, totals);
    }
    keep_in_memory(tile, totals);
}

INLINE void add_run(const frl_cpu_block_layout *layout, block_tile tile, const block_operands *at,
                    block_cursor cursor, size_t length, vf32 *totals)
{
    block_run run;
    begin_sums(tile, at, cursor, &run);
    size_t chunk = cursor.chunk;
    do {
        multiply_chunk(tile, at, cursor.line, chunk, run.sums);
        cursor.line += tile.bits / 2 * VECTOR_BYTES;
    } while ((chunk += FRL_CPU_CHUNK) != cursor.chunk + length);
    end_sums(layout, tile, at, cursor.block, &run, totals);
}

static void add_offsets(const frl_cpu_block_gemm *job, const block_place *place, size_t vectors,
                        vf32 *totals)
{
    const size_t last = job->x_stride - sizeof(frl_cpu_input_group);
    for (size_t r = 0; r < place->live_rows && job->x_stride; r++, totals += vectors) {
        const char *row = job->x + (place->row + r) * job->x_stride;
        const float offset = ((const frl_cpu_input_group *)(row + last))->scale;
        for (size_t v = 0; v < vectors && offset; v++)
            totals[v] +=
                offset * load_f32(job->column_sums + panel_at(job, place, v) * LANES, LANES);
    }
}

INLINE void add_any_blocks(const frl_cpu_block_layout *layout, block_tile tile,
                           const block_place *place, const block_operands *at, size_t group_step,
                           vf32 *totals)
{
    const size_t line_step = layout->group / 8 * tile.bits * LANES;
    const size_t run = run_of(layout->group);
    block_cursor cursor = {0, layout->lines_offset};
    while (cursor.line < layout->panel_bytes) {
        for (size_t done = 0; done < line_step && place->prefetch_bytes && !tile.is_unpacked;
             done += tile.bits * VECTOR_BYTES)
            prefetch_panels(tile, at, cursor.line + done + place->prefetch_bytes,
                            (tile.bits + 1) * VECTOR_BYTES);
        cursor.chunk = cursor.group;
        do {
            add_run(layout, tile, at, cursor, run, totals);
            cursor.line += run / 8 * tile.bits * LANES;
            cursor.chunk += run;
        } while (LONGEST_RUN < FRL_CPU_LONGEST_GROUP &&
                 cursor.chunk != cursor.group + layout->group);
        cursor.group += group_step;
        if (cursor.line == cursor.block + layout->block_bytes) {
            cursor.block = cursor.line;
            cursor.line += layout->lines_offset;
        }
    }
}

enum {
    SHORT_BLOCK = 2 * FRL_CPU_CHUNK
};

/* The commonest layout has one group to a block, and so needs only one loop. On x86 the others'
 * bookkeeping takes a tenth of the time, and the processor's own prefetching keeps up. */
INLINE bool has_short_blocks(const frl_cpu_block_layout *layout)
{
    return LANES > 4 && layout->bits == 4 && layout->block == SHORT_BLOCK && !layout->zeros;
}

/* It moves the panels on past them. */
INLINE void multiply_two_chunks(block_tile tile, block_operands *at, size_t chunk, byte_sums *sums)
{
    const size_t bytes = tile.bits / 2 * VECTOR_BYTES;
    multiply_chunk(tile, at, 0, chunk, sums);
    multiply_chunk(tile, at, bytes, chunk + FRL_CPU_CHUNK, sums);
    EACH_PANEL(tile, v) at->panels[v] += 2 * bytes;
}

INLINE void add_short_blocks(const frl_cpu_block_layout *layout, block_tile tile, block_operands at,
                             size_t group_step, vf32 *totals)
{
    const size_t lines = layout->lines_offset;
    for (size_t left = layout->depth / SHORT_BLOCK; left; left--) {
        block_run run;
        begin_sums(tile, &at, (block_cursor){0}, &run);
        const block_operands headers = at;
        EACH_PANEL(tile, v) at.panels[v] += lines;
        multiply_two_chunks(tile, &at, 0, run.sums);
        end_sums(layout, tile, &headers, 0, &run, totals);
        UNROLL
        for (size_t r = 0; r < tile.rows; r++)
            at.rows[r] += group_step;
    }
}

/* Likewise for one row by longer blocks of four bits, each of which is scaled only once. */
INLINE bool has_long_blocks(const frl_cpu_block_layout *layout)
{
    return LANES > 4 && layout->bits == 4 && layout->group >= LONGEST_RUN;
}

INLINE void add_long_blocks(const frl_cpu_block_layout *layout, block_tile tile, block_operands at,
                            size_t group_step, bool has_zeros, vf32 *totals)
{
    const size_t group = layout->group;
    for (size_t left = layout->depth; left;) {
        const block_operands headers = at;
        block_header header;
        vf32 unscaled[MOST_BLOCK_VECTORS] = {{0}};
        EACH_PANEL(tile, v) header.scales[v] = splat_f32(1);
        if (has_zeros)
            load_zeros(layout, tile, &at, 0, header.zeros);
        EACH_PANEL(tile, v) at.panels[v] += layout->lines_offset;
        for (const size_t end = left - FRL_MIN(left, layout->block); left > end; left -= group) {
            for (size_t chunk = 0; chunk < group; chunk += LONGEST_RUN) {
                block_run run;
                begin_sums(tile, &at, (block_cursor){.chunk = chunk}, &run);
                UNROLL
                for (size_t part = 0; part < LONGEST_RUN; part += SHORT_BLOCK)
                    multiply_two_chunks(tile, &at, chunk + part, run.sums);
                scale_sums(tile, &at, &run, &header, has_zeros, unscaled);
            }
            at.rows[0] += group_step;
        }
        load_scales(layout, tile, &headers, 0, header.scales);
        EACH_PANEL(tile, v) totals[v] = multiply_add(unscaled[v], header.scales[v], totals[v]);
    }
}

/* Rows with no stride are one group, over and over. */
INLINE void tile_q8(const frl_cpu_block_gemm *job, block_tile tile, const block_place *place)
{
    const frl_cpu_block_layout *layout = job->layout;
    const size_t group_step = job->x_stride ? sizeof(frl_cpu_input_group) + layout->group : 0;
    block_operands at = operands_at(job, tile, place);
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        at.rows[r] = r < place->live_rows || !is_paired(tile) ? at.rows[r] : at.rows[r % 2];
    vf32 totals[MOST_BLOCK_SUMS];
    start_totals(job, tile, place, totals);
    swap_totals(tile, totals);
    if (tile.loop == SHORT_BLOCKS)
        add_short_blocks(layout, tile, at, group_step, totals);
    else if (tile.loop == LONG_BLOCKS && layout->zeros)
        add_long_blocks(layout, tile, at, group_step, true, totals);
    else if (tile.loop == LONG_BLOCKS)
        add_long_blocks(layout, tile, at, group_step, false, totals);
    else
        add_any_blocks(layout, tile, place, &at, group_step, totals);
    swap_totals(tile, totals);
    add_offsets(job, place, tile.vectors, totals);
    store_totals(job, place, tile.vectors, totals);
}

DEFINE_BLOCK_TILE(block_row_q8, tile_q8, 1, GEMV_STREAMS)
DEFINE_BLOCK_TILE(block_tile_q8, tile_q8, BYTE_DOT_ROWS, BYTE_DOT_VECTORS)

static void block_short_row_q8(const frl_cpu_block_gemm *job, const block_place *place)
{
    tile_q8(job, (block_tile){4, 1, GEMV_STREAMS, .loop = SHORT_BLOCKS}, place);
}

static void block_long_row_q8(const frl_cpu_block_gemm *job, const block_place *place)
{
    tile_q8(job, (block_tile){4, 1, GEMV_STREAMS, .loop = LONG_BLOCKS}, place);
}

#if BYTE_DOT_PAIRS
DEFINE_BLOCK_TILE(block_pair_q8, tile_q8, 2, GEMV_STREAMS)
#else
#define block_pair_q8 NULL
#endif

/* ---- Many rows. On x86, whose tiles are short, they share panels whose fields are taken apart
 * ---- */

enum {
    LEAST_UNPACKING_ROWS = 4 * BYTE_DOT_ROWS
};

/* `bits` is a constant. */
INLINE void unpack_panel(const frl_cpu_block_layout *layout, size_t bits, const char *panel,
                         char *to)
{
    const block_tile tile = {bits, 1, 1};
    const block_operands at = {.panels = {panel}};
    const size_t ahead = BYTE_DOT_VECTORS * layout->panel_bytes;
    for (size_t block = 0; block < layout->panel_bytes; block += layout->block_bytes) {
        block_header header;
        load_scales(layout, tile, &at, block, header.scales);
        load_zeros(layout, tile, &at, block, header.zeros);
        store_f32(to, header.scales[0], LANES);
        store_f32(to + VECTOR_BYTES, header.zeros[0], LANES);
        to += layout->zeros ? 2 * VECTOR_BYTES : VECTOR_BYTES;
        const size_t end = FRL_MIN(block + layout->block_bytes, layout->panel_bytes);
        for (size_t line = block + layout->lines_offset; line < end; line += VECTOR_BYTES) {
            const vi32 fields = load_i32(panel + line, LANES);
            prefetch_panels(tile, &at, line + ahead, 1);
            UNROLL
            for (size_t shift = 0; shift < 8; shift += bits, to += VECTOR_BYTES)
                store_i32(to, byte_fields(fields, shift, bits), LANES);
        }
    }
}

__attribute__((noinline)) static void block_tile_unpacked(const frl_cpu_block_gemm *job,
                                                          const block_place *place)
{
    if (has_short_blocks(job->layout))
        tile_q8(job, (block_tile){8, BYTE_DOT_ROWS, BYTE_DOT_VECTORS, true, SHORT_BLOCKS}, place);
    else
        tile_q8(job, (block_tile){8, BYTE_DOT_ROWS, BYTE_DOT_VECTORS, true}, place);
}

static void run_unpacked(const frl_cpu_block_gemm *job)
{
    const frl_cpu_block_layout packed = *job->layout;
    const frl_cpu_block_layout layout = frl_cpu_unpacked_layout(packed);
    frl_cpu_block_gemm unpacked = *job;
    unpacked.layout = &layout;
    unpacked.panels = job->scratch;
    for (block_place place = {.apart = 1}; place.panel < panel_count(job);
         place.panel += BYTE_DOT_VECTORS) {
        for (size_t v = 0; v < BYTE_DOT_VECTORS; v++) {
            const char *panel = job->panels + panel_at(job, &place, v) * packed.panel_bytes;
            if (packed.bits == 4)
                unpack_panel(&packed, 4, panel, job->scratch + v * layout.panel_bytes);
            else
                unpack_panel(&packed, 2, panel, job->scratch + v * layout.panel_bytes);
        }
        run_rows(&unpacked, block_tile_unpacked, BYTE_DOT_ROWS, 0, job->rows, place);
    }
}

static void block_gemm_q8(const frl_cpu_block_gemm *job)
{
    if (LANES > 4 && job->scratch && job->layout->bits < 8 && job->rows >= LEAST_UNPACKING_ROWS) {
        run_unpacked(job);
        return;
    }
    block_tile_fn *one_row = has_short_blocks(job->layout)  ? block_short_row_q8
                             : has_long_blocks(job->layout) ? block_long_row_q8
                                                            : block_row_q8;
    run_block_tiles(job, &(block_tiles){one_row, block_pair_q8, block_tile_q8, BYTE_DOT_ROWS,
                                        BYTE_DOT_VECTORS});
}

static void block_sum_columns(const frl_cpu_block_gemm *job)
{
    const int32_t length = (int32_t)run_of(job->layout->group);
    union {
        frl_cpu_input_group group;
        char bytes[sizeof(frl_cpu_input_group) + FRL_CPU_LONGEST_GROUP];
    } ones;
    memset(&ones, 1, sizeof ones);
    const int32_t start = byte_dot_start(-length * centre_of(job->layout), job->layout->bits == 8);
    ones.group = (frl_cpu_input_group){1, (float)length, {start, start}};
    frl_cpu_block_gemm whole = *job;
    whole.rows = 1;
    whole.x = ones.bytes;
    whole.x_stride = 0;
    block_gemm_q8(&whole);
}

INLINE void fill_block_q8(frl_cpu_kernels *kernels)
{
    kernels->blocks.quantise = block_quantise;
    kernels->blocks.gemm_q8 = block_gemm_q8;
    kernels->blocks.sum_columns = block_sum_columns;
}

#endif
