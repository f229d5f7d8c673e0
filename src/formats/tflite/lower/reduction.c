/* Operators that combine the values along some axes. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

static frl_tensor *reduce_over(frl_lite_call *call, frl_tensor *x, frl_tensor *axes)
{
    frl_function function = call->row->function;
    bool keep_dims = call->options->keep_dims;
    if (function == FRL_FN_MUL)
        return frl_lite_encode(
            call, frl_make_reduce_over(function, frl_make_dequantise(x), axes, keep_dims));
    if (function != FRL_FN_ADD && function != FRL_FN_MEAN)
        return frl_make_reduce_over(function, x, axes, keep_dims);
    frl_layer *layer = frl_begin_on(FRL_OP_REDUCE, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_int(layer, FRL_ATTR_KEEP_DIMS, keep_dims);
    frl_layer_bind(layer, FRL_ATTR_AXES, axes);
    return frl_end_like(layer, call->like);
}

/* An empty list reduces no axis. */
frl_tensor *frl_lite_reduce(frl_lite_call *call)
{
    frl_tensor *axes = call->in[1];
    if (axes->is_constant && frl_tensor_count(axes))
        return reduce_over(call, call->in[0], axes);
    frl_tensor *y = reduce_over(call, unsqueeze(call->in[0], 0), frl_make_axes_with_first(axes));
    return call->options->keep_dims ? squeeze(y, 0) : y;
}

frl_tensor *frl_lite_arg_reduce(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_ARG_REDUCE, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, call->row->function);
    frl_layer_bind(layer, FRL_ATTR_AXIS, call->in[1]);
    frl_tensor_set_type(frl_layer_result(layer, 0), call->like->type);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_cumsum(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CUMULATE, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_layer_bind(layer, FRL_ATTR_AXIS, call->in[1]);
    frl_layer_set_int(layer, FRL_ATTR_EXCLUSIVE, call->options->exclusive != 0);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, call->options->reverse != 0);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_softmax(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SOFTMAX, call->in[0]);
    frl_layer_set_float(layer, FRL_ATTR_BETA, call->options->beta);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_lite_log_softmax(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SOFTMAX, frl_make_dequantise(call->in[0]));
    frl_layer_set_int(layer, FRL_ATTR_LOGARITHM, 1);
    return frl_lite_encode(call, frl_layer_end(layer));
}

frl_tensor *frl_lite_l2_normalization(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_NORMALISE, frl_make_dequantise(call->in[0]));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_L2);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, 1e-12);
    return frl_lite_activate(call, frl_lite_encode(call, frl_layer_end(layer)));
}

frl_tensor *frl_lite_local_response_normalization(frl_lite_call *call)
{
    const frl_lite_options *options = call->options;
    frl_layer *layer = frl_begin_on(FRL_OP_LOCAL_NORM, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_AXES, -1);
    frl_layer_set_int(layer, FRL_ATTR_WINDOW, 2 * options->size + 1);
    frl_layer_set_float(layer, FRL_ATTR_ALPHA, options->alpha);
    frl_layer_set_float(layer, FRL_ATTR_BETA, options->beta);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, options->bias);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_top_k(frl_lite_call *call)
{
    frl_layer *layer = frl_make_sort(FRL_FN_MAX, call->in[0], -1, call->in[1]);
    frl_type index_type = frl_lite_output(call, 1)->declared.type;
    call->results[1] = frl_make_cast(frl_layer_result(layer, 1), index_type);
    return frl_layer_result(layer, 0);
}

/* Gathers each window's values into a row, and reduces the rows. */
frl_tensor *frl_lite_reduce_window(frl_lite_call *call)
{
    static const frl_function functions[] = {FRL_FN_ADD, FRL_FN_MUL, FRL_FN_MIN,
                                             FRL_FN_MAX, FRL_FN_AND, FRL_FN_OR};
    int64_t mode = call->options->mode;
    if (mode < 1 || mode > (int64_t)FRL_COUNT_OF(functions))
        return frl_lite_refuse(call, "the reduction %" PRId64 " is not implemented", mode);
    frl_tensor *window = as_index(call->in[2]);
    frl_tensor *strides = as_index(call->in[3]);
    frl_tensor *dilations = as_index(call->in[4]);

    frl_tensor *reach = product(shifted(window, -1), dilations);
    frl_tensor *room = minus(frl_make_shape(call->in[0]), reach);
    frl_tensor *steps = frl_make_binary(FRL_FN_FLOOR_DIV, shifted(room, -1), strides);
    frl_tensor *shape = frl_make_binary_by(FRL_FN_MAX, shifted(steps, 1), 0);

    frl_tensor *corners = product(frl_make_lattice(shape), strides);
    frl_tensor *taps = product(frl_make_lattice(window), dilations);
    frl_tensor *places = plus(unsqueeze(corners, 1), taps);
    frl_tensor *rows = frl_layer_end(
        frl_layer_begin(call->graph, FRL_OP_GATHER_ND, FRL_TENSORS(call->in[0], places)));
    frl_function function = functions[mode - 1];
    frl_tensor *reduced = frl_make_reduce(function, rows, FRL_INTS(1), false);
    return reshape_to(frl_make_binary(function, reduced, as_scalar(call->in[1])), shape);
}
