/* A clamp becomes the bounds of the layer before it. */
#include <math.h>

#include "passes/rewrite.h"

static bool takes_bounds(const frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    /* Plain integers wrap or are exact sums, neither of which has a clamp in its formula. */
    if (!frl_type_is_float(output->type) && !frl_is_quantised(output))
        return layer->op == FRL_OP_CLAMP;
    frl_function function = frl_function_of(layer);
    switch (layer->op) {
    case FRL_OP_BINARY:
        return function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_MUL ||
               function == FRL_FN_DIV;
    case FRL_OP_CLAMP:
    case FRL_OP_CONV:
    case FRL_OP_MATMUL:
    case FRL_OP_POOL:
    case FRL_OP_RESCALE:
    case FRL_OP_TRANSPOSE_CONV:
        return true;
    default:
        return false;
    }
}

bool frl_fold_clamp(frl_layer *layer)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_layer *producer = frl_sole_feeder(x, 0);
    if (!producer || !takes_bounds(producer) || !frl_same_encoding(x, layer->outputs[0]))
        return false;
    double least = frl_layer_float(layer, FRL_ATTR_MIN);
    double most = frl_layer_float(layer, FRL_ATTR_MAX);
    double own_least = frl_layer_float(producer, FRL_ATTR_MIN);
    double own_most = frl_layer_float(producer, FRL_ATTR_MAX);
    if (!(least <= most && own_least <= own_most))
        return false;

    frl_layer_set_float(producer, FRL_ATTR_MIN, fmin(fmax(own_least, least), most));
    frl_layer_set_float(producer, FRL_ATTR_MAX, fmin(fmax(own_most, least), most));
    frl_layer_inherit(producer, layer);
    frl_tensor_changes(x);
    return frl_replace(layer, x);
}
