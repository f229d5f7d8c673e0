/* A whole file, readable in memory. */
#ifndef FRL_BASE_MAPPED_FILE_H
#define FRL_BASE_MAPPED_FILE_H

#include "base/memory.h"

typedef struct frl_mapped_file {
    const uint8_t *bytes;
    size_t size;
    bool copied; /* it could not be mapped, as a pipe cannot, so it was read */
} frl_mapped_file;

/* The error gives the cause, and leaves naming the file to the caller. */
frl_error *frl_map_file(const char *path, const frl_allocator *allocator, frl_mapped_file *file);
void frl_unmap_file(frl_mapped_file *file, const frl_allocator *allocator);
/* Gives the file's pages back to the system. They return when they are next read. */
void frl_release_pages(const frl_mapped_file *file);
/* Brings in pages that are about to be read, which is quicker than by their faults. The offset must
 * be that of a page. */
void frl_fetch_pages(const frl_mapped_file *file, size_t offset, size_t bytes);

#endif
