#include "passes/rewrite.h"

#include <math.h>

/* Merging joins lists of origins, which along a chain would take quadratic time and memory. */
#define MOST_ORIGINS 64

frl_layer *frl_feeder(const frl_tensor *tensor, frl_op op)
{
    frl_layer *producer = tensor && !tensor->is_constant ? tensor->producer : NULL;
    if (!producer || (op && producer->op != op) || producer->origins.count > MOST_ORIGINS)
        return NULL;
    return producer;
}

frl_layer *frl_sole_feeder(const frl_tensor *tensor, frl_op op)
{
    return tensor && tensor->use_count == 1 ? frl_feeder(tensor, op) : NULL;
}

frl_layer *frl_dequantiser_of(const frl_tensor *tensor)
{
    frl_layer *layer = frl_feeder(tensor, FRL_OP_DEQUANTISE);
    const frl_tensor *stored = layer ? frl_input(layer, 0) : NULL;
    bool suits = stored && stored->quantisation.count == 1 && frl_tensor_scale(stored, 0) > 0;
    return suits ? layer : NULL;
}

bool frl_is_clamped(const frl_layer *layer)
{
    frl_type type = layer->outputs[0]->type;
    bool is_narrow = frl_type_is_integer(type) && frl_type_size(type) < 8;
    double least = is_narrow ? (double)frl_type_min(type) : -INFINITY;
    double most = is_narrow ? (double)frl_type_max(type) : INFINITY;
    return !(frl_layer_float(layer, FRL_ATTR_MIN) <= least &&
             frl_layer_float(layer, FRL_ATTR_MAX) >= most);
}

bool frl_keeps_encoding(const frl_layer *layer)
{
    return frl_same_encoding(frl_input(layer, 0), layer->outputs[0]);
}

bool frl_has_axis_scales(const frl_layer *layer)
{
    /* Only a concat has more inputs, and they are encoded as its output is. */
    for (size_t i = 0; i < 3; i++) {
        if (frl_input(layer, i) && frl_is_per_axis(frl_input(layer, i)))
            return true;
    }
    return frl_is_per_axis(layer->outputs[0]);
}

bool frl_is_byte_type(frl_type type)
{
    return type == FRL_INT8 || type == FRL_UINT8;
}

bool frl_is_elementwise(const frl_layer *layer)
{
    static const bool elementwise[] = {
        [FRL_OP_UNARY] = true,   [FRL_OP_BINARY] = true,     [FRL_OP_CLAMP] = true,
        [FRL_OP_SELECT] = true,  [FRL_OP_CAST] = true,       [FRL_OP_QUANTISE] = true,
        [FRL_OP_RESCALE] = true, [FRL_OP_DEQUANTISE] = true, [FRL_OP_TABLE] = true,
        [FRL_OP_COPY] = true,    [FRL_OP_BITCAST] = true,
    };
    if ((size_t)layer->op >= FRL_COUNT_OF(elementwise) || !elementwise[layer->op])
        return false;
    size_t scales = 0;
    size_t multipliers = 0;
    if (layer->op == FRL_OP_RESCALE) {
        frl_layer_floats(layer, FRL_ATTR_SCALES, &scales);
        frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, &multipliers);
    }
    return scales <= 1 && multipliers <= 1 && !frl_has_axis_scales(layer);
}

frl_tensor *frl_split_operands(const frl_layer *layer, frl_tensor **constant)
{
    size_t side = frl_input(layer, 1)->is_constant;
    *constant = frl_input(layer, side);
    return (*constant)->is_constant ? frl_input(layer, !side) : NULL;
}

frl_tensor *frl_scaled_operand(const frl_layer *layer, double *factor)
{
    frl_tensor *constant;
    frl_tensor *x = layer->op == FRL_OP_BINARY ? frl_split_operands(layer, &constant) : NULL;
    if (!x || x->type != FRL_FLOAT32 || !frl_same_encoding(x, constant) ||
        !frl_same_encoding(x, layer->outputs[0]) || !frl_same_shape(x, layer->outputs[0]) ||
        frl_is_clamped(layer) || !frl_constant_scalar(constant, factor))
        return NULL;
    if (frl_function_of(layer) == FRL_FN_MUL)
        return x;
    *factor = 1 / *factor;
    return frl_function_of(layer) == FRL_FN_DIV && x == frl_input(layer, 0) ? x : NULL;
}

