/* Resizing, and sampling at given places. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "graph/constant.h"

static int interpolation_of(onnx_node *node, frl_interpolation fallback)
{
    static const onnx_choice modes[] = {
        {"nearest", FRL_INTERPOLATION_NEAREST}, {"linear", FRL_INTERPOLATION_LINEAR},
        {"bilinear", FRL_INTERPOLATION_LINEAR}, {"cubic", FRL_INTERPOLATION_CUBIC},
        {"bicubic", FRL_INTERPOLATION_CUBIC},   {0}};
    return frl_onnx_has(node, "mode") ? frl_onnx_choose(node, "mode", modes) : (int)fallback;
}

static frl_tensor *resize_by(frl_tensor *x, frl_tensor *factors, int interpolation, int nearest)
{
    frl_layer *layer = frl_begin_on(FRL_OP_RESIZE, x);
    frl_layer_bind(layer, FRL_ATTR_FACTORS, factors);
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, interpolation);
    frl_layer_set_int(layer, FRL_ATTR_NEAREST, nearest);
    return frl_layer_end(layer);
}

static bool may_shrink(frl_tensor *factors)
{
    const void *values = frl_constant_values(factors);
    for (size_t i = 0; values && i < frl_tensor_count(factors); i++) {
        if (frl_load_float(values, factors->type, i) < 1)
            return true;
    }
    return !values;
}

/* Also Resize as it was in opset 10, when nearest rounded up along an axis that shrinks. */
frl_tensor *frl_onnx_upsample(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *factors = node->inputs[1] ? node->inputs[1] : frl_onnx_float_list(node, "scales");
    if (!factors)
        return frl_onnx_reject(node, "its scales are missing");
    int interpolation = interpolation_of(node, FRL_INTERPOLATION_NEAREST);
    if (interpolation == FRL_INTERPOLATION_NEAREST && node->opset == 10 && may_shrink(factors)) {
        x = resize_by(x, frl_make_clamp(factors, -INFINITY, 1), interpolation, FRL_NEAREST_CEIL);
        factors = frl_make_clamp(factors, 1, INFINITY);
    }
    return resize_by(x, factors, interpolation, FRL_NEAREST_FLOOR);
}

/* Replaces `sizes` by those nearest to them that keep the proportions, and returns the factors. */
static frl_tensor *keep_aspect(frl_tensor *x, frl_tensor *axes, int function, frl_tensor **sizes)
{
    frl_tensor *shape = axes ? frl_make_gather(frl_make_shape(x), axes, 0) : frl_make_shape(x);
    frl_tensor *before = frl_make_cast(shape, FRL_FLOAT64);
    frl_tensor *ratios = quotient(cast_like(*sizes, before), before);
    frl_tensor *factor = frl_make_reduce((frl_function)function, ratios, 0, NULL, true);
    *sizes = frl_make_cast(shifted(product(before, factor), 0.5), FRL_INT64);
    return broadcast_to(factor, frl_make_shape(shape));
}

