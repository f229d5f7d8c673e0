/* A runner's kernels, and how a segment of them is queued and awaited. */
#include <inttypes.h>

#include "numerics/value_limits.h"
#include "opencl.h"
#include "support/clock.h"

/* As index.cl and check.cl write it. */
typedef struct fault {
    int32_t happened;
    int32_t axis;
    int32_t size;
    int32_t unused;
    int64_t index;
} fault;

typedef struct bound_job {
    const frl_cl_job *job;
    cl_mem fault_memory;
    fault found;
    cl_kernel kernels[];
} bound_job;

static frl_error *set_argument(const frl_cl *cl, cl_kernel kernel, cl_uint *slot, size_t bytes,
                               const void *value)
{
    return FRL_CL_CALL(cl, SetKernelArg, kernel, (*slot)++, bytes, value);
}

/* An empty tensor may have no buffer. */
static frl_error *set_operand(const frl_cl *cl, cl_kernel kernel, cl_uint *slot,
                              const frl_cl_buffer *buffer, size_t offset)
{
    cl_mem memory = buffer ? buffer->memory : NULL;
    const cl_ulong start = buffer ? buffer->offset + offset : 0;
    FRL_TRY(set_argument(cl, kernel, slot, sizeof memory, (const void *)&memory));
    return set_argument(cl, kernel, slot, sizeof start, &start);
}

frl_error *frl_cl_bind(const frl_cl *cl, const frl_cl_launch *launch, const frl_call *call,
                       cl_mem fault_memory, cl_kernel *kernel)
{
    cl_int status = CL_SUCCESS;
    if (!*kernel)
        *kernel = cl->api.CreateKernel(launch->program, launch->name, &status);
    FRL_TRY(frl_cl_check(status, "clCreateKernel"));
    cl_uint slot = 0;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const frl_cl_argument *argument = &launch->arguments[i];
        const size_t index = argument->index;
        if (argument->source == FRL_CL_VALUE)
            FRL_TRY(set_argument(cl, *kernel, &slot, argument->bytes, argument->value));
        else if (argument->source == FRL_CL_INPUT)
            FRL_TRY(
                set_operand(cl, *kernel, &slot, call->inputs[index], call->input_offsets[index]));
        else if (argument->source == FRL_CL_OUTPUT)
            FRL_TRY(
                set_operand(cl, *kernel, &slot, call->outputs[index], call->output_offsets[index]));
        else if (argument->source == FRL_CL_SCRATCH)
            FRL_TRY(set_operand(cl, *kernel, &slot, call->scratch, call->scratch_offset));
        else
            FRL_TRY(set_operand(cl, *kernel, &slot, &(frl_cl_buffer){fault_memory}, 0));
    }
    return NULL;
}

frl_error *frl_cl_attach(const frl_call *call, void **call_state)
{
    const frl_cl_job *job = call->data;
    const frl_cl *cl = job->cl;
    FRL_TRY(frl_cl_check_process(cl));
    if (!*call_state)
        *call_state = frl_context_allocate(cl->services, sizeof(bound_job) +
                                                             job->launch_count * sizeof(cl_kernel));
    bound_job *bound = *call_state;
    if (!bound)
        return frl_out_of_memory();
    bound->job = job;
    if (job->checks_indices && !bound->fault_memory)
        FRL_TRY(frl_cl_create_memory(cl, 0, sizeof(fault), NULL, &bound->fault_memory));
    cl_kernel *kernel = bound->kernels;
    for (const frl_cl_launch *launch = job->launches; launch; launch = launch->next)
        FRL_TRY(frl_cl_bind(cl, launch, call, bound->fault_memory, kernel++));
    return NULL;
}

void frl_cl_detach(void *call_state)
{
    bound_job *bound = call_state;
    const frl_cl *cl = bound->job->cl;
    for (size_t i = 0; i < bound->job->launch_count; i++)
        FRL_CL_RELEASE(cl, Kernel, bound->kernels[i]);
    FRL_CL_RELEASE(cl, MemObject, bound->fault_memory);
    frl_context_release(cl->services, bound);
}

static frl_error *duration_of(const frl_cl *cl, cl_event event, uint64_t *nanoseconds)
{
    cl_ulong start = 0;
    cl_ulong end = 0;
    FRL_TRY(FRL_CL_CALL(cl, Finish, cl->timed_queue));
    FRL_TRY(FRL_CL_CALL(cl, GetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, sizeof start,
                        &start, NULL));
    FRL_TRY(FRL_CL_CALL(cl, GetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, sizeof end,
                        &end, NULL));
    *nanoseconds = end - start;
    return NULL;
}

