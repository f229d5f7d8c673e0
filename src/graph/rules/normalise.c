#include "graph/rules/quantised.h"

bool frl_normalise_types(frl_layer *layer)
{
    return frl_check_function(layer, FRL_FUNCTIONS(FRL_FN_STANDARDISE, FRL_FN_RMS, FRL_FN_L2)) &&
           frl_float_types(layer);
}

bool frl_normalise_resolve(frl_layer *layer)
{
    const frl_dims shape = frl_dims_of(frl_input(layer, 0));
    int rank = shape.rank;
    int first = 0;
    if (rank && !frl_list_of(layer, FRL_ATTR_AXES).count &&
        !frl_read_axis(layer, frl_layer_int(layer, FRL_ATTR_AXIS), rank, &first))
        return false;
    frl_layer_unset(layer, FRL_ATTR_AXIS);
    bool chosen[FRL_MAX_RANK];
    return frl_resolve_axis_set(layer, rank, first, chosen) &&
           frl_check_broadcasts(layer, frl_input(layer, 1), "the scale", "the input's", &shape) &&
           frl_check_broadcasts(layer, frl_input(layer, 2), "the bias", "the input's", &shape) &&
           frl_give_shape(layer, 0, &shape);
}

/* ---- Batch normalisation ---- */

static const char *const batch_norm_roles[] = {"the input", "the scale", "the bias", "the mean",
                                               "the variance"};

bool frl_batch_norm_types(frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++)
        if (!frl_check_domain(layer, frl_input(layer, i), batch_norm_roles[i], FRL_ON_FLOATS))
            return false;
    return frl_give_type_of(layer, frl_input(layer, 0));
}

/* One value for each channel, shaped to broadcast, in at least float32. */
static frl_tensor *channel_values(frl_layer *layer, size_t index, int axis)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_tensor *values = frl_input(layer, index);
    if ((int64_t)frl_tensor_count(values) != x->dims[axis]) {
        frl_layer_fail(layer, "%s has %zu values but the input has %" PRId64 " channels",
                       batch_norm_roles[index], frl_tensor_count(values), x->dims[axis]);
        return NULL;
    }
    frl_dims shape = {1, {x->dims[axis]}};
    while (shape.rank < x->rank - axis)
        shape.dims[shape.rank++] = 1;
    frl_type type = x->type == FRL_FLOAT64 ? FRL_FLOAT64 : FRL_FLOAT32;
    return frl_reshape_to(frl_make_cast(values, type), &shape);
}

bool frl_batch_norm_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    int axis;
    if (frl_any_quantised(layer))
        return frl_through_float(layer, results);
    if (!frl_resolve_axis(layer, x->rank, &axis))
        return false;
    frl_tensor *scale = channel_values(layer, 1, axis);
    frl_tensor *bias = channel_values(layer, 2, axis);
    frl_tensor *mean = channel_values(layer, 3, axis);
    frl_tensor *variance = frl_make_binary_by(FRL_FN_ADD, channel_values(layer, 4, axis),
                                              frl_layer_float(layer, FRL_ATTR_EPSILON));
    frl_tensor *factor = frl_make_binary(FRL_FN_DIV, scale, frl_make_unary(FRL_FN_SQRT, variance));
    frl_tensor *offset =
        frl_make_binary(FRL_FN_SUB, bias, frl_make_binary(FRL_FN_MUL, mean, factor));
    frl_tensor *scaled = frl_make_binary(FRL_FN_MUL, x, frl_make_cast(factor, x->type));
    return frl_expand_to(results,
                         frl_make_binary(FRL_FN_ADD, scaled, frl_make_cast(offset, x->type)));
}

/* ---- Local response normalisation ---- */

static frl_tensor *sum_neighbours(frl_tensor *x, int axis, int64_t width)
{
    if (!x)
        return NULL;
    frl_tensor *rows = frl_make_reshape(x, FRL_INTS(frl_count_between(x, 0, axis), x->dims[axis],
                                                    frl_count_between(x, axis + 1, x->rank)));
    frl_layer *pool = frl_begin_on(FRL_OP_POOL, rows);
    frl_layer_set_int(pool, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_layer_set_int(pool, FRL_ATTR_WINDOW, width);
    frl_layer_set_int(pool, FRL_ATTR_PADDING, FRL_PADDING_SAME);
    return frl_make_reshape(frl_layer_end(pool), (size_t)x->rank, x->dims);
}

bool frl_local_norm_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_axes axes;
    int64_t widths[FRL_MAX_RANK];
    if (frl_any_quantised(layer))
        return frl_through_float(layer, results);
    if (!frl_read_axes(layer, FRL_ATTR_AXES, x->rank, 0, &axes))
        return false;
    if (!axes.count)
        return frl_layer_fail(layer, "local_norm needs its axes");
    if (!frl_read_list(layer, FRL_ATTR_WINDOW, axes.count, 1, widths))
        return false;

    frl_tensor *sum = frl_make_unary(FRL_FN_SQUARE, x);
    for (int i = 0; i < axes.count; i++)
        sum = sum_neighbours(sum, axes.items[i], widths[i]);
    sum = frl_make_binary_by(FRL_FN_MUL, sum, frl_layer_float(layer, FRL_ATTR_ALPHA));
    sum = frl_make_binary_by(FRL_FN_ADD, sum, frl_layer_float(layer, FRL_ATTR_EPSILON));
    frl_tensor *divisor =
        frl_make_binary_by(FRL_FN_POW, sum, frl_layer_float(layer, FRL_ATTR_BETA));
    return frl_expand_to(results, frl_make_binary(FRL_FN_DIV, x, divisor));
}
