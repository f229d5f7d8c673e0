/* Matrix products of rows, read in place, with one packed panel of weights. */
#ifndef FRL_CPU_KERNELS_GEMM_H
#define FRL_CPU_KERNELS_GEMM_H

#include "narrow.h"

enum {
    MOST_TILE_ROWS = 8,
    /* So few rows are quicker one by one than in a tile that is mostly idle. */
    FEW_ROWS = 2
};

typedef struct tile_shape {
    bool integer;
    size_t rows, vectors;
} tile_shape;

/* A tile uses one of the two. */
typedef struct tile_sums {
    vf32 real[MOST_TILE_ROWS][TILE_VECTORS];
    vi32 whole[MOST_TILE_ROWS][TILE_VECTORS];
} tile_sums;

INLINE vi32 panel_vector(const frl_cpu_gemm *job, tile_shape tile, size_t line, size_t vector)
{
    return load_i32((const int32_t *)job->panel + (line * tile.vectors + vector) * LANES, LANES);
}

INLINE void start_tile(const frl_cpu_gemm *job, tile_shape tile, size_t first, tile_sums *sums)
{
    const bool corrected = DOT_DEPTH == 4 && tile.integer && job->row_sums;
    UNROLL
    for (size_t v = 0; v < tile.vectors; v++) {
        const vi32 bias = panel_vector(job, tile, FRL_CPU_PANEL_BIAS, v);
        UNROLL
        for (size_t r = 0; r < tile.rows; r++) {
            if (tile.integer)
                sums->whole[r][v] = bias;
            else
                sums->real[r][v] = (vf32)bias;
        }
    }
    if (!corrected)
        return;
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        const uint32_t row_sum = (uint32_t)job->row_sums[FRL_MIN(first + r, job->rows - 1)];
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            const vu32 correction = (vu32)panel_vector(job, tile, FRL_CPU_PANEL_CORRECTION, v);
            sums->whole[r][v] = wrapping_add(sums->whole[r][v], (vi32)(correction * row_sum));
        }
    }
}

/* One word of each row by one line of the panel. */
INLINE void multiply_line(tile_shape tile, const char *const *rows, size_t at, const int32_t *line,
                          tile_sums *sums)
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
            if (tile.integer)
                sums->whole[r][v] = dot(sums->whole[r][v], splat_i32(word), weights[v]);
            else
                sums->real[r][v] = multiply_add(splat_f32(real), (vf32)weights[v], sums->real[r][v]);
        }
    }
}

/* Rows past the last repeat it, and are not stored. */
INLINE void multiply_tile(const frl_cpu_gemm *job, tile_shape tile, size_t first, tile_sums *sums)
{
    const char *rows[MOST_TILE_ROWS];
    UNROLL
    for (size_t r = 0; r < tile.rows; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[FRL_MIN(first + r, job->rows - 1)];
    const size_t header = tile.integer ? FRL_CPU_PANEL_INTEGER_HEADER : FRL_CPU_PANEL_FLOAT_HEADER;
    const int32_t *line = (const int32_t *)job->panel + header * tile.vectors * LANES;
    const size_t *segment = job->x.segments;
    const size_t *const last = segment + job->x.segment_count;
    do {
        size_t at = *segment;
        const size_t end = at + job->x.segment_bytes;
        do {
            multiply_line(tile, rows, at, line, sums);
            line += tile.vectors * LANES;
            at += 4;
        } while (at < end);
    } while (++segment != last);
}

INLINE size_t columns_in(const frl_cpu_gemm *job, tile_shape tile, size_t vector)
{
    return vector + 1 < tile.vectors ? LANES : job->columns - vector * LANES;
}

INLINE void store_words(const frl_cpu_gemm *job, tile_shape tile, size_t first, tile_sums *sums)
{
    const frl_cpu_result result = job->result;
    const size_t rows = job->rows - first;
    char *y = (char *)result.y + first * result.stride;
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        if (r && r >= rows)
            break;
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            const vi32 words = tile.integer ? sums->whole[r][v]
                                            : (vi32)clamp_f32(sums->real[r][v], result.least, result.most);
            store_i32(y + v * VECTOR_BYTES, words, columns_in(job, tile, v));
        }
        y += result.stride;
    }
}

