/* Layers that take positions from a tensor, or give them. */
#include <math.h>

#include "graph/rules/quantised.h"

bool frl_gather_types(frl_layer *layer)
{
    return frl_check_domain(layer, frl_input(layer, 1), "the index", FRL_ON_INTEGERS) &&
           frl_move_types(layer);
}

/* The input and the indices agree on their first BATCH_DIMS axes, of which there may be `most`. */
static bool resolve_batch_dims(frl_layer *layer, int most, int *batch)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *indices = frl_input(layer, 1);
    int64_t given = frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    if (given < 0 && given >= -indices->rank)
        frl_layer_set_int(layer, FRL_ATTR_BATCH_DIMS, given + indices->rank);
    if (!frl_check_range(layer, FRL_ATTR_BATCH_DIMS, 0, most))
        return false;
    *batch = (int)frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    for (int axis = 0; axis < *batch; axis++)
        if (x->dims[axis] != indices->dims[axis])
            return frl_layer_fail(layer,
                                  "the input is %s but the indices are %s, with %d batch axes",
                                  FRL_SHAPE_OF(x), FRL_SHAPE_OF(indices), *batch);
    return true;
}

bool frl_gather_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *indices = frl_input(layer, 1);
    int axis;
    int batch = 0;
    if (!frl_resolve_axis(layer, x->rank, &axis) ||
        !resolve_batch_dims(layer, FRL_MIN(axis, indices->rank), &batch) ||
        (axis == x->quantisation.axis && !frl_refuse_per_axis(layer)))
        return false;
    frl_dims shape = {0};
    frl_append_dims(&shape, x, 0, axis);
    frl_append_dims(&shape, indices, batch, indices->rank);
    frl_append_dims(&shape, x, axis + 1, x->rank);
    if (x->quantisation.axis > axis)
        frl_move_scale_axis(layer, x->quantisation.axis + shape.rank - x->rank);
    return frl_give_shape(layer, 0, &shape);
}

/* The shape of what rows of coordinates pick out. */
static bool picked_shape(frl_layer *layer, frl_dims *shape)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *indices = frl_input(layer, 1);
    int batch = 0;
    if (!frl_check_rank(layer, indices, "the index", 1, FRL_MAX_RANK) ||
        !resolve_batch_dims(layer, FRL_MIN(x->rank, indices->rank - 1), &batch) ||
        !frl_refuse_per_axis(layer))
        return false;
    int64_t depth = indices->dims[indices->rank - 1];
    if (depth > x->rank - batch)
        return frl_layer_fail(layer, "an index has %" PRId64 " coordinates but there are %d axes",
                              depth, x->rank - batch);
    frl_append_dims(shape, indices, 0, indices->rank - 1);
    frl_append_dims(shape, x, batch + (int)depth, x->rank);
    return true;
}

bool frl_gather_nd_resolve(frl_layer *layer)
{
    frl_dims shape = {0};
    return picked_shape(layer, &shape) && frl_give_shape(layer, 0, &shape);
}

static bool resolve_element_indices(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *indices = frl_input(layer, 1);
    int axis;
    if (!frl_resolve_axis(layer, x->rank, &axis) || !frl_refuse_per_axis(layer) ||
        !frl_check_rank(layer, indices, "the index", x->rank, x->rank))
        return false;
    for (int other = 0; other < x->rank; other++)
        if (other != axis && indices->dims[other] > x->dims[other])
            return frl_layer_fail(layer, "the indices are %s but the input is only %s",
                                  FRL_SHAPE_OF(indices), FRL_SHAPE_OF(x));
    return true;
}

bool frl_gather_elements_resolve(frl_layer *layer)
{
    frl_dims shape = frl_dims_of(frl_input(layer, 1));
    return resolve_element_indices(layer) && frl_give_shape(layer, 0, &shape);
}

/* ---- Scattering ---- */

bool frl_scatter_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *updates = frl_input(layer, 2);
    if (frl_layer_int(layer, FRL_ATTR_FUNCTION) &&
        !frl_check_function(
            layer, FRL_FUNCTIONS(FRL_FN_ADD, FRL_FN_SUB, FRL_FN_MUL, FRL_FN_MIN, FRL_FN_MAX)))
        return false;
    if (x->type != updates->type || frl_is_quantised(x) != frl_is_quantised(updates))
        return frl_layer_fail(layer,
                              "the input is %s with %zu scales but the updates are %s with %zu",
                              frl_type_name(x->type), x->quantisation.count,
                              frl_type_name(updates->type), updates->quantisation.count);
    return frl_gather_types(layer);
}

bool frl_scatter_expand(frl_layer *layer, frl_tensor **results)
{
    frl_function function = frl_function_of(layer);
    bool chooses = !function || function == FRL_FN_MIN || function == FRL_FN_MAX;
    return !(chooses && frl_same_encoding(frl_input(layer, 0), frl_input(layer, 2))) &&
           frl_float_expand(layer, results);
}

static bool resolve_updates(frl_layer *layer, const frl_dims *wanted)
{
    const frl_tensor *updates = frl_input(layer, 2);
    bool fits = updates->rank == wanted->rank;
    for (int axis = 0; fits && axis < wanted->rank; axis++)
        fits = updates->dims[axis] == wanted->dims[axis];
    if (!fits)
        return frl_layer_fail(layer, "the updates are %s but the indices pick %s",
                              FRL_SHAPE_OF(updates), FRL_SHAPE_OF(wanted));
    return frl_give_input_shape(layer);
}

bool frl_scatter_nd_resolve(frl_layer *layer)
{
    frl_dims wanted = {0};
    return picked_shape(layer, &wanted) && resolve_updates(layer, &wanted);
}

bool frl_scatter_elements_resolve(frl_layer *layer)
{
    frl_dims wanted = frl_dims_of(frl_input(layer, 1));
    return resolve_element_indices(layer) && resolve_updates(layer, &wanted);
}

/* ---- Giving positions ---- */

bool frl_position_types(frl_layer *layer)
{
    for (size_t i = 0; i < layer->output_count; i++)
        if (!frl_give_type(layer, i, FRL_INT64))
            return false;
    return true;
}

bool frl_shape_expand(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, 0);
    return frl_expand_to(results, frl_make_ints(layer->graph, (size_t)x->rank, x->dims));
}

bool frl_iota_resolve(frl_layer *layer)
{
    int64_t count = FRL_MAX(frl_layer_int(layer, FRL_ATTR_COUNT), 0);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, count);
    return frl_give_shape(layer, 0, &(frl_dims){1, {count}});
}

bool frl_non_zero_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    return frl_refuse_per_axis(layer) &&
           frl_give_shape(layer, 0, &(frl_dims){2, {(int64_t)frl_tensor_count(x), x->rank}}) &&
           frl_give_shape(layer, 1, &(frl_dims){0});
}

bool frl_check_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (x->type != FRL_INT64 || frl_is_quantised(x))
        return frl_layer_fail(layer, "the input must be plain int64");
    return frl_give_type(layer, 0, FRL_INT64);
}

bool frl_check_resolve(frl_layer *layer)
{
    size_t count = 0;
    const double *limits = frl_layer_floats(layer, FRL_ATTR_LIMITS, &count);
    if (count != 2)
        return frl_layer_fail(layer, "limits has %zu values but needs 2", count);
    for (size_t i = 0; i < count; i++)
        if (limits[i] != floor(limits[i]) || fabs(limits[i]) > 0x1p62)
            return frl_layer_fail(layer, "limits holds %g but must hold integers", limits[i]);
    return frl_give_input_shape(layer);
}
