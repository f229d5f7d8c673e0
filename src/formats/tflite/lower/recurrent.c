/* RNNs and LSTMs: of one step or a sequence, in one direction or both. */
#include "formats/tflite/lower/recurrent.h"

#include <inttypes.h>
#include <math.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

/* ---- Gathering one direction's operands ---- */

/* Where an LSTM's operands start. 0 stands for none. */
typedef struct lstm_places {
    size_t weights, states, norm, other_weights;
} lstm_places;

/* After the input's weights. Each of the first three starts a run with one for each gate. */
enum {
    RECURRENT = 4,
    PEEPHOLES = 8,
    BIASES = 11,
    PROJECTION = 15,
    PROJECTION_BIAS = 16,
};

enum {
    INPUT_GATE,
    FORGET_GATE,
    CELL_GATE,
    OUTPUT_GATE
};

static frl_lite_gate lstm_gate(const frl_lite_call *call, lstm_places places, size_t place)
{
    frl_tensor *const *in = call->in + places.weights;
    return (frl_lite_gate){
        .weights = in[place],
        .other_weights = places.other_weights ? call->in[places.other_weights + place] : NULL,
        .recurrent = in[RECURRENT + place],
        .peepholes = place == CELL_GATE ? NULL : in[PEEPHOLES + FRL_MIN(place, CELL_GATE)],
        .bias = in[BIASES + place],
        .norm = places.norm ? call->in[places.norm + place] : NULL,
        .place = place,
    };
}

static bool has_same_operands(const frl_lite_gate *gate, const frl_lite_gate *first)
{
    return gate->weights && gate->recurrent && !gate->bias == !first->bias &&
           !gate->other_weights == !first->other_weights && !gate->norm == !first->norm &&
           (gate->place == CELL_GATE || !gate->peepholes == !first->peepholes);
}

static frl_lite_direction lstm_direction(frl_lite_call *call, lstm_places places)
{
    static const size_t order[] = {INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE};
    bool is_coupled = !call->in[places.weights + INPUT_GATE];
    frl_lite_direction direction = {
        .cell = is_coupled ? FRL_CELL_LSTM_NO_INPUT : FRL_CELL_LSTM,
        .projection = call->in[places.weights + PROJECTION],
        .projection_bias = call->in[places.weights + PROJECTION_BIAS],
        .states = places.states,
    };
    for (size_t i = 0; i + is_coupled < FRL_COUNT_OF(order); i++) {
        direction.gates[i] = lstm_gate(call, places, order[i + is_coupled]);
        if (!has_same_operands(&direction.gates[i], &direction.gates[0]))
            frl_lite_fail(call, "one of its gates lacks weights, or an operand that another has");
    }
    if (!call->in[places.states] || !call->in[places.states + 1])
        frl_lite_fail(call, "its inputs %zu and %zu must be its states", places.states,
                      places.states + 1);
    return direction;
}

/* From `first` on come the weights, the recurrent weights, the bias and the state. */
static frl_lite_direction rnn_direction(const frl_lite_call *call, size_t first,
                                        frl_tensor *other_weights)
{
    frl_tensor *const *in = call->in + first;
    return (frl_lite_direction){
        .gates = {{in[0], other_weights, in[1], .bias = in[2]}},
        .states = first + 3,
    };
}

/* ---- One direction as a layer ---- */

/* As the layer takes an operand: real values if `x` is a float, and otherwise the stored ones. */
static frl_tensor *suited(const frl_tensor *x, frl_tensor *operand)
{
    return frl_type_is_float(x->type) ? frl_lite_weights_for(x, operand)
                                      : frl_make_unscaled(operand);
}

/* Recurrent weights may be a vector, which stands for a diagonal matrix. */
static frl_tensor *as_matrix(frl_tensor *weights)
{
    if (!weights || !weights->is_constant || weights->rank != 1)
        return weights;
    frl_tensor *places = iota(dimension(weights, 0));
    frl_tensor *on_diagonal = frl_make_binary(FRL_FN_EQUAL, unsqueeze(places, 1), places);
    return frl_make_select(on_diagonal, weights, frl_lite_zero(weights->graph, weights));
}

/* One operand of every gate, named by its offset in frl_lite_gate, one after another. */
static frl_tensor *stacked(const frl_lite_direction *direction, const frl_tensor *x, size_t offset)
{
    frl_tensor *parts[FRL_MOST_GATES];
    size_t count = 0;
    for (size_t i = 0; i < FRL_MOST_GATES; i++) {
        frl_tensor *part = *(frl_tensor *const *)((const char *)&direction->gates[i] + offset);
        if (part)
            parts[count++] = suited(x, part);
    }
    return count ? frl_make_concat(0, count, parts) : NULL;
}

