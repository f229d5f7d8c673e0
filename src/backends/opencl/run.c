/* A runner's kernels, and how a segment of them is queued and awaited. */
#include <errno.h>
#include <sys/eventfd.h>

#include "megakernel.h"
#include "support/clock.h"

typedef struct bound_job {
    const frl_cl_job *job;
    cl_kernel kernels[];
} bound_job;

static frl_error *set_argument(const frl_cl *cl, cl_kernel kernel, cl_uint *slot, size_t bytes,
                               const void *value)
{
    return FRL_CL_CALL(cl, SetKernelArg, kernel, (*slot)++, bytes, value);
}

static frl_cl_buffer part_of(const frl_cl_buffer *buffer, size_t offset)
{
    return buffer ? (frl_cl_buffer){buffer->memory, buffer->offset + offset} : (frl_cl_buffer){0};
}

frl_cl_buffer frl_cl_operand_of(const frl_cl_argument *argument, const frl_call *call)
{
    switch (argument->source) {
    case FRL_CL_INPUT:
        return part_of(call->inputs[argument->index], call->input_offsets[argument->index]);
    case FRL_CL_OUTPUT:
        return part_of(call->outputs[argument->index], call->output_offsets[argument->index]);
    case FRL_CL_SCRATCH:
        return part_of(call->scratch, call->scratch_offset);
    case FRL_CL_CONSTANT:
        return *argument->constant;
    default:
        return (frl_cl_buffer){((const frl_cl_runner *)call->runner_state)->fault_memory};
    }
}

static frl_error *set_operand(const frl_cl *cl, cl_kernel kernel, cl_uint *slot,
                              frl_cl_buffer operand)
{
    const cl_ulong start = operand.offset;
    FRL_TRY(set_argument(cl, kernel, slot, sizeof(cl_mem), (const void *)&operand.memory));
    return set_argument(cl, kernel, slot, sizeof start, &start);
}

/* A kernel that was bound before keeps its values, so only its operands are set again. A step's
 * arguments are listed as it is queued. */
static frl_error *set_arguments(const frl_cl *cl, const frl_cl_launch *launch, const frl_call *call,
                                cl_kernel *kernel)
{
    cl_int status = CL_SUCCESS;
    const bool is_new = !*kernel;
    if (is_new)
        *kernel = launch->is_step ? cl->api.CreateKernel(launch->megakernel, "megakernel", &status)
                                  : cl->api.CreateKernel(launch->program, launch->name, &status);
    FRL_TRY(frl_cl_check(status, "clCreateKernel"));
    if (launch->is_step)
        return frl_cl_create_steps(cl, call->runner_state);
    cl_uint slot = 0;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const frl_cl_argument *argument = &launch->arguments[i];
        if (argument->source != FRL_CL_VALUE)
            FRL_TRY(set_operand(cl, *kernel, &slot, frl_cl_operand_of(argument, call)));
        else if (is_new)
            FRL_TRY(set_argument(cl, *kernel, &slot, argument->bytes, argument->value));
        else
            slot++;
    }
    return NULL;
}

frl_error *frl_cl_bind(const frl_cl *cl, const frl_cl_launch *launch, const frl_call *call,
                       cl_kernel *kernel)
{
    frl_error *error = set_arguments(cl, launch, call, kernel);
    if (error) {
        FRL_CL_RELEASE(cl, Kernel, *kernel);
        *kernel = NULL;
    }
    return error;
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
    if (job->fault_mark)
        FRL_TRY(frl_cl_create_fault(cl, call->runner_state));
    cl_kernel *kernel = bound->kernels;
    for (const frl_cl_launch *launch = job->launches; launch; launch = launch->next)
        FRL_TRY(frl_cl_bind(cl, launch, call, kernel++));
    return NULL;
}

