/* Branches and loops. What a body uses from around it becomes an argument. */
#include "formats/algebra.h"
#include "formats/onnx/containers/containers.h"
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

/* Makes the body's next output one or more of its graph's. `like` may be NULL. */
static onnx_parts pass_output(onnx_node *node, body *within, const onnx_parts *like)
{
    frl_proto info = next_output(node, within);
    onnx_scope *scope = &within->scope;
    const onnx_parts parts = frl_onnx_parts(scope, frl_onnx_find_output(scope, info), like);
    for (size_t i = 0; i < parts.count; i++)
        frl_onnx_add_output(scope, parts.count == 1 ? info : (frl_proto){0}, parts.tensors[i]);
    return parts;
}

static onnx_parts *allocate_parts(onnx_node *node, size_t count)
{
    return frl_onnx_allocate(node->scope, count, sizeof(onnx_parts));
}

static size_t count_tensors(const onnx_parts *values, size_t count)
{
    size_t tensors = 0;
    for (size_t i = 0; i < count; i++)
        tensors += values[i].count;
    return tensors;
}

/* Begins a layer whose inputs are `head`, then `carried`, then whatever was captured. */
static frl_layer *begin_control(onnx_node *node, frl_op op, const onnx_captures *captures,
                                size_t head_count, frl_tensor *const *head, size_t carried_count,
                                const onnx_parts *carried)
{
    const size_t most = head_count + count_tensors(carried, carried_count) + captures->count;
    frl_tensor **inputs = (frl_tensor **)frl_onnx_allocate(node->scope, most, sizeof *inputs);
    if (!inputs)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < head_count; i++)
        inputs[count++] = head[i];
    for (size_t i = 0; i < carried_count; i++)
        for (size_t part = 0; part < carried[i].count; part++)
            inputs[count++] = carried[i].tensors[part];
    for (size_t i = 0; i < captures->count; i++)
        inputs[count++] = captures->arguments[i];
    frl_layer *layer = frl_layer_begin(node->graph, op, count, inputs);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, captures->bodies[0]);
    return layer;
}

/* The node's outputs are the layer's, after the first `skipped`. */
static frl_tensor *end_control(onnx_node *node, frl_layer *layer, size_t skipped,
                               onnx_parts *results)
{
    frl_layer_set_output_count(layer, skipped + count_tensors(results, node->output_count));
    frl_layer_end(layer);
    for (size_t i = 0; i < node->output_count; i++) {
        for (size_t part = 0; part < results[i].count; part++)
            results[i].tensors[part] = frl_layer_result(layer, skipped++);
        node->outputs[i] = frl_onnx_assemble(node->scope, results[i]);
    }
    return node->outputs[0];
}

/* If either branch gives an optional, both must. */
static onnx_parts pass_from_both(onnx_node *node, body *branches)
{
    body other = branches[1];
    frl_tensor *value = frl_onnx_find_output(&branches[1].scope, next_output(node, &other));
    const onnx_container *container = frl_onnx_container(node->scope, value);
    const bool is_optional = container && container->form == ONNX_OPTIONAL;
    const onnx_parts first = pass_output(node, &branches[is_optional], NULL);
    return pass_output(node, &branches[!is_optional], &first);
}

frl_tensor *frl_onnx_if(onnx_node *node)
{
    onnx_captures captures = {0};
    body branches[2];
    onnx_parts *results = allocate_parts(node, node->output_count);
    if (!results || !open_body(node, "then_branch", &captures, 0, &branches[0]) ||
        !open_body(node, "else_branch", &captures, 1, &branches[1]))
        return NULL;
    for (size_t i = 0; i < 2; i++)
        lower_body(node, &branches[i]);
    for (size_t i = 0; i < node->output_count; i++)
        results[i] = pass_from_both(node, branches);
    frl_layer *layer =
        begin_control(node, FRL_OP_IF, &captures, FRL_TENSORS(as_scalar(node->inputs[0])), 0, NULL);
    frl_layer_set_graph(layer, FRL_ATTR_ELSE, captures.bodies[1]);
    return end_control(node, layer, 0, results);
}

/* ---- Loop and Scan ---- */

