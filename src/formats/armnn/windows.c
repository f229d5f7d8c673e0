/* Convolutions, matrix products, pools and resizes. */
#include "formats/armnn/reader.h"

enum {
    WEIGHTS = 1,
    BIAS = 2
};

/* Fields that come once for each axis list the width first, and pads come in pairs. */
static void set_axes(frl_armnn_call *call, frl_layer *layer, frl_attr attr, size_t first,
                     size_t axes, int64_t fallback)
{
    int64_t values[3];
    for (size_t i = 0; i < axes; i++)
        values[axes - 1 - i] = frl_armnn_int(call, first + i, fallback);
    frl_layer_set_ints(layer, attr, axes, values);
}

static void set_pads(frl_armnn_call *call, frl_layer *layer, size_t first, size_t axes)
{
    int64_t pads[6];
    for (size_t i = 0; i < 2 * axes; i++)
        pads[i % 2 * axes + axes - 1 - i / 2] = frl_armnn_int(call, first + i, 0);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * axes, pads);
}

/* ---- Products ---- */

/* Newer files connect weights and biases to input slots. Older ones have them in the layer. */
static frl_flat_table own_constant(const frl_armnn_call *call, size_t index)
{
    return frl_flat_child(call->table, FRL_ARMNN_FIRST_CONSTANT + index - WEIGHTS);
}

static frl_tensor *operand(frl_armnn_call *call, size_t index)
{
    frl_tensor *x = index < call->input_count
                        ? call->in[index]
                        : frl_armnn_constant(call->reader, own_constant(call, index));
    return x ? x : frl_armnn_fail(call, "it lacks its %s", index == BIAS ? "bias" : "weights");
}

static frl_layer *begin_product(frl_armnn_call *call, frl_op op, frl_tensor *x, frl_tensor *weights,
                                bool has_bias)
{
    frl_tensor *bias = has_bias ? flat(operand(call, BIAS)) : NULL;
    weights = frl_make_weights_for(x, weights);
    return frl_layer_begin(call->graph, op, FRL_TENSORS(x, weights, frl_make_weights_for(x, bias)));
}

/* A descriptor has pads, strides and dilations, whether there is a bias, and the layout. */
static bool is_first(frl_armnn_call *call, size_t axes)
{
    return frl_armnn_channels_first(call, 4 * axes + 1, axes == 2);
}

static frl_tensor *convolve(frl_armnn_call *call, frl_tensor *filter, size_t axes)
{
    const bool has_bias = frl_armnn_flag(call, 4 * axes, false);
    frl_layer *layer = begin_product(call, FRL_OP_CONV, call->in[0], filter, has_bias);
    set_pads(call, layer, 0, axes);
    set_axes(call, layer, FRL_ATTR_STRIDES, 2 * axes, axes, 0);
    set_axes(call, layer, FRL_ATTR_DILATIONS, 3 * axes, axes, 1);
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, is_first(call, axes));
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_convolution_2d(frl_armnn_call *call)
{
    return convolve(call, operand(call, WEIGHTS), 2);
}

frl_tensor *frl_armnn_convolution_3d(frl_armnn_call *call)
{
    frl_tensor *filter = call->in[WEIGHTS];
    filter = is_first(call, 3) ? frl_make_transpose(filter, FRL_INTS(4, 3, 0, 1, 2))
                               : frl_make_transpose(filter, FRL_INTS(4, 0, 1, 2, 3));
    return convolve(call, filter, 3);
}

/* As [outputs, 1, height, width]. The scales go by output, and so fit no axis of the stored form.
 */
static frl_tensor *old_depthwise_filter(frl_armnn_call *call)
{
    const frl_flat_table table = own_constant(call, WEIGHTS);
    frl_tensor *stored = frl_armnn_unscaled_constant(call->reader, table);
    if (!stored || stored->rank != 4)
        return frl_armnn_fail(call, "it lacks weights with four axes");
    const int64_t *dims = stored->dims;
    frl_tensor *filter = frl_make_transpose(stored, FRL_INTS(1, 0, 2, 3));
    filter = frl_make_reshape(filter, FRL_INTS(dims[0] * dims[1], 1, dims[2], dims[3]));
    return frl_armnn_scaled_by(call->reader, filter, table);
}

frl_tensor *frl_armnn_depthwise_convolution(frl_armnn_call *call)
{
    frl_tensor *filter = call->reader->has_old_depthwise && call->input_count == 1
                             ? old_depthwise_filter(call)
                             : frl_make_transpose(operand(call, WEIGHTS), FRL_INTS(3, 0, 1, 2));
    if (!is_first(call, 2))
        filter = frl_make_transpose(filter, FRL_INTS(0, 2, 3, 1));
    return convolve(call, filter, 2);
}

frl_tensor *frl_armnn_transpose_convolution(frl_armnn_call *call)
{
    enum {
        PADS = 0,
        STRIDES = 4,
        HAS_BIAS = 6,
        LAYOUT = 7
    };
    const bool channels_first = frl_armnn_channels_first(call, LAYOUT, true);
    frl_layer *layer = begin_product(call, FRL_OP_TRANSPOSE_CONV, call->in[0],
                                     operand(call, WEIGHTS), frl_armnn_flag(call, HAS_BIAS, false));
    set_pads(call, layer, PADS, 2);
    set_axes(call, layer, FRL_ATTR_STRIDES, STRIDES, 2, 0);
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, channels_first);
    /* The descriptor's own output shape is not stored. */
    if (call->like->rank == 4 && frl_tensor_has_shape(call->like))
        frl_layer_set_ints(layer, FRL_ATTR_SIZES, 2, call->like->dims + 1 + channels_first);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_fully_connected(frl_armnn_call *call)
{
    enum {
        HAS_BIAS,
        IS_TRANSPOSED
    };
    const bool is_transposed = frl_armnn_flag(call, IS_TRANSPOSED, false);
    frl_tensor *weights = operand(call, WEIGHTS);
    frl_tensor *shape = JOIN(LIST(call->graph, -1), dimension(weights, is_transposed));
    frl_layer *layer = begin_product(call, FRL_OP_MATMUL, reshape_to(call->in[0], shape), weights,
                                     frl_armnn_flag(call, HAS_BIAS, false));
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, is_transposed);
    return frl_end_like(layer, call->like);
}

