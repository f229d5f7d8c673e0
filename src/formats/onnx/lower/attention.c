/* The operators of transformers. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/lower/heads.h"
#include "formats/onnx/operators.h"

/* Attention's inputs. */
enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    PAST_KEYS,
    PAST_VALUES,
    LENGTHS,
};

/* An input has its heads on an axis of their own, as [B, H, S, D], or side by side, as [B, S, H*D].
 * Both are cases of [B, outer, S, inner, D], where outer * inner is H. This gives the two. */
static frl_tensor *outer_heads(frl_tensor *x)
{
    return size_of(dimensions(x, 1, -2));
}

static frl_tensor *inner_heads(frl_tensor *x, frl_tensor *heads)
{
    return frl_make_clamp(quotient(heads, outer_heads(x)), 1, INFINITY);
}

static frl_tensor *expose_heads(frl_tensor *x, frl_tensor *heads)
{
    frl_tensor *inner = inner_heads(x, heads);
    return reshape_to(x, JOIN(dimension(x, 0), outer_heads(x), dimension(x, -2), inner,
                              quotient(dimension(x, -1), inner)));
}

frl_tensor *frl_onnx_split_heads(frl_tensor *x, int64_t heads)
{
    if (!heads)
        return x;
    frl_tensor *count = LIST(graph_of(x), heads);
    frl_tensor *y = frl_make_transpose(expose_heads(x, count), FRL_INTS(0, 1, 3, 2, 4));
    return reshape_to(y, JOIN(dimension(y, 0), count, dimensions(y, 3, 5)));
}

/* Back to the form of `like`. */
static frl_tensor *merge_heads(frl_tensor *y, frl_tensor *like, int64_t heads)
{
    if (!heads)
        return y;
    frl_tensor *inner = inner_heads(like, LIST(graph_of(y), heads));
    frl_tensor *width = product(inner, dimension(y, 3));
    y = reshape_to(y, JOIN(dimension(y, 0), outer_heads(like), inner, dimensions(y, 2, 4)));
    y = frl_make_transpose(y, FRL_INTS(0, 1, 3, 2, 4));
    return reshape_to(y, JOIN(dimensions(like, 0, -1), width));
}

/* Multiplies each head of `a` by the head of `b` that its group shares. The repeats go again when
 * the pieces become one attention layer. */
static frl_tensor *grouped_product(frl_tensor *a, frl_tensor *b, bool transpose_b)
{
    frl_tensor *group = quotient(dimension(a, 1), dimension(b, 1));
    frl_tensor *repeated = broadcast_to(unsqueeze(b, 2), JOIN(group, LIST(graph_of(a), 1, 1)));
    repeated = reshape_to(repeated, JOIN(dimension(b, 0), dimension(a, 1), dimensions(b, 2, 4)));
    return frl_make_matmul(a, repeated, transpose_b);
}

static frl_tensor *hide(frl_tensor *bias, const frl_tensor *scores, frl_tensor *hidden)
{
    return masked(bias ? bias : scalar_like(scores, 0), hidden, -INFINITY);
}

/* [B, 1, 1, 1], or NULL. */
static frl_tensor *key_lengths(onnx_node *node)
{
    return frl_make_reshape(node->inputs[LENGTHS], FRL_INTS(-1, 1, 1, 1));
}

static frl_tensor *is_padding(frl_tensor *lengths, frl_tensor *scores)
{
    return frl_make_binary(FRL_FN_GREATER_EQUAL, iota(dimension(scores, 3)), lengths);
}

