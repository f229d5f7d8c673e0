/* Attention as ONNX Runtime's optimiser fuses it, and its quantised form. */
#include <float.h>
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/lower/heads.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"

/* A mask that is a list has each sentence's end [B]; or those and then its start [2B]; or those and
 * then offsets that only matter to packed batches [3B + 2]. Gives the starts, or else a 0. */
static frl_tensor *mask_starts(frl_tensor *mask, frl_tensor *batch)
{
    frl_tensor *count = size_of(frl_make_shape(mask));
    frl_tensor *is_long =
        either(equal(count, scaled(batch, 2)), equal(count, shifted(scaled(batch, 3), 2)));
    frl_tensor *proper =
        frl_make_select(has_rank(mask, 1), frl_make_select(is_long, count, batch), count);
    count = frl_make_checked("the length of its mask", count, proper, proper);
    frl_tensor *has_starts = cast_like(
        frl_make_binary(FRL_FN_AND, has_rank(mask, 1), equal(count, scaled(batch, 2))), count);
    frl_tensor *first = product(batch, has_starts);
    frl_tensor *end = frl_make_clamp(scaled(first, 2), 1, INFINITY);
    frl_tensor *starts = product(frl_make_cut(flat(mask), 0, first, end), has_starts);
    return frl_make_reshape(starts, FRL_INTS(-1, 1, 1, 1));
}

/* Any other mask has a flag for each key [B, T], or for each query and key [B, S, T]. A flag acts
 * as an end that takes in all the keys or none. One flag for all the keys hides nothing. */
static frl_tensor *mask_ends(frl_tensor *mask, frl_tensor *batch, frl_tensor *length)
{
    frl_tensor *one = LIST(graph_of(mask), 1);
    frl_tensor *is_list = has_rank(mask, 1);
    frl_tensor *flags = frl_make_select(is_list, one, last_size(mask));
    frl_tensor *shape = JOIN(frl_make_select(is_list, batch, dimension(mask, 0)), one,
                             size_of(dimensions(mask, 1, -1)), flags);
    frl_tensor *ends = reshape_to(frl_make_cut(flat(mask), 0, NULL, size_of(shape)), shape);
    frl_tensor *has_effect = either(is_list, less(one, flags));
    return frl_make_select(has_effect, product(ends, flags), length);
}

/* What a mask, which may be NULL, adds to the scores. */
static frl_tensor *mask_bias(onnx_node *node, frl_tensor *mask, frl_tensor *keys)
{
    float filter = frl_onnx_float(node, "mask_filter_value", -10000);
    if (!mask)
        return NULL;
    mask = as_index(mask);
    frl_tensor *batch = dimension(keys, 0);
    frl_tensor *length = dimension(keys, 2);
    frl_tensor *places = iota(length);
    frl_tensor *is_late =
        frl_make_binary(FRL_FN_GREATER_EQUAL, places, mask_ends(mask, batch, length));
    return masked(scalar_like(keys, 0), either(is_late, less(places, mask_starts(mask, batch))),
                  filter);
}

frl_layer *frl_onnx_begin_attention(onnx_node *node, size_t count, frl_tensor *const *operands)
{
    float scale = frl_onnx_float(node, "scale", 0);
    frl_tensor *alpha = scale ? frl_make_scalar(node->graph, FRL_FLOAT32, scale)
                              : frl_onnx_usual_scale(operands[0]);
    const frl_op op = count > FRL_ATTENTION_PLACES ? FRL_OP_CACHED_ATTENTION : FRL_OP_ATTENTION;
    frl_layer *layer = frl_layer_begin(node->graph, op, count, operands);
    frl_layer_bind(layer, FRL_ATTR_ALPHA, alpha);
    if (frl_onnx_float(node, "softcap", 0) > 0)
        frl_layer_set_float(layer, FRL_ATTR_SOFT_CAP, frl_onnx_float(node, "softcap", 0));
    return layer;
}

