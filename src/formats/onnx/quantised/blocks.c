/* Weights of a few bits, with a scale for each block of them. */
#include "numerics/blocks.h"
#include "formats/algebra.h"
#include "formats/onnx/narrow.h"
#include "formats/onnx/operators.h"
#include "formats/onnx/quantised/encoding.h"
#include "graph/compressed.h"
#include "graph/constant.h"

/* A row for each value of a byte, with its fields of `bits` bits, low bits first. */
static frl_tensor *fields_of_bytes(frl_graph *graph, int64_t bits)
{
    static const uint8_t shifts[][4] = {[2] = {0, 2, 4, 6}, [4] = {0, 4}, [8] = {0}};
    frl_tensor *by = frl_graph_add_constant(graph, FRL_UINT8, FRL_INTS(8 / bits), shifts[bits]);
    frl_tensor *bytes = unsqueeze(frl_make_cast(iota(LIST(graph, 256)), FRL_UINT8), 1);
    return frl_make_binary_by(FRL_FN_AND, frl_make_binary(FRL_FN_SHIFT_RIGHT, bytes, by),
                              (1 << bits) - 1);
}

/* The first `count` values in each of `rows` rows of bytes, by a table like that. */
static frl_tensor *unpack(frl_tensor *bytes, frl_tensor *table, int64_t rows, int64_t count)
{
    /* Computed now, the table leaves the weights a recipe short enough to wait for their packing.
     */
    frl_constant_values(table);
    frl_tensor *values = frl_make_gather(table, flat(bytes), 0);
    return frl_make_slice(frl_make_reshape(values, FRL_INTS(rows, -1)), 1, 0, count);
}

static frl_tensor *as_rows(frl_tensor *x, int64_t rows)
{
    return frl_make_reshape(x, FRL_INTS(rows, -1));
}

frl_tensor *frl_onnx_matmul_n_bits(onnx_node *node)
{
    enum {
        INT8_ACCURACY = 4
    };
    frl_tensor **inputs = node->inputs;
    int64_t depth = frl_onnx_size(node, "K", 0, 1);
    int64_t columns = frl_onnx_size(node, "N", 0, 1);
    int64_t block = frl_onnx_size(node, "block_size", 0, 1);
    int64_t bits = frl_onnx_int(node, "bits", 4);
    bool int8_input = frl_onnx_int(node, "accuracy_level", 0) == INT8_ACCURACY;
    if ((bits != 2 && bits != 4 && bits != 8) || inputs[4])
        return frl_onnx_refuse(node, "only 2, 4 and 8 bits are implemented, without group indices");
    if (frl_onnx_int(node, "weight_prepacked", 0))
        return frl_onnx_refuse(node, "weights that are prepacked for CUDA are not implemented");

    frl_compressed matrix = {as_rows(inputs[1], columns),
                             as_rows(inputs[2], columns),
                             as_rows(inputs[3], columns),
                             bits,
                             block,
                             depth,
                             int8_input};
    frl_tensor *weights = frl_make_compressed(&matrix, type_of(inputs[0]));
    return frl_make_dense(inputs[0], weights, inputs[5]);
}

/* Whether the first input is of two or four bits in the file. */
static bool is_narrow(const onnx_node *node)
{
    return frl_onnx_note(node->scope, node->inputs[0]).narrow;
}

int frl_onnx_stored_rank(frl_tensor *x)
{
    frl_fields fields;
    return frl_is_fields(x, &fields) ? 2 : is_constant(x) ? x->rank : FRL_OPEN;
}

/* Signed fields rise by the default zero point, so only unsigned ones need theirs spelled out. */
static frl_tensor *absent_zero_points(const frl_fields *values, int64_t rows, int64_t blocks)
{
    frl_graph *graph = values->bytes->graph;
    const int64_t bytes = (int64_t)frl_field_bytes((size_t)blocks, (int)values->bits);
    return values->bytes->type == FRL_UINT8 ? filled(FRL_UINT8, 0, LIST(graph, rows, bytes)) : NULL;
}

