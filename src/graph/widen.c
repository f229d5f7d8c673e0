#include "graph/widen.h"

#include "graph/compose.h"
#include "graph/edit.h"
#include "graph/ops.h"
#include "graph/rules/operands.h"

static bool is_narrow(const frl_tensor *tensor)
{
    return tensor && frl_type_is_short_float(tensor->type);
}

static bool has_narrow_floats(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++) {
        if (is_narrow(frl_input(layer, i)))
            return true;
    }
    return layer->output_count && is_narrow(layer->outputs[0]);
}

/* The types of the others are part of their meaning, or of a body's ports. */
static bool can_widen(const frl_layer *layer)
{
    return layer->op != FRL_OP_BITCAST && layer->op != FRL_OP_CUSTOM && layer->op != FRL_OP_IF &&
           layer->op != FRL_OP_LOOP && has_narrow_floats(layer);
}

/* ---- One layer ---- */

/* Between a narrow float and an integer or a bool. Only an integer of more than 24 bits is rounded
 * on the way, and that is beyond the range of float16. */
static bool cast_through_single(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    const bool rounds_once = y->type == FRL_FLOAT16 || frl_type_size(x->type) <= 2;
    if (!has_narrow_floats(layer) || (frl_type_is_float(x->type) && frl_type_is_float(y->type)) ||
        !rounds_once)
        return false;
    frl_layer *last = frl_begin_on(FRL_OP_CAST, frl_make_cast(x, FRL_FLOAT32));
    return frl_expand_to(results, frl_end_like(last, y));
}

bool frl_in_single_precision(frl_layer *layer, frl_tensor **results)
{
    if (layer->op == FRL_OP_CAST)
        return cast_through_single(layer, results);
    frl_tensor **inputs = can_widen(layer)
                              ? frl_graph_allocate(layer->graph, layer->input_count, sizeof(void *))
                              : NULL;
    if (!inputs)
        return false;
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *x = frl_input(layer, i);
        inputs[i] = is_narrow(x) ? frl_make_cast(x, FRL_FLOAT32) : x;
    }
    frl_layer *single = frl_layer_begin_like(layer, layer->input_count, inputs);
    for (size_t i = 0; i < layer->output_count; i++) {
        if (is_narrow(layer->outputs[i]))
            frl_tensor_set_type(frl_layer_result(single, i), FRL_FLOAT32);
    }
    if (!frl_layer_end(single))
        return false;
    for (size_t i = 0; i < layer->output_count; i++)
        results[i] = frl_make_cast(frl_layer_result(single, i), layer->outputs[i]->type);
    return true;
}

frl_expansion *frl_decomposition_of(const frl_layer *layer)
{
    frl_expansion *parts = frl_op_row_of(layer->op)->decompose;
    /* Only one of a product's parts computes in its type, and the other two round only once. */
    const bool rounds_once = layer->op == FRL_OP_CONV || layer->op == FRL_OP_MATMUL ||
                             layer->op == FRL_OP_GATHER || layer->op == FRL_OP_DEQUANTISE_BLOCKS;
    return parts && !rounds_once && can_widen(layer) ? frl_in_single_precision : parts;
}

/* ---- A whole graph ---- */

typedef struct wide_copy {
    frl_tensor *tensor; /* in float32 */
    bool is_result;     /* of a widened layer, and not just a cast of the narrow copy */
} wide_copy;

typedef struct widener {
    const frl_copier *copier;
    wide_copy *wide; /* for the source's narrow tensors, by id */
    bool widens_all;
    bool in_parts; /* the operator at hand computes with narrow floats in several steps */
} widener;

static bool only_moves(const frl_layer *layer)
{
    switch (layer->op) {
    case FRL_OP_APPEND:
    case FRL_OP_BATCH_TO_SPACE:
    case FRL_OP_BROADCAST:
    case FRL_OP_CONCAT:
    case FRL_OP_COPY:
    case FRL_OP_DEPTH_TO_SPACE:
    case FRL_OP_FLATTEN:
    case FRL_OP_GATHER:
    case FRL_OP_GATHER_ELEMENTS:
    case FRL_OP_GATHER_ND:
    case FRL_OP_PAD:
    case FRL_OP_RESHAPE:
    case FRL_OP_SHAPE:
    case FRL_OP_SLICE:
    case FRL_OP_SPACE_TO_BATCH:
    case FRL_OP_SPACE_TO_DEPTH:
    case FRL_OP_SPLIT:
    case FRL_OP_SQUEEZE:
    case FRL_OP_TABLE:
    case FRL_OP_TILE:
    case FRL_OP_TRANSPOSE:
    case FRL_OP_UNSQUEEZE:
        return true;
    default:
        return false;
    }
}

static bool same_operator(const frl_layer *a, const frl_layer *b)
{
    if (!a || !b || !a->origins.count || !b->origins.count)
        return a == b;
    const frl_origin *one = a->origins.items[0];
    const frl_origin *other = b->origins.items[0];
    return one == other || (one->index == other->index && !strcmp(one->name, other->name));
}

