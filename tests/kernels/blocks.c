/* The packing of block-quantised weights, and the products with them. */
#include "backends/cpu/product/block_weights.h"
#include "harness.h"
#include "numerics/half.h"

/* A variant is one of these, plus the bits. */
enum {
    ONE_ROW = 16,
    QUANTISES = 32,
    WIDENS = 64,
    UNPACKS = 128,
};

typedef struct drawn_weights {
    frl_cpu_block_weights packed;
    float *floats; /* [rows, depth], by the definition */
} drawn_weights;

static float *new_scales(trial *t, size_t count)
{
    const size_t kind = draw_size(t, 0, 2, 1);
    float *scales = new_floats(t, count, false);
    for (size_t i = 0; i < count; i++) {
        if (!t->is_timed && !draw(t, 0, 9))
            scales[i] *= draw_bool(t) ? 0 : 1e-5F;
        if (kind == 1)
            scales[i] = frl_bfloat_to_float(frl_float_to_bfloat(scales[i]));
        if (kind == 2)
            scales[i] = frl_half_to_float(frl_float_to_half(scales[i]));
    }
    return scales;
}

static unsigned field_at(const uint8_t *row, size_t index, size_t bits)
{
    return row[index * bits / 8] >> index * bits % 8 & ((1U << bits) - 1);
}

static float zero_at(const frl_cpu_block_matrix *matrix, size_t row, size_t block)
{
    const size_t blocks = frl_divide_up(matrix->depth, matrix->block);
    if (!matrix->zero_points)
        return (float)(1 << (matrix->bits - 1));
    if (matrix->zero_type == FRL_FLOAT32)
        return ((const float *)matrix->zero_points)[row * blocks + block];
    const size_t stride = frl_divide_up(blocks * matrix->bits, 8);
    return (float)field_at((const uint8_t *)matrix->zero_points + row * stride, block,
                           matrix->bits);
}

static drawn_weights draw_weights(trial *t, size_t rows)
{
    static const size_t lengths[] = {0, 16, 32, 48, 64, 128, 256, 9, 24, 0};
    frl_cpu_block_matrix matrix = {(size_t)t->variant % ONE_ROW, rows, draw_size(t, 1, 300, 576),
                                   lengths[draw_size(t, 0, FRL_COUNT_OF(lengths) - 1, 2)]};
    if (!draw_size(t, 0, 3, 1))
        matrix.depth = frl_round_up(matrix.depth, FRL_CPU_LONGEST_GROUP);
    /* Products are given rows that are already padded, so only unpacking takes any block. */
    if (!matrix.block || (matrix.block % FRL_CPU_CHUNK && !(t->variant & UNPACKS)))
        matrix.block = matrix.depth;
    const size_t blocks = frl_divide_up(matrix.depth, matrix.block);
    const size_t stride = frl_divide_up(blocks * matrix.block * matrix.bits, 8);
    const float *scales = matrix.scales = new_scales(t, rows * blocks);
    matrix.values = new_bytes(t, rows * stride);
    matrix.scale_type = FRL_FLOAT32;
    matrix.zero_type = draw_bool(t) ? FRL_FLOAT32 : FRL_UINT8;
    if (!(t->variant & (QUANTISES | WIDENS | UNPACKS)))
        matrix.zero_type = FRL_UINT8;
    if (draw_bool(t))
        matrix.zero_points = matrix.zero_type == FRL_UINT8
                                 ? new_bytes(t, rows * frl_divide_up(blocks * matrix.bits, 8))
                                 : (void *)new_floats(t, rows * blocks, false);

    const frl_cpu_block_layout layout = frl_cpu_block_layout_of(&matrix, t->kernels->lanes);
    const size_t bytes = frl_cpu_packed_block_bytes(&layout, rows);
    char *memory = memset(new_output(t, bytes), 0, bytes);
    const frl_cpu_split parts = {rows, layout.lanes * draw_size(t, 1, 5, 4)};
    for (size_t i = 0; i < frl_cpu_span_count(parts); i++)
        frl_cpu_pack_blocks(t->kernels, &layout, &matrix, frl_cpu_span_of(parts, i), memory);
    float *floats = new_output(t, rows * matrix.depth * sizeof *floats);
    for (size_t row = 0; row < rows; row++)
        for (size_t k = 0; k < matrix.depth; k++)
            floats[row * matrix.depth + k] =
                ((float)field_at(matrix.values + row * stride, k, matrix.bits) -
                 zero_at(&matrix, row, k / matrix.block)) *
                scales[row * blocks + k / matrix.block];
    return (drawn_weights){frl_cpu_block_weights_at(&layout, &matrix, memory), floats};
}