/* A LOOP that carries a counter before the node's own values. */
typedef struct loop {
    onnx_captures captures;
    body body;
    frl_tensor *counter;
    size_t carried_count;
    onnx_parts *carried;     /* their first values */
    frl_tensor **parameters; /* as the body sees them */
    onnx_parts *results;     /* for each of the node's outputs */
} loop;

static bool open_loop(onnx_node *node, loop *opened, size_t carried_count, frl_tensor **carried)
{
    *opened = (loop){.carried_count = carried_count};
    opened->carried = allocate_parts(node, carried_count);
    opened->results = allocate_parts(node, node->output_count);
    opened->parameters =
        (frl_tensor **)frl_onnx_allocate(node->scope, carried_count, sizeof(frl_tensor *));
    if (frl_graph_failed(node->graph) ||
        !open_body(node, "body", &opened->captures, 0, &opened->body))
        return false;
    opened->counter = add_parameter(&opened->body, FRL_INT64);
    for (size_t i = 0; i < carried_count; i++) {
        if (!carried[i])
            return frl_onnx_reject(node, "one of the values that it carries is missing");
        onnx_parts parts = opened->carried[i] = frl_onnx_parts(node->scope, carried[i], NULL);
        for (size_t part = 0; part < parts.count; part++)
            parts.tensors[part] = add_parameter(&opened->body, type_of(parts.tensors[part]));
        opened->parameters[i] = frl_onnx_assemble(&opened->body.scope, parts);
    }
    return !frl_graph_failed(node->graph);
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

/* Adds the body's first two outputs. `limit` belongs to the node's graph, and `again` to the
 * body's.
 */
static void count_step(loop *within, frl_tensor *limit, frl_tensor *again)
{
    onnx_scope *scope = &within->body.scope;
    frl_tensor *next = shifted(within->counter, 1);
    frl_graph_add_output(scope->graph, "", goes_on(next, frl_onnx_capture(scope, limit), again));
    frl_graph_add_output(scope->graph, "", next);
}

/* What is not carried is stacked, and must be a tensor. */
static void pass_outputs(onnx_node *node, loop *within)
{
    static const onnx_parts tensor = {0};
    for (size_t i = 0; i < node->output_count; i++)
        within->results[i] = pass_output(node, &within->body,
                                         i < within->carried_count ? &within->carried[i] : &tensor);
}

static frl_tensor *close_loop(onnx_node *node, loop *within, frl_tensor *limit, frl_tensor *first)
{
    frl_tensor *zero = frl_make_scalar(node->graph, FRL_INT64, 0);
    frl_tensor *head[] = {goes_on(zero, limit, first), zero};
    frl_layer *layer = begin_control(node, FRL_OP_LOOP, &within->captures, 2, head,
                                     within->carried_count, within->carried);
    frl_layer_set_int(layer, FRL_ATTR_COUNT,
                      (int64_t)count_tensors(within->carried, within->carried_count) + 1);
    return end_control(node, layer, 1, within->results);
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
    count_step(&state, limit, again);
    pass_outputs(node, &state);
    return close_loop(node, &state, limit, first);
}

/* An empty sequence for each output, of the type that the body declares. */
static frl_tensor **empty_results(onnx_node *node)
{
    frl_proto rest =
        frl_proto_get(frl_onnx_attribute(node, "body", ONNX_KIND_GRAPH), ONNX_ATTRIBUTE_GRAPH);
    frl_tensor **empty =
        (frl_tensor **)frl_onnx_allocate(node->scope, node->output_count, sizeof(frl_tensor *));
    frl_proto info = {0};
    for (size_t i = 0; empty && i < node->output_count; i++) {
        frl_proto_next(&rest, ONNX_GRAPH_OUTPUT, &info);
        const frl_type type = frl_onnx_declared(frl_proto_get(info, ONNX_INFO_TYPE)).type;
        empty[i] = frl_onnx_handle(node->scope, type ? type : node->inputs[0]->type,
                                   (onnx_container){ONNX_LIST});
    }
    return empty;
}

frl_tensor *frl_onnx_sequence_map(onnx_node *node)
{
    const onnx_container *first = frl_onnx_container(node->scope, node->inputs[0]);
    if (!first || first->form == ONNX_OPTIONAL)
        return frl_onnx_reject(node, "its first input is not a sequence");
    frl_tensor **empty = empty_results(node);
    loop state;
    if (!empty || !open_loop(node, &state, node->output_count, empty))
        return NULL;
    onnx_scope *scope = &state.body.scope;
    for (size_t i = 0; i < node->input_count; i++) {
        frl_tensor *value =
            frl_onnx_capture_container(scope, frl_onnx_unwrap(scope, node->inputs[i]));
        const onnx_container *sequence = frl_onnx_container(scope, value);
        value = sequence ? frl_onnx_item(sequence, value, flat(state.counter)) : value;
        define_input(node, &state.body, value, false);
    }
    lower_body(node, &state.body);
    frl_tensor *limit = as_scalar(frl_onnx_length(first, node->graph));
    count_step(&state, limit, NULL);
    for (size_t i = 0; i < node->output_count && !frl_graph_failed(node->graph); i++) {
        frl_tensor *item =
            frl_make_unscaled(frl_onnx_find_output(scope, next_output(node, &state.body)));
        const onnx_container longer =
            frl_onnx_splice(*frl_onnx_container(scope, state.parameters[i]), NULL, NULL, item);
        frl_graph_add_output(scope->graph, "", longer.values);
        frl_graph_add_output(scope->graph, "", longer.shapes);
        state.results[i] = state.carried[i];
    }
    return close_loop(node, &state, limit, NULL);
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
    const int64_t *backwards =
        scan_list(node, node->opset < 9 ? "directions" : "scan_input_directions", count);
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

static void arrange_stacks(onnx_node *node, frl_tensor **stacks, size_t count)
{
    const int64_t *axes = scan_list(node, "scan_output_axes", count);
    const int64_t *backwards = scan_list(node, "scan_output_directions", count);
    for (size_t i = 0; axes && backwards && i < count; i++) {
        frl_tensor *stack = backwards[i] ? frl_make_reversed(stacks[i], 0) : stacks[i];
        stacks[i] = frl_make_moved_axis(stack, axes[i]);
    }
}

static frl_tensor *scan(onnx_node *node)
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
    count_step(&state, length, NULL);
    pass_outputs(node, &state);
    close_loop(node, &state, length, NULL);
    arrange_stacks(node, node->outputs + carried, node->output_count - carried);
    return node->outputs[0];
}

/* In opset 8 every operand has a batch axis, and the first is each sequence's length. A loop over
 * the batch holds the scan. */
static frl_tensor *scan_batch(onnx_node *node)
{
    if (node->inputs[0] || node->input_count < 2)
        return frl_onnx_refuse(node, "'sequence_lens' is not implemented");
    loop outer = {.results = allocate_parts(node, node->output_count)};
    onnx_scope *scope = &outer.body.scope;
    outer.captures.bodies[0] = frl_graph_add_body(node->graph);
    if (!outer.results || !frl_onnx_nest(node->scope, outer.captures.bodies[0], scope))
        return NULL;
    scope->outer = node->scope;
    scope->captures = &outer.captures;
    frl_graph_set_origin(scope->graph, node->index, node->name, node->operator_name);
    outer.counter = add_parameter(&outer.body, FRL_INT64);
    frl_tensor *batch = as_scalar(dimension(node->inputs[1], 0));

    onnx_node inner = *node;
    inner.scope = scope;
    inner.graph = scope->graph;
    inner.input_count--;
    for (size_t i = 0; i < inner.input_count; i++)
        inner.inputs[i] =
            frl_make_gather(frl_onnx_capture(scope, node->inputs[i + 1]), outer.counter, 0);
    scan(&inner);
    count_step(&outer, batch, NULL);
    for (size_t i = 0; i < node->output_count; i++) {
        frl_graph_add_output(scope->graph, "", inner.outputs[i]);
        outer.results[i].count = 1;
    }
    return close_loop(node, &outer, batch, NULL);
}

frl_tensor *frl_onnx_scan(onnx_node *node)
{
    return node->opset < 9 ? scan_batch(node) : scan(node);
}
