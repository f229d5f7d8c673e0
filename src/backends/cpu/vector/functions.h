/* Elementary functions on vectors. Each keeps its relative accuracy over its whole range, tails and
 * zeros included: a few parts in ten million, or in a million for the two GELUs. */
#ifndef FRL_CPU_VECTOR_FUNCTIONS_H
#define FRL_CPU_VECTOR_FUNCTIONS_H

#include <math.h>

#include "common.h"

/* In two parts, so that the first times any float's exponent is exact. */
#define LOG_2_HIGH 0x1.62e4p-1F
#define LOG_2_LOW 0x1.7f7d1cp-20F

/* The coefficients start with that of the highest power. */
INLINE vf32 polynomial(vf32 x, size_t count, const float *coefficients)
{
    vf32 sum = splat_f32(coefficients[0]);
    UNROLL
    for (size_t i = 1; i < count; i++)
        sum = multiply_add(sum, x, splat_f32(coefficients[i]));
    return sum;
}

INLINE vf32 power_of_two(vi32 exponent)
{
    return (vf32)(((vu32)exponent + 127) << 23);
}

/* A value that a float may be too narrow for: mantissa * 2^whole. */
typedef struct wide_float {
    vf32 mantissa, whole;
    vu32 biased; /* whose low bits are that exponent, plus the bias that was asked for */
} wide_float;

/* e^(x + correction), for |x| < 177. The correction is small, and holds digits that x lacks. The
 * coefficients are a minimax fit. Adding 1.5 * 2^23 rounds a float to an integer in its low bits.
 */
INLINE wide_float wide_exponential(vf32 x, const vf32 *correction, int bias)
{
    static const float fit[] = {0.00829029363F, 0.0418981202F, 0.166676372F,
                                0.499991477F,   0.999999702F,  1};
    const float rounder = 0x1.8p23F + (float)bias;
    const vf32 shifted = multiply_add(x, splat_f32(1.44269504F), splat_f32(rounder));
    const vf32 whole = shifted - rounder;
#if LANES > 4
    /* These levels fuse the product, and this float is within 2e-9 of log 2. */
    const vf32 r = multiply_add(whole, splat_f32(-(LOG_2_HIGH + LOG_2_LOW)), x);
#else
    const vf32 r =
        multiply_add(whole, splat_f32(-LOG_2_LOW), multiply_add(whole, splat_f32(-LOG_2_HIGH), x));
#endif
    return (wide_float){polynomial(correction ? r + *correction : r, FRL_COUNT_OF(fit), fit), whole,
                        (vu32)shifted};
}

enum {
    TWICE_BIASED = 2 * 127
};

/* Of a value that is TWICE_BIASED. The power is applied in halves, so as to reach 0 and infinity.
 */
INLINE vf32 float_of(wide_float value)
{
#if defined(__AVX512F__) && LANES == 16
    return _mm512_scalef_ps(value.mantissa, value.whole);
#else
    const vu32 half = value.biased << 22 & 0x7f800000;
    return value.mantissa * (vf32)half * (vf32)((value.biased << 23) - half);
#endif
}

INLINE vf32 exponential(vf32 x)
{
    return float_of(wide_exponential(clamp_f32(x, -105, 89), NULL, TWICE_BIASED));
}

#define DECAY_SCALE 0x1p32F

/* DECAY_SCALE * e^x for x <= 0. What is too small for a float even then becomes 0 without an
 * underflow, which is slow on some processors: at the bound, the exponent's field is 0. */
INLINE vf32 scaled_decay(vf32 x)
{
    const wide_float power = wide_exponential(at_least(x, splat_f32(-110.2F)), NULL, 127 + 32);
    return power.mantissa * (vf32)(power.biased << 23);
}

INLINE vf32 minus_absolute(vf32 x)
{
    return (vf32)((vi32)x | INT32_MIN);
}

INLINE vf32 exponential_less_one(vf32 x)
{
    static const float series[] = {1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F, 1};
    return select_f32(absolute(x) < 0.25F, x * polynomial(x, FRL_COUNT_OF(series), series),
                      exponential(x) - 1);
}

