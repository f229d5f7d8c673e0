#include "formats/algebra.h"

#include <math.h>

#include "numerics/fixed_point.h"

frl_tensor *frl_make_unscaled(frl_tensor *x)
{
    if (!x || !frl_is_quantised(x))
        return x;
    return frl_make_bitcast(x, &(frl_tensor){.type = x->type});
}

frl_tensor *frl_make_weights_for(const frl_tensor *x, frl_tensor *weights)
{
    if (!x || !frl_type_is_float(x->type))
        return weights;
    return frl_make_cast(frl_make_weights(weights, true), x->type);
}

void frl_set_factor(frl_layer *layer, double factor)
{
    frl_multiplier fixed = frl_multiplier_of(factor);
    frl_layer_set_int(layer, FRL_ATTR_MULTIPLIERS, fixed.multiplier);
    frl_layer_set_int(layer, FRL_ATTR_SHIFTS, fixed.shift);
}

frl_tensor *frl_make_rescaled(frl_tensor *x, double factor, const frl_tensor *like)
{
    static const frl_tensor int32 = {.type = FRL_INT32};
    frl_layer *layer = frl_begin_on(FRL_OP_RESCALE, x);
    frl_set_factor(layer, factor);
    return frl_end_like(layer, like ? like : &int32);
}

static float stored_bound(const frl_tensor *like, float real)
{
    if (!frl_is_quantised(like))
        return real;
    float stored = roundf(real / frl_tensor_scale(like, 0)) + (float)frl_tensor_zero_point(like, 0);
    return fminf(fmaxf(stored, (float)frl_type_min(like->type)), (float)frl_type_max(like->type));
}

void frl_set_real_bounds(frl_layer *layer, const frl_tensor *like, float min, float max)
{
    if (isfinite(min))
        frl_layer_set_float(layer, FRL_ATTR_MIN, stored_bound(like, min));
    if (isfinite(max))
        frl_layer_set_float(layer, FRL_ATTR_MAX, stored_bound(like, max));
}

frl_tensor *frl_make_along(frl_tensor *values, frl_tensor *x, int64_t axis)
{
    if (axis == -1)
        return values;
    frl_tensor *ones = ones_for(dimensions(x, axis + 1, TO_THE_END));
    return reshape_to(values, JOIN(frl_make_shape(values), ones));
}

frl_tensor *frl_make_moved_axis(frl_tensor *x, int64_t axis)
{
    if (!axis)
        return x;
    frl_tensor *axes = axes_of(x);
    int64_t after = axis == -1 ? TO_THE_END : axis + 1;
    frl_tensor *order = JOIN(frl_make_slice(axes, 0, 1, after), LIST(graph_of(x), 0),
                             frl_make_slice(axes, 0, after, TO_THE_END));
    return frl_make_bound(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, order);
}

frl_tensor *frl_make_reversed(frl_tensor *x, int64_t axis)
{
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(slice, FRL_ATTR_AXES, axis);
    frl_layer_set_int(slice, FRL_ATTR_STARTS, -1);
    frl_layer_set_int(slice, FRL_ATTR_ENDS, -TO_THE_END);
    frl_layer_set_int(slice, FRL_ATTR_STEPS, -1);
    return frl_layer_end(slice);
}

frl_tensor *frl_make_cut(frl_tensor *x, int64_t axis, frl_tensor *start, frl_tensor *end)
{
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(slice, FRL_ATTR_AXES, axis);
    frl_layer_bind(slice, FRL_ATTR_STARTS, start ? start : LIST(graph_of(x), 0));
    frl_layer_bind(slice, FRL_ATTR_ENDS, end ? end : LIST(graph_of(x), TO_THE_END));
    return frl_layer_end(slice);
}

frl_tensor *frl_make_checked(const char *name, frl_tensor *x, frl_tensor *least, frl_tensor *most)
{
    frl_tensor *limits = JOIN(least, most);
    frl_layer *check = frl_begin_on(FRL_OP_CHECK, as_index(x));
    frl_layer_bind(check, FRL_ATTR_LIMITS, limits);
    frl_layer_set_bytes(check, FRL_ATTR_NAME, strlen(name), name);
    return frl_layer_end(check);
}

frl_tensor *frl_make_fit(frl_tensor *x, int64_t axis, frl_tensor *size, double value)
{
    frl_graph *graph = graph_of(x);
    frl_tensor *pads = JOIN(LIST(graph, 0), minus(size, dimension(x, axis)));
    frl_tensor *filler = value != 0 || (x && frl_is_quantised(x)) ? scalar_like(x, value) : NULL;
    frl_layer *pad = frl_layer_begin(graph, FRL_OP_PAD, FRL_TENSORS(x, filler));
    frl_layer_set_int(pad, FRL_ATTR_AXES, axis);
    frl_layer_bind(pad, FRL_ATTR_PADS, pads);
    return frl_layer_end(pad);
}

frl_layer *frl_begin_reduce_over(frl_function function, frl_tensor *x, frl_tensor *axes,
                                 bool keep_dims)
{
    frl_layer *reduce = frl_begin_on(FRL_OP_REDUCE, x);
    frl_layer_set_int(reduce, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(reduce, FRL_ATTR_KEEP_DIMS, keep_dims);
    bind_if(reduce, FRL_ATTR_AXES, axes);
    return reduce;
}

frl_tensor *frl_make_reduce_over(frl_function function, frl_tensor *x, frl_tensor *axes,
                                 bool keep_dims)
{
    return frl_layer_end(frl_begin_reduce_over(function, x, axes, keep_dims));
}

frl_tensor *frl_make_axes_with_first(frl_tensor *axes)
{
    frl_tensor *moves = cast_like(frl_make_binary_by(FRL_FN_GREATER_EQUAL, axes, 0), axes);
    return JOIN(flat(scalar_like(axes, 0)), flat(plus(axes, moves)));
}

frl_tensor *frl_make_dense(frl_tensor *x, frl_tensor *weights, frl_tensor *bias)
{
    frl_layer *layer = frl_layer_begin(graph_of(x), FRL_OP_MATMUL, FRL_TENSORS(x, weights, bias));
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, true);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_fourier(frl_tensor *x, int64_t axis, bool inverse)
{
    frl_layer *layer = frl_begin_on(FRL_OP_FOURIER, x);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, inverse);
    return frl_layer_end(layer);
}

frl_tensor *frl_make_coordinates(frl_tensor *x)
{
    frl_layer *layer = frl_begin_on(FRL_OP_NON_ZERO, x);
    frl_tensor *rows = frl_layer_end(layer);
    return frl_make_cut(rows, 0, NULL, frl_layer_result(layer, 1));
}

frl_tensor *frl_make_lattice(frl_tensor *shape)
{
    return frl_layer_end(frl_begin_on(FRL_OP_NON_ZERO, filled(FRL_BOOL, 1, shape)));
}

frl_tensor *frl_make_scatter(frl_function function, frl_tensor *x, frl_tensor *indices,
                             frl_tensor *updates)
{
    frl_layer *layer =
        frl_layer_begin(graph_of(x), FRL_OP_SCATTER_ND, FRL_TENSORS(x, indices, updates));
    if (function)
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    return frl_layer_end(layer);
}

frl_layer *frl_make_sort(frl_function function, frl_tensor *x, int64_t axis, frl_tensor *count)
{
    frl_layer *layer = frl_begin_on(FRL_OP_TOP_K, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    frl_layer_bind(layer, FRL_ATTR_COUNT, count);
    return frl_layer_end(layer) ? layer : NULL;
}
