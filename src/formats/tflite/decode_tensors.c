/* Decodes a subgraph's tensors: their types, shapes, scales and where their values lie. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "formats/tflite/decode.h"
#include "formats/tflite/schema.h"
#include "numerics/half.h"

enum {
    DETAILS_BLOCKWISE = 2
};

typedef struct type_row {
    frl_type type;
    int packed_bits;
    bool is_complex;
    bool is_resource;
    const char *foreign;
} type_row;

/* In the schema's order. What no layer can hold is passed to plug-ins as bytes. */
static const type_row type_rows[] = {
    {FRL_FLOAT32},
    {FRL_FLOAT16},
    {FRL_INT32},
    {FRL_UINT8},
    {FRL_INT64},
    {FRL_UINT8, .foreign = "a string"},
    {FRL_BOOL},
    {FRL_INT16},
    {FRL_FLOAT32, .is_complex = true},
    {FRL_INT8},
    {FRL_FLOAT64},
    {FRL_FLOAT64, .is_complex = true},
    {FRL_UINT64},
    {FRL_UINT8, .is_resource = true},
    {FRL_UINT8, .foreign = "a variant"},
    {FRL_UINT32},
    {FRL_UINT16},
    {FRL_INT8, .packed_bits = 4},
    {FRL_BFLOAT16},
    {FRL_INT8, .packed_bits = 2},
    {FRL_UINT8, .packed_bits = 4},
    {FRL_UINT8, .foreign = "an 8-bit float"},
    {FRL_UINT8, .foreign = "an 8-bit float"},
};

void frl_lite_decode_type(uint64_t code, frl_lite_tensor *tensor)
{
    static const type_row unknown = {FRL_UINT8, .foreign = "of an unknown type"};
    const type_row *row = code < FRL_COUNT_OF(type_rows) ? &type_rows[code] : &unknown;
    tensor->declared.type = row->type;
    tensor->packed_bits = row->packed_bits;
    tensor->is_complex = row->is_complex;
    tensor->is_resource = row->is_resource;
    tensor->foreign = row->foreign;
}

frl_error *frl_lite_decode_shape(frl_flat_vector shape, frl_flat_vector signature,
                                 frl_lite_tensor *tensor)
{
    frl_tensor *declared = &tensor->declared;
    if (shape.count + tensor->is_complex > FRL_MAX_RANK)
        return frl_error_create(FRL_ERROR_LIMIT, "it has %zu axes, and the limit is %d",
                                shape.count + tensor->is_complex, FRL_MAX_RANK);
    for (size_t i = 0; i < shape.count; i++) {
        int64_t size = frl_flat_int_at(shape, i);
        if (size < FRL_OPEN)
            return frl_error_create(FRL_ERROR_MODEL, "its axis %zu has size %" PRId64, i, size);
        if (size == FRL_OPEN || (i < signature.count && frl_flat_int_at(signature, i) < 0))
            tensor->open_axes |= 1U << i;
        declared->dims[declared->rank++] = size == FRL_OPEN ? 1 : size;
    }
    if (tensor->is_complex)
        declared->dims[declared->rank++] = 2;
    size_t bytes = 0;
    return frl_shape_bytes(declared->type, declared->rank, declared->dims, &bytes);
}

static frl_error *decode_data(frl_lite_decoder *decoder, frl_flat_table table,
                              frl_lite_tensor *tensor)
{
    size_t index = (size_t)frl_flat_unsigned(table, TENSOR_BUFFER, 4);
    if (index && index >= decoder->buffers.count)
        return frl_error_create(FRL_ERROR_MODEL, "it names buffer %zu, but there are only %zu",
                                index, decoder->buffers.count);
    if (index)
        tensor->data = frl_lite_decode_bytes(frl_flat_table_at(decoder->buffers, index),
                                             BUFFER_DATA, BUFFER_OFFSET, &tensor->data_size);
    if (!tensor->data_size)
        tensor->data = NULL;
    if (frl_flat_unsigned(table, TENSOR_EXTERNAL_BUFFER, 4))
        tensor->foreign = "kept in another file";
    else if (tensor->packed_bits && !tensor->data)
        tensor->foreign = "narrower than a byte but not constant";
    return NULL;
}

/* Converters leave scales on tensors that do not use them, and write 0 for none. */
static bool uses_scales(const frl_lite_tensor *tensor, frl_flat_vector scales)
{
    return frl_type_is_integer(tensor->declared.type) && !tensor->foreign &&
           (scales.count > 1 || (scales.count == 1 && frl_flat_float_at(scales, 0) != 0));
}

