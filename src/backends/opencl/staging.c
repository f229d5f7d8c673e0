/* A segment's copies to and from a device that has its own memory.
 *
 * They pass through memory that the driver has pinned. From any other, NVIDIA's driver takes four
 * times as long. What does not fit is copied directly. */
#include "opencl.h"

enum {
    STAGING_BYTES = 2 << 20
};

/* Lies before each copy's bytes. */
typedef struct staged {
    _Alignas(FRL_CL_ALIGNMENT) size_t bytes;
    void *destination; /* on the host, or NULL if they go to the device */
} staged;

static size_t room_for(size_t bytes)
{
    return sizeof(staged) + frl_round_up(bytes, sizeof(staged));
}

static frl_error *pin(const frl_cl *cl, frl_cl_runner *runner)
{
    frl_cl_staging *staging = &runner->staging;
    if (!staging->memory)
        FRL_TRY(
            frl_cl_create_memory(cl, CL_MEM_ALLOC_HOST_PTR, STAGING_BYTES, NULL, &staging->memory));
    cl_int status = CL_SUCCESS;
    staging->host = cl->api.EnqueueMapBuffer(runner->queue, staging->memory, CL_TRUE,
                                             CL_MAP_READ | CL_MAP_WRITE, 0, STAGING_BYTES, 0, NULL,
                                             NULL, &status);
    return frl_cl_check(status, "clEnqueueMapBuffer");
}

/* Leaves `*place` NULL if the copy is to be direct. */
static frl_error *reserve(const frl_cl *cl, frl_cl_runner *runner, size_t bytes, void *destination,
                          staged **place)
{
    frl_cl_staging *staging = &runner->staging;
    if (cl->device.shares_memory || room_for(bytes) > STAGING_BYTES - staging->used)
        return NULL;
    if (!staging->host)
        FRL_TRY(pin(cl, runner));
    *place = (staged *)(staging->host + staging->used);
    **place = (staged){bytes, destination};
    staging->used += room_for(bytes);
    return NULL;
}

frl_error *frl_cl_send(frl_cl *cl, frl_cl_runner *runner, cl_mem to, const void *from, size_t bytes)
{
    staged *place = NULL;
    FRL_TRY(reserve(cl, runner, bytes, NULL, &place));
    if (place) {
        pthread_mutex_unlock(&cl->queue_lock);
        from = memcpy(place + 1, from, bytes);
        pthread_mutex_lock(&cl->queue_lock);
    }
    return FRL_CL_CALL(cl, EnqueueWriteBuffer, runner->queue, to, CL_FALSE, 0, bytes, from, 0, NULL,
                       NULL);
}

frl_error *frl_cl_fetch(const frl_cl *cl, frl_cl_runner *runner, void *to, cl_mem from,
                        size_t bytes)
{
    staged *place = NULL;
    FRL_TRY(reserve(cl, runner, bytes, to, &place));
    return FRL_CL_CALL(cl, EnqueueReadBuffer, runner->queue, from, CL_FALSE, 0, bytes,
                       place ? place + 1 : to, 0, NULL, NULL);
}

frl_error *frl_cl_complete_copies(const frl_cl *cl, frl_cl_runner *runner, frl_error *error)
{
    frl_cl_staging *staging = &runner->staging;
    error = frl_cl_drain(cl, runner->queue, error);
    for (size_t at = 0; at < staging->used && !error;) {
        const staged *copy = (const staged *)(staging->host + at);
        if (copy->destination)
            memcpy(copy->destination, copy + 1, copy->bytes);
        at += room_for(copy->bytes);
    }
    staging->used = 0;
    return error;
}

void frl_cl_free_staging(const frl_cl *cl, frl_cl_runner *runner)
{
    const frl_cl_staging *staging = &runner->staging;
    if (staging->host && !frl_cl_is_forked(cl))
        frl_cl_warn(cl, frl_cl_drain(cl, runner->queue,
                                     FRL_CL_CALL(cl, EnqueueUnmapMemObject, runner->queue,
                                                 staging->memory, staging->host, 0, NULL, NULL)));
    FRL_CL_RELEASE(cl, MemObject, staging->memory);
}
