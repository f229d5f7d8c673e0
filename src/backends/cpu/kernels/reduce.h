/* Sums and maxima over any axes. Values are taken in runs, and the sums of runs of floats are added
 * with compensation. */
#ifndef FRL_CPU_KERNELS_REDUCE_H
#define FRL_CPU_KERNELS_REDUCE_H

#include "backends/cpu/vector/blocks.h"
#include "long_sum.h"

enum {
    VECTORS_IN_RUN = 64,
    /* Across, each row of a run is a stream for the processor to prefetch. */
    STREAMS = 16,
    VECTORS_ACROSS = 1024 / LANES,
};

INLINE size_t value_bytes(frl_cpu_reducer how)
{
    return how >= FRL_CPU_LARGEST_I16 ? 2 : how >= FRL_CPU_LARGEST_Q8 ? 1 : 4;
}

INLINE size_t result_bytes(frl_cpu_reducer how)
{
    return how == FRL_CPU_TOTAL_Q8 || how == FRL_CPU_TOTAL_I16 ? 4 : value_bytes(how);
}

/* How many values a vector takes. */
INLINE size_t width_of(frl_cpu_reducer how)
{
    return value_bytes(how) == 1 ? VECTOR_BYTES : LANES;
}

INLINE vi32 neutral_value(frl_cpu_reducer how)
{
    if (how == FRL_CPU_LARGEST_F32)
        return (vi32)splat_f32(-INFINITY);
    return splat_i32(how == FRL_CPU_LARGEST_I16 ? INT16_MIN : 0);
}

INLINE vi32 load_values(frl_cpu_reducer how, const char *from, size_t count, int32_t flip)
{
    const vi32 values = value_bytes(how) == 1   ? (vi32)load_bytes(from, count)
                        : value_bytes(how) == 2 ? load_i16(from, count)
                                                : load_i32(from, count);
    return how == FRL_CPU_TOTAL_F32 || how == FRL_CPU_TOTAL_I16 ? values : values ^ flip;
}

INLINE vi32 combined(frl_cpu_reducer how, vi32 a, vi32 b)
{
    switch (how) {
    case FRL_CPU_LARGEST_F32:
        /* Where `b` is a NaN, all bits are set, which is a NaN too. */
        return (vi32)at_least((vf32)a, (vf32)b) | is_nan((vf32)b);
    case FRL_CPU_TOTAL_F32:
        return (vi32)((vf32)a + (vf32)b);
    case FRL_CPU_LARGEST_Q8:
        return (vi32)max_bytes((vu8)a, (vu8)b);
    case FRL_CPU_LARGEST_I16:
        return max_i32(a, b);
    default:
        return a + b;
    }
}

INLINE vi32 term_of(frl_cpu_reducer how, vi32 values)
{
    return how == FRL_CPU_TOTAL_Q8 ? sum_bytes((vu8)values) : values;
}

/* Adds `terms` vectors of `count` values to `so_far`. */
INLINE vi32 reduce_run(frl_cpu_reducer how, vi32 so_far, const char *x, size_t terms, size_t step,
                       size_t count, int32_t flip)
{
#define TERM(index) term_of(how, load_values(how, x + (index)*step, count, flip))
    for (; __builtin_constant_p(count) && terms >= 4; terms -= 4, x += 4 * step)
        so_far = combined(
            how, so_far,
            combined(how, combined(how, TERM(0), TERM(1)), combined(how, TERM(2), TERM(3))));
    for (; terms; terms--, x += step)
        so_far = combined(how, so_far, TERM(0));
    return so_far;
#undef TERM
}

/* The `total` of anything but a sum of floats is just the bits of its result so far. */
INLINE void join_run(frl_cpu_reducer how, long_sum *runs, vi32 run)
{
    if (how == FRL_CPU_TOTAL_F32)
        add_to_long_sum(runs, (vf32)run);
    else
        runs->total = (vf32)combined(how, (vi32)runs->total, run);
}

INLINE vi32 total_of_runs(frl_cpu_reducer how, long_sum runs)
{
    return (vi32)(how == FRL_CPU_TOTAL_F32 ? long_sum_value(runs) : runs.total);
}

/* Of any but the largest bytes. A product with the reciprocal would leave the mean of equal
 * integers just below them. */
INLINE void store_results(const frl_cpu_reduction *job, frl_cpu_reducer how, size_t at,
                          size_t count, vi32 values)
{
    char *y = job->y + at * result_bytes(how);
    if (how == FRL_CPU_TOTAL_F32)
        store_f32(y, (vf32)values / (float)job->divisor, count);
    else if (how == FRL_CPU_LARGEST_F32)
        store_i32(y, values ^ job->flip, count);
    else if (how == FRL_CPU_LARGEST_I16)
        store_i16(y, values ^ job->flip, count);
    else
        store_i32(y, values + job->offset, count);
}

