/* Softmax and the normalisations. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_softmax_along(frl_tensor *x, int64_t axis, bool logarithm)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SOFTMAX, x);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    if (logarithm)
        frl_layer_set_int(layer, FRL_ATTR_LOGARITHM, true);
    return frl_layer_end(layer);
}

static frl_tensor *softmax_as(int variant, frl_tensor *x, int64_t axis)
{
    if (variant != ONNX_HARDMAX)
        return frl_onnx_softmax_along(x, axis, variant == ONNX_LOG_SOFTMAX);
    frl_layer *layer = frl_begin_on(FRL_OP_ARG_REDUCE, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ARG_MAX);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    frl_layer_set_int(layer, FRL_ATTR_KEEP_DIMS, true);
    frl_tensor *best = frl_layer_end(layer);
    frl_tensor *places = frl_make_along(iota(dimension(x, axis)), x, axis);
    return cast_like(frl_make_binary(FRL_FN_EQUAL, places, best), x);
}

frl_tensor *frl_onnx_softmax(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    int64_t axis = frl_onnx_axis(node, "axis", node->opset < 13 ? 1 : -1);
    if (node->opset >= 13 || axis == -1)
        return softmax_as(node->variant, x, axis);
    /* Before opset 13 it ran over that axis and all the later ones. */
    frl_tensor *rows = JOIN(dimensions(x, 0, axis), size_of(dimensions(x, axis, TO_THE_END)));
    return reshape_to(softmax_as(node->variant, reshape_to(x, rows), -1), frl_make_shape(x));
}

/* Training mode is also how a layer with no running statistics is exported. */
static frl_tensor *by_own_statistics(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *x = inputs[0];
    frl_tensor *axes = JOIN(LIST(node->graph, 0), frl_make_slice(axes_of(x), 0, 2, TO_THE_END));
    const double momentum = frl_onnx_float(node, "momentum", 0.9F);
    frl_tensor *wide = cast_like(x, inputs[3]);
    frl_tensor *mean = frl_make_reduce_over(FRL_FN_MEAN, wide, axes, true);
    frl_tensor *squares = frl_make_binary(FRL_FN_SQUARED_DIFFERENCE, wide, mean);
    frl_tensor *own[] = {mean, frl_make_reduce_over(FRL_FN_MEAN, squares, axes, true)};
    for (size_t i = 0; i < FRL_COUNT_OF(own); i++) {
        node->outputs[3 + i] = flat(own[i]);
        node->outputs[1 + i] =
            plus(scaled(inputs[3 + i], momentum), scaled(node->outputs[3 + i], 1 - momentum));
    }

    frl_tensor *scale = frl_make_along(cast_like(inputs[1], x), x, 1);
    frl_tensor *bias = frl_make_along(cast_like(inputs[2], x), x, 1);
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_NORMALISE, FRL_TENSORS(x, scale, bias));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_STANDARDISE);
    frl_layer_bind(layer, FRL_ATTR_AXES, axes);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_onnx_float(node, "epsilon", 1e-5F));
    return frl_layer_end(layer);
}

/* Until opset 14, training mode shows only in having more outputs, or in `is_test`. */
static bool is_training(onnx_node *node)
{
    if (node->opset >= 14)
        return frl_onnx_int(node, "training_mode", 0);
    return node->opset < 7 ? !frl_onnx_int(node, "is_test", 0) : node->output_count > 1;
}

frl_tensor *frl_onnx_batch_norm(onnx_node *node)
{
    if (is_training(node)) {
        frl_tensor *y = by_own_statistics(node);
        return frl_onnx_int(node, "spatial", 1)
                   ? y
                   : frl_onnx_refuse(node, "training mode is implemented only if it is spatial");
    }
    frl_onnx_has(node, "momentum");
    frl_tensor **inputs = node->inputs;
    frl_tensor *x = inputs[0];
    /* Statistics that are not spatial have a value for each element of a sample. */
    bool spatial = frl_onnx_int(node, "spatial", 1);
    for (size_t i = 1; i < 5; i++)
        inputs[i] = cast_like(spatial ? inputs[i] : flat(inputs[i]), x);
    inputs[0] = spatial ? x : flatten(x, 1);

    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_BATCH_NORM, 5, inputs);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, 1);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_onnx_float(node, "epsilon", 1e-5F));
    frl_tensor *y = frl_layer_end(layer);
    return spatial ? y : reshape_to(y, frl_make_shape(x));
}

/* Over `axis` and all after it. */
static frl_tensor *normalise(onnx_node *node, frl_function function, int64_t axis, size_t count,
                             frl_tensor *const *inputs)
{
    /* The layer keeps its statistics in float32 or better, whatever is asked for. */
    frl_onnx_has(node, "stash_type");
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_NORMALISE, count, inputs);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_onnx_float(node, "epsilon", 1e-5F));
    return frl_layer_end(layer);
}

