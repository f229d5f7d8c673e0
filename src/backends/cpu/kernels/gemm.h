/* Matrix products of rows, read in place, with packed panels of weights. */
#ifndef FRL_CPU_KERNELS_GEMM_H
#define FRL_CPU_KERNELS_GEMM_H

#include "finish.h"
#include "narrow.h"

enum {
    /* Whole tiles and those of this height add up to most counts of rows. */
    SHORT_TILE_ROWS = 4,
    /* So few rows are quicker one by one than in a tile that is mostly idle. */
    FEW_ROWS = 2,
    LINES_AT_ONCE = 4,
    PREFETCH_BYTES = 64,
};

/* A tile of one row has a set of sums for each of LINES_AT_ONCE, so that no sum waits for the last.
 */
typedef struct tile_shape {
    bool integer;
    size_t rows, vectors;
} tile_shape;

/* A tile uses one of the two. */
typedef struct tile_sums {
    vf32 real[MOST_TILE_SUMS];
    vi32 whole[MOST_TILE_SUMS];
} tile_sums;

typedef struct gemm_state {
    ending end;
    const frl_cpu_gemm *job;
    uintptr_t ahead, ahead_step;
} gemm_state;

INLINE size_t sets_of(tile_shape tile)
{
    return tile.rows == 1 ? LINES_AT_ONCE : tile.rows;
}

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
            if (tile.integer)
                sums->whole[i] = dot(sums->whole[i], splat_i32(word), weights[v]);
            else
                sums->real[i] = add_product(sums->real[i], splat_f32(real), (vf32)weights[v]);
        }
    }
}

/* Enough that two tiles between them can fetch as much as they read. */
INLINE size_t prefetches_at_once(size_t vectors)
{
    return frl_divide_up(LINES_AT_ONCE * vectors * VECTOR_BYTES, 2 * (size_t)PREFETCH_BYTES);
}

/* Returns the end of the panel. */
INLINE const int32_t *multiply_tile(gemm_state *state, tile_shape tile, const char *const *rows,
                                    const int32_t *line, tile_sums *sums)
{
    const frl_cpu_patches *x = &state->job->x;
    const size_t width = tile.vectors * LANES;
    const size_t prefetches = tile.rows > 1 ? prefetches_at_once(tile.vectors) : 0;
    const size_t *segment = x->segments;
    uintptr_t ahead = state->ahead;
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
                ahead += state->ahead_step;
            }
            at += 4 * (size_t)LINES_AT_ONCE;
            line += LINES_AT_ONCE * width;
            __asm__("" : "+r"(at)); /* or else each row gets a pointer of its own to advance */
        }
        for (; at < *segment + x->segment_bytes; at += 4, line += width)
            multiply_line(tile, rows, at, line, 0, sums);
    } while (++segment != x->segments + x->segment_count);
    state->ahead = ahead;
    return line;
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

/* Where partial vectors are dear, a tile that ends in one goes through memory to here. */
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

INLINE void end_tile(const ending *end, tile_shape tile, result_tile place, const int32_t *panel,
                     tile_sums *sums)
{
    if (CHEAP_TAILS || __builtin_expect(place.last_count == LANES, 1)) {
        place.last_count = CHEAP_TAILS ? place.last_count : LANES;
        finish_tile(end, tile.integer, place, panel, sums);
        return;
    }
    vi32 parked[MOST_TILE_SUMS];
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        parked[i] = tile.integer ? sums->whole[i] : (vi32)sums->real[i];
    const result_tile ragged = place;
    finish_ragged(end, tile.integer, &ragged, panel, parked);
}

/* Takes some rows through every panel. Rows past the live ones repeat the last. */
INLINE void run_tiles(gemm_state *state, tile_shape tile, size_t first, size_t live_rows)
{
    const frl_cpu_gemm *job = state->job;
    const size_t header = tile.integer ? FRL_CPU_PANEL_INTEGER_HEADER : FRL_CPU_PANEL_FLOAT_HEADER;
    const size_t width = tile.vectors * LANES;
    const char *rows[MOST_TILE_ROWS];
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[first + FRL_MIN(r, live_rows - 1)];
    const int32_t *panel = job->panel;
    for (size_t column = 0; column < job->columns; column += width) {
        tile_sums sums;
        start_tile(panel, tile, &sums);
        if (DOT_DEPTH == 4 && tile.integer && job->row_sums)
            correct_tile(panel, tile, job->row_sums + first, live_rows, &sums);
        const int32_t *next = multiply_tile(state, tile, rows, panel + header * width, &sums);
        join_sets(tile, &sums);
        const size_t last_count = FRL_MIN(job->columns - column, width) + LANES - width;
        const result_tile place = {tile.rows, tile.vectors, first,     1,
                                   column,    live_rows,    last_count};
        end_tile(afresh(&state->end), tile, place, panel, &sums);
        panel = next;
    }
}

/* Spreads what is to be fetched ahead evenly over the job. */
INLINE size_t ahead_step_of(const frl_cpu_gemm *job, size_t vectors)
{
    if (!job->ahead_bytes)
        return 0;
    const size_t tiles =
        frl_divide_up(job->rows, TILE_ROWS(vectors)) * frl_divide_up(job->columns, vectors * LANES);
    const size_t each = job->x.segment_count * (job->x.segment_bytes / 4 / LINES_AT_ONCE);
    const size_t step = job->ahead_bytes / FRL_MAX(tiles * each * prefetches_at_once(vectors), 1);
    return FRL_MIN(step + 1, PREFETCH_BYTES);
}

