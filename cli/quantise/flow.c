#include "quantise/flow.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_WILD 1000

value *input_of(const flow *self, const node *at, size_t index)
{
    return map_get(&self->value_of, frl_layer_input(at->layer, index));
}

value *output_of(const flow *self, const node *at, size_t index)
{
    return index ? map_get(&self->value_of, frl_layer_output(at->layer, index)) : at->result;
}

void groups_reset(flow *self)
{
    for (size_t i = 0; i < self->value_count; i++)
        self->values[i].partner = &self->values[i];
}

value *group_of(value *member)
{
    while (member->partner != member)
        member = member->partner = member->partner->partner;
    return member;
}

void groups_join(value *a, value *b)
{
    group_of(b)->partner = group_of(a);
}

/* ---- Roles ----------------------------------------------------------------------------------- */

static frl_function function_of(const node *at)
{
    return (frl_function)frl_layer_int(at->layer, FRL_ATTR_FUNCTION);
}

static bool only_moves(frl_op op)
{
    return op >= FRL_OP_COPY && op <= FRL_OP_GATHER && op != FRL_OP_BITCAST;
}

static bool is_zero(const frl_tensor *tensor)
{
    return frl_tensor_is_constant(tensor) && frl_tensor_count(tensor) == 1 &&
           frl_load_float(frl_tensor_data(tensor), frl_tensor_type(tensor), 0) == 0;
}

typedef enum constant_kind {
    SCALAR,
    TAME,
    WILD /* such as a mask, beside which ordinary values would get no steps */
} constant_kind;

static constant_kind kind_of(const source_model *source, const frl_tensor *tensor)
{
    array values = {0};
    frl_error_free(fixed_values(source, tensor, &values));
    constant_kind kind = !values.data ? WILD : values.count == 1 ? SCALAR : TAME;
    for (size_t i = 0; kind == TAME && i < values.count; i++)
        kind = fabsf(((const float *)values.data)[i]) < LEAST_WILD ? TAME : WILD;
    free(values.data);
    return kind;
}

/* Through moves alone. */
static bool is_final(const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    for (size_t i = 0; i < frl_tensor_use_count(y); i++) {
        const frl_layer *reader = frl_tensor_user(y, i);
        if (reader && !(only_moves(frl_layer_op(reader)) && is_final(reader)))
            return false;
    }
    return true;
}

static role elementwise_role(const flow *self, const node *at)
{
    value *root = NULL;
    bool has_two_roots = false;
    constant_kind constants = SCALAR;
    for (size_t i = 0; i < frl_layer_input_count(at->layer); i++) {
        const frl_tensor *operand = frl_layer_input(at->layer, i);
        const value *x = input_of(self, at, i);
        if (x ? !x->follows_integers : operand && !is_fixed(self->source, operand))
            return ROLE_FLOAT;
        has_two_roots |= x && root && x->root != root;
        if (!x && operand && constants == SCALAR)
            constants = kind_of(self->source, operand);
        root = x ? x->root : root;
    }
    if (!root)
        return ROLE_FLOAT;
    if (!has_two_roots && constants == SCALAR) {
        at->result->root = root;
        return ROLE_POINTWISE;
    }
    const frl_function function = function_of(at);
    const bool has_integer_form =
        function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_MUL;
    /* A constant loses digits as bytes, which is worth it only to stay on an accelerator. */
    return has_integer_form && (has_two_roots || (self->port_type && constants == TAME))
               ? ROLE_ARITHMETIC
               : ROLE_BRIDGE;
}

/* Integers are blended in the order of axes that they have, which is slow with channels first. */
static role resize_role(const flow *self, const node *at)
{
    const int64_t interpolation = frl_layer_int(at->layer, FRL_ATTR_INTERPOLATION);
    const bool blends_well = self->port_type || !input_of(self, at, 0)->seen.channels_first;
    return !frl_layer_has(at->layer, FRL_ATTR_BETA) &&
                   (interpolation == FRL_INTERPOLATION_NEAREST ||
                    (interpolation == FRL_INTERPOLATION_LINEAR && blends_well))
               ? ROLE_MOVE
               : ROLE_BRIDGE;
}

