/* Weights that stay as compressed as the file has them: those of two or four bits, those with a
 * scale for each block, and tables of embeddings. */
#include "graph/compressed.h"

#include "formats/algebra.h"
#include "formats/tflite/scope.h"
#include "numerics/blocks.h"

static int bits_of(const frl_lite_tensor *tensor)
{
    return tensor->packed_bits ? tensor->packed_bits : 8;
}

static bool is_matrix_of_fields(const frl_lite_tensor *tensor)
{
    const frl_tensor *declared = &tensor->declared;
    const size_t count = frl_tensor_count(declared);
    return tensor->data && !tensor->sparsity && !tensor->foreign && !tensor->is_variable &&
           (declared->type == FRL_INT8 || declared->type == FRL_UINT8) && declared->rank == 2 &&
           count && frl_field_bytes(count, bits_of(tensor)) <= tensor->data_size;
}

static bool has_scales_along_rows(const frl_lite_tensor *tensor)
{
    const frl_lite_tensor *zeros = tensor->block_zero_points;
    if (!tensor->block_scales)
        return frl_is_quantised(&tensor->declared) && tensor->declared.quantisation.axis == 0;
    return tensor->block_size > 0 && tensor->declared.dims[1] % tensor->block_size == 0 &&
           tensor->block_scales->data && !tensor->block_scales->block_scales &&
           (!zeros || (zeros->data && !zeros->block_scales));
}

static bool is_only_dequantised(const frl_lite_call *call, size_t index)
{
    const frl_lite_tensor *tensor = frl_lite_input(call, index);
    const bool is_narrow = tensor->packed_bits || tensor->block_scales;
    if (!call->like || !frl_type_is_float(call->like->type))
        return false;
    switch (call->record->code) {
    case FRL_LITE_DEQUANTIZE:
        return is_narrow;
    case FRL_LITE_EMBEDDING_LOOKUP:
        return index == 1 && (is_narrow || tensor->declared.type == FRL_INT8);
    case FRL_LITE_FULLY_CONNECTED:
        return index == 1 && is_narrow && call->in[0] && frl_type_is_float(call->in[0]->type);
    default:
        return false;
    }
}

/* A value for each block, as floats. */
static frl_tensor *block_values(frl_lite_call *call, const frl_lite_tensor *tensor, int64_t rows)
{
    frl_tensor *x = frl_make_unscaled(frl_lite_constant(call->scope->context, call->graph, tensor));
    x = frl_make_reshape(x, FRL_INTS(rows, -1));
    return frl_type_is_float(type_of(x)) ? x : frl_make_cast(x, FRL_FLOAT32);
}

static frl_tensor *by_block(frl_lite_call *call, const frl_lite_tensor *tensor,
                            const frl_fields *fields, bool allows_int8_input)
{
    const bool is_signed = tensor->declared.type == FRL_INT8;
    frl_compressed matrix = {.bits = fields->bits,
                             .block = tensor->block_size,
                             .depth = fields->columns,
                             .allows_int8_input = allows_int8_input};
    matrix.values = frl_make_repacked(fields, false, matrix.block);
    matrix.scales = block_values(call, tensor->block_scales, fields->rows);
    if (tensor->block_zero_points) {
        frl_tensor *zeros = block_values(call, tensor->block_zero_points, fields->rows);
        matrix.zero_points =
            shifted(frl_make_cast(zeros, FRL_FLOAT32), is_signed ? 1 << (fields->bits - 1) : 0);
    } else if (!is_signed) {
        matrix.zero_points = filled(FRL_FLOAT32, 0, frl_make_shape(matrix.scales));
    }
    return frl_make_compressed(&matrix, FRL_FLOAT32);
}

frl_tensor *frl_lite_compressed_input(frl_lite_call *call, size_t index)
{
    const frl_lite_tensor *tensor = frl_lite_input(call, index);
    if (!is_matrix_of_fields(tensor) || !has_scales_along_rows(tensor) ||
        !is_only_dequantised(call, index))
        return NULL;
    const frl_tensor *declared = &tensor->declared;
    const int64_t size = (int64_t)frl_field_bytes(frl_tensor_count(declared), bits_of(tensor));
    const frl_fields fields = {
        frl_graph_borrow_constant(call->graph, declared->type, 1, &size, tensor->data),
        bits_of(tensor), declared->dims[0], declared->dims[1]};
    frl_tensor_set_name(fields.bytes, declared->name);
    const bool allows_int8_input = call->record->code == FRL_LITE_FULLY_CONNECTED;
    if (tensor->block_scales)
        return by_block(call, tensor, &fields, allows_int8_input);
    return frl_make_compressed_by_row(&fields, false, &declared->quantisation, allows_int8_input);
}
