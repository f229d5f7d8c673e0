/* Folding a layer whose inputs are constant: at once, as a recipe, or not at all. */
#include "base/limits.h"
#include "graph/constant.h"
#include "graph/edit.h"

enum {
    /* Bounds the depth of the recursion that computes a constant. */
    LARGEST_RECIPE = 24,
};

static void inherit(frl_layer *layer)
{
    size_t source = 0;
    bool varies = false;
    FRL_EACH_OPERAND (use, layer) {
        source = FRL_MAX(source, use->tensor->source_bytes);
        varies |= use->tensor->varies_with_plan;
    }
    for (size_t i = 0; i < layer->output_count; i++) {
        layer->outputs[i]->source_bytes = source;
        layer->outputs[i]->varies_with_plan = varies;
    }
}

/* For what is folded whatever it costs, because a shape depends on it. */
static void check_growth(frl_layer *layer)
{
    uint64_t limit = layer->graph->builder->resolver->memory_limit;
    limit = limit ? FRL_MIN(limit, FRL_MAX_FOLDED_BYTES) : FRL_MAX_FOLDED_BYTES;
    for (size_t i = 0; i < layer->output_count; i++) {
        size_t bytes = frl_tensor_bytes(layer->outputs[i]);
        if (bytes > limit && bytes / FRL_MAX_FOLDED_GROWTH > layer->outputs[i]->source_bytes)
            frl_layer_over_limit(layer, "it makes a constant of %zu bytes, and the limit is %zu",
                                 bytes, (size_t)limit);
    }
}

static void relabel(frl_layer *layer)
{
    frl_tensor *input = frl_input(layer, 0);
    frl_tensor *output = layer->outputs[0];
    frl_constant_share(output, input);
    output->recipe = layer;
    output->recipe_cost = input->recipe_cost;
    output->is_read_by_recipe = input->is_read_by_recipe;
    input->is_read_by_recipe = true;
}

bool frl_fold_layer(frl_layer *layer)
{
    if (frl_layer_relabels(layer)) {
        relabel(layer);
        return true;
    }
    inherit(layer);
    size_t size = 1;
    bool is_costly = false;
    FRL_EACH_OPERAND (use, layer) {
        size += use->tensor->data ? 0 : use->tensor->recipe_size;
        is_costly |= use->tensor->is_costly;
    }
    frl_tensor *output = layer->outputs[0];
    const bool can_wait =
        layer->output_count == 1 && frl_tensor_bytes(output) > FRL_SMALL_CONSTANT_BYTES;
    const bool waits = can_wait && size <= LARGEST_RECIPE;
    if (can_wait)
        output->key = frl_hash_attributes(frl_layer_key(layer), layer);

    is_costly = is_costly || !frl_budget_pay(layer, waits ? &output->key : NULL);
    layer->is_deferred = is_costly;
    if (is_costly && !(can_wait && layer->graph->builder->budget.postpones))
        return false;
    if (!is_costly)
        check_growth(layer);
    output->recipe = layer->output_count == 1 ? layer : NULL;
    if (!is_costly && !waits) {
        frl_constant_compute(layer);
        return true;
    }
    output->is_constant = true;
    output->is_costly = is_costly;
    output->recipe_size = is_costly ? 0 : size;
    return true;
}

/* Makes the tensor the output of a layer like its recipe, just before `next`. */
static frl_layer *unfold(frl_tensor *tensor, frl_layer *next)
{
    const frl_layer *recipe = tensor->recipe;
    frl_graph *graph = tensor->graph;
    frl_tensor **operands = frl_graph_allocate(graph, recipe->input_count + 1, sizeof(void *));
    for (size_t i = 0; operands && i < recipe->input_count; i++)
        operands[i] = frl_input(recipe, i);
    frl_layer *layer =
        operands ? frl_layer_new(graph, recipe->op, recipe->input_count, operands) : NULL;
    if (!layer)
        return NULL;
    frl_layer_copy_attributes(layer, recipe);
    layer->origins = recipe->origins;
    layer->resolved = layer->is_deferred = true;
    layer->output_count = 1;
    layer->outputs = &operands[recipe->input_count];
    layer->outputs[0] = tensor;
    tensor->is_constant = tensor->is_costly = false;
    tensor->recipe = NULL;
    frl_layer_insert(layer, next);
    return layer;
}

static frl_tensor *costly_input(const frl_layer *layer)
{
    FRL_EACH_OPERAND (use, layer) {
        if (use->tensor->is_costly)
            return use->tensor;
    }
    return NULL;
}

/* From `layer` on. A layer that is put back is visited next, for the sake of its own inputs. */
static void unfold_from(frl_layer *layer)
{
    while (layer) {
        frl_tensor *input = costly_input(layer);
        layer = input ? unfold(input, layer) : layer->next;
    }
}

void frl_unfold_costly(frl_graph *graph)
{
    graph->builder->budget.postpones = false;
    unfold_from(graph->first);
    for (size_t i = 0; i < graph->output_count && !frl_graph_failed(graph); i++) {
        frl_tensor *result = graph->outputs[i]->use.tensor;
        if (result->is_costly)
            unfold_from(unfold(result, NULL));
    }
}
