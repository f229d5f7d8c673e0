/* Elementwise functions of quantised integers of any size, under any rounding. The sizes and the
 * rounding are branches that always go the same way, and cost less than copies of the code would.
 */
#ifndef FRL_CPU_KERNELS_MAP_INTEGER_H
#define FRL_CPU_KERNELS_MAP_INTEGER_H

#include <math.h>

#include "map.h"
#include "narrow.h"

INLINE vi32 load_integers(const char *row, size_t bytes, map_place place)
{
    if (bytes == 2)
        return load_i16(row + place.at * 2, place.count);
    return bytes == 1 ? load_u8(row + place.at, place.count)
                      : load_i32(row + place.at * 4, place.count);
}

/* The values less their zero point. Only those of 8 and 16 bits may repeat. */
INLINE vi32 centred(const char *row, bool repeats, size_t bytes, frl_cpu_source source,
                    map_place place)
{
    const vi32 stored = repeats
                            ? splat_i32(bytes == 2 ? *(const int16_t *)row : *(const uint8_t *)row)
                            : load_integers(row, bytes, place);
    return (stored ^ source.flip) - source.zero;
}

INLINE vi32 centred_a(map_place place, const frl_cpu_math *math)
{
    return centred(place.a, place.a_repeats, math->a_bytes, math->a, place);
}

INLINE vi32 centred_b(map_place place, const frl_cpu_math *math)
{
    return centred(place.b, place.b_repeats, math->b_bytes, math->b, place);
}

INLINE void put_integers(map_place place, const frl_cpu_math *math, vi32 values)
{
    if (math->y_bytes == 2)
        store_i16(place.y + place.at * 2, values, place.count);
    else if (math->y_bytes == 1)
        store_u8(place.y + place.at, values, place.count);
    else
        store_i32(place.y + place.at * 4, values, place.count);
}

typedef struct fixed_scales {
    fixed_scale at[3];
} fixed_scales;

INLINE fixed_scales fixed_scales_of(const frl_cpu_math *math)
{
    fixed_scales all;
    UNROLL
    for (size_t i = 0; i < FRL_COUNT_OF(all.at); i++)
        all.at[i] = fixed_scale_of(splat_i32(math->multipliers[i]),
                                   splat_i32(FRL_MAX(math->shifts[i], 1)), math->rounding);
    return all;
}

INLINE vi32 rescaled_exact(vi32 exact, const frl_cpu_math *math, const fixed_scales *by)
{
    if (math->rounding == FRL_ROUNDING_FLOAT)
        return narrow_float(to_f32(exact) * math->scales[0], math->range);
    return narrow_integer(scale_fixed(exact, &by->at[0]), math->range);
}

INLINE vi32 rescaled_sum(map_place place, const frl_cpu_math *math, const fixed_scales *by)
{
    vi32 a = centred_a(place, math);
    vi32 b = centred_b(place, math);
    if (math->rounding == FRL_ROUNDING_FLOAT) {
        const float b_scale = math->subtract ? -math->scales[1] : math->scales[1];
        return narrow_float(to_f32(a) * math->scales[0] + to_f32(b) * b_scale, math->range);
    }
    const vu32 left = (vu32)splat_i32(math->left_shift);
    a = scale_down((vi32)((vu32)a << left), &by->at[0]);
    b = scale_down((vi32)((vu32)b << left), &by->at[1]);
    return narrow_integer(scale_fixed(math->subtract ? a - b : a + b, &by->at[2]), math->range);
}

INLINE vf32 scales_at(map_place place, const frl_cpu_math *math)
{
    return math->by_column ? load_f32(place.b + place.at * 4, place.count)
                           : splat_f32(math->scales[0]);
}

INLINE vi32 zero_points_at(map_place place, const frl_cpu_math *math, int32_t otherwise)
{
    return math->by_column ? load_i32(place.c + place.at * 4, place.count) : splat_i32(otherwise);
}

INLINE vi32 quantised(map_place place, const frl_cpu_math *math)
{
    vf32 steps = load_f32(place.a + place.at * 4, place.count) / scales_at(place, math);
    steps = clamp_f32(zero_for_nan(steps), -0x1p20F, 0x1p20F);
    const vf32 nudge = splat_f32(math->ties == FRL_CPU_TIES_AWAY ? 0x1.fffffep-2F : 0);
    const vi32 whole = math->ties == FRL_CPU_TIES_EVEN
                           ? round_to_i32(steps)
                           : truncate_to_i32(steps + with_sign_of(nudge, steps));
    const vi32 stored = whole + zero_points_at(place, math, math->range.zero);
    return min_i32(max_i32(stored, splat_i32(math->range.least)), splat_i32(math->range.most));
}

