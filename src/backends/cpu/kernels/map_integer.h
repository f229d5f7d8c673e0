/* Elementwise functions that take or give integers. */
#ifndef FRL_CPU_KERNELS_MAP_INTEGER_H
#define FRL_CPU_KERNELS_MAP_INTEGER_H

#include <math.h>

#include "map.h"
#include "narrow.h"

/* The values less their zero point. */
INLINE vi32 centred(const char *row, bool repeats, frl_cpu_source source, map_place place)
{
    const vi32 bytes = __builtin_expect(repeats, 0) ? splat_i32(*(const uint8_t *)row)
                                                    : load_u8(row + place.at, place.count);
    return (bytes ^ source.flip) - source.zero;
}

INLINE vi32 centred_a(map_place place, const frl_cpu_math *math)
{
    return centred(place.a, place.a_repeats, math->a, place);
}

INLINE vi32 centred_b(map_place place, const frl_cpu_math *math)
{
    return centred(place.b, place.b_repeats, math->b, place);
}

INLINE fixed_scale fixed_scale_at(const frl_cpu_math *math, size_t index)
{
    return fixed_scale_of(splat_i32(math->multipliers[index]), splat_i32(math->shifts[index]),
                          math->rounding);
}

INLINE void put_float(map_place place, const frl_cpu_math *math, vf32 value)
{
    store_u8(place.y + place.at, narrow_float(value, math->range), place.count);
}

INLINE void put_fixed(map_place place, const frl_cpu_math *math, size_t index, vi32 value)
{
    const fixed_scale by = fixed_scale_at(math, index);
    store_u8(place.y + place.at, narrow_integer(scale_fixed(value, &by), math->range), place.count);
}

INLINE vf32 float_sum(map_place place, const frl_cpu_math *math)
{
    const float b_scale = math->subtract ? -math->scales[1] : math->scales[1];
    return to_f32(centred_a(place, math)) * math->scales[0] +
           to_f32(centred_b(place, math)) * b_scale;
}

INLINE vi32 fixed_sum(map_place place, const frl_cpu_math *math)
{
    const fixed_scale a_scale = fixed_scale_at(math, 0);
    const fixed_scale b_scale = fixed_scale_at(math, 1);
    const vu32 left = (vu32)splat_i32(math->left_shift);
    const vi32 a = scale_down((vi32)((vu32)centred_a(place, math) << left), &a_scale);
    const vi32 b = scale_down((vi32)((vu32)centred_b(place, math) << left), &b_scale);
    return math->subtract ? a - b : a + b;
}

INLINE vi32 product(map_place place, const frl_cpu_math *math)
{
    return truncate_to_i32(to_f32(centred_a(place, math)) * to_f32(centred_b(place, math)));
}

DEFINE_MAP(add_q8_float, put_float(place, &math, float_sum(place, &math)))

DEFINE_MAP(mul_q8_float, put_float(place, &math, to_f32(product(place, &math)) * math.scales[0]))
DEFINE_MAP(mul_q8_fixed, put_fixed(place, &math, 0, product(place, &math)))

INLINE double real_scale(const frl_cpu_math *math, size_t index)
{
    return math->multipliers[index] / (double)(INT64_C(1) << math->shifts[index]);
}

DEFINE_MAP(add_q8_exactly, put_fixed(place, &math, 2, fixed_sum(place, &math)))

enum {
    FRACTION_BITS = 16,
    WHOLE_STEP = 1 << FRACTION_BITS
};

/* A fixed-point sum as a * scales[0] + b * scales[1] + offset, of unsigned bytes and in units of
 * 1 / WHOLE_STEP. Its whole part is the unsigned result, unless its fraction is below `doubt`. */
typedef struct sum_estimate {
    float scales[2], offset, least, most;
    int32_t doubt;
} sum_estimate;

/* Each operand's rescale is out by at most 1, the last by 2^(30 - shift) if it rounds twice, and
 * each step in floats by 2^-24 of its size. */
static sum_estimate estimate_of(const frl_cpu_math *math)
{
    const frl_cpu_range range = math->range;
    const double last = real_scale(math, 2);
    const double a = real_scale(math, 0) * (1 << math->left_shift) * last;
    const double b =
        real_scale(math, 1) * (1 << math->left_shift) * (math->subtract ? -last : last);
    const double offset = range.zero + range.flip + 0.5 - a * math->a.zero - b * math->b.zero;
    const double sizes = UINT8_MAX * (3 * fabs(a) + 2 * fabs(b)) + fabs(offset) + 2 * 257;
    const double error = 2 * last + 0x1p30 / (double)(INT64_C(1) << FRL_MAX(math->shifts[2], 32)) +
                         sizes * 0x1p-24 + 1.0 / WHOLE_STEP;
    return (sum_estimate){
        .scales = {(float)(a * WHOLE_STEP), (float)(b * WHOLE_STEP)},
        .offset = (float)((offset + error) * WHOLE_STEP),
        .least = ((float)(range.least + range.flip) + 0.5F) * WHOLE_STEP,
        .most = ((float)(range.most + range.flip) + 0.5F) * WHOLE_STEP,
        .doubt = (int32_t)FRL_MIN(2 * error * WHOLE_STEP + 1, WHOLE_STEP),
    };
}

