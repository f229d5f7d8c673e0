#include "backends/ref/values.h"

#include <string.h>

#include "numerics/half.h"

frl_array frl_array_of(const frl_tensor *tensor, void *data)
{
    if (!tensor)
        return (frl_array){0};
    frl_type type = frl_tensor_type(tensor);
    return (frl_array){
        .tensor = tensor,
        .data = data,
        .type = type,
        .is_float = frl_type_is_float(type),
        .rank = frl_tensor_rank(tensor),
        .dims = frl_tensor_dims(tensor),
        .count = (int64_t)frl_tensor_count(tensor),
        .size = (int64_t)frl_type_size(type),
        .zero_point = frl_tensor_zero_point(tensor, 0),
    };
}

frl_array frl_call_input(const frl_call *call, size_t index)
{
    const frl_tensor *tensor = frl_layer_input(call->layer, index);
    frl_array array = frl_array_of(tensor, tensor ? call->inputs[index] : NULL);
    array.call = call;
    return array;
}

frl_array frl_call_output(const frl_call *call, size_t index)
{
    frl_array array = frl_array_of(frl_layer_output(call->layer, index), call->outputs[index]);
    array.call = call;
    return array;
}

int64_t frl_array_span(const frl_array *array, int first, int end)
{
    int64_t span = 1;
    for (int axis = first; axis < end; axis++)
        span *= array->dims[axis];
    return span;
}

/* The commonest types have loops of their own, only for speed. */
void frl_array_load(const frl_array *array, int64_t at, int64_t step, int64_t count,
                    frl_value *values)
{
    const void *data = array->data;
    frl_type type = array->type;
    if (type == FRL_FLOAT32) {
        for (int64_t i = 0; i < count; i++)
            values[i].real = ((const float *)data)[at + i * step];
    } else if (type == FRL_INT8) {
        for (int64_t i = 0; i < count; i++)
            values[i].whole = (int64_t)((const int8_t *)data)[at + i * step];
    } else if (type == FRL_UINT8) {
        for (int64_t i = 0; i < count; i++)
            values[i].whole = ((const uint8_t *)data)[at + i * step];
    } else if (type == FRL_FLOAT16) {
        for (int64_t i = 0; i < count; i++)
            values[i].real = frl_half_to_float(((const uint16_t *)data)[at + i * step]);
    } else if (array->is_float) {
        for (int64_t i = 0; i < count; i++)
            values[i].real = frl_load_float(data, type, (size_t)(at + i * step));
    } else {
        for (int64_t i = 0; i < count; i++)
            values[i].whole = frl_load_int(data, type, (size_t)(at + i * step));
    }
}

void frl_array_store(const frl_array *array, int64_t at, int64_t step, int64_t count,
                     const frl_value *values)
{
    void *data = array->data;
    frl_type type = array->type;
    if (type == FRL_FLOAT32) {
        for (int64_t i = 0; i < count; i++)
            ((float *)data)[at + i * step] = (float)values[i].real;
    } else if (type == FRL_INT8 || type == FRL_UINT8) {
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)data)[at + i * step] = (uint8_t)values[i].whole;
    } else if (array->is_float) {
        for (int64_t i = 0; i < count; i++)
            frl_store_float(data, type, (size_t)(at + i * step), values[i].real);
    } else {
        for (int64_t i = 0; i < count; i++)
            frl_store_int(data, type, (size_t)(at + i * step), values[i].whole);
    }
}

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step,
                                 int64_t count, int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

void frl_array_copy(const frl_array *to, int64_t to_at, int64_t to_step, const frl_array *from,
                    int64_t from_at, int64_t from_step, int64_t count)
{
    if (!count)
        return;
    char *target = to->data + to_at * to->size;
    const char *source = from->data + from_at * to->size;
    if (to_step == 1 && from_step == 1)
        memmove(target, source, (size_t)(count * to->size));
    else if (to->size == 1)
        copy_elements(target, to_step, source, from_step, count, 1);
    else if (to->size == 2)
        copy_elements(target, to_step, source, from_step, count, 2);
    else if (to->size == 4)
        copy_elements(target, to_step, source, from_step, count, 4);
    else
        copy_elements(target, to_step, source, from_step, count, 8);
}

double frl_value_to_real(const frl_array *array, frl_value value)
{
    if (array->is_float)
        return value.real;
    return array->type == FRL_UINT64 ? (double)(uint64_t)value.whole : (double)value.whole;
}

frl_value frl_value_from_real(const frl_array *array, double real)
{
    if (array->is_float)
        return (frl_value){real};
    union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        uint64_t whole;
    } stored = {.whole = 0};
    frl_store_float(&stored, array->type, 0, real);
    return (frl_value){.whole = frl_load_int(&stored, array->type, 0)};
}

frl_lanes frl_lanes_of(const frl_layer *layer, const frl_tensor *tensor)
{
    frl_array array = frl_array_of(tensor, NULL);
    int axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    int64_t step = frl_array_span(&array, axis + 1, array.rank);
    return (frl_lanes){frl_array_span(&array, 0, axis) * step, array.dims[axis], step};
}
