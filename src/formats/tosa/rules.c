/* The rules of the operators that have no window. */
#include <inttypes.h>

#include "formats/tosa/operators.h"
#include "numerics/fixed_point.h"

/* ---- Elementwise ---- */

frl_error *frl_tosa_same_rule(const tosa_op *op, tosa_shape *shape)
{
    return NULL;
}

static frl_error *broadcast(tosa_shape *shape, const tosa_shape *other)
{
    if (other->rank != shape->rank)
        return frl_tosa_illegal("the operands must have one rank but are %s and %s",
                                TOSA_SHAPE_TEXT(*shape), TOSA_SHAPE_TEXT(*other));
    tosa_shape joint = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        joint.dims[axis] = FRL_MAX(shape->dims[axis], other->dims[axis]);
        if (shape->dims[axis] != other->dims[axis] &&
            FRL_MIN(shape->dims[axis], other->dims[axis]) != 1)
            return frl_tosa_illegal("%s and %s do not broadcast", TOSA_SHAPE_TEXT(*shape),
                                    TOSA_SHAPE_TEXT(*other));
    }
    *shape = joint;
    return NULL;
}

frl_error *frl_tosa_broadcast_rule(const tosa_op *op, tosa_shape *shape)
{
    for (size_t i = 1; i < op->inputs.count; i++)
        FRL_TRY(broadcast(shape, &frl_tosa_input(op, i)->shape));
    return NULL;
}

frl_error *frl_tosa_mul_rule(const tosa_op *op, tosa_shape *shape)
{
    int64_t most = frl_tosa_input(op, 0)->type == TOSA_INT32 ? 63 : 0;
    FRL_TRY(frl_tosa_check_range("the shift", frl_tosa_int(frl_tosa_input(op, 2), 0), 0, most));
    return broadcast(shape, &frl_tosa_input(op, 1)->shape);
}

frl_error *frl_tosa_clamp_rule(const tosa_op *op, tosa_shape *shape)
{
    if (op->attributes.least <= op->attributes.most)
        return NULL;
    return frl_tosa_illegal("min_val is %g and max_val %g, which is no range", op->attributes.least,
                            op->attributes.most);
}

frl_error *frl_tosa_table_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_value *table = frl_tosa_input(op, 1);
    return frl_tosa_check_length("the table", frl_tosa_count(table),
                                 table->type == TOSA_INT8 ? 256 : 513);
}

static frl_error *check_zero_point(const char *name, const tosa_value *zero, bool is_unsigned)
{
    int64_t value = frl_tosa_int(zero, 0);
    bool is_uint16 = is_unsigned && zero->type == TOSA_INT16;
    if (zero->type == TOSA_INT8 || !value || (is_uint16 && value == INT16_MIN))
        return NULL;
    return frl_tosa_illegal("%s is %" PRId64 " but must be %s for %s%s", name,
                            is_uint16 ? (uint16_t)value : value, is_uint16 ? "0 or 32768" : "0",
                            is_uint16 ? "unsigned " : "", frl_tosa_type_name(zero->type));
}

static frl_error *check_signs(const tosa_op *op)
{
    const tosa_attributes *given = &op->attributes;
    tosa_type widest = FRL_MAX(frl_tosa_input(op, 0)->type, frl_tosa_output(op)->type);
    if (given->input_unsigned && given->output_unsigned)
        return frl_tosa_illegal("the input and the output cannot both be unsigned");
    if ((given->input_unsigned || given->output_unsigned) && widest > TOSA_INT16)
        return frl_tosa_illegal("nothing can be unsigned beside %s", frl_tosa_type_name(widest));
    FRL_TRY(check_zero_point("input_zp", frl_tosa_input(op, 3), given->input_unsigned));
    return check_zero_point("output_zp", frl_tosa_input(op, 4), given->output_unsigned);
}

static frl_error *check_factors(const tosa_op *op, size_t count)
{
    const tosa_value *multipliers = frl_tosa_input(op, 1);
    const tosa_value *shifts = frl_tosa_input(op, 2);
    tosa_type type = op->attributes.scale32 ? TOSA_INT32 : TOSA_INT16;
    if (multipliers->type != type)
        return frl_tosa_illegal("the multiplier is %s but scale32 makes it %s",
                                frl_tosa_type_name(multipliers->type), frl_tosa_type_name(type));
    FRL_TRY(frl_tosa_check_length("the multiplier", frl_tosa_count(multipliers), count));
    FRL_TRY(frl_tosa_check_length("the shift", frl_tosa_count(shifts), count));
    for (size_t i = 0; i < count; i++) {
        FRL_TRY(frl_tosa_check_range("a multiplier", frl_tosa_int(multipliers, i), 0, INT32_MAX));
        FRL_TRY(frl_tosa_check_range("a shift", frl_tosa_int(shifts, i), 2, FRL_MOST_SHIFT));
    }
    return NULL;
}

