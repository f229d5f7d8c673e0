/* The operators that ONNX Runtime's builder writes into language models. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/lower/heads.h"
#include "formats/onnx/operators.h"

/* [B, S] or [1, S]. A scalar, or a list of one, is the position of the first token. */
static frl_tensor *token_positions(frl_tensor *given, frl_tensor *length)
{
    frl_tensor *is_whole = has_rank(given, 2);
    frl_tensor *proper = frl_make_select(is_whole, length, ones_for(length));
    frl_tensor *width =
        frl_make_checked("the length of position_ids", last_size(given), proper, proper);
    frl_tensor *rows = reshape_to(as_index(given), JOIN(size_of(dimensions(given, 0, -1)), width));
    return plus(rows, masked(iota(length), is_whole, 0));
}

/* ONNX Runtime reads a table that is wider than needed as if its rows were packed. */
static frl_tensor *packed_rows(frl_tensor *table, frl_tensor *pairs)
{
    frl_tensor *shape = JOIN(dimension(table, 0), pairs);
    return reshape_to(frl_make_cut(flat(table), 0, NULL, size_of(shape)), shape);
}

frl_tensor *frl_onnx_rotary_by_position(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *x = inputs[0];
    if (frl_onnx_int(node, "is_packed_batching", 0) || frl_onnx_float(node, "scale", 1) != 1)
        return frl_onnx_refuse(node, "packed batches and a scale are not implemented");
    int64_t heads = frl_onnx_size(node, "num_heads", 0, 0);
    int64_t width = frl_onnx_size(node, "rotary_embedding_dim", 0, 0);
    frl_tensor *pairs = width ? LIST(node->graph, width / 2) : dimension(inputs[2], 1);
    onnx_rotation rotation = {
        .cosines = width ? packed_rows(inputs[2], pairs) : inputs[2],
        .sines = width ? packed_rows(inputs[3], pairs) : inputs[3],
        .positions = token_positions(inputs[1], dimension(x, -2)),
        .width = scaled(pairs, 2),
        .interleaved = frl_onnx_int(node, "interleaved", 0),
    };
    frl_tensor *count =
        heads ? LIST(node->graph, heads) : quotient(dimension(x, -1), rotation.width);
    return frl_onnx_rotate(x, frl_make_select(has_rank(x, 4), dimension(x, 1), count), rotation);
}

/* ---- Attention with groups of queries ---- */

enum {
    QUERIES,
    KEYS,
    VALUES,
    PAST_KEYS,
    PAST_VALUES,
    LAST_PLACES,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    BIAS,
    QUERY_NORM = 14,
    KEY_NORM,
};

static bool has_plain_cache(onnx_node *node)
{
    static const onnx_choice kinds[] = {{"NONE", 0}, {"PER_TENSOR", 1}, {"PER_CHANNEL", 1}, {0}};
    return !frl_onnx_choose(node, "k_quant_type", kinds) &&
           !frl_onnx_choose(node, "v_quant_type", kinds) &&
           !frl_onnx_int(node, "kv_cache_bit_width", 0) &&
           !frl_onnx_int(node, "sliding_window_cache", 0);
}

static bool is_implemented(onnx_node *node)
{
    for (size_t i = BIAS + 1; i < node->input_count; i++) {
        if (node->inputs[i] && i != QUERY_NORM && i != KEY_NORM)
            return frl_onnx_refuse(node, "input %zu is not implemented", i) != NULL;
    }
    if (frl_onnx_int(node, "smooth_softmax", 0) == 1 || frl_onnx_int(node, "qk_output", 0))
        frl_onnx_refuse(node, "a smoothed softmax and an output of scores are not implemented");
    else if (!has_plain_cache(node))
        frl_onnx_refuse(node, "a quantised or sliding cache is not implemented");
    else if (!node->inputs[LAST_PLACES] || !node->inputs[TOTAL_LENGTH])
        frl_onnx_reject(node, "the lengths of its sequences are missing");
    else if (!node->inputs[PAST_KEYS] != !node->inputs[PAST_VALUES])
        frl_onnx_reject(node, "it has only one of its past keys and values");
    return !frl_graph_failed(node->graph);
}

/* Without keys, the first input has all three side by side. Keys of length 0, in a layer that reads
 * another's cache, are not that. */
static bool is_packed(const onnx_node *node)
{
    const frl_tensor *keys = node->inputs[KEYS];
    return !keys || (is_absent(keys) && keys->rank != 3);
}

