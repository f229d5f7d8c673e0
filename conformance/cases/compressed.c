/* Matrices of a few bits, and the layers that read them. */
#include "cases.h"
#include "numerics/blocks.h"

typedef frl_tensor *adder(maker *m, operand *x);

static frl_tensor *add_fields(maker *m, adder *add, int64_t rows, int64_t count, int bits)
{
    operand bytes = {FRL_UINT8, 2, {rows, (int64_t)frl_field_bytes((size_t)count, bits)}};
    set_range(&bytes, 0, UINT8_MAX);
    return add(m, &bytes);
}

static frl_layer *begin_blocks(maker *m, adder *add, int64_t rows, int64_t depth)
{
    static const int64_t lengths[] = {32, 16, 64, 5, 128, 0};
    const int bits = 2 << pick_turn(m, 3);
    const int64_t length = PICK_FROM(m, lengths);
    const int64_t block = length ? length : depth;
    const int64_t blocks = (depth + block - 1) / block;
    operand scales = {m->type, 2, {rows, blocks}};
    operand zero_points = scales;
    set_range(&scales, -1.0 / (1 << bits), 1.0 / (1 << bits));
    set_range(&zero_points, 0, (1 << bits) - 1);

    frl_tensor *operands[3] = {add_fields(m, add, rows, blocks * block, bits)};
    operands[1] = add(m, &scales);
    const int64_t form = pick(m, 0, 2);
    if (form)
        operands[2] = form == 1 ? add_fields(m, add, rows, blocks, bits) : add(m, &zero_points);
    frl_layer *layer =
        frl_layer_begin(m->graph, FRL_OP_DEQUANTISE_BLOCKS, COUNT_OF(operands), operands);
    frl_layer_set_int(layer, FRL_ATTR_BITS, bits);
    frl_layer_set_int(layer, FRL_ATTR_BLOCK, block);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, depth);
    return layer;
}

void make_dequantise_blocks(maker *m)
{
    const int64_t rows = pick(m, 1, 9);
    finish(m, begin_blocks(m, add_input, rows, pick_size(m, 300)));
}

void make_repack(maker *m)
{
    const int bits = 2 << pick_turn(m, 3);
    int64_t shape[2] = {pick_size(m, 150)};
    shape[1] = pick_size(m, 150);
    operand bytes = {m->type, 1, {(int64_t)frl_field_bytes((size_t)(shape[0] * shape[1]), bits)}};
    frl_layer *layer = begin_on(m, FRL_OP_REPACK, &bytes);
    const bool transposes = one_in(m, 2);
    frl_layer_set_int(layer, FRL_ATTR_BITS, bits);
    frl_layer_set_ints(layer, FRL_ATTR_SHAPE, COUNT_OF(shape), shape);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_A, transposes);
    if (!one_in(m, 3))
        frl_layer_set_int(layer, FRL_ATTR_COUNT, shape[!transposes] + pick(m, 0, 9));
    finish(m, layer);
}

/* A gather from a compressed matrix, a product with it, or both, as a tied embedding has. */
void make_compressed_chain(maker *m)
{
    const int64_t rows = pick_size(m, 70);
    const int64_t depth = pick_size(m, 300);
    frl_tensor *matrix = frl_layer_end(begin_blocks(m, add_constant, rows, depth));
    const int64_t uses = pick(m, 1, 3);
    operand x = {m->type, 2, {pick_size(m, 20), depth}};
    operand indices = index_operand(m, -rows, rows - 1);
    indices.dims[indices.rank++] = x.dims[0];
    if (uses & 1) {
        frl_tensor *operands[] = {matrix, add_input(m, &indices)};
        frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_GATHER, COUNT_OF(operands), operands);
        frl_layer_set_int(layer, FRL_ATTR_AXIS, 0);
        finish(m, layer);
    }
    if (uses & 2) {
        frl_tensor *operands[] = {add_input(m, &x), matrix};
        frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_MATMUL, COUNT_OF(operands), operands);
        frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, 1);
        finish(m, layer);
    }
}
