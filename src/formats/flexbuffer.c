#include "formats/flexbuffer.h"

#include <string.h>

#include "formats/flatbuffer.h"
#include "numerics/checked.h"
#include "numerics/half.h"

/* A type byte holds one of these, above two bits that give the width of what it points to. */
enum {
    FLEX_INT = 1,
    FLEX_UNSIGNED = 2,
    FLEX_FLOAT = 3,
    FLEX_STRING = 5,
    FLEX_INDIRECT_INT = 6,
    FLEX_INDIRECT_FLOAT = 8,
    FLEX_MAP = 9,
    FLEX_LIST = 10,
    FLEX_INT_LIST = 11,
    FLEX_FLOAT_LIST = 13,
    FLEX_BOOL = 26,
};

static bool is_width(uint64_t width)
{
    return width <= 8 && frl_is_power_of_two((size_t)width);
}

static size_t target_width(uint8_t type)
{
    return (size_t)1 << (type & 3);
}

/* Offsets point backwards, from where they are stored. */
static bool follow(const uint8_t *bytes, size_t position, size_t width, size_t *target)
{
    return frl_checked_sub(position, frl_little_unsigned(bytes + position, width), target);
}

bool frl_flex_open(const uint8_t *bytes, size_t size, frl_flex_map *map)
{
    if (size < 3)
        return false;
    size_t root_width = bytes[size - 1];
    uint8_t type = bytes[size - 2];
    if (!is_width(root_width) || root_width > size - 2 || type >> 2 != FLEX_MAP)
        return false;

    /* Before the values lie the keys' offset, their width and the count; after them, the types. */
    size_t width = target_width(type);
    size_t values = 0;
    size_t keys = 0;
    if (!follow(bytes, size - 2 - root_width, root_width, &values) || values < 3 * width ||
        !follow(bytes, values - 3 * width, width, &keys))
        return false;
    uint64_t key_width = frl_little_unsigned(bytes + values - 2 * width, width);
    uint64_t count = frl_little_unsigned(bytes + values - width, width);
    if (!is_width(key_width) || count > (size - values) / (width + 1) ||
        count > (size - keys) / key_width)
        return false;
    *map = (frl_flex_map){bytes, size, (size_t)count, values, width, keys, (size_t)key_width};
    return true;
}

/* A value as it lies in a map or a list. */
typedef struct slot {
    size_t position, width;
    uint8_t packed;
} slot;

static bool find(const frl_flex_map *map, const char *key, slot *found)
{
    size_t size = strlen(key) + 1;
    size_t width = map->value_width;
    for (size_t i = 0; i < map->count; i++) {
        size_t name = 0;
        if (follow(map->bytes, map->keys + i * map->key_width, map->key_width, &name) &&
            size <= map->size - name && memcmp(map->bytes + name, key, size) == 0) {
            *found = (slot){map->values + i * width, width,
                            map->bytes[map->values + map->count * width + i]};
            return true;
        }
    }
    return false;
}

static bool number_at(const frl_flex_map *map, slot at, double *value)
{
    size_t width = at.width;
    size_t position = at.position;
    int type = at.packed >> 2;
    if (type >= FLEX_INDIRECT_INT && type <= FLEX_INDIRECT_FLOAT) {
        if (!follow(map->bytes, position, width, &position))
            return false;
        width = target_width(at.packed);
        type += FLEX_INT - FLEX_INDIRECT_INT;
    }
    if (width > map->size - position)
        return false;

    uint64_t bits = frl_little_unsigned(map->bytes + position, width);
    if (type == FLEX_INT)
        *value = (double)frl_little_signed(map->bytes + position, width);
    else if (type == FLEX_UNSIGNED || type == FLEX_BOOL)
        *value = (double)bits;
    else if (type == FLEX_FLOAT && width == sizeof(float))
        *value = frl_float_from_bits((uint32_t)bits);
    else if (type == FLEX_FLOAT && width == sizeof(double))
        memcpy(value, &bits, sizeof *value);
    else
        return false;
    return true;
}

bool frl_flex_number(const frl_flex_map *map, const char *key, double *value)
{
    slot at;
    return find(map, key, &at) && number_at(map, at, value);
}

bool frl_flex_has(const frl_flex_map *map, const char *key)
{
    slot at;
    return find(map, key, &at);
}

/* Where a string or a list starts, and how many items it claims to have, if the buffer has at least
 * a byte for each. */
static bool items_of(const frl_flex_map *map, slot at, size_t *count, size_t *first)
{
    size_t width = target_width(at.packed);
    if (!follow(map->bytes, at.position, at.width, first) || *first < width)
        return false;
    const uint64_t claimed = frl_little_unsigned(map->bytes + *first - width, width);
    *count = (size_t)claimed;
    return claimed <= map->size - *first;
}

bool frl_flex_list(const frl_flex_map *map, const char *key, size_t capacity, double *values,
                   size_t *length)
{
    slot at;
    size_t first = 0;
    size_t count = 0;
    if (!find(map, key, &at) || !items_of(map, at, &count, &first))
        return false;
    int type = at.packed >> 2;
    size_t width = target_width(at.packed);
    /* A list of no one type is followed by a type for each item. */
    if (type < FLEX_LIST || type > FLEX_FLOAT_LIST ||
        count > (map->size - first) / (width + (type == FLEX_LIST)))
        return false;
    *length = count;
    for (size_t i = 0; i < FRL_MIN(count, capacity); i++) {
        uint8_t packed = type == FLEX_LIST ? map->bytes[first + count * width + i]
                                           : (uint8_t)((type - FLEX_INT_LIST + FLEX_INT) << 2);
        if (!number_at(map, (slot){first + i * width, width, packed}, &values[i]))
            return false;
    }
    return true;
}

bool frl_flex_numbers(const frl_flex_map *map, const char *key, size_t count, double *values)
{
    size_t length = 0;
    return frl_flex_list(map, key, count, values, &length) && length == count;
}

const char *frl_flex_text(const frl_flex_map *map, const char *key, size_t *length)
{
    slot at;
    size_t first = 0;
    const bool is_text =
        find(map, key, &at) && at.packed >> 2 == FLEX_STRING && items_of(map, at, length, &first);
    return is_text ? (const char *)map->bytes + first : NULL;
}

bool frl_flex_says(const frl_flex_map *map, const char *key, const char *text)
{
    size_t length = 0;
    const char *found = frl_flex_text(map, key, &length);
    return found && length == strlen(text) && memcmp(found, text, length) == 0;
}
