/* What products of 16-bit values need beside the 8-bit kernels. */
#ifndef FRL_CPU_KERNELS_INT16_H
#define FRL_CPU_KERNELS_INT16_H

#include "narrow.h"
#include "numerics/fixed_point.h"

typedef int64_t vi64 __attribute__((vector_size(2 * VECTOR_BYTES)));

enum {
    WEIGHED_VECTORS = 4
};

INLINE void weigh_vectors(const frl_cpu_rows *job, size_t taps, size_t row, size_t at,
                          size_t vectors, size_t count)
{
    const int16_t *const *x = (const int16_t *const *)((const char *)job->a + row * job->a_stride);
    const int32_t *weights = (const int32_t *)job->b + at;
    vi32 sums[WEIGHED_VECTORS] = {{0}};
    for (size_t tap = 0; tap < taps; tap++, weights += job->columns) {
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] +=
                load_i16(x[tap] + at + v * LANES, count) * load_i32(weights + v * LANES, count);
    }
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        store_i32((int32_t *)((char *)job->y + row * job->y_stride) + at + v * LANES, sums[v],
                  count);
}

static void weigh_i16(const frl_cpu_rows *rows, size_t taps)
{
    const frl_cpu_rows job = *rows;
    const size_t width = (size_t)WEIGHED_VECTORS * LANES;
    const size_t whole = job.columns - job.columns % width;
    for (size_t row = 0; row < job.rows; row++) {
        for (size_t at = 0; at < whole; at += width)
            weigh_vectors(&job, taps, row, at, WEIGHED_VECTORS, LANES);
        EACH_VECTOR(job.columns - whole, at, count,
                    weigh_vectors(&job, taps, row, whole + at, 1, count));
    }
}

INLINE vi32 rescale_lanes(const frl_cpu_sums *job, const vi64 *sum, size_t at, size_t count)
{
    const frl_cpu_range range = job->range;
    if (job->rounding == FRL_ROUNDING_FLOAT)
        return narrow_float(__builtin_convertvector(*sum, vf32) * load_f32(job->scales + at, count),
                            range);
    vi32 values = splat_i32(0);
    for (size_t i = 0; i < count; i++) {
        const frl_multiplier by = {job->multipliers[at + i], job->shifts[at + i]};
        const int64_t scaled =
            frl_rescale_fixed((*sum)[i], by, job->rounding == FRL_ROUNDING_DOUBLE);
        values[i] = (int32_t)frl_clamp(scaled + range.zero, range.least, range.most);
    }
    return values;
}

INLINE void rescale_long_columns(const frl_cpu_long_sums *given, size_t at, size_t count)
{
    const frl_cpu_long_sums job = *given;
    vi64 bias = {0};
    memcpy(&bias, job.bias + at, count * sizeof *job.bias);
    for (size_t row = 0; row < job.low.rows; row++) {
        const size_t offset = row * job.low.x_stride + at * 4;
        const vi32 low = load_i32((const char *)job.low.x + offset, count);
        const vi32 high =
            job.high ? load_i32((const char *)job.high + offset, count) : splat_i32(0);
        const vi64 sum =
            __builtin_convertvector(high, vi64) * 256 + __builtin_convertvector(low, vi64) + bias;
        store_i16((char *)job.low.y + row * job.low.y_stride + at * 2,
                  rescale_lanes(&job.low, &sum, at, count), count);
    }
}

/* The parts may wrap on their way to a sum that fits. */
INLINE void rescale_fitting_columns(const frl_cpu_long_sums *given, size_t at, size_t count)
{
    const frl_cpu_long_sums job = *given;
    const vf32 scales = load_f32(job.low.scales + at, count);
    vi64 long_bias = {0};
    memcpy(&long_bias, job.bias + at, count * sizeof *job.bias);
    const vu32 bias = __builtin_convertvector(long_bias, vu32);
    for (size_t row = 0; row < job.low.rows; row++) {
        const size_t offset = row * job.low.x_stride + at * 4;
        vu32 sum = bias + (vu32)load_i32((const char *)job.low.x + offset, count);
        if (job.high)
            sum += (vu32)load_i32((const char *)job.high + offset, count) << 8;
        store_i16((char *)job.low.y + row * job.low.y_stride + at * 2,
                  narrow_float(to_f32((vi32)sum) * scales, job.low.range), count);
    }
}

static void rescale_long_sums(const frl_cpu_long_sums *sums)
{
    if (sums->fit && sums->low.rounding == FRL_ROUNDING_FLOAT)
        EACH_VECTOR(sums->low.columns, at, count, rescale_fitting_columns(sums, at, count));
    else
        EACH_VECTOR(sums->low.columns, at, count, rescale_long_columns(sums, at, count));
}

static void fill_int16(frl_cpu_kernels *kernels)
{
    kernels->weigh_i16 = weigh_i16;
    kernels->rescale_long_sums = rescale_long_sums;
}

#endif
