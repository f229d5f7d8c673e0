/* Reductions, normalisations, softmax and an SSD's post-processing. */
#include "formats/armnn/reader.h"

static int64_t channel_axis(frl_armnn_call *call, size_t field, bool first_by_default)
{
    return frl_armnn_channels_first(call, field, first_by_default) ? -3 : -1;
}

static void set_spatial_axes(frl_layer *layer, int64_t channels)
{
    const int64_t first = channels == -1 ? 1 : 2;
    frl_layer_set_ints(layer, FRL_ATTR_AXES, FRL_INTS(first, first + 1));
}

/* One of the constants that follow the descriptor, in the type of the float `x`. */
static frl_tensor *real_constant(frl_armnn_call *call, size_t index, const frl_tensor *x,
                                 const char *name)
{
    frl_tensor *stored = frl_armnn_constant(
        call->reader, frl_flat_child(call->table, FRL_ARMNN_FIRST_CONSTANT + index));
    return stored ? cast_like(frl_make_dequantise(stored), x)
                  : frl_armnn_fail(call, "it lacks its %s", name);
}

static frl_tensor *reduce(frl_armnn_call *call, frl_function function, size_t axes, size_t keeps)
{
    frl_layer *layer = frl_begin_on(FRL_OP_REDUCE, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_armnn_set_list(call, layer, FRL_ATTR_AXES, axes);
    frl_layer_set_int(layer, FRL_ATTR_KEEP_DIMS, frl_armnn_flag(call, keeps, false));
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_mean(frl_armnn_call *call)
{
    enum {
        AXES,
        KEEPS
    };
    return reduce(call, FRL_FN_MEAN, AXES, KEEPS);
}

frl_tensor *frl_armnn_reduce(frl_armnn_call *call)
{
    enum {
        KEEPS,
        AXES,
        OPERATION
    };
    static const frl_function functions[] = {FRL_FN_ADD, FRL_FN_MAX, FRL_FN_MEAN, FRL_FN_MIN,
                                             FRL_FN_MUL};
    const size_t chosen = frl_armnn_choice(call, OPERATION, FRL_COUNT_OF(functions), "operation");
    return reduce(call, functions[chosen], AXES, KEEPS);
}

frl_tensor *frl_armnn_arg_min_max(frl_armnn_call *call)
{
    enum {
        IS_MAX,
        AXIS
    };
    frl_layer *layer = frl_begin_on(FRL_OP_ARG_REDUCE, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION,
                      frl_armnn_flag(call, IS_MAX, false) ? FRL_FN_ARG_MAX : FRL_FN_ARG_MIN);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, frl_armnn_int(call, AXIS, 0));
    return frl_end_like(layer, call->like);
}

/* The logarithmic one has another default. */
frl_tensor *frl_armnn_softmax(frl_armnn_call *call)
{
    enum {
        BETA,
        AXIS
    };
    const bool is_logarithmic = call->detail;
    frl_layer *layer = frl_begin_on(FRL_OP_SOFTMAX, call->in[0]);
    frl_layer_set_float(layer, FRL_ATTR_BETA, frl_armnn_float(call, BETA, is_logarithmic ? 1 : 0));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, frl_armnn_int(call, AXIS, -1));
    frl_layer_set_int(layer, FRL_ATTR_LOGARITHM, is_logarithmic);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_batch_normalization(frl_armnn_call *call)
{
    enum {
        EPSILON,
        LAYOUT
    };
    frl_tensor *x = frl_make_dequantise(call->in[0]);
    frl_tensor *mean = real_constant(call, 0, x, "mean");
    frl_tensor *variance = real_constant(call, 1, x, "variance");
    frl_tensor *beta = real_constant(call, 2, x, "beta");
    frl_tensor *gamma = real_constant(call, 3, x, "gamma");
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_BATCH_NORM,
                                       FRL_TENSORS(x, gamma, beta, mean, variance));
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_armnn_float(call, EPSILON, 0));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, channel_axis(call, LAYOUT, false));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_instance_normalization(frl_armnn_call *call)
{
    enum {
        GAMMA,
        BETA,
        EPSILON,
        LAYOUT
    };
    frl_tensor *x = frl_make_dequantise(call->in[0]);
    frl_tensor *gamma = scalar_like(x, frl_armnn_float(call, GAMMA, 0));
    frl_tensor *beta = scalar_like(x, frl_armnn_float(call, BETA, 0));
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_NORMALISE, FRL_TENSORS(x, gamma, beta));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_STANDARDISE);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_armnn_float(call, EPSILON, 0));
    set_spatial_axes(layer, channel_axis(call, LAYOUT, false));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_l2_normalization(frl_armnn_call *call)
{
    enum {
        LAYOUT,
        EPSILON
    };
    frl_layer *layer = frl_begin_on(FRL_OP_NORMALISE, frl_make_dequantise(call->in[0]));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_L2);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_armnn_float(call, EPSILON, 1e-12F));
    frl_layer_set_int(layer, FRL_ATTR_AXES, channel_axis(call, LAYOUT, true));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_normalization(frl_armnn_call *call)
{
    enum {
        IS_WITHIN,
        METHOD,
        SIZE,
        ALPHA,
        BETA,
        K,
        LAYOUT
    };
    if (frl_armnn_flag(call, METHOD, false))
        return frl_armnn_refuse(call, "local contrast is not implemented, as it is not in Arm NN");
    const int64_t channels = channel_axis(call, LAYOUT, true);
    frl_layer *layer = frl_begin_on(FRL_OP_LOCAL_NORM, frl_make_dequantise(call->in[0]));
    if (frl_armnn_flag(call, IS_WITHIN, false))
        set_spatial_axes(layer, channels);
    else
        frl_layer_set_int(layer, FRL_ATTR_AXES, channels);
    /* The window reaches half the size each way, even if that is even. */
    frl_layer_set_int(layer, FRL_ATTR_WINDOW, frl_armnn_int(call, SIZE, 0) | 1);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, frl_armnn_float(call, ALPHA, 0));
    frl_layer_set_float(layer, FRL_ATTR_BETA, frl_armnn_float(call, BETA, 0));
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_armnn_float(call, K, 0));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_detection(frl_armnn_call *call)
{
    enum {
        COUNT,
        CLASSES_PER_BOX,
        COUNT_PER_CLASS,
        THRESHOLD,
        OVERLAP,
        CLASSES,
        IS_REGULAR,
        X,
        Y,
        WIDTH,
        HEIGHT
    };
    const double factors[] = {frl_armnn_float(call, Y, 0), frl_armnn_float(call, X, 0),
                              frl_armnn_float(call, HEIGHT, 0), frl_armnn_float(call, WIDTH, 0)};
    frl_tensor *boxes = frl_make_cast(frl_make_dequantise(call->in[0]), FRL_FLOAT32);
    frl_tensor *scores = frl_make_cast(frl_make_dequantise(call->in[1]), FRL_FLOAT32);
    frl_tensor *anchors = real_constant(call, 0, boxes, "anchors");
    frl_layer *layer =
        frl_layer_begin(call->graph, FRL_OP_DETECT, FRL_TENSORS(boxes, scores, anchors));
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(factors), factors);
    frl_layer_set_float(layer, FRL_ATTR_OVERLAP, frl_armnn_float(call, OVERLAP, 0));
    frl_layer_set_float(layer, FRL_ATTR_THRESHOLD, frl_armnn_float(call, THRESHOLD, 0));
    frl_layer_set_int(layer, FRL_ATTR_CLASSES, frl_armnn_int(call, CLASSES, 0));
    frl_layer_set_int(layer, FRL_ATTR_COUNT, frl_armnn_int(call, COUNT, 0));
    frl_layer_set_int(layer, FRL_ATTR_CLASSES_PER_BOX, frl_armnn_int(call, CLASSES_PER_BOX, 0));
    if (frl_armnn_flag(call, IS_REGULAR, false))
        frl_layer_set_int(layer, FRL_ATTR_COUNT_PER_CLASS, frl_armnn_int(call, COUNT_PER_CLASS, 0));
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = frl_layer_result(layer, i);
    return call->results[0];
}
