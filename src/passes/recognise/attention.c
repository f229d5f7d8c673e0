/* Attention that was exported in pieces: a product, scales and masks, a softmax, and a product. */
#include <math.h>

#include "passes/heads.h"

#define MOST_STEPS 12
#define MILD_MASK 128.0F

/* A layer between the two products. */
typedef struct score_step {
    const frl_layer *layer;
    size_t side;  /* the input that the scores are */
    double scale; /* what later layers multiply them by */
    bool flipped; /* queries run along their last axis */
} score_step;

/* The steps go backwards, and the last is the product of queries and keys. */
typedef struct score_path {
    size_t count;
    score_step steps[MOST_STEPS];
    size_t softmax; /* its step */
    double beta, least_score, soft_cap;
    const frl_tensor *added; /* a mask that later steps add, and that no other may be summed with */
    const frl_tensor *tested; /* has a second use, in the condition of a step that zeroes weights */
    bool has_softmax, is_masked, drops_nan, is_safe;
} score_path;

static bool is_plain(const frl_layer *layer)
{
    return layer && layer->outputs[0]->type == FRL_FLOAT32 && layer->outputs[0]->rank >= 2 &&
           (layer->op == FRL_OP_CLAMP || !frl_is_clamped(layer));
}

static bool is_plain_product(const frl_layer *layer)
{
    return layer->op == FRL_OP_MATMUL && is_plain(layer) && !frl_input(layer, 2) &&
           !frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) &&
           frl_input(layer, 0)->type == FRL_FLOAT32 && frl_input(layer, 1)->type == FRL_FLOAT32;
}

static bool same_matrices(const frl_tensor *a, const frl_tensor *b)
{
    return a->rank >= 2 && a->type == b->type && frl_tensor_count(a) == frl_tensor_count(b) &&
           a->dims[a->rank - 1] == b->dims[b->rank - 1] &&
           a->dims[a->rank - 2] == b->dims[b->rank - 2];
}

/* where(is_nan(x), 0, x), if nothing else reads x. */
static bool zeroes_nans(const frl_layer *select)
{
    const frl_layer *test = frl_sole_feeder(frl_input(select, 0), FRL_OP_UNARY);
    const frl_tensor *x = frl_input(select, 2);
    double value;
    return test && frl_function_of(test) == FRL_FN_IS_NAN && frl_input(test, 0) == x &&
           x->use_count == 2 && frl_constant_scalar(frl_input(select, 1), &value) && value == 0;
}

/* The x of where(max(x) == -infinity, 0, softmax(x)), if nothing else reads it. Otherwise NULL. */
static const frl_tensor *safe_softmax_input(const frl_layer *select)
{
    const frl_layer *test = frl_sole_feeder(frl_input(select, 0), FRL_OP_BINARY);
    const frl_layer *reduce = test ? frl_sole_feeder(frl_input(test, 0), FRL_OP_REDUCE) : NULL;
    const frl_layer *softmax = frl_sole_feeder(frl_input(select, 2), FRL_OP_SOFTMAX);
    double lowest;
    double zero;
    if (!reduce || !softmax || !frl_constant_scalar(frl_input(test, 1), &lowest) ||
        !frl_constant_scalar(frl_input(select, 1), &zero))
        return NULL;
    const frl_tensor *x = frl_input(softmax, 0);
    const frl_list axes = frl_list_of(reduce, FRL_ATTR_AXES);
    const bool finds_largest =
        frl_function_of(reduce) == FRL_FN_MAX && frl_input(reduce, 0) == x && axes.count == 1 &&
        axes.values[0] == frl_layer_int(softmax, FRL_ATTR_AXIS) &&
        reduce->outputs[0]->rank == x->rank && test->outputs[0]->rank == x->rank;
    return finds_largest && frl_function_of(test) == FRL_FN_EQUAL && lowest == -INFINITY &&
                   zero == 0 && x->use_count == 2
               ? x
               : NULL;
}

