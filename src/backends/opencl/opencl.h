/* The opencl backend's state for one network, and what a workload is made of. */
#ifndef FRL_BACKENDS_OPENCL_OPENCL_H
#define FRL_BACKENDS_OPENCL_OPENCL_H

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>

#include "api.h"
#include "base/memory.h"
#include "numerics/checked.h"

enum {
    FRL_CL_ALIGNMENT = 16, /* of a tensor in a buffer: the widest load */
    FRL_CL_GROUP = 64,     /* work-items; every device must allow so many */
    FRL_CL_POOLED = 16,
};

typedef struct frl_cl_device {
    cl_device_id id;
    char name[128];
    uint64_t identity; /* a hash of the device and its driver */
    size_t most_items; /* in a work-group */
    cl_ulong local_bytes;
    cl_ulong most_bytes; /* in a buffer */
    cl_uint units;
    bool is_gpu;
    bool shares_memory; /* with the host */
    bool has_ptx;       /* with dp4a */
    bool has_matrices;  /* mma.sync, 16x8x16 */
} frl_cl_device;

typedef struct frl_cl_spare {
    cl_mem memory;
    size_t bytes;
} frl_cl_spare;

typedef struct frl_cl {
    frl_cl_api api;
    frl_context *services;
    frl_allocator allocator;
    pid_t process;
    frl_cl_device device;
    cl_context context;
    cl_command_queue queue;
    cl_command_queue timed_queue;
    const char *cache_dir; /* or NULL */
    bool specialises;
    bool fuses;
    size_t trials; /* how many tilings the tuner tries for a kernel; 0 for no tuning */

    pthread_mutex_t queue_lock; /* for a segment's commands, buffers' flags, and the pool */
    frl_cl_spare pool[FRL_CL_POOLED];
    size_t next_spare;

    pthread_mutex_t compile_lock; /* for the rest */
    frl_arena arena;
    struct frl_cl_compiled *compiled;
    struct frl_cl_tuned *tuned;
    size_t tuned_count;
    bool has_new_tunings;
} frl_cl;

/* ---- device.c ---- */

/* Fills in the device, the context and the queues. Close it also after an error. */
frl_error *frl_cl_open_device(frl_cl *cl);
void frl_cl_close_device(frl_cl *cl);
/* A driver's threads do not survive `fork`, so a child may not call it, even to release. */
frl_error *frl_cl_check_process(const frl_cl *cl);
bool frl_cl_is_forked(const frl_cl *cl);
/* Logs the error, if there is one, as something that was worked around; and frees it. */
void frl_cl_warn(const frl_cl *cl, frl_error *error);

