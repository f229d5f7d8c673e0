/* The device's layers: ungrouped convolution, addition, and a custom operator that doubles. Each
 * reads its operands whole into doubles, in which 8-bit sums are exact. */
#include <math.h>
#include <string.h>

#include "npu.h"
#include "numerics/checked.h"
#include "numerics/fixed_point.h"
#include "numerics/half.h"

static bool is_float(const frl_tensor *tensor)
{
    return frl_tensor_type(tensor) == FRL_FLOAT32 || frl_tensor_type(tensor) == FRL_FLOAT16;
}

static bool takes(const frl_tensor *tensor)
{
    bool narrow = frl_type_size(frl_tensor_type(tensor)) == 1 && frl_tensor_scale_count(tensor);
    return (is_float(tensor) || narrow) && frl_tensor_rank(tensor) > 0 && frl_tensor_count(tensor);
}

bool npu_supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_CUSTOM)
        return (!strcmp(frl_layer_bytes(layer, FRL_ATTR_NAME, NULL), "Twice") && is_float(x)) ||
               frl_refuse(reason, "its only custom operator is Twice");
    if (op != FRL_OP_CONV &&
        (op != FRL_OP_BINARY || frl_layer_int(layer, FRL_ATTR_FUNCTION) != FRL_FN_ADD))
        return frl_refuse(reason, "it has no %s", frl_op_name(op));
    if (!takes(x) || !takes(frl_layer_input(layer, 1)) || !takes(y))
        return frl_refuse(reason, "it takes floats and quantised bytes");
    if (op == FRL_OP_CONV)
        return (frl_tensor_rank(x) == 4 && frl_layer_int(layer, FRL_ATTR_GROUPS) == 1) ||
               frl_refuse(reason, "it has no grouped or 3-D convolution");
    if (frl_layer_int(layer, FRL_ATTR_ROUNDING) == FRL_ROUNDING_FLOAT)
        return frl_refuse(reason, "it adds quantised values in integers");
    return (frl_tensor_count(x) == frl_tensor_count(y) &&
            frl_tensor_count(frl_layer_input(layer, 1)) == frl_tensor_count(y)) ||
           frl_refuse(reason, "it does not broadcast");
}

static size_t address_of(const npu_tensor *operand, size_t index)
{
    const frl_tensor *tensor = operand->tensor;
    size_t size = frl_type_size(frl_tensor_type(tensor));
    size_t row = (size_t)frl_tensor_dims(tensor)[frl_tensor_rank(tensor) - 1];
    return operand->offset + index / row * frl_round_up(row * size, NPU_ROW_ALIGNMENT) +
           index % row * size;
}

typedef union element {
    float f32;
    uint16_t f16;
    int32_t i32;
    int8_t i8;
    uint8_t u8;
} element;

/* Stored values, less their zero points, which may run along the first axis. */
static bool load(const npu_tensor *operand, double *values)
{
    const frl_tensor *tensor = operand->tensor;
    frl_type type = frl_tensor_type(tensor);
    size_t per_channel = frl_tensor_count(tensor) / (size_t)frl_tensor_dims(tensor)[0];
    for (size_t i = 0; i < frl_tensor_count(tensor); i++) {
        element stored = {0};
        if (operand->values)
            memcpy(&stored, operand->values + i * frl_type_size(type), frl_type_size(type));
        else if (!npu_read(operand->buffer, address_of(operand, i), frl_type_size(type), &stored))
            return false;
        const double readings[] = {[FRL_FLOAT32] = stored.f32,
                                   [FRL_FLOAT16] = frl_half_to_float(stored.f16),
                                   [FRL_INT8] = stored.i8,
                                   [FRL_UINT8] = stored.u8,
                                   [FRL_INT32] = stored.i32};
        values[i] = readings[type] - frl_tensor_zero_point(tensor, i / per_channel);
    }
    return true;
}

static bool store(const frl_layer *layer, const npu_tensor *operand, const double *values)
{
    const frl_tensor *tensor = operand->tensor;
    frl_type type = frl_tensor_type(tensor);
    double min = frl_layer_float(layer, FRL_ATTR_MIN);
    double max = frl_layer_float(layer, FRL_ATTR_MAX);
    for (size_t i = 0; i < frl_tensor_count(tensor); i++) {
        double value = values[i] + frl_tensor_zero_point(tensor, 0);
        value = isnan(value) ? value : fmin(fmax(value, min), max);
        element stored = {.f32 = (float)value};
        if (type == FRL_FLOAT16)
            stored.f16 = frl_float_to_half((float)value);
        else if (type == FRL_INT8)
            stored.i8 = (int8_t)fmin(fmax(value, INT8_MIN), INT8_MAX);
        else if (type == FRL_UINT8)
            stored.u8 = (uint8_t)fmin(fmax(value, 0), UINT8_MAX);
        if (!npu_write(operand->buffer, address_of(operand, i), frl_type_size(type), &stored))
            return false;
    }
    return true;
}

