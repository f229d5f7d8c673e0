/* What the kernels are given that make each output from a list of inputs: for resizing, pooling and
 * sampling. The rules of kernels.h apply. */
#ifndef FRL_CPU_JOBS_MIXING_H
#define FRL_CPU_JOBS_MIXING_H

#include "product.h"

typedef enum frl_cpu_mix {
    FRL_CPU_MIX_SUM,  /* of each term times its weight */
    FRL_CPU_MIX_MAX,  /* which keeps a NaN */
    FRL_CPU_MIX_COPY, /* the bits of the only term; for lanes alone */
    FRL_CPU_MIXES
} frl_cpu_mix;

typedef struct frl_cpu_term {
    size_t offset;
    float weight;
    int32_t place; /* what `place_largest` gives if this term wins */
} frl_cpu_term;

/* Row r of the result mixes the rows of floats at x + r * x_stride + each term's offset. Its terms
 * are those from starts[r] up to starts[r + 1], which may be none; or if there are no `starts`, the
 * first `count`. */
typedef struct frl_cpu_row_mixing {
    const char *x;
    char *y;
    size_t rows, columns, x_stride, y_stride;
    const frl_cpu_term *terms;
    const uint32_t *starts;
    size_t count;
} frl_cpu_row_mixing;

/* Each column of the result mixes `taps` floats of its own row of the input. The lists go by vector
 * of columns and then by tap, and the last two have an entry for every lane. A sum leaves out any
 * tap whose weight is 0. */
typedef struct frl_cpu_lane_mixing {
    const char *x;
    char *y;
    size_t rows, columns, x_stride, y_stride;
    size_t taps;
    size_t window; /* 1 or 2 if so many vectors from each base can be read and hold its indices */
    const int32_t *bases; /* in floats, like the indices that count from them */
    const int32_t *indices;
    const float *weights;
    /* For a sum, whether each vector of indices is 0, 1, 2 and so on, wherever it has a weight. */
    const bool *in_order;
} frl_cpu_lane_mixing;

typedef struct frl_cpu_mixers {
    void (*rows[FRL_CPU_MIX_COPY])(const frl_cpu_row_mixing *job);
    void (*lanes[FRL_CPU_MIXES])(const frl_cpu_lane_mixing *job);
    /* Gives int64: the place of the first of the largest terms, or of the first NaN. Every row has
     * a term. */
    void (*place_largest)(const frl_cpu_row_mixing *job);
} frl_cpu_mixers;

/* The two inputs that an output lies between, and the second's share: in 1024ths for blend_fixed.
 */
typedef struct frl_cpu_tap {
    size_t first, second;
    float share;
    uint32_t run; /* how many taps from this one on have the same inputs */
} frl_cpu_tap;

/* One line of a bilinear resize. */
typedef struct frl_cpu_blend {
    const void *x;
    void *y;
    size_t pixels, channels, y_stride;
    frl_cpu_tap down;
    const frl_cpu_tap *across;
    int32_t flip;
} frl_cpu_blend;

#endif
