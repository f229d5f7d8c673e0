/* Layers that choose among overlapping boxes. */
#include "graph/rules/quantised.h"

static bool check_boxes_and_scores(const frl_layer *layer, int box_axis_of_scores)
{
    const frl_tensor *boxes = frl_input(layer, 0);
    const frl_tensor *scores = frl_input(layer, 1);
    if (!frl_check_rank(layer, boxes, "the box tensor", 3, 3) ||
        !frl_check_rank(layer, scores, "the score tensor", 3, 3))
        return false;
    if (boxes->dims[2] < 4 || (layer->op == FRL_OP_SUPPRESS && boxes->dims[2] > 4))
        return frl_layer_fail(layer, "a box has %" PRId64 " coordinates but needs 4",
                              boxes->dims[2]);
    if (boxes->dims[0] != scores->dims[0] || boxes->dims[1] != scores->dims[box_axis_of_scores])
        return frl_layer_fail(layer, "the boxes are %s but the scores are %s", FRL_SHAPE_OF(boxes),
                              FRL_SHAPE_OF(scores));
    return true;
}

bool frl_suppress_types(frl_layer *layer)
{
    const frl_tensor *scores = frl_input(layer, 1);
    return frl_check_domain(layer, frl_input(layer, 0), "the box tensor", FRL_ON_FLOATS) &&
           frl_check_domain(layer, scores, "the score tensor", FRL_ON_FLOATS) &&
           frl_give_type(layer, 0, FRL_INT64) &&
           frl_give_type(layer, 1, frl_is_quantised(scores) ? FRL_FLOAT32 : scores->type) &&
           frl_give_type(layer, 2, FRL_INT64);
}

bool frl_suppress_resolve(frl_layer *layer)
{
    const frl_tensor *scores = frl_input(layer, 1);
    if (!check_boxes_and_scores(layer, 2))
        return false;
    int64_t count = frl_clamp(frl_layer_int(layer, FRL_ATTR_COUNT), 0, scores->dims[2]);
    int64_t most = scores->dims[0] * scores->dims[1] * count;
    frl_layer_set_int(layer, FRL_ATTR_COUNT, count);
    return frl_give_shape(layer, 0, &(frl_dims){2, {most, 3}}) &&
           frl_give_shape(layer, 1, &(frl_dims){1, {most}}) &&
           frl_give_shape(layer, 2, &(frl_dims){0});
}

bool frl_detect_types(frl_layer *layer)
{
    static const char *const roles[] = {"the box tensor", "the score tensor", "the anchor tensor"};
    for (size_t i = 0; i < FRL_COUNT_OF(roles); i++) {
        if (!frl_check_domain(layer, frl_input(layer, i), roles[i], FRL_ON_FLOATS))
            return false;
        if (frl_is_per_axis(frl_input(layer, i)))
            return frl_layer_unsupported(layer, "%s has per-axis scales but may have one",
                                         roles[i]);
    }
    for (size_t i = 0; i < layer->output_count; i++)
        if (!frl_give_type(layer, i, FRL_FLOAT32))
            return false;
    return frl_check_range(layer, FRL_ATTR_COUNT, 0, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_CLASSES, 1, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_CLASSES_PER_BOX, 1, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_COUNT_PER_CLASS, 1, INT32_MAX);
}

bool frl_detect_resolve(frl_layer *layer)
{
    const frl_tensor *scores = frl_input(layer, 1);
    const frl_tensor *anchors = frl_input(layer, 2);
    if (!check_boxes_and_scores(layer, 1) || !frl_check_length(layer, FRL_ATTR_FACTORS, 4))
        return false;
    if (anchors->rank != 2 || anchors->dims[0] != scores->dims[1] || anchors->dims[1] != 4)
        return frl_layer_fail(layer, "the anchors are %s but there are %" PRId64 " boxes of 4",
                              FRL_SHAPE_OF(anchors), scores->dims[1]);
    int64_t classes = frl_layer_int(layer, FRL_ATTR_CLASSES);
    classes = classes ? classes : FRL_MAX(scores->dims[2], 1);
    if (scores->dims[2] != classes && scores->dims[2] != classes + 1)
        return frl_layer_fail(layer,
                              "there are %" PRId64 " classes but %" PRId64 " scores to a box",
                              classes, scores->dims[2]);
    frl_layer_set_int(layer, FRL_ATTR_CLASSES, classes);
    size_t factors = 0;
    frl_layer_floats(layer, FRL_ATTR_FACTORS, &factors);
    if (!factors)
        frl_layer_set_floats(layer, FRL_ATTR_FACTORS, 4, (double[]){1, 1, 1, 1});

    int64_t batch = scores->dims[0];
    int64_t rows =
        frl_layer_int(layer, FRL_ATTR_COUNT) * frl_layer_int(layer, FRL_ATTR_CLASSES_PER_BOX);
    return frl_give_shape(layer, 0, &(frl_dims){3, {batch, rows, 4}}) &&
           frl_give_shape(layer, 1, &(frl_dims){2, {batch, rows}}) &&
           frl_give_shape(layer, 2, &(frl_dims){2, {batch, rows}}) &&
           frl_give_shape(layer, 3, &(frl_dims){1, {batch}});
}
