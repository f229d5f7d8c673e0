#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "inputs.h"

/* Floats may round to a narrower float, but not overflow. Integers must stay what they are. */
static bool convert_element(const array *from, array *to, size_t index)
{
    double value = element_get(from->type, from->data, index);
    if (is_float(to->type)) {
        element_set(to->type, to->data, index, value);
        double result = element_get(to->type, to->data, index);
        return is_float(from->type) ? !isinf(result) || isinf(value)
                                    : result == value && fabs(value) < 0x1p53;
    }
    int64_t whole = integer_get(from->type, from->data, index);
    integer_set(to->type, to->data, index, to->type == FRL_BOOL ? whole != 0 : whole);
    return integer_get(to->type, to->data, index) == whole &&
           element_get(to->type, to->data, index) == value;
}

static frl_error *refuse_floats(const array *values, const frl_tensor *tensor)
{
    const char *name = frl_tensor_name(tensor);
    const char *wanted = frl_type_name(frl_tensor_type(tensor));
    if (frl_tensor_scale_count(tensor) != 1)
        return bad_input("the array is %s, but input '%s' takes %s", frl_type_name(values->type),
                         name, wanted);
    return bad_input("the array is %s, but input '%s' takes %s, quantised as round(x / %g) + %d",
                     frl_type_name(values->type), name, wanted, frl_tensor_scale(tensor, 0),
                     (int)frl_tensor_zero_point(tensor, 0));
}

static frl_error *convert(array *values, const frl_tensor *tensor)
{
    array result = *values;
    result.type = frl_tensor_type(tensor);
    if (is_float(values->type) && !is_float(result.type))
        return refuse_floats(values, tensor);
    TRY(array_allocate(&result));
    for (size_t i = 0; i < values->count; i++) {
        if (convert_element(values, &result, i))
            continue;
        free(result.data);
        return bad_input("the array is %s and holds %.17g, but input '%s' takes %s, which cannot",
                         frl_type_name(values->type), element_get(values->type, values->data, i),
                         frl_tensor_name(tensor), frl_type_name(result.type));
    }
    free(values->data);
    *values = result;
    return NULL;
}

static bool lacks_only_batch(const array *values, const frl_tensor *tensor)
{
    const int64_t *dims = frl_tensor_dims(tensor);
    if (frl_tensor_rank(tensor) != values->rank + 1 || (dims[0] != 1 && dims[0] != FRL_OPEN))
        return false;
    for (int axis = 0; axis < values->rank; axis++) {
        if (dims[axis + 1] != FRL_OPEN && dims[axis + 1] != values->dims[axis])
            return false;
    }
    return true;
}

frl_error *array_conform(array *values, const frl_tensor *tensor, char **story)
{
    if (values->type != frl_tensor_type(tensor)) {
        TRY(convert(values, tensor));
        append_text(story, ", converted to %s", frl_type_name(values->type));
    }
    if (lacks_only_batch(values, tensor)) {
        memmove(values->dims + 1, values->dims, (size_t)values->rank++ * sizeof *values->dims);
        values->dims[0] = 1;
        append_text(story, ", batch axis added");
    }
    return NULL;
}
