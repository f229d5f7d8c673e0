/* Operations that treat each block of sixteen bytes in a vector by itself, which is all that x86
 * does quickly. Widening by `interleave` leaves a wide vector's elements out of order, and
 * `pack_blocks` puts them back.
 *
 *   interleave       the elements of `size` bytes in the lower or upper half of each block of `a`,
 *                    each followed by its fellow in `b`
 *   multiply_pairs   a * a_factor + b * b_factor in 32 bits, for the same half of each block
 *   pack_blocks      as pack_bytes, but block by block
 *   sum_bytes        lanes whose total is that of the unsigned bytes
 *   min_u16          of each half of a lane
 *   truncate_any     as truncate_to_i32, but a NaN gives 0 or INT32_MIN, and what is too large
 * gives INT32_MIN or a value of its own sign that is at least 2^30 in size load_blocks      each
 * block from a place of its own, `stride` apart
 */
#ifndef FRL_CPU_VECTOR_BLOCKS_H
#define FRL_CPU_VECTOR_BLOCKS_H

#include "common.h"

enum {
    BLOCK_BYTES = 16,
    BLOCKS = LANES / 4
};

INLINE vu16 splat_u16(int32_t value)
{
    return (vu16){0} + (uint16_t)value;
}

#if LANES > 4

#if LANES == 16
#define X86(name, ...) _mm512_##name(__VA_ARGS__)
typedef __m512i x86_vector;
#else
#define X86(name, ...) _mm256_##name(__VA_ARGS__)
typedef __m256i x86_vector;
#endif
#define ON_PAIR(name, a, b) X86(name, (x86_vector)(a), (x86_vector)(b))

INLINE vu8 interleave(vu8 a, vu8 b, size_t size, bool upper)
{
    if (size == 1)
        return (vu8)(upper ? ON_PAIR(unpackhi_epi8, a, b) : ON_PAIR(unpacklo_epi8, a, b));
    if (size == 2)
        return (vu8)(upper ? ON_PAIR(unpackhi_epi16, a, b) : ON_PAIR(unpacklo_epi16, a, b));
    return (vu8)(upper ? ON_PAIR(unpackhi_epi32, a, b) : ON_PAIR(unpacklo_epi32, a, b));
}

INLINE vi32 multiply_pairs(vu16 a, vu16 a_factor, vu16 b, vu16 b_factor, bool upper)
{
    return (vi32)ON_PAIR(madd_epi16, interleave((vu8)a, (vu8)b, 2, upper),
                         interleave((vu8)a_factor, (vu8)b_factor, 2, upper));
}

INLINE vu8 pack_blocks(const vi32 *four, int32_t zero)
{
    const vu16 offset = (vu16){0} + (uint16_t)zero;
    return (vu8)ON_PAIR(packus_epi16,
                        ON_PAIR(adds_epi16, ON_PAIR(packs_epi32, four[0], four[1]), offset),
                        ON_PAIR(adds_epi16, ON_PAIR(packs_epi32, four[2], four[3]), offset));
}

INLINE vi32 sum_bytes(vu8 bytes)
{
    return (vi32)ON_PAIR(sad_epu8, bytes, splat_bytes(0));
}

INLINE vu16 min_u16(vu16 a, vu16 b)
{
    return (vu16)ON_PAIR(min_epu16, a, b);
}

/* These five are for x86 alone, where arithmetic may be quicker than a table. */
INLINE vu8 saturating_sub_bytes(vu8 a, vu8 b)
{
    return (vu8)ON_PAIR(subs_epu8, a, b);
}

INLINE vu16 saturating_add_u16(vu16 a, vu16 b)
{
    return (vu16)ON_PAIR(adds_epu16, a, b);
}

INLINE vu16 saturating_sub_u16(vu16 a, vu16 b)
{
    return (vu16)ON_PAIR(subs_epu16, a, b);
}

INLINE vu16 multiply_high_u16(vu16 a, vu16 b)
{
    return (vu16)ON_PAIR(mulhi_epu16, a, b);
}

