/* The sigmoid and tanh of an integer LSTM. Every step rounds to 16 bits, so their last few bits are
 * noise; but a model's results depend on that noise, which makes the steps part of the formula. */
#include <stdlib.h>

#include "fixed_lstm.h"
#include "fixed_softmax.h"

static int32_t times(int32_t a, int32_t b)
{
    return (a * b + (1 << 14)) >> FRL_UNIT_BITS;
}

/* exp(x), for x from -1/4 up to 0: four terms of its series about -1/8. */
static int32_t exp_near_zero(int32_t x)
{
    const int32_t at_middle = FRL_EXP_OF_MINUS_EIGHTH;
    const int32_t d = x + (1 << 12);
    const int32_t square = times(d, d);
    const int32_t high = (int32_t)frl_shift_rounding(times(square, square), 2) + times(square, d);
    const int32_t series = d + (int32_t)frl_shift_rounding(times(high, FRL_THIRD) + square, 1);
    return FRL_MIN(at_middle + times(at_middle, series), INT16_MAX);
}

/* exp(-size / 2^bits), for a size above 0. Whole quarters are taken off, a factor for each bit. */
static int32_t decay(int32_t size, int bits)
{
    const int32_t quarters = (size - 1) >> (bits - 2);
    if (quarters >> FRL_COUNT_OF(frl_decay_factors))
        return 0;
    int32_t result = exp_near_zero(((quarters << (bits - 2)) - size) * (1 << (15 - bits)));
    for (size_t i = 0; i < FRL_COUNT_OF(frl_decay_factors); i++)
        result = quarters >> i & 1 ? times(result, frl_decay_factors[i]) : result;
    return result;
}

/* 2 / (1 + x) with 13 bits of fraction, by three Newton steps from 48/17 - 32/17 * (1 + x) / 2. */
static int32_t two_over_one_plus(int32_t x)
{
    const int32_t half = (x + (1 << 15)) >> 1;
    int32_t estimate = FRL_RECIPROCAL_START + times(half, FRL_RECIPROCAL_SLOPE);
    for (int step = 0; step < 3; step++)
        estimate += 4 * times(estimate, (1 << 13) - times(half, estimate));
    return estimate;
}

int16_t frl_fixed_sigmoid(int32_t x)
{
    if (!x)
        return 1 << 14;
    const int32_t doubled = 2 * two_over_one_plus(decay(abs(x), FRL_GATE_BITS));
    const int32_t upper = FRL_MIN(doubled, INT16_MAX);
    return (int16_t)(x > 0 ? upper : INT16_MAX - upper);
}

int16_t frl_fixed_tanh(int32_t x, int bits)
{
    if (!x)
        return 0;
    const int32_t raised = 4 * (two_over_one_plus(decay(abs(x), bits - 1)) - (1 << 13));
    const int32_t size = FRL_MIN(raised, INT16_MAX);
    return (int16_t)(x > 0 ? size : -size);
}

void frl_tabulate_fixed_sigmoid(int16_t *table)
{
    int16_t *middle = table - INT16_MIN;
    for (int32_t x = INT16_MIN; x <= 0; x++)
        middle[x] = frl_fixed_sigmoid(x);
    for (int32_t x = 1; x <= INT16_MAX; x++)
        middle[x] = (int16_t)(INT16_MAX - middle[-x]);
}

void frl_tabulate_fixed_tanh(int16_t *table, int bits)
{
    int16_t *middle = table - INT16_MIN;
    for (int32_t x = INT16_MIN; x <= 0; x++)
        middle[x] = frl_fixed_tanh(x, bits);
    for (int32_t x = 1; x <= INT16_MAX; x++)
        middle[x] = (int16_t)-middle[-x];
}