frl_error *frl_lite_decode_scales(frl_lite_decoder *decoder, frl_flat_vector stored_scales,
                                  frl_flat_vector stored_zeros, int64_t stored_axis,
                                  frl_lite_tensor *tensor)
{
    frl_tensor *declared = &tensor->declared;
    if (!uses_scales(tensor, stored_scales))
        return NULL;
    size_t count = stored_scales.count;
    /* Some files give a bias the axis of its filter. */
    int64_t axis = count > 1 && declared->rank > 1 ? stored_axis : 0;
    if (count > 1 && (axis < 0 || axis >= declared->rank || declared->dims[axis] != (int64_t)count))
        return frl_error_create(FRL_ERROR_MODEL,
                                "it has %zu scales along axis %" PRId64 ", but its shape is %s",
                                count, axis, FRL_SHAPE_OF(declared));
    if (stored_zeros.count > 1 && stored_zeros.count != count)
        return frl_error_create(FRL_ERROR_MODEL, "it has %zu scales but %zu zero points", count,
                                stored_zeros.count);

    float *scales = frl_lite_allocate(decoder, decoder->lasting, count, sizeof *scales);
    int32_t *zeros = frl_lite_allocate(decoder, decoder->lasting, count, sizeof *zeros);
    if (!scales || !zeros)
        return NULL;
    int64_t least = FRL_MAX(frl_type_min(declared->type), INT32_MIN);
    int64_t most = FRL_MIN(frl_type_max(declared->type), INT32_MAX);
    int64_t zero = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *stored = stored_scales.bytes + i * sizeof(float);
        float scale = frl_float_from_bits((uint32_t)frl_little_unsigned(stored, sizeof(float)));
        if (i < stored_zeros.count)
            zero =
                frl_little_signed(stored_zeros.bytes + i * stored_zeros.width, stored_zeros.width);
        if (!(scale >= 0) || isinf(scale))
            return frl_error_create(FRL_ERROR_MODEL, "it has a scale of %g", scale);
        if (zero < least || zero > most)
            return frl_error_create(FRL_ERROR_MODEL, "its zero point %" PRId64 " is outside %s",
                                    zero, frl_type_name(declared->type));
        scales[i] = scale > 0 ? scale : FLT_MIN; /* a channel that was pruned away */
        zeros[i] = (int32_t)zero;
    }
    declared->quantisation = (frl_quantisation){count, (int)axis, scales, zeros};
    return NULL;
}

static frl_error *decode_blocks(frl_flat_table details, const frl_lite_subgraph *subgraph,
                                frl_lite_tensor *tensor)
{
    int64_t scales = frl_flat_int(details, BLOCKWISE_SCALES, 4, 0);
    int64_t zeros = frl_flat_int(details, BLOCKWISE_ZERO_POINTS, 4, 0);
    int64_t count = (int64_t)subgraph->tensor_count;
    if (scales < 0 || scales >= count || zeros >= count)
        return frl_error_create(FRL_ERROR_MODEL, "its blocks' scales are in no tensor");
    tensor->block_size = frl_flat_int(details, BLOCKWISE_SIZE, 4, 0);
    tensor->block_scales = &subgraph->tensors[scales];
    /* Writers that have no zero points leave the field at 0, or set it to -1. */
    tensor->block_zero_points = zeros > 0 ? &subgraph->tensors[zeros] : NULL;
    return NULL;
}

static frl_error *decode_quantisation(frl_lite_decoder *decoder, frl_flat_table table,
                                      const frl_lite_subgraph *subgraph, frl_lite_tensor *tensor)
{
    uint64_t kind = frl_flat_unsigned(table, QUANTISATION_DETAILS_KIND, 1);
    frl_flat_table details = frl_flat_child(table, QUANTISATION_DETAILS);
    if (!kind)
        return frl_lite_decode_scales(decoder, frl_flat_list(table, QUANTISATION_SCALES, 4),
                                      frl_flat_list(table, QUANTISATION_ZERO_POINTS, 8),
                                      frl_flat_int(table, QUANTISATION_AXIS, 4, 0), tensor);
    if (kind == DETAILS_BLOCKWISE && tensor->data &&
        !frl_flat_list(details, BLOCKWISE_SHAPE, 4).count)
        return decode_blocks(details, subgraph, tensor);
    tensor->foreign = "quantised in a way that is not implemented";
    return NULL;
}