/* The layers of one operator are neighbours, and `first` is the first of them. */
static bool computes_in_parts(const frl_layer *first)
{
    int steps = 0;
    for (const frl_layer *layer = first; same_operator(first, layer); layer = layer->next) {
        /* One that cannot be resolved always expands into several. */
        if (has_narrow_floats(layer) && !only_moves(layer))
            steps += frl_op_row_of(layer->op)->resolve ? 1 : 2;
    }
    return steps > 1;
}

static bool reads_wide_result(const widener *self, const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i) && self->wide[frl_input(layer, i)->id].is_result)
            return true;
    }
    return false;
}

/* As a norm in pieces begins. The square of 256 is too much for float16. */
static bool raises_to_power(const frl_layer *layer)
{
    frl_function function = frl_function_of(layer);
    return function == FRL_FN_SQUARE || function == FRL_FN_SQUARED_DIFFERENCE ||
           function == FRL_FN_POW ||
           (function == FRL_FN_MUL && frl_input(layer, 0) == frl_input(layer, 1));
}

static bool is_product(const frl_layer *layer)
{
    return layer->op == FRL_OP_CONV || layer->op == FRL_OP_TRANSPOSE_CONV ||
           layer->op == FRL_OP_MATMUL || layer->op == FRL_OP_ATTENTION ||
           layer->op == FRL_OP_CACHED_ATTENTION || layer->op == FRL_OP_RECURRENT;
}

static bool should_widen(const widener *self, const frl_layer *layer)
{
    if (!can_widen(layer))
        return false;
    /* So a table of embeddings stays narrow. */
    if (only_moves(layer) || (layer->op == FRL_OP_CAST && !self->in_parts))
        return reads_wide_result(self, layer);
    return self->widens_all || self->in_parts || raises_to_power(layer) ||
           (reads_wide_result(self, layer) && !is_product(layer));
}

static frl_tensor *wide_copy_of(const widener *self, const frl_tensor *tensor)
{
    if (!is_narrow(tensor))
        return frl_copy_of(self->copier, tensor);
    frl_tensor **wide = &self->wide[tensor->id].tensor;
    if (!*wide)
        *wide = frl_make_cast(frl_copy_of(self->copier, tensor), FRL_FLOAT32);
    return *wide;
}

static void copy_widened(const widener *self, const frl_layer *layer)
{
    frl_graph *graph = self->copier->graph;
    frl_tensor **inputs = frl_graph_allocate(graph, layer->input_count, sizeof(void *));
    /* A compressed matrix keeps its scales as they are stored. */
    const bool keeps_inputs = layer->op == FRL_OP_DEQUANTISE_BLOCKS;
    for (size_t i = 0; inputs && i < layer->input_count; i++)
        inputs[i] = keeps_inputs ? frl_copy_of(self->copier, frl_input(layer, i))
                                 : wide_copy_of(self, frl_input(layer, i));
    frl_layer *copy = frl_begin_copy(self->copier, layer, inputs);
    /* The model's own cast rounds, as it asks to. */
    bool rounds = layer->op == FRL_OP_CAST && !self->in_parts;
    for (size_t i = 0; i < layer->output_count && !rounds; i++) {
        if (is_narrow(layer->outputs[i]))
            frl_tensor_set_type(frl_layer_result(copy, i), FRL_FLOAT32);
    }
    frl_layer_end(copy);
    for (size_t i = 0; i < layer->output_count && !frl_graph_failed(graph); i++) {
        const frl_tensor *output = layer->outputs[i];
        frl_tensor *result = copy->outputs[i];
        if (result->type != output->type) {
            self->wide[output->id] = (wide_copy){result, true};
            result = frl_make_cast(result, output->type);
        }
        if (result && !result->name[0])
            result->name = output->name;
        self->copier->copies[output->id] = result;
    }
}

bool frl_copy_layers(const frl_copier *copier, const frl_graph *source)
{
    if (frl_graph_failed(copier->graph))
        return false;
    frl_graph *graph = copier->graph;
    const frl_allocator *allocator = graph->builder->arena.allocator;
    widener self = {copier, frl_allocate(allocator, (source->tensor_count + 1) * sizeof(wide_copy)),
                    graph->builder->resolver->widens_floats};
    if (!self.wide)
        return frl_graph_fail_with(graph, frl_out_of_memory());
    frl_origins origins = graph->origins;
    graph->names_layers = true;
    for (frl_layer *layer = source->first; layer && !frl_graph_failed(graph); layer = layer->next) {
        if (!same_operator(layer->previous, layer))
            self.in_parts = computes_in_parts(layer);
        graph->origins = layer->origins;
        if (should_widen(&self, layer))
            copy_widened(&self, layer);
        else
            frl_copy_layer(copier, layer);
    }
    graph->origins = origins;
    frl_release(allocator, self.wide);
    return !frl_graph_failed(graph);
}
