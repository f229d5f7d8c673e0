/* Matrix products of rows, read in place, with packed panels of weights. */
#ifndef FRL_CPU_KERNELS_GEMM_H
#define FRL_CPU_KERNELS_GEMM_H

#include "narrow.h"
#if MULTIPLIES_BY_LANE
#include "tile_by_lane.h"
#else
#include "tile_by_splat.h"
#endif

enum {
    /* Whole tiles and those of this height add up to most counts of rows. */
    SHORT_TILE_ROWS = 4,
    /* So few rows are quicker one by one than in a tile that is mostly idle. */
    FEW_ROWS = 2,
};

INLINE vi32 panel_vector(const int32_t *panel, tile_shape tile, size_t line, size_t vector)
{
    return load_i32(panel + (line * tile.vectors + vector) * LANES, LANES);
}

INLINE void start_tile(const int32_t *panel, tile_shape tile, tile_sums *sums)
{
    UNROLL
    for (size_t i = 0; i < sets_of(tile) * tile.vectors; i++) {
        sums->whole[i] = i < tile.rows * tile.vectors
                             ? panel_vector(panel, tile, FRL_CPU_PANEL_BIAS, i % tile.vectors)
                             : splat_i32(0);
        sums->real[i] = (vf32)sums->whole[i];
    }
}

INLINE void correct_tile(const int32_t *panel, tile_shape tile, const int32_t *row_sums,
                         size_t live_rows, tile_sums *sums)
{
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++) {
        const uint32_t row_sum = (uint32_t)row_sums[FRL_MIN(i / tile.vectors, live_rows - 1)];
        const vi32 by = panel_vector(panel, tile, FRL_CPU_PANEL_CORRECTION, i % tile.vectors);
        sums->whole[i] = wrapping_add(sums->whole[i], (vi32)((vu32)by * row_sum));
    }
}

