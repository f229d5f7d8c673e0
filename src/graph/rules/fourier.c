#include "graph/rules/operands.h"

bool frl_fourier_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    int axis;
    if (x->rank < 2 || x->dims[x->rank - 1] != 2)
        return frl_layer_fail(layer, "the input is %s but needs a signal of pairs",
                              FRL_SHAPE_OF(x));
    if (!frl_layer_has(layer, FRL_ATTR_AXIS))
        frl_layer_set_int(layer, FRL_ATTR_AXIS, -2);
    if (!frl_resolve_axis(layer, x->rank, &axis))
        return false;
    if (axis == x->rank - 1)
        return frl_layer_fail(layer, "axis %d holds the real and imaginary parts, not a signal",
                              axis);
    return frl_give_input_shape(layer);
}

/* One value is its own transform. */
bool frl_fourier_expand(frl_layer *layer, frl_tensor **results)
{
    if (frl_float_expand(layer, results))
        return true;
    frl_tensor *x = frl_input(layer, 0);
    return frl_fourier_resolve(layer) && x->dims[frl_layer_int(layer, FRL_ATTR_AXIS)] == 1 &&
           x->type == layer->outputs[0]->type && frl_expand_to(results, x);
}
