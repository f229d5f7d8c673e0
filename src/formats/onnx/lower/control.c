/* Branches and loops. What a body uses from around it becomes an argument. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* A subgraph that is being lowered. */
typedef struct body {
    onnx_scope scope;
    frl_proto message;
    frl_proto inputs;  /* those that have yet to be defined */
    frl_proto outputs; /* those that have yet to be taken */
} body;

static bool open_body(onnx_node *node, const char *name, onnx_captures *captures, size_t index,
                      body *opened)
{
    frl_onnx_require(node, name);
    frl_proto attribute = frl_onnx_attribute(node, name, ONNX_KIND_GRAPH);
    opened->message = frl_proto_get(attribute, ONNX_ATTRIBUTE_GRAPH);
    opened->inputs = opened->outputs = opened->message;
    frl_graph *graph = captures->bodies[index] = frl_graph_add_body(node->graph);
    if (!frl_onnx_nest(node->scope, graph, &opened->scope))
        return false;
    opened->scope.outer = node->scope;
    opened->scope.captures = captures;
    frl_graph_set_origin(graph, node->index, node->name, node->operator_name);
    frl_onnx_declare_graph(&opened->scope, opened->message);
    return !frl_graph_failed(graph);
}

static frl_tensor *add_parameter(body *within, frl_type type)
{
    return frl_graph_add_input(within->scope.graph, "", type, FRL_OPEN, NULL);
}

/* Gives the body's next input its value. A scalar becomes a list of one if the body expects it. */
static void define_input(onnx_node *node, body *within, frl_tensor *value, bool is_scalar)
{
    frl_proto info;
    if (!frl_proto_next(&within->inputs, ONNX_GRAPH_INPUT, &info)) {
        frl_onnx_reject(node, "its body has too few inputs");
        return;
    }
    if (is_scalar && frl_onnx_declared(frl_proto_get(info, ONNX_INFO_TYPE)).rank == 1)
        value = flat(value);
    frl_onnx_define(&within->scope, frl_proto_get(info, ONNX_INFO_NAME), value);
}

static void lower_body(onnx_node *node, body *within)
{
    frl_onnx_lower_nodes(&within->scope, within->message, ONNX_GRAPH_NODE);
    frl_graph_set_origin(within->scope.graph, node->index, node->name, node->operator_name);
}

static frl_proto next_output(onnx_node *node, body *within)
{
    frl_proto info = {0};
    if (!frl_proto_next(&within->outputs, ONNX_GRAPH_OUTPUT, &info))
        frl_onnx_reject(node, "its body has too few outputs");
    return info;
}

static void pass_outputs(onnx_node *node, body *within, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        frl_proto info = next_output(node, within);
        frl_tensor *result = frl_make_unscaled(frl_onnx_find_output(&within->scope, info));
        frl_onnx_add_output(&within->scope, info, result);
    }
}

/* Begins a layer whose inputs are `head`, then `carried`, then whatever was captured. */
static frl_layer *begin_control(onnx_node *node, frl_op op, const onnx_captures *captures,
                                size_t head_count, frl_tensor *const *head, size_t carried_count,
                                frl_tensor *const *carried)
{
    size_t count = head_count + carried_count + captures->count;
    frl_tensor **inputs = (frl_tensor **)frl_onnx_allocate(node->scope, count, sizeof *inputs);
    if (!inputs)
        return NULL;
    for (size_t i = 0; i < head_count + carried_count; i++)
        inputs[i] = i < head_count ? head[i] : carried[i - head_count];
    for (size_t i = 0; i < captures->count; i++)
        inputs[head_count + carried_count + i] = captures->arguments[i];
    frl_layer *layer = frl_layer_begin(node->graph, op, count, inputs);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, captures->bodies[0]);
    return layer;
}

