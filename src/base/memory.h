/* Memory from the caller's allocator: single blocks, and arenas that are freed at once. */
#ifndef FRL_BASE_MEMORY_H
#define FRL_BASE_MEMORY_H

#include "ferrule/backend.h"
#define FRL_HUGE_PAGE ((size_t)2 << 20)

frl_allocator frl_system_allocator(void);

/* Zeroed and aligned to a cache line; NULL if there is no memory. */
void *frl_allocate(const frl_allocator *allocator, size_t bytes);
/* Not zeroed, and aligned to at least a cache line. */
void *frl_allocate_raw(const frl_allocator *allocator, size_t bytes, size_t alignment);
/* As frl_allocate_raw, for memory of which much may never be written, and so need have no pages. */
void *frl_allocate_sparse(const frl_allocator *allocator, size_t bytes, size_t alignment);
void frl_release(const frl_allocator *allocator, void *memory);
/* Brings in pages that are about to be written. */
void frl_populate(void *memory, size_t bytes);

typedef struct frl_arena_chunk frl_arena_chunk;

/* Start one as `{.allocator = ...}`. The allocator must outlive it. */
typedef struct frl_arena {
    const frl_allocator *allocator;
    frl_arena_chunk *chunks;
    char *next;
    size_t left;
    size_t total;
    bool reuses_pages; /* of arenas that were freed, so there are none to bring in */
} frl_arena;

/* A zeroed array, aligned to 16 bytes, and not NULL for a count of 0; NULL if there is no memory.
 */
void *frl_arena_allocate(frl_arena *arena, size_t count, size_t size);
/* A copy with a NUL after it. */
void *frl_arena_copy(frl_arena *arena, const void *bytes, size_t size);
char *frl_arena_string(frl_arena *arena, const char *text);
/* Makes room for item `count` in an array that has only ever grown through this function, and
 * returns the array, which may have moved; or NULL. */
void *frl_arena_grow(frl_arena *arena, void *items, size_t count, size_t size);
/* The arena can be used again afterwards. */
void frl_arena_free(frl_arena *arena);

#endif
