/* Rounding a matrix to fields of 4 or 8 bits, with a scale for each block of a row. */
#ifndef CLI_BLOCKS_H
#define CLI_BLOCKS_H

#include "array.h"

/* The operands of DEQUANTISE_BLOCKS. Eight bits have no zero points. */
typedef struct block_matrix {
    array values, scales, zero_points;
} block_matrix;

/* Adds the squares of the errors to `loss`. `block` is even. Free each part's data also after an
 * error. */
frl_error *round_to_blocks(const array *rows, size_t bits, size_t block, block_matrix *matrix,
                           double *loss);

#endif
