/* The vector layer for AVX2 with FMA, and with AVX-VNNI where the compiler is told of it. types.h
 * lists what each function does. */
#ifndef FRL_CPU_VECTOR_AVX2_H
#define FRL_CPU_VECTOR_AVX2_H

#include <immintrin.h>

#define LANES 8
#define CHEAP_TAILS 0
#define HAS_LOOK_UP 1
#define CONVERTS_F16 1
#define ROUNDS_FLOATS 1
#if defined(__AVXVNNI__) || defined(FRL_CPU_7_BIT_WEIGHTS)
#define DOT_DEPTH 4
#else
#define DOT_DEPTH 2
#define HAS_DOT_QUADS 1
#endif
#define TILE_VECTORS 2
#define TILE_ROWS(vectors) ((vectors) == 2 ? 6 : 8)

#include "types.h"

INLINE vi32 load_i32(const void *from, size_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return (vi32)_mm256_loadu_si256(from);
    const vi32 lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    return (vi32)_mm256_maskload_epi32(from, (__m256i)(lanes < (int32_t)count));
}

/* In pieces, because a masked store takes dozens of cycles on AMD's cores before Zen 4. */
INLINE void store_i32(void *to, vi32 value, size_t count)
{
    if (__builtin_expect(count >= LANES, 1)) {
        _mm256_storeu_si256(to, (__m256i)value);
        return;
    }
    char *next = to;
    __m128i rest = _mm256_castsi256_si128((__m256i)value);
    if (count & 4) {
        _mm_storeu_si128(to, rest);
        rest = _mm256_extracti128_si256((__m256i)value, 1);
        next += 16;
    }
    if (count & 2) {
        memcpy(next, &rest, 8);
        rest = _mm_unpackhi_epi64(rest, rest);
        next += 8;
    }
    if (count & 1)
        memcpy(next, &rest, 4);
}

INLINE __m128i load_lane_bytes(const void *from, size_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return _mm_loadl_epi64(from);
    return _mm_cvtsi64_si128((int64_t)load_few(from, count));
}

INLINE vi32 load_u8(const void *from, size_t count)
{
    return (vi32)_mm256_cvtepu8_epi32(load_lane_bytes(from, count));
}

INLINE vi32 load_i8(const void *from, size_t count)
{
    return (vi32)_mm256_cvtepi8_epi32(load_lane_bytes(from, count));
}

INLINE vu16 load_u8_as_u16(const void *from, size_t count)
{
    return (vu16)_mm256_cvtepu8_epi16((__m128i)load_sixteen(from, count));
}

INLINE vf32 load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void store_f16(void *to, vf32 value)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vi32 load_i16(const void *from, size_t count)
{
    return (vi32)_mm256_cvtepi16_epi32((__m128i)load_sixteen(from, 2 * count));
}

INLINE void store_i16(void *to, vi32 value, size_t count)
{
    const __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)value),
                                           _mm256_extracti128_si256((__m256i)value, 1));
    store_sixteen(to, (sixteen_bytes)packed, 2 * count);
}

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const __m256i low_bytes = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(0x0c080400));
    const __m128i bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(low_bytes),
                                             _mm256_extracti128_si256(low_bytes, 1));
    if (__builtin_expect(count >= LANES, 1))
        _mm_storel_epi64(to, bytes);
    else
        store_few(to, (uint64_t)_mm_cvtsi128_si64(bytes), count);
}

INLINE vu8 load_bytes(const void *from, size_t count)
{
    if (__builtin_expect(count >= VECTOR_BYTES, 1))
        return (vu8)_mm256_loadu_si256(from);
    sixteen_bytes high = {0};
    if (count > 16)
        high = load_sixteen((const char *)from + 16, count - 16);
    return (vu8)_mm256_set_m128i((__m128i)high, (__m128i)load_sixteen(from, count));
}

INLINE void store_bytes(void *to, vu8 value, size_t count)
{
    if (__builtin_expect(count >= VECTOR_BYTES, 1)) {
        _mm256_storeu_si256(to, (__m256i)value);
        return;
    }
    store_sixteen(to, (sixteen_bytes)_mm256_castsi256_si128((__m256i)value), count);
    if (count > 16)
        store_sixteen((char *)to + 16, (sixteen_bytes)_mm256_extracti128_si256((__m256i)value, 1),
                      count - 16);
}

