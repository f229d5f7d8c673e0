#include "formats/tosa/raise/raise.h"

static frl_tensor *as_plain(frl_tensor *x, frl_type type)
{
    return frl_make_bitcast(x, &(frl_tensor){.type = type});
}

/* From the exponent of its value as a float. Clearing the second bit keeps that from rounding up.
 */
static frl_tensor *leading_zeros(frl_tensor *x)
{
    frl_tensor *spread = frl_make_unary(FRL_FN_NOT, frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, 1));
    frl_tensor *real = frl_make_cast(frl_make_binary(FRL_FN_AND, x, spread), FRL_FLOAT32);
    frl_tensor *exponent = frl_make_binary_by(FRL_FN_SHIFT_RIGHT, as_plain(real, FRL_INT32), 23);
    frl_tensor *zeros = frl_make_binary_by(FRL_FN_ADD, frl_make_unary(FRL_FN_NEG, exponent), 158);
    frl_tensor *sign = frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, 31);
    return frl_make_binary(FRL_FN_AND, frl_make_binary_by(FRL_FN_MIN, zeros, 32),
                           frl_make_unary(FRL_FN_NOT, sign));
}

static frl_tensor *negate_narrow(const tosa_op *op, frl_tensor *x)
{
    frl_type type = frl_tosa_result_type(op);
    frl_tensor *negated = frl_make_unary(FRL_FN_NEG, frl_make_cast(x, FRL_INT32));
    int64_t zero_points = frl_tosa_scalar(op, 1) + frl_tosa_scalar(op, 2);
    frl_tensor *moved = frl_make_binary_by(FRL_FN_ADD, negated, (double)zero_points);
    return frl_make_cast(
        frl_make_clamp(moved, (double)frl_type_min(type), (double)frl_type_max(type)), type);
}

frl_tensor *frl_tosa_raise_unary(const tosa_raiser *self, const tosa_op *op)
{
    frl_function function = frl_tosa_row(op->code)->function;
    frl_type type = frl_tosa_result_type(op);
    if (!function && op->code != TOSA_CLZ && op->code != TOSA_CAST)
        return frl_tosa_tensor(self, frl_tosa_input(op, 0));
    frl_tensor *x = frl_tosa_plain(self, op, 0);
    if (op->code == TOSA_CLZ)
        return leading_zeros(x);
    if (op->code == TOSA_CAST) {
        bool rounds = frl_tosa_is_float(frl_tosa_input(op, 0)->type) && !frl_type_is_float(type);
        return frl_make_cast(rounds ? frl_make_unary(FRL_FN_ROUND, x) : x, type);
    }
    if (op->code == TOSA_NEGATE && (type == FRL_INT8 || type == FRL_INT16))
        return negate_narrow(op, x);
    return frl_make_unary(function, x);
}

static frl_tensor *unless_nan(frl_tensor *x, frl_tensor *instead)
{
    return frl_make_select(frl_make_unary(FRL_FN_IS_NAN, x), instead, x);
}

/* The last bit to be shifted out is added. */
static frl_tensor *shift_rounding(frl_tensor *a, frl_tensor *b)
{
    frl_tensor *any = frl_make_binary_by(FRL_FN_MIN, b, 1);
    frl_tensor *nearly =
        frl_make_binary(FRL_FN_SHIFT_RIGHT, a, frl_make_binary(FRL_FN_SUB, b, any));
    return frl_make_binary(FRL_FN_ADD, frl_make_binary(FRL_FN_SHIFT_RIGHT, a, b),
                           frl_make_binary(FRL_FN_AND, nearly, any));
}

frl_tensor *frl_tosa_raise_binary(const tosa_raiser *self, const tosa_op *op)
{
    frl_function function = frl_tosa_row(op->code)->function;
    tosa_type type = frl_tosa_output(op)->type;
    frl_tensor *a = frl_tosa_plain(self, op, 0);
    frl_tensor *b = frl_tosa_plain(self, op, 1);
    if (op->code == TOSA_SELECT)
        return frl_make_select(a, b, frl_tosa_plain(self, op, 2));
    if (op->code == TOSA_LOGICAL_RIGHT_SHIFT) {
        frl_type bits = frl_tosa_unsigned_type(type);
        return as_plain(frl_make_binary(FRL_FN_SHIFT_RIGHT, as_plain(a, bits), as_plain(b, bits)),
                        frl_tosa_host_type(type));
    }
    if (op->attributes.round)
        return shift_rounding(a, b);
    if (op->attributes.ignores_nan && frl_tosa_is_float(type))
        return frl_make_binary(function, unless_nan(a, b), unless_nan(b, a));
    return frl_make_binary(function, a, b);
}

frl_tensor *frl_tosa_raise_mul(const tosa_raiser *self, const tosa_op *op)
{
    int shift = (int)frl_tosa_scalar(op, 2);
    frl_type type = shift ? FRL_INT64 : frl_tosa_result_type(op);
    frl_tensor *product =
        frl_make_binary(FRL_FN_MUL, frl_make_cast(frl_tosa_plain(self, op, 0), type),
                        frl_make_cast(frl_tosa_plain(self, op, 1), type));
    if (!shift)
        return product;
    product = frl_make_binary_by(FRL_FN_ADD, product, (double)(INT64_C(1) << (shift - 1)));
    return frl_make_cast(frl_make_binary_by(FRL_FN_SHIFT_RIGHT, product, shift), FRL_INT32);
}

frl_tensor *frl_tosa_raise_clamp(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_attributes *given = &op->attributes;
    frl_type type = frl_tosa_result_type(op);
    frl_tensor *x = frl_tosa_stored(self, op, 0);
    if (given->ignores_nan && frl_type_is_float(type))
        x = unless_nan(x, frl_make_scalar(self->graph, type, given->least));
    return frl_make_clamp(x, given->least, given->most);
}

/* A table of int16 has a point for every 128th value, and results have 7 bits of fraction. */
frl_tensor *frl_tosa_raise_table(const tosa_raiser *self, const tosa_op *op)
{
    frl_tensor *table = frl_tosa_plain(self, op, 1);
    if (frl_tosa_output(op)->type == TOSA_INT8)
        return frl_layer_end(frl_layer_begin(self->graph, FRL_OP_TABLE,
                                             FRL_TENSORS(frl_tosa_stored(self, op, 0), table)));
    frl_tensor *points = frl_make_cast(table, FRL_INT32);
    frl_tensor *lower = frl_make_slice(points, 0, 0, -1);
    frl_tensor *slopes =
        frl_make_binary(FRL_FN_SUB, frl_make_slice(points, 0, 1, INT32_MAX), lower);
    frl_tensor *x = frl_make_cast(frl_tosa_plain(self, op, 0), FRL_INT32);
    frl_tensor *index =
        frl_make_binary_by(FRL_FN_ADD, frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, 7), 256);
    frl_tensor *rise = frl_make_binary(FRL_FN_MUL, frl_make_gather(slopes, index, 0),
                                       frl_make_binary_by(FRL_FN_AND, x, 127));
    return frl_make_binary(
        FRL_FN_ADD, frl_make_gather(frl_make_binary_by(FRL_FN_MUL, lower, 128), index, 0), rise);
}