INLINE void gemm(const frl_cpu_gemm *restrict job, bool integer, size_t vectors)
{
    const size_t tall = TILE_ROWS(vectors);
    gemm_state state = {ending_of(&job->result), job,
                        (uintptr_t)(job->ahead_bytes ? job->ahead : job->panel),
                        ahead_step_of(job, vectors)};
    size_t first = 0;
    for (size_t left = job->rows; left == tall || left > 2 * (size_t)SHORT_TILE_ROWS;
         left -= tall) {
        run_tiles(&state, (tile_shape){integer, tall, vectors}, first, tall);
        first += tall;
    }
    while (job->rows > FEW_ROWS && first < job->rows) {
        const size_t live_rows = FRL_MIN(job->rows - first, SHORT_TILE_ROWS);
        run_tiles(&state, (tile_shape){integer, SHORT_TILE_ROWS, vectors}, first, live_rows);
        first += live_rows;
    }
    for (; first < job->rows; first++)
        run_tiles(&state, (tile_shape){integer, 1, vectors}, first, 1);
}

#define DEFINE_GEMMS(vectors)                                        \
    static void gemm_f32_##vectors(const frl_cpu_gemm *restrict job) \
    {                                                                \
        gemm(job, false, vectors);                                   \
    }                                                                \
    static void gemm_q8_##vectors(const frl_cpu_gemm *restrict job)  \
    {                                                                \
        gemm(job, true, vectors);                                    \
    }

DEFINE_GEMMS(1)
DEFINE_GEMMS(2)
#if TILE_VECTORS == 4
DEFINE_GEMMS(3)
DEFINE_GEMMS(4)
#endif

INLINE void stage_vector(char *y, const char *x, size_t count, uint8_t flip)
{
#if DOT_DEPTH == 4
    store_bytes(y, load_bytes(x, count) ^ flip, count);
#else
    store_i32(y, (vi32)(load_halves(x, count) ^ flip), LANES);
#endif
}

static void stage_q8(const frl_cpu_rows *rows, uint8_t flip)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR_OF((size_t)DOT_DEPTH * LANES, job.columns, at, count,
                       stage_vector(y + at * (4 / DOT_DEPTH), x + at, count, flip));
    }
}

#if DOT_DEPTH == 4
/* Halves the number of vectors: the lanes with `distance` clear sum `a`, and the others `b`. */
INLINE vi32 fold_pair(vi32 a, vi32 b, int distance)
{
    const vi32 takes_b = (lane_numbers() & distance) != 0;
    return select_i32(takes_b, b, a) + exchange(select_i32(takes_b, a, b), distance);
}

INLINE void add_row_bytes(const char *const *rows, size_t at, size_t count, vi32 *sums)
{
    UNROLL
    for (size_t r = 0; r < MOST_TILE_ROWS; r++)
        sums[r] = dot(sums[r], (vi32)load_bytes(rows[r] + at, count), (vi32)splat_bytes(1));
}

static void sum_rows_q8(const frl_cpu_patches *x, size_t total, int32_t *row_sums)
{
    for (size_t first = 0; first < total; first += MOST_TILE_ROWS) {
        const char *rows[MOST_TILE_ROWS];
        vi32 sums[MOST_TILE_ROWS];
        UNROLL
        for (size_t r = 0; r < MOST_TILE_ROWS; r++) {
            rows[r] = (const char *)x->base + x->rows[FRL_MIN(first + r, total - 1)];
            sums[r] = splat_i32(0);
        }
        for (size_t s = 0; s < x->segment_count; s++)
            EACH_VECTOR_OF(VECTOR_BYTES, x->segment_bytes, at, count,
                           add_row_bytes(rows, x->segments[s] + at, count, sums));
        vi32 all = fold_pair(
            fold_pair(fold_pair(sums[0], sums[1], 1), fold_pair(sums[2], sums[3], 1), 2),
            fold_pair(fold_pair(sums[4], sums[5], 1), fold_pair(sums[6], sums[7], 1), 2), 4);
        UNROLL
        for (int distance = MOST_TILE_ROWS; distance < LANES; distance *= 2)
            all += exchange(all, distance);
        store_i32(row_sums + first, all, FRL_MIN(total - first, (size_t)MOST_TILE_ROWS));
    }
}
#endif

static void fill_gemm(frl_cpu_kernels *kernels)
{
    kernels->lanes = LANES;
    kernels->panel_vectors = TILE_VECTORS;
    kernels->dot_depth = DOT_DEPTH;
    kernels->dot_planar = DOT_PLANAR;
    for (size_t vectors = 1; vectors <= TILE_VECTORS; vectors++)
        kernels->tile_rows[vectors - 1] = TILE_ROWS(vectors);
    kernels->gemm_f32[0] = gemm_f32_1;
    kernels->gemm_f32[1] = gemm_f32_2;
    kernels->gemm_q8[0] = gemm_q8_1;
    kernels->gemm_q8[1] = gemm_q8_2;
#if TILE_VECTORS == 4
    kernels->gemm_f32[2] = gemm_f32_3;
    kernels->gemm_f32[3] = gemm_f32_4;
    kernels->gemm_q8[2] = gemm_q8_3;
    kernels->gemm_q8[3] = gemm_q8_4;
#endif
    kernels->stage_q8 = stage_q8;
#if DOT_DEPTH == 4
    kernels->sum_rows_q8 = sum_rows_q8;
#endif
    kernels->rescale_sums = rescale_sums;
}

#endif
