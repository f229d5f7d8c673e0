/* Moving values: first what all the lowerings use, then the layers that do only that. */
#include "formats/tosa/lower/build.h"
#include "numerics/resample.h"

static tosa_value *shape_value(const tosa_value *x, size_t count, const int64_t *values)
{
    return frl_tosa_ints(x->program, TOSA_SHAPE, count, values);
}

/* A new constant, whose axes step through that one's elements by `strides` from `first`. */
static tosa_value *rearranged(const tosa_value *x, tosa_shape shape, int64_t first,
                              const int64_t *strides)
{
    char *data = NULL;
    tosa_value *y =
        frl_tosa_new_constant(x->program, x->type, shape, x->data ? (void **)&data : NULL);
    size_t size = frl_type_size(frl_tosa_host_type(x->type));
    int64_t place[FRL_MAX_RANK] = {0};
    y->name = x->name;
    for (size_t i = 0, count = data ? frl_tosa_count(y) : 0; i < count; i++) {
        memcpy(data + i * size, (const char *)x->data + (size_t)first * size, size);
        for (int axis = shape.rank; axis-- > 0; place[axis] = 0) {
            first += strides[axis];
            if (++place[axis] < shape.dims[axis])
                break;
            first -= strides[axis] * shape.dims[axis];
        }
    }
    return y;
}

static int64_t stride_of(const tosa_value *x, int64_t axis)
{
    return frl_tosa_span(&x->shape, (int)axis + 1, x->shape.rank);
}

tosa_value *frl_tosa_reshape(tosa_value *x, size_t rank, const int64_t *dims)
{
    tosa_shape shape = frl_tosa_shape(rank, dims);
    if (x->producer && x->producer->code == TOSA_RESHAPE)
        x = frl_tosa_input(x->producer, 0);
    if (frl_tosa_same_shape(&x->shape, &shape))
        return x;
    if (!x->is_constant)
        return frl_tosa_emit(TOSA_RESHAPE, x->type, NULL,
                             TOSA_VALUES(x, shape_value(x, rank, dims)));
    tosa_value *y = frl_tosa_new_constant(x->program, x->type, shape, NULL);
    y->data = x->data;
    y->name = x->name;
    return y;
}

tosa_value *frl_tosa_with_rank(tosa_value *x, int rank)
{
    int64_t dims[FRL_MAX_RANK] = {0};
    for (int axis = 0, own = x->shape.rank - rank; axis < rank; axis++, own++)
        dims[axis] = own < 0 ? 1 : x->shape.dims[own];
    return frl_tosa_reshape(x, (size_t)rank, dims);
}

tosa_value *frl_tosa_transpose(tosa_value *x, size_t rank, const int64_t *permutation)
{
    tosa_shape shape = {(int)rank};
    int64_t strides[FRL_MAX_RANK] = {0};
    int64_t last = -1;
    bool moves = false;
    for (size_t axis = 0; axis < rank; axis++) {
        shape.dims[axis] = x->shape.dims[permutation[axis]];
        strides[axis] = stride_of(x, permutation[axis]);
        if (shape.dims[axis] > 1) {
            moves |= permutation[axis] < last;
            last = permutation[axis];
        }
    }
    if (!moves)
        return frl_tosa_reshape(x, rank, shape.dims);
    if (x->is_constant)
        return rearranged(x, shape, 0, strides);
    return frl_tosa_emit(TOSA_TRANSPOSE, x->type,
                         &(tosa_attributes){.permutation = {rank, permutation}}, TOSA_VALUES(x));
}

static tosa_value *slice_box(tosa_value *x, const int64_t *starts, tosa_shape sizes)
{
    size_t rank = (size_t)sizes.rank;
    if (x->program->error || frl_tosa_same_shape(&x->shape, &sizes))
        return x;
    if (!x->is_constant)
        return frl_tosa_emit(
            TOSA_SLICE, x->type, NULL,
            TOSA_VALUES(x, shape_value(x, rank, starts), shape_value(x, rank, sizes.dims)));
    int64_t first = 0;
    int64_t strides[FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < sizes.rank; axis++) {
        strides[axis] = stride_of(x, axis);
        first += starts[axis] * strides[axis];
    }
    return rearranged(x, sizes, first, strides);
}