static double rescale(const frl_layer *layer, size_t index, double value)
{
    size_t count = 0;
    const int64_t *multipliers = frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, &count);
    int64_t rounding = frl_layer_int(layer, FRL_ATTR_ROUNDING);
    index = count > 1 ? index : 0;
    if (!rounding)
        return value;
    if (rounding == FRL_ROUNDING_FLOAT)
        return nearbyintf((float)value *
                          (float)frl_layer_floats(layer, FRL_ATTR_SCALES, NULL)[index]);
    frl_multiplier by = {(int32_t)multipliers[index],
                         (int32_t)frl_layer_ints(layer, FRL_ATTR_SHIFTS, NULL)[index]};
    return (double)frl_rescale_fixed((int64_t)value, by, rounding == FRL_ROUNDING_DOUBLE);
}

static void add(const frl_layer *layer, double *const *values)
{
    double widening = ldexp(1, (int)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT));
    for (size_t i = 0; i < frl_tensor_count(frl_layer_output(layer, 0)); i++)
        values[3][i] = rescale(layer, 2,
                               rescale(layer, 0, values[0][i] * widening) +
                                   rescale(layer, 1, values[1][i] * widening));
}

static void convolve(const frl_layer *layer, double *const *values)
{
    const int64_t *x = frl_tensor_dims(frl_layer_input(layer, 0));
    const int64_t *filter = frl_tensor_dims(frl_layer_input(layer, 1));
    const int64_t *y = frl_tensor_dims(frl_layer_output(layer, 0));
    const int64_t *strides = frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL);
    const int64_t *dilations = frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL);
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    int64_t taps = filter[1] * filter[2];
    for (int64_t pixel = 0; pixel < y[0] * y[1] * y[2]; pixel++) {
        double *sums = values[3] + pixel * y[3];
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t row =
                pixel / y[2] % y[1] * strides[0] + tap / filter[2] * dilations[0] - pads[0];
            int64_t column = pixel % y[2] * strides[1] + tap % filter[2] * dilations[1] - pads[1];
            if (row < 0 || row >= x[1] || column < 0 || column >= x[2])
                continue;
            const double *input =
                values[0] + ((pixel / y[2] / y[1] * x[1] + row) * x[2] + column) * x[3];
            for (int64_t channel = 0; channel < y[3]; channel++) {
                double sum = 0;
                for (int64_t k = 0; k < x[3]; k++)
                    sum += input[k] * values[1][(channel * taps + tap) * x[3] + k];
                sums[channel] += sum;
            }
        }
        for (int64_t channel = 0; channel < y[3]; channel++)
            sums[channel] = rescale(layer, (size_t)channel,
                                    sums[channel] + (values[2] ? values[2][channel] : 0));
    }
}

static frl_error *compute(const frl_layer *layer, const npu_tensor *operands, double *const *values)
{
    for (size_t i = 0; i < 4; i++) {
        if (operands[i].tensor && !values[i])
            return frl_error_create(FRL_ERROR_MEMORY, "out of memory");
        if (i < 3 && operands[i].tensor && !load(&operands[i], values[i]))
            return frl_error_create(FRL_ERROR_BACKEND, "input %zu is out of the device's reach", i);
    }
    if (frl_layer_op(layer) == FRL_OP_CONV)
        convolve(layer, values);
    else
        add(layer, (double *[]){values[0], values[1] ? values[1] : values[0], NULL, values[3]});
    if (!store(layer, &operands[3], values[3]))
        return frl_error_create(FRL_ERROR_BACKEND, "the output is out of the device's reach");
    return NULL;
}

frl_error *npu_execute(const npu_device *device, const frl_layer *layer, const npu_tensor *operands)
{
    double *values[4] = {0};
    for (size_t i = 0; i < FRL_COUNT_OF(values); i++) {
        if (operands[i].tensor)
            values[i] = frl_context_allocate(device->context,
                                             frl_tensor_count(operands[i].tensor) * sizeof(double));
    }
    frl_error *error = compute(layer, operands, values);
    for (size_t i = 0; i < FRL_COUNT_OF(values); i++)
        frl_context_release(device->context, values[i]);
    return error;
}
