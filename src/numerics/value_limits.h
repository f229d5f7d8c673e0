/* A resolved FRL_OP_CHECK layer's limits and its error, for backends. */
#ifndef FERRULE_NUMERICS_VALUE_LIMITS_H
#define FERRULE_NUMERICS_VALUE_LIMITS_H

#include <inttypes.h>

#include "ferrule/backend.h"

typedef struct frl_limits {
    int64_t least, most;
} frl_limits;

static inline frl_limits frl_limits_of(const frl_layer *layer)
{
    const double *limits = frl_layer_floats(layer, FRL_ATTR_LIMITS, NULL);
    return (frl_limits){(int64_t)limits[0], (int64_t)limits[1]};
}

/* The error for the first of the values that is outside the layer's limits, or NULL. */
static inline frl_error *frl_check_values(const frl_layer *layer, const int64_t *values,
                                          size_t count)
{
    const frl_limits limits = frl_limits_of(layer);
    size_t i = 0;
    while (i < count && values[i] >= limits.least && values[i] <= limits.most)
        i++;
    if (i == count)
        return NULL;
    const char *name = frl_layer_has(layer, FRL_ATTR_NAME)
                           ? frl_layer_bytes(layer, FRL_ATTR_NAME, NULL)
                           : "a value";
    if (limits.least == limits.most)
        return frl_error_create(FRL_ERROR_INPUT, "%s is %" PRId64 " but must be %" PRId64, name,
                                values[i], limits.least);
    return frl_error_create(FRL_ERROR_INPUT,
                            "%s is %" PRId64 " but must be from %" PRId64 " to %" PRId64, name,
                            values[i], limits.least, limits.most);
}

#endif
