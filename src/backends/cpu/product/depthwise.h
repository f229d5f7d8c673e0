/* Depthwise convolution with one output for each channel, or in groups of two or four floats. */
#ifndef FRL_CPU_PRODUCT_DEPTHWISE_H
#define FRL_CPU_PRODUCT_DEPTHWISE_H

#include "weights.h"

enum {
    /* Floats hold every whole number up to this. */
    FRL_CPU_EXACT_IN_FLOAT = 1 << 24
};

typedef struct frl_cpu_filter_form {
    bool in_bytes;
    bool must_keep_sums; /* as a sum in floats that started from the bias would not be exact */
    bool has_infinity;
} frl_cpu_filter_form;

/* Whether the convolution is one that the depthwise kernels take. */
bool frl_cpu_is_depthwise(const frl_layer *layer);

size_t frl_cpu_filter_bytes(const frl_cpu_kernels *kernels, size_t taps, size_t channels);
/* The matrix has a dense column for each channel, and a segment for each line of the window.
 * `filter` starts as zeros. */
frl_cpu_filter_form frl_cpu_pack_filter(const frl_cpu_kernels *kernels,
                                        const frl_cpu_matrix *matrix, frl_cpu_source source,
                                        const frl_cpu_columns *columns, size_t channels,
                                        float *filter);

#endif
