/* The kind of buffer "opencl".
 *
 * An import of the host's memory is that memory itself where the device shares it, and otherwise
 * has a twin on the device. So has read-only memory, since some drivers write to all that they
 * wrap. Either way a segment brings each side up to date with its own commands, so that it waits
 * once. Twins are pooled, since a caller may bind other memory for every run.
 *
 * Mali shares only what its driver allocates, and what Arm's extension imports: the host's memory
 * or a dma-buf. On other devices a descriptor is mapped, and has a twin. */
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opencl.h"

#define SOURCE_MEMORY "cl_mem"

/* From cl_arm_import_memory. */
enum {
    IMPORT_TYPE = 0x40B2,
    IMPORT_HOST = 0x40B3,
    IMPORT_DMA_BUF = 0x40B4,
};

/* Lies before the bytes that `map` hands out, if they are a copy. */
typedef struct mapping {
    _Alignas(FRL_CACHE_LINE) size_t offset;
    size_t bytes;
    uint32_t access;
} mapping;

frl_error *frl_cl_create_memory(const frl_cl *cl, cl_mem_flags flags, size_t bytes, void *host,
                                cl_mem *memory)
{
    FRL_TRY(frl_cl_check_process(cl));
    cl_int status = CL_SUCCESS;
    *memory = cl->api.CreateBuffer(cl->context, flags, bytes, host, &status);
    return frl_cl_check(status, "clCreateBuffer");
}

static bool is_updated_in_segments(const frl_cl_buffer *buffer)
{
    return buffer && buffer->host && !buffer->is_imported && !buffer->descriptor;
}

/* Runners may share an input, and another's queue may not have got to it yet. */
static bool is_device_stale(const frl_cl_buffer *buffer, cl_command_queue queue)
{
    return is_updated_in_segments(buffer) &&
           (buffer->host_is_newer || (buffer->updater && buffer->updater != queue));
}

frl_error *frl_cl_update_device(frl_cl *cl, frl_cl_runner *runner, frl_cl_buffer *buffer)
{
    if (!is_device_stale(buffer, runner->queue))
        return NULL;
    FRL_TRY(frl_cl_send(cl, runner, buffer->memory, buffer->host, buffer->bytes));
    buffer->host_is_newer = false;
    buffer->updater = runner->queue;
    return NULL;
}

frl_error *frl_cl_update_host(const frl_cl *cl, frl_cl_runner *runner, frl_cl_buffer *buffer)
{
    if (!is_updated_in_segments(buffer) || !buffer->device_is_newer)
        return NULL;
    FRL_TRY(frl_cl_fetch(cl, runner, buffer->host, buffer->memory, buffer->bytes));
    buffer->device_is_newer = false;
    return NULL;
}

void frl_cl_empty_pool(frl_cl *cl)
{
    for (size_t i = 0; i < FRL_CL_POOLED; i++)
        FRL_CL_RELEASE(cl, MemObject, cl->pool[i].memory);
    FRL_CL_RELEASE(cl, MemObject, cl->slab.memory);
}

static frl_error *take_twin(frl_cl *cl, frl_cl_buffer *buffer)
{
    pthread_mutex_lock(&cl->queue_lock);
    for (size_t i = 0; i < FRL_CL_POOLED && !buffer->memory; i++) {
        if (cl->pool[i].bytes == buffer->bytes) {
            buffer->memory = cl->pool[i].memory;
            cl->pool[i] = (frl_cl_spare){0};
        }
    }
    pthread_mutex_unlock(&cl->queue_lock);
    return buffer->memory ? NULL
                          : frl_cl_create_memory(cl, 0, buffer->bytes, NULL, &buffer->memory);
}

/* Returns the memory that makes way for it, if any. */
static cl_mem return_twin(frl_cl *cl, const frl_cl_buffer *buffer)
{
    pthread_mutex_lock(&cl->queue_lock);
    frl_cl_spare *spare = &cl->pool[cl->next_spare++ % FRL_CL_POOLED];
    cl_mem oldest = spare->memory;
    *spare = (frl_cl_spare){buffer->memory, buffer->bytes};
    pthread_mutex_unlock(&cl->queue_lock);
    return oldest;
}

static void release_handle(const frl_cl *cl, frl_cl_buffer *buffer)
{
    if (buffer->descriptor) {
        munmap((char *)buffer->host - buffer->lead, buffer->lead + buffer->bytes);
        close(buffer->descriptor);
    }
    frl_context_release(cl->services, buffer);
}

