/* Rotary position embedding that was exported in pieces: x * cosines + rotate_half(x) * sines, or
 * for the halves a and b of x, concat(a * cosines - b * sines, b * cosines + a * sines). */
#include "passes/rewrite.h"

static const frl_layer *made_by(const frl_tensor *tensor, frl_op op, frl_function function)
{
    const frl_layer *layer = frl_sole_feeder(tensor, op);
    const bool suits = layer && tensor->type == FRL_FLOAT32 && frl_function_of(layer) == function &&
                       frl_input(layer, 0)->type == FRL_FLOAT32 && !frl_is_clamped(layer);
    return suits ? layer : NULL;
}

/* If the layer cuts out that half, 0 or 1, of every row of its input: that input. */
static frl_tensor *halved(const frl_layer *slice, int64_t half)
{
    if (!slice)
        return NULL;
    frl_tensor *x = frl_input(slice, 0);
    const frl_tensor *y = slice->outputs[0];
    const int last = x->rank - 1;
    for (int axis = 0; axis <= last; axis++)
        if (x->dims[axis] != y->dims[axis] * (axis == last ? 2 : 1) ||
            frl_list_of(slice, FRL_ATTR_STEPS).values[axis] != 1)
            return NULL;
    return frl_list_of(slice, FRL_ATTR_STARTS).values[last] == half * y->dims[last] ? x : NULL;
}

typedef struct rotated_halves {
    const frl_layer *first, *second, *negation, *concat;
} rotated_halves;

/* The x of concat(-x[..., half:], x[..., :half]), or NULL. */
static frl_tensor *find_halves(const frl_tensor *tensor, rotated_halves *found)
{
    const frl_layer *concat = found->concat = made_by(tensor, FRL_OP_CONCAT, 0);
    if (!concat || concat->input_count != 2 ||
        frl_layer_int(concat, FRL_ATTR_AXIS) != tensor->rank - 1)
        return NULL;
    found->negation = made_by(frl_input(concat, 0), FRL_OP_UNARY, FRL_FN_NEG);
    if (!found->negation)
        return NULL;
    found->first = made_by(frl_input(concat, 1), FRL_OP_SLICE, 0);
    found->second = made_by(frl_input(found->negation, 0), FRL_OP_SLICE, 0);
    frl_tensor *x = halved(found->first, 0);
    return x == halved(found->second, 1) ? x : NULL;
}

static bool has_rows_like(const frl_tensor *table, const frl_tensor *x)
{
    return table->type == FRL_FLOAT32 && table->rank &&
           table->dims[table->rank - 1] == x->dims[x->rank - 1];
}

/* `side` is that of the rotated halves in the product `across`. */
static bool recognise(frl_layer *sum, const frl_layer *along, const frl_layer *across, size_t side)
{
    rotated_halves halves;
    frl_tensor *x = find_halves(frl_input(across, side), &halves);
    if (!x || (frl_input(along, 0) != x && frl_input(along, 1) != x))
        return false;
    frl_tensor *cosines = frl_input(along, frl_input(along, 0) == x);
    frl_tensor *sines = frl_input(across, !side);
    if (!frl_same_shape(x, sum->outputs[0]) || !has_rows_like(cosines, x) ||
        !has_rows_like(sines, x))
        return false;
    const frl_layer *pieces[] = {along,           halves.first,  halves.second,
                                 halves.negation, halves.concat, across};
    for (size_t i = 0; i < FRL_COUNT_OF(pieces); i++)
        frl_edit_include(pieces[i]);
    return frl_replace(sum, frl_layer_end(frl_layer_begin(sum->graph, FRL_OP_ROTARY,
                                                          FRL_TENSORS(x, cosines, sines))));
}

/* Whether two slices of one tensor differ only in that b starts each row where a ends it. */
static bool are_neighbours(const frl_layer *a, const frl_layer *b)
{
    if (!a || !b || frl_input(a, 0) != frl_input(b, 0) ||
        !frl_same_shape(a->outputs[0], b->outputs[0]))
        return false;
    const frl_tensor *half = a->outputs[0];
    for (int axis = 0; axis < half->rank; axis++) {
        const int64_t apart = frl_list_of(b, FRL_ATTR_STARTS).values[axis] -
                              frl_list_of(a, FRL_ATTR_STARTS).values[axis];
        if (apart != (axis == half->rank - 1 ? half->dims[axis] : 0) ||
            frl_list_of(a, FRL_ATTR_STEPS).values[axis] != 1 ||
            frl_list_of(b, FRL_ATTR_STEPS).values[axis] != 1)
            return false;
    }
    return true;
}

