/* Operators that write values by index. */
#include <float.h>
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

frl_tensor *frl_lite_scatter_nd(frl_lite_call *call)
{
    frl_tensor *updates = frl_make_unscaled(call->in[1]);
    frl_type type = call->in[1]->type;
    frl_type sum_type = type == FRL_BOOL ? FRL_INT32 : type;
    frl_tensor *zeros = filled(sum_type, 0, call->in[2]);
    frl_tensor *sums =
        frl_make_scatter(FRL_FN_ADD, zeros, call->in[0], frl_make_cast(updates, sum_type));
    return frl_make_cast(sums, type);
}

frl_tensor *frl_lite_sparse_to_dense(frl_lite_call *call)
{
    frl_tensor *rows = JOIN(LIST(call->graph, -1), frl_make_shape(call->in[1]));
    frl_tensor *indices = reshape_to(call->in[0], rows);
    frl_tensor *values = broadcast_to(frl_make_unscaled(call->in[2]), dimension(indices, 0));
    frl_tensor *background = as_scalar(frl_make_unscaled(call->in[3]));
    return frl_make_scatter(0, broadcast_to(background, call->in[1]), indices, values);
}

/* The start is moved so that the update fits. The last axes that it covers whole need no index. */
frl_tensor *frl_lite_dynamic_update_slice(frl_lite_call *call)
{
    frl_tensor *extent = frl_make_shape(call->in[1]);
    frl_tensor *latest = minus(frl_make_shape(call->in[0]), extent);
    frl_tensor *start = frl_make_binary(FRL_FN_MIN, as_index(call->in[2]), latest);
    start = frl_make_binary_by(FRL_FN_MAX, start, 0);
    frl_tensor *is_partial = as_index(frl_make_binary_by(FRL_FN_NOT_EQUAL, latest, 0));
    frl_tensor *ends = product(is_partial, shifted(axes_of(call->in[0]), 1));
    frl_tensor *indexed = frl_make_reduce(FRL_FN_MAX, JOIN(ends, ones_for(ends)), 0, NULL, true);
    frl_tensor *places = plus(frl_make_lattice(frl_make_cut(extent, 0, NULL, indexed)),
                              frl_make_cut(start, 0, NULL, indexed));
    frl_tensor *values =
        reshape_to(frl_lite_as_output(call, call->in[1]),
                   JOIN(dimension(places, 0), frl_make_cut(extent, 0, indexed, NULL)));
    return frl_make_scatter(0, frl_lite_as_output(call, call->in[0]), places, values);
}

frl_tensor *frl_lite_dilated(frl_tensor *x, frl_tensor *dilations, frl_tensor *filling)
{
    frl_tensor *gaps = shifted(frl_make_shape(x), -1);
    frl_tensor *shape = shifted(product(gaps, dilations), 1);
    frl_tensor *background = broadcast_to(filling, shape);
    frl_tensor *places = product(frl_make_lattice(frl_make_shape(x)), dilations);
    return frl_make_scatter(0, background, places, flat(x));
}

frl_tensor *frl_lite_dilate(frl_lite_call *call)
{
    return frl_lite_dilated(frl_make_unscaled(call->in[0]), as_index(call->in[1]),
                            as_scalar(frl_make_unscaled(call->in[2])));
}

/* Puts `diagonal` into `matrices`, which broadcast to `rows` by `columns`. */
static frl_tensor *set_diagonal(frl_tensor *matrices, frl_tensor *diagonal, frl_tensor *rows,
                                frl_tensor *columns)
{
    frl_tensor *row = unsqueeze(iota(rows), 1);
    frl_tensor *on_diagonal = frl_make_binary(FRL_FN_EQUAL, row, iota(columns));
    frl_tensor *last = shifted(dimension(diagonal, -1), -1);
    frl_tensor *values = frl_make_gather(diagonal, frl_make_binary(FRL_FN_MIN, row, last), -1);
    return frl_make_select(on_diagonal, frl_make_unscaled(values), frl_make_unscaled(matrices));
}

