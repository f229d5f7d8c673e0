/* Arithmetic on floats and on stored values. TOSA computes on no integers narrower than int32. */
#include <float.h>
#include <math.h>

#include "formats/tosa/lower/build.h"

/* An operand's stored values, as int32 unless they are floats or bool. */
static tosa_value *widened(tosa_lowering *self, size_t input)
{
    tosa_value *x = frl_tosa_operand(self, input);
    if (x->type != TOSA_INT8 && x->type != TOSA_INT16)
        return x;
    return frl_tosa_centre(x, -frl_tosa_offset_of(frl_input(self->layer, input)));
}

/* Back to the output's type. Integers wrap. */
static tosa_value *narrowed(tosa_lowering *self, tosa_value *y)
{
    const frl_tensor *result = frl_tosa_result(self);
    if (frl_tosa_offset_of(result))
        y = frl_tosa_binary_by(TOSA_SUB, frl_tosa_cast(y, TOSA_INT32),
                               (double)frl_tosa_offset_of(result));
    return frl_tosa_cast(y, frl_tosa_type_of(self, result));
}

static frl_function function_of(const tosa_lowering *self)
{
    return (frl_function)frl_tosa_attribute(self, FRL_ATTR_FUNCTION);
}

static tosa_value *refuse_function(tosa_lowering *self)
{
    return frl_tosa_refuse(&self->program, "TOSA has no %s of %s",
                           frl_function_name(function_of(self)),
                           frl_type_name(frl_input(self->layer, 0)->type));
}

static tosa_value *differ(tosa_value *a, tosa_value *b)
{
    return frl_tosa_unary(TOSA_LOGICAL_NOT, frl_tosa_binary(TOSA_EQUAL, a, b));
}

static tosa_value *sign_of(tosa_value *x)
{
    tosa_value *zero = frl_tosa_number(x, 0);
    tosa_value *rest = frl_tosa_select(frl_tosa_binary(TOSA_GREATER, zero, x),
                                       frl_tosa_number(x, -1), frl_tosa_unary(TOSA_ABS, x));
    return frl_tosa_select(frl_tosa_binary(TOSA_GREATER, x, zero), frl_tosa_number(x, 1), rest);
}

/* Floats of this size and more are whole already. */
static tosa_value *rounded(tosa_value *x)
{
    tosa_value *single = frl_tosa_cast(x, TOSA_FP32);
    tosa_value *size = frl_tosa_unary(TOSA_ABS, single);
    tosa_value *is_small = frl_tosa_binary(TOSA_GREATER, frl_tosa_number(size, 0x1p23), size);
    tosa_value *small = frl_tosa_select(is_small, single, frl_tosa_number(size, 0));
    tosa_value *whole = frl_tosa_cast(frl_tosa_cast(small, TOSA_INT32), x->type);
    /* An integer has no -0. */
    tosa_value *is_zero = frl_tosa_binary(TOSA_EQUAL, whole, frl_tosa_number(x, 0));
    whole = frl_tosa_select(is_zero, frl_tosa_binary_by(TOSA_MUL, x, 0), whole);
    return frl_tosa_select(is_small, whole, x);
}

tosa_value *frl_tosa_lower_unary(tosa_lowering *self)
{
    frl_function function = function_of(self);
    tosa_value *x = widened(self, 0);
    tosa_opcode code = frl_tosa_opcode_for(function, x->type, frl_tosa_same_rule);
    if (code)
        return narrowed(self, frl_tosa_unary(code, x));
    switch (function) {
    case FRL_FN_SQUARE:
        return narrowed(self, frl_tosa_multiply(x, x, 0));
    case FRL_FN_SIGN:
        return narrowed(self, sign_of(x));
    case FRL_FN_SQRT:
        return frl_tosa_root(self, x);
    case FRL_FN_IS_NAN:
        return differ(x, x);
    case FRL_FN_ROUND:
    case FRL_FN_FLOOR:
    case FRL_FN_CEIL:
        return frl_tosa_is_float(x->type) ? rounded(x) : frl_tosa_operand(self, 0);
    default:
        return refuse_function(self);
    }
}

