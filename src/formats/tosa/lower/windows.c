/* Convolutions, matrix products and pools. */
#include "formats/tosa/lower/build.h"

enum {
    MOST_GROUPS = 256 /* each takes three operators */
};

/* A window's attributes, and the memory of its pads. */
typedef struct window {
    tosa_attributes attributes;
    int64_t pads[6];
} window;

static void read_window(const tosa_lowering *self, window *into)
{
    tosa_attributes *attributes = &into->attributes;
    const int64_t *pads = frl_layer_ints(self->layer, FRL_ATTR_PADS, NULL);
    size_t spatial = 0;
    *into = (window){.attributes.stride.values =
                         frl_layer_ints(self->layer, FRL_ATTR_STRIDES, &spatial)};
    attributes->stride.count = spatial;
    attributes->dilation =
        (tosa_list){spatial, frl_layer_ints(self->layer, FRL_ATTR_DILATIONS, NULL)};
    attributes->pad = (tosa_list){2 * spatial, into->pads};
    for (size_t i = 0; i < 2 * spatial; i++)
        into->pads[i] = pads[i % 2 * spatial + i / 2];
}

/* TOSA's windows must tile the padded input, so whatever the last one does not reach is cut off. */
static tosa_value *fit_window(tosa_lowering *self, window *fitted, const int64_t *kernel,
                              tosa_value *x)
{
    const tosa_attributes *given = &fitted->attributes;
    for (size_t i = 0; i < given->stride.count; i++) {
        int64_t size = x->shape.dims[1 + i];
        int64_t extent = (kernel[i] - 1) * given->dilation.values[i] + 1;
        int64_t reach = (frl_tosa_result(self)->dims[1 + i] - 1) * given->stride.values[i] +
                        extent - fitted->pads[2 * i];
        fitted->pads[2 * i + 1] = FRL_MAX(reach - size, 0);
        if (reach < 1)
            return frl_tosa_refuse(&self->program, "its windows lie wholly in the padding");
        x = frl_tosa_slice(x, 1 + (int)i, 0, FRL_MIN(reach, size));
    }
    return x;
}

static bool is_dilated(const window *given)
{
    for (size_t i = 0; i < given->attributes.dilation.count; i++) {
        if (given->attributes.dilation.values[i] > 1)
            return true;
    }
    return false;
}

/* ---- Sums of products ---- */

typedef struct product {
    tosa_value *x;
    tosa_value *weights;
    tosa_value *zero_points[2];
    tosa_type sum_type;
} product;

static product begin_product(tosa_lowering *self)
{
    product operands = {frl_tosa_operand(self, 0)};
    operands.weights = frl_tosa_operand(self, 1);
    for (size_t i = 0; i < 2; i++)
        operands.zero_points[i] =
            frl_tosa_number(i ? operands.weights : operands.x,
                            (double)frl_tosa_zero_of(self, frl_input(self->layer, i)));
    tosa_type type = operands.x->type;
    operands.sum_type = type == TOSA_INT8 ? TOSA_INT32 : type;
    if (type == TOSA_INT16)
        operands.sum_type = TOSA_INT48;
    return operands;
}

static tosa_value *bias_of(tosa_lowering *self, tosa_type type, int64_t channels)
{
    if (!frl_input(self->layer, 2))
        return frl_tosa_new_constant(&self->program, type, (tosa_shape){1, {channels}}, NULL);
    return frl_tosa_reshape(frl_tosa_operand_as(self, 2, type), FRL_INTS(channels));
}

static tosa_value *end_product(tosa_lowering *self, tosa_value *sum)
{
    if (frl_tosa_attribute(self, FRL_ATTR_ROUNDING))
        return frl_tosa_requantised(self, sum, 0);
    if (sum->type == TOSA_INT48)
        return frl_tosa_refuse(&self->program, "a sum of int48 can only be rescaled");
    return frl_tosa_clamped(self,
                            frl_tosa_cast(sum, frl_tosa_type_of(self, frl_tosa_result(self))));
}

static tosa_value *convolve(tosa_opcode code, const product *operands, tosa_value *bias,
                            tosa_attributes *attributes)
{
    attributes->accumulator =
        frl_tosa_is_float(operands->sum_type) ? TOSA_FP32 : operands->sum_type;
    return frl_tosa_emit(code, operands->sum_type, attributes,
                         TOSA_VALUES(operands->x, operands->weights, bias, operands->zero_points[0],
                                     operands->zero_points[1]));
}

