/* What ptx.cl gives NVIDIA's driver, for all the others. BYTE_DOT names the device's extension for
 * integer dot products, as frl_cl_dot does. */
#define DOT_KHR 1
#define DOT_ARM 2

#if HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#if BYTE_DOT == DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

static float from_half(ushort bits)
{
    return vload_half(0, (const half *)&bits);
}

static ushort to_half(float value)
{
    ushort bits;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}

#define rounded_product(a, b) ((a) * (b))
#define quick_exp2 exp2
#define nearest_int convert_int_sat_rte
#define multiply_add mad

static int4 bytes_of(int word, bool is_signed)
{
    return is_signed ? convert_int4(as_char4(word)) : convert_int4(as_uchar4(word));
}

static int dot_bytes(int a, bool a_signed, int b, bool b_signed, int sum)
{
#if BYTE_DOT == DOT_KHR
    if (a_signed)
        return sum + (b_signed ? dot_4x8packed_ss_int(a, b) : dot_4x8packed_su_int(a, b));
    return sum + (b_signed ? dot_4x8packed_us_int(a, b) : (int)dot_4x8packed_uu_uint(a, b));
#elif BYTE_DOT == DOT_ARM
    if (!a_signed && !b_signed)
        return sum + (int)arm_dot(as_uchar4(a), as_uchar4(b));
    if (a_signed && b_signed)
        return sum + arm_dot(as_char4(a), as_char4(b));
    /* It has no mixed form, but an unsigned byte is 128 more than itself with the top bit turned. */
    const char4 other = as_char4(a_signed ? a : b);
    return sum + arm_dot(as_char4((a_signed ? b : a) ^ (int)0x80808080), other) -
           arm_dot((char4)-128, other);
#else
    const int4 products = bytes_of(a, a_signed) * bytes_of(b, b_signed);
    return sum + products.x + products.y + products.z + products.w;
#endif
}

/* No work-items are known to run in step. */
#define WARP 1
#define shuffle_xor(value, span) (value)

/* ---- For megakernel.cl, on a device whose caches are coherent ---- */

#define opaque(value) (value)
#define prefetch_share(start, bytes, part, parts)

static void await_count(volatile global uint *count, uint least)
{
    while (atomic_or(count, 0) < least)
        continue;
    mem_fence(CLK_GLOBAL_MEM_FENCE);
}

static uint draw_in_order(volatile global uint *count)
{
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    return atomic_inc(count);
}

#define raise_count draw_in_order
