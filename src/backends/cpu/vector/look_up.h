/* A vector of bytes looked up in a table of 256, on the levels that can shuffle bytes. */
#ifndef FRL_CPU_VECTOR_LOOK_UP_H
#define FRL_CPU_VECTOR_LOOK_UP_H

#include "common.h"

/* Arm and VBMI take a few instructions, and the rest of x86 dozens. */
#if LANES == 8 || (LANES == 16 && !defined(__AVX512VBMI__))
#define HAS_SLOW_LOOK_UP 1
#else
#define HAS_SLOW_LOOK_UP 0
#endif

#if LANES == 8

/* Each row of sixteen entries is XORed with the one before it in its half of the table. An index
 * then picks from every row up to its own, and all but the last cancel. */
typedef struct byte_table {
    vu8 rows[16];
} byte_table;

INLINE void load_table(byte_table *table, const uint8_t *entries)
{
    for (size_t i = 0; i < 16; i++) {
        sixteen_bytes row = load_sixteen(entries + 16 * i, 16);
        if (i % 8)
            row ^= load_sixteen(entries + 16 * (i - 1), 16);
        table->rows[i] = (vu8)_mm256_broadcastsi128_si256((__m128i)row);
    }
}

INLINE vu8 look_up(const byte_table *table, vu8 index)
{
    vu8 low = {0};
    vu8 high = {0};
    vu8 rest = index & 127;
    UNROLL
    for (size_t i = 0; i < 8; i++, rest -= 16) {
        __asm__("" : "+x"(rest), "+x"(low), "+x"(high)); /* or GCC reorders the rows, and spills */
        low ^= (vu8)_mm256_shuffle_epi8((__m256i)table->rows[i], (__m256i)rest);
        high ^= (vu8)_mm256_shuffle_epi8((__m256i)table->rows[8 + i], (__m256i)rest);
    }
    return (vu8)_mm256_blendv_epi8((__m256i)low, (__m256i)high, (__m256i)index);
}

#elif LANES == 16

typedef struct byte_table {
    __m512i quarters[4];
} byte_table;

INLINE void load_table(byte_table *table, const uint8_t *entries)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        table->quarters[i] = _mm512_loadu_si512(entries + 64 * i);
}

#ifdef __AVX512VBMI__
INLINE vu8 look_up(const byte_table *table, vu8 index)
{
    const __m512i *quarters = table->quarters;
    return (vu8)_mm512_mask_blend_epi8(
        _mm512_movepi8_mask((__m512i)index),
        _mm512_permutex2var_epi8(quarters[0], (__m512i)index, quarters[1]),
        _mm512_permutex2var_epi8(quarters[2], (__m512i)index, quarters[3]));
}
#else
/* For the low byte of each pair, in the same place. */
INLINE __m512i look_up_low(const __m512i *quarters, __m512i index)
{
    const __m512i pair = _mm512_srli_epi16(index, 1);
    const __m512i low = _mm512_permutex2var_epi16(quarters[0], pair, quarters[1]);
    const __m512i high = _mm512_permutex2var_epi16(quarters[2], pair, quarters[3]);
    const __m512i both =
        _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(128)), low, high);
    return _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(index, _mm512_set1_epi16(1)), both,
                                  8);
}

INLINE vu8 look_up(const byte_table *table, vu8 index)
{
    const __m512i even = look_up_low(table->quarters, (__m512i)index);
    const __m512i odd = look_up_low(table->quarters, _mm512_srli_epi16((__m512i)index, 8));
    return (vu8)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, _mm512_slli_epi16(odd, 8));
}
#endif

#elif HAS_LOOK_UP

typedef struct byte_table {
    uint8x16x4_t quarters[4];
} byte_table;

INLINE void load_table(byte_table *table, const uint8_t *entries)
{
    UNROLL
    for (size_t i = 0; i < 4; i++)
        table->quarters[i] = vld1q_u8_x4(entries + 64 * i);
}

INLINE vu8 look_up(const byte_table *table, vu8 index)
{
    uint8x16_t found = vqtbl4q_u8(table->quarters[0], (uint8x16_t)index);
    UNROLL
    for (size_t i = 1; i < 4; i++)
        found = vqtbx4q_u8(found, table->quarters[i], (uint8x16_t)(index - (uint8_t)(64 * i)));
    return (vu8)found;
}

#endif

#endif
