/* A hash table from names, which need not end in NUL, to pointers. */
#ifndef FRL_BASE_NAME_MAP_H
#define FRL_BASE_NAME_MAP_H

#include "base/memory.h"

typedef struct frl_name_entry frl_name_entry;

/* Start one as `{.arena = ...}`. It borrows the names. */
typedef struct frl_name_map {
    frl_arena *arena;
    frl_name_entry *entries;
    size_t capacity;
    size_t count;
} frl_name_map;

void *frl_name_map_get(const frl_name_map *map, const char *name, size_t length);
/* Adds or replaces. Returns false if there is no memory. */
bool frl_name_map_put(frl_name_map *map, const char *name, size_t length, void *value);

#endif
