/* A network's kinds of buffer, and memory of any of them behind one set of calls. */
#ifndef FRL_RUNTIME_SERVICES_KINDS_H
#define FRL_RUNTIME_SERVICES_KINDS_H

#include "runtime/services/registry.h"

struct frl_kind {
    frl_buffer_kind is; /* the backend's, in this library's layout */
    void *state;
    size_t index;         /* 0 is the host */
    size_t backend_index; /* of the backend that defines it, unless it is the host */
    const struct frl_kinds *all;
};

typedef struct frl_kinds {
    const frl_allocator *allocator;
    size_t host_alignment; /* enough for any kind to import the runtime's own host memory */
    size_t count;
    frl_kind *items;
} frl_kinds;

/* Registers the host's kind and the backends', and looks up each backend's preferences. */
frl_error *frl_kinds_gather(frl_kinds *kinds, frl_arena *arena, size_t count,
                            frl_context *const *backends);
const frl_kind *frl_kinds_find(const frl_kinds *kinds, const char *name);

static inline bool frl_kind_is_host(const frl_kind *kind)
{
    return kind->index == 0;
}

/* The type of source through which `to` can use the memory of `from`, or NULL. */
const char *frl_kind_bridge(const frl_kind *from, const frl_kind *to);
/* The size of a dense tensor, with its rows padded. */
size_t frl_kind_bytes(const frl_kind *kind, const frl_tensor *tensor);

/* All zero, it is no memory. */
typedef struct frl_memory {
    const frl_kind *kind;
    void *handle;
    size_t bytes;
    void *allocation; /* on the host: what there is to release, */
    void *mapping;    /* or to unmap */
} frl_memory;

/* Only on the host can `alignment` be more than the kind's own. */
frl_error *frl_memory_create(const frl_kind *kind, size_t bytes, size_t alignment,
                             frl_memory *memory);
frl_error *frl_memory_import(const frl_kind *kind, const frl_source *source, frl_memory *memory);
/* Imports part of a buffer of kind `from` into `to`, by their bridge. `range` has only its offset,
 * its bytes and whether it is read-only. */
frl_error *frl_memory_bridge(const frl_kind *from, void *handle, frl_source range,
                             const frl_kind *to, frl_memory *memory);
void frl_memory_destroy(frl_memory *memory);

/* A tensor in a buffer, as a workload is given it. */
typedef struct frl_operand {
    const frl_kind *kind;
    void *handle;
    size_t offset;
    const int64_t *strides;
    void *const *runner_states; /* by backend, if a runner is asking */
} frl_operand;

/* Copies a tensor of the type and shape of `like` between any two kinds and layouts (transfer.c).
 */
frl_error *frl_transfer(const frl_tensor *like, frl_operand from, frl_operand to);

#endif
