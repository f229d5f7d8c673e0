/* A caller's memory, imported once and then bound as often as they like. */
#include <unistd.h>

#include "runtime/running/runner.h"

struct frl_bridge {
    frl_bridge *next;
    frl_memory memory;
};

static frl_error *check_source(const frl_kind *kind, const frl_source *source)
{
    if (!frl_list_has(kind->is.imports, source->type))
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "'%s' memory cannot be imported from '%s'",
                                kind->is.name, source->type);
    bool on_host = !strcmp(source->type, FRL_SOURCE_HOST);
    if (!source->bytes || (on_host && !source->pointer))
        return frl_error_create(FRL_ERROR_ARGUMENT, "the source is empty");
    uintptr_t start = source->offset + (on_host ? (uintptr_t)source->pointer : 0);
    if (!frl_kind_is_host(kind) && start % kind->is.alignment)
        return frl_error_create(FRL_ERROR_ARGUMENT, "'%s' memory must be aligned to %zu bytes",
                                kind->is.name, kind->is.alignment);
    return NULL;
}

static frl_error *import(frl_buffer *buffer, const frl_kind *kind)
{
    frl_source *source = &buffer->source;
    /* The caller's string need not last, and the kind's does. */
    const char *const *type = kind->is.imports;
    while (strcmp(*type, source->type) != 0)
        type++;
    source->type = *type;
    if (!strcmp(source->type, FRL_SOURCE_FD))
        FRL_TRY(frl_buffer_keep_descriptor(buffer, kind));
    return frl_memory_import(kind, source, &buffer->memory);
}

static frl_error *create(frl_network *network, const frl_kind *kind, const frl_source *source,
                         frl_buffer **buffer)
{
    FRL_TRY(check_source(kind, source));
    frl_buffer *created = frl_allocate(network->allocator, sizeof *created);
    if (!created)
        return frl_out_of_memory();
    created->network = frl_network_retain(network);
    created->source = *source;
    frl_error *error = import(created, kind);
    if (error)
        frl_buffer_free(created);
    else
        *buffer = created;
    return error;
}

/* The backends' own kinds are asked in their order. A device may refuse memory that the host can
 * still map, such as a frame that is read-only or not aligned for it. */
static frl_error *create_in_any_kind(frl_network *network, const frl_source *source,
                                     frl_buffer **buffer)
{
    const frl_kind *host = network->kinds.items;
    for (size_t i = 0; i < network->backend_count; i++) {
        const frl_context *backend = network->backends[i];
        for (size_t j = 0; j < backend->kind_count; j++) {
            const frl_kind *kind = backend->kinds[j];
            if (!frl_list_has(kind->is.imports, source->type))
                continue;
            frl_error *error = create(network, kind, source, buffer);
            if (!error || frl_kind_is_host(kind) || frl_error_code(error) == FRL_ERROR_MEMORY ||
                !frl_list_has(host->is.imports, source->type))
                return error;
            frl_log(network->options, FRL_LOG_WARNING, "%s; trying the next kind of buffer",
                    frl_error_message(error));
            frl_error_free(error);
        }
    }
    return create(network, host, source, buffer);
}

frl_error *frl_buffer_import(frl_network *network, const char *kind, const frl_source *source,
                             frl_buffer **buffer)
{
    frl_source own = {0};
    *buffer = NULL;
    memcpy(&own, source, FRL_MIN(source->size, sizeof own));
    if (!own.type)
        return frl_error_create(FRL_ERROR_ARGUMENT, "a source needs a `size` and a type");
    own.size = sizeof own;
    if (!kind)
        return create_in_any_kind(network, &own, buffer);
    const frl_kind *found = frl_kinds_find(&network->kinds, kind);
    if (!found)
        return frl_error_create(FRL_ERROR_ARGUMENT, "no listed backend has '%s' memory", kind);
    return create(network, found, &own, buffer);
}

/* Of all the imports of the buffer's source, the network's first that is of this kind, if one is
 * given. */
