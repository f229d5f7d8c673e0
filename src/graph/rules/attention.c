#include <math.h>

#include "graph/rules/operands.h"

enum {
    BATCH,
    HEADS,
    POSITIONS,
    DEPTH,
    RANK
};

static const char *const roles[] = {
    "the queries",
    "the keys",
    "the values",
    "the mask",
    "the mask's flags",
    "the later mask",
    "the later mask's flags",
};

uint32_t frl_attention_inputs_since(const frl_layer *layer)
{
    return layer->input_count > FRL_ATTENTION_REPLACES ? 2 : 1;
}

static bool check_input_type(const frl_layer *layer, size_t index)
{
    const frl_tensor *x = frl_input(layer, index);
    if (!x)
        return true;
    if (index == FRL_ATTENTION_REPLACES || index == FRL_ATTENTION_LATER_REPLACES)
        return x->type == FRL_BOOL || frl_layer_fail(layer, "%s are %s but must be bool",
                                                     roles[index], frl_type_name(x->type));
    return frl_check_pair_alike(layer, FRL_ATTENTION_QUERIES, index);
}

bool frl_attention_types(frl_layer *layer)
{
    const frl_tensor *queries = frl_input(layer, FRL_ATTENTION_QUERIES);
    if (!frl_check_domain(layer, queries, "the input", FRL_ON_FLOATS))
        return false;
    for (size_t i = FRL_ATTENTION_KEYS; i < layer->input_count; i++)
        if (!check_input_type(layer, i))
            return false;
    return frl_give_type_of(layer, queries);
}

static bool check_agree(const frl_layer *layer, size_t first, size_t second, int axis)
{
    static const char *const sizes[] = {"batches", "heads", "positions", "values a head"};
    int64_t a = frl_input(layer, first)->dims[axis];
    int64_t b = frl_input(layer, second)->dims[axis];
    return a == b || frl_layer_fail(layer, "%s have %" PRId64 " %s but %s have %" PRId64,
                                    roles[first], a, sizes[axis], roles[second], b);
}

static bool check_masks(const frl_layer *layer, const frl_dims *scores)
{
    for (size_t i = FRL_ATTENTION_MASK; i < layer->input_count; i++)
        if (!frl_check_broadcasts(layer, frl_input(layer, i), roles[i], "the scores'", scores))
            return false;
    if (!frl_layer_int(layer, FRL_ATTR_CAUSAL) &&
        (layer->input_count > FRL_ATTENTION_LATER_MASK || frl_layer_int(layer, FRL_ATTR_DIAGONAL)))
        return frl_layer_fail(layer, "it has a later mask or a diagonal but is not causal");
    if (isnan(frl_layer_float(layer, FRL_ATTR_LEAST_SCORE)))
        return frl_layer_fail(layer, "least_score is NaN");
    return frl_check_range(layer, FRL_ATTR_DIAGONAL, -INT32_MAX, INT32_MAX);
}

bool frl_attention_resolve(frl_layer *layer)
{
    for (size_t i = 0; i <= FRL_ATTENTION_VALUES; i++)
        if (!frl_check_rank(layer, frl_input(layer, i), roles[i], RANK, RANK))
            return false;
    if (!check_agree(layer, 0, 1, BATCH) || !check_agree(layer, 0, 1, DEPTH) ||
        !check_agree(layer, 1, 2, BATCH) || !check_agree(layer, 1, 2, HEADS) ||
        !check_agree(layer, 1, 2, POSITIONS))
        return false;
    frl_dims shape = frl_dims_of(frl_input(layer, 0));
    int64_t groups = frl_input(layer, 1)->dims[HEADS];
    if (groups ? shape.dims[HEADS] % groups : shape.dims[HEADS])
        return frl_layer_fail(
            layer, "the queries have %" PRId64 " heads, which the keys' %" PRId64 " do not divide",
            shape.dims[HEADS], groups);
    frl_dims scores = shape;
    scores.dims[DEPTH] = frl_input(layer, 1)->dims[POSITIONS];
    shape.dims[DEPTH] = frl_input(layer, 2)->dims[DEPTH];
    /* Without it the layer is of version 1. */
    if (!frl_layer_int(layer, FRL_ATTR_DIAGONAL))
        frl_layer_unset(layer, FRL_ATTR_DIAGONAL);
    return check_masks(layer, &scores) && frl_give_shape(layer, 0, &shape);
}

