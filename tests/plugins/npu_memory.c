/* The device keeps its bytes inverted, so whoever reads them without mapping gets nonsense. */
#include <string.h>
#include <sys/mman.h>

#include "npu.h"
#include "numerics/checked.h"

typedef struct npu_buffer {
    size_t size;
    uint8_t *imported; /* of which `bytes` is a cache */
    void *mapping;
    size_t mapping_size;
    size_t mapped_offset;
    size_t mapped_size; /* 0 unless the host has it */
    uint8_t bytes[];
} npu_buffer;

static void invert(uint8_t *to, const uint8_t *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        to[i] = (uint8_t)~from[i];
}

static bool is_reachable(const npu_buffer *buffer, size_t offset, size_t bytes)
{
    return !buffer->mapped_size && offset <= buffer->size && bytes <= buffer->size - offset;
}

bool npu_read(void *buffer, size_t offset, size_t bytes, void *to)
{
    if (is_reachable(buffer, offset, bytes))
        invert(to, ((npu_buffer *)buffer)->bytes + offset, bytes);
    return is_reachable(buffer, offset, bytes);
}

bool npu_write(void *buffer, size_t offset, size_t bytes, const void *from)
{
    if (is_reachable(buffer, offset, bytes))
        invert(((npu_buffer *)buffer)->bytes + offset, from, bytes);
    return is_reachable(buffer, offset, bytes);
}

size_t npu_tensor_bytes(const frl_tensor *tensor)
{
    int rank = frl_tensor_rank(tensor);
    size_t bytes = frl_tensor_bytes(tensor);
    if (!rank || !bytes)
        return bytes;
    size_t row = (size_t)frl_tensor_dims(tensor)[rank - 1] * frl_type_size(frl_tensor_type(tensor));
    return bytes / row * frl_round_up(row, NPU_ROW_ALIGNMENT);
}

static frl_error *new_buffer(const npu_device *device, const char *call, size_t bytes,
                             void **handle)
{
    frl_error *error = npu_fault(device, call, NULL);
    if (error)
        return error;
    npu_buffer *buffer = *handle = frl_context_allocate(device->context, sizeof *buffer + bytes);
    if (!buffer)
        return frl_error_create(FRL_ERROR_MEMORY, "out of memory");
    buffer->size = bytes;
    return NULL;
}

static frl_error *create(void *state, size_t bytes, void **handle)
{
    return new_buffer(state, "allocate", bytes, handle);
}

static void destroy(void *state, void *handle)
{
    npu_buffer *buffer = handle;
    if (buffer->mapping)
        munmap(buffer->mapping, buffer->mapping_size);
    frl_context_release(((npu_device *)state)->context, buffer);
}

static frl_error *map(void *state, void *handle, size_t offset, size_t bytes, uint32_t access,
                      void **address)
{
    npu_buffer *buffer = handle;
    frl_error *error = npu_fault(state, "map", NULL);
    if (error)
        return error;
    if (!is_reachable(buffer, offset, bytes))
        return frl_error_create(FRL_ERROR_BACKEND, "the range is outside, or already mapped");
    uint8_t *start = *address = buffer->bytes + offset;
    if (access & FRL_ACCESS_READ)
        invert(start, start, bytes);
    else
        memset(start, 0xa5, bytes);
    buffer->mapped_offset = offset;
    buffer->mapped_size = bytes;
    return NULL;
}

static frl_error *unmap(void *state, void *handle, void *address)
{
    npu_buffer *buffer = handle;
    if (address != buffer->bytes + buffer->mapped_offset)
        return frl_error_create(FRL_ERROR_BACKEND, "that address is not mapped");
    invert(address, address, buffer->mapped_size);
    buffer->mapped_size = 0;
    return npu_fault(state, "unmap", NULL);
}

static frl_error *import_source(void *state, const frl_source *source, void **handle)
{
    bool by_descriptor = !strcmp(source->type, FRL_SOURCE_FD);
    if (((by_descriptor ? 0 : (uintptr_t)source->pointer) + source->offset) % NPU_ALIGNMENT)
        return frl_error_create(FRL_ERROR_BACKEND, "the source is not aligned");
    frl_error *error = new_buffer(state, "import", source->bytes, handle);
    if (error)
        return error;
    npu_buffer *buffer = *handle;
    uint8_t *start = source->pointer;
    if (by_descriptor) {
        buffer->mapping_size = source->offset + source->bytes;
        int protection = PROT_READ | PROT_WRITE;
#if FRL_BACKEND_ABI >= 2
        protection = source->is_read_only ? PROT_READ : protection;
#endif
        start = mmap(NULL, buffer->mapping_size, protection, MAP_SHARED, source->fd, 0);
        if (start == MAP_FAILED) {
            destroy(state, buffer);
            return frl_error_create(FRL_ERROR_BACKEND, "the descriptor cannot be mapped");
        }
        buffer->mapping = start;
    }
    buffer->imported = start + source->offset;
    invert(buffer->bytes, buffer->imported, buffer->size);
    return NULL;
}

static frl_error *synchronise(void *state, void *handle, uint32_t access)
{
    npu_buffer *buffer = handle;
    if (access == FRL_ACCESS_READ)
        invert(buffer->bytes, buffer->imported, buffer->size);
    else
        invert(buffer->imported, buffer->bytes, buffer->size);
    return npu_fault(state, "synchronise", NULL);
}

#if FRL_BACKEND_ABI >= 2
static frl_error *runner_map(void *state, void *queue, void *handle, size_t offset, size_t bytes,
                             uint32_t access, void **address)
{
    ((npu_queue *)queue)->buffer_calls++;
    return map(state, handle, offset, bytes, access, address);
}

static frl_error *runner_unmap(void *state, void *queue, void *handle, void *address)
{
    ((npu_queue *)queue)->buffer_calls++;
    return unmap(state, handle, address);
}

static frl_error *runner_synchronise(void *state, void *queue, void *handle, uint32_t access)
{
    ((npu_queue *)queue)->buffer_calls++;
    return synchronise(state, handle, access);
}
#endif

const frl_buffer_kind npu_memory = {
    .size = sizeof npu_memory,
    .name = "npu",
    .flags = FRL_BUFFER_OFFSETS,
    .alignment = NPU_ALIGNMENT,
    .row_alignment = NPU_ROW_ALIGNMENT,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
    .imports = (const char *const[]){FRL_SOURCE_HOST, FRL_SOURCE_FD, NULL},
    .import_source = import_source,
    .synchronise = synchronise,
#if FRL_BACKEND_ABI >= 2
    .runner_map = runner_map,
    .runner_unmap = runner_unmap,
    .runner_synchronise = runner_synchronise,
#endif
};
