/* Matrix products, with their packing and staging. */
#include "backends/cpu/product/format.h"
#include "numerics/elements.h"
#include "sums.h"

/* Any other variant of a product is the vectors of its one panel. */
enum {
    GEMV = 0,
    PAIRED = -1,
};

static bool lacks(const trial *t, frl_cpu_format_id format)
{
    const frl_cpu_gemms *gemms = &t->kernels->gemms[format];
    if (t->variant == PAIRED)
        return !gemms->gemm_paired;
    return t->variant == GEMV ? !gemms->gemv : (size_t)t->variant > gemms->panel_vectors;
}

static size_t widest_panel(const trial *t, frl_cpu_format_id format)
{
    return t->kernels->gemms[format].panel_vectors * t->kernels->lanes;
}

/* Rows of `segments` pieces, `pitch` elements apart. */
typedef struct product_shape {
    size_t rows, columns, segments, length, pitch, y_pitch;
} product_shape;

static product_shape draw_product(trial *t, size_t vectors, size_t longest)
{
    const size_t lanes = t->kernels->lanes;
    product_shape shape = {
        .rows = draw_size(t, 1, 20, 48),
        .columns = (vectors - 1) * lanes + draw_size(t, 1, lanes, lanes),
        .segments = draw_size(t, 1, 3, 1),
        .length = draw_size(t, 1, longest, 96),
    };
    shape.pitch = shape.length + draw_size(t, 0, 2, 0);
    shape.y_pitch = shape.columns + draw_size(t, 0, 2, 0);
    return shape;
}

static void pack_panels(const trial *t, const frl_cpu_matrix *matrix,
                        const frl_cpu_columns *columns, size_t count, char *panel)
{
    const frl_cpu_split panels = {count, widest_panel(t, matrix->format)};
    for (size_t i = 0; i < frl_cpu_span_count(panels); i++)
        frl_cpu_pack_panel(t->kernels, matrix, columns, frl_cpu_span_of(panels, i),
                           panel + i * frl_cpu_panel_bytes(t->kernels, matrix, panels.size));
}

static frl_cpu_gemm prepare_gemm(trial *t, product_shape shape, size_t element_bytes,
                                 frl_cpu_matrix *matrix, const frl_cpu_columns *columns)
{
    const bool by_rows = draw_bool(t);
    matrix->segments = shape.segments;
    matrix->segment_length = shape.length;
    matrix->column_step = by_rows ? 1 : shape.segments * shape.length;
    matrix->depth_step = by_rows ? shape.columns : 1;
    void *panel = new_output(t, frl_cpu_panel_bytes(t->kernels, matrix, shape.columns));
    pack_panels(t, matrix, columns, shape.columns, panel);
    size_t *rows = new_output(t, shape.rows * sizeof *rows);
    size_t *segments = new_output(t, shape.segments * sizeof *segments);
    for (size_t r = 0; r < shape.rows; r++)
        rows[r] = r * shape.segments * shape.pitch * element_bytes;
    for (size_t s = 0; s < shape.segments; s++)
        segments[s] = s * shape.pitch * element_bytes;
    const frl_cpu_patches patches = {NULL, rows, segments, shape.segments,
                                     shape.length * element_bytes};
    return (frl_cpu_gemm){shape.rows, shape.columns, patches, panel};
}

static size_t input_index(product_shape shape, size_t row, size_t k)
{
    return (row * shape.segments + k / shape.length) * shape.pitch + k % shape.length;
}

/* In quarters, any 64 products have a sum that float16 holds exactly. */
static float *new_factors(trial *t, size_t count, bool in_quarters)
{
    float *factors = new_floats(t, count, false);
    const bool is_positive = draw_bool(t);
    for (size_t i = 0; i < count && in_quarters; i++)
        factors[i] = is_positive ? ceilf(3 + factors[i]) / 4 : roundf(4 * factors[i]) / 4;
    return factors;
}

static const void *pack_fp16(trial *t, product_shape shape, const float *x, size_t count)
{
    void *packed = new_output(t, count * 2);
    t->kernels->gemms[FRL_CPU_FLOAT16].pack_input(
        &(frl_cpu_rows){shape.rows * shape.segments, shape.length * 4, x, NULL, packed,
                        shape.pitch * 4, 0, shape.pitch * 2},
        0);
    return packed;
}

