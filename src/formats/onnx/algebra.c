#include "formats/onnx/algebra.h"

frl_tensor *frl_onnx_unscaled(frl_tensor *x)
{
    if (!x || !frl_is_quantised(x))
        return x;
    return frl_make_bitcast(x, frl_tensor_new(x->graph, x->type));
}

frl_tensor *frl_onnx_along(frl_tensor *values, frl_tensor *x, int64_t axis)
{
    if (axis == -1)
        return values;
    frl_tensor *ones = ones_for(dimensions(x, axis + 1, ONNX_END));
    return reshape_to(values, JOIN(frl_make_shape(values), ones));
}

frl_tensor *frl_onnx_move_first_axis(frl_tensor *x, int64_t axis)
{
    if (!axis)
        return x;
    frl_tensor *axes = axes_of(x);
    int64_t after = axis == -1 ? ONNX_END : axis + 1;
    frl_tensor *order = JOIN(frl_make_slice(axes, 0, 1, after), LIST(graph_of(x), 0),
                             frl_make_slice(axes, 0, after, ONNX_END));
    return frl_make_bound(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, order);
}

frl_tensor *frl_onnx_reverse(frl_tensor *x, int64_t axis)
{
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(slice, FRL_ATTR_AXES, axis);
    frl_layer_set_int(slice, FRL_ATTR_STARTS, -1);
    frl_layer_set_int(slice, FRL_ATTR_ENDS, -ONNX_END);
    frl_layer_set_int(slice, FRL_ATTR_STEPS, -1);
    return frl_layer_end(slice);
}

frl_tensor *frl_onnx_cut(frl_tensor *x, int64_t axis, frl_tensor *start, frl_tensor *end)
{
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(slice, FRL_ATTR_AXES, axis);
    frl_layer_bind(slice, FRL_ATTR_STARTS, start ? start : LIST(graph_of(x), 0));
    frl_layer_bind(slice, FRL_ATTR_ENDS, end ? end : LIST(graph_of(x), ONNX_END));
    return frl_layer_end(slice);
}

frl_tensor *frl_onnx_fit(frl_tensor *x, int64_t axis, frl_tensor *size, double value)
{
    frl_graph *graph = graph_of(x);
    frl_tensor *pads = JOIN(LIST(graph, 0), minus(size, dimension(x, axis)));
    frl_tensor *filler = value != 0 || (x && frl_is_quantised(x)) ? scalar_like(x, value) : NULL;
    frl_layer *pad = frl_layer_begin(graph, FRL_OP_PAD, FRL_TENSORS(x, filler));
    frl_layer_set_int(pad, FRL_ATTR_AXES, axis);
    frl_layer_bind(pad, FRL_ATTR_PADS, pads);
    return frl_layer_end(pad);
}

frl_tensor *frl_onnx_reduce_over(frl_function function, frl_tensor *x, frl_tensor *axes,
                                 bool keep_dims)
{
    frl_layer *reduce = frl_begin_on(FRL_OP_REDUCE, x);
    frl_layer_set_int(reduce, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(reduce, FRL_ATTR_KEEP_DIMS, keep_dims);
    bind_if(reduce, FRL_ATTR_AXES, axes);
    return frl_layer_end(reduce);
}

frl_tensor *frl_onnx_coordinates(frl_tensor *x)
{
    frl_layer *layer = frl_begin_on(FRL_OP_NON_ZERO, x);
    frl_tensor *rows = frl_layer_end(layer);
    return frl_onnx_cut(rows, 0, NULL, frl_layer_result(layer, 1));
}
