/* RNNs and LSTMs: of one step or a sequence, in one direction or both. */
#include "formats/recurrent.h"

#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

/* ---- Gathering one direction's operands ---- */

typedef struct way {
    frl_direction direction;
    size_t states; /* the input that is the hidden state. An LSTM's cell is the next. */
} way;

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

/* The first four intermediate tensors hold the gates' sums, if those are normalised. */
enum {
    GATED_INTERMEDIATE = 4,
    INTERMEDIATES
};

/* Whether LiteRT runs the operator with 8-bit values and 16-bit gates. */
static bool is_integer_lstm(const frl_lite_call *call)
{
    return call->in[0]->type == FRL_INT8 && call->record->intermediates.count == INTERMEDIATES;
}

static frl_gate lstm_gate(const frl_lite_call *call, lstm_places places, size_t place)
{
    frl_tensor *const *in = call->in + places.weights;
    const frl_tensor *sum =
        is_integer_lstm(call) ? &frl_lite_intermediate(call, place)->declared : NULL;
    return (frl_gate){
        .weights = in[place],
        .other_weights = places.other_weights ? call->in[places.other_weights + place] : NULL,
        .recurrent = in[RECURRENT + place],
        .peepholes = place == CELL_GATE ? NULL : in[PEEPHOLES + FRL_MIN(place, CELL_GATE)],
        .bias = in[BIASES + place],
        .norm = places.norm ? call->in[places.norm + place] : NULL,
        .sum_scale = sum && frl_is_quantised(sum) ? frl_tensor_scale(sum, 0) : 0,
    };
}

static bool has_same_operands(const frl_gate *gate, const frl_gate *first, size_t place)
{
    return gate->weights && gate->recurrent && !gate->bias == !first->bias &&
           !gate->other_weights == !first->other_weights && !gate->norm == !first->norm &&
           (place == CELL_GATE || !gate->peepholes == !first->peepholes);
}

static way lstm_direction(frl_lite_call *call, lstm_places places)
{
    static const size_t order[] = {INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CELL_GATE};
    bool is_coupled = !call->in[places.weights + INPUT_GATE];
    frl_direction direction = {
        .cell = is_coupled ? FRL_CELL_LSTM_NO_INPUT : FRL_CELL_LSTM,
        .projection = call->in[places.weights + PROJECTION],
        .projection_bias = call->in[places.weights + PROJECTION_BIAS],
    };
    for (size_t i = 0; i + is_coupled < FRL_COUNT_OF(order); i++) {
        direction.gates[i] = lstm_gate(call, places, order[i + is_coupled]);
        if (!has_same_operands(&direction.gates[i], &direction.gates[0], order[i + is_coupled]))
            frl_lite_fail(call, "one of its gates lacks weights, or an operand that another has");
    }
    if (!call->in[places.states] || !call->in[places.states + 1])
        frl_lite_fail(call, "its inputs %zu and %zu must be its states", places.states,
                      places.states + 1);
    return (way){direction, places.states};
}

/* From `first` on come the weights, the recurrent weights, the bias and the state. */
static way rnn_direction(const frl_lite_call *call, size_t first, frl_tensor *other_weights)
{
    frl_tensor *const *in = call->in + first;
    return (way){{.gates = {{in[0], other_weights, in[1], .bias = in[2]}}}, first + 3};
}

/* ---- One direction as a layer ---- */

/* Recurrent weights may be a vector, which stands for a diagonal matrix. */
static frl_tensor *as_matrix(frl_tensor *weights)
{
    if (!weights || !weights->is_constant || weights->rank != 1)
        return weights;
    frl_tensor *places = iota(dimension(weights, 0));
    frl_tensor *on_diagonal = frl_make_binary(FRL_FN_EQUAL, unsqueeze(places, 1), places);
    return frl_make_select(on_diagonal, weights, frl_lite_zero(weights->graph, weights));
}

static frl_tensor *encoded_like(frl_tensor *x, const frl_tensor *like)
{
    bool is_real = x && frl_type_is_float(x->type);
    return is_real && frl_is_quantised(like) ? frl_make_quantise(x, like, true) : x;
}

