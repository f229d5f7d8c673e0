/* Operators that make values from shapes, attributes and a few scalars. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_constant(onnx_node *node)
{
    if (frl_onnx_has(node, "value_float"))
        return frl_make_scalar(node->graph, FRL_FLOAT32, frl_onnx_float(node, "value_float", 0));
    if (frl_onnx_has(node, "value_int")) {
        int64_t value = frl_onnx_int(node, "value_int", 0);
        return frl_graph_add_constant(node->graph, FRL_INT64, 0, NULL, &value);
    }
    if (frl_onnx_has(node, "value_floats"))
        return frl_onnx_float_list(node, "value_floats");
    if (frl_onnx_has(node, "value_ints"))
        return frl_onnx_list(node, "value_ints");
    if (frl_onnx_has(node, "value_string") || frl_onnx_has(node, "value_strings"))
        return frl_onnx_refuse(node, "the type string is not implemented");

    frl_proto sparse = frl_onnx_attribute(node, "sparse_value", ONNX_KIND_SPARSE);
    if (sparse.bytes)
        return frl_onnx_decode_sparse(node->scope, frl_proto_get(sparse, ONNX_ATTRIBUTE_SPARSE));
    frl_onnx_require(node, "value");
    frl_proto value = frl_onnx_attribute(node, "value", ONNX_KIND_TENSOR);
    frl_proto tensor = frl_proto_get(value, ONNX_ATTRIBUTE_TENSOR);
    return frl_onnx_decode(node->scope, tensor, NULL);
}

frl_tensor *frl_onnx_constant_of_shape(onnx_node *node)
{
    if (!frl_onnx_has(node, "value"))
        return filled(FRL_FLOAT32, 0, node->inputs[0]);
    return broadcast_to(as_scalar(frl_onnx_constant(node)), node->inputs[0]);
}

frl_tensor *frl_onnx_shape(onnx_node *node)
{
    int64_t start = frl_onnx_int(node, "start", 0);
    int64_t end = frl_onnx_int(node, "end", TO_THE_END);
    if (!start && end == TO_THE_END)
        return frl_make_shape(node->inputs[0]);
    return dimensions(node->inputs[0], start, end);
}

frl_tensor *frl_onnx_size_of(onnx_node *node)
{
    return frl_make_reduce(FRL_FN_MUL, frl_make_shape(node->inputs[0]), 0, NULL, false);
}

frl_tensor *frl_onnx_range(onnx_node *node)
{
    frl_type type = node->inputs[0]->type;
    frl_type stash = frl_onnx_type(node, "stash_type", FRL_FLOAT32);
    if (type != FRL_FLOAT16 && type != FRL_BFLOAT16)
        stash = frl_type_is_float(type) ? type : FRL_INT64;
    frl_tensor *start = frl_make_cast(as_scalar(node->inputs[0]), stash);
    frl_tensor *limit = frl_make_cast(as_scalar(node->inputs[1]), stash);
    frl_tensor *step = frl_make_cast(as_scalar(node->inputs[2]), stash);
    frl_tensor *span = frl_make_cast(minus(limit, start), FRL_FLOAT64);
    frl_tensor *count = frl_make_unary(FRL_FN_CEIL, quotient(span, cast_like(step, span)));
    count = frl_make_cast(frl_make_clamp(count, 0, INFINITY), FRL_INT64);
    return frl_make_cast(plus(product(cast_like(iota(count), start), step), start), type);
}

frl_tensor *frl_onnx_eye_like(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *diagonals = minus(iota(dimension(x, 1)), unsqueeze(iota(dimension(x, 0)), 1));
    frl_tensor *k = LIST(node->graph, frl_onnx_int(node, "k", 0));
    return frl_make_cast(frl_make_binary(FRL_FN_EQUAL, diagonals, k),
                         frl_onnx_type(node, "dtype", x->type));
}

frl_tensor *frl_onnx_one_hot(onnx_node *node)
{
    int64_t axis = frl_onnx_axis(node, "axis", -1);
    frl_tensor *depth = as_index(as_scalar(node->inputs[1]));
    frl_tensor *indices = as_index(node->inputs[0]);
    indices =
        frl_make_select(frl_make_binary_by(FRL_FN_LESS, indices, 0), plus(indices, depth), indices);
    frl_tensor *values = node->inputs[2];
    return frl_make_select(frl_lower_one_hot(indices, depth, axis), frl_make_slice(values, 0, 1, 2),
                           frl_make_slice(values, 0, 0, 1));
}
