/* Transposes that a matrix product can do without. */
#include "graph/compressed.h"
#include "passes/rewrite.h"
#include "passes/walk.h"

#define MOST_ROWS (1 << 18)

static bool fold_into_flag(frl_layer *layer, size_t side)
{
    const frl_layer *transpose = frl_feeder(frl_input(layer, side), FRL_OP_TRANSPOSE);
    if (!transpose || !frl_keeps_encoding(transpose) || !frl_swaps_last_two(transpose) ||
        (!side && frl_quantises_input(layer)))
        return false;
    frl_tensor *operands[] = {frl_input(layer, 0), frl_input(layer, 1)};
    operands[side] = frl_input(transpose, 0);
    frl_attr flag = side ? FRL_ATTR_TRANSPOSE_B : FRL_ATTR_TRANSPOSE_A;
    frl_edit_include(transpose);
    frl_layer *folded = frl_begin_weighted(layer, operands[0], operands[1], frl_input(layer, 2));
    frl_layer_set_int(folded, flag, !frl_layer_int(layer, flag));
    return frl_replace(layer, frl_layer_end(folded));
}

/* The walk along one row of `a`, if each row is a permutation of the same row of the source. */
static bool walk_within_rows(const frl_layer *transpose, const frl_tensor *a, frl_walk *row)
{
    int64_t depth = a->dims[a->rank - 1];
    frl_tensor matrix = {.rank = 2, .dims = {(int64_t)frl_tensor_count(a) / depth, depth}};
    frl_walk walk = frl_walk_of(frl_input(transpose, 0));
    frl_walk axes[2];
    if (!frl_walk_follow(&walk, transpose) || !frl_walk_split(&walk, &matrix, axes))
        return false;
    *row = axes[1];
    return !axes[0].count || (axes[0].count == 1 && axes[0].loops[0].stride == depth);
}

/* A channels-first flatten before a fully connected layer: its weights are permuted instead. */
static bool fold_into_weights(frl_layer *layer)
{
    const frl_tensor *a = frl_input(layer, 0);
    frl_tensor *b = frl_input(layer, 1);
    const frl_layer *reshape = frl_feeder(a, FRL_OP_RESHAPE);
    const frl_layer *transpose =
        reshape ? frl_feeder(frl_input(reshape, 0), FRL_OP_TRANSPOSE) : NULL;
    int64_t depth = a->dims[a->rank - 1];
    frl_walk row;
    if (!transpose || !b->is_constant || frl_is_compressed(b, NULL) ||
        frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) || depth > MOST_ROWS ||
        !frl_same_encoding(frl_input(transpose, 0), a) || !walk_within_rows(transpose, a, &row))
        return false;

    int64_t *indices = frl_graph_allocate(layer->graph, (size_t)depth, sizeof *indices);
    if (!indices)
        return false;
    for (int64_t i = 0; i < depth; i++)
        indices[frl_walk_offset(&row, i)] = i;
    int axis = b->rank - (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) ? 1 : 2);
    frl_tensor *weights = frl_take(b, axis, (size_t)depth, indices);
    layer->graph->origins = reshape->origins;
    frl_tensor *rows = frl_reshape_as(frl_input(transpose, 0), a);
    frl_edit_at(layer);
    frl_edit_include(transpose);
    return frl_replace(
        layer, frl_layer_end(frl_begin_weighted(layer, rows, weights, frl_input(layer, 2))));
}

bool frl_fold_matmul_operands(frl_layer *layer)
{
    return fold_into_flag(layer, 0) || fold_into_flag(layer, 1) || fold_into_weights(layer);
}

/* Float weights are packed from the matrix that the model has, which may be compressed or tied to
 * an embedding, and not from a transposed copy of it. */
bool frl_untranspose_weights(frl_layer *layer)
{
    const frl_tensor *b = frl_input(layer, 1);
    const frl_layer *recipe = b->is_constant && !b->data && b->rank == 2 ? b->recipe : NULL;
    if (recipe && recipe->op == FRL_OP_CAST)
        recipe = frl_input(recipe, 0)->recipe;
    if (!recipe || recipe->op != FRL_OP_TRANSPOSE || !frl_swaps_last_two(recipe) ||
        !frl_type_is_float(frl_input(recipe, 0)->type) || frl_input(recipe, 0)->is_costly)
        return false;
    frl_tensor *weights =
        frl_make_cast(frl_graph_adopt(layer->graph, frl_input(recipe, 0)), b->type);
    frl_layer *folded =
        frl_begin_weighted(layer, frl_input(layer, 0), weights, frl_input(layer, 2));
    frl_layer_set_int(folded, FRL_ATTR_TRANSPOSE_B, !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B));
    return frl_replace(layer, frl_layer_end(folded));
}
