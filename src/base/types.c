#include "base/types.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/half.h"

typedef struct type_facts {
    const char *name;
    size_t size;
    bool is_float;
    int64_t min;
    int64_t max;
} type_facts;

static const type_facts types[] = {
    [FRL_TYPE_UNKNOWN] = {"unknown", 0, false, 0, 0},
    [FRL_FLOAT32] = {"float32", 4, true, INT64_MIN, INT64_MAX},
    [FRL_FLOAT16] = {"float16", 2, true, INT64_MIN, INT64_MAX},
    [FRL_BFLOAT16] = {"bfloat16", 2, true, INT64_MIN, INT64_MAX},
    [FRL_FLOAT64] = {"float64", 8, true, INT64_MIN, INT64_MAX},
    [FRL_INT8] = {"int8", 1, false, INT8_MIN, INT8_MAX},
    [FRL_UINT8] = {"uint8", 1, false, 0, UINT8_MAX},
    [FRL_INT16] = {"int16", 2, false, INT16_MIN, INT16_MAX},
    [FRL_UINT16] = {"uint16", 2, false, 0, UINT16_MAX},
    [FRL_INT32] = {"int32", 4, false, INT32_MIN, INT32_MAX},
    [FRL_UINT32] = {"uint32", 4, false, 0, UINT32_MAX},
    [FRL_INT64] = {"int64", 8, false, INT64_MIN, INT64_MAX},
    [FRL_UINT64] = {"uint64", 8, false, 0, INT64_MAX},
    [FRL_BOOL] = {"bool", 1, false, 0, 1},
};

static const type_facts *facts(frl_type type)
{
    return &types[(size_t)type < FRL_COUNT_OF(types) ? type : FRL_TYPE_UNKNOWN];
}

const char *frl_type_name(frl_type type)
{
    return facts(type)->name;
}

size_t frl_type_size(frl_type type)
{
    return facts(type)->size;
}

bool frl_type_is_float(frl_type type)
{
    return facts(type)->is_float;
}

bool frl_type_is_integer(frl_type type)
{
    return !facts(type)->is_float && facts(type)->max > 1;
}

bool frl_type_is_signed(frl_type type)
{
    return facts(type)->min < 0;
}

int64_t frl_type_min(frl_type type)
{
    return facts(type)->min;
}

int64_t frl_type_max(frl_type type)
{
    return facts(type)->max;
}

static int64_t saturate(double value, frl_type type)
{
    if (isnan(value))
        return 0;
    if (value <= (double)frl_type_min(type))
        return frl_type_min(type);
    return value >= (double)frl_type_max(type) ? frl_type_max(type) : (int64_t)value;
}

/* Keeps in the last bit that something was cut off, so that rounding once more is not misled. */
static float round_to_odd(double value)
{
    float nearest = (float)value;
    if (!isfinite(nearest) || (double)nearest == value)
        return nearest;
    uint32_t toward_zero = frl_float_bits(nearest) - (fabs((double)nearest) > fabs(value));
    return frl_float_from_bits(toward_zero | 1);
}

double frl_load_float(const void *data, frl_type type, size_t index)
{
    switch (type) {
    case FRL_FLOAT32:
        return ((const float *)data)[index];
    case FRL_FLOAT16:
        return frl_half_to_float(((const uint16_t *)data)[index]);
    case FRL_BFLOAT16:
        return frl_bfloat_to_float(((const uint16_t *)data)[index]);
    case FRL_FLOAT64:
        return ((const double *)data)[index];
    case FRL_UINT64:
        return (double)((const uint64_t *)data)[index];
    default:
        return (double)frl_load_int(data, type, index);
    }
}

int64_t frl_load_int(const void *data, frl_type type, size_t index)
{
    switch (type) {
    case FRL_INT8:
        return ((const int8_t *)data)[index];
    case FRL_UINT8:
        return ((const uint8_t *)data)[index];
    case FRL_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case FRL_INT16:
        return ((const int16_t *)data)[index];
    case FRL_UINT16:
        return ((const uint16_t *)data)[index];
    case FRL_INT32:
        return ((const int32_t *)data)[index];
    case FRL_UINT32:
        return ((const uint32_t *)data)[index];
    case FRL_INT64:
    case FRL_UINT64:
        return ((const int64_t *)data)[index];
    default:
        return frl_type_is_float(type) ? saturate(frl_load_float(data, type, index), FRL_INT64) : 0;
    }
}

void frl_store_float(void *data, frl_type type, size_t index, double value)
{
    switch (type) {
    case FRL_FLOAT32:
        ((float *)data)[index] = (float)value;
        break;
    case FRL_FLOAT16:
        ((uint16_t *)data)[index] = frl_float_to_half(round_to_odd(value));
        break;
    case FRL_BFLOAT16:
        ((uint16_t *)data)[index] = frl_float_to_bfloat(round_to_odd(value));
        break;
    case FRL_FLOAT64:
        ((double *)data)[index] = value;
        break;
    case FRL_UINT64:
        ((uint64_t *)data)[index] = value >= 0x1p64 ? UINT64_MAX : (uint64_t)fmax(value, 0);
        break;
    case FRL_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        frl_store_int(data, type, index, saturate(value, type));
    }
}

void frl_store_int(void *data, frl_type type, size_t index, int64_t value)
{
    if (frl_type_is_float(type))
        frl_store_float(data, type, index, (double)value);
    else if (type == FRL_BOOL)
        ((uint8_t *)data)[index] = value != 0;
    else if (frl_type_size(type) == 1)
        ((uint8_t *)data)[index] = (uint8_t)value;
    else if (frl_type_size(type) == 2)
        ((uint16_t *)data)[index] = (uint16_t)value;
    else if (frl_type_size(type) == 4)
        ((uint32_t *)data)[index] = (uint32_t)value;
    else if (frl_type_size(type) == 8)
        ((int64_t *)data)[index] = value;
}

frl_shape_text frl_shape_text_of(int rank, const int64_t *dims)
{
    if (rank < 0)
        return (frl_shape_text){"any shape"};
    frl_shape_text shape = {"scalar"};
    size_t length = 0;
    for (int axis = 0; axis < FRL_MIN(rank, FRL_MAX_RANK); axis++) {
        char *end = shape.text + length;
        size_t room = sizeof shape.text - length;
        const char *cross = axis ? "x" : "";
        length +=
            (size_t)(dims[axis] == FRL_OPEN ? snprintf(end, room, "%s?", cross)
                                            : snprintf(end, room, "%s%" PRId64, cross, dims[axis]));
    }
    return shape;
}
