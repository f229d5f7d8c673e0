/* One step of an integer LSTM after its products: base/fixed_lstm.c and its curves, in 32-bit lanes
 * and to the same bits. */
#ifndef FRL_CPU_KERNELS_RECURRENT_INTEGER_H
#define FRL_CPU_KERNELS_RECURRENT_INTEGER_H

#include "narrow.h"
#include "recurrent.h"

typedef int16_t cell_shorts __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE vi32 load_cell_shorts(const int16_t *from, size_t count)
{
    cell_shorts values = {0};
    if (count >= LANES)
        memcpy(&values, from, sizeof values);
    else
        memcpy(&values, from, count * sizeof *from);
    return __builtin_convertvector(values, vi32);
}

INLINE void store_cell_shorts(int16_t *to, vi32 words, size_t count)
{
    const cell_shorts values = __builtin_convertvector(words, cell_shorts);
    if (count >= LANES)
        memcpy(to, &values, sizeof values);
    else
        memcpy(to, &values, count * sizeof *to);
}

INLINE vi32 held_within(vi32 value, int32_t least, int32_t most)
{
    return min_i32(max_i32(value, splat_i32(least)), splat_i32(most));
}

/* An int16, and a term of any size. */
INLINE vi32 add_to_short(vi32 sum, vi32 term)
{
    return held_within(sum + held_within(term, -(1 << 17), 1 << 17), INT16_MIN, INT16_MAX);
}

INLINE vi32 shift_ties_away(vi32 value, int shift)
{
    return (value + (1 << (shift - 1)) + (value >> 31)) >> shift;
}

INLINE fixed_scale cell_scale(const frl_fixed_lstm *lstm, int index)
{
    const frl_multiplier by = lstm->by[index];
    return fixed_scale_of(splat_i32(by.multiplier), splat_i32(by.shift), FRL_ROUNDING_DOUBLE);
}

/* ---- The curves ---- */

INLINE vi32 unit_product(vi32 a, vi32 b)
{
    return (a * b + (1 << 14)) >> FRL_UNIT_BITS;
}

INLINE vi32 fixed_decay(vi32 size, int bits)
{
    const vi32 quarters = (size - 1) >> (bits - 2);
    const vi32 d = (quarters * (1 << (bits - 2)) - size) * (1 << (15 - bits)) + (1 << 12);
    const vi32 square = unit_product(d, d);
    const vi32 high = shift_ties_away(unit_product(square, square), 2) + unit_product(square, d);
    const vi32 series = d + shift_ties_away(unit_product(high, splat_i32(FRL_THIRD)) + square, 1);
    const vi32 middle = splat_i32(FRL_EXP_OF_MINUS_EIGHTH);
    vi32 result = min_i32(middle + unit_product(middle, series), splat_i32(INT16_MAX));
    UNROLL
    for (size_t i = 0; i < FRL_COUNT_OF(frl_decay_factors); i++)
        result = select_i32((quarters & (1 << i)) != 0,
                            unit_product(result, splat_i32(frl_decay_factors[i])), result);
    return result & (quarters < (1 << FRL_COUNT_OF(frl_decay_factors)));
}

INLINE vi32 fixed_two_over_one_plus(vi32 x)
{
    const vi32 half = (x + (1 << 15)) >> 1;
    vi32 estimate = FRL_RECIPROCAL_START + unit_product(half, splat_i32(FRL_RECIPROCAL_SLOPE));
    UNROLL
    for (int step = 0; step < 3; step++)
        estimate += 4 * unit_product(estimate, (1 << 13) - unit_product(half, estimate));
    return estimate;
}

/* In place, and in whole vectors. Each loop is short, so that several of its turns overlap. */
static void apply_fixed_curve(const frl_cpu_cell *job, int32_t *values, bool is_tanh, int bits)
{
    enum {
        AT_ONCE = 8
    };
    for (size_t done = 0; done < job->count; done += (size_t)AT_ONCE * LANES) {
        const size_t vectors = FRL_MIN(frl_divide_up(job->count - done, LANES), (size_t)AT_ONCE);
        vi32 curve[AT_ONCE];
        for (size_t v = 0; v < vectors; v++) {
            const vi32 x = load_i32(values + done + v * LANES, LANES);
            curve[v] = fixed_decay(max_i32(max_i32(x, -x), splat_i32(1)), bits - is_tanh);
        }
        for (size_t v = 0; v < vectors; v++) {
            const vi32 x = load_i32(values + done + v * LANES, LANES);
            const vi32 inverse = fixed_two_over_one_plus(curve[v]);
            const vi32 size =
                min_i32(is_tanh ? 4 * (inverse - (1 << 13)) : 2 * inverse, splat_i32(INT16_MAX));
            const vi32 y = select_i32(x > 0, size, (is_tanh ? 0 : INT16_MAX) - size);
            store_i32(values + done + v * LANES,
                      select_i32(x == 0, splat_i32(is_tanh ? 0 : 1 << 14), y), LANES);
        }
    }
}

