/* Operators that read values by index, or find indices. */
#include <inttypes.h>

#include "formats/lowerings.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

frl_tensor *frl_lite_gather(frl_lite_call *call)
{
    int64_t batch_dims = call->options->batch_axis;
    frl_tensor *bound = NULL;
    if (batch_dims < 0) {
        frl_tensor *rank = frl_make_shape(frl_make_shape(call->in[1]));
        bound = shifted(rank, (double)batch_dims);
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
    return frl_make_along(frl_make_cast(frl_make_gather(all, ids, 0), FRL_FLOAT32), table, 0);
}

/* Only the rows that are looked up are dequantised, since such tables are large. */
frl_tensor *frl_lite_embedding_lookup(frl_lite_call *call)
{
    frl_tensor *ids = call->in[0];
    frl_tensor *table = call->in[1];
    const frl_quantisation *quantisation = &table->quantisation;
    if (quantisation->count <= 1 || quantisation->axis != 0)
        return frl_lite_weights_for(call->like, frl_make_gather(table, ids, 0));
    frl_tensor *rows =
        frl_make_cast(frl_make_gather(frl_make_unscaled(table), ids, 0), FRL_FLOAT32);
    rows = minus(rows, for_each_row(table, ids, FRL_INT32, quantisation->zero_points));
    rows = product(rows, for_each_row(table, ids, FRL_FLOAT32, quantisation->scales));
    return frl_lite_weights_for(call->like, rows);
}

/* (wanted, keys, rows) -> the row of each key, or zeros, and whether it was there. */
frl_tensor *frl_lite_hashtable_lookup(frl_lite_call *call)
{
    frl_tensor *matches = frl_make_binary(FRL_FN_EQUAL, unsqueeze(call->in[0], 1), call->in[1]);
    frl_tensor *found = frl_make_reduce(FRL_FN_OR, matches, FRL_INTS(1), false);
    frl_layer *first = frl_begin_on(FRL_OP_ARG_REDUCE, frl_make_cast(matches, FRL_UINT8));
    frl_layer_set_int(first, FRL_ATTR_FUNCTION, FRL_FN_ARG_MAX);
    frl_tensor *rows = frl_make_gather(frl_make_unscaled(call->in[2]), frl_layer_end(first), 0);
    call->results[1] = frl_make_cast(found, FRL_UINT8);
    frl_tensor *zero = frl_make_scalar(call->graph, call->in[2]->type, 0);
    return frl_make_select(frl_make_along(found, rows, 0), rows, zero);
}

frl_tensor *frl_lite_where(frl_lite_call *call)
{
    return frl_make_coordinates(frl_make_unscaled(call->in[0]));
}

frl_tensor *frl_lite_one_hot(frl_lite_call *call)
{
    int64_t axis = call->options->axis;
    if (axis < -1)
        return frl_lite_fail(call, "its axis is %" PRId64, axis);
    frl_tensor *hot = frl_lower_one_hot(as_index(call->in[0]), call->in[1], axis);
    frl_tensor *on = as_scalar(frl_make_unscaled(call->in[2]));
    return frl_make_select(hot, on, as_scalar(frl_make_unscaled(call->in[3])));
}

frl_tensor *frl_lite_unique(frl_lite_call *call)
{
    frl_distinct distinct = frl_lower_unique(call->in[0], false);
    call->results[1] = frl_make_cast(distinct.inverse, frl_lite_output(call, 1)->declared.type);
    return frl_make_gather(call->in[0], distinct.firsts, 0);
}