/* A union of tables that each hold one list: of int32, uint16 or uint8. */
static frl_lite_ints decode_index_list(frl_lite_decoder *decoder, frl_flat_table level,
                                       size_t kind_field)
{
    uint64_t kind = frl_flat_unsigned(level, kind_field, 1);
    if (kind < 1 || kind > 3)
        return (frl_lite_ints){0};
    frl_flat_table holder = frl_flat_child(level, kind_field + 1);
    return frl_lite_decode_ints(decoder, frl_flat_list(holder, 0, (size_t)8 >> kind));
}

static frl_error *decode_sparsity(frl_lite_decoder *decoder, frl_flat_table table,
                                  frl_lite_tensor *tensor)
{
    frl_flat_vector tables = frl_flat_list(table, SPARSITY_LEVELS, 4);
    if (!tables.count)
        return NULL;
    frl_lite_sparsity *sparsity =
        frl_lite_allocate(decoder, &decoder->scratch, 1, sizeof *sparsity);
    frl_lite_level *levels =
        frl_lite_allocate(decoder, &decoder->scratch, tables.count, sizeof *levels);
    if (!sparsity || !levels)
        return NULL;
    sparsity->order = frl_lite_decode_ints(decoder, frl_flat_list(table, SPARSITY_ORDER, 4));
    sparsity->block_map =
        frl_lite_decode_ints(decoder, frl_flat_list(table, SPARSITY_BLOCK_MAP, 4));
    sparsity->levels = levels;
    if (sparsity->order.count != tables.count)
        return frl_error_create(FRL_ERROR_MODEL, "it has %zu sparse levels but an order for %zu",
                                tables.count, sparsity->order.count);
    for (size_t i = 0; i < tables.count; i++) {
        frl_flat_table level = frl_flat_table_at(tables, i);
        levels[i].compressed = frl_flat_unsigned(level, LEVEL_FORMAT, 1) != 0;
        levels[i].dense_size = frl_flat_int(level, LEVEL_DENSE_SIZE, 4, 0);
        levels[i].segments = decode_index_list(decoder, level, LEVEL_SEGMENTS_KIND);
        levels[i].indices = decode_index_list(decoder, level, LEVEL_INDICES_KIND);
    }
    tensor->sparsity = sparsity;
    return NULL;
}

static frl_error *decode_tensor(frl_lite_decoder *decoder, frl_flat_table table,
                                const frl_lite_subgraph *subgraph, frl_lite_tensor *tensor)
{
    tensor->declared.name = frl_flat_string(table, TENSOR_NAME);
    tensor->is_variable = frl_flat_unsigned(table, TENSOR_IS_VARIABLE, 1) != 0;
    frl_lite_decode_type(frl_flat_unsigned(table, TENSOR_TYPE, 1), tensor);
    frl_flat_vector shape = frl_flat_list(table, TENSOR_SHAPE, 4);
    FRL_TRY(frl_lite_decode_shape(shape, frl_flat_list(table, TENSOR_SIGNATURE, 4), tensor));
    /* Older files have no such flag, so their scalars cannot be told from unknown shapes. */
    tensor->open_rank = !shape.count && !frl_flat_unsigned(table, TENSOR_HAS_RANK, 1);
    FRL_TRY(decode_data(decoder, table, tensor));
    FRL_TRY(decode_sparsity(decoder, frl_flat_child(table, TENSOR_SPARSITY), tensor));
    return decode_quantisation(decoder, frl_flat_child(table, TENSOR_QUANTISATION), subgraph,
                               tensor);
}

frl_error *frl_lite_decode_tensors(frl_lite_decoder *decoder, frl_flat_vector tables,
                                   frl_lite_subgraph *subgraph)
{
    frl_lite_tensor *tensors =
        frl_lite_allocate(decoder, &decoder->scratch, tables.count, sizeof *tensors);
    subgraph->tensors = tensors;
    subgraph->tensor_count = tensors ? tables.count : 0;
    for (size_t i = 0; i < subgraph->tensor_count; i++) {
        frl_error *error =
            decode_tensor(decoder, frl_flat_table_at(tables, i), subgraph, &tensors[i]);
        if (error)
            return frl_error_wrap(error, "tensor %zu '%s'", i, tensors[i].declared.name);
    }
    return NULL;
}
