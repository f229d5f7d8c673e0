/* Exact integer products, and the dynamic quantisation that rests on them. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"

static bool is_single(const frl_tensor *x)
{
    return is_constant(x) && frl_tensor_count(x) == 1;
}

/* The values with their zero points as their quantisation, or NULL if those are not constants. */
static frl_tensor *labelled(onnx_node *node, onnx_operand operand, int64_t axis)
{
    if (is_absent(operand.zero))
        return frl_make_unscaled(operand.values);
    onnx_encoding encoding = {.type = type_of(operand.values), .zero = operand.zero, .axis = axis};
    const frl_tensor *label = frl_onnx_label(node, encoding);
    return label ? frl_make_bitcast(operand.values, label) : NULL;
}

static frl_tensor *widened(frl_tensor *x)
{
    return frl_make_cast(frl_make_unscaled(x), FRL_INT32);
}

/* `zero` may be NULL. */
static frl_tensor *centred(frl_tensor *x, frl_tensor *zero)
{
    return zero ? minus(widened(x), widened(zero)) : widened(x);
}

static frl_tensor *end_exact(frl_layer *layer)
{
    frl_tensor_set_type(frl_layer_result(layer, 0), FRL_INT32);
    return frl_layer_end(layer);
}

static frl_tensor *exact_matmul(onnx_node *node, frl_tensor *a, frl_tensor *b)
{
    return end_exact(frl_layer_begin(node->graph, FRL_OP_MATMUL, FRL_TENSORS(a, b)));
}

frl_tensor *frl_onnx_per_row(frl_tensor *values)
{
    if (is_absent(values))
        return NULL;
    if (is_single(values))
        return as_scalar(values);
    frl_tensor *shape = frl_make_shape(values);
    frl_tensor *is_list = frl_make_binary_by(FRL_FN_EQUAL, frl_make_shape(shape), 1);
    return reshape_to(values, JOIN(shape, filled(FRL_INT64, 1, cast_like(is_list, shape))));
}

frl_tensor *frl_onnx_integer_matmul(onnx_node *node, onnx_operand a, onnx_operand b)
{
    bool is_matrix = is_constant(b.values) && b.values->rank == 2;
    frl_tensor *left = labelled(node, a, -1);
    frl_tensor *right = labelled(node, b, is_matrix ? 1 : -1);
    frl_tensor *right_zero = is_absent(b.zero) ? NULL : b.zero;
    if (left && right)
        return exact_matmul(node, left, right);
    if (left || !right || !is_matrix)
        return exact_matmul(node, centred(a.values, frl_onnx_per_row(a.zero)),
                            centred(b.values, right_zero));

    /* A zero point that is known only at run time takes its share out of each column afterwards. */
    frl_tensor *sums = exact_matmul(node, filled(FRL_UINT8, 1, dimension(right, 0)), right);
    frl_tensor *share = product(widened(frl_onnx_per_row(a.zero)), sums);
    return minus(exact_matmul(node, frl_make_unscaled(a.values), right), share);
}

/* Pads the spatial axes with the zero point, so that every tap of the filter meets it alike. */
static frl_tensor *pad_with_zero_point(onnx_operand x, frl_tensor *pads)
{
    frl_tensor *values = frl_make_unscaled(x.values);
    if (!pads)
        return values;
    frl_tensor *axes = frl_make_slice(axes_of(values), 0, 2, TO_THE_END);
    frl_layer *pad =
        frl_layer_begin(pads->graph, FRL_OP_PAD, FRL_TENSORS(values, as_scalar(x.zero)));
    frl_layer_bind(pad, FRL_ATTR_AXES, axes);
    frl_layer_bind(pad, FRL_ATTR_PADS, pads);
    return frl_layer_end(pad);
}

frl_tensor *frl_onnx_integer_conv(onnx_node *node, onnx_operand x, onnx_operand filter)
{
    frl_tensor *left = labelled(node, x, -1);
    frl_tensor *right = labelled(node, filter, 0);
    if (left && right)
        return end_exact(frl_onnx_begin_conv(node, left, right, NULL, false));

    frl_tensor *weights =
        centred(filter.values,
                is_absent(filter.zero) ? NULL : frl_make_along(filter.zero, filter.values, 0));
    bool automatic;
    frl_tensor *pads = frl_onnx_explicit_pads(node, &automatic);
    if (left || !right || automatic) {
        frl_tensor *values = centred(x.values, is_absent(x.zero) ? NULL : as_scalar(x.zero));
        return end_exact(frl_onnx_begin_conv(node, values, weights, NULL, false));
    }
    frl_tensor *padded = pad_with_zero_point(x, pads);
    frl_tensor *y = end_exact(frl_onnx_begin_conv(node, padded, right, NULL, true));
    frl_tensor *sums = frl_make_reduce(FRL_FN_ADD, flatten(weights, 1), FRL_INTS(1), false);
    return minus(y, frl_make_along(product(sums, widened(as_scalar(x.zero))), y, 1));
}

frl_tensor *frl_onnx_conv_integer(onnx_node *node)
{
    const onnx_operand x = {node->inputs[0], node->inputs[2]};
    const onnx_operand filter = {node->inputs[1], node->inputs[3]};
    return frl_onnx_note_sums(node, frl_onnx_integer_conv(node, x, filter), x, filter, true);
}

static frl_tensor *noted_matmul(onnx_node *node, onnx_operand a, onnx_operand b)
{
    return frl_onnx_note_sums(node, frl_onnx_integer_matmul(node, a, b), a, b, false);
}

frl_tensor *frl_onnx_matmul_integer(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    return noted_matmul(node, (onnx_operand){inputs[0], inputs[2]},
                        (onnx_operand){inputs[1], inputs[3]});
}

frl_tensor *frl_onnx_sums_to_float(frl_tensor *sums, frl_tensor *a_scale, frl_tensor *b_scale,
                                   frl_tensor *bias)
{
    frl_tensor *scale =
        product(frl_make_cast(a_scale, FRL_FLOAT32), frl_make_cast(b_scale, FRL_FLOAT32));
    frl_tensor *y = cast_like(product(frl_make_cast(sums, FRL_FLOAT32), scale), a_scale);
    return plus_any(y, bias);
}

static frl_tensor *matmul_to_float(onnx_node *node, frl_tensor *sums, frl_tensor *a_scale,
                                   frl_tensor *b_scale, frl_tensor *bias)
{
    frl_tensor *y = frl_onnx_dynamic_product(node, sums, a_scale, b_scale);
    return y ? plus_any(y, bias) : frl_onnx_sums_to_float(sums, a_scale, b_scale, bias);
}

frl_tensor *frl_onnx_matmul_integer_to_float(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *sums = noted_matmul(node, (onnx_operand){inputs[0], inputs[4]},
                                    (onnx_operand){inputs[1], inputs[5]});
    return matmul_to_float(node, sums, inputs[2], inputs[3], inputs[6]);
}

frl_tensor *frl_onnx_dynamic_matmul(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *encoding[3];
    onnx_node quantiser = *node;
    quantiser.outputs = encoding;
    frl_tensor *a = frl_onnx_dynamic_quantise(&quantiser);
    frl_tensor *sums =
        noted_matmul(node, (onnx_operand){a, encoding[2]}, (onnx_operand){inputs[1], inputs[3]});
    return matmul_to_float(node, sums, encoding[1], inputs[2], inputs[4]);
}
