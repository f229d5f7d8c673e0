/* Values in the command's own memory, and access to elements of any type. */
#ifndef CLI_ARRAY_H
#define CLI_ARRAY_H

#include "common.h"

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

bool is_float(frl_type type);
bool is_signed(frl_type type);
/* An integer type's least and greatest values. */
double type_least(frl_type type);
double type_greatest(frl_type type);

/* Rounds 64-bit integers beyond 2^53. */
double element_get(frl_type type, const void *data, size_t index);
/* Rounds to the nearest, ties to even. Integers saturate, and take NaN as 0. */
void element_set(frl_type type, void *data, size_t index, double value);
/* Exact, for integer types. Values wrap. */
int64_t integer_get(frl_type type, const void *data, size_t index);
void integer_set(frl_type type, void *data, size_t index, int64_t value);

/* "float32 [1, ?, 3]" */
phrase shape_phrase(frl_type type, int rank, const int64_t *dims);

#endif
