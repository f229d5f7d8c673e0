#include "array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

frl_error *array_measure(array *values)
{
    size_t bytes = frl_type_size(values->type);
    values->count = 1;
    for (int axis = 0; axis < values->rank; axis++) {
        if (__builtin_mul_overflow(bytes, values->dims[axis], &bytes) || bytes > PTRDIFF_MAX)
            return bad_input("%s is too large",
                             shape_phrase(values->type, values->rank, values->dims).text);
        values->count *= (size_t)values->dims[axis];
    }
    return NULL;
}

frl_error *array_allocate(array *values)
{
    TRY(array_measure(values));
    values->data = calloc(array_bytes(values) + 1, 1);
    if (values->data)
        return NULL;
    return frl_error_create(FRL_ERROR_MEMORY, "there is no memory for %s",
                            shape_phrase(values->type, values->rank, values->dims).text);
}

size_t array_bytes(const array *values)
{
    return values->count * frl_type_size(values->type);
}

bool is_float(frl_type type)
{
    return type == FRL_FLOAT32 || type == FRL_FLOAT16 || type == FRL_BFLOAT16 ||
           type == FRL_FLOAT64;
}

bool is_signed(frl_type type)
{
    return type == FRL_INT8 || type == FRL_INT16 || type == FRL_INT32 || type == FRL_INT64;
}

static int value_bits(frl_type type)
{
    return type == FRL_BOOL ? 1 : 8 * (int)frl_type_size(type) - is_signed(type);
}

double type_least(frl_type type)
{
    return is_signed(type) ? -ldexp(1, value_bits(type)) : 0;
}

double type_greatest(frl_type type)
{
    return floor(nextafter(ldexp(1, value_bits(type)), 0));
}

/* The two 16-bit floats differ only in how many of their bits are the fraction. */
static int fraction_bits(frl_type type)
{
    return type == FRL_FLOAT16 ? 10 : 7;
}

static double widen(uint16_t bits, int fraction)
{
    int top = 0x7fff >> fraction;
    int exponent = (bits & 0x7fff) >> fraction;
    int digits = bits & ((1 << fraction) - 1);
    double magnitude = digits ? NAN : INFINITY;
    if (exponent == 0)
        magnitude = ldexp(digits, 1 - top / 2 - fraction);
    else if (exponent < top)
        magnitude = ldexp(digits + (1 << fraction), exponent - top / 2 - fraction);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t narrow(double value, int fraction)
{
    int top = 0x7fff >> fraction;
    int bits = top << fraction;
    if (isnan(value))
        return 0x7fff;
    if (fabs(value) < ldexp(1, top / 2 + 1)) {
        int least = 1 - top / 2;
        int exponent = fabs(value) < ldexp(1, least) ? least : ilogb(value);
        /* Rounding up carries into the exponent, and from there into infinity. */
        bits =
            ((exponent - least) << fraction) + (int)rint(ldexp(fabs(value), fraction - exponent));
    }
    return (uint16_t)(bits | (signbit(value) ? 0x8000 : 0));
}

int64_t integer_get(frl_type type, const void *data, size_t index)
{
    switch (type) {
    case FRL_INT8:
        return ((const int8_t *)data)[index];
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
        return ((const uint8_t *)data)[index];
    }
}

void integer_set(frl_type type, void *data, size_t index, int64_t value)
{
    size_t size = frl_type_size(type);
    if (size == 1)
        ((uint8_t *)data)[index] = (uint8_t)value;
    else if (size == 2)
        ((uint16_t *)data)[index] = (uint16_t)value;
    else if (size == 4)
        ((uint32_t *)data)[index] = (uint32_t)value;
    else
        ((int64_t *)data)[index] = value;
}

double element_get(frl_type type, const void *data, size_t index)
{
    if (type == FRL_FLOAT32)
        return ((const float *)data)[index];
    if (type == FRL_FLOAT64)
        return ((const double *)data)[index];
    if (is_float(type))
        return widen(((const uint16_t *)data)[index], fraction_bits(type));
    if (type == FRL_UINT64)
        return (double)((const uint64_t *)data)[index];
    return (double)integer_get(type, data, index);
}

void element_set(frl_type type, void *data, size_t index, double value)
{
    if (type == FRL_FLOAT32) {
        ((float *)data)[index] = (float)value;
    } else if (type == FRL_FLOAT64) {
        ((double *)data)[index] = value;
    } else if (is_float(type)) {
        ((uint16_t *)data)[index] = narrow(value, fraction_bits(type));
    } else {
        value = isnan(value) ? 0 : fmin(fmax(rint(value), type_least(type)), type_greatest(type));
        integer_set(type, data, index, value < 0 ? (int64_t)value : (int64_t)(uint64_t)value);
    }
}

phrase shape_phrase(frl_type type, int rank, const int64_t *dims)
{
    char *text = format_text("%s [%s", frl_type_name(type), rank < 0 ? "..." : "");
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            append_text(&text, "%s?", axis ? ", " : "");
        else
            append_text(&text, "%s%" PRId64, axis ? ", " : "", dims[axis]);
    }
    phrase result;
    snprintf(result.text, sizeof result.text, "%s]", text);
    free(text);
    return result;
}
