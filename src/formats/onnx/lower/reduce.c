/* Reductions and running totals. */
#include <float.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* Which axes a node reduces. */
typedef struct reduction {
    frl_tensor *axes; /* NULL for all */
    bool none;
    bool keep_dims;
} reduction;

static frl_tensor *apply(frl_function function, frl_tensor *x, reduction over)
{
    if (type_of(x) == FRL_BOOL && (function == FRL_FN_MIN || function == FRL_FN_MAX))
        function = function == FRL_FN_MIN ? FRL_FN_AND : FRL_FN_OR;
    if (over.none)
        return x;
    frl_layer *layer = frl_begin_reduce_over(function, x, over.axes, over.keep_dims);
    /* As in ONNX Runtime, on which PyTorch's EmbeddingBag counts for an empty bag. */
    if (function == FRL_FN_MEAN)
        frl_layer_set_int(layer, FRL_ATTR_DROP_NAN, 1);
    return frl_layer_end(layer);
}

static frl_tensor *log_sum_exp(frl_tensor *x, reduction over)
{
    /* Taking the largest value out keeps the exponentials in range. It has to be finite. */
    reduction kept = {over.axes, over.none, true};
    double limit = type_of(x) == FRL_FLOAT64 ? DBL_MAX : FLT_MAX;
    frl_tensor *largest = frl_make_clamp(apply(FRL_FN_MAX, x, kept), -limit, limit);
    frl_tensor *sum = apply(FRL_FN_ADD, frl_make_unary(FRL_FN_EXP, minus(x, largest)), over);
    return plus(frl_make_unary(FRL_FN_LOG, sum), reshape_to(largest, frl_make_shape(sum)));
}

static frl_tensor *reduce_as(int variant, frl_tensor *x, reduction over)
{
    if (variant < ONNX_L1)
        return apply((frl_function)variant, x, over);
    if (variant == ONNX_L1)
        return apply(FRL_FN_ADD, frl_make_unary(FRL_FN_ABS, x), over);
    if (variant == ONNX_SUM_SQUARE)
        return apply(FRL_FN_ADD, frl_make_unary(FRL_FN_SQUARE, x), over);

    frl_type type = type_of(x);
    bool single = frl_type_is_float(type) && type != FRL_FLOAT64;
    frl_tensor *y = frl_make_cast(x, single ? FRL_FLOAT32 : FRL_FLOAT64);
    if (variant == ONNX_L2)
        y = frl_make_unary(FRL_FN_SQRT, apply(FRL_FN_ADD, frl_make_unary(FRL_FN_SQUARE, y), over));
    else if (variant == ONNX_LOG_SUM)
        y = frl_make_unary(FRL_FN_LOG, apply(FRL_FN_ADD, y, over));
    else
        y = log_sum_exp(y, over);
    return frl_make_cast(y, type);
}

frl_tensor *frl_onnx_reduce(onnx_node *node)
{
    frl_tensor *axes = frl_onnx_input_or_list(node, 1, "axes");
    bool empty_is_none = frl_onnx_int(node, "noop_with_empty_axes", 0);
    reduction over = {axes, empty_is_none && is_absent(axes), frl_onnx_int(node, "keepdims", 1)};
    if (!empty_is_none || !axes || axes->is_constant)
        return reduce_as(node->variant, node->inputs[0], over);

    over.axes = frl_make_axes_with_first(axes);
    frl_tensor *y = reduce_as(node->variant, unsqueeze(node->inputs[0], 0), over);
    return over.keep_dims ? squeeze(y, 0) : y;
}

frl_tensor *frl_onnx_arg_reduce(onnx_node *node)
{
    frl_layer *layer = frl_begin_on(FRL_OP_ARG_REDUCE, node->inputs[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, node->variant);
    frl_onnx_pass_int(node, "axis", 0, layer, FRL_ATTR_AXIS);
    frl_onnx_pass_flag(node, "keepdims", true, layer, FRL_ATTR_KEEP_DIMS);
    frl_onnx_pass_flag(node, "select_last_index", false, layer, FRL_ATTR_REVERSE);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_cumulate(onnx_node *node)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CUMULATE, node->inputs[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, node->variant);
    frl_layer_bind(layer, FRL_ATTR_AXIS, node->inputs[1]);
    frl_onnx_pass_flag(node, "exclusive", false, layer, FRL_ATTR_EXCLUSIVE);
    frl_onnx_pass_flag(node, "reverse", false, layer, FRL_ATTR_REVERSE);
    return frl_layer_end(layer);
}
