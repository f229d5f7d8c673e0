#include "elements.h"

#include <math.h>

#include "half.h"

typedef struct type_range {
    bool is_float;
    int64_t min;
    int64_t max;
} type_range;

static const type_range ranges[] = {
    [FRL_TYPE_UNKNOWN] = {false, 0, 0},           [FRL_FLOAT32] = {true, INT64_MIN, INT64_MAX},
    [FRL_FLOAT16] = {true, INT64_MIN, INT64_MAX}, [FRL_BFLOAT16] = {true, INT64_MIN, INT64_MAX},
    [FRL_FLOAT64] = {true, INT64_MIN, INT64_MAX}, [FRL_INT8] = {false, INT8_MIN, INT8_MAX},
    [FRL_UINT8] = {false, 0, UINT8_MAX},          [FRL_INT16] = {false, INT16_MIN, INT16_MAX},
    [FRL_UINT16] = {false, 0, UINT16_MAX},        [FRL_INT32] = {false, INT32_MIN, INT32_MAX},
    [FRL_UINT32] = {false, 0, UINT32_MAX},        [FRL_INT64] = {false, INT64_MIN, INT64_MAX},
    [FRL_UINT64] = {false, 0, INT64_MAX},         [FRL_BOOL] = {false, 0, 1},
};

static const type_range *range_of(frl_type type)
{
    return &ranges[(size_t)type < sizeof ranges / sizeof *ranges ? type : FRL_TYPE_UNKNOWN];
}

bool frl_type_is_float(frl_type type)
{
    return range_of(type)->is_float;
}

bool frl_type_is_integer(frl_type type)
{
    return !range_of(type)->is_float && range_of(type)->max > 1;
}

bool frl_type_is_signed(frl_type type)
{
    return range_of(type)->min < 0;
}

int64_t frl_type_min(frl_type type)
{
    return range_of(type)->min;
}

int64_t frl_type_max(frl_type type)
{
    return range_of(type)->max;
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
