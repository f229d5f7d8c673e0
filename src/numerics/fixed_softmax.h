/* The scalar steps of the integer softmax, which docs/layers.md sets out. For one row:
 *
 *     sum += frl_softmax8_term(table[largest - x[i]])          for each i
 *     divisor = frl_softmax8_divisor(sum, bits of the output)
 *     y[i] = least + frl_softmax8_share(table[largest - x[i]], divisor), saturated
 *
 * and likewise for 16 bits, where frl_softmax16_exp takes the place of the table and the term. */
#ifndef FERRULE_NUMERICS_FIXED_SOFTMAX_H
#define FERRULE_NUMERICS_FIXED_SOFTMAX_H

#include "checked.h"
#include "fixed_point.h"

enum {
    FRL_SOFTMAX8_ENTRIES = 256,
    /* A 16-bit softmax's table holds two curves: exp on -10..0, then 1 / (1 + x) on 0..1. */
    FRL_CURVE_POINTS = 513,
    FRL_SOFTMAX16_ENTRIES = 2 * FRL_CURVE_POINTS,
    /* The first estimate of 1 / x is 48/17 - 32/17 x, with 29 bits of fraction. */
    FRL_NEWTON_START = 1515870810,
    FRL_NEWTON_SLOPE = -1010580540,
};

/* The product of two numbers with 31 bits of fraction, ties upward. */
static inline int64_t frl_fraction_product(int64_t a, int64_t b)
{
    return (a * b + (1 << 30)) >> 31;
}

/* value / 2^shift, ties away from zero. */
static inline int64_t frl_shift_rounding(int64_t value, int shift)
{
    return (value + (INT64_C(1) << (shift - 1)) - (value < 0)) >> shift;
}

/* From 31 bits of fraction to the sum's 19. */
static inline int64_t frl_softmax8_term(int64_t exponential)
{
    return (exponential + (1 << 11)) >> 12;
}

/* The reciprocal of a positive sum, by three Newton steps with 29 bits of fraction. */
static inline frl_multiplier frl_softmax8_divisor(int64_t sum, int output_bits)
{
    int zeros = __builtin_clzll((uint64_t)sum);
    int64_t half = (int64_t)((uint64_t)sum << zeros >> 33); /* from a half up to 1 */
    int64_t estimate = FRL_NEWTON_START + frl_fraction_product(half, FRL_NEWTON_SLOPE);
    for (int step = 0; step < 3; step++) {
        int64_t error = (1 << 29) - frl_fraction_product(half, estimate);
        estimate += 4 * frl_fraction_product(estimate, error);
    }
    int whole_bits = 63 - zeros - 19;
    return (frl_multiplier){(int32_t)FRL_MIN(2 * estimate, INT32_MAX),
                            FRL_MIN(whole_bits + 31 - output_bits, FRL_MOST_SHIFT)};
}

static inline int64_t frl_softmax8_share(int64_t exponential, frl_multiplier divisor)
{
    return frl_shift_rounding(frl_fraction_product(exponential, divisor.multiplier), divisor.shift);
}

/* Interpolates a curve, whose points are 128 apart, at a position that is held within 0..65535. */
static inline int64_t frl_curve_at(const int64_t *curve, int64_t position)
{
    position = frl_clamp(position, 0, UINT16_MAX);
    const int64_t *point = curve + (position >> 7);
    return point[0] + (((point[1] - point[0]) * (position & 127) + 64) >> 7);
}

/* `difference` is a value less the row's largest. */
static inline int64_t frl_softmax16_exp(const int64_t *table, int64_t difference, frl_multiplier by,
                                        bool double_rounding)
{
    return frl_curve_at(table, UINT16_MAX + frl_rescale_fixed(difference, by, double_rounding));
}

/* An output is frl_rescale_fixed(exponential, divisor, false), saturated. */
static inline frl_multiplier frl_softmax16_divisor(const int64_t *table, int64_t sum)
{
    int zeros = __builtin_clzll((uint64_t)sum);
    int64_t mantissa = (int64_t)((uint64_t)sum << zeros >> 33);
    int64_t position = ((mantissa + (1 << 13)) >> 14) - (1 << 16);
    return (frl_multiplier){(int32_t)frl_curve_at(table + FRL_CURVE_POINTS, position), 63 - zeros};
}

#endif
