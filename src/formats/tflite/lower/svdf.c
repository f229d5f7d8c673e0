/* SVDF: a filter over features and then over time, whose past is in a variable tensor. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

static frl_tensor *features_of(frl_lite_call *call)
{
    frl_tensor *x = call->in[0];
    frl_tensor *weights = call->in[1];
    if (!frl_is_quantised(x))
        return frl_make_matmul(x, frl_lite_weights_for(x, weights), true);
    frl_tensor *sums = frl_make_dense(x, weights, NULL);
    float scale = frl_tensor_scale(x, 0) * frl_tensor_scale(weights, 0);
    return frl_make_rescaled(sums, scale / frl_tensor_scale(call->in[4], 0), call->in[4]);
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
    frl_tensor *batch = dimension(state, 0);
    frl_tensor *history = reshape_to(state, JOIN(batch, frl_make_shape(time_weights)));
    frl_tensor *features = features_of(call);
    frl_tensor *kept = frl_make_slice(history, 2, 1, TO_THE_END);
    frl_tensor *newest = unsqueeze(features, 2);
    history = frl_make_concat(2, FRL_TENSORS(kept, newest));

    frl_tensor *values = quantised ? frl_lite_centre(history) : history;
    frl_tensor *weights =
        quantised ? frl_lite_centre(time_weights) : frl_lite_weights_for(state, time_weights);
    frl_tensor *units =
        frl_make_binary_by(FRL_FN_DIV, dimension(time_weights, 0), (double)call->options->size);
    frl_tensor *terms = product(values, weights);
    terms = reshape_to(terms, JOIN(batch, units, LIST(call->graph, -1)));
    frl_tensor *sums = frl_make_reduce(FRL_FN_ADD, terms, FRL_INTS(2), false);
    sums = plus_any(sums, frl_make_unscaled(call->in[3]));
    frl_lite_update(call, 4, reshape_to(history, frl_make_shape(state)));
    if (!quantised)
        return frl_lite_activate(call, sums);
    /* LiteRT's integer form has no activation but its output's range. */
    float scale = frl_tensor_scale(state, 0) * frl_tensor_scale(time_weights, 0);
    return frl_make_rescaled(sums, scale / frl_tensor_scale(call->like, 0), call->like);
}
