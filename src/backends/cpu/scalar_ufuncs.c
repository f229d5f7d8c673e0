/* The ufuncs that are compiled once, since no level has vector instructions for them or they are
 * rare. */
#include <math.h>

#include "jobs/ufunc.h"
#include "numerics/checked.h"

/* Division by 0 gives 0, and that of the least integer by -1 wraps. */
static inline int64_t quotient(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return (int64_t)((uint64_t)a * (uint64_t)b);
    /* Many processors divide 32 bits several times as quickly. */
    return ((uint64_t)a | (uint64_t)b) >> 32 ? a / b : (uint32_t)a / (uint32_t)b;
}

static inline int64_t rest(int64_t a, int64_t b)
{
    return b ? (int64_t)((uint64_t)a - (uint64_t)quotient(a, b) * (uint64_t)b) : 0;
}

static inline bool was_rounded_up(int64_t a, int64_t b)
{
    return (a < 0) != (b < 0) && rest(a, b);
}

static inline float floored_rest(float a, float b)
{
    const float truncated = fmodf(a, b);
    if (truncated == 0)
        return copysignf(0, b);
    return (truncated < 0) != (b < 0) ? truncated + b : truncated;
}

// clang-format off
#define INTEGER_UFUNCS(X, T) \
    X(BINARY, FLOOR_DIV, T, T, quotient(a, b) - was_rounded_up(a, b)) \
    X(BINARY, REMAINDER, T, T, rest(a, b)) \
    X(BINARY, MOD, T, T, rest(a, b) + (was_rounded_up(a, b) ? b : 0)) \
    X(BINARY, SHIFT_LEFT, T, T, (uint64_t)b < 64 ? (uint64_t)a << b : 0) \
    X(BINARY, SHIFT_RIGHT, T, T, (int64_t)a >> FRL_MIN((uint64_t)b, 63))

#define OF_FLOATS(X, op, function, value) X(op, function, FLOAT32, FLOAT32, value)

#define SCALAR_UFUNCS(X) \
    INTEGER_UFUNCS(X, INT32) \
    INTEGER_UFUNCS(X, INT64) \
    INTEGER_UFUNCS(X, UINT8) \
    X(BINARY, DIV, INT64, INT64, quotient(a, b)) \
    X(BINARY, DIV, UINT8, UINT8, quotient(a, b)) \
    OF_FLOATS(X, BINARY, POW, powf(a, b)) \
    OF_FLOATS(X, BINARY, ATAN2, atan2f(a, b)) \
    OF_FLOATS(X, BINARY, FLOOR_DIV, floor((double)a / b)) \
    OF_FLOATS(X, BINARY, MOD, floored_rest(a, b)) \
    OF_FLOATS(X, BINARY, REMAINDER, fmodf(a, b)) \
    OF_FLOATS(X, UNARY, TAN, tanf(a)) \
    OF_FLOATS(X, UNARY, SINH, sinhf(a)) \
    OF_FLOATS(X, UNARY, COSH, coshf(a)) \
    OF_FLOATS(X, UNARY, ASINH, asinhf(a)) \
    OF_FLOATS(X, UNARY, ACOSH, acoshf(a)) \
    OF_FLOATS(X, UNARY, ATANH, atanhf(a))

#define RING(X, T) \
    X(BINARY, ADD, T, T, a + b) \
    X(BINARY, SUB, T, T, a - b) \
    X(BINARY, MUL, T, T, (a * b))

#define RARE_UFUNCS(X) \
    RING(X, UINT8) \
    RING(X, INT8) \
    RING(X, INT16) \
    RING(X, FLOAT64) \
    X(BINARY, DIV, FLOAT64, FLOAT64, a / b) \
    X(UNARY, NEG, FLOAT64, FLOAT64, -a) \
    X(UNARY, ABS, FLOAT64, FLOAT64, fabs(a)) \
    X(UNARY, SQRT, FLOAT64, FLOAT64, sqrt(a)) \
    X(CAST, NONE, INT32, FLOAT64, a) \
    X(CAST, NONE, INT64, FLOAT64, a)
// clang-format on

SCALAR_UFUNCS(DEFINE_UFUNC)
RARE_UFUNCS(DEFINE_UFUNC)

#define ROW(op, function, from, to, value) UFUNC_ROW(100, op, function, from, to)
#define QUICK_ROW(op, function, from, to, value) UFUNC_ROW(4, op, function, from, to)
const frl_cpu_ufunc frl_cpu_scalar_ufuncs[] = {SCALAR_UFUNCS(ROW) RARE_UFUNCS(QUICK_ROW){0}};