/* Returns the bytes, and makes `weights` their real values. */
static const int8_t *draw_hybrid(trial *t, frl_cpu_matrix matrix, size_t columns, float *weights,
                                 float *scales)
{
    const size_t depth = matrix.segments * matrix.segment_length;
    const int8_t *bytes = (const int8_t *)new_bytes(t, depth * columns);
    for (size_t column = 0; column < columns; column++) {
        scales[column] = draw_float(t, 0.001F, 0.008F);
        for (size_t k = 0; k < depth; k++) {
            const size_t index = column * matrix.column_step + k * matrix.depth_step;
            weights[index] = (float)bytes[index] * scales[column];
        }
    }
    return bytes;
}

/* Likewise for 16-bit floats, some of which are subnormal or infinite. */
static const void *draw_halves(trial *t, frl_type type, size_t count, float *weights)
{
    void *halves = new_output(t, count * 2);
    const size_t infinite = draw_size(t, 0, 4 * count, count);
    const float scale = draw_size(t, 0, 3, 1) ? 1 : 0x1p-15F;
    for (size_t i = 0; i < count; i++) {
        frl_store_float(halves, type, i, i == infinite ? -INFINITY : weights[i] * scale);
        weights[i] = (float)frl_load_float(halves, type, i);
    }
    return halves;
}

/* A narrow format takes one segment, and half the time few enough rows for its own kernel. */
static product_shape draw_product_for(trial *t, frl_cpu_format_id format, size_t longest)
{
    if (t->variant == GEMV || t->variant == PAIRED) {
        const size_t vectors = draw_size(t, 1, 11, 8) * t->kernels->gemms[format].panel_vectors;
        product_shape shape = draw_product(t, vectors, longest);
        shape.segments = 1;
        if (t->variant == GEMV)
            shape.rows = 1;
        else
            shape.pitch = shape.length = frl_round_up(shape.length, FRL_CPU_PAIRED_STEP);
        return shape;
    }
    product_shape shape = draw_product(t, (size_t)t->variant, longest);
    if (format == FRL_CPU_FEW_COLUMNS)
        shape.columns =
            draw_size(t, 1, FRL_MIN(t->kernels->lanes / 2, FRL_CPU_MOST_FEW_COLUMNS), 2);
    if (!t->kernels->gemms[format].widen_panel)
        return shape;
    shape.segments = 1;
    if (t->is_timed || draw_bool(t))
        shape.rows = draw_size(t, 1, FRL_CPU_MOST_SKINNY_ROWS, 1);
    return shape;
}

/* Widens the job's panel if its rows call for that. */
static frl_cpu_gemm_fn *kernel_for(trial *t, frl_cpu_matrix matrix, frl_cpu_gemm *job)
{
    const frl_cpu_gemms *gemms = &t->kernels->gemms[matrix.format];
    if (t->variant == GEMV)
        return gemms->gemv;
    if (gemms->widen_panel && job->rows > FRL_CPU_MOST_SKINNY_ROWS) {
        matrix.format = frl_cpu_format_of(&matrix)->wide;
        void *wide = new_output(t, frl_cpu_panel_bytes(t->kernels, &matrix, job->columns));
        gemms->widen_panel(job->panel, (size_t)t->variant, frl_divide_up(job->x.segment_bytes, 4),
                           wide);
        job->panel = wide;
    }
    return t->kernels->gemms[matrix.format].microkernels[t->variant - 1];
}

