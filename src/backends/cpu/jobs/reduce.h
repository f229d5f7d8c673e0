/* What the kernels of reductions are given. kernels.h has the rules for all kernels. */
#ifndef FRL_CPU_JOBS_REDUCE_H
#define FRL_CPU_JOBS_REDUCE_H

#include "product.h"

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

/* Those of floats come first. */
typedef enum frl_cpu_fold {
    FRL_CPU_MAX_F32,
    FRL_CPU_SUM_F32, /* over `divisor` */
    FRL_CPU_MAX_Q8,  /* of byte ^ flip, which `range` bounds too */
    FRL_CPU_MEAN_Q8, /* (the sum of byte ^ flip, plus `offset`) / `divisor`, ties away from zero */
    FRL_CPU_MAX_I16,
    FRL_CPU_MEAN_I16, /* as of bytes, with no flip */
    FRL_CPU_FOLDS
} frl_cpu_fold;

/* A run of output pixels, whose windows are alike and `pixel_step` apart. */
typedef struct frl_cpu_pooling {
    const void *x;
    void *y;
    size_t pixels, channels, pixel_step, y_stride;
    size_t height, width, line_stride, tap_stride;
    float least, most;
    int32_t flip, offset;
    size_t divisor;
    frl_cpu_range range;
} frl_cpu_pooling;

/* `count` series of `length` values: rows, or for a kernel that goes across, columns. */
typedef struct frl_cpu_softmax {
    const void *x;
    void *y;
    size_t count, length, x_stride, y_stride;
    float beta;
    bool logarithmic;
} frl_cpu_softmax;

/* Likewise, to find the place of the largest once `flip` is XORed into each value's bits. */
typedef struct frl_cpu_ranking {
    const void *x;
    void *y; /* int64 if `is_wide`, or else int32 */
    size_t count, length, stride;
    int32_t flip;
    bool last_wins, is_wide;
} frl_cpu_ranking;

/* A scale or a bias, for rows that are `stride` apart. One that `repeats` has one value a row. */
typedef struct frl_cpu_weighting {
    const char *values;
    size_t stride;
    bool repeats;
} frl_cpu_weighting;

enum {
    FRL_CPU_NORMALISED_COLUMNS = 256
};

/* Series as for a softmax; across, at most FRL_CPU_NORMALISED_COLUMNS. `y` may be `x`. */
typedef struct frl_cpu_normalising {
    const char *x;
    char *y;
    size_t count, length, x_stride, y_stride;
    frl_cpu_weighting scale, bias;
    frl_function function;
    float epsilon;
    bool divides; /* by the spread, which is slower than multiplying by its reciprocal */
} frl_cpu_normalising;

#endif
