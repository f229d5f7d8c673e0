/* What follows the products in one step of a float recurrent layer. */
#ifndef FRL_CPU_KERNELS_RECURRENT_H
#define FRL_CPU_KERNELS_RECURRENT_H

#include "backends/cpu/vector/functions.h"
#include "normalise.h"

/* Runs the statement for each vector of a cell's units, in one copy of the code. */
#define EACH_UNIT(job, at, count, ...)                               \
    for (size_t at = 0, end = (job)->count; at < end; at += LANES) { \
        const size_t count = FRL_MIN(end - at, (size_t)LANES);       \
        __VA_ARGS__;                                                 \
    }

/* A ratio of polynomials, fitted to within three parts in ten million. */
INLINE vf32 gate_tanh(vf32 x)
{
    static const float above[] = {1.34198235e-8F, 2.0661264e-5F, 0.00349899614F, 0.133839801F, 1};
    static const float below[] = {7.80472988e-7F, 3.29103845e-4F, 0.0258902069F, 0.46717301F, 1};
    x = clamp_f32(x, -9, 9);
    const vf32 square = x * x;
    return x * polynomial(square, FRL_COUNT_OF(above), above) /
           polynomial(square, FRL_COUNT_OF(below), below);
}

INLINE vf32 rare_activation(frl_activation kind, vf32 x, float alpha, float beta)
{
    switch (kind) {
    case FRL_ACTIVATION_CLAMP:
        return clamp_f32(x, alpha, beta);
    case FRL_ACTIVATION_LINEAR:
        return alpha * x + beta;
    case FRL_ACTIVATION_HARD_SIGMOID:
        return hard_sigmoid(x, alpha, beta);
    case FRL_ACTIVATION_SCALED_TANH:
        return alpha * gate_tanh(beta * x);
    case FRL_ACTIVATION_LEAKY_RELU:
        return select_f32(x < 0, alpha * x, x);
    case FRL_ACTIVATION_THRESHOLD:
        return select_f32(x > alpha, x, splat_f32(0));
    case FRL_ACTIVATION_ELU:
        return select_f32(x < 0, alpha * exponential_less_one(x), x);
    case FRL_ACTIVATION_SOFTSIGN:
        return x / (1 + absolute(x));
    default: /* FRL_ACTIVATION_SOFTPLUS */
        return softplus(x);
    }
}

/* In place, and in whole vectors. */
static void activate_f32(const frl_cpu_cell *job, size_t slot, float *values)
{
    const frl_activation kind = (frl_activation)job->layer->activations[slot];
    const double *factors = job->layer->factors + 2 * slot;
    const float *const end = values + job->count;
    for (; values < end && kind == FRL_ACTIVATION_SIGMOID; values += LANES)
        store_f32(values, sigmoid(load_f32(values, LANES)), LANES);
    for (; values < end && kind == FRL_ACTIVATION_TANH; values += LANES)
        store_f32(values, gate_tanh(load_f32(values, LANES)), LANES);
    for (; values < end; values += LANES) {
        const vf32 x = load_f32(values, LANES);
        store_f32(values, rare_activation(kind, x, (float)factors[0], (float)factors[1]), LANES);
    }
}

INLINE void *sums_of_gate(const frl_cpu_cell *job, int gate)
{
    return (int32_t *)job->sums + (size_t)gate * job->gate_stride + job->first;
}

static void normalise_gate_f32(const frl_cpu_cell *job, size_t first, float *sums)
{
    static const float no_bias = 0;
    const float *bias = job->bias ? (const float *)job->bias + first : &no_bias;
    const float limit = (float)job->layer->limits[FRL_LIMIT_SUMS];
    normalise_along(&(frl_cpu_normalising){
        .x = (const char *)sums,
        .y = (char *)sums,
        .count = 1,
        .length = job->count,
        .scale = {(const char *)((const float *)job->norm + first)},
        .bias = {(const char *)bias, .repeats = !job->bias},
        .function = FRL_FN_STANDARDISE,
        .epsilon = (float)job->layer->epsilon,
    });
    for (size_t at = 0; at < job->count; at += LANES)
        store_f32(sums + at, clamp_f32(load_f32(sums + at, LANES), -limit, limit), LANES);
}

/* Turns a gate's sums into its values. `reset`, if given, multiplies all that is not from x. */
static float *open_gate_f32(const frl_cpu_cell *job, int gate, const float *reset)
{
    const bool is_candidate = gate == job->layer->gates.candidate;
    const size_t first = (size_t)gate * job->layer->units + job->first;
    const float *x = job->x;
    const float *bias = job->norm ? NULL : job->bias;
    const float *peepholes = is_candidate ? NULL : job->peepholes;
    const float *cell = job->cell;
    const size_t own = job->first;
    const float limit = job->norm ? INFINITY : (float)job->layer->limits[FRL_LIMIT_SUMS];
    float *sums = sums_of_gate(job, gate);
    EACH_UNIT(job, at, count, {
        vf32 sum = load_f32(sums + at, LANES);
        if (bias)
            sum += load_f32(bias + first + at, count);
        if (peepholes)
            sum += load_f32(peepholes + first + at, count) * load_f32(cell + own + at, count);
        if (reset)
            sum *= load_f32(reset + at, LANES);
        sum += load_f32(x + first + at, count);
        store_f32(sums + at, clamp_f32(sum, -limit, limit), LANES);
    })
    if (job->norm)
        normalise_gate_f32(job, first, sums);
    activate_f32(job, is_candidate ? FRL_ACTIVATE_CANDIDATE : FRL_ACTIVATE_GATES, sums);
    return sums;
}

