/* Reshapes are merged, and moved past elementwise layers, which then meet what they can fold into.
 */
#include "passes/rewrite.h"

static frl_layer *plain_reshape(frl_layer *reshape)
{
    return reshape && frl_keeps_encoding(reshape) ? reshape : NULL;
}

bool frl_merge_reshapes(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    const frl_layer *earlier = plain_reshape(frl_feeder(frl_input(layer, 0), FRL_OP_RESHAPE));
    if (!earlier || !plain_reshape(layer))
        return false;
    frl_edit_include(earlier);
    return frl_replace(layer, frl_reshape_as(frl_input(earlier, 0), output));
}

/* The constant that broadcasts over `before` as `constant` does over its reshape `after`. */
static frl_tensor *constant_before(frl_tensor *constant, const frl_tensor *after,
                                   const frl_tensor *before)
{
    int64_t count = (int64_t)frl_tensor_count(constant);
    if (count == 1)
        return frl_make_reshape(constant, 0, NULL);
    int axis = after->rank - 1;
    while (axis >= 0 && !frl_varies_along(constant, after, axis))
        axis--;
    axis = axis < 0 ? axis : frl_same_axis(after, axis, before);
    int64_t dims[FRL_MAX_RANK] = {count, 1, 1, 1, 1, 1, 1, 1};
    return axis < 0 ? NULL : frl_make_reshape(constant, (size_t)(before->rank - axis), dims);
}

bool frl_sink_reshape(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    frl_tensor *constant = NULL;
    frl_tensor *inputs[] = {frl_input(layer, 0), frl_input(layer, 1)};
    frl_tensor *x = layer->op == FRL_OP_BINARY ? frl_split_operands(layer, &constant) : inputs[0];
    const frl_layer *reshape = plain_reshape(frl_sole_feeder(x, FRL_OP_RESHAPE));
    if (!reshape || !frl_is_elementwise(layer) || !frl_same_shape(x, output))
        return false;

    size_t side = x != inputs[0];
    inputs[side] = frl_input(reshape, 0);
    if (constant) {
        inputs[!side] = constant_before(constant, x, inputs[side]);
        if (!inputs[!side])
            return false;
    }
    frl_tensor *early = frl_layer_end(frl_layer_begin_like(layer, layer->input_count, inputs));
    layer->graph->origins = reshape->origins;
    return frl_replace(layer, frl_reshape_as(early, output));
}
