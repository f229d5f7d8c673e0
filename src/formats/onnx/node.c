/* Lowers a node through the table or a function, or else keeps it as a custom layer. */
#include "formats/onnx/node.h"

#include <inttypes.h>
#include <string.h>

#include "base/limits.h"
#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"
#include "graph/edit.h"

frl_tensor *frl_onnx_refuse(onnx_node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(node->graph, frl_error_create_v(FRL_ERROR_UNSUPPORTED, format, arguments));
    va_end(arguments);
    return NULL;
}

frl_tensor *frl_onnx_reject(onnx_node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(node->graph, frl_error_create_v(FRL_ERROR_MODEL, format, arguments));
    va_end(arguments);
    return NULL;
}

frl_proto frl_onnx_domain(frl_proto message, uint32_t field)
{
    frl_proto domain = frl_proto_get(message, field);
    return frl_proto_is(domain, "ai.onnx") ? (frl_proto){0} : domain;
}

static const char *qualified_name(onnx_scope *scope, frl_proto domain, frl_proto type)
{
    char *name = domain.size ? frl_onnx_allocate(scope, domain.size + type.size + 2, 1) : NULL;
    if (!name)
        return frl_onnx_string(scope, type);
    memcpy(name, domain.bytes, domain.size);
    name[domain.size] = ':';
    if (type.size)
        memcpy(name + domain.size + 1, type.bytes, type.size);
    return name;
}

static bool begin_node(onnx_node *node)
{
    onnx_scope *scope = node->scope;
    frl_proto rest = node->message;
    node->input_count = frl_proto_count(rest, ONNX_NODE_INPUT);
    node->output_count = frl_proto_count(rest, ONNX_NODE_OUTPUT);
    size_t inputs = FRL_MAX(node->input_count, ONNX_OPERAND_PLACES);
    size_t outputs = FRL_MAX(node->output_count, ONNX_OPERAND_PLACES);
    node->inputs = (frl_tensor **)frl_onnx_allocate(scope, inputs + outputs, sizeof(frl_tensor *));
    node->output_names = frl_onnx_allocate(scope, node->output_count, sizeof(frl_proto));
    if (!node->inputs || !node->output_names)
        return false;
    node->outputs = node->inputs + inputs;
    for (size_t i = 0; i < node->output_count; i++)
        frl_proto_next(&rest, ONNX_NODE_OUTPUT, &node->output_names[i]);

    frl_proto name = frl_proto_get(node->message, ONNX_NODE_NAME);
    for (size_t i = 0; !name.size && i < node->output_count; i++)
        name = node->output_names[i];
    node->name = frl_onnx_string(scope, name);
    node->operator_name = qualified_name(scope, frl_onnx_domain(node->message, ONNX_NODE_DOMAIN),
                                         frl_proto_get(node->message, ONNX_NODE_OPERATOR));
    frl_graph_set_origin(node->graph, node->index, node->name, node->operator_name);
    if (FRL_MAX(inputs, outputs) > FRL_MAX_OPERANDS)
        return frl_graph_fail(node->graph, FRL_ERROR_LIMIT, "it has more than %d operands",
                              FRL_MAX_OPERANDS);
    return frl_onnx_read_attributes(node) && !frl_graph_failed(node->graph);
}

/* Finds every input that can be found, even if another is of a type that is not implemented. */
static void find_inputs(onnx_node *node)
{
    frl_builder *builder = node->graph->builder;
    frl_error *refusal = NULL;
    frl_proto rest = node->message;
    frl_proto name;
    for (size_t i = 0; !builder->error && frl_proto_next(&rest, ONNX_NODE_INPUT, &name); i++) {
        const onnx_value *value = name.size ? frl_onnx_find(node->scope, name) : NULL;
        node->inputs[i] = value ? frl_onnx_operand(node->scope, value) : NULL;
        if (frl_error_code(builder->error) == FRL_ERROR_UNSUPPORTED) {
            frl_error_free(refusal);
            refusal = frl_builder_take_error(builder);
        }
    }
    if (builder->error)
        frl_error_free(refusal);
    else
        builder->error = refusal;
}

static bool has_container(const onnx_node *node)
{
    for (size_t i = 0; i < node->input_count; i++) {
        if (frl_onnx_note(node->scope, node->inputs[i]).container)
            return true;
    }
    return false;
}

