/* Choosing lanes by indices that are only known at run time. */
#ifndef FRL_CPU_VECTOR_PERMUTE_H
#define FRL_CPU_VECTOR_PERMUTE_H

#include "common.h"

/* Lane i takes lane index[i], modulo LANES. */
INLINE vf32 permute_lanes(vf32 value, vi32 index)
{
#ifdef __clang__
    return __builtin_shufflevector(value, index);
#else
    return __builtin_shuffle(value, index);
#endif
}

/* The same, from two vectors end to end. */
INLINE vf32 permute_two(vf32 low, vf32 high, vi32 index)
{
#ifdef __clang__
    return select_f32(index < LANES, permute_lanes(low, index), permute_lanes(high, index));
#else
    return __builtin_shuffle(low, high, index);
#endif
}

/* Lane by lane, which on most processors is no slower than a gather instruction. */
INLINE vf32 load_indexed(const float *from, const int32_t *index)
{
#define AT(lane) from[index[lane]]
#define FOUR_AT(lane) AT(lane), AT((lane) + 1), AT((lane) + 2), AT((lane) + 3)
#if LANES == 16
    return (vf32){FOUR_AT(0), FOUR_AT(4), FOUR_AT(8), FOUR_AT(12)};
#elif LANES == 8
    return (vf32){FOUR_AT(0), FOUR_AT(4)};
#else
    return (vf32){FOUR_AT(0)};
#endif
#undef FOUR_AT
#undef AT
}

#endif