INLINE vu8 pack_halves(vu16 lower, vu16 upper)
{
    return (vu8)ON_PAIR(packus_epi16, lower, upper);
}

INLINE vi32 truncate_any(vf32 value)
{
    return (vi32)X86(cvttps_epi32, value);
}

INLINE vu8 load_blocks(const char *from, ptrdiff_t stride)
{
#define LOAD_TWO(first) _mm256_loadu2_m128i((const void *)((first) + stride), (const void *)(first))
#if LANES == 16
    return (vu8)_mm512_inserti64x4(_mm512_castsi256_si512(LOAD_TWO(from)),
                                   LOAD_TWO(from + 2 * stride), 1);
#else
    return (vu8)LOAD_TWO(from);
#endif
#undef LOAD_TWO
}

#undef ON_PAIR
#undef X86

#else

#ifdef __clang__
#define SHUFFLED(type, ...) (vu8) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define SHUFFLED(type, ...) (vu8) __builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif

INLINE vu8 interleave(vu8 a, vu8 b, size_t size, bool upper)
{
    if (size == 1 && upper)
        return SHUFFLED(vu8, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    if (size == 1)
        return SHUFFLED(vu8, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    if (size == 2)
        return upper ? SHUFFLED(vu16, 4, 12, 5, 13, 6, 14, 7, 15)
                     : SHUFFLED(vu16, 0, 8, 1, 9, 2, 10, 3, 11);
    return upper ? SHUFFLED(vu32, 2, 6, 3, 7) : SHUFFLED(vu32, 0, 4, 1, 5);
}

#undef SHUFFLED

#ifdef FRL_CPU_VECTOR_NEON_H
INLINE vi32 multiply_pairs(vu16 a, vu16 a_factor, vu16 b, vu16 b_factor, bool upper)
{
#define HALF_OF(x) (upper ? vget_high_s16((int16x8_t)(x)) : vget_low_s16((int16x8_t)(x)))
    return (vi32)vmlal_s16(vmull_s16(HALF_OF(a), HALF_OF(a_factor)), HALF_OF(b), HALF_OF(b_factor));
#undef HALF_OF
}

INLINE vi32 sum_bytes(vu8 bytes)
{
    return (vi32)vpaddlq_u16(vpaddlq_u8((uint8x16_t)bytes));
}

INLINE vu16 min_u16(vu16 a, vu16 b)
{
    return (vu16)vminq_u16((uint16x8_t)a, (uint16x8_t)b);
}

INLINE vi32 truncate_any(vf32 value)
{
    return (vi32)vcvtq_s32_f32((float32x4_t)value);
}
#else
INLINE vi32 multiply_pairs(vu16 a, vu16 a_factor, vu16 b, vu16 b_factor, bool upper)
{
#define HALF_OF(x) ((vi32)interleave((vu8)(x), (vu8)(x), 2, upper) >> 16)
    return HALF_OF(a) * HALF_OF(a_factor) + HALF_OF(b) * HALF_OF(b_factor);
#undef HALF_OF
}

INLINE vi32 sum_bytes(vu8 bytes)
{
    const vu32 pairs = (vu32)(((vu16)bytes & 255) + ((vu16)bytes >> 8));
    return (vi32)((pairs & UINT16_MAX) + (pairs >> 16));
}

INLINE vu16 min_u16(vu16 a, vu16 b)
{
    return a ^ ((a ^ b) & (vu16)(b < a));
}

INLINE vi32 truncate_any(vf32 value)
{
    return truncate_to_i32(clamp_f32(zero_for_nan(value), -0x1p30F, 0x1p30F));
}
#endif

INLINE vu8 pack_blocks(const vi32 *four, int32_t zero)
{
    return pack_bytes(four, zero);
}

INLINE vu8 load_blocks(const char *from, ptrdiff_t stride)
{
    return load_bytes(from, BLOCK_BYTES);
}

#endif

/* Half of each block of unsigned bytes, in 16 bits. */
INLINE vu16 widen_half(vu8 bytes, bool upper)
{
    return (vu16)interleave(bytes, splat_bytes(0), 1, upper);
}

#endif
