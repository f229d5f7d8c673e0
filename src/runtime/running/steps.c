/* Running a bound plan, segment by segment; and what a workload may call while it runs. */
#include <errno.h>
#include <poll.h>

#include "runtime/running/runner.h"

frl_error *frl_call_error(const frl_call *call, frl_error *error)
{
    return frl_layer_wrap_error(call->layer, error);
}

void frl_call_count(const frl_call *call, size_t counter, uint64_t amount)
{
    const frl_context *backend = frl_task_of(call->layer)->backend;
    if (counter < backend->counter_count)
        frl_runner_of_call(call)->backend_counters[backend->first_counter + counter] += amount;
}

bool frl_call_is_cancelled(const frl_call *call)
{
    return frl_is_cancelled(call->cancellation);
}

static frl_operand operand_of(const frl_runner *runner, const frl_tensor *tensor, void *handle,
                              size_t offset)
{
    return (frl_operand){frl_placement_of(tensor)->kind, handle, offset, tensor->strides,
                         runner->backend_states};
}

static frl_error *synchronise(const frl_runner *runner, const frl_kind *kind, void *handle,
                              frl_access access)
{
    frl_error *error = NULL;
    if (kind->is.runner_synchronise)
        error = kind->is.runner_synchronise(
            kind->state, runner->backend_states[kind->backend_index], handle, access);
    else if (kind->is.synchronise)
        error = kind->is.synchronise(kind->state, handle, access);
    return error ? frl_error_wrap(error, "cannot synchronise '%s' memory", kind->is.name) : NULL;
}

static frl_error *run_edge(const frl_call *call)
{
    if (call->layer->op == FRL_OP_SCATTER_ND)
        return frl_scatter_in_place(call);
    const frl_runner *runner = frl_runner_of_call(call);
    const frl_tensor *output = call->layer->outputs[0];
    frl_operand from =
        operand_of(runner, frl_input(call->layer, 0), call->inputs[0], call->input_offsets[0]);
    frl_operand to = operand_of(runner, output, call->outputs[0], call->output_offsets[0]);
    if (frl_task_of(call->layer)->role == FRL_ROLE_TRANSFER)
        return frl_transfer(output, from, to);

    bool reads = frl_placement_of(output)->imported_from != NULL;
    return reads ? synchronise(runner, to.kind, to.handle, FRL_ACCESS_READ)
                 : synchronise(runner, from.kind, from.handle, FRL_ACCESS_WRITE);
}

bool frl_await_device(frl_runner *runner, int descriptor, bool may_block)
{
    struct pollfd device = {descriptor, POLLIN};
    while (descriptor >= 0 && !frl_is_cancelled(&runner->cancellation)) {
        const int ready = poll(&device, 1, may_block ? FRL_DEVICE_POLL_MS : 0);
        if (ready > 0 || (ready < 0 && errno != EINTR))
            break;
        if (!may_block)
            return false;
    }
    return true;
}

/* Takes submitted calls to their end. Unless it `may_block`, it stops short wherever it would have
 * to wait for the device, and leaves the descriptor for that. Otherwise it leaves -1. */
static frl_error *collect(frl_runner *runner, const frl_context *backend,
                          const frl_call *const *calls, size_t count, bool may_block,
                          int *descriptor)
{
    do {
        if (!frl_await_device(runner, *descriptor, may_block))
            return NULL;
        *descriptor = -1;
        FRL_TRY(backend->backend.wait(backend->state, calls, count, descriptor));
    } while (*descriptor >= 0);
    return frl_check_cancelled(&runner->cancellation);
}

frl_error *frl_run_calls(frl_runner *runner, const frl_context *backend,
                         const frl_call *const *calls, size_t count)
{
    if (backend && backend->backend.run_segment) {
        FRL_TRY(backend->backend.run_segment(backend->state, calls, count));
        return frl_check_cancelled(&runner->cancellation);
    }
    if (backend && backend->backend.submit) {
        int descriptor = -1;
        FRL_TRY(backend->backend.submit(backend->state, calls, count, &descriptor));
        return collect(runner, backend, calls, count, true, &descriptor);
    }
    for (size_t i = 0; i < count; i++) {
        FRL_TRY(frl_call_error(calls[i], backend ? calls[i]->run(calls[i]) : run_edge(calls[i])));
        FRL_TRY(frl_check_cancelled(&runner->cancellation));
    }
    return NULL;
}

/* Takes an input from the caller's memory, or hands an output back to it, if that needs doing. */
static frl_error *cross_port(frl_runner *runner, const frl_instance *instance, size_t index)
{
    const frl_plan *plan = instance->plan;
    const frl_region *port = &plan->regions[index + 1];
    const frl_value *value = instance->ports[index];
    bool inward = index < plan->graph->input_count;
    if (!frl_port_is_staged(port, value))
        return synchronise(runner, port->kind, instance->handles[index + 1],
                           inward ? FRL_ACCESS_READ : FRL_ACCESS_WRITE);
    if (inward)
        memcpy(value->own.handle, value->tensor.data, port->bytes);
    else
        memcpy(value->bound, value->own.handle, port->bytes);
    runner->io_copied_bytes += port->bytes;
    return NULL;
}

static frl_error *run_segments(frl_runner *runner, const frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    frl_suspension at = runner->suspension;
    runner->suspension = (frl_suspension){0};
    for (size_t i = at.segment; i < plan->segment_count; i++) {
        const frl_context *backend = plan->segments[i].backend;
        const frl_call *const *calls = instance->call_list + plan->segments[i].first;
        const size_t count = plan->segments[i].count;
        if (!runner->may_suspend || !backend || !backend->backend.submit) {
            FRL_TRY(frl_run_calls(runner, backend, calls, count));
            continue;
        }
        const bool is_submitted = at.instance && i == at.segment;
        int descriptor = is_submitted ? at.descriptor : -1;
        if (!is_submitted)
            FRL_TRY(backend->backend.submit(backend->state, calls, count, &descriptor));
        FRL_TRY(collect(runner, backend, calls, count, false, &descriptor));
        if (descriptor >= 0) {
            runner->suspension = (frl_suspension){instance, i, descriptor};
            break;
        }
    }
    return NULL;
}

frl_error *frl_instance_run(frl_runner *runner, const frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    const frl_graph *graph = plan->graph;
    const bool resumes = frl_is_suspended(runner);
    for (size_t i = 0; i < graph->input_count && !resumes; i++)
        FRL_TRY(cross_port(runner, instance, i));
    const bool is_observed = !resumes && (runner->observer || runner->watcher);
    FRL_TRY(is_observed ? frl_run_observed(runner, instance) : run_segments(runner, instance));
    if (frl_is_suspended(runner))
        return NULL;
    for (size_t i = 0; i < graph->output_count; i++)
        FRL_TRY(cross_port(runner, instance, graph->input_count + i));
    runner->copied_bytes += plan->copied_bytes;
    runner->io_copied_bytes += plan->io_copied_bytes;
    return NULL;
}