frl_error *frl_cl_time(const frl_cl *cl, const frl_cl_launch *launch, cl_kernel kernel,
                       uint64_t *nanoseconds)
{
    cl_event event = NULL;
    FRL_TRY(FRL_CL_CALL(cl, Finish, cl->queue));
    const size_t items = launch->groups * launch->group_size;
    FRL_TRY(FRL_CL_CALL(cl, EnqueueNDRangeKernel, cl->timed_queue, kernel, 1, NULL, &items,
                        &launch->group_size, 0, NULL, &event));
    frl_error *error = duration_of(cl, event, nanoseconds);
    FRL_CL_RELEASE(cl, Event, event);
    return error;
}

static frl_error *run_observed(const frl_cl *cl, const frl_call *call, const frl_cl_launch *launch,
                               cl_kernel kernel)
{
    const uint64_t before = frl_now_ns();
    uint64_t duration = 0;
    FRL_TRY(frl_cl_time(cl, launch, kernel, &duration));
    const uint64_t after = frl_now_ns();
    duration = FRL_MIN(duration, after - before);
    frl_call_event(call, "device", after - duration, duration);
    return NULL;
}

static frl_error *enqueue_call(frl_cl_batches *batches, size_t index)
{
    const frl_call *call = batches->calls[index];
    const frl_cl *cl = batches->cl;
    bound_job *bound = call->call_state;
    for (size_t i = 0; i < frl_layer_input_count(call->layer); i++)
        FRL_TRY(frl_cl_update_device(cl, call->inputs[i]));
    for (size_t i = 0; i < frl_layer_output_count(call->layer); i++) {
        frl_cl_buffer *output = call->outputs[i];
        if (!output)
            continue;
        output->device_is_newer = true;
        output->host_is_newer = false;
    }
    if (bound->fault_memory)
        FRL_TRY(FRL_CL_CALL(cl, EnqueueFillBuffer, cl->queue, bound->fault_memory, &(int32_t){0},
                            sizeof(int32_t), 0, sizeof(fault), 0, NULL, NULL));
    cl_kernel *kernel = bound->kernels;
    for (const frl_cl_launch *launch = bound->job->launches; launch; launch = launch->next)
        FRL_TRY(frl_call_is_observed(call) ? run_observed(cl, call, launch, *kernel++)
                                           : frl_cl_batches_add(batches, index, launch, *kernel++));
    frl_call_count(call, FRL_CL_LAUNCHES, bound->job->launch_count);
    return NULL;
}

static frl_error *enqueue_results(const frl_cl *cl, const frl_call *call)
{
    bound_job *bound = call->call_state;
    for (size_t i = 0; i < frl_layer_output_count(call->layer); i++)
        FRL_TRY(frl_cl_update_host(cl, call->outputs[i]));
    if (!bound->fault_memory)
        return NULL;
    return FRL_CL_CALL(cl, EnqueueReadBuffer, cl->queue, bound->fault_memory, CL_FALSE, 0,
                       sizeof(fault), &bound->found, 0, NULL, NULL);
}

static frl_error *enqueue_segment(frl_cl_batches *batches, const frl_call *const *calls,
                                  size_t count)
{
    for (size_t i = 0; i < count && !frl_call_is_cancelled(calls[i]); i++)
        FRL_TRY(frl_call_error(calls[i], enqueue_call(batches, i)));
    if (frl_call_is_cancelled(calls[0]))
        return NULL;
    for (size_t i = 0; i < count; i++)
        FRL_TRY(frl_call_error(calls[i], enqueue_results(batches->cl, calls[i])));
    return NULL;
}

static frl_error *report_fault(const frl_call *call)
{
    const fault *found = &((const bound_job *)call->call_state)->found;
    if (!found->happened)
        return NULL;
    if (frl_layer_op(call->layer) == FRL_OP_CHECK)
        return frl_call_error(call, frl_check_values(call->layer, &found->index, 1));
    return frl_call_error(call, frl_error_create(FRL_ERROR_INPUT,
                                                 "an index is %" PRId64 " but axis %d has size %d",
                                                 found->index, found->axis, found->size));
}

frl_error *frl_cl_run_segment(void *state, const frl_call *const *calls, size_t count)
{
    frl_cl *cl = state;
    FRL_TRY(frl_cl_check_process(cl));
    pthread_mutex_lock(&cl->queue_lock);
    frl_cl_batches batches = {cl, calls, .start_ns = frl_now_ns()};
    frl_error *error = frl_cl_unlock_and_wait(cl, enqueue_segment(&batches, calls, count));
    frl_cl_batches_end(&batches);
    FRL_TRY(error);
    frl_call_count(calls[0], FRL_CL_WAITS, 1);
    for (size_t i = 0; i < count; i++)
        FRL_TRY(report_fault(calls[i]));
    return NULL;
}
