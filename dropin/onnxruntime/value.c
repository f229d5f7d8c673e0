/* Values, which are all tensors of numbers. */
#include <inttypes.h>

#include "ort.h"

static const frl_type types[] = {
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT] = FRL_FLOAT32,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8] = FRL_UINT8,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8] = FRL_INT8,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16] = FRL_UINT16,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16] = FRL_INT16,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32] = FRL_INT32,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64] = FRL_INT64,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL] = FRL_BOOL,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16] = FRL_FLOAT16,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE] = FRL_FLOAT64,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32] = FRL_UINT32,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64] = FRL_UINT64,
    [ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16] = FRL_BFLOAT16,
};

frl_type ort_to_type(ONNXTensorElementDataType type)
{
    return (size_t)type < DROPIN_COUNT(types) ? types[type] : FRL_TYPE_UNKNOWN;
}

ONNXTensorElementDataType ort_from_type(frl_type type)
{
    for (size_t code = 0; code < DROPIN_COUNT(types); code++) {
        if (types[code] == type)
            return (ONNXTensorElementDataType)code;
    }
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

/* ---- Making them ---- */

static OrtStatus *count_bytes(const int64_t *dims, size_t rank, ONNXTensorElementDataType type,
                              size_t *bytes)
{
    if (ort_to_type(type) == FRL_TYPE_UNKNOWN)
        return ort_fail(ORT_NOT_IMPLEMENTED, "a tensor cannot have ONNX's element type %d%s",
                        (int)type, type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING ? ", string" : "");
    if (rank && !dims)
        return ort_fail(ORT_INVALID_ARGUMENT, "a tensor's shape is NULL");
    *bytes = frl_type_size(ort_to_type(type));
    for (size_t axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0 || __builtin_mul_overflow(*bytes, dims[axis], bytes))
            return ort_fail(ORT_INVALID_ARGUMENT,
                            "axis %zu of a tensor cannot have the size %" PRId64, axis, dims[axis]);
    }
    return NULL;
}

/* It has no data yet. */
static OrtStatus *create(const int64_t *dims, size_t rank, ONNXTensorElementDataType type,
                         const OrtMemoryInfo *memory, OrtValue **value)
{
    size_t bytes = 0;
    ORT_TRY(count_bytes(dims, rank, type, &bytes));
    *value = malloc(sizeof **value + rank * sizeof *dims);
    if (!*value)
        return ort_out_of_memory();
    **value =
        (OrtValue){.holders = 1, .type = type, .memory = *memory, .bytes = bytes, .rank = rank};
    for (size_t axis = 0; axis < rank; axis++)
        (*value)->dims[axis] = dims[axis];
    return NULL;
}

static OrtStatus *hand_over(OrtValue *value, OrtStatus *status, OrtValue **out)
{
    if (status)
        free(value);
    else
        *out = value;
    return status;
}

OrtStatus *ort_CreateTensorAsOrtValue(OrtAllocator *allocator, const int64_t *dims, size_t rank,
                                      ONNXTensorElementDataType type, OrtValue **out)
{
    ORT_NEEDS(allocator, out);
    OrtValue *value = NULL;
    ORT_TRY(create(dims, rank, type, &ort_default_memory, &value));
    value->owner = allocator;
    return hand_over(value, ort_allocate(allocator, value->bytes, &value->data), out);
}

OrtStatus *ort_CreateTensorWithDataAsOrtValue(const OrtMemoryInfo *memory, void *data, size_t bytes,
                                              const int64_t *dims, size_t rank,
                                              ONNXTensorElementDataType type, OrtValue **out)
{
    ORT_NEEDS(memory, out);
    OrtValue *value = NULL;
    OrtStatus *status = NULL;
    ORT_TRY(create(dims, rank, type, memory, &value));
    value->data = data;
    bytes = data ? bytes : 0;
    if (bytes < value->bytes)
        status = ort_fail(ORT_INVALID_ARGUMENT, "the tensor takes %zu bytes, but its data has %zu",
                          value->bytes, bytes);
    return hand_over(value, status, out);
}

