/* Matrix products that read their operands in place, and those of float64, int32 and int64. */
#include "harness.h"

static void check_thin(trial *t)
{
    const bool by_dots = t->variant;
    frl_cpu_matmul job = {draw_size(t, 1, 9, 1), draw_size(t, 1, 40, 256),
                          draw_size(t, 1, 70, 256)};
    const size_t a_pitch = job.depth + draw_size(t, 0, 2, 0);
    const size_t b_pitch = (by_dots ? job.depth : job.columns) + draw_size(t, 0, 2, 0);
    const size_t y_pitch = job.columns + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(job.rows, job.columns, y_pitch);
    const size_t b_count = by_dots ? span_of(job.columns, job.depth, b_pitch)
                                   : span_of(job.depth, job.columns, b_pitch);
    const float *a = new_floats(t, span_of(job.rows, job.depth, a_pitch), false);
    const float *b = new_floats(t, b_count, false);
    float *expected = new_output(t, outputs * 4);
    for (size_t i = 0; i < job.rows * job.columns; i++) {
        const size_t row = i / job.columns;
        const size_t column = i % job.columns;
        double sum = 0;
        for (size_t k = 0; k < job.depth; k++)
            sum += (double)a[row * a_pitch + k] *
                   b[by_dots ? column * b_pitch + k : k * b_pitch + column];
        expected[row * y_pitch + column] = (float)sum;
    }
    job = (frl_cpu_matmul){job.rows,        job.columns,     job.depth,
                           (const char *)a, (const char *)b, new_output(t, outputs * 4),
                           a_pitch * 4,     b_pitch * 4,     y_pitch * 4};
    RUN(t, job.rows * job.columns * job.depth,
        (by_dots ? t->kernels->matmul_by_dots : t->kernels->matmul_by_axpy)(&job));
    expect_floats(t, expected, (const float *)job.y, outputs, 1e-5, 4);
}

/* Sums of float64 are exact too, if their factors are small whole numbers. */
static void put(frl_cpu_wide_type type, void *values, size_t index, uint64_t value)
{
    if (type == FRL_CPU_WIDE_F64)
        ((double *)values)[index] = (double)(int64_t)value;
    else if (type == FRL_CPU_WIDE_I64)
        ((uint64_t *)values)[index] = value;
    else
        ((uint32_t *)values)[index] = (uint32_t)value;
}

static const uint64_t *draw_whole(trial *t, size_t count, const char **stored)
{
    const frl_cpu_wide_type type = (frl_cpu_wide_type)t->variant;
    const int64_t most = type == FRL_CPU_WIDE_F64 ? 1 << 20 : INT64_C(1) << 40;
    uint64_t *values = new_output(t, count * sizeof *values);
    char *typed = new_output(t, count * (type == FRL_CPU_WIDE_I32 ? 4 : 8));
    for (size_t i = 0; i < count; i++)
        put(type, typed, i, values[i] = (uint64_t)draw(t, -most, most));
    *stored = typed;
    return values;
}

static void check_wide(trial *t)
{
    const frl_cpu_wide_type type = (frl_cpu_wide_type)t->variant;
    const size_t size = type == FRL_CPU_WIDE_I32 ? 4 : 8;
    const size_t width =
        t->kernels->gemms[FRL_CPU_FLOAT32].panel_vectors * t->kernels->lanes * 4 / size;
    frl_cpu_matmul job = {draw_size(t, 1, 20, 48), draw_size(t, 1, width, width),
                          draw_size(t, 1, 30, 96)};
    const bool is_transposed = !t->is_timed && draw_bool(t);
    job.a_stride = size * (is_transposed ? 1 : job.depth);
    job.a_step = size * (is_transposed ? job.rows : 1);
    job.y_stride = job.columns * size;
    const uint64_t *a = draw_whole(t, job.rows * job.depth, &job.a);
    const uint64_t *b = draw_whole(t, (job.depth + 1) * width, &job.b);
    void *expected = new_output(t, job.rows * job.y_stride);
    for (size_t i = 0; i < job.rows * job.columns; i++) {
        uint64_t sum = b[i % job.columns];
        for (size_t k = 0; k < job.depth; k++)
            sum += a[(i / job.columns * job.a_stride + k * job.a_step) / size] *
                   b[(k + 1) * width + i % job.columns];
        put(type, expected, i, sum);
    }
    job.y = new_output(t, job.rows * job.y_stride);
    RUN(t, job.rows * job.columns * job.depth, t->kernels->matmul_wide[type](&job));
    expect_bytes(t, expected, job.y, job.rows * job.y_stride);
}

const kernel_case unpacked_cases[] = {
    {"matmul_by_axpy", check_thin, false},        {"matmul_by_dots", check_thin, true},
    {"matmul_f64", check_wide, FRL_CPU_WIDE_F64}, {"matmul_i32", check_wide, FRL_CPU_WIDE_I32},
    {"matmul_i64", check_wide, FRL_CPU_WIDE_I64}, {NULL},
};
