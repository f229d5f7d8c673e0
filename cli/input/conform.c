#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "input/inputs.h"

/* Floats may round to a narrower float, but not overflow. Integers must stay what they are. */
static bool convert_element(const array *from, array *to, size_t index)
{
    double value = frl_load_float(from->data, from->type, index);
    if (frl_type_is_float(to->type)) {
        store_rounded(to->data, to->type, index, value);
        double result = frl_load_float(to->data, to->type, index);
        return frl_type_is_float(from->type) ? !isinf(result) || isinf(value)
                                             : result == value && fabs(value) < 0x1p53;
    }
    int64_t whole = frl_load_int(from->data, from->type, index);
    frl_store_int(to->data, to->type, index, to->type == FRL_BOOL ? whole != 0 : whole);
    return frl_load_int(to->data, to->type, index) == whole &&
           frl_load_float(to->data, to->type, index) == value;
}

static frl_error *refuse_floats(const array *values, const frl_tensor *tensor)
{
    const char *name = frl_tensor_name(tensor);
    const char *wanted = frl_type_name(frl_tensor_type(tensor));
    if (frl_tensor_scale_count(tensor) != 1)
        return bad_input("the array is %s, but input '%s' takes %s", frl_type_name(values->type),
                         name, wanted);
    return bad_input("the array is %s, but input '%s' takes %s, quantised as round(x / %g) + %d; "
                     "--quantise does that",
                     frl_type_name(values->type), name, wanted, frl_tensor_scale(tensor, 0),
                     (int)frl_tensor_zero_point(tensor, 0));
}

static frl_error *convert(array *values, const frl_tensor *tensor)
{
    array result = *values;
    result.type = frl_tensor_type(tensor);
    if (frl_type_is_float(values->type) && !frl_type_is_float(result.type))
        return refuse_floats(values, tensor);
    TRY(array_allocate(&result));
    for (size_t i = 0; i < values->count; i++) {
        if (convert_element(values, &result, i))
            continue;
        free(result.data);
        return bad_input("the array is %s and holds %.17g, but input '%s' takes %s, which cannot",
                         frl_type_name(values->type), frl_load_float(values->data, values->type, i),
                         frl_tensor_name(tensor), frl_type_name(result.type));
    }
    free(values->data);
    *values = result;
    return NULL;
}

frl_error *array_quantise(array *values, const frl_tensor *tensor, char **description)
{
    array result = *values;
    result.type = frl_tensor_type(tensor);
    TRY(array_allocate(&result));
    for (size_t i = 0; i < values->count; i++) {
        float steps =
            (float)frl_load_float(values->data, values->type, i) / frl_tensor_scale(tensor, 0);
        store_rounded(result.data, result.type, i,
                      (double)roundf(steps) + frl_tensor_zero_point(tensor, 0));
    }
    free(values->data);
    *values = result;
    append_text(description, ", quantised");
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

frl_error *array_conform(array *values, const frl_tensor *tensor, char **description)
{
    if (values->type != frl_tensor_type(tensor)) {
        TRY(convert(values, tensor));
        append_text(description, ", converted to %s", frl_type_name(values->type));
    }
    if (lacks_only_batch(values, tensor)) {
        memmove(values->dims + 1, values->dims, (size_t)values->rank++ * sizeof *values->dims);
        values->dims[0] = 1;
        append_text(description, ", batch axis added");
    }
    return NULL;
}

/* Whether a table has the rows and columns of a matrix the wrong way round. */
static bool is_transposed(const array *table, const frl_tensor *tensor)
{
    int rank = frl_tensor_rank(tensor);
    const int64_t *dims = frl_tensor_dims(tensor);
    return table->rank == 2 && rank >= 2 && table->dims[0] != table->dims[1] &&
           dims[rank - 2] == table->dims[1] && dims[rank - 1] == table->dims[0];
}

/* A table's columns go to an open last axis, and the last open axis that is left takes the rest. */
static bool fill_open_axes(const array *values, int rank, int64_t *dims)
{
    if (values->rank == 2 && rank >= 2 && dims[rank - 1] == FRL_OPEN && dims[rank - 2] != 1)
        dims[rank - 1] = values->dims[1];
    size_t rest = values->count;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == 0 || (dims[axis] > 0 && rest % (size_t)dims[axis] != 0))
            return false;
        rest /= dims[axis] > 0 ? (size_t)dims[axis] : 1;
    }
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (dims[axis] == FRL_OPEN) {
            dims[axis] = (int64_t)rest;
            rest = 1;
        }
    }
    return rest == 1;
}

/* Whether each row of a table fills some of the last axes. */
static bool has_whole_rows(const array *table, int rank, const int64_t *dims)
{
    int64_t length = 1;
    while (rank > 0 && length < table->dims[1])
        length *= dims[--rank];
    return length == table->dims[1];
}

frl_error *array_shape_like(array *values, const frl_tensor *tensor)
{
    int rank = frl_tensor_rank(tensor);
    if (rank == FRL_OPEN)
        return NULL;
    const char *name = frl_tensor_name(tensor);
    phrase wanted = shape_phrase(frl_tensor_type(tensor), rank, frl_tensor_dims(tensor));
    if (is_transposed(values, tensor))
        return bad_input("the table has %d rows of %d, but input '%s' is %s; transpose it",
                         (int)values->dims[0], (int)values->dims[1], name, wanted.text);
    int64_t dims[FRL_MAX_RANK] = {0};
    memcpy(dims, frl_tensor_dims(tensor), (size_t)rank * sizeof *dims);
    if (!fill_open_axes(values, rank, dims))
        return frl_tensor_count(tensor) > 0
                   ? bad_input("there are %zu values, but input '%s' is %s, which takes %zu",
                               values->count, name, wanted.text, frl_tensor_count(tensor))
                   : bad_input("there are %zu values, which cannot fill input '%s', %s",
                               values->count, name, wanted.text);
    /* An open size fits any count, so only the rows can show a column too many. */
    if (values->rank == 2 && !frl_tensor_count(tensor) && !has_whole_rows(values, rank, dims))
        return bad_input("the table has %d columns, but input '%s' is %s; if its rows mean "
                         "nothing, give the size with --shape",
                         (int)values->dims[1], name, wanted.text);
    values->rank = rank;
    memcpy(values->dims, dims, sizeof dims);
    return NULL;
}
