/* Normalisation of floats, along rows or across them. The mean is taken out before anything is
 * squared, and is itself summed about the first value, so values far from 0 lose no digits. */
#ifndef FRL_CPU_KERNELS_NORMALISE_H
#define FRL_CPU_KERNELS_NORMALISE_H

#include "backends/cpu/vector/common.h"

enum {
    SUMS_AT_ONCE = 4,
    /* A long series is summed in runs of so many terms to a lane, which bounds the rounding. */
    TERMS_IN_RUN = 256,
    ROWS_IN_RUN = 32,
};

INLINE vf32 add_term(vf32 sum, vf32 deviation, bool squares)
{
    return squares ? multiply_add(deviation, deviation, sum) : sum + deviation;
}

/* What the deviations are multiplied by, or if the job `divides`, divided by. */
INLINE vf32 factor_of(const frl_cpu_normalising *job, vf32 squares)
{
    const vf32 spread =
        square_root(job->function == FRL_FN_L2 ? at_least(squares, splat_f32(job->epsilon))
                                               : squares / (float)job->length + job->epsilon);
    return job->divides ? spread : 1 / spread;
}

INLINE vf32 load_weighting(frl_cpu_weighting weights, size_t row, size_t at, size_t count)
{
    const char *from = weights.values + row * weights.stride;
    return weights.repeats ? splat_f32(*(const float *)from) : load_f32(from + at * 4, count);
}

INLINE void store_normalised(const frl_cpu_normalising *job, size_t row, size_t at, size_t count,
                             const vf32 *centre_and_factor)
{
    vf32 x = load_f32(job->x + row * job->x_stride + at * 4, count) - centre_and_factor[0];
    if (__builtin_expect(job->divides, 0))
        x /= centre_and_factor[1];
    else
        x *= centre_and_factor[1];
    store_f32(job->y + row * job->y_stride + at * 4,
              multiply_add(x, load_weighting(job->scale, row, at, count),
                           load_weighting(job->bias, row, at, count)),
              count);
}

INLINE vf32 sum_along(const char *x, size_t length, vf32 centre, bool squares)
{
    const size_t stride = (size_t)SUMS_AT_ONCE * LANES;
    vf32 total = splat_f32(0);
    size_t at = 0;
    while (at + stride <= length) {
        const size_t end = FRL_MIN(length, at + TERMS_IN_RUN * stride);
        vf32 sums[SUMS_AT_ONCE] = {{0}};
        for (; at + stride <= end; at += stride) {
            UNROLL
            for (size_t v = 0; v < SUMS_AT_ONCE; v++)
                sums[v] =
                    add_term(sums[v], load_f32(x + (at + v * LANES) * 4, LANES) - centre, squares);
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (; at < length; at += LANES) {
        const size_t count = FRL_MIN(length - at, (size_t)LANES);
        const vi32 deviation = (vi32)(load_f32(x + at * 4, count) - centre);
        total = add_term(total, (vf32)(deviation & (lane_numbers() < (int32_t)count)), squares);
    }
    ACROSS_LANES(total, add_f32);
    return total;
}

static void normalise_along(const frl_cpu_normalising *normalising)
{
    const frl_cpu_normalising job = *normalising;
    for (size_t row = 0; row < job.count; row++) {
        const char *x = job.x + row * job.x_stride;
        vf32 moments[2] = {{0}};
        if (job.function == FRL_FN_STANDARDISE) {
            const vf32 first = splat_f32(*(const float *)x);
            moments[0] = first + sum_along(x, job.length, first, false) / (float)job.length;
        }
        moments[1] = factor_of(&job, sum_along(x, job.length, moments[0], true));
        EACH_VECTOR(job.length, at, count, store_normalised(&job, row, at, count, moments));
    }
}

/* Adds each column's sum over some rows, about the first of its moments, to the second. */
INLINE void sum_run_across(const frl_cpu_normalising *job, size_t first, size_t at, size_t count,
                           vf32 *moments, bool squares)
{
    const size_t end = FRL_MIN(first + ROWS_IN_RUN, job->length);
    vf32 sum = splat_f32(0);
    for (size_t row = first; row < end; row++) {
        const vf32 x = load_f32(job->x + row * job->x_stride + at * 4, count);
        sum = add_term(sum, x - moments[0], squares);
    }
    moments[1] += sum;
}

INLINE void sum_across(const frl_cpu_normalising *job, vf32 moments[][2], bool squares)
{
    for (size_t first = 0; first < job->length; first += ROWS_IN_RUN)
        EACH_VECTOR(job->count, at, count,
                    sum_run_across(job, first, at, count, moments[at / LANES], squares));
}

static void normalise_across(const frl_cpu_normalising *normalising)
{
    const frl_cpu_normalising job = *normalising;
    const size_t vectors = frl_divide_up(job.count, LANES);
    vf32 moments[FRL_CPU_NORMALISED_COLUMNS / LANES][2];
    memset(moments, 0, vectors * sizeof *moments);
    if (job.function == FRL_FN_STANDARDISE) {
        EACH_VECTOR(job.count, at, count, moments[at / LANES][0] = load_f32(job.x + at * 4, count));
        sum_across(&job, moments, false);
    }
    for (size_t v = 0; v < vectors; v++) {
        moments[v][0] += moments[v][1] / (float)job.length;
        moments[v][1] = splat_f32(0);
    }
    sum_across(&job, moments, true);
    for (size_t v = 0; v < vectors; v++)
        moments[v][1] = factor_of(&job, moments[v][1]);
    for (size_t row = 0; row < job.length; row++)
        EACH_VECTOR(job.count, at, count,
                    store_normalised(&job, row, at, count, moments[at / LANES]));
}

static void fill_normalise(frl_cpu_kernels *kernels)
{
    kernels->normalise_along = normalise_along;
    kernels->normalise_across = normalise_across;
}

#endif
