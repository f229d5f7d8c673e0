/* TOSA has neither a division of floats nor a square root, only a reciprocal and its root. Their
 * results may be out in the last bit. Where that bit decides something, one step of Newton's method
 * on an exact residual mends it. */
#include <float.h>

#include "formats/tosa/lower/build.h"

static tosa_value *minus(tosa_value *a, tosa_value *b)
{
    return frl_tosa_binary(TOSA_SUB, a, b);
}

static tosa_value *times(tosa_value *a, tosa_value *b)
{
    return frl_tosa_multiply(a, b, 0);
}

/* The leading 12 bits, by Veltkamp's splitting. Products of such halves are exact. */
static tosa_value *high_half(tosa_value *x)
{
    tosa_value *spread = frl_tosa_binary_by(TOSA_MUL, x, 4097);
    return minus(spread, minus(spread, x));
}

/* estimate + (a - estimate * b) * slope, unless something on the way is not finite. */
static tosa_value *refined(tosa_value *estimate, tosa_value *a, tosa_value *b, tosa_value *slope)
{
    tosa_value *high[] = {high_half(estimate), high_half(b)};
    tosa_value *low[] = {minus(estimate, high[0]), minus(b, high[1])};
    tosa_value *residual = minus(a, times(high[0], high[1]));
    residual = minus(residual, times(high[0], low[1]));
    residual = minus(residual, times(low[0], high[1]));
    residual = minus(residual, times(low[0], low[1]));
    tosa_value *step = times(residual, slope);
    tosa_value *is_small = frl_tosa_binary(TOSA_GREATER, frl_tosa_unary(TOSA_ABS, estimate),
                                           frl_tosa_unary(TOSA_ABS, step));
    return frl_tosa_select(is_small, frl_tosa_binary(TOSA_ADD, estimate, step), estimate);
}

tosa_value *frl_tosa_quotient(tosa_lowering *self, tosa_value *a, tosa_value *b, bool is_normal)
{
    a = frl_tosa_cast(a, TOSA_FP32);
    b = frl_tosa_cast(b, TOSA_FP32);
    if (!is_normal) {
        /* The reciprocal of a subnormal number would overflow. */
        tosa_value *is_tiny =
            frl_tosa_binary(TOSA_GREATER, frl_tosa_number(b, FLT_MIN), frl_tosa_unary(TOSA_ABS, b));
        tosa_value *lift =
            frl_tosa_select(is_tiny, frl_tosa_number(b, 0x1p64), frl_tosa_number(b, 1));
        a = times(a, lift);
        b = times(b, lift);
    }
    tosa_value *reciprocal = frl_tosa_unary(TOSA_RECIPROCAL, b);
    tosa_value *estimate = times(a, reciprocal);
    return frl_tensor_needs_exact(frl_tosa_result(self)) ? refined(estimate, a, b, reciprocal)
                                                         : estimate;
}

tosa_value *frl_tosa_root(tosa_lowering *self, tosa_value *x)
{
    tosa_value *single = frl_tosa_cast(x, TOSA_FP32);
    tosa_value *reciprocal = frl_tosa_unary(TOSA_RSQRT, single);
    tosa_value *root = frl_tosa_unary(TOSA_RECIPROCAL, reciprocal);
    /* A root that is only a divisor, as in a norm, is exact at zero already. */
    if (frl_tosa_result(self)->exactness.anywhere)
        root = refined(root, single, root, frl_tosa_binary_by(TOSA_MUL, reciprocal, 0.5));
    return frl_tosa_cast(root, x->type);
}