/* What the masks add to the scores, or NULL if there are none. */
static frl_tensor *mask_bias(onnx_node *node, frl_tensor *scores)
{
    frl_tensor *queries = dimension(scores, 2);
    frl_tensor *keys = dimension(scores, 3);
    frl_tensor *bias = node->inputs[MASK];
    if (bias && bias->type == FRL_BOOL)
        bias = hide(NULL, scores, frl_make_unary(FRL_FN_NOT, bias));
    bias = cast_like(bias, scores);
    if (bias && node->opset >= 24)
        bias = frl_make_fit(bias, -1, keys, -INFINITY);
    frl_tensor *lengths = key_lengths(node);
    if (lengths)
        bias = hide(bias, scores, is_padding(lengths, scores));
    if (!frl_onnx_int(node, "is_causal", 0))
        return bias;

    /* The queries follow the past, or else end where each sequence's keys do. */
    frl_tensor *latest = unsqueeze(iota(queries), 1);
    if (node->inputs[PAST_KEYS])
        latest = plus(latest, dimension(node->inputs[PAST_KEYS], 2));
    else if (lengths)
        latest = plus(latest, minus(lengths, queries));
    return hide(bias, scores, frl_make_binary(FRL_FN_GREATER, iota(keys), latest));
}

frl_tensor *frl_onnx_usual_scale(frl_tensor *queries)
{
    return frl_make_unary(FRL_FN_RSQRT,
                          frl_make_cast(as_scalar(dimension(queries, 3)), FRL_FLOAT64));
}

/* Which scores the fourth output gives. */
enum {
    SHOWS_PRODUCTS,
    SHOWS_MASKED,
    SHOWS_CAPPED,
    SHOWS_WEIGHTS,
};

static frl_tensor *capped(frl_tensor *scores, float cap)
{
    if (!(cap > 0))
        return scores;
    return scaled(frl_make_unary(FRL_FN_TANH, frl_make_binary_by(FRL_FN_DIV, scores, cap)), cap);
}

/* The cap comes before the masks, unless the node shows its scores as masked and then capped. */
static frl_tensor *cap_and_mask(onnx_node *node, frl_tensor *scores, int64_t shown)
{
    float cap = frl_onnx_float(node, "softcap", 0);
    frl_tensor *bias = mask_bias(node, scores);
    if (shown == SHOWS_MASKED)
        node->outputs[3] = plus_any(scores, bias);
    if (shown != SHOWS_CAPPED)
        return plus_any(capped(scores, cap), bias);
    scores = node->outputs[3] = capped(plus_any(scores, bias), cap);
    return bias ? masked(scores, frl_make_binary_by(FRL_FN_EQUAL, bias, -INFINITY), -INFINITY)
                : scores;
}

static frl_tensor *attention_weights(onnx_node *node, frl_tensor *queries, frl_tensor *keys)
{
    int64_t mode = frl_onnx_size(node, "qk_matmul_output_mode", SHOWS_PRODUCTS, 0);
    int64_t shown = frl_onnx_wants(node, 3) ? mode : SHOWS_PRODUCTS;
    frl_tensor *scale = frl_onnx_has(node, "scale")
                            ? scalar_like(queries, frl_onnx_float(node, "scale", 1))
                            : cast_like(frl_onnx_usual_scale(queries), queries);
    frl_tensor *scores = product(grouped_product(queries, keys, true), scale);
    if (shown == SHOWS_PRODUCTS)
        node->outputs[3] = scores;
    scores = cap_and_mask(node, scores, shown);
    /* The keys in a cache's spare room may hold anything. */
    if (node->inputs[LENGTHS])
        scores = masked(scores, is_padding(key_lengths(node), scores), -INFINITY);
    scores = frl_make_cast(scores, frl_onnx_type(node, "softmax_precision", type_of(scores)));
    frl_tensor *weights = cast_like(frl_onnx_softmax_along(scores, -1, false), queries);
    /* A query that sees no key, as in a batch that is padded on the left, gives zeros. */
    if (node->inputs[MASK] || node->inputs[LENGTHS])
        weights = frl_make_safe_softmax(weights, scores);
    if (shown == SHOWS_WEIGHTS)
        node->outputs[3] = weights;
    return weights;
}

static frl_tensor *after_past(frl_tensor *past, frl_tensor *x)
{
    return past ? frl_make_concat(2, FRL_TENSORS(past, x)) : x;
}

