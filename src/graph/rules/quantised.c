#include "graph/rules/quantised.h"

#include <float.h>

bool frl_any_quantised(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++)
        if (frl_input(layer, i) && frl_is_quantised(frl_input(layer, i)))
            return true;
    for (size_t i = 0; i < layer->output_count; i++)
        if (frl_is_quantised(layer->outputs[i]))
            return true;
    return false;
}

bool frl_same_encoding(const frl_tensor *a, const frl_tensor *b)
{
    return a->type == b->type && !frl_is_per_axis(a) && frl_same_quantisation(a, b);
}

bool frl_refuse_per_axis(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    return !frl_is_per_axis(x) ||
           frl_layer_unsupported(layer, "this %s cannot keep the scales along axis %d of %s",
                                 frl_op_name(layer->op), x->quantisation.axis, FRL_SHAPE_OF(x));
}

void frl_move_scale_axis(frl_layer *layer, int axis)
{
    if (frl_is_per_axis(layer->outputs[0]))
        layer->outputs[0]->quantisation.axis = axis;
}

/* ---- Through float32 ---- */

frl_tensor *frl_encode_result(const frl_layer *layer, size_t output, frl_tensor *result)
{
    const frl_tensor *y = layer->outputs[output];
    if (!frl_is_quantised(y))
        return frl_make_cast(result, y->type);
    return frl_make_quantise(result, y,
                             frl_layer_int(layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT);
}

static frl_tensor *decode(frl_tensor *x)
{
    if (x && frl_type_is_float(x->type))
        return frl_make_cast(x, FRL_FLOAT32);
    return x && frl_is_quantised(x) ? frl_make_dequantise(x) : x;
}

bool frl_through_float(frl_layer *layer, frl_tensor **results)
{
    frl_tensor **inputs = frl_graph_allocate(layer->graph, layer->input_count, sizeof(void *));
    for (size_t i = 0; inputs && i < layer->input_count; i++)
        inputs[i] = decode(frl_input(layer, i));
    frl_layer *inner = inputs ? frl_begin_again(layer, inputs) : NULL;
    if (!inner)
        return false;

    /* The bounds are on stored values, so they wait until there are some. */
    bool clamp_later = frl_is_quantised(layer->outputs[0]) &&
                       (frl_layer_has(layer, FRL_ATTR_MIN) || frl_layer_has(layer, FRL_ATTR_MAX));
    if (clamp_later) {
        frl_layer_unset(inner, FRL_ATTR_MIN);
        frl_layer_unset(inner, FRL_ATTR_MAX);
    }
    frl_drop_rescale(inner);
    if (!frl_layer_end(inner))
        return false;
    for (size_t i = 0; i < layer->output_count; i++)
        results[i] = frl_encode_result(layer, i, frl_layer_result(inner, i));
    if (clamp_later)
        results[0] = frl_make_clamp(results[0], frl_layer_float(layer, FRL_ATTR_MIN),
                                    frl_layer_float(layer, FRL_ATTR_MAX));
    return !frl_graph_failed(layer->graph);
}

bool frl_float_expand(frl_layer *layer, frl_tensor **results)
{
    return frl_any_quantised(layer) && frl_through_float(layer, results);
}

/* ---- Integer arithmetic ---- */

bool frl_check_rescale(const frl_layer *layer)
{
    size_t count = 0;
    const double *scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &count);
    for (size_t i = 0; i < count; i++)
        if (!(scales[i] >= 0 && scales[i] <= FLT_MAX))
            return frl_layer_fail(layer, "scales holds %g but must be finite and not negative",
                                  scales[i]);
    frl_rounding last = layer->op == FRL_OP_MATMUL ? FRL_ROUNDING_ONCE : FRL_ROUNDING_DOUBLE;
    return frl_check_range(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT, last) &&
           frl_check_range(layer, FRL_ATTR_MULTIPLIERS, 0, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_SHIFTS, FRL_LEAST_SHIFT, FRL_MOST_SHIFT) &&
           frl_check_clamp(layer);
}

