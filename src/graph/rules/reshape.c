/* Layers that give all the values another shape or order. */
#include "graph/rules/quantised.h"

static bool read_shape(const frl_layer *layer, int64_t least, frl_dims *shape)
{
    frl_list list = frl_list_of(layer, FRL_ATTR_SHAPE);
    *shape = (frl_dims){0};
    if (list.count > FRL_MAX_RANK)
        return frl_layer_unsupported(layer, "the shape has rank %zu but the most is %d", list.count,
                                     FRL_MAX_RANK);
    for (size_t i = 0; i < list.count; i++)
        shape->dims[shape->rank++] = list.values[i];
    return frl_check_range(layer, FRL_ATTR_SHAPE, least, INT64_MAX);
}

static bool resolve_shape(frl_layer *layer, const frl_dims *shape)
{
    frl_layer_set_ints(layer, FRL_ATTR_SHAPE, (size_t)shape->rank, shape->dims);
    return frl_give_shape(layer, 0, shape);
}

/* ---- Reshaping ---- */

static bool complete_shape(const frl_layer *layer, frl_dims *shape)
{
    const frl_tensor *x = frl_input(layer, 0);
    int64_t known = 1;
    int open = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t *size = &shape->dims[axis];
        if (*size == 0 && frl_layer_int(layer, FRL_ATTR_COPY_ZEROS) && axis < x->rank)
            *size = x->dims[axis];
        if (*size == -1 && open >= 0)
            return frl_layer_fail(layer, "the shape leaves both axis %d and axis %d open", open,
                                  axis);
        if (*size == -1)
            open = axis;
        else if (!frl_checked_mul(known, *size, &known))
            return frl_fail_overflow(layer, FRL_ATTR_SHAPE);
    }
    int64_t count = (int64_t)frl_tensor_count(x);
    if (open >= 0 ? !known || count % known : known != count)
        return frl_layer_fail(layer,
                              "the input is %s, with %" PRId64 " values, but the shape is %s",
                              FRL_SHAPE_OF(x), count, FRL_SHAPE_OF(shape));
    if (open >= 0)
        shape->dims[open] = count / known;
    return true;
}

/* The scales' axis survives if some output axis has its size, and as much before it. */
static bool follow_scales(frl_layer *layer, const frl_dims *shape)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (!frl_is_per_axis(x))
        return true;
    int64_t wanted = frl_count_between(x, 0, x->quantisation.axis);
    int64_t before = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (before == wanted && shape->dims[axis] == x->dims[x->quantisation.axis]) {
            frl_move_scale_axis(layer, axis);
            return true;
        }
        if (!frl_checked_mul(before, shape->dims[axis], &before))
            break;
    }
    return frl_refuse_per_axis(layer);
}

bool frl_reshape_resolve(frl_layer *layer)
{
    frl_dims shape;
    if (!read_shape(layer, -1, &shape) || !complete_shape(layer, &shape) ||
        !frl_check_scale_axis(layer, frl_input(layer, 0)) || !follow_scales(layer, &shape))
        return false;
    frl_layer_unset(layer, FRL_ATTR_COPY_ZEROS);
    return resolve_shape(layer, &shape);
}

bool frl_reshape_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    return frl_reshape_resolve(layer) && frl_same_shape(x, layer->outputs[0]) &&
           frl_expand_to(results, x);
}

bool frl_squeeze_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    bool named = frl_list_of(layer, FRL_ATTR_AXES).count > 0;
    bool chosen[FRL_MAX_RANK];
    if (!frl_resolve_axis_set(layer, x->rank, 0, chosen))
        return false;
    frl_dims shape = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        if (named && chosen[axis] && x->dims[axis] != 1)
            return frl_layer_fail(layer, "axis %d of %s is squeezed but its size is not 1", axis,
                                  FRL_SHAPE_OF(x));
        if (!chosen[axis] || x->dims[axis] != 1)
            shape.dims[shape.rank++] = x->dims[axis];
    }
    return frl_expand_to(results, frl_reshape_to(x, &shape));
}

bool frl_unsqueeze_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    size_t rank = (size_t)x->rank + frl_list_of(layer, FRL_ATTR_AXES).count;
    frl_axes axes;
    if (rank > FRL_MAX_RANK)
        return frl_layer_unsupported(layer, "the output would have rank %zu but the most is %d",
                                     rank, FRL_MAX_RANK);
    if (!frl_read_axes(layer, FRL_ATTR_AXES, (int)rank, 0, &axes))
        return false;
    frl_dims shape = {(int)rank};
    for (int i = 0; i < axes.count; i++)
        shape.dims[axes.items[i]] = 1;
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        if (!shape.dims[axis])
            shape.dims[axis] = x->dims[next++];
    return frl_expand_to(results, frl_reshape_to(x, &shape));
}