/* For a SELECT after the softmax. */
static bool zeroes_weights(score_path *path, const frl_layer *select)
{
    if (zeroes_nans(select)) {
        path->drops_nan = true;
        path->tested = frl_input(select, 2);
    } else {
        path->is_safe = true;
        path->tested = safe_softmax_input(select);
    }
    return path->tested != NULL;
}

/* For a layer before the softmax. */
static bool is_masking(const frl_layer *layer)
{
    return layer->op == FRL_OP_SELECT ||
           (layer->op == FRL_OP_BINARY && frl_function_of(layer) == FRL_FN_ADD);
}

/* Whether it is a constant that can be summed with another mask ahead of the scores. Each value is
 * -infinity, or too small to swallow a score, to overflow or to cancel a mask that would. */
static bool is_mild(const frl_tensor *mask)
{
    const frl_layer *broadcast = frl_feeder(mask, FRL_OP_BROADCAST);
    mask = broadcast ? frl_input(broadcast, 0) : mask;
    const bool is_at_hand = mask->is_constant && mask->type == FRL_FLOAT32;
    const float *values = is_at_hand ? frl_constant_values((frl_tensor *)mask) : NULL;
    for (size_t i = 0; values && i < frl_tensor_count(mask); i++)
        if (values[i] != -INFINITY && !(fabsf(values[i]) <= MILD_MASK))
            return false;
    return values != NULL;
}

/* The layer has one mask to add, which is the sum of the steps'. That rounds as they do only if
 * all but one are mild. */
static bool adds_mask(score_path *path, const score_step *step)
{
    const frl_tensor *mask = frl_input(step->layer, !step->side);
    if (!path->added || frl_allows_fast_math(step->layer->graph) || is_mild(path->added)) {
        path->added = mask;
        return true;
    }
    return is_mild(mask);
}

/* Whether the layer hands on the scores that are its input `step->side`. Gives what they are there.
 */
static bool passes_scores(score_path *path, score_step *step)
{
    const frl_layer *layer = step->layer;
    const frl_tensor *x = frl_input(layer, step->side);
    double value;
    if (layer->op == FRL_OP_TRANSPOSE) {
        step->flipped = !step->flipped;
        return frl_swaps_last_two(layer) && frl_keeps_encoding(layer);
    }
    if (!same_matrices(x, layer->outputs[0]))
        return false;
    if (!path->has_softmax && layer->op == FRL_OP_SOFTMAX) {
        step->scale = path->beta = frl_layer_float(layer, FRL_ATTR_BETA);
        path->has_softmax = true;
        path->softmax = path->count - 1;
        return step->scale > 0 && !frl_layer_int(layer, FRL_ATTR_LOGARITHM) &&
               frl_layer_int(layer, FRL_ATTR_AXIS) == x->rank - 1 - step->flipped;
    }
    if (layer->op == FRL_OP_RESHAPE)
        return true;
    if (!path->has_softmax)
        return layer->op == FRL_OP_SELECT && step->side == 2 && zeroes_weights(path, layer);
    /* The later steps multiply it by the cap, and the masks come after it. */
    if (layer->op == FRL_OP_UNARY && frl_function_of(layer) == FRL_FN_TANH && !path->soft_cap) {
        path->soft_cap = step->scale;
        return isnormal((float)step->scale);
    }
    if (path->soft_cap && (layer->op == FRL_OP_CLAMP || is_masking(layer)))
        return false;
    if (layer->op == FRL_OP_CLAMP) {
        const double least = frl_layer_float(layer, FRL_ATTR_MIN) * step->scale;
        path->least_score = fmax(path->least_score, least);
        /* Attention holds its scores above a bound after it has masked them. */
        return frl_layer_float(layer, FRL_ATTR_MAX) == INFINITY && !path->is_masked;
    }
    path->is_masked |= is_masking(layer);
    /* The layer's mask is multiplied by this, which could overflow where the softmax does not. */
    if (is_masking(layer) && path->beta > 1)
        return false;
    if (layer->op == FRL_OP_SELECT)
        return step->side > 0;
    if (frl_scaled_operand(layer, &value) == x) {
        step->scale *= value;
        return value > 0;
    }
    return is_masking(layer) && adds_mask(path, step);
}

