/* Layers that only move or pick values work on the stored integers: dequantising sinks below them,
 * and quantising rises above them. */
#include <math.h>

#include "passes/rewrite.h"

#define FURTHEST_LOOK 8

/* A window of nothing but padding has a different maximum in each type. */
static bool is_plain_max_pool(const frl_layer *pool)
{
    size_t spatial;
    const int64_t *window = frl_layer_ints(pool, FRL_ATTR_WINDOW, &spatial);
    const int64_t *pads = frl_layer_ints(pool, FRL_ATTR_PADS, NULL);
    const int64_t *dilations = frl_layer_ints(pool, FRL_ATTR_DILATIONS, NULL);
    for (size_t i = 0; i < 2 * spatial; i++) {
        if (pads[i] && (pads[i] >= window[i % spatial] || dilations[i % spatial] > 1))
            return false;
    }
    return frl_function_of(pool) == FRL_FN_MAX && !frl_is_clamped(pool);
}

/* Whether the layer commutes with any rising map of its first input's values that keeps zero. */
static bool only_moves(const frl_layer *layer)
{
    if (!layer || layer->output_count != 1 || !frl_input(layer, 0) || !frl_keeps_encoding(layer))
        return false;
    double value = 0;
    switch (layer->op) {
    case FRL_OP_GATHER:
    case FRL_OP_RESHAPE:
    case FRL_OP_SLICE:
    case FRL_OP_TRANSPOSE:
        return true;
    case FRL_OP_PAD:
        return (!frl_input(layer, 1) || frl_constant_scalar(frl_input(layer, 1), &value)) &&
               value == 0;
    case FRL_OP_POOL:
        return is_plain_max_pool(layer);
    case FRL_OP_RESIZE:
        return frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST &&
               frl_layer_int(layer, FRL_ATTR_COORDINATES) != FRL_COORDINATES_REGION;
    default:
        return false;
    }
}

static frl_tensor *move_like(const frl_layer *layer, frl_tensor *x)
{
    size_t count = layer->op == FRL_OP_GATHER ? 2 : 1;
    frl_layer *moved = frl_layer_begin_like(layer, count, (frl_tensor *[]){x, frl_input(layer, 1)});
    frl_layer_unset(moved, FRL_ATTR_MIN);
    frl_layer_unset(moved, FRL_ATTR_MAX);
    return frl_end_like(moved, x);
}

static frl_tensor *concat_like(const frl_layer *concat, frl_tensor *const *inputs)
{
    return frl_make_concat(frl_layer_int(concat, FRL_ATTR_AXIS), concat->input_count, inputs);
}

static frl_tensor **new_inputs(const frl_layer *layer)
{
    return (frl_tensor **)frl_graph_allocate(layer->graph, layer->input_count,
                                             sizeof(frl_tensor *));
}

static frl_tensor *concat_stored(const frl_layer *concat, const frl_tensor *encoding)
{
    for (size_t i = 1; i < concat->input_count; i++) {
        const frl_layer *dequantise = frl_dequantiser_of(frl_input(concat, i));
        if (!dequantise || !frl_same_encoding(frl_input(dequantise, 0), encoding))
            return NULL;
    }
    frl_tensor **inputs = new_inputs(concat);
    for (size_t i = 0; inputs && i < concat->input_count; i++)
        inputs[i] = frl_input(frl_input(concat, i)->producer, 0);
    return inputs ? concat_like(concat, inputs) : NULL;
}

bool frl_sink_dequantise(frl_layer *layer)
{
    const frl_layer *dequantise = frl_dequantiser_of(frl_input(layer, 0));
    if (!dequantise || (layer->op != FRL_OP_CONCAT && !only_moves(layer)))
        return false;
    frl_tensor *stored = frl_input(dequantise, 0);
    stored = layer->op == FRL_OP_CONCAT ? concat_stored(layer, stored) : move_like(layer, stored);
    if (!stored)
        return false;
    layer->graph->origins = dequantise->origins;
    return frl_replace(layer, frl_layer_end(frl_begin_with(dequantise, stored)));
}

