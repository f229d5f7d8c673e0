/* Normalisation of floats, along rows or across them. The mean is taken out before anything is
 * squared, and is itself summed about the first value, so values far from 0 lose no digits. */
#ifndef FRL_CPU_KERNELS_NORMALISE_H
#define FRL_CPU_KERNELS_NORMALISE_H

#include <math.h>

#include "backends/cpu/vector/common.h"

enum {
    SUMS_AT_ONCE = 4,
    /* A long series is summed in runs of so many terms to a lane, which bounds the rounding. */
    TERMS_IN_RUN = 256,
    ROWS_IN_RUN = 32,
    /* Rows that are normalised together stay in the first cache. */
    FLOATS_IN_GROUP = 2048,
};

INLINE vf32 add_term(vf32 sum, vf32 deviation, bool squares)
{
    return squares ? multiply_add(deviation, deviation, sum) : sum + deviation;
}

/* Of a series in each lane. The mean is `centre` plus `rest`, which is what rounding took from it.
 */
typedef struct moments {
    vf32 centre, rest;
    vf32 sum;    /* about the centre */
    vf32 factor; /* of the deviations, or if the job `divides`, their divisor */
} moments;

/* From a sum about the first value. */
INLINE void move_to_mean(const frl_cpu_normalising *job, moments *series)
{
    const vf32 first = series->centre;
    const vf32 offset = series->sum / (float)job->length;
    series->centre = first + offset;
    series->rest = (first - series->centre) + offset;
    series->sum = splat_f32(0);
}

/* From a sum of squares. Returns the lanes in which they may have overflowed or underflowed. */
INLINE vi32 find_factor(const frl_cpu_normalising *job, moments *series)
{
    const vf32 variance = series->sum / (float)job->length - series->rest * series->rest;
    const vf32 square = job->function == FRL_FN_L2
                            ? at_least(series->sum, splat_f32(job->epsilon))
                            : at_least(variance, splat_f32(0)) + job->epsilon;
    series->factor = job->divides ? square_root(square) : 1 / square_root(square);
    return (series->sum == INFINITY) | (square < 0x1p-100F);
}

/* The same for one series whose values are `step` apart, in doubles, where no square is lost. */
__attribute__((noinline, cold)) static float
factor_in_doubles(const frl_cpu_normalising *job, const char *x, size_t step, double mean)
{
    double sum = 0;
    for (size_t i = 0; i < job->length; i++, x += step)
        sum += (*(const float *)x - mean) * (*(const float *)x - mean);
    const double spread =
        sqrt(job->function == FRL_FN_L2 ? fmax(sum, job->epsilon)
                                        : sum / (double)job->length + job->epsilon);
    return (float)(job->divides ? spread : 1 / spread);
}

INLINE double mean_in(const moments *series, size_t lane)
{
    return (double)series->centre[lane] + series->rest[lane];
}

INLINE vf32 load_weighting(frl_cpu_weighting weights, size_t row, size_t at, size_t count)
{
    const char *from = weights.values + row * weights.stride;
    return weights.repeats ? splat_f32(*(const float *)from) : load_f32(from + at * 4, count);
}

INLINE void store_normalised(const frl_cpu_normalising *job, size_t row, size_t at, size_t count,
                             const moments *series)
{
    vf32 x = load_f32(job->x + row * job->x_stride + at * 4, count) - series->centre;
    if (__builtin_expect(job->divides, 0))
        x = (x - series->rest) / series->factor;
    else
        x = multiply_add(x, series->factor, -series->rest * series->factor);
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
    for (; at + LANES <= length; at += LANES)
        total = add_term(total, load_f32(x + at * 4, LANES) - centre, squares);
    if (at < length) {
        const size_t count = length % LANES;
        const vi32 deviation = (vi32)(load_f32(x + at * 4, count) - centre);
        total = add_term(total, (vf32)(deviation & (lane_numbers() < (int32_t)count)), squares);
    }
    ACROSS_LANES(total, add_f32);
    return total;
}

/* Lane i gets the sum of row `first` + i about that lane of `centres`. */
INLINE vf32 sum_rows(const frl_cpu_normalising *job, size_t first, size_t rows, vf32 centres,
                     bool squares)
{
    vf32 sums = splat_f32(0);
    for (size_t i = 0; i < rows; i++) {
        const char *x = job->x + (first + i) * job->x_stride;
        sums = select_f32(lane_numbers() == (int32_t)i,
                          sum_along(x, job->length, splat_f32(centres[i]), squares), sums);
    }
    return sums;
}

