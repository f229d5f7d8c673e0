/* The ufuncs that each level compiles for its own vector instructions. */
#ifndef FRL_CPU_KERNELS_UFUNCS_H
#define FRL_CPU_KERNELS_UFUNCS_H

#include "backends/cpu/vector/common.h"
#include "numerics/half.h"

/* Truncates, saturates, and takes NaN to 0. `most` + 1 is a power of two, and so exact. */
#define SATURATED(type, least, most)                               \
    (a != a                                        ? (type)0       \
     : a >= 2 * (__typeof__(a))(((most) >> 1) + 1) ? (type)(most)  \
     : a <= (__typeof__(a))(least)                 ? (type)(least) \
                                                   : (type)a)

/* A double holds a quotient of int32 closely enough to truncate. Division by 0 gives 0, and that of
 * the least integer by -1 wraps. */
INLINE int32_t quotient_i32(int32_t a, int32_t b)
{
    const int32_t is_special = -((uint32_t)b + 1 <= 1);
    const int32_t quotient = (int32_t)((double)a / ((b & ~is_special) | (1 & is_special)));
    return (int32_t)((uint32_t)quotient * (uint32_t)((b & is_special) | (1 & ~is_special)));
}

// clang-format off
/* The caller swaps the operands for GREATER and GREATER_EQUAL. */
#define COMPARISONS(X, T) \
    X(BINARY, EQUAL, T, BOOL, a == b) \
    X(BINARY, NOT_EQUAL, T, BOOL, a != b) \
    X(BINARY, LESS, T, BOOL, a < b) \
    X(BINARY, LESS_EQUAL, T, BOOL, a <= b)

#define ORDERINGS(X, T) \
    COMPARISONS(X, T) \
    X(BINARY, MIN, T, T, a < b ? a : b) \
    X(BINARY, MAX, T, T, a > b ? a : b)

#define BITWISE(X, T) \
    X(BINARY, AND, T, T, (a & b)) \
    X(BINARY, OR, T, T, a | b) \
    X(BINARY, XOR, T, T, a ^ b)

/* In the unsigned type, so that it wraps. */
#define ARITHMETIC(X, T, U) \
    ORDERINGS(X, T) \
    BITWISE(X, T) \
    X(BINARY, ADD, T, T, (U)a + (U)b) \
    X(BINARY, SUB, T, T, (U)a - (U)b) \
    X(BINARY, MUL, T, T, (U)a * (U)b) \
    X(UNARY, NEG, T, T, -(U)a) \
    X(UNARY, ABS, T, T, a < 0 ? -(U)a : (U)a) \
    X(UNARY, SIGN, T, T, (a > 0) - (a < 0)) \
    X(CLAMP, NONE, T, T, FRL_MIN(FRL_MAX(a, b), c))

#define CASTS_FROM(X, T, value) \
    X(CAST, NONE, T, INT32, value) \
    X(CAST, NONE, T, INT64, value) \
    X(CAST, NONE, T, FLOAT32, value)

#define NARROWING_CASTS(X, T) \
    X(CAST, NONE, T, BOOL, a != 0) \
    X(CAST, NONE, T, UINT8, a) \
    X(CAST, NONE, T, INT8, a) \
    X(CAST, NONE, T, INT16, a)

#define VECTOR_UFUNCS(X) \
    COMPARISONS(X, FLOAT32) \
    ORDERINGS(X, UINT8) \
    ORDERINGS(X, INT8) \
    ORDERINGS(X, INT16) \
    BITWISE(X, UINT8) \
    ARITHMETIC(X, INT32, uint32_t) \
    ARITHMETIC(X, INT64, uint64_t) \
    X(BINARY, DIV, INT32, INT32, quotient_i32(a, b)) \
    X(CLAMP, NONE, UINT8, UINT8, FRL_MIN(FRL_MAX(a, b), c)) \
    X(CLAMP, NONE, INT8, INT8, FRL_MIN(FRL_MAX(a, b), c)) \
    X(CLAMP, NONE, INT16, INT16, FRL_MIN(FRL_MAX(a, b), c)) \
    X(BINARY, AND, BOOL, BOOL, (a != 0) & (b != 0)) \
    X(BINARY, OR, BOOL, BOOL, (a != 0) | (b != 0)) \
    X(BINARY, XOR, BOOL, BOOL, (a != 0) ^ (b != 0)) \
    X(BINARY, NOT_EQUAL, BOOL, BOOL, (a != 0) ^ (b != 0)) \
    X(BINARY, EQUAL, BOOL, BOOL, (a != 0) ^ (b != 0) ^ 1) \
    X(UNARY, NOT, BOOL, BOOL, a == 0) \
    X(UNARY, IS_NAN, FLOAT32, BOOL, a != a) \
    X(UNARY, SIGN, FLOAT32, FLOAT32, a != a ? a : (float)((a > 0) - (a < 0))) \
    CASTS_FROM(X, BOOL, (a != 0)) \
    X(CAST, NONE, BOOL, UINT8, a != 0) \
    X(CAST, NONE, BOOL, INT8, a != 0) \
    CASTS_FROM(X, INT16, a) \
    X(CAST, NONE, UINT16, FLOAT32, a) \
    X(CAST, NONE, UINT8, BOOL, a != 0) \
    X(CAST, NONE, UINT8, INT32, a) \
    X(CAST, NONE, UINT8, INT64, a) \
    X(CAST, NONE, INT8, INT32, a) \
    NARROWING_CASTS(X, INT32) \
    X(CAST, NONE, INT32, INT64, a) \
    X(CAST, NONE, INT32, FLOAT32, a) \
    NARROWING_CASTS(X, INT64) \
    X(CAST, NONE, INT64, INT32, a) \
    X(CAST, NONE, FLOAT32, BOOL, a != 0) \
    X(CAST, NONE, FLOAT32, INT32, SATURATED(int32_t, INT32_MIN, INT32_MAX)) \
    X(CAST, NONE, FLOAT32, FLOAT64, a) \
    X(CAST, NONE, FLOAT64, FLOAT32, a) \
    X(CAST, NONE, BFLOAT16, FLOAT32, frl_bfloat_to_float(a))

