/* Building a layer: checking it, and resolving, expanding or folding it as far as is possible. */
#include "base/limits.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/ops.h"

enum {
    DEEPEST_EXPANSION = 4 * FRL_MAX_NESTING
};

void frl_layer_set_output_count(frl_layer *layer, size_t count)
{
    if (!layer || frl_graph_failed(layer->graph))
        return;
    if (count > FRL_MAX_OPERANDS) {
        frl_layer_over_limit(layer, "it has %zu outputs, and the limit is %d", count,
                             FRL_MAX_OPERANDS);
        return;
    }
    if (count > layer->output_count) {
        frl_tensor **outputs = frl_graph_allocate(layer->graph, count, sizeof(void *));
        for (size_t i = 0; outputs && i < count; i++)
            outputs[i] = i < layer->output_count ? layer->outputs[i]
                                                 : frl_tensor_new(layer->graph, FRL_TYPE_UNKNOWN);
        if (frl_graph_failed(layer->graph))
            return;
        layer->outputs = outputs;
    }
    layer->output_count = count;
}

frl_layer *frl_layer_new(frl_graph *graph, frl_op op, size_t input_count, frl_tensor *const *inputs)
{
    frl_layer *layer = frl_graph_allocate(graph, 1, sizeof *layer);
    frl_use *uses = frl_graph_allocate(graph, input_count, sizeof *uses);
    if (!layer || !uses)
        return NULL;
    layer->graph = graph;
    layer->id = graph->layer_count++;
    layer->op = op;
    layer->origins = graph->origins;
    layer->input_count = input_count;
    layer->inputs = uses;
    for (size_t i = 0; i < input_count; i++)
        uses[i] = (frl_use){frl_graph_adopt(graph, inputs[i]), layer};
    return frl_graph_failed(graph) ? NULL : layer;
}

frl_layer *frl_layer_begin(frl_graph *graph, frl_op op, size_t input_count,
                           frl_tensor *const *inputs)
{
    if (frl_graph_failed(graph))
        return NULL;
    const frl_op_row *row = frl_op_row_of(op);
    if (!row || op == FRL_OP_FUSED)
        frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "%d is not an operator that can be built", op);
    else if (input_count > FRL_MAX_OPERANDS || graph->layer_count >= FRL_MAX_LAYERS)
        frl_graph_fail(graph, FRL_ERROR_LIMIT, "the limits are %d layers, of %d inputs each",
                       FRL_MAX_LAYERS, FRL_MAX_OPERANDS);
    if (frl_graph_failed(graph))
        return NULL;

    /* Trailing inputs that are omitted are as good as absent. */
    while (input_count > row->least_inputs && !inputs[input_count - 1])
        input_count--;
    frl_layer *layer = frl_layer_new(graph, op, input_count, inputs);
    if (layer && !graph->names_layers && !graph->builder->resolver)
        layer->origins = frl_origins_new(
            graph, (frl_origin){layer->id, graph->layer_name ? graph->layer_name : "", row->name});
    frl_layer_set_output_count(layer, row->outputs ? row->outputs : 1);
    return frl_graph_failed(graph) ? NULL : layer;
}

static bool check_operands(const frl_layer *layer, const frl_op_row *row)
{
    if (layer->input_count < row->least_inputs)
        return frl_layer_fail(layer, "%s takes at least %u inputs but has %zu", row->name,
                              row->least_inputs, layer->input_count);
    if (layer->input_count > row->most_inputs)
        return frl_layer_fail(layer, "%s takes at most %u inputs but has %zu", row->name,
                              row->most_inputs, layer->input_count);
    if (row->outputs && layer->output_count != row->outputs)
        return frl_layer_fail(layer, "%s has %u outputs, not %zu", row->name, row->outputs,
                              layer->output_count);
    for (size_t i = 0; i < row->least_inputs; i++) {
        if (!frl_input(layer, i))
            return frl_layer_fail(layer, "input %zu of %s is missing", i, row->name);
    }
    return true;
}

static bool all_inputs(const frl_layer *layer, bool (*holds)(const frl_tensor *tensor))
{
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i) && !holds(frl_input(layer, i)))
            return false;
    }
    return true;
}

frl_tensor **frl_layer_build_instead(frl_layer *layer, frl_expansion *rewrite)
{
    frl_graph *graph = layer->graph;
    frl_builder *builder = graph->builder;
    frl_tensor **results = frl_graph_allocate(graph, layer->output_count, sizeof(void *));
    if (!results)
        return NULL;
    if (builder->depth >= DEEPEST_EXPANSION) {
        frl_layer_over_limit(layer, "it expands more than %d deep", DEEPEST_EXPANSION);
        return NULL;
    }
    frl_origins origins = graph->origins;
    graph->origins = layer->origins;
    builder->depth++;
    bool rewritten = rewrite(layer, results);
    builder->depth--;
    graph->origins = origins;
    return rewritten && !builder->error ? results : NULL;
}

