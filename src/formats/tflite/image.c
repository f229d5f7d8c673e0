/* Pooling, resizing, and moving values between space, depth and the batch. */
#include "formats/tflite/lowerings.h"
#include "formats/tflite/parts.h"

frl_layer *frl_lite_begin_pool(frl_lite_call *call, frl_tensor *x, frl_function function)
{
    frl_layer *layer = frl_begin_on(FRL_OP_POOL, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, 2, call->options->window + 1);
    frl_lite_set_window(call, layer, 2);
    return layer;
}

frl_tensor *frl_lite_pool(frl_lite_call *call)
{
    frl_tensor *x = frl_lite_as_output(call, call->in[0]);
    return frl_lite_finish(call, frl_lite_begin_pool(call, x, call->row->function));
}

static frl_layer *begin_resize(frl_lite_call *call, frl_interpolation interpolation,
                               frl_coordinates half_pixel)
{
    const frl_lite_options *options = call->options;
    if (options->align_corners && options->half_pixel)
        frl_lite_refuse(call, "it asks for both aligned corners and half-pixel centres");
    frl_coordinates coordinates = options->half_pixel ? half_pixel : FRL_COORDINATES_ASYMMETRIC;
    frl_layer *layer = frl_begin_on(FRL_OP_RESIZE, call->in[0]);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, FRL_INTS(1, 2));
    frl_layer_bind(layer, FRL_ATTR_SIZES, call->in[1]);
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, interpolation);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES,
                      options->align_corners ? FRL_COORDINATES_ALIGN_CORNERS : coordinates);
    return layer;
}

frl_tensor *frl_lite_resize_bilinear(frl_lite_call *call)
{
    frl_layer *layer = begin_resize(call, FRL_INTERPOLATION_LINEAR, FRL_COORDINATES_HALF_PIXEL);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_resize_nearest(frl_lite_call *call)
{
    frl_layer *layer = begin_resize(call, FRL_INTERPOLATION_NEAREST, FRL_COORDINATES_PIXEL_CENTRE);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    frl_layer_set_int(layer, FRL_ATTR_NEAREST,
                      call->options->align_corners ? FRL_NEAREST_HALF_UP : FRL_NEAREST_FLOOR);
    return frl_layer_end(layer);
}

static frl_tensor *move_depth(frl_lite_call *call, frl_op op)
{
    int64_t side = call->options->size;
    return frl_make_with(op, call->in[0], FRL_ATTR_WINDOW, FRL_INTS(side, side));
}

frl_tensor *frl_lite_depth_to_space(frl_lite_call *call)
{
    return move_depth(call, FRL_OP_DEPTH_TO_SPACE);
}

frl_tensor *frl_lite_space_to_depth(frl_lite_call *call)
{
    return move_depth(call, FRL_OP_SPACE_TO_DEPTH);
}

static frl_tensor *move_batch(frl_lite_call *call, frl_op op)
{
    frl_tensor *pads = frl_make_transpose(call->in[2], FRL_INTS(1, 0));
    frl_layer *layer = frl_begin_on(op, frl_lite_as_output(call, call->in[0]));
    frl_layer_bind(layer, FRL_ATTR_WINDOW, call->in[1]);
    frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_batch_to_space(frl_lite_call *call)
{
    return move_batch(call, FRL_OP_BATCH_TO_SPACE);
}

frl_tensor *frl_lite_space_to_batch(frl_lite_call *call)
{
    return move_batch(call, FRL_OP_SPACE_TO_BATCH);
}
