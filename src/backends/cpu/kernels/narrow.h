/* Taking exact integers to a quantised tensor's scale, under each frl_rounding. */
#ifndef FRL_CPU_KERNELS_NARROW_H
#define FRL_CPU_KERNELS_NARROW_H

#include "backends/cpu/vector/common.h"

/* The bounds are whole numbers, so clamping before rounding gives what clamping after would. */
INLINE vi32 narrow_float(vf32 value, frl_cpu_range range)
{
    value = clamp_f32(value, (float)(range.least - range.zero), (float)(range.most - range.zero));
    return wrapping_add(round_to_i32(value), splat_i32(range.zero));
}

INLINE vi32 narrow_integer(vi32 value, frl_cpu_range range)
{
    value = max_i32(value, splat_i32(range.least - range.zero));
    return min_i32(value, splat_i32(range.most - range.zero)) + range.zero;
}

/* frl_rescale_fixed in 32-bit lanes: a shift left, the high half of a product, and a rounding shift
 * right. Only one of the two shifts is ever more than 0. */
typedef struct fixed_scale {
    vi32 limit, left;
    vi32 multiplier, nudge;
    vi32 negative_ties, right, half;
} fixed_scale;

INLINE fixed_scale fixed_scale_of(vi32 multiplier, vi32 shift, frl_rounding rounding)
{
    const vi32 left = max_i32(31 - shift, splat_i32(0));
    const vi32 right = max_i32(shift - 31, splat_i32(0));
    const vi32 twice = splat_i32(rounding == FRL_ROUNDING_DOUBLE ? -1 : 0);
    return (fixed_scale){
        .limit = splat_i32(INT32_MAX) >> left,
        .left = left,
        .multiplier = multiplier,
        .nudge = (twice | (right == 0)) & (1 << 30),
        .negative_ties = twice & (right > 0),
        .right = right,
        .half = (vi32)(((vu32)splat_i32(1) << (vu32)right) >> 1),
    };
}

/* For a shift of at least 31. */
INLINE vi32 scale_down(vi32 value, const fixed_scale *by)
{
    const vi32 high = multiply_high(value, by->multiplier, by->nudge);
    const vi32 leaning = high + ((value >> 31) & by->negative_ties);
    return (leaning >> by->right) + min_i32(leaning & by->half, splat_i32(1));
}

/* For any shift. A result beyond 2^20 may come out as another that is also beyond it. */
INLINE vi32 scale_fixed(vi32 value, const fixed_scale *by)
{
    value = min_i32(max_i32(value, ~by->limit), by->limit);
    return scale_down((vi32)((vu32)value << (vu32)by->left), by);
}

INLINE void rescale_columns(const frl_cpu_sums *sums, size_t at, size_t count)
{
    const frl_cpu_sums job = *sums;
    const char *x = (const char *)(job.x + at);
    char *y = (char *)job.y + at;
    if (job.rounding == FRL_ROUNDING_FLOAT) {
        const vf32 scale = load_f32(job.scales + at, count);
        for (size_t row = 0; row < job.rows; row++, x += job.x_stride, y += job.y_stride)
            store_u8(y, narrow_float(to_f32(load_i32(x, count)) * scale, job.range), count);
        return;
    }
    const vi32 shift = max_i32(load_i32(job.shifts + at, count), splat_i32(1));
    const fixed_scale by =
        fixed_scale_of(load_i32(job.multipliers + at, count), shift, job.rounding);
    for (size_t row = 0; row < job.rows; row++, x += job.x_stride, y += job.y_stride)
        store_u8(y, narrow_integer(scale_fixed(load_i32(x, count), &by), job.range), count);
}

static void rescale_sums(const frl_cpu_sums *sums)
{
    EACH_VECTOR(sums->columns, at, count, rescale_columns(sums, at, count));
}

#endif
