#include "runtime/services/kinds.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/graph.h"

static const frl_buffer_kind host_kind = {
    .size = sizeof host_kind,
    .name = "host",
    .flags = FRL_BUFFER_ADDRESSABLE | FRL_BUFFER_OFFSETS | FRL_BUFFER_VIEWS,
    .alignment = FRL_CACHE_LINE,
    .row_alignment = 1,
    .imports = (const char *const[]){FRL_SOURCE_HOST, FRL_SOURCE_FD, NULL},
    .exports = (const char *const[]){FRL_SOURCE_HOST, NULL},
};

const frl_kind *frl_kinds_find(const frl_kinds *kinds, const char *name)
{
    for (size_t i = 0; i < kinds->count; i++) {
        if (!strcmp(kinds->items[i].is.name, name))
            return &kinds->items[i];
    }
    return NULL;
}

static const char *fault_of(const frl_buffer_kind *kind)
{
    if (!kind->create || !kind->destroy)
        return "has no `create` or no `destroy`";
    if (!(kind->flags & FRL_BUFFER_ADDRESSABLE) && (!kind->map || !kind->unmap))
        return "is not addressable, and has no `map` or no `unmap`";
    if (!frl_is_power_of_two(kind->alignment) || !frl_is_power_of_two(kind->row_alignment))
        return "has an alignment that is not a power of two";
    if (kind->flags & FRL_BUFFER_VIEWS && !(kind->flags & FRL_BUFFER_OFFSETS))
        return "has views but no offsets";
    if ((frl_list_length(kind->imports) && !kind->import_source) ||
        (frl_list_length(kind->exports) && !kind->export_source))
        return "lists sources but has no function for them";
    return NULL;
}

static frl_error *add_kind(frl_kinds *kinds, const frl_buffer_kind *given, const frl_context *owner)
{
    frl_kind kind = {.index = kinds->count, .all = kinds};
    if (owner) {
        kind.state = owner->state;
        kind.backend_index = owner->index;
    }
    memcpy(&kind.is, given, FRL_MIN(given->size, sizeof kind.is));
    kind.is.alignment = FRL_MAX(kind.is.alignment, sizeof(int64_t));
    kind.is.row_alignment = FRL_MAX(kind.is.row_alignment, 1);
    if (!kind.is.name)
        return frl_error_create(FRL_ERROR_BACKEND, "a buffer kind needs a `size` and a name");
    const char *fault =
        frl_kinds_find(kinds, kind.is.name) ? "is defined twice" : fault_of(&kind.is);
    if (fault && given != &host_kind)
        return frl_error_create(FRL_ERROR_BACKEND, "buffer kind '%s' %s", kind.is.name, fault);
    if (frl_list_has(kind.is.imports, FRL_SOURCE_HOST))
        kinds->host_alignment = FRL_MAX(kinds->host_alignment, kind.is.alignment);
    kinds->items[kinds->count++] = kind;
    return NULL;
}

/* A preference for a kind whose backend is not listed is passed over. */
static frl_error *find_preferences(const frl_kinds *kinds, frl_arena *arena, frl_context *context)
{
    const frl_backend *backend = &context->backend;
    size_t named = frl_list_length(backend->buffer_preferences);
    size_t defined = frl_list_length(backend->buffer_kinds);
    size_t count = named ? named : FRL_MAX(defined, 1);
    context->kinds = frl_arena_allocate(arena, count, sizeof(void *));
    if (!context->kinds)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const char *name = defined && !named ? backend->buffer_kinds[i]->name : host_kind.name;
        const frl_kind *kind = frl_kinds_find(kinds, named ? backend->buffer_preferences[i] : name);
        if (kind)
            context->kinds[context->kind_count++] = kind;
    }
    if (context->kind_count)
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND, "no listed backend defines its buffer kind '%s'",
                            backend->buffer_preferences[0]);
}

frl_error *frl_kinds_gather(frl_kinds *kinds, frl_arena *arena, size_t count,
                            frl_context *const *backends)
{
    size_t total = 1;
    for (size_t i = 0; i < count; i++)
        total += frl_list_length(backends[i]->backend.buffer_kinds);
    *kinds =
        (frl_kinds){arena->allocator, .items = frl_arena_allocate(arena, total, sizeof(frl_kind))};
    if (!kinds->items)
        return frl_out_of_memory();

    FRL_TRY(add_kind(kinds, &host_kind, NULL));
    for (size_t i = 0; i < count; i++) {
        const frl_backend *backend = &backends[i]->backend;
        for (size_t j = 0; j < frl_list_length(backend->buffer_kinds); j++)
            FRL_TRY(frl_error_wrap(add_kind(kinds, backend->buffer_kinds[j], backends[i]),
                                   "backend '%s'", backend->name));
    }
    for (size_t i = 0; i < count; i++)
        FRL_TRY(frl_error_wrap(find_preferences(kinds, arena, backends[i]), "backend '%s'",
                               backends[i]->backend.name));
    return NULL;
}