INLINE vf32 dequantised(map_place place, const frl_cpu_math *math)
{
    const vi32 values = load_integers(place.a, math->a_bytes, place) ^ math->a.flip;
    return to_f32(values - zero_points_at(place, math, math->a.zero)) * scales_at(place, math);
}

/* As DEFINE_MAP, with the fixed-point scales in `by`. */
#define DEFINE_INTEGER_MAP(name, value)                                             \
    __attribute__((noinline)) static void name(const frl_cpu_rows *rows,            \
                                               const frl_cpu_math *restrict given)  \
    {                                                                               \
        const frl_cpu_rows job = *rows;                                             \
        const frl_cpu_math math = *given;                                           \
        __attribute__((unused)) const fixed_scales by = fixed_scales_of(&math);     \
        for (size_t row = 0; row < job.rows; row++)                                 \
            EACH_VECTOR(job.columns, at, count,                                     \
                        const map_place place = map_place_of(&job, row, at, count); \
                        put_integers(place, &math, value));                         \
    }

DEFINE_INTEGER_MAP(add_integers, rescaled_sum(place, &math, &by))
DEFINE_INTEGER_MAP(mul_integers,
                   rescaled_exact(centred_a(place, &math) * centred_b(place, &math), &math, &by))
DEFINE_INTEGER_MAP(rescale_integers,
                   rescaled_exact(centred(place.a, false, math.a_bytes, math.a, place), &math, &by))
DEFINE_INTEGER_MAP(quantise_integers, quantised(place, &math))
DEFINE_MAP(dequantise_integers,
           store_f32(place.y + place.at * 4, dequantised(place, &math), place.count))

/* Four vectors. Returns false, with nothing stored, if any value is a NaN or may saturate. */
INLINE bool quantise_within_i16(const float *x, int16_t *y, float scale, frl_cpu_ties ties)
{
    vf32 steps[4];
    vi32 largest = splat_i32(0);
    UNROLL
    for (size_t v = 0; v < 4; v++) {
        steps[v] = load_f32(x + v * LANES, LANES) / scale;
        largest = max_i32(largest, (vi32)absolute(steps[v]));
    }
    if (any_lane(largest > (vi32)splat_f32(INT16_MAX)))
        return false;
    UNROLL
    for (size_t v = 0; v < 4; v++) {
        const vf32 nudged = steps[v] + with_sign_of(splat_f32(0x1.fffffep-2F), steps[v]);
        store_i16(y + v * LANES,
                  ties == FRL_CPU_TIES_EVEN ? round_to_i32(steps[v]) : truncate_to_i32(nudged),
                  LANES);
    }
    return true;
}

/* The general kernel takes what may saturate, and each row's end. */
static void quantise_i16(const frl_cpu_rows *rows, const frl_cpu_math *math)
{
    const size_t width = (size_t)4 * LANES;
    const size_t columns = rows->columns;
    for (size_t row = 0; row < rows->rows; row++) {
        const map_place place = map_place_of(rows, row, 0, 0);
        const float *x = (const float *)place.a;
        int16_t *y = (int16_t *)place.y;
        for (size_t at = 0; at < columns; at += width) {
            const float scale = math->scales[0];
            const frl_cpu_ties ties = math->ties;
            while (at + width <= columns &&
                   (ties == FRL_CPU_TIES_EVEN
                        ? quantise_within_i16(x + at, y + at, scale, FRL_CPU_TIES_EVEN)
                        : quantise_within_i16(x + at, y + at, scale, FRL_CPU_TIES_AWAY)))
                at += width;
            if (at < columns)
                quantise_integers(
                    &(frl_cpu_rows){1, FRL_MIN(columns - at, width), x + at, x, y + at}, math);
        }
    }
}

static void fill_map_integer(frl_cpu_kernels *kernels)
{
    kernels->add_integers = add_integers;
    kernels->mul_integers = mul_integers;
    kernels->rescale_integers = rescale_integers;
    kernels->quantise_integers = quantise_integers;
    kernels->quantise_i16 = quantise_i16;
    kernels->dequantise_integers = dequantise_integers;
}

#endif
