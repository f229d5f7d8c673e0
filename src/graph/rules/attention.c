#include <math.h>

#include "graph/rules/operands.h"
#include "numerics/cached_keys.h"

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
    "the past keys",
    "the past values",
    "the places",
    "the sizes",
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
    if (index >= FRL_ATTENTION_PLACES)
        return x->type == FRL_INT64 || frl_layer_fail(layer, "%s are %s but must be int64",
                                                      roles[index], frl_type_name(x->type));
    if (index >= FRL_ATTENTION_PAST_KEYS && frl_input(layer, FRL_ATTENTION_SIZES))
        return frl_check_pair_alike(layer, FRL_ATTENTION_PAST_KEYS, index);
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
    for (size_t i = FRL_ATTENTION_MASK; i <= FRL_ATTENTION_LATER_REPLACES; i++)
        if (!frl_check_broadcasts(layer, frl_input(layer, i), roles[i], "the scores'", scores))
            return false;
    if (!frl_layer_int(layer, FRL_ATTR_CAUSAL) &&
        (frl_input(layer, FRL_ATTENTION_LATER_MASK) ||
         frl_input(layer, FRL_ATTENTION_LATER_REPLACES) || frl_layer_int(layer, FRL_ATTR_DIAGONAL)))
        return frl_layer_fail(layer, "it has a later mask or a diagonal but is not causal");
    if (isnan(frl_layer_float(layer, FRL_ATTR_LEAST_SCORE)))
        return frl_layer_fail(layer, "least_score is NaN");
    const double cap = frl_layer_float(layer, FRL_ATTR_SOFT_CAP);
    if (cap != 0 && !(cap > 0 && isnormal((float)cap)))
        return frl_layer_fail(layer, "soft_cap is %g but must be positive and finite", cap);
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
    scores.dims[DEPTH] = layer->op == FRL_OP_CACHED_ATTENTION
                             ? FRL_MAX(frl_planned_mask_width(layer), 1)
                             : frl_input(layer, 1)->dims[POSITIONS];
    shape.dims[DEPTH] = frl_input(layer, 2)->dims[DEPTH];
    /* Without these the layer is of version 1. */
    if (!frl_layer_int(layer, FRL_ATTR_DIAGONAL))
        frl_layer_unset(layer, FRL_ATTR_DIAGONAL);
    if (frl_layer_float(layer, FRL_ATTR_SOFT_CAP) == 0)
        frl_layer_unset(layer, FRL_ATTR_SOFT_CAP);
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
    const double cap = frl_layer_float(layer, FRL_ATTR_SOFT_CAP);
    if (cap > 0)
        scores = frl_make_binary_by(
            FRL_FN_MUL, frl_make_unary(FRL_FN_TANH, frl_make_binary_by(FRL_FN_DIV, scores, cap)),
            cap);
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

/* ---- Caches ---- */

static bool check_past(const frl_layer *layer, const frl_tensor *past, const frl_tensor *rows)
{
    if (!frl_check_rank(layer, past, "the past", RANK, RANK) ||
        !frl_check_rank(layer, rows, "what is added", RANK, RANK))
        return false;
    for (int axis = 0; axis < RANK && past->dims[POSITIONS]; axis++) {
        if (axis != POSITIONS && past->dims[axis] != rows->dims[axis])
            return frl_layer_fail(layer, "a past of %s cannot be followed by %s",
                                  FRL_SHAPE_OF(past), FRL_SHAPE_OF(rows));
    }
    return true;
}

bool frl_append_types(frl_layer *layer)
{
    if (frl_input(layer, 2)->type != FRL_INT64)
        return frl_layer_fail(layer, "the starts are %s but must be int64",
                              frl_type_name(frl_input(layer, 2)->type));
    if (frl_is_quantised(frl_input(layer, 0)) || frl_is_quantised(frl_input(layer, 1)))
        return frl_layer_unsupported(layer, "a cache cannot be quantised");
    return frl_check_domain(layer, frl_input(layer, 0), "the past", FRL_ON_FLOATS) &&
           frl_check_pair_alike(layer, 0, 1) && frl_give_type_of(layer, frl_input(layer, 0));
}

