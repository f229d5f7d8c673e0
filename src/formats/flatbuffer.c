#include "formats/flatbuffer.h"

#include <inttypes.h>
#include <string.h>

#include "numerics/checked.h"
#include "numerics/half.h"

enum {
    OFFSET_WIDTH = 4,
    SLOT_WIDTH = 2,
    VTABLE_HEADER = 4
};

static inline uint64_t little_word(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

uint64_t frl_little_unsigned(const uint8_t *bytes, size_t width)
{
    /* The usual widths are each one load. */
    if (width == 4)
        return little_word(bytes);
    if (width == 8)
        return little_word(bytes) | little_word(bytes + 4) << 32;
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

int64_t frl_little_signed(const uint8_t *bytes, size_t width)
{
    uint64_t sign = UINT64_C(1) << ((8 * width - 1) & 63);
    return (int64_t)((frl_little_unsigned(bytes, width) ^ sign) - sign);
}

bool frl_flat_is(const uint8_t *bytes, size_t size, const char *identifier)
{
    return size >= OFFSET_WIDTH + 4 && memcmp(bytes + OFFSET_WIDTH, identifier, 4) == 0;
}

frl_error *frl_flat_check(const frl_flatbuffer *buffer)
{
    if (buffer->needed)
        return frl_error_create(FRL_ERROR_MODEL,
                                "the file is truncated or damaged: it has %zu bytes, but refers to "
                                "data that ends at byte %" PRIu64,
                                buffer->size, buffer->needed);
    if (buffer->malformed)
        return frl_error_create(FRL_ERROR_MODEL, "the file is damaged: a table is malformed");
    return NULL;
}

const uint8_t *frl_flat_range(frl_flatbuffer *buffer, uint64_t offset, uint64_t size)
{
    uint64_t end = 0;
    if (!frl_checked_add(offset, size, &end))
        end = UINT64_MAX;
    if (end <= buffer->size)
        return buffer->bytes + offset;
    if (!buffer->needed && !buffer->malformed)
        buffer->needed = end;
    return NULL;
}

/* Where the offset that is stored at `bytes` leads. */
static uint64_t follow(const frl_flatbuffer *buffer, const uint8_t *bytes)
{
    return (uint64_t)(bytes - buffer->bytes) + frl_little_unsigned(bytes, OFFSET_WIDTH);
}

static frl_flat_table table_behind(frl_flatbuffer *buffer, const uint8_t *offset)
{
    const frl_flat_table absent = {0};
    const uint8_t *table = offset ? frl_flat_range(buffer, follow(buffer, offset), 4) : NULL;
    if (!table)
        return absent;
    int64_t vtable = (table - buffer->bytes) - frl_little_signed(table, OFFSET_WIDTH);
    if (vtable < 0) {
        buffer->malformed = true;
        return absent;
    }
    const uint8_t *header = frl_flat_range(buffer, (uint64_t)vtable, VTABLE_HEADER);
    if (!header)
        return absent;
    size_t size = (size_t)frl_little_unsigned(header, SLOT_WIDTH);
    buffer->malformed |= size < VTABLE_HEADER;
    if (size < VTABLE_HEADER || !frl_flat_range(buffer, (uint64_t)vtable, size))
        return absent;
    return (frl_flat_table){buffer, (size_t)(table - buffer->bytes), (size_t)vtable,
                            (size - VTABLE_HEADER) / SLOT_WIDTH};
}

static frl_flat_vector vector_behind(frl_flatbuffer *buffer, const uint8_t *offset, size_t width)
{
    frl_flat_vector vector = {.buffer = buffer, .width = width};
    if (!offset)
        return vector;
    uint64_t start = follow(buffer, offset);
    const uint8_t *header = frl_flat_range(buffer, start, OFFSET_WIDTH);
    if (!header)
        return vector;
    uint64_t count = frl_little_unsigned(header, OFFSET_WIDTH);
    vector.bytes = frl_flat_range(buffer, start + OFFSET_WIDTH, count * width);
    vector.count = vector.bytes ? (size_t)count : 0;
    return vector;
}

static const char *string_behind(frl_flatbuffer *buffer, const uint8_t *offset)
{
    frl_flat_vector text = vector_behind(buffer, offset, 1);
    if (!text.bytes)
        return "";
    uint64_t length = (uint64_t)(text.bytes - buffer->bytes) + text.count;
    const uint8_t *end = frl_flat_range(buffer, length, 1);
    if (!end)
        return "";
    buffer->malformed |= *end != 0;
    return *end ? "" : (const char *)text.bytes;
}

frl_flat_table frl_flat_root(frl_flatbuffer *buffer)
{
    return table_behind(buffer, frl_flat_range(buffer, 0, OFFSET_WIDTH));
}

static const uint8_t *field_bytes(frl_flat_table table, size_t field, size_t width)
{
    if (!table.buffer || field >= table.field_count)
        return NULL;
    const uint8_t *slot = table.buffer->bytes + table.vtable + VTABLE_HEADER + field * SLOT_WIDTH;
    uint64_t offset = frl_little_unsigned(slot, SLOT_WIDTH);
    return offset ? frl_flat_range(table.buffer, table.position + offset, width) : NULL;
}

bool frl_flat_has(frl_flat_table table, size_t field)
{
    return field_bytes(table, field, 1) != NULL;
}

int64_t frl_flat_int(frl_flat_table table, size_t field, size_t width, int64_t fallback)
{
    const uint8_t *bytes = field_bytes(table, field, width);
    return bytes ? frl_little_signed(bytes, width) : fallback;
}

uint64_t frl_flat_unsigned(frl_flat_table table, size_t field, size_t width)
{
    const uint8_t *bytes = field_bytes(table, field, width);
    return bytes ? frl_little_unsigned(bytes, width) : 0;
}

float frl_flat_float(frl_flat_table table, size_t field, float fallback)
{
    return frl_float_from_bits((uint32_t)frl_flat_int(table, field, 4, frl_float_bits(fallback)));
}

frl_flat_table frl_flat_child(frl_flat_table table, size_t field)
{
    return table_behind(table.buffer, field_bytes(table, field, OFFSET_WIDTH));
}

frl_flat_vector frl_flat_list(frl_flat_table table, size_t field, size_t width)
{
    return vector_behind(table.buffer, field_bytes(table, field, OFFSET_WIDTH), width);
}

const char *frl_flat_string(frl_flat_table table, size_t field)
{
    return string_behind(table.buffer, field_bytes(table, field, OFFSET_WIDTH));
}

static const uint8_t *element(frl_flat_vector vector, size_t index)
{
    if (index < vector.count)
        return vector.bytes + index * vector.width;
    if (vector.buffer)
        vector.buffer->malformed = true;
    return NULL;
}

int64_t frl_flat_int_at(frl_flat_vector vector, size_t index)
{
    const uint8_t *bytes = element(vector, index);
    return bytes ? frl_little_signed(bytes, vector.width) : 0;
}

float frl_flat_float_at(frl_flat_vector vector, size_t index)
{
    return frl_float_from_bits((uint32_t)frl_flat_int_at(vector, index));
}

frl_flat_table frl_flat_table_at(frl_flat_vector vector, size_t index)
{
    return table_behind(vector.buffer, element(vector, index));
}

const char *frl_flat_string_at(frl_flat_vector vector, size_t index)
{
    return string_behind(vector.buffer, element(vector, index));
}