/* A spill's row is not a constant, so its products go through memory. */
INLINE void add_spills(const frl_cpu_spills *spills, const int32_t *lines, tile_shape tile,
                       size_t first, size_t live_rows, tile_sums *sums)
{
#if HAS_DOT_QUADS
    const frl_cpu_spill *spill = spills->list + spills->starts[first];
    const frl_cpu_spill *end = spills->list + spills->starts[first + live_rows];
    if (spill == end)
        return;
    vi32 parked[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        parked[i] = sums->whole[i];
    for (; spill < end; spill++) {
        vi32 *row = parked + (spill->row - first) * tile.vectors;
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            row[v] = dot_quads(row[v], splat_i32(spill->word),
                               panel_vector(lines, tile, spill->line, v));
    }
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        sums->whole[i] = parked[i];
#endif
}

INLINE void join_sets(tile_shape tile, tile_sums *sums)
{
    UNROLL
    for (size_t i = tile.rows * tile.vectors; i < sets_of(tile) * tile.vectors; i++) {
        sums->real[i % tile.vectors] += sums->real[i];
        sums->whole[i % tile.vectors] = wrapping_add(sums->whole[i % tile.vectors], sums->whole[i]);
    }
}

INLINE void finish_tile(const ending *end, bool integer, result_tile place, const int32_t *panel,
                        tile_sums *sums)
{
    if (integer) {
        const int32_t *scales = panel + FRL_CPU_PANEL_SCALE * place.vectors * LANES;
        store_integers(end, place, sums->whole, (const float *)scales);
        return;
    }
    add_addend(&end->result, place, sums->real);
    store_activated(&end->result, place, sums->real);
}

/* Where partial stores are slow, a tile that ends in one goes through memory to here. */
static void finish_ragged(const ending *end, bool integer, const result_tile *place,
                          const int32_t *panel, const vi32 *parked)
{
    for (size_t v = 0; v < place->vectors; v++) {
        for (size_t top = 0; top < place->live_rows; top += SHORT_TILE_ROWS) {
            const result_tile part = {SHORT_TILE_ROWS,           1,
                                      place->row + top,          1,
                                      place->column + v * LANES, place->live_rows - top,
                                      lanes_in(*place, v)};
            tile_sums sums;
            UNROLL
            for (size_t r = 0; r < SHORT_TILE_ROWS; r++) {
                sums.whole[r] = parked[FRL_MIN(top + r, place->live_rows - 1) * place->vectors + v];
                sums.real[r] = (vf32)sums.whole[r];
            }
            const size_t shift = FRL_CPU_PANEL_SCALE * (place->vectors - 1) + v;
            finish_tile(end, integer, part, panel + shift * LANES, &sums);
        }
    }
}

INLINE void park_tile(const ending *end, tile_shape tile, result_tile place, const int32_t *panel,
                      const tile_sums *sums)
{
    vi32 parked[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        parked[i] = tile.integer ? sums->whole[i] : (vi32)sums->real[i];
    const result_tile ragged = place;
    finish_ragged(end, tile.integer, &ragged, panel, parked);
}

INLINE void end_tile(const ending *end, tile_shape tile, result_tile place, const int32_t *panel,
                     tile_sums *sums)
{
    if (CHEAP_TAILS || __builtin_expect(place.last_count == LANES, 1)) {
        place.last_count = CHEAP_TAILS ? place.last_count : LANES;
        finish_tile(end, tile.integer, place, panel, sums);
        return;
    }
    park_tile(end, tile, place, panel, sums);
}

/* Elsewhere it saves too little to be worth a second loop. */
INLINE bool gains_by_half(tile_shape tile)
{
    return HAS_HALF_VECTORS && tile.rows == MOST_TILE_ROWS && tile.vectors <= 2;
}

/* Takes some rows through every panel. Rows past the live ones repeat the last. */
INLINE void run_tiles(gemm_state *state, tile_shape tile, size_t first, size_t live_rows)
{
    const frl_cpu_gemm *job = state->job;
    const size_t header = tile.integer ? FRL_CPU_PANEL_INTEGER_HEADER : FRL_CPU_PANEL_FLOAT_HEADER;
    const size_t width = tile.vectors * LANES;
    const tile_shape halved = {tile.integer, tile.rows, tile.vectors, true};
    const char *rows[MOST_TILE_ROWS];
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[first + FRL_MIN(r, live_rows - 1)];
    const int32_t *panel = job->panel;
    for (size_t column = 0; column < job->columns; column += width) {
        tile_sums sums;
        start_tile(panel, tile, &sums);
        if ((DOT_DEPTH == 4 || tile.in_quads) && tile.integer && job->row_sums)
            correct_tile(panel, tile, job->row_sums + first, live_rows, &sums);
        const size_t last_count = FRL_MIN(job->columns - column, width) + LANES - width;
        const int32_t *line = panel + header * width;
        if (tile.in_quads)
            add_spills(&job->spills, line, tile, first, live_rows, &sums);
        const int32_t *next = gains_by_half(tile) && last_count <= LANES / 2
                                  ? multiply_tile(state, halved, rows, line, &sums)
                                  : multiply_tile(state, tile, rows, line, &sums);
        join_sets(tile, &sums);
        const result_tile place = {tile.rows, tile.vectors, first,     1,
                                   column,    live_rows,    last_count};
        end_tile(compiler_barrier(&state->end), tile, place, panel, &sums);
        panel = next;
    }
}

/* Spreads what is to be fetched ahead evenly over the job. */
INLINE size_t prefetch_step_of(const frl_cpu_gemm *job, size_t vectors)
{
    if (!job->prefetch.bytes)
        return 0;
    const size_t tiles =
        frl_divide_up(job->rows, TILE_ROWS(vectors)) * frl_divide_up(job->columns, vectors * LANES);
    const size_t each = job->x.segment_count * (job->x.segment_bytes / 4 / LINES_AT_ONCE);
    const size_t step =
        job->prefetch.bytes / FRL_MAX(tiles * each * prefetches_at_once(vectors), 1);
    return FRL_MIN(step + 1, PREFETCH_BYTES);
}

INLINE tile_shape with_rows(tile_shape tile, size_t rows)
{
    tile.rows = rows;
    return tile;
}

/* It chooses the tiles' heights. */
INLINE void gemm(const frl_cpu_gemm *restrict job, tile_shape tile)
{
    const size_t vectors = tile.vectors;
    const size_t tall = TILE_ROWS(vectors);
    /* Four rows of two vectors are so few sums that each must follow its last without a pause. */
    const size_t low = SHORT_TILE_ROWS + (tall == 6 && vectors == 2);
    gemm_state state = {ending_of(&job->result), job,
                        (uintptr_t)(job->prefetch.bytes ? job->prefetch.start : job->panel),
                        prefetch_step_of(job, vectors)};
    size_t first = 0;
    for (size_t left = job->rows;
         tall > low && left >= tall && left > low * frl_divide_up(left, tall); left -= tall) {
        run_tiles(&state, with_rows(tile, tall), first, tall);
        first += tall;
    }
    while (job->rows > FEW_ROWS && first < job->rows) {
        const size_t live_rows = FRL_MIN(job->rows - first, low);
        run_tiles(&state, with_rows(tile, low), first, live_rows);
        first += live_rows;
    }
    for (; first < job->rows; first++)
        run_tiles(&state, with_rows(tile, 1), first, 1);
}

#define DEFINE_GEMMS(vectors)                                        \
    static void gemm_f32_##vectors(const frl_cpu_gemm *restrict job) \
    {                                                                \
        gemm(job, (tile_shape){false, 0, vectors});                  \
    }                                                                \
    static void gemm_q8_##vectors(const frl_cpu_gemm *restrict job)  \
    {                                                                \
        gemm(job, (tile_shape){true, 0, vectors});                   \
    }

DEFINE_GEMMS(1)
DEFINE_GEMMS(2)
#if TILE_VECTORS == 4
DEFINE_GEMMS(3)
DEFINE_GEMMS(4)
#endif

INLINE void pack_input_vector(char *y, const char *x, size_t count, uint8_t flip)
{
#if DOT_DEPTH == 4
    store_bytes(y, load_bytes(x, count) ^ (uint8_t)(flip ^ DOT_FLIP), count);
#else
    store_i32(y, (vi32)(load_u8_as_u16(x, count) ^ flip), LANES);
#endif
}

static void pack_input_q8(const frl_cpu_rows *rows, uint8_t flip)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR_OF((size_t)DOT_DEPTH * LANES, job.columns, at, count,
                       pack_input_vector(y + at * (4 / DOT_DEPTH), x + at, count, flip));
    }
}