static void step_lstm_f32(const frl_cpu_cell *job)
{
    const frl_gates gates = job->layer->gates;
    const float limit = (float)job->layer->limits[FRL_LIMIT_CELL];
    const float *input = gates.input == FRL_NO_GATE ? NULL : open_gate_f32(job, gates.input, NULL);
    const float *forget =
        gates.forget == FRL_NO_GATE ? NULL : open_gate_f32(job, gates.forget, NULL);
    const float *admits = input ? input : forget;
    const float *keeps = forget ? forget : input;
    float *candidate = open_gate_f32(job, gates.candidate, NULL);
    float *cell = (float *)job->cell + job->first;
    EACH_UNIT(job, at, count, {
        const vf32 admitted = load_f32(admits + at, LANES);
        const vf32 kept = load_f32(keeps + at, LANES);
        const vf32 old = (forget ? kept : 1 - kept) * load_f32(cell + at, count);
        const vf32 fresh = load_f32(candidate + at, LANES);
        const vf32 next =
            clamp_f32(multiply_add(input ? admitted : 1 - admitted, fresh, old), -limit, limit);
        store_f32(cell + at, next, count);
        store_f32(candidate + at, next, LANES);
    })
    const float *output = open_gate_f32(job, gates.output, NULL);
    activate_f32(job, FRL_ACTIVATE_CELL, candidate);
    float *result = (float *)job->result + job->first;
    for (size_t at = 0; at < job->count; at += LANES)
        store_f32(result + at, load_f32(output + at, LANES) * load_f32(candidate + at, LANES),
                  LANES);
}

INLINE vf32 whole_sum(const frl_cpu_cell *job, int gate, size_t at, size_t count)
{
    const size_t own = (size_t)gate * job->layer->units + job->first + at;
    const vf32 sum = load_f32((const float *)sums_of_gate(job, gate) + at, LANES) +
                     load_f32((const float *)job->x + own, count);
    return job->bias ? sum + load_f32((const float *)job->bias + own, count) : sum;
}

/* The same without the options, in two loops whose gates overlap. */
static void step_usual_lstm_f32(const frl_cpu_cell *job)
{
    const frl_gates gates = frl_gates_of(FRL_CELL_LSTM);
    const float limit = (float)job->layer->limits[FRL_LIMIT_CELL];
    float *cell = (float *)job->cell + job->first;
    float *result = (float *)job->result + job->first;
    EACH_UNIT(job, at, count, {
        const vf32 admitted = sigmoid(whole_sum(job, gates.input, at, count));
        const vf32 kept = sigmoid(whole_sum(job, gates.forget, at, count));
        const vf32 fresh = gate_tanh(whole_sum(job, gates.candidate, at, count));
        const vf32 old = kept * load_f32(cell + at, count);
        const vf32 next = clamp_f32(multiply_add(admitted, fresh, old), -limit, limit);
        store_f32(cell + at, next, count);
        store_f32(result + at, next, LANES);
    })
    EACH_UNIT(job, at, count, {
        const vf32 output = sigmoid(whole_sum(job, gates.output, at, count));
        store_f32(result + at, output * gate_tanh(load_f32(result + at, LANES)), LANES);
    })
}

static bool is_usual_lstm(const frl_cpu_cell *job)
{
    const frl_recurrence *layer = job->layer;
    return layer->cell == FRL_CELL_LSTM && !job->peepholes && !job->norm &&
           isinf(layer->limits[FRL_LIMIT_SUMS]) &&
           layer->activations[FRL_ACTIVATE_GATES] == FRL_ACTIVATION_SIGMOID &&
           layer->activations[FRL_ACTIVATE_CANDIDATE] == FRL_ACTIVATION_TANH &&
           layer->activations[FRL_ACTIVATE_CELL] == FRL_ACTIVATION_TANH;
}

static void step_gru_f32(const frl_cpu_cell *job)
{
    const bool resets_after = job->layer->cell == FRL_CELL_GRU_RESET_AFTER;
    const float *reset = resets_after ? open_gate_f32(job, FRL_GATE_RESET, NULL) : NULL;
    const float *update = open_gate_f32(job, FRL_GATE_UPDATE, NULL);
    const float *candidate = open_gate_f32(job, job->layer->gates.candidate, reset);
    const float *hidden = (const float *)job->hidden + job->first;
    float *result = (float *)job->result + job->first;
    EACH_UNIT(job, at, count, {
        const vf32 kept = load_f32(update + at, LANES);
        const vf32 fresh = (1 - kept) * load_f32(candidate + at, LANES);
        store_f32(result + at, multiply_add(kept, load_f32(hidden + at, count), fresh), LANES);
    })
}

static void step_cell_f32(const frl_cpu_cell *job)
{
    if (is_usual_lstm(job))
        step_usual_lstm_f32(job);
    else if (frl_is_lstm(job->layer->gates))
        step_lstm_f32(job);
    else if (job->layer->cell != FRL_CELL_PLAIN)
        step_gru_f32(job);
    else
        memcpy((float *)job->result + job->first, open_gate_f32(job, 0, NULL),
               job->count * sizeof(float));
}

static void reset_cell_f32(const frl_cpu_cell *job)
{
    const float *reset = open_gate_f32(job, FRL_GATE_RESET, NULL);
    const float *hidden = (const float *)job->hidden + job->first;
    float *result = (float *)job->result + job->first;
    EACH_UNIT(
        job, at, count,
        store_f32(result + at, load_f32(reset + at, LANES) * load_f32(hidden + at, count), LANES))
}

static void fill_recurrent(frl_cpu_kernels *kernels)
{
    kernels->step_cell_f32 = step_cell_f32;
    kernels->reset_cell_f32 = reset_cell_f32;
}

#endif
