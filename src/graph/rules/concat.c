#include "graph/rules/quantised.h"

bool frl_concat_types(frl_layer *layer)
{
    if (!frl_check_none_omitted(layer) || !frl_check_rescale(layer) || !frl_check_alike(layer, 0))
        return false;
    return frl_is_per_axis(frl_input(layer, 0)) ? frl_move_types(layer)
                                                : frl_give_type_of(layer, frl_input(layer, 0));
}

bool frl_concat_resolve(frl_layer *layer)
{
    const frl_tensor *first = frl_input(layer, 0);
    frl_dims shape = frl_dims_of(first);
    int axis;
    if (!frl_resolve_axis(layer, first->rank, &axis) ||
        (axis == first->quantisation.axis && layer->input_count > 1 && !frl_refuse_per_axis(layer)))
        return false;
    for (size_t i = 1; i < layer->input_count; i++) {
        const frl_tensor *x = frl_input(layer, i);
        bool fits = x->rank == first->rank;
        for (int other = 0; fits && other < x->rank; other++)
            fits = other == axis || x->dims[other] == first->dims[other];
        if (!fits)
            return frl_layer_fail(layer, "input 0 is %s but input %zu is %s, joined along axis %d",
                                  FRL_SHAPE_OF(first), i, FRL_SHAPE_OF(x), axis);
        shape.dims[axis] += x->dims[axis];
    }
    return frl_give_shape(layer, 0, &shape);
}

static frl_tensor *encode_as_output(const frl_layer *layer, frl_tensor *x)
{
    const frl_tensor *y = layer->outputs[0];
    if (x->type == y->type && frl_same_quantisation(x, y))
        return x;
    if (!frl_is_quantised(x) || !frl_is_quantised(y))
        return frl_encode_result(layer, 0, frl_is_quantised(x) ? frl_make_dequantise(x) : x);
    frl_layer *rescale = frl_begin_on(FRL_OP_RESCALE, x);
    if (frl_layer_has(layer, FRL_ATTR_ROUNDING))
        frl_layer_set_int(rescale, FRL_ATTR_ROUNDING, frl_layer_int(layer, FRL_ATTR_ROUNDING));
    return frl_end_like(rescale, y);
}

/* Leaves out the empty inputs, and brings the rest to the output's encoding. */
bool frl_concat_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor **parts = frl_graph_allocate(layer->graph, layer->input_count, sizeof(void *));
    if (!parts || !frl_concat_resolve(layer))
        return false;
    int64_t axis = frl_layer_int(layer, FRL_ATTR_AXIS);
    size_t count = 0;
    bool unchanged = true;
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *x = frl_input(layer, i);
        bool wanted = x->dims[axis] || (!count && i + 1 == layer->input_count);
        if (wanted)
            parts[count++] = encode_as_output(layer, x);
        unchanged = unchanged && wanted && parts[count - 1] == x;
    }
    if (count == 1)
        return frl_expand_to(results, parts[0]);
    frl_layer_unset(layer, FRL_ATTR_ROUNDING);
    return !unchanged && frl_expand_to(results, frl_make_concat(axis, count, parts));
}
