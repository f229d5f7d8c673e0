#include <math.h>

#include "graph/rules/operands.h"

enum {
    BATCH,
    HEADS,
    POSITIONS,
    DEPTH,
    RANK
};

static const char *const roles[] = {"the queries", "the keys", "the values"};

static bool check_agree(const frl_layer *layer, size_t first, size_t second, int axis)
{
    static const char *const sizes[] = {"batches", "heads", "positions", "values a head"};
    int64_t a = frl_input(layer, first)->dims[axis];
    int64_t b = frl_input(layer, second)->dims[axis];
    return a == b || frl_layer_fail(layer, "%s have %" PRId64 " %s but %s have %" PRId64,
                                    roles[first], a, sizes[axis], roles[second], b);
}

bool frl_attention_resolve(frl_layer *layer)
{
    for (size_t i = 0; i < FRL_COUNT_OF(roles); i++)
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
    return frl_check_broadcasts(layer, frl_input(layer, 3), "the mask", "the scores'", &scores) &&
           frl_give_shape(layer, 0, &shape);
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

static frl_tensor *causal_mask(frl_graph *graph, frl_type type, int64_t queries, int64_t keys)
{
    frl_tensor *latest =
        frl_make_binary_by(FRL_FN_ADD, count_up(graph, queries), (double)(keys - queries));
    frl_tensor *hidden = frl_make_binary(FRL_FN_GREATER, count_up(graph, keys),
                                         frl_make_reshape(latest, FRL_INTS(queries, 1)));
    return frl_make_select(hidden, frl_make_scalar(graph, type, -INFINITY),
                           frl_make_scalar(graph, type, 0));
}

bool frl_attention_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_graph *graph = layer->graph;
    frl_tensor *queries = frl_input(layer, 0);
    frl_tensor *keys = frl_input(layer, 1);
    double scale = frl_layer_float(layer, FRL_ATTR_ALPHA);
    /* Scaling first keeps the products within the range of half precision. */
    frl_tensor *scaled = scale == 1 ? queries : frl_make_binary_by(FRL_FN_MUL, queries, scale);
    frl_tensor *scores = grouped_product(scaled, queries, keys, true);
    if (frl_input(layer, 3))
        scores = frl_make_binary(FRL_FN_ADD, scores, frl_input(layer, 3));
    if (frl_layer_int(layer, FRL_ATTR_CAUSAL))
        scores = frl_make_binary(
            FRL_FN_ADD, scores,
            causal_mask(graph, queries->type, queries->dims[POSITIONS], keys->dims[POSITIONS]));
    frl_tensor *weights = frl_layer_end(frl_begin_on(FRL_OP_SOFTMAX, scores));
    if (frl_layer_int(layer, FRL_ATTR_DROP_NAN))
        weights = frl_make_select(frl_make_unary(FRL_FN_IS_NAN, weights),
                                  frl_make_scalar(graph, queries->type, 0), weights);
    return frl_expand_to(results, grouped_product(weights, queries, frl_input(layer, 2), false));
}
