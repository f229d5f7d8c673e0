/* Operators that reshape, reorder, cut and join. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"
#include "graph/constant.h"

frl_tensor *frl_onnx_identity(onnx_node *node)
{
    return node->inputs[0];
}

frl_tensor *frl_onnx_dropout(onnx_node *node)
{
    double training = 0;
    double ratio = 1;
    const bool drops_nothing =
        node->inputs[1] && frl_constant_scalar(node->inputs[1], &ratio) && ratio == 0;
    if (!drops_nothing && !is_absent(node->inputs[2]) &&
        (!frl_constant_scalar(node->inputs[2], &training) || training))
        return frl_onnx_refuse(node, "training mode is implemented only with a ratio of 0");
    frl_onnx_has(node, "ratio");
    frl_onnx_has(node, "seed");
    frl_tensor *x = node->inputs[0];
    if (frl_onnx_wants(node, 1))
        node->outputs[1] = filled(node->opset < 10 ? x->type : FRL_BOOL, 1, frl_make_shape(x));
    return x;
}

frl_tensor *frl_onnx_reshape(onnx_node *node)
{
    frl_layer *layer = frl_begin_on(FRL_OP_RESHAPE, node->inputs[0]);
    frl_layer_bind(layer, FRL_ATTR_SHAPE, node->inputs[1]);
    frl_layer_set_int(layer, FRL_ATTR_COPY_ZEROS, !frl_onnx_int(node, "allowzero", 0));
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_flatten(onnx_node *node)
{
    return flatten(node->inputs[0], frl_onnx_int(node, "axis", 1));
}

frl_tensor *frl_onnx_squeeze(onnx_node *node)
{
    frl_tensor *axes = frl_onnx_input_or_list(node, 1, "axes");
    if (!axes && node->variant == FRL_OP_UNSQUEEZE)
        return frl_onnx_reject(node, "its axes are missing");
    frl_layer *layer = frl_begin_on((frl_op)node->variant, node->inputs[0]);
    bind_if(layer, FRL_ATTR_AXES, axes);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_transpose(onnx_node *node)
{
    frl_layer *layer = frl_begin_on(FRL_OP_TRANSPOSE, node->inputs[0]);
    frl_onnx_pass_ints(node, "perm", layer, FRL_ATTR_PERMUTATION);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_expand(onnx_node *node)
{
    return broadcast_to(node->inputs[0], node->inputs[1]);
}

frl_tensor *frl_onnx_tile(onnx_node *node)
{
    return frl_make_bound(FRL_OP_TILE, node->inputs[0], FRL_ATTR_REPEATS, node->inputs[1]);
}

frl_tensor *frl_onnx_block(onnx_node *node)
{
    static const onnx_choice modes[] = {{"DCR", false}, {"CRD", true}, {0}};
    int64_t size = frl_onnx_size(node, "blocksize", 0, 1);
    frl_layer *layer = frl_begin_on((frl_op)node->variant, node->inputs[0]);
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, FRL_INTS(size, size));
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, frl_onnx_choose(node, "mode", modes));
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_slice(onnx_node *node)
{
    frl_tensor *starts = frl_onnx_input_or_list(node, 1, "starts");
    frl_tensor *ends = frl_onnx_input_or_list(node, 2, "ends");
    if (!starts || !ends)
        return frl_onnx_reject(node, "its starts or its ends are missing");
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, node->inputs[0]);
    frl_layer_bind(layer, FRL_ATTR_STARTS, starts);
    frl_layer_bind(layer, FRL_ATTR_ENDS, ends);
    bind_if(layer, FRL_ATTR_AXES, frl_onnx_input_or_list(node, 3, "axes"));
    bind_if(layer, FRL_ATTR_STEPS, node->inputs[4]);
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_split(onnx_node *node)
{
    int64_t count = (int64_t)node->output_count;
    if (frl_onnx_int(node, "num_outputs", count) != count)
        return frl_onnx_reject(node, "'num_outputs' is not the number of its outputs");
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, node->inputs[0]);
    frl_onnx_pass_int(node, "axis", 0, layer, FRL_ATTR_AXIS);
    bind_if(layer, FRL_ATTR_SIZES, frl_onnx_input_or_list(node, 1, "split"));
    frl_layer_set_output_count(layer, node->output_count);
    frl_tensor *first = frl_layer_end(layer);
    for (size_t i = 1; i < node->output_count; i++)
        node->outputs[i] = frl_layer_result(layer, i);
    return first;
}

frl_tensor *frl_onnx_concat(onnx_node *node)
{
    /* Integers that share one scale keep it. Otherwise they are joined as they are stored. */
    frl_tensor **inputs = node->inputs;
    bool alike = inputs[0]->quantisation.count == 1;
    for (size_t i = 1; i < node->input_count; i++) {
        if (!inputs[i])
            return frl_onnx_reject(node, "input %zu is missing", i);
        alike = alike && frl_same_quantisation(inputs[0], inputs[i]);
    }
    for (size_t i = 0; !alike && i < node->input_count; i++)
        inputs[i] = frl_make_unscaled(inputs[i]);
    frl_onnx_require(node, "axis");
    return frl_make_concat(frl_onnx_int(node, "axis", 0), node->input_count, inputs);
}

frl_tensor *frl_onnx_pad(onnx_node *node)
{
    static const onnx_choice modes[] = {{"constant", FRL_BORDER_CONSTANT},
                                        {"reflect", FRL_BORDER_REFLECT},
                                        {"edge", FRL_BORDER_EDGE},
                                        {"wrap", FRL_BORDER_WRAP},
                                        {0}};
    frl_tensor *x = node->inputs[0];
    frl_tensor *pads = frl_onnx_input_or_list(node, 1, "pads");
    if (!pads)
        return frl_onnx_reject(node, "its pads are missing");
    float fill = frl_onnx_float(node, "value", 0);
    frl_tensor *value = fill ? scalar_like(x, fill) : NULL;
    if (!is_absent(node->inputs[2]))
        value = as_scalar(node->inputs[2]);

    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_PAD, FRL_TENSORS(x, value));
    frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    bind_if(layer, FRL_ATTR_AXES, node->inputs[3]);
    frl_layer_set_int(layer, FRL_ATTR_BORDER, frl_onnx_choose(node, "mode", modes));
    return frl_layer_end(layer);
}

frl_tensor *frl_onnx_centre_crop_pad(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *axes = frl_onnx_list(node, "axes");
    frl_tensor *sizes = axes ? frl_make_gather(frl_make_shape(x), axes, 0) : frl_make_shape(x);
    frl_tensor *growth = minus(frl_make_cast(node->inputs[1], FRL_INT64), sizes);
    frl_tensor *leading = frl_make_binary_by(FRL_FN_DIV, growth, 2);
    frl_tensor *pads = JOIN(leading, minus(growth, leading));
    frl_layer *layer = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    bind_if(layer, FRL_ATTR_AXES, axes);
    return frl_layer_end(layer);
}