/* Extends the path from `x` back to the first product, or leaves it as it was. */
static bool trace(score_path *path, const frl_tensor *x, score_step step)
{
    step.layer = x == path->tested ? frl_feeder(x, 0) : frl_sole_feeder(x, 0);
    if (!is_plain(step.layer) || path->count == MOST_STEPS)
        return false;
    if (step.layer->op == FRL_OP_MATMUL) {
        path->steps[path->count] = step;
        bool ends = path->has_softmax && is_plain_product(step.layer);
        path->count += ends;
        return ends;
    }
    for (step.side = 0; step.side < FRL_MIN(step.layer->input_count, 3); step.side++) {
        score_path longer = *path;
        score_step earlier = longer.steps[longer.count++] = step;
        const frl_tensor *scores = frl_input(step.layer, step.side);
        if (scores && passes_scores(&longer, &earlier) && trace(&longer, scores, earlier)) {
            *path = longer;
            return true;
        }
    }
    return false;
}

/* ---- Masks ---- */

/* Without the broadcast that only repeats it. */
static frl_tensor *unrepeated(frl_tensor *mask)
{
    const frl_layer *broadcast = frl_feeder(mask, FRL_OP_BROADCAST);
    return broadcast ? frl_input(broadcast, 0) : mask;
}

/* A mask for the step's scores, as one for [batches, heads, queries, keys]. */
static frl_tensor *fit_mask(frl_tensor *mask, const score_step *step, frl_batching batching)
{
    if (!mask)
        return NULL;
    mask = unrepeated(mask);
    const frl_tensor *scores = step->layer->outputs[0];
    const int rank = scores->rank;
    frl_dims shape = frl_dims_of(scores);
    for (int back = 1; back <= rank; back++)
        shape.dims[rank - back] = back <= mask->rank ? mask->dims[mask->rank - back] : 1;
    int64_t fitted[] = {1, 1, shape.dims[rank - 2], shape.dims[rank - 1]};
    if (rank == 4 && scores->dims[0] == batching.batches) {
        memcpy(fitted, shape.dims, sizeof fitted);
    } else if ((int64_t)frl_tensor_count(mask) > fitted[2] * fitted[3]) {
        memcpy(shape.dims, scores->dims, (size_t)(rank - 2) * sizeof *shape.dims);
        mask = frl_make_with(FRL_OP_BROADCAST, mask, FRL_ATTR_SHAPE, (size_t)rank, shape.dims);
        fitted[0] = batching.batches;
        fitted[1] = batching.heads;
    }
    mask = frl_make_reshape(mask, FRL_COUNT_OF(fitted), fitted);
    return step->flipped ? frl_make_transpose(mask, FRL_INTS(0, 1, 3, 2)) : mask;
}

/* What the steps so far do to a score: add `values` to it, or where `replaces` holds, put them in
 * its place. Either may be NULL. */
typedef struct score_mask {
    frl_tensor *values, *replaces;
} score_mask;

static void follow_select(score_mask *mask, const score_step *step, frl_batching batching)
{
    const frl_layer *layer = step->layer;
    frl_tensor *condition = fit_mask(frl_input(layer, 0), step, batching);
    frl_tensor *choices[3];
    choices[step->side] =
        mask->values ? mask->values : frl_make_scalar(layer->graph, FRL_FLOAT32, 0);
    choices[3 - step->side] = fit_mask(frl_input(layer, 3 - step->side), step, batching);
    mask->values = frl_make_select(condition, choices[1], choices[2]);
    frl_tensor *replaces = step->side == 1 ? frl_make_unary(FRL_FN_NOT, condition) : condition;
    mask->replaces =
        mask->replaces ? frl_make_binary(FRL_FN_OR, mask->replaces, replaces) : replaces;
}

/* The mask goes through the same arithmetic as the scores do, so that it overflows where they
 * would.
 */