frl_tensor *frl_onnx_dequantise_blocks(frl_tensor *x, onnx_encoding encoding, frl_type type)
{
    frl_fields values;
    frl_fields zeros;
    frl_tensor *scales = encoding.scale;
    if (!encoding.block || encoding.axis < 0 || encoding.axis > 1 || !frl_is_fields(x, &values) ||
        !is_constant(scales) || scales->rank != 2 || !frl_tensor_count(scales) ||
        !frl_type_is_float(scales->type) || !frl_type_is_float(type))
        return NULL;
    if (encoding.zero && (!frl_is_fields(encoding.zero, &zeros) || zeros.bits != values.bits ||
                          encoding.zero->type != x->type))
        return NULL;
    /* Blocks run along a compressed matrix's rows. */
    const bool transposes = encoding.axis == 0;
    frl_compressed matrix = {.bits = values.bits,
                             .depth = transposes ? values.rows : values.columns};
    matrix.block = FRL_MIN(encoding.block, matrix.depth);
    matrix.values = frl_make_repacked(&values, transposes, matrix.block);
    matrix.scales = transposes ? frl_make_transpose(scales, FRL_INTS(1, 0)) : scales;
    matrix.zero_points = encoding.zero ? frl_make_repacked(&zeros, transposes, 1)
                                       : absent_zero_points(&values, scales->dims[transposes],
                                                            scales->dims[!transposes]);
    frl_tensor *y = frl_make_compressed(&matrix, type);
    return transposes ? frl_make_transpose(y, FRL_INTS(1, 0)) : y;
}