static void add_statistics(onnx_node *node, int64_t axis)
{
    frl_type stash = frl_onnx_type(node, "stash_type", FRL_FLOAT32);
    frl_tensor *x = frl_make_cast(node->inputs[0], stash);
    frl_tensor *axes = frl_make_slice(axes_of(x), 0, axis, TO_THE_END);
    frl_tensor *mean = frl_make_reduce_over(FRL_FN_MEAN, x, axes, true);
    frl_tensor *squares = frl_make_unary(FRL_FN_SQUARE, minus(x, mean));
    frl_tensor *variance = frl_make_reduce_over(FRL_FN_MEAN, squares, axes, true);
    node->outputs[1] = mean;
    node->outputs[2] =
        frl_make_unary(FRL_FN_RSQRT, shifted(variance, frl_onnx_float(node, "epsilon", 1e-5F)));
}

frl_tensor *frl_onnx_layer_norm(onnx_node *node)
{
    int64_t axis = frl_onnx_axis(node, "axis", -1);
    if (node->variant == FRL_FN_STANDARDISE && (frl_onnx_wants(node, 1) || frl_onnx_wants(node, 2)))
        add_statistics(node, axis);
    frl_tensor *x = node->inputs[0];
    frl_tensor *scale = node->inputs[1];
    frl_function function = (frl_function)node->variant;
    if (scale->type == x->type)
        return normalise(node, function, axis, 3, node->inputs);
    frl_tensor *y = product(cast_like(normalise(node, function, axis, 1, &x), scale), scale);
    return plus_any(y, node->inputs[2]);
}

frl_tensor *frl_onnx_instance_norm(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *scale = frl_make_along(node->inputs[1], x, 1);
    frl_tensor *bias = frl_make_along(node->inputs[2], x, 1);
    return normalise(node, FRL_FN_STANDARDISE, 2, FRL_TENSORS(x, scale, bias));
}

frl_tensor *frl_onnx_group_norm(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    int64_t groups = frl_onnx_size(node, "num_groups", 0, 1);
    frl_tensor *grouped = reshape_to(x, JOIN(dimension(x, 0), LIST(node->graph, groups, -1),
                                             size_of(dimensions(x, 2, TO_THE_END))));
    /* Scale and bias are for each group in opset 18, and for each channel from 21 on. */
    frl_tensor *scale = frl_make_reshape(node->inputs[1], FRL_INTS(groups, -1, 1));
    frl_tensor *bias = frl_make_reshape(node->inputs[2], FRL_INTS(groups, -1, 1));
    frl_tensor *y = normalise(node, FRL_FN_STANDARDISE, 2, FRL_TENSORS(grouped, scale, bias));
    return reshape_to(y, frl_make_shape(x));
}

frl_tensor *frl_onnx_mean_variance_norm(onnx_node *node)
{
    /* This adds its epsilon to the deviation, where NORMALISE adds one to the variance. */
    frl_type type = node->inputs[0]->type;
    frl_tensor *x = frl_make_cast(node->inputs[0], type == FRL_FLOAT64 ? type : FRL_FLOAT32);
    frl_tensor *axes =
        frl_onnx_has(node, "axes") ? frl_onnx_list(node, "axes") : LIST(node->graph, 0, 2, 3);
    x = minus(x, frl_make_reduce_over(FRL_FN_MEAN, x, axes, true));
    frl_tensor *variance =
        frl_make_reduce_over(FRL_FN_MEAN, frl_make_unary(FRL_FN_SQUARE, x), axes, true);
    frl_tensor *deviation =
        shifted(frl_make_unary(FRL_FN_SQRT, variance), frl_onnx_float(node, "epsilon", 1e-9F));
    return frl_make_cast(quotient(x, deviation), type);
}

frl_tensor *frl_onnx_lp_norm(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    int64_t axis = frl_onnx_axis(node, "axis", -1);
    int64_t p = frl_onnx_int(node, "p", 2);
    if (p != 1 && p != 2)
        return frl_onnx_reject(node, "the attribute 'p' must be 1 or 2");
    frl_tensor *sizes = frl_make_unary(p == 1 ? FRL_FN_ABS : FRL_FN_SQUARE, x);
    frl_tensor *norm = frl_make_reduce(FRL_FN_ADD, sizes, 1, &axis, true);
    if (p == 2)
        norm = frl_make_unary(FRL_FN_SQRT, norm);
    return quotient(x, masked(norm, frl_make_binary_by(FRL_FN_EQUAL, norm, 0), 1));
}

frl_tensor *frl_onnx_local_norm(onnx_node *node)
{
    int64_t size = frl_onnx_size(node, "size", 0, 1);
    frl_layer *layer = frl_begin_on(FRL_OP_LOCAL_NORM, node->inputs[0]);
    frl_layer_set_int(layer, FRL_ATTR_AXES, 1);
    frl_layer_set_int(layer, FRL_ATTR_WINDOW, size);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, frl_onnx_float(node, "alpha", 1e-4F) / (double)size);
    frl_layer_set_float(layer, FRL_ATTR_BETA, frl_onnx_float(node, "beta", 0.75F));
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_onnx_float(node, "bias", 1));
    return frl_layer_end(layer);
}
