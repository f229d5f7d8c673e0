/* A convolution or a matrix product, in the terms of kernels/product.cl. */
#ifndef FRL_BACKENDS_OPENCL_LAYERS_PRODUCT_H
#define FRL_BACKENDS_OPENCL_LAYERS_PRODUCT_H

#include "backends/opencl/kernel.h"

typedef enum frl_cl_method {
    FRL_CL_BY_VALUES,
    FRL_CL_BY_WORDS,
    FRL_CL_BY_MATRICES,
} frl_cl_method;

/* What a tiling's speed depends on. The depth counts the method's elements. */
typedef struct frl_cl_product_shape {
    frl_cl_method method;
    int64_t batches, rows, columns, taps, depth;
    int step;
    size_t sum_bytes;
} frl_cl_product_shape;

void frl_cl_shortlist_products(const frl_cl_device *device, const frl_cl_product_shape *shape,
                               frl_cl_shortlist *list);

#endif
