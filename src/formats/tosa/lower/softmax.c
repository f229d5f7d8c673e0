/* The steps of base/fixed_softmax.h, in int32. A float softmax is lowered as its parts. */
#include "formats/tosa/lower/build.h"
#include "numerics/fixed_softmax.h"

static tosa_value *subtracted_from(double number, tosa_value *x)
{
    return frl_tosa_binary(TOSA_SUB, frl_tosa_number(x, number), x);
}

static tosa_value *shifted_by(tosa_value *x, int bits)
{
    return frl_tosa_shift_rounding(x, frl_tosa_number(x, bits));
}

/* The sum with its highest bit as bit 30. */
static tosa_value *mantissa_of(tosa_value *sum, tosa_value *zeros)
{
    return frl_tosa_binary(TOSA_LOGICAL_LEFT_SHIFT, sum, frl_tosa_binary_by(TOSA_SUB, zeros, 1));
}

static tosa_value *reciprocal_of(tosa_value *half)
{
    tosa_value *estimate = frl_tosa_multiply(half, frl_tosa_number(half, FRL_NEWTON_SLOPE), 31);
    estimate = frl_tosa_binary_by(TOSA_ADD, estimate, FRL_NEWTON_START);
    for (int step = 0; step < 3; step++) {
        tosa_value *error = subtracted_from(1 << 29, frl_tosa_multiply(half, estimate, 31));
        tosa_value *change =
            frl_tosa_binary_by(TOSA_MUL, frl_tosa_multiply(estimate, error, 31), 4);
        estimate = frl_tosa_binary(TOSA_ADD, estimate, change);
    }
    /* Twice that, saturated. Not every accelerator has a MINIMUM of int32. */
    tosa_value *is_over = frl_tosa_binary_by(TOSA_ARITHMETIC_RIGHT_SHIFT, estimate, 30);
    tosa_value *within = frl_tosa_multiply(estimate, subtracted_from(1, is_over), 0);
    return frl_tosa_binary(TOSA_ADD, frl_tosa_binary_by(TOSA_MUL, within, 2),
                           frl_tosa_binary_by(TOSA_MUL, is_over, INT32_MAX));
}

static tosa_value *distance_from_largest(tosa_value *x, int64_t axis)
{
    tosa_value *largest = frl_tosa_centre(frl_tosa_along(TOSA_REDUCE_MAX, x, axis), 0);
    return frl_tosa_binary(TOSA_SUB, largest, frl_tosa_centre(x, 0));
}

/* A byte at a time, the highest first: more accelerators have TABLE than GATHER. */
static tosa_value *powers_of(tosa_value *distance, const int64_t *table)
{
    tosa_value *index = frl_tosa_uncentre(distance, INT8_MIN);
    tosa_value *powers = NULL;
    for (int shift = 24; shift >= 0; shift -= 8) {
        int64_t bytes[FRL_SOFTMAX8_ENTRIES];
        for (size_t i = 0; i < FRL_SOFTMAX8_ENTRIES; i++)
            bytes[i] = (table[i] >> shift & UINT8_MAX) + INT8_MIN;
        tosa_value *column = frl_tosa_ints(index->program, TOSA_INT8, FRL_SOFTMAX8_ENTRIES, bytes);
        tosa_value *byte = frl_tosa_centre(
            frl_tosa_emit(TOSA_TABLE, TOSA_INT8, NULL, TOSA_VALUES(index, column)), INT8_MIN);
        powers = powers ? frl_tosa_binary(TOSA_ADD, frl_tosa_binary_by(TOSA_MUL, powers, 256), byte)
                        : byte;
    }
    return powers;
}

static tosa_value *shares8(tosa_value *x, int64_t axis, const int64_t *table, int bits)
{
    tosa_value *powers = powers_of(distance_from_largest(x, axis), table);
    tosa_value *sum = frl_tosa_along(TOSA_REDUCE_SUM, shifted_by(powers, 12), axis);
    tosa_value *zeros = frl_tosa_unary(TOSA_CLZ, sum);
    tosa_value *shares = frl_tosa_multiply(powers, reciprocal_of(mantissa_of(sum, zeros)), 31);
    /* One shift could be by more than 31, so the last 8 bits go on their own. */
    return shifted_by(
        frl_tosa_binary(TOSA_ARITHMETIC_RIGHT_SHIFT, shares, subtracted_from(35 - bits, zeros)), 8);
}

tosa_value *frl_tosa_softmax8(tosa_value *x, int64_t axis, const int64_t *table)
{
    return frl_tosa_uncentre(shares8(x, axis, table, 8), INT8_MIN);
}

/* At a position that counts from the curve's middle. */
static tosa_value *curve_at(const int64_t *curve, tosa_value *position)
{
    tosa_value *points = frl_tosa_ints(position->program, TOSA_INT16, FRL_CURVE_POINTS, curve);
    position = frl_tosa_cast(frl_tosa_clamp(position, INT16_MIN, INT16_MAX), TOSA_INT16);
    return shifted_by(frl_tosa_emit(TOSA_TABLE, TOSA_INT32, NULL, TOSA_VALUES(position, points)),
                      7);
}

static tosa_value *shares16(tosa_lowering *self, tosa_value *x, int64_t axis, const int64_t *table)
{
    tosa_value *distance = distance_from_largest(x, axis);
    frl_multiplier by = {(int32_t)frl_tosa_attribute(self, FRL_ATTR_MULTIPLIERS),
                         (int32_t)frl_tosa_attribute(self, FRL_ATTR_SHIFTS)};
    tosa_value *steps =
        frl_tosa_rescale(frl_tosa_unary(TOSA_NEGATE, distance), 0, by,
                         (frl_rounding)frl_tosa_attribute(self, FRL_ATTR_ROUNDING), TOSA_INT32);
    tosa_value *powers = curve_at(table, frl_tosa_binary_by(TOSA_ADD, steps, INT16_MAX));
    tosa_value *sum = frl_tosa_along(TOSA_REDUCE_SUM, powers, axis);
    tosa_value *zeros = frl_tosa_unary(TOSA_CLZ, sum);
    tosa_value *position =
        frl_tosa_binary_by(TOSA_SUB, shifted_by(mantissa_of(sum, zeros), 14), 3 << 15);
    tosa_value *shares = frl_tosa_multiply(powers, curve_at(table + FRL_CURVE_POINTS, position), 0);
    return frl_tosa_shift_rounding(shares, subtracted_from(31, zeros));
}

tosa_value *frl_tosa_lower_softmax(tosa_lowering *self)
{
    int64_t axis = frl_tosa_attribute(self, FRL_ATTR_AXIS);
    tosa_value *x = frl_tosa_operand(self, 0);
    if (frl_tosa_is_float(x->type))
        return frl_tosa_refuse(&self->program, "TOSA has no softmax of floats");
    int longest = x->type == TOSA_INT8 ? (1 << 12) - 1 : 1 << 16;
    if (x->shape.dims[axis] > longest)
        return frl_tosa_refuse(&self->program, "the sum of more than %d terms may not fit in int32",
                               longest);
    const int64_t *table = frl_layer_ints(self->layer, FRL_ATTR_TABLE, NULL);
    if (self->program.error)
        return x;
    if (frl_type_size(frl_tosa_result(self)->type) == 1)
        return frl_tosa_softmax8(x, axis, table);
    return frl_tosa_saturated(self, x->type == TOSA_INT8 ? shares8(x, axis, table, 16)
                                                         : shares16(self, x, axis, table));
}