/* Where a step's tokens lie in the cache. Each is a list of one, or [B, 1]. */
typedef struct cache_step {
    frl_tensor *count;    /* of the queries */
    frl_tensor *added;    /* of the new keys: as many, or 0 */
    frl_tensor *total;    /* the longest sequence's length */
    frl_tensor *capacity; /* of the cache afterwards */
    frl_tensor *is_first; /* a first prompt, which starts at 0 and may be padded at its end */
    frl_tensor *starts;   /* the first query's place */
    frl_tensor *ends;     /* of the keys, with the new ones */
} cache_step;

/* The cache either has room for the total length, or grows by the new keys. */
static frl_tensor *total_length(onnx_node *node, frl_tensor *past, frl_tensor *added)
{
    frl_graph *graph = node->graph;
    frl_tensor *total = frl_make_checked("total_sequence_length", flat(node->inputs[TOTAL_LENGTH]),
                                         LIST(graph, 1), LIST(graph, INT32_MAX));
    /* As the size of an empty tensor it can mix with other sizes, and start no stage at each node.
     */
    total = dimension(filled(FRL_BOOL, 0, JOIN(total, LIST(graph, 0))), 0);
    frl_tensor *grows = less(past, total);
    frl_tensor *grown = plus(past, added);
    frl_tensor *least = frl_make_select(grows, grown, frl_make_clamp(added, 1, INFINITY));
    return frl_make_checked(
        "total_sequence_length", total, least,
        frl_make_select(grows, grown, frl_make_binary(FRL_FN_MAX, past, least)));
}

static cache_step find_step(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    cache_step step = {.count = dimension(inputs[QUERIES], 1)};
    frl_tensor *given = is_packed(node) ? step.count : dimension(inputs[KEYS], 1);
    frl_tensor *proper = product(step.count, frl_make_clamp(given, 0, 1));
    step.added = frl_make_checked("the length of its keys", given, proper, proper);
    frl_tensor *past = inputs[PAST_KEYS] ? dimension(inputs[PAST_KEYS], 2) : LIST(node->graph, 0);
    step.total = total_length(node, past, step.added);
    step.capacity = frl_make_binary(FRL_FN_MAX, step.total, past);
    step.is_first = equal(step.total, step.count);

    frl_tensor *lasts =
        reshape_to(inputs[LAST_PLACES], JOIN(dimension(inputs[QUERIES], 0), LIST(node->graph, 1)));
    lasts = frl_make_checked("seqlens_k", lasts, masked(shifted(step.count, -1), step.is_first, 0),
                             shifted(step.capacity, -1));
    step.ends = shifted(lasts, 1);
    step.starts = masked(minus(step.ends, step.count), step.is_first, 0);
    return step;
}

/* Missing keys and values become zeros, which is what a cache holds after its end. */
static void split_inputs(onnx_node *node, const cache_step *step, const int64_t *heads,
                         frl_tensor **parts)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *all = is_packed(node)
                          ? frl_onnx_split_heads(inputs[QUERIES], heads[0] + heads[1] + heads[2])
                          : NULL;
    for (int64_t i = 0, first = 0; i < 3; first += heads[i++])
        parts[i] = all ? frl_make_slice(all, 1, first, first + heads[i])
                       : frl_onnx_split_heads(frl_make_fit(inputs[i], 1, step->count, 0), heads[i]);
}

static void normalise_heads(onnx_node *node, frl_tensor **parts)
{
    static const char *const epsilons[] = {"q_norm_epsilon", "k_norm_epsilon"};
    const float usual = frl_onnx_float(node, "qk_norm_epsilon", 1e-6F);
    for (size_t i = QUERIES; i <= KEYS; i++) {
        const float epsilon = frl_onnx_float(node, epsilons[i], usual);
        frl_tensor *scale =
            QUERY_NORM + i < node->input_count ? node->inputs[QUERY_NORM + i] : NULL;
        if (!scale)
            continue;
        frl_layer *layer =
            frl_layer_begin(node->graph, FRL_OP_NORMALISE, FRL_TENSORS(parts[i], scale));
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_RMS);
        frl_layer_set_int(layer, FRL_ATTR_AXES, -1);
        frl_layer_set_float(layer, FRL_ATTR_EPSILON, epsilon);
        parts[i] = frl_layer_end(layer);
    }
}

/* In a first prompt, every sequence counts on from the first of the given positions. */
static frl_tensor *given_positions(frl_tensor *given, const cache_step *step)
{
    frl_tensor *shape = JOIN(dimension(step->ends, 0), step->count);
    given = as_index(flat(given));
    frl_tensor *each = reshape_to(frl_make_cut(given, 0, NULL, size_of(shape)), shape);
    return frl_make_select(step->is_first, plus(frl_make_slice(given, 0, 0, 1), iota(step->count)),
                           each);
}

