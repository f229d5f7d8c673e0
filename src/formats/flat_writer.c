#include "formats/flat_writer.h"

#include <string.h>

#include "numerics/checked.h"

/* Reserves bytes at the next position that is `lead` before a multiple of `alignment`. */
static size_t reserve(frl_flat_writer *writer, size_t bytes, size_t alignment, size_t lead)
{
    size_t position = frl_round_up(writer->size + lead, alignment) - lead;
    writer->size = position + bytes;
    return position;
}

void frl_flat_put(frl_flat_writer *writer, size_t position, int64_t value, size_t width)
{
    for (size_t i = 0; writer->bytes && i < width; i++)
        writer->bytes[position + i] = (uint8_t)((uint64_t)value >> 8 * i);
}

static void copy_in(frl_flat_writer *writer, size_t position, const void *bytes, size_t count)
{
    if (writer->bytes && bytes)
        memcpy(writer->bytes + position, bytes, count);
}

size_t frl_flat_begin(frl_flat_writer *writer, const char *identifier)
{
    writer->size = 8;
    copy_in(writer, 4, identifier, 4);
    return 0;
}

frl_flat_draft frl_flat_write_table(frl_flat_writer *writer, size_t slot, size_t field_count)
{
    size_t vtable_bytes = 4 + 2 * field_count;
    size_t table_bytes = 4 + 4 * field_count;
    frl_flat_draft table = {writer, reserve(writer, vtable_bytes, 2, 0)};
    table.position = reserve(writer, table_bytes, 4, 0);
    frl_flat_put(writer, table.vtable, (int64_t)vtable_bytes, 2);
    frl_flat_put(writer, table.vtable + 2, (int64_t)table_bytes, 2);
    frl_flat_put(writer, table.position, (int64_t)(table.position - table.vtable), 4);
    frl_flat_put(writer, slot, (int64_t)(table.position - slot), 4);
    return table;
}

size_t frl_flat_slot(frl_flat_draft table, size_t field)
{
    size_t offset = 4 + 4 * field;
    frl_flat_put(table.writer, table.vtable + 4 + 2 * field, (int64_t)offset, 2);
    return table.position + offset;
}

void frl_flat_write_int(frl_flat_draft table, size_t field, int64_t value)
{
    frl_flat_put(table.writer, frl_flat_slot(table, field), value, 4);
}

size_t frl_flat_write_list(frl_flat_writer *writer, size_t slot, size_t count, size_t width)
{
    size_t position = reserve(writer, 4 + count * width, 8, 4);
    frl_flat_put(writer, position, (int64_t)count, 4);
    frl_flat_put(writer, slot, (int64_t)(position - slot), 4);
    return position + 4;
}

void frl_flat_write_bytes(frl_flat_writer *writer, size_t slot, const void *bytes, size_t count)
{
    copy_in(writer, frl_flat_write_list(writer, slot, count, 1), bytes, count);
}

void frl_flat_write_string(frl_flat_writer *writer, size_t slot, const char *text)
{
    frl_flat_write_bytes(writer, slot, text, strlen(text));
    writer->size++;
}
