/* Lists of keys and values, in the order in which they were added. */
#include "ort.h"

static size_t place_of(const OrtKeyValuePairs *pairs, const char *key)
{
    size_t place = 0;
    while (place < pairs->count && strcmp(pairs->keys[place], key) != 0)
        place++;
    return place;
}

static bool grow(char ***texts, size_t count)
{
    char **larger = realloc((void *)*texts, (count + 1) * sizeof *larger);
    if (larger) {
        larger[count] = NULL;
        *texts = larger;
    }
    return larger != NULL;
}

static bool append_key(OrtKeyValuePairs *pairs, const char *key)
{
    if (!grow(&pairs->keys, pairs->count) || !grow(&pairs->values, pairs->count))
        return false;
    pairs->keys[pairs->count] = strdup(key);
    return pairs->keys[pairs->count] && ++pairs->count;
}

OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value)
{
    const size_t place = place_of(pairs, key);
    char *copy = strdup(value);
    if (!copy || (place == pairs->count && !append_key(pairs, key))) {
        free(copy);
        return ort_out_of_memory();
    }
    free(pairs->values[place]);
    pairs->values[place] = copy;
    return NULL;
}

OrtStatus *ort_pairs_add_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *more)
{
    for (size_t i = 0; i < more->count; i++)
        ORT_TRY(ort_pairs_set(pairs, more->keys[i], more->values[i]));
    return NULL;
}

void ort_pairs_clear(OrtKeyValuePairs *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        free(pairs->keys[i]);
        free(pairs->values[i]);
    }
    free((void *)pairs->keys);
    free((void *)pairs->values);
    *pairs = (OrtKeyValuePairs){0};
}

/* ---- The calls, none of which can report an error ---- */

void ort_CreateKeyValuePairs(OrtKeyValuePairs **out)
{
    if (out)
        *out = calloc(1, sizeof **out);
}

void ort_AddKeyValuePair(OrtKeyValuePairs *pairs, const char *key, const char *value)
{
    if (pairs && key && value)
        ort_ReleaseStatus(ort_pairs_set(pairs, key, value));
}

const char *ort_GetKeyValue(const OrtKeyValuePairs *pairs, const char *key)
{
    if (!pairs || !key)
        return NULL;
    const size_t place = place_of(pairs, key);
    return place < pairs->count ? pairs->values[place] : NULL;
}

void ort_GetKeyValuePairs(const OrtKeyValuePairs *pairs, const char *const **keys,
                          const char *const **values, size_t *count)
{
    if (!pairs || !keys || !values || !count)
        return;
    *keys = (const char *const *)pairs->keys;
    *values = (const char *const *)pairs->values;
    *count = pairs->count;
}

void ort_RemoveKeyValuePair(OrtKeyValuePairs *pairs, const char *key)
{
    if (!ort_GetKeyValue(pairs, key))
        return;
    size_t place = place_of(pairs, key);
    free(pairs->keys[place]);
    free(pairs->values[place]);
    for (pairs->count--; place < pairs->count; place++) {
        pairs->keys[place] = pairs->keys[place + 1];
        pairs->values[place] = pairs->values[place + 1];
    }
}

void ort_ReleaseKeyValuePairs(OrtKeyValuePairs *pairs)
{
    if (pairs)
        ort_pairs_clear(pairs);
    free(pairs);
}
