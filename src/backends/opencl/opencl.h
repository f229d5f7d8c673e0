/* The opencl backend's state for one network, and what a workload is made of. */
#ifndef FRL_BACKENDS_OPENCL_OPENCL_H
#define FRL_BACKENDS_OPENCL_OPENCL_H

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>

#include "api.h"
#include "base/memory.h"
#include "base/text.h"
#include "numerics/checked.h"

enum {
    FRL_CL_ALIGNMENT = 16, /* of a tensor in a buffer: the widest load */
    FRL_CL_GROUP = 64,     /* work-items, unless the device or the kernel allows fewer */
    FRL_CL_LEAST_GROUP = 8,
    FRL_CL_POOLED = 16,
};

/* Extensions for the dot product of four bytes. */
typedef enum frl_cl_dot {
    FRL_CL_DOT_NONE,
    FRL_CL_DOT_KHR,
    FRL_CL_DOT_ARM,
} frl_cl_dot;

/* clImportMemoryARM. */
typedef cl_mem frl_cl_import_fn(cl_context context, cl_mem_flags flags, const intptr_t *properties,
                                void *memory, size_t bytes, cl_int *status);

typedef struct frl_cl_device {
    cl_device_id id;
    char name[128];
    uint64_t identity; /* a hash of the device and its driver */
    size_t most_items; /* in a work-group */
    cl_ulong local_bytes;
    cl_ulong most_bytes;   /* in a buffer */
    size_t argument_bytes; /* of a kernel */
    cl_uint units;
    bool is_gpu;
    bool can_profile;
    bool shares_memory;                             /* with the host */
    bool copies_wrapped_memory;                     /* even so, as Mali does */
    frl_cl_import_fn *import_host, *import_dma_buf; /* or NULL */

    /* The instructions that kernels may use. The self-test takes away those that fail it. */
    frl_cl_dot dot;
    bool has_halves;     /* arithmetic in fp16 */
    bool has_ptx;        /* with dp4a */
    bool has_matrices;   /* mma.sync, 16x8x16 */
    bool has_warpgroups; /* wgmma, and all of a compute unit's local memory */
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
    cl_command_queue queue; /* for weights and mappings; and for runs, if it is the caller's */
    cl_command_queue timed_queue; /* or NULL */
    bool is_queue_lent;
    const char *cache_dir; /* or NULL */
    bool specialises;
    bool fuses;
    bool has_megakernels;
    _Atomic uint32_t fault_marks; /* that jobs have taken */
    _Atomic size_t busy_runners;  /* that are within a segment */
    size_t trials; /* how many tilings the tuner tries for a kernel; 0 for no tuning */

    /* For buffers' flags, the pool, the slab, and queueing on any queue: drivers serve one thread
     * at a time far faster than several. */
    pthread_mutex_t queue_lock;
    frl_cl_spare pool[FRL_CL_POOLED];
    size_t next_spare;
    frl_cl_spare slab; /* which small constants share, and how much of it they have taken */

    pthread_mutex_t compile_lock; /* for the rest */
    frl_arena arena;
    struct frl_cl_compiled *compiled;
    struct frl_cl_tuned *tuned;
    size_t tuned_count;
    bool has_new_tunings;
} frl_cl;

typedef struct frl_cl_runner frl_cl_runner;

/* ---- device.c ---- */

/* Fills in the device, the context and the queues. Close it also after an error. */
frl_error *frl_cl_open_device(frl_cl *cl);
void frl_cl_close_device(frl_cl *cl);
/* Its state is an frl_cl_runner. */
frl_error *frl_cl_open_runner(void *state, void **runner_state);
void frl_cl_close_runner(void *state, void *runner_state);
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

/* ---- capabilities.c ---- */

#define FRL_CL_ASK(cl, id, what, answer) \
    FRL_CL_CALL(cl, GetDeviceInfo, id, what, sizeof(answer), &(answer), NULL)

/* Fills in all of the device but its `id`, or says why it cannot be used. */
frl_error *frl_cl_learn_device(frl_cl *cl);

/* ---- self_test.c ---- */

frl_error *frl_cl_test_device(frl_cl *cl);

/* ---- buffers.c ---- */

