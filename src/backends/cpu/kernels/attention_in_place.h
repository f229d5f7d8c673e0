/* Attention of a few queries to keys and values that are read where they lie, as in decoding. Such
 * a cache mostly comes from memory, so the next block's keys and values are prefetched, a little
 * in every turn of the inner loops. */
#ifndef FRL_CPU_KERNELS_ATTENTION_IN_PLACE_H
#define FRL_CPU_KERNELS_ATTENTION_IN_PLACE_H

#include "attention.h"
#include "ferrule/backend.h"

enum {
    SUM_REGISTERS = TILE_ROWS(TILE_VECTORS) * TILE_VECTORS,
    VALUE_VECTORS = 4,
    TILE_KEYS = 4,
    FEW_TILE = SUM_REGISTERS >= 4 * VALUE_VECTORS ? 4 : SUM_REGISTERS / VALUE_VECTORS,
};

/* Each turn of an inner loop reads four vectors, and moves both of these on by their steps. */
typedef struct prefetcher {
    uintptr_t keys, values;
    size_t key_step, value_step;
} prefetcher;

INLINE prefetcher prefetcher_of(const frl_cpu_attending *job)
{
    const size_t turns = job->count * frl_divide_up(job->depth + job->width, (size_t)4 * LANES) *
                         frl_divide_up(job->rows, FEW_TILE);
    return (prefetcher){(uintptr_t)job->next_keys.start, (uintptr_t)job->next_values.start,
                        frl_divide_up(job->next_keys.bytes, turns),
                        frl_divide_up(job->next_values.bytes, turns)};
}

INLINE void prefetch_a_little(prefetcher *ahead)
{
    UNROLL
    for (size_t at = 0; at < (size_t)2 * VECTOR_BYTES; at += FRL_CACHE_LINE) {
        __builtin_prefetch((const void *)(ahead->keys + at));   // NOLINT(*-int-to-ptr)
        __builtin_prefetch((const void *)(ahead->values + at)); // NOLINT(*-int-to-ptr)
    }
    ahead->keys += ahead->key_step;
    ahead->values += ahead->value_step;
}

/* The lanes with `distance` clear get sums of pairs of `a`'s lanes, and the others of `b`'s. */
INLINE vf32 fold_sums(vf32 a, vf32 b, int distance)
{
    const vi32 is_low = (lane_numbers() & distance) == 0;
    return select_f32(is_low, a, b) + (vf32)exchange((vi32)select_f32(is_low, b, a), distance);
}

INLINE void add_key_products(const char *const *queries, size_t rows, const char *const *keys,
                             size_t at, size_t count, vf32 sums[][TILE_KEYS], prefetcher *ahead)
{
    vf32 left[FEW_TILE];
    prefetch_a_little(ahead);
    UNROLL
    for (size_t r = 0; r < rows; r++)
        left[r] = load_f32(queries[r] + at * 4, count);
    UNROLL
    for (size_t i = 0; i < TILE_KEYS; i++) {
        const vf32 key = in_register(load_f32(keys[i] + at * 4, count));
        UNROLL
        for (size_t r = 0; r < rows; r++)
            sums[r][i] = add_product(sums[r][i], left[r], key);
    }
}

/* Each run of four lanes has a sum for each of the keys, and the runs add up to their scores. */
INLINE void score_tile(const frl_cpu_attending *job, const char *const *queries, size_t rows,
                       size_t first, size_t end, prefetcher *ahead)
{
    const char *keys[TILE_KEYS];
    vf32 sums[FEW_TILE][TILE_KEYS];
    UNROLL
    for (size_t i = 0; i < TILE_KEYS; i++) {
        keys[i] = job->keys + FRL_MIN(first + i, end - 1) * job->key_stride;
        UNROLL
        for (size_t r = 0; r < rows; r++)
            sums[r][i] = splat_f32(0);
    }
    EACH_VECTOR(job->depth, at, count,
                add_key_products(queries, rows, keys, at, count, sums, ahead));
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf32 all = fold_sums(fold_sums(sums[r][0], sums[r][1], 1),
                             fold_sums(sums[r][2], sums[r][3], 1), 2);
        UNROLL
        for (int distance = TILE_KEYS; distance < LANES; distance *= 2)
            all += (vf32)exchange((vi32)all, distance);
        memcpy(job->scores + r * frl_round_up(job->count, HEAD_PANEL) + first, &all,
               TILE_KEYS * sizeof(float));
    }
}

INLINE void score_keys(const frl_cpu_attending *job, const frl_cpu_query *queries, size_t rows,
                       size_t end, prefetcher *ahead)
{
    const char *starts[FEW_TILE];
    UNROLL
    for (size_t r = 0; r < rows; r++)
        starts[r] = queries[r].query;
    for (size_t first = 0; first < end; first += TILE_KEYS)
        score_tile(job, starts, rows, first, end, ahead);
}

/* A tile of weights, and some columns of the values. */
typedef struct value_strip {
    size_t column, end;
    prefetcher *ahead;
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
        if (vectors == VALUE_VECTORS)
            prefetch_a_little(strip.ahead);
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
    prefetcher ahead = prefetcher_of(&job);
    for (size_t first = 0; first < job.rows; first += FEW_TILE) {
        frl_cpu_query *queries = job.queries + first;
        const size_t rows = FRL_MIN(job.rows - first, (size_t)FEW_TILE);
        const value_strip strip = {.end = keys_reached(&job, queries, rows),
                                   .ahead = &ahead,
                                   .sums = job.sums + first * sums_pitch};
        UNROLL
        for (size_t height = 1; height <= FEW_TILE; height++)
            if (rows == height)
                score_keys(&job, queries, height, strip.end, &ahead);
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
