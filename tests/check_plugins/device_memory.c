/* Memory behind a handle, which can be imported from and exported as a descriptor. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "planted.h"

typedef struct buffer {
    uint8_t *memory;
    size_t bytes;
    int own_fd; /* or -1 */
} buffer;

void *device_address(void *handle, size_t offset)
{
    return ((buffer *)handle)->memory + offset;
}

static frl_error *wrap(const frl_source *source, int sharing, int own_fd, void **handle)
{
    buffer *made = malloc(sizeof *made);
    void *memory = made ? mmap(NULL, source->bytes, PROT_READ | PROT_WRITE, sharing, source->fd,
                               (off_t)source->offset)
                        : MAP_FAILED;
    if (memory == MAP_FAILED) {
        free(made);
        return frl_error_create(FRL_ERROR_MEMORY, "the memory cannot be mapped");
    }
    *made = (buffer){memory, source->bytes, own_fd};
    *handle = made;
    return NULL;
}

static frl_error *create(void *context, size_t bytes, void **handle)
{
    frl_source source = {.fd = memfd_create("planted", MFD_CLOEXEC), .bytes = bytes + 1};
    frl_error *error = ftruncate(source.fd, (off_t)source.bytes) == 0
                           ? wrap(&source, MAP_SHARED, source.fd, handle)
                           : frl_error_create(FRL_ERROR_MEMORY, "no memfd can be made");
    if (error && source.fd >= 0)
        close(source.fd);
    return error;
}

static void destroy(void *context, void *handle)
{
    buffer *made = handle;
    munmap(made->memory, made->bytes);
    if (made->own_fd >= 0)
        close(made->own_fd);
    free(made);
}

static frl_error *map(void *context, void *handle, size_t offset, size_t bytes, uint32_t access,
                      void **address)
{
    *address = device_address(handle, has_fault(context, "map_offset") ? 0 : offset);
    return NULL;
}

static frl_error *unmap(void *context, void *handle, void *address)
{
    return NULL;
}

static frl_error *import_source(void *context, const frl_source *source, void **handle)
{
    return wrap(source, has_fault(context, "import_copies") ? MAP_PRIVATE : MAP_SHARED,
                has_fault(context, "import_closes") ? source->fd : -1, handle);
}

static frl_error *export_source(void *context, void *handle, frl_source *source)
{
    source->fd = ((buffer *)handle)->own_fd;
    source->offset = has_fault(context, "export_offset");
    return NULL;
}

static const char *const descriptors[] = {FRL_SOURCE_FD, NULL};

const frl_buffer_kind device_kind = {
    .size = sizeof(frl_buffer_kind),
    .name = "planted_memory",
    .flags = FRL_BUFFER_OFFSETS,
    .alignment = 16,
    .row_alignment = 1,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
    .imports = descriptors,
    .exports = descriptors,
    .import_source = import_source,
    .export_source = export_source,
};
