/* The part of neon.h that is for AArch64. */
#ifndef FRL_CPU_VECTOR_NEON64_H
#define FRL_CPU_VECTOR_NEON64_H

#define HAS_LOOK_UP 1
#define ROUNDS_FLOATS 1
#define TILE_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) >= 3 ? 6 : 8)

INLINE vf32 load_f16(const void *from)
{
    return (vf32)vcvt_f32_f16((float16x4_t)vld1_u16(from));
}

INLINE void store_f16(void *to, vf32 value)
{
    vst1_u16(to, (uint16x4_t)vcvt_f16_f32((float32x4_t)value));
}

INLINE void store_u8(void *to, vi32 value, size_t count)
{
    const uint8x16_t bytes = vqtbl1q_u8((uint8x16_t)value, (uint8x16_t)vdupq_n_u32(0x0c080400));
    store_few(to, vgetq_lane_u32((uint32x4_t)bytes, 0), count);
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

INLINE vf32 round_to_even(vf32 value)
{
    return (vf32)vrndnq_f32((float32x4_t)value);
}

INLINE vf32 round_down(vf32 value)
{
    return (vf32)vrndmq_f32((float32x4_t)value);
}

INLINE vf32 square_root(vf32 value)
{
    return (vf32)vsqrtq_f32((float32x4_t)value);
}

INLINE vi32 round_to_i32(vf32 value)
{
    return (vi32)vcvtnq_s32_f32((float32x4_t)value);
}

INLINE sixteen_bytes pick_bytes(sixteen_bytes from, sixteen_bytes index)
{
    return (sixteen_bytes)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)index);
}

#if DOT_DEPTH == 4
INLINE vi32 dot(vi32 sum, vi32 inputs, vi32 weights)
{
    return (vi32)vdotq_s32((int32x4_t)sum, (int8x16_t)inputs, (int8x16_t)weights);
}

/* Byte `place` of each lane takes a byte from memory. Those before it stay. */
INLINE vi32 insert_bytes(vi32 into, size_t place, const void *from, size_t count)
{
    typedef uint32_t any_word __attribute__((aligned(1), may_alias));
    uint8x16_t bytes;
    if (__builtin_constant_p(count) && count == LANES) /* GCC would load it into a cleared copy */
        __asm__("ldr %s0, %1" : "=w"(bytes) : "m"(*(const any_word *)from));
    else
        bytes = (uint8x16_t)vdupq_n_u32((uint32_t)load_few(from, count));
    const vu32 index = ((vu32){0, 1, 2, 3} << 8 * place) | ~(255U << 8 * place);
    return (vi32)(place ? vqtbx1q_u8((uint8x16_t)into, bytes, (uint8x16_t)index)
                        : vqtbl1q_u8(bytes, (uint8x16_t)index));
}
#endif

/* These two are single instructions in assembly, so that their order is the code's and only the
 * registers are the compiler's choice. */
INLINE vi32 load_in_order(const char *base, size_t offset, size_t bytes)
{
    vi32 value;
#define LOAD(size) \
    __asm__ volatile("ldr %" size "0, [%1, %2]" : "=w"(value) : "r"(base), "r"(offset))
    if (bytes == 16)
        LOAD("q");
    else if (bytes == 8)
        LOAD("d");
    else if (bytes == 4)
        LOAD("s");
    else
        LOAD("h");
#undef LOAD
    return value;
}

/* A 16-bit lane can only be one of the first sixteen registers'. */
#define AT_LANE(number, instruction, registers) \
    if (lane == (number))                       \
    __asm__ volatile(instruction "[" #number "]" : "+w"(sum) : "w"(weights), registers(inputs))
#define AT_WORDS(instruction)     \
    AT_LANE(0, instruction, "w"); \
    AT_LANE(1, instruction, "w"); \
    AT_LANE(2, instruction, "w"); \
    AT_LANE(3, instruction, "w")
#define AT_HALVES(even, odd) \
    AT_LANE(0, even, "x");   \
    AT_LANE(1, odd, "x");    \
    AT_LANE(2, even, "x");   \
    AT_LANE(3, odd, "x");    \
    AT_LANE(4, even, "x");   \
    AT_LANE(5, odd, "x");    \
    AT_LANE(6, even, "x");   \
    AT_LANE(7, odd, "x")

INLINE vi32 multiply_by_lane(bool integer, vi32 sum, vi32 weights, vi32 inputs, size_t lane)
{
    if (integer) {
#if INTEGER_PRODUCT == BY_INT16
        AT_HALVES("smlal %0.4s, %1.4h, %2.h", "smlal2 %0.4s, %1.8h, %2.h");
#else
        AT_WORDS("sdot %0.4s, %1.16b, %2.4b");
#endif
    } else {
#if FLOAT_PRODUCT == BY_HALF
        AT_HALVES("fmla %0.8h, %1.8h, %2.h", "fmla %0.8h, %1.8h, %2.h");
#else
        AT_WORDS("fmla %0.4s, %1.4s, %2.s");
#endif
    }
    return sum;
}

#endif