/* Whether no element can be zero, or subnormal in float32. A float16 may still be zero. */
static bool is_normal(const frl_tensor *x)
{
    for (size_t i = 0; x->data && i < frl_tensor_count(x); i++) {
        if (fabs(frl_load_float(x->data, x->type, i)) < FLT_MIN)
            return false;
    }
    return x->data || x->type == FRL_FLOAT16;
}

/* Of integers. INTDIV truncates, so a quotient is one too high where the signs differ. It is
 * undefined for a divisor of zero, where the layer gives zero. */
static tosa_value *divide(frl_function function, tosa_value *a, tosa_value *b, bool is_nonzero)
{
    tosa_value *zero = frl_tosa_number(a, 0);
    if (!is_nonzero) {
        tosa_value *is_zero = frl_tosa_binary(TOSA_EQUAL, b, zero);
        a = frl_tosa_select(is_zero, zero, a);
        b = frl_tosa_select(is_zero, frl_tosa_number(b, 1), b);
    }
    tosa_value *quotient = frl_tosa_binary(TOSA_INTDIV, a, b);
    tosa_value *rest = frl_tosa_binary(TOSA_SUB, a, frl_tosa_multiply(quotient, b, 0));
    if (function == FRL_FN_REMAINDER)
        return rest;
    tosa_value *signs = frl_tosa_binary(TOSA_BITWISE_XOR, rest, b);
    tosa_value *is_high = frl_tosa_binary(TOSA_LOGICAL_AND, differ(rest, zero),
                                          frl_tosa_binary(TOSA_GREATER, zero, signs));
    if (function == FRL_FN_MOD)
        return frl_tosa_binary(TOSA_ADD, rest, frl_tosa_select(is_high, b, zero));
    return frl_tosa_binary(TOSA_SUB, quotient, frl_tosa_cast(is_high, TOSA_INT32));
}

static tosa_value *combine(tosa_lowering *self, frl_function function, tosa_value *a, tosa_value *b)
{
    tosa_opcode code = frl_tosa_opcode_for(function, a->type, frl_tosa_broadcast_rule);
    if (code)
        return frl_tosa_binary(code, a, b);
    if (a->type == TOSA_BOOL)
        return combine(self, function, frl_tosa_cast(a, TOSA_INT32), frl_tosa_cast(b, TOSA_INT32));
    switch (function) {
    case FRL_FN_MUL:
        return frl_tosa_multiply(a, b, 0);
    case FRL_FN_DIV:
        return frl_tosa_quotient(self, a, b, is_normal(frl_input(self->layer, 1)));
    case FRL_FN_FLOOR_DIV:
    case FRL_FN_MOD:
    case FRL_FN_REMAINDER:
        return a->type == TOSA_INT32 ? divide(function, a, b, is_normal(frl_input(self->layer, 1)))
                                     : refuse_function(self);
    case FRL_FN_NOT_EQUAL:
        return differ(a, b);
    case FRL_FN_LESS:
        return frl_tosa_binary(TOSA_GREATER, b, a);
    case FRL_FN_LESS_EQUAL:
        return frl_tosa_binary(TOSA_GREATER_EQUAL, b, a);
    default:
        return refuse_function(self);
    }
}

tosa_value *frl_tosa_lower_binary(tosa_lowering *self)
{
    if (frl_tosa_attribute(self, FRL_ATTR_ROUNDING))
        return frl_tosa_lower_quantised_binary(self);
    tosa_value *a = widened(self, 0);
    tosa_value *b = widened(self, 1);
    return frl_tosa_clamped(self, narrowed(self, combine(self, function_of(self), a, b)));
}

tosa_value *frl_tosa_lower_clamp(tosa_lowering *self)
{
    return frl_tosa_clamped(self, frl_tosa_operand(self, 0));
}

tosa_value *frl_tosa_lower_select(tosa_lowering *self)
{
    tosa_value *condition = frl_tosa_operand(self, 0);
    tosa_value *a = frl_tosa_operand(self, 1);
    return frl_tosa_select(condition, a, frl_tosa_operand(self, 2));
}

