/* Elementwise kernels of floats, and ufuncs. */
#include "harness.h"
#include "numerics/half.h"

enum {
    CLAMP = 0,
};

static double binary_value(int function, double a, double b)
{
    const double values[] = {
        [FRL_FN_ADD] = a + b,
        [FRL_FN_SUB] = a - b,
        [FRL_FN_MUL] = a * b,
        [FRL_FN_DIV] = a / b,
        [FRL_FN_MIN] = isnan(a) || isnan(b) ? NAN : fmin(a, b),
        [FRL_FN_MAX] = isnan(a) || isnan(b) ? NAN : fmax(a, b),
        [FRL_FN_SQUARED_DIFFERENCE] = (a - b) * (a - b),
        [FRL_FN_PRELU] = a < 0 ? a * b : a,
    };
    return values[function];
}

static double unary_value(int function, double x, const frl_cpu_math *math)
{
    const double inner = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
    const double values[] = {
        [CLAMP] = clamped(x, math->least, math->most),
        [FRL_FN_ABS] = fabs(x),
        [FRL_FN_NEG] = -x,
        [FRL_FN_FLOOR] = floor(x),
        [FRL_FN_CEIL] = ceil(x),
        [FRL_FN_ROUND] = nearbyint(x),
        [FRL_FN_SQUARE] = x * x,
        [FRL_FN_SQRT] = sqrt(x),
        [FRL_FN_RSQRT] = 1 / sqrt(x),
        [FRL_FN_RECIPROCAL] = 1 / x,
        [FRL_FN_EXP] = exp(x),
        [FRL_FN_LOG] = log(x),
        [FRL_FN_SIN] = sin(x),
        [FRL_FN_COS] = cos(x),
        [FRL_FN_ASIN] = asin(x),
        [FRL_FN_ACOS] = acos(x),
        [FRL_FN_ATAN] = atan(x),
        [FRL_FN_TANH] = tanh(x),
        [FRL_FN_ERF] = erf(x),
        [FRL_FN_SIGMOID] = 1 / (1 + exp(-x)),
        [FRL_FN_SOFTPLUS] = (x < 0 ? 0 : x) + log1p(exp(-fabs(x))),
        [FRL_FN_SILU] = x / (1 + exp(-x)),
        [FRL_FN_GELU] = x / 2 * erfc(-x * M_SQRT1_2),
        [FRL_FN_GELU_TANH] = x / (1 + exp(-2 * inner)),
        [FRL_FN_HARD_SWISH] = x * clamped(x / 6 + 0.5, 0, 1),
        [FRL_FN_HARD_SIGMOID] = clamped(math->alpha * x + math->beta, 0, 1),
        [FRL_FN_LEAKY_RELU] = x < 0 ? math->alpha * x : x,
        [FRL_FN_ELU] = x < 0 ? math->alpha * expm1(x) : x,
        [FRL_FN_LINEAR] = math->alpha * x + math->beta,
    };
    return values[function];
}

static bool is_binary(int kind)
{
    return kind > CLAMP && kind < FRL_FN_ABS;
}

static float float_result(int kind, const frl_cpu_math *math, const uint8_t *a, const uint8_t *b)
{
    if (is_binary(kind))
        return clamped(binary_value(kind, *(const float *)a, *(const float *)b), math->least,
                       math->most);
    return (float)unary_value(kind, *(const float *)a, math);
}

/* Of any exponent, or where the functions' tails end. */
static float *new_arguments(trial *t, size_t count)
{
    float *values = new_floats(t, count, true);
    for (size_t i = 0; i < count && !t->is_timed; i++) {
        const int64_t kind = draw(t, 0, 5);
        if (kind == 0)
            values[i] = ldexpf(draw_float(t, -1, 1), (int)draw(t, -148, 128));
        else if (kind < 3)
            values[i] = draw_float(t, -1, 1) * (kind == 1 ? 16.F : 120.F);
    }
    return values;
}

static const uint8_t *draw_operand(trial *t, const frl_cpu_rows *rows, bool repeats, size_t *stride)
{
    const size_t columns = repeats ? 1 : rows->columns;
    const size_t pitch = draw_size(t, 0, 3, 1) ? columns + draw_size(t, 0, 2, 0) : 0;
    const size_t count = span_of(rows->rows, columns, pitch);
    *stride = pitch * sizeof(float);
    return (uint8_t *)(is_binary(t->variant) ? without_flushed(new_floats(t, count, true), count)
                                             : new_arguments(t, count));
}

