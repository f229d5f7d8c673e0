/* Tensors as TFLite lays them out, and the calls on them. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "lite.h"

typedef struct element {
    const char *name;
    int type;     /* TfLiteType */
    uint8_t size; /* 0 if it is not a whole number of bytes */
    bool is_complex;
} element;

/* In the order of the file's TensorType. */
static const element elements[] = {
    {"FLOAT32", 1, 4},   {"FLOAT16", 10, 2},  {"INT32", 2, 4},
    {"UINT8", 3, 1},     {"INT64", 4, 8},     {"STRING", 5, 0},
    {"BOOL", 6, 1},      {"INT16", 7, 2},     {"COMPLEX64", 8, 8, true},
    {"INT8", 9, 1},      {"FLOAT64", 11, 8},  {"COMPLEX128", 12, 16, true},
    {"UINT64", 13, 8},   {"RESOURCE", 14, 0}, {"VARIANT", 15, 0},
    {"UINT32", 16, 4},   {"UINT16", 17, 2},   {"INT4", 18, 0},
    {"BFLOAT16", 19, 2}, {"INT2", 20, 0},     {"UINT4", 21, 0},
};

static element element_of(const lite_tensor *tensor)
{
    size_t code = (size_t)tensor->declared->type_code;
    return code < DROPIN_COUNT(elements) ? elements[code] : (element){"NOTYPE"};
}

const char *TfLiteTypeGetName(int type)
{
    for (size_t i = 0; i < DROPIN_COUNT(elements); i++) {
        if (elements[i].type == type)
            return elements[i].name;
    }
    return type ? "Unknown type" : "NOTYPE";
}

/* ---- Making them ---- */

/* A count, and then that many values of four bytes. */
static void *new_list(size_t count, const void *values)
{
    host_ints *list = calloc(1, sizeof *list + count * sizeof *list->values);
    if (list && values) {
        list->count = (int)count;
        memcpy(list->values, values, count * sizeof *list->values);
    }
    return list;
}

static frl_error *describe_scales(lite_tensor *tensor)
{
    const frl_declared_tensor *declared = tensor->declared;
    if (!declared->scale_count)
        return NULL;
    tensor->affine =
        (host_affine){new_list(declared->scale_count, declared->scales),
                      new_list(declared->scale_count, declared->zero_points), declared->scale_axis};
    tensor->seen.quantisation.kind = HOST_AFFINE;
    tensor->seen.quantisation.details = &tensor->affine;
    if (declared->scale_count == 1) {
        tensor->seen.only_scale = declared->scales[0];
        tensor->seen.only_zero_point = declared->zero_points[0];
    }
    return tensor->affine.scales && tensor->affine.zero_points ? NULL : frl_out_of_memory();
}

static frl_error *describe(lite_tensor *tensor)
{
    const frl_declared_tensor *declared = tensor->declared;
    host_ints *signature = new_list(FRL_MAX_RANK, NULL);
    tensor->seen.signature = signature;
    tensor->seen.dims = new_list(FRL_MAX_RANK, NULL);
    tensor->seen.type = element_of(tensor).type;
    if (!signature || !tensor->seen.dims)
        return frl_out_of_memory();
    int dims[FRL_MAX_RANK];
    for (int axis = 0; axis < declared->rank; axis++) {
        dims[axis] = (int)declared->example_dims[axis];
        signature->values[axis] = (int)declared->dims[axis];
        if (declared->dims[axis] == FRL_OPEN)
            signature->count = declared->rank;
    }
    FRL_TRY(lite_tensor_resize(tensor, declared->rank, dims));
    return describe_scales(tensor);
}

frl_error *lite_tensor_create(const frl_declared_tensor *declared, const lite_reporter *reporter,
                              lite_tensor **tensor)
{
    lite_tensor *created = malloc(sizeof *created);
    if (!created)
        return frl_out_of_memory();
    *created = (lite_tensor){
        .seen = {.storage = LITE_STORED_IN_ARENA,
                 .file = reporter,
                 .name = declared->name,
                 .buffer_handle = -1,
                 .is_variable = declared->is_variable},
        .declared = declared,
    };
    frl_error *error = describe(created);
    if (error)
        lite_tensor_free(created);
    else
        *tensor = created;
    return error;
}

static void free_data(lite_tensor *tensor)
{
    if (tensor->seen.storage != LITE_STORED_BY_CALLER)
        free(tensor->seen.data);
}

void lite_tensor_free(lite_tensor *tensor)
{
    if (!tensor)
        return;
    free_data(tensor);
    free(tensor->seen.dims);
    free((void *)tensor->seen.signature);
    free((void *)tensor->affine.scales);
    free((void *)tensor->affine.zero_points);
    free(tensor);
}

/* ---- Shapes and memory ---- */

static frl_error *about(const TfLiteTensor *tensor, frl_error *error)
{
    return frl_error_wrap(error, "tensor '%s'", tensor->name ? tensor->name : "");
}

frl_error *lite_tensor_check_port(const lite_tensor *tensor, const frl_tensor *port)
{
    element kind = element_of(tensor);
    if (kind.size == frl_type_size(frl_tensor_type(port)) << kind.is_complex)
        return NULL;
    return about(&tensor->seen, frl_error_create(FRL_ERROR_UNSUPPORTED,
                                                 "an input or output cannot be %s", kind.name));
}

int lite_tensor_get_shape(const lite_tensor *tensor, int64_t dims[FRL_MAX_RANK])
{
    int rank = tensor->seen.dims->count;
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = tensor->seen.dims->values[axis];
    if (element_of(tensor).is_complex)
        dims[rank++] = 2;
    return rank;
}

