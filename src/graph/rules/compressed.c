/* Matrices of a few bits, with a scale for each block of a row, and quantising what such
 * weights multiply. */
#include <math.h>

#include "graph/compose.h"
#include "graph/compressed.h"
#include "graph/edit.h"
#include "graph/rules/operands.h"
#include "numerics/blocks.h"

bool frl_compressed_types(frl_layer *layer)
{
    const frl_tensor *values = frl_input(layer, 0);
    const frl_tensor *scales = frl_input(layer, 1);
    const frl_tensor *zero_points = frl_input(layer, 2);
    frl_tensor *y = layer->outputs[0];
    if (y->type == FRL_TYPE_UNKNOWN)
        y->type = scales->type;
    if (values->type != FRL_UINT8)
        return frl_layer_fail(layer, "the packed values are %s but must be uint8",
                              frl_type_name(values->type));
    if (zero_points && zero_points->type != FRL_UINT8 && !frl_type_is_float(zero_points->type))
        return frl_layer_fail(layer, "the zero points are %s but must be uint8 or floats",
                              frl_type_name(zero_points->type));
    return frl_check_domain(layer, scales, "the scale", FRL_ON_FLOATS) &&
           frl_check_domain(layer, y, "the output", FRL_ON_FLOATS);
}

static bool check_bits(const frl_layer *layer)
{
    const int64_t bits = frl_layer_int(layer, FRL_ATTR_BITS);
    return bits == 2 || bits == 4 || bits == 8 ||
           frl_layer_fail(layer, "bits is %" PRId64 " but must be 2, 4 or 8", bits);
}

static bool check_part(const frl_layer *layer, size_t index, const char *role, int64_t width)
{
    const frl_tensor *part = frl_input(layer, index);
    const int64_t rows = frl_input(layer, 0)->dims[0];
    if (part->rank == 2 && part->dims[0] == rows && part->dims[1] == width)
        return true;
    return frl_layer_fail(layer,
                          "the %s are %s, but rows of %" PRId64 " values of %" PRId64
                          " bits in blocks of %" PRId64 " need %" PRId64 "x%" PRId64,
                          role, FRL_SHAPE_OF(part), frl_layer_int(layer, FRL_ATTR_COUNT),
                          frl_layer_int(layer, FRL_ATTR_BITS), frl_layer_int(layer, FRL_ATTR_BLOCK),
                          rows, width);
}

static bool check_parts(const frl_layer *layer)
{
    const int bits = (int)frl_layer_int(layer, FRL_ATTR_BITS);
    const size_t block = (size_t)frl_layer_int(layer, FRL_ATTR_BLOCK);
    const size_t blocks = frl_divide_up((size_t)frl_layer_int(layer, FRL_ATTR_COUNT), block);
    const frl_tensor *zero_points = frl_input(layer, 2);
    const bool packs_zero_points = zero_points && zero_points->type == FRL_UINT8;
    const size_t zero_width = packs_zero_points ? frl_field_bytes(blocks, bits) : blocks;
    return frl_check_rank(layer, frl_input(layer, 0), "the packed values", 2, 2) &&
           check_part(layer, 0, "packed values", (int64_t)frl_field_bytes(blocks * block, bits)) &&
           check_part(layer, 1, "scales", (int64_t)blocks) &&
           (!zero_points || check_part(layer, 2, "zero points", (int64_t)zero_width));
}

static void resolve_int8_input(frl_layer *layer)
{
    const frl_quantise_inputs option = layer->graph->builder->resolver->quantise_inputs;
    const bool is_asked = frl_layer_int(layer, FRL_ATTR_INT8_INPUT);
    if (option == FRL_QUANTISE_ALWAYS || (option == FRL_QUANTISE_AS_ASKED && is_asked))
        frl_layer_set_int(layer, FRL_ATTR_INT8_INPUT, 1);
    else
        frl_layer_unset(layer, FRL_ATTR_INT8_INPUT);
}

bool frl_compressed_resolve(frl_layer *layer)
{
    const int64_t block = frl_layer_int(layer, FRL_ATTR_BLOCK);
    const int64_t depth = frl_layer_int(layer, FRL_ATTR_COUNT);
    if (!check_bits(layer))
        return false;
    if (block < 1 || block > INT32_MAX || depth < 1 || depth > INT32_MAX)
        return frl_layer_fail(layer,
                              "rows have %" PRId64 " values in blocks of %" PRId64
                              ", but both must be from 1 to %d",
                              depth, block, INT32_MAX);
    if (!check_parts(layer))
        return false;
    resolve_int8_input(layer);
    return frl_give_shape(layer, 0, &(frl_dims){2, {frl_input(layer, 0)->dims[0], depth}});
}

/* ---- Products whose input is quantised at run time ---- */

static frl_tensor *bound_of(frl_function function, frl_tensor *x, double least, double most)
{
    return frl_make_clamp(frl_make_reduce(function, x, 0, NULL, false), least, most);
}

