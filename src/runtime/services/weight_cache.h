/* The file in `cache_dir` that keeps a network's packed weights and compiled blobs. Its name stands
 * for the model's contents and the settings, and no path, so that it can be copied elsewhere. A
 * stamp inside stands for the builds, so that a new build takes the old one's place. Each entry is
 * for one device, and one file may hold those of several. */
#ifndef FRL_RUNTIME_SERVICES_WEIGHT_CACHE_H
#define FRL_RUNTIME_SERVICES_WEIGHT_CACHE_H

#include "base/cache_file.h"

typedef struct frl_weight_cache {
    frl_cache_name name; /* without a folder, nothing is kept */
    uint64_t stamp;
    frl_cache_file file;
    size_t count;    /* of the entries in it */
    uint8_t *states; /* of each: unread, sound or damaged */
} frl_weight_cache;

typedef struct frl_packed {
    uint64_t id;
    frl_piece piece;
    size_t order; /* in the file, which the next start then reads from end to end */
} frl_packed;

/* Stands for the backend and its device, as part of the `id` of its entries. */
uint64_t frl_weight_cache_owner(const frl_context *context);
/* For a network whose backends are open and whose graph is made. A file that is missing, stale or
 * damaged leaves the cache empty. */
void frl_weight_cache_open(frl_weight_cache *cache, const frl_network *network);
void frl_weight_cache_close(frl_weight_cache *cache, const frl_allocator *allocator);
/* Reads and checks the entry when it is first wanted, so that the model's copy of one weight can go
 * before the next comes. Gives read-only memory that lasts until the cache is closed, or NULL.
 * `*bytes` is the size that it must have, or 0 to be told. */
const void *frl_weight_cache_find(const frl_weight_cache *cache, uint64_t id, size_t *bytes);
/* Replaces the file by one with the sound entries that it had when it was opened, and these. */
frl_error *frl_weight_cache_write(const frl_weight_cache *cache, const frl_allocator *allocator,
                                  size_t count, frl_packed *added);

#endif