static tosa_value *group_of(tosa_value *x, int axis, int64_t group, int64_t groups)
{
    int64_t size = x->shape.dims[axis] / groups;
    return frl_tosa_slice(x, axis, group * size, size);
}

static tosa_value *convolve_groups(tosa_lowering *self, tosa_opcode code, const product *whole,
                                   tosa_value *bias, tosa_attributes *attributes)
{
    int64_t groups = frl_tosa_attribute(self, FRL_ATTR_GROUPS);
    int last = frl_tosa_result(self)->rank - 1;
    if (groups > MOST_GROUPS)
        return frl_tosa_refuse(&self->program, "it splits no convolution into more than %d groups",
                               MOST_GROUPS);
    tosa_values sums = {0};
    for (int64_t group = 0; group < groups; group++) {
        product part = *whole;
        part.x = group_of(whole->x, last, group, groups);
        part.weights = group_of(whole->weights, 0, group, groups);
        frl_tosa_append(&sums, convolve(code, &part, group_of(bias, 0, group, groups), attributes));
    }
    if (self->program.error)
        return frl_tosa_fail(&self->program, NULL);
    return groups == 1 ? sums.items[0]
                       : frl_tosa_emit(TOSA_CONCAT, whole->sum_type,
                                       &(tosa_attributes){.axis = last}, sums);
}

/* TOSA's pads extend the output, and may crop less than a kernel of it. A slice takes the rest. */
static tosa_value *convolve_transposed(tosa_lowering *self, const product *operands,
                                       tosa_value *bias, window *given)
{
    const frl_tensor *y = frl_tosa_result(self);
    const int64_t *kernel = frl_input(self->layer, 1)->dims + 1;
    int64_t starts[2] = {0};
    if (y->rank != 4 || is_dilated(given))
        return frl_tosa_refuse(&self->program,
                               "TOSA has no transposed convolution with dilation or in 3-D");
    for (size_t i = 0; i < 4; i++) {
        int64_t crop = FRL_MIN(given->pads[i], kernel[i / 2] - 1);
        starts[i / 2] += i % 2 ? 0 : given->pads[i] - crop;
        given->pads[i] = -crop;
    }
    tosa_value *sum =
        convolve_groups(self, TOSA_TRANSPOSE_CONV2D, operands, bias, &given->attributes);
    return frl_tosa_slice(frl_tosa_slice(sum, 1, starts[0], y->dims[1]), 2, starts[1], y->dims[2]);
}

tosa_value *frl_tosa_lower_conv(tosa_lowering *self)
{
    const frl_tensor *filter = frl_input(self->layer, 1);
    int64_t groups = frl_tosa_attribute(self, FRL_ATTR_GROUPS);
    window given;
    read_window(self, &given);
    product operands = begin_product(self);
    tosa_value *bias = bias_of(self, operands.sum_type, filter->dims[0]);
    if (self->layer->op == FRL_OP_TRANSPOSE_CONV)
        return end_product(self, convolve_transposed(self, &operands, bias, &given));

    operands.x = fit_window(self, &given, filter->dims + 1, operands.x);
    if (filter->rank != 4 || filter->dims[3] != 1 || groups == 1)
        return end_product(self,
                           convolve_groups(self, filter->rank == 4 ? TOSA_CONV2D : TOSA_CONV3D,
                                           &operands, bias, &given.attributes));
    operands.weights =
        frl_tosa_reshape(operands.weights, FRL_INTS(groups, filter->dims[0] / groups,
                                                    filter->dims[1], filter->dims[2]));
    operands.weights = frl_tosa_transpose(operands.weights, FRL_INTS(2, 3, 0, 1));
    return end_product(self, convolve(TOSA_DEPTHWISE_CONV2D, &operands, bias, &given.attributes));
}

/* As a list of matrices, one for each of the output's; `only_own` leaves them as few as they are.
 */
static tosa_value *as_matrices(const tosa_lowering *self, tosa_value *x, bool transposed,
                               bool only_own)
{
    const frl_tensor *y = frl_tosa_result(self);
    if (x->program->error)
        return x;
    tosa_shape shape = only_own ? x->shape : frl_tosa_shape((size_t)y->rank, y->dims);
    int64_t *sides = shape.dims + shape.rank - 2;
    memcpy(sides, x->shape.dims + x->shape.rank - 2, 2 * sizeof *sides);
    if (frl_tosa_span(&shape, 0, shape.rank) != (int64_t)frl_tosa_count(x))
        x = frl_tosa_broadcast(x, &shape);
    x = frl_tosa_reshape(x, FRL_INTS(frl_tosa_span(&shape, 0, shape.rank - 2), sides[0], sides[1]));
    return transposed ? frl_tosa_transpose(x, FRL_INTS(0, 2, 1)) : x;
}