OrtStatus *ort_CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator *deleter, void *data,
                                                        size_t bytes, const int64_t *dims,
                                                        size_t rank, ONNXTensorElementDataType type,
                                                        OrtValue **out)
{
    ORT_NEEDS(deleter);
    ORT_TRY(ort_CreateTensorWithDataAsOrtValue(&ort_default_memory, data, bytes, dims, rank, type,
                                               out));
    (*out)->owner = deleter;
    return NULL;
}

OrtStatus *ort_value_create_like(const frl_tensor *tensor, OrtValue **value)
{
    OrtAllocator *allocator = NULL;
    ORT_TRY(ort_GetAllocatorWithDefaultOptions(&allocator));
    return ort_CreateTensorAsOrtValue(allocator, frl_tensor_dims(tensor),
                                      (size_t)frl_tensor_rank(tensor),
                                      ort_from_type(frl_tensor_type(tensor)), value);
}

bool ort_value_is_like(const OrtValue *value, const frl_tensor *tensor)
{
    return ort_to_type(value->type) == frl_tensor_type(tensor) &&
           value->rank == (size_t)frl_tensor_rank(tensor) &&
           memcmp(value->dims, frl_tensor_dims(tensor), value->rank * sizeof *value->dims) == 0;
}

OrtValue *ort_value_hold(const OrtValue *value)
{
    OrtValue *held = (OrtValue *)value;
    atomic_fetch_add_explicit(&held->holders, 1, memory_order_relaxed);
    return held;
}

void ort_ReleaseValue(OrtValue *value)
{
    if (!value || atomic_fetch_sub(&value->holders, 1) > 1)
        return;
    if (value->owner && value->data)
        value->owner->Free(value->owner, value->data);
    free(value);
}

/* ---- Reading them ---- */

OrtStatus *ort_IsTensor(const OrtValue *value, int *out)
{
    ORT_NEEDS(value, out);
    *out = true;
    return NULL;
}

OrtStatus *ort_HasValue(const OrtValue *value, int *out)
{
    return ort_IsTensor(value, out);
}

OrtStatus *ort_IsSparseTensor(const OrtValue *value, int *out)
{
    ORT_NEEDS(value, out);
    *out = false;
    return NULL;
}

OrtStatus *ort_GetValueType(const OrtValue *value, ONNXType *out)
{
    ORT_NEEDS(value, out);
    *out = ONNX_TYPE_TENSOR;
    return NULL;
}

OrtStatus *ort_GetTensorMutableData(OrtValue *value, void **out)
{
    ORT_NEEDS(value, out);
    *out = value->data;
    return NULL;
}

OrtStatus *ort_GetTensorData(const OrtValue *value, const void **out)
{
    ORT_NEEDS(value, out);
    *out = value->data;
    return NULL;
}

OrtStatus *ort_GetTensorSizeInBytes(const OrtValue *value, size_t *out)
{
    ORT_NEEDS(value, out);
    *out = value->bytes;
    return NULL;
}

OrtStatus *ort_GetTensorMemoryInfo(const OrtValue *value, const OrtMemoryInfo **out)
{
    ORT_NEEDS(value, out);
    *out = &value->memory;
    return NULL;
}

OrtStatus *ort_GetTensorElementTypeAndShapeDataReference(const OrtValue *value,
                                                         ONNXTensorElementDataType *type,
                                                         const int64_t **dims, size_t *rank)
{
    ORT_NEEDS(value, type, dims, rank);
    *type = value->type;
    *dims = value->rank ? value->dims : NULL;
    *rank = value->rank;
    return NULL;
}

OrtStatus *ort_TensorAt(OrtValue *value, const int64_t *indices, size_t count, void **out)
{
    ORT_NEEDS(value, out);
    if (count != value->rank || (count && !indices))
        return ort_fail(ORT_INVALID_ARGUMENT, "TensorAt: the tensor takes %zu indices, not %zu",
                        value->rank, indices ? count : 0);
    size_t offset = 0;
    for (size_t axis = 0; axis < count; axis++) {
        if (indices[axis] < 0 || indices[axis] >= value->dims[axis])
            return ort_fail(ORT_INVALID_ARGUMENT,
                            "TensorAt: axis %zu has the size %" PRId64 ", so no index %" PRId64,
                            axis, value->dims[axis], indices[axis]);
        offset = offset * (size_t)value->dims[axis] + (size_t)indices[axis];
    }
    *out = (char *)value->data + offset * frl_type_size(ort_to_type(value->type));
    return NULL;
}
