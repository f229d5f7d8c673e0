/* Descriptions of a tensor's type and shape. They are copies, and outlive what they describe. */
#include "ort.h"

/* The names of the dimensions, and their texts, follow the sizes in one allocation. */
struct OrtTensorTypeAndShapeInfo {
    ONNXTensorElementDataType type;
    bool has_shape;
    size_t rank;
    int64_t *dims;
    const char **names;
};

struct OrtTypeInfo {
    OrtTensorTypeAndShapeInfo tensor;
};

static OrtStatus *set_shape(OrtTensorTypeAndShapeInfo *info, size_t rank, const int64_t *dims,
                            const char *const *names)
{
    size_t bytes = rank * (sizeof *info->dims + sizeof *info->names);
    for (size_t axis = 0; names && axis < rank; axis++)
        bytes += strlen(names[axis]) + 1;
    int64_t *sizes = malloc(bytes + 1);
    if (!sizes)
        return ort_out_of_memory();
    const char **copies = (const char **)(sizes + rank);
    char *text = (char *)(copies + rank);
    for (size_t axis = 0; axis < rank; axis++) {
        sizes[axis] = dims[axis];
        copies[axis] = names ? text : "";
        if (names)
            text = stpcpy(text, names[axis]) + 1;
    }
    free(info->dims);
    *info = (OrtTensorTypeAndShapeInfo){info->type, true, rank, sizes, copies};
    return NULL;
}

OrtStatus *ort_type_info_create(ONNXTensorElementDataType type, int64_t rank, const int64_t *dims,
                                const char *const *names, OrtTypeInfo **info)
{
    OrtTypeInfo *created = malloc(sizeof *created);
    if (!created)
        return ort_out_of_memory();
    created->tensor = (OrtTensorTypeAndShapeInfo){type};
    OrtStatus *status =
        rank == FRL_OPEN ? NULL : set_shape(&created->tensor, (size_t)rank, dims, names);
    if (status)
        free(created);
    else
        *info = created;
    return status;
}

OrtStatus *ort_GetTypeInfo(const OrtValue *value, OrtTypeInfo **out)
{
    ORT_NEEDS(value, out);
    return ort_type_info_create(value->type, (int64_t)value->rank, value->dims, NULL, out);
}

void ort_ReleaseTypeInfo(OrtTypeInfo *info)
{
    ort_ReleaseTensorTypeAndShapeInfo((OrtTensorTypeAndShapeInfo *)info);
}

OrtStatus *ort_GetOnnxTypeFromTypeInfo(const OrtTypeInfo *info, ONNXType *out)
{
    ORT_NEEDS(info, out);
    *out = ONNX_TYPE_TENSOR;
    return NULL;
}

OrtStatus *ort_CastTypeInfoToTensorInfo(const OrtTypeInfo *info,
                                        const OrtTensorTypeAndShapeInfo **out)
{
    ORT_NEEDS(info, out);
    *out = &info->tensor;
    return NULL;
}

/* ---- Tensors ---- */

OrtStatus *ort_GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **out)
{
    ORT_NEEDS(value, out);
    OrtTypeInfo *info = NULL;
    ORT_TRY(ort_GetTypeInfo(value, &info));
    *out = &info->tensor;
    return NULL;
}

OrtStatus *ort_CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo **out)
{
    ORT_NEEDS(out);
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ort_out_of_memory();
    (*out)->type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    return NULL;
}

void ort_ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *info)
{
    if (info)
        free(info->dims);
    free(info);
}

OrtStatus *ort_SetTensorElementType(OrtTensorTypeAndShapeInfo *info, ONNXTensorElementDataType type)
{
    ORT_NEEDS(info);
    info->type = type;
    return NULL;
}

OrtStatus *ort_SetDimensions(OrtTensorTypeAndShapeInfo *info, const int64_t *dims, size_t rank)
{
    ORT_NEEDS(info);
    if (rank)
        ORT_NEEDS(dims);
    return set_shape(info, rank, dims, NULL);
}

OrtStatus *ort_GetTensorElementType(const OrtTensorTypeAndShapeInfo *info,
                                    ONNXTensorElementDataType *out)
{
    ORT_NEEDS(info, out);
    *out = info->type;
    return NULL;
}

bool ort_TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo *info)
{
    return info && info->has_shape;
}

OrtStatus *ort_GetDimensionsCount(const OrtTensorTypeAndShapeInfo *info, size_t *out)
{
    ORT_NEEDS(info, out);
    *out = info->rank;
    return NULL;
}

OrtStatus *ort_GetDimensions(const OrtTensorTypeAndShapeInfo *info, int64_t *dims, size_t count)
{
    ORT_NEEDS(info);
    for (size_t axis = 0; axis < count && axis < info->rank; axis++) {
        ORT_NEEDS(dims);
        dims[axis] = info->dims[axis];
    }
    return NULL;
}

OrtStatus *ort_GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo *info, const char **names,
                                     size_t count)
{
    ORT_NEEDS(info);
    for (size_t axis = 0; axis < count && axis < info->rank; axis++) {
        ORT_NEEDS(names);
        names[axis] = info->names[axis];
    }
    return NULL;
}

/* With an open dimension, the count is -1. */
OrtStatus *ort_GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo *info, size_t *out)
{
    ORT_NEEDS(info, out);
    size_t count = 1;
    bool is_open = false;
    for (size_t axis = 0; axis < info->rank; axis++) {
        is_open |= info->dims[axis] < 0;
        count *= (size_t)info->dims[axis];
    }
    *out = is_open ? SIZE_MAX : count;
    return NULL;
}
