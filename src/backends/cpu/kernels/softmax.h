/* Softmax of floats, along rows or across them. */
#ifndef FRL_CPU_KERNELS_SOFTMAX_H
#define FRL_CPU_KERNELS_SOFTMAX_H

#include "long_sum.h"

enum {
    SOFTMAX_RUN = 256, /* terms of one lane that are summed plainly */
    /* Each pass takes several short rows, so that none waits for the end of its own last pass. */
    SOFTMAX_ROWS = 16,
    SOFTMAX_BATCH_FLOATS = 2048,
    SOFTMAX_COLUMNS = 64,
    LONGEST_SHORT_ROW = LANES - 1,
};

/* The scaled values, with -infinity in the lanes past the end. */
INLINE vf32 load_logits(const char *from, size_t count, float beta)
{
    const vf32 logits = load_f32(from, count) * beta;
    if (__builtin_constant_p(count) && count == LANES)
        return logits;
    return select_f32(lane_numbers() < (int32_t)count, logits, splat_f32(-INFINITY));
}

/* Terms are times DECAY_SCALE. For a logarithm, those that are 1 are counted apart. The logarithm
 * of a sum just above 1 then keeps the digits of the small terms. */
typedef struct softmax_sum {
    vf32 terms, ones;
    long_sum earlier; /* runs of terms */
} softmax_sum;

INLINE void begin_run(softmax_sum *sum)
{
    add_to_long_sum(&sum->earlier, sum->terms);
    sum->terms = splat_f32(0);
}

INLINE void end_terms(softmax_sum *sum)
{
    sum->terms += sum->earlier.total + sum->earlier.lost;
}

/* Returns what `normalised` takes. */
INLINE vf32 add_decay(softmax_sum *sum, vf32 shifted, bool logarithmic)
{
    const vf32 term = scaled_decay(shifted);
    if (!logarithmic) {
        sum->terms += term;
        return term;
    }
    const vf32 one = (vf32)((vi32)term & (term == DECAY_SCALE));
    sum->terms += term - one;
    sum->ones += one;
    return shifted;
}