/* x is 2^n * m with m near 1, and log m is twice the inverse tanh of (m - 1) / (m + 1). */
INLINE vf32 logarithm(vf32 x)
{
    static const float series[] = {2 / 9.F, 2 / 7.F, 2 / 5.F, 2 / 3.F, 2};
    const vi32 tiny = x < 0x1p-126F;
    const vi32 bits = (vi32)absolute(select_f32(tiny, x * 0x1p24F, x));
    const vi32 n = (bits - 0x3f3504f3) >> 23;
    const vf32 m = (vf32)((vu32)bits - ((vu32)n << 23));
    const vf32 s = (m - 1) / (m + 1);
    const vf32 exponent = to_f32(n - (tiny & 24));
    vf32 y = s * polynomial(s * s, FRL_COUNT_OF(series), series);
    y = multiply_add(exponent, splat_f32(LOG_2_HIGH),
                     multiply_add(exponent, splat_f32(LOG_2_LOW), y));
    y = select_f32(x < INFINITY, y, x);
    y = select_f32(x == 0, splat_f32(-INFINITY), y);
    return select_f32(x < 0, splat_f32(NAN), y);
}

/* log(1 + x) for x from 0 to 1, as twice the inverse tanh of x / (2 + x). */
INLINE vf32 logarithm_near_one(vf32 x)
{
    static const float series[] = {1 / 53248.F, 1 / 11264.F, 1 / 2304.F, 1 / 448.F,
                                   1 / 80.F,    1 / 12.F,    1};
    const vf32 twice = x / multiply_add(x, splat_f32(0.5F), splat_f32(1));
    return twice * polynomial(twice * twice, FRL_COUNT_OF(series), series);
}

INLINE vf32 softplus(vf32 x)
{
    return at_least(x, splat_f32(0)) + logarithm_near_one(exponential(-absolute(x)));
}

INLINE vf32 leak(vf32 x, vf32 slope)
{
    return select_f32(x < 0, x * slope, x);
}

INLINE vf32 hard_sigmoid(vf32 x, float slope, float offset)
{
    return clamp_f32(multiply_add(x, splat_f32(slope), splat_f32(offset)), 0, 1);
}

/* Adding before scaling keeps the digits near -3. */
INLINE vf32 hard_swish(vf32 x)
{
    return x * (clamp_f32(x + 3, 0, 6) * (1 / 6.F));
}

/* numerator / (1 + e^(x + correction)). Both sides of the fraction are scaled down, so that the
 * power does not overflow while the quotient is still a float. At the upper bound the scale is 0.
 */
INLINE vf32 logistic(vf32 numerator, vf32 x, const vf32 *correction)
{
    const wide_float power = wide_exponential(clamp_f32(x, -30, 176), correction, 0);
    const vi32 exponent = (vi32)(power.biased - (vu32)splat_f32(0x1.8p23F));
    const vi32 half = max_i32(exponent, splat_i32(0)) >> 1;
    const vf32 scale = power_of_two(-half);
    return numerator * scale / multiply_add(power.mantissa, power_of_two(exponent - half), scale);
}

/* Both sides of the fraction are scaled down, so that the power reaches infinity, at the bound,
 * only when the quotient is too small for a float. */
INLINE vf32 sigmoid(vf32 x)
{
    const vf32 one = splat_f32(1 / DECAY_SCALE);
    const wide_float power = wide_exponential(clamp_f32(-x, -30, 110.9F), NULL, 127 - 32);
    return one / multiply_add(power.mantissa, (vf32)(power.biased << 23), one);
}

INLINE vf32 silu(vf32 x)
{
    const vf32 decay = scaled_decay(minus_absolute(x));
    return where_negative(x, x * decay * (1 / DECAY_SCALE), x) /
           multiply_add(decay, splat_f32(1 / DECAY_SCALE), splat_f32(1));
}

/* A minimax fit up to 9, where the result is 1 in floats. It goes on rising from there. */
INLINE vf32 hyperbolic_tangent(vf32 x)
{
    static const float above[] = {1.33840938e-08F, 2.06356817e-05F, 0.00349744922F, 0.133826807F,
                                  1};
    static const float below[] = {7.79016887e-07F, 0.00032885035F, 0.0258843284F, 0.467160016F, 1};
    x = clamp_f32(x, -10, 10);
    const vf32 square = x * x;
    return clamp_f32(x * polynomial(square, FRL_COUNT_OF(above), above) /
                         polynomial(square, FRL_COUNT_OF(below), below),
                     -1, 1);
}

