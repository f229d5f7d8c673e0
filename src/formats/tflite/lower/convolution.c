/* Convolutions and matrix products. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

void frl_lite_set_window(frl_lite_call *call, frl_layer *layer, size_t axes)
{
    const frl_lite_options *options = call->options;
    if (options->padding != FRL_LITE_SAME && options->padding != FRL_LITE_VALID)
        frl_lite_refuse(call, "the padding %" PRId64 " is not implemented", options->padding);
    if (options->padding == FRL_LITE_SAME)
        frl_layer_set_int(layer, FRL_ATTR_PADDING, FRL_PADDING_SAME);
    frl_layer_set_ints(layer, FRL_ATTR_STRIDES, axes, options->strides + 3 - axes);
    frl_layer_set_ints(layer, FRL_ATTR_DILATIONS, axes, options->dilations + 3 - axes);
}

static frl_layer *begin_product(frl_op op, frl_tensor *x, frl_tensor *weights, frl_tensor *bias)
{
    weights = frl_lite_weights_for(x, weights);
    bias = frl_lite_weights_for(x, bias);
    return frl_layer_begin(graph_of(x), op, FRL_TENSORS(x, weights, bias));
}

static frl_tensor *convolve(frl_lite_call *call, frl_tensor *filter, size_t axes)
{
    frl_layer *layer = begin_product(FRL_OP_CONV, call->in[0], filter, call->in[2]);
    frl_lite_set_window(call, layer, axes);
    return frl_lite_finish(call, layer);
}

frl_tensor *frl_lite_conv_2d(frl_lite_call *call)
{
    return convolve(call, call->in[1], 2);
}

frl_tensor *frl_lite_depthwise_conv_2d(frl_lite_call *call)
{
    return convolve(call, frl_make_transpose(call->in[1], FRL_INTS(3, 1, 2, 0)), 2);
}

frl_tensor *frl_lite_conv_3d(frl_lite_call *call)
{
    return convolve(call, frl_make_transpose(call->in[1], FRL_INTS(4, 0, 1, 2, 3)), 3);
}

static frl_tensor *convolve_transposed(frl_lite_call *call, frl_tensor *filter, size_t axes)
{
    frl_tensor *sizes = frl_make_slice(call->in[0], 0, 1, 1 + (int64_t)axes);
    frl_layer *layer = begin_product(FRL_OP_TRANSPOSE_CONV, call->in[2], filter, call->in[3]);
    frl_lite_set_window(call, layer, axes);
    frl_layer_bind(layer, FRL_ATTR_SIZES, sizes);
    return frl_lite_finish(call, layer);
}

frl_tensor *frl_lite_transpose_conv(frl_lite_call *call)
{
    return convolve_transposed(call, call->in[1], 2);
}

frl_tensor *frl_lite_conv_3d_transpose(frl_lite_call *call)
{
    return convolve_transposed(call, frl_make_transpose(call->in[1], FRL_INTS(3, 0, 1, 2, 4)), 3);
}

/* The input as a matrix whose rows are as long as those of the weights. */
static frl_tensor *rows_for(frl_tensor *x, frl_tensor *weights)
{
    if (weights->is_constant && weights->rank == 2)
        return frl_make_reshape(x, FRL_INTS(-1, weights->dims[1]));
    return reshape_to(x, JOIN(LIST(weights->graph, -1), dimension(weights, -1)));
}

frl_tensor *frl_lite_fully_connected(frl_lite_call *call)
{
    if (call->options->mode)
        return frl_lite_refuse(call, "shuffled weights are not implemented");
    frl_tensor *x = call->in[0];
    if (!call->options->keep_dims)
        x = rows_for(x, call->in[1]);
    frl_layer *layer = begin_product(FRL_OP_MATMUL, x, call->in[1], call->in[2]);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
    /* LiteRT's reference kernel rescales this one operator by a product in double precision. */
    if (x && frl_is_quantised(x))
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_ONCE);
    return frl_lite_finish(call, layer);
}

frl_tensor *frl_lite_batch_matmul(frl_lite_call *call)
{
    frl_layer *layer = begin_product(FRL_OP_MATMUL, call->in[0], call->in[1], NULL);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_A, call->options->transpose[0] != 0);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, call->options->transpose[1] != 0);
    return frl_end_like(layer, call->like);
}
