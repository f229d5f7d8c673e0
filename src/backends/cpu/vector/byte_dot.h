/* Short dot products of bytes, as each instruction set does them best.
 *
 *   begin_byte_dot, end_byte_dot   start a sum for each lane, and give it as int32. Both are given
 *                                  the same number to add, and one of them does
 *   byte_dot_start                 that number, which is even, in the form that they take
 *   byte_dot                       adds each lane's four weights times one word of sixteen inputs,
 *                                  at most BYTE_DOT_RUN times
 *   byte_matrix                    adds two rows of eight inputs times two columns of eight
 *                                  weights, if BYTE_DOT_PAIRS
 *
 * Inputs are from -127 to 127. Weights are from 0 to 15, so that their sums fit 16 bits, unless
 * they are `wide`: then they are any bytes, which are signed unless BYTE_DOT_UNSIGNED. The
 * registers hold a tile of BYTE_DOT_ROWS by BYTE_DOT_VECTORS sums. */
#ifndef FRL_CPU_VECTOR_BYTE_DOT_H
#define FRL_CPU_VECTOR_BYTE_DOT_H

#include "common.h"

typedef int16_t byte_products __attribute__((vector_size(VECTOR_BYTES)));

/* How many words of weights are unpacked before the first is multiplied. On an in-order core, a
 * GEMV has too few `sdot`s for each word to hide the wait for the next. */
#if MULTIPLIES_BY_LANE && DOT_DEPTH == 4
#define BYTE_DOT_WORDS(rows) ((rows) == 1 ? 4 : 1)
#else
#define BYTE_DOT_WORDS(rows) 1
#endif

INLINE vi32 splat_word(const int8_t *inputs, size_t word)
{
    int32_t four;
    memcpy(&four, inputs + 4 * word, sizeof four);
    return splat_i32(four);
}

/* Bits `shift` and up of each byte. */
INLINE vi32 byte_fields(vi32 bytes, size_t shift, size_t bits)
{
    const uint8_t mask = (uint8_t)((1U << bits) - 1);
#if MULTIPLIES_BY_LANE
    const vu8 shifted = (vu8)bytes >> (uint8_t)shift;
    return (vi32)(shift + bits == 8 ? shifted : shifted & mask);
#else
    return (vi32)((vu32)bytes >> shift & mask * 0x01010101U);
#endif
}

#if MULTIPLIES_BY_LANE && INTEGER_PRODUCT == BY_MATRIX
#define BYTE_DOT_PAIRS 1

INLINE vi32 byte_matrix(vi32 square, vi32 inputs, vi32 weights)
{
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(square) : "w"(inputs), "w"(weights));
    return square;
}
#else
#define BYTE_DOT_PAIRS 0
#endif

#if DOT_DEPTH == 4 /* VNNI, or Arm's dot product */
#define BYTE_DOT_UNSIGNED !MULTIPLIES_BY_LANE
#define BYTE_DOT_RUN 16
#if BYTE_DOT_PAIRS
#define BYTE_DOT_ROWS 8
#define BYTE_DOT_VECTORS 2
#else
#define BYTE_DOT_ROWS 4
#define BYTE_DOT_VECTORS TILE_VECTORS
#endif

typedef vi32 byte_sums;

INLINE byte_sums begin_byte_dot(vi32 start)
{
    return start;
}

INLINE byte_sums byte_dot(byte_sums sums, vi32 weights, const int8_t *inputs, size_t word,
                          bool wide)
{
#if MULTIPLIES_BY_LANE
    return multiply_by_lane(true, sums, weights, load_i32(inputs, LANES), word);
#else
    return dot(sums, weights, splat_word(inputs, word)); // NOLINT(*-suspicious-call-argument)
#endif
}

INLINE vi32 end_byte_dot(byte_sums sums, vi32 start, bool wide)
{
    return sums;
}

#elif MULTIPLIES_BY_LANE /* NEON, whose products are twice as wide as their factors */
#define BYTE_DOT_UNSIGNED 0
#define BYTE_DOT_RUN 16
#define BYTE_DOT_ROWS TILE_VECTORS
#define BYTE_DOT_VECTORS 2

/* For the first two lanes, and for the last two. */
typedef struct byte_sums {
    int32x4_t low, high;
} byte_sums;

INLINE byte_sums begin_byte_dot(vi32 start)
{
    return (byte_sums){vdupq_n_s32(0), vdupq_n_s32(0)};
}

