/* Products that skip zeros. */
#include "backends/cpu/product/format.h"
#include "harness.h"

static const void *pack_panels(trial *t, const frl_cpu_matrix *matrix, float *bias, size_t panels)
{
    const size_t width = t->kernels->gemms[FRL_CPU_FLOAT32].panel_vectors * t->kernels->lanes;
    const size_t bytes = frl_cpu_panel_bytes(t->kernels, matrix, width);
    char *packed = new_output(t, panels * bytes);
    for (size_t p = 0; p < panels; p++)
        frl_cpu_pack_panel(t->kernels, matrix, &(frl_cpu_columns){(int32_t *)bias},
                           (frl_cpu_span){p * width, width}, packed + p * bytes);
    return packed;
}

static size_t *new_offsets(trial *t, size_t count, size_t floats)
{
    size_t *offsets = new_output(t, count * sizeof *offsets);
    for (size_t i = 0; i < count; i++)
        offsets[i] = i * floats * sizeof(float);
    return offsets;
}

static void check_gemm_sparse(trial *t)
{
    const frl_cpu_kernels *kernels = t->kernels;
    if (!kernels->sparse.gemm)
        return;
    const size_t most = kernels->sparse.most_panels;
    const size_t panels = draw_size(t, kernels->sparse.least_panels, most, most);
    const size_t columns = panels * kernels->gemms[FRL_CPU_FLOAT32].panel_vectors * kernels->lanes;
    const size_t rows = draw_size(t, 1, 70, 49);
    const size_t segments = draw_size(t, 1, 2, 1);
    const size_t length = draw_size(t, 1, 140, 128);
    const size_t depth = segments * length;
    float *x = new_floats(t, rows * depth, false);
    const float *weights = new_floats(t, columns * depth, false);
    float *bias = new_floats(t, columns, false);
    for (size_t i = 0; i < rows * depth; i++)
        x[i] = draw_bool(t) ? x[i] : 0;
    const frl_cpu_matrix matrix = {weights, FRL_CPU_F32, depth, 1, segments, length};
    frl_cpu_gemm job = {
        rows,
        columns,
        {x, new_offsets(t, rows, depth), new_offsets(t, segments, length), segments, length * 4},
        pack_panels(t, &matrix, bias, panels)};
    job.result = (frl_cpu_result){new_output(t, rows * columns * 4), columns * 4};
    draw_bounds(t, &job.result.least, &job.result.most);
    float *expected = new_output(t, rows * columns * 4);
    for (size_t i = 0; i < rows * columns; i++) {
        double sum = bias[i % columns];
        for (size_t k = 0; k < depth; k++)
            sum += (double)x[i / columns * depth + k] * weights[i % columns * depth + k];
        expected[i] = clamped(sum, job.result.least, job.result.most);
    }
    void *scratch = new_output(t, FRL_MIN(rows, FRL_CPU_MOST_SPARSE_ROWS) * columns * 4);
    RUN(t, rows * columns * depth, kernels->sparse.gemm(&job, scratch));
    expect_floats(t, expected, job.result.y, rows * columns, 1e-5, 4);
}

const kernel_case sparse_cases[] = {{"gemm_sparse", check_gemm_sparse}, {NULL}};
