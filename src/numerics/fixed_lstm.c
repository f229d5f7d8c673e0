#include "fixed_lstm.h"

#include "fixed_softmax.h"

enum {
    NORM_BITS = 10 /* of the fraction, in a mean and in a standardised value */
};

static int64_t rescale(int64_t value, frl_multiplier by)
{
    return frl_rescale_fixed(value, by, true);
}

static int16_t saturate(int64_t value)
{
    return (int16_t)frl_clamp(value, INT16_MIN, INT16_MAX);
}

static int64_t times_power_of_two(int64_t value, int exponent)
{
    return frl_clamp(value * (1 << exponent), INT32_MIN, INT32_MAX);
}

/* The variance is brought between 2^27 and 2^29 by a power of 4. Five Newton steps follow, from 1,
 * with 28 bits of fraction. */
static frl_multiplier inverse_root(int64_t variance)
{
    if (variance <= 1)
        return (frl_multiplier){INT32_MAX, 31};
    int shift = 11;
    for (; variance >= 1 << 29; variance /= 4)
        shift++;
    for (; variance < 1 << 27; variance *= 4)
        shift--;
    const int64_t half = frl_shift_rounding(variance >> 1, 1);
    int64_t root = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const int64_t cube =
            times_power_of_two(frl_fraction_product(frl_fraction_product(root, root), root), 6);
        root = times_power_of_two(
            frl_fraction_product(3 << 27, root) - frl_fraction_product(half, cube), 3);
    }
    root = frl_fraction_product(root, 1518500250); /* the root of a half */
    if (shift < 0)
        return (frl_multiplier){(int32_t)times_power_of_two(root, -shift), 31};
    return (frl_multiplier){(int32_t)root, 31 + shift};
}

void frl_fixed_standardise(const frl_fixed_lstm *lstm, int gate, const int16_t *norm,
                           const int32_t *bias, int32_t *values)
{
    const int64_t units = (int64_t)lstm->units;
    const int64_t one = 1 << NORM_BITS;
    int64_t sum = 0;
    int64_t squares = 0;
    for (int64_t i = 0; i < units; i++) {
        sum += values[i];
        squares += (int64_t)values[i] * values[i];
    }
    const int64_t mean = sum * one / units;
    const int64_t variance = (squares * (one * one / units) - mean * mean) / (one * one);
    const frl_multiplier by = inverse_root(variance < 1 ? lstm->least_variance[gate] : variance);
    for (int64_t i = 0, at = gate * units; i < units; i++, at++) {
        const int64_t scaled =
            rescale(values[i] * one - mean, by) * norm[at] + (bias ? bias[at] : 0);
        values[i] = saturate(
            rescale(frl_shift_rounding(scaled, NORM_BITS), lstm->by[FRL_SCALE_NORM + gate]));
    }
}

/* Returns the gate's values, or NULL if the cell has no such gate. */
static int32_t *open_gate(const frl_fixed_lstm *lstm, const frl_fixed_step *step, int gate)
{
    if (gate == FRL_NO_GATE)
        return NULL;
    const size_t first = (size_t)gate * lstm->units;
    const bool is_candidate = gate == lstm->gates.candidate;
    const frl_multiplier *by = lstm->by + gate;
    int32_t *values = step->work + first;
    for (size_t i = 0; i < lstm->units; i++)
        values[i] = saturate(saturate(rescale(step->inputs[first + i], by[FRL_SCALE_INPUT])) +
                             rescale(step->sums[first + i], by[FRL_SCALE_RECURRENT]));
    for (size_t i = 0; step->peepholes && !is_candidate && i < lstm->units; i++)
        values[i] =
            saturate(values[i] + rescale((int64_t)step->peepholes[first + i] * step->cell[i],
                                         by[FRL_SCALE_PEEPHOLE]));
    if (step->norm)
        frl_fixed_standardise(lstm, gate, step->norm, step->bias, values);
    for (size_t i = 0; i < lstm->units; i++)
        values[i] =
            is_candidate ? frl_fixed_tanh(values[i], FRL_GATE_BITS) : frl_fixed_sigmoid(values[i]);
    return values;
}

void frl_fixed_lstm_step(const frl_fixed_lstm *lstm, const frl_fixed_step *step)
{
    const int32_t *input = open_gate(lstm, step, lstm->gates.input);
    const int32_t *forget = open_gate(lstm, step, lstm->gates.forget);
    int32_t *candidate = open_gate(lstm, step, lstm->gates.candidate);
    if (!candidate || (!input && !forget))
        return;
    for (size_t i = 0; i < lstm->units; i++) {
        const int64_t admitted = input ? input[i] : INT16_MAX - forget[i];
        const int64_t kept = forget ? forget[i] : INT16_MAX - input[i];
        const int64_t cell =
            frl_shift_rounding(kept * step->cell[i], FRL_UNIT_BITS) +
            frl_shift_rounding(admitted * candidate[i], 2 * FRL_UNIT_BITS - lstm->cell_bits);
        step->cell[i] = (int16_t)frl_clamp(cell, lstm->cell_least, lstm->cell_most);
    }

    const int32_t *output = open_gate(lstm, step, lstm->gates.output);
    int32_t *squashed = candidate;
    for (size_t i = 0; i < lstm->units; i++)
        squashed[i] = frl_fixed_tanh(step->cell[i], lstm->cell_bits);
    for (size_t i = 0; output && i < lstm->units; i++) {
        const int64_t product =
            rescale((int64_t)output[i] * squashed[i], lstm->by[FRL_SCALE_PRODUCT]);
        step->product[i] = (int8_t)frl_clamp(product + lstm->product_zero, INT8_MIN, INT8_MAX);
    }
}

void frl_fixed_lstm_project(const frl_fixed_lstm *lstm, const int32_t *sums, const int32_t *bias,
                            size_t count, int8_t *hidden)
{
    for (size_t i = 0; i < count; i++) {
        const int64_t value =
            rescale((int64_t)sums[i] + (bias ? bias[i] : 0), lstm->by[FRL_SCALE_PROJECTION]);
        hidden[i] =
            (int8_t)frl_clamp(value + lstm->hidden_zero, lstm->hidden_least, lstm->hidden_most);
    }
}
