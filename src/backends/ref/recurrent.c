/* Each sequence of the batch runs by itself, with its state in scratch. */
#include <string.h>

#include "backends/ref/kernels.h"
#include "numerics/recurrence.h"

/* Scratch is this many runs, each as long as the wider of the two states. */
enum {
    RUNS = 2 * FRL_MOST_GATES + 3
};

size_t frl_ref_recurrent_scratch(const frl_layer *layer)
{
    frl_recurrence recurrence = frl_recurrence_of(layer);
    return frl_scratch_for(RUNS * (int64_t)FRL_MAX(recurrence.units, recurrence.width),
                           sizeof(frl_value));
}

/* ---- Floats ---- */

typedef struct sequence {
    frl_recurrence layer;
    frl_array in[FRL_RECURRENT_PROJECTION_BIAS + 1];
    frl_value *x, *gates; /* each unit of each gate */
    frl_value *hidden, *cell, *spare;
} sequence;

static double held(double x, double least, double most)
{
    x = x < least ? least : x;
    return x > most ? most : x;
}

static double limited(double x, double limit)
{
    return held(x, -limit, limit);
}

static double activate(const frl_recurrence *layer, size_t slot, double x)
{
    double alpha = layer->factors[2 * slot];
    double beta = layer->factors[2 * slot + 1];
    switch ((frl_activation)layer->activations[slot]) {
    case FRL_ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case FRL_ACTIVATION_TANH:
        return tanh(x);
    case FRL_ACTIVATION_CLAMP:
        return held(x, alpha, beta);
    case FRL_ACTIVATION_LINEAR:
        return alpha * x + beta;
    case FRL_ACTIVATION_HARD_SIGMOID:
        return held(alpha * x + beta, 0, 1);
    case FRL_ACTIVATION_SCALED_TANH:
        return alpha * tanh(beta * x);
    case FRL_ACTIVATION_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case FRL_ACTIVATION_THRESHOLD:
        return x > alpha ? x : 0;
    case FRL_ACTIVATION_ELU:
        return x < 0 ? alpha * expm1(x) : x;
    case FRL_ACTIVATION_SOFTSIGN:
        return x / (1 + fabs(x));
    default: /* FRL_ACTIVATION_SOFTPLUS */
        return fmax(x, 0) + log1p(exp(-fabs(x)));
    }
}

/* An element of an operand, which is 0 if the operand is omitted. */
static double entry(const sequence *run, frl_recurrent_input input, size_t at)
{
    return run->in[input].tensor ? frl_array_get(&run->in[input], (int64_t)at).real : 0;
}

static double row_times(const frl_array *matrix, size_t row, const frl_value *vector)
{
    frl_value weights[64];
    int64_t length = matrix->dims[1];
    double sum = 0;
    for (int64_t first = 0; first < length; first += FRL_COUNT_OF(weights)) {
        int64_t count = FRL_MIN(length - first, (int64_t)FRL_COUNT_OF(weights));
        frl_array_load(matrix, (int64_t)row * length + first, 1, count, weights);
        for (int64_t i = 0; i < count; i++)
            sum += weights[i].real * vector[first + i].real;
    }
    return sum;
}

static void standardise(const sequence *run, size_t first, frl_value *sums)
{
    size_t units = run->layer.units;
    double mean = 0;
    double variance = 0;
    for (size_t i = 0; i < units; i++)
        mean += sums[i].real / (double)units;
    for (size_t i = 0; i < units; i++)
        variance += (sums[i].real - mean) * (sums[i].real - mean) / (double)units;
    for (size_t i = 0; i < units; i++)
        sums[i].real = (sums[i].real - mean) / sqrt(variance + run->layer.epsilon) *
                           entry(run, FRL_RECURRENT_NORM, first + i) +
                       entry(run, FRL_RECURRENT_BIAS, first + i);
}

/* `reset`, if given, multiplies all that does not come from x. */
static const frl_value *open_gate(const sequence *run, int gate, const frl_value *hidden,
                                  const frl_value *reset)
{
    const frl_recurrence *layer = &run->layer;
    bool is_candidate = gate == layer->gates.candidate;
    bool normalises = run->in[FRL_RECURRENT_NORM].tensor;
    size_t first = (size_t)gate * layer->units;
    frl_value *sums = run->gates + first;
    for (size_t i = 0; i < layer->units; i++) {
        double sum = row_times(&run->in[FRL_RECURRENT_WEIGHTS], first + i, hidden);
        if (!normalises)
            sum += entry(run, FRL_RECURRENT_BIAS, first + i);
        if (!is_candidate && run->in[FRL_RECURRENT_PEEPHOLES].tensor)
            sum += entry(run, FRL_RECURRENT_PEEPHOLES, first + i) * run->cell[i].real;
        sums[i].real = run->x[first + i].real + (reset ? reset[i].real * sum : sum);
    }
    if (normalises)
        standardise(run, first, sums);
    for (size_t i = 0; i < layer->units; i++)
        sums[i].real = activate(layer, is_candidate ? FRL_ACTIVATE_CANDIDATE : FRL_ACTIVATE_GATES,
                                limited(sums[i].real, layer->limits[FRL_LIMIT_SUMS]));
    return sums;
}