/* A product by one constant matrix is a 1x1 convolution, which has the bias and the int48 sums. */
tosa_value *frl_tosa_lower_matmul(tosa_lowering *self)
{
    static const int64_t zeros[4] = {0};
    static const int64_t ones[2] = {1, 1};
    const frl_tensor *b = frl_input(self->layer, 1);
    const frl_tensor *y = frl_tosa_result(self);
    bool transposed = frl_tosa_attribute(self, FRL_ATTR_TRANSPOSE_B);
    int64_t depth = b->dims[b->rank - 2 + transposed];
    int64_t columns = y->dims[y->rank - 1];
    bool convolves = b->is_constant && (int64_t)frl_tensor_count(b) == depth * columns;
    product operands = begin_product(self);
    operands.x =
        as_matrices(self, operands.x, frl_tosa_attribute(self, FRL_ATTR_TRANSPOSE_A), false);
    operands.weights = as_matrices(self, operands.weights, transposed != convolves, convolves);
    if (convolves) {
        int64_t rows = (int64_t)frl_tensor_count(y) / columns;
        tosa_attributes pointwise = {.stride = {2, ones}, .dilation = {2, ones}, .pad = {4, zeros}};
        operands.x = frl_tosa_reshape(operands.x, FRL_INTS(1, rows, 1, depth));
        operands.weights = frl_tosa_reshape(operands.weights, FRL_INTS(columns, 1, 1, depth));
        tosa_value *bias = bias_of(self, operands.sum_type, columns);
        return end_product(self, convolve(TOSA_CONV2D, &operands, bias, &pointwise));
    }
    tosa_value *sum = frl_tosa_emit(
        TOSA_MATMUL, frl_tosa_is_float(operands.sum_type) ? TOSA_FP32 : operands.sum_type, NULL,
        TOSA_VALUES(operands.x, operands.weights, operands.zero_points[0],
                    operands.zero_points[1]));
    if (frl_input(self->layer, 2))
        sum = frl_tosa_binary(TOSA_ADD, sum,
                              frl_tosa_cast(bias_of(self, operands.sum_type, columns), sum->type));
    return end_product(self, sum);
}

/* ---- Pools ---- */

/* TOSA's mean never counts its own padding, so that which counts becomes part of the input. */
static tosa_value *pad_for_counting(tosa_lowering *self, window *given, tosa_value *x)
{
    int64_t pairs[2 * FRL_MAX_RANK] = {0};
    memcpy(pairs + 2, given->pads, sizeof given->pads);
    memset(given->pads, 0, sizeof given->pads);
    double zero = (double)frl_tosa_zero_of(self, frl_input(self->layer, 0));
    return frl_tosa_pad(x, pairs, frl_tosa_number(x, zero));
}

tosa_value *frl_tosa_lower_pool(tosa_lowering *self)
{
    frl_function function = (frl_function)frl_tosa_attribute(self, FRL_ATTR_FUNCTION);
    window given;
    read_window(self, &given);
    tosa_list *kernel = &given.attributes.kernel;
    kernel->values = frl_layer_ints(self->layer, FRL_ATTR_WINDOW, &kernel->count);
    if (function != FRL_FN_MAX && function != FRL_FN_MEAN)
        return frl_tosa_refuse(&self->program, "TOSA has no pool by %s",
                               frl_function_name(function));
    if (is_dilated(&given))
        return frl_tosa_refuse(&self->program, "TOSA has no pool with dilation");
    tosa_value *x = frl_tosa_operand(self, 0);
    if (frl_tosa_attribute(self, FRL_ATTR_COUNT_PADDING))
        x = pad_for_counting(self, &given, x);
    x = fit_window(self, &given, kernel->values, x);
    if (function == FRL_FN_MAX)
        return frl_tosa_clamped(
            self, frl_tosa_emit(TOSA_MAX_POOL2D, x->type, &given.attributes, TOSA_VALUES(x)));
    /* The layer's ties go away from a stored 0, whatever the zero point. */
    tosa_value *zero = frl_tosa_number(x, (double)-frl_tosa_offset_of(frl_tosa_result(self)));
    given.attributes.accumulator = frl_tosa_is_float(x->type) ? TOSA_FP32 : TOSA_INT32;
    return frl_tosa_clamped(self, frl_tosa_emit(TOSA_AVG_POOL2D, x->type, &given.attributes,
                                                TOSA_VALUES(x, zero, zero)));
}
