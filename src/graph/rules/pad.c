#include "graph/rules/quantised.h"

bool frl_pad_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *value = frl_input(layer, 1);
    if (value && value->type != x->type)
        return frl_layer_fail(layer, "the input is %s but the value is %s", frl_type_name(x->type),
                              frl_type_name(value->type));
    return frl_check_range(layer, FRL_ATTR_BORDER, FRL_BORDER_CONSTANT, FRL_BORDER_WRAP) &&
           frl_check_range(layer, FRL_ATTR_PADS, -INT32_MAX, INT32_MAX) && frl_move_types(layer);
}

/* Fills zeroed `pads` for every axis: the leading ones, then the trailing. */
static bool read_pads(const frl_layer *layer, int64_t *pads)
{
    int rank = frl_input(layer, 0)->rank;
    frl_list given = frl_list_of(layer, FRL_ATTR_PADS);
    frl_axes axes;
    if (!frl_read_axes(layer, FRL_ATTR_AXES, rank, (size_t)rank, &axes) ||
        !frl_check_length(layer, FRL_ATTR_PADS, 2 * (size_t)axes.count))
        return false;
    for (int i = 0; given.count && i < axes.count; i++) {
        pads[axes.items[i]] = given.values[i];
        pads[rank + axes.items[i]] = given.values[axes.count + i];
    }
    return true;
}

/* Takes the negative pads out of `pads`, and cuts them off the input. */
static frl_tensor *crop(const frl_layer *layer, int64_t *pads)
{
    frl_tensor *x = frl_input(layer, 0);
    int64_t starts[FRL_MAX_RANK] = {0};
    int64_t ends[FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t *trailing = &pads[x->rank + axis];
        starts[axis] = FRL_MAX(-pads[axis], 0);
        ends[axis] = x->dims[axis] + FRL_MIN(*trailing, 0);
        if (ends[axis] < starts[axis]) {
            frl_layer_fail(layer, "the pads remove %" PRId64 " but axis %d has only %" PRId64,
                           x->dims[axis] + starts[axis] - ends[axis], axis, x->dims[axis]);
            return NULL;
        }
        pads[axis] = FRL_MAX(pads[axis], 0);
        *trailing = FRL_MAX(*trailing, 0);
    }
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_ints(slice, FRL_ATTR_STARTS, (size_t)x->rank, starts);
    frl_layer_set_ints(slice, FRL_ATTR_ENDS, (size_t)x->rank, ends);
    return frl_layer_end(slice);
}

static void set_pads(frl_layer *layer, const int64_t *pads)
{
    frl_layer_unset(layer, FRL_ATTR_AXES);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * (size_t)frl_input(layer, 0)->rank, pads);
}

bool frl_pad_expand(frl_layer *layer, frl_tensor **results)
{
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    if (!read_pads(layer, pads))
        return false;
    bool crops = false;
    bool grows = false;
    for (size_t i = 0; i < FRL_COUNT_OF(pads); i++) {
        crops = crops || pads[i] < 0;
        grows = grows || pads[i] > 0;
    }
    if (!crops)
        return !grows && frl_expand_to(results, frl_input(layer, 0));
    frl_tensor *inputs[] = {crop(layer, pads), frl_input(layer, 1)};
    frl_layer *inner = frl_begin_again(layer, inputs);
    if (inner)
        set_pads(inner, pads);
    return frl_expand_to(results, frl_layer_end(inner));
}

bool frl_pad_resolve(frl_layer *layer)
{
    const frl_tensor *value = frl_input(layer, 1);
    frl_dims shape = frl_dims_of(frl_input(layer, 0));
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    if (!read_pads(layer, pads) || !frl_refuse_per_axis(layer))
        return false;
    if (value && frl_tensor_count(value) != 1)
        return frl_layer_fail(layer, "the value is %s but must be a single one",
                              FRL_SHAPE_OF(value));
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t added = pads[axis] + pads[shape.rank + axis];
        if (added && !shape.dims[axis] && frl_layer_int(layer, FRL_ATTR_BORDER))
            return frl_layer_fail(layer, "axis %d is empty, so it has no border to repeat", axis);
        shape.dims[axis] += added;
    }
    set_pads(layer, pads);
    return frl_give_shape(layer, 0, &shape);
}
