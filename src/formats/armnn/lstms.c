/* The four LSTMs. Their states are inputs and outputs. */
#include "formats/armnn/reader.h"
#include "formats/recurrent.h"

enum {
    X,
    HIDDEN,
    CELL
};

enum {
    NONE = UINT8_MAX
};

/* Where a table of parameters has each operand. Gates are in the RECURRENT layer's order: input,
 * output, forget and candidate. */
typedef struct places {
    uint8_t weights[FRL_MOST_GATES], recurrent[FRL_MOST_GATES], peepholes[FRL_MOST_GATES];
    uint8_t bias[FRL_MOST_GATES], norm[FRL_MOST_GATES];
    uint8_t projection, projection_bias;
    uint8_t first_flag; /* of the descriptor's: CIFG, peepholes, projection and normalisation */
} places;

static const places float_places = {
    {9, 2, 0, 1}, {10, 5, 3, 4}, {11, 16, 15, NONE}, {12, 8, 6, 7}, {17, 20, 18, 19}, 13, 14, 3};
static const places integer_places = {
    {9, 2, 0, 1}, {10, 5, 3, 4}, {14, 16, 15, NONE}, {11, 8, 6, 7}, {17, 20, 18, 19}, 12, 13, 0};

static frl_tensor *parameter(frl_armnn_call *call, frl_flat_table table, size_t field, bool is_used)
{
    if (!is_used || field == NONE)
        return NULL;
    frl_tensor *constant = frl_armnn_constant(call->reader, frl_flat_child(table, field));
    return constant ? constant
                    : frl_armnn_fail(call, "it lacks weights that its descriptor calls for");
}

static frl_direction direction_of(frl_armnn_call *call, const places *at)
{
    const frl_flat_table table = frl_flat_child(call->table, FRL_ARMNN_FIRST_CONSTANT);
    const bool is_coupled = frl_armnn_flag(call, at->first_flag, true);
    const bool peeps = frl_armnn_flag(call, at->first_flag + 1U, false);
    const bool projects = frl_armnn_flag(call, at->first_flag + 2U, false);
    const bool normalises = frl_armnn_flag(call, at->first_flag + 3U, false);
    frl_direction direction = {
        .cell = is_coupled ? FRL_CELL_LSTM_NO_INPUT : FRL_CELL_LSTM,
        .hidden = call->in[HIDDEN],
        .cell_state = call->in[CELL],
    };
    direction.projection = parameter(call, table, at->projection, projects);
    direction.projection_bias = parameter(call, table, at->projection_bias,
                                          projects && frl_flat_has(table, at->projection_bias));
    for (size_t i = is_coupled; i < FRL_MOST_GATES; i++) {
        frl_gate *gate = &direction.gates[i - is_coupled];
        gate->weights = parameter(call, table, at->weights[i], true);
        gate->recurrent = parameter(call, table, at->recurrent[i], true);
        gate->peepholes = parameter(call, table, at->peepholes[i], peeps);
        gate->bias = parameter(call, table, at->bias[i], true);
        gate->norm = parameter(call, table, at->norm[i], normalises);
    }
    return direction;
}

static frl_layer *float_steps(frl_armnn_call *call, frl_tensor *steps)
{
    enum {
        ACTIVATION,
        CELL_CLIP,
        PROJECTION_CLIP
    };
    frl_direction direction = direction_of(call, &float_places);
    direction.x = frl_make_dequantise(steps);
    direction.activation = frl_armnn_int(call, ACTIVATION, 0);
    direction.cell_clip = frl_armnn_float(call, CELL_CLIP, 0);
    direction.projection_clip = frl_armnn_float(call, PROJECTION_CLIP, 0);
    return frl_lower_direction(call->graph, direction);
}

/* The first output is Arm NN's scratch memory, and is given as zeros. */
frl_tensor *frl_armnn_lstm(frl_armnn_call *call)
{
    frl_layer *layer = float_steps(call, unsqueeze(call->in[X], 0));
    call->results[1] = call->results[3] = frl_layer_result(layer, 1);
    call->results[2] = frl_layer_result(layer, 2);
    const size_t rank = frl_tensor_has_shape(call->like) ? (size_t)call->like->rank : 0;
    return filled(FRL_FLOAT32, 0, frl_make_ints(call->graph, rank, call->like->dims));
}

