/* Elementwise functions of floats. */
#ifndef FRL_CPU_KERNELS_MAP_FLOAT_H
#define FRL_CPU_KERNELS_MAP_FLOAT_H

#include "backends/cpu/vector/functions.h"
#include "map.h"

/* One row of an operand. One that repeats is read from `spread` at offsets that are masked to 0,
 * which takes neither a branch nor a second copy of the loop. */
typedef struct float_row {
    const char *values;
    size_t mask;
} float_row;

INLINE float_row float_row_of(const char *values, bool repeats, vf32 *spread)
{
    if (!repeats)
        return (float_row){values, SIZE_MAX};
    *spread = splat_f32(*(const float *)values);
    return (float_row){(const char *)spread, 0};
}

INLINE vf32 float_operand(float_row row, size_t at, size_t count)
{
    return load_f32(row.values + (at * 4 & row.mask), count);
}

/* The function, the kernel's name, and its value for x. */
#define UNARY_FUNCTIONS(X)                                                  \
    X(ABS, abs, absolute(x))                                                \
    X(NEG, neg, -x)                                                         \
    X(FLOOR, floor, round_down(x))                                          \
    X(CEIL, ceil, -round_down(-x))                                          \
    X(ROUND, round, round_to_even(x))                                       \
    X(SQUARE, square, (x * x))                                              \
    X(SQRT, sqrt, square_root(x))                                           \
    X(RSQRT, rsqrt, 1 / square_root(x))                                     \
    X(RECIPROCAL, reciprocal, 1 / x)                                        \
    X(EXP, exp, exponential(x))                                             \
    X(LOG, log, logarithm(x))                                               \
    X(SIN, sin, sine(x, false))                                             \
    X(COS, cos, sine(x, true))                                              \
    X(ATAN, atan, arc_tangent(x))                                           \
    X(TANH, tanh, hyperbolic_tangent(x))                                    \
    X(ERF, erf, error_function(x))                                          \
    X(SIGMOID, sigmoid, sigmoid(x))                                         \
    X(SOFTPLUS, softplus, softplus(x))                                      \
    X(SILU, silu, silu(x))                                                  \
    X(GELU, gelu, gelu(x))                                                  \
    X(GELU_TANH, gelu_tanh, gelu_tanh(x))                                   \
    X(HARD_SWISH, hard_swish, hard_swish(x))                                \
    X(HARD_SIGMOID, hard_sigmoid, hard_sigmoid(x, math.alpha, math.beta))   \
    X(LEAKY_RELU, leaky_relu, leak(x, splat_f32(math.alpha)))               \
    X(ELU, elu, select_f32(x < 0, math.alpha * exponential_less_one(x), x)) \
    X(LINEAR, linear, math.alpha *x + math.beta)

#define BINARY_FUNCTIONS(X)                                      \
    X(ADD, add, a + b)                                           \
    X(SUB, sub, a - b)                                           \
    X(MUL, mul, (a * b))                                         \
    X(DIV, div, a / b)                                           \
    X(MIN, min, min_f32(a, b))                                   \
    X(MAX, max, max_f32(a, b))                                   \
    X(SQUARED_DIFFERENCE, squared_difference, (a - b) * (a - b)) \
    X(PRELU, prelu, leak(a, b))

#define DEFINE_UNARY(function, name, value)                                                    \
    DEFINE_MAP(map_##name##_f32, const vf32 x = load_f32(place.a + place.at * 4, place.count); \
               store_f32(place.y + place.at * 4, value, place.count))

/* Of `a` and `b`, and of `c` if there are three operands. */
#define DEFINE_ARITHMETIC(name, operands, value)                                                \
    static void name(const frl_cpu_rows *rows, const frl_cpu_math *math)                        \
    {                                                                                           \
        const frl_cpu_rows job = *rows;                                                         \
        const float least = math->least;                                                        \
        const float most = math->most;                                                          \
        vf32 spread[3];                                                                         \
        for (size_t row = 0; row < job.rows; row++) {                                           \
            const map_place place = map_place_of(&job, row, 0, 0);                              \
            const float_row first = float_row_of(place.a, job.a_repeats, &spread[0]);           \
            const float_row second = float_row_of(place.b, job.b_repeats, &spread[1]);          \
            const float_row last =                                                              \
                (operands) == 3 ? float_row_of(place.c, job.c_repeats, &spread[2]) : second;    \
            EACH_VECTOR(job.columns, at, count, const vf32 a = float_operand(first, at, count); \
                        const vf32 b = float_operand(second, at, count);                        \
                        __attribute__((unused)) const vf32 c = float_operand(last, at, count);  \
                        store_f32(place.y + at * 4, clamp_f32(value, least, most), count));     \
        }                                                                                       \
    }

#define DEFINE_BINARY(function, name, value) DEFINE_ARITHMETIC(map_##name##_f32, 2, value)

UNARY_FUNCTIONS(DEFINE_UNARY)
BINARY_FUNCTIONS(DEFINE_BINARY)
DEFINE_ARITHMETIC(map_mul_add_f32, 3, (a * b) + c)
DEFINE_UNARY(CLAMP, clamp, clamp_f32(x, math.least, math.most))

static void fill_map_float(frl_cpu_kernels *kernels)
{
#define FILL(function, name, value) kernels->function_f32[FRL_FN_##function] = map_##name##_f32;
    UNARY_FUNCTIONS(FILL)
    BINARY_FUNCTIONS(FILL)
#undef FILL
    kernels->clamp_f32 = map_clamp_f32;
    kernels->mul_add_f32 = map_mul_add_f32;
}

#endif