static void check_float_gemm(trial *t, frl_cpu_format_id format)
{
    const bool is_fp16 = format == FRL_CPU_FLOAT16;
    const bool is_hybrid = format == FRL_CPU_HYBRID;
    if (lacks(t, format))
        return;
    const product_shape shape = draw_product_for(t, format, is_fp16 ? 300 : 70);
    const size_t depth = shape.segments * shape.length;
    const size_t outputs = span_of(shape.rows, shape.columns, shape.y_pitch);
    const size_t inputs = input_index(shape, shape.rows - 1, depth - 1) + 1;
    const float *x = new_factors(t, inputs, is_fp16);
    float *weights = new_factors(t, depth * shape.columns, is_fp16);
    float *bias = new_floats(t, shape.columns, true);
    frl_cpu_matrix matrix = {weights, FRL_CPU_F32, .format = format};
    if (format == FRL_CPU_FLOAT16_WEIGHTS || format == FRL_CPU_BFLOAT16_WEIGHTS)
        matrix.data = draw_halves(t, format == FRL_CPU_FLOAT16_WEIGHTS ? FRL_FLOAT16 : FRL_BFLOAT16,
                                  depth * shape.columns, weights);
    frl_cpu_gemm job =
        prepare_gemm(t, shape, is_fp16 ? 2 : 4, &matrix, &(frl_cpu_columns){(int32_t *)bias, bias});
    if (is_hybrid) {
        const frl_cpu_columns columns = {(int32_t *)bias, new_output(t, shape.columns * 4)};
        matrix.data = draw_hybrid(t, matrix, shape.columns, weights, columns.scales);
        frl_cpu_pack_panel(t->kernels, &matrix, &columns, (frl_cpu_span){0, shape.columns},
                           (void *)job.panel);
    }
    job.x.base = is_fp16 ? pack_fp16(t, shape, x, inputs) : x;
    job.result = (frl_cpu_result){new_output(t, outputs * 4), shape.y_pitch * 4};
    draw_activation(t, &job.result, shape.columns);
    const float *addend = !t->is_timed && draw_bool(t) ? new_floats(t, outputs, false) : NULL;
    job.result.addend = addend;
    job.result.addend_stride = job.result.stride;
    float *expected = new_output(t, outputs * 4);
    for (size_t i = 0; i < shape.rows * shape.columns; i++) {
        const size_t row = i / shape.columns;
        const size_t column = i % shape.columns;
        double sum = bias[column];
        for (size_t k = 0; k < depth; k++)
            sum += (double)x[input_index(shape, row, k)] *
                   weights[column * matrix.column_step + k * matrix.depth_step];
        const size_t index = row * shape.y_pitch + column;
        expected[index] = activated(&job.result, sum + (addend ? addend[index] : 0), column);
    }
    frl_cpu_gemm_fn *kernel = kernel_for(t, matrix, &job);
    RUN(t, shape.rows * shape.columns * depth, kernel(&job));
    expect_floats(t, expected, job.result.y, outputs, 1e-5, 4);
}

static void check_gemm_few_columns(trial *t)
{
    check_float_gemm(t, FRL_CPU_FEW_COLUMNS);
}

static void check_gemm_f32(trial *t)
{
    check_float_gemm(t, FRL_CPU_FLOAT32);
}

static void check_gemm_f16(trial *t)
{
    check_float_gemm(t, FRL_CPU_FLOAT16);
}

static void check_gemm_f16_weights(trial *t)
{
    check_float_gemm(t, FRL_CPU_FLOAT16_WEIGHTS);
}

static void check_gemm_bf16_weights(trial *t)
{
    check_float_gemm(t, FRL_CPU_BFLOAT16_WEIGHTS);
}

static void check_gemm_hybrid(trial *t)
{
    check_float_gemm(t, FRL_CPU_HYBRID);
}

/* Weights on either side of where a sum of four could overflow 16 bits. */
static void shrink_weights(trial *t, frl_cpu_matrix matrix, size_t count, const int32_t *zeros,
                           uint8_t *weights)
{
    const int32_t flip = matrix.element == FRL_CPU_I8 ? 128 : 0;
    const int64_t most = (int64_t)draw_size(t, 28, 42, 30);
    const int64_t least = draw_bool(t) ? -most : most - 12;
    for (size_t column = 0; column < count; column++) {
        const int64_t sign = draw_bool(t) ? 1 : -1;
        for (size_t k = 0; k < matrix.segment_length; k++) {
            const int64_t weight =
                zeros[column] + sign * (draw(t, 0, 999) ? draw(t, least, most) : 128);
            weights[column * matrix.column_step + k * matrix.depth_step] =
                (uint8_t)frl_clamp(weight, -flip, UINT8_MAX - flip);
        }
    }
}