/* Up to four vectors. It divides, since a reciprocal would round some values the other way. */
INLINE void quantise_vectors(char *y, const float *x, size_t count, frl_cpu_encoding encoding)
{
    vi32 four[4] = {{0}};
    UNROLL
    for (size_t v = 0; v < 4; v++)
        if (v * LANES < count)
            four[v] = round_to_i32(load_f32(x + v * LANES, FRL_MIN(count - v * LANES, LANES)) /
                                   encoding.scale);
    const vu8 bytes = pack_bytes(four, encoding.zero);
    const size_t part = (size_t)DOT_DEPTH * LANES;
    UNROLL
    for (size_t at = 0; at < VECTOR_BYTES; at += part)
        if (at < count)
            pack_input_vector(y + at * (4 / DOT_DEPTH), (const char *)&bytes + at, part, 0);
}

static void quantise_input(const frl_cpu_rows *rows, frl_cpu_encoding encoding)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const float *x = (const float *)((const char *)job.a + row * job.a_stride);
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR_OF(VECTOR_BYTES, job.columns, at, count,
                       quantise_vectors(y + at * (4 / DOT_DEPTH), x + at, count, encoding));
    }
}

#if DOT_DEPTH == 4
enum {
    SUMMED_ROWS = LANES < 8 ? 4 : 8
};

