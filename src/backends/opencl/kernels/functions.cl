/* Each frl_function under its name: on floats as real_NAME, and on integers, which the caller
 * wraps to their type, as whole_NAME. Then the quantised arithmetic of docs/layers.md. */

/* Correctly rounded, though the device's own division may be out by 2.5 units in the last place. */
static float real_div(float a, float b)
{
    float quotient = a / b;
    if (!isnormal(quotient) || !isnormal(a))
        return quotient;
    quotient += fma(-quotient, b, a) / b;
    const float rest = fma(-quotient, b, a);
    const float other = as_float(as_int(quotient) + ((rest < 0) == (a < 0) ? 1 : -1));
    return fabs(fma(-other, b, a)) < fabs(rest) ? other : quotient;
}

/* A quotient that was rounded up to a whole number must not stay there. */
static float real_floor_div(float a, float b)
{
    const float whole = floor(real_div(a, b));
    const float rest = fma(-whole, b, a);
    return (b < 0 ? rest > 0 : rest < 0) && isfinite(rest) ? whole - 1 : whole;
}

/* The root of a square is exact, though the device's own may be out by 3 units in the last place. */
static float real_sqrt(float x)
{
    const float root = sqrt(x);
    return x > 0x1p-100f && x < 0x1p126f ? root + fma(-root, root, x) / (2 * root) : root;
}

/* numerator / (1 + e^(x + correction)), where the correction holds digits that x lacks. Above 0 it
 * goes by the root of e^-x, which neither overflows nor loses digits as a subnormal. */
static float logistic(float numerator, float x, float correction)
{
    const float root = exp(-0.5f * fabs(x));
    const float kept = x > 0 ? numerator * root * (1 - correction) * root : numerator;
    return kept / (1 + root * root);
}

static float real_gelu(float x)
{
    if (!(x < -5 && x > -16))
        return x * (0.5f * erfc(-x * M_SQRT1_2_F));
    /* The normal density times a minimax fit in 1 / x^2, with the square's rounding made up for. */
    const float square = rounded_product(x, x);
    const float u = 1 / square;
    const float fit =
        fma(fma(fma(fma(18.7369709f, u, -5.22657633f), u, 1.18436933f), u, -0.398848981f), u,
            0.398942053f);
    return logistic(-fit, 0.5f * square, 0.5f * fma(x, x, -square));
}

/* The exponent is x * (linear + cubic * x^2). Far below 0 it is so large that its rounding would
 * show, so each constant has a second part, and each step's error is kept. */
static float real_gelu_tanh(float x)
{
    const float2 linear = (float2)(-1.59576917f, 4.53406805e-08f);
    const float2 cubic = (float2)(-0.0713548139f, -2.39883247e-09f);
    const float square = rounded_product(x, x);
    const float slope = fma(cubic.x, square, linear.x);
    const float exponent = rounded_product(x, slope);
    if (!(x < -4 && x > -16))
        return logistic(x, exponent, 0);
    const float slope_error = fma(cubic.x, square, linear.x - slope) + linear.y +
                              fma(cubic.x, fma(x, x, -square), cubic.y * square);
    return logistic(x, exponent, fma(x, slope_error, fma(x, slope, -exponent)));
}

