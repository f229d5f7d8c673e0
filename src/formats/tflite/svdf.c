/* SVDF: a filter over features and then over time, whose past is in a variable tensor. */
#include <inttypes.h>

#include "formats/tflite/lowerings.h"
#include "formats/tflite/parts.h"

static frl_tensor *features_of(frl_lite_call *call)
{
    frl_tensor *x = call->in[0];
    frl_tensor *weights = call->in[1];
    if (!frl_is_quantised(x))
        return frl_make_matmul(x, frl_lite_weights_for(x, weights), true);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_MATMUL, FRL_TENSORS(x, weights));
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
    frl_tensor *sums = frl_end_like(layer, &(frl_tensor){.type = FRL_INT32});
    float scale = frl_tensor_scale(x, 0) * frl_tensor_scale(weights, 0);
    return frl_lite_scale(sums, scale / frl_tensor_scale(call->in[4], 0), call->in[4]);
}

/* (x, feature weights, time weights [filters, memory], bias?, state [batch, filters * memory]).
 * Each filter remembers its last features, and each unit sums `rank` filters over time. */
frl_tensor *frl_lite_svdf(frl_lite_call *call)
{
    frl_tensor *state = call->in[4];
    frl_tensor *time_weights = call->in[2];
    bool quantised = frl_is_quantised(call->in[0]);
    if (!state || call->options->size < 1)
        return frl_lite_fail(call, "it has no state, or its rank is %" PRId64, call->options->size);
    frl_tensor *batch = frl_lite_dim(state, 0);
    frl_tensor *history =
        frl_lite_reshape_to(state, frl_lite_join(batch, frl_make_shape(time_weights)));
    frl_tensor *features = features_of(call);
    frl_tensor *kept = frl_make_slice(history, 2, 1, INT32_MAX);
    frl_tensor *newest = frl_lite_unsqueeze(features, 2);
    history = frl_make_concat(2, FRL_TENSORS(kept, newest));

    frl_tensor *values = quantised ? frl_lite_centre(history) : history;
    frl_tensor *weights =
        quantised ? frl_lite_centre(time_weights) : frl_lite_weights_for(state, time_weights);
    frl_tensor *units =
        frl_make_binary_by(FRL_FN_DIV, frl_lite_dim(time_weights, 0), (double)call->options->size);
    frl_tensor *any = frl_make_ints(call->graph, FRL_INTS(-1));
    frl_tensor *terms = frl_make_binary(FRL_FN_MUL, values, weights);
    terms = frl_lite_reshape_to(terms, frl_make_concat(0, FRL_TENSORS(batch, units, any)));
    frl_tensor *sums = frl_make_reduce(FRL_FN_ADD, terms, FRL_INTS(2), false);
    if (call->in[3])
        sums = frl_make_binary(FRL_FN_ADD, sums, frl_lite_plain(call->in[3]));
    frl_lite_update(call, 4, frl_lite_reshape_to(history, frl_make_shape(state)));
    if (!quantised)
        return frl_lite_activate(call, sums);
    /* LiteRT's integer form has no activation but its output's range. */
    float scale = frl_tensor_scale(state, 0) * frl_tensor_scale(time_weights, 0);
    return frl_lite_scale(sums, scale / frl_tensor_scale(call->like, 0), call->like);
}
