/* Arithmetic, activations and conversions. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/narrow.h"
#include "formats/onnx/operators.h"
#include "graph/constant.h"

frl_tensor *frl_onnx_unary(onnx_node *node)
{
    return frl_make_unary((frl_function)node->variant, node->inputs[0]);
}

frl_tensor *frl_onnx_binary(onnx_node *node)
{
    frl_tensor *b = node->inputs[1];
    if (node->opset < 7 && frl_onnx_int(node, "broadcast", 0) && frl_onnx_has(node, "axis")) {
        /* The axes of b then match those of a from `axis` on. */
        frl_tensor *rest = dimensions(node->inputs[0], frl_onnx_axis(node, "axis", 0), TO_THE_END);
        frl_tensor *shape = frl_make_shape(b);
        b = reshape_to(b,
                       JOIN(shape, ones_for(frl_make_cut(rest, 0, frl_make_shape(shape), NULL))));
    }
    /* Before broadcasting came, a list of slopes ran along the channels. */
    if (node->opset < 7 && node->variant == FRL_FN_PRELU && is_constant(b) && b->rank == 1)
        b = frl_make_along(b, node->inputs[0], 1);
    return frl_make_binary((frl_function)node->variant, node->inputs[0], b);
}

frl_tensor *frl_onnx_variadic(onnx_node *node)
{
    frl_tensor *result = node->inputs[0];
    for (size_t i = 1; i < node->input_count; i++) {
        if (!node->inputs[i])
            return frl_onnx_reject(node, "input %zu is missing", i);
        result = frl_make_binary((frl_function)node->variant, result, node->inputs[i]);
    }
    return result;
}

frl_tensor *frl_onnx_mean(onnx_node *node)
{
    return frl_make_binary_by(FRL_FN_DIV, frl_onnx_variadic(node), (double)node->input_count);
}

frl_tensor *frl_onnx_mod(onnx_node *node)
{
    node->variant = frl_onnx_int(node, "fmod", 0) ? FRL_FN_REMAINDER : FRL_FN_MOD;
    return frl_onnx_binary(node);
}

frl_tensor *frl_onnx_bit_shift(onnx_node *node)
{
    static const onnx_choice directions[] = {
        {"LEFT", FRL_FN_SHIFT_LEFT}, {"RIGHT", FRL_FN_SHIFT_RIGHT}, {0}};
    frl_onnx_require(node, "direction");
    node->variant = frl_onnx_choose(node, "direction", directions);
    return frl_onnx_binary(node);
}

frl_tensor *frl_onnx_pow(onnx_node *node)
{
    frl_tensor *base = node->inputs[0];
    frl_type type = base->type;
    if (!frl_type_is_float(type) && frl_type_is_float(node->inputs[1]->type))
        type = FRL_FLOAT64;
    node->inputs[0] = frl_make_cast(base, type);
    node->inputs[1] = frl_make_cast(node->inputs[1], type);
    node->variant = FRL_FN_POW;
    return cast_like(frl_onnx_binary(node), base);
}

frl_tensor *frl_onnx_where(onnx_node *node)
{
    return frl_make_select(node->inputs[0], node->inputs[1], node->inputs[2]);
}

frl_tensor *frl_onnx_is_inf(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    bool negative = frl_onnx_int(node, "detect_negative", 1);
    bool positive = frl_onnx_int(node, "detect_positive", 1);
    if (!negative && !positive)
        return filled(FRL_BOOL, 0, frl_make_shape(x));
    if (negative && positive)
        x = frl_make_unary(FRL_FN_ABS, x);
    return frl_make_binary_by(FRL_FN_EQUAL, x, positive ? INFINITY : -INFINITY);
}

frl_tensor *frl_onnx_expm1(onnx_node *node)
{
    return frl_make_expm1(node->inputs[0]);
}

/* This keeps its digits near 0, as the inverse of tanh does. */
frl_tensor *frl_onnx_log1p(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    return frl_make_select(frl_make_binary_by(FRL_FN_LESS, frl_make_unary(FRL_FN_ABS, x), 0.5),
                           scaled(frl_make_unary(FRL_FN_ATANH, quotient(x, shifted(x, 2))), 2),
                           frl_make_unary(FRL_FN_LOG, shifted(x, 1)));
}

/* ---- Activations ---- */

static frl_layer *begin_activation(frl_function function, frl_tensor *x, double alpha)
{
    frl_layer *layer = frl_begin_on(FRL_OP_UNARY, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, alpha);
    return layer;
}

frl_tensor *frl_onnx_relu(onnx_node *node)
{
    return frl_make_clamp(node->inputs[0], 0, INFINITY);
}

/* Whether the bound is absent, or is a constant that a double holds exactly. */
static bool read_bound(frl_tensor *bound, double *value)
{
    return is_absent(bound) || (frl_constant_scalar(bound, value) && !isnan(*value) &&
                                (frl_type_is_float(bound->type) || fabs(*value) < 0x1p53));
}

frl_tensor *frl_onnx_clip(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    double min = frl_onnx_float(node, "min", -INFINITY);
    double max = frl_onnx_float(node, "max", INFINITY);
    if (read_bound(node->inputs[1], &min) && read_bound(node->inputs[2], &max))
        return frl_make_clamp(x, fmin(min, max), max);
    if (!is_absent(node->inputs[1]))
        x = frl_make_binary(FRL_FN_MAX, x, as_scalar(node->inputs[1]));
    if (!is_absent(node->inputs[2]))
        x = frl_make_binary(FRL_FN_MIN, x, as_scalar(node->inputs[2]));
    return x;
}

