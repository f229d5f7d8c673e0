/* A file's bytes in memory. They are a copy, which nothing that happens to the file can change,
 * unless the caller asks for a mapping. Errors give the cause, and leave naming the file to the
 * caller. */
#ifndef FRL_BASE_READ_FILE_H
#define FRL_BASE_READ_FILE_H

#include <sys/stat.h>

#include "base/cancellation.h"
#include "base/memory.h"

typedef enum frl_file_storage {
    FRL_FILE_ALLOCATED, /* a small file or a pipe, read whole when it is opened */
    FRL_FILE_PAGED,     /* anonymous pages, which are zeros until they are loaded */
    FRL_FILE_MAPPED,
} frl_file_storage;

typedef struct frl_file {
    const uint8_t *bytes; /* aligned to a cache line */
    size_t size;
    frl_file_storage storage;
    struct stat opened;

    /* Of a paged file. It stays open, unless the process is short of descriptors: then `fd` is
     * negative, and each read opens `path`. */
    int fd;
    char *path;
    size_t loaded_bytes;
    bool is_whole;
} frl_file;

frl_error *frl_file_open(const char *path, bool maps, const frl_allocator *allocator,
                         frl_file *file);
/* Takes a zeroed one too. */
void frl_file_close(frl_file *file, const frl_allocator *allocator);

/* Makes a range of `bytes` valid, or fails if the file has changed since it was opened. */
frl_error *frl_file_load(frl_file *file, size_t offset, size_t bytes,
                         frl_cancellation *cancellation);
/* The same with whatever the file holds now, for a caller who has a checksum of the range. */
frl_error *frl_file_load_unchecked(const frl_file *file, size_t offset, size_t bytes);
/* The error for a file that no longer holds what it did. */
frl_error *frl_file_changed(const char *when);

/* Narrows a range of a paged file to the whole pages within it, of which there may be none. */
void frl_file_whole_pages(size_t *offset, size_t *bytes);
/* Gives such pages back to the system. They then read as zeros. */
void frl_file_discard(const frl_file *file, size_t offset, size_t bytes);
/* Gives a mapped file's pages back to the system. They return when they are next read. */
void frl_file_release_mapping(const frl_file *file);

#endif
