/* Operators that write values by index. */
#include <float.h>
#include <inttypes.h>

#include "formats/tflite/lowerings.h"
#include "formats/tflite/parts.h"

frl_tensor *frl_lite_scatter_nd(frl_lite_call *call)
{
    frl_tensor *updates = frl_lite_plain(call->in[1]);
    frl_type type = call->in[1]->type;
    frl_type sum_type = type == FRL_BOOL ? FRL_INT32 : type;
    frl_tensor *zeros = frl_lite_broadcast(frl_make_scalar(call->graph, sum_type, 0), call->in[2]);
    frl_tensor *sums =
        frl_lite_scatter(FRL_FN_ADD, zeros, call->in[0], frl_make_cast(updates, sum_type));
    return frl_make_cast(sums, type);
}

frl_tensor *frl_lite_sparse_to_dense(frl_lite_call *call)
{
    frl_tensor *any = frl_make_ints(call->graph, FRL_INTS(-1));
    frl_tensor *rows = frl_lite_join(any, frl_make_shape(call->in[1]));
    frl_tensor *indices = frl_lite_reshape_to(call->in[0], rows);
    frl_tensor *values = frl_lite_broadcast(frl_lite_plain(call->in[2]), frl_lite_dim(indices, 0));
    frl_tensor *background = frl_lite_scalar(frl_lite_plain(call->in[3]));
    return frl_lite_scatter(0, frl_lite_broadcast(background, call->in[1]), indices, values);
}

/* The start is moved so that the update fits. */
frl_tensor *frl_lite_dynamic_update_slice(frl_lite_call *call)
{
    frl_tensor *extent = frl_make_shape(call->in[1]);
    frl_tensor *latest = frl_make_binary(FRL_FN_SUB, frl_make_shape(call->in[0]), extent);
    frl_tensor *start = frl_make_binary(FRL_FN_MIN, frl_lite_index(call->in[2]), latest);
    start = frl_make_binary_by(FRL_FN_MAX, start, 0);
    frl_tensor *places = frl_make_binary(FRL_FN_ADD, frl_lite_coordinates(extent), start);
    frl_tensor *values = frl_lite_flat(frl_lite_as_output(call, call->in[1]));
    return frl_lite_scatter(0, frl_lite_as_output(call, call->in[0]), places, values);
}

frl_tensor *frl_lite_dilate(frl_lite_call *call)
{
    frl_tensor *x = frl_lite_plain(call->in[0]);
    frl_tensor *dilations = frl_lite_index(call->in[1]);
    frl_tensor *gaps = frl_make_binary_by(FRL_FN_SUB, frl_make_shape(x), 1);
    frl_tensor *shape =
        frl_make_binary_by(FRL_FN_ADD, frl_make_binary(FRL_FN_MUL, gaps, dilations), 1);
    frl_tensor *background =
        frl_lite_broadcast(frl_lite_scalar(frl_lite_plain(call->in[2])), shape);
    frl_tensor *places =
        frl_make_binary(FRL_FN_MUL, frl_lite_coordinates(frl_make_shape(x)), dilations);
    return frl_lite_scatter(0, background, places, frl_lite_flat(x));
}

/* Puts `diagonal` into `matrices`, which broadcast to `rows` by `columns`. */
static frl_tensor *set_diagonal(frl_tensor *matrices, frl_tensor *diagonal, frl_tensor *rows,
                                frl_tensor *columns)
{
    frl_tensor *row = frl_lite_unsqueeze(frl_lite_iota(rows), 1);
    frl_tensor *on_diagonal = frl_make_binary(FRL_FN_EQUAL, row, frl_lite_iota(columns));
    frl_tensor *last = frl_make_binary_by(FRL_FN_SUB, frl_lite_dim(diagonal, -1), 1);
    frl_tensor *values = frl_make_gather(diagonal, frl_make_binary(FRL_FN_MIN, row, last), -1);
    return frl_make_select(on_diagonal, frl_lite_plain(values), frl_lite_plain(matrices));
}

frl_tensor *frl_lite_matrix_diag(frl_lite_call *call)
{
    frl_tensor *side = frl_lite_dim(call->in[0], -1);
    return set_diagonal(frl_lite_zero(call->graph, call->like), call->in[0], side, side);
}