/* Before 22.05 it gave every step's output alone. Later files put the two states before that. */
frl_tensor *frl_armnn_sequence_lstm(frl_armnn_call *call)
{
    enum {
        IS_TIME_MAJOR = 7
    };
    if (call->output_count != 1 && call->output_count != 3)
        return frl_armnn_fail(call, "it cannot have %zu outputs", call->output_count);
    if (frl_is_quantised(call->in[X]))
        return frl_armnn_refuse(call,
                                "the file does not hold the inner scales of its integer form");
    const bool is_time_major = frl_armnn_flag(call, IS_TIME_MAJOR, false);
    frl_tensor *x = call->in[X];
    frl_layer *layer =
        float_steps(call, is_time_major ? x : frl_make_transpose(x, FRL_INTS(1, 0, 2)));
    frl_tensor *y = frl_layer_result(layer, 0);
    y = is_time_major ? y : frl_make_transpose(y, FRL_INTS(1, 0, 2));
    if (call->output_count == 1)
        return y;
    call->results[1] = frl_layer_result(layer, 2);
    call->results[2] = y;
    return frl_layer_result(layer, 1);
}

frl_tensor *frl_armnn_q_lstm(frl_armnn_call *call)
{
    enum {
        CELL_CLIP = 4,
        PROJECTION_CLIP = 5,
        GATED_ZERO_POINT = 10,
        GATED_SCALE = 11
    };
    static const size_t sum_scales[FRL_MOST_GATES] = {6, 9, 7, 8};
    frl_direction direction = direction_of(call, &integer_places);
    const bool is_coupled = direction.cell == FRL_CELL_LSTM_NO_INPUT;
    for (size_t i = is_coupled; i < FRL_MOST_GATES; i++)
        direction.gates[i - is_coupled].sum_scale = frl_armnn_float(call, sum_scales[i], 0);
    direction.x = unsqueeze(call->in[X], 0);
    direction.activation = FRL_CELL_TANH;
    direction.cell_clip = frl_armnn_float(call, CELL_CLIP, 0);
    direction.projection_clip = frl_armnn_float(call, PROJECTION_CLIP, 0);
    direction.gated_scale = frl_armnn_float(call, GATED_SCALE, 0);
    direction.gated_zero_point = frl_armnn_int(call, GATED_ZERO_POINT, 0);
    frl_layer *layer = frl_lower_direction(call->graph, direction);
    call->results[1] = frl_layer_result(layer, 2);
    return call->results[2] = frl_layer_result(layer, 1);
}

/* A run of the table's fields has the input, forget, candidate and output gates' operands. */
static frl_tensor *basic_rows(frl_armnn_call *call, size_t first)
{
    static const size_t order[] = {0, 2, 1, 3};
    frl_tensor *parts[FRL_COUNT_OF(order)];
    for (size_t i = 0; i < FRL_COUNT_OF(order); i++)
        parts[i] = parameter(call, call->descriptor, first + order[i], true);
    return frl_make_concat(0, FRL_COUNT_OF(parts), parts);
}

/* It has its parameters in place of a descriptor, and the cell before the hidden state. */
frl_tensor *frl_armnn_quantized_lstm(frl_armnn_call *call)
{
    enum {
        WEIGHTS = 0,
        RECURRENT = 4,
        BIASES = 8
    };
    frl_basic_lstm step = {.x = call->in[0], .cell = call->in[1], .hidden = call->in[2]};
    if (step.x->type != FRL_UINT8 || !frl_is_basic_cell(step.cell))
        return frl_armnn_refuse(call, "it takes only uint8, with an int16 cell of scale 2^-11");
    frl_tensor *weights = basic_rows(call, WEIGHTS);
    step.weights = frl_make_concat(1, FRL_TENSORS(weights, basic_rows(call, RECURRENT)));
    step.bias = basic_rows(call, BIASES);
    if (!step.weights)
        return NULL;
    step.sum_scale = (double)frl_tensor_scale(step.x, 0) * frl_tensor_scale(step.weights, 0);
    frl_lower_basic_lstm(&step);
    call->results[1] = step.next_hidden;
    return step.next_cell;
}
