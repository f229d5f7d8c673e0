/* Values in the command's own memory. */
#ifndef CLI_ARRAY_H
#define CLI_ARRAY_H

#include "common.h"
#include "numerics/elements.h"

typedef struct array {
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
    size_t count;
    void *data; /* packed in row-major order; the owner frees it */
} array;

/* Sets `count` from the shape, or fails if the array could not be addressed. */
frl_error *array_measure(array *values);
/* Measures, and sets `data` to zeros. */
frl_error *array_allocate(array *values);
size_t array_bytes(const array *values);

/* The least and greatest doubles that an integer type holds. */
double type_least(frl_type type);
double type_greatest(frl_type type);
/* As frl_store_float, but an integer type takes the nearest value, with ties to even. */
void store_rounded(void *data, frl_type type, size_t index, double value);

/* "float32 [1, ?, 3]" */
phrase shape_phrase(frl_type type, int rank, const int64_t *dims);

#endif