/* Whether a QUANTISE of `x` would, further up, be made one with a layer that reads integers. */
static bool meets_integers(const frl_tensor *x, int *looks)
{
    if (frl_dequantiser_of(x))
        return true;
    const frl_layer *layer = frl_sole_feeder(x, 0);
    if (!layer || ++*looks > FURTHEST_LOOK)
        return false;
    if (layer->op != FRL_OP_CONCAT) {
        bool passes = only_moves(layer) || frl_is_elementwise(layer) || layer->op == FRL_OP_CONV ||
                      layer->op == FRL_OP_TRANSPOSE_CONV || layer->op == FRL_OP_MATMUL;
        return passes && meets_integers(frl_input(layer, 0), looks);
    }
    for (size_t i = 0; i < layer->input_count; i++) {
        if (meets_integers(frl_input(layer, i), looks))
            return true;
    }
    return false;
}

static bool is_dequantised_constant(const frl_tensor *x)
{
    const frl_layer *recipe = x->recipe;
    while (recipe && (recipe->op == FRL_OP_RESHAPE || recipe->op == FRL_OP_TRANSPOSE))
        recipe = frl_input(recipe, 0)->recipe;
    return recipe && recipe->op == FRL_OP_DEQUANTISE;
}

/* Whether `x` comes from integers by steps that cannot make a NaN. */
static bool is_never_nan(const frl_tensor *x, int *looks)
{
    if (!frl_type_is_float(x->type) || frl_dequantiser_of(x) || is_dequantised_constant(x))
        return true;
    if (x->is_constant) {
        const void *values = frl_constant_values((frl_tensor *)x);
        for (size_t i = 0; values && i < frl_tensor_count(x); i++) {
            if (!isfinite(frl_load_float(values, x->type, i)))
                return false;
        }
        return true;
    }
    const frl_layer *layer = frl_feeder(x, 0);
    if (!layer || ++*looks > FURTHEST_LOOK)
        return false;
    frl_function function = frl_function_of(layer);
    bool is_safe = only_moves(layer) || layer->op == FRL_OP_CLAMP || layer->op == FRL_OP_CONCAT ||
                   layer->op == FRL_OP_CONV || layer->op == FRL_OP_MATMUL ||
                   function == FRL_FN_ADD || function == FRL_FN_MUL ||
                   function == FRL_FN_LEAKY_RELU || function == FRL_FN_PRELU ||
                   function == FRL_FN_SIGMOID || function == FRL_FN_HARD_SWISH;
    for (size_t i = 0; is_safe && i < layer->input_count; i++)
        is_safe = !frl_input(layer, i) || is_never_nan(frl_input(layer, i), looks);
    return is_safe;
}

/* Whether a BITCAST of the layer's output, which changes only scales, would meet another. */
static bool meets_bitcast(const frl_layer *layer)
{
    for (int i = 0; i < FURTHEST_LOOK && only_moves(layer) && layer->op != FRL_OP_PAD; i++) {
        if (frl_feeder(frl_input(layer, 0), FRL_OP_BITCAST))
            return true;
        layer = frl_sole_feeder(frl_input(layer, 0), 0);
    }
    return false;
}

static bool should_hoist(const frl_layer *layer, const frl_layer *producer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *output = layer->outputs[0];
    if (layer->op == FRL_OP_BITCAST)
        return x->type == output->type && meets_bitcast(producer);
    if (!frl_type_is_float(x->type) || !(frl_tensor_scale(output, 0) > 0) ||
        (producer->op != FRL_OP_CONCAT && !only_moves(producer)))
        return false;
    /* A NaN wins a maximum, but is quantised as 0. */
    if (producer->op == FRL_OP_POOL && !is_never_nan(x, &(int){0}))
        return false;
    int looks = 0;
    bool keeps_all = producer->op == FRL_OP_TRANSPOSE || producer->op == FRL_OP_RESHAPE;
    return keeps_all || meets_integers(x, &looks);
}

bool frl_hoist_conversion(frl_layer *layer)
{
    const frl_layer *producer = frl_sole_feeder(frl_input(layer, 0), 0);
    if (!producer || frl_has_axis_scales(layer) || !should_hoist(layer, producer))
        return false;
    bool is_concat = producer->op == FRL_OP_CONCAT;
    frl_tensor **inputs = new_inputs(producer);
    if (!inputs)
        return false;
    for (size_t i = 0; i < (is_concat ? producer->input_count : 1); i++)
        inputs[i] = frl_layer_end(frl_begin_with(layer, frl_input(producer, i)));
    layer->graph->origins = producer->origins;
    return frl_replace(layer,
                       is_concat ? concat_like(producer, inputs) : move_like(producer, inputs[0]));
}
