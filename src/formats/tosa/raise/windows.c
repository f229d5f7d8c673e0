/* Operators that combine many values into each result. */
#include <math.h>

#include "formats/tosa/raise/raise.h"

/* ---- Sums of products ---- */

static frl_tensor *around_zero(const tosa_raiser *self, const tosa_op *op, size_t input,
                               size_t zero_point)
{
    tosa_value *value = frl_tosa_input(op, input);
    if (frl_tosa_is_float(value->type))
        return frl_make_cast(frl_tosa_tensor(self, value), frl_tosa_result_type(op));
    return frl_tosa_encoded(self, value, frl_tosa_host_type(value->type),
                            frl_tosa_scalar(op, zero_point));
}

static void set_window(frl_layer *layer, const tosa_attributes *given)
{
    frl_layer_set_ints(layer, FRL_ATTR_STRIDES, given->stride.count, given->stride.values);
    frl_tosa_set_pads(layer, given->stride.count, given->pad.values);
}

/* A layer's pads only crop the output. Where TOSA's extend it, the input is padded instead. */
static frl_layer *begin_transposed(const tosa_raiser *self, const tosa_op *op, frl_tensor **inputs)
{
    const tosa_attributes *given = &op->attributes;
    int64_t extra[8] = {0};
    int64_t crops[4] = {0};
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t stride = given->stride.values[axis];
        int64_t before = given->pad.values[2 * axis];
        extra[2 + 2 * axis] = (FRL_MAX(before, 0) + stride - 1) / stride;
        crops[2 * axis] = extra[2 + 2 * axis] * stride - before;
    }
    frl_layer *pad = frl_begin_on(FRL_OP_PAD, inputs[0]);
    frl_tosa_set_pads(pad, 4, extra);
    inputs[0] = frl_layer_end(pad);

    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_TRANSPOSE_CONV, 3, inputs);
    frl_layer_set_ints(layer, FRL_ATTR_STRIDES, 2, given->stride.values);
    frl_layer_set_ints(layer, FRL_ATTR_SIZES, 2, frl_tosa_output(op)->shape.dims + 1);
    frl_tosa_set_pads(layer, 2, crops);
    return layer;
}

frl_layer *frl_tosa_begin_product(const tosa_raiser *self, const tosa_op *op)
{
    if (op->code == TOSA_MATMUL)
        return frl_layer_begin(
            self->graph, FRL_OP_MATMUL,
            FRL_TENSORS(around_zero(self, op, 0, 2), around_zero(self, op, 1, 3)));
    const tosa_attributes *given = &op->attributes;
    const tosa_shape *output = &frl_tosa_output(op)->shape;
    int64_t channels = output->dims[output->rank - 1];
    frl_tensor *inputs[] = {around_zero(self, op, 0, 3), around_zero(self, op, 1, 4),
                            frl_tosa_plain(self, op, 2)};
    if (frl_tosa_input(op, 2)->shape.dims[0] != channels)
        inputs[2] = frl_make_with(FRL_OP_BROADCAST, inputs[2], FRL_ATTR_SHAPE, FRL_INTS(channels));
    if (op->code == TOSA_TRANSPOSE_CONV2D)
        return begin_transposed(self, op, inputs);
    if (op->code == TOSA_DEPTHWISE_CONV2D) {
        const int64_t *kernel = frl_tosa_input(op, 1)->shape.dims;
        inputs[1] = frl_make_transpose(
            frl_make_reshape(inputs[1], FRL_INTS(kernel[0], kernel[1], channels, 1)),
            FRL_INTS(2, 0, 1, 3));
    }
    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_CONV, 3, inputs);
    frl_layer_set_ints(layer, FRL_ATTR_DILATIONS, given->dilation.count, given->dilation.values);
    set_window(layer, given);
    return layer;
}

frl_tensor *frl_tosa_raise_product(const tosa_raiser *self, const tosa_op *op)
{
    return frl_end_like(frl_tosa_begin_product(self, op),
                        &(frl_tensor){.type = frl_tosa_result_type(op)});
}

/* ---- Pools and reductions ---- */

/* Applies a function over the operator's windows, or along its axis. */
static frl_tensor *fold(const tosa_op *op, frl_function function, frl_tensor *x)
{
    const tosa_attributes *given = &op->attributes;
    if (!given->kernel.count)
        return frl_make_reduce(function, x, 1, &given->axis, true);
    frl_layer *layer = frl_begin_on(FRL_OP_POOL, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, 2, given->kernel.values);
    set_window(layer, given);
    return frl_layer_end(layer);
}

static bool skips_nan(const tosa_op *op)
{
    return op->attributes.ignores_nan && frl_tosa_is_float(frl_tosa_input(op, 0)->type);
}

/* The result is NaN only where all the values are. */
static frl_tensor *fold_numbers(const tosa_raiser *self, const tosa_op *op, frl_function function,
                                frl_tensor *x)
{
    frl_type type = frl_tosa_host_type(frl_tosa_input(op, 0)->type);
    frl_tensor *is_number = frl_make_binary(FRL_FN_EQUAL, x, x);
    frl_tensor *loser =
        frl_make_scalar(self->graph, type, function == FRL_FN_MAX ? -INFINITY : INFINITY);
    frl_tensor *any = fold(op, FRL_FN_MAX, frl_make_cast(is_number, type));
    return frl_make_select(frl_make_binary_by(FRL_FN_GREATER, any, 0),
                           fold(op, function, frl_make_select(is_number, x, loser)),
                           frl_make_scalar(self->graph, type, NAN));
}

frl_tensor *frl_tosa_raise_reduce(const tosa_raiser *self, const tosa_op *op)
{
    frl_function function = frl_tosa_row(op->code)->function;
    frl_tensor *x = frl_tosa_stored(self, op, 0);
    return skips_nan(op) ? fold_numbers(self, op, function, x) : fold(op, function, x);
}

static frl_tensor *move_zero_point(frl_tensor *x, frl_type type, int64_t zero_point)
{
    return x ? frl_end_like(frl_begin_on(FRL_OP_RESCALE, x),
                            frl_tosa_encoding(x->graph, type, zero_point))
             : NULL;
}

/* A POOL layer has its ties away from a stored 0, and TOSA away from the zero point. */
frl_tensor *frl_tosa_raise_pool(const tosa_raiser *self, const tosa_op *op)
{
    if (op->code == TOSA_MAX_POOL2D || frl_tosa_output(op)->type != TOSA_INT8 ||
        (!frl_tosa_scalar(op, 1) && !frl_tosa_scalar(op, 2)))
        return frl_tosa_raise_reduce(self, op);
    frl_type type = frl_tosa_scalar(op, 1) == INT8_MIN ? FRL_UINT8 : FRL_INT16;
    frl_tensor *centred = move_zero_point(around_zero(self, op, 0, 1), type, 0);
    return move_zero_point(fold(op, FRL_FN_MEAN, centred), FRL_INT8, frl_tosa_scalar(op, 2));
}

frl_tensor *frl_tosa_raise_argmax(const tosa_raiser *self, const tosa_op *op)
{
    frl_tensor *x = frl_tosa_stored(self, op, 0);
    if (skips_nan(op))
        x = frl_make_cast(frl_make_binary(FRL_FN_EQUAL, x, fold_numbers(self, op, FRL_FN_MAX, x)),
                          FRL_INT8);
    frl_layer *layer = frl_begin_on(FRL_OP_ARG_REDUCE, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ARG_MAX);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, op->attributes.axis);
    return frl_end_like(layer, &(frl_tensor){.type = FRL_INT32});
}