frl_tensor *frl_onnx_leaky(onnx_node *node)
{
    float alpha = frl_onnx_float(node, "alpha", node->variant == FRL_FN_ELU ? 1 : 0.01F);
    return frl_layer_end(begin_activation((frl_function)node->variant, node->inputs[0], alpha));
}

frl_tensor *frl_onnx_selu(onnx_node *node)
{
    float alpha = frl_onnx_float(node, "alpha", 1.67326319F);
    frl_tensor *elu = frl_layer_end(begin_activation(FRL_FN_ELU, node->inputs[0], alpha));
    return scaled(elu, frl_onnx_float(node, "gamma", 1.05070102F));
}

frl_tensor *frl_onnx_celu(onnx_node *node)
{
    float alpha = frl_onnx_float(node, "alpha", 1);
    frl_tensor *x = node->inputs[0];
    if (alpha == 1)
        return frl_layer_end(begin_activation(FRL_FN_ELU, x, 1));
    frl_tensor *curve = frl_make_expm1(frl_make_binary_by(FRL_FN_DIV, x, alpha));
    return frl_make_select(frl_make_binary_by(FRL_FN_GREATER, x, 0), x, scaled(curve, alpha));
}

frl_tensor *frl_onnx_hard_sigmoid(onnx_node *node)
{
    float alpha = frl_onnx_float(node, "alpha", 0.2F);
    frl_layer *layer = begin_activation(FRL_FN_HARD_SIGMOID, node->inputs[0], alpha);
    frl_layer_set_float(layer, FRL_ATTR_BETA, frl_onnx_float(node, "beta", 0.5F));
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_gelu(onnx_node *node)
{
    static const onnx_choice forms[] = {{"none", FRL_FN_GELU}, {"tanh", FRL_FN_GELU_TANH}, {0}};
    node->variant = frl_onnx_choose(node, "approximate", forms);
    return frl_onnx_unary(node);
}

frl_tensor *frl_onnx_geglu(onnx_node *node)
{
    frl_tensor *value = node->inputs[1];
    return product(frl_onnx_gelu(node), value);
}

/* The variant tells whether it stands in for a GELU. */
frl_tensor *frl_onnx_swish(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    float alpha = frl_onnx_float(node, "alpha", node->variant ? 1.702F : 1);
    if (alpha == 1)
        return frl_make_unary(FRL_FN_SILU, x);
    return product(x, frl_make_unary(FRL_FN_SIGMOID, scaled(x, alpha)));
}

frl_tensor *frl_onnx_swiglu(onnx_node *node)
{
    return product(frl_onnx_swish(node), node->inputs[1]);
}

frl_tensor *frl_onnx_mish(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    return product(x, frl_make_unary(FRL_FN_TANH, frl_make_unary(FRL_FN_SOFTPLUS, x)));
}

frl_tensor *frl_onnx_softsign(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    return quotient(x, shifted(frl_make_unary(FRL_FN_ABS, x), 1));
}

frl_tensor *frl_onnx_thresholded_relu(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *above = frl_make_binary_by(FRL_FN_GREATER, x, frl_onnx_float(node, "alpha", 1));
    return frl_make_select(above, x, scalar_like(x, 0));
}

frl_tensor *frl_onnx_shrink(onnx_node *node)
{
    frl_tensor *input = node->inputs[0];
    frl_tensor *x = frl_type_is_float(input->type) ? input : frl_make_cast(input, FRL_FLOAT64);
    float limit = frl_onnx_float(node, "lambd", 0.5F);
    float bias = frl_onnx_float(node, "bias", 0);
    frl_tensor *y = frl_make_select(frl_make_binary_by(FRL_FN_GREATER, x, limit), shifted(x, -bias),
                                    scalar_like(x, 0));
    y = frl_make_select(frl_make_binary_by(FRL_FN_LESS, x, -limit), shifted(x, bias), y);
    return cast_like(y, input);
}

/* ---- Conversions ---- */

/* To the attribute's type, or else to that of `like`. */
static frl_tensor *convert(onnx_node *node, const frl_tensor *like)
{
    frl_tensor *x = node->inputs[0];
    const onnx_narrow *narrow = frl_onnx_narrow_target(node, "to", like);
    frl_onnx_has(node, "saturate");
    frl_onnx_has(node, "round_mode");
    if (narrow)
        return frl_onnx_cast_narrow(node, x, narrow);
    const frl_type type = like ? like->type : frl_onnx_type(node, "to", FRL_TYPE_UNKNOWN);
    /* The result must not share the note of a narrow type. */
    if (type == x->type && frl_onnx_note(node->scope, x).narrow)
        return frl_layer_end(frl_begin_on(FRL_OP_COPY, x));
    return type ? frl_make_cast(x, type) : NULL;
}

frl_tensor *frl_onnx_cast(onnx_node *node)
{
    frl_onnx_require(node, "to");
    return convert(node, NULL);
}

frl_tensor *frl_onnx_cast_like(onnx_node *node)
{
    return convert(node, node->inputs[1]);
}

frl_tensor *frl_onnx_bit_cast(onnx_node *node)
{
    frl_onnx_require(node, "to");
    frl_type type = frl_onnx_type(node, "to", FRL_TYPE_UNKNOWN);
    frl_tensor *like = frl_tensor_new(node->graph, type == FRL_BOOL ? FRL_UINT8 : type);
    return frl_make_cast(frl_make_bitcast(node->inputs[0], like), type);
}