frl_tensor *frl_lite_matrix_set_diag(frl_lite_call *call)
{
    frl_tensor *rows = frl_lite_dim(call->in[0], -2);
    return set_diagonal(call->in[0], call->in[1], rows, frl_lite_dim(call->in[0], -1));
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
    if (!data)
        return NULL;
    frl_tensor *shape = frl_make_shape(data);
    frl_tensor *id_rank = frl_make_shape(frl_make_shape(ids));
    frl_layer *tail = frl_begin_on(FRL_OP_SLICE, shape);
    frl_layer_bind(tail, FRL_ATTR_STARTS, id_rank);
    frl_layer_set_int(tail, FRL_ATTR_ENDS, FRL_MAX_RANK);
    frl_tensor *member_shape = frl_layer_end(tail);

    frl_tensor *with_spare =
        frl_make_binary_by(FRL_FN_ADD, frl_lite_flat(frl_lite_index(count)), 1);
    frl_tensor *identity =
        frl_make_scalar(data->graph, data->type, identity_of(function, data->type));
    frl_tensor *empty = frl_lite_broadcast(identity, frl_lite_join(with_spare, member_shape));
    frl_tensor *targets = frl_lite_unsqueeze(frl_make_binary_by(FRL_FN_MAX, ids, -1), -1);
    return frl_make_slice(frl_lite_scatter(function, empty, targets, data), 0, 0, -1);
}

frl_tensor *frl_lite_unsorted_segment(frl_lite_call *call)
{
    return reduce_segments(call->row->function, call->in[0], call->in[1], call->in[2]);
}

frl_tensor *frl_lite_segment_sum(frl_lite_call *call)
{
    frl_tensor *ids = frl_lite_index(call->in[1]);
    frl_tensor *from_none = frl_lite_join(frl_make_ints(call->graph, FRL_INTS(-1)), ids);
    frl_tensor *last = frl_make_reduce(FRL_FN_MAX, from_none, FRL_INTS(0), false);
    return reduce_segments(FRL_FN_ADD, call->in[0], ids, frl_make_binary_by(FRL_FN_ADD, last, 1));
}

/* (ids, coordinates, dense shape, weights, table): weighted rows of the table, combined along the
 * dense shape's last axis as a sum, a mean, or a sum over the root of the squared weights. */
frl_tensor *frl_lite_embedding_lookup_sparse(frl_lite_call *call)
{
    int64_t combiner = call->options->mode;
    if (combiner < 0 || combiner > 2)
        return frl_lite_refuse(call, "the combiner %" PRId64 " is not implemented", combiner);
    frl_tensor *table = call->in[4];
    frl_tensor *weights = frl_lite_along(call->in[3], table, 1);
    frl_tensor *bags = frl_make_slice(call->in[1], 1, 0, -1);
    frl_tensor *bag_shape = frl_make_slice(frl_lite_index(call->in[2]), 0, 0, -1);
    frl_tensor *zero = frl_make_scalar(call->graph, table->type, 0);

    frl_tensor *terms[] = {
        frl_make_binary(FRL_FN_MUL, frl_make_gather(table, call->in[0], 0), weights),
        combiner == 2 ? frl_make_unary(FRL_FN_SQUARE, weights) : weights};
    for (size_t i = 0; i < FRL_COUNT_OF(terms); i++) {
        frl_tensor *shape = frl_lite_join(bag_shape, frl_lite_dims(terms[i], 1, FRL_MAX_RANK));
        terms[i] = frl_lite_scatter(FRL_FN_ADD, frl_lite_broadcast(zero, shape), bags, terms[i]);
    }
    if (combiner == 0)
        return terms[0];
    frl_tensor *divisor = combiner == 2 ? frl_make_unary(FRL_FN_SQRT, terms[1]) : terms[1];
    frl_tensor *is_empty = frl_make_binary_by(FRL_FN_EQUAL, divisor, 0);
    return frl_make_select(is_empty, terms[0], frl_make_binary(FRL_FN_DIV, terms[0], divisor));
}
