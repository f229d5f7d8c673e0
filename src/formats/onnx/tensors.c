/* Element types, declared shapes, and the values of constants. */
#include <inttypes.h>
#include <string.h>

#include "formats/algebra.h"
#include "formats/onnx/narrow.h"
#include "formats/stored.h"
#include "numerics/blocks.h"

typedef struct element_row {
    const char *name;
    frl_type type;
    uint32_t field; /* where the values are, if they are not raw */
    frl_wire wire;
} element_row;

/* In the order of ONNX's enumeration. */
static const element_row elements[] = {
    {.name = "undefined"},
    {"float32", FRL_FLOAT32, ONNX_TENSOR_FLOATS, FRL_WIRE_32},
    {"uint8", FRL_UINT8, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int8", FRL_INT8, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"uint16", FRL_UINT16, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int16", FRL_INT16, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int32", FRL_INT32, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int64", FRL_INT64, ONNX_TENSOR_INT64S, FRL_WIRE_VARINT},
    {.name = "string"},
    {"bool", FRL_BOOL, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float16", FRL_FLOAT16, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float64", FRL_FLOAT64, ONNX_TENSOR_DOUBLES, FRL_WIRE_64},
    {"uint32", FRL_UINT32, ONNX_TENSOR_UINT64S, FRL_WIRE_VARINT},
    {"uint64", FRL_UINT64, ONNX_TENSOR_UINT64S, FRL_WIRE_VARINT},
    {.name = "complex64"},
    {.name = "complex128"},
    {"bfloat16", FRL_BFLOAT16, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float8e4m3fn", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float8e4m3fnuz", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float8e5m2", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float8e5m2fnuz", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"uint4", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int4", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float4e2m1", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"float8e8m0", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"uint2", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
    {"int2", FRL_TYPE_UNKNOWN, ONNX_TENSOR_INT32S, FRL_WIRE_VARINT},
};

/* A tensor's message, and what has been read of it. */
typedef struct constant {
    frl_proto message;
    const char *name;
    int64_t element;
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
    size_t bytes;
} constant;

static const element_row *row_of(int64_t element)
{
    return &elements[(uint64_t)element < FRL_COUNT_OF(elements) ? element : 0];
}

const char *frl_onnx_element_name(int64_t element)
{
    return row_of(element)->name;
}

frl_type frl_onnx_element_type(frl_graph *graph, int64_t element)
{
    const element_row *row = row_of(element);
    if (row == elements)
        frl_graph_fail(graph, element > 0 ? FRL_ERROR_UNSUPPORTED : FRL_ERROR_MODEL,
                       "the element type %" PRId64 " is not known", element);
    else if (!row->type)
        frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED, "the type %s is not implemented%s", row->name,
                       frl_onnx_narrow(element) ? " here" : "");
    return row->type;
}

onnx_declared frl_onnx_declared(frl_proto type)
{
    frl_proto tensor = frl_proto_get(type, ONNX_TYPE_TENSOR);
    frl_proto shape = frl_proto_get(tensor, ONNX_TENSOR_TYPE_SHAPE);
    onnx_declared declared = {
        .is_tensor = tensor.bytes != NULL,
        .element = frl_proto_int(tensor, ONNX_TENSOR_TYPE_ELEMENT, 0),
        .rank = shape.bytes ? 0 : FRL_OPEN,
    };
    declared.type = row_of(declared.element)->type;
    frl_proto dimension;
    while (declared.rank <= FRL_MAX_RANK &&
           frl_proto_next(&shape, ONNX_SHAPE_DIMENSION, &dimension)) {
        int64_t size = frl_proto_int(dimension, ONNX_DIMENSION_VALUE, FRL_OPEN);
        if (declared.rank < FRL_MAX_RANK)
            declared.dims[declared.rank] = FRL_MAX(size, FRL_OPEN);
        declared.rank++;
    }
    return declared;
}

frl_proto frl_onnx_item_type(frl_proto type)
{
    return frl_proto_get(frl_proto_get(type, ONNX_TYPE_SEQUENCE), ONNX_SEQUENCE_ITEM);
}

const onnx_narrow *frl_onnx_narrow_of(frl_proto tensor)
{
    return frl_onnx_narrow(frl_proto_int(tensor, ONNX_TENSOR_ELEMENT, 0));
}

static bool read_shape(frl_graph *graph, constant *tensor, uint32_t field)
{
    frl_proto_numbers dims = frl_proto_numbers_of(tensor->message, field, FRL_WIRE_VARINT);
    for (uint64_t size; frl_proto_next_number(&dims, &size);) {
        if (tensor->rank == FRL_MAX_RANK)
            return frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED,
                                  "the constant '%s' has more than %d axes", tensor->name,
                                  FRL_MAX_RANK);
        if ((int64_t)size < 0)
            return frl_graph_fail(graph, FRL_ERROR_MODEL,
                                  "the constant '%s' has a negative dimension", tensor->name);
        tensor->dims[tensor->rank++] = (int64_t)size;
    }
    frl_error *error = frl_shape_bytes(tensor->type, tensor->rank, tensor->dims, &tensor->bytes);
    return !error ||
           frl_graph_fail_with(graph, frl_error_wrap(error, "the constant '%s'", tensor->name));
}