/* Returns whether the layer's outputs are now those of other layers. */
static bool expand(frl_layer *layer, frl_expansion *rewrite)
{
    frl_tensor **results = rewrite ? frl_layer_build_instead(layer, rewrite) : NULL;
    if (!results)
        return false;
    for (size_t i = 0; i < layer->output_count; i++) {
        if (!results[i])
            return frl_layer_fail(layer, "its expansion left output %zu out", i);
        if (!results[i]->name[0])
            results[i]->name = layer->outputs[i]->name;
    }
    layer->outputs = results;
    return true;
}

/* Returns whether the layer is still to be run. */
static bool specialise(frl_layer *layer, const frl_op_row *row, bool settled)
{
    if (layer->op == FRL_OP_IF)
        return !frl_input(layer, 0)->is_constant || !expand(layer, frl_if_inline);
    if (layer->op == FRL_OP_LOOP || !settled || !all_inputs(layer, frl_tensor_has_shape))
        return true;
    if (expand(layer, row->expand) || frl_graph_failed(layer->graph))
        return false;
    if (!row->resolve)
        return frl_layer_unsupported(layer, "this %s cannot be expanded", row->name);
    if (!row->resolve(layer) || frl_graph_failed(layer->graph))
        return false;
    layer->resolved = true;
    if (layer->op == FRL_OP_CUSTOM || !all_inputs(layer, frl_tensor_is_constant))
        return true;
    return !frl_fold_layer(layer);
}

frl_tensor *frl_layer_end(frl_layer *layer)
{
    if (!layer || frl_graph_failed(layer->graph))
        return NULL;
    frl_graph *graph = layer->graph;
    const frl_op_row *row = frl_op_row_of(layer->op);
    if (frl_layer_is_linked(layer))
        frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "a %s layer is ended twice", row->name);
    bool settled = frl_layer_settle_attributes(layer);
    if (!frl_graph_failed(graph) && check_operands(layer, row) &&
        frl_layer_check_attributes(layer) && row->types)
        row->types(layer);
    if (frl_graph_failed(graph))
        return NULL;

    bool runs = !graph->builder->resolver || specialise(layer, row, settled);
    if (frl_graph_failed(graph))
        return NULL;
    if (runs)
        frl_layer_insert(layer, graph->cursor);
    return frl_layer_result(layer, 0);
}

frl_tensor *frl_layer_result(frl_layer *layer, size_t index)
{
    return layer && index < layer->output_count ? layer->outputs[index] : NULL;
}

uint32_t frl_layer_version(const frl_layer *layer)
{
    const frl_op_row *row = frl_op_row_of(layer->op);
    uint32_t version = FRL_MAX(row->since, row->inputs_since ? row->inputs_since(layer) : 1);
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        uint32_t since =
            attribute->key == FRL_ATTR_FUNCTION
                ? frl_function_since((frl_function)frl_layer_int(layer, attribute->key))
                : frl_attr_row_of(attribute->key)->since;
        version = FRL_MAX(version, since);
    }
    return version;
}

const frl_layer *frl_layer_next(const frl_layer *layer)
{
    return layer->next;
}

frl_op frl_layer_op(const frl_layer *layer)
{
    return layer->op;
}

size_t frl_layer_input_count(const frl_layer *layer)
{
    return layer->input_count;
}

size_t frl_layer_output_count(const frl_layer *layer)
{
    return layer->output_count;
}

const frl_tensor *frl_layer_input(const frl_layer *layer, size_t index)
{
    return frl_input(layer, index);
}

const frl_tensor *frl_layer_output(const frl_layer *layer, size_t index)
{
    return index < layer->output_count ? layer->outputs[index] : NULL;
}

size_t frl_layer_origin_count(const frl_layer *layer)
{
    return layer->origins.count;
}

const char *frl_layer_origin_name(const frl_layer *layer, size_t index)
{
    return index < layer->origins.count ? layer->origins.items[index]->name : "";
}

const char *frl_layer_origin_operator(const frl_layer *layer, size_t index)
{
    return index < layer->origins.count ? layer->origins.items[index]->operator_name : "";
}

size_t frl_layer_origin_index(const frl_layer *layer, size_t index)
{
    return index < layer->origins.count ? layer->origins.items[index]->index : 0;
}

size_t frl_layer_member_count(const frl_layer *layer)
{
    return layer->member_count;
}

const frl_layer *frl_layer_member(const frl_layer *layer, size_t index)
{
    return index < layer->member_count ? layer->members[index] : NULL;
}

void *frl_layer_compiled(const frl_layer *layer)
{
    return layer->compiled;
}