static role role_of(const flow *self, const node *at)
{
    const frl_op op = frl_layer_op(at->layer);
    if (op == FRL_OP_UNARY || op == FRL_OP_BINARY || op == FRL_OP_CLAMP || op == FRL_OP_CAST ||
        op == FRL_OP_BATCH_NORM)
        return elementwise_role(self, at);
    for (size_t i = 0; i < (op == FRL_OP_CONCAT ? frl_layer_input_count(at->layer) : 1); i++) {
        if (!input_of(self, at, i) || !input_of(self, at, i)->follows_integers)
            return ROLE_FLOAT;
    }
    const frl_tensor *second = frl_layer_input(at->layer, 1);
    switch (op) {
    case FRL_OP_CONCAT:
        return ROLE_CONCAT;
    case FRL_OP_REDUCE:
        return function_of(at) == FRL_FN_MEAN  ? ROLE_MEAN
               : function_of(at) == FRL_FN_MAX ? ROLE_MOVE
                                               : ROLE_FLOAT;
    case FRL_OP_POOL:
        if (function_of(at) == FRL_FN_MEAN && !frl_layer_has(at->layer, FRL_ATTR_WINDOW))
            return ROLE_MEAN;
        return function_of(at) == FRL_FN_MEAN || function_of(at) == FRL_FN_MAX ? ROLE_MOVE
                                                                               : ROLE_FLOAT;
    case FRL_OP_SOFTMAX:
        /* Steps of 1/256 are too coarse for anything that computes with the result. */
        return self->port_type && is_final(at->layer) &&
                       !frl_layer_int(at->layer, FRL_ATTR_LOGARITHM)
                   ? ROLE_SOFTMAX
                   : ROLE_FLOAT;
    case FRL_OP_PAD:
        return !second || is_zero(second) ? ROLE_MOVE : ROLE_FLOAT;
    case FRL_OP_RESIZE:
        return resize_role(self, at);
    default:
        return only_moves(op) ? ROLE_MOVE : ROLE_FLOAT;
    }
}

static bool has_variable_bounds(const frl_layer *layer)
{
    return frl_layer_bound(layer, FRL_ATTR_MIN) || frl_layer_bound(layer, FRL_ATTR_MAX);
}

static frl_error *assign_role(flow *self, node *at)
{
    if (at->role == ROLE_ABSORBED || !at->result || has_variable_bounds(at->layer))
        return NULL;
    if (is_product(at->layer))
        TRY(take_product(self, at));
    else
        at->role = role_of(self, at);
    if (at->role == ROLE_ARITHMETIC)
        absorb_clamp(self, at);
    value *x = input_of(self, at, 0) ? input_of(self, at, 0) : input_of(self, at, 1);
    /* Channels lie along the axis of the nearest product: before a value, or else after it. */
    if (at->role == ROLE_PRODUCT) {
        self->products[self->product_count++] = at;
        x->is_measured = true;
        x->seen = (statistics){.by_channel = true, .channels_first = is_channels_first(at)};
    }
    for (size_t i = 0; at->role != ROLE_FLOAT && i < frl_layer_output_count(at->layer); i++) {
        value *y = output_of(self, at, i);
        y->maker = at;
        y->seen = x->seen;
        y->follows_integers = y->is_measured = true;
    }
    return NULL;
}

static value *add_value(flow *self, const frl_tensor *tensor)
{
    if (!is_real(tensor) || is_fixed(self->source, tensor))
        return NULL;
    value *added = &self->values[self->value_count++];
    *added = (value){tensor, .root = added};
    map_put(&self->value_of, tensor, added);
    return added;
}

static void add_nodes(flow *self, const frl_graph *graph)
{
    const frl_tensor *unused[2];
    for (size_t i = 0; i < frl_graph_input_count(graph); i++) {
        value *port = add_value(self, frl_graph_input(graph, i));
        if (port)
            port->follows_integers = port->is_measured = self->port_type;
    }
    for (size_t i = 0; i < frl_graph_state_count(graph); i++)
        add_value(self, frl_graph_state(graph, i, &unused[0], &unused[1]));
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer;
         layer = frl_layer_next(layer)) {
        node *at = &self->nodes[self->node_count++];
        *at = (node){layer, .least = frl_layer_float(layer, FRL_ATTR_MIN),
                     .most = frl_layer_float(layer, FRL_ATTR_MAX), .harms = {NAN, NAN, NAN}};
        for (size_t i = frl_layer_output_count(layer); i-- > 0;)
            at->result = add_value(self, frl_layer_output(layer, i));
        map_put(&self->node_of, layer, at);
    }
}