/* The angle from the nearest multiple of pi / 4 has a tangent below 0.42, where the series ends. */
INLINE vf32 arc_tangent(vf32 x)
{
    static const float series[] = {1 / 17.F, -1 / 15.F, 1 / 13.F, -1 / 11.F, 1 / 9.F,
                                   -1 / 7.F, 1 / 5.F,   -1 / 3.F, 1};
    const vf32 size = absolute(x);
    const vi32 is_steep = size > 2.41421356F;
    const vi32 is_past = size > 0.41421356F;
    const vf32 t = select_f32(is_steep, splat_f32(-1), select_f32(is_past, size - 1, size)) /
                   select_f32(is_steep, size, select_f32(is_past, size + 1, splat_f32(1)));
    const vf32 nearest = to_f32(-is_steep - is_past) * 0.785398163F;
    return with_sign_of(multiply_add(t, polynomial(t * t, FRL_COUNT_OF(series), series), nearest),
                        x);
}

/* Two minimax fits: of erf(x) / x up to 0.9, and of log(1 - erf(x)) from there to 4, where the
 * result is 1 in floats. It is within the 5 ulp that TOSA allows. */
INLINE vf32 error_function(vf32 x)
{
    static const float near[] = {-0.000609029841F, 0.00501195155F, -0.0267789029F,
                                 0.112821408F,     -0.376125246F,  1.12837911F};
    static const float far[] = {-0.0012614117F, 0.0156527776F, -0.0913234204F,
                                -0.650452852F,  -1.1203984F,   -0.001822085F};
    const vf32 size = at_most(absolute(x), splat_f32(4));
    const wide_float rest = wide_exponential(polynomial(size, FRL_COUNT_OF(far), far), NULL, 127);
    const vf32 large = multiply_add(-rest.mantissa, (vf32)(rest.biased << 23), splat_f32(1));
    const vf32 small = size * polynomial(size * size, FRL_COUNT_OF(near), near);
    return with_sign_of(where_negative(0.9F - size, large, small), x);
}

/* GELU below -6: the normal density, times a minimax fit in 1 / x^2. The square of x is taken in
 * two parts, of which the larger is exact. */
__attribute__((noinline, unused)) static void gelu_tail(vf32 *value)
{
    static const float fit[] = {22.6262016F, -5.49291325F, 1.19055772F, -0.39890486F, 0.398942202F};
    const vf32 x = clamp_f32(*value, -16, -6);
    const vf32 high = (vf32)((vi32)x & ~0xfff);
    const vf32 correction = -0.5F * (x - high) * (x + high);
    wide_float density = wide_exponential(-0.5F * high * high, &correction, TWICE_BIASED);
    density.mantissa *= polynomial(1 / (x * x), FRL_COUNT_OF(fit), fit);
    *value = 0 * *value - float_of(density); /* minus infinity gives NaN, as in the formula */
}

enum {
    GELUS_AT_ONCE = 4
};

/* Keeps the steps of several vectors in turn, as they are written. */
INLINE vf32 in_turn(vf32 value)
{
#if LANES == 8
    __asm__ volatile("" : "+x"(value));
#elif LANES == 16 && !defined(FRL_CPU_SIMDE)
    __asm__ volatile("" : "+v"(value));
#endif
    return value;
}

/* The normal tail, in the form of their formula 7.1.28, which needs no exponential. The
 * coefficients are a minimax fit of its relative error up to 6. That is so long a chain of
 * dependent steps that up to GELUS_AT_ONCE vectors go through it side by side. */
