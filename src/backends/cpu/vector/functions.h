/* Elementary functions on vectors, each within a few parts in ten million. */
#ifndef FRL_CPU_VECTOR_FUNCTIONS_H
#define FRL_CPU_VECTOR_FUNCTIONS_H

#include <math.h>

#include "common.h"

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

/* 2^n * e^r with a small r. The power is applied in halves, so as to reach 0 and infinity. */
INLINE vf32 exponential(vf32 x)
{
    static const float series[] = {1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F, 1, 1};
    x = clamp_f32(x, -105, 89);
    const vi32 n = round_to_i32(x * 1.44269504F);
    vf32 r = multiply_add(to_f32(n), splat_f32(-0x1.62e4p-1F), x);
    r = multiply_add(to_f32(n), splat_f32(-0x1.7f7d1cp-20F), r);
    return polynomial(r, FRL_COUNT_OF(series), series) * power_of_two(n >> 1) *
           power_of_two(n - (n >> 1));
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
    vf32 y = multiply_add(to_f32(n - (tiny & 24)), splat_f32(0.693147181F),
                          s * polynomial(s * s, FRL_COUNT_OF(series), series));
    y = select_f32(x < INFINITY, y, x);
    y = select_f32(x == 0, splat_f32(-INFINITY), y);
    return select_f32(x < 0, splat_f32(NAN), y);
}

INLINE vf32 leak(vf32 x, vf32 slope)
{
    return select_f32(x < 0, x * slope, x);
}

INLINE vf32 hard_sigmoid(vf32 x, float slope, float offset)
{
    return clamp_f32(multiply_add(x, splat_f32(slope), splat_f32(offset)), 0, 1);
}

INLINE vf32 hard_swish(vf32 x)
{
    return x * hard_sigmoid(x, 1 / 6.F, 0.5F);
}

INLINE vf32 sigmoid(vf32 x)
{
    return 1 / (1 + exponential(-x));
}

INLINE vf32 hyperbolic_tangent(vf32 x)
{
    const vf32 grown = exponential_less_one(2 * at_most(absolute(x), splat_f32(10)));
    return with_sign_of(grown / (grown + 2), x);
}

/* 1 - erf(x) for x >= 0, by formula 7.1.26 of Abramowitz and Stegun. */
INLINE vf32 error_complement(vf32 x)
{
    static const float fit[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                0.254829592F};
    const vf32 t = 1 / multiply_add(x, splat_f32(0.3275911F), splat_f32(1));
    return t * polynomial(t, FRL_COUNT_OF(fit), fit) * exponential(-x * x);
}

/* Within the 5 ulp that TOSA allows. */
INLINE vf32 error_function(vf32 x)
{
    static const float series[] = {
        -1 / 6894720.F, 1 / 685440.F, -1 / 75600.F, 1 / 9360.F, -1 / 1320.F,
        1 / 216.F,      -1 / 42.F,    1 / 10.F,     -1 / 3.F,   1};
    const vf32 near_zero = x * 1.12837917F * polynomial(x * x, FRL_COUNT_OF(series), series);
    return select_f32(absolute(x) < 0.9F, near_zero,
                      with_sign_of(1 - error_complement(absolute(x)), x));
}

/* The normal tail, in the form of their formula 7.1.28, which needs no exponential. The
 * coefficients are a minimax fit that errs by less than 1.5e-7, and less than 2e-4 of the tail plus
 * 2e-8 / x. So the small results of negative inputs keep their digits too. */
INLINE vf32 gelu(vf32 x)
{
    static const float fit[] = {8.30135207e-07F, -1.87816113e-06F, 7.27109073e-05F, 1.17812635e-06F,
                                3.30516160e-03F, 2.11319625e-02F,  4.98682931e-02F, 1};
    vf32 power = polynomial(absolute(x), FRL_COUNT_OF(fit), fit);
    UNROLL
    for (int i = 0; i < 4; i++)
        power *= power;
    const vf32 tail = 0.5F / power;
    return x * select_f32(x < 0, tail, 1 - tail);
}

/* The sine of x, or if `is_cosine` its cosine, from that of what is left after whole half turns.
 * Pi comes in three parts whose multiples are exact, up to a size that the C library takes on. */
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
    r = multiply_add(turns, splat_f32(-0x1.4442d2p-23F), r);
    return (vf32)((vu32)(r * polynomial(r * r, FRL_COUNT_OF(series), series)) ^ (vu32)whole << 31);
}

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
