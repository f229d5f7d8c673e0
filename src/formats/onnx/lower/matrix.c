/* Matrix products of plain numbers. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_matmul(onnx_node *node)
{
    return frl_make_matmul(node->inputs[0], node->inputs[1], false);
}

frl_layer *frl_onnx_begin_gemm(onnx_node *node, frl_tensor *a, frl_tensor *b, frl_tensor *bias)
{
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_MATMUL, FRL_TENSORS(a, b, bias));
    frl_onnx_pass_flag(node, "transA", false, layer, FRL_ATTR_TRANSPOSE_A);
    frl_onnx_pass_flag(node, "transB", false, layer, FRL_ATTR_TRANSPOSE_B);
    return layer;
}

bool frl_onnx_is_gemm_bias(onnx_node *node, const frl_tensor *b, const frl_tensor *c)
{
    return is_constant(b) && is_constant(c) && b->rank == 2 && c->rank == 1 &&
           c->dims[0] == b->dims[!frl_onnx_int(node, "transB", 0)];
}

frl_tensor *frl_onnx_gemm(onnx_node *node)
{
    frl_tensor *a = node->inputs[0];
    frl_tensor *b = node->inputs[1];
    float alpha = frl_onnx_float(node, "alpha", 1);
    float beta = frl_onnx_float(node, "beta", 1);
    frl_tensor *c = beta == 0 || is_absent(node->inputs[2]) ? NULL : node->inputs[2];
    if (node->opset < 7)
        frl_onnx_has(node, "broadcast");
    if (!frl_type_is_float(a->type) && (alpha != 1 || (c && beta != 1)))
        return frl_onnx_refuse(node, "alpha and beta are implemented only for floats");

    if (alpha == 1 && frl_onnx_is_gemm_bias(node, b, c))
        return frl_layer_end(frl_onnx_begin_gemm(node, a, b, scaled(c, beta)));
    frl_tensor *y = scaled(frl_layer_end(frl_onnx_begin_gemm(node, a, b, NULL)), alpha);
    return c ? plus(y, scaled(c, beta)) : y;
}

/* Each row, times each of the matrices that its indices choose. */
frl_tensor *frl_onnx_grouped_matmul(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *rows = frl_make_with(FRL_OP_UNSQUEEZE, inputs[0], FRL_ATTR_AXES, FRL_INTS(1, 2));
    frl_tensor *matrices = frl_make_gather(inputs[1], inputs[2], 0);
    frl_tensor *y = squeeze(frl_make_matmul(rows, matrices, frl_onnx_int(node, "transB", 0)), 2);
    return inputs[3] ? plus(y, frl_make_gather(inputs[3], inputs[2], 0)) : y;
}

frl_tensor *frl_onnx_einsum(onnx_node *node)
{
    frl_onnx_require(node, "equation");
    frl_proto attribute = frl_onnx_attribute(node, "equation", ONNX_KIND_STRING);
    frl_proto equation = frl_proto_get(attribute, ONNX_ATTRIBUTE_STRING);
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_EINSUM, node->input_count, node->inputs);
    frl_layer_set_bytes(layer, FRL_ATTR_NAME, equation.size,
                        equation.size ? (const void *)equation.bytes : "");
    return frl_layer_end(layer);
}