tosa_value *frl_tosa_slice(tosa_value *x, int axis, int64_t start, int64_t size)
{
    int64_t starts[FRL_MAX_RANK] = {0};
    tosa_shape sizes = x->shape;
    starts[axis] = start;
    sizes.dims[axis] = size;
    return slice_box(x, starts, sizes);
}

tosa_value *frl_tosa_broadcast(tosa_value *x, const tosa_shape *shape)
{
    int64_t multiples[FRL_MAX_RANK] = {0};
    x = frl_tosa_with_rank(x, shape->rank);
    if (frl_tosa_same_shape(&x->shape, shape))
        return x;
    for (int axis = 0; axis < shape->rank; axis++)
        multiples[axis] = x->shape.dims[axis] == 1 ? shape->dims[axis] : 1;
    return frl_tosa_emit(TOSA_TILE, x->type, NULL,
                         TOSA_VALUES(x, shape_value(x, (size_t)shape->rank, multiples)));
}

tosa_value *frl_tosa_pad(tosa_value *x, const int64_t *pairs, tosa_value *value)
{
    size_t count = 2 * (size_t)x->shape.rank;
    for (size_t i = 0; i < count; i++) {
        if (pairs[i])
            return frl_tosa_emit(TOSA_PAD, x->type, NULL,
                                 TOSA_VALUES(x, shape_value(x, count, pairs), value));
    }
    return x;
}

/* The first `batch_axes` are the indices' too. Gives [batches, before the axis, picks, after it].
 */
static tosa_value *gather(tosa_value *x, int batch_axes, int axis, tosa_value *indices)
{
    if (x->program->error)
        return frl_tosa_fail(x->program, NULL);
    tosa_type type = x->type;
    int64_t batches = frl_tosa_span(&x->shape, 0, batch_axes);
    int64_t outer = frl_tosa_span(&x->shape, batch_axes, axis);
    int64_t size = x->shape.dims[axis];
    int64_t inner = stride_of(x, axis);
    int64_t picks = (int64_t)frl_tosa_count(indices) / batches;
    x = frl_tosa_cast(x, type == TOSA_BOOL ? TOSA_INT8 : type);
    x = frl_tosa_reshape(x, FRL_INTS(batches, outer, size, inner));
    x = frl_tosa_transpose(x, FRL_INTS(0, 2, 1, 3));
    x = frl_tosa_reshape(x, FRL_INTS(batches, size, outer * inner));
    indices = frl_tosa_reshape(indices, FRL_INTS(batches, picks));
    x = frl_tosa_emit(TOSA_GATHER, x->type, NULL, TOSA_VALUES(x, indices));
    x = frl_tosa_reshape(x, FRL_INTS(batches, picks, outer, inner));
    return frl_tosa_cast(frl_tosa_transpose(x, FRL_INTS(0, 2, 1, 3)), type);
}

tosa_value *frl_tosa_take(tosa_value *x, int axis, tosa_value *indices)
{
    tosa_shape shape = x->shape;
    shape.dims[axis] = (int64_t)frl_tosa_count(indices);
    return frl_tosa_reshape(gather(x, 0, axis, indices), (size_t)shape.rank, shape.dims);
}

tosa_value *frl_tosa_look_up(tosa_value *table, tosa_value *indices)
{
    return frl_tosa_reshape(gather(table, 0, 0, indices), (size_t)indices->shape.rank,
                            indices->shape.dims);
}

tosa_value *frl_tosa_new_indices(tosa_program *program, int64_t count, int32_t **indices)
{
    void *data = NULL;
    tosa_value *list = frl_tosa_new_constant(program, TOSA_INT32, (tosa_shape){1, {count}}, &data);
    *indices = data;
    return list;
}

/* ---- Layers ---- */

tosa_value *frl_tosa_lower_copy(tosa_lowering *self)
{
    const frl_tensor *from = frl_input(self->layer, 0);
    const frl_tensor *to = frl_tosa_result(self);
    tosa_value *x = frl_tosa_operand(self, 0);
    if (x->type != frl_tosa_type_of(self, to))
        return frl_tosa_refuse(&self->program, "TOSA cannot read the bits of %s as %s",
                               frl_type_name(from->type), frl_type_name(to->type));
    int64_t sign = frl_tosa_offset_of(from) ^ frl_tosa_offset_of(to);
    return sign ? frl_tosa_binary_by(TOSA_BITWISE_XOR, x, (double)-sign) : x;
}