/* ---- Along ----------------------------------------------------------------------------------- */

/* What whole vectors leave of a line. If it can, a whole vector is read that ends with the line. */
typedef struct line_end {
    size_t offset, count;
    vi32 is_new;
} line_end;

INLINE line_end line_end_of(frl_cpu_reducer how, size_t length)
{
    const size_t count = FRL_MIN(length, width_of(how));
    const size_t first = count - length % width_of(how);
    line_end end = {(length - count) * value_bytes(how), count};
    if (value_bytes(how) == 1) {
        const vu8 places = (vu8)(lane_numbers() * 0x04040404 + 0x03020100);
        end.is_new = (vi32)((places >= (uint8_t)first) & (places < (uint8_t)count));
    } else {
        end.is_new = (lane_numbers() >= (int32_t)first) & (lane_numbers() < (int32_t)count);
    }
    return end;
}

INLINE vi32 reduce_line(frl_cpu_reducer how, const char *x, size_t vectors, const line_end *end,
                        int32_t flip)
{
    const vi32 last = load_values(how, x + end->offset, end->count, flip);
    return reduce_run(how, term_of(how, select_i32(end->is_new, last, neutral_value(how))), x,
                      vectors, width_of(how) * value_bytes(how), width_of(how), flip);
}

/* To a vector whose lanes are yet to be combined. */
INLINE vi32 reduce_lines(const frl_cpu_reduction *job, frl_cpu_reducer how, const char *x,
                         const line_end *end)
{
    const size_t vectors = job->length / width_of(how);
    const size_t first_run = how == FRL_CPU_TOTAL_F32 ? vectors % VECTORS_IN_RUN : vectors;
    if (job->line_count == 1 && first_run == vectors)
        return reduce_line(how, x + job->lines[0], vectors, end, job->flip);
    long_sum runs = {(vf32)neutral_value(how)};
    for (size_t line = 0; line < job->line_count; line++) {
        const char *start = x + job->lines[line];
        join_run(how, &runs, reduce_line(how, start, first_run, end, job->flip));
        for (size_t at = first_run; at < vectors; at += VECTORS_IN_RUN)
            join_run(how, &runs,
                     reduce_run(how, neutral_value(how), start + at * VECTOR_BYTES, VECTORS_IN_RUN,
                                VECTOR_BYTES, LANES, job->flip));
    }
    return total_of_runs(how, runs);
}

/* Lane i of the result combines all the lanes of vector i. Each round halves the vectors. */
INLINE vi32 combine_each(frl_cpu_reducer how, vi32 *vectors)
{
    UNROLL
    for (int round = 1; LANES >> round; round++) {
        const int distance = LANES >> round;
        const vi32 is_second = (lane_numbers() & distance) != 0;
        for (int i = 0; i < distance; i++) {
            const vi32 own = select_i32(is_second, vectors[i + distance], vectors[i]);
            const vi32 other = select_i32(is_second, vectors[i], vectors[i + distance]);
            vectors[i] = combined(how, own, exchange(other, distance));
        }
    }
    return vectors[0];
}

INLINE void reduce_along(const frl_cpu_reduction *reduction, frl_cpu_reducer how)
{
    const frl_cpu_reduction job = *reduction;
    const line_end end = line_end_of(how, job.length);
    vi32 partial[LANES] = {{0}};
    for (size_t at = 0; at < job.count; at += LANES) {
        const size_t count = FRL_MIN(job.count - at, (size_t)LANES);
        for (size_t i = 0; i < count; i++)
            partial[i] = reduce_lines(&job, how, job.x + (at + i) * job.stride, &end);
        vi32 results = combine_each(how, partial);
        if (how == FRL_CPU_LARGEST_Q8) {
            results = combined(how, results, (vi32)((vu32)results >> 16));
            results = combined(how, results, (vi32)((vu32)results >> 8));
            store_u8(job.y + at, results ^ job.flip, count);
        } else {
            store_results(&job, how, at, count, results);
        }
    }
}

/* ---- Across ---------------------------------------------------------------------------------- */

