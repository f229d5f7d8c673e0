/* Layers and tensors, read in the terms that kernels use. */
#include <math.h>

#include "cpu.h"
#include "numerics/elements.h"
#include "numerics/fixed_point.h"

enum {
    /* Of a window's stride, dilation and padding; this keeps their products well within range. */
    MOST_WINDOW_STEP = 1 << 14
};

size_t frl_cpu_dim(const frl_tensor *tensor, int axis)
{
    const int rank = frl_tensor_rank(tensor);
    const int index = axis < 0 ? axis + rank : axis;
    return index >= 0 && index < rank ? (size_t)frl_tensor_dims(tensor)[index] : 1;
}

size_t frl_cpu_extent(const frl_tensor *tensor, int first, int end)
{
    size_t extent = 1;
    for (int axis = first; axis < end; axis++)
        extent *= frl_cpu_dim(tensor, axis);
    return extent;
}

size_t frl_cpu_stride(const frl_tensor *tensor, int axis)
{
    const size_t stride = (size_t)frl_tensor_strides(tensor)[axis];
    return (stride ? stride : frl_cpu_extent(tensor, axis + 1, frl_tensor_rank(tensor))) *
           frl_cpu_element_bytes(tensor);
}

size_t frl_cpu_row_stride(const frl_tensor *tensor)
{
    for (int axis = frl_tensor_rank(tensor) - 2; axis >= 0; axis--)
        if (frl_cpu_dim(tensor, axis) > 1)
            return frl_cpu_stride(tensor, axis);
    return frl_cpu_dim(tensor, -1) * frl_cpu_element_bytes(tensor);
}

frl_cpu_element frl_cpu_element_of(const frl_tensor *tensor)
{
    if (frl_cpu_is_f32(tensor))
        return FRL_CPU_F32;
    return frl_tensor_type(tensor) == FRL_UINT8 ? FRL_CPU_U8 : FRL_CPU_I8;
}

frl_cpu_source frl_cpu_source_of(const frl_tensor *tensor)
{
    const int32_t flip = frl_tensor_type(tensor) == FRL_INT8 ? 128 : 0;
    return (frl_cpu_source){flip, frl_tensor_zero_point(tensor, 0) + flip};
}

static double bound(const frl_layer *layer, frl_attr attr, double otherwise)
{
    const double value = frl_layer_has(layer, attr) ? frl_layer_float(layer, attr) : otherwise;
    return isnan(value) ? otherwise : value;
}

float frl_cpu_least(const frl_layer *layer)
{
    return (float)bound(layer, FRL_ATTR_MIN, -INFINITY);
}

float frl_cpu_most(const frl_layer *layer)
{
    return (float)bound(layer, FRL_ATTR_MAX, INFINITY);
}

frl_cpu_range frl_cpu_range_of(const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_type given = frl_tensor_type(y);
    const frl_type type =
        given == FRL_INT8 || given == FRL_INT16 || given == FRL_INT32 ? given : FRL_UINT8;
    const double least = (double)frl_type_min(type);
    const double most = (double)frl_type_max(type);
    return (frl_cpu_range){
        .zero = frl_tensor_zero_point(y, 0),
        .flip = type == FRL_INT32 ? 0 : (int32_t)-least,
        .least = (int32_t)fmin(fmax(ceil(bound(layer, FRL_ATTR_MIN, least)), least), most),
        .most = (int32_t)fmax(fmin(floor(bound(layer, FRL_ATTR_MAX, most)), most), least),
    };
}

static int64_t int_at(const frl_layer *layer, frl_attr attr, size_t index, int64_t otherwise)
{
    size_t count = 0;
    const int64_t *values = frl_layer_ints(layer, attr, &count);
    return count ? values[index < count ? index : 0] : otherwise;
}

frl_cpu_scales frl_cpu_scales_of(const frl_layer *layer)
{
    frl_cpu_scales all = {0};
    all.scales = frl_layer_floats(layer, FRL_ATTR_SCALES, &all.count);
    all.multipliers = frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, &all.fixed_count);
    all.shifts = frl_layer_ints(layer, FRL_ATTR_SHIFTS, NULL);
    return all;
}

frl_cpu_scale frl_cpu_scale_at(const frl_cpu_scales *all, size_t index)
{
    const size_t fixed = index < all->fixed_count ? index : 0;
    return (frl_cpu_scale){
        .scale = all->count ? (float)all->scales[index < all->count ? index : 0] : 1,
        .multiplier = all->fixed_count ? (int32_t)all->multipliers[fixed] : 1 << 30,
        .shift = all->fixed_count ? (int32_t)all->shifts[fixed] : 30,
    };
}

frl_cpu_scale frl_cpu_scale_of(const frl_layer *layer, size_t index)
{
    const frl_cpu_scales all = frl_cpu_scales_of(layer);
    return frl_cpu_scale_at(&all, index);
}