frl_error *flow_create(const source_model *source, frl_type port_type, flow *self)
{
    const frl_graph *graph = source->graph;
    size_t layers = 1;
    size_t tensors = 1 + frl_graph_input_count(graph) + frl_graph_state_count(graph);
    for (const frl_layer *at = frl_graph_first_layer(graph); at; at = frl_layer_next(at), layers++)
        tensors += frl_layer_output_count(at);
    *self = (flow){source, port_type, .nodes = allocate(layers, sizeof(node)),
                   .values = allocate(tensors, sizeof(value)),
                   .products = (node **)allocate(layers, sizeof(void *))};
    add_nodes(self, graph);
    for (size_t i = 0; i < self->node_count; i++)
        TRY(assign_role(self, &self->nodes[i]));
    for (size_t i = 0; port_type && i < frl_graph_output_count(graph); i++) {
        value *port = map_get(&self->value_of, frl_graph_result(graph, i));
        if (port)
            port->is_measured = true;
    }
    return NULL;
}

void flow_free(flow *self)
{
    for (size_t i = 0; i < self->node_count; i++) {
        const node *at = &self->nodes[i];
        free(at->weights.data);
        free(at->bias);
        free(at->stored);
        free(at->scales);
        free(at->corrected_bias);
    }
    for (size_t i = 0; i < self->value_count; i++)
        statistics_clear(&self->values[i].seen);
    free(self->nodes);
    free(self->values);
    free((void *)self->products);
    map_free(&self->node_of);
    map_free(&self->value_of);
}

static bool meets_nonfinite(const flow *self, const node *at)
{
    for (size_t i = 0; i < frl_layer_input_count(at->layer); i++) {
        if (input_of(self, at, i) && input_of(self, at, i)->seen.has_nonfinite)
            return true;
    }
    return at->result && at->result->seen.has_nonfinite;
}

void flow_avoid_nonfinite(flow *self)
{
    self->product_count = 0;
    for (node *at = self->nodes; at < self->nodes + self->node_count; at++) {
        const bool avoids = at->role != ROLE_ABSORBED && meets_nonfinite(self, at);
        if (at->role == ROLE_PRODUCT && !avoids)
            self->products[self->product_count++] = at;
        else if (at->role == ROLE_PRODUCT)
            note("%s stays in float32: on these inputs it meets values that are not finite",
                 layer_phrase(at->layer).text);
        for (size_t i = 0; avoids && i < frl_layer_output_count(at->layer); i++) {
            if (output_of(self, at, i))
                output_of(self, at, i)->follows_integers = false;
        }
        if (avoids)
            at->width = WIDTH_FLOAT;
    }
}

/* ---- Widths ---------------------------------------------------------------------------------- */

static void want(value *x, width wanted)
{
    if (x && wanted > x->wanted)
        x->wanted = wanted;
}

static width wanted_of(const flow *self, const node *at)
{
    width wanted = WIDTH_ANY;
    for (size_t i = 0; i < frl_layer_output_count(at->layer); i++) {
        const value *y = output_of(self, at, i);
        if (!y || !y->follows_integers)
            return WIDTH_ANY;
        wanted = y->wanted > wanted ? y->wanted : wanted;
    }
    return wanted;
}

width integer_width(const flow *self, const node *at)
{
    const width wanted = wanted_of(self, at);
    if (at->role == ROLE_MOVE || at->role == ROLE_CONCAT)
        return wanted == WIDTH_FLOAT ? WIDTH_ANY : wanted;
    const bool computes =
        at->role == ROLE_ARITHMETIC || at->role == ROLE_MEAN || at->role == ROLE_SOFTMAX;
    return computes && wanted == WIDTH_INT8 ? wanted : WIDTH_ANY;
}

/* A wide reader has its way, since digits that the maker drops cannot be had again. */
void flow_want(flow *self, bool integer_ports)
{
    const frl_graph *graph = self->source->graph;
    for (size_t i = 0; i < self->value_count; i++)
        self->values[i].wanted = WIDTH_ANY;
    for (size_t i = 0; i < frl_graph_output_count(graph); i++)
        want(map_get(&self->value_of, frl_graph_result(graph, i)),
             integer_ports ? WIDTH_INT8 : WIDTH_FLOAT);
    for (size_t n = self->node_count; n-- > 0;) {
        const node *at = &self->nodes[n];
        const width wanted = wanted_of(self, at);
        const bool passes_on = at->role == ROLE_MOVE || at->role == ROLE_CONCAT;
        if (at->role == ROLE_PRODUCT)
            want(input_of(self, at, 0), at->width);
        else if (at->role == ROLE_POINTWISE)
            want(at->result->root, wanted == WIDTH_INT16 ? WIDTH_FLOAT : wanted);
        else if (passes_on || integer_width(self, at))
            for (size_t i = 0; i < frl_layer_input_count(at->layer); i++)
                want(input_of(self, at, i), wanted);
    }
}
