/* The contract of a buffer kind, exercised directly. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "guard.h"
#include "trial.h"

enum {
    /* A multiple of any page size and likely alignment. */
    SHARED_OFFSET = 65536,
    SHARED_BYTES = 65536,
};

typedef struct bench {
    const frl_buffer_kind *kind;
    void *state;
    void *handles[2]; /* destroyed by whoever made the bench, if `made` */
    bool made[2];
} bench;

typedef struct span {
    size_t offset;
    size_t bytes;
    uint8_t pattern;
} span;

static uint8_t pattern_at(span range, size_t index)
{
    size_t place = range.offset + index;
    return (uint8_t)(range.pattern + 7 * place + place / 251);
}

static void write_pattern(uint8_t *address, span range)
{
    for (size_t i = 0; i < range.bytes; i++)
        address[i] = pattern_at(range, i);
}

static frl_error *read_pattern(const uint8_t *address, span range)
{
    for (size_t i = 0; i < range.bytes; i++) {
        if (address[i] != pattern_at(range, i))
            return bad_input("byte %zu is %u, but %u was written", range.offset + i, address[i],
                             pattern_at(range, i));
    }
    return NULL;
}

/* Writes the pattern, or with only READ checks it, through a mapping if the kind needs one. */
static frl_error *visit(const bench *on, size_t which, span range, uint32_t access)
{
    bool mapped = !(on->kind->flags & FRL_BUFFER_ADDRESSABLE);
    void *handle = on->handles[which];
    void *address = NULL;
    if (mapped)
        TRY(on->kind->map(on->state, handle, range.offset, range.bytes, access, &address));
    else
        address = (uint8_t *)handle + range.offset;
    frl_error *error = access == FRL_ACCESS_READ ? read_pattern(address, range) : NULL;
    if (access != FRL_ACCESS_READ)
        write_pattern(address, range);
    frl_error *unmapped =
        mapped && on->kind->unmap ? on->kind->unmap(on->state, handle, address) : NULL;
    if (!error)
        return unmapped;
    frl_error_free(unmapped);
    return error;
}

static frl_error *create(bench *on, size_t which, size_t bytes)
{
    TRY(on->kind->create(on->state, bytes, &on->handles[which]));
    on->made[which] = true;
    size_t alignment = on->kind->alignment ? on->kind->alignment : 1;
    if (on->kind->flags & FRL_BUFFER_ADDRESSABLE && (uintptr_t)on->handles[which] % alignment != 0)
        return bad_input("a new buffer is not aligned to %zu bytes", alignment);
    return NULL;
}

static frl_error *import(bench *on, size_t which, const frl_source *source)
{
    TRY(on->kind->import_source(on->state, source, &on->handles[which]));
    on->made[which] = true;
    return NULL;
}

static void clear(bench *on)
{
    for (size_t which = COUNT_OF(on->handles); which-- > 0; on->made[which] = false) {
        if (on->made[which] && on->kind->destroy)
            on->kind->destroy(on->state, on->handles[which]);
    }
}

static frl_error *synchronise(const bench *on, size_t which, frl_access access)
{
    return on->kind->synchronise ? on->kind->synchronise(on->state, on->handles[which], access)
                                 : NULL;
}

static frl_error *try_mapping(bench *on, size_t bytes)
{
    for (uint8_t which = 0; which < 2; which++) {
        TRY(create(on, which, bytes));
        TRY(visit(on, which, (span){0, bytes, which}, FRL_ACCESS_WRITE));
    }
    span middle = {bytes / 3, (bytes + 2) / 3, 9};
    size_t end = middle.offset + middle.bytes;
    TRY(visit(on, 0, (span){0, bytes, 0}, FRL_ACCESS_READ));
    TRY(visit(on, 0, middle, FRL_ACCESS_READ | FRL_ACCESS_WRITE));
    TRY(visit(on, 0, middle, FRL_ACCESS_READ));
    if (middle.offset > 0) {
        TRY(visit(on, 0, (span){0, middle.offset, 0}, FRL_ACCESS_READ));
        TRY(visit(on, 0, (span){end, bytes - end, 0}, FRL_ACCESS_READ));
    }
    return visit(on, 1, (span){0, bytes, 1}, FRL_ACCESS_READ);
}

/* What is written on either side must show on the other. */
static frl_error *try_sharing(const bench *on, uint8_t *outside)
{
    span inwards = {0, SHARED_BYTES, 3};
    span outwards = {0, SHARED_BYTES, 4};
    write_pattern(outside, inwards);
    TRY(synchronise(on, 0, FRL_ACCESS_READ));
    TRY(frl_error_wrap(visit(on, 0, inwards, FRL_ACCESS_READ), "in the buffer"));
    TRY(visit(on, 0, outwards, FRL_ACCESS_WRITE));
    TRY(synchronise(on, 0, FRL_ACCESS_WRITE));
    return frl_error_wrap(read_pattern(outside, outwards), "in the shared memory");
}

static frl_error *share_imported(bench *on, const frl_source *source, uint8_t *outside)
{
    TRY(import(on, 0, source));
    TRY(try_sharing(on, outside));
    clear(on);
    if (source->fd >= 0 && fcntl(source->fd, F_GETFD) < 0)
        return bad_input("ending the import closed the caller's descriptor");
    return frl_error_wrap(read_pattern(outside, (span){0, SHARED_BYTES, 4}), "after the import");
}

