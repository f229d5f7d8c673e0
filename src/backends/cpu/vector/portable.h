/* The vector layer in C, which the compiler maps to whatever the target has. types.h lists what
 * each function does. */
#ifndef FRL_CPU_VECTOR_PORTABLE_H
#define FRL_CPU_VECTOR_PORTABLE_H

#define LANES 4
#define CHEAP_TAILS 0
#define HAS_LOOK_UP 0
#define DOT_DEPTH 2
#define TILE_VECTORS 2
#define TILE_ROWS(vectors) 4

#include "sixteen_bytes.h"

INLINE vi32 load_u8(const void *from, size_t count)
{
    const uint32_t all = (uint32_t)load_few(from, count);
    return (vi32)((vu32){all, all >> 8, all >> 16, all >> 24} & 255);
}

INLINE vi32 load_i8(const void *from, size_t count)
{
    return (load_u8(from, count) ^ 128) - 128;
}

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const vu32 low = (vu32)value & 255;
    store_few(to, low[0] | low[1] << 8 | low[2] << 16 | low[3] << 24, count);
}

INLINE vu8 max_bytes(vu8 a, vu8 b)
{
    return a ^ ((a ^ b) & (vu8)(b > a));
}

INLINE vu8 min_bytes(vu8 a, vu8 b)
{
    return a ^ ((a ^ b) & (vu8)(b < a));
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c)
{
    return a * b + c;
}

INLINE vf32 at_least(vf32 value, vf32 bound)
{
    return (vf32)((vi32)value ^ (((vi32)value ^ (vi32)bound) & (bound > value)));
}

INLINE vf32 at_most(vf32 value, vf32 bound)
{
    return (vf32)((vi32)value ^ (((vi32)value ^ (vi32)bound) & (bound < value)));
}

INLINE vi32 max_i32(vi32 a, vi32 b)
{
    return a ^ ((a ^ b) & (b > a));
}

INLINE vi32 min_i32(vi32 a, vi32 b)
{
    return a ^ ((a ^ b) & (b < a));
}

INLINE vu8 pack_bytes(const vi32 *four, int32_t zero)
{
    vu8 bytes = {0};
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        const vi32 value = min_i32(max_i32(four[i], (vi32){0} - zero), (vi32){0} + (255 - zero));
        store_u8((uint8_t *)&bytes + i * LANES, value + zero, LANES);
    }
    return bytes;
}

#include "rounding_by_hand.h"

INLINE vi32 multiply_high(vi32 a, vi32 b, vi32 nudge)
{
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        a[lane] = (int32_t)(((int64_t)a[lane] * b[lane] + nudge[lane]) >> 31);
    return a;
}

/* In floats, which hold these products exactly and which more processors can multiply. */
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    const vf32 first = __builtin_convertvector((vi32)((vu32)inputs << 16) >> 16, vf32) *
                       __builtin_convertvector((vi32)((vu32)weights << 16) >> 16, vf32);
    const vf32 second =
        __builtin_convertvector(inputs >> 16, vf32) * __builtin_convertvector(weights >> 16, vf32);
    return (vi32)((vu32)sum + (vu32) __builtin_convertvector(first + second, vi32));
}

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    sixteen_bytes picked = {0};
    for (size_t i = 0; i < 16; i++)
        picked[i] = from[index[i] & 15];
    return picked & (sixteen_bytes)(index < 16);
}

#endif
