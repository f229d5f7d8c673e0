#include "base/name_map.h"

#include "support/hash.h"

struct frl_name_entry {
    const char *name;
    size_t length;
    void *value;
};

static frl_name_entry *find(const frl_name_map *map, const char *name, size_t length)
{
    size_t slot = (size_t)frl_hash_bytes(0, name, length);
    for (;; slot++) {
        frl_name_entry *entry = &map->entries[slot & (map->capacity - 1)];
        if (!entry->name || (entry->length == length && !memcmp(entry->name, name, length)))
            return entry;
    }
}

static bool grow(frl_name_map *map)
{
    frl_name_map larger = *map;
    larger.capacity = map->capacity ? 4 * map->capacity : 16;
    larger.entries = frl_arena_allocate(map->arena, larger.capacity, sizeof(frl_name_entry));
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const frl_name_entry *entry = &map->entries[i];
        if (entry->name)
            *find(&larger, entry->name, entry->length) = *entry;
    }
    *map = larger;
    return true;
}

void *frl_name_map_get(const frl_name_map *map, const char *name, size_t length)
{
    return map->count ? find(map, length ? name : "", length)->value : NULL;
}

bool frl_name_map_put(frl_name_map *map, const char *name, size_t length, void *value)
{
    if (2 * map->count >= map->capacity && !grow(map))
        return false;
    name = length ? name : "";
    frl_name_entry *entry = find(map, name, length);
    map->count += !entry->name;
    *entry = (frl_name_entry){name, length, value};
    return true;
}