/* The node's outputs are the layer's, after the first `skipped`. */
static frl_tensor *end_control(onnx_node *node, frl_layer *layer, size_t skipped)
{
    frl_layer_set_output_count(layer, skipped + node->output_count);
    frl_layer_end(layer);
    for (size_t i = 0; i < node->output_count; i++)
        node->outputs[i] = frl_layer_result(layer, skipped + i);
    return node->outputs[0];
}

frl_tensor *frl_onnx_if(onnx_node *node)
{
    onnx_captures captures = {0};
    body branches[2];
    if (!open_body(node, "then_branch", &captures, 0, &branches[0]) ||
        !open_body(node, "else_branch", &captures, 1, &branches[1]))
        return NULL;
    for (size_t i = 0; i < 2; i++) {
        lower_body(node, &branches[i]);
        pass_outputs(node, &branches[i], node->output_count);
    }
    frl_layer *layer =
        begin_control(node, FRL_OP_IF, &captures, FRL_TENSORS(as_scalar(node->inputs[0])), 0, NULL);
    frl_layer_set_graph(layer, FRL_ATTR_ELSE, captures.bodies[1]);
    return end_control(node, layer, 0);
}

/* ---- Loop and Scan ---- */

/* A LOOP that carries a counter before the node's own values. */
typedef struct loop {
    onnx_captures captures;
    body body;
    frl_tensor *counter;
    size_t carried_count;
    frl_tensor **carried;    /* their first values */
    frl_tensor **parameters; /* as the body sees them */
} loop;

static bool open_loop(onnx_node *node, loop *opened, size_t carried_count, frl_tensor **carried)
{
    *opened = (loop){.carried_count = carried_count, .carried = carried};
    opened->parameters =
        (frl_tensor **)frl_onnx_allocate(node->scope, carried_count, sizeof(frl_tensor *));
    if (!opened->parameters || !open_body(node, "body", &opened->captures, 0, &opened->body))
        return false;
    opened->counter = add_parameter(&opened->body, FRL_INT64);
    for (size_t i = 0; i < carried_count; i++) {
        if (!carried[i])
            return frl_onnx_reject(node, "one of the values that it carries is missing");
        opened->parameters[i] = add_parameter(&opened->body, carried[i]->type);
    }
    return true;
}

static void define_carried(onnx_node *node, loop *within)
{
    for (size_t i = 0; i < within->carried_count; i++)
        define_input(node, &within->body, within->parameters[i], false);
}

/* Whether a step is to be taken. The limit and the condition may each be NULL. */
static frl_tensor *goes_on(frl_tensor *counter, frl_tensor *limit, frl_tensor *condition)
{
    frl_tensor *within = limit ? frl_make_binary(FRL_FN_LESS, counter, limit) : NULL;
    if (!condition)
        return limit ? within : frl_make_scalar(graph_of(counter), FRL_BOOL, 1);
    return limit ? frl_make_binary(FRL_FN_AND, within, as_scalar(condition)) : as_scalar(condition);
}

/* `limit` and `first` belong to the node's graph, and `again` to the body's. */
static frl_tensor *close_loop(onnx_node *node, loop *within, frl_tensor *limit, frl_tensor *first,
                              frl_tensor *again)
{
    onnx_scope *scope = &within->body.scope;
    frl_tensor *next = shifted(within->counter, 1);
    frl_graph_add_output(scope->graph, "", goes_on(next, frl_onnx_capture(scope, limit), again));
    frl_graph_add_output(scope->graph, "", next);
    pass_outputs(node, &within->body, node->output_count);

    frl_tensor *zero = frl_make_scalar(node->graph, FRL_INT64, 0);
    frl_tensor *head[] = {goes_on(zero, limit, first), zero};
    frl_layer *layer = begin_control(node, FRL_OP_LOOP, &within->captures, 2, head,
                                     within->carried_count, within->carried);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, (int64_t)within->carried_count + 1);
    return end_control(node, layer, 1);
}

