/* RNN, GRU and LSTM: for each direction, a matrix product over all the steps and a recurrent layer.
 */
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"
#include "formats/onnx/schema.h"
#include "numerics/gates.h"
#include "numerics/half.h"

enum {
    X,
    WEIGHTS,
    RECURRENT,
    BIASES,
    LENGTHS,
    HIDDEN,
    CELL,
    PEEPHOLES,
    /* DynamicQuantizeLSTM goes on with a scale and a zero point for each of the two matrices. */
    ENCODINGS,
    QUANTISED_INPUTS = ENCODINGS + 4
};

typedef struct activation {
    const char *name;
    frl_activation kind;
    int taken; /* how many of the two factors the node may give */
    double factors[2];
} activation;

static const activation known_activations[] = {
    {"Sigmoid", FRL_ACTIVATION_SIGMOID},
    {"Tanh", FRL_ACTIVATION_TANH},
    {"Relu", FRL_ACTIVATION_CLAMP, 0, {0, INFINITY}},
    {"Affine", FRL_ACTIVATION_LINEAR, 2, {1, 0}},
    {"HardSigmoid", FRL_ACTIVATION_HARD_SIGMOID, 2, {0.2F, 0.5}},
    {"ScaledTanh", FRL_ACTIVATION_SCALED_TANH, 2, {1, 1}},
    {"LeakyRelu", FRL_ACTIVATION_LEAKY_RELU, 1, {0.01F}},
    {"ThresholdedRelu", FRL_ACTIVATION_THRESHOLD, 1, {1}},
    {"Elu", FRL_ACTIVATION_ELU, 1, {1}},
    {"Softsign", FRL_ACTIVATION_SOFTSIGN},
    {"Softplus", FRL_ACTIVATION_SOFTPLUS},
};

typedef struct recurrence {
    onnx_node *node;
    frl_cell cell;
    bool batch_first;
    frl_tensor *x; /* steps first */
    /* What is left of the node's lists. Each activation takes only the factors that it has. */
    frl_proto names;
    frl_proto_numbers factors[2];
} recurrence;

static activation next_activation(recurrence *loop)
{
    frl_proto name;
    if (!frl_proto_next(&loop->names, ONNX_ATTRIBUTE_STRINGS, &name)) {
        frl_onnx_reject(loop->node, "the attribute 'activations' is too short");
        return known_activations[0];
    }
    const char *text = frl_onnx_string(loop->node->scope, name);
    for (size_t i = 0; i < FRL_COUNT_OF(known_activations); i++) {
        activation found = known_activations[i];
        if (strcasecmp(text, found.name) != 0)
            continue;
        uint64_t bits = 0;
        for (int factor = 0; factor < found.taken; factor++)
            if (frl_proto_next_number(&loop->factors[factor], &bits))
                found.factors[factor] = frl_float_from_bits((uint32_t)bits);
        return found;
    }
    frl_onnx_refuse(loop->node, "the activation '%s' is not implemented", text);
    return known_activations[0];
}

static void set_activations(recurrence *loop, frl_layer *layer)
{
    int64_t kinds[FRL_ACTIVATION_COUNT] = {FRL_ACTIVATION_SIGMOID, FRL_ACTIVATION_TANH,
                                           FRL_ACTIVATION_TANH};
    double factors[2 * FRL_ACTIVATION_COUNT] = {0};
    size_t first = loop->cell == FRL_CELL_PLAIN ? FRL_ACTIVATE_CANDIDATE : FRL_ACTIVATE_GATES;
    size_t last =
        frl_is_lstm(frl_gates_of(loop->cell)) ? FRL_ACTIVATE_CELL : FRL_ACTIVATE_CANDIDATE;
    for (size_t slot = first; slot <= last; slot++) {
        activation next = next_activation(loop);
        kinds[slot] = next.kind;
        memcpy(factors + 2 * slot, next.factors, sizeof next.factors);
    }
    frl_layer_set_ints(layer, FRL_ATTR_ACTIVATIONS, FRL_COUNT_OF(kinds), kinds);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(factors), factors);
}

/* x[index] along an axis, or NULL if there is no `x`. */
static frl_tensor *pick(frl_tensor *x, int64_t axis, int64_t index)
{
    return is_absent(x) ? NULL : squeeze(frl_make_slice(x, axis, index, index + 1), axis);
}

