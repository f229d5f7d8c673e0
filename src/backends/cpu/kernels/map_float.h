/* Elementwise functions of floats. */
#ifndef FRL_CPU_KERNELS_MAP_FLOAT_H
#define FRL_CPU_KERNELS_MAP_FLOAT_H

#include "backends/cpu/vector/functions.h"
#include "map.h"

enum {
    MAPPED_AT_ONCE = 4
};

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
    UNROLL
    for (size_t v = 0; v < MAPPED_AT_ONCE; v++)
        spread[v] = splat_f32(*(const float *)values);
    return (float_row){(const char *)spread, 0};
}

INLINE vf32 float_operand(float_row row, size_t at, size_t vector, size_t count)
{
    return load_f32(row.values + (at * 4 & row.mask) + vector * VECTOR_BYTES, count);
}

typedef vf32 arithmetic_fn(vf32 a, vf32 b, vf32 c);

INLINE void map_arithmetic(const frl_cpu_rows *rows, const frl_cpu_math *math, size_t operands,
                           arithmetic_fn *function)
{
    const frl_cpu_rows job = *rows;
    const float least = math->least;
    const float most = math->most;
    const size_t width = (size_t)MAPPED_AT_ONCE * LANES;
    const size_t whole = job.columns - job.columns % width;
    vf32 spread[3][MAPPED_AT_ONCE];
    for (size_t row = 0; row < job.rows; row++) {
        const map_place place = map_place_of(&job, row, 0, 0);
        const float_row a = float_row_of(place.a, job.a_repeats, spread[0]);
        const float_row b = float_row_of(place.b, job.b_repeats, spread[1]);
        const float_row c = operands == 3 ? float_row_of(place.c, job.c_repeats, spread[2]) : b;
#define MAP_VECTOR(at, v, count)                                                                 \
    store_f32(place.y + (at)*4 + (v)*VECTOR_BYTES,                                               \
              clamp_f32(function(float_operand(a, at, v, count), float_operand(b, at, v, count), \
                                 float_operand(c, at, v, count)),                                \
                        least, most),                                                            \
              count)
        for (size_t at = 0; at < whole; at += width) {
            UNROLL
            for (size_t v = 0; v < MAPPED_AT_ONCE; v++)
                MAP_VECTOR(at, v, LANES);
        }
        EACH_VECTOR(job.columns - whole, at, count, MAP_VECTOR(whole + at, 0, count));
#undef MAP_VECTOR
    }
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
    X(ASIN, asin, arc_tangent(x / square_root((1 - x) * (1 + x))))          \
    X(ACOS, acos, 2 * arc_tangent(square_root((1 - x) / (1 + x))))          \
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

#define DEFINE_ARITHMETIC(name, operands, value)                         \
    INLINE vf32 name##_vector(vf32 a, vf32 b, vf32 c)                    \
    {                                                                    \
        return value;                                                    \
    }                                                                    \
    static void name(const frl_cpu_rows *rows, const frl_cpu_math *math) \
    {                                                                    \
        map_arithmetic(rows, math, operands, name##_vector);             \
    }

#define DEFINE_BINARY(function, name, value) DEFINE_ARITHMETIC(map_##name##_f32, 2, value)

UNARY_FUNCTIONS(DEFINE_UNARY)
BINARY_FUNCTIONS(DEFINE_BINARY)
DEFINE_ARITHMETIC(map_mul_add_f32, 3, (a * b) + c)
DEFINE_UNARY(CLAMP, clamp, clamp_f32(x, math.least, math.most))

/* Of whole tiles, each of two vectors and the two that lie `apart` from them. Stops at a tile that
 * needs the tail's formula. Returns how many it did. */
INLINE size_t map_gelu_tiles(const char *x, char *y, size_t x_apart, size_t y_apart, size_t step,
                             size_t count)
{
    for (size_t done = 0; done < count; done++, x += step, y += step) {
        vf32 values[GELUS_AT_ONCE];
        vf32 results[GELUS_AT_ONCE];
        vi32 signs = splat_i32(0);
        UNROLL
        for (size_t v = 0; v < GELUS_AT_ONCE; v++) {
            values[v] = load_f32(x + v / 2 * x_apart + v % 2 * VECTOR_BYTES, LANES);
            signs |= (vi32)(values[v] + 6);
        }
        if (__builtin_expect(any_negative((vf32)signs), 0))
            return done;
        near_gelus(GELUS_AT_ONCE, values, results);
        UNROLL
        for (size_t v = 0; v < GELUS_AT_ONCE; v++)
            store_f32(y + v / 2 * y_apart + v % 2 * VECTOR_BYTES, results[v], LANES);
    }
    return count;
}

/* After a product, a row is often two vectors. So a tile is two rows by two vectors, or if there is
 * one row, four vectors of it. */
static void map_gelu_by_tiles(const frl_cpu_rows *rows, const frl_cpu_math *math)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row += 2) {
        const map_place place = map_place_of(&job, row, 0, 0);
        const bool is_pair = row + 1 < job.rows;
        const size_t width = (size_t)(is_pair ? 2 : 4) * LANES;
        for (size_t at = 0; at < job.columns; at += width) {
            const size_t left = job.columns - at;
            const size_t tiles = is_pair ? left / (2 * (size_t)LANES) : left / (4 * (size_t)LANES);
            at +=
                width * map_gelu_tiles(place.a + at * 4, place.y + at * 4,
                                       is_pair ? job.a_stride : 2 * VECTOR_BYTES,
                                       is_pair ? job.y_stride : 2 * VECTOR_BYTES, width * 4, tiles);
            if (at < job.columns)
                map_gelu_f32(&(frl_cpu_rows){1 + is_pair, FRL_MIN(job.columns - at, width),
                                             place.a + at * 4, place.a, place.y + at * 4,
                                             job.a_stride, 0, job.y_stride},
                             math);
        }
    }
}

static void fill_map_float(frl_cpu_kernels *kernels)
{
#define FILL(function, name, value) kernels->function_f32[FRL_FN_##function] = map_##name##_f32;
    UNARY_FUNCTIONS(FILL)
    BINARY_FUNCTIONS(FILL)
#undef FILL
    kernels->function_f32[FRL_FN_GELU] = map_gelu_by_tiles;
    kernels->clamp_f32 = map_clamp_f32;
    kernels->mul_add_f32 = map_mul_add_f32;
}

#endif