frl_tensor *frl_onnx_attention(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    int64_t heads = frl_onnx_size(node, "q_num_heads", 0, 0);
    int64_t shared_heads = frl_onnx_size(node, "kv_num_heads", 0, 0);
    frl_tensor *queries = frl_onnx_split_heads(inputs[QUERIES], heads);
    frl_tensor *keys =
        after_past(inputs[PAST_KEYS], frl_onnx_split_heads(inputs[KEYS], shared_heads));
    frl_tensor *values =
        after_past(inputs[PAST_VALUES], frl_onnx_split_heads(inputs[VALUES], shared_heads));
    node->outputs[1] = keys;
    node->outputs[2] = values;

    /* Half precision has too little range for the scores. */
    frl_type type = inputs[QUERIES]->type == FRL_FLOAT64 ? FRL_FLOAT64 : FRL_FLOAT32;
    frl_tensor *weights =
        attention_weights(node, frl_make_cast(queries, type), frl_make_cast(keys, type));
    node->outputs[3] = frl_onnx_wants(node, 3) ? cast_like(node->outputs[3], queries) : NULL;
    frl_tensor *y = grouped_product(weights, frl_make_cast(values, type), false);
    return merge_heads(cast_like(y, queries), inputs[QUERIES], heads);
}

/* A table of angles as [B, 1, S, 1, width], with each angle once for either value of its pair. */
static frl_tensor *angles_for(frl_tensor *table, const onnx_rotation *rotation)
{
    frl_graph *graph = graph_of(table);
    if (rotation->positions)
        table = frl_make_gather(table, rotation->positions, 0);
    table = frl_make_with(FRL_OP_UNSQUEEZE, table, FRL_ATTR_AXES,
                          FRL_INTS(1, 3, rotation->interleaved ? 5 : 4));
    table = broadcast_to(table, rotation->interleaved ? LIST(graph, 2) : LIST(graph, 2, 1));
    return reshape_to(table, JOIN(dimensions(table, 0, 4), rotation->width));
}

frl_tensor *frl_onnx_rotate(frl_tensor *x, frl_tensor *heads, onnx_rotation rotation)
{
    frl_tensor *exposed = expose_heads(x, heads);
    if (!rotation.width)
        rotation.width = dimension(exposed, 4);
    if (rotation.positions)
        rotation.positions =
            frl_make_checked("a position", rotation.positions, LIST(graph_of(x), 0),
                             shifted(dimension(rotation.cosines, 0), -1));
    frl_tensor *cosines = angles_for(rotation.cosines, &rotation);
    frl_tensor *sines = angles_for(rotation.sines, &rotation);
    frl_layer *layer =
        frl_layer_begin(graph_of(x), FRL_OP_ROTARY, FRL_TENSORS(exposed, cosines, sines));
    frl_layer_set_int(layer, FRL_ATTR_INTERLEAVED, rotation.interleaved);
    return reshape_to(frl_layer_end(layer), frl_make_shape(x));
}

frl_tensor *frl_onnx_rotary_embedding(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    int64_t heads = frl_onnx_size(node, "num_heads", 0, 0);
    int64_t width = frl_onnx_size(node, "rotary_embedding_dim", 0, 0);
    onnx_rotation rotation = {inputs[1], inputs[2], inputs[3],
                              width ? LIST(node->graph, width) : NULL,
                              frl_onnx_int(node, "interleaved", 0)};
    return frl_onnx_rotate(inputs[0], LIST(node->graph, heads), rotation);
}

frl_tensor *frl_onnx_tensor_scatter(onnx_node *node)
{
    static const onnx_choice modes[] = {{"linear", false}, {"circular", true}, {0}};
    frl_tensor *cache = node->inputs[0];
    frl_tensor *update = node->inputs[1];
    int64_t axis = frl_onnx_axis(node, "axis", -2);
    frl_tensor *places = frl_make_along(iota(dimension(update, axis)), update, axis);
    if (node->inputs[2])
        places = plus(places, frl_make_along(node->inputs[2], update, 0));
    if (frl_onnx_choose(node, "mode", modes))
        places = frl_make_binary(FRL_FN_MOD, places, dimension(cache, axis));
    return scatter_elements(cache, broadcast_to(places, frl_make_shape(update)), update, axis);
}
