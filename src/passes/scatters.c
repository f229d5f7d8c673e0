/* `x[:] = y` as PyTorch exports it: a scatter whose indices name every element of x, in order. */
#include "passes/rewrite.h"

static bool counts_up(frl_graph *graph, frl_tensor *list)
{
    const void *values = frl_constant_values(frl_graph_adopt(graph, list));
    size_t i = 0;
    while (values && i < frl_tensor_count(list) &&
           frl_load_int(values, list->type, i) == (int64_t)i)
        i++;
    return i == frl_tensor_count(list);
}

/* Whether the constant holds, for each element of `x`, its index along `axis`. It is as large as
 * `x`, so only the list that it repeats is computed. */
static bool holds_coordinates(frl_tensor *piece, const frl_tensor *x, int axis)
{
    if (frl_tensor_count(piece) != frl_tensor_count(x))
        return false;
    while (piece->recipe && piece->recipe->op == FRL_OP_RESHAPE)
        piece = frl_input(piece->recipe, 0);
    if (piece->recipe && piece->recipe->op == FRL_OP_BROADCAST && frl_same_shape(piece, x)) {
        piece = frl_input(piece->recipe, 0);
        if (!frl_varies_along(piece, x, axis))
            return false;
    }
    return (int64_t)frl_tensor_count(piece) == x->dims[axis] && counts_up(x->graph, piece);
}

bool frl_drop_whole_scatter(frl_layer *layer)
{
    const frl_tensor *y = layer->outputs[0];
    const frl_tensor *indices = frl_input(layer, 1);
    frl_tensor *updates = frl_input(layer, 2);
    const frl_layer *concat = indices->is_constant ? indices->recipe : NULL;
    if (frl_function_of(layer) || !frl_same_shape(updates, y) || !frl_same_encoding(updates, y) ||
        !concat || concat->op != FRL_OP_CONCAT || concat->input_count != (size_t)y->rank ||
        indices->rank != y->rank + 1 || frl_layer_int(concat, FRL_ATTR_AXIS) != y->rank)
        return false;
    for (int axis = 0; axis < y->rank; axis++) {
        if (!holds_coordinates(frl_input(concat, (size_t)axis), y, axis))
            return false;
    }
    return frl_replace(layer, updates);
}