bool frl_varies_along(const frl_tensor *constant, const frl_tensor *shape, int axis)
{
    int missing = shape->rank - constant->rank;
    for (int i = 0; missing >= 0 && i < constant->rank; i++) {
        if (constant->dims[i] != 1 &&
            (i + missing != axis || constant->dims[i] != shape->dims[axis]))
            return false;
    }
    return missing >= 0;
}

int frl_same_axis(const frl_tensor *from, int axis, const frl_tensor *to)
{
    for (int i = 0; i < to->rank; i++) {
        if (to->dims[i] == from->dims[axis] &&
            frl_count_between(to, 0, i) == frl_count_between(from, 0, axis))
            return i;
    }
    return -1;
}

void frl_edit_lead(const frl_layer *layer)
{
    frl_origins others = layer->graph->origins;
    layer->graph->origins = layer->origins;
    frl_edit_include_origins(layer->graph, others);
}

bool frl_replace(frl_layer *layer, frl_tensor *replacement)
{
    frl_replace_uses(layer->outputs[0], replacement);
    return true;
}

frl_layer *frl_begin_with(const frl_layer *like, frl_tensor *x)
{
    frl_tensor *inputs[] = {x, frl_input(like, 1), frl_input(like, 2)};
    return frl_layer_begin_like(like, FRL_MIN(like->input_count, FRL_COUNT_OF(inputs)), inputs);
}

frl_layer *frl_begin_weighted(const frl_layer *like, frl_tensor *x, frl_tensor *weights,
                              frl_tensor *bias)
{
    size_t count = bias ? 3 : 2;
    return frl_layer_begin_like(like, count, (frl_tensor *[]){x, weights, bias});
}

void frl_copy_bounds(frl_layer *layer, const frl_layer *from)
{
    if (frl_layer_has(from, FRL_ATTR_MIN))
        frl_layer_set_float(layer, FRL_ATTR_MIN, frl_layer_float(from, FRL_ATTR_MIN));
    if (frl_layer_has(from, FRL_ATTR_MAX))
        frl_layer_set_float(layer, FRL_ATTR_MAX, frl_layer_float(from, FRL_ATTR_MAX));
}

frl_tensor *frl_make_table(frl_tensor *x, frl_tensor *table)
{
    if (!x || !table)
        return NULL;
    return frl_end_like(frl_layer_begin(x->graph, FRL_OP_TABLE, FRL_TENSORS(x, table)), table);
}

frl_tensor *frl_reshape_as(frl_tensor *x, const frl_tensor *like)
{
    return frl_make_reshape(x, (size_t)like->rank, like->dims);
}

static frl_tensor *take_values(frl_tensor *x, int axis, size_t count, const int64_t *indices)
{
    size_t run = 1;
    while (run < count && indices[run] == indices[0] + (int64_t)run)
        run++;
    if (!x || (run == count && (int64_t)count == x->dims[axis]))
        return x;
    if (run == count)
        return frl_make_slice(x, axis, indices[0], indices[0] + (int64_t)count);
    return frl_make_gather(x, frl_make_ints(x->graph, count, indices), axis);
}

frl_tensor *frl_take(frl_tensor *x, int axis, size_t count, const int64_t *indices)
{
    if (!x || x->quantisation.count <= 1)
        return take_values(x, axis, count, indices);

    frl_tensor like = {.type = x->type, .rank = FRL_OPEN};
    frl_tensor *taken = take_values(frl_make_bitcast(x, &like), axis, count, indices);
    like.quantisation = x->quantisation;
    if (x->quantisation.axis == axis) {
        float *scales = frl_graph_allocate(x->graph, count, sizeof *scales);
        int32_t *zero_points = frl_graph_allocate(x->graph, count, sizeof *zero_points);
        if (!scales || !zero_points)
            return NULL;
        for (size_t i = 0; i < count; i++) {
            scales[i] = frl_tensor_scale(x, (size_t)indices[i]);
            zero_points[i] = frl_tensor_zero_point(x, (size_t)indices[i]);
        }
        like.quantisation = (frl_quantisation){count, count > 1 ? axis : 0, scales, zero_points};
    }
    return frl_make_bitcast(taken, &like);
}