/* Other quantised forms than the integer LSTM go through floats. */
static void suit_floats(frl_direction *direction)
{
    const frl_tensor *x = direction->x = frl_make_dequantise(direction->x);
    for (frl_gate *gate = direction->gates; gate < direction->gates + FRL_MOST_GATES; gate++) {
        gate->weights = frl_lite_weights_for(x, gate->weights);
        gate->other_weights = frl_lite_weights_for(x, gate->other_weights);
        gate->recurrent = frl_lite_weights_for(x, as_matrix(gate->recurrent));
        gate->peepholes = frl_lite_weights_for(x, gate->peepholes);
    }
    direction->projection = frl_lite_weights_for(x, direction->projection);
}

static void suit_integers(const frl_lite_call *call, frl_direction *direction)
{
    const frl_tensor *gated = &frl_lite_intermediate(call, GATED_INTERMEDIATE)->declared;
    direction->gated_scale = frl_is_quantised(gated) ? frl_tensor_scale(gated, 0) : 0;
    /* Before a projection, LiteRT takes this zero point to have the opposite sign. */
    int64_t zero_point = frl_tensor_zero_point(gated, 0);
    direction->gated_zero_point = direction->projection ? -zero_point : zero_point;
    for (size_t i = 0; i < FRL_MOST_GATES; i++)
        direction->gates[i].recurrent = as_matrix(direction->gates[i].recurrent);
}

/* Returns every step's output, and gives the states their next values. */
static frl_tensor *run_direction(frl_lite_call *call, way given)
{
    frl_direction *direction = &given.direction;
    direction->hidden = call->in[given.states];
    direction->cell_state = direction->cell == FRL_CELL_PLAIN ? NULL : call->in[given.states + 1];
    direction->activation = call->options->activation;
    direction->cell_clip = call->options->cell_clip;
    direction->projection_clip = call->options->projection_clip;
    if (is_integer_lstm(call))
        suit_integers(call, direction);
    else
        suit_floats(direction);
    frl_layer *layer = frl_lower_direction(call->graph, *direction);
    for (size_t i = 1; layer && i < layer->output_count; i++) {
        frl_tensor *state = call->in[given.states + i - 1];
        frl_tensor *next = encoded_like(frl_layer_result(layer, i), state);
        frl_lite_update(call, given.states + i - 1, reshape_to(next, frl_make_shape(state)));
    }
    return encoded_like(frl_layer_result(layer, 0), call->like);
}

/* ---- The operators ---- */

/* Puts the steps first, or back again. */
static frl_tensor *in_order(const frl_lite_call *call, frl_tensor *x)
{
    return call->options->time_major || !x ? x : frl_make_transpose(x, FRL_INTS(1, 0, 2));
}

static frl_tensor *one_step(frl_lite_call *call, way given)
{
    given.direction.x = unsqueeze(call->in[0], 0);
    return squeeze(run_direction(call, given), 0);
}

static frl_tensor *one_way(frl_lite_call *call, way given)
{
    given.direction.x = in_order(call, call->in[0]);
    return in_order(call, run_direction(call, given));
}

/* A second input that has no weights of its own is what the backward direction reads. */
static frl_tensor *both_ways(frl_lite_call *call, way forward, way backward, frl_tensor *other_x)
{
    bool merges = call->options->merge_outputs;
    bool has_weights = forward.direction.gates[0].other_weights;
    if (call->output_count != (merges ? 1 : 2))
        return frl_lite_fail(call, "it has %zu outputs, but should have %d", call->output_count,
                             merges ? 1 : 2);
    if (has_weights == !backward.direction.gates[0].other_weights || (has_weights && !other_x))
        return frl_lite_fail(call, "its auxiliary weights lack their input, or one direction");
    other_x = in_order(call, other_x);
    forward.direction.x = in_order(call, call->in[0]);
    backward.direction.x = other_x && !has_weights ? other_x : forward.direction.x;
    forward.direction.other_x = backward.direction.other_x = has_weights ? other_x : NULL;
    backward.direction.reverse = true;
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
    way forward = lstm_direction(call, (lstm_places){1, 35, .other_weights = 40});
    way backward = lstm_direction(call, (lstm_places){18, 37, .other_weights = 44});
    return both_ways(call, forward, backward, call->in[39]);
}
