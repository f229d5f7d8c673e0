/* Matrices of a few bits, with a scale for each block of a row. */
#include <string.h>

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

/* ---- Repacking ---- */

enum {
    /* Of a tile, so that a transposition uses each cache line whole. */
    TILE_ROWS = 128,
    TILE_BYTES = 64,
};

/* Steps are in fields of the input. */
typedef struct repacking {
    const uint8_t *x;
    uint8_t *y;
    size_t rows, length, row_step, field_step;
    size_t row_bytes;
    unsigned sign; /* the top bit of a field, if they are signed */
} repacking;

static void unpack_row(const repacking *job, size_t row, int bits)
{
    for (size_t k = 0; k < job->length; k++) {
        const unsigned field =
            (unsigned)frl_field(job->x, row * job->row_step + k * job->field_step, bits);
        job->y[row * job->row_bytes + k] = (uint8_t)((field ^ job->sign) - job->sign);
    }
}

static inline __attribute__((always_inline)) void pack_bytes(repacking job, size_t row,
                                                             size_t first, size_t end, int bits)
{
    const size_t per_byte = (size_t)(8 / bits);
    for (size_t at = first; at < end; at++) {
        unsigned byte = 0;
#pragma GCC unroll 4
        for (size_t i = 0; i < per_byte; i++) {
            const size_t k = at * per_byte + i;
            if (k < job.length)
                byte |= ((unsigned)frl_field(job.x, row * job.row_step + k * job.field_step, bits) ^
                         job.sign)
                        << i * (size_t)bits;
        }
        job.y[row * job.row_bytes + at] = (uint8_t)byte;
    }
}

/* Returns how many bytes of each row are the input's own, but for their signs. */
static size_t copy_rows(repacking job, size_t first_row, size_t end_row, int bits)
{
    const size_t per_byte = (size_t)(8 / bits);
    const size_t bytes =
        job.field_step == 1 && job.row_step % per_byte == 0 ? job.length / per_byte : 0;
    const uint64_t signs = UINT64_MAX / ((1U << bits) - 1) * job.sign;
    for (size_t row = first_row; row < end_row; row++) {
        for (size_t at = 0; at + sizeof signs <= bytes; at += sizeof signs) {
            uint64_t word = 0;
            memcpy(&word, job.x + row * (job.row_step / per_byte) + at, sizeof word);
            word ^= signs;
            memcpy(job.y + row * job.row_bytes + at, &word, sizeof word);
        }
    }
    return bytes - bytes % sizeof signs;
}

static void pack_rows(const repacking *job, size_t first_row, size_t end_row, int bits)
{
    for (size_t at = copy_rows(*job, first_row, end_row, bits); at < job->row_bytes;
         at += TILE_BYTES) {
        const size_t end = FRL_MIN(at + TILE_BYTES, job->row_bytes);
        for (size_t row = first_row; row < end_row; row++) {
            if (bits == 2)
                pack_bytes(*job, row, at, end, 2);
            else if (bits == 4)
                pack_bytes(*job, row, at, end, 4);
            else
                pack_bytes(*job, row, at, end, 8);
        }
    }
}

frl_error *frl_ref_repack(const frl_call *call)
{
    const frl_array x = frl_call_input(call, 0);
    const frl_array y = frl_call_output(call, 0);
    const int64_t *shape = frl_layer_ints(call->layer, FRL_ATTR_SHAPE, NULL);
    const int bits = (int)frl_layer_int(call->layer, FRL_ATTR_BITS);
    const bool transposes = frl_layer_int(call->layer, FRL_ATTR_TRANSPOSE_A);
    const bool unpacks = !frl_layer_int(call->layer, FRL_ATTR_COUNT);
    const repacking job = {
        .x = (const uint8_t *)x.data,
        .y = (uint8_t *)y.data,
        .rows = (size_t)y.dims[0],
        .length = (size_t)shape[!transposes],
        .row_step = transposes ? 1 : (size_t)shape[1],
        .field_step = transposes ? (size_t)shape[1] : 1,
        .row_bytes = (size_t)y.dims[1],
        .sign = x.type == FRL_INT8 ? 1U << (bits - 1) : 0,
    };
    for (size_t row = 0; row < job.rows && !frl_array_is_abandoned(&y);
         row += unpacks ? 1 : TILE_ROWS) {
        if (unpacks)
            unpack_row(&job, row, bits);
        else
            pack_rows(&job, row, FRL_MIN(row + TILE_ROWS, job.rows), bits);
    }
    return NULL;
}