static frl_tensor *rounded_quotient(frl_tensor *x, frl_tensor *scale)
{
    return frl_make_unary(FRL_FN_ROUND, frl_make_binary(FRL_FN_DIV, x, scale));
}

frl_dynamic_bytes frl_make_dynamic_bytes(frl_tensor *x)
{
    frl_tensor *least = bound_of(FRL_FN_MIN, x, -INFINITY, 0);
    frl_tensor *width = frl_make_binary(FRL_FN_SUB, bound_of(FRL_FN_MAX, x, 0, INFINITY), least);
    frl_tensor *scale = frl_make_binary_by(FRL_FN_DIV, width, UINT8_MAX);
    if (!scale)
        return (frl_dynamic_bytes){0};
    scale = frl_make_select(frl_make_binary_by(FRL_FN_EQUAL, scale, 0),
                            frl_make_scalar(scale->graph, scale->type, 1), scale);
    frl_tensor *zero =
        frl_make_cast(rounded_quotient(frl_make_unary(FRL_FN_NEG, least), scale), FRL_UINT8);
    frl_tensor *values =
        frl_make_binary(FRL_FN_ADD, rounded_quotient(x, scale), frl_make_cast(zero, FRL_FLOAT32));
    return (frl_dynamic_bytes){frl_make_cast(values, FRL_UINT8), scale, zero};
}

bool frl_check_dynamic(const frl_layer *layer)
{
    const frl_type type = frl_input(layer, 0)->type;
    return !frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) || type == FRL_FLOAT32 ||
           frl_layer_fail(layer, "the input is %s but dynamic_input takes float32",
                          frl_type_name(type));
}

bool frl_dynamic_decompose(frl_layer *layer, frl_tensor **results)
{
    if (!frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT))
        return false;
    const frl_dynamic_bytes bytes = frl_make_dynamic_bytes(frl_input(layer, 0));
    frl_tensor *steps = frl_make_binary(FRL_FN_SUB, frl_make_cast(bytes.values, FRL_FLOAT32),
                                        frl_make_cast(bytes.zero, FRL_FLOAT32));
    frl_tensor *inputs[] = {frl_make_binary(FRL_FN_MUL, steps, bytes.scale), frl_input(layer, 1),
                            frl_input(layer, 2)};
    frl_layer *plain = frl_begin_again(layer, inputs);
    if (!plain)
        return false;
    frl_layer_unset(plain, FRL_ATTR_DYNAMIC_INPUT);
    return frl_expand_to(results, frl_end_like(plain, layer->outputs[0]));
}

bool frl_dynamic_expand(frl_layer *layer, frl_tensor **results)
{
    if (!frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) ||
        layer->graph->builder->resolver->quantise_inputs == FRL_QUANTISE_NEVER)
        frl_layer_unset(layer, FRL_ATTR_DYNAMIC_INPUT);
    /* Constants are folded by kernels that know only the parts. */
    return frl_input(layer, 0)->is_constant && frl_dynamic_decompose(layer, results);
}

bool frl_dequantise_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (x->is_constant && frl_type_size(x->type) == 1)
        resolve_int8_input(layer);
    else
        frl_layer_unset(layer, FRL_ATTR_INT8_INPUT);
    return frl_convert_resolve(layer);
}

/* ---- Parts ---- */

/* The first `count` fields of each row, as float32. */
static frl_tensor *fields_as_floats(frl_tensor *bytes, int bits, int64_t count)
{
    const int64_t per_byte = 8 / bits;
    float table[256 * 4];
    for (int64_t i = 0; i < 256 * per_byte; i++)
        table[i] =
            (float)frl_field(&(uint8_t){(uint8_t)(i / per_byte)}, (size_t)(i % per_byte), bits);
    frl_tensor *fields = frl_make_gather(
        frl_graph_add_constant(bytes->graph, FRL_FLOAT32, FRL_INTS(256, per_byte), table),
        frl_make_cast(bytes, FRL_INT32), 0);
    fields = frl_make_reshape(fields, FRL_INTS(bytes->dims[0], bytes->dims[1] * per_byte));
    return frl_make_slice(fields, 1, 0, count);
}

