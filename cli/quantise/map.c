#include "quantise/map.h"

#include <search.h>
#include <stdlib.h>

#include "common.h"

typedef struct pair {
    uintptr_t key;
    void *value;
} pair;

static int by_key(const void *left, const void *right)
{
    const uintptr_t a = ((const pair *)left)->key;
    const uintptr_t b = ((const pair *)right)->key;
    return (a > b) - (a < b);
}

void *map_get(const pointer_map *map, const void *key)
{
    pair *const *found = tfind(&(pair){(uintptr_t)key}, &map->root, by_key);
    return found ? (*found)->value : NULL;
}

void map_put(pointer_map *map, const void *key, void *value)
{
    pair *added = allocate(1, sizeof *added);
    added->key = (uintptr_t)key;
    pair *held = *(pair **)or_exit(tsearch(added, &map->root, by_key));
    held->value = value;
    if (held != added)
        free(added);
}

void map_free(pointer_map *map)
{
    tdestroy(map->root, free);
    map->root = NULL;
}
