/* Files that are written whole or not at all. */
#ifndef FRL_SUPPORT_WRITE_FILE_H
#define FRL_SUPPORT_WRITE_FILE_H

#include <limits.h>

#include "ferrule/ferrule.h"

typedef struct frl_piece {
    const void *bytes; /* NULL stands for zeros */
    size_t size;
} frl_piece;

/* Writes a new file beside `path` and renames it, so readers see the old contents or the new. It
 * follows a link, and keeps the permissions. A `durable` file is also whole after a loss of power.
 * A pipe, a device or standard output is simply written to. The error names the file. */
frl_error *frl_write_file(const char *path, size_t count, const frl_piece *pieces, bool durable);

/* The same in two steps, for files that are to be replaced together. */
typedef struct frl_draft {
    char target[PATH_MAX];
    char temporary[PATH_MAX]; /* the new file until it is renamed, or else "" */
} frl_draft;

/* End with frl_draft_discard, also after an error or a commit. */
frl_error *frl_draft_write(frl_draft *draft, const char *path, size_t count,
                           const frl_piece *pieces, bool durable);
frl_error *frl_draft_commit(frl_draft *draft);
void frl_draft_discard(frl_draft *draft);

#endif