INLINE void near_gelus(size_t count, const vf32 *x, vf32 *y)
{
    static const float fit[] = {2.72136247e-09F,
                                -5.59860034e-08F,
                                6.35487936e-07F,
                                -3.35134064e-06F,
                                1.37369216e-05F,
                                3.96559954e-05F,
                                4.02964761e-05F,
                                3.28055327e-03F,
                                2.11392399e-02F,
                                4.98675629e-02F,
                                1};
    vf32 size[GELUS_AT_ONCE];
    vf32 power[GELUS_AT_ONCE];
    UNROLL
    for (size_t v = 0; v < count; v++) {
        size[v] = at_most(absolute(x[v]), splat_f32(16));
        power[v] = splat_f32(fit[0]);
    }
    UNROLL
    for (size_t i = 1; i < FRL_COUNT_OF(fit) + 4; i++) {
        UNROLL
        for (size_t v = 0; v < count; v++)
            power[v] =
                in_turn(i < FRL_COUNT_OF(fit) ? multiply_add(power[v], size[v], splat_f32(fit[i]))
                                              : power[v] * power[v]);
    }
    UNROLL
    for (size_t v = 0; v < count; v++)
        y[v] = multiply_add(size[v] / power[v], splat_f32(-0.5F), at_least(x[v], splat_f32(0)));
}

INLINE vf32 gelu(vf32 x)
{
    vf32 y;
    near_gelus(1, &x, &y);
    if (__builtin_expect(!any_negative(x + 6), 1))
        return y;
    vf32 far = x;
    gelu_tail(&far);
    return select_f32(x < -6, far, y);
}

#define GELU_LINEAR (-1.5957691216057308) /* minus twice the root of 2 / pi */
#define GELU_CUBIC (0.044715 * GELU_LINEAR)

/* Far below 0 the exponent is so large that its own rounding would show, so doubles find it. */
__attribute__((noinline, unused)) static void gelu_tanh_tail(vf32 *value)
{
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    const doubles x = __builtin_convertvector(clamp_f32(*value, -16, 0), doubles);
    const doubles exponent = x * (GELU_LINEAR + GELU_CUBIC * x * x);
    const vf32 rounded = __builtin_convertvector(exponent, vf32);
    const vf32 correction =
        __builtin_convertvector(exponent - __builtin_convertvector(rounded, doubles), vf32);
    *value = logistic(*value, rounded, &correction);
}

INLINE vf32 gelu_tanh(vf32 x)
{
    const vf32 slope =
        multiply_add(x * x, splat_f32((float)GELU_CUBIC), splat_f32((float)GELU_LINEAR));
    const vf32 y = logistic(x, x * slope, NULL);
    if (__builtin_expect(!any_negative(x + 5), 1))
        return y;
    vf32 far = x;
    gelu_tanh_tail(&far);
    return select_f32(x < -5, far, y);
}

/* The sine of x, or if `is_cosine` its cosine, from that of what is left after whole half turns.
 * Pi comes in four parts, so that the zeros keep their digits. The multiples of the first three are
 * exact, up to a size that the C library takes on. */
INLINE vf32 sine(vf32 x, bool is_cosine)
{
    static const float series[] = {-1 / 39916800.F, 1 / 362880.F, -1 / 5040.F,
                                   1 / 120.F,       -1 / 6.F,     1};
    if (__builtin_expect(any_lane(~(absolute(x) < 8192)), 0)) {
        for (int i = 0; i < LANES; i++)
            x[i] = is_cosine ? cosf(x[i]) : sinf(x[i]);
        return x;
    }
    const float lead = is_cosine ? 0.5F : 0;
    const vi32 whole = round_to_i32(x * 0.318309886F + lead);
    const vf32 turns = to_f32(whole) - lead;
    vf32 r = multiply_add(turns, splat_f32(-0x1.92p1F), x);
    r = multiply_add(turns, splat_f32(-0x1.fb4p-11F), r);
    r = multiply_add(turns, splat_f32(-0x1.444p-23F), r);
    r = multiply_add(turns, splat_f32(-0x1.68c234p-38F), r);
    return (vf32)((vu32)(r * polynomial(r * r, FRL_COUNT_OF(series), series)) ^ (vu32)whole << 31);
}

#ifndef ROUNDS_FLOATS
INLINE vf32 round_to_even(vf32 x)
{
    const vf32 size = absolute(x);
    return select_f32(size < 0x1p23F, with_sign_of(size + 0x1p23F - 0x1p23F, x), x);
}

INLINE vf32 round_down(vf32 x)
{
    const vf32 nearest = round_to_even(x);
    return select_f32(nearest > x, nearest - 1, nearest);
}
#endif

#endif
