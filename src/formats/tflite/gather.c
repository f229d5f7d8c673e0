/* Operators that read values by index, or find indices. */
#include <inttypes.h>

#include "formats/tflite/lowerings.h"
#include "formats/tflite/parts.h"

frl_tensor *frl_lite_gather(frl_lite_call *call)
{
    int64_t batch_dims = call->options->batch_axis;
    frl_tensor *bound = NULL;
    if (batch_dims < 0) {
        frl_tensor *rank = frl_make_shape(frl_make_shape(call->in[1]));
        bound = frl_make_binary_by(FRL_FN_ADD, rank, (double)batch_dims);
    }
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_GATHER, 2, call->in);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, call->options->axis);
    if (bound)
        frl_layer_bind(layer, FRL_ATTR_BATCH_DIMS, bound);
    else
        frl_layer_set_int(layer, FRL_ATTR_BATCH_DIMS, batch_dims);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_gather_nd(frl_lite_call *call)
{
    return frl_layer_end(frl_layer_begin(call->graph, FRL_OP_GATHER_ND, 2, call->in));
}

/* One float for each of the rows that `ids` name, shaped to broadcast over those rows. */
static frl_tensor *for_each_row(frl_tensor *table, frl_tensor *ids, frl_type type,
                                const void *values)
{
    int64_t count = (int64_t)table->quantisation.count;
    frl_tensor *all = frl_graph_borrow_constant(table->graph, type, 1, &count, values);
    return frl_lite_along(frl_make_cast(frl_make_gather(all, ids, 0), FRL_FLOAT32), table, 1);
}

/* Only the rows that are looked up are dequantised, since such tables are large. */
frl_tensor *frl_lite_embedding_lookup(frl_lite_call *call)
{
    frl_tensor *ids = call->in[0];
    frl_tensor *table = call->in[1];
    const frl_quantisation *quantisation = &table->quantisation;
    if (quantisation->count <= 1 || quantisation->axis != 0)
        return frl_lite_weights_for(call->like, frl_make_gather(table, ids, 0));
    frl_tensor *rows = frl_make_cast(frl_make_gather(frl_lite_plain(table), ids, 0), FRL_FLOAT32);
    rows = frl_make_binary(FRL_FN_SUB, rows,
                           for_each_row(table, ids, FRL_INT32, quantisation->zero_points));
    rows = frl_make_binary(FRL_FN_MUL, rows,
                           for_each_row(table, ids, FRL_FLOAT32, quantisation->scales));
    return frl_lite_weights_for(call->like, rows);
}

/* (wanted, keys, rows) -> the row of each key, or zeros, and whether it was there. */
frl_tensor *frl_lite_hashtable_lookup(frl_lite_call *call)
{
    frl_tensor *matches =
        frl_make_binary(FRL_FN_EQUAL, frl_lite_unsqueeze(call->in[0], 1), call->in[1]);
    frl_tensor *found = frl_make_reduce(FRL_FN_OR, matches, FRL_INTS(1), false);
    frl_layer *first = frl_begin_on(FRL_OP_ARG_REDUCE, frl_make_cast(matches, FRL_UINT8));
    frl_layer_set_int(first, FRL_ATTR_FUNCTION, FRL_FN_ARG_MAX);
    frl_tensor *rows = frl_make_gather(frl_lite_plain(call->in[2]), frl_layer_end(first), 0);
    call->results[1] = frl_make_cast(found, FRL_UINT8);
    frl_tensor *zero = frl_make_scalar(call->graph, call->in[2]->type, 0);
    return frl_make_select(frl_lite_along(found, rows, 1), rows, zero);
}

frl_tensor *frl_lite_where(frl_lite_call *call)
{
    return frl_lite_non_zero(frl_lite_plain(call->in[0]));
}

frl_tensor *frl_lite_one_hot(frl_lite_call *call)
{
    int64_t axis = call->options->axis;
    if (axis < -1)
        return frl_lite_fail(call, "its axis is %" PRId64, axis);
    frl_tensor *indices = frl_lite_index(call->in[0]);
    frl_tensor *classes = frl_lite_iota(call->in[1]);
    if (axis >= 0)
        classes = frl_lite_along(classes, indices, axis);
    frl_tensor *hot = frl_make_binary(FRL_FN_EQUAL, frl_lite_unsqueeze(indices, axis), classes);
    frl_tensor *on = frl_lite_scalar(frl_lite_plain(call->in[2]));
    return frl_make_select(hot, on, frl_lite_scalar(frl_lite_plain(call->in[3])));
}

/* For each flag, how many before it are set. */
static frl_tensor *count_before(frl_tensor *flags)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CUMULATE, frl_lite_index(flags));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_layer_set_int(layer, FRL_ATTR_EXCLUSIVE, 1);
    return frl_layer_end(layer);
}

/* Sorting brings equal values into runs, and each run finds its earliest place. */
frl_tensor *frl_lite_unique(frl_lite_call *call)
{
    frl_tensor *x = call->in[0];
    frl_tensor *count = frl_make_shape(x);
    frl_tensor *places = frl_lite_iota(count);
    frl_layer *sort = frl_lite_sort(FRL_FN_MIN, x, count);
    frl_tensor *sorted = frl_layer_result(sort, 0);
    frl_tensor *order = frl_layer_result(sort, 1);

    frl_tensor *following =
        frl_make_binary(FRL_FN_MOD, frl_make_binary_by(FRL_FN_ADD, places, 1), count);
    frl_tensor *ends_run =
        frl_make_binary(FRL_FN_NOT_EQUAL, sorted, frl_make_gather(sorted, following, 0));
    frl_tensor *runs = count_before(ends_run);
    frl_tensor *earliest = frl_lite_scatter(FRL_FN_MIN, frl_lite_broadcast(count, count),
                                            frl_lite_unsqueeze(runs, 1), order);
    frl_tensor *firsts = frl_lite_scatter(0, places, frl_lite_unsqueeze(order, 1),
                                          frl_make_gather(earliest, runs, 0));

    frl_tensor *is_new = frl_make_binary(FRL_FN_EQUAL, firsts, places);
    frl_type index_type = frl_lite_output(call, 1)->declared.type;
    call->results[1] = frl_make_cast(frl_make_gather(count_before(is_new), firsts, 0), index_type);
    return frl_make_gather(x, frl_lite_flat(frl_lite_non_zero(is_new)), 0);
}