#define SELECTS(X) \
    X(SELECT, NONE, UINT8, UINT8, a ? b : c) \
    X(SELECT, NONE, UINT16, UINT16, a ? b : c) \
    X(SELECT, NONE, UINT32, UINT32, a ? b : c) \
    X(SELECT, NONE, UINT64, UINT64, a ? b : c)
// clang-format on

#define DEFINE_SELECT(op, function, from, to, value) \
    DEFINE_UFUNC_OF(UFUNC_NAME(op, function, from, to), BOOL, from, to, value)

// NOLINTBEGIN(misc-redundant-expression,bugprone-signed-char-misuse,cert-str34-c)
VECTOR_UFUNCS(DEFINE_UFUNC)
SELECTS(DEFINE_SELECT)
// NOLINTEND(misc-redundant-expression,bugprone-signed-char-misuse,cert-str34-c)

/* A cast's operand never repeats, so these have no use for its step. */
static void UFUNC_NAME(CAST, NONE, FLOAT32, FLOAT16)(const frl_cpu_ufunc_job *job)
{
    const float *x = job->x[0];
    uint16_t *y = job->y;
    const size_t count = job->count;
    size_t at = 0;
#if CONVERTS_F16
    for (; at + LANES <= count; at += LANES)
        store_f16(y + at, load_f32(x + at, LANES));
#endif
    for (; at < count; at++)
        y[at] = frl_float_to_half(x[at]);
}

static void UFUNC_NAME(CAST, NONE, FLOAT16, FLOAT32)(const frl_cpu_ufunc_job *job)
{
    const uint16_t *x = job->x[0];
    float *y = job->y;
    const size_t count = job->count;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store_f32(y + at, load_f16(x + at), LANES);
    for (; at < count; at++)
        y[at] = frl_half_to_float(x[at]);
}

static void UFUNC_NAME(CAST, NONE, FLOAT32, BFLOAT16)(const frl_cpu_ufunc_job *job)
{
    const float *x = job->x[0];
    uint16_t *y = job->y;
    const size_t total = job->count;
    EACH_VECTOR(total, at, count, const vi32 bits = load_i32(x + at, count);
                const vi32 rounded = wrapping_add(bits, 0x7fff + (bits >> 16 & 1)); store_i16(
                    y + at, select_i32(is_nan((vf32)bits), bits | 0x400000, rounded) >> 16, count));
}

/* By way of int32 where the values fit, since few levels convert a vector to int64. */
static void UFUNC_NAME(CAST, NONE, FLOAT32, INT64)(const frl_cpu_ufunc_job *job)
{
    const float *x = job->x[0];
    int64_t *y = job->y;
    const size_t count = job->count;
    for (size_t at = 0; at < count; at += LANES) {
        if (at + LANES <= count && !any_lane(~(absolute(load_f32(x + at, LANES)) < 0x1p31F))) {
            const vi32 whole = truncate_to_i32(load_f32(x + at, LANES));
            UNROLL
            for (size_t i = 0; i < LANES; i++)
                y[at + i] = whole[i];
            continue;
        }
        for (size_t i = at; i < FRL_MIN(at + LANES, count); i++) {
            const float a = x[i];
            y[i] = SATURATED(int64_t, INT64_MIN, INT64_MAX); // NOLINT(misc-redundant-expression)
        }
    }
}

/* Likewise from it. */
static void UFUNC_NAME(CAST, NONE, INT64, FLOAT32)(const frl_cpu_ufunc_job *job)
{
    const int64_t *x = job->x[0];
    float *y = job->y;
    size_t left = job->count;
    for (; left >= FRL_CPU_UFUNC_CHUNK;
         left -= FRL_CPU_UFUNC_CHUNK, x += FRL_CPU_UFUNC_CHUNK, y += FRL_CPU_UFUNC_CHUNK) {
        uint64_t bits = 0;
        UFUNC_INDEPENDENT
        for (size_t i = 0; i < FRL_CPU_UFUNC_CHUNK; i++) {
            bits |= (uint64_t)x[i] + 0x80000000U;
            y[i] = (float)(int32_t)x[i];
        }
        if (bits >> 32)
            break;
    }
    for (size_t i = 0; i < left; i++)
        y[i] = (float)x[i];
}

#define OWN_CASTS(X)                    \
    X(CAST, NONE, FLOAT32, FLOAT16, a)  \
    X(CAST, NONE, FLOAT16, FLOAT32, a)  \
    X(CAST, NONE, FLOAT32, BFLOAT16, a) \
    X(CAST, NONE, INT64, FLOAT32, a)    \
    X(CAST, NONE, FLOAT32, INT64, a)

static void fill_ufuncs(frl_cpu_kernels *kernels)
{
#define ROW(op, function, from, to, value) UFUNC_ROW(2, op, function, from, to)
    static const frl_cpu_ufunc ufuncs[] = {VECTOR_UFUNCS(ROW) OWN_CASTS(ROW) SELECTS(ROW){0}};
#undef ROW
    kernels->ufuncs = ufuncs;
}

#undef ARITHMETIC
#undef SELECTS

#endif
