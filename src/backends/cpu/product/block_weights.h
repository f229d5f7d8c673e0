/* Block-quantised weights in the one packing that serves every product, and gathers too. */
#ifndef FRL_CPU_PRODUCT_BLOCK_WEIGHTS_H
#define FRL_CPU_PRODUCT_BLOCK_WEIGHTS_H

#include "backends/cpu/cpu.h"
#include "backends/cpu/jobs/blocks.h"

/* A matrix [rows, depth] as frl_blocks describes it. Its rows are a product's columns. */
typedef struct frl_cpu_block_matrix {
    size_t bits, rows, depth, block;
    const uint8_t *values;
    const void *scales, *zero_points;
    frl_type scale_type, zero_type;
} frl_cpu_block_matrix;

typedef struct frl_cpu_block_weights {
    frl_cpu_block_layout layout;
    size_t rows, depth, block; /* as in the matrix */
    const char *panels;
    const float *sums; /* of each row, with whatever fills it out */
} frl_cpu_block_weights;

/* Reads the scales and zero points, which take 16 and 8 bits if that changes none of them. */
frl_cpu_block_layout frl_cpu_block_layout_of(const frl_cpu_block_matrix *matrix, size_t lanes);
size_t frl_cpu_packed_block_bytes(const frl_cpu_block_layout *layout, size_t rows);
/* Packs some rows, from the first of a panel on. `memory` is for the whole matrix, and starts as
 * zeros. */
void frl_cpu_pack_blocks(const frl_cpu_kernels *kernels, const frl_cpu_block_layout *layout,
                         const frl_cpu_block_matrix *matrix, frl_cpu_span rows, char *memory);
frl_cpu_block_weights frl_cpu_block_weights_at(const frl_cpu_block_layout *layout,
                                               const frl_cpu_block_matrix *matrix,
                                               const char *memory);
/* One row of the matrix, as `depth` floats. */
void frl_cpu_unpack_block_row(const frl_cpu_block_weights *weights, size_t row, float *y);

/* Whether this float32 constant is stored in blocks that are long enough to be packed. If so, it
 * fills in `blocks`. */
bool frl_cpu_packs_blocks(const frl_tensor *constant, frl_blocks *blocks);
/* Finds or makes the network's packing of such a constant. Layers that share a matrix share it. */
frl_error *frl_cpu_share_block_weights(const frl_cpu_build *build, const frl_tensor *constant,
                                       frl_cpu_block_weights *weights);

#endif
