/* Layers that change how values are stored. */
#include "graph/rules/quantised.h"

static bool check_integer(const frl_layer *layer, const frl_tensor *tensor, const char *role)
{
    return frl_type_is_integer(tensor->type) ||
           frl_layer_fail(layer, "%s is %s but %s needs an integer type", role,
                          frl_type_name(tensor->type), frl_op_name(layer->op));
}

static bool check_float(const frl_layer *layer, const frl_tensor *tensor, const char *role)
{
    return frl_type_is_float(tensor->type) ||
           frl_layer_fail(layer, "%s is %s but %s needs a float type", role,
                          frl_type_name(tensor->type), frl_op_name(layer->op));
}

static void default_type(frl_layer *layer, frl_type type)
{
    if (layer->outputs[0]->type == FRL_TYPE_UNKNOWN)
        layer->outputs[0]->type = type;
}

bool frl_convert_resolve(frl_layer *layer)
{
    return frl_check_scale_axis(layer, frl_input(layer, 0)) && frl_give_input_shape(layer);
}

bool frl_cast_types(frl_layer *layer)
{
    return layer->outputs[0]->type != FRL_TYPE_UNKNOWN ||
           frl_layer_fail(layer, "cast needs its output's type");
}

bool frl_cast_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    return x->type == layer->outputs[0]->type &&
           frl_expand_to(results, frl_make_bitcast(x, layer->outputs[0]));
}

bool frl_bitcast_types(frl_layer *layer)
{
    frl_type from = frl_input(layer, 0)->type;
    default_type(layer, from);
    frl_type to = layer->outputs[0]->type;
    return frl_type_size(from) == frl_type_size(to) ||
           frl_layer_fail(layer, "the input is %s but the output is %s, of another size",
                          frl_type_name(from), frl_type_name(to));
}

bool frl_quantise_types(frl_layer *layer)
{
    return check_float(layer, frl_input(layer, 0), "the input") &&
           check_integer(layer, layer->outputs[0], "the output");
}

bool frl_dequantise_types(frl_layer *layer)
{
    default_type(layer, FRL_FLOAT32);
    return check_integer(layer, frl_input(layer, 0), "the input") &&
           check_float(layer, layer->outputs[0], "the output");
}

bool frl_rescale_types(frl_layer *layer)
{
    default_type(layer, frl_input(layer, 0)->type);
    return check_integer(layer, frl_input(layer, 0), "the input") &&
           check_integer(layer, layer->outputs[0], "the output") && frl_check_rescale(layer);
}

static bool has_scales_along_rows(const frl_tensor *tensor, int rank)
{
    return !frl_is_per_axis(tensor) || tensor->quantisation.axis == rank - 1;
}

bool frl_rescale_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    if (has_scales_along_rows(x, x->rank) && has_scales_along_rows(y, x->rank))
        return false;
    if (frl_layer_has(layer, FRL_ATTR_SCALES) || frl_layer_has(layer, FRL_ATTR_MULTIPLIERS))
        return frl_layer_unsupported(layer, "a rescale's own factors go with per-axis scales only "
                                            "along the last axis");
    frl_tensor *real = frl_layer_end(frl_begin_on(FRL_OP_DEQUANTISE, x));
    frl_layer *quantise = frl_begin_on(FRL_OP_QUANTISE, real);
    frl_layer_set_int(quantise, FRL_ATTR_TIES_AWAY,
                      frl_layer_int(layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT);
    return frl_expand_to(results, frl_make_clamp(frl_end_like(quantise, y),
                                                 frl_layer_float(layer, FRL_ATTR_MIN),
                                                 frl_layer_float(layer, FRL_ATTR_MAX)));
}

static frl_ratio derive_ratio(const frl_layer *layer, size_t channel)
{
    float from = frl_scale_of(frl_input(layer, 0), channel);
    float to = frl_scale_of(layer->outputs[0], channel);
    return (frl_ratio){from / to, frl_multiplier_of((double)from / to)};
}

bool frl_rescale_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_rescaling rescaling = {
        .rounding = FRL_ROUNDING_DOUBLE,
        .channels = x->rank ? (size_t)x->dims[x->rank - 1] : 1,
        .per_channel = frl_is_per_axis(x) || frl_is_per_axis(layer->outputs[0]),
        .derive = derive_ratio,
    };
    return frl_convert_resolve(layer) && frl_resolve_rescale(layer, &rescaling);
}

bool frl_table_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *table = frl_input(layer, 1);
    frl_tensor *y = layer->outputs[0];
    if (!frl_type_is_integer(x->type) || frl_type_size(x->type) > 2)
        return frl_layer_fail(layer, "the input is %s but a table takes 8- or 16-bit integers",
                              frl_type_name(x->type));
    default_type(layer, table->type);
    if (y->type != table->type)
        return frl_layer_fail(layer, "the output is %s but the table is %s", frl_type_name(y->type),
                              frl_type_name(table->type));
    if (!frl_is_quantised(y) && frl_is_per_tensor(table))
        frl_tensor_encode_like(y, table);
    return true;
}

bool frl_table_resolve(frl_layer *layer)
{
    frl_type type = frl_input(layer, 0)->type;
    size_t needed = (size_t)1 << 8 * frl_type_size(type);
    size_t entries = frl_tensor_count(frl_input(layer, 1));
    if (entries != needed)
        return frl_layer_fail(layer, "the table has %zu entries but %s has %zu values", entries,
                              frl_type_name(type), needed);
    return frl_give_input_shape(layer);
}