static frl_error *count_bytes(element kind, int rank, const int *dims, size_t *bytes)
{
    const int most = FRL_MAX_RANK - kind.is_complex;
    if (rank < 0 || rank > most)
        return frl_error_create(FRL_ERROR_INPUT, "its rank must be from 0 to %d, not %d", most,
                                rank);
    if (rank && !dims)
        return frl_error_create(FRL_ERROR_ARGUMENT, "its sizes are NULL");
    *bytes = kind.size;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0 || __builtin_mul_overflow(*bytes, dims[axis], bytes))
            return frl_error_create(FRL_ERROR_INPUT, "axis %d cannot have the size %d", axis,
                                    dims[axis]);
    }
    return NULL;
}

/* Memory that is too small for the new shape is not shown until it has been replaced. */
frl_error *lite_tensor_resize(lite_tensor *tensor, int rank, const int *dims)
{
    size_t bytes = 0;
    FRL_TRY(about(&tensor->seen, count_bytes(element_of(tensor), rank, dims, &bytes)));
    tensor->seen.bytes = bytes;
    tensor->seen.dims->count = rank;
    for (int axis = 0; axis < rank; axis++)
        tensor->seen.dims->values[axis] = dims[axis];
    if (bytes > tensor->capacity) {
        free_data(tensor);
        tensor->seen.data = NULL;
        tensor->capacity = 0;
    }
    return NULL;
}

frl_error *lite_tensor_take_shape(lite_tensor *tensor, const frl_tensor *like)
{
    const int rank = frl_tensor_rank(like) - element_of(tensor).is_complex;
    const int64_t *sizes = frl_tensor_dims(like);
    int dims[FRL_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = sizes[axis] > INT_MAX ? -1 : (int)sizes[axis];
    return lite_tensor_resize(tensor, rank, dims);
}

frl_error *lite_tensor_allocate(lite_tensor *tensor)
{
    TfLiteTensor *seen = &tensor->seen;
    if (seen->data)
        return NULL;
    if (seen->storage == LITE_STORED_BY_CALLER)
        return about(seen, frl_error_create(FRL_ERROR_ARGUMENT,
                                            "its custom allocation has fewer than its %zu bytes",
                                            seen->bytes));
    seen->data = dropin_allocate(seen->bytes);
    if (!seen->data)
        return about(seen, frl_out_of_memory());
    memset(seen->data, 0, seen->bytes);
    tensor->capacity = seen->bytes;
    return NULL;
}

void lite_tensor_lend(lite_tensor *tensor, void *data, size_t bytes)
{
    free_data(tensor);
    tensor->seen.storage = LITE_STORED_BY_CALLER;
    tensor->seen.data = data;
    tensor->capacity = bytes;
}

/* ---- The calls ---- */

int TfLiteTensorType(const TfLiteTensor *tensor)
{
    return LITE_HAS(tensor) ? tensor->type : 0;
}

int32_t TfLiteTensorNumDims(const TfLiteTensor *tensor)
{
    return LITE_HAS(tensor) && tensor->dims ? tensor->dims->count : -1;
}

int32_t TfLiteTensorDim(const TfLiteTensor *tensor, int32_t axis)
{
    if (!LITE_HAS(tensor))
        return -1;
    const int rank = TfLiteTensorNumDims(tensor);
    if (axis >= 0 && axis < rank)
        return tensor->dims->values[axis];
    frl_error *error =
        frl_error_create(FRL_ERROR_ARGUMENT, "there is no axis %d: it has %d", axis, rank);
    lite_conclude(tensor->file, about(tensor, error));
    return -1;
}

size_t TfLiteTensorByteSize(const TfLiteTensor *tensor)
{
    return LITE_HAS(tensor) ? tensor->bytes : 0;
}

void *TfLiteTensorData(const TfLiteTensor *tensor)
{
    return LITE_HAS(tensor) ? tensor->data : NULL;
}

const char *TfLiteTensorName(const TfLiteTensor *tensor)
{
    return LITE_HAS(tensor) ? tensor->name : NULL;
}

TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor *tensor)
{
    if (!LITE_HAS(tensor))
        return (TfLiteQuantizationParams){0};
    return (TfLiteQuantizationParams){tensor->only_scale, tensor->only_zero_point};
}

static TfLiteStatus copy(const TfLiteTensor *tensor, void *to, const void *from, size_t bytes)
{
    frl_error *error = NULL;
    if (bytes != tensor->bytes)
        error = frl_error_create(FRL_ERROR_INPUT, "it has %zu bytes, but the buffer has %zu",
                                 tensor->bytes, bytes);
    else if (!tensor->data)
        error = frl_error_create(FRL_ERROR_ARGUMENT, "it has no memory: only inputs and outputs "
                                                     "do, once the tensors have been allocated");
    else if (bytes && (!to || !from))
        error = frl_error_create(FRL_ERROR_ARGUMENT, "the buffer is NULL");
    else if (bytes)
        memmove(to, from, bytes);
    return error ? lite_conclude(tensor->file, about(tensor, error)) : kTfLiteOk;
}

TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor *tensor, const void *data, size_t bytes)
{
    return LITE_HAS(tensor) ? copy(tensor, tensor->data, data, bytes) : kTfLiteError;
}

TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor *tensor, void *data, size_t bytes)
{
    return LITE_HAS(tensor) ? copy(tensor, data, tensor->data, bytes) : kTfLiteError;
}