/* Four vectors at a time: one row of a wide tile, or several of a narrow one. */
INLINE void store_narrowed(const frl_cpu_gemm *job, tile_shape tile, size_t first, tile_sums *sums)
{
    const frl_cpu_result result = job->result;
    const size_t rows = job->rows - first;
    const size_t together = 4 / tile.vectors;
    const int32_t flip = result.range.flip;
    char *y = (char *)result.y + first * result.stride;
    UNROLL
    for (size_t top = 0; top < tile.rows; top += together) {
        vi32 four[4];
        UNROLL
        for (size_t i = 0; i < 4; i++) {
            const size_t r = FRL_MIN(top + i * together / 4, tile.rows - 1);
            const size_t v = FRL_MIN(i % (4 / together), tile.vectors - 1);
            const vf32 scale = (vf32)panel_vector(job, tile, FRL_CPU_PANEL_SCALE, v);
            four[i] = round_to_i32(to_f32(sums->whole[r][v]) * scale);
        }
        vu8 bytes = pack_bytes(four, result.range.zero + flip);
        bytes = max_bytes(bytes, splat_bytes((uint8_t)(result.range.least + flip)));
        bytes = min_bytes(bytes, splat_bytes((uint8_t)(result.range.most + flip))) ^ (uint8_t)flip;
        UNROLL
        for (size_t part = 0; part < together; part++) {
            if (top + part >= tile.rows || top + part >= rows)
                return;
            store_part(y, bytes, part, together, job->columns);
            y += result.stride;
        }
    }
}

/* Hides the job's contents from the compiler, which would otherwise load what comes after the inner
 * loop before it, and keep that in registers which the loop needs. */
INLINE const frl_cpu_gemm *afresh(const frl_cpu_gemm *job)
{
    __asm__ volatile("" : "+r"(job));
    return job;
}

/* Sends the sums through memory. Narrowing needs registers of its own, and where there are few GCC
 * would otherwise make room by keeping some sums in memory all through the inner loop. */
INLINE void park_sums(tile_shape tile, const tile_sums *sums, tile_sums *parked)
{
    UNROLL
    for (size_t r = 0; r < tile.rows; r++) {
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            parked->whole[r][v] = sums->whole[r][v];
    }
    __asm__("" : "+m"(parked->whole));
}

INLINE void run_tile(const frl_cpu_gemm *job, tile_shape tile, size_t first)
{
    tile_sums sums;
    start_tile(job, tile, first, &sums);
    multiply_tile(job, tile, first, &sums);
    tile_sums parked;
    const bool parks = tile.integer && TILE_VECTORS < 4;
    if (parks)
        park_sums(tile, &sums, &parked);
    const frl_cpu_gemm ending = *afresh(job);
    if (!tile.integer || ending.result.keep_sums)
        store_words(&ending, tile, first, parks ? &parked : &sums);
    else
        store_narrowed(&ending, tile, first, parks ? &parked : &sums);
}

INLINE void gemm(const frl_cpu_gemm *restrict job, bool integer, size_t vectors)
{
    size_t first = 0;
    for (; first + FEW_ROWS < job->rows; first += TILE_ROWS(vectors))
        run_tile(job, (tile_shape){integer, TILE_ROWS(vectors), vectors}, first);
    for (; first < job->rows; first++)
        run_tile(job, (tile_shape){integer, 1, vectors}, first);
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
    typedef uint16_t sixteen_words __attribute__((vector_size(32)));
    const sixteen_words words =
        __builtin_convertvector(load_sixteen(x, count) ^ flip, sixteen_words);
    memcpy(y, &words, sizeof words);
#endif
}

static void stage_q8(const frl_cpu_rows *rows, uint8_t flip)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR_OF(DOT_DEPTH == 4 ? VECTOR_BYTES : 16, job.columns, at, count,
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
