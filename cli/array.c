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

double type_least(frl_type type)
{
    return (double)frl_type_min(type);
}

double type_greatest(frl_type type)
{
    return floor(nextafter(type == FRL_UINT64 ? 0x1p64 : (double)frl_type_max(type) + 1, 0));
}

void store_rounded(void *data, frl_type type, size_t index, double value)
{
    if (type == FRL_BOOL)
        value = value > 0.5;
    frl_store_float(data, type, index, frl_type_is_float(type) ? value : rint(value));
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