void frl_cl_detach(void *call_state)
{
    bound_job *bound = call_state;
    const frl_cl *cl = bound->job->cl;
    for (size_t i = 0; i < bound->job->launch_count; i++)
        FRL_CL_RELEASE(cl, Kernel, bound->kernels[i]);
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

frl_error *frl_cl_enqueue(const frl_cl *cl, cl_command_queue queue, frl_cl_range range,
                          cl_event *event)
{
    const size_t first_item = range.first_group * range.group_size;
    const size_t items = range.groups * range.group_size;
    return FRL_CL_CALL(cl, EnqueueNDRangeKernel, queue, range.kernel, 1,
                       first_item ? &first_item : NULL, &items, &range.group_size, 0, NULL, event);
}

frl_error *frl_cl_time(const frl_cl *cl, cl_command_queue queue, frl_cl_range range,
                       uint64_t *nanoseconds)
{
    cl_event event = NULL;
    FRL_TRY(FRL_CL_CALL(cl, Finish, queue));
    if (!cl->timed_queue) {
        const uint64_t start = frl_now_ns();
        FRL_TRY(frl_cl_enqueue(cl, queue, range, NULL));
        FRL_TRY(FRL_CL_CALL(cl, Finish, queue));
        *nanoseconds = frl_now_ns() - start;
        return NULL;
    }
    FRL_TRY(frl_cl_enqueue(cl, cl->timed_queue, range, &event));
    frl_error *error = duration_of(cl, event, nanoseconds);
    FRL_CL_RELEASE(cl, Event, event);
    return error;
}

static frl_error *run_observed(frl_cl_batches *batches)
{
    const frl_cl_launch *launch = batches->launch;
    const uint64_t before = frl_now_ns();
    frl_cl_range range = {*batches->kernel, launch->groups, launch->group_size};
    if (launch->is_step) {
        FRL_TRY(frl_cl_add_step(batches));
        FRL_TRY(frl_cl_bind_steps(batches, &range));
    }
    uint64_t duration = 0;
    FRL_TRY(frl_cl_time(batches->cl, batches->runner->queue, range, &duration));
    const uint64_t after = frl_now_ns();
    duration = FRL_MIN(duration, after - before);
    frl_call_event(batches->calls[batches->call], "device", after - duration, duration);
    frl_call_count(batches->calls[batches->call], FRL_CL_LAUNCHES, 1);
    batches->group = launch->groups;
    return NULL;
}

static frl_error *begin_call(frl_cl_batches *batches, const frl_call *call)
{
    frl_cl *cl = batches->cl;
    const bound_job *bound = call->call_state;
    for (size_t i = 0; i < frl_layer_input_count(call->layer); i++)
        FRL_TRY(frl_cl_update_device(cl, batches->runner, call->inputs[i]));
    for (size_t i = 0; i < frl_layer_output_count(call->layer); i++) {
        frl_cl_buffer *output = call->outputs[i];
        if (!output)
            continue;
        output->device_is_newer = true;
        output->host_is_newer = false;
        output->updater = NULL;
    }
    batches->launch = bound->job->launches;
    batches->kernel = bound->kernels;
    return bound->job->fault_mark ? frl_cl_watch_for_fault(cl, batches->runner) : NULL;
}

static frl_error *enqueue_next(frl_cl_batches *batches, const frl_call *call)
{
    if (!batches->launch)
        FRL_TRY(begin_call(batches, call));
    if (batches->launch)
        FRL_TRY(frl_call_is_observed(call) ? run_observed(batches) : frl_cl_batches_add(batches));
    if (batches->launch && batches->group == batches->launch->groups) {
        batches->launch = batches->launch->next;
        batches->kernel++;
        batches->group = 0;
    }
    batches->call += !batches->launch;
    return NULL;
}

/* Queues launches until none is left, two batches are closed, or the run is cancelled. */
static frl_error *feed(frl_cl_batches *batches)
{
    frl_error *error = NULL;
    pthread_mutex_lock(&batches->cl->queue_lock);
    while (!error && batches->call < batches->count && !batches->open.end &&
           !frl_call_is_cancelled(batches->calls[0])) {
        const frl_call *call = batches->calls[batches->call];
        error = frl_call_error(call, enqueue_next(batches, call));
    }
    if (!error)
        error = frl_cl_queue_steps(batches, NULL);
    pthread_mutex_unlock(&batches->cl->queue_lock);
    return error;
}

static frl_error *fetch_results(const frl_cl_batches *batches)
{
    frl_cl_runner *runner = batches->runner;
    for (size_t i = 0; i < batches->count; i++) {
        const frl_call *call = batches->calls[i];
        for (size_t j = 0; j < frl_layer_output_count(call->layer); j++)
            FRL_TRY(
                frl_call_error(call, frl_cl_update_host(batches->cl, runner, call->outputs[j])));
    }
    if (!batches->checks_indices)
        return NULL;
    return frl_cl_fetch(batches->cl, runner, &runner->fault, runner->fault_memory,
                        sizeof runner->fault);
}

/* Empties the queue, also after an error. `end_ns` is when its kernels ended, or 0 if they have
 * not. */
static frl_error *conclude(frl_cl_batches *batches, uint64_t end_ns, frl_error *error)
{
    const bool is_cancelled = frl_call_is_cancelled(batches->calls[0]);
    if (!error && !is_cancelled)
        error = fetch_results(batches);
    error = frl_cl_complete_copies(batches->cl, batches->runner, error);
    frl_cl_batches_end(batches, end_ns ? end_ns : frl_now_ns());
    batches->cl->busy_runners--;
    FRL_TRY(error);
    frl_call_count(batches->calls[0], FRL_CL_WAITS, 1);
    return batches->checks_indices && !is_cancelled ? frl_cl_report_fault(batches->runner) : NULL;
}

static frl_cl_batches *begin_segment(frl_cl *cl, const frl_call *const *calls, size_t count)
{
    frl_cl_runner *runner = calls[0]->runner_state;
    runner->batches = (frl_cl_batches){cl, runner, calls, count, .start_ns = frl_now_ns()};
    frl_cl_rewind_steps(runner->steps);
    cl->busy_runners++;
    return &runner->batches;
}

frl_error *frl_cl_run_segment(void *state, const frl_call *const *calls, size_t count)
{
    frl_cl *cl = state;
    FRL_TRY(frl_cl_check_process(cl));
    frl_cl_batches *batches = begin_segment(cl, calls, count);
    frl_error *error = feed(batches);
    while (!error && batches->open.end) {
        error = FRL_CL_CALL(cl, WaitForEvents, 1, &batches->earlier.end);
        frl_cl_batches_retire(batches, frl_now_ns());
        error = error ? error : feed(batches);
    }
    return conclude(batches, 0, error);
}

/* ---- The same, with no thread held while the device works ---- */

static void CL_CALLBACK signal_runner(cl_event event, cl_int status, void *user)
{
    frl_cl_runner *runner = user;
    runner->signalled_ns = frl_now_ns();
    eventfd_write(runner->descriptor, 1);
}

/* Has the descriptor signalled when there is room for another batch, or else when all is done. */
static frl_error *feed_and_watch(frl_cl_runner *runner)
{
    frl_cl_batches *batches = &runner->batches;
    const frl_cl *cl = batches->cl;
    cl_event marker = NULL;
    FRL_TRY(feed(batches));
    if (!batches->open.end)
        FRL_TRY(FRL_CL_CALL(cl, EnqueueMarkerWithWaitList, runner->queue, 0, NULL, &marker));
    /* Before the flush: Oclgrind runs the queue there, and never calls back for a past event. */
    frl_error *error = FRL_CL_CALL(cl, SetEventCallback, marker ? marker : batches->earlier.end,
                                   CL_COMPLETE, signal_runner, runner);
    if (!error)
        error = FRL_CL_CALL(cl, Flush, runner->queue);
    FRL_CL_RELEASE(cl, Event, marker);
    return error;
}

static frl_error *proceed(frl_cl_runner *runner, int *descriptor)
{
    frl_error *error = feed_and_watch(runner);
    if (error)
        return conclude(&runner->batches, 0, error);
    *descriptor = runner->descriptor;
    return NULL;
}

frl_error *frl_cl_submit(void *state, const frl_call *const *calls, size_t count, int *descriptor)
{
    frl_cl_runner *runner = calls[0]->runner_state;
    FRL_TRY(frl_cl_check_process(state));
    if (runner->descriptor < 0 && (runner->descriptor = eventfd(0, EFD_CLOEXEC)) < 0)
        return frl_error_create(FRL_ERROR_IO, "eventfd: %s", strerror(errno));
    begin_segment(state, calls, count);
    return proceed(runner, descriptor);
}

frl_error *frl_cl_wait(void *state, const frl_call *const *calls, size_t count, int *descriptor)
{
    frl_cl_runner *runner = calls[0]->runner_state;
    FRL_TRY(frl_cl_check_process(state));
    while (eventfd_read(runner->descriptor, &(eventfd_t){0}) && errno == EINTR)
        continue;
    if (frl_call_is_cancelled(calls[0]))
        return conclude(&runner->batches, 0, NULL);
    if (!runner->batches.open.end)
        return conclude(&runner->batches, runner->signalled_ns, NULL);
    frl_cl_batches_retire(&runner->batches, runner->signalled_ns);
    return proceed(runner, descriptor);
}
