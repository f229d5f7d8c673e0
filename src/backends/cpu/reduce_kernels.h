/* What the kernels of reductions are given. kernels.h has the rules for all kernels. */
#ifndef FRL_CPU_REDUCE_KERNELS_H
#define FRL_CPU_REDUCE_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* A least value is the largest once its bits are flipped. Totals of integers are int32. */
typedef enum frl_cpu_reducer {
    FRL_CPU_LARGEST_F32,
    FRL_CPU_TOTAL_F32,
    FRL_CPU_LARGEST_Q8,
    FRL_CPU_TOTAL_Q8,
    FRL_CPU_LARGEST_I16,
    FRL_CPU_TOTAL_I16,
    FRL_CPU_REDUCERS
} frl_cpu_reducer;

/* `count` results side by side, each of `length` values in each of some lines. Along, a result's
 * values lie side by side and the next result's are `stride` on. Across, it is the other way round.
 */
typedef struct frl_cpu_reduction {
    const char *x;
    char *y;
    size_t count, length, stride;
    const size_t *lines; /* where each starts */
    size_t line_count;
    /* XORed into each word of floats or bytes, or into each int16, and back out of a largest. Bytes
     * are then unsigned. */
    int32_t flip;
    int32_t offset; /* added to a total of integers */
    size_t divisor; /* of any other total */
} frl_cpu_reduction;

typedef void frl_cpu_reduce_fn(const frl_cpu_reduction *job);

#endif