bool frl_append_resolve(frl_layer *layer)
{
    const frl_tensor *starts = frl_input(layer, 2);
    frl_dims shape = frl_dims_of(frl_input(layer, 1));
    if (!check_past(layer, frl_input(layer, 0), frl_input(layer, 1)) ||
        !frl_check_range(layer, FRL_ATTR_COUNT, 0, INT32_MAX))
        return false;
    if (starts->rank != 1 || starts->dims[0] != shape.dims[BATCH])
        return frl_layer_fail(layer, "the starts are %s for a batch of %" PRId64,
                              FRL_SHAPE_OF(starts), shape.dims[BATCH]);
    shape.dims[POSITIONS] = frl_layer_int(layer, FRL_ATTR_COUNT);
    return frl_give_shape(layer, 0, &shape);
}

/* Gathers from the past, the new rows and a row of zeros, laid end to end. */
bool frl_append_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_graph *graph = layer->graph;
    frl_tensor *past = frl_input(layer, 0);
    frl_tensor *added = frl_input(layer, 1);
    const int64_t *dims = added->dims;
    const int64_t held = past->dims[POSITIONS];
    const int64_t last = held + dims[POSITIONS];
    const int64_t heads = dims[BATCH] * dims[HEADS];
    frl_tensor *zeros =
        frl_make_with(FRL_OP_BROADCAST, frl_make_scalar(graph, added->type, 0), FRL_ATTR_SHAPE,
                      FRL_INTS(dims[BATCH], dims[HEADS], 1, dims[DEPTH]));
    frl_tensor *rows = held ? frl_make_concat(POSITIONS, FRL_TENSORS(past, added, zeros))
                            : frl_make_concat(POSITIONS, FRL_TENSORS(added, zeros));
    frl_tensor *starts = frl_make_reshape(frl_make_clamp(frl_input(layer, 2), 0, (double)held),
                                          FRL_INTS(dims[BATCH], 1, 1));
    frl_tensor *places = count_up(graph, frl_layer_int(layer, FRL_ATTR_COUNT));
    frl_tensor *later =
        frl_make_binary_by(FRL_FN_ADD, frl_make_binary(FRL_FN_SUB, places, starts), (double)held);
    frl_tensor *sources = frl_make_select(frl_make_binary(FRL_FN_LESS, places, starts), places,
                                          frl_make_clamp(later, 0, (double)last));
    frl_tensor *firsts = frl_make_binary_by(FRL_FN_MUL, count_up(graph, heads), (double)last + 1);
    sources = frl_make_binary(FRL_FN_ADD, sources,
                              frl_make_reshape(firsts, FRL_INTS(dims[BATCH], dims[HEADS], 1)));
    rows = frl_make_reshape(rows, FRL_INTS(heads * (last + 1), dims[DEPTH]));
    return frl_expand_to(results, frl_make_gather(rows, sources, 0));
}

bool frl_cached_attention_types(frl_layer *layer)
{
    for (size_t i = FRL_ATTENTION_PAST_KEYS; i <= FRL_ATTENTION_PLACES; i++)
        if (!frl_input(layer, i))
            return frl_layer_fail(layer, "%s are missing", roles[i]);
    const frl_tensor *sizes = frl_input(layer, FRL_ATTENTION_SIZES);
    if (sizes && !sizes->gives_sizes)
        return frl_layer_fail(layer, "only the runtime can give it sizes");
    return frl_attention_types(layer);
}