frl_error *frl_tosa_rescale_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_attributes *given = &op->attributes;
    FRL_TRY(frl_tosa_check_range("rounding_mode", given->rounding, TOSA_SINGLE_ROUND,
                                 TOSA_DOUBLE_ROUND));
    if (given->scale32 && frl_tosa_input(op, 0)->type == TOSA_INT48)
        return frl_tosa_illegal("an input of int48 cannot have scale32");
    if (!given->scale32 && given->rounding == TOSA_DOUBLE_ROUND)
        return frl_tosa_illegal("DOUBLE_ROUND needs scale32");
    if (given->per_channel && !shape->rank)
        return frl_tosa_illegal("per_channel needs an axis, but the input is a scalar");
    FRL_TRY(check_signs(op));
    return check_factors(op, given->per_channel ? (size_t)shape->dims[shape->rank - 1] : 1);
}

/* ---- Along one axis ---- */

frl_error *frl_tosa_axis_rule(const tosa_op *op, tosa_shape *shape)
{
    return frl_tosa_check_range("the axis", op->attributes.axis, 0, shape->rank - 1);
}

frl_error *frl_tosa_reduce_rule(const tosa_op *op, tosa_shape *shape)
{
    FRL_TRY(frl_tosa_axis_rule(op, shape));
    shape->dims[op->attributes.axis] = 1;
    return NULL;
}

frl_error *frl_tosa_argmax_rule(const tosa_op *op, tosa_shape *shape)
{
    FRL_TRY(frl_tosa_axis_rule(op, shape));
    shape->rank--;
    for (int64_t axis = op->attributes.axis; axis < shape->rank; axis++)
        shape->dims[axis] = shape->dims[axis + 1];
    return NULL;
}

frl_error *frl_tosa_concat_rule(const tosa_op *op, tosa_shape *shape)
{
    FRL_TRY(frl_tosa_axis_rule(op, shape));
    int64_t axis = op->attributes.axis;
    int64_t total = 0;
    for (size_t i = 0; i < op->inputs.count; i++) {
        const tosa_shape *part = &frl_tosa_input(op, i)->shape;
        shape->dims[axis] = part->dims[axis];
        total += part->dims[axis];
        if (!frl_tosa_same_shape(shape, part))
            return frl_tosa_illegal("%s and %s may differ only along axis %" PRId64,
                                    TOSA_SHAPE_TEXT(frl_tosa_input(op, 0)->shape),
                                    TOSA_SHAPE_TEXT(*part), axis);
    }
    shape->dims[axis] = total;
    return NULL;
}

/* ---- Movement ---- */

frl_error *frl_tosa_pad_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_value *padding = frl_tosa_input(op, 1);
    size_t count = frl_tosa_count(padding);
    FRL_TRY(frl_tosa_check_length("the padding", count, 2 * (size_t)shape->rank));
    for (size_t i = 0; i < count; i++) {
        FRL_TRY(frl_tosa_check_range("a pad", frl_tosa_int(padding, i), 0, INT32_MAX));
        shape->dims[i / 2] += frl_tosa_int(padding, i);
    }
    return NULL;
}

frl_error *frl_tosa_reshape_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_value *x = frl_tosa_input(op, 0);
    const tosa_value *dims = frl_tosa_input(op, 1);
    FRL_TRY(frl_tosa_check_range("the new rank", dims->shape.dims[0], 0, FRL_MAX_RANK));
    shape->rank = (int)dims->shape.dims[0];
    size_t count = 1;
    bool fits = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        shape->dims[axis] = frl_tosa_int(dims, (size_t)axis);
        FRL_TRY(frl_tosa_check_range("a new dimension", shape->dims[axis], 1, INT32_MAX));
        fits &= frl_checked_mul(count, shape->dims[axis], &count);
    }
    if (fits && count == frl_tosa_count(x))
        return NULL;
    return frl_tosa_illegal("%s and %s differ in their number of elements",
                            TOSA_SHAPE_TEXT(x->shape), TOSA_SHAPE_TEXT(*shape));
}

frl_error *frl_tosa_slice_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_value *starts = frl_tosa_input(op, 1);
    const tosa_value *sizes = frl_tosa_input(op, 2);
    size_t rank = (size_t)shape->rank;
    FRL_TRY(frl_tosa_check_length("the start", frl_tosa_count(starts), rank));
    FRL_TRY(frl_tosa_check_length("the size", frl_tosa_count(sizes), rank));
    for (size_t axis = 0; axis < rank; axis++) {
        int64_t start = frl_tosa_int(starts, axis);
        int64_t size = frl_tosa_int(sizes, axis);
        FRL_TRY(frl_tosa_check_range("a start", start, 0, shape->dims[axis] - 1));
        FRL_TRY(frl_tosa_check_range("a size", size, 1, shape->dims[axis] - start));
        shape->dims[axis] = size;
    }
    return NULL;
}

