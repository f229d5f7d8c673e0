/* A backend's context as an allocator, for the built-in backends that use arenas and texts. */
#ifndef FRL_BACKENDS_CONTEXT_ALLOCATOR_H
#define FRL_BACKENDS_CONTEXT_ALLOCATOR_H

#include "base/memory.h"
#include "ferrule/backend.h"

static inline void *frl_allocate_in_context(void *context, size_t bytes, size_t alignment)
{
    return alignment <= FRL_CACHE_LINE ? frl_context_allocate(context, bytes) : NULL;
}

static inline void frl_release_in_context(void *context, void *memory)
{
    frl_context_release(context, memory);
}

/* It refuses to align to more than a cache line. */
static inline frl_allocator frl_context_allocator(frl_context *context)
{
    return (frl_allocator){sizeof(frl_allocator), context, frl_allocate_in_context,
                           frl_release_in_context};
}

#endif