static const uint8_t *wrong_size(frl_graph *graph, const constant *tensor, size_t found,
                                 size_t needed, const char *unit)
{
    frl_graph_fail(graph, FRL_ERROR_MODEL,
                   "the constant '%s' holds %zu %s, but its type and shape (%s, %s) need %zu",
                   tensor->name, found, unit, row_of(tensor->element)->name, FRL_SHAPE_OF(tensor),
                   needed);
    return NULL;
}

static const uint8_t *read_numbers(frl_graph *graph, const constant *tensor, size_t size)
{
    const element_row *row = row_of(tensor->element);
    size_t width = frl_type_size(tensor->type);
    frl_proto_numbers numbers = frl_proto_numbers_of(tensor->message, row->field, row->wire);
    size_t count = frl_proto_count_numbers(numbers);
    if (count != size / width)
        return wrong_size(graph, tensor, count, size / width, "values");

    /* Floats in one packed run are laid out just as raw ones are. */
    uint64_t value;
    frl_proto_numbers first = numbers;
    if (row->wire != FRL_WIRE_VARINT && count > 1 && frl_proto_next_number(&first, &value) &&
        first.packed.size == size - width)
        return first.packed.bytes - width;

    uint8_t *data = frl_graph_allocate(graph, count, width);
    for (size_t i = 0; data && frl_proto_next_number(&numbers, &value); i++)
        memcpy(data + i * width, &value, width);
    if (data)
        frl_model_add_extent(graph, tensor->message.bytes, tensor->message.size);
    return data;
}

/* The values as the file lays them out, in `size` bytes. */
static const uint8_t *stored_bytes(onnx_scope *scope, const constant *tensor, size_t size)
{
    if (frl_proto_int(tensor->message, ONNX_TENSOR_IS_EXTERNAL, 0))
        return frl_onnx_external_data(scope, tensor->message, size);
    frl_proto raw = frl_proto_get(tensor->message, ONNX_TENSOR_RAW);
    if (!raw.size)
        return read_numbers(scope->graph, tensor, size);
    return raw.size == size ? raw.bytes : wrong_size(scope->graph, tensor, raw.size, size, "bytes");
}

frl_tensor *frl_onnx_decode(onnx_scope *scope, frl_proto tensor, frl_fields *fields)
{
    frl_graph *graph = scope->graph;
    constant found = {
        .message = tensor,
        .name = frl_onnx_string(scope, frl_proto_get(tensor, ONNX_TENSOR_NAME)),
        .element = frl_proto_int(tensor, ONNX_TENSOR_ELEMENT, 0),
    };
    const onnx_narrow *narrow = frl_onnx_narrow(found.element);
    const bool is_coded = narrow && narrow->holder == FRL_FLOAT32;
    const int bits = narrow && narrow->bits < 8 ? narrow->bits : 0;
    if (narrow)
        found.type = is_coded ? FRL_UINT8 : narrow->holder;
    else
        found.type = frl_onnx_element_type(graph, found.element);
    if (!found.type || !read_shape(graph, &found, ONNX_TENSOR_DIMS))
        return NULL;

    const size_t size = bits ? frl_field_bytes(found.bytes, bits) : found.bytes;
    const uint8_t *data = stored_bytes(scope, &found, size);
    if (data && bits && !is_coded && fields && found.rank == 2 && size) {
        *fields = (frl_fields){NULL, bits, found.dims[0], found.dims[1]};
        return frl_graph_borrow_constant(graph, found.type, FRL_INTS((int64_t)size), data);
    }
    if (data && bits)
        data = frl_unpack_bits(graph, data, found.bytes, (unsigned)bits, found.type == FRL_INT8);
    else if (data && found.type == FRL_BOOL)
        data = frl_tidy_bools(graph, data, found.bytes);
    frl_tensor *values =
        data ? frl_graph_borrow_constant(graph, found.type, found.rank, found.dims, data) : NULL;
    return frl_onnx_note_narrow(scope, is_coded ? frl_onnx_widen(narrow, values) : values, narrow);
}

frl_tensor *frl_onnx_decode_sparse(onnx_scope *scope, frl_proto sparse)
{
    frl_graph *graph = scope->graph;
    frl_proto stored = frl_proto_get(sparse, ONNX_SPARSE_VALUES);
    frl_tensor *values = frl_onnx_decode(scope, stored, NULL);
    frl_tensor *indices = frl_onnx_decode(scope, frl_proto_get(sparse, ONNX_SPARSE_INDICES), NULL);
    if (!values || !indices)
        return NULL;
    constant dense = {
        .message = sparse,
        .name = frl_onnx_string(scope, frl_proto_get(stored, ONNX_TENSOR_NAME)),
        .type = values->type,
    };
    if (!read_shape(graph, &dense, ONNX_SPARSE_DIMS))
        return NULL;

    /* An index is either a row of coordinates, or a place in the flattened tensor. */
    frl_tensor *shape = frl_make_ints(graph, (size_t)dense.rank, dense.dims);
    frl_tensor *zeros = filled(values->type, 0, shape);
    if (indices->rank == 1) {
        zeros = flat(zeros);
        indices = unsqueeze(indices, 1);
    }
    return reshape_to(frl_make_scatter(0, zeros, indices, values), shape);
}
