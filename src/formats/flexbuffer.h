/* Reads a FlexBuffer whose root is a map, at any address, checking every offset. */
#ifndef FRL_FORMATS_FLEXBUFFER_H
#define FRL_FORMATS_FLEXBUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct frl_flex_map {
    const uint8_t *bytes;
    size_t size;
    size_t count;
    size_t values;
    size_t value_width;
    size_t keys;
    size_t key_width;
} frl_flex_map;

/* False if the bytes are not such a buffer. */
bool frl_flex_open(const uint8_t *bytes, size_t size, frl_flex_map *map);
bool frl_flex_has(const frl_flex_map *map, const char *key);
/* False if the key is missing, or its value is not an integer, a float or a bool. */
bool frl_flex_number(const frl_flex_map *map, const char *key, double *value);
/* Likewise for a list of exactly `count` numbers. */
bool frl_flex_numbers(const frl_flex_map *map, const char *key, size_t count, double *values);
/* Likewise for a list of any length, of which it reads the first `capacity`. */
bool frl_flex_list(const frl_flex_map *map, const char *key, size_t capacity, double *values,
                   size_t *length);
/* NULL if the key is missing, or its value is not a string. It need not end in a NUL. */
const char *frl_flex_text(const frl_flex_map *map, const char *key, size_t *length);
/* Whether the key's value is that string. */
bool frl_flex_says(const frl_flex_map *map, const char *key, const char *text);

#endif