int32_t frl_cpu_rescale_one(int64_t value, frl_cpu_scale by, frl_rounding rounding,
                            frl_cpu_range range)
{
    const frl_multiplier fixed = {by.multiplier, by.shift};
    const int64_t scaled = rounding == FRL_ROUNDING_FLOAT
                               ? lrintf(fminf(fmaxf((float)value * by.scale, -0x1p20F), 0x1p20F))
                               : frl_rescale_fixed(value, fixed, rounding == FRL_ROUNDING_DOUBLE);
    return (int32_t)FRL_MIN(FRL_MAX(scaled + range.zero, range.least), range.most);
}

frl_cpu_axis frl_cpu_axis_of(const frl_layer *layer, size_t index, size_t kernel)
{
    return (frl_cpu_axis){
        .input = frl_cpu_dim(frl_layer_input(layer, 0), (int)index + 1),
        .output = frl_cpu_dim(frl_layer_output(layer, 0), (int)index + 1),
        .kernel = kernel,
        .stride = (size_t)int_at(layer, FRL_ATTR_STRIDES, index, 1),
        .dilation = kernel > 1 ? (size_t)int_at(layer, FRL_ATTR_DILATIONS, index, 1) : 1,
        .pad = (size_t)int_at(layer, FRL_ATTR_PADS, index, 0),
    };
}

bool frl_cpu_check_type(const frl_tensor *tensor, frl_reason *reason)
{
    const frl_type type = frl_tensor_type(tensor);
    if (!frl_cpu_is_f32(tensor) && !frl_cpu_is_q8(tensor))
        return frl_refuse(reason, "it has kernels for float32, int8 and uint8, not %s",
                          frl_type_name(type));
    if (frl_tensor_scale_count(tensor) > 1)
        return frl_refuse(reason, "only weights may have more than one scale");
    const int32_t zero = frl_tensor_zero_point(tensor, 0);
    if (frl_cpu_is_q8(tensor) && (zero < frl_type_min(type) || zero > frl_type_max(type)))
        return frl_refuse(reason, "the zero point %d is no %s", (int)zero, frl_type_name(type));
    return true;
}

bool frl_cpu_check_same_type(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (frl_tensor_type(x) != frl_tensor_type(y))
        return frl_refuse(reason, "it does not take %s to %s in this layer",
                          frl_type_name(frl_tensor_type(x)), frl_type_name(frl_tensor_type(y)));
    return frl_cpu_check_type(x, reason) && frl_cpu_check_type(y, reason);
}

/* scale_fixed saturates early, which shows unless a large scale has most of its bits. */
static bool suits_kernels(int64_t multiplier, int64_t shift)
{
    if (shift < FRL_LEAST_SHIFT || shift > FRL_MOST_SHIFT || multiplier < 0)
        return false;
    return shift >= 31 || !multiplier || multiplier >= 1 << 12;
}

bool frl_cpu_check_rescale(const frl_layer *layer, frl_reason *reason)
{
    const frl_rounding rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING);
    size_t count = 0;
    const int64_t *multipliers = frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, &count);
    const int64_t *shifts = frl_layer_ints(layer, FRL_ATTR_SHIFTS, NULL);
    const double *scales =
        rounding == FRL_ROUNDING_FLOAT ? frl_layer_floats(layer, FRL_ATTR_SCALES, &count) : NULL;
    if (!count)
        return frl_refuse(reason, "its 8-bit kernels are for quantised values, and these are not");
    for (size_t i = 0; i < count; i++)
        if (scales ? !isfinite((float)scales[i]) : !suits_kernels(multipliers[i], shifts[i]))
            return frl_refuse(reason, "scale %zu is negative, infinite or has too few bits", i);
    return true;
}

bool frl_cpu_check_window(const frl_layer *layer, frl_reason *reason)
{
    static const frl_attr steps[] = {FRL_ATTR_STRIDES, FRL_ATTR_DILATIONS, FRL_ATTR_PADS};
    if (frl_tensor_rank(frl_layer_input(layer, 0)) != 4)
        return frl_refuse(reason, "it has kernels for two spatial axes, not %d",
                          frl_tensor_rank(frl_layer_input(layer, 0)) - 2);
    for (size_t a = 0; a < FRL_COUNT_OF(steps); a++) {
        size_t count = 0;
        const int64_t *values = frl_layer_ints(layer, steps[a], &count);
        /* The output's size says all that the trailing padding does. */
        for (size_t i = 0; i < FRL_MIN(count, 2); i++)
            if (values[i] < 0 || values[i] > MOST_WINDOW_STEP)
                return frl_refuse(reason, "it takes %s from 0 to %d, not %lld",
                                  frl_attr_name(steps[a]), MOST_WINDOW_STEP, (long long)values[i]);
    }
    return true;
}

bool frl_cpu_refuse_function(const frl_layer *layer, frl_reason *reason)
{
    const char *name = frl_function_name((frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION));
    return frl_refuse(reason, "it has no kernel for %s of %s", name ? name : "this function",
                      frl_type_name(frl_tensor_type(frl_layer_input(layer, 0))));
}