/* A run of bytes is summed in 16 bits. Its totals are then four vectors, block by block. */
INLINE void add_bytes_across(const frl_cpu_reduction *job, const char *x, size_t rows, size_t count,
                             long_sum *totals)
{
    vu16 sums[2] = {{0}};
    for (; rows; rows--, x += job->stride) {
        const vu8 bytes = (vu8)load_values(FRL_CPU_TOTAL_Q8, x, count, job->flip);
        sums[0] += widen_half(bytes, false);
        sums[1] += widen_half(bytes, true);
    }
    UNROLL
    for (size_t i = 0; i < 4; i++)
        join_run(FRL_CPU_TOTAL_Q8, &totals[i],
                 (vi32)interleave((vu8)sums[i / 2], splat_bytes(0), 2, i % 2));
}

INLINE void add_run_across(const frl_cpu_reduction *job, frl_cpu_reducer how, const char *x,
                           size_t rows, size_t count, long_sum *totals)
{
    if (how == FRL_CPU_TOTAL_Q8)
        add_bytes_across(job, x, rows, count, totals);
    else
        join_run(how, totals,
                 reduce_run(how, neutral_value(how), x, rows, job->stride, count, job->flip));
}

/* The vector of results that starts at `at`, from totals that lie block by block. */
INLINE vi32 byte_totals_in_order(const long_sum *totals, size_t at)
{
    vi32 ordered;
    UNROLL
    for (size_t i = 0; i < BLOCKS; i++) {
        const size_t first = at + 4 * i;
        const char *vector = (const char *)&totals[first / VECTOR_BYTES * 4 + first / 4 % 4].total;
        memcpy((char *)&ordered + i * BLOCK_BYTES, vector + first / 16 % BLOCKS * BLOCK_BYTES,
               BLOCK_BYTES);
    }
    return ordered;
}

/* At most VECTORS_ACROSS vectors of results. */
INLINE void reduce_columns(const frl_cpu_reduction *job, frl_cpu_reducer how)
{
    const size_t width = width_of(how);
    const size_t per_total = how == FRL_CPU_LARGEST_Q8 ? VECTOR_BYTES : LANES;
    const size_t run = how == FRL_CPU_TOTAL_Q8 ? 2 * STREAMS : STREAMS;
    long_sum totals[VECTORS_ACROSS];
    for (size_t i = 0; i < frl_round_up(job->count, width) / per_total; i++)
        totals[i] = (long_sum){(vf32)neutral_value(how)};
    for (size_t line = 0; line < job->line_count; line++) {
        for (size_t first = 0; first < job->length; first += run) {
            const char *x = job->x + job->lines[line] + first * job->stride;
            const size_t rows = FRL_MIN(job->length - first, run);
            EACH_VECTOR_OF(width, job->count, at, count,
                           add_run_across(job, how, x + at * value_bytes(how), rows, count,
                                          &totals[at / per_total]));
        }
    }
    for (size_t at = 0; at < job->count; at += per_total) {
        const size_t count = FRL_MIN(job->count - at, per_total);
        const vi32 results = how == FRL_CPU_TOTAL_Q8 ? byte_totals_in_order(totals, at)
                                                     : total_of_runs(how, totals[at / per_total]);
        if (how == FRL_CPU_LARGEST_Q8)
            store_bytes(job->y + at, (vu8)(results ^ job->flip), count);
        else
            store_results(job, how, at, count, results);
    }
}

INLINE void reduce_across(const frl_cpu_reduction *reduction, frl_cpu_reducer how)
{
    const size_t most = (size_t)VECTORS_ACROSS * LANES;
    frl_cpu_reduction job = *reduction;
    for (size_t left = job.count; left; left -= job.count) {
        job.count = FRL_MIN(left, most);
        reduce_columns(&job, how);
        job.x += job.count * value_bytes(how);
        job.y += job.count * result_bytes(how);
    }
}

#define EACH_REDUCER(X) \
    X(LARGEST_F32) X(TOTAL_F32) X(LARGEST_Q8) X(TOTAL_Q8) X(LARGEST_I16) X(TOTAL_I16)

#define DEFINE_REDUCER(NAME)                                       \
    static void reduce_along_##NAME(const frl_cpu_reduction *job)  \
    {                                                              \
        reduce_along(job, FRL_CPU_##NAME);                         \
    }                                                              \
    static void reduce_across_##NAME(const frl_cpu_reduction *job) \
    {                                                              \
        reduce_across(job, FRL_CPU_##NAME);                        \
    }

EACH_REDUCER(DEFINE_REDUCER)

static void fill_reduce(frl_cpu_kernels *kernels)
{
#define FILL(NAME)                                               \
    kernels->reduce_along[FRL_CPU_##NAME] = reduce_along_##NAME; \
    kernels->reduce_across[FRL_CPU_##NAME] = reduce_across_##NAME;
    EACH_REDUCER(FILL)
#undef FILL
}

#endif
