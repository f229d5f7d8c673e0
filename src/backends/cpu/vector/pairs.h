/* Fetching pairs of bytes from scattered places, and weighing them. A vector is taken as groups of
 * four lanes, or sixteen bytes, since that is as far as a quick shuffle of bytes reaches. */
#ifndef FRL_CPU_VECTOR_PAIRS_H
#define FRL_CPU_VECTOR_PAIRS_H

#include "common.h"

typedef uint64_t half_groups __attribute__((vector_size(VECTOR_BYTES)));

/* As pick_bytes, within each group. */
INLINE vi32 pick_in_groups(vi32 from, vi32 index)
{
#if LANES == 16
    return (vi32)_mm512_shuffle_epi8((__m512i)from, (__m512i)index);
#elif LANES == 8
    return (vi32)_mm256_shuffle_epi8((__m256i)from, (__m256i)index);
#else
    return (vi32)pick_bytes((sixteen_bytes)from, (sixteen_bytes)index);
#endif
}

/* The sum of the products of each lane's two halves, which must be under 2^15. */
INLINE vi32 weigh_pairs(vi32 pairs, vi32 weights)
{
#if LANES == 16
    return (vi32)_mm512_madd_epi16((__m512i)pairs, (__m512i)weights);
#elif LANES == 8
    return (vi32)_mm256_madd_epi16((__m256i)pairs, (__m256i)weights);
#else
    return (pairs & 0xffff) * (weights & 0xffff) + (pairs >> 16) * (weights >> 16);
#endif
}

/* Each group takes sixteen bytes, from the start that is given for its first lane. */
INLINE vi32 load_groups(const uint8_t *from, const int32_t *starts)
{
#define GROUP(lane) ((__m128i)load_sixteen(from + starts[lane], 16))
#if LANES == 16
    const __m512i low = _mm512_castsi256_si512(_mm256_set_m128i(GROUP(4), GROUP(0)));
    return (vi32)_mm512_inserti64x4(low, _mm256_set_m128i(GROUP(12), GROUP(8)), 1);
#elif LANES == 8
    return (vi32)_mm256_set_m128i(GROUP(4), GROUP(0));
#else
    return (vi32)load_sixteen(from + starts[0], 16);
#endif
#undef GROUP
}

/* Each group takes eight bytes from the starts of its first two lanes. */
INLINE vi32 load_half_groups(const uint8_t *from, const int32_t *starts)
{
#define GROUP(lane) load_few(from + starts[lane], 8), load_few(from + starts[(lane) + 1], 8)
#if LANES == 16
    return (vi32)(half_groups){GROUP(0), GROUP(4), GROUP(8), GROUP(12)};
#elif LANES == 8
    /* Broadcasts and blends leave the ports that shuffle free. */
#define SPREAD(lane) _mm256_set1_epi64x((int64_t)load_few(from + starts[lane], 8))
    return (vi32)_mm256_blend_epi32(_mm256_blend_epi32(SPREAD(0), SPREAD(1), 0xcc),
                                    _mm256_blend_epi32(SPREAD(4), SPREAD(5), 0xcc), 0xf0);
#undef SPREAD
#else
    return (vi32)(half_groups){GROUP(0)};
#endif
#undef GROUP
}

#endif