static void step_plain(const sequence *run)
{
    const frl_value *candidate = open_gate(run, run->layer.gates.candidate, run->hidden, NULL);
    memcpy(run->hidden, candidate, run->layer.units * sizeof *candidate);
}

static void step_gru(const sequence *run)
{
    int last = run->layer.gates.candidate;
    const frl_value *update = open_gate(run, FRL_GATE_UPDATE, run->hidden, NULL);
    const frl_value *reset = open_gate(run, FRL_GATE_RESET, run->hidden, NULL);
    for (size_t i = 0; i < run->layer.units; i++)
        run->spare[i].real = reset[i].real * run->hidden[i].real;
    const frl_value *candidate = run->layer.cell == FRL_CELL_GRU
                                     ? open_gate(run, last, run->spare, NULL)
                                     : open_gate(run, last, run->hidden, reset);
    for (size_t i = 0; i < run->layer.units; i++)
        run->hidden[i].real =
            (1 - update[i].real) * candidate[i].real + update[i].real * run->hidden[i].real;
}

static void step_lstm(const sequence *run)
{
    const frl_recurrence *layer = &run->layer;
    frl_gates gates = layer->gates;
    bool has_input = gates.input != FRL_NO_GATE;
    bool has_forget = gates.forget != FRL_NO_GATE;
    const frl_value *input =
        open_gate(run, has_input ? gates.input : gates.forget, run->hidden, NULL);
    const frl_value *forget =
        has_input && has_forget ? open_gate(run, gates.forget, run->hidden, NULL) : input;
    const frl_value *candidate = open_gate(run, gates.candidate, run->hidden, NULL);
    for (size_t i = 0; i < layer->units; i++) {
        double admitted = has_input ? input[i].real : 1 - input[i].real;
        double kept = has_forget ? forget[i].real : 1 - forget[i].real;
        run->cell[i].real = limited(kept * run->cell[i].real + admitted * candidate[i].real,
                                    layer->limits[FRL_LIMIT_CELL]);
    }

    const frl_value *output = open_gate(run, gates.output, run->hidden, NULL);
    const frl_array *projection = &run->in[FRL_RECURRENT_PROJECTION];
    frl_value *product = projection->tensor ? run->spare : run->hidden;
    for (size_t i = 0; i < layer->units; i++)
        product[i].real = output[i].real * activate(layer, FRL_ACTIVATE_CELL, run->cell[i].real);
    for (size_t i = 0; projection->tensor && i < layer->width; i++)
        run->hidden[i].real = limited(row_times(projection, i, product) +
                                          entry(run, FRL_RECURRENT_PROJECTION_BIAS, i),
                                      layer->limits[FRL_LIMIT_PROJECTION]);
}

static void run_sequence(const frl_call *call, const sequence *run, int64_t item)
{
    const frl_recurrence *layer = &run->layer;
    const frl_array *lengths = &run->in[FRL_RECURRENT_LENGTHS];
    int64_t length = lengths->tensor ? frl_array_get(lengths, item).whole : INT64_MAX;
    int64_t width = (int64_t)layer->width;
    int64_t units = (int64_t)layer->units;
    int64_t depth = layer->gates.count * units;
    frl_array y = frl_call_output(call, 0);
    frl_array_load(&run->in[FRL_RECURRENT_HIDDEN], item * width, 1, width, run->hidden);
    if (frl_is_lstm(layer->gates))
        frl_array_load(&run->in[FRL_RECURRENT_CELL], item * units, 1, units, run->cell);
    for (size_t done = 0; done < layer->steps && !frl_call_is_cancelled(call); done++) {
        int64_t time = (int64_t)frl_recurrence_time(layer, done);
        int64_t row = time * (int64_t)layer->batch + item;
        frl_array_load(&run->in[FRL_RECURRENT_X], row * depth, 1, depth, run->x);
        if (time >= length)
            memset(run->spare, 0, layer->width * sizeof *run->spare);
        else if (frl_is_lstm(layer->gates))
            step_lstm(run);
        else if (layer->cell == FRL_CELL_PLAIN)
            step_plain(run);
        else
            step_gru(run);
        frl_array_store(&y, row * width, 1, width, time < length ? run->hidden : run->spare);
    }
    for (size_t i = 1; i < frl_layer_output_count(call->layer); i++) {
        frl_array state = frl_call_output(call, i);
        frl_array_store(&state, item * state.dims[1], 1, state.dims[1],
                        i == 1 ? run->hidden : run->cell);
    }
}

