/* A convolution or a matrix product, in the terms of kernels/product.cl and kernels/staged.cl. */
#ifndef FRL_BACKENDS_OPENCL_LAYERS_PRODUCT_H
#define FRL_BACKENDS_OPENCL_LAYERS_PRODUCT_H

#include "backends/opencl/kernel.h"

enum {
    FRL_CL_WARPGROUP = 128 /* work-items. A tiling with so many across is one of staged.cl */
};

typedef enum frl_cl_form {
    FRL_CL_PLAIN,
    FRL_CL_WINDOWED,
    FRL_CL_TRANSPOSED,
} frl_cl_form;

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

/* Strides count the method's elements too. */
typedef struct frl_cl_product {
    frl_cl_product_shape shape;
    frl_cl_form form;
    const int64_t *taps; /* of a convolution */
    frl_cl_pattern x_batches, w_batches;
    int64_t x_row, x_depth;
    size_t load_bytes; /* of X that can be loaded at once, along the depth */
    frl_cl_packing w;  /* as it lies; and as it is packed, if it is constant */
    int64_t w_batch, y_batch, y_row;
} frl_cl_product;

/* ---- tilings.c ---- */

void frl_cl_shortlist_products(const frl_cl_device *device, const frl_cl_product_shape *shape,
                               bool as_steps, frl_cl_shortlist *list);

/* ---- staged.c: these take a product whose method is BY_VALUES ---- */

/* Adds nothing if the device or the layer rules that kernel out. */
void frl_cl_shortlist_staged(const frl_cl_builder *builder, const frl_cl_product *problem,
                             frl_cl_shortlist *list);
/* The same for a step of a megakernel. */
void frl_cl_shortlist_staged_steps(const frl_cl_builder *builder, const frl_cl_product *problem,
                                   frl_cl_shortlist *list);
void frl_cl_describe_staged(frl_cl_builder *builder, const frl_cl_product *problem,
                            frl_cl_tiling tiling);

#endif