#define STACKED(direction, x, member) stacked(direction, x, offsetof(frl_lite_gate, member))

static frl_tensor *input_product(const frl_lite_direction *direction, frl_tensor *x)
{
    frl_tensor *weights = STACKED(direction, x, weights);
    frl_tensor *bias = direction->gates[0].norm ? NULL : STACKED(direction, x, bias);
    frl_tensor *sums = frl_make_dense(x, weights, bias);
    if (!direction->other_x)
        return sums;
    return plus(sums,
                frl_make_dense(direction->other_x, STACKED(direction, x, other_weights), NULL));
}

static void set_float_options(frl_lite_call *call, frl_layer *layer)
{
    static const struct {
        frl_activation activation;
        double alpha, beta;
    } rows[] = {
        [FRL_LITE_LINEAR] = {FRL_ACTIVATION_LINEAR, 1, 0},
        [FRL_LITE_RELU] = {FRL_ACTIVATION_CLAMP, 0, INFINITY},
        [FRL_LITE_RELU_N1_TO_1] = {FRL_ACTIVATION_CLAMP, -1, 1},
        [FRL_LITE_RELU6] = {FRL_ACTIVATION_CLAMP, 0, 6},
        [FRL_LITE_TANH] = {FRL_ACTIVATION_TANH},
    };
    const frl_lite_options *options = call->options;
    int64_t fused = options->activation;
    if (fused < 0 || fused >= (int64_t)FRL_COUNT_OF(rows)) {
        frl_lite_refuse(call, "the activation %" PRId64 " is not implemented", fused);
        return;
    }
    const double alpha = rows[fused].alpha;
    const double beta = rows[fused].beta;
    const double factors[] = {0, 0, alpha, beta, alpha, beta};
    const double limits[] = {INFINITY, options->cell_clip > 0 ? options->cell_clip : INFINITY,
                             options->projection_clip > 0 ? options->projection_clip : INFINITY};
    frl_layer_set_ints(
        layer, FRL_ATTR_ACTIVATIONS,
        FRL_INTS(FRL_ACTIVATION_SIGMOID, rows[fused].activation, rows[fused].activation));
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(factors), factors);
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, FRL_COUNT_OF(limits), limits);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, 1e-8);
}

static frl_tensor *encoded_like(frl_tensor *x, const frl_tensor *like)
{
    bool is_real = x && frl_type_is_float(x->type);
    return is_real && frl_is_quantised(like) ? frl_make_quantise(x, like, true) : x;
}

/* A variable tensor may have any shape with the right number of values. */
static frl_tensor *state_as_rows(const frl_tensor *x, frl_tensor *state, frl_tensor *batch)
{
    state = reshape_to(state, JOIN(batch, LIST(x->graph, -1)));
    return frl_type_is_float(x->type) ? frl_make_dequantise(state) : state;
}

static frl_layer *begin_direction(frl_lite_call *call, frl_lite_direction *direction, frl_tensor *x)
{
    frl_tensor *in[FRL_RECURRENT_PROJECTION_BIAS + 1] = {input_product(direction, x)};
    for (size_t i = 0; i < FRL_MOST_GATES; i++)
        direction->gates[i].recurrent = as_matrix(direction->gates[i].recurrent);
    in[FRL_RECURRENT_WEIGHTS] = STACKED(direction, x, recurrent);
    frl_tensor *batch = dimension(x, 1);
    in[FRL_RECURRENT_HIDDEN] = state_as_rows(x, call->in[direction->states], batch);
    if (direction->cell != FRL_CELL_PLAIN)
        in[FRL_RECURRENT_CELL] = state_as_rows(x, call->in[direction->states + 1], batch);
    in[FRL_RECURRENT_PEEPHOLES] = STACKED(direction, x, peepholes);
    in[FRL_RECURRENT_NORM] = STACKED(direction, x, norm);
    if (in[FRL_RECURRENT_NORM])
        in[FRL_RECURRENT_BIAS] = STACKED(direction, x, bias);
    in[FRL_RECURRENT_PROJECTION] = suited(x, direction->projection);
    in[FRL_RECURRENT_PROJECTION_BIAS] = suited(x, direction->projection_bias);
    return frl_layer_begin(call->graph, FRL_OP_RECURRENT, FRL_COUNT_OF(in), in);
}

/* Returns every step's output, and gives the states their next values. Other quantised forms than
 * the integer LSTM go through floats. */
