/* Attention of a few queries to keys and values that are read where they lie, as in decoding. Such
 * a cache mostly comes from memory, so a block's values are prefetched while its keys are scored,
 * and the next block's keys while the values are summed. */
#ifndef FRL_CPU_KERNELS_ATTENTION_IN_PLACE_H
#define FRL_CPU_KERNELS_ATTENTION_IN_PLACE_H

#include "attention.h"
#include "ferrule/backend.h"

enum {
    SUM_REGISTERS = TILE_ROWS(TILE_VECTORS) * TILE_VECTORS,
    VALUE_VECTORS = 4,
    FEW_TILE = SUM_REGISTERS >= 4 * VALUE_VECTORS ? 4 : SUM_REGISTERS / VALUE_VECTORS,
};

INLINE void prefetch_bytes(const char *start, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += FRL_CACHE_LINE)
        __builtin_prefetch(start + at);
}

/* Lane i gets the sum of the lanes of vector i. */
INLINE vf32 sum_each(vf32 *square)
{
    UNROLL
    for (int halvings = 1; LANES >> halvings; halvings++) {
        const int distance = LANES >> halvings;
        const vi32 is_low = (lane_numbers() & distance) == 0;
        UNROLL
        for (int i = 0; i < distance; i++) {
            const vf32 crossing = select_f32(is_low, square[i + distance], square[i]);
            square[i] = select_f32(is_low, square[i], square[i + distance]) +
                        (vf32)exchange((vi32)crossing, distance);
        }
    }
    return square[0];
}

INLINE void add_key_products(const frl_cpu_query *queries, size_t rows, const char *const *keys,
                             size_t at, size_t count, vf32 sums[][LANES])
{
    vf32 left[FEW_TILE];
    UNROLL
    for (size_t r = 0; r < rows; r++)
        left[r] = load_f32(queries[r].query + at * 4, count);
    UNROLL
    for (size_t i = 0; i < LANES; i++) {
        const vf32 key = load_f32(keys[i] + at * 4, count);
        UNROLL
        for (size_t r = 0; r < rows; r++)
            sums[r][i] = add_product(sums[r][i], left[r], key);
    }
}

/* A vector's worth of keys. */
INLINE void score_strip(const frl_cpu_query *queries, size_t rows, const char *const *keys,
                        size_t depth, float *scores, size_t pitch)
{
    vf32 sums[FEW_TILE][LANES];
    UNROLL
    for (size_t i = 0; i < rows * LANES; i++)
        sums[i / LANES][i % LANES] = splat_f32(0);
    EACH_VECTOR(depth, at, count, add_key_products(queries, rows, keys, at, count, sums));
    UNROLL
    for (size_t r = 0; r < rows; r++)
        store_f32(scores + r * pitch, sum_each(sums[r]), LANES);
}

static void score_in_place(const frl_cpu_attending *job, const frl_cpu_query *queries, size_t rows,
                           size_t end)
{
    const size_t pitch = frl_round_up(job->count, HEAD_PANEL);
    for (size_t first = 0; first < end; first += LANES) {
        const char *keys[LANES];
        find_keys(job->keys, job->key_stride, first, end, keys);
        for (size_t i = first; i < FRL_MIN(first + LANES, end) && queries == job->queries; i++)
            prefetch_bytes(job->values + i * job->value_stride, job->width * sizeof(float));
        float *scores = job->scores + first;
        size_t r = 0;
        for (; 2 * LANES <= SUM_REGISTERS && r + 2 <= rows; r += 2)
            score_strip(queries + r, 2, keys, job->depth, scores + r * pitch, pitch);
        for (; r < rows; r++)
            score_strip(queries + r, 1, keys, job->depth, scores + r * pitch, pitch);
    }
}

/* A tile of weights, and some columns of the values. */
typedef struct value_strip {
    size_t column, end;
    size_t prefetched; /* keys of the next block */
    float *sums;
} value_strip;

/* `count` is of the floats in each vector. */
INLINE void sum_strip(const frl_cpu_attending *job, value_strip strip, size_t rows, size_t vectors,
                      size_t count)
{
    const size_t pitch = frl_round_up(job->count, HEAD_PANEL);
    const size_t sums_pitch = frl_round_up(job->width, HEAD_PANEL);
    const char *values = job->values + strip.column * sizeof(float);
    float *y = strip.sums + strip.column;
    vf32 sums[FEW_TILE][VALUE_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * vectors; i++)
        sums[i / vectors][i % vectors] =
            job->resumes ? load_f32(y + i / vectors * sums_pitch + i % vectors * LANES, LANES)
                         : splat_f32(0);
    for (size_t key = 0; key < strip.end; key++, values += job->value_stride) {
        if (key < strip.prefetched)
            prefetch_bytes(job->keys + (job->count + key) * job->key_stride +
                               strip.column * sizeof(float),
                           vectors * VECTOR_BYTES);
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const vf32 value = in_register(load_f32(values + v * VECTOR_BYTES, count));
            UNROLL
            for (size_t r = 0; r < rows; r++)
                sums[r][v] =
                    add_product(sums[r][v], splat_f32(job->scores[r * pitch + key]), value);
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * vectors; i++)
        store_f32(y + i / vectors * sums_pitch + i % vectors * LANES,
                  sums[i / vectors][i % vectors], LANES);
}

INLINE void sum_values(const frl_cpu_attending *job, value_strip strip, size_t rows)
{
    const size_t widest = (size_t)VALUE_VECTORS * LANES;
    for (; strip.column + widest <= job->width; strip.column += widest)
        sum_strip(job, strip, rows, VALUE_VECTORS, LANES);
    for (; strip.column < job->width; strip.column += LANES)
        sum_strip(job, strip, rows, 1, FRL_MIN(job->width - strip.column, (size_t)LANES));
}

static void attend_in_place(const frl_cpu_attending *attending)
{
    const frl_cpu_attending job = *attending;
    const size_t pitch = frl_round_up(job.count, HEAD_PANEL);
    const size_t sums_pitch = frl_round_up(job.width, HEAD_PANEL);
    for (size_t first = 0; first < job.rows; first += FEW_TILE) {
        frl_cpu_query *queries = job.queries + first;
        const size_t rows = FRL_MIN(job.rows - first, (size_t)FEW_TILE);
        const value_strip strip = {.end = keys_reached(&job, queries, rows),
                                   .prefetched = first ? 0 : job.following,
                                   .sums = job.sums + first * sums_pitch};
        score_in_place(attending, queries, rows, strip.end);
        for (size_t r = 0; r < rows; r++)
            weigh_scores(attending, &queries[r], job.scores + r * pitch,
                         strip.sums + r * sums_pitch, strip.end);
        UNROLL
        for (size_t height = 1; height <= FEW_TILE; height++)
            if (rows == height)
                sum_values(&job, strip, height);
    }
}

static void fill_attention_in_place(frl_cpu_kernels *kernels)
{
    kernels->attend_in_place = attend_in_place;
}

#endif
