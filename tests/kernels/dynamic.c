/* What comes before and after a product whose input is quantised at run time. */
#include "backends/cpu/product/dynamic.h"
#include "harness.h"

static frl_cpu_rows draw_rows(trial *t, bool wild)
{
    frl_cpu_rows rows = {draw_size(t, 1, 4, 16), draw_size(t, 1, 150, 384)};
    const size_t pitch = rows.columns + draw_size(t, 0, 2, 0);
    rows.a = new_floats(t, span_of(rows.rows, rows.columns, pitch), wild);
    rows.a_stride = pitch * sizeof(float);
    return rows;
}

static float value_at(const frl_cpu_rows *rows, size_t index)
{
    const char *row = (const char *)rows->a + index / rows->columns * rows->a_stride;
    return ((const float *)row)[index % rows->columns];
}

static void check_limits(trial *t)
{
    const frl_cpu_rows rows = draw_rows(t, draw_bool(t));
    float expected[2] = {0};
    bool has_nan = false;
    for (size_t i = 0; i < rows.rows * rows.columns; i++) {
        has_nan |= isnan(value_at(&rows, i));
        expected[0] = fmaxf(expected[0], -value_at(&rows, i));
        expected[1] = fmaxf(expected[1], value_at(&rows, i));
    }
    frl_cpu_limits limits = {0};
    RUN(t, rows.rows * rows.columns, t->kernels->widen_limits(&rows, &limits));
    float found[2];
    memcpy(found, &limits, sizeof found);
    if (has_nan)
        expect_floats(t, &(float){NAN}, &(float){found[0] + found[1]}, 1, 0, 0);
    else
        expect_floats(t, expected, found, 2, 0, 0);
}

static void check_quantise(trial *t)
{
    const frl_cpu_kernels *kernels = t->kernels;
    frl_cpu_rows rows = draw_rows(t, false);
    const frl_cpu_encoding encoding = {draw_float(t, 0.003F, 0.02F), (int32_t)draw(t, 0, 255)};
    const size_t count = rows.rows * rows.columns;
    const size_t size = 4 / kernels->dot_depth;
    uint8_t *expected = memset(new_output(t, count * size), 0, count * size);
    for (size_t i = 0; i < count; i++) {
        const float steps = rintf(value_at(&rows, i) / encoding.scale) + (float)encoding.zero;
        expected[i * size] = (uint8_t)clamped(steps, 0, 255) ^ kernels->dot_flip;
    }
    rows.y = new_output(t, count * size + FRL_CPU_PACKING_SLACK);
    rows.y_stride = rows.columns * size;
    RUN(t, count, kernels->quantise_input(&rows, encoding));
    expect_bytes(t, expected, rows.y, count * size);
}

static int32_t *new_sums(trial *t, size_t count, int32_t most)
{
    int32_t *sums = new_output(t, count * sizeof *sums);
    for (size_t i = 0; i < count; i++)
        sums[i] = (int32_t)draw(t, -most, most);
    return sums;
}

static void check_dequantise(trial *t)
{
    frl_cpu_real_sums job = {draw_size(t, 1, 9, 48), draw_size(t, 1, 150, 64)};
    const size_t pitch = job.columns + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(job.rows, job.columns, pitch);
    frl_cpu_encoding *encodings = new_output(t, job.rows * sizeof *encodings);
    for (size_t row = 0; row < job.rows; row++)
        encodings[row] = (frl_cpu_encoding){draw_float(t, 1e-6F, 1e-5F), (int32_t)draw(t, 0, 255)};
    job.encodings = encodings;
    job.encoding_step = draw_bool(t);
    job.x = new_sums(t, job.rows * job.columns, 100000);
    job.x_stride = job.columns * sizeof *job.x;
    job.totals = new_sums(t, job.columns, 1000);
    job.scales = new_floats(t, job.columns, false);
    job.bias = new_floats(t, job.columns, false);
    const float *addend = draw_bool(t) ? new_floats(t, outputs, false) : NULL;
    job.result = (frl_cpu_result){new_output(t, outputs * 4), pitch * 4, .addend = addend,
                                  .addend_stride = pitch * 4};
    draw_bounds(t, &job.result.least, &job.result.most);
    float *expected = new_output(t, outputs * 4);
    for (size_t i = 0; i < job.rows * job.columns; i++) {
        const size_t column = i % job.columns;
        const size_t index = i / job.columns * pitch + column;
        const frl_cpu_encoding encoding = encodings[i / job.columns * job.encoding_step];
        const double sum = job.x[i] - encoding.zero * job.totals[column];
        const double real = sum * encoding.scale * job.scales[column] + job.bias[column];
        expected[index] =
            clamped(real + (addend ? addend[index] : 0), job.result.least, job.result.most);
    }
    RUN(t, job.rows * job.columns, t->kernels->dequantise_sums(&job));
    expect_floats(t, expected, job.result.y, outputs, 1e-6, 4);
}

const kernel_case dynamic_cases[] = {
    {"dynamic_limits", check_limits},
    {"dynamic_quantise", check_quantise},
    {"dynamic_dequantise", check_dequantise},
    {NULL},
};
