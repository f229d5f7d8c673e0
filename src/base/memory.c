#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "numerics/checked.h"

enum {
    ARENA_ALIGNMENT = 16,
    SMALLEST_CHUNK = 4096,
    LARGEST_CHUNK = 64 * 1024, /* below the size at which malloc maps fresh pages each time */
    FIRST_CAPACITY = 4,
    LEAST_POPULATED = 32 * 1024,
    MOST_POPULATED = 16 << 20,
};

struct frl_arena_chunk {
    _Alignas(ARENA_ALIGNMENT) frl_arena_chunk *next;
};

/* A block is nearly always written at once, and its pages come quicker together than by a fault
 * each. Linux before 5.14 refuses, which does no harm. */
void frl_populate(void *memory, size_t bytes)
{
#ifdef MADV_POPULATE_WRITE
    if (bytes < LEAST_POPULATED || bytes > MOST_POPULATED)
        return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t before = -(uintptr_t)memory % page;
    if (before < bytes)
        madvise((char *)memory + before, bytes - before, MADV_POPULATE_WRITE);
#endif
}

/* Huge pages save page faults while weights are packed, and TLB misses later. Asking only for those
 * that a block fills costs no memory. A block that is asked to start on one is filled bit by bit.
 */
static void *system_allocate(void *user, size_t bytes, size_t alignment)
{
    void *memory = NULL;
    size_t huge_bytes = bytes - bytes % FRL_HUGE_PAGE;
    if (posix_memalign(&memory, FRL_MAX(alignment, huge_bytes ? FRL_HUGE_PAGE : sizeof(void *)),
                       bytes))
        return NULL;
    if (huge_bytes)
        madvise(memory, huge_bytes, MADV_HUGEPAGE);
    if (alignment < FRL_HUGE_PAGE)
        frl_populate(memory, bytes);
    return memory;
}

static void system_release(void *user, void *memory)
{
    free(memory);
}

frl_allocator frl_system_allocator(void)
{
    return (frl_allocator){sizeof(frl_allocator), NULL, system_allocate, system_release};
}

void *frl_allocate_raw(const frl_allocator *allocator, size_t bytes, size_t alignment)
{
    return allocator->allocate(allocator->user, bytes ? bytes : 1,
                               FRL_MAX(alignment, FRL_CACHE_LINE));
}

void *frl_allocate_sparse(const frl_allocator *allocator, size_t bytes, size_t alignment)
{
    void *memory = NULL;
    if (allocator->allocate != system_allocate)
        return frl_allocate_raw(allocator, bytes, alignment);
    return posix_memalign(&memory, FRL_MAX(alignment, FRL_CACHE_LINE), bytes) ? NULL : memory;
}

void *frl_allocate(const frl_allocator *allocator, size_t bytes)
{
    void *memory = frl_allocate_raw(allocator, bytes, FRL_CACHE_LINE);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void frl_release(const frl_allocator *allocator, void *memory)
{
    if (memory)
        allocator->release(allocator->user, memory);
}

/* It is zeroed whole, which is quicker than piece by piece. */
static char *add_chunk(frl_arena *arena, size_t bytes)
{
    const frl_allocator *allocator = arena->allocator;
    const size_t whole = sizeof(frl_arena_chunk) + bytes;
    frl_arena_chunk *chunk = arena->reuses_pages && allocator->allocate == system_allocate
                                 ? aligned_alloc(ARENA_ALIGNMENT, whole)
                                 : allocator->allocate(allocator->user, whole, ARENA_ALIGNMENT);
    if (!chunk)
        return NULL;
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    arena->total += bytes;
    return memset(chunk + 1, 0, bytes);
}

static void *take_from_last_chunk(frl_arena *arena, size_t bytes)
{
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

__attribute__((noinline)) static void *take_from_new_chunk(frl_arena *arena, size_t bytes)
{
#ifdef FRL_SEPARATE_ALLOCATIONS
    return add_chunk(arena, bytes); /* so that a test sees an overrun, and can fail each one */
#endif
    size_t chunk_bytes = FRL_MIN(FRL_MAX(arena->total, SMALLEST_CHUNK), LARGEST_CHUNK);
    if (bytes > chunk_bytes / 4)
        return add_chunk(arena, bytes);
    char *fresh = add_chunk(arena, chunk_bytes);
    if (!fresh)
        return NULL;
    arena->next = fresh;
    arena->left = chunk_bytes;
    return take_from_last_chunk(arena, bytes);
}

static inline void *take(frl_arena *arena, size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = frl_round_up(bytes ? bytes : 1, ARENA_ALIGNMENT);
    return bytes > arena->left ? take_from_new_chunk(arena, bytes)
                               : take_from_last_chunk(arena, bytes);
}

void *frl_arena_allocate(frl_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    return frl_checked_mul(count, size, &bytes) ? take(arena, bytes) : NULL;
}

void *frl_arena_copy(frl_arena *arena, const void *bytes, size_t size)
{
    char *copy = size < SIZE_MAX ? take(arena, size + 1) : NULL;
    if (copy && size)
        memcpy(copy, bytes, size);
    return copy;
}

char *frl_arena_string(frl_arena *arena, const char *text)
{
    return frl_arena_copy(arena, text, strlen(text));
}

void *frl_arena_grow(frl_arena *arena, void *items, size_t count, size_t size)
{
    bool full = count == 0 || (count >= FIRST_CAPACITY && frl_is_power_of_two(count));
    if (!full)
        return items;
    void *larger = frl_arena_allocate(arena, count ? 2 * count : FIRST_CAPACITY, size);
    if (larger && count)
        memcpy(larger, items, count * size);
    return larger;
}

void frl_arena_free(frl_arena *arena)
{
    while (arena->chunks) {
        frl_arena_chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        frl_release(arena->allocator, chunk);
    }
    *arena = (frl_arena){.allocator = arena->allocator};
}