static void destroy(void *state, void *handle)
{
    frl_cl *cl = state;
    frl_cl_buffer *buffer = handle;
    const bool is_pooled = buffer->is_twin && !frl_cl_is_forked(cl);
    cl_mem unwanted = is_pooled ? return_twin(cl, buffer) : buffer->memory;
    FRL_CL_RELEASE(cl, MemObject, unwanted);
    release_handle(cl, buffer);
}

static frl_error *adopt_memory(const frl_cl *cl, const frl_source *source, frl_cl_buffer *buffer)
{
    cl_mem memory = source->pointer;
    cl_context context = NULL;
    size_t bytes = 0;
    if (!memory)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the cl_mem is NULL");
    FRL_TRY(
        FRL_CL_CALL(cl, GetMemObjectInfo, memory, CL_MEM_CONTEXT, sizeof context, &context, NULL));
    FRL_TRY(FRL_CL_CALL(cl, GetMemObjectInfo, memory, CL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    if (context != cl->context)
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "the cl_mem is of another context: give that as opencl.context");
    if (source->offset > bytes || source->bytes > bytes - source->offset)
        return frl_error_create(FRL_ERROR_ARGUMENT, "they start at %zu, and the cl_mem has %zu",
                                source->offset, bytes);
    FRL_TRY(FRL_CL_CALL(cl, RetainMemObject, memory));
    buffer->memory = memory;
    buffer->offset = source->offset;
    return NULL;
}

static frl_error *map_descriptor(const frl_source *source, frl_cl_buffer *buffer)
{
    struct stat status;
    if (!fstat(source->fd, &status) && S_ISREG(status.st_mode) &&
        (uint64_t)source->offset + source->bytes > (uint64_t)status.st_size)
        return frl_error_create(FRL_ERROR_ARGUMENT, "they start at %zu, and the file has %lld",
                                source->offset, (long long)status.st_size);
    const size_t lead = source->offset % (size_t)sysconf(_SC_PAGESIZE);
    const int protection = source->is_read_only ? PROT_READ : PROT_READ | PROT_WRITE;
    const int descriptor = fcntl(source->fd, F_DUPFD_CLOEXEC, 1);
    char *pages = descriptor < 0 ? MAP_FAILED
                                 : mmap(NULL, lead + source->bytes, protection, MAP_SHARED,
                                        descriptor, (off_t)(source->offset - lead));
    if (pages == MAP_FAILED) {
        frl_error *error =
            frl_error_create(FRL_ERROR_IO, "descriptor %d: %s", source->fd, strerror(errno));
        if (descriptor >= 0)
            close(descriptor);
        return error;
    }
    buffer->host = pages + lead;
    buffer->lead = lead;
    buffer->descriptor = descriptor;
    return NULL;
}

/* The driver declines what it cannot share, such as a descriptor that is no dma-buf. */
static bool import_as_arm_does(const frl_cl *cl, const frl_source *source, frl_cl_buffer *buffer)
{
    const bool is_dma_buf = buffer->descriptor;
    frl_cl_import_fn *import = is_dma_buf ? cl->device.import_dma_buf : cl->device.import_host;
    if (!import || (source->is_read_only && !is_dma_buf))
        return false;
    const intptr_t properties[] = {IMPORT_TYPE, is_dma_buf ? IMPORT_DMA_BUF : IMPORT_HOST, 0};
    const size_t offset = is_dma_buf ? source->offset : 0;
    cl_int status = CL_SUCCESS;
    buffer->memory =
        import(cl->context, source->is_read_only ? CL_MEM_READ_ONLY : CL_MEM_READ_WRITE, properties,
               is_dma_buf ? &buffer->descriptor : buffer->host, offset + buffer->bytes, &status);
    buffer->is_imported = buffer->memory;
    buffer->offset = buffer->memory ? offset : 0;
    return buffer->is_imported;
}

static frl_error *find_memory(frl_cl *cl, const frl_source *source, frl_cl_buffer *buffer)
{
    const frl_cl_device *device = &cl->device;
    FRL_TRY(frl_cl_check_process(cl));
    if (!source->type)
        return frl_cl_create_memory(cl, device->shares_memory ? CL_MEM_ALLOC_HOST_PTR : 0,
                                    buffer->bytes, NULL, &buffer->memory);
    if (!strcmp(source->type, SOURCE_MEMORY))
        return adopt_memory(cl, source, buffer);
    if (!strcmp(source->type, FRL_SOURCE_FD))
        FRL_TRY(map_descriptor(source, buffer));
    else
        buffer->host = (char *)source->pointer + source->offset;
    if (import_as_arm_does(cl, source, buffer))
        return NULL;
    buffer->is_twin = source->is_read_only || buffer->descriptor || !device->shares_memory ||
                      device->copies_wrapped_memory;
    if (buffer->is_twin)
        return take_twin(cl, buffer);
    return frl_cl_create_memory(cl, CL_MEM_USE_HOST_PTR, buffer->bytes, buffer->host,
                                &buffer->memory);
}

/* A source of no type asks for new memory. */
static frl_error *import_source(void *state, const frl_source *source, void **handle)
{
    frl_cl *cl = state;
    frl_cl_buffer *buffer = frl_context_allocate(cl->services, sizeof *buffer);
    if (!buffer)
        return frl_out_of_memory();
    buffer->bytes = source->bytes;
    frl_error *error = find_memory(cl, source, buffer);
    if (error)
        release_handle(cl, buffer);
    else
        *handle = buffer;
    return error;
}

static frl_error *create(void *state, size_t bytes, void **handle)
{
    return import_source(state, &(frl_source){.bytes = bytes}, handle);
}

frl_error *frl_cl_drain(const frl_cl *cl, cl_command_queue queue, frl_error *error)
{
    frl_error *own = FRL_CL_CALL(cl, Finish, queue);
    if (!error)
        return own;
    frl_error_free(own);
    return error;
}

static cl_command_queue queue_of(const frl_cl *cl, const frl_cl_runner *runner)
{
    return runner ? runner->queue : cl->queue;
}

static frl_error *transfer(frl_cl *cl, cl_command_queue queue, frl_cl_buffer *buffer,
                           mapping *range, frl_access way)
{
    FRL_TRY(frl_cl_check_process(cl));
    const size_t offset = buffer->offset + range->offset;
    pthread_mutex_lock(&cl->queue_lock);
    frl_error *error = NULL;
    if (is_device_stale(buffer, queue))
        error = FRL_CL_CALL(cl, EnqueueWriteBuffer, queue, buffer->memory, CL_FALSE, 0,
                            buffer->bytes, buffer->host, 0, NULL, NULL);
    buffer->host_is_newer &= error != NULL;
    if (!error && way == FRL_ACCESS_READ)
        error = FRL_CL_CALL(cl, EnqueueReadBuffer, queue, buffer->memory, CL_FALSE, offset,
                            range->bytes, range + 1, 0, NULL, NULL);
    else if (!error)
        error = FRL_CL_CALL(cl, EnqueueWriteBuffer, queue, buffer->memory, CL_FALSE, offset,
                            range->bytes, range + 1, 0, NULL, NULL);
    buffer->device_is_newer |= way == FRL_ACCESS_WRITE;
    buffer->updater = NULL;
    pthread_mutex_unlock(&cl->queue_lock);
    return frl_cl_drain(cl, queue, error);
}

/* A board's caches see a dma-buf's changes only between DMA_BUF_SYNC_START and its end. Any other
 * descriptor refuses the call, and needs none. */
static void bracket_access(const frl_cl_buffer *buffer, uint64_t edge)
{
    struct dma_buf_sync request = {edge | DMA_BUF_SYNC_RW};
    while (buffer->descriptor && ioctl(buffer->descriptor, DMA_BUF_IOCTL_SYNC, &request) &&
           (errno == EINTR || errno == EAGAIN))
        continue;
}

static bool is_mapped_by_driver(const frl_cl *cl, const frl_cl_buffer *buffer)
{
    return cl->device.shares_memory && !buffer->host;
}

static frl_error *map_by_driver(const frl_cl *cl, cl_command_queue queue,
                                const frl_cl_buffer *buffer, const mapping *range, void **address)
{
    const cl_map_flags flags = (range->access & FRL_ACCESS_READ ? CL_MAP_READ : 0) |
                               (range->access & FRL_ACCESS_WRITE ? CL_MAP_WRITE : 0);
    cl_int status = CL_SUCCESS;
    FRL_TRY(frl_cl_check_process(cl));
    *address = cl->api.EnqueueMapBuffer(queue, buffer->memory, CL_TRUE, flags,
                                        buffer->offset + (range->bytes ? range->offset : 0),
                                        FRL_MAX(range->bytes, 1), 0, NULL, NULL, &status);
    return frl_cl_check(status, "clEnqueueMapBuffer");
}

static frl_error *runner_map(void *state, void *runner, void *handle, size_t offset, size_t bytes,
                             uint32_t access, void **address)
{
    frl_cl *cl = state;
    cl_command_queue queue = queue_of(cl, runner);
    const frl_cl_buffer *buffer = handle;
    if (is_mapped_by_driver(cl, buffer))
        return map_by_driver(cl, queue, buffer, &(mapping){offset, bytes, access}, address);
    if (buffer->is_imported) {
        bracket_access(buffer, DMA_BUF_SYNC_START);
        *address = (char *)buffer->host + offset;
        return NULL;
    }
    mapping *range = frl_context_allocate(cl->services, sizeof *range + bytes);
    if (!range)
        return frl_out_of_memory();
    *range = (mapping){offset, bytes, access};
    frl_error *error = access & FRL_ACCESS_READ && bytes
                           ? transfer(cl, queue, handle, range, FRL_ACCESS_READ)
                           : NULL;
    if (error)
        frl_context_release(cl->services, range);
    else
        *address = range + 1;
    return error;
}

static frl_error *runner_unmap(void *state, void *runner, void *handle, void *address)
{
    frl_cl *cl = state;
    cl_command_queue queue = queue_of(cl, runner);
    const frl_cl_buffer *buffer = handle;
    if (is_mapped_by_driver(cl, buffer)) {
        FRL_TRY(
            FRL_CL_CALL(cl, EnqueueUnmapMemObject, queue, buffer->memory, address, 0, NULL, NULL));
        return FRL_CL_CALL(cl, Finish, queue);
    }
    if (buffer->is_imported) {
        bracket_access(buffer, DMA_BUF_SYNC_END);
        return NULL;
    }
    mapping *range = (mapping *)address - 1;
    const bool writes = range->access & FRL_ACCESS_WRITE && range->bytes;
    frl_error *error = writes ? transfer(cl, queue, handle, range, FRL_ACCESS_WRITE) : NULL;
    frl_context_release(cl->services, range);
    return error;
}

static frl_error *copy_whole(const frl_cl *cl, cl_command_queue queue, const frl_cl_buffer *buffer,
                             uint32_t access)
{
    bracket_access(buffer, DMA_BUF_SYNC_START);
    frl_error *error = access & FRL_ACCESS_READ
                           ? FRL_CL_CALL(cl, EnqueueWriteBuffer, queue, buffer->memory, CL_TRUE, 0,
                                         buffer->bytes, buffer->host, 0, NULL, NULL)
                           : FRL_CL_CALL(cl, EnqueueReadBuffer, queue, buffer->memory, CL_TRUE, 0,
                                         buffer->bytes, buffer->host, 0, NULL, NULL);
    bracket_access(buffer, DMA_BUF_SYNC_END);
    return error ? error : FRL_CL_CALL(cl, Finish, queue);
}

static frl_error *runner_synchronise(void *state, void *runner, void *handle, uint32_t access)
{
    frl_cl *cl = state;
    cl_command_queue queue = queue_of(cl, runner);
    frl_cl_buffer *buffer = handle;
    FRL_TRY(frl_cl_check_process(cl));
    if (!buffer->host || buffer->is_imported)
        return NULL;
    if (buffer->descriptor)
        return copy_whole(cl, queue, buffer, access);
    if (access & FRL_ACCESS_WRITE && buffer->device_is_newer) {
        FRL_TRY(copy_whole(cl, queue, buffer, FRL_ACCESS_WRITE));
        buffer->device_is_newer = false;
        return NULL;
    }
    pthread_mutex_lock(&cl->queue_lock);
    buffer->host_is_newer = access & FRL_ACCESS_READ;
    pthread_mutex_unlock(&cl->queue_lock);
    return NULL;
}

static frl_error *map(void *state, void *handle, size_t offset, size_t bytes, uint32_t access,
                      void **address)
{
    return runner_map(state, NULL, handle, offset, bytes, access, address);
}

static frl_error *unmap(void *state, void *handle, void *address)
{
    return runner_unmap(state, NULL, handle, address);
}

static frl_error *synchronise(void *state, void *handle, uint32_t access)
{
    return runner_synchronise(state, NULL, handle, access);
}

static size_t largest_bytes(void *state)
{
    return (size_t)FRL_MIN(((const frl_cl *)state)->device.most_bytes, SIZE_MAX);
}

const frl_buffer_kind frl_cl_buffer_kind = {
    .size = sizeof(frl_buffer_kind),
    .name = "opencl",
    .flags = FRL_BUFFER_OFFSETS | FRL_BUFFER_VIEWS,
    .alignment = FRL_CL_ALIGNMENT,
    .row_alignment = 1,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
    .imports = (const char *const[]){FRL_SOURCE_HOST, FRL_SOURCE_FD, SOURCE_MEMORY, NULL},
    .import_source = import_source,
    .synchronise = synchronise,
    .runner_map = runner_map,
    .runner_unmap = runner_unmap,
    .runner_synchronise = runner_synchronise,
    .largest_bytes = largest_bytes,
};
