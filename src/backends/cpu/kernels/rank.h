/* Finding the place of the largest value. */
#ifndef FRL_CPU_KERNELS_RANK_H
#define FRL_CPU_KERNELS_RANK_H

#include "backends/cpu/vector/common.h"

/* Integers in the order of the values, with a NaN above all and both zeros alike. */
INLINE vi32 float_keys(vi32 bits)
{
    const vi32 sign = bits >> 31;
    return select_i32(is_nan((vf32)bits), splat_i32(INT32_MAX), ((bits & INT32_MAX) ^ sign) - sign);
}

INLINE vi32 rank_keys(const frl_cpu_ranking *job, bool floats, const char *from, size_t count)
{
    return floats ? float_keys(load_i32(from, count) ^ job->flip)
                  : load_u8(from, count) ^ job->flip;
}

/* The best key in each lane so far, and its place. */
typedef struct leaders {
    vi32 keys, places;
} leaders;

INLINE void challenge(leaders *best, vi32 keys, vi32 places, bool last_wins)
{
    const vi32 wins = last_wins ? keys >= best->keys : keys > best->keys;
    best->places = select_i32(wins, places, best->places);
    best->keys = max_i32(keys, best->keys);
}

INLINE void store_place(const frl_cpu_ranking *job, size_t index, int32_t place)
{
    if (job->is_wide)
        ((int64_t *)job->y)[index] = place;
    else
        ((int32_t *)job->y)[index] = place;
}

INLINE vi32 keep_first(vi32 keys, size_t count)
{
    if (__builtin_constant_p(count) && count == LANES)
        return keys;
    return select_i32(lane_numbers() < (int32_t)count, keys, splat_i32(INT32_MIN));
}

/* Of equal keys, the one whose place gives the most when XORed with this. */
INLINE int32_t tie_breaker(const frl_cpu_ranking *job)
{
    return job->last_wins ? 0 : FRL_CPU_LONGEST_RANKING - 1;
}

static void rank_along_f32(const frl_cpu_ranking *ranking)
{
    const frl_cpu_ranking job = *ranking;
    for (size_t row = 0; row < job.count; row++) {
        const char *x = (const char *)job.x + row * job.stride;
        leaders best = {splat_i32(INT32_MIN), splat_i32(0)};
        EACH_VECTOR(job.length, at, count,
                    challenge(&best, keep_first(rank_keys(&job, true, x + at * 4, count), count),
                              lane_numbers() + (int32_t)at, job.last_wins));
        vi32 most = best.keys;
        ACROSS_LANES(most, max_i32);
        vi32 place = (best.keys == most) & (best.places ^ tie_breaker(&job));
        ACROSS_LANES(place, max_i32);
        store_place(&job, row, place[0] ^ tie_breaker(&job));
    }
}

/* A byte and its place fit in one lane together. */
static void rank_along_q8(const frl_cpu_ranking *ranking)
{
    const frl_cpu_ranking job = *ranking;
    const int32_t marks = job.flip * FRL_CPU_LONGEST_RANKING | tie_breaker(&job);
    for (size_t row = 0; row < job.count; row++) {
        const char *x = (const char *)job.x + row * job.stride;
        vi32 best = splat_i32(0);
        EACH_VECTOR(job.length, at, count,
                    const vi32 keys = load_u8(x + at, count) * FRL_CPU_LONGEST_RANKING ^
                                      (lane_numbers() + (int32_t)at) ^ marks;
                    best = max_i32(best, keep_first(keys, count)));
        ACROSS_LANES(best, max_i32);
        store_place(&job, row, (best[0] ^ marks) & (FRL_CPU_LONGEST_RANKING - 1));
    }
}

INLINE void rank_across(const frl_cpu_ranking *ranking, bool floats)
{
    const frl_cpu_ranking job = *ranking;
    for (size_t at = 0; at < job.count; at += LANES) {
        const size_t count = FRL_MIN(job.count - at, (size_t)LANES);
        const char *x = (const char *)job.x + at * (floats ? 4 : 1);
        leaders best = {splat_i32(INT32_MIN), splat_i32(0)};
        for (size_t i = 0; i < job.length; i++, x += job.stride)
            challenge(&best, rank_keys(&job, floats, x, count), splat_i32((int32_t)i),
                      job.last_wins);
        for (size_t lane = 0; lane < count; lane++)
            store_place(&job, at + lane, best.places[lane]);
    }
}

static void rank_across_f32(const frl_cpu_ranking *ranking)
{
    rank_across(ranking, true);
}

static void rank_across_q8(const frl_cpu_ranking *ranking)
{
    rank_across(ranking, false);
}

static void fill_rank(frl_cpu_kernels *kernels)
{
    kernels->rank_along_f32 = rank_along_f32;
    kernels->rank_along_q8 = rank_along_q8;
    kernels->rank_across_f32 = rank_across_f32;
    kernels->rank_across_q8 = rank_across_q8;
}

#endif
