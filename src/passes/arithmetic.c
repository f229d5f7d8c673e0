/* Cheaper spellings of float arithmetic, which also leave fewer forms to recognise. */
#include <math.h>

#include "passes/rewrite.h"

static bool replace_with_root(frl_layer *layer, const frl_tensor *divisor)
{
    const frl_layer *root = frl_sole_feeder(divisor, FRL_OP_UNARY);
    if (!root || frl_function_of(root) != FRL_FN_SQRT || !frl_may_round(layer->outputs[0]))
        return false;
    frl_edit_include(root);
    return frl_replace(layer, frl_make_unary(FRL_FN_RSQRT, frl_input(root, 0)));
}

/* Half powers stay: they differ from square roots at -0 and -infinity. */
static bool simplify_power(frl_layer *layer, frl_tensor *x, double exponent)
{
    if (exponent == 2)
        return frl_replace(layer, frl_make_unary(FRL_FN_SQUARE, x));
    if (exponent == 3 && frl_may_round(layer->outputs[0]))
        return frl_replace(layer, frl_make_binary(FRL_FN_MUL, frl_make_unary(FRL_FN_SQUARE, x), x));
    return exponent == -1 && frl_replace(layer, frl_make_unary(FRL_FN_RECIPROCAL, x));
}

/* A float32 layer of a tensor and a scalar, which is not clamped and does not broadcast. */
static frl_tensor *scalar_operation(const frl_layer *layer, double *value)
{
    frl_tensor *constant;
    frl_tensor *x = frl_split_operands(layer, &constant);
    bool suits = x && x->type == FRL_FLOAT32 && frl_same_shape(x, layer->outputs[0]) &&
                 !frl_is_clamped(layer) && frl_constant_scalar(constant, value);
    return suits ? x : NULL;
}

bool frl_simplify_arithmetic(frl_layer *layer)
{
    frl_function function = frl_function_of(layer);
    frl_tensor *first = frl_input(layer, 0);
    if (layer->outputs[0]->type != FRL_FLOAT32 || first->type != FRL_FLOAT32)
        return false;
    if (layer->op == FRL_OP_UNARY)
        return function == FRL_FN_RECIPROCAL && replace_with_root(layer, first);
    if (function == FRL_FN_MUL && first == frl_input(layer, 1) && !frl_is_clamped(layer))
        return frl_replace(layer, frl_make_unary(FRL_FN_SQUARE, first));

    double value;
    frl_tensor *x = scalar_operation(layer, &value);
    if (!x || isnan(value))
        return false;
    /* Of two zeros, a clamp keeps the first and the others may keep the second. */
    if (value == 0 && layer->outputs[0]->exactness.at_zero && !frl_may_round(layer->outputs[0]))
        return false;
    switch (function) {
    case FRL_FN_POW:
        return x == first && simplify_power(layer, x, value);
    case FRL_FN_DIV:
        return x != first && value == 1 && replace_with_root(layer, x);
    case FRL_FN_MAX:
        return frl_replace(layer, frl_make_clamp(x, value, INFINITY));
    case FRL_FN_MIN:
        return frl_replace(layer, frl_make_clamp(x, -INFINITY, value));
    default:
        return false;
    }
}

/* Whether the quotient goes, perhaps past a bias or a mask, into a layer that rounds anyway. Any
 * other, such as an output of the model, keeps its last digit. */
static bool is_rounded_again(const frl_tensor *quotient)
{
    const frl_layer *user = frl_sole_user(quotient);
    if (user && user->op == FRL_OP_BINARY && frl_function_of(user) == FRL_FN_ADD)
        user = frl_sole_user(user->outputs[0]);
    return user &&
           (user->op == FRL_OP_SOFTMAX || user->op == FRL_OP_MATMUL || user->op == FRL_OP_CONV);
}

bool frl_divide_by_multiplying(frl_layer *layer)
{
    double value;
    int exponent;
    frl_tensor *x = frl_function_of(layer) == FRL_FN_DIV ? scalar_operation(layer, &value) : NULL;
    if (!x || x != frl_input(layer, 0) || !(fabs(value) >= 0x1p-100 && fabs(value) <= 0x1p100))
        return false;
    const frl_tensor *y = layer->outputs[0];
    bool is_exact = fabs(frexp(value, &exponent)) == 0.5;
    if (!is_exact && !frl_allows_fast_math(layer->graph) &&
        !(frl_may_round(y) && is_rounded_again(y)))
        return false;
    return frl_replace(layer, frl_make_binary_by(FRL_FN_MUL, x, 1 / value));
}
