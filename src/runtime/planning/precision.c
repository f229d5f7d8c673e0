/* Layers rebuilt in half precision, between conversions. Under `precision=fp16` a layer takes
 * its inputs from before its neighbours' conversions, so that only those at the borders stay. */
#include "graph/compose.h"
#include "graph/edit.h"
#include "runtime/planning/plan.h"

static bool can_halve(const frl_layer *layer)
{
    /* These convert, or have types that the model or their definition fixes. */
    static const frl_op exact[] = {FRL_OP_CAST,   FRL_OP_BITCAST, FRL_OP_QUANTISE,
                                   FRL_OP_CUSTOM, FRL_OP_DETECT,  FRL_OP_SUPPRESS};
    for (size_t i = 0; i < FRL_COUNT_OF(exact); i++) {
        if (layer->op == exact[i])
            return false;
    }
    FRL_EACH_OPERAND (use, layer) {
        if (use->tensor->type == FRL_FLOAT32 && !use->tensor->is_constant)
            return true;
    }
    return false;
}

static bool converts(const frl_layer *layer, frl_type from, frl_type to)
{
    return layer && layer->op == FRL_OP_CAST && frl_input(layer, 0)->type == from &&
           layer->outputs[0]->type == to;
}

/* Only the partitioner's own conversions are sure to come before every other use. */
static bool is_border(const frl_layer *layer)
{
    return converts(layer, FRL_FLOAT32, FRL_FLOAT16) && layer->annotation &&
           frl_task_of(layer)->is_border;
}

/* A conversion goes right after its tensor's producer, where every later layer can use it. */
static frl_tensor *halved(frl_tensor *x)
{
    if (!x || x->type != FRL_FLOAT32)
        return x;
    if (converts(x->producer, FRL_FLOAT16, FRL_FLOAT32))
        return frl_input(x->producer, 0);
    frl_graph *graph = x->graph;
    frl_layer *place = x->producer ? x->producer->next : graph->first;
    FRL_EACH_USE (use, x) {
        if (is_border(use->layer))
            return use->layer->outputs[0];
    }
    frl_layer *cursor = graph->cursor;
    graph->cursor = place;
    frl_tensor *half = frl_make_cast(x, FRL_FLOAT16);
    graph->cursor = cursor;
    if (half && half->producer && frl_annotate_layer(half->producer))
        frl_task_of(half->producer)->is_border = true;
    return half;
}

void frl_bypass_border(frl_tensor *single)
{
    if (!converts(single->producer, FRL_FLOAT16, FRL_FLOAT32))
        return;
    FRL_EACH_USE (use, single) {
        while (is_border(use->layer) && use->layer->outputs[0]->uses)
            frl_use_set(use->layer->outputs[0]->uses, frl_input(single->producer, 0));
    }
}

bool frl_in_half_precision(frl_layer *layer, frl_tensor **results)
{
    frl_tensor **inputs = can_halve(layer)
                              ? frl_graph_allocate(layer->graph, layer->input_count, sizeof(void *))
                              : NULL;
    if (!inputs)
        return false;
    for (size_t i = 0; i < layer->input_count; i++)
        inputs[i] = halved(frl_input(layer, i));

    frl_layer *half = frl_layer_begin_like(layer, layer->input_count, inputs);
    for (size_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i]->type == FRL_FLOAT32)
            frl_tensor_set_type(frl_layer_result(half, i), FRL_FLOAT16);
    }
    if (!frl_layer_end(half))
        return false;
    for (size_t i = 0; i < layer->output_count; i++) {
        results[i] = frl_layer_result(half, i);
        results[i]->name = layer->outputs[i]->name;
        if (layer->outputs[i]->type == FRL_FLOAT32)
            results[i] = frl_make_cast(results[i], FRL_FLOAT32);
    }
    return true;
}
