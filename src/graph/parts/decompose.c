/* Compound layers in terms of simpler ones, for a backend that refuses them whole. */
#include <math.h>

#include "graph/constant.h"
#include "graph/exactness.h"
#include "graph/rules/operands.h"

static frl_tensor *times(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_MUL, a, b);
}

static frl_tensor *linear(frl_tensor *x, double slope, double offset)
{
    if (slope != 1)
        x = frl_make_binary_by(FRL_FN_MUL, x, slope);
    return offset != 0 ? frl_make_binary_by(FRL_FN_ADD, x, offset) : x;
}

static frl_tensor *negative_part(frl_tensor *x)
{
    return frl_make_clamp(x, -INFINITY, 0);
}

static frl_tensor *plus_positive_part(frl_tensor *rest, frl_tensor *x)
{
    return frl_make_binary(FRL_FN_ADD, frl_make_clamp(x, 0, INFINITY), rest);
}

/* max(x, 0) + log(1 + exp(-|x|)), which cannot overflow. What adding 1 rounds away is added to the
 * logarithm instead: far below zero it is the whole result. */
static frl_tensor *softplus(frl_tensor *x)
{
    frl_tensor *decay = frl_make_unary(FRL_FN_EXP, linear(frl_make_unary(FRL_FN_ABS, x), -1, 0));
    frl_tensor *sum = linear(decay, 1, 1);
    frl_tensor *lost = frl_make_binary(FRL_FN_SUB, decay, linear(sum, 1, -1));
    return plus_positive_part(frl_make_binary(FRL_FN_ADD, frl_make_unary(FRL_FN_LOG, sum), lost),
                              x);
}

static frl_tensor *unary_parts(frl_function function, frl_tensor *x, double alpha, double beta)
{
    const double slope = 1.5957691216057308; /* 2 * sqrt(2 / pi) */
    switch (function) {
    case FRL_FN_SQUARE:
        return times(x, x);
    case FRL_FN_NEG:
        return linear(x, -1, 0);
    case FRL_FN_LINEAR:
        return linear(x, alpha, beta);
    case FRL_FN_SOFTPLUS:
        return softplus(x);
    case FRL_FN_SILU:
        return times(x, frl_make_unary(FRL_FN_SIGMOID, x));
    case FRL_FN_GELU:
        return times(x, linear(frl_make_unary(FRL_FN_ERF, linear(x, M_SQRT1_2, 0)), 0.5, 0.5));
    case FRL_FN_GELU_TANH:
        return times(x, frl_make_unary(FRL_FN_SIGMOID,
                                       times(x, linear(times(x, x), 0.044715 * slope, slope))));
    case FRL_FN_HARD_SWISH:
        return times(x, linear(frl_make_clamp(linear(x, 1, 3), 0, 6), 1.0 / 6, 0));
    case FRL_FN_HARD_SIGMOID:
        return frl_make_clamp(linear(x, alpha, beta), 0, 1);
    case FRL_FN_LEAKY_RELU:
        return plus_positive_part(linear(negative_part(x), alpha, 0), x);
    case FRL_FN_ELU:
        return plus_positive_part(linear(frl_make_expm1(negative_part(x)), alpha, 0), x);
    default:
        return NULL;
    }
}

bool frl_unary_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    return frl_type_is_float(x->type) &&
           frl_expand_to(results, unary_parts(frl_function_of(layer), x,
                                              frl_layer_float(layer, FRL_ATTR_ALPHA),
                                              frl_layer_float(layer, FRL_ATTR_BETA)));
}

/* An infinite slope times the zero of a positive value would be NaN. */
static frl_tensor *prelu(frl_tensor *x, frl_tensor *slopes)
{
    const void *values = frl_constant_values(slopes);
    bool are_finite = values || !frl_type_is_float(slopes->type);
    for (size_t i = 0; values && i < frl_tensor_count(slopes); i++)
        are_finite &= isfinite(frl_load_float(values, slopes->type, i)) != 0;
    if (are_finite)
        return plus_positive_part(times(negative_part(x), slopes), x);
    return frl_make_select(frl_make_binary_by(FRL_FN_LESS, x, 0), times(x, slopes), x);
}

bool frl_binary_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *a = frl_input(layer, 0);
    frl_tensor *b = frl_input(layer, 1);
    frl_tensor *result = NULL;
    if (frl_function_of(layer) == FRL_FN_PRELU) {
        result = prelu(a, b);
    } else if (frl_function_of(layer) == FRL_FN_SQUARED_DIFFERENCE) {
        frl_tensor *difference = frl_make_binary(FRL_FN_SUB, a, b);
        result = times(difference, difference);
    }
    if (frl_layer_has(layer, FRL_ATTR_MIN) || frl_layer_has(layer, FRL_ATTR_MAX))
        result = frl_make_clamp(result, frl_layer_float(layer, FRL_ATTR_MIN),
                                frl_layer_float(layer, FRL_ATTR_MAX));
    return frl_expand_to(results, result);
}

static frl_tensor *reduce(frl_function function, frl_tensor *x, frl_list axes)
{
    return frl_make_reduce(function, x, axes.count, axes.values, true);
}

bool frl_softmax_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    if (!frl_type_is_float(x->type))
        return false;
    frl_list axis = frl_list_of(layer, FRL_ATTR_AXIS);
    /* Scaling comes second, when it can only overflow downwards. */
    double beta = frl_layer_float(layer, FRL_ATTR_BETA);
    x = frl_make_binary(FRL_FN_SUB, x, reduce(beta < 0 ? FRL_FN_MIN : FRL_FN_MAX, x, axis));
    x = linear(x, beta, 0);
    frl_tensor *powers = frl_make_unary(FRL_FN_EXP, x);
    frl_tensor *sum = reduce(FRL_FN_ADD, powers, axis);
    if (frl_layer_int(layer, FRL_ATTR_LOGARITHM))
        return frl_expand_to(results,
                             frl_make_binary(FRL_FN_SUB, x, frl_make_unary(FRL_FN_LOG, sum)));
    return frl_expand_to(results, frl_make_binary(FRL_FN_DIV, powers, sum));
}

bool frl_normalise_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_list axes = frl_list_of(layer, FRL_ATTR_AXES);
    double epsilon = frl_layer_float(layer, FRL_ATTR_EPSILON);
    if (frl_function_of(layer) == FRL_FN_STANDARDISE)
        x = frl_make_binary(FRL_FN_SUB, x, reduce(FRL_FN_MEAN, x, axes));
    frl_tensor *squares = times(x, x);
    frl_tensor *spread = frl_function_of(layer) == FRL_FN_L2
                             ? frl_make_clamp(reduce(FRL_FN_ADD, squares, axes), epsilon, INFINITY)
                             : linear(reduce(FRL_FN_MEAN, squares, axes), 1, epsilon);
    x = frl_may_round(layer->outputs[0])
            ? times(x, frl_make_unary(FRL_FN_RSQRT, spread))
            : frl_make_binary(FRL_FN_DIV, x, frl_make_unary(FRL_FN_SQRT, spread));
    if (frl_input(layer, 1))
        x = times(x, frl_input(layer, 1));
    if (frl_input(layer, 2))
        x = frl_make_binary(FRL_FN_ADD, x, frl_input(layer, 2));
    return frl_expand_to(results, x);
}