void frl_drop_rescale(frl_layer *layer)
{
    static const frl_attr attributes[] = {FRL_ATTR_ROUNDING, FRL_ATTR_SCALES, FRL_ATTR_MULTIPLIERS,
                                          FRL_ATTR_SHIFTS,   FRL_ATTR_TABLE,  FRL_ATTR_LEFT_SHIFT};
    for (size_t i = 0; i < FRL_COUNT_OF(attributes); i++)
        frl_layer_unset(layer, attributes[i]);
}

/* 15 significant bits leave room for a sum of 48. */
static frl_multiplier shorten(frl_multiplier full)
{
    if (full.shift - 16 < FRL_LEAST_SHIFT)
        return full;
    int64_t rounded = ((int64_t)full.multiplier + (1 << 15)) >> 16;
    return (frl_multiplier){(int32_t)FRL_MIN(rounded, INT16_MAX), full.shift - 16};
}

typedef struct given_lists {
    size_t scale_count;
    const double *scales;
    frl_list multipliers;
    frl_list shifts;
} given_lists;

static frl_ratio ratio_for(const frl_layer *layer, const frl_rescaling *rescaling,
                           const given_lists *given, size_t channel)
{
    frl_ratio ratio;
    if (given->scale_count) {
        double scale = given->scales[given->scale_count > 1 ? channel : 0];
        ratio = (frl_ratio){(float)scale, frl_multiplier_of(scale)};
    } else {
        ratio = rescaling->derive(layer, channel);
    }
    if (given->multipliers.count) {
        size_t entry = given->multipliers.count > 1 ? channel : 0;
        ratio.fixed = (frl_multiplier){(int32_t)given->multipliers.values[entry],
                                       (int32_t)given->shifts.values[entry]};
    } else if (rescaling->short_multipliers) {
        ratio.fixed = shorten(ratio.fixed);
    }
    return ratio;
}

static bool write_lists(frl_layer *layer, const frl_rescaling *rescaling, const given_lists *given,
                        size_t count)
{
    double *scales = frl_graph_allocate(layer->graph, count, sizeof *scales);
    int64_t *fixed = frl_graph_allocate(layer->graph, count, 2 * sizeof *fixed);
    if (!scales || !fixed)
        return false;
    for (size_t i = 0; i < count; i++) {
        frl_ratio ratio = ratio_for(layer, rescaling, given, i);
        scales[i] = FRL_MIN(ratio.scale, FLT_MAX);
        fixed[i] = ratio.fixed.multiplier;
        fixed[count + i] = ratio.fixed.shift;
    }
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_SCALES, count, scales});
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_MULTIPLIERS, count, fixed});
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_SHIFTS, count, fixed + count});
    return true;
}

bool frl_resolve_rescale(frl_layer *layer, const frl_rescaling *rescaling)
{
    given_lists given = {.multipliers = frl_list_of(layer, FRL_ATTR_MULTIPLIERS),
                         .shifts = frl_list_of(layer, FRL_ATTR_SHIFTS)};
    given.scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &given.scale_count);
    size_t fixed_count = given.multipliers.count;
    if (fixed_count != given.shifts.count)
        return frl_layer_fail(layer, "there are %zu multipliers but %zu shifts", fixed_count,
                              given.shifts.count);
    if ((given.scale_count > 1 && !frl_check_length(layer, FRL_ATTR_SCALES, rescaling->channels)) ||
        (fixed_count > 1 && !frl_check_length(layer, FRL_ATTR_MULTIPLIERS, rescaling->channels)))
        return false;

    if (!frl_layer_int(layer, FRL_ATTR_ROUNDING))
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, rescaling->rounding);
    if (fixed_count && fixed_count == given.scale_count)
        return true;
    bool many =
        fixed_count > 1 || (given.scale_count ? given.scale_count > 1 : rescaling->per_channel);
    return write_lists(layer, rescaling, &given, many ? rescaling->channels : 1);
}
