/* The kind of buffer "opencl".
 *
 * An import of the host's memory is that memory itself where the device shares it, and otherwise
 * has a twin on the device. So has read-only memory, since some drivers write to all that they
 * wrap. Either way a segment brings each side up to date with its own commands,
 * so that it waits once. Twins are pooled, since a caller may bind other memory for every run. */
#include "opencl.h"

#define SOURCE_MEMORY "cl_mem"

/* Lies before the bytes that `map` hands out. */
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

frl_error *frl_cl_update_device(const frl_cl *cl, frl_cl_buffer *buffer)
{
    if (!buffer || !buffer->host_is_newer)
        return NULL;
    FRL_TRY(FRL_CL_CALL(cl, EnqueueWriteBuffer, cl->queue, buffer->memory, CL_FALSE, 0,
                        buffer->bytes, buffer->host, 0, NULL, NULL));
    buffer->host_is_newer = false;
    return NULL;
}

frl_error *frl_cl_update_host(const frl_cl *cl, frl_cl_buffer *buffer)
{
    if (!buffer || !buffer->host || !buffer->device_is_newer)
        return NULL;
    FRL_TRY(FRL_CL_CALL(cl, EnqueueReadBuffer, cl->queue, buffer->memory, CL_FALSE, 0,
                        buffer->bytes, buffer->host, 0, NULL, NULL));
    buffer->device_is_newer = false;
    return NULL;
}

void frl_cl_empty_pool(frl_cl *cl)
{
    for (size_t i = 0; i < FRL_CL_POOLED; i++)
        FRL_CL_RELEASE(cl, MemObject, cl->pool[i].memory);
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

static void destroy(void *state, void *handle)
{
    frl_cl *cl = state;
    frl_cl_buffer *buffer = handle;
    const bool is_pooled = buffer->is_twin && !frl_cl_is_forked(cl);
    cl_mem unwanted = is_pooled ? return_twin(cl, buffer) : buffer->memory;
    FRL_CL_RELEASE(cl, MemObject, unwanted);
    frl_context_release(cl->services, buffer);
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

static frl_error *find_memory(frl_cl *cl, const frl_source *source, frl_cl_buffer *buffer)
{
    FRL_TRY(frl_cl_check_process(cl));
    if (!source->type)
        return frl_cl_create_memory(cl, 0, buffer->bytes, NULL, &buffer->memory);
    if (!strcmp(source->type, SOURCE_MEMORY))
        return adopt_memory(cl, source, buffer);
    buffer->host = (char *)source->pointer + source->offset;
    buffer->is_twin = source->is_read_only || !cl->device.shares_memory;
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
        frl_context_release(cl->services, buffer);
    else
        *handle = buffer;
    return error;
}

static frl_error *create(void *state, size_t bytes, void **handle)
{
    return import_source(state, &(frl_source){.bytes = bytes}, handle);
}

frl_error *frl_cl_unlock_and_wait(frl_cl *cl, frl_error *error)
{
    pthread_mutex_unlock(&cl->queue_lock);
    frl_error *own = FRL_CL_CALL(cl, Finish, cl->queue);
    if (!error)
        return own;
    frl_error_free(own);
    return error;
}

static frl_error *transfer(frl_cl *cl, frl_cl_buffer *buffer, mapping *range, frl_access way)
{
    FRL_TRY(frl_cl_check_process(cl));
    const size_t offset = buffer->offset + range->offset;
    pthread_mutex_lock(&cl->queue_lock);
    frl_error *error = frl_cl_update_device(cl, buffer);
    if (!error && way == FRL_ACCESS_READ)
        error = FRL_CL_CALL(cl, EnqueueReadBuffer, cl->queue, buffer->memory, CL_FALSE, offset,
                            range->bytes, range + 1, 0, NULL, NULL);
    else if (!error)
        error = FRL_CL_CALL(cl, EnqueueWriteBuffer, cl->queue, buffer->memory, CL_FALSE, offset,
                            range->bytes, range + 1, 0, NULL, NULL);
    buffer->device_is_newer |= way == FRL_ACCESS_WRITE;
    return frl_cl_unlock_and_wait(cl, error);
}

static frl_error *map(void *state, void *handle, size_t offset, size_t bytes, uint32_t access,
                      void **address)
{
    frl_cl *cl = state;
    mapping *range = frl_context_allocate(cl->services, sizeof *range + bytes);
    if (!range)
        return frl_out_of_memory();
    *range = (mapping){offset, bytes, access};
    frl_error *error =
        access & FRL_ACCESS_READ && bytes ? transfer(cl, handle, range, FRL_ACCESS_READ) : NULL;
    if (error)
        frl_context_release(cl->services, range);
    else
        *address = range + 1;
    return error;
}

static frl_error *unmap(void *state, void *handle, void *address)
{
    frl_cl *cl = state;
    mapping *range = (mapping *)address - 1;
    const bool writes = range->access & FRL_ACCESS_WRITE && range->bytes;
    frl_error *error = writes ? transfer(cl, handle, range, FRL_ACCESS_WRITE) : NULL;
    frl_context_release(cl->services, range);
    return error;
}

static frl_error *synchronise(void *state, void *handle, uint32_t access)
{
    frl_cl *cl = state;
    frl_cl_buffer *buffer = handle;
    FRL_TRY(frl_cl_check_process(cl));
    if (!buffer->host)
        return NULL;
    pthread_mutex_lock(&cl->queue_lock);
    if (access & FRL_ACCESS_WRITE && buffer->device_is_newer)
        return frl_cl_unlock_and_wait(cl, frl_cl_update_host(cl, buffer));
    buffer->host_is_newer = access & FRL_ACCESS_READ;
    pthread_mutex_unlock(&cl->queue_lock);
    return NULL;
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
    .imports = (const char *const[]){FRL_SOURCE_HOST, SOURCE_MEMORY, NULL},
    .import_source = import_source,
    .synchronise = synchronise,
};
