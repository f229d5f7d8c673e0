/* The part of neon.h that is for 32-bit Arm, where vectors take subnormal floats for 0. */
#ifndef FRL_CPU_VECTOR_NEON32_H
#define FRL_CPU_VECTOR_NEON32_H

#define HAS_LOOK_UP 0
#define TILE_VECTORS 2
#define TILE_ROWS(vectors) 4

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const uint16x4_t halves = vmovn_u32((uint32x4_t)value);
    store_few(to, vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(halves, halves)), 0), count);
}

INLINE uint8x8_t pack_eight(const vi32 *two, int32_t zero)
{
    const int16x8_t halves =
        vcombine_s16(vqmovn_s32((int32x4_t)two[0]), vqmovn_s32((int32x4_t)two[1]));
    return vqmovun_s16(vqaddq_s16(halves, vdupq_n_s16((int16_t)zero)));
}

INLINE vu8 pack_bytes(const vi32 *four, int32_t zero)
{
    return (vu8)vcombine_u8(pack_eight(four, zero), pack_eight(four + 2, zero));
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c)
{
    return (vf32)vmlaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

#include "rounding_by_hand.h"

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    const uint8x8x2_t table = {{vget_low_u8((uint8x16_t)from), vget_high_u8((uint8x16_t)from)}};
    return (sixteen_bytes)vcombine_u8(vtbl2_u8(table, vget_low_u8((uint8x16_t)index)),
                                      vtbl2_u8(table, vget_high_u8((uint8x16_t)index)));
}

INLINE vi32 load_in_order(const char *base, size_t offset, size_t bytes)
{
    vi32 value = bytes == 16 ? (vi32)vld1q_u8((const uint8_t *)base + offset)
                             : (vi32)vdupq_n_u32((uint32_t)load_few(base + offset, bytes));
    __asm__ volatile("" : "+w"(value));
    return value;
}

/* %e and %f are a register's halves. A lane must lie in the first eight registers, or if it has 16
 * bits the first four. */
#define AT_LANE(number, instruction, registers) \
    if (lane == (number))                       \
    __asm__ volatile(instruction : "+w"(sum) : "w"(weights), registers(inputs))

INLINE vi32 multiply_by_lane(bool integer, vi32 sum, vi32 weights, vi32 inputs, size_t lane)
{
    if (integer) {
        AT_LANE(0, "vmlal.s16 %q0, %e1, %e2[0]", "x");
        AT_LANE(1, "vmlal.s16 %q0, %f1, %e2[1]", "x");
        AT_LANE(2, "vmlal.s16 %q0, %e1, %e2[2]", "x");
        AT_LANE(3, "vmlal.s16 %q0, %f1, %e2[3]", "x");
        AT_LANE(4, "vmlal.s16 %q0, %e1, %f2[0]", "x");
        AT_LANE(5, "vmlal.s16 %q0, %f1, %f2[1]", "x");
        AT_LANE(6, "vmlal.s16 %q0, %e1, %f2[2]", "x");
        AT_LANE(7, "vmlal.s16 %q0, %f1, %f2[3]", "x");
    } else {
        AT_LANE(0, "vmla.f32 %q0, %q1, %e2[0]", "t");
        AT_LANE(1, "vmla.f32 %q0, %q1, %e2[1]", "t");
        AT_LANE(2, "vmla.f32 %q0, %q1, %f2[0]", "t");
        AT_LANE(3, "vmla.f32 %q0, %q1, %f2[1]", "t");
    }
    return sum;
}

#endif