/* What `normalised` needs of the sum. */
INLINE vf32 prepare_sum(softmax_sum sum, bool logarithmic)
{
    if (!logarithmic)
        return 1 / sum.terms;
    const vf32 excess = (sum.terms + (sum.ones - DECAY_SCALE)) * (1 / DECAY_SCALE);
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

/* A NaN need not be the largest: it reaches every result through the sum. */
INLINE vf32 largest_logit(const frl_cpu_softmax *job, const char *x)
{
#define LOGITS(index) load_logits(x + (at + (index) * (size_t)LANES) * 4, LANES, job->beta)
    vf32 most = splat_f32(-INFINITY);
    size_t at = 0;
    for (; at + (size_t)4 * LANES <= job->length; at += (size_t)4 * LANES)
        most = at_least(most,
                        at_least(at_least(LOGITS(0), LOGITS(1)), at_least(LOGITS(2), LOGITS(3))));
#undef LOGITS
    EACH_VECTOR(job->length - at, next, count,
                most = at_least(most, load_logits(x + (at + next) * 4, count, job->beta)));
    ACROSS_LANES(most, at_least);
    return most;
}

/* Only a plain softmax stores its terms. */
INLINE void add_decays(const frl_cpu_softmax *job, const char *x, char *y, size_t count, vf32 most,
                       softmax_sum *sum, bool logarithmic)
{
    const vf32 term = add_decay(sum, load_logits(x, count, job->beta) - most, logarithmic);
    if (!logarithmic)
        store_f32(y, term, count);
}

INLINE vf32 sum_row(const frl_cpu_softmax *job, const char *x, char *y, vf32 most, bool logarithmic)
{
    const size_t run = (size_t)SOFTMAX_RUN * LANES;
    softmax_sum sum = {{0}};
    for (size_t first = 0; first < job->length; first += run, x += run * 4, y += run * 4) {
        if (first)
            begin_run(&sum);
        const size_t length = FRL_MIN(job->length - first, run);
        EACH_VECTOR(length, at, count,
                    add_decays(job, x + at * 4, y + at * 4, count, most, &sum, logarithmic));
    }
    end_terms(&sum);
    return prepare_row_sum(sum, logarithmic);
}

INLINE void finish_row(const frl_cpu_softmax *job, const char *x, char *y, vf32 most, vf32 prepared,
                       bool logarithmic)
{
    EACH_VECTOR(job->length, at, count,
                const vf32 values = logarithmic ? load_f32(x + at * 4, count) * job->beta - most
                                                : load_f32(y + at * 4, count);
                store_f32(y + at * 4, normalised(values, prepared, logarithmic), count));
}

INLINE void softmax_rows(const frl_cpu_softmax *job, bool logarithmic)
{
    const size_t batch = FRL_MIN(SOFTMAX_BATCH_FLOATS / job->length + 1, (size_t)SOFTMAX_ROWS);
    for (size_t top = 0; top < job->count; top += batch) {
        const size_t rows = FRL_MIN(job->count - top, batch);
        const char *x = (const char *)job->x + top * job->x_stride;
        char *y = (char *)job->y + top * job->y_stride;
        vf32 most[SOFTMAX_ROWS];
        vf32 prepared[SOFTMAX_ROWS];
        for (size_t i = 0; i < rows; i++)
            most[i] = largest_logit(job, x + i * job->x_stride);
        for (size_t i = 0; i < rows; i++)
            prepared[i] =
                sum_row(job, x + i * job->x_stride, y + i * job->y_stride, most[i], logarithmic);
        for (size_t i = 0; i < rows; i++)
            finish_row(job, x + i * job->x_stride, y + i * job->y_stride, most[i], prepared[i],
                       logarithmic);
    }
}

/* Up to SOFTMAX_COLUMNS series, a row at a time. One vector at a time would use part of each line
 * of the cache, and rows that are a power of two apart would evict it before the next. */
INLINE void softmax_columns(const frl_cpu_softmax *job, size_t first, size_t columns)
{
    const char *x = (const char *)job->x + first * 4;
    char *y = (char *)job->y + first * 4;
    const size_t vectors = frl_divide_up(columns, LANES);
    vf32 most[SOFTMAX_COLUMNS / LANES];
    vf32 prepared[SOFTMAX_COLUMNS / LANES];
    softmax_sum sums[SOFTMAX_COLUMNS / LANES];
    for (size_t v = 0; v < vectors; v++) {
        most[v] = splat_f32(-INFINITY);
        sums[v] = (softmax_sum){{0}};
    }
    for (size_t i = 0; i < job->length; i++)
        EACH_VECTOR(columns, at, count,
                    const vf32 logits = load_f32(x + i * job->x_stride + at * 4, count) * job->beta;
                    most[at / LANES] = at_least(most[at / LANES], logits));
    for (size_t i = 0; i < job->length; i++) {
        for (size_t v = 0; v < vectors && i % SOFTMAX_RUN == SOFTMAX_RUN - 1; v++)
            begin_run(&sums[v]);
        EACH_VECTOR(columns, at, count,
                    const vf32 logits = load_f32(x + i * job->x_stride + at * 4, count) * job->beta;
                    const vf32 term =
                        add_decay(&sums[at / LANES], logits - most[at / LANES], job->logarithmic);
                    store_f32(y + i * job->y_stride + at * 4, term, count));
    }
    for (size_t v = 0; v < vectors; v++) {
        end_terms(&sums[v]);
        prepared[v] = prepare_sum(sums[v], job->logarithmic);
    }
    for (size_t i = 0; i < job->length; i++, y += job->y_stride)
        EACH_VECTOR(
            columns, at, count, const vf32 term = load_f32(y + at * 4, count);
            store_f32(y + at * 4, normalised(term, prepared[at / LANES], job->logarithmic), count));
}

__attribute__((noinline)) static void softmax_across(const frl_cpu_softmax *softmax)
{
    const frl_cpu_softmax job = *softmax;
    for (size_t first = 0; first < job.count; first += SOFTMAX_COLUMNS)
        softmax_columns(&job, first, FRL_MIN(job.count - first, (size_t)SOFTMAX_COLUMNS));
}

/* Rows that would leave most of a vector idle are transposed, so that each has a lane. */
INLINE void softmax_short_rows(const frl_cpu_softmax *job)
{
    float turned[LONGEST_SHORT_ROW][SOFTMAX_COLUMNS];
    frl_cpu_softmax across = *job;
    across.x = across.y = turned;
    across.x_stride = across.y_stride = sizeof *turned;
    for (size_t top = 0; top < job->count; top += SOFTMAX_COLUMNS) {
        const char *x = (const char *)job->x + top * job->x_stride;
        char *y = (char *)job->y + top * job->y_stride;
        across.count = FRL_MIN(job->count - top, (size_t)SOFTMAX_COLUMNS);
        for (size_t i = 0; i < job->length; i++)
            for (size_t row = 0; row < across.count; row++)
                memcpy(&turned[i][row], x + row * job->x_stride + i * 4, 4);
        softmax_across(&across);
        for (size_t i = 0; i < job->length; i++)
            for (size_t row = 0; row < across.count; row++)
                memcpy(y + row * job->y_stride + i * 4, &turned[i][row], 4);
    }
}

static void softmax_along(const frl_cpu_softmax *softmax)
{
    const frl_cpu_softmax job = *softmax;
    if (job.length <= LONGEST_SHORT_ROW)
        softmax_short_rows(&job);
    else if (job.logarithmic)
        softmax_rows(&job, true);
    else
        softmax_rows(&job, false);
}

static void fill_softmax(frl_cpu_kernels *kernels)
{
    kernels->softmax_along = softmax_along;
    kernels->softmax_across = softmax_across;
}

#endif