INLINE int32x4_t add_eight_products(int32x4_t sums, int8x8_t a, int8x8_t b, bool wide)
{
    return wide ? vpadalq_s16(sums, vmull_s8(a, b)) : (int32x4_t)vmlal_s8((int16x8_t)sums, a, b);
}

INLINE byte_sums byte_dot(byte_sums sums, vi32 weights, const int8_t *inputs, size_t word,
                          bool wide)
{
    const int8x16_t a = (int8x16_t)weights;
    int8x16_t b = (int8x16_t)splat_word(inputs, word);
    __asm__("" : "+w"(b)); /* or GCC would splat its halves apart */
    sums.low = add_eight_products(sums.low, vget_low_s8(a), vget_low_s8(b), wide);
#ifdef __aarch64__
    sums.high = wide ? vpadalq_s16(sums.high, vmull_high_s8(a, b))
                     : (int32x4_t)vmlal_high_s8((int16x8_t)sums.high, a, b);
#else
    sums.high = add_eight_products(sums.high, vget_high_s8(a), vget_low_s8(b), wide);
#endif
    /* Or else GCC starts every product first, and spills the sums. */
    __asm__ volatile("" : "+w"(sums.low), "+w"(sums.high));
    return sums;
}

INLINE vi32 end_byte_dot(byte_sums sums, vi32 start, bool wide)
{
    const int32x4_t low = wide ? sums.low : vpaddlq_s16((int16x8_t)sums.low);
    const int32x4_t high = wide ? sums.high : vpaddlq_s16((int16x8_t)sums.high);
#ifdef __aarch64__
    const int32x4_t all = vpaddq_s32(low, high);
#else
    const int32x4_t all = vcombine_s32(vpadd_s32(vget_low_s32(low), vget_high_s32(low)),
                                       vpadd_s32(vget_low_s32(high), vget_high_s32(high)));
#endif
    return wrapping_add((vi32)all, start);
}

#else /* Two products to each half of a lane */
#define BYTE_DOT_UNSIGNED 0
#define BYTE_DOT_RUN 8
#define BYTE_DOT_ROWS (LANES / 2)
#define BYTE_DOT_VECTORS 2

typedef vi32 byte_sums;

INLINE byte_sums begin_byte_dot(vi32 start)
{
    return start;
}

#ifdef FRL_CPU_VECTOR_AVX2_H
INLINE vi32 add_halves(vi32 pairs)
{
    return (vi32)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
}

/* vpmaddubsw would saturate on unsigned wide weights, so their signs move to the inputs. */
INLINE byte_sums byte_dot(byte_sums sums, vi32 weights, const int8_t *inputs, size_t word,
                          bool wide)
{
    const __m256i a = (__m256i)weights;
    const __m256i b = (__m256i)splat_word(inputs, word);
    if (wide)
        return dot(sums, (vi32)_mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)),
                   (vi32)_mm256_set1_epi16(1));
    vi32 products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+x"(sums), "=&x"(products)
                     : "x"(a), "x"(b));
    return sums;
}
#else
INLINE vi32 add_halves(vi32 pairs)
{
    return ((vi32)((vu32)pairs << 16) >> 16) + (pairs >> 16);
}

INLINE byte_products even_bytes(vi32 bytes)
{
    return (byte_products)((vu16)bytes << 8) >> 8;
}

INLINE byte_sums byte_dot(byte_sums sums, vi32 weights, const int8_t *inputs, size_t word,
                          bool wide)
{
    const vi32 four = splat_word(inputs, word);
    const vu16 pairs = (vu16)even_bytes(weights) * (vu16)even_bytes(four) +
                       (vu16)((byte_products)weights >> 8) * (vu16)((byte_products)four >> 8);
    return wide ? sums + add_halves((vi32)pairs) : (vi32)((vu16)sums + pairs);
}
#endif

INLINE vi32 end_byte_dot(byte_sums sums, vi32 start, bool wide)
{
    return wide ? sums : add_halves(sums);
}
#endif

/* Where each half of a lane has a sum, each starts with half. They still fit 16 bits, since that is
 * at most 4 times the 32 inputs: 11 * 16 * 127 + 4 * 16 * 127 is the most in all. */
INLINE int32_t byte_dot_start(int32_t start, bool wide)
{
    const bool has_halves = DOT_DEPTH != 4 && !MULTIPLIES_BY_LANE && !wide;
    return has_halves ? (int32_t)((uint16_t)(start / 2) * 0x10001U) : start;
}

#endif