/* Under input_forget, the rows of the forget gate, the third, are left out. */
static frl_tensor *gates_in_use(const recurrence *loop, frl_tensor *rows)
{
    if (!rows || loop->cell != FRL_CELL_LSTM_NO_FORGET)
        return rows;
    frl_tensor *units = dimension(loop->node->inputs[RECURRENT], -1);
    frl_tensor *before = frl_make_cut(rows, 0, NULL, scaled(units, 2));
    return JOIN(before, frl_make_cut(rows, 0, scaled(units, 3), NULL));
}

static frl_tensor *first_state(const recurrence *loop, size_t input, int64_t direction)
{
    frl_tensor *given = loop->node->inputs[input];
    if (!is_absent(given))
        return pick(given, loop->batch_first, direction);
    frl_tensor *batch = dimension(loop->x, 1);
    return filled(type_of(loop->x), 0, JOIN(batch, dimension(loop->node->inputs[RECURRENT], -1)));
}

/* Both biases go with the input's product, unless a reset gate multiplies one. */
static void multiply_input(const recurrence *loop, int64_t direction, frl_tensor **in)
{
    onnx_node *node = loop->node;
    frl_tensor *bias = pick(node->inputs[BIASES], 0, direction);
    if (bias) {
        frl_tensor *halves = frl_make_reshape(bias, FRL_INTS(2, -1));
        bias = pick(halves, 0, 0);
        if (loop->cell == FRL_CELL_GRU_RESET_AFTER)
            in[FRL_RECURRENT_BIAS] = pick(halves, 0, 1);
        else
            bias = gates_in_use(loop, plus(bias, pick(halves, 0, 1)));
    }
    frl_tensor *weights = gates_in_use(loop, pick(node->inputs[WEIGHTS], 0, direction));
    in[FRL_RECURRENT_X] = frl_make_dense(loop->x, weights, bias);
}

static frl_layer *run_direction(recurrence *loop, int64_t direction, bool reverse)
{
    onnx_node *node = loop->node;
    frl_tensor *in[FRL_RECURRENT_PEEPHOLES + 1] = {0};
    multiply_input(loop, direction, in);
    in[FRL_RECURRENT_WEIGHTS] = gates_in_use(loop, pick(node->inputs[RECURRENT], 0, direction));
    in[FRL_RECURRENT_HIDDEN] = first_state(loop, HIDDEN, direction);
    if (frl_is_lstm(frl_gates_of(loop->cell)))
        in[FRL_RECURRENT_CELL] = first_state(loop, CELL, direction);
    if (!is_absent(node->inputs[LENGTHS]))
        in[FRL_RECURRENT_LENGTHS] = frl_make_cast(node->inputs[LENGTHS], FRL_INT32);
    in[FRL_RECURRENT_PEEPHOLES] = gates_in_use(loop, pick(node->inputs[PEEPHOLES], 0, direction));

    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_RECURRENT, FRL_COUNT_OF(in), in);
    const double limits[] = {frl_onnx_float(node, "clip", INFINITY), INFINITY, INFINITY};
    frl_layer_set_int(layer, FRL_ATTR_CELL, loop->cell);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, reverse);
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, FRL_COUNT_OF(limits), limits);
    if (frl_onnx_has(node, "activations"))
        set_activations(loop, layer);
    return frl_layer_end(layer) ? layer : NULL;
}

/* The directions lie side by side before they are moved to their own axis. Exporters move them
 * back, and then both moves cancel. */
static frl_tensor *join_directions(const recurrence *loop, frl_layer *const *layers, size_t count)
{
    frl_tensor *parts[2];
    for (size_t output = 1; output < layers[0]->output_count; output++) {
        for (size_t i = 0; i < count; i++)
            parts[i] = unsqueeze(frl_layer_result(layers[i], output), loop->batch_first);
        loop->node->outputs[output] = frl_make_concat(loop->batch_first, count, parts);
    }
    for (size_t i = 0; i < count; i++)
        parts[i] = frl_layer_result(layers[i], 0);
    frl_tensor *shape = JOIN(dimensions(parts[0], 0, 2), LIST(loop->node->graph, (int64_t)count),
                             dimension(parts[0], 2));
    frl_tensor *y = reshape_to(frl_make_concat(2, count, parts), shape);
    return loop->batch_first ? frl_make_transpose(y, FRL_INTS(1, 0, 2, 3))
                             : frl_make_transpose(y, FRL_INTS(0, 2, 1, 3));
}

