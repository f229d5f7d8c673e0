/* Runs consecutive small launches as the steps of one launch, that of kernels/megakernel.cl.
 *
 * NVIDIA's driver spends 5 us on a launch and half of one more on each buffer among its arguments,
 * and serves one thread at a time. A step costs the host next to nothing, and the device 1 us. */
#ifndef FRL_BACKENDS_OPENCL_MEGAKERNEL_H
#define FRL_BACKENDS_OPENCL_MEGAKERNEL_H

#include "base/text.h"
#include "opencl.h"

enum {
    FRL_CL_MEGAKERNEL_BUFFERS = 32,
    FRL_CL_MEGAKERNEL_WORDS = 2048, /* of one launch's headers and arguments */
    FRL_CL_MEGAKERNEL_REGISTERS = 128,
    FRL_CL_MEMBERS_LOCAL_BYTES = 210 * 1024,
    FRL_CL_COUNTER_PITCH = 32, /* in words of 32 bits, so that each has a cache line */
};

static inline size_t frl_cl_megakernel_group(const frl_cl *cl)
{
    return cl->device.has_ptx ? 512 : FRL_CL_GROUP;
}

/* How many words an argument takes. An operand is one address. */
static inline size_t frl_cl_words_of(const frl_cl_argument *argument)
{
    return argument->source == FRL_CL_VALUE ? frl_divide_up(argument->bytes, sizeof(uint64_t)) : 1;
}

/* ---- members.c: which launches are steps, and the source of their megakernel ---- */

bool frl_cl_can_be_step(const frl_cl *cl, const frl_cl_launch *launch);
/* Sets each launch's `is_step`. The jobs are in the order in which they run. */
void frl_cl_choose_steps(const frl_cl_job *const *jobs, size_t count);
void frl_cl_write_megakernel(const frl_cl *cl, const frl_cl_launch *const *members, size_t count,
                             frl_text *source);

/* ---- steps.c: a runner's list of steps ---- */

/* A runner has none until it needs one. */
frl_error *frl_cl_create_steps(const frl_cl *cl, frl_cl_runner *runner);
void frl_cl_free_steps(const frl_cl *cl, frl_cl_steps *steps);
/* Forgets the steps of the last segment, which must have ended. It takes NULL. */
void frl_cl_rewind_steps(frl_cl_steps *steps);
/* Adds the present launch to those that wait, after queueing them if it cannot join them. */
frl_error *frl_cl_add_step(frl_cl_batches *batches);
/* Gives the kernel that runs the waiting steps, or NULL if there are none. They then no longer
 * wait. */
frl_error *frl_cl_bind_steps(frl_cl_batches *batches, frl_cl_range *range);
/* Queues the waiting steps, if there are any. `event` may be NULL. */
frl_error *frl_cl_queue_steps(frl_cl_batches *batches, cl_event *event);

#endif