static void rotate_heads(onnx_node *node, const cache_step *step, const int64_t *heads,
                         frl_tensor **parts)
{
    frl_tensor **inputs = node->inputs;
    onnx_rotation rotation = {inputs[COSINES], inputs[SINES],
                              .interleaved = frl_onnx_int(node, "rotary_interleaved", 0)};
    if (!frl_onnx_int(node, "do_rotary", 0))
        return;
    if (!rotation.cosines || !rotation.sines) {
        frl_onnx_reject(node, "its cosines or its sines are missing");
        return;
    }
    rotation.positions = inputs[POSITIONS] ? given_positions(inputs[POSITIONS], step)
                                           : plus(step->starts, iota(step->count));
    rotation.width = scaled(dimension(rotation.cosines, 1), 2);
    for (size_t i = QUERIES; i <= KEYS; i++)
        parts[i] = frl_onnx_rotate(parts[i], LIST(node->graph, heads[i]), rotation);
}

/* Each sequence has its past up to its own start, then `added`, and then zeros. */
static frl_tensor *extend_cache(frl_tensor *past, frl_tensor *added, frl_tensor *starts,
                                frl_tensor *length)
{
    frl_layer *layer =
        frl_layer_begin(graph_of(added), FRL_OP_APPEND, FRL_TENSORS(past, added, flat(starts)));
    frl_layer_bind(layer, FRL_ATTR_COUNT, length);
    return frl_layer_end(layer);
}

static frl_tensor *score_bias(onnx_node *node, const cache_step *step)
{
    frl_tensor *bias = node->inputs[BIAS];
    if (!bias)
        return NULL;
    frl_tensor *length = frl_make_checked("the length of attention_bias", dimension(bias, -1),
                                          step->total, step->capacity);
    return frl_make_fit(frl_make_cut(bias, -1, NULL, length), -1, step->capacity, 0);
}

frl_tensor *frl_onnx_grouped_attention(onnx_node *node)
{
    const int64_t shared = frl_onnx_size(node, "kv_num_heads", 0, 1);
    const int64_t heads[] = {frl_onnx_size(node, "num_heads", 0, 1), shared, shared};
    const int64_t window = frl_onnx_size(node, "local_window_size", -1, -1);
    const bool is_causal = frl_onnx_int(node, "causal", 1);
    if (!is_causal && window >= 0)
        return frl_onnx_reject(node, "it has a window but is not causal");
    if (!is_implemented(node))
        return NULL;
    const cache_step step = find_step(node);
    frl_tensor *operands[FRL_ATTENTION_PLACES + 1] = {0};
    split_inputs(node, &step, heads, operands);
    normalise_heads(node, operands);
    rotate_heads(node, &step, heads, operands);

    frl_tensor *kept = frl_make_select(equal(step.added, step.count), step.starts, step.ends);
    for (size_t i = 0; i < 2; i++) {
        frl_tensor *past = node->inputs[PAST_KEYS + i];
        past = past ? past : frl_make_slice(operands[KEYS + i], 2, 0, 0);
        node->outputs[1 + i] = extend_cache(past, operands[KEYS + i], kept, step.capacity);
        /* Queries that look ahead may also see the zeros after the new keys. */
        operands[FRL_ATTENTION_PAST_KEYS + i] = is_causal ? past : node->outputs[1 + i];
    }
    operands[FRL_ATTENTION_PLACES] =
        frl_make_concat(1, FRL_TENSORS(is_causal ? kept : step.ends, step.ends, step.starts));
    operands[FRL_ATTENTION_MASK] = score_bias(node, &step);
    /* A later key's score is replaced, so that the key may hold anything. */
    if (is_causal)
        operands[FRL_ATTENTION_LATER_REPLACES] = frl_make_scalar(node->graph, FRL_BOOL, 1);
    frl_layer *attention = frl_onnx_begin_attention(node, FRL_COUNT_OF(operands), operands);
    frl_layer_set_int(attention, FRL_ATTR_CAUSAL, is_causal);
    /* A query whose window holds no key, as padding's may not, gives zeros. */
    if (window > 0) {
        frl_layer_set_int(attention, FRL_ATTR_WINDOW, FRL_MIN(window, INT32_MAX));
        frl_layer_set_int(attention, FRL_ATTR_SAFE_SOFTMAX, true);
    }
    frl_tensor *y = frl_onnx_end_attention(attention);
    return window ? y : filled(type_of(y), 0, frl_make_shape(y));
}
