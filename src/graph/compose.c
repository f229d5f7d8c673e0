#include "graph/compose.h"

#include <math.h>

#include "numerics/fixed_lstm.h"

frl_tensor *frl_make_scalar(frl_graph *graph, frl_type type, double value)
{
    void *memory = frl_graph_allocate(graph, 1, sizeof(double));
    if (!memory)
        return NULL;
    frl_store_float(memory, type, 0, value);
    return frl_graph_add_constant(graph, type, 0, NULL, memory);
}

frl_tensor *frl_make_ints(frl_graph *graph, size_t count, const int64_t *values)
{
    return frl_graph_add_constant(graph, FRL_INT64, 1, &(int64_t){(int64_t)count}, values);
}

frl_tensor *frl_make_fixed_curve(frl_graph *graph, frl_function function, int bits)
{
    int16_t *table = frl_graph_allocate(graph, FRL_CURVE_ENTRIES, sizeof *table);
    if (!table)
        return NULL;
    if (function == FRL_FN_SIGMOID)
        frl_tabulate_fixed_sigmoid(table);
    else
        frl_tabulate_fixed_tanh(table, bits);
    return frl_graph_add_constant(graph, FRL_INT16, 1, &(int64_t){FRL_CURVE_ENTRIES}, table);
}

/* Begins a layer in the innermost graph of its inputs: the others can only be constants. */
static frl_layer *begin(frl_op op, size_t count, frl_tensor *const *inputs)
{
    frl_graph *graph = NULL;
    for (size_t i = 0; i < count; i++) {
        if (inputs[i] && (!graph || inputs[i]->graph->nesting > graph->nesting))
            graph = inputs[i]->graph;
    }
    return frl_layer_begin(graph, op, count, inputs);
}

static frl_tensor *end_with_int(frl_layer *layer, frl_attr attr, int64_t value)
{
    frl_layer_set_int(layer, attr, value);
    return frl_layer_end(layer);
}

frl_layer *frl_begin_on(frl_op op, frl_tensor *x)
{
    return begin(op, 1, &x);
}

