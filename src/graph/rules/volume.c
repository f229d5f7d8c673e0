/* A convolution over three axes as one over two, for a backend that refuses it. The planes that an
 * output plane needs are laid side by side as channels, so the sums are the same. */
#include "graph/edit.h"
#include "graph/rules/operands.h"

/* [N, D, H, W, C] to [N, output planes, H, W, groups, taps * C / groups]. */
static frl_tensor *stack_planes(const frl_layer *layer, int64_t taps)
{
    frl_tensor *x = frl_input(layer, 0);
    const int64_t *dims = x->dims;
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    int64_t groups = frl_layer_int(layer, FRL_ATTR_GROUPS);
    int64_t stride = frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL)[0];
    int64_t dilation = frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL)[0];
    int64_t reach = (layer->outputs[0]->dims[1] - 1) * stride + 1;
    frl_tensor **planes = frl_graph_allocate(layer->graph, (size_t)taps, sizeof(void *));
    if (!planes)
        return NULL;

    frl_layer *pad = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_set_int(pad, FRL_ATTR_AXES, 1);
    frl_layer_set_ints(pad, FRL_ATTR_PADS, FRL_INTS(pads[0], pads[3]));
    x = frl_make_reshape(frl_layer_end(pad),
                         FRL_INTS(dims[0], -1, dims[2], dims[3], groups, dims[4] / groups));
    for (int64_t tap = 0; tap < taps; tap++) {
        frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
        frl_layer_set_int(slice, FRL_ATTR_AXES, 1);
        frl_layer_set_int(slice, FRL_ATTR_STARTS, tap * dilation);
        frl_layer_set_int(slice, FRL_ATTR_ENDS, tap * dilation + reach);
        frl_layer_set_int(slice, FRL_ATTR_STEPS, stride);
        planes[tap] = frl_layer_end(slice);
    }
    return frl_make_concat(-1, (size_t)taps, planes);
}

static void drop_first_axis(frl_layer *flat, const frl_layer *layer)
{
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    frl_layer_set_ints(flat, FRL_ATTR_PADS, FRL_INTS(pads[1], pads[2], pads[4], pads[5]));
    frl_layer_set_ints(flat, FRL_ATTR_STRIDES, 2,
                       frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL) + 1);
    frl_layer_set_ints(flat, FRL_ATTR_DILATIONS, 2,
                       frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL) + 1);
}

bool frl_conv_decompose(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    frl_tensor *filter = frl_input(layer, 1);
    if (frl_dynamic_decompose(layer, results))
        return true;
    if (x->rank != 5 || !frl_tensor_count(x) || !frl_tensor_count(filter))
        return false;
    const int64_t *taps = filter->dims;
    frl_tensor *inputs[] = {
        frl_make_reshape(stack_planes(layer, taps[1]),
                         FRL_INTS(-1, x->dims[2], x->dims[3], taps[1] * x->dims[4])),
        frl_make_reshape(frl_make_transpose(filter, FRL_INTS(0, 2, 3, 1, 4)),
                         FRL_INTS(taps[0], taps[2], taps[3], -1)),
        frl_input(layer, 2),
    };
    frl_layer *flat = frl_layer_begin_like(layer, layer->input_count, inputs);
    drop_first_axis(flat, layer);
    return frl_expand_to(results, frl_make_reshape(frl_layer_end(flat), 5, y->dims));
}
