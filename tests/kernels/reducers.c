/* Sums and maxima along and across. A variant is twice the reducer, plus 1 to go across. */
#include "harness.h"

static size_t size_of(frl_cpu_reducer how)
{
    return how >= FRL_CPU_LARGEST_I16 ? 2 : how >= FRL_CPU_LARGEST_Q8 ? 1 : 4;
}

static bool is_total(frl_cpu_reducer how)
{
    return how == FRL_CPU_TOTAL_F32 || how == FRL_CPU_TOTAL_Q8 || how == FRL_CPU_TOTAL_I16;
}

static double flipped_value(const frl_cpu_reduction *job, size_t size, const char *from)
{
    if (size == 4)
        return job->flip ? -*(const float *)from : *(const float *)from;
    return size == 2 ? *(const int16_t *)from ^ job->flip : (uint8_t)(*from ^ job->flip);
}

static void put_reduced(const frl_cpu_reduction *job, frl_cpu_reducer how, const char *x,
                        size_t step, char *y)
{
    const size_t size = size_of(how);
    double result = is_total(how) ? 0 : -INFINITY;
    for (size_t i = 0; i < job->line_count * job->length; i++) {
        const double value =
            flipped_value(job, size, x + job->lines[i / job->length] + i % job->length * step);
        result =
            is_total(how) || isnan(value) || isnan(result) ? result + value : fmax(result, value);
    }
    if (size == 4) {
        *(float *)y = (float)(is_total(how) ? result / (double)job->divisor
                              : job->flip   ? -result
                                            : result);
        return;
    }
    const int32_t whole =
        is_total(how) ? (int32_t)result + job->offset : (int32_t)result ^ job->flip;
    memcpy(y, &whole, is_total(how) ? 4 : size);
}

static int32_t draw_flip(trial *t, frl_cpu_reducer how)
{
    const int32_t sign = size_of(how) == 1 && draw_bool(t) ? ~0x7f7f7f7f : 0;
    if (is_total(how) || !draw_bool(t))
        return sign;
    return size_of(how) == 4 ? INT32_MIN : ~sign;
}

static void check_reducer(trial *t)
{
    const frl_cpu_reducer how = (frl_cpu_reducer)(t->variant / 2);
    const bool across = t->variant % 2;
    const size_t size = size_of(how);
    const bool is_wide = !draw_size(t, 0, 3, 1);
    const size_t rows = draw_size(t, 1, is_wide ? 3 : 40, 64);
    const size_t columns = draw_size(t, 1, is_wide ? 2500 : 140, 128);
    frl_cpu_reduction job = {
        .count = across ? columns : rows,
        .length = across ? rows : columns,
        .stride = (columns + draw_size(t, 0, 2, 0)) * size,
        .line_count = draw_size(t, 1, 2, 1),
        .flip = draw_flip(t, how),
        .offset = (int32_t)draw(t, -999, 999),
    };
    const size_t lines[] = {0, rows * job.stride};
    const size_t bytes = span_of(rows * job.line_count, columns * size, job.stride);
    const size_t y_size = is_total(how) ? 4 : size;
    job.lines = lines;
    job.divisor = job.line_count * job.length;
    job.x = size == 4 ? (void *)new_floats(t, bytes / 4, !is_total(how)) : new_bytes(t, bytes);
    job.y = new_output(t, job.count * y_size);
    char *expected = new_output(t, job.count * y_size);
    for (size_t at = 0; at < job.count; at++)
        put_reduced(&job, how, job.x + at * (across ? size : job.stride),
                    across ? job.stride : size, expected + at * y_size);
    RUN(t, rows * columns,
        (across ? t->kernels->reduce_across : t->kernels->reduce_along)[how](&job));
    if (size == 4)
        expect_floats(t, (float *)expected, (float *)job.y, job.count, is_total(how) ? 2e-7 : 0, 1);
    else
        expect_bytes(t, expected, job.y, job.count * y_size);
}

// clang-format off
#define BOTH_WAYS(name, REDUCER) \
    {"reduce_along_" name, check_reducer, 2 * FRL_CPU_##REDUCER}, \
    {"reduce_across_" name, check_reducer, 2 * FRL_CPU_##REDUCER + 1}
// clang-format on

const kernel_case reducer_cases[] = {
    BOTH_WAYS("largest_f32", LARGEST_F32),
    BOTH_WAYS("total_f32", TOTAL_F32),
    BOTH_WAYS("largest_q8", LARGEST_Q8),
    BOTH_WAYS("total_q8", TOTAL_Q8),
    BOTH_WAYS("largest_i16", LARGEST_I16),
    BOTH_WAYS("total_i16", TOTAL_I16),
    {NULL},
};