static void run_floats(const frl_call *call, const frl_recurrence *layer)
{
    size_t longest = FRL_MAX(layer->units, layer->width);
    sequence run = {.layer = *layer, .x = call->scratch};
    run.gates = run.x + FRL_MOST_GATES * longest;
    run.hidden = run.gates + FRL_MOST_GATES * longest;
    run.cell = run.hidden + longest;
    run.spare = run.cell + longest;
    for (size_t i = 0; i < FRL_COUNT_OF(run.in); i++)
        run.in[i] = frl_call_input(call, i);
    for (size_t item = 0; item < layer->batch && !frl_call_is_cancelled(call); item++)
        run_sequence(call, &run, (int64_t)item);
}

/* ---- Integers ---- */

static void multiply_bytes(const frl_array *matrix, const int8_t *vector, int32_t zero,
                           int32_t *sums)
{
    const int8_t *weights = (const int8_t *)matrix->data;
    for (int64_t row = 0; row < matrix->dims[0]; row++) {
        int64_t sum = 0;
        for (int64_t i = 0; i < matrix->dims[1]; i++)
            sum += (int64_t)*weights++ * (vector[i] - zero);
        sums[row] = (int32_t)sum;
    }
}

static const void *values_of(const frl_call *call, frl_recurrent_input input)
{
    return frl_layer_input(call->layer, input) ? call->inputs[input] : NULL;
}

static void run_integers(const frl_call *call, const frl_recurrence *layer)
{
    const frl_fixed_lstm lstm = frl_fixed_lstm_of(call->layer);
    const int32_t *projection_bias = values_of(call, FRL_RECURRENT_PROJECTION_BIAS);
    frl_array weights = frl_call_input(call, FRL_RECURRENT_WEIGHTS);
    frl_array projection = frl_call_input(call, FRL_RECURRENT_PROJECTION);
    size_t depth = (size_t)layer->gates.count * layer->units;
    int32_t *sums = call->scratch;
    frl_fixed_step step = {
        .sums = sums,
        .bias = values_of(call, FRL_RECURRENT_BIAS),
        .peepholes = values_of(call, FRL_RECURRENT_PEEPHOLES),
        .norm = values_of(call, FRL_RECURRENT_NORM),
        .work = sums + FRL_MAX(depth, layer->width),
    };
    int8_t *product = (int8_t *)(step.work + depth);

    memcpy(call->outputs[1], call->inputs[FRL_RECURRENT_HIDDEN], layer->batch * layer->width);
    memcpy(call->outputs[2], call->inputs[FRL_RECURRENT_CELL],
           layer->batch * layer->units * sizeof(int16_t));
    for (size_t done = 0; done < layer->steps && !frl_call_is_cancelled(call); done++) {
        for (size_t item = 0; item < layer->batch && !frl_call_is_cancelled(call); item++) {
            size_t row = frl_recurrence_time(layer, done) * layer->batch + item;
            int8_t *hidden = (int8_t *)call->outputs[1] + item * layer->width;
            step.inputs = (const int32_t *)call->inputs[FRL_RECURRENT_X] + row * depth;
            step.product = projection.tensor ? product : hidden;
            step.cell = (int16_t *)call->outputs[2] + item * layer->units;
            multiply_bytes(&weights, hidden, lstm.hidden_zero, sums);
            frl_fixed_lstm_step(&lstm, &step);
            if (projection.tensor) {
                multiply_bytes(&projection, product, lstm.product_zero, sums);
                frl_fixed_lstm_project(&lstm, sums, projection_bias, layer->width, hidden);
            }
            memcpy((int8_t *)call->outputs[0] + row * layer->width, hidden, layer->width);
        }
    }
}

frl_error *frl_ref_recurrent(const frl_call *call)
{
    frl_recurrence layer = frl_recurrence_of(call->layer);
    if (frl_call_input(call, FRL_RECURRENT_X).is_float)
        run_floats(call, &layer);
    else
        run_integers(call, &layer);
    return NULL;
}