/* A short row is one chain of dependent steps. So several go through each step together, with a
 * lane for each one's moments. */
static void normalise_along(const frl_cpu_normalising *normalising)
{
    const frl_cpu_normalising job = *normalising;
    const size_t together = FRL_MIN(frl_divide_up(FLOATS_IN_GROUP, job.length), (size_t)LANES);
    for (size_t first = 0; first < job.count; first += together) {
        const size_t rows = FRL_MIN(job.count - first, together);
        const char *x = job.x + first * job.x_stride;
        moments group = {{0}};
        if (job.function == FRL_FN_STANDARDISE) {
            for (size_t i = 0; i < rows; i++)
                group.centre =
                    select_f32(lane_numbers() == (int32_t)i,
                               splat_f32(*(const float *)(x + i * job.x_stride)), group.centre);
            group.sum = sum_rows(&job, first, rows, group.centre, false);
            move_to_mean(&job, &group);
        }
        group.sum = sum_rows(&job, first, rows, group.centre, true);
        const vi32 lost = find_factor(&job, &group);
        for (size_t i = 0; i < rows; i++, x += job.x_stride) {
            const float factor =
                __builtin_expect(lost[i], 0)
                    ? factor_in_doubles(normalising, x, sizeof(float), mean_in(&group, i))
                    : group.factor[i];
            const moments series = {splat_f32(group.centre[i]), splat_f32(group.rest[i]),
                                    .factor = splat_f32(factor)};
            EACH_VECTOR(job.length, at, count,
                        store_normalised(&job, first + i, at, count, &series));
        }
    }
}

/* Adds some rows to each column's sum. */
INLINE void sum_run_across(const frl_cpu_normalising *job, size_t first, size_t at, size_t count,
                           moments *series, bool squares)
{
    const size_t end = FRL_MIN(first + ROWS_IN_RUN, job->length);
    vf32 sum = splat_f32(0);
    for (size_t row = first; row < end; row++) {
        const vf32 x = load_f32(job->x + row * job->x_stride + at * 4, count);
        sum = add_term(sum, x - series->centre, squares);
    }
    series->sum += sum;
}

INLINE void sum_across(const frl_cpu_normalising *job, moments *columns, bool squares)
{
    for (size_t first = 0; first < job->length; first += ROWS_IN_RUN)
        EACH_VECTOR(job->count, at, count,
                    sum_run_across(job, first, at, count, &columns[at / LANES], squares));
}

INLINE void find_factors_across(const frl_cpu_normalising *job, size_t at, moments *series)
{
    const vi32 lost = find_factor(job, series);
    if (__builtin_expect(!any_lane(lost), 1))
        return;
    for (size_t i = 0; i < LANES && at + i < job->count; i++)
        if (lost[i])
            series->factor[i] =
                factor_in_doubles(job, job->x + (at + i) * 4, job->x_stride, mean_in(series, i));
}

static void normalise_across(const frl_cpu_normalising *normalising)
{
    const frl_cpu_normalising job = *normalising;
    const size_t vectors = frl_divide_up(job.count, LANES);
    moments columns[FRL_CPU_NORMALISED_COLUMNS / LANES];
    memset(columns, 0, vectors * sizeof *columns);
    if (job.function == FRL_FN_STANDARDISE) {
        EACH_VECTOR(job.count, at, count,
                    columns[at / LANES].centre = load_f32(job.x + at * 4, count));
        sum_across(&job, columns, false);
        for (size_t v = 0; v < vectors; v++)
            move_to_mean(&job, &columns[v]);
    }
    sum_across(&job, columns, true);
    for (size_t v = 0; v < vectors; v++)
        find_factors_across(normalising, v * LANES, &columns[v]);
    for (size_t row = 0; row < job.length; row++)
        EACH_VECTOR(job.count, at, count,
                    store_normalised(&job, row, at, count, &columns[at / LANES]));
}

static void fill_normalise(frl_cpu_kernels *kernels)
{
    kernels->normalise_along = normalise_along;
    kernels->normalise_across = normalise_across;
}

#endif
