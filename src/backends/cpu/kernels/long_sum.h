/* A compensated sum, whose error does not grow with the number of its terms. */
#ifndef FRL_CPU_KERNELS_LONG_SUM_H
#define FRL_CPU_KERNELS_LONG_SUM_H

#include "backends/cpu/vector/functions.h"

typedef struct long_sum {
    vf32 total;
    vf32 lost; /* to rounding; NaN once the total is not finite */
} long_sum;

/* Knuth's two-sum. */
INLINE void add_to_long_sum(long_sum *sum, vf32 term)
{
    const vf32 total = sum->total + term;
    const vf32 taken = total - sum->total;
    sum->lost += (sum->total - (total - taken)) + (term - taken);
    sum->total = total;
}

INLINE vf32 long_sum_value(long_sum sum)
{
    return select_f32(sum.lost * 0 == 0, sum.total + sum.lost, sum.total);
}

#endif
