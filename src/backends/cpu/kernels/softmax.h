/* Softmax of floats, along rows or across them. */
#ifndef FRL_CPU_KERNELS_SOFTMAX_H
#define FRL_CPU_KERNELS_SOFTMAX_H

#include "backends/cpu/vector/functions.h"

/* The scaled values, with -infinity in the lanes past the end. */
INLINE vf32 load_logits(const char *from, size_t count, float beta)
{
    const vf32 logits = load_f32(from, count) * beta;
    if (__builtin_constant_p(count) && count == LANES)
        return logits;
    return select_f32(lane_numbers() < (int32_t)count, logits, splat_f32(-INFINITY));
}

/* e^x for x <= 0. What would be subnormal is 0, which spares some processors a slow path. */
INLINE vf32 decay(vf32 x)
{
    return (vf32)((vi32)exponential(at_least(x, splat_f32(-86))) & ~(x < -86));
}

INLINE vf32 store_decay(char *y, vf32 shifted, size_t count, bool logarithmic)
{
    const vf32 term = decay(shifted);
    store_f32(y, logarithmic ? shifted : term, count);
    return term;
}

/* What `normalised` needs of the sum. */
INLINE vf32 prepare_sum(vf32 sum, bool logarithmic)
{
    return logarithmic ? logarithm(sum) : 1 / sum;
}

INLINE vf32 normalised(vf32 value, vf32 prepared, bool logarithmic)
{
    return logarithmic ? value - prepared : value * prepared;
}

INLINE void softmax_short_row(const frl_cpu_softmax *job, const char *x, char *y)
{
    const vf32 logits = load_logits(x, job->length, job->beta);
    vf32 most = logits;
    ACROSS_LANES(most, at_least);
    const vf32 terms = decay(logits - most);
    vf32 sum = terms;
    ACROSS_LANES(sum, add_f32);
    store_f32(y,
              normalised(job->logarithmic ? logits - most : terms,
                         prepare_sum(sum, job->logarithmic), job->logarithmic),
              job->length);
}

/* A NaN need not be the largest: it reaches every result through the sum. */
INLINE void softmax_row(const frl_cpu_softmax *job, const char *x, char *y)
{
    vf32 most = splat_f32(-INFINITY);
    EACH_VECTOR(job->length, at, count,
                most = at_least(most, load_logits(x + at * 4, count, job->beta)));
    ACROSS_LANES(most, at_least);
    vf32 sum = splat_f32(0);
    EACH_VECTOR(job->length, at, count,
                sum += store_decay(y + at * 4, load_logits(x + at * 4, count, job->beta) - most,
                                   count, job->logarithmic));
    ACROSS_LANES(sum, add_f32);
    sum = prepare_sum(sum, job->logarithmic);
    EACH_VECTOR(job->length, at, count,
                store_f32(y + at * 4,
                          normalised(load_f32(y + at * 4, count), sum, job->logarithmic), count));
}

static void softmax_along(const frl_cpu_softmax *softmax)
{
    const frl_cpu_softmax job = *softmax;
    for (size_t row = 0; row < job.count; row++) {
        const char *x = (const char *)job.x + row * job.x_stride;
        char *y = (char *)job.y + row * job.y_stride;
        if (job.length < LANES)
            softmax_short_row(&job, x, y);
        else
            softmax_row(&job, x, y);
    }
}

static void softmax_across(const frl_cpu_softmax *softmax)
{
    const frl_cpu_softmax job = *softmax;
    for (size_t at = 0; at < job.count; at += LANES) {
        const size_t count = FRL_MIN(job.count - at, (size_t)LANES);
        const char *x = (const char *)job.x + at * 4;
        char *y = (char *)job.y + at * 4;
        vf32 most = splat_f32(-INFINITY);
        for (size_t i = 0; i < job.length; i++)
            most = at_least(most, load_f32(x + i * job.x_stride, count) * job.beta);
        vf32 sum = splat_f32(0);
        for (size_t i = 0; i < job.length; i++)
            sum += store_decay(y + i * job.y_stride,
                               load_f32(x + i * job.x_stride, count) * job.beta - most, count,
                               job.logarithmic);
        sum = prepare_sum(sum, job.logarithmic);
        for (size_t i = 0; i < job.length; i++, y += job.y_stride)
            store_f32(y, normalised(load_f32(y, count), sum, job.logarithmic), count);
    }
}

static void fill_softmax(frl_cpu_kernels *kernels)
{
    kernels->softmax_along = softmax_along;
    kernels->softmax_across = softmax_across;
}

#endif