/* Multiplies each head of `a` by the head of `b` that its group shares. */
static frl_tensor *grouped_product(frl_tensor *a, const frl_tensor *queries, frl_tensor *b,
                                   bool transpose_b)
{
    if (!a || !b)
        return NULL;
    frl_dims shape = frl_dims_of(a);
    shape.dims[HEADS] = b->dims[HEADS];
    shape.dims[POSITIONS] *= queries->dims[HEADS] / FRL_MAX(b->dims[HEADS], 1);
    frl_tensor *stacked = frl_make_matmul(frl_reshape_to(a, &shape), b, transpose_b);
    shape = frl_dims_of(queries);
    shape.dims[DEPTH] = b->dims[transpose_b ? POSITIONS : DEPTH];
    return frl_reshape_to(stacked, &shape);
}

static frl_tensor *count_up(frl_graph *graph, int64_t count)
{
    frl_layer *iota = frl_layer_begin(graph, FRL_OP_IOTA, 0, NULL);
    frl_layer_set_int(iota, FRL_ATTR_COUNT, count);
    return frl_layer_end(iota);
}

/* [S, T]: whether the key is later than the query. */
static frl_tensor *later_keys(const frl_layer *layer)
{
    const int64_t queries = frl_input(layer, FRL_ATTENTION_QUERIES)->dims[POSITIONS];
    const int64_t keys = frl_input(layer, FRL_ATTENTION_KEYS)->dims[POSITIONS];
    const int64_t lead = keys - queries + frl_layer_int(layer, FRL_ATTR_DIAGONAL);
    frl_tensor *latest =
        frl_make_binary_by(FRL_FN_ADD, count_up(layer->graph, queries), (double)lead);
    return frl_make_binary(FRL_FN_GREATER, count_up(layer->graph, keys),
                           frl_make_reshape(latest, FRL_INTS(queries, 1)));
}

/* `index` is that of either mask, whose flags follow it. */
static frl_tensor *apply_mask(const frl_layer *layer, size_t index, frl_tensor *scores)
{
    frl_tensor *mask = frl_input(layer, index);
    frl_tensor *replaces = frl_input(layer, index + 1);
    if (!mask && !replaces && index == FRL_ATTENTION_MASK)
        return scores;
    if (!mask)
        mask = frl_make_scalar(layer->graph, frl_input(layer, FRL_ATTENTION_QUERIES)->type,
                               index == FRL_ATTENTION_MASK ? 0 : -INFINITY);
    frl_tensor *sum = frl_make_binary(FRL_FN_ADD, scores, mask);
    return replaces ? frl_make_select(replaces, mask, sum) : sum;
}

static frl_tensor *mask_scores(const frl_layer *layer, frl_tensor *scores)
{
    const double least = frl_layer_float(layer, FRL_ATTR_LEAST_SCORE);
    frl_tensor *masked = apply_mask(layer, FRL_ATTENTION_MASK, scores);
    if (frl_layer_int(layer, FRL_ATTR_CAUSAL)) {
        frl_tensor *later = apply_mask(layer, FRL_ATTENTION_LATER_MASK, scores);
        masked = frl_make_select(later_keys(layer), later, masked);
    }
    return least > -INFINITY ? frl_make_clamp(masked, least, INFINITY) : masked;
}

bool frl_attention_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_graph *graph = layer->graph;
    frl_tensor *queries = frl_input(layer, 0);
    frl_tensor *keys = frl_input(layer, 1);
    double scale = frl_layer_float(layer, FRL_ATTR_ALPHA);
    /* Scaling first keeps the products within the range of half precision. */
    frl_tensor *scaled = scale == 1 ? queries : frl_make_binary_by(FRL_FN_MUL, queries, scale);
    frl_tensor *scores = mask_scores(layer, grouped_product(scaled, queries, keys, true));
    frl_tensor *weights = frl_layer_end(frl_begin_on(FRL_OP_SOFTMAX, scores));
    if (frl_layer_int(layer, FRL_ATTR_SAFE_SOFTMAX))
        weights = frl_make_safe_softmax(weights, scores);
    if (frl_layer_int(layer, FRL_ATTR_DROP_NAN))
        weights = frl_make_select(frl_make_unary(FRL_FN_IS_NAN, weights),
                                  frl_make_scalar(graph, queries->type, 0), weights);
    return frl_expand_to(results, grouped_product(weights, queries, frl_input(layer, 2), false));
}
