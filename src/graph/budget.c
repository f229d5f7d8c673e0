#include "graph/budget.h"

#include <math.h>

#include "base/limits.h"
#include "graph/compressed.h"
#include "graph/model.h"

enum {
    /* Shape arithmetic costs less than its layers do, and is always folded. */
    FREE_WORK = 256,
    FREE_BYTES = 1024,
    MACS_PER_ELEMENT = 4,
    /* For each element of a sort, a transform or an interpolation. */
    HEAVY_WORK = 16,
};

frl_budget frl_budget_of(const frl_model *model, uint64_t most_bytes, uint64_t memory_limit,
                         frl_arena *arena)
{
    const double stored = (double)model->stored_bytes;
    return (frl_budget){
        .mode = FRL_FOLD_AFFORDABLE,
        .for_weights = {FRL_FOLDED_WORK_PER_BYTE * stored, 3 * FRL_MAX_FOLDED_GROWTH * stored},
        .for_anything = {FRL_MAX_FOLDED_WORK,
                         (double)(memory_limit ? FRL_MIN(most_bytes, memory_limit / 4)
                                               : most_bytes)},
        .paid.arena = arena,
    };
}

/* ---- What one layer costs ---- */

static uint64_t count_of(const frl_layer *layer, size_t input)
{
    return frl_input(layer, input) ? frl_tensor_count(frl_input(layer, input)) : 0;
}

/* The elements for each index along an axis, which counts from the end if it is negative. */
static uint64_t across(const frl_tensor *tensor, int axis)
{
    int64_t size = tensor->dims[axis < 0 ? tensor->rank + axis : axis];
    return size ? frl_tensor_count(tensor) / (uint64_t)size : 0;
}

uint64_t frl_layer_macs(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    uint64_t results = frl_tensor_count(layer->outputs[0]);
    uint64_t sum = 0;
    switch (layer->op) {
    case FRL_OP_CONV:
        return results * across(frl_input(layer, 1), 0);
    case FRL_OP_TRANSPOSE_CONV:
        return across(x, -1) * count_of(layer, 1);
    case FRL_OP_MATMUL:
        return results *
               (uint64_t)x->dims[x->rank - 1 - !!frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A)];
    case FRL_OP_ATTENTION:
        return (count_of(layer, 0) + results) * (uint64_t)frl_input(layer, 1)->dims[2];
    case FRL_OP_CACHED_ATTENTION:
        return (count_of(layer, 0) + results) *
               (uint64_t)(frl_input(layer, 1)->dims[2] +
                          frl_input(layer, FRL_ATTENTION_PAST_KEYS)->dims[2]);
    case FRL_OP_RECURRENT:
        return across(x, -1) *
               (count_of(layer, FRL_RECURRENT_WEIGHTS) + count_of(layer, FRL_RECURRENT_PROJECTION));
    default:
        for (size_t i = 0; i < layer->member_count; i++)
            sum += frl_layer_macs(layer->members[i]);
        return sum;
    }
}

static double largest_input(const frl_layer *layer, size_t (*measure)(const frl_tensor *tensor))
{
    size_t most = 0;
    FRL_EACH_OPERAND (use, layer)
        most = FRL_MAX(most, measure(use->tensor));
    return (double)most;
}

static double window_of(const frl_layer *pool)
{
    size_t count = 0;
    const int64_t *window = frl_layer_ints(pool, FRL_ATTR_WINDOW, &count);
    double size = 1;
    for (size_t i = 0; i < count; i++)
        size *= (double)window[i];
    return size;
}

static double work_of(const frl_layer *layer, double results)
{
    const double elements = fmax(results, largest_input(layer, frl_tensor_count));
    switch (layer->op) {
    case FRL_OP_SLICE:
    case FRL_OP_GATHER:
    case FRL_OP_GATHER_ND:
    case FRL_OP_GATHER_ELEMENTS:
        return results;
    case FRL_OP_POOL:
        return results * window_of(layer);
    case FRL_OP_RESIZE:
    case FRL_OP_GRID_SAMPLE:
    case FRL_OP_TOP_K:
    case FRL_OP_FOURIER:
        return elements * HEAVY_WORK;
    case FRL_OP_SUPPRESS:
    case FRL_OP_DETECT:
        return elements * elements;
    default:
        return elements + (double)frl_layer_macs(layer) / MACS_PER_ELEMENT;
    }
}