static float real_mod(float a, float b)
{
    const float rest = fmod(a, b);
    if (rest == 0)
        return copysign(0.0f, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static float real_min(float a, float b)
{
    return a < b || a != a ? a : b;
}

static float real_max(float a, float b)
{
    return a > b || a != a ? a : b;
}

static float real_clamp(float x, float least, float most)
{
    x = x < least ? least : x;
    return x > most ? most : x;
}

#define real_add(a, b) ((a) + (b))
#define real_sub(a, b) ((a) - (b))
#define real_mul rounded_product
#define real_remainder fmod
#define real_pow pow
#define real_squared_difference(a, b) (((a) - (b)) * ((a) - (b)))
#define real_prelu(a, b) ((a) < 0 ? (a) * (b) : (a))
#define real_atan2 atan2
#define real_equal(a, b) ((a) == (b))
#define real_not_equal(a, b) ((a) != (b))
#define real_less(a, b) ((a) < (b))
#define real_less_equal(a, b) ((a) <= (b))
#define real_greater(a, b) ((a) > (b))
#define real_greater_equal(a, b) ((a) >= (b))

#define real_abs fabs
#define real_neg(x) (-(x))
#define real_sign(x) ((x) != (x) ? (x) : (float)(((x) > 0) - ((x) < 0)))
#define real_floor floor
#define real_ceil ceil
#define real_round rint
#define real_square(x) ((x) * (x))
#define real_rsqrt(x) real_div(1, real_sqrt(x))
#define real_reciprocal(x) real_div(1, x)
#define real_exp exp
#define real_log log
#define real_sin sin
#define real_cos cos
#define real_tan tan
#define real_asin asin
#define real_acos acos
#define real_atan atan
#define real_sinh sinh
#define real_cosh cosh
#define real_tanh tanh
#define real_asinh asinh
#define real_acosh acosh
#define real_atanh atanh
#define real_erf erf
#define real_is_nan(x) ((x) != (x))
#define real_sigmoid(x) logistic(1, -(x), 0)
#define real_softplus(x) (fmax(x, 0.0f) + log1p(exp(-fabs(x))))
#define real_silu(x) logistic(x, -(x), 0)
#define real_hard_swish(x) ((x) * real_clamp(((x) + 3) * (1.0f / 6), 0, 1))
#define real_hard_sigmoid(x, alpha, beta) real_clamp(real_linear(x, alpha, beta), 0, 1)
#define real_leaky_relu(x, alpha, beta) ((x) < 0 ? (alpha) * (x) : (x))
#define real_elu(x, alpha, beta) ((x) < 0 ? (alpha) * expm1(x) : (x))
#define real_linear(x, alpha, beta) ((alpha) * (x) + (beta))

/* ---- Shorter forms, whose error is far below the rounding of an fp16 result ---- */

#define half_sigmoid(x) (1 / (1 + quick_exp2(-M_LOG2E_F * (x))))
#define half_silu(x) ((x) * half_sigmoid(x))
#define half_gelu_tanh(x) ((x) * half_sigmoid((x) * multiply_add(0.0713548139f * (x), x, 1.59576917f)))

/* The normal distribution's tail is 2 to the power of a minimax fit, within 3e-5 of itself. */
static float half_gelu(float x)
{
    const float a = fmin(fabs(x), 6.0f);
    float fit = multiply_add(2.5584129e-05f, a, -0.00065436834f);
    fit = multiply_add(multiply_add(fit, a, 0.0074649281f), a, -0.051959724f);
    fit = multiply_add(multiply_add(fit, a, -0.46024754f), a, -1.1507051f);
    const float tail = quick_exp2(multiply_add(fit, fabs(x), -1.0f));
    return x * (x > 0 ? 1 - tail : tail);
}

/* `function` is an frl_activation. */
static float activate(float x, int function, float alpha, float beta)
{
    switch (function) {
    case 1:
        return real_sigmoid(x);
    case 2:
        return tanh(x);
    case 3:
        return real_clamp(x, alpha, beta);
    case 4:
        return real_linear(x, alpha, beta);
    case 5:
        return real_hard_sigmoid(x, alpha, beta);
    case 6:
        return alpha * tanh(beta * x);
    case 7:
        return real_leaky_relu(x, alpha, beta);
    case 8:
        return x > alpha ? x : 0;
    case 9:
        return real_elu(x, alpha, beta);
    case 10:
        return x / (1 + fabs(x));
    default:
        return real_softplus(x);
    }
}

/* ---- Integers ---- */

#define whole_add(a, b) ((long)((ulong)(a) + (ulong)(b)))
#define whole_sub(a, b) ((long)((ulong)(a) - (ulong)(b)))
#define whole_mul(a, b) ((long)((ulong)(a) * (ulong)(b)))

static long whole_div(long a, long b)
{
    return b == 0 || b == -1 ? whole_mul(a, b) : a / b;
}

static long whole_remainder(long a, long b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

static long whole_pow(long base, long exponent)
{
    long result = exponent >= 0 || base == 1 || base == -1;
    for (ulong bits = exponent; bits; bits >>= 1) {
        result = whole_mul(result, bits & 1 ? base : 1);
        base = whole_mul(base, base);
    }
    return result;
}

static long whole_min(long a, long b)
{
    return a < b ? a : b;
}

static long whole_max(long a, long b)
{
    return a > b ? a : b;
}

#define TRUNCATES_UP(a, b) (whole_remainder(a, b) && ((a) < 0) != ((b) < 0))
#define whole_floor_div(a, b) (whole_div(a, b) - TRUNCATES_UP(a, b))
#define whole_mod(a, b) (whole_remainder(a, b) + (TRUNCATES_UP(a, b) ? (b) : 0))
#define whole_clamp(x, least, most) whole_min(whole_max(x, least), most)
#define whole_squared_difference(a, b) whole_square(whole_sub(a, b))
#define whole_prelu(a, b) ((a) < 0 ? whole_mul(a, b) : (a))
#define whole_and(a, b) ((a) & (b))
#define whole_or(a, b) ((a) | (b))
#define whole_xor(a, b) ((a) ^ (b))
#define whole_shift_left(a, b) ((ulong)(b) < 64 ? (long)((ulong)(a) << (b)) : 0)
#define whole_shift_right(a, b) ((a) >> ((ulong)(b) < 64 ? (b) : 63))
#define whole_equal real_equal
#define whole_not_equal real_not_equal
#define whole_less real_less
#define whole_less_equal real_less_equal
#define whole_greater real_greater
#define whole_greater_equal real_greater_equal

#define whole_abs(x) ((long)abs((long)(x)))
#define whole_neg(x) whole_sub(0, x)
#define whole_sign(x) whole_clamp(x, -1, 1)
#define whole_not(x) (~(x))
#define whole_floor(x) (x)
#define whole_ceil(x) (x)
#define whole_round(x) (x)
#define whole_square(x) whole_mul(x, x)

/* ---- Conversions and quantised arithmetic ---- */

#define to_bool(x) ((uchar)((x) != 0))

/* Truncates and saturates; a NaN is 0. */
static long to_whole(float x)
{
    if (fabs(x) < 0x1p63f)
        return (long)x;
    return x != x ? 0 : x < 0 ? LONG_MIN : LONG_MAX;
}

/* Ties go to even. The result leaves room for a zero point. */
static long nearest_whole(float x)
{
    return x != x ? 0 : (long)real_clamp(rint(x), -0x1p62f, 0x1p62f);
}

static long quantise(float x, float scale, bool ties_away)
{
    const float steps = real_div(x, scale);
    return nearest_whole(ties_away ? round(steps) : steps);
}

/* As in frl_rounding. */
#define ROUNDING_FLOAT 1
#define ROUNDING_DOUBLE 3

/* `factor` is the multiplier, or the bits of the scale. */
static long rescale(long x, int rounding, int factor, int shift)
{
    if (rounding == ROUNDING_FLOAT)
        return nearest_whole(rounded_product((float)x, as_float(factor)));
    long nudge = 1L << (shift - 1);
    if (rounding == ROUNDING_DOUBLE && shift > 31)
        nudge += x >= 0 ? 1 << 30 : -(1 << 30);
    return whole_add(whole_mul(x, factor), nudge) >> shift;
}

/* `by` holds three factors and three shifts, and then LEFT_SHIFT and the rounding. */
static long rescale_sum(long a, long b, int sign, int8 by)
{
    if (by.s7 == ROUNDING_FLOAT)
        return nearest_whole(rounded_product((float)a, as_float(by.s0)) +
                             rounded_product((float)(sign * b), as_float(by.s1)));
    const long left = rescale(whole_mul(a, 1L << by.s6), by.s7, by.s0, by.s3);
    const long right = rescale(whole_mul(b, 1L << by.s6), by.s7, by.s1, by.s4);
    return rescale(whole_add(left, sign * right), by.s7, by.s2, by.s5);
}

/* Shorter forms for ROUNDING_FLOAT, where every value fits an int. */
#define narrow_encode(x, zero, least, most) (min(max(x, least - zero), most - zero) + zero)
#define narrow_rescale(x, factor) nearest_int(rounded_product((float)(x), as_float(factor)))
#define narrow_rescale_sum(a, b, sign, by)                      \
    nearest_int(rounded_product((float)(a), as_float(by.s0)) + \
                rounded_product((float)((sign) * (b)), as_float(by.s1)))

/* Ties go away from zero. */
static long rounded_quotient(long total, long count)
{
    return (total + (total < 0 ? -count / 2 : count / 2)) / count;
}

/* The steps of src/numerics/fixed_softmax.h. */
static long fraction_product(long a, long b)
{
    return (a * b + (1 << 30)) >> 31;
}

static long softmax_reciprocal(long sum)
{
    const long leading = (ulong)sum << clz(sum) >> 33;
    long estimate = 1515870810 + fraction_product(leading, -1010580540);
    for (int step = 0; step < 3; step++) {
        const long error = (1 << 29) - fraction_product(leading, estimate);
        estimate += 4 * fraction_product(estimate, error);
    }
    return whole_min(2 * estimate, INT_MAX);
}

/* ---- Ranking: a key and a place, of which the greater key wins, and then the greater place ---- */

static long real_key(float x, bool least)
{
    const long magnitude = as_int(fabs(x));
    return x != x ? LONG_MAX : (x < 0) != least ? -magnitude : magnitude;
}

#define whole_key(x, least) ((least) ? ~(long)(x) : (long)(x))

static long2 better(long2 a, long2 b)
{
    return a.x > b.x || (a.x == b.x && a.y > b.y) ? a : b;
}