bool frl_compressed_decompose(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *y = layer->outputs[0];
    const int bits = (int)frl_layer_int(layer, FRL_ATTR_BITS);
    const int64_t block = frl_layer_int(layer, FRL_ATTR_BLOCK);
    const int64_t blocks = frl_input(layer, 1)->dims[1];
    const int64_t total = y->dims[0] * blocks;
    frl_tensor *zeros = frl_input(layer, 2);
    if (zeros) {
        zeros = zeros->type == FRL_UINT8 ? fields_as_floats(zeros, bits, blocks)
                                         : frl_make_cast(zeros, FRL_FLOAT32);
        zeros = frl_make_reshape(zeros, FRL_INTS(total, 1));
    } else {
        zeros = frl_make_scalar(layer->graph, FRL_FLOAT32, 1 << (bits - 1));
    }
    frl_tensor *scales = frl_make_cast(frl_input(layer, 1), FRL_FLOAT32);
    frl_tensor *x = fields_as_floats(frl_input(layer, 0), bits, blocks * block);
    x = frl_make_binary(FRL_FN_SUB, frl_make_reshape(x, FRL_INTS(total, block)), zeros);
    x = frl_make_binary(FRL_FN_MUL, x, frl_make_reshape(scales, FRL_INTS(total, 1)));
    x = frl_make_slice(frl_make_reshape(x, FRL_INTS(y->dims[0], blocks * block)), 1, 0, y->dims[1]);
    return frl_expand_to(results, frl_make_cast(x, y->type));
}

/* ---- Gathering rows ---- */

static frl_tensor *rows_of(frl_graph *graph, frl_tensor *part, frl_tensor *indices)
{
    return part ? frl_make_gather(frl_graph_adopt(graph, part), indices, 0) : NULL;
}

/* Only the rows that are asked for are expanded. */
bool frl_gather_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_compressed matrix;
    frl_tensor *indices = frl_input(layer, 1);
    if (!frl_gathers_compressed(layer) || indices->rank == FRL_MAX_RANK ||
        !frl_is_compressed(frl_input(layer, 0), &matrix))
        return false;
    frl_dims shape = frl_dims_of(indices);
    shape.dims[shape.rank++] = matrix.depth;
    indices = frl_make_reshape(indices, FRL_INTS((int64_t)frl_tensor_count(indices)));
    matrix.values = rows_of(layer->graph, matrix.values, indices);
    matrix.scales = rows_of(layer->graph, matrix.scales, indices);
    matrix.zero_points = rows_of(layer->graph, matrix.zero_points, indices);
    frl_tensor *rows =
        frl_make_cast(frl_make_compressed(&matrix, matrix.type), layer->outputs[0]->type);
    return frl_expand_to(results, frl_make_reshape(rows, (size_t)shape.rank, shape.dims));
}

/* Folding it whole would expand every row. */
bool frl_gather_expand(frl_layer *layer, frl_tensor **results)
{
    return frl_input(layer, 1)->is_constant && frl_gather_decompose(layer, results);
}

/* ---- Repacking ---- */

bool frl_repack_types(frl_layer *layer)
{
    const frl_type type = frl_input(layer, 0)->type;
    if (type != FRL_INT8 && type != FRL_UINT8)
        return frl_layer_fail(layer, "the input is %s but must be int8 or uint8",
                              frl_type_name(type));
    return frl_give_type(layer, 0, frl_layer_int(layer, FRL_ATTR_COUNT) ? FRL_UINT8 : type);
}

bool frl_repack_resolve(frl_layer *layer)
{
    size_t rank = 0;
    const int64_t *shape = frl_layer_ints(layer, FRL_ATTR_SHAPE, &rank);
    if (!check_bits(layer))
        return false;
    if (rank != 2 || FRL_MIN(shape[0], shape[1]) < 1 || FRL_MAX(shape[0], shape[1]) > INT32_MAX)
        return frl_layer_fail(layer, "shape must be two sizes from 1 to %d", INT32_MAX);
    const int bits = (int)frl_layer_int(layer, FRL_ATTR_BITS);
    const size_t held = frl_tensor_count(frl_input(layer, 0));
    if (((shape[0] * shape[1] - 1) / (8 / bits)) >= (int64_t)held)
        return frl_layer_fail(layer,
                              "%zu bytes do not hold %" PRId64 "x%" PRId64 " values of %d bits",
                              held, shape[0], shape[1], bits);
    const bool transposes = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A);
    const int64_t count = frl_layer_int(layer, FRL_ATTR_COUNT);
    frl_dims result = {2, {shape[transposes], shape[!transposes]}};
    if (count && !frl_check_range(layer, FRL_ATTR_COUNT, result.dims[1], INT32_MAX))
        return false;
    if (count)
        result.dims[1] = (int64_t)frl_field_bytes((size_t)count, bits);
    return frl_give_shape(layer, 0, &result);
}

/* Unsigned rows that already fill whole bytes need no copy. */
bool frl_repack_expand(frl_layer *layer, frl_tensor **results)
{
    if (!frl_repack_resolve(layer))
        return false;
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    const int64_t columns = frl_layer_ints(layer, FRL_ATTR_SHAPE, NULL)[1];
    return x->type == FRL_UINT8 && !frl_is_quantised(x) &&
           !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) &&
           y->dims[1] * 8 == columns * frl_layer_int(layer, FRL_ATTR_BITS) &&
           frl_tensor_count(x) == frl_tensor_count(y) &&
           frl_expand_to(results, frl_make_reshape(x, 2, y->dims));
}