tosa_value *frl_tosa_lower_cast(tosa_lowering *self)
{
    frl_type type = frl_tosa_result(self)->type;
    tosa_value *x = widened(self, 0);
    if (!frl_tosa_is_float(x->type) || frl_type_is_float(type))
        return narrowed(self, x);
    tosa_value *zero = frl_tosa_number(x, 0);
    if (type == FRL_BOOL)
        return differ(x, zero);
    /* Toward zero, and NaN is neither above it nor below. */
    tosa_value *negative =
        frl_tosa_select(frl_tosa_binary(TOSA_GREATER, zero, x), frl_tosa_unary(TOSA_CEIL, x), zero);
    tosa_value *is_positive = frl_tosa_binary(TOSA_GREATER, x, zero);
    x = frl_tosa_cast(frl_tosa_select(is_positive, frl_tosa_unary(TOSA_FLOOR, x), negative),
                      TOSA_INT32);
    return narrowed(self,
                    frl_tosa_clamp(x, (double)frl_type_min(type), (double)frl_type_max(type)));
}

/* ---- Reductions ---- */

static tosa_value *reduce(tosa_lowering *self, frl_function function, tosa_value *x)
{
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(self->layer, FRL_ATTR_AXES, &count);
    tosa_opcode code = frl_tosa_opcode_for(function, x->type, frl_tosa_reduce_rule);
    for (size_t i = 0; code && i < count; i++)
        x = frl_tosa_along(code, x, axes[i]);
    return code ? x : refuse_function(self);
}

tosa_value *frl_tosa_lower_reduce(tosa_lowering *self)
{
    const frl_tensor *input = frl_input(self->layer, 0);
    frl_function function = function_of(self);
    size_t count = frl_tensor_count(input) / frl_tensor_count(frl_tosa_result(self));
    bool rescales = frl_tosa_attribute(self, FRL_ATTR_ROUNDING);
    if ((rescales || function == FRL_FN_MEAN) && frl_type_is_integer(input->type) &&
        ldexp((double)count, 8 * (int)frl_type_size(input->type)) > 0x1p31)
        return frl_tosa_refuse(&self->program, "the sum of %zu values of %s may not fit in int32",
                               count, frl_type_name(input->type));
    if (rescales)
        return frl_tosa_requantised(self, reduce(self, FRL_FN_ADD, frl_tosa_centred(self, 0)), 0);
    if (function == FRL_FN_MIN || function == FRL_FN_MAX) {
        frl_function logical = function == FRL_FN_MIN ? FRL_FN_AND : FRL_FN_OR;
        return reduce(self, input->type == FRL_BOOL ? logical : function,
                      frl_tosa_operand(self, 0));
    }
    tosa_value *x = widened(self, 0);
    bool is_float = frl_tosa_is_float(x->type);
    x = is_float ? frl_tosa_cast(x, TOSA_FP32) : x;
    if (function != FRL_FN_MEAN)
        return narrowed(self, reduce(self, function, x));
    x = reduce(self, FRL_FN_ADD, x);
    return narrowed(self, is_float
                              ? frl_tosa_quotient(self, x, frl_tosa_number(x, (double)count), true)
                              : frl_tosa_binary_by(TOSA_INTDIV, x, (double)count));
}

tosa_value *frl_tosa_lower_arg_reduce(tosa_lowering *self)
{
    int64_t axis = frl_tosa_attribute(self, FRL_ATTR_AXIS);
    bool from_end = frl_tosa_attribute(self, FRL_ATTR_REVERSE);
    tosa_value *x = frl_tosa_operand(self, 0);
    double last = (double)x->shape.dims[axis] - 1;
    if (function_of(self) == FRL_FN_ARG_MIN)
        x = frl_tosa_unary(frl_tosa_is_float(x->type) ? TOSA_NEGATE : TOSA_BITWISE_NOT, x);
    if (from_end)
        x = frl_tosa_along(TOSA_REVERSE, x, axis);
    x = frl_tosa_emit(TOSA_ARGMAX, TOSA_INT32, &(tosa_attributes){.axis = axis}, TOSA_VALUES(x));
    return from_end ? frl_tosa_binary(TOSA_SUB, frl_tosa_number(x, last), x) : x;
}
