/* Softmax of floats, along rows or across them. */
#ifndef FRL_CPU_KERNELS_SOFTMAX_H
#define FRL_CPU_KERNELS_SOFTMAX_H

#include "long_sum.h"

enum {
    SOFTMAX_RUN = 256, /* terms of one lane that are summed plainly */
};

/* The scaled values, with -infinity in the lanes past the end. */
INLINE vf32 load_logits(const char *from, size_t count, float beta)
{
    const vf32 logits = load_f32(from, count) * beta;
    if (__builtin_constant_p(count) && count == LANES)
        return logits;
    return select_f32(lane_numbers() < (int32_t)count, logits, splat_f32(-INFINITY));
}

/* e^x for x <= 0. Masked logits become 0 without an underflow, which is slow on some processors. */
INLINE vf32 decay(vf32 x)
{
    const float least = -104;
    const wide_float power = wide_exponential(at_least(x, splat_f32(least)), NULL);
    const vf32 raised = power.mantissa * power_of_two(power.exponent + 32);
    return (vf32)((vi32)raised & ~(x < least)) * 0x1p-32F;
}

/* For a logarithm, the terms that are 1 are counted apart. The logarithm of a sum just above 1 then
 * keeps the digits of the small terms. */
typedef struct softmax_sum {
    vf32 terms, ones;
    long_sum earlier; /* runs of terms */
} softmax_sum;

INLINE void begin_term(softmax_sum *sum, size_t index)
{
    if (index % SOFTMAX_RUN == SOFTMAX_RUN - 1) {
        add_to_long_sum(&sum->earlier, sum->terms);
        sum->terms = splat_f32(0);
    }
}

INLINE void end_terms(softmax_sum *sum)
{
    sum->terms += sum->earlier.total + sum->earlier.lost;
}

/* Returns what `normalised` takes. */
INLINE vf32 add_decay(softmax_sum *sum, vf32 shifted, bool logarithmic)
{
    const vf32 term = decay(shifted);
    if (!logarithmic) {
        sum->terms += term;
        return term;
    }
    const vf32 one = (vf32)((vi32)term & (term == 1));
    sum->terms += term - one;
    sum->ones += one;
    return shifted;
}

/* What `normalised` needs of the sum. */
INLINE vf32 prepare_sum(softmax_sum sum, bool logarithmic)
{
    if (!logarithmic)
        return 1 / sum.terms;
    const vf32 excess = sum.terms + (sum.ones - 1);
    return select_f32(excess < 1, logarithm_near_one(excess), logarithm(1 + excess));
}

INLINE vf32 prepare_row_sum(softmax_sum sum, bool logarithmic)
{
    ACROSS_LANES(sum.terms, add_f32);
    if (logarithmic) {
        ACROSS_LANES(sum.ones, add_f32);
    }
    return prepare_sum(sum, logarithmic);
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
    softmax_sum sum = {{0}};
    const vf32 values = add_decay(&sum, logits - most, job->logarithmic);
    store_f32(y, normalised(values, prepare_row_sum(sum, job->logarithmic), job->logarithmic),
              job->length);
}

/* A NaN need not be the largest: it reaches every result through the sum. */
INLINE void softmax_row(const frl_cpu_softmax *job, const char *x, char *y)
{
    vf32 most = splat_f32(-INFINITY);
    EACH_VECTOR(job->length, at, count,
                most = at_least(most, load_logits(x + at * 4, count, job->beta)));
    ACROSS_LANES(most, at_least);
    softmax_sum sum = {{0}};
    EACH_VECTOR(job->length, at, count, begin_term(&sum, at / LANES);
                const vf32 shifted = load_logits(x + at * 4, count, job->beta) - most;
                store_f32(y + at * 4, add_decay(&sum, shifted, job->logarithmic), count));
    end_terms(&sum);
    const vf32 prepared = prepare_row_sum(sum, job->logarithmic);
    EACH_VECTOR(job->length, at, count,
                store_f32(y + at * 4,
                          normalised(load_f32(y + at * 4, count), prepared, job->logarithmic),
                          count));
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
        softmax_sum sum = {{0}};
        for (size_t i = 0; i < job.length; i++) {
            begin_term(&sum, i);
            const vf32 shifted = load_f32(x + i * job.x_stride, count) * job.beta - most;
            store_f32(y + i * job.y_stride, add_decay(&sum, shifted, job.logarithmic), count);
        }
        end_terms(&sum);
        const vf32 prepared = prepare_sum(sum, job.logarithmic);
        for (size_t i = 0; i < job.length; i++, y += job.y_stride)
            store_f32(y, normalised(load_f32(y, count), prepared, job.logarithmic), count);
    }
}

static void fill_softmax(frl_cpu_kernels *kernels)
{
    kernels->softmax_along = softmax_along;
    kernels->softmax_across = softmax_across;
}

#endif
