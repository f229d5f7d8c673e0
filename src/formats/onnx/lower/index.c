/* Operators that pick or place elements by their indices. */
#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_gather(onnx_node *node)
{
    frl_layer *layer = frl_layer_begin(node->graph, (frl_op)node->variant, 2, node->inputs);
    frl_onnx_pass_int(node, "axis", 0, layer, FRL_ATTR_AXIS);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_gather_nd(onnx_node *node)
{
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_GATHER_ND, 2, node->inputs);
    frl_onnx_pass_int(node, "batch_dims", 0, layer, FRL_ATTR_BATCH_DIMS);
    return frl_layer_end(layer);
}

static frl_tensor *scatter(onnx_node *node, int function, frl_tensor *x, frl_tensor *updates)
{
    frl_layer *layer = frl_layer_begin(node->graph, (frl_op)node->variant,
                                       FRL_TENSORS(x, node->inputs[1], updates));
    if (function)
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (node->variant == FRL_OP_SCATTER_ELEMENTS)
        frl_onnx_pass_int(node, "axis", 0, layer, FRL_ATTR_AXIS);
    return frl_layer_end(layer);
}

/* Of each value and its updates. Integers round down, and are summed in 64 bits. */
static frl_tensor *scatter_mean(onnx_node *node, frl_tensor *x, frl_tensor *updates)
{
    const bool is_float = frl_type_is_float(x->type);
    frl_type wide = is_float ? FRL_FLOAT32 : FRL_INT64;
    wide = frl_type_size(x->type) == sizeof(int64_t) ? x->type : wide;
    frl_tensor *sums =
        scatter(node, FRL_FN_ADD, frl_make_cast(x, wide), frl_make_cast(updates, wide));
    frl_tensor *counts = scatter(node, FRL_FN_ADD, filled(wide, 1, frl_make_shape(x)),
                                 filled(wide, 1, frl_make_shape(updates)));
    return cast_like(frl_make_binary(is_float ? FRL_FN_DIV : FRL_FN_FLOOR_DIV, sums, counts), x);
}

frl_tensor *frl_onnx_scatter(onnx_node *node)
{
    static const onnx_choice reductions[] = {{"none", 0},
                                             {"add", FRL_FN_ADD},
                                             {"mul", FRL_FN_MUL},
                                             {"min", FRL_FN_MIN},
                                             {"max", FRL_FN_MAX},
                                             {"mean", FRL_FN_MEAN},
                                             {0}};
    const int function = frl_onnx_choose(node, "reduction", reductions);
    return function == FRL_FN_MEAN ? scatter_mean(node, node->inputs[0], node->inputs[2])
                                   : scatter(node, function, node->inputs[0], node->inputs[2]);
}

frl_tensor *frl_onnx_trilu(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *diagonals = minus(iota(dimension(x, -1)), unsqueeze(iota(dimension(x, -2)), 1));
    frl_tensor *k = is_absent(node->inputs[1]) ? LIST(node->graph, 0) : node->inputs[1];
    frl_function outside = frl_onnx_int(node, "upper", 1) ? FRL_FN_LESS : FRL_FN_GREATER;
    return masked(x, frl_make_binary(outside, diagonals, k), 0);
}

frl_tensor *frl_onnx_reverse_sequence(onnx_node *node)
{
    int64_t time_axis = frl_onnx_axis(node, "time_axis", 0);
    int64_t batch_axis = frl_onnx_axis(node, "batch_axis", 1);
    if (time_axis < 0 || batch_axis < 0 || time_axis + batch_axis != 1)
        return frl_onnx_reject(node, "the axes of time and of the batch must be the first two");
    return frl_lower_reverse_sequence(node->inputs[0], node->inputs[1], time_axis, batch_axis);
}