static frl_cell cell_of(onnx_node *node)
{
    if (node->variant == FRL_CELL_GRU && frl_onnx_int(node, "linear_before_reset", 0))
        return FRL_CELL_GRU_RESET_AFTER;
    if (node->variant == FRL_CELL_LSTM && frl_onnx_int(node, "input_forget", 0))
        return FRL_CELL_LSTM_NO_FORGET;
    return (frl_cell)node->variant;
}

static void check_sizes(onnx_node *node, size_t directions)
{
    const frl_tensor *weights = node->inputs[RECURRENT];
    int64_t units = frl_onnx_int(node, "hidden_size", 0);
    if (!is_constant(weights))
        return;
    if (weights->rank != 3 || weights->dims[0] != (int64_t)directions ||
        (units && weights->dims[2] != units))
        frl_onnx_reject(node, "R is %s, but there are %zu directions and 'hidden_size' is %" PRId64,
                        FRL_SHAPE_OF(weights), directions, units);
}

static frl_proto_numbers floats_of(onnx_node *node, const char *name)
{
    return frl_proto_numbers_of(frl_onnx_attribute(node, name, ONNX_KIND_FLOATS),
                                ONNX_ATTRIBUTE_FLOATS, FRL_WIRE_32);
}

frl_tensor *frl_onnx_recurrent(onnx_node *node)
{
    enum {
        FORWARD,
        REVERSE,
        BOTH
    };
    static const onnx_choice ways[] = {
        {"forward", FORWARD}, {"reverse", REVERSE}, {"bidirectional", BOTH}, {0}};
    recurrence loop = {node, cell_of(node), frl_onnx_int(node, "layout", 0) != 0, node->inputs[X]};
    loop.names = frl_onnx_attribute(node, "activations", ONNX_KIND_STRINGS);
    loop.factors[0] = floats_of(node, "activation_alpha");
    loop.factors[1] = floats_of(node, "activation_beta");
    if (loop.batch_first)
        loop.x = frl_make_transpose(loop.x, FRL_INTS(1, 0, 2));
    int way = frl_onnx_choose(node, "direction", ways);
    size_t count = way == BOTH ? 2 : 1;
    check_sizes(node, count);
    /* Before opset 7, this said only whether the first output is wanted. */
    (void)frl_onnx_has(node, "output_sequence");
    frl_layer *layers[2] = {run_direction(&loop, 0, way == REVERSE)};
    if (way == BOTH)
        layers[1] = run_direction(&loop, 1, true);
    return layers[0] && layers[count - 1] ? join_directions(&loop, layers, count) : NULL;
}

/* From [directions, depth, rows], with a scale for each direction or for each of its rows. */
static frl_tensor *real_matrix(onnx_node *node, frl_tensor *stored, frl_tensor *scale,
                               frl_tensor *zero_point)
{
    const bool by_direction = is_constant(stored) && stored->rank == 3 && is_constant(scale) &&
                              (int64_t)frl_tensor_count(scale) == stored->dims[0];
    const frl_tensor *label =
        by_direction ? frl_onnx_label(node, (onnx_encoding){stored->type, scale, zero_point})
                     : NULL;
    if (label)
        return frl_make_transpose(frl_make_weights(frl_make_bitcast(stored, label), true),
                                  FRL_INTS(0, 2, 1));
    frl_tensor *shape = JOIN(dimension(stored, 0), LIST(graph_of(stored), 1, -1));
    frl_tensor *values = frl_make_cast(stored, FRL_FLOAT32);
    values = minus(values, reshape_to(frl_make_cast(zero_point, FRL_FLOAT32), shape));
    return frl_make_transpose(product(values, reshape_to(scale, shape)), FRL_INTS(0, 2, 1));
}

/* A backend may round the inputs, as ONNX Runtime does, if a direction's weights share a scale. */
frl_tensor *frl_onnx_dynamic_lstm(onnx_node *node)
{
    frl_tensor **in = node->inputs;
    for (size_t i = ENCODINGS; i < QUANTISED_INPUTS; i++)
        if (i >= node->input_count || !in[i])
            return frl_onnx_reject(node, "its input %zu is missing", i);
    in[WEIGHTS] = real_matrix(node, in[WEIGHTS], in[ENCODINGS], in[ENCODINGS + 1]);
    in[RECURRENT] = real_matrix(node, in[RECURRENT], in[ENCODINGS + 2], in[ENCODINGS + 3]);
    return frl_onnx_recurrent(node);
}