/* ---- The step ---- */

static void add_peepholes_q8(const frl_cpu_cell *job, int gate, int32_t *sums)
{
    const fixed_scale by = cell_scale(job->fixed, FRL_SCALE_PEEPHOLE + gate);
    const int16_t *peepholes =
        (const int16_t *)job->peepholes + (size_t)gate * job->layer->units + job->first;
    const int16_t *cell = (const int16_t *)job->cell + job->first;
    EACH_UNIT(job, at, count, {
        const vi32 seen =
            load_cell_shorts(peepholes + at, count) * load_cell_shorts(cell + at, count);
        store_i32(sums + at, add_to_short(load_i32(sums + at, LANES), scale_fixed(seen, &by)),
                  LANES);
    })
}

static int32_t *open_gate_q8(const frl_cpu_cell *job, int gate)
{
    const bool is_candidate = gate == job->layer->gates.candidate;
    const fixed_scale of_input = cell_scale(job->fixed, FRL_SCALE_INPUT + gate);
    const fixed_scale of_state = cell_scale(job->fixed, FRL_SCALE_RECURRENT + gate);
    const int32_t *x = (const int32_t *)job->x + (size_t)gate * job->layer->units + job->first;
    int32_t *sums = sums_of_gate(job, gate);
    EACH_UNIT(job, at, count, {
        const vi32 input = scale_fixed(load_i32(x + at, count), &of_input);
        const vi32 state = scale_fixed(load_i32(sums + at, LANES), &of_state);
        store_i32(sums + at, add_to_short(held_within(input, INT16_MIN, INT16_MAX), state), LANES);
    })
    if (job->peepholes && !is_candidate)
        add_peepholes_q8(job, gate, sums);
    if (job->norm)
        frl_fixed_standardise(job->fixed, gate, job->norm, job->bias, sums);
    apply_fixed_curve(job, sums, is_candidate, FRL_GATE_BITS);
    return sums;
}

/* Leaves the new cell state in `candidate` too. */
static void update_cell_q8(const frl_cpu_cell *job, int32_t *candidate)
{
    const frl_fixed_lstm *lstm = job->fixed;
    const frl_gates gates = lstm->gates;
    const bool has_input = gates.input != FRL_NO_GATE;
    const bool has_forget = gates.forget != FRL_NO_GATE;
    const int32_t *admits = open_gate_q8(job, has_input ? gates.input : gates.forget);
    const int32_t *keeps = has_input && has_forget ? open_gate_q8(job, gates.forget) : admits;
    int16_t *cell = (int16_t *)job->cell + job->first;
    EACH_UNIT(job, at, count, {
        const vi32 admitted = load_i32(admits + at, LANES);
        const vi32 kept = load_i32(keeps + at, LANES);
        const vi32 old =
            (has_forget ? kept : INT16_MAX - kept) * load_cell_shorts(cell + at, count);
        const vi32 fresh =
            (has_input ? admitted : INT16_MAX - admitted) * load_i32(candidate + at, LANES);
        const vi32 next =
            held_within(shift_ties_away(old, FRL_UNIT_BITS) +
                            shift_ties_away(fresh, 2 * FRL_UNIT_BITS - lstm->cell_bits),
                        lstm->cell_least, lstm->cell_most);
        store_cell_shorts(cell + at, next, count);
        store_i32(candidate + at, next, LANES);
    })
}

static void step_cell_q8(const frl_cpu_cell *job)
{
    const frl_fixed_lstm *lstm = job->fixed;
    int32_t *squashed = open_gate_q8(job, lstm->gates.candidate);
    update_cell_q8(job, squashed);
    const int32_t *output = open_gate_q8(job, lstm->gates.output);
    apply_fixed_curve(job, squashed, true, lstm->cell_bits);
    const fixed_scale by = cell_scale(lstm, FRL_SCALE_PRODUCT);
    const frl_cpu_range range = {lstm->product_zero, INT8_MIN, INT8_MAX};
    int8_t *result = (int8_t *)job->result + job->first;
    for (size_t at = 0; at < job->count; at += LANES) {
        const vi32 product = load_i32(output + at, LANES) * load_i32(squashed + at, LANES);
        store_u8(result + at, narrow_integer(scale_fixed(product, &by), range), LANES);
    }
}

static void fill_recurrent_integer(frl_cpu_kernels *kernels)
{
    kernels->step_cell_q8 = step_cell_q8;
}

#endif
