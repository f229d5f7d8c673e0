/* A map from addresses to addresses. It starts as zeros. */
#ifndef CLI_MAP_H
#define CLI_MAP_H

typedef struct pointer_map {
    void *root;
} pointer_map;

/* NULL if the key is not there. */
void *map_get(const pointer_map *map, const void *key);
void map_put(pointer_map *map, const void *key, void *value);
void map_free(pointer_map *map);

#endif
