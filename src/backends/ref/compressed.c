/* Matrices of a few bits, with a scale for each block of a row. */
#include "backends/ref/kernels.h"
#include "numerics/blocks.h"

typedef struct compressed {
    int bits;
    size_t block;
    size_t depth;
    frl_array values;
    frl_array scales;
    frl_array zero_points;
} compressed;

/* Writes one row of the matrix to `y`, from element `at` on. */
static void expand_row(const compressed *matrix, size_t row, const frl_array *y, size_t at)
{
    const size_t blocks = (size_t)matrix->scales.dims[1];
    const uint8_t *fields =
        (const uint8_t *)matrix->values.data + row * (size_t)matrix->values.dims[1];
    for (size_t block = 0; block < blocks; block++) {
        const float scale =
            (float)frl_load_float(matrix->scales.data, matrix->scales.type, row * blocks + block);
        const float zero = frl_block_zero_point(matrix->zero_points.data, matrix->zero_points.type,
                                                matrix->bits, blocks, row, block);
        const size_t end = FRL_MIN((block + 1) * matrix->block, matrix->depth);
        for (size_t k = block * matrix->block; k < end; k++) {
            const float value = ((float)frl_field(fields, k, matrix->bits) - zero) * scale;
            if (y->type == FRL_FLOAT32)
                ((float *)y->data)[at + k] = value;
            else
                frl_store_float(y->data, y->type, at + k, value);
        }
    }
}

frl_error *frl_ref_dequantise_blocks(const frl_call *call)
{
    const frl_array y = frl_call_output(call, 0);
    const compressed matrix = {
        .bits = (int)frl_layer_int(call->layer, FRL_ATTR_BITS),
        .block = (size_t)frl_layer_int(call->layer, FRL_ATTR_BLOCK),
        .depth = (size_t)y.dims[1],
        .values = frl_call_input(call, 0),
        .scales = frl_call_input(call, 1),
        .zero_points = frl_call_input(call, 2),
    };
    for (size_t row = 0; row < (size_t)y.dims[0] && !frl_array_is_abandoned(&y); row++)
        expand_row(&matrix, row, &y, row * matrix.depth);
    return NULL;
}