frl_tensor *frl_onnx_loop(onnx_node *node)
{
    frl_tensor *limit = node->inputs[0] ? as_scalar(node->inputs[0]) : NULL;
    frl_tensor *first = node->inputs[1];
    loop state;
    if (!open_loop(node, &state, FRL_MAX(node->input_count, 2) - 2, node->inputs + 2))
        return NULL;
    define_input(node, &state.body, state.counter, true);
    define_input(node, &state.body, frl_make_scalar(state.body.scope.graph, FRL_BOOL, 1), true);
    define_carried(node, &state);
    lower_body(node, &state.body);
    /* It counts even if the node has no condition of its own: a `for` with a `break` has none. */
    frl_tensor *again = frl_onnx_find_output(&state.body.scope, next_output(node, &state.body));
    return close_loop(node, &state, limit, first, again);
}

/* A list of that many axes or directions, which default to zeros; or NULL. */
static const int64_t *scan_list(onnx_node *node, const char *name, size_t needed)
{
    size_t count;
    const int64_t *items = frl_onnx_ints(node, name, &count);
    if (!count)
        return frl_onnx_allocate(node->scope, needed, sizeof *items);
    for (size_t i = 0; i < needed; i++) {
        if (i >= count || items[i] < -FRL_MAX_RANK || items[i] >= FRL_MAX_RANK) {
            frl_onnx_reject(node, "the attribute '%s' has no valid item %zu", name, i);
            return NULL;
        }
    }
    return items;
}

/* Gives the body a slice of each of the last `count` inputs, and returns how many slices there are.
 */
static frl_tensor *define_slices(onnx_node *node, loop *within, size_t count)
{
    frl_tensor **wholes = node->inputs + within->carried_count;
    const int64_t *axes = scan_list(node, "scan_input_axes", count);
    const int64_t *backwards = scan_list(node, "scan_input_directions", count);
    if (!axes || !backwards)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (!wholes[i])
            return frl_onnx_reject(node, "input %zu is missing", within->carried_count + i);
        frl_tensor *whole = frl_onnx_capture(&within->body.scope, wholes[i]);
        frl_tensor *index = within->counter;
        if (backwards[i])
            index = minus(scalar_like(index, -1), index);
        define_input(node, &within->body, frl_make_gather(whole, index, axes[i]), false);
    }
    return as_scalar(dimension(wholes[0], axes[0]));
}

static frl_tensor *move_first_axis(frl_tensor *x, int64_t axis)
{
    if (!axis)
        return x;
    frl_tensor *axes = axes_of(x);
    int64_t after = axis == -1 ? TO_THE_END : axis + 1;
    frl_tensor *order = JOIN(frl_make_slice(axes, 0, 1, after), LIST(graph_of(x), 0),
                             frl_make_slice(axes, 0, after, TO_THE_END));
    return frl_make_bound(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, order);
}

static void arrange_stacks(onnx_node *node, frl_tensor **stacks, size_t count)
{
    const int64_t *axes = scan_list(node, "scan_output_axes", count);
    const int64_t *backwards = scan_list(node, "scan_output_directions", count);
    for (size_t i = 0; axes && backwards && i < count; i++) {
        frl_tensor *stack = backwards[i] ? frl_make_reversed(stacks[i], 0) : stacks[i];
        stacks[i] = move_first_axis(stack, axes[i]);
    }
}

frl_tensor *frl_onnx_scan(onnx_node *node)
{
    size_t scanned = (size_t)frl_onnx_size(node, "num_scan_inputs", 0, 1);
    size_t carried = node->input_count - scanned;
    if (scanned > node->input_count || carried > node->output_count)
        return frl_onnx_reject(node, "its inputs and outputs do not suit 'num_scan_inputs'");
    loop state;
    if (!open_loop(node, &state, carried, node->inputs))
        return NULL;
    define_carried(node, &state);
    frl_tensor *length = define_slices(node, &state, scanned);
    lower_body(node, &state.body);
    close_loop(node, &state, length, NULL, NULL);
    arrange_stacks(node, node->outputs + carried, node->output_count - carried);
    return node->outputs[0];
}
