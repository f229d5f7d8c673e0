/* Ferrule's own format, which holds graphs as the builder takes them. docs/internals/formats.md
 * gives its grammar. The reader and the writer know no operator: they follow the layer table. */
#ifndef FRL_FORMATS_SAVED_H
#define FRL_FORMATS_SAVED_H

#include "formats/formats.h"

#define FRL_SAVED_MAGIC "\211FRL\r\n\032\n"

enum {
    FRL_SAVED_VERSION = 2,
    FRL_SAVED_ALIGNMENT = 64,
};

/* Little-endian. The description follows, then the constants' values, and from version 2 the
 * frl_checksum of all that. */
typedef struct frl_saved_header {
    char magic[8];
    uint64_t version;
    uint64_t description_bytes;
    uint64_t value_bytes;
} frl_saved_header;

/* A tensor, origin or body is written in full where it is first named, and by number after that. */
enum {
    FRL_SAVED_NONE = 0,
    FRL_SAVED_NEW = 1,
    FRL_SAVED_FIRST = 2,
};

/* Version 1 does not store the kinds of states, so they are told from the graphs (saved_migrate.c).
 */
void frl_saved_infer_state_kinds(frl_model *model, frl_arena *scratch);

static inline size_t frl_saved_values_start(size_t description_bytes)
{
    return frl_round_up(sizeof(frl_saved_header) + description_bytes, FRL_SAVED_ALIGNMENT);
}

#endif
