/* Elementwise functions of floats. */
#ifndef FRL_CPU_KERNELS_MAP_FLOAT_H
#define FRL_CPU_KERNELS_MAP_FLOAT_H

#include "backends/cpu/vector/functions.h"
#include "map.h"

INLINE vf32 float_operand(const char *row, bool repeats, map_place place)
{
    if (__builtin_expect(repeats, 0))
        return splat_f32(*(const float *)row);
    return load_f32(row + place.at * 4, place.count);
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

#define DEFINE_BINARY(function, name, value)                                                    \
    DEFINE_MAP(map_##name##_f32, const vf32 a = float_operand(place.a, place.a_repeats, place); \
               const vf32 b = float_operand(place.b, place.b_repeats, place); store_f32(        \
                   place.y + place.at * 4, clamp_f32(value, math.least, math.most), place.count))

UNARY_FUNCTIONS(DEFINE_UNARY)
BINARY_FUNCTIONS(DEFINE_BINARY)
DEFINE_UNARY(CLAMP, clamp, clamp_f32(x, math.least, math.most))

static void fill_map_float(frl_cpu_kernels *kernels)
{
#define FILL(function, name, value) kernels->function_f32[FRL_FN_##function] = map_##name##_f32;
    UNARY_FUNCTIONS(FILL)
    BINARY_FUNCTIONS(FILL)
#undef FILL
    kernels->clamp_f32 = map_clamp_f32;
}

#endif