tosa_value *frl_tosa_lower_transpose(tosa_lowering *self)
{
    size_t rank = 0;
    const int64_t *permutation = frl_layer_ints(self->layer, FRL_ATTR_PERMUTATION, &rank);
    return frl_tosa_transpose(frl_tosa_operand(self, 0), rank, permutation);
}

/* Of every `step` values along the axis, the first: they are padded, folded into rows and cut. */
static tosa_value *thin_out(tosa_value *x, int axis, int64_t step, int64_t count)
{
    tosa_shape shape = x->shape;
    int64_t outer = frl_tosa_span(&shape, 0, axis);
    int64_t inner = stride_of(x, axis);
    int64_t pairs[2 * FRL_MAX_RANK] = {0};
    pairs[2 * axis + 1] = step - 1;
    x = frl_tosa_pad(x, pairs, frl_tosa_number(x, 0));
    x = frl_tosa_slice(frl_tosa_reshape(x, FRL_INTS(outer, count, step, inner)), 2, 0, 1);
    shape.dims[axis] = count;
    return frl_tosa_reshape(x, (size_t)shape.rank, shape.dims);
}

tosa_value *frl_tosa_lower_slice(tosa_lowering *self)
{
    const frl_tensor *y = frl_tosa_result(self);
    const int64_t *starts = frl_layer_ints(self->layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(self->layer, FRL_ATTR_STEPS, NULL);
    int64_t firsts[FRL_MAX_RANK] = {0};
    tosa_shape sizes = {y->rank};
    for (int axis = 0; axis < y->rank; axis++) {
        int64_t reach = (y->dims[axis] - 1) * steps[axis];
        firsts[axis] = starts[axis] + FRL_MIN(reach, 0);
        sizes.dims[axis] = FRL_MAX(reach, -reach) + 1;
    }
    tosa_value *x = slice_box(frl_tosa_operand(self, 0), firsts, sizes);
    for (int axis = 0; axis < y->rank; axis++) {
        if (sizes.dims[axis] > y->dims[axis])
            x = thin_out(x, axis, FRL_MAX(steps[axis], -steps[axis]), y->dims[axis]);
        if (steps[axis] < 0)
            x = frl_tosa_along(TOSA_REVERSE, x, axis);
    }
    return x;
}

tosa_value *frl_tosa_lower_concat(tosa_lowering *self)
{
    tosa_values parts = {0};
    for (size_t i = 0; i < self->layer->input_count; i++)
        frl_tosa_append(&parts, frl_tosa_operand(self, i));
    if (!parts.count)
        return frl_tosa_fail(&self->program, NULL);
    return frl_tosa_emit(TOSA_CONCAT, parts.items[0]->type,
                         &(tosa_attributes){.axis = frl_tosa_attribute(self, FRL_ATTR_AXIS)},
                         parts);
}

tosa_value *frl_tosa_lower_pad(tosa_lowering *self)
{
    const frl_tensor *input = frl_input(self->layer, 0);
    const int64_t *pads = frl_layer_ints(self->layer, FRL_ATTR_PADS, NULL);
    frl_border border = (frl_border)frl_tosa_attribute(self, FRL_ATTR_BORDER);
    tosa_value *x = frl_tosa_operand(self, 0);
    int64_t pairs[2 * FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t count = frl_tosa_result(self)->dims[axis];
        pairs[2 * axis] = pads[axis];
        pairs[2 * axis + 1] = pads[input->rank + axis];
        if (border == FRL_BORDER_CONSTANT || count == input->dims[axis])
            continue;
        int32_t *indices = NULL;
        tosa_value *sources = frl_tosa_new_indices(&self->program, count, &indices);
        for (int64_t i = 0; indices && i < count; i++)
            indices[i] = (int32_t)frl_padded_source(self->layer, axis, i);
        x = frl_tosa_take(x, axis, sources);
    }
    if (border != FRL_BORDER_CONSTANT)
        return x;
    if (!frl_input(self->layer, 1))
        return frl_tosa_pad(x, pairs, frl_tosa_number(x, (double)frl_tosa_zero_of(self, input)));
    return frl_tosa_pad(x, pairs, frl_tosa_with_rank(frl_tosa_operand(self, 1), 1));
}

tosa_value *frl_tosa_lower_broadcast(tosa_lowering *self)
{
    const frl_tensor *y = frl_tosa_result(self);
    tosa_shape shape = frl_tosa_shape((size_t)y->rank, y->dims);
    return frl_tosa_broadcast(frl_tosa_operand(self, 0), &shape);
}

/* Indices from the end are counted from the start. Those that are out of range stay so. */
static tosa_value *from_start(tosa_value *indices, int64_t size)
{
    if (!indices->is_constant) {
        tosa_value *within =
            frl_tosa_binary(TOSA_LOGICAL_XOR, frl_tosa_binary_by(TOSA_GREATER_EQUAL, indices, 0),
                            frl_tosa_binary_by(TOSA_GREATER_EQUAL, indices, (double)-size));
        return frl_tosa_select(within, frl_tosa_binary_by(TOSA_ADD, indices, (double)size),
                               indices);
    }
    if (!indices->data)
        return indices;
    int32_t *counted = NULL;
    size_t count = frl_tosa_count(indices);
    tosa_value *list = frl_tosa_new_indices(indices->program, (int64_t)count, &counted);
    for (size_t i = 0; counted && i < count; i++) {
        int64_t index = frl_tosa_int(indices, i);
        counted[i] = (int32_t)(index < 0 && index >= -size ? index + size : index);
    }
    return list;
}

tosa_value *frl_tosa_lower_gather(tosa_lowering *self)
{
    int axis = (int)frl_tosa_attribute(self, FRL_ATTR_AXIS);
    tosa_value *x = frl_tosa_operand(self, 0);
    tosa_value *indices = from_start(frl_tosa_operand_as(self, 1, TOSA_INT32), x->shape.dims[axis]);
    return gather(x, (int)frl_tosa_attribute(self, FRL_ATTR_BATCH_DIMS), axis, indices);
}

/* The coordinates become one index, which is out of range if any of them is. */
tosa_value *frl_tosa_lower_gather_nd(tosa_lowering *self)
{
    const int first = (int)frl_tosa_attribute(self, FRL_ATTR_BATCH_DIMS);
    tosa_value *x = frl_tosa_operand(self, 0);
    tosa_value *rows = frl_tosa_operand_as(self, 1, TOSA_INT32);
    if (self->program.error)
        return frl_tosa_fail(&self->program, NULL);
    const int depth = (int)rows->shape.dims[rows->shape.rank - 1];
    const int64_t count = (int64_t)frl_tosa_count(rows) / depth;
    rows = frl_tosa_reshape(rows, FRL_INTS(count, depth));
    tosa_value *index = NULL;
    tosa_value *is_inside = NULL;
    for (int i = 0; i < depth; i++) {
        const int64_t size = x->shape.dims[first + i];
        tosa_value *place = from_start(frl_tosa_slice(rows, 1, i, 1), size);
        place = frl_tosa_reshape(place, FRL_INTS(count));
        tosa_value *held = frl_tosa_clamp(place, 0, (double)size - 1);
        tosa_value *fits = frl_tosa_binary(TOSA_EQUAL, held, place);
        is_inside = i ? frl_tosa_binary(TOSA_LOGICAL_AND, is_inside, fits) : fits;
        index =
            i ? frl_tosa_binary(TOSA_ADD, frl_tosa_binary_by(TOSA_MUL, index, (double)size), held)
              : held;
    }
    const int64_t places = frl_tosa_span(&x->shape, first, first + depth);
    x = frl_tosa_reshape(x, FRL_INTS(frl_tosa_span(&x->shape, 0, first), places,
                                     frl_tosa_span(&x->shape, first + depth, x->shape.rank)));
    return gather(x, 1, 1,
                  frl_tosa_select(is_inside, index, frl_tosa_number(rows, (double)places)));
}