INLINE vu32 unsigned_bytes(const char *row, bool repeats, frl_cpu_source source, map_place place)
{
    const vu8 bytes = __builtin_expect(repeats, 0) ? splat_bytes(*(const uint8_t *)row)
                                                   : load_bytes(row + place.at, place.count);
    return (vu32)(bytes ^ (uint8_t)source.flip);
}

INLINE vf32 add_scaled_byte(vf32 sum, vu32 words, int byte, float scale)
{
    if (byte == 3)
        return multiply_add(to_f32((vi32)(words >> 24)), splat_f32(scale), sum);
    return multiply_add(to_f32((vi32)(words & 255U << 8 * byte)),
                        splat_f32(scale / (float)(1 << 8 * byte)), sum);
}

/* Bytes stay in their words, and each of the four places has a turn. */
INLINE void add_bytes(map_place place, const frl_cpu_math *math, const sum_estimate *estimate)
{
    const vu32 a = unsigned_bytes(place.a, place.a_repeats, math->a, place);
    const vu32 b = unsigned_bytes(place.b, place.b_repeats, math->b, place);
    vi32 fraction = splat_i32(WHOLE_STEP - 1);
    vu32 results = {0};
    UNROLL
    for (int byte = 0; byte < 4; byte++) {
        vf32 sum = add_scaled_byte(splat_f32(estimate->offset), b, byte, estimate->scales[1]);
        sum = add_scaled_byte(sum, a, byte, estimate->scales[0]);
        const vi32 fixed = truncate_to_i32(clamp_f32(sum, estimate->least, estimate->most));
        fraction = min_i32(fraction, fixed & (WHOLE_STEP - 1));
        results |= (byte < 3 ? (vu32)fixed >> (FRACTION_BITS - 8 * byte)
                             : (vu32)fixed << (24 - FRACTION_BITS)) &
                   255U << 8 * byte;
    }
    if (__builtin_expect(any_lane(fraction < estimate->doubt), 0))
        add_q8_exactly(&(frl_cpu_rows){1, place.count, place.a + (place.a_repeats ? 0 : place.at),
                                       place.b + (place.b_repeats ? 0 : place.at),
                                       place.y + place.at, .a_repeats = place.a_repeats,
                                       .b_repeats = place.b_repeats},
                       math);
    else
        store_bytes(place.y + place.at, (vu8)results ^ (uint8_t)math->range.flip, place.count);
}

static void add_q8_fixed(const frl_cpu_rows *rows, const frl_cpu_math *restrict math)
{
    const frl_cpu_rows job = *rows;
    const sum_estimate estimate = estimate_of(math);
    for (size_t row = 0; row < job.rows; row++)
        EACH_VECTOR_OF(VECTOR_BYTES, job.columns, at, count,
                       add_bytes(map_place_of(&job, row, at, count), math, &estimate));
}

INLINE vf32 steps_of(map_place place, const frl_cpu_math *math)
{
    const vf32 steps = load_f32(place.a + place.at * 4, place.count) / math->scales[0];
    return (vf32)((vi32)steps & ~is_nan(steps));
}

/* `alpha` is added away from zero before truncating: 0 for a cast, just under a half to round. */
INLINE vf32 truncated(vf32 value, const frl_cpu_math *math)
{
    value = clamp_f32(value, -1024, 1024);
    return to_f32(truncate_to_i32(value + with_sign_of(splat_f32(math->alpha), value)));
}

DEFINE_MAP(quantise_even, put_float(place, &math, steps_of(place, &math)))
DEFINE_MAP(quantise_truncating, put_float(place, &math, truncated(steps_of(place, &math), &math)))
DEFINE_MAP(dequantise,
           store_f32(place.y + place.at * 4,
                     to_f32(centred(place.a, false, math.a, place)) * math.scales[0], place.count))

#if HAS_LOOK_UP
DEFINE_MAP_OF(VECTOR_BYTES, table_bytes,
              store_bytes(place.y + place.at,
                          look_up(math.table, load_bytes(place.a + place.at, place.count)),
                          place.count))
#else
INLINE void look_up_few(map_place place, const uint8_t *table)
{
    UNROLL
    for (size_t i = 0; i < 8; i++)
        if (i < place.count)
            place.y[place.at + i] = (char)table[(uint8_t)place.a[place.at + i]];
}

DEFINE_MAP_OF(8, table_bytes, look_up_few(place, math.table))
#endif

DEFINE_MAP_OF(1, table_words,
              memcpy(place.y + place.at * 4,
                     (const uint32_t *)math.table + (uint8_t)place.a[place.at], 4))

static void fill_map_integer(frl_cpu_kernels *kernels)
{
    kernels->add_q8_float = add_q8_float;
    kernels->add_q8_fixed = add_q8_fixed;
    kernels->mul_q8_float = mul_q8_float;
    kernels->mul_q8_fixed = mul_q8_fixed;
    kernels->quantise_even = quantise_even;
    kernels->quantise_truncating = quantise_truncating;
    kernels->dequantise = dequantise;
    kernels->table_bytes = table_bytes;
    kernels->table_words = table_words;
}

#endif