typedef struct frl_cl_buffer {
    cl_mem memory;
    size_t offset; /* within `memory` */
    size_t bytes;
    void *host;       /* what it was imported from, if that was the host's memory */
    bool is_twin;     /* `memory` is a copy of that, and not the same bytes */
    bool is_imported; /* by Arm's extension, so no command but a kernel may touch `memory` */
    bool host_is_newer;
    bool device_is_newer;
    cl_command_queue updater; /* on which the host's values were last sent */
    int descriptor;           /* a copy of the one that `host` maps, or 0 */
    size_t lead;              /* the bytes of that mapping before `host` */
} frl_cl_buffer;

extern const frl_buffer_kind frl_cl_buffer_kind;

frl_error *frl_cl_create_memory(const frl_cl *cl, cl_mem_flags flags, size_t bytes, void *host,
                                cl_mem *memory);
/* Each brings one side of an import up to date, if it is not, by a copy of staging.c. They take
 * NULL. The first needs `queue_lock`, since runners may share an input. */
frl_error *frl_cl_update_device(frl_cl *cl, frl_cl_runner *runner, frl_cl_buffer *buffer);
frl_error *frl_cl_update_host(const frl_cl *cl, frl_cl_runner *runner, frl_cl_buffer *buffer);
/* It waits even after an error, which it returns before its own, so that no command outlives the
 * memory that it was given. */
frl_error *frl_cl_drain(const frl_cl *cl, cl_command_queue queue, frl_error *error);
void frl_cl_empty_pool(frl_cl *cl);

/* ---- Workloads ---- */

typedef enum frl_cl_source {
    FRL_CL_VALUE,
    FRL_CL_INPUT, /* from here on, each is a buffer and an offset */
    FRL_CL_OUTPUT,
    FRL_CL_SCRATCH,
    FRL_CL_FAULT,
    FRL_CL_CONSTANT,
} frl_cl_source;

typedef struct frl_cl_argument {
    frl_cl_source source;
    size_t index; /* of an input or output */
    size_t bytes; /* of a value */
    int32_t value[8];
    const frl_cl_buffer *constant;
    const char *type; /* in OpenCL C */
    char name[40];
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
    bool runs_alone; /* it needs more registers or local memory than a megakernel has */

    /* Once it is compiled. */
    bool is_step;
    cl_program program;    /* unless it is a step */
    cl_program megakernel; /* if it is, and then: */
    size_t kind;           /* its place among the members */
} frl_cl_launch;

typedef struct frl_cl_job {
    frl_cl *cl;
    const frl_layer *layer;
    size_t
        most_items; /* that its kernels were found to allow in a work-group, or the device does */
    bool shapes_vary;
    frl_cl_launch *launches;
    size_t launch_count;
    size_t scratch_bytes;
    double work;              /* of all its launches, as frl_cl_work_of gives it */
    _Atomic float batch_work; /* how much of it was last seen to fill a batch's time, or 0 */
    int32_t fault_mark;       /* its own, if it checks indices; or 0 */
} frl_cl_job;

static inline void frl_cl_empty_job(frl_cl_job *job)
{
    *job = (frl_cl_job){job->cl, job->layer, job->most_items, job->shapes_vary};
}

/* ---- programs.c ---- */

/* Gives each launch of the jobs its program, compiling those that are new to the network as one. */
frl_error *frl_cl_compile(frl_cl *cl, const frl_cl_job *const *jobs, size_t count);
/* The same for one job, in a program that the caller releases and that no cache keeps. */
frl_error *frl_cl_compile_trials(frl_cl *cl, const frl_cl_job *job, bool as_steps,
                                 cl_program *program);
/* The start of every program, and then `body`. The caller releases it, and no cache keeps it. */
frl_error *frl_cl_compile_alone(frl_cl *cl, const char *body, cl_program *program);
/* That the launch's kernel allows in a work-group, once it is compiled. */
frl_error *frl_cl_most_items(const frl_cl *cl, const frl_cl_launch *launch, size_t *most);
void frl_cl_release_programs(frl_cl *cl);
/* Ends each macro that the source defines from `start` on. */
void frl_cl_undefine_macros(frl_text *source, size_t start);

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
    frl_cl_runner *runner;
    const frl_call *const *calls;
    size_t count;
    bool checks_indices; /* in some call that has begun */
    frl_cl_batch earlier,
        open;          /* once both are closed, the earlier must end before more is queued */
    uint64_t start_ns; /* when the device began the oldest that has not been awaited */

    /* What comes next: a call, one of its launches unless it has yet to begin, and a work-group. */
    size_t call;
    const frl_cl_launch *launch;
    const cl_kernel *kernel;
    size_t group;
} frl_cl_batches;

