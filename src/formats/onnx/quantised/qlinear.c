/* Operators that take and give quantised values, each followed by its scale and zero point. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"

/* The scale at that input, and the zero point after it. Without one, the type is `fallback`. */
static onnx_encoding encoding_at(onnx_node *node, size_t input, frl_type fallback, int64_t axis)
{
    frl_tensor *zero = is_absent(node->inputs[input + 1]) ? NULL : node->inputs[input + 1];
    if (!node->inputs[input])
        frl_onnx_reject(node, "input %zu is missing", input);
    return (onnx_encoding){
        .type = zero ? zero->type : fallback,
        .scale = frl_make_unscaled(node->inputs[input]),
        .zero = frl_make_unscaled(zero),
        .axis = axis,
    };
}

/* The encoding of the operand at that input. */
static onnx_encoding encoding_after(onnx_node *node, size_t input, int64_t axis)
{
    frl_tensor *values = node->inputs[input];
    onnx_encoding encoding = encoding_at(node, input + 1, type_of(values), axis);
    if (!values)
        frl_onnx_reject(node, "input %zu is missing", input);
    else if (values->type != encoding.type)
        frl_onnx_reject(node, "input %zu is %s, but its zero point is %s", input,
                        frl_type_name(values->type), frl_type_name(encoding.type));
    return encoding;
}

static frl_tensor *real_input(onnx_node *node, size_t input)
{
    return frl_onnx_dequantise(node, node->inputs[input], encoding_after(node, input, -1));
}

/* The two operands, at inputs 0 and 3, and the output of a quantised layer. */
typedef struct operands {
    frl_tensor *a;
    frl_tensor *b;
    const frl_tensor *output; /* NULL unless all three can be quantised tensors */
} operands;

static operands label_operands(onnx_node *node, int64_t b_axis, size_t output_scale)
{
    frl_tensor **inputs = node->inputs;
    const frl_tensor *a = frl_onnx_label(node, encoding_after(node, 0, -1));
    const frl_tensor *b = frl_onnx_label(node, encoding_after(node, 3, b_axis));
    const frl_tensor *y =
        frl_onnx_label(node, encoding_at(node, output_scale, inputs[0]->type, -1));
    if (!a || !b || !y)
        return (operands){0};
    return (operands){frl_make_bitcast(inputs[0], a), frl_make_bitcast(inputs[3], b), y};
}

static frl_tensor *as_float(frl_tensor *x)
{
    return frl_make_cast(x, FRL_FLOAT32);
}

/* Takes exact sums, in the scale `a_scale * b_scale`, to the output at inputs 6 and 7. */
static frl_tensor *rescale(onnx_node *node, frl_tensor *sums, frl_tensor *a_scale,
                           frl_tensor *b_scale)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *factor = quotient(product(as_float(a_scale), as_float(b_scale)),
                                  as_float(frl_onnx_per_row(inputs[6])));
    return frl_onnx_round_to(product(as_float(sums), factor), inputs[7]->type,
                             frl_onnx_per_row(inputs[7]));
}

frl_tensor *frl_onnx_qlinear_conv(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *bias = frl_make_unscaled(inputs[8]);
    operands quantised = label_operands(node, 0, 6);
    if (quantised.output)
        return frl_end_like(frl_onnx_begin_conv(node, quantised.a, quantised.b, bias, false),
                            quantised.output);

    frl_tensor *sums = frl_onnx_integer_conv(node, (onnx_operand){inputs[0], inputs[2]},
                                             (onnx_operand){inputs[3], inputs[5]});
    if (bias)
        sums = plus(sums, frl_make_along(bias, sums, 1));
    return rescale(node, sums, inputs[1], frl_make_along(inputs[4], sums, 1));
}

frl_tensor *frl_onnx_qlinear_matmul(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    operands quantised = label_operands(node, inputs[3]->is_constant ? inputs[3]->rank - 1 : -1, 6);
    if (quantised.output) {
        frl_layer *layer =
            frl_layer_begin(node->graph, FRL_OP_MATMUL, FRL_TENSORS(quantised.a, quantised.b));
        return frl_end_like(layer, quantised.output);
    }
    frl_tensor *sums = frl_onnx_integer_matmul(node, (onnx_operand){inputs[0], inputs[2]},
                                               (onnx_operand){inputs[3], inputs[5]});
    return rescale(node, sums, frl_onnx_per_row(inputs[1]), inputs[4]);
}

