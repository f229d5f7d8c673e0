/* For levels whose vectors can neither round nor take a root. It needs at_least and at_most. */
#ifndef FRL_CPU_VECTOR_ROUNDING_BY_HAND_H
#define FRL_CPU_VECTOR_ROUNDING_BY_HAND_H

INLINE vf32 square_root(vf32 value)
{
    return (vf32){__builtin_sqrtf(value[0]), __builtin_sqrtf(value[1]), __builtin_sqrtf(value[2]),
                  __builtin_sqrtf(value[3])};
}

/* Adding 1.5 * 2^23 leaves the rounded value in the low bits. */
INLINE vi32 round_to_i32(vf32 value)
{
    value = at_most(at_least(value, (vf32){0} - 0x1p22F), (vf32){0} + 0x1p22F);
    return (vi32)((vu32)(value + 0x1.8p23F) - 0x4b400000);
}

#endif
