/* Permutations, and transposes that follow one another. */
#include "passes/rewrite.h"
#include "passes/walk.h"

frl_permutation frl_permutation_of(const frl_layer *transpose)
{
    frl_permutation permutation = {.rank = transpose->outputs[0]->rank};
    const int64_t *axes = frl_layer_ints(transpose, FRL_ATTR_PERMUTATION, NULL);
    for (int i = 0; i < permutation.rank; i++)
        permutation.axes[i] = axes[i];
    return permutation;
}

frl_permutation frl_inverse(const frl_permutation *permutation)
{
    frl_permutation inverse = {.rank = permutation->rank};
    for (int i = 0; i < inverse.rank; i++)
        inverse.axes[permutation->axes[i]] = i;
    return inverse;
}

frl_permutation frl_compose(const frl_permutation *first, const frl_permutation *second)
{
    frl_permutation both = {.rank = second->rank};
    for (int i = 0; i < both.rank; i++)
        both.axes[i] = first->axes[second->axes[i]];
    return both;
}

bool frl_reorders(const frl_permutation *permutation, const int64_t *dims)
{
    int64_t last = -1;
    for (int i = 0; i < permutation->rank; i++) {
        int64_t axis = permutation->axes[i];
        if (dims[axis] == 1)
            continue;
        if (axis < last)
            return true;
        last = axis;
    }
    return false;
}

bool frl_swaps_last_two(const frl_layer *transpose)
{
    frl_permutation permutation = frl_permutation_of(transpose);
    int rank = permutation.rank;
    for (int i = 0; i < rank - 2; i++) {
        if (permutation.axes[i] != i)
            return false;
    }
    return permutation.axes[rank - 1] == rank - 2;
}

static bool is_identity(const frl_permutation *permutation)
{
    for (int i = 0; i < permutation->rank; i++) {
        if (permutation->axes[i] != i)
            return false;
    }
    return true;
}

static frl_layer *plain_transpose(const frl_tensor *tensor)
{
    frl_layer *transpose = frl_feeder(tensor, FRL_OP_TRANSPOSE);
    return transpose && frl_keeps_encoding(transpose) ? transpose : NULL;
}

frl_tensor *frl_permute(frl_tensor *x, const frl_permutation *permutation)
{
    const frl_layer *earlier = plain_transpose(x);
    frl_permutation whole = *permutation;
    if (earlier) {
        frl_permutation first = frl_permutation_of(earlier);
        whole = frl_compose(&first, permutation);
        x = frl_input(earlier, 0);
    }
    if (!x || is_identity(&whole))
        return x;
    frl_origins origins = x->graph->origins;
    if (earlier)
        frl_edit_include(earlier);
    frl_tensor *result = frl_make_transpose(x, (size_t)whole.rank, whole.axes);
    x->graph->origins = origins;
    return result;
}

bool frl_merge_transposes(frl_layer *layer)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_permutation permutation = frl_permutation_of(layer);
    return plain_transpose(x) && frl_replace(layer, frl_permute(x, &permutation));
}

bool frl_transpose_as_reshape(frl_layer *layer)
{
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *output = layer->outputs[0];
    frl_permutation permutation = frl_permutation_of(layer);
    return frl_keeps_encoding(layer) && !frl_reorders(&permutation, x->dims) &&
           frl_replace(layer, frl_reshape_as(x, output));
}

/* The loops of a walk that visits everything once are the axes of some reshape of the source. */
static frl_tensor *transpose_by_walk(frl_tensor *source, const frl_walk *walk)
{
    int64_t dims[FRL_MAX_RANK];
    int64_t axes[FRL_MAX_RANK];
    if (walk->count <= 1)
        return source;
    for (int i = 0; i < walk->count; i++) {
        axes[i] = 0;
        for (int j = 0; j < walk->count; j++)
            axes[i] += walk->loops[j].stride > walk->loops[i].stride;
        dims[axes[i]] = walk->loops[i].size;
    }
    return frl_make_transpose(frl_make_reshape(source, (size_t)walk->count, dims),
                              (size_t)walk->count, axes);
}

/* A transpose, a reshape and a transpose are at most one transpose between reshapes. */
bool frl_merge_across_reshape(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    const frl_layer *reshape = frl_feeder(frl_input(layer, 0), FRL_OP_RESHAPE);
    const frl_layer *first = reshape ? plain_transpose(frl_input(reshape, 0)) : NULL;
    if (!first || !frl_same_encoding(first->outputs[0], output))
        return false;
    frl_tensor *source = frl_input(first, 0);
    frl_walk walk = frl_walk_of(source);
    if (!frl_walk_follow(&walk, first) || !frl_walk_follow(&walk, layer) ||
        walk.count > FRL_MAX_RANK)
        return false;
    bool first_stays = first->outputs[0]->use_count > 1 || reshape->outputs[0]->use_count > 1;
    if (first_stays && walk.count > 1)
        return false;
    frl_edit_include(first);
    frl_edit_include(reshape);
    frl_tensor *moved = transpose_by_walk(source, &walk);
    return frl_replace(layer, frl_reshape_as(moved, output));
}
