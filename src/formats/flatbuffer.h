/* Reads a FlatBuffer that lies at any address, checking every offset.
 *
 * A read that leaves the buffer gives an absent table, an empty vector or the fallback, and the
 * buffer keeps the first such fault. So a reader asks for frl_flat_check before it trusts or blames
 * what it has read, and not after each field. Fields are numbered as in the schema, from 0. */
#ifndef FRL_FORMATS_FLATBUFFER_H
#define FRL_FORMATS_FLATBUFFER_H

#include "base/error.h"

/* Start one as `{.bytes = ..., .size = ...}`. */
typedef struct frl_flatbuffer {
    const uint8_t *bytes;
    size_t size;
    uint64_t needed; /* the size that the first read past the end called for */
    bool malformed;
} frl_flatbuffer;

typedef struct frl_flat_table {
    frl_flatbuffer *buffer; /* NULL if the table is absent; all its fields then are too */
    size_t position;
    size_t vtable;
    size_t field_count;
} frl_flat_table;

typedef struct frl_flat_vector {
    frl_flatbuffer *buffer;
    const uint8_t *bytes; /* NULL if the vector is absent */
    size_t count;
    size_t width;
} frl_flat_vector;

/* A little-endian number of up to 8 bytes, at any address. */
uint64_t frl_little_unsigned(const uint8_t *bytes, size_t width);
int64_t frl_little_signed(const uint8_t *bytes, size_t width);

/* Whether the bytes carry this four-letter file identifier. */
bool frl_flat_is(const uint8_t *bytes, size_t size, const char *identifier);
frl_flat_table frl_flat_root(frl_flatbuffer *buffer);
/* The first fault, if there was one. */
frl_error *frl_flat_check(const frl_flatbuffer *buffer);
/* Bytes counted from the buffer's start, or NULL. */
const uint8_t *frl_flat_range(frl_flatbuffer *buffer, uint64_t offset, uint64_t size);

bool frl_flat_has(frl_flat_table table, size_t field);
int64_t frl_flat_int(frl_flat_table table, size_t field, size_t width, int64_t fallback);
uint64_t frl_flat_unsigned(frl_flat_table table, size_t field, size_t width);
float frl_flat_float(frl_flat_table table, size_t field, float fallback);
frl_flat_table frl_flat_child(frl_flat_table table, size_t field);
/* `width` is that of an element: 4 for tables and strings. */
frl_flat_vector frl_flat_list(frl_flat_table table, size_t field, size_t width);
/* Ends in a NUL within the buffer; "" if absent. */
const char *frl_flat_string(frl_flat_table table, size_t field);

/* An index that is out of range is a fault. */
int64_t frl_flat_int_at(frl_flat_vector vector, size_t index);
float frl_flat_float_at(frl_flat_vector vector, size_t index);
frl_flat_table frl_flat_table_at(frl_flat_vector vector, size_t index);
const char *frl_flat_string_at(frl_flat_vector vector, size_t index);

#endif
