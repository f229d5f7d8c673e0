/* What every level builds in the same way from its own header. */
#ifndef FRL_CPU_VECTOR_COMMON_H
#define FRL_CPU_VECTOR_COMMON_H

#include "backends/cpu/kernels.h"
#include "numerics/checked.h"

INLINE vi32 splat_i32(int32_t value)
{
    return (vi32){0} + value;
}

INLINE vf32 splat_f32(float value)
{
    return value - (vf32){0};
}

INLINE vu8 splat_bytes(uint8_t value)
{
    return (vu8){0} + value;
}

INLINE vf32 load_f32(const void *from, size_t count)
{
    return (vf32)load_i32(from, count);
}

INLINE void store_f32(void *to, vf32 value, size_t count)
{
    store_i32(to, (vi32)value, count);
}

INLINE vi32 lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_i32(numbers, LANES);
}

INLINE vf32 to_f32(vi32 value)
{
    return __builtin_convertvector(value, vf32);
}

INLINE vi32 truncate_to_i32(vf32 value)
{
    return __builtin_convertvector(value, vi32);
}

INLINE vi32 wrapping_add(vi32 a, vi32 b)
{
    return (vi32)((vu32)a + (vu32)b);
}

/* `mask` is the result of a comparison. */
INLINE vi32 select_i32(vi32 mask, vi32 yes, vi32 no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vf32 select_f32(vi32 mask, vf32 yes, vf32 no)
{
    return (vf32)select_i32(mask, (vi32)yes, (vi32)no);
}

#if !CONVERTS_F16
/* No subnormal float32 arises on the way, since some processors take those for 0. */
INLINE vf32 load_f16(const void *from)
{
    const vi32 half = load_i16(from, LANES);
    const vi32 exponent = half & 0x7c00;
    const vi32 normal = ((half & 0x7fff) << 13) + (112 << 23);
    const vi32 subnormal = (vi32)(to_f32(half & 0x3ff) * 0x1p-24F);
    const vi32 size = select_i32(exponent == 0, subnormal, normal);
    return (vf32)(size | ((exponent == 0x7c00) & 0x7f800000) | (half & INT32_MIN));
}
#endif

INLINE vi32 is_nan(vf32 value)
{
    return value != value; // NOLINT(misc-redundant-expression)
}

INLINE vf32 zero_for_nan(vf32 value)
{
    return (vf32)((vi32)value & ~is_nan(value));
}

/* These two go by the sign bit alone. */
INLINE bool any_negative(vf32 value)
{
    return any_lane(LANES > 4 ? (vi32)value : (vi32)value >> 31);
}

INLINE vf32 where_negative(vf32 sign, vf32 yes, vf32 no)
{
#if LANES == 8
    return _mm256_blendv_ps(no, yes, sign);
#else
    return select_f32((vi32)sign >> 31, yes, no);
#endif
}

/* For a value that several products use. GCC would otherwise load it anew for each. */
INLINE vf32 in_register(vf32 value)
{
#if defined(__AVX512F__) && LANES == 16
    __asm__("" : "+v"(value));
#endif
    return value;
}

INLINE vf32 absolute(vf32 value)
{
    return (vf32)((vi32)value & INT32_MAX);
}

/* `magnitude` must not be negative. */
INLINE vf32 with_sign_of(vf32 magnitude, vf32 sign)
{
    return (vf32)((vi32)magnitude | ((vi32)sign & INT32_MIN));
}

INLINE vf32 clamp_f32(vf32 value, float least, float most)
{
    return at_most(at_least(value, splat_f32(least)), splat_f32(most));
}

/* These two keep a NaN in either operand. */
INLINE vf32 max_f32(vf32 a, vf32 b)
{
    return select_f32(is_nan(b), b, at_least(a, b));
}

INLINE vf32 min_f32(vf32 a, vf32 b)
{
    return select_f32(is_nan(b), b, at_most(a, b));
}

/* Leaves `combine` of all the lanes in every lane. */
#define ACROSS_LANES(value, combine)                      \
    UNROLL                                                \
    for (int halvings = 1; LANES >> halvings; halvings++) \
    (value) = combine(value, (__typeof__(value))exchange((vi32)(value), LANES >> halvings))

INLINE vf32 add_f32(vf32 a, vf32 b)
{
    return a + b;
}

/* Runs the statement for each vector of `total` elements, with `at` and `count` saying which. Whole
 * vectors get a copy of their own, in which `count` is a constant. */
#define EACH_VECTOR_OF(width, total, at, count, ...)     \
    do {                                                 \
        size_t at = 0;                                   \
        for (; at + (width) <= (total); at += (width)) { \
            const size_t count = (width);                \
            __VA_ARGS__;                                 \
        }                                                \
        if (at < (total)) {                              \
            const size_t count = (total) % (width);      \
            if (!count)                                  \
                __builtin_unreachable();                 \
            __VA_ARGS__;                                 \
        }                                                \
    } while (0)

#define EACH_VECTOR(total, at, count, ...) EACH_VECTOR_OF(LANES, total, at, count, __VA_ARGS__)

#endif
