/* Layers that combine or rank the values along axes. */
#include "graph/rules/quantised.h"

static bool give_reduced_shape(frl_layer *layer, const bool *reduced)
{
    const frl_tensor *x = frl_input(layer, 0);
    bool keep_dims = frl_layer_int(layer, FRL_ATTR_KEEP_DIMS);
    frl_dims shape = {0};
    for (int axis = 0; axis < x->rank; axis++)
        if (keep_dims || !reduced[axis])
            shape.dims[shape.rank++] = reduced[axis] ? 1 : x->dims[axis];
    return frl_give_shape(layer, 0, &shape);
}

bool frl_reduce_types(frl_layer *layer)
{
    return frl_check_function(layer, FRL_FUNCTIONS(FRL_FN_ADD, FRL_FN_MUL, FRL_FN_MIN, FRL_FN_MAX,
                                                   FRL_FN_MEAN, FRL_FN_AND, FRL_FN_OR)) &&
           frl_check_rescale(layer) && frl_give_type_of(layer, frl_input(layer, 0));
}

static bool is_integer_sum(const frl_layer *layer)
{
    frl_function function = frl_function_of(layer);
    return (function == FRL_FN_ADD || function == FRL_FN_MEAN) &&
           frl_is_narrow(frl_input(layer, 0)) && frl_is_per_tensor(layer->outputs[0]);
}

bool frl_reduce_expand(frl_layer *layer, frl_tensor **results)
{
    frl_function function = frl_function_of(layer);
    bool chooses = (function == FRL_FN_MIN || function == FRL_FN_MAX) &&
                   frl_same_encoding(frl_input(layer, 0), layer->outputs[0]);
    return !chooses && !is_integer_sum(layer) && frl_float_expand(layer, results);
}

/* A mean's count goes into the multiplier by a truncating division, as in LiteRT. */
static frl_ratio derive_ratio(const frl_layer *layer, size_t channel)
{
    const frl_tensor *x = frl_input(layer, 0);
    size_t outputs = frl_tensor_count(layer->outputs[0]);
    int64_t count = 1;
    if (frl_function_of(layer) == FRL_FN_MEAN && frl_tensor_count(x))
        count = (int64_t)(frl_tensor_count(x) / outputs);
    double scale = (double)frl_scale_of(x, 0) / frl_scale_of(layer->outputs[0], 0);
    frl_multiplier fixed = frl_multiplier_of(scale);
    int extra = 63 - __builtin_clzll((uint64_t)count);
    extra = FRL_MIN(extra, FRL_MIN(32, FRL_MOST_SHIFT - fixed.shift));
    fixed.multiplier = (int32_t)(((int64_t)fixed.multiplier << extra) / count);
    fixed.shift += extra;
    return (frl_ratio){(float)(scale / (double)count), fixed};
}

bool frl_reduce_resolve(frl_layer *layer)
{
    static const frl_rescaling rescaling = {FRL_ROUNDING_DOUBLE, 1, .derive = derive_ratio};
    bool reduced[FRL_MAX_RANK] = {0};
    if (!frl_resolve_axis_set(layer, frl_input(layer, 0)->rank, 0, reduced) ||
        !give_reduced_shape(layer, reduced))
        return false;
    if (frl_layer_int(layer, FRL_ATTR_DROP_NAN) && frl_function_of(layer) == FRL_FN_MEAN &&
        !frl_tensor_count(frl_input(layer, 0)))
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_layer_unset(layer, FRL_ATTR_DROP_NAN);
    if (is_integer_sum(layer))
        return frl_resolve_rescale(layer, &rescaling);
    frl_drop_rescale(layer);
    return true;
}

bool frl_cumulate_types(frl_layer *layer)
{
    return frl_check_function(layer, FRL_FUNCTIONS(FRL_FN_ADD, FRL_FN_MUL)) &&
           frl_give_type_of(layer, frl_input(layer, 0));
}

bool frl_cumulate_resolve(frl_layer *layer)
{
    int axis;
    return frl_resolve_axis(layer, frl_input(layer, 0)->rank, &axis) && frl_give_input_shape(layer);
}

/* ---- Ranking ---- */

bool frl_ranking_expand(frl_layer *layer, frl_tensor **results)
{
    return frl_is_per_axis(frl_input(layer, 0)) && frl_through_float(layer, results);
}

static bool give_index_type(frl_layer *layer, size_t output)
{
    bool narrow = layer->outputs[output]->type == FRL_INT32;
    return frl_give_type(layer, output, narrow ? FRL_INT32 : FRL_INT64);
}

bool frl_arg_reduce_types(frl_layer *layer)
{
    return frl_check_function(layer, FRL_FUNCTIONS(FRL_FN_ARG_MIN, FRL_FN_ARG_MAX)) &&
           give_index_type(layer, 0);
}

bool frl_arg_reduce_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    bool reduced[FRL_MAX_RANK] = {0};
    int axis;
    if (!frl_resolve_axis(layer, x->rank, &axis))
        return false;
    reduced[axis] = true;
    if (!give_reduced_shape(layer, reduced))
        return false;
    return x->dims[axis] || !frl_tensor_count(layer->outputs[0]) ||
           frl_layer_fail(layer, "axis %d of %s has nothing to choose from", axis, FRL_SHAPE_OF(x));
}

bool frl_top_k_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    return frl_check_function(layer, FRL_FUNCTIONS(FRL_FN_MAX, FRL_FN_MIN)) &&
           frl_check_range(layer, FRL_ATTR_COUNT, 0, INT64_MAX) &&
           (frl_is_per_axis(x) ? frl_give_type_of(layer, x) : frl_pass_encoding(layer, 0)) &&
           give_index_type(layer, 1);
}

bool frl_top_k_resolve(frl_layer *layer)
{
    frl_dims shape = frl_dims_of(frl_input(layer, 0));
    int64_t count = frl_layer_int(layer, FRL_ATTR_COUNT);
    int axis;
    if (!frl_resolve_axis(layer, shape.rank, &axis))
        return false;
    if (count > shape.dims[axis])
        return frl_layer_fail(layer, "the count is %" PRId64 " but axis %d has only %" PRId64,
                              count, axis, shape.dims[axis]);
    shape.dims[axis] = count;
    return frl_give_shape(layer, 0, &shape) && frl_give_shape(layer, 1, &shape);
}
