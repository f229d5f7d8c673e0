/* What ONNX Runtime's optimiser fuses around a transformer's attention. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"
#include "graph/constant.h"

frl_tensor *frl_onnx_biased_gelu(onnx_node *node)
{
    return frl_make_unary((frl_function)node->variant, plus_any(node->inputs[0], node->inputs[1]));
}

frl_tensor *frl_onnx_fused_matmul(onnx_node *node)
{
    if (frl_onnx_int(node, "transBatchA", 0) || frl_onnx_int(node, "transBatchB", 0))
        return frl_onnx_refuse(node, "transposed batches are not implemented");
    return frl_onnx_gemm(node);
}

/* ---- Normalisation ---- */

static frl_tensor *normalise_rows(onnx_node *node, frl_tensor *x, frl_tensor *scale,
                                  frl_tensor *bias)
{
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_NORMALISE, FRL_TENSORS(x, scale, bias));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, node->variant);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, -1);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, frl_onnx_float(node, "epsilon", 1e-12F));
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_skip_norm(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    bool has_beta = node->variant == FRL_FN_STANDARDISE;
    frl_tensor *sum = node->outputs[3] = plus(plus_any(inputs[0], inputs[3 + has_beta]), inputs[1]);
    return normalise_rows(node, sum, inputs[2], has_beta ? inputs[3] : NULL);
}

enum {
    TOKENS,
    SEGMENTS,
    TOKEN_TABLE,
    POSITION_TABLE,
    SEGMENT_TABLE,
    GAMMA,
    BETA,
    EMBEDDING_MASK,
    POSITIONS,
    /* The quantised operator has these in place of the positions, one for each of five weights. */
    SCALES = POSITIONS,
    ZERO_POINTS = SCALES + 5,
    QUANTISED_INPUTS = ZERO_POINTS + 5,
};

/* Those rows of one of the five weights, or all of it, as real numbers. */
static frl_tensor *look_up(onnx_node *node, size_t input, frl_tensor *rows)
{
    frl_tensor *weights = node->inputs[input];
    if (!weights)
        return frl_onnx_reject(node, "input %zu is missing", input);
    frl_tensor *found = rows ? frl_make_gather(weights, rows, 0) : weights;
    if (node->input_count < QUANTISED_INPUTS)
        return found;
    onnx_encoding encoding = {weights->type, node->inputs[SCALES + input - TOKEN_TABLE],
                              node->inputs[ZERO_POINTS + input - TOKEN_TABLE], -1};
    return encoding.scale ? frl_onnx_dequantise(node, found, encoding)
                          : frl_onnx_reject(node, "input %zu has no scale", input);
}

frl_tensor *frl_onnx_embed_norm(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *tokens = inputs[TOKENS];
    frl_tensor *positions = node->input_count < QUANTISED_INPUTS ? inputs[POSITIONS] : NULL;
    frl_tensor *sum =
        plus(look_up(node, TOKEN_TABLE, tokens),
             look_up(node, POSITION_TABLE, positions ? positions : iota(dimension(tokens, 1))));
    if (inputs[SEGMENTS])
        sum = plus(sum, look_up(node, SEGMENT_TABLE, inputs[SEGMENTS]));
    node->outputs[2] = sum;

    /* This only says whether the next output is there. */
    frl_onnx_has(node, "mask_index_type");
    frl_tensor *mask = inputs[EMBEDDING_MASK] ? inputs[EMBEDDING_MASK] : scaled(tokens, 0);
    frl_tensor *shown = frl_make_cast(frl_make_binary_by(FRL_FN_EQUAL, mask, 1), FRL_INT32);
    node->outputs[1] = frl_make_reduce(FRL_FN_ADD, shown, FRL_INTS(1), false);
    return normalise_rows(node, sum, look_up(node, GAMMA, NULL), look_up(node, BETA, NULL));
}

frl_tensor *frl_onnx_quantised_embed_norm(onnx_node *node)
{
    if (node->input_count < QUANTISED_INPUTS)
        return frl_onnx_reject(node, "input %zu is missing", node->input_count);
    return frl_onnx_embed_norm(node);
}

/* ---- What ONNX Runtime saves after its own optimisations ---- */

/* The attribute names an operator, with `alpha` and `beta` as its parameters. */
static frl_tensor *activated(onnx_node *node, frl_tensor *x, double alpha, double beta)
{
    enum {
        RELU = -1,
        CLIP = -2
    };
    static const onnx_choice activations[] = {{"", 0},
                                              {"Relu", RELU},
                                              {"Clip", CLIP},
                                              {"Tanh", FRL_FN_TANH},
                                              {"Sigmoid", FRL_FN_SIGMOID},
                                              {"Softplus", FRL_FN_SOFTPLUS},
                                              {"HardSwish", FRL_FN_HARD_SWISH},
                                              {"HardSigmoid", FRL_FN_HARD_SIGMOID},
                                              {"LeakyRelu", FRL_FN_LEAKY_RELU},
                                              {"Elu", FRL_FN_ELU},
                                              {0}};
    const int function = frl_onnx_choose(node, "activation", activations);
    if (function == RELU || function == CLIP)
        return function == RELU ? frl_make_clamp(x, 0, INFINITY) : frl_make_clamp(x, alpha, beta);
    if (!function)
        return x;
    frl_layer *layer = frl_begin_on(FRL_OP_UNARY, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (function == FRL_FN_HARD_SIGMOID || function == FRL_FN_LEAKY_RELU || function == FRL_FN_ELU)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, alpha);
    if (function == FRL_FN_HARD_SIGMOID)
        frl_layer_set_float(layer, FRL_ATTR_BETA, beta);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_fused_conv(onnx_node *node)
{
    frl_tensor *given = frl_onnx_float_list(node, "activation_params");
    const float *values = given ? frl_constant_values(given) : NULL;
    const size_t count = values ? frl_tensor_count(given) : 0;
    return activated(node, plus_any(frl_onnx_conv(node), node->inputs[3]),
                     count > 0 ? values[0] : 0, count > 1 ? values[1] : 0);
}

frl_tensor *frl_onnx_fused_gemm(onnx_node *node)
{
    return activated(node, frl_onnx_gemm(node), frl_onnx_float(node, "activation_alpha", 0.01F),
                     frl_onnx_float(node, "activation_beta", 0));
}