frl_error *frl_tosa_tile_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_value *multiples = frl_tosa_input(op, 1);
    FRL_TRY(frl_tosa_check_length("multiples", frl_tosa_count(multiples), (size_t)shape->rank));
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dims[axis] *= frl_tosa_int(multiples, (size_t)axis);
    return NULL;
}

frl_error *frl_tosa_transpose_rule(const tosa_op *op, tosa_shape *shape)
{
    tosa_list permutation = op->attributes.permutation;
    FRL_TRY(frl_tosa_check_length("perms", permutation.count, (size_t)shape->rank));
    unsigned seen = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t from = permutation.values[axis];
        FRL_TRY(frl_tosa_check_range("an axis in perms", from, 0, shape->rank - 1));
        if (seen >> from & 1)
            return frl_tosa_illegal("perms names axis %" PRId64 " twice", from);
        seen |= 1U << from;
        shape->dims[axis] = frl_tosa_input(op, 0)->shape.dims[from];
    }
    return NULL;
}

frl_error *frl_tosa_gather_rule(const tosa_op *op, tosa_shape *shape)
{
    const int64_t *indices = frl_tosa_input(op, 1)->shape.dims;
    shape->dims[1] = indices[1];
    return frl_tosa_check_equal("the indices' batch", indices[0], "the values'", shape->dims[0]);
}

frl_error *frl_tosa_scatter_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_shape *updates = &frl_tosa_input(op, 2)->shape;
    tosa_shape picked = *shape;
    FRL_TRY(frl_tosa_gather_rule(op, &picked));
    if (frl_tosa_same_shape(updates, &picked))
        return NULL;
    return frl_tosa_illegal("the input must be %s but is %s", TOSA_SHAPE_TEXT(picked),
                            TOSA_SHAPE_TEXT(*updates));
}

/* ---- Control flow ---- */

static frl_error *check_alike(const char *these, tosa_values a, const char *those, tosa_values b)
{
    if (a.count != b.count)
        return frl_tosa_illegal("%s number %zu but %s %zu", these, a.count, those, b.count);
    for (size_t i = 0; i < a.count; i++) {
        const tosa_value *ours = a.items[i];
        const tosa_value *theirs = b.items[i];
        if (ours->type != theirs->type || !frl_tosa_same_shape(&ours->shape, &theirs->shape))
            return frl_tosa_illegal("number %zu of %s is %s %s, but of %s %s %s", i, these,
                                    frl_tosa_type_name(ours->type), TOSA_SHAPE_TEXT(ours->shape),
                                    those, frl_tosa_type_name(theirs->type),
                                    TOSA_SHAPE_TEXT(theirs->shape));
    }
    return NULL;
}

static frl_error *check_condition(const tosa_value *condition)
{
    if (condition->type == TOSA_BOOL && frl_tosa_count(condition) == 1)
        return NULL;
    return frl_tosa_illegal("the condition must be one bool but is %s %s",
                            frl_tosa_type_name(condition->type), TOSA_SHAPE_TEXT(condition->shape));
}

frl_error *frl_tosa_if_rule(const tosa_op *op, tosa_shape *shape)
{
    static const char *const names[] = {"then_graph's", "else_graph's"};
    if (!op->inputs.count)
        return frl_tosa_illegal("it has no condition");
    FRL_TRY(check_condition(frl_tosa_input(op, 0)));
    tosa_values arguments = {op->inputs.count - 1, op->inputs.items + 1};
    for (size_t i = 0; i < 2; i++) {
        const tosa_block *branch = op->attributes.graphs[i];
        FRL_TRY(check_alike("its inputs", arguments, names[i], branch->inputs));
        FRL_TRY(check_alike("its outputs", op->outputs, names[i], branch->outputs));
    }
    return NULL;
}

frl_error *frl_tosa_while_rule(const tosa_op *op, tosa_shape *shape)
{
    const tosa_block *condition = op->attributes.graphs[0];
    const tosa_block *body = op->attributes.graphs[1];
    FRL_TRY(check_alike("its inputs", op->inputs, "its outputs", op->outputs));
    FRL_TRY(check_alike("its inputs", op->inputs, "cond_graph's", condition->inputs));
    FRL_TRY(check_alike("its inputs", op->inputs, "body_graph's", body->inputs));
    FRL_TRY(check_alike("its outputs", op->outputs, "body_graph's", body->outputs));
    if (condition->outputs.count != 1)
        return frl_tosa_illegal("cond_graph must have one output but has %zu",
                                condition->outputs.count);
    /* That block may not have been checked yet. */
    FRL_TRY(frl_tosa_check_value(condition->outputs.items[0]));
    return check_condition(condition->outputs.items[0]);
}
