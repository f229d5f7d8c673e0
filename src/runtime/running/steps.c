/* Running a bound plan, segment by segment; and what a workload may call while it runs. */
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

static frl_operand operand_of(const frl_tensor *tensor, void *handle, size_t offset)
{
    return (frl_operand){frl_placement_of(tensor)->kind, handle, offset, tensor->strides};
}

static frl_error *synchronise(const frl_kind *kind, void *handle, frl_access access)
{
    if (!kind->is.synchronise)
        return NULL;
    return frl_error_wrap(kind->is.synchronise(kind->state, handle, access),
                          "cannot synchronise '%s' memory", kind->is.name);
}

static frl_error *run_edge(const frl_call *call)
{
    if (call->layer->op == FRL_OP_SCATTER_ND)
        return frl_scatter_in_place(call);
    const frl_tensor *output = call->layer->outputs[0];
    frl_operand from =
        operand_of(frl_input(call->layer, 0), call->inputs[0], call->input_offsets[0]);
    frl_operand to = operand_of(output, call->outputs[0], call->output_offsets[0]);
    if (frl_task_of(call->layer)->role == FRL_ROLE_TRANSFER)
        return frl_transfer(output, from, to);

    bool reads = frl_placement_of(output)->imported_from != NULL;
    return reads ? synchronise(to.kind, to.handle, FRL_ACCESS_READ)
                 : synchronise(from.kind, from.handle, FRL_ACCESS_WRITE);
}

frl_error *frl_run_calls(frl_runner *runner, const frl_context *backend,
                         const frl_call *const *calls, size_t count)
{
    if (backend && backend->backend.run_segment) {
        FRL_TRY(backend->backend.run_segment(backend->state, calls, count));
        return frl_check_cancelled(&runner->cancellation);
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
        return synchronise(port->kind, instance->handles[index + 1],
                           inward ? FRL_ACCESS_READ : FRL_ACCESS_WRITE);
    if (inward)
        memcpy(value->own.handle, value->tensor.data, port->bytes);
    else
        memcpy(value->bound, value->own.handle, port->bytes);
    runner->io_copied_bytes += port->bytes;
    return NULL;
}

frl_error *frl_instance_run(frl_runner *runner, const frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    const frl_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        FRL_TRY(cross_port(runner, instance, i));
    bool observed = runner->observer || runner->watcher;
    if (observed)
        FRL_TRY(frl_run_observed(runner, instance));
    for (size_t i = 0; i < plan->segment_count && !observed; i++) {
        const frl_segment *segment = &plan->segments[i];
        FRL_TRY(frl_run_calls(runner, segment->backend, instance->call_list + segment->first,
                              segment->count));
    }
    for (size_t i = 0; i < graph->output_count; i++)
        FRL_TRY(cross_port(runner, instance, graph->input_count + i));
    runner->copied_bytes += plan->copied_bytes;
    runner->io_copied_bytes += plan->io_copied_bytes;
    return NULL;
}