/* The sixteen values of the FP4 type, and the quantiles of the NF4 type. */
static const float four_bit_values[][16] = {
    {0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 0.5F, 1.F / 6, 0.25F, -0.F, -1.F / 192, -2.F / 3, -1,
     -1.F / 3, -0.5F, -1.F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
     0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

/* Likewise. Here the high half of a byte comes first, and a block may span rows. */
frl_tensor *frl_onnx_matmul_bnb4(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    int64_t depth = frl_onnx_size(node, "K", 0, 1);
    int64_t columns = frl_onnx_size(node, "N", 0, 1);
    int64_t block = frl_onnx_size(node, "block_size", 0, 1);
    int64_t kind = frl_onnx_size(node, "quant_type", -1, 0);
    if (kind > 1 || frl_onnx_int(node, "training_mode", 0))
        return frl_onnx_refuse(node, "only FP4 and NF4 are implemented, and no training mode");

    frl_tensor *codes = frl_make_reversed(fields_of_bytes(node->graph, 4), 1);
    frl_tensor *values =
        frl_graph_add_constant(node->graph, FRL_FLOAT32, FRL_INTS(16), four_bit_values[kind == 1]);
    frl_tensor *weights = flat(unpack(inputs[1], frl_make_gather(values, codes, 0), 1, TO_THE_END));
    weights = frl_make_fit(weights, 0, scaled(dimension(inputs[2], 0), (double)block), 0);
    weights = product(frl_make_reshape(cast_like(weights, inputs[0]), FRL_INTS(-1, block)),
                      unsqueeze(inputs[2], 1));
    weights = frl_make_slice(flat(weights), 0, 0, depth * columns);
    return frl_make_matmul(inputs[0], frl_make_reshape(weights, FRL_INTS(columns, depth)),
                           frl_onnx_int(node, "transB", 1));
}

/* Unpacks along the last axis, and keeps `count` values of each row. */
static frl_tensor *unpack_rows(frl_tensor *bytes, int64_t bits, frl_tensor *count)
{
    frl_tensor *values = unpack(bytes, fields_of_bytes(graph_of(bytes), bits), 1, TO_THE_END);
    values = reshape_to(
        values, JOIN(dimensions(bytes, 0, -1), scaled(dimension(bytes, -1), 8. / (double)bits)));
    return frl_make_cut(values, -1, NULL, count);
}

/* A tied embedding is a Reshape of the last product's weights. This gives that as a constant. */
static frl_tensor *as_constant(frl_tensor *x)
{
    const frl_layer *reshape = x->producer;
    size_t rank = 0;
    const int64_t *sizes = reshape && reshape->op == FRL_OP_RESHAPE
                               ? frl_layer_ints(reshape, FRL_ATTR_SHAPE, &rank)
                               : NULL;
    if (rank != 2 || !frl_input(reshape, 0)->is_constant)
        return x;
    const frl_tensor *stored = frl_input(reshape, 0);
    const int64_t count = (int64_t)frl_tensor_count(stored);
    const bool copies_rows =
        !sizes[0] && stored->rank && frl_layer_int(reshape, FRL_ATTR_COPY_ZEROS);
    int64_t rows = copies_rows ? stored->dims[0] : sizes[0];
    if (rows == -1 && sizes[1] > 0)
        rows = count / sizes[1];
    if (rows < 1 || count % rows || (sizes[1] != -1 && sizes[1] != count / rows))
        return x;
    frl_tensor *matrix = frl_tensor_new(x->graph, stored->type);
    frl_tensor_set_shape(matrix, FRL_INTS(rows, count / rows));
    if (matrix)
        frl_constant_share(matrix, stored);
    return matrix;
}

/* Bytes of fields, whose parts are laid out as MatMulNBits has them. */
static frl_tensor *compressed_table(frl_tensor *table, int64_t bits, onnx_encoding encoding)
{
    const int64_t rows = table->dims[0];
    const frl_fields fields = {table, bits, rows, table->dims[1] * (8 / bits)};
    frl_compressed matrix = {
        .bits = bits, .block = FRL_MIN(encoding.block, fields.columns), .depth = fields.columns};
    matrix.values = frl_make_repacked(&fields, false, matrix.block);
    matrix.scales = as_rows(encoding.scale, rows);
    matrix.zero_points = as_rows(encoding.zero, rows);
    return frl_make_compressed(&matrix, encoding.scale->type);
}

/* Only the rows that are asked for are expanded. */
frl_tensor *frl_onnx_gather_blocks(onnx_node *node)
{
    frl_tensor *table = as_constant(node->inputs[0]);
    const int rank = frl_onnx_stored_rank(table);
    frl_tensor *indices = node->inputs[1];
    frl_tensor *zeros = node->inputs[3];
    int64_t bits = frl_onnx_int(node, "bits", 4);
    int64_t along = frl_onnx_axis(node, "gather_axis", 0);
    onnx_encoding encoding = {type_of(table), node->inputs[2], zeros,
                              frl_onnx_axis(node, "quantize_axis", 1),
                              frl_onnx_size(node, "block_size", 128, 1)};
    if (rank == FRL_OPEN || (bits != 2 && bits != 4 && bits != 8))
        return frl_onnx_refuse(node, "only constants of 2, 4 and 8 bits are implemented");
    along -= along >= 0 ? rank : 0;
    encoding.axis -= encoding.axis >= 0 ? rank : 0;
    if (!is_narrow(node) && (encoding.axis != -1 || along == -1))
        return frl_onnx_refuse(node,
                               "packed bytes are implemented only in blocks along their rows");
    if (rank == 2 && along == -2 && encoding.axis == -1) {
        frl_tensor *matrix = NULL;
        if (is_narrow(node))
            matrix = frl_onnx_dequantise_blocks(
                table, (onnx_encoding){table->type, encoding.scale, zeros, 1, encoding.block},
                encoding.scale->type);
        else if (table->type == FRL_UINT8 && frl_tensor_count(table))
            matrix = compressed_table(table, bits, encoding);
        if (matrix)
            return frl_make_gather(matrix, indices, 0);
    }
    if (encoding.axis <= along) {
        frl_tensor *whole = cast_like(frl_onnx_dequantise(node, table, encoding), encoding.scale);
        return frl_make_gather(whole, indices, along);
    }

    frl_tensor *rows = frl_make_gather(table, indices, along);
    encoding.scale = frl_make_gather(encoding.scale, indices, along);
    encoding.zero = zeros ? frl_make_gather(zeros, indices, along) : NULL;
    if (!is_narrow(node)) {
        rows = unpack_rows(rows, bits, NULL);
        encoding.zero = zeros ? unpack_rows(encoding.zero, bits, dimension(encoding.scale, -1))
                              : scalar_like(table, 1 << (bits - 1));
    }
    return cast_like(frl_onnx_dequantise(node, rows, encoding), encoding.scale);
}