static void set_method(onnx_node *node, frl_layer *layer)
{
    static const onnx_choice coordinates[] = {
        {"half_pixel", FRL_COORDINATES_HALF_PIXEL},
        {"half_pixel_symmetric", FRL_COORDINATES_HALF_PIXEL_CENTRED},
        {"pytorch_half_pixel", FRL_COORDINATES_HALF_PIXEL_OR_0},
        {"align_corners", FRL_COORDINATES_ALIGN_CORNERS},
        {"asymmetric", FRL_COORDINATES_ASYMMETRIC},
        {"tf_half_pixel_for_nn", FRL_COORDINATES_PIXEL_CENTRE},
        {"tf_crop_and_resize", FRL_COORDINATES_REGION},
        {0}};
    static const onnx_choice roundings[] = {{"round_prefer_floor", FRL_NEAREST_HALF_DOWN},
                                            {"round_prefer_ceil", FRL_NEAREST_HALF_UP},
                                            {"floor", FRL_NEAREST_FLOOR},
                                            {"ceil", FRL_NEAREST_CEIL},
                                            {0}};
    int interpolation = interpolation_of(node, FRL_INTERPOLATION_NEAREST);
    int mapping = frl_onnx_choose(node, "coordinate_transformation_mode", coordinates);
    int rounding = frl_onnx_choose(node, "nearest_mode", roundings);
    float coefficient = frl_onnx_float(node, "cubic_coeff_a", -0.75F);
    float outside = frl_onnx_float(node, "extrapolation_value", 0);
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, interpolation);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, mapping);
    frl_onnx_pass_flag(node, "antialias", false, layer, FRL_ATTR_ANTIALIAS);
    frl_onnx_pass_flag(node, "exclude_outside", false, layer, FRL_ATTR_EXCLUDE_OUTSIDE);
    if (interpolation == FRL_INTERPOLATION_NEAREST)
        frl_layer_set_int(layer, FRL_ATTR_NEAREST, rounding);
    if (interpolation == FRL_INTERPOLATION_CUBIC)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, coefficient);
    if (mapping == FRL_COORDINATES_REGION) {
        bind_if(layer, FRL_ATTR_REGION, node->inputs[1]);
        frl_layer_set_float(layer, FRL_ATTR_BETA, outside);
    }
}

frl_tensor *frl_onnx_resize(onnx_node *node)
{
    static const onnx_choice policies[] = {
        {"stretch", 0}, {"not_larger", FRL_FN_MIN}, {"not_smaller", FRL_FN_MAX}, {0}};
    if (node->opset == 10)
        return frl_onnx_upsample(node);
    frl_tensor *x = node->inputs[0];
    frl_tensor *factors = node->inputs[2];
    frl_tensor *sizes = node->inputs[3];
    frl_tensor *axes = frl_onnx_list(node, "axes");
    int policy = frl_onnx_choose(node, "keep_aspect_ratio_policy", policies);
    if (is_absent(factors) && is_absent(sizes))
        return frl_onnx_reject(node, "it has neither scales nor sizes");
    if (policy && !is_absent(sizes))
        factors = keep_aspect(x, axes, policy, &sizes);

    frl_layer *layer = frl_begin_on(FRL_OP_RESIZE, x);
    bind_if(layer, FRL_ATTR_AXES, axes);
    bind_if(layer, FRL_ATTR_SIZES, sizes);
    bind_if(layer, FRL_ATTR_FACTORS, factors);
    set_method(node, layer);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_grid_sample(onnx_node *node)
{
    static const onnx_choice borders[] = {{"zeros", FRL_BORDER_CONSTANT},
                                          {"border", FRL_BORDER_EDGE},
                                          {"reflection", FRL_BORDER_REFLECT},
                                          {0}};
    bool corners = frl_onnx_int(node, "align_corners", 0);
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_GRID_SAMPLE, 2, node->inputs);
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION,
                      interpolation_of(node, FRL_INTERPOLATION_LINEAR));
    frl_layer_set_int(layer, FRL_ATTR_BORDER, frl_onnx_choose(node, "padding_mode", borders));
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES,
                      corners ? FRL_COORDINATES_ALIGN_CORNERS : FRL_COORDINATES_HALF_PIXEL);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_affine_grid(onnx_node *node)
{
    frl_tensor *theta = node->inputs[0];
    frl_tensor *spatial = frl_make_slice(node->inputs[1], 0, 2, TO_THE_END);
    frl_tensor *sizes = cast_like(spatial, theta);
    frl_tensor *doubled = scaled(cast_like(frl_make_lattice(spatial), theta), 2);
    if (frl_onnx_int(node, "align_corners", 0))
        sizes = frl_make_clamp(shifted(sizes, -1), 1, INFINITY);
    else
        doubled = shifted(doubled, 1);
    /* Each place from -1 to 1, with the last axis first, and a 1 after it. */
    frl_tensor *places = frl_make_reversed(shifted(quotient(doubled, sizes), -1), 1);
    places = frl_make_fit(places, 1, dimension(theta, 2), 1);
    return reshape_to(frl_make_matmul(places, theta, true),
                      JOIN(dimension(theta, 0), spatial, dimension(theta, 1)));
}
