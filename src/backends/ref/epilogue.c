#include "backends/ref/epilogue.h"

#include "numerics/fixed_point.h"

frl_epilogue frl_epilogue_of(const frl_call *call)
{
    const frl_layer *layer = call->layer;
    frl_epilogue epilogue = {
        .output = frl_call_output(call, 0),
        .rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING),
        .multipliers = frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, NULL),
        .shifts = frl_layer_ints(layer, FRL_ATTR_SHIFTS, NULL),
    };
    epilogue.scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &epilogue.entries);
    double least = frl_layer_float(layer, FRL_ATTR_MIN);
    double most = frl_layer_float(layer, FRL_ATTR_MAX);
    bool is_float = epilogue.output.is_float;
    epilogue.clamps = epilogue.rounding || least > -INFINITY || most < INFINITY;
    epilogue.least = frl_value_from_real(&epilogue.output, is_float ? least : ceil(least));
    epilogue.most = frl_value_from_real(&epilogue.output, is_float ? most : floor(most));
    return epilogue;
}

int64_t frl_round_to_whole(float value)
{
    if (isnan(value))
        return 0;
    return fabsf(value) < 0x1p62F ? llrintf(value) : (int64_t)copysignf(0x1p62F, value);
}

int64_t frl_epilogue_rescale(const frl_epilogue *epilogue, int64_t value, size_t entry)
{
    if (epilogue->rounding == FRL_ROUNDING_FLOAT)
        return frl_round_to_whole((float)value * (float)epilogue->scales[entry]);
    frl_multiplier by = {(int32_t)epilogue->multipliers[entry], (int32_t)epilogue->shifts[entry]};
    return frl_rescale_fixed(value, by, epilogue->rounding == FRL_ROUNDING_DOUBLE);
}

frl_value frl_epilogue_apply(const frl_epilogue *epilogue, frl_value value, int64_t channel)
{
    if (epilogue->rounding) {
        size_t entry = epilogue->entries > 1 ? (size_t)channel : 0;
        value.whole = frl_epilogue_rescale(epilogue, value.whole, entry) +
                      frl_tensor_zero_point(epilogue->output.tensor, (size_t)channel);
    }
    return frl_epilogue_clamp(epilogue, value);
}

/* What the array would hold if the value were stored in it. */
static int64_t wrap(const frl_array *array, int64_t value)
{
    int unused = 64 - 8 * (int)array->size;
    uint64_t high = (uint64_t)value << unused;
    return frl_type_is_signed(array->type) ? (int64_t)high >> unused : (int64_t)(high >> unused);
}

/* If the bounds cross, the upper one wins. A NaN stays. */
frl_value frl_epilogue_clamp(const frl_epilogue *epilogue, frl_value value)
{
    if (!epilogue->clamps)
        return value;
    if (epilogue->output.is_float) {
        value = value.real < epilogue->least.real ? epilogue->least : value;
        return value.real > epilogue->most.real ? epilogue->most : value;
    }
    int64_t whole = epilogue->rounding ? value.whole : wrap(&epilogue->output, value.whole);
    int64_t flip = 0; /* makes a signed comparison order uint64 */
    if (epilogue->output.type == FRL_UINT64) {
        whole = epilogue->rounding ? FRL_MAX(whole, 0) : whole;
        flip = INT64_MIN;
    }
    whole = FRL_MAX(whole ^ flip, epilogue->least.whole ^ flip);
    return (frl_value){.whole = FRL_MIN(whole, epilogue->most.whole ^ flip) ^ flip};
}