static frl_fold_cost own_cost(const frl_layer *layer)
{
    double results = 0;
    double bytes = 0;
    for (size_t i = 0; i < layer->output_count; i++) {
        results += (double)frl_tensor_count(layer->outputs[i]);
        bytes += (double)frl_tensor_bytes(layer->outputs[i]);
    }
    return (frl_fold_cost){results ? work_of(layer, results) : 0, bytes};
}

/* ---- Paying ---- */

static bool is_in_proportion(frl_fold_cost cost, double bytes)
{
    return cost.work <= FRL_FOLDED_WORK_PER_BYTE * bytes &&
           cost.bytes <= FRL_MAX_FOLDED_GROWTH * bytes;
}

/* No layer gets more than half of what is left, so a large one never starves the small ones. */
static bool take(frl_fold_cost *left, frl_fold_cost cost)
{
    if (2 * cost.work > left->work || 2 * cost.bytes > left->bytes)
        return false;
    *left = (frl_fold_cost){left->work - cost.work, left->bytes - cost.bytes};
    return true;
}

/* A recipe is computed for each layer that reads it. Its own payment covers the first, whose result
 * then takes its place in memory. */
static frl_fold_cost cost_with_inputs(const frl_layer *layer, frl_fold_cost cost)
{
    FRL_EACH_OPERAND (use, layer) {
        const frl_tensor *input = use->tensor;
        if (!input->data && input->is_read_by_recipe)
            cost.work += input->recipe_cost.work;
        else if (!input->data)
            cost.bytes -= input->recipe_cost.bytes;
    }
    return (frl_fold_cost){cost.work, fmax(cost.bytes, 0)};
}

static bool can_pay(const frl_layer *layer, frl_fold_cost own, const uint64_t *key)
{
    frl_budget *budget = &layer->graph->builder->budget;
    const frl_fold_cost cost = cost_with_inputs(layer, own);
    if (budget->mode == FRL_FOLD_ALL || budget->mode == FRL_FOLD_NOTHING)
        return budget->mode == FRL_FOLD_ALL;
    /* A compressed matrix is expanded only for a backend that cannot read it as it is. */
    if (layer->op == FRL_OP_DEQUANTISE_BLOCKS ||
        (layer->op == FRL_OP_TRANSPOSE && frl_is_compressed(frl_input(layer, 0), NULL)) ||
        (cost.work <= FREE_WORK && cost.bytes <= FREE_BYTES))
        return true;
    if (budget->mode == FRL_FOLD_REWRITES &&
        is_in_proportion(own, largest_input(layer, frl_tensor_bytes)))
        return true;
    if (key && frl_name_map_get(&budget->paid, (const char *)key, sizeof *key))
        return true;
    const bool is_weight = is_in_proportion(own, (double)layer->outputs[0]->source_bytes);
    if (!(is_weight && take(&budget->for_weights, cost)) && !take(&budget->for_anything, cost))
        return false;
    if (key && !frl_name_map_put(&budget->paid, (const char *)key, sizeof *key, budget))
        return frl_graph_fail_with(layer->graph, frl_out_of_memory());
    return true;
}

bool frl_budget_pay(frl_layer *layer, const uint64_t *key)
{
    frl_fold_cost cost = own_cost(layer);
    if (!can_pay(layer, cost, key))
        return false;
    FRL_EACH_OPERAND (use, layer) {
        cost.work += use->tensor->data ? 0 : use->tensor->recipe_cost.work;
        use->tensor->is_read_by_recipe = true;
    }
    if (key)
        layer->outputs[0]->recipe_cost = cost;
    return true;
}
