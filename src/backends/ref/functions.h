/* The meaning of each frl_function of one or two values. */
#ifndef FRL_BACKENDS_REF_FUNCTIONS_H
#define FRL_BACKENDS_REF_FUNCTIONS_H

#include "backends/ref/values.h"

/* The result is of the operands' kind, except that a truth is always `whole`. */
typedef frl_value frl_binary_fn(frl_value a, frl_value b);

frl_binary_fn *frl_binary_function(frl_function function, frl_type type);
/* What a reduction by the function gives for no values. */
frl_value frl_identity_of(frl_function function, const frl_array *array);
/* Applies a UNARY layer's function. */
void frl_apply_unary(const frl_layer *layer, frl_type type, int64_t count, frl_value *values);

#endif