static void check_operands(onnx_node *node, const onnx_operator *row)
{
    if (!node->output_count)
        frl_onnx_reject(node, "it has no outputs");
    if (row->most_inputs != ONNX_ANY && node->input_count > row->most_inputs)
        frl_onnx_reject(node, "it has %zu inputs, but takes at most %d", node->input_count,
                        row->most_inputs);
    for (size_t i = 0; i < row->least_inputs; i++) {
        if (!node->inputs[i])
            frl_onnx_reject(node, "input %zu is missing", i);
    }
    if (row->scales != ONNX_CONTAINERS && has_container(node))
        frl_onnx_reject(node, "it takes tensors, but is given a sequence or an optional");
}

/* To most of ONNX's operators, a quantised tensor is just its integers. */
static frl_tensor **inputs_for(onnx_node *node, const onnx_operator *row)
{
    size_t places = FRL_MAX(node->input_count, ONNX_OPERAND_PLACES);
    frl_tensor **inputs = (frl_tensor **)frl_onnx_allocate(node->scope, places, sizeof *inputs);
    for (size_t i = 0; inputs && i < node->input_count; i++) {
        frl_tensor *input = node->inputs[i];
        bool moved = row->scales == ONNX_MOVES && i == 0 && input && input->quantisation.count == 1;
        inputs[i] = moved || row->scales == ONNX_READS || row->lower == frl_onnx_identity
                        ? input
                        : frl_make_unscaled(input);
    }
    return inputs;
}

static void lower_by_row(onnx_node *node, const onnx_operator *row)
{
    frl_proto domain = frl_onnx_domain(node->message, ONNX_NODE_DOMAIN);
    const int64_t *opset = frl_onnx_recall(node->scope->opsets, domain);
    if (!opset && !domain.size)
        frl_onnx_reject(node, "no version of its operator set is given");
    node->opset = opset ? *opset : row->since;
    node->variant = row->variant;
    if (node->opset < row->since)
        frl_onnx_refuse(node, "it is implemented from opset %d on, but the model uses %" PRId64,
                        row->since, node->opset);
    check_operands(node, row);

    onnx_node view = *node;
    view.inputs = inputs_for(node, row);
    if (!view.inputs || frl_graph_failed(node->graph))
        return;
    node->outputs[0] = row->lower(&view);
    for (size_t i = 0; i < node->attribute_count; i++) {
        const onnx_attribute *attribute = &node->attributes[i];
        if (!attribute->consumed)
            frl_onnx_refuse(node, "the attribute '%s' is not implemented",
                            frl_onnx_string(node->scope, attribute->name));
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (frl_onnx_wants(node, i) && !node->outputs[i])
            frl_onnx_refuse(node, "output %zu is not implemented", i);
    }
}

static const onnx_function *function_of(const onnx_node *node)
{
    frl_proto domain = frl_onnx_domain(node->message, ONNX_NODE_DOMAIN);
    frl_proto overload = frl_proto_get(node->message, ONNX_NODE_OVERLOAD);
    const onnx_function *function = frl_onnx_recall(
        &node->scope->reader->functions, frl_proto_get(node->message, ONNX_NODE_OPERATOR));
    for (; function; function = function->namesake) {
        if (frl_proto_equal(frl_onnx_domain(function->message, ONNX_FUNCTION_DOMAIN), domain) &&
            frl_proto_equal(frl_proto_get(function->message, ONNX_FUNCTION_OVERLOAD), overload))
            break;
    }
    return function;
}