bool frl_cached_attention_resolve(frl_layer *layer)
{
    const frl_tensor *keys = frl_input(layer, FRL_ATTENTION_KEYS);
    const frl_tensor *places = frl_input(layer, FRL_ATTENTION_PLACES);
    if (!check_past(layer, frl_input(layer, FRL_ATTENTION_PAST_KEYS), keys) ||
        !check_past(layer, frl_input(layer, FRL_ATTENTION_PAST_VALUES),
                    frl_input(layer, FRL_ATTENTION_VALUES)) ||
        !check_agree(layer, FRL_ATTENTION_PAST_KEYS, FRL_ATTENTION_PAST_VALUES, POSITIONS) ||
        !frl_attention_resolve(layer))
        return false;
    if (frl_layer_has(layer, FRL_ATTR_WINDOW) &&
        (frl_list_of(layer, FRL_ATTR_WINDOW).count != 1 ||
         frl_layer_int(layer, FRL_ATTR_WINDOW) < 1 ||
         frl_layer_int(layer, FRL_ATTR_WINDOW) > INT32_MAX))
        return frl_layer_fail(layer, "its window must be one number from 1 to %d", INT32_MAX);
    if (!keys->dims[POSITIONS] && frl_tensor_count(layer->outputs[0]))
        return frl_layer_fail(layer, "it has queries but no new keys");
    return (places->rank == 2 && places->dims[0] == keys->dims[BATCH] && places->dims[1] == 3) ||
           frl_layer_fail(layer, "the places are %s for a batch of %" PRId64, FRL_SHAPE_OF(places),
                          keys->dims[BATCH]);
}

/* One column of the places, as [B, 1, 1, 1]. */
static frl_tensor *place_column(const frl_layer *layer, int64_t column, double least, double most)
{
    frl_tensor *places = frl_input(layer, FRL_ATTENTION_PLACES);
    return frl_make_reshape(
        frl_make_clamp(frl_make_slice(places, 1, column, column + 1), least, most),
        FRL_INTS(places->dims[0], 1, 1, 1));
}

/* The past and new keys, or values, as one tensor with zeros where they are `unread`. */
static frl_tensor *joined(const frl_layer *layer, size_t index, frl_tensor *past,
                          frl_tensor *unread)
{
    if (!unread)
        return NULL;
    frl_tensor *rows = frl_input(layer, index);
    const int64_t batch = rows->dims[BATCH];
    const int64_t count = unread->dims[DEPTH];
    frl_layer *append = frl_layer_begin(
        layer->graph, FRL_OP_APPEND,
        FRL_TENSORS(frl_input(layer, index - FRL_ATTENTION_KEYS + FRL_ATTENTION_PAST_KEYS), rows,
                    frl_make_reshape(past, FRL_INTS(batch))));
    frl_layer_set_int(append, FRL_ATTR_COUNT, count);
    return frl_make_select(frl_make_reshape(unread, FRL_INTS(batch, 1, count, 1)),
                           frl_make_scalar(layer->graph, rows->type, 0), frl_layer_end(append));
}

/* The mask or its flags, with the later ones at later keys. */
static frl_tensor *merged_mask(const frl_layer *layer, size_t index, frl_tensor *is_later)
{
    const bool is_mask = index == FRL_ATTENTION_MASK;
    const frl_type type = is_mask ? frl_input(layer, FRL_ATTENTION_QUERIES)->type : FRL_BOOL;
    frl_tensor *earlier = frl_input(layer, index);
    frl_tensor *later = frl_input(layer, index - FRL_ATTENTION_MASK + FRL_ATTENTION_LATER_MASK);
    earlier = earlier ? earlier : frl_make_scalar(layer->graph, type, 0);
    later = later ? later : frl_make_scalar(layer->graph, type, is_mask ? -INFINITY : 0);
    return frl_layer_int(layer, FRL_ATTR_CAUSAL) ? frl_make_select(is_later, later, earlier)
                                                 : earlier;
}

