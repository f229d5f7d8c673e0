/* Writes one JSON document on stdout. `key` is NULL for the document and for an array's items. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include "common.h"

typedef struct json {
    int depth;
    bool follows; /* the next value has one before it */
    char closers[16];
} json;

void json_object(json *out, const char *key);
void json_array(json *out, const char *key);
void json_end(json *out);

/* NULL is null, and bytes that are not UTF-8 become U+FFFD. */
void json_text(json *out, const char *key, const char *text);
/* An array, from a list that ends in NULL or is NULL. */
void json_texts(json *out, const char *key, const char *const *texts);
/* NaN and the infinities are null. */
void json_number(json *out, const char *key, double value);
void json_integer(json *out, const char *key, int64_t value);
void json_bool(json *out, const char *key, bool value);
/* An open dimension or rank is null. */
void json_shape(json *out, const char *key, int rank, const int64_t *dims);

#endif
