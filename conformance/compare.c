#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "trial.h"

/* The relative L2 error that is allowed, and the size below which an element counts as that size.
 */
typedef struct tolerance {
    double bound;
    double floor;
} tolerance;

static const tolerance single = {1e-4, 0.01};
/* A few roundings of 2^-11 each, which fusion may leave out. */
static const tolerance half = {4e-3, 0.5};

static frl_error *mismatch(const frl_tensor *expected, const void *actual, size_t index)
{
    frl_type type = frl_tensor_type(expected);
    const void *wanted = frl_tensor_data(expected);
    char *place = format_text("%s", "");
    size_t stride = frl_tensor_count(expected);
    for (int axis = 0; axis < frl_tensor_rank(expected); axis++) {
        size_t size = (size_t)frl_tensor_dims(expected)[axis];
        stride /= size;
        append_text(&place, "%s%zu", axis ? ", " : "", index / stride % size);
    }
    frl_error *error =
        frl_type_is_float(type)
            ? bad_input("element [%s] is %.9g, but ref gives %.9g", place,
                        frl_load_float(actual, type, index), frl_load_float(wanted, type, index))
            : bad_input("element [%s] is %" PRId64 ", but ref gives %" PRId64, place,
                        frl_load_int(actual, type, index), frl_load_int(wanted, type, index));
    free(place);
    return error;
}

static frl_error *compare_floats(const frl_tensor *expected, const void *actual, tolerance allowed)
{
    frl_type type = frl_tensor_type(expected);
    size_t count = frl_tensor_count(expected);
    double error = 0;
    double size = 0;
    double worst = 0;
    size_t worst_index = 0;
    for (size_t i = 0; i < count; i++) {
        double wanted = frl_load_float(frl_tensor_data(expected), type, i);
        double got = frl_load_float(actual, type, i);
        if (!isfinite(wanted) || !isfinite(got)) {
            if (got != wanted && !(isnan(got) && isnan(wanted)))
                return mismatch(expected, actual, i);
            continue;
        }
        error += (got - wanted) * (got - wanted);
        size += wanted * wanted;
        if (fabs(got - wanted) > 2 * worst) {
            worst = fabs(got - wanted);
            worst_index = i;
        }
    }
    size = fmax(size, allowed.floor * allowed.floor * (double)count);
    if (error <= allowed.bound * allowed.bound * size)
        return NULL;
    return frl_error_wrap(mismatch(expected, actual, worst_index),
                          "the relative error is %.2g, above %g", sqrt(error / size),
                          allowed.bound);
}

frl_error *compare_values(const frl_tensor *expected, const void *actual, bool half_precision)
{
    frl_type type = frl_tensor_type(expected);
    if (frl_type_is_float(type))
        return compare_floats(expected, actual,
                              half_precision || frl_type_size(type) == 2 ? half : single);
    for (size_t i = 0; i < frl_tensor_count(expected); i++) {
        if (frl_load_int(actual, type, i) != frl_load_int(frl_tensor_data(expected), type, i))
            return mismatch(expected, actual, i);
    }
    return NULL;
}