static bool is_gelu(int kind)
{
    return kind == FRL_FN_GELU || kind == FRL_FN_GELU_TANH;
}

/* What lies near a zero of the first two comes from terms that cancel. A GELU's tail magnifies its
 * roundings, and has a check of its own. */
static double floor_of(int kind)
{
    return kind == FRL_FN_LINEAR || kind == FRL_FN_HARD_SIGMOID || is_gelu(kind) ? 1 : 1e-30;
}

static void check_map(trial *t)
{
    const int kind = t->variant;
    frl_cpu_math math = {.alpha = draw_float(t, 0.1F, 1), .beta = draw_float(t, 0, 1)};
    draw_bounds(t, &math.least, &math.most);
    frl_cpu_rows rows = {draw_size(t, 1, 3, 32), draw_size(t, 1, 90, 64)};
    rows.a_repeats = is_binary(kind) && !draw_size(t, 0, 3, 1);
    rows.b_repeats = is_binary(kind) && !draw_size(t, 0, 3, 1);
    const uint8_t *a = rows.a = draw_operand(t, &rows, rows.a_repeats, &rows.a_stride);
    const uint8_t *b = rows.b = draw_operand(t, &rows, rows.b_repeats, &rows.b_stride);
    const size_t pitch = rows.columns + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(rows.rows, rows.columns, pitch);
    rows.y = new_output(t, outputs * 4);
    rows.y_stride = pitch * 4;
    float *expected = new_output(t, outputs * 4);
    for (size_t row = 0; row < rows.rows; row++) {
        for (size_t column = 0; column < rows.columns; column++) {
            const uint8_t *x = a + row * rows.a_stride + (rows.a_repeats ? 0 : column * 4);
            const uint8_t *y = b + row * rows.b_stride + (rows.b_repeats ? 0 : column * 4);
            expected[row * pitch + column] = float_result(kind, &math, x, y);
        }
    }
    frl_cpu_map_fn *kernel = kind == CLAMP ? t->kernels->clamp_f32 : t->kernels->function_f32[kind];
    RUN(t, rows.rows * rows.columns, kernel(&rows, &math));
    expect_floats(t, expected, rows.y, outputs, 2e-6, floor_of(kind));
    if (is_gelu(kind))
        expect_floats(t, expected, rows.y, outputs, 5e-6, 1e-30);
}

static void check_mul_add(trial *t)
{
    frl_cpu_math math = {0};
    draw_bounds(t, &math.least, &math.most);
    frl_cpu_rows rows = {draw_size(t, 1, 3, 32), draw_size(t, 1, 90, 64), .a_repeats = draw_bool(t),
                         .b_repeats = draw_bool(t), .c_repeats = draw_bool(t)};
    const uint8_t *a = rows.a = draw_operand(t, &rows, rows.a_repeats, &rows.a_stride);
    const uint8_t *b = rows.b = draw_operand(t, &rows, rows.b_repeats, &rows.b_stride);
    const uint8_t *c = rows.c = draw_operand(t, &rows, rows.c_repeats, &rows.c_stride);
    const size_t outputs = rows.rows * rows.columns;
    rows.y = new_output(t, outputs * 4);
    rows.y_stride = rows.columns * 4;
    float *expected = new_output(t, outputs * 4);
    for (size_t i = 0; i < outputs; i++) {
        const size_t row = i / rows.columns;
        const size_t column = i % rows.columns;
        const float product = ((const float *)(a + row * rows.a_stride))[column * !rows.a_repeats] *
                              ((const float *)(b + row * rows.b_stride))[column * !rows.b_repeats];
        const float addend = ((const float *)(c + row * rows.c_stride))[column * !rows.c_repeats];
        expected[i] = clamped(product + addend, math.least, math.most);
    }
    RUN(t, outputs, t->kernels->mul_add_f32(&rows, &math));
    expect_floats(t, expected, rows.y, outputs, 1e-7, 1e-30);
}

static const void *draw_elements(trial *t, frl_type type, size_t count)
{
    if (type == FRL_FLOAT32)
        return new_floats(t, count, true);
    uint8_t *bytes = new_bytes(t, count * frl_type_size(type));
    for (size_t i = 0; type == FRL_BOOL && i < count; i++)
        bytes[i] *= draw_bool(t);
    return bytes;
}

/* Against the portable level, one element at a time, which no compiler vectorises. The Python tests
 * hold the expressions themselves to `ref`. */
