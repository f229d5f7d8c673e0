/* The rules of the operators that work on images and matrices. */
#include <inttypes.h>

#include "formats/tosa/operators.h"
#include "formats/tosa/resize.h"

static frl_error *check_list(const char *name, const char *item, tosa_list list, size_t count,
                             int64_t least)
{
    FRL_TRY(frl_tosa_check_length(name, list.count, count));
    for (size_t i = 0; i < count; i++)
        FRL_TRY(frl_tosa_check_range(item, list.values[i], least, INT32_MAX));
    return NULL;
}

static frl_error *slide(const tosa_attributes *given, size_t axis, int64_t extent, int64_t *size)
{
    int64_t padded = *size + given->pad.values[2 * axis] + given->pad.values[2 * axis + 1];
    int64_t stride = given->stride.values[axis];
    if (padded < extent || (padded - extent) % stride)
        return frl_tosa_illegal("windows of %" PRId64 " at a stride of %" PRId64
                                " must tile the padded input exactly, but it has %" PRId64,
                                extent, stride, padded);
    *size = (padded - extent) / stride + 1;
    return NULL;
}

static frl_error *convolve(const tosa_attributes *given, const int64_t *kernel, tosa_shape *shape)
{
    size_t spatial = (size_t)shape->rank - 2;
    FRL_TRY(check_list("pad", "a pad", given->pad, 2 * spatial, 0));
    FRL_TRY(check_list("dilation", "a dilation", given->dilation, spatial, 1));
    for (size_t axis = 0; axis < spatial; axis++) {
        int64_t extent = (kernel[axis] - 1) * given->dilation.values[axis] + 1;
        FRL_TRY(slide(given, axis, extent, &shape->dims[1 + axis]));
    }
    return NULL;
}

static frl_error *spread(const tosa_attributes *given, const int64_t *kernel, tosa_shape *shape)
{
    FRL_TRY(frl_tosa_check_length("out_pad", given->pad.count, 4));
    for (size_t axis = 0; axis < 2; axis++) {
        const int64_t *pads = given->pad.values + 2 * axis;
        int64_t *size = &shape->dims[1 + axis];
        FRL_TRY(frl_tosa_check_range("an out_pad", FRL_MIN(pads[0], pads[1]), 1 - kernel[axis],
                                     INT32_MAX));
        *size = (*size - 1) * given->stride.values[axis] + kernel[axis] + pads[0] + pads[1];
    }
    return NULL;
}

frl_error *frl_tosa_conv_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_attributes *given = &op->attributes;
    const int64_t *weight = frl_tosa_input(op, 1)->shape.dims;
    int64_t biases = frl_tosa_input(op, 2)->shape.dims[0];
    bool depthwise = op->code == TOSA_DEPTHWISE_CONV2D;
    int last = shape->rank - 1;
    FRL_TRY(frl_tosa_check_equal("the weight's depth", weight[depthwise ? 2 : last], "the input's",
                                 shape->dims[last]));
    shape->dims[last] = depthwise ? weight[2] * weight[3] : weight[0];
    if (biases != 1)
        FRL_TRY(frl_tosa_check_equal("the bias's length", biases, "the output's depth",
                                     shape->dims[last]));
    FRL_TRY(check_list("stride", "a stride", given->stride, (size_t)last - 1, 1));
    return (op->code == TOSA_TRANSPOSE_CONV2D ? spread : convolve)(given, weight + !depthwise,
                                                                   shape);
}

frl_error *frl_tosa_pool_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_attributes *given = &op->attributes;
    FRL_TRY(check_list("kernel", "a side of the kernel", given->kernel, 2, 1));
    FRL_TRY(check_list("stride", "a stride", given->stride, 2, 1));
    FRL_TRY(check_list("pad", "a pad", given->pad, 4, 0));
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t kernel = given->kernel.values[axis];
        int64_t pad = FRL_MAX(given->pad.values[2 * axis], given->pad.values[2 * axis + 1]);
        if (pad >= kernel)
            return frl_tosa_illegal(
                "a pad is %" PRId64 " but must be less than the kernel, %" PRId64, pad, kernel);
        FRL_TRY(slide(given, axis, kernel, &shape->dims[1 + axis]));
    }
    /* Below this bound on its sums, TOSA's fixed-point reciprocal gives just the rounded quotient,
     * which is what a POOL layer computes. */
    tosa_type type = frl_tosa_input(op, 0)->type;
    int64_t most = type == TOSA_INT8 ? 1 << 21 : 1 << 14;
    int64_t taps = given->kernel.values[0] * given->kernel.values[1];
    if (op->code == TOSA_AVG_POOL2D && !frl_tosa_is_float(type) && taps >= most)
        return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                "it averages %" PRId64
                                " values, and Ferrule's limit for %s is %" PRId64,
                                taps, frl_tosa_type_name(type), most - 1);
    return NULL;
}

frl_error *frl_tosa_matmul_rule(const tosa_op *op, tosa_shape *shape)
{
    const int64_t *b = frl_tosa_input(op, 1)->shape.dims;
    FRL_TRY(frl_tosa_check_equal("B's batch", b[0], "A's", shape->dims[0]));
    FRL_TRY(frl_tosa_check_equal("B's depth", b[1], "A's", shape->dims[2]));
    shape->dims[2] = b[2];
    return NULL;
}

frl_error *frl_tosa_fft_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_shape *last = &frl_tosa_input(op, op->inputs.count - 1)->shape;
    if (!frl_tosa_same_shape(shape, last))
        return frl_tosa_illegal("input_real is %s but input_imag is %s", TOSA_SHAPE_TEXT(*shape),
                                TOSA_SHAPE_TEXT(*last));
    if (!frl_is_power_of_two((size_t)shape->dims[1]) ||
        !frl_is_power_of_two((size_t)shape->dims[2]))
        return frl_tosa_illegal("the input is %s but its height and width must be powers of two",
                                TOSA_SHAPE_TEXT(*shape));
    if (op->code == TOSA_RFFT2D)
        shape->dims[2] = shape->dims[2] / 2 + 1;
    return NULL;
}

frl_error *frl_tosa_resize_rule(const tosa_op *op, tosa_shape *shape)
{
    tosa_type from = frl_tosa_input(op, 0)->type;
    tosa_type to = frl_tosa_output(op)->type;
    bool blends = op->attributes.mode == TOSA_BILINEAR;
    FRL_TRY(frl_tosa_check_range("the mode", op->attributes.mode, TOSA_NEAREST, TOSA_BILINEAR));
    if (!frl_tosa_is_float(from) && blends == (from == to))
        return frl_tosa_illegal("%s does not take %s to %s", blends ? "BILINEAR" : "NEAREST",
                                frl_tosa_type_name(from), frl_tosa_type_name(to));
    FRL_TRY(frl_tosa_check_length("the scale", frl_tosa_count(frl_tosa_input(op, 1)), 4));
    FRL_TRY(frl_tosa_check_length("the offset", frl_tosa_count(frl_tosa_input(op, 2)), 2));
    FRL_TRY(frl_tosa_check_length("the border", frl_tosa_count(frl_tosa_input(op, 3)), 2));
    for (size_t axis = 0; axis < 2; axis++) {
        tosa_grid grid = frl_tosa_grid_of(op, axis);
        FRL_TRY(frl_tosa_check_grid(&grid, &shape->dims[1 + axis]));
    }
    return NULL;
}
