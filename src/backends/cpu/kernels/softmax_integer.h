/* The sums, reciprocals and shares of an 8-bit softmax, with one short series in each lane. These
 * are the steps of numerics/fixed_softmax.h. */
#ifndef FRL_CPU_KERNELS_SOFTMAX_INTEGER_H
#define FRL_CPU_KERNELS_SOFTMAX_INTEGER_H

#include "backends/cpu/vector/common.h"
#include "numerics/fixed_softmax.h"

/* `b` must not be negative. */
INLINE vi32 fraction_product(vi32 a, vi32 b)
{
    return multiply_high(a, b, splat_i32(1 << 30));
}

INLINE vi32 halved_rounding(vi32 value, vi32 shift)
{
    return ((value >> (shift - 1)) + 1) >> 1;
}

static void share_q8(int32_t *exponentials, size_t length, size_t count)
{
    for (size_t at = 0; at < count; at += LANES) {
        int32_t *column = exponentials + at;
        vi32 sum = splat_i32(0);
        for (size_t i = 0; i < length; i++)
            sum += halved_rounding(load_i32(column + i * count, LANES), splat_i32(12));
        /* The sum is exact as a float, which says where its leading bit is. */
        const vi32 top = ((vi32)to_f32(sum) >> 23) - 127;
        const vi32 half = sum << (30 - top);
        vi32 estimate = fraction_product(splat_i32(FRL_NEWTON_SLOPE), half) + FRL_NEWTON_START;
        for (int step = 0; step < 3; step++)
            estimate +=
                4 * fraction_product((1 << 29) - fraction_product(half, estimate), estimate);
        const vi32 reciprocal =
            min_i32(estimate, splat_i32(1 << 30)) + min_i32(estimate, splat_i32((1 << 30) - 1));
        for (size_t i = 0; i < length; i++) {
            const vi32 share = fraction_product(load_i32(column + i * count, LANES), reciprocal);
            store_i32(column + i * count, halved_rounding(share, top - 19 + 31 - 8), LANES);
        }
    }
}

static void fill_softmax_integer(frl_cpu_kernels *kernels)
{
    kernels->share_q8 = share_q8;
}

#endif
