/* The vector layer for AArch64's NEON. types.h lists what each function does. */
#ifndef FRL_CPU_VECTOR_NEON_H
#define FRL_CPU_VECTOR_NEON_H

#include <arm_neon.h>

#define LANES 4
#define CHEAP_TAILS 0
#define HAS_LOOK_UP 1
#define DOT_DEPTH 2
#define DOT_PLANAR 1
#define TILE_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 5 : (vectors) == 3 ? 6 : 8)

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

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const uint8x16_t bytes = vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)vdupq_n_u32(0x0c080400));
    store_few(to, vgetq_lane_u32((uint32x4_t)bytes, 0), count);
}

INLINE vu8 max_bytes(vu8 a, vu8 b)
{
    return (vu8)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vu8 min_bytes(vu8 a, vu8 b)
{
    return (vu8)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

INLINE vu8 pack_bytes(const vi32 *four, int32_t zero)
{
    const int16x8_t offset = vdupq_n_s16((int16_t)zero);
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[0]), (int32x4_t)four[1]);
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)four[2]), (int32x4_t)four[3]);
    return (vu8)vqmovun_high_s16(vqmovun_s16(vqaddq_s16(low, offset)), vqaddq_s16(high, offset));
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c)
{
    return (vf32)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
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

INLINE vf32 square_root(vf32 value)
{
    return (vf32)vsqrtq_f32((float32x4_t)value);
}

INLINE vi32 round_to_i32(vf32 value)
{
    return (vi32)vcvtnq_s32_f32((float32x4_t)value);
}

INLINE vi32 multiply_high(vi32 a, vi32 b, vi32 nudge)
{
    const uint32x4_t nudged = vtstq_s32((int32x4_t)nudge, (int32x4_t)nudge);
    return (vi32)vbslq_s32(nudged, vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b),
                           vqdmulhq_s32((int32x4_t)a, (int32x4_t)b));
}

/* The weights are planar: every lane's first, then every lane's second. */
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    const int16x8_t pair = (int16x8_t)inputs;
    const int32x4_t first =
        vmlal_laneq_s16((int32x4_t)sum, vget_low_s16((int16x8_t)weights), pair, 0);
    return (vi32)vmlal_high_laneq_s16(first, (int16x8_t)weights, pair, 1);
}

INLINE vu8 look_up(const uint8_t *table, vu8 index)
{
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)index);
    UNROLL
    for (size_t first = 64; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), (uint8x16_t)(index - (uint8_t)first));
    return (vu8)found;
}

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    return (sixteen_bytes)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)index);
}

#endif