static frl_tensor *transposed_if(onnx_node *node, const char *flag, frl_tensor *x)
{
    x = frl_make_unscaled(x);
    return frl_onnx_int(node, flag, 0) ? frl_make_transpose(x, FRL_INTS(1, 0)) : x;
}

frl_tensor *frl_onnx_qgemm(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *bias = frl_make_unscaled(inputs[6]);
    float alpha = frl_onnx_float(node, "alpha", 1);
    if (alpha == 1 && inputs[7] && (!bias || frl_onnx_is_gemm_bias(node, inputs[3], bias))) {
        operands quantised = label_operands(node, !frl_onnx_int(node, "transB", 0), 7);
        if (quantised.output)
            return frl_end_like(frl_onnx_begin_gemm(node, quantised.a, quantised.b, bias),
                                quantised.output);
    }

    onnx_operand a = {transposed_if(node, "transA", inputs[0]), inputs[2]};
    onnx_operand b = {transposed_if(node, "transB", inputs[3]), inputs[5]};
    frl_tensor *sums = frl_onnx_integer_matmul(node, a, b);
    frl_tensor *scale = product(scaled(inputs[1], alpha), inputs[4]);
    frl_tensor *y = product(as_float(plus_any(sums, bias)), scale);
    return inputs[7] ? frl_onnx_quantise(node, y, encoding_at(node, 7, inputs[0]->type, -1)) : y;
}

frl_tensor *frl_onnx_qlinear_binary(onnx_node *node)
{
    frl_function function = (frl_function)node->variant;
    operands quantised = label_operands(node, -1, 6);
    if (!quantised.output) {
        frl_tensor *y = frl_make_binary(function, real_input(node, 0), real_input(node, 3));
        return frl_onnx_quantise(node, y, encoding_at(node, 6, node->inputs[0]->type, -1));
    }
    frl_layer *layer =
        frl_layer_begin(node->graph, FRL_OP_BINARY, FRL_TENSORS(quantised.a, quantised.b));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    return frl_end_like(layer, quantised.output);
}

/* ---- Those that go through floats ---- */

static frl_tensor *through_floats(onnx_node *node, onnx_lowering *lower)
{
    onnx_encoding output = encoding_at(node, 3, node->inputs[0]->type, -1);
    node->inputs[0] = real_input(node, 0);
    return node->inputs[0] ? frl_onnx_quantise(node, lower(node), output) : NULL;
}

frl_tensor *frl_onnx_qlinear_unary(onnx_node *node)
{
    return through_floats(node,
                          node->variant == FRL_FN_LEAKY_RELU ? frl_onnx_leaky : frl_onnx_unary);
}

frl_tensor *frl_onnx_qlinear_softmax(onnx_node *node)
{
    /* The axis defaults to the last, whichever opset's meaning it has. */
    int64_t opset = frl_onnx_size(node, "opset", 0, 1);
    node->opset = frl_onnx_has(node, "axis") ? opset : 13;
    return through_floats(node, frl_onnx_softmax);
}

/* The variant tells whether it is global. */
frl_tensor *frl_onnx_qlinear_pool(onnx_node *node)
{
    if (frl_onnx_int(node, "channels_last", 0))
        return frl_onnx_refuse(node, "'channels_last' is not implemented");
    onnx_lowering *lower = node->variant ? frl_onnx_global_pool : frl_onnx_pool;
    node->variant = FRL_FN_MEAN;
    return through_floats(node, lower);
}

frl_tensor *frl_onnx_qlinear_concat(onnx_node *node)
{
    if (node->input_count % 3 != 2)
        return frl_onnx_reject(node, "each of its tensors needs a scale and a zero point");
    onnx_encoding output = encoding_at(node, 0, node->inputs[2]->type, -1);
    size_t count = node->input_count / 3;
    for (size_t i = 0; i < count; i++)
        node->inputs[i] = real_input(node, 2 + 3 * i);
    frl_onnx_require(node, "axis");
    frl_tensor *y = frl_make_concat(frl_onnx_int(node, "axis", 0), count, node->inputs);
    return frl_onnx_quantise(node, y, output);
}

frl_tensor *frl_onnx_qlinear_where(onnx_node *node)
{
    frl_tensor *y = frl_make_select(node->inputs[0], real_input(node, 1), real_input(node, 4));
    return frl_onnx_quantise(node, y, encoding_at(node, 7, node->inputs[1]->type, -1));
}
