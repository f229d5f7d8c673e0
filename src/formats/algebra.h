/* The vocabulary of the readers' lowerings. A lowering may not look at the shape or rank of
 * anything but a constant, so it computes with shapes as tensors; that arithmetic folds away when a
 * plan is made. Everything here takes and passes on NULL. */
#ifndef FRL_FORMATS_ALGEBRA_H
#define FRL_FORMATS_ALGEBRA_H

#include "graph/compose.h"

/* The end of a slice that runs to the end of its axis. */
#define TO_THE_END INT64_MAX

/* The same integers without their quantisation. */
frl_tensor *frl_make_unscaled(frl_tensor *x);
/* Weights in the type of the float `x` that they meet; as they are if it is not a float. */
frl_tensor *frl_make_weights_for(const frl_tensor *x, frl_tensor *weights);
/* (x - zero point) * factor with double rounding, in the encoding of `like`, or else as int32. */
frl_tensor *frl_make_rescaled(frl_tensor *x, double factor, const frl_tensor *like);
void frl_set_factor(frl_layer *layer, double factor);
/* Clamps the layer's output, which is like `like`, to real bounds. */
void frl_set_real_bounds(frl_layer *layer, const frl_tensor *like, float min, float max);
/* Reshapes `values`, which run along that axis of `x`, so that they broadcast against it. */
frl_tensor *frl_make_along(frl_tensor *values, frl_tensor *x, int64_t axis);
/* Moves the first axis to that place. */
frl_tensor *frl_make_moved_axis(frl_tensor *x, int64_t axis);
frl_tensor *frl_make_reversed(frl_tensor *x, int64_t axis);
/* Slices one axis with bounds that are tensors. NULL leaves an end where it is. */
frl_tensor *frl_make_cut(frl_tensor *x, int64_t axis, frl_tensor *start, frl_tensor *end);
/* Pads or crops the end of one axis to that size. */
frl_tensor *frl_make_fit(frl_tensor *x, int64_t axis, frl_tensor *size, double value);
/* `x` as int64, or a failure that calls it `name` if a value is outside the limits, which are lists
 * of one. It happens only if the result is used. */
frl_tensor *frl_make_checked(const char *name, frl_tensor *x, frl_tensor *least, frl_tensor *most);
/* `axes` is a tensor, or NULL for all. */
frl_layer *frl_begin_reduce_over(frl_function function, frl_tensor *x, frl_tensor *axes,
                                 bool keep_dims);
frl_tensor *frl_make_reduce_over(frl_function function, frl_tensor *x, frl_tensor *axes,
                                 bool keep_dims);
/* To reduce over a list of axes that may turn out to be empty, which would mean all: give the input
 * a first axis of size 1, and reduce over these instead. */
frl_tensor *frl_make_axes_with_first(frl_tensor *axes);
/* x * transposed weights + bias, which may be NULL. */
frl_tensor *frl_make_dense(frl_tensor *x, frl_tensor *weights, frl_tensor *bias);
frl_tensor *frl_make_fourier(frl_tensor *x, int64_t axis, bool inverse);
/* The coordinates [count, rank] of the elements that are not zero, or of all those of a shape. */
frl_tensor *frl_make_coordinates(frl_tensor *x);
frl_tensor *frl_make_lattice(frl_tensor *shape);
/* A SCATTER_ND. A `function` of 0 replaces. */
frl_tensor *frl_make_scatter(frl_function function, frl_tensor *x, frl_tensor *indices,
                             frl_tensor *updates);
/* An ended TOP_K layer. */
frl_layer *frl_make_sort(frl_function function, frl_tensor *x, int64_t axis, frl_tensor *count);

static inline frl_graph *graph_of(const frl_tensor *x)
{
    return x ? x->graph : NULL;
}

static inline frl_type type_of(const frl_tensor *x)
{
    return x ? x->type : FRL_FLOAT32;
}

static inline bool is_constant(const frl_tensor *x)
{
    return x && x->is_constant;
}

/* An optional operand that is left out, or is given as a constant with no elements. */
static inline bool is_absent(const frl_tensor *x)
{
    return !x || (x->is_constant && !frl_tensor_count(x));
}

static inline void bind_if(frl_layer *layer, frl_attr attr, frl_tensor *values)
{
    if (!is_absent(values))
        frl_layer_bind(layer, attr, values);
}

/* ---- Values ---- */

static inline frl_tensor *scalar_like(const frl_tensor *x, double value)
{
    return frl_make_scalar(graph_of(x), type_of(x), value);
}

static inline frl_tensor *cast_like(frl_tensor *x, const frl_tensor *like)
{
    return frl_make_cast(x, type_of(like));
}

static inline frl_tensor *as_index(frl_tensor *x)
{
    return frl_make_cast(frl_make_unscaled(x), FRL_INT64);
}

static inline frl_tensor *plus(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_ADD, a, b);
}