static void follow_binary(score_mask *mask, const score_step *step, frl_batching batching)
{
    if (!mask->values && !is_masking(step->layer))
        return;
    frl_tensor *operand = fit_mask(frl_input(step->layer, !step->side), step, batching);
    mask->values = mask->values
                       ? frl_make_binary(frl_function_of(step->layer), mask->values, operand)
                       : operand;
}

static score_mask make_mask(const score_path *path, frl_batching batching)
{
    score_mask mask = {0};
    for (size_t i = path->count; i-- > path->softmax;) {
        const score_step *step = &path->steps[i];
        if (step->layer->op == FRL_OP_SELECT)
            follow_select(&mask, step, batching);
        else if (step->layer->op == FRL_OP_BINARY)
            follow_binary(&mask, step, batching);
    }
    if (mask.values && path->beta != 1)
        mask.values = frl_make_binary_by(FRL_FN_MUL, mask.values, path->beta);
    return mask;
}

/* ---- The whole ---- */

static bool is_transposed(const frl_layer *product, size_t side)
{
    return frl_layer_int(product, side ? FRL_ATTR_TRANSPOSE_B : FRL_ATTR_TRANSPOSE_A);
}

/* An operand of the first product, which sums along the depth; or the values. */
static frl_head_operand operand_of(const frl_layer *product, size_t side, bool sums_depth)
{
    bool sums_columns = is_transposed(product, side) == side;
    return (frl_head_operand){product, frl_input(product, side), sums_columns != sums_depth,
                              sums_depth};
}

static bool recognise(frl_layer *layer, size_t side)
{
    score_path path = {.least_score = -INFINITY};
    const frl_tensor *weights = frl_input(layer, side);
    const frl_tensor *output = layer->outputs[0];
    score_step last = {.scale = 1, .flipped = is_transposed(layer, side) != side};
    if (!trace(&path, weights, last) || frl_count_between(weights, 0, weights->rank - 2) !=
                                            frl_count_between(output, 0, output->rank - 2))
        return false;

    const score_step *first = &path.steps[path.count - 1];
    const frl_head_operand operands[] = {operand_of(first->layer, first->flipped, true),
                                         operand_of(first->layer, !first->flipped, true),
                                         operand_of(layer, !side, false)};
    frl_heads heads;
    if (!frl_find_heads(operands, &heads) || !isnormal((float)(first->scale * heads.scale)))
        return false;
    frl_tensor *inputs[FRL_ATTENTION_REPLACES + 1];
    frl_make_heads(&heads, inputs);
    for (size_t i = path.count; i-- > 0;)
        frl_edit_include(path.steps[i].layer);
    const score_mask mask = make_mask(&path, heads.batching);
    inputs[FRL_ATTENTION_MASK] = mask.values;
    inputs[FRL_ATTENTION_REPLACES] = mask.replaces;

    frl_layer *attention =
        frl_layer_begin(layer->graph, FRL_OP_ATTENTION, FRL_COUNT_OF(inputs), inputs);
    frl_layer_set_float(attention, FRL_ATTR_ALPHA, first->scale * heads.scale);
    if (path.least_score > -INFINITY)
        frl_layer_set_float(attention, FRL_ATTR_LEAST_SCORE, path.least_score);
    if (path.soft_cap)
        frl_layer_set_float(attention, FRL_ATTR_SOFT_CAP, path.soft_cap);
    if (path.is_safe)
        frl_layer_set_int(attention, FRL_ATTR_SAFE_SOFTMAX, true);
    if (path.drops_nan)
        frl_layer_set_int(attention, FRL_ATTR_DROP_NAN, true);
    frl_tensor *y = frl_layer_end(attention);
    frl_edit_at(layer);
    if (side)
        y = frl_make_transpose(y, FRL_INTS(0, 1, 3, 2));
    return frl_replace(layer, frl_reshape_as(y, output));
}

bool frl_recognise_attention(frl_layer *layer)
{
    return is_plain_product(layer) && (recognise(layer, 0) || recognise(layer, 1));
}
