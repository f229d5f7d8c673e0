#include "graph/compose.h"

#include "base/fixed_lstm.h"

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
    return a ? frl_make_binary(function, a, frl_make_scalar(a->graph, a->type, b)) : NULL;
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
    return x && frl_is_quantised(x) ? frl_layer_end(frl_begin_on(FRL_OP_DEQUANTISE, x)) : x;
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