frl_tensor *frl_end_like(frl_layer *layer, const frl_tensor *like)
{
    frl_tensor_encode_like(frl_layer_result(layer, 0), like);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_with(frl_op op, frl_tensor *x, frl_attr attr, size_t count,
                          const int64_t *values)
{
    frl_layer *layer = frl_begin_on(op, x);
    frl_layer_set_ints(layer, attr, count, values);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_bound(frl_op op, frl_tensor *x, frl_attr attr, frl_tensor *values)
{
    bool in_body = x && values && values->graph->nesting > x->graph->nesting;
    frl_layer *layer = frl_begin_on(op, in_body ? frl_graph_adopt(values->graph, x) : x);
    frl_layer_bind(layer, attr, values);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_unary(frl_function function, frl_tensor *x)
{
    return end_with_int(frl_begin_on(FRL_OP_UNARY, x), FRL_ATTR_FUNCTION, function);
}

frl_tensor *frl_make_binary(frl_function function, frl_tensor *a, frl_tensor *b)
{
    return end_with_int(begin(FRL_OP_BINARY, FRL_TENSORS(a, b)), FRL_ATTR_FUNCTION, function);
}

frl_tensor *frl_make_binary_by(frl_function function, frl_tensor *a, double b)
{
    frl_tensor *scalar = a ? frl_make_scalar(a->graph, a->type, b) : NULL;
    if (!scalar)
        return NULL;
    if (!frl_type_is_short_float(a->type) || frl_load_float(scalar->data, a->type, 0) == b)
        return frl_make_binary(function, a, scalar);
    frl_tensor *y = frl_make_binary_by(function, frl_make_cast(a, FRL_FLOAT32), b);
    return y && y->type == FRL_FLOAT32 ? frl_make_cast(y, a->type) : y;
}

frl_tensor *frl_make_expm1(frl_tensor *x)
{
    frl_tensor *sum = frl_make_binary_by(FRL_FN_ADD, frl_make_unary(FRL_FN_EXP, x), 1);
    frl_tensor *ratio = frl_make_unary(FRL_FN_TANH, frl_make_binary_by(FRL_FN_MUL, x, 0.5));
    return frl_make_binary(FRL_FN_MUL, sum, ratio);
}

frl_tensor *frl_make_clamp(frl_tensor *x, double min, double max)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CLAMP, x);
    frl_layer_set_float(layer, FRL_ATTR_MIN, min);
    frl_layer_set_float(layer, FRL_ATTR_MAX, max);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_select(frl_tensor *condition, frl_tensor *a, frl_tensor *b)
{
    return frl_layer_end(begin(FRL_OP_SELECT, FRL_TENSORS(condition, a, b)));
}

frl_tensor *frl_make_cast(frl_tensor *x, frl_type type)
{
    if (!x || (x->type == type && !frl_is_quantised(x)))
        return x;
    return frl_end_like(frl_begin_on(FRL_OP_CAST, x), &(frl_tensor){.type = type});
}

frl_tensor *frl_make_dequantise(frl_tensor *x)
{
    return frl_make_weights(x, false);
}

frl_tensor *frl_make_weights(frl_tensor *stored, bool allows_int8_input)
{
    if (!stored || !frl_is_quantised(stored))
        return stored;
    frl_layer *layer = frl_begin_on(FRL_OP_DEQUANTISE, stored);
    if (allows_int8_input)
        frl_layer_set_int(layer, FRL_ATTR_INT8_INPUT, 1);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_bitcast(frl_tensor *x, const frl_tensor *like)
{
    if (!x || !like)
        return NULL;
    if (x->type == like->type && frl_same_quantisation(x, like))
        return x;
    return frl_end_like(frl_begin_on(FRL_OP_BITCAST, x), like);
}

frl_tensor *frl_make_quantise(frl_tensor *x, const frl_tensor *like, bool ties_away)
{
    frl_layer *layer = frl_begin_on(FRL_OP_QUANTISE, x);
    if (ties_away)
        frl_layer_set_int(layer, FRL_ATTR_TIES_AWAY, 1);
    return frl_end_like(layer, like);
}

frl_tensor *frl_make_reduce(frl_function function, frl_tensor *x, size_t count, const int64_t *axes,
                            bool keep_dims)
{
    frl_layer *layer = frl_begin_on(FRL_OP_REDUCE, x);
    if (axes)
        frl_layer_set_ints(layer, FRL_ATTR_AXES, count, axes);
    frl_layer_set_int(layer, FRL_ATTR_KEEP_DIMS, keep_dims);
    return end_with_int(layer, FRL_ATTR_FUNCTION, function);
}

frl_tensor *frl_make_safe_softmax(frl_tensor *weights, frl_tensor *scores)
{
    frl_tensor *largest = frl_make_reduce(FRL_FN_MAX, scores, FRL_INTS(-1), true);
    frl_tensor *sees_none = frl_make_binary_by(FRL_FN_EQUAL, largest, -INFINITY);
    return weights ? frl_make_select(sees_none, frl_make_scalar(weights->graph, weights->type, 0),
                                     weights)
                   : NULL;
}

frl_tensor *frl_make_matmul(frl_tensor *a, frl_tensor *b, bool transpose_b)
{
    frl_layer *layer = begin(FRL_OP_MATMUL, FRL_TENSORS(a, b));
    if (transpose_b)
        frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_shape(frl_tensor *x)
{
    return frl_layer_end(frl_begin_on(FRL_OP_SHAPE, x));
}

frl_tensor *frl_make_reshape(frl_tensor *x, size_t rank, const int64_t *dims)
{
    return frl_make_with(FRL_OP_RESHAPE, x, FRL_ATTR_SHAPE, rank, dims);
}

frl_tensor *frl_make_transpose(frl_tensor *x, size_t rank, const int64_t *permutation)
{
    return frl_make_with(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, rank, permutation);
}

frl_tensor *frl_make_slice(frl_tensor *x, int64_t axis, int64_t start, int64_t end)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(layer, FRL_ATTR_STARTS, start);
    frl_layer_set_int(layer, FRL_ATTR_ENDS, end);
    return end_with_int(layer, FRL_ATTR_AXES, axis);
}

frl_tensor *frl_make_concat(int64_t axis, size_t count, frl_tensor *const *inputs)
{
    return end_with_int(begin(FRL_OP_CONCAT, count, inputs), FRL_ATTR_AXIS, axis);
}

frl_tensor *frl_make_gather(frl_tensor *x, frl_tensor *indices, int64_t axis)
{
    return end_with_int(begin(FRL_OP_GATHER, FRL_TENSORS(x, indices)), FRL_ATTR_AXIS, axis);
}

static frl_tensor *counting(frl_tensor *count)
{
    frl_layer *layer = count ? frl_layer_begin(count->graph, FRL_OP_IOTA, 0, NULL) : NULL;
    frl_layer_bind(layer, FRL_ATTR_COUNT, count);
    return frl_layer_end(layer);
}

/* `x` in the shape of `like`, which has three axes, but with others in place of the second. */
static frl_tensor *with_middle(frl_tensor *x, frl_tensor *like, frl_tensor *middle)
{
    frl_tensor *shape = frl_make_shape(like);
    frl_tensor *parts[] = {frl_make_slice(shape, 0, 0, 1), middle, frl_make_slice(shape, 0, 2, 3)};
    return frl_make_bound(FRL_OP_RESHAPE, x, FRL_ATTR_SHAPE,
                          frl_make_concat(0, FRL_COUNT_OF(parts), parts));
}

/* The signal is cut into hops of one stride, so that a frame is a few whole rows. */
frl_tensor *frl_make_frames(frl_tensor *x, frl_tensor *window, frl_tensor *stride)
{
    frl_tensor *samples = frl_make_slice(frl_make_shape(x), 0, 1, 2);
    frl_tensor *spare = frl_make_binary(FRL_FN_SUB, samples, window);
    frl_tensor *frames = frl_make_binary_by(
        FRL_FN_MAX,
        frl_make_binary_by(FRL_FN_ADD, frl_make_binary(FRL_FN_FLOOR_DIV, spare, stride), 1), 0);
    frl_tensor *extra =
        frl_make_binary(FRL_FN_DIV, frl_make_binary_by(FRL_FN_SUB, window, 1), stride);
    frl_tensor *each = frl_make_binary_by(FRL_FN_ADD, extra, 1);
    frl_tensor *hops =
        frl_make_binary_by(FRL_FN_MAX, frl_make_binary(FRL_FN_ADD, frames, extra), 1);
    frl_tensor *missing =
        frl_make_binary(FRL_FN_SUB, frl_make_binary(FRL_FN_MUL, hops, stride), samples);
    frl_tensor *pads =
        frl_make_concat(0, FRL_TENSORS(frl_make_binary_by(FRL_FN_MUL, missing, 0), missing));
    frl_layer *fit = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_set_int(fit, FRL_ATTR_AXES, 1);
    frl_layer_bind(fit, FRL_ATTR_PADS, pads);
    frl_tensor *rows =
        with_middle(frl_layer_end(fit), x, frl_make_concat(0, FRL_TENSORS(hops, stride)));

    frl_tensor *firsts =
        frl_make_with(FRL_OP_UNSQUEEZE, counting(frames), FRL_ATTR_AXES, FRL_INTS(1));
    rows = frl_make_gather(rows, frl_make_binary(FRL_FN_ADD, firsts, counting(each)), 1);
    frl_tensor *reach = frl_make_binary(FRL_FN_MUL, each, stride);
    frl_layer *cut = frl_begin_on(
        FRL_OP_SLICE, with_middle(rows, x, frl_make_concat(0, FRL_TENSORS(frames, reach))));
    frl_layer_set_int(cut, FRL_ATTR_AXES, 2);
    frl_layer_bind(cut, FRL_ATTR_ENDS, window);
    return frl_layer_end(cut);
}