frl_tensor *frl_lite_matrix_diag(frl_lite_call *call)
{
    frl_tensor *side = dimension(call->in[0], -1);
    return set_diagonal(frl_lite_zero(call->graph, call->like), call->in[0], side, side);
}

frl_tensor *frl_lite_matrix_set_diag(frl_lite_call *call)
{
    frl_tensor *rows = dimension(call->in[0], -2);
    return set_diagonal(call->in[0], call->in[1], rows, dimension(call->in[0], -1));
}

/* What a segment with no members holds. */
static double identity_of(frl_function function, frl_type type)
{
    bool is_float = frl_type_is_float(type);
    if (function == FRL_FN_MAX)
        return is_float ? -FLT_MAX : (double)frl_type_min(type);
    if (function == FRL_FN_MIN)
        return is_float ? FLT_MAX : (double)frl_type_max(type);
    return function == FRL_FN_MUL;
}

/* Members with a negative id go to a spare last segment, which is then cut off. */
static frl_tensor *reduce_segments(frl_function function, frl_tensor *data, frl_tensor *ids,
                                   frl_tensor *count)
{
    frl_tensor *id_rank = frl_make_shape(frl_make_shape(ids));
    frl_tensor *member_shape = frl_make_cut(frl_make_shape(data), 0, id_rank, NULL);
    frl_tensor *shape = JOIN(shifted(flat(as_index(count)), 1), member_shape);
    frl_tensor *empty = filled(data->type, identity_of(function, data->type), shape);
    frl_tensor *targets = unsqueeze(frl_make_binary_by(FRL_FN_MAX, ids, -1), -1);
    return frl_make_slice(frl_make_scatter(function, empty, targets, data), 0, 0, -1);
}

frl_tensor *frl_lite_unsorted_segment(frl_lite_call *call)
{
    return reduce_segments(call->row->function, call->in[0], call->in[1], call->in[2]);
}

frl_tensor *frl_lite_segment_sum(frl_lite_call *call)
{
    frl_tensor *ids = as_index(call->in[1]);
    frl_tensor *from_none = JOIN(LIST(call->graph, -1), ids);
    frl_tensor *last = frl_make_reduce(FRL_FN_MAX, from_none, FRL_INTS(0), false);
    return reduce_segments(FRL_FN_ADD, call->in[0], ids, shifted(last, 1));
}

/* (ids, coordinates, dense shape, weights, table): weighted rows of the table, combined along the
 * dense shape's last axis as a sum, a mean, or a sum over the root of the squared weights. */
frl_tensor *frl_lite_embedding_lookup_sparse(frl_lite_call *call)
{
    int64_t combiner = call->options->mode;
    if (combiner < 0 || combiner > 2)
        return frl_lite_refuse(call, "the combiner %" PRId64 " is not implemented", combiner);
    frl_tensor *table = call->in[4];
    frl_tensor *weights = frl_make_along(call->in[3], table, 0);
    frl_tensor *bags = frl_make_slice(call->in[1], 1, 0, -1);
    frl_tensor *bag_shape = frl_make_slice(as_index(call->in[2]), 0, 0, -1);
    frl_tensor *zero = frl_make_scalar(call->graph, table->type, 0);

    frl_tensor *terms[] = {product(frl_make_gather(table, call->in[0], 0), weights),
                           combiner == 2 ? frl_make_unary(FRL_FN_SQUARE, weights) : weights};
    for (size_t i = 0; i < FRL_COUNT_OF(terms); i++) {
        frl_tensor *shape = JOIN(bag_shape, dimensions(terms[i], 1, TO_THE_END));
        terms[i] = frl_make_scatter(FRL_FN_ADD, broadcast_to(zero, shape), bags, terms[i]);
    }
    if (combiner == 0)
        return terms[0];
    frl_tensor *divisor = combiner == 2 ? frl_make_unary(FRL_FN_SQRT, terms[1]) : terms[1];
    frl_tensor *is_empty = frl_make_binary_by(FRL_FN_EQUAL, divisor, 0);
    return frl_make_select(is_empty, terms[0], quotient(terms[0], divisor));
}
