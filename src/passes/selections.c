/* Finds selections that were written as reshapes and transposes, as channel shuffles are. */
#include "passes/selections.h"

#include "passes/walk.h"

#define LONGEST_CHAIN 6
#define MOST_READERS 8
#define LONG_RUN 8

static bool slice_selection(const frl_layer *slice, frl_selection *selection)
{
    const frl_tensor *x = frl_input(slice, 0);
    const int64_t *starts = frl_layer_ints(slice, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(slice, FRL_ATTR_STEPS, NULL);
    int found = 0;
    for (int i = 0; i < x->rank; i++) {
        int64_t size = slice->outputs[0]->dims[i];
        if (size == x->dims[i] && (steps[i] == 1 || size == 1))
            continue;
        *selection = (frl_selection){i, (size_t)size, x->dims[i], NULL, starts[i], steps[i]};
        found++;
    }
    return found == 1;
}

static bool gather_selection(const frl_layer *gather, frl_selection *selection)
{
    frl_tensor *indices = frl_input(gather, 1);
    if (!indices->is_constant || indices->rank != 1 || indices->dims[0] > FRL_MOST_CHANNELS ||
        frl_layer_int(gather, FRL_ATTR_BATCH_DIMS))
        return false;
    int axis = (int)frl_layer_int(gather, FRL_ATTR_AXIS);
    int64_t whole = frl_input(gather, 0)->dims[axis];
    const int64_t *values = frl_constant_values(frl_make_cast(indices, FRL_INT64));
    *selection = (frl_selection){axis, (size_t)indices->dims[0], whole, values, 0, 0};
    for (size_t i = 0; values && i < selection->count; i++) {
        if (values[i] < -whole || values[i] >= whole)
            return false;
    }
    return values != NULL;
}

static bool is_selecting(const frl_layer *layer)
{
    return layer && (layer->op == FRL_OP_SLICE || layer->op == FRL_OP_GATHER);
}

bool frl_selection_of(const frl_layer *layer, frl_selection *selection)
{
    if (!is_selecting(layer) || !frl_keeps_encoding(layer))
        return false;
    return layer->op == FRL_OP_SLICE ? slice_selection(layer, selection)
                                     : gather_selection(layer, selection);
}

/* Whether its producer can go once each reader has gone past it, with no more bytes moved. */
static bool is_shared_out(const frl_tensor *tensor)
{
    if (tensor->use_count == 1 || tensor->use_count > MOST_READERS)
        return tensor->use_count == 1;
    size_t taken = 0;
    FRL_EACH_USE (use, tensor) {
        if (!is_selecting(use->layer))
            return false;
        taken += frl_tensor_count(use->layer->outputs[0]);
    }
    return taken <= frl_tensor_count(tensor);
}

bool frl_merge_selections(frl_layer *layer)
{
    frl_selection outer;
    frl_selection inner;
    const frl_layer *earlier = frl_feeder(frl_input(layer, 0), 0);
    if (!is_selecting(earlier) || !frl_selection_of(layer, &outer) ||
        outer.count > FRL_MOST_CHANNELS || !frl_selection_of(earlier, &inner) ||
        inner.axis != outer.axis)
        return false;
    /* A contiguous slice is free where it is, but not as part of a gather that stays. */
    if (outer.step == 1 && inner.step != 1 && !is_shared_out(earlier->outputs[0]))
        return false;
    int64_t *indices = frl_graph_allocate(layer->graph, outer.count, sizeof *indices);
    for (size_t i = 0; indices && i < outer.count; i++)
        indices[i] = frl_selected(&inner, (size_t)frl_selected(&outer, i));
    frl_edit_include(earlier);
    return indices &&
           frl_replace(layer, frl_take(frl_input(earlier, 0), outer.axis, outer.count, indices));
}

/* The one axis along which the walk is not simply that of the source, or -1. */
static int changed_axis(const frl_walk *axes, const frl_tensor *source, const frl_tensor *result)
{
    int changed = -1;
    int64_t stride = 1;
    for (int i = source->rank - 1; i >= 0; stride *= source->dims[i--]) {
        const frl_walk *axis = &axes[i];
        if (source->dims[i] == result->dims[i] &&
            (!axis->count || (axis->count == 1 && axis->loops[0].stride == stride)))
            continue;
        if (changed >= 0)
            return -1;
        changed = i;
    }
    return changed;
}

/* `chain` runs backwards, from the layer to be replaced to the one that reads the source. */
static bool replace_chain(frl_layer *const *chain, size_t length)
{
    frl_tensor *source = frl_input(chain[length - 1], 0);
    const frl_tensor *result = chain[0]->outputs[0];
    frl_walk walk = frl_walk_of(source);
    for (size_t i = length; i-- > 0;) {
        if (!frl_walk_follow(&walk, chain[i]))
            return false;
    }
    frl_walk axes[FRL_MAX_RANK];
    int axis = frl_walk_split(&walk, result, axes) ? changed_axis(axes, source, result) : -1;
    if (axis < 0 || result->dims[axis] > FRL_MOST_CHANNELS)
        return false;
    /* Long runs along the last axis are quicker to copy as they are than by their indices. */
    const frl_walk *along = &axes[axis];
    if (along->count > 1 && along->loops[along->count - 1].stride == 1 &&
        along->loops[along->count - 1].size >= LONG_RUN)
        return false;

    int64_t stride = frl_count_between(source, axis + 1, source->rank);
    size_t count = (size_t)result->dims[axis];
    int64_t *indices = frl_graph_allocate(source->graph, count, sizeof *indices);
    for (size_t i = 0; indices && i < count; i++) {
        int64_t offset = walk.offset + frl_walk_offset(along, (int64_t)i);
        indices[i] = offset / stride;
        if (offset % stride || indices[i] >= source->dims[axis])
            return false;
    }
    for (size_t i = 1; i < length; i++)
        frl_edit_include(chain[i]);
    return indices && frl_replace(chain[0], frl_take(source, axis, count, indices));
}

bool frl_recognise_selection(frl_layer *layer)
{
    int rank = layer->outputs[0]->rank;
    frl_layer *chain[LONGEST_CHAIN];
    bool reshapes = false;
    bool moves = false;
    frl_layer *link = rank >= 2 ? layer : NULL;
    for (size_t length = 1; link && length <= LONGEST_CHAIN; length++) {
        if (link->op != FRL_OP_RESHAPE && link->op != FRL_OP_TRANSPOSE && !is_selecting(link))
            return false;
        if (!frl_keeps_encoding(link) || (link != layer && !is_shared_out(link->outputs[0])))
            return false;
        chain[length - 1] = link;
        reshapes |= link->op == FRL_OP_RESHAPE;
        moves |= link->op != FRL_OP_RESHAPE;
        if (reshapes && moves && frl_input(link, 0)->rank == rank && replace_chain(chain, length))
            return true;
        link = frl_feeder(frl_input(link, 0), 0);
    }
    return false;
}
