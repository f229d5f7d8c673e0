/* PyTorch exports `x.view(x.size(0), x.size(1), heads, depth)` as seven layers that compute the
 * shape, which every plan would fold again. A RESHAPE can keep those sizes by itself. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* Whether `piece` is a list of just the size of this axis of `x`. */
static bool is_size_of(const frl_tensor *piece, const frl_tensor *x, size_t axis)
{
    const frl_layer *list = frl_feeder(piece, FRL_OP_UNSQUEEZE);
    const frl_layer *gather = list ? frl_feeder(frl_input(list, 0), FRL_OP_GATHER) : NULL;
    const frl_layer *shape = gather ? frl_feeder(frl_input(gather, 0), FRL_OP_SHAPE) : NULL;
    if (!shape || frl_input(shape, 0) != x)
        return false;
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(list, FRL_ATTR_AXES, &count);
    frl_tensor *index = frl_input(gather, 1);
    double value = 0;
    return count == 1 && !axes[0] && !index->rank && frl_constant_scalar(index, &value) &&
           value == (double)axis && !frl_layer_int(gather, FRL_ATTR_AXIS) &&
           !frl_layer_int(gather, FRL_ATTR_BATCH_DIMS);
}

static void keep_own_sizes(frl_layer *reshape)
{
    const frl_layer *concat = frl_feeder(frl_layer_bound(reshape, FRL_ATTR_SHAPE), FRL_OP_CONCAT);
    if (!concat || concat->input_count > FRL_MAX_RANK || frl_layer_int(concat, FRL_ATTR_AXIS) ||
        frl_layer_bound(reshape, FRL_ATTR_COPY_ZEROS))
        return;
    int64_t dims[FRL_MAX_RANK] = {0};
    for (size_t axis = 0; axis < concat->input_count; axis++) {
        frl_tensor *piece = frl_input(concat, axis);
        double size = 0;
        if (is_size_of(piece, frl_input(reshape, 0), axis))
            continue;
        if (!frl_constant_scalar(piece, &size) || piece->rank != 1 || size == 0 || size < -1 ||
            size > INT32_MAX)
            return;
        dims[axis] = (int64_t)size;
    }
    frl_layer_set_ints(reshape, FRL_ATTR_SHAPE, concat->input_count, dims);
    frl_layer_set_int(reshape, FRL_ATTR_COPY_ZEROS, true);
}

void frl_keep_own_sizes(frl_graph *graph)
{
    FRL_EACH_LAYER (layer, graph) {
        if (layer->op == FRL_OP_RESHAPE)
            keep_own_sizes(layer);
    }
}