/* Moves the last axis to before the two ahead of it, or back again. */
static frl_tensor *rotated(frl_tensor *x, int rank, size_t turns)
{
    int64_t order[FRL_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 3 ? axis : rank - 3 + (axis - rank + 3 + (int)turns) % 3;
    return frl_make_transpose(x, (size_t)rank, order);
}

/* With channels last, the matrices lie along the two axes before the channels. */
frl_tensor *frl_armnn_batch_matmul(frl_armnn_call *call)
{
    enum {
        TRANSPOSES = 0,
        ADJOINTS = 2,
        LAYOUTS = 4
    };
    const bool is_last = !frl_armnn_channels_first(call, LAYOUTS, true);
    if (frl_armnn_flag(call, ADJOINTS, false) || frl_armnn_flag(call, ADJOINTS + 1, false))
        return frl_armnn_refuse(call, "the adjugate of a matrix is not implemented");
    const int rank = call->like->rank;
    if (is_last == frl_armnn_channels_first(call, LAYOUTS + 1, true) ||
        (is_last &&
         (rank < 3 || call->declared_in[0]->rank != rank || call->declared_in[1]->rank != rank)))
        return frl_armnn_refuse(call, "channels last is implemented only for operands that have "
                                      "one layout and one rank");
    frl_tensor *a = is_last ? rotated(call->in[0], rank, 2) : call->in[0];
    frl_tensor *b = is_last ? rotated(call->in[1], rank, 2) : call->in[1];
    frl_layer *layer = begin_product(call, FRL_OP_MATMUL, a, b, false);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_A, frl_armnn_flag(call, TRANSPOSES, false));
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, frl_armnn_flag(call, TRANSPOSES + 1, false));
    frl_tensor *y = frl_end_like(layer, call->like);
    return is_last ? rotated(y, rank, 1) : y;
}

/* ---- Pools and resizes ---- */

frl_tensor *frl_armnn_pooling(frl_armnn_call *call)
{
    static const frl_function functions[] = {FRL_FN_MAX, FRL_FN_MEAN, FRL_FN_L2};
    const size_t axes = (size_t)call->detail;
    const size_t window = 1 + 2 * axes;
    const size_t strides = window + axes;
    const size_t rounding = strides + axes;
    frl_layer *layer = frl_begin_on(FRL_OP_POOL, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION,
                      functions[frl_armnn_choice(call, 0, FRL_COUNT_OF(functions), "pool type")]);
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST,
                      frl_armnn_channels_first(call, rounding + 2, false));
    /* Without strides it is a global pool. */
    if (frl_armnn_int(call, strides, 0) || frl_armnn_int(call, strides + 1, 0)) {
        set_pads(call, layer, 1, axes);
        set_axes(call, layer, FRL_ATTR_WINDOW, window, axes, 0);
        set_axes(call, layer, FRL_ATTR_STRIDES, strides, axes, 0);
        frl_layer_set_int(layer, FRL_ATTR_CEIL_MODE, frl_armnn_flag(call, rounding, false));
        frl_layer_set_int(layer, FRL_ATTR_COUNT_PADDING,
                          !frl_armnn_flag(call, rounding + 1, false));
    }
    return frl_end_like(layer, call->like);
}

/* After the layout come alignCorners and halfPixelCenters. */
static frl_tensor *resize(frl_armnn_call *call, bool is_linear, int64_t height, int64_t width,
                          size_t layout)
{
    const int64_t axis = 1 + frl_armnn_channels_first(call, layout, false);
    const bool aligns = frl_armnn_flag(call, layout + 1, false);
    frl_coordinates coordinates =
        aligns ? FRL_COORDINATES_ALIGN_CORNERS : FRL_COORDINATES_ASYMMETRIC;
    if (frl_armnn_flag(call, layout + 2, false))
        coordinates = is_linear ? FRL_COORDINATES_HALF_PIXEL : FRL_COORDINATES_PIXEL_CENTRE;

    frl_layer *layer = frl_begin_on(FRL_OP_RESIZE, call->in[0]);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, FRL_INTS(axis, axis + 1));
    frl_layer_set_ints(layer, FRL_ATTR_SIZES, FRL_INTS(height, width));
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, coordinates);
    if (is_linear) {
        frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, FRL_INTERPOLATION_LINEAR);
    } else {
        frl_layer_set_int(layer, FRL_ATTR_NEAREST,
                          aligns ? FRL_NEAREST_HALF_UP : FRL_NEAREST_FLOOR);
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    }
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_resize(frl_armnn_call *call)
{
    enum {
        HEIGHT,
        WIDTH,
        METHOD,
        LAYOUT
    };
    return resize(call, frl_armnn_choice(call, METHOD, 2, "method"), frl_armnn_int(call, HEIGHT, 0),
                  frl_armnn_int(call, WIDTH, 0), LAYOUT);
}

frl_tensor *frl_armnn_resize_bilinear(frl_armnn_call *call)
{
    enum {
        WIDTH,
        HEIGHT,
        LAYOUT
    };
    return resize(call, true, frl_armnn_int(call, HEIGHT, 0), frl_armnn_int(call, WIDTH, 0),
                  LAYOUT);
}