/* Halves the number of vectors: the lanes with `distance` clear sum `a`, and the others `b`. */
INLINE vi32 fold_pair(vi32 a, vi32 b, int distance)
{
    const vi32 takes_b = (lane_numbers() & distance) != 0;
    return select_i32(takes_b, b, a) + exchange(select_i32(takes_b, a, b), distance);
}

INLINE void add_row_bytes(const char *const *rows, size_t at, size_t count, vi32 *sums)
{
    UNROLL
    for (size_t r = 0; r < SUMMED_ROWS; r++)
        sums[r] = dot(sums[r], (vi32)load_bytes(rows[r] + at, count), (vi32)splat_bytes(1));
}

static void sum_rows_q8(const frl_cpu_patches *x, size_t total, int32_t *row_sums)
{
    for (size_t first = 0; first < total; first += SUMMED_ROWS) {
        const char *rows[SUMMED_ROWS];
        vi32 sums[SUMMED_ROWS];
        UNROLL
        for (size_t r = 0; r < SUMMED_ROWS; r++) {
            rows[r] = (const char *)x->base + x->rows[FRL_MIN(first + r, total - 1)];
            sums[r] = splat_i32(0);
        }
        for (size_t s = 0; s < x->segment_count; s++)
            EACH_VECTOR_OF(VECTOR_BYTES, x->segment_bytes, at, count,
                           add_row_bytes(rows, x->segments[s] + at, count, sums));
        UNROLL
        for (int distance = 1; distance < SUMMED_ROWS; distance *= 2) {
            UNROLL
            for (int r = 0; r < SUMMED_ROWS; r += 2 * distance)
                sums[r] = fold_pair(sums[r], sums[r + distance], distance);
        }
        vi32 all = sums[0];
        UNROLL
        for (int distance = SUMMED_ROWS; distance < LANES; distance *= 2)
            all += exchange(all, distance);
        store_i32(row_sums + first, all, FRL_MIN(total - first, (size_t)SUMMED_ROWS));
    }
}
#endif

#if TILE_VECTORS == 4
#define GEMMS_OF(type) \
    ((frl_cpu_gemm_fn *const[]){gemm_##type##_1, gemm_##type##_2, gemm_##type##_3, gemm_##type##_4})
#else
#define GEMMS_OF(type) ((frl_cpu_gemm_fn *const[]){gemm_##type##_1, gemm_##type##_2})
#endif

/* A format whose tiles have the level's usual shapes. */
INLINE frl_cpu_gemms gemms_of(frl_cpu_gemm_fn *const *microkernels,
                              void (*pack_input)(const frl_cpu_rows *rows, uint8_t flip))
{
    frl_cpu_gemms gemms = {.panel_vectors = TILE_VECTORS, .pack_input = pack_input};
    for (size_t i = 0; i < TILE_VECTORS; i++) {
        gemms.tile_rows[i] = TILE_ROWS(i + 1);
        gemms.microkernels[i] = microkernels[i];
    }
    return gemms;
}

INLINE void fill_integer_gemms(frl_cpu_kernels *kernels)
{
    kernels->gemms[FRL_CPU_INT8] = gemms_of(GEMMS_OF(q8), pack_input_q8);
    kernels->quantise_input = quantise_input;
    kernels->dot_depth = DOT_DEPTH;
    kernels->dot_order = DOT_ORDER;
    kernels->dot_flip = DOT_FLIP;
    kernels->fill_7_bit = NULL;
#if DOT_DEPTH == 4
    kernels->sum_rows_q8 = sum_rows_q8;
    kernels->gemms[FRL_CPU_INT8_BYTES] = kernels->gemms[FRL_CPU_INT8_QUADS] = (frl_cpu_gemms){0};
#endif
}

INLINE void fill_gemm(frl_cpu_kernels *kernels)
{
    kernels->lanes = LANES;
    kernels->gemms[FRL_CPU_FLOAT32] = gemms_of(GEMMS_OF(f32), NULL);
    fill_integer_gemms(kernels);
    kernels->rescale_sums = rescale_sums;
}

#endif