static frl_error *try_import(bench *on, const char *type)
{
    bool by_descriptor = strcmp(type, FRL_SOURCE_FD) == 0;
    if (!by_descriptor && strcmp(type, FRL_SOURCE_HOST) != 0)
        return NULL;
    size_t size = SHARED_OFFSET + SHARED_BYTES;
    int fd = memfd_create("ferrule-check", MFD_CLOEXEC);
    uint8_t *memory = MAP_FAILED;
    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0)
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    frl_error *error = NULL;
    if (memory == MAP_FAILED) {
        error = bad_input("no memfd can be made: %s", strerror(errno));
    } else {
        frl_source source = {sizeof source, type, NULL, fd, SHARED_OFFSET, SHARED_BYTES};
        if (!by_descriptor)
            source = (frl_source){sizeof source, type, memory + SHARED_OFFSET, -1, 0, SHARED_BYTES};
        error = share_imported(on, &source, memory + SHARED_OFFSET);
        clear(on);
        munmap(memory, size);
    }
    if (fd >= 0)
        close(fd);
    return error;
}

static frl_error *share_descriptor(const bench *on, const frl_source *source)
{
    size_t size = source->offset + SHARED_BYTES;
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, source->fd, 0);
    if (memory == MAP_FAILED)
        return bad_input("the descriptor cannot be mapped: %s", strerror(errno));
    frl_error *error = try_sharing(on, memory + source->offset);
    munmap(memory, size);
    return error;
}

static bool is_listed(const char *const *list, const char *type)
{
    while (list && *list && strcmp(*list, type) != 0)
        list++;
    return list && *list;
}

static frl_error *try_export(bench *on, const char *type)
{
    frl_source source = {sizeof source, type, .fd = -1, .bytes = SHARED_BYTES};
    TRY(create(on, 0, SHARED_BYTES));
    TRY(on->kind->export_source(on->state, on->handles[0], &source));
    if (strcmp(type, FRL_SOURCE_HOST) == 0)
        TRY(try_sharing(on, (uint8_t *)source.pointer + source.offset));
    if (strcmp(type, FRL_SOURCE_FD) == 0)
        TRY(share_descriptor(on, &source));
    if (!is_listed(on->kind->imports, type))
        return NULL;
    span whole = {0, SHARED_BYTES, 5};
    TRY(import(on, 1, &source));
    TRY(visit(on, 0, whole, FRL_ACCESS_WRITE));
    TRY(synchronise(on, 0, FRL_ACCESS_WRITE));
    TRY(synchronise(on, 1, FRL_ACCESS_READ));
    return frl_error_wrap(visit(on, 1, whole, FRL_ACCESS_READ), "imported again");
}

static frl_error *try_kind(bench *on)
{
    static const size_t sizes[] = {1, 100, 4097, 300001};
    for (size_t i = 0; on->kind->create && i < COUNT_OF(sizes); i++, clear(on))
        TRY(frl_error_wrap(try_mapping(on, sizes[i]), "mapping a buffer of %zu bytes", sizes[i]));
    for (const char *const *type = on->kind->imports; type && *type; type++, clear(on))
        TRY(frl_error_wrap(try_import(on, *type), "importing '%s'", *type));
    for (const char *const *type = on->kind->exports; type && *type; type++, clear(on))
        TRY(frl_error_wrap(try_export(on, *type), "exporting '%s'", *type));
    return NULL;
}

/* Free the registry also after an error. */
static frl_error *open_alone(const subject *tested, frl_registry **registry, void **state,
                             const char **device)
{
    frl_options *options = NULL;
    frl_error *error = subject_options(tested, tested->backend, &options);
    if (!error)
        error = frl_registry_create(options, registry);
    frl_options_free(options);
    TRY(error);
    size_t index = 0;
    TRY(frl_registry_find(*registry, tested->backend->name, &index));
    return frl_registry_open(*registry, index, state, device);
}

static outcome close_alone(frl_registry *registry, outcome result)
{
    frl_registry_free(registry);
    frl_error *fault = guard_conclude();
    return fault ? outcome_of(fault, VERDICT_WRONG) : result;
}

outcome try_opening(const subject *tested)
{
    frl_registry *registry = NULL;
    const char *device = NULL;
    frl_error *error = open_alone(tested, &registry, NULL, &device);
    bool misused = frl_error_code(error) == FRL_ERROR_OPTION;
    outcome result = outcome_of(error, misused ? VERDICT_UNCHECKED : VERDICT_REFUSED);
    if (result.verdict == VERDICT_PASSED && device)
        snprintf(result.message, sizeof result.message, "%s", device);
    return close_alone(registry, result);
}

outcome try_buffer_kind(const subject *tested, size_t index)
{
    frl_registry *registry = NULL;
    bench on = {tested->backend->buffer_kinds[index]};
    frl_error *error = open_alone(tested, &registry, &on.state, NULL);
    if (!error)
        error = try_kind(&on);
    clear(&on);
    return close_alone(registry, outcome_of(error, VERDICT_WRONG));
}