const char *frl_kind_bridge(const frl_kind *from, const frl_kind *to)
{
    bool aligned =
        frl_kind_is_host(from) || frl_kind_is_host(to) || from->is.alignment >= to->is.alignment;
    for (size_t i = 0; aligned && i < frl_list_length(from->is.exports); i++) {
        if (frl_list_has(to->is.imports, from->is.exports[i]))
            return from->is.exports[i];
    }
    return NULL;
}

size_t frl_kind_bytes(const frl_kind *kind, const frl_tensor *tensor)
{
    size_t bytes = frl_tensor_bytes(tensor);
    if (!bytes || tensor->rank == 0)
        return bytes;
    size_t row = (size_t)tensor->dims[tensor->rank - 1] * frl_type_size(tensor->type);
    return bytes / row * frl_round_up(row, kind->is.row_alignment);
}

static frl_error *conclude(frl_memory *memory, frl_error *error, const char *action)
{
    if (!error)
        return NULL;
    error = frl_error_wrap(error, "cannot %s %zu bytes of '%s' memory", action, memory->bytes,
                           memory->kind->is.name);
    *memory = (frl_memory){0};
    return error;
}

frl_error *frl_memory_create(const frl_kind *kind, size_t bytes, size_t alignment,
                             frl_memory *memory)
{
    *memory = (frl_memory){.kind = kind, .bytes = FRL_MAX(bytes, 1)};
    if (!frl_kind_is_host(kind))
        return conclude(memory, kind->is.create(kind->state, memory->bytes, &memory->handle),
                        "get");
    memory->handle = memory->allocation = frl_allocate_raw(
        kind->all->allocator, bytes, FRL_MAX(alignment, kind->all->host_alignment));
    return conclude(memory, memory->handle ? NULL : frl_out_of_memory(), "get");
}

static frl_error *map_descriptor(const frl_source *source, frl_memory *memory)
{
    struct stat status;
    if (!fstat(source->fd, &status) && S_ISREG(status.st_mode) &&
        (uint64_t)source->offset + source->bytes > (uint64_t)status.st_size)
        return frl_error_create(FRL_ERROR_ARGUMENT, "they start at %zu, and the file has %lld",
                                source->offset, (long long)status.st_size);
    size_t lead = source->offset % (size_t)sysconf(_SC_PAGESIZE);
    const int protection = source->is_read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    /* Linux before 6.7 shares no mapping of a sealed file, which cannot change anyway. */
    const int seals = source->is_read_only ? fcntl(source->fd, F_GET_SEALS) : 0;
    const int sharing = seals > 0 && seals & F_SEAL_WRITE ? MAP_PRIVATE : MAP_SHARED;
    char *mapping = mmap(NULL, lead + source->bytes, protection, sharing, source->fd,
                         (off_t)(source->offset - lead));
    if (mapping == MAP_FAILED)
        return frl_error_create(FRL_ERROR_IO, "descriptor %d: %s", source->fd, strerror(errno));
    memory->mapping = mapping;
    memory->handle = mapping + lead;
    return NULL;
}

frl_error *frl_memory_import(const frl_kind *kind, const frl_source *source, frl_memory *memory)
{
    *memory = (frl_memory){.kind = kind, .bytes = source->bytes};
    if (!frl_kind_is_host(kind))
        return conclude(memory, kind->is.import_source(kind->state, source, &memory->handle),
                        "import");
    if (!strcmp(source->type, FRL_SOURCE_FD))
        return conclude(memory, map_descriptor(source, memory), "import");
    memory->handle = (char *)source->pointer + source->offset;
    return NULL;
}

frl_error *frl_memory_bridge(const frl_kind *from, void *handle, frl_source range,
                             const frl_kind *to, frl_memory *memory)
{
    frl_source source = {sizeof source, frl_kind_bridge(from, to), handle, .fd = -1};
    if (!frl_kind_is_host(from))
        FRL_TRY(frl_error_wrap(from->is.export_source(from->state, handle, &source),
                               "cannot export '%s' memory", from->is.name));
    source.offset += range.offset;
    source.bytes = range.bytes;
    source.is_read_only = range.is_read_only;
    return frl_memory_import(to, &source, memory);
}

void frl_memory_destroy(frl_memory *memory)
{
    const frl_memory old = *memory;
    const frl_kind *kind = old.kind;
    *memory = (frl_memory){0}; /* first, so that a forked child finds nothing that is freed */
    if (kind && !frl_kind_is_host(kind))
        kind->is.destroy(kind->state, old.handle);
    else if (old.mapping)
        munmap(old.mapping, (size_t)((char *)old.handle - (char *)old.mapping) + old.bytes);
    else if (kind)
        frl_release(kind->all->allocator, old.allocation);
}
