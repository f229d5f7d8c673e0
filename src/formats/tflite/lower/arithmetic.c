/* Integer arithmetic on stored values, and fused activations. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "numerics/fixed_point.h"

frl_tensor *frl_lite_as_output(frl_lite_call *call, frl_tensor *x)
{
    if (x && x->type != call->like->type)
        return frl_lite_refuse(call, "it is not implemented from %s to %s", frl_type_name(x->type),
                               frl_type_name(call->like->type));
    return frl_make_bitcast(x, call->like);
}

frl_tensor *frl_lite_zero(frl_graph *graph, const frl_tensor *like)
{
    frl_tensor *zero = frl_make_scalar(graph, like->type, frl_tensor_zero_point(like, 0));
    if (zero && like->quantisation.count == 1)
        frl_tensor_encode_like(zero, like);
    return zero;
}

frl_tensor *frl_lite_centre(frl_tensor *x)
{
    frl_tensor *wide = frl_make_cast(frl_make_unscaled(x), FRL_INT32);
    if (!wide || !frl_tensor_zero_point(x, 0))
        return wide;
    return frl_make_binary_by(FRL_FN_SUB, wide, frl_tensor_zero_point(x, 0));
}

void frl_lite_set_factor(frl_layer *layer, double factor)
{
    frl_multiplier fixed = frl_multiplier_of(factor);
    frl_layer_set_int(layer, FRL_ATTR_MULTIPLIERS, fixed.multiplier);
    frl_layer_set_int(layer, FRL_ATTR_SHIFTS, fixed.shift);
}

frl_tensor *frl_lite_scale(frl_tensor *x, double factor, const frl_tensor *like)
{
    static const frl_tensor int32 = {.type = FRL_INT32};
    frl_layer *layer = frl_begin_on(FRL_OP_RESCALE, x);
    frl_lite_set_factor(layer, factor);
    return frl_end_like(layer, like ? like : &int32);
}

frl_tensor *frl_lite_weights_for(const frl_tensor *x, frl_tensor *weights)
{
    if (!x || !frl_type_is_float(x->type))
        return weights;
    /* Early converters marked signed weights as uint8, and LiteRT still reads them as signed. */
    if (weights && weights->type == FRL_UINT8 && weights->quantisation.count == 1 &&
        !frl_tensor_zero_point(weights, 0))
        weights = frl_make_bitcast(
            weights, &(frl_tensor){.type = FRL_INT8, .quantisation = weights->quantisation});
    return frl_make_cast(frl_make_weights(weights, true), x->type);
}

frl_tensor *frl_lite_encode(frl_lite_call *call, frl_tensor *real)
{
    return frl_is_quantised(call->like) ? frl_make_quantise(real, call->like, true) : real;
}

static float stored_bound(const frl_tensor *like, float real)
{
    if (!frl_is_quantised(like))
        return real;
    float stored = roundf(real / frl_tensor_scale(like, 0)) + (float)frl_tensor_zero_point(like, 0);
    return fminf(fmaxf(stored, (float)frl_type_min(like->type)), (float)frl_type_max(like->type));
}

void frl_lite_set_bounds(frl_layer *layer, const frl_tensor *like, float min, float max)
{
    if (isfinite(min))
        frl_layer_set_float(layer, FRL_ATTR_MIN, stored_bound(like, min));
    if (isfinite(max))
        frl_layer_set_float(layer, FRL_ATTR_MAX, stored_bound(like, max));
}

frl_tensor *frl_lite_finish(frl_lite_call *call, frl_layer *layer)
{
    static const float bounds[][2] = {
        [FRL_LITE_LINEAR] = {-INFINITY, INFINITY}, [FRL_LITE_RELU] = {0, INFINITY},
        [FRL_LITE_RELU_N1_TO_1] = {-1, 1},         [FRL_LITE_RELU6] = {0, 6},
        [FRL_LITE_TANH] = {-INFINITY, INFINITY},
    };
    int64_t activation = call->options->activation;
    if (activation < 0 || activation >= (int64_t)FRL_COUNT_OF(bounds) ||
        (activation == FRL_LITE_TANH && !frl_type_is_float(call->like->type)))
        return frl_lite_refuse(call, "the fused activation %" PRId64 " is not implemented for %s",
                               activation, frl_type_name(call->like->type));
    frl_lite_set_bounds(layer, call->like, bounds[activation][0], bounds[activation][1]);
    frl_tensor *result = frl_end_like(layer, call->like);
    return activation == FRL_LITE_TANH ? frl_make_unary(FRL_FN_TANH, result) : result;
}

frl_tensor *frl_lite_activate(frl_lite_call *call, frl_tensor *x)
{
    if (call->options->activation == FRL_LITE_LINEAR)
        return x;
    return frl_lite_finish(call, frl_begin_on(FRL_OP_CLAMP, x));
}
