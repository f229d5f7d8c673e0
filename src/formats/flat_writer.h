/* Writes a FlatBuffer from front to back: a table comes first, and is then linked to its children.
 *
 * Write it twice: with no bytes, which only measures, and again into that many zeroed bytes. */
#ifndef FRL_FORMATS_FLAT_WRITER_H
#define FRL_FORMATS_FLAT_WRITER_H

#include <stddef.h>
#include <stdint.h>

typedef struct frl_flat_writer {
    uint8_t *bytes;
    size_t size; /* so far */
} frl_flat_writer;

/* A table that is being filled. Its fields hold up to four bytes each. */
typedef struct frl_flat_draft {
    frl_flat_writer *writer;
    size_t vtable;
    size_t position;
} frl_flat_draft;

/* A *slot* is the position of a field or of a list's item. What is written to one is linked to it.
 * This gives the slot of the root. */
size_t frl_flat_begin(frl_flat_writer *writer, const char *identifier);
frl_flat_draft frl_flat_write_table(frl_flat_writer *writer, size_t slot, size_t field_count);
/* Makes the field present, and gives its slot. */
size_t frl_flat_slot(frl_flat_draft table, size_t field);
void frl_flat_write_int(frl_flat_draft table, size_t field, int64_t value);

void frl_flat_write_string(frl_flat_writer *writer, size_t slot, const char *text);
/* Returns the position of the first item, which is aligned to 8 bytes. */
size_t frl_flat_write_list(frl_flat_writer *writer, size_t slot, size_t count, size_t width);
/* The low `width` bytes of the value, the lowest first. */
void frl_flat_put(frl_flat_writer *writer, size_t position, int64_t value, size_t width);
/* NULL leaves zeros. */
void frl_flat_write_bytes(frl_flat_writer *writer, size_t slot, const void *bytes, size_t count);

#endif