/* `addend` may be NULL. */
static inline frl_tensor *plus_any(frl_tensor *x, frl_tensor *addend)
{
    return addend ? plus(x, addend) : x;
}

static inline frl_tensor *minus(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_SUB, a, b);
}

static inline frl_tensor *product(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_MUL, a, b);
}

static inline frl_tensor *quotient(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_DIV, a, b);
}

static inline frl_tensor *shifted(frl_tensor *x, double by)
{
    return frl_make_binary_by(FRL_FN_ADD, x, by);
}

static inline frl_tensor *scaled(frl_tensor *x, double by)
{
    return by == 1 ? x : frl_make_binary_by(FRL_FN_MUL, x, by);
}

/* `x`, but `value` where the condition holds. */
static inline frl_tensor *masked(frl_tensor *x, frl_tensor *condition, double value)
{
    return frl_make_select(condition, scalar_like(x, value), x);
}

static inline frl_tensor *iota(frl_tensor *count)
{
    frl_layer *layer = frl_layer_begin(graph_of(count), FRL_OP_IOTA, 0, NULL);
    frl_layer_bind(layer, FRL_ATTR_COUNT, count);
    return frl_layer_end(layer);
}

static inline frl_tensor *broadcast_to(frl_tensor *x, frl_tensor *shape)
{
    return frl_make_bound(FRL_OP_BROADCAST, x, FRL_ATTR_SHAPE, shape);
}

static inline frl_tensor *filled(frl_type type, double value, frl_tensor *shape)
{
    return broadcast_to(frl_make_scalar(graph_of(shape), type, value), shape);
}

static inline frl_tensor *gather_elements(frl_tensor *x, frl_tensor *indices, int64_t axis)
{
    frl_layer *layer =
        frl_layer_begin(graph_of(x), FRL_OP_GATHER_ELEMENTS, FRL_TENSORS(x, indices));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    return frl_layer_end(layer);
}

static inline frl_tensor *scatter_elements(frl_tensor *x, frl_tensor *indices, frl_tensor *updates,
                                           int64_t axis)
{
    frl_layer *layer =
        frl_layer_begin(graph_of(x), FRL_OP_SCATTER_ELEMENTS, FRL_TENSORS(x, indices, updates));
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    return frl_layer_end(layer);
}

/* ---- The bits of hashes and random numbers ---- */

static inline frl_tensor *word(frl_graph *graph, uint64_t value)
{
    return frl_graph_add_constant(graph, FRL_UINT64, 0, NULL, &value);
}

static inline frl_tensor *exclusive_or(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_XOR, a, b);
}

static inline frl_tensor *stirred(frl_tensor *x, int shift)
{
    return exclusive_or(x, frl_make_binary_by(FRL_FN_SHIFT_RIGHT, x, shift));
}

/* ---- Shapes, as int64 lists ---- */

#define LIST(graph, ...) frl_make_ints(graph, FRL_INTS(__VA_ARGS__))
#define JOIN(...) frl_make_concat(0, FRL_TENSORS(__VA_ARGS__))

static inline frl_tensor *dimensions(frl_tensor *x, int64_t start, int64_t end)
{
    return frl_make_slice(frl_make_shape(x), 0, start, end);
}

/* A list of one. */
static inline frl_tensor *dimension(frl_tensor *x, int64_t axis)
{
    return frl_make_gather(frl_make_shape(x), LIST(graph_of(x), axis), 0);
}

static inline frl_tensor *rank_of(frl_tensor *x)
{
    return frl_make_shape(frl_make_shape(x));
}

static inline frl_tensor *size_of(frl_tensor *shape)
{
    return frl_make_reduce(FRL_FN_MUL, shape, 0, NULL, true);
}

static inline frl_tensor *ones_for(frl_tensor *shape)
{
    return frl_make_clamp(shape, 1, 1);
}

/* 0, 1, 2... for the axes of `x`. */
static inline frl_tensor *axes_of(frl_tensor *x)
{
    return iota(rank_of(x));
}

static inline frl_tensor *reshape_to(frl_tensor *x, frl_tensor *shape)
{
    return frl_make_bound(FRL_OP_RESHAPE, x, FRL_ATTR_SHAPE, shape);
}

static inline frl_tensor *flat(frl_tensor *x)
{
    return frl_make_reshape(x, FRL_INTS(-1));
}

static inline frl_tensor *as_scalar(frl_tensor *x)
{
    return is_constant(x) && !x->rank ? x : frl_make_reshape(x, 0, NULL);
}

static inline frl_tensor *squeeze(frl_tensor *x, int64_t axis)
{
    return frl_make_with(FRL_OP_SQUEEZE, x, FRL_ATTR_AXES, 1, &axis);
}

static inline frl_tensor *unsqueeze(frl_tensor *x, int64_t axis)
{
    return frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, 1, &axis);
}

static inline frl_tensor *flatten(frl_tensor *x, int64_t axis)
{
    return frl_make_with(FRL_OP_FLATTEN, x, FRL_ATTR_AXIS, 1, &axis);
}

#endif
