#include "backends/ref/functions.h"

#include <math.h>

/* ---- Of two values ---- */

static double floored_real_mod(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t quotient(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? frl_wrapping_mul(a, b) : a / b;
}

static int64_t rest_of(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

/* Whether truncating the quotient moved it up. */
static bool rounds_up(int64_t a, int64_t b)
{
    return rest_of(a, b) && (a < 0) != (b < 0);
}

static uint64_t natural_power(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

/* Each line defines a function of `a` and `b`, as doubles, as int64 or as uint64. */
#define DEFINE(name, type, from, to, result_type, result)  \
    static frl_value name(frl_value left, frl_value right) \
    {                                                      \
        type a = (type)left.from;                          \
        type b = (type)right.from;                         \
        return (frl_value){.to = (result_type)(result)};   \
    }
#define REAL(name, result) DEFINE(real_##name, double, real, real, double, result)
#define REAL_TRUTH(name, result) DEFINE(real_##name, double, real, whole, int64_t, result)
#define SIGNED(name, result) DEFINE(signed_##name, int64_t, whole, whole, int64_t, result)
#define UNSIGNED(name, result) DEFINE(unsigned_##name, uint64_t, whole, whole, int64_t, result)

// clang-format off
REAL(add, a + b)
REAL(sub, a - b)
REAL(mul, a * b)
REAL(div, a / b)
REAL(floor_div, floor(a / b))
REAL(mod, floored_real_mod(a, b))
REAL(remainder, fmod(a, b))
REAL(pow, pow(a, b))
REAL(min, a < b || isnan(a) ? a : b)
REAL(max, a > b || isnan(a) ? a : b)
REAL(squared_difference, (a - b) * (a - b))
REAL(prelu, a < 0 ? a * b : a)
REAL(atan2, atan2(a, b))
REAL_TRUTH(equal, a == b)
REAL_TRUTH(not_equal, a != b)
REAL_TRUTH(less, a < b)
REAL_TRUTH(less_equal, a <= b)
REAL_TRUTH(greater, a > b)
REAL_TRUTH(greater_equal, a >= b)

SIGNED(div, quotient(a, b))
SIGNED(floor_div, quotient(a, b) - rounds_up(a, b))
SIGNED(mod, rest_of(a, b) + (rounds_up(a, b) ? b : 0))
SIGNED(remainder, rest_of(a, b))
SIGNED(pow, b >= 0 || a == 1 || a == -1 ? natural_power((uint64_t)a, (uint64_t)b) : 0)
SIGNED(min, FRL_MIN(a, b))
SIGNED(max, FRL_MAX(a, b))
SIGNED(prelu, a < 0 ? frl_wrapping_mul(a, b) : a)
SIGNED(shift_right, a >> (b < 0 || b > 63 ? 63 : b))
SIGNED(less, a < b)
SIGNED(less_equal, a <= b)
SIGNED(greater, a > b)
SIGNED(greater_equal, a >= b)

UNSIGNED(add, a + b)
UNSIGNED(sub, a - b)
UNSIGNED(mul, a * b)
UNSIGNED(div, b ? a / b : 0)
UNSIGNED(mod, b ? a % b : 0)
UNSIGNED(pow, natural_power(a, b))
UNSIGNED(min, FRL_MIN(a, b))
UNSIGNED(max, FRL_MAX(a, b))
UNSIGNED(squared_difference, (a - b) * (a - b))
UNSIGNED(prelu, ((void)b, a))
UNSIGNED(and, a & b)
UNSIGNED(or, a | b)
UNSIGNED(xor, a ^ b)
UNSIGNED(shift_left, b < 64 ? a << b : 0)
UNSIGNED(shift_right, b < 64 ? a >> b : 0)
UNSIGNED(equal, a == b)
UNSIGNED(not_equal, a != b)
UNSIGNED(less, a < b)
UNSIGNED(less_equal, a <= b)
UNSIGNED(greater, a > b)
UNSIGNED(greater_equal, a >= b)

/* Where a sign makes no difference to the bits, the unsigned function serves for both. */
static const struct {
    frl_binary_fn *on_floats;
    frl_binary_fn *on_unsigned;
    frl_binary_fn *on_signed;
} binary_functions[] = {
    [FRL_FN_ADD] = {real_add, unsigned_add},
    [FRL_FN_SUB] = {real_sub, unsigned_sub},
    [FRL_FN_MUL] = {real_mul, unsigned_mul},
    [FRL_FN_DIV] = {real_div, unsigned_div, signed_div},
    [FRL_FN_FLOOR_DIV] = {real_floor_div, unsigned_div, signed_floor_div},
    [FRL_FN_MOD] = {real_mod, unsigned_mod, signed_mod},
    [FRL_FN_REMAINDER] = {real_remainder, unsigned_mod, signed_remainder},
    [FRL_FN_POW] = {real_pow, unsigned_pow, signed_pow},
    [FRL_FN_MIN] = {real_min, unsigned_min, signed_min},
    [FRL_FN_MAX] = {real_max, unsigned_max, signed_max},
    [FRL_FN_SQUARED_DIFFERENCE] = {real_squared_difference, unsigned_squared_difference},
    [FRL_FN_PRELU] = {real_prelu, unsigned_prelu, signed_prelu},
    [FRL_FN_ATAN2] = {real_atan2},
    [FRL_FN_AND] = {NULL, unsigned_and},
    [FRL_FN_OR] = {NULL, unsigned_or},
    [FRL_FN_XOR] = {NULL, unsigned_xor},
    [FRL_FN_SHIFT_LEFT] = {NULL, unsigned_shift_left},
    [FRL_FN_SHIFT_RIGHT] = {NULL, unsigned_shift_right, signed_shift_right},
    [FRL_FN_EQUAL] = {real_equal, unsigned_equal},
    [FRL_FN_NOT_EQUAL] = {real_not_equal, unsigned_not_equal},
    [FRL_FN_LESS] = {real_less, unsigned_less, signed_less},
    [FRL_FN_LESS_EQUAL] = {real_less_equal, unsigned_less_equal, signed_less_equal},
    [FRL_FN_GREATER] = {real_greater, unsigned_greater, signed_greater},
    [FRL_FN_GREATER_EQUAL] = {real_greater_equal, unsigned_greater_equal, signed_greater_equal},
};
// clang-format on

frl_binary_fn *frl_binary_function(frl_function function, frl_type type)
{
    if (frl_type_is_float(type))
        return binary_functions[function].on_floats;
    if (frl_type_is_signed(type) && binary_functions[function].on_signed)
        return binary_functions[function].on_signed;
    return binary_functions[function].on_unsigned;
}

frl_value frl_identity_of(frl_function function, const frl_array *array)
{
    if (function == FRL_FN_AND)
        return (frl_value){.whole = -1};
    if (function == FRL_FN_MAX && array->type != FRL_BOOL)
        return frl_value_from_real(array, -INFINITY);
    return frl_value_from_real(array, function == FRL_FN_MIN ? INFINITY : function == FRL_FN_MUL);
}

/* ---- Of one value ---- */

static double negative(double x)
{
    return -x;
}

static double sign(double x)
{
    return isnan(x) ? x : (x > 0) - (x < 0);
}

static double square(double x)
{
    return x * x;
}

static double reciprocal(double x)
{
    return 1 / x;
}

static double reciprocal_root(double x)
{
    return 1 / sqrt(x);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double silu(double x)
{
    return x * sigmoid(x);
}

static double gelu(double x)
{
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double gelu_tanh(double x)
{
    return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
}

static double within_unit(double x)
{
    if (x < 0)
        return 0;
    return x > 1 ? 1 : x;
}

static double hard_swish(double x)
{
    return x * within_unit((x + 3) / 6);
}

static double (*const plain_functions[FRL_FN_LINEAR + 1])(double) = {
    [FRL_FN_ABS] = fabs,
    [FRL_FN_NEG] = negative,
    [FRL_FN_SIGN] = sign,
    [FRL_FN_FLOOR] = floor,
    [FRL_FN_CEIL] = ceil,
    [FRL_FN_ROUND] = nearbyint,
    [FRL_FN_SQUARE] = square,
    [FRL_FN_SQRT] = sqrt,
    [FRL_FN_RSQRT] = reciprocal_root,
    [FRL_FN_RECIPROCAL] = reciprocal,
    [FRL_FN_EXP] = exp,
    [FRL_FN_LOG] = log,
    [FRL_FN_SIN] = sin,
    [FRL_FN_COS] = cos,
    [FRL_FN_TAN] = tan,
    [FRL_FN_ASIN] = asin,
    [FRL_FN_ACOS] = acos,
    [FRL_FN_ATAN] = atan,
    [FRL_FN_SINH] = sinh,
    [FRL_FN_COSH] = cosh,
    [FRL_FN_TANH] = tanh,
    [FRL_FN_ASINH] = asinh,
    [FRL_FN_ACOSH] = acosh,
    [FRL_FN_ATANH] = atanh,
    [FRL_FN_ERF] = erf,
    [FRL_FN_SIGMOID] = sigmoid,
    [FRL_FN_SOFTPLUS] = softplus,
    [FRL_FN_SILU] = silu,
    [FRL_FN_GELU] = gelu,
    [FRL_FN_GELU_TANH] = gelu_tanh,
    [FRL_FN_HARD_SWISH] = hard_swish,
};

static frl_value of_real(frl_function function, double x, double alpha, double beta)
{
    switch (function) {
    case FRL_FN_IS_NAN:
        return (frl_value){.whole = isnan(x) != 0};
    case FRL_FN_HARD_SIGMOID:
        return (frl_value){within_unit(alpha * x + beta)};
    case FRL_FN_LEAKY_RELU:
        return (frl_value){x < 0 ? alpha * x : x};
    case FRL_FN_ELU:
        return (frl_value){x < 0 ? alpha * expm1(x) : x};
    case FRL_FN_LINEAR:
        return (frl_value){alpha * x + beta};
    default:
        return (frl_value){plain_functions[function](x)};
    }
}

static int64_t of_whole(frl_function function, int64_t x, frl_type type)
{
    int64_t direction = x < 0 && type != FRL_UINT64 ? -1 : x != 0;
    switch (function) {
    case FRL_FN_ABS:
        return frl_wrapping_mul(x, direction);
    case FRL_FN_NEG:
        return frl_wrapping_mul(x, -1);
    case FRL_FN_SIGN:
        return direction;
    case FRL_FN_SQUARE:
        return frl_wrapping_mul(x, x);
    case FRL_FN_NOT:
        return type == FRL_BOOL ? !x : ~x;
    default: /* the roundings */
        return x;
    }
}

void frl_apply_unary(const frl_layer *layer, frl_type type, int64_t count, frl_value *values)
{
    frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    double alpha = frl_layer_float(layer, FRL_ATTR_ALPHA);
    double beta = frl_layer_float(layer, FRL_ATTR_BETA);
    bool is_float = frl_type_is_float(type);
    for (int64_t i = 0; i < count; i++) {
        if (is_float)
            values[i] = of_real(function, values[i].real, alpha, beta);
        else
            values[i].whole = of_whole(function, values[i].whole, type);
    }
}
