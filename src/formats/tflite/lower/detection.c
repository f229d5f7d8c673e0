/* Non-maximum suppression, and an SSD's post-processing. */
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

/* (boxes, scores, most, overlap, threshold, sigma?) -> indices, their scores?, count */
frl_tensor *frl_lite_non_max_suppression(frl_lite_call *call)
{
    frl_tensor *boxes = unsqueeze(call->in[0], 0);
    frl_tensor *scores =
        frl_make_with(FRL_OP_UNSQUEEZE, call->in[1], FRL_ATTR_AXES, FRL_INTS(0, 1));
    /* A box is dropped at the overlap too, so the layer is given the float just below it. */
    frl_tensor *overlap = scaled(call->in[3], 1 - 0x1p-24);
    overlap = frl_make_binary_by(FRL_FN_SUB, overlap, 0x1p-126);
    frl_tensor *most = as_index(call->in[2]);
    bool is_soft = call->input_count > 5;
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_SUPPRESS, FRL_TENSORS(boxes, scores));
    frl_layer_bind(layer, FRL_ATTR_COUNT, most);
    frl_layer_bind(layer, FRL_ATTR_OVERLAP, overlap);
    frl_layer_bind(layer, FRL_ATTR_THRESHOLD, call->in[4]);
    if (is_soft)
        frl_layer_bind(layer, FRL_ATTR_BETA, call->in[5]);
    frl_tensor *chosen = flat(frl_make_slice(frl_layer_end(layer), 1, 2, 3));
    if (is_soft)
        call->results[1] = frl_make_fit(frl_layer_result(layer, 1), 0, most, 0);
    call->results[call->output_count - 1] = frl_make_cast(frl_layer_result(layer, 2), FRL_INT32);
    return frl_make_cast(frl_make_fit(chosen, 0, most, 0), FRL_INT32);
}

frl_tensor *frl_lite_detection_post_process(frl_lite_call *call)
{
    static const char *const factor_keys[] = {"y_scale", "x_scale", "h_scale", "w_scale"};
    const frl_flex_map map = frl_lite_custom_options(call);
    double factors[FRL_COUNT_OF(factor_keys)];
    for (size_t i = 0; i < FRL_COUNT_OF(factors); i++)
        factors[i] = frl_lite_number_option(call, &map, factor_keys[i]);
    double within_classes = 0;
    double per_class = 0;
    (void)frl_flex_number(&map, "use_regular_nms", &within_classes);
    const char *limit_key = "detections_per_class";
    bool is_limited = frl_flex_number(&map, limit_key, &per_class);

    frl_tensor *inputs[3];
    for (size_t i = 0; i < FRL_COUNT_OF(inputs); i++)
        inputs[i] = frl_make_dequantise(call->in[i]);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_DETECT, FRL_COUNT_OF(inputs), inputs);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(factors), factors);
    frl_layer_set_float(layer, FRL_ATTR_OVERLAP,
                        frl_lite_number_option(call, &map, "nms_iou_threshold"));
    frl_layer_set_float(layer, FRL_ATTR_THRESHOLD,
                        frl_lite_number_option(call, &map, "nms_score_threshold"));
    frl_layer_set_int(layer, FRL_ATTR_CLASSES, frl_lite_count_option(call, &map, "num_classes", 0));
    frl_layer_set_int(layer, FRL_ATTR_COUNT,
                      frl_lite_count_option(call, &map, "max_detections", 0));
    frl_layer_set_int(layer, FRL_ATTR_CLASSES_PER_BOX,
                      frl_lite_count_option(call, &map, "max_classes_per_detection", 0));
    if (within_classes != 0)
        frl_layer_set_int(layer, FRL_ATTR_COUNT_PER_CLASS,
                          is_limited ? frl_lite_count_option(call, &map, limit_key, 0) : 100);
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = frl_layer_result(layer, i);
    return call->results[0];
}
