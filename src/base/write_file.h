/* Files that are written whole or not at all. */
#ifndef FRL_BASE_WRITE_FILE_H
#define FRL_BASE_WRITE_FILE_H

#include "ferrule/ferrule.h"

typedef struct frl_piece {
    const void *bytes; /* NULL stands for zeros */
    size_t size;
} frl_piece;

/* Writes a new file beside `path` and renames it, so readers see the old contents or the new. It
 * follows a link, and keeps the permissions. A `durable` file is also whole after a loss of power.
 * A pipe or a device is simply written to. The error names the file. */
frl_error *frl_write_file(const char *path, size_t count, const frl_piece *pieces, bool durable);

#endif