static frl_error *find_or_add_sibling(frl_buffer *buffer, frl_network *network,
                                      const frl_kind *kind, frl_buffer **own)
{
    frl_buffer **end = &buffer->sibling;
    for (; (*own = *end); end = &(*own)->sibling) {
        if ((*own)->network == network && (!kind || (*own)->memory.kind == kind))
            return NULL;
    }
    kind = kind ? kind : frl_kinds_find(&network->kinds, buffer->memory.kind->is.name);
    FRL_TRY(frl_buffer_import(network, kind ? kind->is.name : NULL, &buffer->source, own));
    atomic_signal_fence(memory_order_seq_cst); /* so that a forked child finds a whole list */
    *end = *own;
    return NULL;
}

static frl_error *buffer_in(frl_buffer *buffer, frl_network *network, const frl_kind *kind,
                            frl_buffer **own)
{
    *own = buffer;
    if (!buffer)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the buffer is NULL");
    if (buffer->network == network && (!kind || buffer->memory.kind == kind))
        return NULL;
    if (frl_lock_take(&buffer->lock, NULL) == FRL_LOCK_TAKEN_OVER)
        buffer->bridges = NULL;
    frl_error *error = find_or_add_sibling(buffer, network, kind, own);
    frl_lock_release(&buffer->lock);
    return error;
}

static bool lies_alike(const frl_tensor *tensor, const frl_kind *one, const frl_kind *other)
{
    return one->is.row_alignment == other->is.row_alignment ||
           (frl_tensor_has_shape(tensor) &&
            frl_kind_bytes(one, tensor) == frl_kind_bytes(other, tensor));
}

frl_error *frl_buffer_in(frl_buffer *buffer, frl_network *network, const frl_tensor *tensor,
                         bool is_frame, frl_buffer **own)
{
    FRL_TRY(buffer_in(buffer, network, NULL, own));
    const frl_kind *host = network->kinds.items;
    const frl_kind *found = (*own)->memory.kind;
    const frl_kind *meant = is_frame ? host : buffer->memory.kind;
    if (lies_alike(tensor, found, meant))
        return NULL;
    if (lies_alike(tensor, host, meant) && frl_list_has(host->is.imports, buffer->source.type))
        return buffer_in(buffer, network, host, own);
    return frl_error_create(FRL_ERROR_ARGUMENT,
                            "its rows are aligned to %zu bytes, but this network has the buffer as "
                            "'%s' memory, which aligns them to %zu",
                            meant->is.row_alignment, found->is.name, found->is.row_alignment);
}

void frl_buffer_free(frl_buffer *buffer)
{
    if (!buffer)
        return;
    frl_network *network = buffer->network;
    while (buffer->bridges) {
        frl_bridge *bridge = buffer->bridges;
        buffer->bridges = bridge->next;
        frl_memory_destroy(&bridge->memory);
        frl_release(network->allocator, bridge);
    }
    frl_memory_destroy(&buffer->memory);
    if (buffer->owns_descriptor)
        close(buffer->source.fd);
    frl_buffer_free(buffer->sibling);
    frl_release(network->allocator, buffer);
    frl_network_free(network);
}

size_t frl_buffer_row_alignment(const frl_buffer *buffer)
{
    return buffer->memory.kind->is.row_alignment;
}

static frl_error *find_or_import(frl_buffer *buffer, const frl_region *import, void **handle)
{
    for (const frl_bridge *bridge = buffer->bridges; bridge; bridge = bridge->next) {
        if (bridge->memory.kind == import->kind) {
            *handle = bridge->memory.handle;
            return NULL;
        }
    }
    const frl_memory *memory = &buffer->memory;
    frl_bridge *bridge = frl_allocate(buffer->network->allocator, sizeof *bridge);
    const frl_source whole = {.bytes = memory->bytes, .is_read_only = buffer->source.is_read_only};
    frl_error *error = bridge ? frl_memory_bridge(memory->kind, memory->handle, whole, import->kind,
                                                  &bridge->memory)
                              : frl_out_of_memory();
    if (error) {
        frl_release(buffer->network->allocator, bridge);
        return error;
    }
    bridge->next = buffer->bridges;
    buffer->bridges = bridge;
    *handle = bridge->memory.handle;
    return NULL;
}

frl_error *frl_buffer_bridge(frl_buffer *buffer, const frl_region *import, void **handle)
{
    if (frl_lock_take(&buffer->lock, NULL) == FRL_LOCK_TAKEN_OVER)
        buffer->bridges = NULL;
    frl_error *error = find_or_import(buffer, import, handle);
    frl_lock_release(&buffer->lock);
    return error;
}
