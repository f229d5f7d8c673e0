/* Stands in for the compiler's header, so that the AVX-512 kernels run on AVX2: SIMDe, and what
 * SIMDe 0.7 lacks. Like the instructions, masked loads and stores touch only the chosen elements.
 */
#ifndef FRL_TESTS_KERNELS_SIMDE_IMMINTRIN_H
#define FRL_TESTS_KERNELS_SIMDE_IMMINTRIN_H

#pragma GCC system_header

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

static inline void copy_chosen(void *to, const void *from, uint64_t mask, size_t element_bytes)
{
    for (size_t at = 0; mask; mask >>= 1, at += element_bytes)
        if (mask & 1)
            memcpy((char *)to + at, (const char *)from + at, element_bytes);
}

#define LOAD_CHOSEN(type, mask, from, element_bytes)     \
    ({                                                   \
        type loaded = {0};                               \
        copy_chosen(&loaded, from, mask, element_bytes); \
        loaded;                                          \
    })

#define STORE_CHOSEN(to, mask, value, element_bytes)   \
    ({                                                 \
        const __typeof__(value) stored = (value);      \
        copy_chosen(to, &stored, mask, element_bytes); \
    })

#define SIXTEEN(type) type __attribute__((vector_size(16 * sizeof(type))))
#define CONVERT(value, from, to) __builtin_convertvector((SIXTEEN(from))(value), SIXTEEN(to))

#undef _mm_maskz_loadu_epi8
#undef _mm512_maskz_loadu_epi8
#undef _mm512_maskz_loadu_epi32
#undef _mm_mask_storeu_epi8
#undef _mm256_mask_storeu_epi8
#undef _mm512_mask_storeu_epi8
#undef _mm512_mask_storeu_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_madd_epi16
#undef _mm512_mulhi_epu16
#undef _mm512_cvttps_epi32
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm256_maskz_loadu_epi16
#undef _mm256_mask_storeu_epi16
#undef _mm512_mask_srli_epi16

#define _mm_maskz_loadu_epi8(mask, from) LOAD_CHOSEN(__m128i, (uint16_t)(mask), from, 1)
#define _mm512_maskz_loadu_epi8(mask, from) LOAD_CHOSEN(simde__m512i, mask, from, 1)
#define _mm512_maskz_loadu_epi32(mask, from) LOAD_CHOSEN(simde__m512i, (uint16_t)(mask), from, 4)
#define _mm_mask_storeu_epi8(to, mask, value) STORE_CHOSEN(to, (uint16_t)(mask), value, 1)
#define _mm256_mask_storeu_epi8(to, mask, value) STORE_CHOSEN(to, (uint32_t)(mask), value, 1)
#define _mm512_mask_storeu_epi8(to, mask, value) STORE_CHOSEN(to, mask, value, 1)
#define _mm512_mask_storeu_epi32(to, mask, value) STORE_CHOSEN(to, (uint16_t)(mask), value, 4)
#define _mm512_cvtepi32_epi8(value) ((__m128i)CONVERT(value, int32_t, int8_t))
#define _mm512_cvtepi8_epi32(value) ((simde__m512i)CONVERT(value, int8_t, int32_t))
#define _mm512_cvtepu8_epi32(value) ((simde__m512i)CONVERT(value, uint8_t, int32_t))
#define _mm512_cvtepi16_epi32(value) ((simde__m512i)CONVERT(value, int16_t, int32_t))
#define _mm512_cvtepi32_epi16(value) ((__m256i)CONVERT(value, int32_t, int16_t))
#define _mm256_maskz_loadu_epi16(mask, from) LOAD_CHOSEN(__m256i, (uint16_t)(mask), from, 2)
#define _mm256_mask_storeu_epi16(to, mask, value) STORE_CHOSEN(to, (uint16_t)(mask), value, 2)
#define _mm512_mask_srli_epi16(others, mask, value, bits) \
    simde_mm512_mask_mov_epi16(others, mask, simde_mm512_srli_epi16(value, bits))
#define _mm512_cvttps_epi32(value) ((simde__m512i)CONVERT(value, float, int32_t))
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)
#define WORDS(type) type __attribute__((vector_size(32 * sizeof(type))))
#define WIDENED(value) __builtin_convertvector((WORDS(uint16_t))(value), WORDS(uint32_t))
#define _mm512_mulhi_epu16(a, b) \
    ((simde__m512i) __builtin_convertvector(WIDENED(a) * WIDENED(b) >> 16, WORDS(uint16_t)))
#define _mm512_cvtps_epi32(value) round_halves(value)

static inline simde__m512i round_halves(simde__m512 value)
{
    union {
        simde__m512 floats;
        simde__m512i words;
        __m256 halves[2];
    } all = {value};
    for (size_t i = 0; i < 2; i++)
        all.halves[i] = (__m256)_mm256_cvtps_epi32(all.halves[i]);
    return all.words;
}

#endif