static void check_unpacking(trial *t)
{
    const drawn_weights weights = draw_weights(t, draw_size(t, 1, 40, 16));
    const size_t depth = weights.packed.depth;
    float *y = new_output(t, depth * sizeof *y);
    const size_t row = draw_size(t, 0, weights.packed.rows - 1, 0);
    RUN(t, depth, frl_cpu_unpack_block_row(&weights.packed, row, y));
    expect_floats(t, weights.floats + row * depth, y, depth, 0, 0);
}

/* Whole numbers of steps from `least` to `least + 254`, so that quantising must lose nothing: each
 * is moved by less than half a step, and `meant` has it as it was. The largest comes at least once,
 * and sometimes throughout. */
static void draw_steps(trial *t, size_t count, float step, int least, float *x, float *meant)
{
    const bool all_extreme = draw_size(t, 0, 3, 3) == 0;
    const size_t largest = draw_size(t, 0, count - 1, 0);
    for (size_t k = 0; k < count; k++) {
        const bool is_extreme = k == largest || all_extreme;
        meant[k] = step * (float)(least + (is_extreme ? 254 : draw(t, 1, 253)));
        x[k] = meant[k] + (is_extreme ? 0 : step * draw_float(t, -0.49F, 0.49F));
    }
}

/* The first two inputs span the row's range. A lopsided row has one step, and any other has one for
 * each group, of which the first is the largest. */
static void draw_row(trial *t, size_t depth, size_t group, float *x, float *meant)
{
    const bool is_lopsided = depth > 2 && !draw_size(t, 0, 2, 1);
    const int least = is_lopsided ? (int)draw(t, -100, 0) : -127;
    const float widest = draw_bool(t) ? -0x1p-5F : 0x1p-5F;
    for (size_t k = 0; k < depth; k += group) {
        const float own = draw_size(t, 0, 7, 7) ? ldexpf(widest, (int)draw(t, -4, 0)) : 0;
        draw_steps(t, FRL_MIN(group, depth - k), k && !is_lopsided ? own : widest, least, x + k,
                   meant + k);
    }
    for (size_t k = 0; k < FRL_MIN(depth, 2); k++)
        x[k] = meant[k] = widest * (float)(k ? least : least + 254);
}

static float *new_stepped_rows(trial *t, size_t rows, size_t depth, size_t group, float *meant)
{
    float *x = new_output(t, rows * depth * sizeof *x);
    for (size_t row = 0; row < rows; row++)
        draw_row(t, depth, group, x + row * depth, meant + row * depth);
    if (!t->is_timed && !draw(t, 0, 3)) {
        const size_t odd = draw_size(t, 0, rows * depth - 1, 0);
        x[odd] = draw_bool(t) ? NAN : draw_bool(t) ? INFINITY : -INFINITY;
        meant[odd] = NAN;
    }
    return x;
}

static frl_cpu_block_gemm draw_job(trial *t, const drawn_weights *weights, size_t rows)
{
    frl_cpu_block_gemm job = {&weights->packed.layout, weights->packed.panels, rows,
                              weights->packed.rows};
    job.column_sums = weights->packed.sums;
    if (draw_bool(t))
        job.bias = new_floats(t, frl_round_up(job.columns, t->kernels->lanes), false);
    const size_t stride = job.columns + draw_size(t, 0, 3, 0);
    job.result.stride = job.result.addend_stride = stride * sizeof(float);
    job.result.y = new_output(t, span_of(rows, job.columns, stride) * sizeof(float));
    if (draw_bool(t))
        job.result.addend = new_floats(t, span_of(rows, job.columns, stride), false);
    draw_bounds(t, &job.result.least, &job.result.most);
    return job;
}

static void expect_product(trial *t, const frl_cpu_block_gemm *job, const drawn_weights *weights,
                           const float *x, size_t x_stride)
{
    const size_t depth = weights->packed.depth;
    const size_t stride = job->result.stride / sizeof(float);
    const size_t count = span_of(job->rows, job->columns, stride);
    float *expected = new_output(t, count * sizeof(float));
    double reach = 1;
    for (size_t row = 0; row < job->rows; row++) {
        for (size_t column = 0; column < job->columns; column++) {
            double sum = job->bias ? job->bias[column] : 0;
            double size = 0;
            for (size_t k = 0; k < depth; k++) {
                const double term =
                    (double)x[row * x_stride + k] * weights->floats[column * depth + k];
                sum += term;
                size += fabs(term);
            }
            if (job->result.addend)
                sum += ((const float *)job->result.addend)[row * stride + column];
            expected[row * stride + column] = clamped(sum, job->result.least, job->result.most);
            reach = isfinite(size) ? fmax(reach, size) : reach;
        }
    }
    expect_floats(t, expected, job->result.y, count, 4e-6, reach);
}

static void run_quantised(trial *t, frl_cpu_block_gemm *job, const drawn_weights *weights)
{
    const size_t depth = weights->packed.depth;
    float *meant = new_output(t, job->rows * depth * sizeof *meant);
    const float *x = new_stepped_rows(t, job->rows, depth, job->layout->group, meant);
    job->x_stride = frl_cpu_quantised_row_bytes(job->layout);
    void *groups = new_output(t, job->rows * job->x_stride);
    job->x = groups;
    if (t->is_timed || draw_bool(t))
        job->scratch = new_output(t, FRL_CPU_UNPACKED_PANELS *
                                         frl_cpu_unpacked_layout(*job->layout).panel_bytes);
    const frl_cpu_rows rows = {
        job->rows, depth, x, .y = groups, .a_stride = depth * sizeof *x, .y_stride = job->x_stride};
    RUN(t, job->rows * job->columns * depth,
        (t->kernels->blocks.quantise(&rows, job->layout), t->kernels->blocks.gemm_q8(job)));
    expect_product(t, job, weights, meant, depth);
}

static void run_widened(trial *t, const frl_cpu_block_gemm *job, size_t depth)
{
    const size_t vectors = frl_divide_up(job->columns, t->kernels->lanes);
    const size_t lines = FRL_CPU_PANEL_FLOAT_HEADER + job->layout->depth;
    float *panel = new_output(t, lines * vectors * t->kernels->lanes * sizeof *panel);
    size_t *offsets = new_output(t, job->rows * sizeof *offsets);
    for (size_t row = 0; row < job->rows; row++)
        offsets[row] = row * job->x_stride;
    const frl_cpu_gemm wide = {job->rows,
                               job->columns,
                               {job->x, offsets, offsets, 1, depth * sizeof(float)},
                               panel,
                               .result = job->result};
    RUN(t, job->rows * job->columns * depth,
        (t->kernels->blocks.widen(job, panel),
         t->kernels->gemms[FRL_CPU_BLOCKS].microkernels[vectors - 1](&wide)));
}

static void check_product(trial *t)
{
    const size_t widest = t->kernels->gemms[FRL_CPU_BLOCKS].panel_vectors * t->kernels->lanes;
    const drawn_weights weights = draw_weights(
        t, t->variant & WIDENS ? draw_size(t, 1, widest, widest) : draw_size(t, 1, 150, 576));
    const size_t depth = weights.packed.depth;
    frl_cpu_block_gemm job =
        draw_job(t, &weights, t->variant & ONE_ROW ? 1 : draw_size(t, 2, 23, 64));
    if (t->variant & QUANTISES) {
        run_quantised(t, &job, &weights);
        return;
    }
    const size_t stride = job.layout->depth;
    float *x = new_floats(t, job.rows * stride, false);
    if (!t->is_timed && !draw(t, 0, 3))
        x[draw_size(t, 0, job.rows * stride - 1, 0)] = draw_bool(t) ? NAN : INFINITY;
    for (size_t row = 0; row < job.rows; row++)
        memset(x + row * stride + depth, 0, (stride - depth) * sizeof *x);
    job.x = (const char *)x;
    job.x_stride = stride * sizeof *x;
    if (t->variant & WIDENS)
        run_widened(t, &job, depth);
    else
        RUN(t, job.rows * job.columns * depth, t->kernels->blocks.gemm_f32(&job));
    expect_product(t, &job, &weights, x, stride);
}

#define CASES_OF(bits)                                                            \
    {"blocks" #bits "_unpack", check_unpacking, (bits) | UNPACKS},                \
        {"blocks" #bits "_gemv_q8", check_product, (bits) | QUANTISES | ONE_ROW}, \
        {"blocks" #bits "_gemm_q8", check_product, (bits) | QUANTISES},           \
        {"blocks" #bits "_gemv_f32", check_product, (bits) | ONE_ROW},            \
        {"blocks" #bits "_gemm_f32", check_product, bits},                        \
    {                                                                             \
        "blocks" #bits "_widen", check_product, (bits) | WIDENS                   \
    }

const kernel_case block_cases[] = {CASES_OF(2), CASES_OF(4), CASES_OF(8), {0}};
