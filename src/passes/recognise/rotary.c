/* Rotary position embedding that was exported in pieces: x * cosines + rotate_half(x) * sines. */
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

bool frl_recognise_rotary(frl_layer *layer)
{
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