/* A rough cost, in multiply-adds, of a layer that gives `output`. */
double frl_cl_work_of(const frl_layer *layer, const frl_tensor *output);
/* Queues as many work-groups of the present launch as suit a batch. */
frl_error *frl_cl_batches_add(frl_cl_batches *batches);
/* Once the earlier batch has ended, at that time. */
void frl_cl_batches_retire(frl_cl_batches *batches, uint64_t end_ns);
/* Once the queue has finished, at that time. */
void frl_cl_batches_end(frl_cl_batches *batches, uint64_t end_ns);

/* ---- faults.c ---- */

/* As index.cl and check.cl write it. */
typedef struct frl_cl_fault_record {
    int32_t mark; /* of the job, or 0 */
    int32_t axis;
    int32_t size;
    int32_t unused;
    int64_t index;
} frl_cl_fault_record;

/* Unless the runner has one. */
frl_error *frl_cl_create_fault(const frl_cl *cl, frl_cl_runner *runner);
/* Before a call that checks indices is queued. */
frl_error *frl_cl_watch_for_fault(const frl_cl *cl, frl_cl_runner *runner);
/* Once the runner's `fault` has been fetched. */
frl_error *frl_cl_report_fault(frl_cl_runner *runner);

/* ---- staging.c ---- */

typedef struct frl_cl_staging {
    cl_mem memory; /* or NULL, until it is needed */
    char *host;    /* its mapping */
    size_t used;
} frl_cl_staging;

/* It needs `queue_lock`, which it gives up meanwhile. */
frl_error *frl_cl_send(frl_cl *cl, frl_cl_runner *runner, cl_mem to, const void *from,
                       size_t bytes);
frl_error *frl_cl_fetch(const frl_cl *cl, frl_cl_runner *runner, void *to, cl_mem from,
                        size_t bytes);
/* Drains the runner's queue, as frl_cl_drain does. Only then has all that was fetched arrived. */
frl_error *frl_cl_complete_copies(const frl_cl *cl, frl_cl_runner *runner, frl_error *error);
void frl_cl_free_staging(const frl_cl *cl, frl_cl_runner *runner);

/* ---- run.c ---- */

typedef struct frl_cl_steps frl_cl_steps;

struct frl_cl_runner {
    cl_command_queue queue;
    frl_cl_staging staging;
    frl_cl_steps *steps; /* or NULL */
    cl_mem fault_memory; /* or NULL */
    frl_cl_fault_record fault;
    bool is_fault_clear; /* on the device */

    /* Of the present segment. */
    frl_cl_batches batches;
    int descriptor; /* an eventfd, or -1 until one is needed */
    _Atomic uint64_t signalled_ns;
};

typedef struct frl_cl_range {
    cl_kernel kernel;
    size_t groups, group_size;
    size_t first_group;
} frl_cl_range;

/* Where an argument that is no value lies. An empty tensor may have no memory. */
frl_cl_buffer frl_cl_operand_of(const frl_cl_argument *argument, const frl_call *call);
/* `event` may be NULL. */
frl_error *frl_cl_enqueue(const frl_cl *cl, cl_command_queue queue, frl_cl_range range,
                          cl_event *event);
/* Creates `*kernel` if it is NULL, and sets its arguments. */
frl_error *frl_cl_bind(const frl_cl *cl, const frl_cl_launch *launch, const frl_call *call,
                       cl_kernel *kernel);
/* Runs the kernel alone, after all that is on `queue`, and waits. */
frl_error *frl_cl_time(const frl_cl *cl, cl_command_queue queue, frl_cl_range range,
                       uint64_t *nanoseconds);
frl_error *frl_cl_attach(const frl_call *call, void **call_state);
void frl_cl_detach(void *call_state);
frl_error *frl_cl_run_segment(void *state, const frl_call *const *calls, size_t count);
frl_error *frl_cl_submit(void *state, const frl_call *const *calls, size_t count, int *descriptor);
frl_error *frl_cl_wait(void *state, const frl_call *const *calls, size_t count, int *descriptor);

enum {
    FRL_CL_LAUNCHES,
    FRL_CL_WAITS
};

/* ---- tuner.c ---- */

frl_error *frl_cl_load_tunings(frl_cl *cl);
void frl_cl_save_tunings(frl_cl *cl);

#endif