static void lower_call(onnx_node *node, const onnx_function *function)
{
    onnx_scope scope;
    if (!frl_onnx_nest(node->scope, node->graph, &scope))
        return;
    scope.call = node;
    scope.function = function->message;
    if (function->opsets.count)
        scope.opsets = &function->opsets;
    if (node->input_count > frl_proto_count(function->message, ONNX_FUNCTION_INPUT) ||
        node->output_count > frl_proto_count(function->message, ONNX_FUNCTION_OUTPUT))
        frl_onnx_reject(node, "it has more inputs or outputs than its function");

    frl_proto rest = function->message;
    frl_proto name;
    for (size_t i = 0; frl_proto_next(&rest, ONNX_FUNCTION_INPUT, &name); i++) {
        onnx_value *parameter = frl_onnx_declare(&scope, name);
        if (!parameter)
            return;
        parameter->tensor = i < node->input_count ? node->inputs[i] : NULL;
        parameter->is_omitted = !parameter->tensor;
    }
    frl_onnx_lower_nodes(&scope, function->message, ONNX_FUNCTION_NODE);

    frl_graph_set_origin(node->graph, node->index, node->name, node->operator_name);
    rest = function->message;
    for (size_t i = 0; frl_proto_next(&rest, ONNX_FUNCTION_OUTPUT, &name); i++) {
        const onnx_value *result = frl_onnx_wants(node, i) ? frl_onnx_find(&scope, name) : NULL;
        if (result && result->is_omitted)
            frl_onnx_reject(node, "output %zu is a parameter that was left out", i);
        else if (result)
            node->outputs[i] = result->tensor;
    }
}

static void describe_custom_output(onnx_node *node, frl_tensor *output, frl_proto name)
{
    const onnx_value *value = frl_onnx_recall(&node->scope->values, name);
    onnx_declared declared = frl_onnx_declared(value ? value->type : (frl_proto){0});
    if (!declared.type) {
        declared.type = node->inputs[0] ? node->inputs[0]->type : FRL_FLOAT32;
        node->scope->reader->guessed_types = true;
    }
    frl_tensor_set_type(output, declared.type);
    if (declared.rank != FRL_OPEN && declared.rank <= FRL_MAX_RANK)
        frl_tensor_set_shape(output, declared.rank, declared.dims);
}

static void lower_as_custom(onnx_node *node, const frl_error *refusal)
{
    if (has_container(node)) {
        frl_graph_fail(node->graph, FRL_ERROR_UNSUPPORTED,
                       "%s, and no plug-in can be given its sequence or optional",
                       refusal ? frl_reason_in(refusal, node->operator_name) : "it is not known");
        return;
    }
    frl_layer *layer = frl_begin_custom(node->graph, node->operator_name, node->input_count,
                                        node->inputs, refusal);
    frl_layer_set_bytes(layer, FRL_ATTR_DATA, node->message.size, node->message.bytes);
    frl_layer_set_output_count(layer, node->output_count);
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i] = frl_layer_result(layer, i);
        describe_custom_output(node, node->outputs[i], node->output_names[i]);
    }
    frl_layer_end(layer);
}

/* Turns a refusal into a custom layer, in place of the layers after `last`. Once a type has been
 * guessed, a node that seems wrong may only be a victim of the guess, and is kept likewise. */
static void recover(onnx_node *node, const frl_layer *last)
{
    frl_graph *graph = node->graph;
    frl_code code = frl_error_code(graph->builder->error);
    if (code != FRL_ERROR_UNSUPPORTED &&
        (code != FRL_ERROR_MODEL || !node->scope->reader->guessed_types))
        return;
    frl_error *error = frl_builder_take_error(graph->builder);
    while (graph->last != last)
        frl_layer_remove(graph->last);
    frl_graph_set_origin(graph, node->index, node->name, node->operator_name);
    lower_as_custom(node, error);
    frl_error_free(error);
}

void frl_onnx_lower_node(onnx_scope *scope, frl_proto message, size_t index)
{
    onnx_node node = {.scope = scope, .graph = scope->graph, .message = message, .index = index};
    if (!begin_node(&node))
        return;
    const onnx_operator *row = frl_onnx_operator_named(node.operator_name);
    const onnx_function *function = row ? NULL : function_of(&node);
    find_inputs(&node);

    const frl_layer *last = node.graph->last;
    size_t nodes_before = scope->reader->node_count;
    size_t states_before = node.graph->state_count;
    if (!frl_graph_failed(node.graph)) {
        if (row)
            lower_by_row(&node, row);
        else if (function)
            lower_call(&node, function);
        else
            lower_as_custom(&node, NULL);
    }
    /* Its layers must stay if a state uses them, or if the nodes of a body made some out here. */
    bool are_needed =
        scope->reader->node_count != nodes_before || node.graph->state_count != states_before;
    recover(&node, are_needed ? node.graph->last : last);
    for (size_t i = 0; i < node.output_count && !frl_graph_failed(node.graph); i++) {
        if (frl_onnx_wants(&node, i))
            frl_onnx_define(scope, node.output_names[i], node.outputs[i]);
    }
}
