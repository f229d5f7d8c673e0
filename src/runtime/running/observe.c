/* Running a plan for someone who times its steps or looks at its tensors. */
#include "runtime/running/runner.h"
#include "support/clock.h"

static void report(const frl_call *call, frl_event event)
{
    const frl_runner *runner = frl_runner_of_call(call);
    const frl_context *backend = frl_task_of(call->layer)->backend;
    event.size = sizeof event;
    event.backend = backend ? backend->backend.name : "";
    event.layer = call->layer;
    if (runner->observer)
        runner->observer(runner->observer_user, &event);
}

bool frl_call_is_observed(const frl_call *call)
{
    return frl_runner_of_call(call)->observer != NULL;
}

void frl_call_event(const frl_call *call, const char *name, uint64_t start_ns, uint64_t duration_ns)
{
    report(call,
           (frl_event){
               .name = name, .start_ns = start_ns, .duration_ns = duration_ns, .nested = true});
}

static void report_step(const frl_call *call, uint64_t start_ns)
{
    uint64_t duration_ns = frl_now_ns() - start_ns;
    report(call, (frl_event){.name = frl_kernel_of(call->layer),
                             .start_ns = start_ns,
                             .duration_ns = duration_ns});
}

void frl_call_finished(const frl_call *call)
{
    frl_runner *runner = frl_runner_of_call(call);
    if (!runner->step_start_ns)
        return;
    report_step(call, runner->step_start_ns);
    runner->step_start_ns = frl_now_ns();
}

static frl_error *run_step(frl_runner *runner, const frl_call *call)
{
    uint64_t start_ns = frl_now_ns();
    FRL_TRY(frl_run_calls(runner, frl_task_of(call->layer)->backend, &call, 1));
    report_step(call, start_ns);
    return NULL;
}

static frl_error *run_timed(frl_runner *runner, const frl_instance *instance,
                            const frl_segment *segment)
{
    const frl_call *const *calls = instance->call_list + segment->first;
    const frl_context *backend = segment->backend;
    if (!backend || !backend->backend.run_segment ||
        !(backend->backend.capabilities & FRL_CAN_MARK_STEPS)) {
        for (size_t i = 0; i < segment->count; i++)
            FRL_TRY(run_step(runner, calls[i]));
        return NULL;
    }
    runner->step_start_ns = frl_now_ns();
    frl_error *error = frl_run_calls(runner, backend, calls, segment->count);
    runner->step_start_ns = 0;
    return error;
}

static frl_error *show(frl_runner *runner, const frl_instance *instance, const frl_layer *layer,
                       const frl_tensor *tensor)
{
    const frl_network *network = runner->network;
    frl_operand from = {frl_placement_of(tensor)->kind, .strides = tensor->strides,
                        .runner_states = runner->backend_states};
    const frl_placement *home = frl_placement_of(frl_owner_of(tensor, &from.offset));
    from.handle = instance->handles[home->block ? home->block->region : home->region];
    from.offset += home->block ? home->block->offset : 0;
    if (!from.handle && frl_tensor_count(tensor))
        return NULL;

    frl_tensor dense = *tensor;
    frl_dense_strides(tensor, 1, dense.strides);
    void *values = frl_allocate_raw(network->allocator, frl_tensor_bytes(tensor) + 1, 1);
    frl_operand to = {network->kinds.items, values, 0, dense.strides};
    frl_error *error = values ? frl_transfer(tensor, from, to) : frl_out_of_memory();
    dense.data = values;
    if (!error && runner->watcher)
        runner->watcher(runner->watcher_user, layer, &dense);
    frl_release(network->allocator, values);
    return error;
}

static frl_error *run_watched(frl_runner *runner, const frl_instance *instance)
{
    FRL_EACH_LAYER (layer, instance->plan->graph) {
        const frl_task *task = frl_task_of(layer);
        if (frl_task_runs(task))
            FRL_TRY(run_step(runner, instance->call_list[task->step]));
        bool is_edge = task->role == FRL_ROLE_TRANSFER || task->role == FRL_ROLE_SHARE;
        for (size_t i = 0; !is_edge && i < layer->output_count; i++)
            FRL_TRY(show(runner, instance, layer, layer->outputs[i]));
    }
    return NULL;
}

frl_error *frl_run_observed(frl_runner *runner, const frl_instance *instance)
{
    if (runner->watcher)
        return run_watched(runner, instance);
    for (size_t i = 0; i < instance->plan->segment_count; i++)
        FRL_TRY(run_timed(runner, instance, &instance->plan->segments[i]));
    return NULL;
}

void frl_runner_observe(frl_runner *runner, frl_event_fn *observer, void *user)
{
    runner->observer = observer;
    runner->observer_user = user;
}

void frl_runner_watch(frl_runner *runner, frl_watch_fn *watcher, void *user)
{
    runner->watcher = watcher;
    runner->watcher_user = user;
}