static void check_ufuncs(trial *t)
{
    frl_cpu_kernels portable;
    frl_cpu_fill_kernels(&portable, 0);
    size_t listed = 0;
    while (portable.ufuncs[listed].run)
        listed++;
    const size_t index = (size_t)draw(t, 0, (int64_t)listed - 1);
    const frl_cpu_ufunc *plain = &portable.ufuncs[index];
    const size_t count = draw_size(t, 1, 200, 1024);
    const size_t y_size = frl_type_size(plain->to);
    frl_cpu_ufunc_job job = {.y = new_output(t, count * y_size), .count = count};
    frl_type types[] = {plain->op == FRL_OP_SELECT ? FRL_BOOL : plain->from, plain->from,
                        plain->from};
    for (size_t i = 0; i < FRL_CPU_UFUNC_OPERANDS; i++) {
        job.x[i] = draw_elements(t, types[i], count);
        job.steps[i] = FRL_CPU_UFUNC_CHUNK;
    }
    char *expected = new_output(t, count * y_size);
    for (size_t at = 0; at < count; at++) {
        frl_cpu_ufunc_job one = {.y = expected + at * y_size, .count = 1};
        for (size_t i = 0; i < FRL_CPU_UFUNC_OPERANDS; i++)
            one.x[i] = (const char *)job.x[i] + at * frl_type_size(types[i]);
        plain->run(&one);
    }
    RUN(t, count, t->kernels->ufuncs[index].run(&job));
    for (size_t at = 0; plain->to == FRL_FLOAT16 && at < count; at++)
        if (isnan(frl_half_to_float(((uint16_t *)job.y)[at]))) /* whatever its payload */
            ((uint16_t *)job.y)[at] &= 0xfe00;
    if (plain->to == FRL_FLOAT32)
        expect_floats(t, (const float *)expected, job.y, count, 0, 1e-37);
    else
        expect_bytes(t, expected, job.y, count * y_size);
}

const kernel_case map_cases[] = {
    {"add_f32", check_map, FRL_FN_ADD},
    {"sub_f32", check_map, FRL_FN_SUB},
    {"mul_f32", check_map, FRL_FN_MUL},
    {"div_f32", check_map, FRL_FN_DIV},
    {"min_f32", check_map, FRL_FN_MIN},
    {"max_f32", check_map, FRL_FN_MAX},
    {"squared_difference_f32", check_map, FRL_FN_SQUARED_DIFFERENCE},
    {"prelu_f32", check_map, FRL_FN_PRELU},
    {"abs_f32", check_map, FRL_FN_ABS},
    {"neg_f32", check_map, FRL_FN_NEG},
    {"floor_f32", check_map, FRL_FN_FLOOR},
    {"ceil_f32", check_map, FRL_FN_CEIL},
    {"round_f32", check_map, FRL_FN_ROUND},
    {"square_f32", check_map, FRL_FN_SQUARE},
    {"sqrt_f32", check_map, FRL_FN_SQRT},
    {"rsqrt_f32", check_map, FRL_FN_RSQRT},
    {"reciprocal_f32", check_map, FRL_FN_RECIPROCAL},
    {"exp_f32", check_map, FRL_FN_EXP},
    {"log_f32", check_map, FRL_FN_LOG},
    {"sin_f32", check_map, FRL_FN_SIN},
    {"cos_f32", check_map, FRL_FN_COS},
    {"asin_f32", check_map, FRL_FN_ASIN},
    {"acos_f32", check_map, FRL_FN_ACOS},
    {"atan_f32", check_map, FRL_FN_ATAN},
    {"tanh_f32", check_map, FRL_FN_TANH},
    {"erf_f32", check_map, FRL_FN_ERF},
    {"sigmoid_f32", check_map, FRL_FN_SIGMOID},
    {"softplus_f32", check_map, FRL_FN_SOFTPLUS},
    {"silu_f32", check_map, FRL_FN_SILU},
    {"gelu_f32", check_map, FRL_FN_GELU},
    {"gelu_tanh_f32", check_map, FRL_FN_GELU_TANH},
    {"hard_swish_f32", check_map, FRL_FN_HARD_SWISH},
    {"hard_sigmoid_f32", check_map, FRL_FN_HARD_SIGMOID},
    {"leaky_relu_f32", check_map, FRL_FN_LEAKY_RELU},
    {"elu_f32", check_map, FRL_FN_ELU},
    {"linear_f32", check_map, FRL_FN_LINEAR},
    {"clamp_f32", check_map, CLAMP},
    {"mul_add_f32", check_mul_add, FRL_FN_ADD},
    {"ufuncs", check_ufuncs},
    {NULL},
};