/* The slice that covers that one and its neighbour. */
static frl_tensor *both_halves(const frl_layer *first)
{
    const frl_tensor *half = first->outputs[0];
    const int64_t *starts = frl_list_of(first, FRL_ATTR_STARTS).values;
    int64_t ends[FRL_MAX_RANK];
    for (int axis = 0; axis < half->rank; axis++)
        ends[axis] = starts[axis] + half->dims[axis] * (axis == half->rank - 1 ? 2 : 1);
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, frl_input(first, 0));
    frl_layer_set_ints(slice, FRL_ATTR_STARTS, (size_t)half->rank, starts);
    frl_layer_set_ints(slice, FRL_ATTR_ENDS, (size_t)half->rank, ends);
    return frl_layer_end(slice);
}

static bool multiplies(const frl_layer *product, const frl_tensor *a, const frl_tensor *b)
{
    return (frl_input(product, 0) == a && frl_input(product, 1) == b) ||
           (frl_input(product, 0) == b && frl_input(product, 1) == a);
}

static bool recognise_joined(frl_layer *concat)
{
    const frl_tensor *y = concat->outputs[0];
    if (concat->input_count != 2 || frl_layer_int(concat, FRL_ATTR_AXIS) != y->rank - 1)
        return false;
    const frl_layer *pieces[6] = {made_by(frl_input(concat, 0), FRL_OP_BINARY, FRL_FN_SUB),
                                  made_by(frl_input(concat, 1), FRL_OP_BINARY, FRL_FN_ADD)};
    const frl_layer **products = pieces + 2;
    for (size_t i = 0; i < 4; i++) {
        if (!pieces[i / 2])
            return false;
        products[i] = made_by(frl_input(pieces[i / 2], i % 2), FRL_OP_BINARY, FRL_FN_MUL);
        if (!products[i])
            return false;
    }
    for (size_t sides = 0; sides < 8; sides++) {
        frl_tensor *a = frl_input(products[0], sides & 1);
        frl_tensor *cosines = frl_input(products[0], !(sides & 1));
        frl_tensor *b = frl_input(products[1], sides >> 1 & 1);
        frl_tensor *sines = frl_input(products[1], !(sides >> 1 & 1));
        const frl_layer *first = frl_feeder(a, FRL_OP_SLICE);
        if (!multiplies(products[2 + sides / 4], b, cosines) ||
            !multiplies(products[3 - sides / 4], a, sines) ||
            !are_neighbours(first, frl_feeder(b, FRL_OP_SLICE)) ||
            !frl_same_shape(a, frl_input(concat, 0)) || !has_rows_like(cosines, a) ||
            !has_rows_like(sines, a))
            continue;
        for (size_t i = 0; i < FRL_COUNT_OF(pieces); i++)
            frl_edit_include(pieces[i]);
        frl_tensor *inputs[] = {both_halves(first),
                                frl_make_concat(-1, FRL_TENSORS(cosines, cosines)),
                                frl_make_concat(-1, FRL_TENSORS(sines, sines))};
        return frl_replace(concat, frl_layer_end(frl_layer_begin(concat->graph, FRL_OP_ROTARY,
                                                                 FRL_COUNT_OF(inputs), inputs)));
    }
    return false;
}

bool frl_recognise_rotary(frl_layer *layer)
{
    if (layer->op == FRL_OP_CONCAT)
        return frl_may_round(layer->outputs[0]) && recognise_joined(layer);
    if (frl_function_of(layer) != FRL_FN_ADD || frl_is_clamped(layer) ||
        layer->outputs[0]->type != FRL_FLOAT32 || !frl_may_round(layer->outputs[0]))
        return false;
    const frl_layer *products[] = {made_by(frl_input(layer, 0), FRL_OP_BINARY, FRL_FN_MUL),
                                   made_by(frl_input(layer, 1), FRL_OP_BINARY, FRL_FN_MUL)};
    for (size_t i = 0; i < 4 && products[0] && products[1]; i++)
        if (recognise(layer, products[i / 2], products[!(i / 2)], i % 2))
            return true;
    return false;
}