#define FRL_CL_RELEASE(cl, kind, object)                             \
    do {                                                             \
        if ((object) && !frl_cl_is_forked(cl))                       \
            frl_cl_warn(cl, FRL_CL_CALL(cl, Release##kind, object)); \
    } while (0)

/* ---- buffers.c ---- */

typedef struct frl_cl_buffer {
    cl_mem memory;
    size_t offset; /* within `memory` */
    size_t bytes;
    void *host;   /* what it was imported from, if that was the host's memory */
    bool is_twin; /* `memory` is a copy of that, and not the same bytes */
    bool host_is_newer;
    bool device_is_newer;
} frl_cl_buffer;

extern const frl_buffer_kind frl_cl_buffer_kind;

frl_error *frl_cl_create_memory(const frl_cl *cl, cl_mem_flags flags, size_t bytes, void *host,
                                cl_mem *memory);
/* Each brings one side of an import up to date, if it is not, without waiting. They need
 * `queue_lock`, and take NULL. */
frl_error *frl_cl_update_device(const frl_cl *cl, frl_cl_buffer *buffer);
frl_error *frl_cl_update_host(const frl_cl *cl, frl_cl_buffer *buffer);
/* Gives up `queue_lock`. It waits even after an error, which it returns before its own, so that no
 * command outlives the memory that it was given. */
frl_error *frl_cl_unlock_and_wait(frl_cl *cl, frl_error *error);
void frl_cl_empty_pool(frl_cl *cl);

/* ---- Workloads ---- */

typedef enum frl_cl_source {
    FRL_CL_VALUE,
    FRL_CL_INPUT, /* these three are a buffer and an offset */
    FRL_CL_OUTPUT,
    FRL_CL_SCRATCH,
    FRL_CL_FAULT,
} frl_cl_source;

typedef struct frl_cl_argument {
    frl_cl_source source;
    size_t index; /* of an input or output */
    size_t bytes; /* of a value */
    int32_t value[8];
} frl_cl_argument;

typedef struct frl_cl_launch {
    struct frl_cl_launch *next;
    char name[40]; /* ends in `hash` */
    uint64_t hash; /* of all its source */
    const char *definitions;
    const char *body;
    size_t groups;
    size_t group_size;
    size_t argument_count;
    const frl_cl_argument *arguments;
    cl_program program; /* once it is compiled */
} frl_cl_launch;

typedef struct frl_cl_job {
    frl_cl *cl;
    frl_cl_launch *launches;
    size_t launch_count;
    double work;              /* of all its launches, as frl_cl_work_of gives it */
    _Atomic float batch_work; /* how much of it was last seen to fill a batch's time, or 0 */
    bool checks_indices;
} frl_cl_job;

/* ---- programs.c ---- */

/* Gives each launch of the jobs its program, compiling those that are new to the network as one. */
frl_error *frl_cl_compile(frl_cl *cl, const frl_cl_job *const *jobs, size_t count);
/* The same for one job, in a program that the caller releases and that no cache keeps. */
frl_error *frl_cl_compile_trials(frl_cl *cl, const frl_cl_job *job, cl_program *program);
void frl_cl_release_programs(frl_cl *cl);

/* ---- batches.c ---- */

typedef struct frl_cl_batch {
    size_t first_call, end_call;
    double work;
    double fullness; /* the share of a batch's time that it is expected to take */
    cl_event end;    /* once it is closed */
} frl_cl_batch;

/* One segment's launches, on their way to the queue. */
typedef struct frl_cl_batches {
    frl_cl *cl;
    const frl_call *const *calls;
    frl_cl_batch earlier, open;
    uint64_t start_ns; /* when the device began the oldest that has not been awaited */
} frl_cl_batches;

/* A rough cost, in multiply-adds, of a layer that gives `output`. */
double frl_cl_work_of(const frl_layer *layer, const frl_tensor *output);
/* Queues a launch of that call, or part of it if the call is cancelled. It needs `queue_lock`,
 * and gives that up while it waits. */
frl_error *frl_cl_batches_add(frl_cl_batches *batches, size_t index, const frl_cl_launch *launch,
                              cl_kernel kernel);
/* Once the queue has finished. */
void frl_cl_batches_end(frl_cl_batches *batches);

/* ---- run.c ---- */

/* Creates `*kernel` if it is NULL, and sets its arguments. */
frl_error *frl_cl_bind(const frl_cl *cl, const frl_cl_launch *launch, const frl_call *call,
                       cl_mem fault, cl_kernel *kernel);
/* Runs the kernel alone, and waits. */
frl_error *frl_cl_time(const frl_cl *cl, const frl_cl_launch *launch, cl_kernel kernel,
                       uint64_t *nanoseconds);
frl_error *frl_cl_attach(const frl_call *call, void **call_state);
void frl_cl_detach(void *call_state);
frl_error *frl_cl_run_segment(void *state, const frl_call *const *calls, size_t count);

enum {
    FRL_CL_LAUNCHES,
    FRL_CL_WAITS
};

/* ---- tuner.c ---- */

frl_error *frl_cl_load_tunings(frl_cl *cl);
void frl_cl_save_tunings(frl_cl *cl);

#endif
