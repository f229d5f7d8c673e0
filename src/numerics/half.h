/* float16 and bfloat16, converted in portable C with ties to even. */
#ifndef FERRULE_NUMERICS_HALF_H
#define FERRULE_NUMERICS_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t frl_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float frl_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float frl_half_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00) /* infinity or NaN */
        return frl_float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) /* subnormal */
        return frl_float_from_bits(sign | frl_float_bits((float)magnitude * 0x1p-24F));
    return frl_float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t frl_float_to_half(float value)
{
    uint32_t sign = frl_float_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = frl_float_bits(value) & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= frl_float_bits(65520.0F))
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < frl_float_bits(0x1p-14F)) {
        /* Floats from 0.5 up are 2^-24 apart, as fp16 subnormals are, so the addition rounds. */
        float shifted = frl_float_from_bits(magnitude) + 0.5F;
        return (uint16_t)(sign | (frl_float_bits(shifted) - frl_float_bits(0.5F)));
    }
    magnitude += 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | (magnitude - ((127 - 15) << 23)) >> 13);
}

static inline float frl_bfloat_to_float(uint16_t bfloat)
{
    return frl_float_from_bits((uint32_t)bfloat << 16);
}

static inline uint16_t frl_float_to_bfloat(float value)
{
    uint32_t bits = frl_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif
