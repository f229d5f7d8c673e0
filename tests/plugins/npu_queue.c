/* Each runner has a queue, whose thread stands for the hardware: a doorbell starts it, and it
 * raises a descriptor when it is done. */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "npu.h"

static frl_error *run_calls(const frl_call *const *calls, size_t count)
{
    frl_error *error = NULL;
    for (size_t i = 0; i < count && !error; i++)
        error = frl_call_error(calls[i], calls[i]->run(calls[i]));
    return error;
}

static bool is_aborted_while_held(const npu_queue *queue)
{
    npu_gate *gate = queue->device->gate;
    struct pollfd events[] = {{queue->abort, POLLIN}, {gate ? gate->descriptor : -1, POLLIN}};
    if (gate)
        gate->arrivals++;
    poll(events, 2, gate ? -1 : queue->device->latency_ms);
    return events[0].revents;
}

static void *serve(void *argument)
{
    npu_queue *queue = argument;
    while (!eventfd_read(queue->doorbell, &(eventfd_t){0}) && queue->count) {
        queue->error = is_aborted_while_held(queue) ? NULL : run_calls(queue->calls, queue->count);
        queue->count = 0;
        eventfd_write(queue->done, 1);
    }
    return NULL;
}

frl_error *npu_open_queue(void *state, void **runner_state)
{
    frl_error *error = npu_fault(state, "open_runner", NULL);
    error = error ? error : npu_allocate(state, sizeof(npu_queue), runner_state);
    if (error)
        return error;
    npu_queue *queue = *runner_state;
    queue->device = state;
    queue->doorbell = eventfd(0, EFD_CLOEXEC);
    queue->abort = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    queue->done = eventfd(0, EFD_CLOEXEC);
    if (queue->done >= 0 && !pthread_create(&queue->thread, NULL, serve, queue))
        queue->process = getpid();
    return NULL;
}

void npu_close_queue(void *state, void *runner_state)
{
    npu_queue *queue = runner_state;
    if (queue->process == getpid()) {
        eventfd_write(queue->doorbell, 1);
        pthread_join(queue->thread, NULL);
    }
    close(queue->doorbell);
    close(queue->abort);
    close(queue->done);
    frl_context_release(queue->device->context, queue);
}

static void count_submission(const frl_call *call)
{
    npu_queue *queue = call->runner_state;
    frl_call_count(call, NPU_SUBMISSIONS, 1);
    frl_call_count(call, NPU_LAYERS, queue->layers);
    frl_call_count(call, NPU_BUFFER_CALLS, queue->buffer_calls);
    queue->layers = queue->buffer_calls = 0;
}

frl_error *npu_run_segment(void *state, const frl_call *const *calls, size_t count)
{
    frl_error *error = run_calls(calls, count);
    count_submission(calls[0]);
    return error;
}

/* Events must come from the caller's thread, and a forked child has no other. */
static bool runs_at_once(const frl_call *call)
{
    return frl_call_is_observed(call) || ((npu_queue *)call->runner_state)->process != getpid();
}

frl_error *npu_submit(void *state, const frl_call *const *calls, size_t count, int *descriptor)
{
    npu_queue *queue = calls[0]->runner_state;
    frl_error *error = npu_fault(state, "submit", NULL);
    if (error || runs_at_once(calls[0]))
        return error;
    queue->calls = calls;
    queue->count = count;
    eventfd_write(queue->doorbell, 1);
    *descriptor = queue->done;
    return NULL;
}

frl_error *npu_wait(void *state, const frl_call *const *calls, size_t count, int *descriptor)
{
    npu_queue *queue = calls[0]->runner_state;
    if (runs_at_once(calls[0]))
        return npu_run_segment(state, calls, count);
    const bool aborts = frl_call_is_cancelled(calls[0]);
    if (aborts)
        eventfd_write(queue->abort, 1);
    while (eventfd_read(queue->done, &(eventfd_t){0}))
        continue;
    if (aborts)
        eventfd_read(queue->abort, &(eventfd_t){0});
    count_submission(calls[0]);
    return queue->error ? queue->error : npu_fault(state, "wait", NULL);
}