static frl_tensor *run_direction(frl_lite_call *call, frl_lite_direction direction)
{
    bool is_integer = frl_lite_is_integer_lstm(call);
    frl_tensor *x = is_integer ? direction.x : frl_make_dequantise(direction.x);
    if (frl_graph_failed(call->graph))
        return NULL;
    frl_layer *layer = begin_direction(call, &direction, x);
    if (!layer)
        return NULL;
    frl_layer_set_int(layer, FRL_ATTR_CELL, direction.cell);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, direction.reverse);
    if (is_integer)
        frl_lite_set_integer_lstm(call, &direction, layer);
    else
        set_float_options(call, layer);
    frl_tensor *y = frl_layer_end(layer);
    for (size_t i = 1; y && i < layer->output_count; i++) {
        frl_tensor *state = call->in[direction.states + i - 1];
        frl_tensor *next = encoded_like(frl_layer_result(layer, i), state);
        frl_lite_update(call, direction.states + i - 1, reshape_to(next, frl_make_shape(state)));
    }
    return encoded_like(y, call->like);
}

/* ---- The operators ---- */

/* Puts the steps first, or back again. */
static frl_tensor *in_order(const frl_lite_call *call, frl_tensor *x)
{
    return call->options->time_major || !x ? x : frl_make_transpose(x, FRL_INTS(1, 0, 2));
}

static frl_tensor *one_step(frl_lite_call *call, frl_lite_direction direction)
{
    direction.x = unsqueeze(call->in[0], 0);
    return squeeze(run_direction(call, direction), 0);
}

static frl_tensor *one_way(frl_lite_call *call, frl_lite_direction direction)
{
    direction.x = in_order(call, call->in[0]);
    return in_order(call, run_direction(call, direction));
}

/* A second input that has no weights of its own is what the backward direction reads. */
static frl_tensor *both_ways(frl_lite_call *call, frl_lite_direction forward,
                             frl_lite_direction backward, frl_tensor *other_x)
{
    bool merges = call->options->merge_outputs;
    bool has_weights = forward.gates[0].other_weights;
    if (call->output_count != (merges ? 1 : 2))
        return frl_lite_fail(call, "it has %zu outputs, but should have %d", call->output_count,
                             merges ? 1 : 2);
    if (has_weights == !backward.gates[0].other_weights || (has_weights && !other_x))
        return frl_lite_fail(call, "its auxiliary weights lack their input, or one direction");
    other_x = in_order(call, other_x);
    forward.x = in_order(call, call->in[0]);
    backward.x = other_x && !has_weights ? other_x : forward.x;
    forward.other_x = backward.other_x = has_weights ? other_x : NULL;
    backward.reverse = true;
    frl_tensor *results[2] = {run_direction(call, forward)};
    results[1] = run_direction(call, backward);
    if (merges)
        return in_order(call, frl_make_concat(2, FRL_COUNT_OF(results), results));
    call->results[1] = in_order(call, results[1]);
    return in_order(call, results[0]);
}

frl_tensor *frl_lite_rnn(frl_lite_call *call)
{
    return one_step(call, rnn_direction(call, 1, NULL));
}

frl_tensor *frl_lite_sequence_rnn(frl_lite_call *call)
{
    return one_way(call, rnn_direction(call, 1, NULL));
}

frl_tensor *frl_lite_bidirectional_rnn(frl_lite_call *call)
{
    return both_ways(call, rnn_direction(call, 1, call->in[10]),
                     rnn_direction(call, 5, call->in[11]), call->in[9]);
}

static const lstm_places one_way_places = {.weights = 1, .states = 18, .norm = 20};

frl_tensor *frl_lite_lstm(frl_lite_call *call)
{
    if (call->options->mode == 1)
        return frl_lite_basic_lstm(call);
    if (call->options->mode)
        return frl_lite_refuse(call, "the kernel type %" PRId64 " is not implemented",
                               call->options->mode);
    if (call->output_count != 1)
        return frl_lite_fail(call, "it has %zu outputs, but should have 1", call->output_count);
    return one_step(call, lstm_direction(call, one_way_places));
}

frl_tensor *frl_lite_sequence_lstm(frl_lite_call *call)
{
    return one_way(call, lstm_direction(call, one_way_places));
}

frl_tensor *frl_lite_bidirectional_lstm(frl_lite_call *call)
{
    frl_lite_direction forward = lstm_direction(call, (lstm_places){1, 35, .other_weights = 40});
    frl_lite_direction backward = lstm_direction(call, (lstm_places){18, 37, .other_weights = 44});
    return both_ways(call, forward, backward, call->in[39]);
}
