#include "formats/tosa/lower/build.h"

static void *copy_of(tosa_program *program, const void *items, size_t count, size_t size)
{
    void *copy = frl_tosa_allocate(program, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

static void keep_lists(tosa_program *program, tosa_op *op)
{
    const tosa_field *fields = frl_tosa_row(op->code)->fields;
    for (size_t i = 0; i < TOSA_MOST_FIELDS; i++) {
        if (fields[i].kind != TOSA_FIELD_LIST)
            continue;
        tosa_list *list = (void *)((char *)&op->attributes + fields[i].offset);
        list->values = copy_of(program, list->values, list->count, sizeof *list->values);
    }
    op->inputs.items =
        (tosa_value **)copy_of(program, (void *)op->inputs.items, op->inputs.count, sizeof(void *));
}

tosa_value *frl_tosa_emit(tosa_opcode code, tosa_type type, const tosa_attributes *attributes,
                          tosa_values inputs)
{
    tosa_program *program = inputs.items[0]->program;
    tosa_op *op = frl_tosa_allocate(program, 1, sizeof *op);
    if (!op)
        return frl_tosa_fail(program, NULL);
    *op = (tosa_op){code, .location = program->location, .inputs = inputs};
    if (attributes)
        op->attributes = *attributes;
    keep_lists(program, op);
    tosa_value *output = frl_tosa_new_value(program, type, (tosa_shape){FRL_OPEN});
    frl_tosa_append(&op->outputs, output);
    frl_tosa_append_op(program, program->block, op);
    frl_error *error = program->error ? NULL : frl_tosa_check(op);
    if (error || program->error) {
        error = frl_error_recode(error, FRL_ERROR_MODEL, FRL_ERROR_UNSUPPORTED);
        return frl_tosa_fail(program, frl_error_wrap(error, "as %s", frl_tosa_row(code)->name));
    }
    output->producer = op;
    return output;
}

/* ---- Constants ---- */

tosa_value *frl_tosa_new_constant(tosa_program *program, tosa_type type, tosa_shape shape,
                                  void **data)
{
    tosa_value *value = frl_tosa_new_value(program, type, shape);
    if (data)
        value->data = *data = frl_tosa_allocate(program, 1, frl_tosa_bytes(value));
    value->is_constant = true;
    return program->error ? frl_tosa_fail(program, NULL) : value;
}

tosa_value *frl_tosa_ints(tosa_program *program, tosa_type type, size_t count,
                          const int64_t *values)
{
    void *data = NULL;
    tosa_value *list =
        frl_tosa_new_constant(program, type, (tosa_shape){1, {(int64_t)count}}, &data);
    for (size_t i = 0; data && i < count; i++)
        frl_store_int(data, frl_tosa_host_type(type), i, values[i]);
    return list;
}

tosa_value *frl_tosa_reals(tosa_program *program, tosa_type type, size_t count,
                           const double *values)
{
    void *data = NULL;
    tosa_value *list =
        frl_tosa_new_constant(program, type, (tosa_shape){1, {(int64_t)count}}, &data);
    for (size_t i = 0; data && i < count; i++)
        frl_store_float(data, frl_tosa_host_type(type), i, values[i]);
    return list;
}

tosa_value *frl_tosa_number(const tosa_value *like, double value)
{
    return frl_tosa_reals(like->program, like->type, 1, &value);
}

/* ---- Elementwise ---- */

tosa_value *frl_tosa_unary(tosa_opcode code, tosa_value *x)
{
    if (code != TOSA_NEGATE)
        return frl_tosa_emit(code, x->type, NULL, TOSA_VALUES(x));
    tosa_value *zero = frl_tosa_number(x, 0);
    return frl_tosa_emit(code, x->type, NULL, TOSA_VALUES(x, zero, zero));
}

/* Aligns the first `count` of the inputs. A constant of one value takes any rank. */
static tosa_value *emit_aligned(tosa_opcode code, tosa_type type, const tosa_attributes *attributes,
                                size_t count, tosa_values inputs)
{
    int rank = 0;
    for (size_t i = 0; i < count; i++) {
        const tosa_value *input = inputs.items[i];
        if (!input->is_constant || frl_tosa_count(input) > 1)
            rank = FRL_MAX(rank, input->shape.rank);
    }
    for (size_t i = 0; i < count; i++)
        inputs.items[i] = frl_tosa_with_rank(inputs.items[i], rank);
    return frl_tosa_emit(code, type, attributes, inputs);
}

tosa_value *frl_tosa_multiply(tosa_value *a, tosa_value *b, int shift)
{
    tosa_value *bits = frl_tosa_ints(a->program, TOSA_INT8, FRL_INTS(shift));
    return emit_aligned(TOSA_MUL, a->type, NULL, 2, TOSA_VALUES(a, b, bits));
}

tosa_value *frl_tosa_binary(tosa_opcode code, tosa_value *a, tosa_value *b)
{
    if (code == TOSA_MUL)
        return frl_tosa_multiply(a, b, 0);
    bool compares = code >= TOSA_EQUAL && code <= TOSA_GREATER_EQUAL;
    return emit_aligned(code, compares ? TOSA_BOOL : a->type, NULL, 2, TOSA_VALUES(a, b));
}

tosa_value *frl_tosa_binary_by(tosa_opcode code, tosa_value *a, double b)
{
    bool is_neutral = code == TOSA_MUL ? b == 1 : b == 0 && (code == TOSA_ADD || code == TOSA_SUB);
    return is_neutral ? a : frl_tosa_binary(code, a, frl_tosa_number(a, b));
}

tosa_value *frl_tosa_select(tosa_value *condition, tosa_value *a, tosa_value *b)
{
    return emit_aligned(TOSA_SELECT, a->type, NULL, 3, TOSA_VALUES(condition, a, b));
}

tosa_value *frl_tosa_shift_rounding(tosa_value *a, tosa_value *bits)
{
    return emit_aligned(TOSA_ARITHMETIC_RIGHT_SHIFT, a->type, &(tosa_attributes){.round = true}, 2,
                        TOSA_VALUES(a, bits));
}

tosa_value *frl_tosa_along(tosa_opcode code, tosa_value *x, int64_t axis)
{
    return frl_tosa_emit(code, x->type, &(tosa_attributes){.axis = axis}, TOSA_VALUES(x));
}

tosa_value *frl_tosa_cast(tosa_value *x, tosa_type type)
{
    if (x->type == type)
        return x;
    if (x->type == TOSA_BOOL && frl_tosa_is_float(type))
        x = frl_tosa_cast(x, TOSA_INT8);
    else if (frl_tosa_is_float(x->type) && frl_tosa_is_float(type) && type != TOSA_FP32)
        x = frl_tosa_cast(x, TOSA_FP32);
    return frl_tosa_emit(TOSA_CAST, type, NULL, TOSA_VALUES(x));
}

/* If the bounds cross, the upper one wins. */
tosa_value *frl_tosa_clamp(tosa_value *x, double least, double most)
{
    frl_type type = frl_tosa_host_type(x->type);
    double lowest = -INFINITY;
    double highest = INFINITY;
    if (!frl_type_is_float(type)) {
        lowest = (double)frl_type_min(type);
        highest = (double)frl_type_max(type);
        least = fmin(fmax(ceil(least), lowest), highest);
        most = fmin(fmax(floor(most), lowest), highest);
    }
    if (x->type == TOSA_INT32) {
        x = least > lowest ? frl_tosa_binary_by(TOSA_MAXIMUM, x, least) : x;
        return most < highest ? frl_tosa_binary_by(TOSA_MINIMUM, x, most) : x;
    }
    if (least == lowest && most == highest)
        return x;
    return frl_tosa_emit(TOSA_CLAMP, x->type,
                         &(tosa_attributes){.least = fmin(least, most), .most = most},
                         TOSA_VALUES(x));
}
