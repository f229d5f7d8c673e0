/* Pooling, resizing, and moving values between space, depth and the batch. */
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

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

/* TensorFlow lists a size for the batch and the channels too. */
static void set_volume_sizes(frl_lite_call *call, frl_layer *layer, frl_attr attr,
                             const frl_flex_map *map, const char *key)
{
    double listed[5] = {0};
    int64_t sizes[3] = {0};
    bool is_sound = frl_flex_numbers(map, key, FRL_COUNT_OF(listed), listed);
    for (size_t i = 0; i < FRL_COUNT_OF(sizes) && is_sound; i++) {
        is_sound = listed[i + 1] >= 1 && listed[i + 1] <= INT32_MAX;
        sizes[i] = is_sound ? (int64_t)listed[i + 1] : 0;
    }
    if (!is_sound)
        frl_lite_fail(call, "its option '%s' is not a list of five sizes", key);
    else if (listed[0] != 1 || listed[4] != 1)
        frl_lite_refuse(call, "'%s' is implemented only along depth, height and width", key);
    frl_layer_set_ints(layer, attr, FRL_COUNT_OF(sizes), sizes);
}

frl_tensor *frl_lite_pool_3d(frl_lite_call *call)
{
    const frl_flex_map map = frl_lite_custom_options(call);
    bool is_same = frl_flex_says(&map, "padding", "SAME");
    if (!is_same && !frl_flex_says(&map, "padding", "VALID"))
        return frl_lite_refuse(call, "its padding is neither SAME nor VALID");
    if (!frl_flex_says(&map, "data_format", "NDHWC"))
        return frl_lite_refuse(call, "only the data format NDHWC is implemented");
    frl_layer *layer = frl_begin_on(FRL_OP_POOL, frl_lite_as_output(call, call->in[0]));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, call->row->function);
    if (is_same)
        frl_layer_set_int(layer, FRL_ATTR_PADDING, FRL_PADDING_SAME);
    set_volume_sizes(call, layer, FRL_ATTR_WINDOW, &map, "ksize");
    set_volume_sizes(call, layer, FRL_ATTR_STRIDES, &map, "strides");
    return frl_layer_end(layer);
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
