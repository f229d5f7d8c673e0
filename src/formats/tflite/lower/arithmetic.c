/* Integer arithmetic on stored values, and fused activations. */
#include <inttypes.h>
#include <math.h>

#include "formats/tflite/lower/parts.h"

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

frl_tensor *frl_lite_weights_for(const frl_tensor *x, frl_tensor *weights)
{
    if (!x || !frl_type_is_float(x->type))
        return weights;
    /* Early converters marked signed weights as uint8, and LiteRT still reads them as signed. */
    if (weights && weights->type == FRL_UINT8 && weights->quantisation.count == 1 &&
        !frl_tensor_zero_point(weights, 0))
        weights = frl_make_bitcast(
            weights, &(frl_tensor){.type = FRL_INT8, .quantisation = weights->quantisation});
    return frl_make_weights_for(x, weights);
}

frl_tensor *frl_lite_encode(frl_lite_call *call, frl_tensor *real)
{
    return frl_is_quantised(call->like) ? frl_make_quantise(real, call->like, true) : real;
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
    frl_set_real_bounds(layer, call->like, bounds[activation][0], bounds[activation][1]);
    frl_tensor *result = frl_end_like(layer, call->like);
    return activation == FRL_LITE_TANH ? frl_make_unary(FRL_FN_TANH, result) : result;
}

frl_tensor *frl_lite_activate(frl_lite_call *call, frl_tensor *x)
{
    if (call->options->activation == FRL_LITE_LINEAR)
        return x;
    return frl_lite_finish(call, frl_begin_on(FRL_OP_CLAMP, x));
}
