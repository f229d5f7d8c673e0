/* Files in `cache_dir`. Each is named by a kind and a key, and holds what can be made again, so one
 * that is missing, damaged or of another release is simply not found. */
#ifndef FRL_BASE_CACHE_FILE_H
#define FRL_BASE_CACHE_FILE_H

#include "base/checksum.h"
#include "base/read_file.h"
#include "support/write_file.h"

typedef struct frl_cache_name {
    const char *folder;
    const char *kind;      /* a word, which becomes the file's extension */
    uint64_t key;          /* a hash of all that the contents depend on */
    bool outlives_release; /* a file that another release wrote is found too */
    uint64_t folder_limit; /* in bytes; 0 for a tenth of the file system */
} frl_cache_name;

/* By the options `cache_dir` and `cache_dir_limit`. The folder is NULL if there is none. */
frl_cache_name frl_cache_name_in(const frl_options *options, const char *kind, uint64_t key);

typedef struct frl_cache_file {
    const uint8_t *bytes; /* aligned to a cache line */
    size_t size;
    size_t appendix_size; /* of what follows them */
    frl_file whole;
} frl_cache_file;

/* Reads the file and checks all of it. */
bool frl_cache_open(frl_cache_name name, const frl_allocator *allocator, frl_cache_file *file);
/* The same for a file whose contents are an index to an appendix, which is not read yet. */
bool frl_cache_open_indexed(frl_cache_name name, bool maps, const frl_allocator *allocator,
                            frl_cache_file *file);
/* Reads a range, at an offset from `bytes`, and tells whether it has that checksum. */
bool frl_cache_load(const frl_cache_file *file, size_t offset, size_t bytes, uint64_t checksum);
void frl_cache_close(frl_cache_file *file, const frl_allocator *allocator);
/* Makes the folder if need be, and room in it by removing the cache files that were used least
 * recently. Those who have the earlier file open keep its contents. */
frl_error *frl_cache_write(frl_cache_name name, const frl_allocator *allocator, size_t count,
                           const frl_piece *pieces);
/* The first piece is the index, and the rest are the appendix. */
frl_error *frl_cache_write_indexed(frl_cache_name name, const frl_allocator *allocator,
                                   size_t count, const frl_piece *pieces);

#endif
