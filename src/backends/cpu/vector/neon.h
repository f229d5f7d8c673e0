/* The vector layer for NEON: what 32-bit and 64-bit Arm have in common. types.h lists what each
 * function does. A level may first define what it multiplies with. */
#ifndef FRL_CPU_VECTOR_NEON_H
#define FRL_CPU_VECTOR_NEON_H

#include <arm_neon.h>

#define BY_FLOAT 0
#define BY_HALF 1
#define BY_INT16 2
#define BY_DOT 3
#define BY_MATRIX 4

#ifndef FLOAT_PRODUCT
#define FLOAT_PRODUCT BY_FLOAT
#endif
#ifndef INTEGER_PRODUCT
#define INTEGER_PRODUCT BY_INT16
#endif

#define LANES 4
#define CHEAP_TAILS 0
#define MULTIPLIES_BY_LANE 1
#ifdef __aarch64__
#define CONVERTS_F16 1
#endif
#if INTEGER_PRODUCT == BY_INT16
#define DOT_DEPTH 2
#define DOT_ORDER FRL_CPU_IN_PLANES
#define DOT_FLIP 0
#else
#define DOT_DEPTH 4
#define DOT_ORDER (INTEGER_PRODUCT == BY_MATRIX ? FRL_CPU_IN_PAIRS : FRL_CPU_IN_WORDS)
#define DOT_FLIP 128
#endif

#include "sixteen_bytes.h"

INLINE vi32 load_u8(const void *from, size_t count)
{
    const uint16x8_t words = vmovl_u8(vcreate_u8(load_few(from, count)));
    return (vi32)vmovl_u16(vget_low_u16(words));
}

INLINE vi32 load_i8(const void *from, size_t count)
{
    const int16x8_t words = vmovl_s8(vcreate_s8(load_few(from, count)));
    return (vi32)vmovl_s16(vget_low_s16(words));
}

INLINE vu8 max_bytes(vu8 a, vu8 b)
{
    return (vu8)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vu8 min_bytes(vu8 a, vu8 b)
{
    return (vu8)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vf32 at_least(vf32 value, vf32 bound)
{
    return (vf32)vmaxq_f32((float32x4_t)value, (float32x4_t)bound);
}

INLINE vf32 at_most(vf32 value, vf32 bound)
{
    return (vf32)vminq_f32((float32x4_t)value, (float32x4_t)bound);
}

INLINE vi32 max_i32(vi32 a, vi32 b)
{
    return (vi32)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE vi32 min_i32(vi32 a, vi32 b)
{
    return (vi32)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

INLINE vi32 multiply_high(vi32 a, vi32 b, vi32 nudge)
{
    const uint32x4_t nudged = vtstq_s32((int32x4_t)nudge, (int32x4_t)nudge);
    return (vi32)vbslq_s32(nudged, vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b),
                           vqdmulhq_s32((int32x4_t)a, (int32x4_t)b));
}

#if DOT_DEPTH == 2
/* The weights lie in planes, and every lane has the same inputs. */
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    const int16x4_t pair = vget_low_s16((int16x8_t)inputs);
    const int32x4_t first =
        vmlal_lane_s16((int32x4_t)sum, vget_low_s16((int16x8_t)weights), pair, 0);
    return (vi32)vmlal_lane_s16(first, vget_high_s16((int16x8_t)weights), pair, 1);
}
#endif

#ifdef __aarch64__
#include "neon64.h"
#else
#include "neon32.h"
#endif

#endif