static void run_paired(trial *t, frl_cpu_matrix matrix, const frl_cpu_gemm *job)
{
    const frl_cpu_gemms *gemms = &t->kernels->gemms[matrix.format];
    matrix.format = FRL_CPU_INT8;
    const size_t bytes =
        2 * frl_cpu_panel_bytes(t->kernels, &matrix, widest_panel(t, matrix.format));
    char *scratch = new_output(t, bytes);
    char *inputs = new_output(t, job->rows * matrix.segment_length);
    gemms->pair_inputs(&job->x, job->rows, inputs);
    RUN(t, job->rows * job->columns * matrix.segment_length,
        gemms->gemm_paired(job, inputs, scratch));
}

/* Half of them at the bounds, where sums are likeliest to saturate. */
static void keep_to_7_bits(trial *t, uint8_t *weights, size_t count, int32_t flip)
{
    for (size_t i = 0; i < count; i++) {
        const int64_t any = draw(t, -2 * FRL_CPU_MOST_7_BIT, 2 * FRL_CPU_MOST_7_BIT);
        weights[i] =
            (uint8_t)(128 - flip + frl_clamp(any, -FRL_CPU_MOST_7_BIT, FRL_CPU_MOST_7_BIT));
    }
}

static void check_integer_gemm(trial *t, frl_cpu_format_id format, bool is_7_bit)
{
    const frl_cpu_kernels *kernels = t->kernels;
    const frl_cpu_gemms *gemms = &kernels->gemms[format];
    if (lacks(t, format))
        return;
    const product_shape shape = draw_product_for(t, format, 150);
    const size_t depth = shape.segments * shape.length;
    const size_t inputs = input_index(shape, shape.rows - 1, depth - 1) + 1;
    const size_t packed_bytes = 4 / kernels->dot_depth;
    const frl_cpu_source source = draw_source(t);
    const int32_t flip = draw_source(t).flip;
    const bool has_zeros = draw_bool(t);
    const uint8_t *x = new_bytes(t, inputs);
    uint8_t *weights = new_bytes(t, depth * shape.columns);
    if (is_7_bit)
        keep_to_7_bits(t, weights, depth * shape.columns, flip);
    const frl_cpu_columns columns = draw_columns(t, shape.columns, flip, has_zeros);
    frl_cpu_matrix matrix = {weights, flip ? FRL_CPU_I8 : FRL_CPU_U8, .input_zero = source.zero,
                             .format = format};
    frl_cpu_gemm job = prepare_gemm(t, shape, packed_bytes, &matrix, &columns);
    if (t->variant == PAIRED) {
        shrink_weights(t, matrix, shape.columns, columns.zeros, weights);
        pack_panels(t, &matrix, &columns, shape.columns, (char *)job.panel);
    }
    void *packed = new_output(t, inputs * packed_bytes + FRL_CPU_PACKING_SLACK);
    gemms->pack_input(&(frl_cpu_rows){shape.rows * shape.segments, shape.length, x, NULL, packed,
                                      shape.pitch, 0, shape.pitch * packed_bytes},
                      (uint8_t)source.flip);
    job.x.base = packed;
    if (has_zeros && kernels->dot_depth == 4) {
        int32_t *sums = new_output(t, shape.rows * sizeof *sums);
        kernels->sum_rows_q8(&job.x, shape.rows, sums);
        job.row_sums = sums;
    }
    job.result = (frl_cpu_result){.range = draw_range(t), .keep_sums = draw_bool(t)};
    const size_t size = job.result.keep_sums ? 4 : 1;
    const size_t bytes = span_of(shape.rows, shape.columns, shape.y_pitch) * size;
    job.result.y = new_output(t, bytes);
    job.result.stride = shape.y_pitch * size;
    void *expected = new_output(t, bytes);
    for (size_t i = 0; i < shape.rows * shape.columns; i++) {
        const size_t row = i / shape.columns;
        const size_t column = i % shape.columns;
        int32_t sum = columns.bias[column];
        for (size_t k = 0; k < depth; k++) {
            const uint8_t weight = weights[column * matrix.column_step + k * matrix.depth_step];
            sum += ((x[input_index(shape, row, k)] ^ source.flip) - source.zero) *
                   (byte_value(weight, flip) - columns.zeros[column]);
        }
        put_sum(&job.result, expected, row * shape.y_pitch + column, sum, columns.scales[column]);
    }
    if (t->variant == PAIRED) {
        run_paired(t, matrix, &job);
    } else {
        frl_cpu_gemm_fn *kernel = kernel_for(t, matrix, &job);
        RUN(t, shape.rows * shape.columns * depth, kernel(&job));
    }
    expect_bytes(t, expected, job.result.y, bytes);
}

