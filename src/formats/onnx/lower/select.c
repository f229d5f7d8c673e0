/* Operators that choose elements by their values. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"

frl_tensor *frl_onnx_top_k(onnx_node *node)
{
    frl_tensor *count = node->inputs[1];
    if (!count)
        count = LIST(node->graph, frl_onnx_size(node, "k", -1, 0));
    /* Where no order is asked for, this one will do. */
    frl_onnx_has(node, "sorted");
    frl_function function = frl_onnx_int(node, "largest", 1) ? FRL_FN_MAX : FRL_FN_MIN;
    frl_layer *layer =
        frl_make_sort(function, node->inputs[0], frl_onnx_int(node, "axis", -1), count);
    node->outputs[1] = frl_layer_result(layer, 1);
    return frl_layer_result(layer, 0);
}

frl_tensor *frl_onnx_non_zero(onnx_node *node)
{
    return frl_make_transpose(frl_make_coordinates(node->inputs[0]), FRL_INTS(1, 0));
}

frl_tensor *frl_onnx_compress(onnx_node *node)
{
    frl_tensor *x = frl_onnx_has(node, "axis") ? node->inputs[0] : flat(node->inputs[0]);
    frl_tensor *indices = flat(frl_make_coordinates(flat(node->inputs[1])));
    return frl_make_gather(x, indices, frl_onnx_int(node, "axis", 0));
}

frl_tensor *frl_onnx_suppress(onnx_node *node)
{
    frl_tensor *boxes = node->inputs[0];
    if (frl_onnx_int(node, "center_point_box", 0)) {
        frl_tensor *centres = frl_make_slice(boxes, -1, 0, 2);
        frl_tensor *half_sizes = scaled(frl_make_slice(boxes, -1, 2, TO_THE_END), 0.5);
        boxes =
            frl_make_concat(-1, FRL_TENSORS(minus(centres, half_sizes), plus(centres, half_sizes)));
    }
    frl_tensor *count = is_absent(node->inputs[2]) ? LIST(node->graph, 0)
                                                   : frl_make_clamp(node->inputs[2], 0, INFINITY);
    frl_layer *layer =
        frl_layer_begin(node->graph, FRL_OP_SUPPRESS, FRL_TENSORS(boxes, node->inputs[1]));
    frl_layer_bind(layer, FRL_ATTR_COUNT, count);
    bind_if(layer, FRL_ATTR_OVERLAP, node->inputs[3]);
    bind_if(layer, FRL_ATTR_THRESHOLD, node->inputs[4]);
    frl_tensor *rows = frl_layer_end(layer);
    return frl_make_cut(rows, 0, NULL, frl_layer_result(layer, 2));
}

/* ---- Unique ---- */

/* A matrix with a column for each slice along the axis. */
static frl_tensor *slices_as_columns(frl_tensor *x, int64_t axis)
{
    frl_tensor *after =
        axis == -1 ? LIST(graph_of(x), 1) : size_of(dimensions(x, axis + 1, TO_THE_END));
    x = reshape_to(x, JOIN(size_of(dimensions(x, 0, axis)), dimension(x, axis), after));
    return flatten(frl_make_transpose(x, FRL_INTS(0, 2, 1)), 2);
}

frl_tensor *frl_onnx_unique(onnx_node *node)
{
    int64_t axis = frl_onnx_axis(node, "axis", 0);
    bool has_axis = frl_onnx_has(node, "axis");
    frl_tensor *x = has_axis ? node->inputs[0] : flat(node->inputs[0]);
    frl_tensor *keys = type_of(x) == FRL_BOOL ? frl_make_cast(x, FRL_UINT8) : x;
    if (has_axis)
        keys = frl_lower_dictionary_keys(slices_as_columns(keys, axis));

    frl_distinct distinct = frl_lower_unique(keys, frl_onnx_int(node, "sorted", 1));
    node->outputs[1] = distinct.firsts;
    node->outputs[2] = distinct.inverse;
    node->outputs[3] = distinct.counts;
    return frl_make_gather(x, distinct.firsts, axis);
}
