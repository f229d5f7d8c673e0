/* Attention as ONNX Runtime's optimiser fuses it, and its quantised form. */
#include "formats/algebra.h"
#include "formats/onnx/lower/encoding.h"
#include "formats/onnx/lower/heads.h"
#include "formats/onnx/operators.h"

/* What a mask adds to the scores. It has a length for each sentence [B], or a flag for each key [B,
 * T], or for each query and key [B, S, T]. A flag acts as a length that takes in all the keys. */
static frl_tensor *mask_bias(onnx_node *node, frl_tensor *mask, frl_tensor *keys)
{
    float hidden = frl_onnx_float(node, "mask_filter_value", -10000);
    if (!mask)
        return NULL;
    frl_tensor *flags = size_of(frl_make_slice(dimensions(mask, 1, TO_THE_END), 0, -1, TO_THE_END));
    frl_tensor *shape =
        JOIN(dimension(keys, 0), LIST(node->graph, 1), size_of(dimensions(mask, 1, -1)), flags);
    frl_tensor *lengths = product(reshape_to(cast_like(mask, flags), shape), flags);
    return frl_make_select(frl_make_binary(FRL_FN_LESS, iota(dimension(keys, 2)), lengths),
                           scalar_like(keys, 0), scalar_like(keys, hidden));
}

frl_tensor *frl_onnx_attend(onnx_node *node, frl_tensor *const *operands, bool causal)
{
    float scale = frl_onnx_float(node, "scale", 0);
    frl_tensor *alpha = scale ? frl_make_scalar(node->graph, FRL_FLOAT32, scale)
                              : frl_onnx_usual_scale(operands[0]);
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_ATTENTION, 4, operands);
    frl_layer_bind(layer, FRL_ATTR_ALPHA, alpha);
    if (causal)
        frl_layer_set_int(layer, FRL_ATTR_CAUSAL, true);
    frl_tensor *y = frl_make_transpose(frl_layer_end(layer), FRL_INTS(0, 2, 1, 3));
    return reshape_to(y, JOIN(dimensions(y, 0, 2), size_of(dimensions(y, 2, 4))));
}

static frl_tensor *attend_masked(onnx_node *node, frl_tensor **operands, frl_tensor *mask,
                                 frl_tensor *bias)
{
    mask = mask_bias(node, mask, operands[1]);
    operands[3] = mask ? plus_any(mask, bias) : bias;
    return frl_onnx_attend(node, operands, frl_onnx_int(node, "unidirectional", 0));
}

/* Queries, keys and values as [B, H, S, D], from their columns in the projection. */
static void split_projection(onnx_node *node, frl_tensor *projection, frl_tensor **parts)
{
    frl_tensor *heads = JOIN(dimensions(projection, 0, 2),
                             LIST(node->graph, frl_onnx_size(node, "num_heads", 0, 1), -1));
    frl_layer *split = frl_begin_on(FRL_OP_SPLIT, projection);
    frl_onnx_pass_ints(node, "qkv_hidden_sizes", split, FRL_ATTR_SIZES);
    frl_layer_set_output_count(split, 3);
    frl_layer_end(split);
    for (size_t i = 0; i < 3; i++)
        parts[i] =
            frl_make_transpose(reshape_to(frl_layer_result(split, i), heads), FRL_INTS(0, 2, 1, 3));
}

/* `mask`, `past` and `bias` may be NULL. */
static frl_tensor *attend(onnx_node *node, frl_tensor *projection, frl_tensor *mask,
                          frl_tensor *past, frl_tensor *bias)
{
    if (frl_onnx_int(node, "do_rotary", 0) || frl_onnx_int(node, "past_present_share_buffer", 0))
        return frl_onnx_refuse(node, "rotation and a shared past are not implemented");
    frl_tensor *operands[4];
    split_projection(node, projection, operands);
    for (int64_t i = 0; past && i < 2; i++) {
        frl_tensor *earlier = squeeze(frl_make_slice(past, 0, i, i + 1), 0);
        operands[1 + i] = frl_make_concat(2, FRL_TENSORS(earlier, operands[1 + i]));
    }
    if (frl_onnx_wants(node, 1))
        node->outputs[1] = JOIN(unsqueeze(operands[1], 0), unsqueeze(operands[2], 0));
    return attend_masked(node, operands, mask, bias);
}

frl_tensor *frl_onnx_projected_attention(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    if (inputs[6])
        return frl_onnx_refuse(node, "a shared past is not implemented");
    return attend(node, plus_any(frl_onnx_matmul(node), inputs[2]), inputs[3], inputs[4],
                  inputs[5]);
}

frl_tensor *frl_onnx_quantised_attention(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *sums = frl_onnx_integer_matmul(node, (onnx_operand){inputs[0], inputs[6]},
                                               (onnx_operand){inputs[1], inputs[7]});
    return attend(node, frl_onnx_sums_to_float(sums, inputs[3], inputs[4], inputs[2]), inputs[5],
                  inputs[8], NULL);
}

/* Keys and values that come split into heads have had their bias already. */
frl_tensor *frl_onnx_multi_head_attention(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    int64_t heads = frl_onnx_size(node, "num_heads", 0, 1);
    if (!inputs[1] || !inputs[2] || inputs[8] || inputs[9])
        return frl_onnx_refuse(node, "packed inputs and a shared past are not implemented");
    frl_tensor *operands[4];
    frl_tensor *start = LIST(node->graph, 0);
    for (size_t i = 0; i < 3; i++) {
        frl_tensor *x = inputs[i];
        if (inputs[3]) {
            frl_tensor *rank = frl_make_shape(frl_make_shape(x));
            frl_tensor *end = plus(start, dimension(x, -1));
            x = plus(x, frl_make_select(frl_make_binary_by(FRL_FN_EQUAL, rank, 3),
                                        frl_make_cut(inputs[3], 0, start, end), scalar_like(x, 0)));
            start = end;
        }
        operands[i] = frl_onnx_split_heads(x, heads);
        if (i && inputs[5 + i])
            operands[i] = frl_make_concat(2, FRL_TENSORS(inputs[5 + i], operands[i]));
        node->outputs[i] = operands[i];
    }
    return attend_masked(node, operands, inputs[4], inputs[5]);
}
