/* The vector types, which take C's own operators. A level's header defines LANES, includes this,
 * and adds what the operators cannot say:
 *
 *   load_i32, store_i32     words; like every load and store they touch only the first `count`
 *                           elements, from 1 to a whole vector, and a load zeroes the other lanes
 *   load_u8, load_i8        one byte to a lane
 *   load_u8_as_u16             one byte to each half of a lane, unsigned; if DOT_DEPTH is 2
 *   load_i16, store_i16     one int16 to a lane; what is stored must fit
 *   load_f16, store_f16     a whole vector of float16, if CONVERTS_F16
 *   store_u8                each lane's low byte
 *   load_bytes, store_bytes, max_bytes, min_bytes
 *                           a vector full of unsigned bytes
 *   pack_bytes              four vectors plus a zero point, saturated to unsigned bytes, in order
 *   store_part              the first `count` bytes of one of `parts` equal parts of a vector
 *   any_lane                whether a comparison held anywhere; x86 reads only the signs
 *   lane_bits               a bit for each lane in which it held, if there are over four lanes
 *   multiply_add            a * b + c, fused or not
 *   add_product             the same, for a sum that stays in one register through a loop
 *   at_least, at_most       a bound on floats, which keeps a NaN in the first operand
 *   max_i32, min_i32, square_root
 *   round_to_i32            ties to even; from 2^22 up to 2^31 it may give 2^22
 *   round_to_even, round_down
 *                           to whole floats, if ROUNDS_FLOATS
 *   multiply_high           (a * b + nudge) >> 31, in 64 bits; b >= 0, and nudge is 0 or 2^30
 *   dot                     adds to each lane the products of its DOT_DEPTH inputs and weights
 *   exchange                lane i takes lane i ^ distance
 *   pick_bytes              from sixteen bytes by index, where 128 picks a zero
 *
 * Some more is in blocks.h and, for a level that HAS_LOOK_UP, in look_up.h.
 *
 * It also says how large a tile its registers hold, and whether a partial vector is as cheap as a
 * whole one (CHEAP_TAILS). One that MULTIPLIES_BY_LANE adds what tile_by_lane.h lists, and gives
 * its own DOT_ORDER and DOT_FLIP. One that HAS_HALF_VECTORS adds add_half_product and dot_half,
 * which are quicker than the whole ones on some processors, and leave anything in the upper half.
 * One that HAS_DOT_QUADS adds dot_quads, which takes four bytes and may saturate (kernels/quads.h).
 */
#ifndef FRL_CPU_VECTOR_TYPES_H
#define FRL_CPU_VECTOR_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef MULTIPLIES_BY_LANE
#define MULTIPLIES_BY_LANE 0
#define DOT_ORDER FRL_CPU_IN_WORDS
#define DOT_FLIP 0
#endif

#ifndef HAS_HALF_VECTORS
#define HAS_HALF_VECTORS 0
#endif

#ifndef HAS_DOT_QUADS
#define HAS_DOT_QUADS 0
#endif

#ifndef CONVERTS_F16
#define CONVERTS_F16 0
#endif

#define VECTOR_BYTES ((size_t)LANES * 4)

/* Instrumented, emulated or unoptimised code would only take minutes to compile if spread out. */
#if defined(FRL_INSTRUMENTED) || defined(FRL_CPU_SIMDE) || !defined(__OPTIMIZE__)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("clang loop unroll(full)") /* plain "unroll" acts before inlining */
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

/* Up to eight bytes, the first in the lowest bits. */
INLINE uint64_t load_few(const void *from, size_t count)
{
    const uint8_t *bytes = from;
    uint64_t all = 0;
    if (__builtin_expect(count >= 8, 1)) {
        memcpy(&all, bytes, 8);
        return all;
    }
    if (count >= 4) {
        uint32_t first;
        uint32_t last;
        memcpy(&first, bytes, 4);
        memcpy(&last, bytes + count - 4, 4);
        return first | (uint64_t)last << (count - 4) * 8;
    }
    return bytes[0] | (uint32_t)bytes[count / 2] << count / 2 * 8 |
           (uint32_t)bytes[count - 1] << (count - 1) * 8;
}

INLINE void store_few(void *to, uint64_t all, size_t count)
{
    uint8_t *bytes = to;
    if (__builtin_expect(count >= 8, 1)) {
        memcpy(bytes, &all, 8);
    } else if (count >= 4) {
        const uint32_t first = (uint32_t)all;
        const uint32_t last = (uint32_t)(all >> (count - 4) * 8);
        memcpy(bytes, &first, 4);
        memcpy(bytes + count - 4, &last, 4);
    } else {
        bytes[0] = (uint8_t)all;
        bytes[count / 2] = (uint8_t)(all >> count / 2 * 8);
        bytes[count - 1] = (uint8_t)(all >> (count - 1) * 8);
    }
}

typedef uint64_t two_u64 __attribute__((vector_size(16)));

INLINE sixteen_bytes load_sixteen(const void *from, size_t count)
{
    sixteen_bytes all;
    if (__builtin_expect(count >= 16, 1)) {
        memcpy(&all, from, 16);
        return all;
    }
    const uint64_t high = count > 8 ? load_few((const char *)from + 8, count - 8) : 0;
    return (sixteen_bytes)(two_u64){load_few(from, count), high};
}

INLINE void store_sixteen(void *to, sixteen_bytes all, size_t count)
{
    if (__builtin_expect(count >= 16, 1)) {
        memcpy(to, &all, 16);
        return;
    }
    store_few(to, ((two_u64)all)[0], count);
    if (count > 8)
        store_few((char *)to + 8, ((two_u64)all)[1], count - 8);
}

#endif
