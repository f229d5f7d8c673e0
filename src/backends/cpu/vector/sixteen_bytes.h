/* The part of the vector layer that every level with four lanes has in common. */
#ifndef FRL_CPU_VECTOR_SIXTEEN_BYTES_H
#define FRL_CPU_VECTOR_SIXTEEN_BYTES_H

#include "types.h"

INLINE vi32 load_i32(const void *from, size_t count)
{
    return (vi32)load_sixteen(from, count * 4);
}

INLINE void store_i32(void *to, vi32 value, size_t count)
{
    store_sixteen(to, (sixteen_bytes)value, count * 4);
}

INLINE vu16 load_u8_as_u16(const void *from, size_t count)
{
    typedef uint8_t eight_bytes __attribute__((vector_size(8)));
    return __builtin_convertvector((eight_bytes)load_few(from, count), vu16);
}

typedef int16_t four_halves __attribute__((vector_size(8)));

INLINE vi32 load_i16(const void *from, size_t count)
{
    return __builtin_convertvector((four_halves)load_few(from, 2 * count), vi32);
}

INLINE void store_i16(void *to, vi32 value, size_t count)
{
    store_few(to, (uint64_t) __builtin_convertvector(value, four_halves), 2 * count);
}

INLINE vf32 multiply_add(vf32 a, vf32 b, vf32 c);

INLINE vf32 add_product(vf32 sum, vf32 a, vf32 b)
{
    return multiply_add(a, b, sum);
}

INLINE vu8 load_bytes(const void *from, size_t count)
{
    return load_sixteen(from, count);
}

INLINE void store_bytes(void *to, vu8 value, size_t count)
{
    store_sixteen(to, value, count);
}

INLINE void store_part(void *to, vu8 value, size_t part, size_t parts, size_t count)
{
    if (parts == 1)
        store_sixteen(to, value, count);
    else
        store_few(to, parts == 2 ? ((two_u64)value)[part] : ((vu32)value)[part], count);
}

INLINE bool any_lane(vi32 mask)
{
    return ((two_u64)mask)[0] | ((two_u64)mask)[1];
}

INLINE vi32 exchange(vi32 value, int distance)
{
    return (vi32){value[distance], value[1 ^ distance], value[2 ^ distance], value[3 ^ distance]};
}

#endif