bool frl_flatten_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    int axis = x->rank;
    if (frl_layer_int(layer, FRL_ATTR_AXIS) != x->rank && !frl_resolve_axis(layer, x->rank, &axis))
        return false;
    frl_dims shape = {2, {frl_count_between(x, 0, axis), frl_count_between(x, axis, x->rank)}};
    return frl_expand_to(results, frl_reshape_to(x, &shape));
}

/* ---- Transposing ---- */

bool frl_transpose_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_axes axes;
    if (!frl_check_length(layer, FRL_ATTR_PERMUTATION, (size_t)x->rank) ||
        !frl_read_axes(layer, FRL_ATTR_PERMUTATION, x->rank, 0, &axes))
        return false;
    int64_t permutation[FRL_MAX_RANK] = {0};
    frl_dims shape = {x->rank};
    for (int axis = 0; axis < x->rank; axis++) {
        permutation[axis] = axes.count ? axes.items[axis] : x->rank - 1 - axis;
        shape.dims[axis] = x->dims[permutation[axis]];
        if (permutation[axis] == x->quantisation.axis)
            frl_move_scale_axis(layer, axis);
    }
    frl_layer_set_ints(layer, FRL_ATTR_PERMUTATION, (size_t)x->rank, permutation);
    return frl_give_shape(layer, 0, &shape);
}

bool frl_transpose_expand(frl_layer *layer, frl_tensor **results)
{
    if (!frl_transpose_resolve(layer))
        return false;
    frl_list permutation = frl_list_of(layer, FRL_ATTR_PERMUTATION);
    for (size_t axis = 0; axis < permutation.count; axis++)
        if (permutation.values[axis] != (int64_t)axis)
            return false;
    return frl_expand_to(results, frl_input(layer, 0));
}

/* ---- Repeating ---- */

bool frl_broadcast_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_dims shape = frl_dims_of(x);
    frl_dims wanted;
    if (!read_shape(layer, 0, &wanted) || !frl_broadcast_dims(layer, &shape, &wanted))
        return false;
    frl_move_scale_axis(layer, x->quantisation.axis + shape.rank - x->rank);
    return resolve_shape(layer, &shape);
}

bool frl_broadcast_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    return frl_broadcast_resolve(layer) && frl_tensor_count(x) == frl_tensor_count(y) &&
           frl_expand_to(results, frl_make_reshape(x, (size_t)y->rank, y->dims));
}

bool frl_tile_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    int64_t repeats[FRL_MAX_RANK];
    if (!frl_check_range(layer, FRL_ATTR_REPEATS, 0, INT64_MAX) ||
        !frl_check_length(layer, FRL_ATTR_REPEATS, (size_t)x->rank) ||
        !frl_read_list(layer, FRL_ATTR_REPEATS, x->rank, 1, repeats))
        return false;
    /* The innermost axis goes alone, which makes long rows. The others go two at a time. */
    for (int axis = x->rank - 1, passes = 0; x && axis >= 0; axis--) {
        if (repeats[axis] == 1)
            continue;
        const int outer = passes++ && axis && repeats[axis - 1] != 1 ? axis - 1 : axis;
        frl_dims shape = frl_dims_of(x);
        frl_dims split = {1, {frl_count_between(x, 0, outer)}};
        frl_dims counts = {1, {1}};
        for (int i = outer; i <= axis; i++) {
            if (!frl_checked_mul(x->dims[i], repeats[i], &shape.dims[i]))
                return frl_fail_overflow(layer, FRL_ATTR_REPEATS);
            split.dims[split.rank++] = 1;
            split.dims[split.rank++] = frl_count_between(x, i, i < axis ? axis : x->rank);
            counts.dims[counts.rank++] = repeats[i];
            counts.dims[counts.rank++] = 1;
        }
        x = frl_make_with(FRL_OP_BROADCAST, frl_reshape_to(x, &split), FRL_ATTR_SHAPE,
                          (size_t)counts.rank, counts.dims);
        x = frl_reshape_to(x, &shape);
        axis = outer;
    }
    return frl_expand_to(results, x);
}