static void check_gemm_q8(trial *t)
{
    check_integer_gemm(t, FRL_CPU_INT8, false);
}

static void check_gemm_q8_bytes(trial *t)
{
    check_integer_gemm(t, FRL_CPU_INT8_BYTES, false);
}

static void check_gemm_7_bit(trial *t)
{
    const frl_cpu_kernels *level = t->kernels;
    if (!level->fill_7_bit)
        return;
    frl_cpu_kernels kernels = *level;
    level->fill_7_bit(&kernels);
    t->kernels = &kernels;
    check_integer_gemm(t, FRL_CPU_INT8, true);
    t->kernels = level;
}

static void check_rescale_sums(trial *t)
{
    frl_cpu_sums job = {draw_size(t, 1, 9, 48), draw_size(t, 1, 40, 64),
                        .rounding = (frl_rounding)t->variant, .range = draw_range(t)};
    const frl_cpu_columns columns = draw_columns(t, job.columns, 0, false);
    int32_t *x = new_output(t, job.rows * job.columns * sizeof *x);
    job.x = x;
    job.x_stride = job.columns * sizeof *x;
    job.y_stride = job.columns + draw_size(t, 0, 2, 0);
    const size_t bytes = span_of(job.rows, job.columns, job.y_stride);
    job.y = new_output(t, bytes);
    job.scales = columns.scales;
    job.multipliers = columns.multipliers;
    job.shifts = columns.shifts;
    uint8_t *expected = new_output(t, bytes);
    for (size_t column = 0; column < job.columns; column++) {
        const frl_cpu_scale by = draw_scale(t, -29, draw_bool(t) ? 31 : 8);
        frl_cpu_columns_set_scale(columns, column, by);
        for (size_t row = 0; row < job.rows; row++) {
            const int64_t most =
                draw_bool(t) ? INT32_MAX : (int64_t)fmin(2 + 200 / by.scale, INT32_MAX);
            const int32_t sum = x[row * job.columns + column] = (int32_t)draw(t, -most, most);
            expected[row * job.y_stride + column] = rescaled(sum, by, job.rounding, job.range);
        }
    }
    RUN(t, job.rows * job.columns, t->kernels->rescale_sums(&job));
    expect_bytes(t, expected, job.y, bytes);
}

#define GEMM(type, vectors)                                    \
    {                                                          \
        "gemm_" #type "_" #vectors, check_gemm_##type, vectors \
    }
#define GEMMS_OF(type) GEMM(type, 1), GEMM(type, 2), GEMM(type, 3), GEMM(type, 4)

const kernel_case product_cases[] = {
    {"gemv_f32", check_gemm_f32, GEMV},
    {"gemv_f16_weights", check_gemm_f16_weights, GEMV},
    {"gemv_bf16_weights", check_gemm_bf16_weights, GEMV},
    {"gemm_q8_paired", check_gemm_q8_bytes, PAIRED},
    {"gemv_q8", check_gemm_q8, GEMV},
    {"gemv_q8_bytes", check_gemm_q8_bytes, GEMV},
    GEMMS_OF(f32),
    GEMMS_OF(f16),
    GEMMS_OF(f16_weights),
    GEMMS_OF(bf16_weights),
    GEMMS_OF(hybrid),
    GEMMS_OF(q8),
    GEMMS_OF(q8_bytes),
    GEMM(7_bit, 1),
    GEMM(7_bit, 2),
    {"rescale_sums_float", check_rescale_sums, FRL_ROUNDING_FLOAT},
    {"rescale_sums_single", check_rescale_sums, FRL_ROUNDING_SINGLE},
    {"rescale_sums_double", check_rescale_sums, FRL_ROUNDING_DOUBLE},
    {"gemm_few_columns", check_gemm_few_columns, 1},
    {NULL},
};