frl_tensor *frl_onnx_end_attention(frl_layer *layer)
{
    frl_tensor *y = frl_make_transpose(frl_layer_end(layer), FRL_INTS(0, 2, 1, 3));
    return reshape_to(y, JOIN(dimensions(y, 0, 2), size_of(dimensions(y, 2, 4))));
}

/* What ONNX Runtime adds at a query's later keys. It never hides a key from the last query, which
 * matters if there are `spare` new keys beyond the queries' own. */
static frl_tensor *later_bias(frl_tensor *queries, frl_tensor *mask, frl_tensor *spare)
{
    frl_tensor *count = dimension(queries, 2);
    frl_tensor *has_spare = frl_make_binary_by(FRL_FN_GREATER, spare, 0);
    frl_tensor *rows = frl_make_select(has_spare, count, ones_for(count));
    frl_tensor *last = frl_make_select(has_spare, shifted(count, -1), ones_for(count));
    return masked(mask ? mask : scalar_like(queries, 0), unsqueeze(less(iota(rows), last), 1),
                  -FLT_MAX);
}

/* What an operator has beside its queries, keys and values. The first two may be NULL. */
typedef struct masking {
    frl_tensor *mask, *bias;
    frl_tensor *spare; /* how many more new keys than queries there are, as a list of one */
} masking;

static frl_tensor *attend_masked(onnx_node *node, frl_tensor *const *heads, masking how)
{
    frl_tensor *operands[FRL_ATTENTION_LATER_MASK + 1] = {heads[0], heads[1], heads[2]};
    frl_tensor *mask = mask_bias(node, how.mask, heads[1]);
    const bool is_causal = frl_onnx_int(node, "unidirectional", 0);
    operands[FRL_ATTENTION_MASK] = mask ? plus_any(mask, how.bias) : how.bias;
    if (is_causal)
        operands[FRL_ATTENTION_LATER_MASK] =
            plus_any(later_bias(heads[0], mask, how.spare), how.bias);
    frl_tensor *diagonal = scaled(how.spare, -1);
    frl_layer *layer = frl_onnx_begin_attention(node, FRL_COUNT_OF(operands), operands);
    if (is_causal) {
        frl_layer_set_int(layer, FRL_ATTR_CAUSAL, true);
        frl_layer_bind(layer, FRL_ATTR_DIAGONAL, diagonal);
    }
    return frl_onnx_end_attention(layer);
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
    frl_onnx_has(node, "rotary_embedding_dim");
    frl_tensor *operands[3];
    split_projection(node, projection, operands);
    for (int64_t i = 0; past && i < 2; i++) {
        frl_tensor *earlier = squeeze(frl_make_slice(past, 0, i, i + 1), 0);
        operands[1 + i] = frl_make_concat(2, FRL_TENSORS(earlier, operands[1 + i]));
    }
    if (frl_onnx_wants(node, 1))
        node->outputs[1] = JOIN(unsqueeze(operands[1], 0), unsqueeze(operands[2], 0));
    return attend_masked(node, operands, (masking){mask, bias, LIST(node->graph, 0)});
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
    frl_tensor *operands[3];
    frl_tensor *start = LIST(node->graph, 0);
    for (size_t i = 0; i < 3; i++) {
        frl_tensor *x = inputs[i];
        if (inputs[3]) {
            frl_tensor *end = plus(start, dimension(x, -1));
            x = plus(x, frl_make_select(has_rank(x, 3), frl_make_cut(inputs[3], 0, start, end),
                                        scalar_like(x, 0)));
            start = end;
        }
        operands[i] = frl_onnx_split_heads(x, heads);
        if (i && inputs[5 + i])
            operands[i] = frl_make_concat(2, FRL_TENSORS(inputs[5 + i], operands[i]));
        node->outputs[i] = operands[i];
    }
    frl_tensor *spare = minus(dimension(inputs[1], -2), dimension(inputs[0], -2));
    return attend_masked(node, operands, (masking){inputs[4], inputs[5], spare});
}
