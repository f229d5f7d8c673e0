/* The integer rescaling of frl_rounding, written once for the readers and the backends. */
#ifndef FERRULE_NUMERICS_FIXED_POINT_H
#define FERRULE_NUMERICS_FIXED_POINT_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    FRL_LEAST_SHIFT = 1,
    FRL_MOST_SHIFT = 62
};

/* Stands for multiplier / 2^shift. */
typedef struct frl_multiplier {
    int32_t multiplier;
    int32_t shift;
} frl_multiplier;

/* The nearest with 31 significant bits. A scale that is too small becomes 0, one too large 2^30. */
static inline frl_multiplier frl_multiplier_of(double scale)
{
    if (!(scale < 0x1p30))
        return (frl_multiplier){INT32_MAX, FRL_LEAST_SHIFT};
    if (!(scale > 0))
        return (frl_multiplier){0, 31};
    /* From the bits, as a model may have tens of thousands. A subnormal is too small anyway. */
    const uint64_t one = UINT64_C(1) << 52;
    uint64_t bits = 0;
    memcpy(&bits, &scale, sizeof bits);
    int exponent = (int)(bits >> 52) - 1022;
    int64_t multiplier = (int64_t)((one + bits % one + (1 << 21)) >> 22);
    if (multiplier > INT32_MAX) {
        multiplier /= 2;
        exponent++;
    }
    if (31 - exponent > FRL_MOST_SHIFT)
        return (frl_multiplier){0, 31};
    if (31 - exponent < FRL_LEAST_SHIFT)
        return (frl_multiplier){INT32_MAX, FRL_LEAST_SHIFT};
    return (frl_multiplier){(int32_t)multiplier, 31 - exponent};
}

/* A product beyond 64 bits wraps. */
static inline int64_t frl_rescale_fixed(int64_t value, frl_multiplier by, bool double_rounding)
{
    int64_t half = INT64_C(1) << (by.shift - 1);
    if (double_rounding && by.shift > 31)
        half += value >= 0 ? 1 << 30 : -(1 << 30);
    return (int64_t)((uint64_t)value * (uint64_t)by.multiplier + (uint64_t)half) >> by.shift;
}

#endif
