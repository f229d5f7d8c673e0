/* The vector layer for AVX-512 F, BW, DQ, VL and VNNI. types.h lists what each function does. */
#ifndef FRL_CPU_VECTOR_AVX512_H
#define FRL_CPU_VECTOR_AVX512_H

#include <immintrin.h>

#define LANES 16
#define CHEAP_TAILS 1
#define HAS_LOOK_UP 1
#ifndef FRL_CPU_SIMDE
#define HAS_HALF_VECTORS 1
#define CONVERTS_F16 1
#endif
#define DOT_DEPTH 4
#define TILE_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)

#include "types.h"

#define IS_WHOLE(count, whole) (__builtin_constant_p(count) && (count) >= (whole))

INLINE __mmask16 first_lanes(size_t count)
{
    return (__mmask16)_bzhi_u32(0xffff, (unsigned)count);
}

INLINE vi32 load_i32(const void *from, size_t count)
{
    if (IS_WHOLE(count, LANES))
        return (vi32)_mm512_loadu_si512(from);
    return (vi32)_mm512_maskz_loadu_epi32(first_lanes(count), from);
}

INLINE void store_i32(void *to, vi32 value, size_t count)
{
    if (IS_WHOLE(count, LANES))
        _mm512_storeu_si512(to, (__m512i)value);
    else
        _mm512_mask_storeu_epi32(to, first_lanes(count), (__m512i)value);
}

INLINE __m128i load_lane_bytes(const void *from, size_t count)
{
    if (IS_WHOLE(count, LANES))
        return _mm_loadu_si128(from);
    return _mm_maskz_loadu_epi8(first_lanes(count), from);
}

INLINE vi32 load_u8(const void *from, size_t count)
{
    return (vi32)_mm512_cvtepu8_epi32(load_lane_bytes(from, count));
}

INLINE vi32 load_i8(const void *from, size_t count)
{
    return (vi32)_mm512_cvtepi8_epi32(load_lane_bytes(from, count));
}

#if CONVERTS_F16
INLINE vf32 load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void store_f16(void *to, vf32 value)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
#endif

INLINE vi32 load_i16(const void *from, size_t count)
{
    if (IS_WHOLE(count, LANES))
        return (vi32)_mm512_cvtepi16_epi32(_mm256_loadu_si256(from));
    return (vi32)_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from));
}

INLINE void store_i16(void *to, vi32 value, size_t count)
{
    const __m256i halves = _mm512_cvtepi32_epi16((__m512i)value);
    if (IS_WHOLE(count, LANES))
        _mm256_storeu_si256(to, halves);
    else
        _mm256_mask_storeu_epi16(to, first_lanes(count), halves);
}

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)value);
    if (IS_WHOLE(count, LANES))
        _mm_storeu_si128(to, bytes);
    else
        _mm_mask_storeu_epi8(to, first_lanes(count), bytes);
}

INLINE vu8 load_bytes(const void *from, size_t count)
{
    if (IS_WHOLE(count, VECTOR_BYTES))
        return (vu8)_mm512_loadu_si512(from);
    return (vu8)_mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, (unsigned)count), from);
}

INLINE void store_bytes(void *to, vu8 value, size_t count)
{
    if (IS_WHOLE(count, VECTOR_BYTES))
        _mm512_storeu_si512(to, (__m512i)value);
    else
        _mm512_mask_storeu_epi8(to, _bzhi_u64(UINT64_MAX, (unsigned)count), (__m512i)value);
}

INLINE vu8 max_bytes(vu8 a, vu8 b)
{
    return (vu8)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

INLINE vu8 min_bytes(vu8 a, vu8 b)
{
    return (vu8)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

INLINE vu8 pack_bytes(const vi32 *four, int32_t zero)
{
    const __m512i offset = _mm512_set1_epi16((int16_t)zero);
    const __m512i low =
        _mm512_adds_epi16(_mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]), offset);
    const __m512i high =
        _mm512_adds_epi16(_mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]), offset);
    const vi32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vu8)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(low, high));
}

INLINE void store_part(void *to, vu8 value, size_t part, size_t parts, size_t count)
{
    const __m512i all = (__m512i)value;
    if (parts == 1) {
        store_bytes(to, value, count);
    } else if (parts == 2) {
        _mm256_mask_storeu_epi8(to, _bzhi_u32(UINT32_MAX, (unsigned)count),
                                part ? _mm512_extracti64x4_epi64(all, 1)
                                     : _mm512_castsi512_si256(all));
    } else {
        const __m128i odd =
            part & 2 ? _mm512_extracti32x4_epi32(all, 3) : _mm512_extracti32x4_epi32(all, 1);
        const __m128i even =
            part & 2 ? _mm512_extracti32x4_epi32(all, 2) : _mm512_castsi512_si128(all);
        _mm_mask_storeu_epi8(to, first_lanes(count), part & 1 ? odd : even);
    }
}

INLINE unsigned lane_bits(vi32 mask)
{
    return _mm512_movepi32_mask((__m512i)mask);
}

INLINE bool any_lane(vi32 mask)
{
    return lane_bits(mask);
}

/* Byte `place` of each lane takes a byte from memory. Those before it stay. */
INLINE vi32 insert_bytes(vi32 into, size_t place, const void *from, size_t count)
{
    const vi32 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const __m512i bytes = _mm512_broadcast_i32x4(load_lane_bytes(from, count));
    if (!place)
        return (vi32)_mm512_shuffle_epi8(bytes, (__m512i)(lanes * 0x01010101));
    return (vi32)_mm512_mask_shuffle_epi8((__m512i)into, UINT64_C(0x1111111111111111) << place,
                                          bytes, (__m512i)(lanes * 0x01010101));
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf32 add_product(vf32 sum, vf32 a, vf32 b)
{
    return multiply_add(a, b, sum);
}

INLINE vf32 at_least(vf32 value, vf32 bound)
{
    return _mm512_max_ps(bound, value);
}

INLINE vf32 at_most(vf32 value, vf32 bound)
{
    return _mm512_min_ps(bound, value);
}

INLINE vi32 max_i32(vi32 a, vi32 b)
{
    return (vi32)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE vi32 min_i32(vi32 a, vi32 b)
{
    return (vi32)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE vf32 square_root(vf32 value)
{
    return _mm512_sqrt_ps(value);
}

INLINE vi32 round_to_i32(vf32 value)
{
    return (vi32)_mm512_cvtps_epi32(value);
}

INLINE vi32 multiply_high(vi32 a, vi32 b, vi32 nudge)
{
    __m512i even = _mm512_mul_epi32((__m512i)a, (__m512i)b);
    __m512i odd =
        _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    even = _mm512_add_epi64(even, _mm512_maskz_mov_epi32(0x5555, (__m512i)nudge));
    odd = _mm512_add_epi64(odd, _mm512_srli_epi64((__m512i)nudge, 32));
    return (vi32)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31),
                                         _mm512_add_epi64(odd, odd));
}

INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
#ifdef FRL_CPU_SIMDE
    return (vi32)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)inputs, (__m512i)weights);
#else
    /* With the intrinsic, GCC copies every accumulator to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
#endif
}

#if HAS_HALF_VECTORS
/* With `is_alone`, nothing else multiplies by the factor, so the instruction itself loads it. */
INLINE vf32 add_half_product(vf32 sum, const float *factor, bool is_alone, vf32 weights)
{
    if (is_alone)
        __asm__("vfmadd231ps %2%{1to8%}, %t1, %t0" : "+v"(sum) : "v"(weights), "m"(*factor));
    else
        __asm__("vfmadd231ps %t2, %t1, %t0"
                : "+v"(sum)
                : "v"(weights), "v"(_mm512_set1_ps(*factor)));
    return sum;
}

INLINE vi32 dot_half(vi32 sum, vi32 inputs, vi32 weights)
{
    __asm__("vpdpbusd %t2, %t1, %t0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
}
#endif

INLINE vi32 exchange(vi32 value, int distance)
{
    const vi32 lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi32)_mm512_permutexvar_epi32((__m512i)(lanes ^ distance), (__m512i)value);
}

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    return (sixteen_bytes)_mm_shuffle_epi8((__m128i)from, (__m128i)index);
}

#endif