INLINE vu8 max_bytes(vu8 a, vu8 b)
{
    return (vu8)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

INLINE vu8 min_bytes(vu8 a, vu8 b)
{
    return (vu8)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

INLINE vu8 pack_bytes(const vi32 *four, int32_t zero)
{
    const __m256i offset = _mm256_set1_epi16((int16_t)zero);
    const __m256i low =
        _mm256_adds_epi16(_mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]), offset);
    const __m256i high =
        _mm256_adds_epi16(_mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]), offset);
    const vi32 order = {0, 4, 1, 5, 2, 6, 3, 7};
    return (vu8)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), (__m256i)order);
}

INLINE void store_part(void *to, vu8 value, size_t part, size_t parts, size_t count)
{
    const __m128i half = part * 2 < parts ? _mm256_castsi256_si128((__m256i)value)
                                          : _mm256_extracti128_si256((__m256i)value, 1);
    if (parts == 1)
        store_bytes(to, value, count);
    else if (parts == 2)
        store_sixteen(to, (sixteen_bytes)half, count);
    else
        store_few(to, ((two_u64)half)[part % 2], count);
}

INLINE unsigned lane_bits(vi32 mask)
{
    return (unsigned)_mm256_movemask_ps((__m256)mask);
}

INLINE bool any_lane(vi32 mask)
{
    return lane_bits(mask);
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* With the intrinsic, GCC moves the sums about, and loads each weight anew for every row. */
INLINE vf32 add_product(vf32 sum, vf32 a, vf32 b)
{
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE vf32 at_least(vf32 value, vf32 bound)
{
    return _mm256_max_ps(bound, value);
}

INLINE vf32 at_most(vf32 value, vf32 bound)
{
    return _mm256_min_ps(bound, value);
}

INLINE vi32 max_i32(vi32 a, vi32 b)
{
    return (vi32)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

INLINE vi32 min_i32(vi32 a, vi32 b)
{
    return (vi32)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE vf32 square_root(vf32 value)
{
    return _mm256_sqrt_ps(value);
}

INLINE vi32 round_to_i32(vf32 value)
{
    return (vi32)_mm256_cvtps_epi32(value);
}

INLINE vf32 round_to_even(vf32 value)
{
    return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vf32 round_down(vf32 value)
{
    return _mm256_floor_ps(value);
}

INLINE vi32 multiply_high(vi32 a, vi32 b, vi32 nudge)
{
    __m256i even = _mm256_mul_epi32((__m256i)a, (__m256i)b);
    __m256i odd =
        _mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32));
    even = _mm256_add_epi64(even, _mm256_blend_epi32((__m256i)nudge, _mm256_setzero_si256(), 0xaa));
    odd = _mm256_add_epi64(odd, _mm256_srli_epi64((__m256i)nudge, 32));
    return (vi32)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

/* The ones stay in memory, since the tallest tile leaves no register for them. */
INLINE vi32 dot_quads(vi32 sum, vi32 inputs, vi32 weights)
{
    static const vu16 ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    vi32 products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products)
                     : "x"(inputs), "x"(weights), "m"(ones));
    return sum;
}

#ifdef FRL_CPU_7_BIT_WEIGHTS
/* With larger weights, the sum of a pair of products could saturate. */
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    return dot_quads(sum, inputs, weights);
}
#elif DOT_DEPTH == 4
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    /* Unmarked, the instruction would be encoded as AVX-512's. */
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(inputs), "x"(weights));
    return sum;
}

/* Byte `place` of each lane takes a byte from memory. Those before it stay. */
INLINE vi32 insert_bytes(vi32 into, size_t place, const void *from, size_t count)
{
    const vu32 index = (vu32){0, 1, 2, 3, 4, 5, 6, 7} << 8 * place | ~(255U << 8 * place);
    const __m256i bytes = _mm256_set1_epi64x((int64_t)load_few(from, count));
    const vi32 placed = (vi32)_mm256_shuffle_epi8(bytes, (__m256i)index);
    return place ? into | placed : placed;
}
#else
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    /* With intrinsics, GCC starts every product first, and spills the sums. */
    vi32 products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products)
                     : "x"(inputs), "x"(weights));
    return sum;
}
#endif

INLINE vi32 exchange(vi32 value, int distance)
{
    if (distance == 1)
        return (vi32)_mm256_shuffle_epi32((__m256i)value, 0xb1);
    if (distance == 2)
        return (vi32)_mm256_shuffle_epi32((__m256i)value, 0x4e);
    return (vi32)_mm256_permute2x128_si256((__m256i)value, (__m256i)value, 1);
}

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    return (sixteen_bytes)_mm_shuffle_epi8((__m128i)from, (__m128i)index);
}

#endif
