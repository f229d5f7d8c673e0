/* Elementwise layers work on values before a broadcast repeats them, as it does a mask's. */
#include "passes/rewrite.h"

bool frl_sink_broadcast(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    frl_tensor *inputs[3];
    frl_dims shape = {0};
    if (layer->input_count > FRL_COUNT_OF(inputs) || !frl_is_elementwise(layer))
        return false;
    for (size_t i = 0; i < layer->input_count; i++) {
        inputs[i] = frl_input(layer, i);
        const frl_layer *broadcast = frl_feeder(inputs[i], FRL_OP_BROADCAST);
        if (broadcast && frl_keeps_encoding(broadcast))
            inputs[i] = frl_input(broadcast, 0);
        if (frl_tensor_count(inputs[i]) == frl_tensor_count(output))
            return false;
        const frl_dims dims = frl_dims_of(inputs[i]);
        frl_broadcast_dims(layer, &shape, &dims);
    }
    size_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (size_t)shape.dims[axis];
    if (count == frl_tensor_count(output))
        return false;
    frl_tensor *early = frl_layer_end(frl_layer_begin_like(layer, layer->input_count, inputs));
    return frl_replace(layer, frl_make_with(FRL_OP_BROADCAST, early, FRL_ATTR_SHAPE,
                                            (size_t)output->rank, output->dims));
}

/* Once nothing more is to be recognised, a broadcast goes if another operand has its shape. */
bool frl_drop_broadcast(frl_layer *layer)
{
    frl_tensor *inputs[3];
    bool has_shape = false;
    bool drops = false;
    if (layer->input_count > FRL_COUNT_OF(inputs) || !frl_is_elementwise(layer))
        return false;
    for (size_t i = 0; i < layer->input_count; i++) {
        inputs[i] = frl_input(layer, i);
        const frl_layer *broadcast = frl_feeder(inputs[i], FRL_OP_BROADCAST);
        if (broadcast && frl_keeps_encoding(broadcast)) {
            inputs[i] = frl_input(broadcast, 0);
            drops = true;
        }
        has_shape |= frl_same_shape(inputs[i], layer->outputs[0]);
    }
    return drops && has_shape &&
           frl_replace(layer,
                       frl_layer_end(frl_layer_begin_like(layer, layer->input_count, inputs)));
}
