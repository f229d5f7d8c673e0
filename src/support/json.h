/* Writing JSON. `key` is NULL for the document and for an array's items. */
#ifndef FRL_SUPPORT_JSON_H
#define FRL_SUPPORT_JSON_H

#include "ferrule/ferrule.h"

enum {
    FRL_JSON_MOST_DEPTH = 16
};

/* Start one with the first three fields. */
typedef struct frl_json {
    frl_write_fn *write;
    void *user;
    int indented_depth; /* values down to this depth have a line each */
    int depth;
    bool needs_comma;
    char closers[FRL_JSON_MOST_DEPTH];
} frl_json;

void frl_json_object(frl_json *json, const char *key);
void frl_json_array(frl_json *json, const char *key);
/* Closes the innermost object or array. */
void frl_json_end(frl_json *json);

/* NULL is null, and bytes that are not UTF-8 become U+FFFD. The result is also safe on a terminal
 * and within an HTML script. */
void frl_json_string(frl_json *json, const char *key, const char *value);
/* An array, from a list that ends in NULL or is NULL. */
void frl_json_strings(frl_json *json, const char *key, const char *const *values);
void frl_json_integer(frl_json *json, const char *key, int64_t value);
void frl_json_unsigned(frl_json *json, const char *key, uint64_t value);
/* NaN and the infinities are null. */
void frl_json_real(frl_json *json, const char *key, double value);
void frl_json_flag(frl_json *json, const char *key, bool value);
/* An array on one line. An open dimension or rank is null. */
void frl_json_shape(frl_json *json, const char *key, int rank, const int64_t *dims);

#endif