static frl_tensor *later_cached_keys(const frl_layer *layer, frl_tensor *keys)
{
    const int64_t count = frl_input(layer, FRL_ATTENTION_QUERIES)->dims[POSITIONS];
    frl_tensor *latest = frl_make_binary_by(FRL_FN_ADD, count_up(layer->graph, count),
                                            (double)frl_layer_int(layer, FRL_ATTR_DIAGONAL));
    latest = frl_make_binary(FRL_FN_ADD, frl_make_reshape(latest, FRL_INTS(count, 1)),
                             place_column(layer, 2, -INT32_MAX, INT32_MAX));
    return frl_make_binary(FRL_FN_GREATER, keys, latest);
}

/* `hidden`, and the keys before the windows of the first `count` queries. */
static frl_tensor *or_before_window(const frl_layer *layer, frl_tensor *hidden, frl_tensor *keys,
                                    int64_t count)
{
    if (!frl_layer_has(layer, FRL_ATTR_WINDOW))
        return hidden;
    frl_tensor *firsts = frl_make_binary_by(FRL_FN_ADD, count_up(layer->graph, count),
                                            1 - (double)frl_layer_int(layer, FRL_ATTR_WINDOW));
    firsts = frl_make_binary(FRL_FN_ADD, frl_make_reshape(firsts, FRL_INTS(count, 1)),
                             place_column(layer, 2, -INT32_MAX, INT32_MAX));
    return frl_make_binary(FRL_FN_OR, hidden, frl_make_binary(FRL_FN_LESS, keys, firsts));
}

/* Parts need sizes that are known, and a least score would give the unread keys a weight. */
bool frl_cached_attention_decompose(frl_layer *layer, frl_tensor **results)
{
    if (frl_input(layer, FRL_ATTENTION_SIZES) ||
        frl_layer_float(layer, FRL_ATTR_LEAST_SCORE) > -INFINITY)
        return false;
    frl_graph *graph = layer->graph;
    frl_tensor *queries = frl_input(layer, FRL_ATTENTION_QUERIES);
    const int64_t held = frl_input(layer, FRL_ATTENTION_PAST_KEYS)->dims[POSITIONS];
    const int64_t added = frl_input(layer, FRL_ATTENTION_KEYS)->dims[POSITIONS];
    const int64_t width = frl_planned_mask_width(layer);
    frl_tensor *past = place_column(layer, 0, 0, (double)held);
    frl_tensor *total = frl_make_binary(FRL_FN_MAX, place_column(layer, 1, 1, INFINITY), past);
    total = frl_make_binary(FRL_FN_MIN, total, frl_make_binary_by(FRL_FN_ADD, past, (double)added));
    frl_tensor *keys = count_up(graph, width ? width : held + added);
    frl_tensor *unread =
        or_before_window(layer, frl_make_binary(FRL_FN_GREATER_EQUAL, keys, total), keys, 1);
    frl_tensor *hidden = or_before_window(layer, unread, keys, queries->dims[POSITIONS]);
    frl_tensor *is_later = later_cached_keys(layer, keys);

    frl_tensor *inputs[] = {
        queries,
        joined(layer, FRL_ATTENTION_KEYS, past, unread),
        joined(layer, FRL_ATTENTION_VALUES, past, unread),
        frl_make_select(hidden, frl_make_scalar(graph, queries->type, -INFINITY),
                        merged_mask(layer, FRL_ATTENTION_MASK, is_later)),
        frl_make_binary(FRL_FN_OR, hidden, merged_mask(layer, FRL_ATTENTION_REPLACES, is_later)),
    };
    frl_layer *attention = frl_layer_begin(graph, FRL_OP_ATTENTION, FRL_COUNT_OF(inputs), inputs);
    frl_layer_copy_attributes(attention, layer);
    frl_layer_unset(attention, FRL_ATTR_WINDOW);
    frl_layer_unset(attention, FRL_ATTR_CAUSAL);
    frl_layer_unset(attention, FRL_ATTR_DIAGONAL);
    return frl_expand_to(results, frl_layer_end(attention));
}
