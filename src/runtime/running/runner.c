/* A runner's life, and its runs. */
#include "runtime/running/runner.h"

#include <inttypes.h>

#include "runtime/frames/frames.h"

static void set_up_values(frl_runner *runner)
{
    const frl_network *network = runner->network;
    for (size_t i = 0; i < network->value_count; i++) {
        const frl_tensor *like = network->values[i];
        runner->values[i].tensor = (frl_tensor){.name = like->name, .rank = FRL_OPEN};
        frl_tensor_encode_like(&runner->values[i].tensor, like);
        if (frl_tensor_has_shape(like))
            frl_value_set_shape(&runner->values[i], like->rank, like->dims);
        runner->values[i].tensor.data = like->data;
    }
    for (size_t i = 0; i < network->input_count + network->state_count; i++)
        runner->values[network->program->inputs[i]].is_input = true;
    for (size_t i = 0; i < network->output_count; i++)
        runner->values[network->program->outputs[i]].tensor.name =
            frl_network_output(network, i)->name;
}

static frl_error *allocate_tables(frl_runner *runner)
{
    const frl_network *network = runner->network;
    frl_arena *arena = &runner->arena;
    size_t most_ports = 0;
    for (size_t i = 0; i < network->stage_count; i++) {
        const frl_stage *stage = network->stages[i];
        most_ports = FRL_MAX(most_ports, stage->input_count + stage->output_count);
    }
    runner->values = frl_arena_allocate(arena, network->value_count, sizeof *runner->values);
    runner->stages = frl_arena_allocate(arena, network->stage_count, sizeof *runner->stages);
    runner->buffers = frl_arena_allocate(arena, network->kinds.count, sizeof *runner->buffers);
    runner->backend_states = frl_arena_allocate(arena, network->backend_count, sizeof(void *));
    runner->backend_counters = frl_arena_allocate(arena, network->counter_count, sizeof(uint64_t));
    runner->request_inputs = frl_arena_allocate(arena, most_ports, sizeof(void *));
    runner->request_kinds = frl_arena_allocate(arena, most_ports, sizeof(void *));
    runner->has_tables = runner->values && runner->stages && runner->buffers &&
                         runner->backend_states && runner->backend_counters &&
                         runner->request_inputs && runner->request_kinds;
    return runner->has_tables ? NULL : frl_out_of_memory();
}

static frl_error *set_up(frl_runner *runner)
{
    const frl_network *network = runner->network;
    FRL_TRY(allocate_tables(runner));
    set_up_values(runner);
    FRL_TRY(frl_state_create(runner));
    FRL_TRY(frl_crops_create(runner));

    for (size_t i = 0; i < network->backend_count; i++, runner->opened_count++) {
        const frl_context *context = network->backends[i];
        if (context->backend.open_runner)
            FRL_TRY(frl_error_wrap(
                context->backend.open_runner(context->state, &runner->backend_states[i]),
                "backend '%s'", context->backend.name));
    }
    return NULL;
}

frl_error *frl_runner_create(frl_network *network, frl_runner **runner)
{
    *runner = NULL;
    if (!network)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the network is NULL");
    frl_runner *created = frl_allocate(network->allocator, sizeof *created);
    if (!created)
        return frl_out_of_memory();
    created->network = frl_network_retain(network);
    created->arena.allocator = network->allocator;
    frl_error *error = set_up(created);
    if (error)
        frl_runner_free(created);
    else
        *runner = created;
    return error;
}

/* The fences keep the runner's other stores on their own side of this one, as a fork sees them. */
static void set_phase(frl_runner *runner, frl_runner_phase phase)
{
    atomic_signal_fence(memory_order_seq_cst);
    atomic_store_explicit(&runner->phase, phase, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
}

void frl_runner_recover(frl_runner *runner)
{
    const frl_network *network = runner->network;
    if (runner->started)
        frl_started_join(runner);
    if (runner->phase == FRL_RUNNER_IDLE)
        return;
    if (runner->phase == FRL_RUNNER_WORKING)
        frl_journal_undo(runner);
    runner->journal_bytes = 0;
    frl_state_recover(runner, runner->phase == FRL_RUNNER_UPDATING_STATE);
    for (size_t i = 0; i < network->stage_count; i++)
        runner->stages[i].instances = NULL;
    for (size_t i = 0; i < network->kinds.count; i++)
        runner->buffers[i] = (frl_buffer_list){0};
    runner->request_key = runner->prologue_memory = (frl_memory){0};
    runner->arena = (frl_arena){.allocator = network->allocator};
    runner->suspension = (frl_suspension){0};
    runner->cancellation.deadline_ns = 0;
    runner->step_start_ns = runner->accessed_ports = 0;
    runner->repeats_noise = false;
    set_phase(runner, FRL_RUNNER_IDLE);
}

static void release_memory(frl_runner *runner)
{
    const frl_network *network = runner->network;
    frl_runner_unbind(runner, false);
    frl_memory_destroy(&runner->prologue_memory);
    frl_memory_destroy(&runner->journal);
    for (size_t i = 0; i < network->kinds.count; i++) {
        for (size_t j = 0; j < runner->buffers[i].count; j++)
            frl_memory_destroy(&runner->buffers[i].items[j]);
    }
    for (size_t i = 0; i < network->value_count; i++) {
        frl_value *value = &runner->values[i];
        if (!value->mirror.is_ahead)
            frl_memory_destroy(&value->mirror.memory);
        bool holds_values = value->tensor.data == value->own.handle;
        if (holds_values && value->is_input)
            continue;
        frl_memory_destroy(&value->own);
        value->tensor.data = holds_values ? NULL : value->tensor.data;
    }
}

void frl_runner_release(frl_runner *runner)
{
    frl_runner_recover(runner);
    set_phase(runner, FRL_RUNNER_WORKING);
    release_memory(runner);
    set_phase(runner, FRL_RUNNER_IDLE);
}

frl_error *frl_runner_bind_arena(frl_runner *runner, void *memory, size_t bytes)
{
    if ((uintptr_t)memory % FRL_CACHE_LINE)
        return frl_error_create(FRL_ERROR_ARGUMENT, "an arena must be aligned to %d bytes",
                                FRL_CACHE_LINE);
    frl_runner_recover(runner);
    if (runner->network->kinds.count > 1)
        frl_runner_unbind(runner, false);
    for (size_t i = 0; memory && i < runner->buffers[0].count; i++)
        frl_memory_destroy(&runner->buffers[0].items[i]);
    runner->lent = memory;
    runner->lent_bytes = bytes;
    return NULL;
}

void frl_runner_free(frl_runner *runner)
{
    if (!runner)
        return;
    frl_network *network = runner->network;
    frl_started_free(runner);
    frl_runner_recover(runner);
    for (size_t i = 0; runner->has_tables && i < network->stage_count; i++) {
        frl_instance_free(runner, runner->stages[i].instances);
        runner->stages[i].instances = NULL;
    }
    if (runner->has_tables)
        release_memory(runner);
    for (size_t i = 0; runner->has_tables && i < network->value_count; i++) {
        frl_memory_destroy(&runner->values[i].own);
        frl_memory_destroy(&runner->values[i].mirror.memory);
    }
    for (size_t i = runner->opened_count; i-- > 0;) {
        const frl_context *context = network->backends[i];
        if (context->backend.close_runner)
            context->backend.close_runner(context->state, runner->backend_states[i]);
    }
    frl_variables_free(runner->variables);
    frl_memory_destroy(&runner->request_key);
    frl_arena_free(&runner->arena);
    frl_release(network->allocator, runner);
    frl_network_free(network);
}

void frl_runner_reset(frl_runner *runner)
{
    frl_runner_recover(runner);
    atomic_store(&runner->cancellation.is_requested, false);
    frl_state_reset(runner);
}

static frl_error *check_inputs(const frl_runner *runner, bool need_values)
{
    for (size_t i = 0; i < runner->network->input_count; i++) {
        const frl_value *input = &runner->values[runner->network->program->inputs[i]];
        if (need_values ? !input->has_values : input->tensor.rank == FRL_OPEN)
            return frl_error_create(FRL_ERROR_ARGUMENT, "input '%s' has not been given %s",
                                    input->tensor.name, need_values ? "a value" : "a shape");
    }
    return NULL;
}

static frl_error *begin_pass(frl_runner *runner)
{
    FRL_TRY(check_inputs(runner, true));
    runner->pass++;
    runner->copied_bytes = 0;
    runner->io_copied_bytes = runner->set_bytes;
    runner->set_bytes = 0;
    FRL_TRY(frl_check_cancelled(&runner->cancellation));
    FRL_TRY(frl_gather_inputs(runner));
    FRL_TRY(frl_crops_begin_run(runner));
    FRL_TRY(frl_state_begin_run(runner));
    frl_find_overwrites(runner);
    return NULL;
}

static frl_error *run(frl_runner *runner)
{
    if (!frl_is_suspended(runner))
        FRL_TRY(begin_pass(runner));
    frl_error *error = frl_execute(runner, runner->network->program);
    if (frl_is_suspended(runner))
        return NULL;
    error = error ? error : frl_state_prepare_commit(runner);
    if (error) {
        frl_journal_undo(runner);
        return error;
    }
    set_phase(runner, FRL_RUNNER_UPDATING_STATE);
    runner->journal_bytes = 0;
    frl_state_commit(runner);
    frl_commit_overwrites(runner);
    runner->has_run = true;
    return NULL;
}

static frl_error *prepare(frl_runner *runner, bool takes_memory)
{
    FRL_TRY(check_inputs(runner, false));
    FRL_TRY(frl_gather_inputs(runner));
    FRL_TRY(frl_state_prepare(runner));
    runner->pass++;
    if (takes_memory)
        FRL_TRY(frl_caches_acquire(runner));
    return frl_execute_shapes(runner, runner->network->program, takes_memory);
}

static frl_error *plan(frl_runner *runner)
{
    return prepare(runner, false);
}

static frl_error *acquire(frl_runner *runner)
{
    return prepare(runner, true);
}

typedef frl_error *work_fn(frl_runner *runner);

static frl_error *begin_work(frl_runner *runner, uint64_t limit, uint64_t timeout_ms)
{
    if (frl_started_is_pending(runner))
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "a run has been started, and must be waited for first");
    frl_runner_recover(runner);
    set_phase(runner, FRL_RUNNER_WORKING);
    runner->cancellation.deadline_ns = timeout_ms ? frl_now_ns() + timeout_ms * 1000000 : 0;
    runner->limit = limit;
    runner->may_suspend = runner->has_retried = false;
    if (limit && frl_runner_held_bytes(runner) > limit)
        release_memory(runner);
    return NULL;
}

static frl_error *end_work(frl_runner *runner, frl_error *error)
{
    error = frl_access_end(runner, error);
    const bool is_overdue = error && frl_is_overdue(&runner->cancellation);
    runner->cancellation.deadline_ns = runner->limit = 0;
    set_phase(runner, FRL_RUNNER_IDLE);
    if (!error)
        return NULL;
    if (is_overdue) {
        frl_error_free(error);
        error = frl_error_create(FRL_ERROR_CANCELLED,
                                 "the run timed out: it took longer than timeout_ms=%" PRIu64,
                                 runner->network->timeout_ms);
    }
    error = frl_cancellation_conclude(&runner->cancellation, "the run", error);
    return frl_model_wrap_error(runner->network->model, error);
}

/* What is still held for earlier shapes must not keep these from meeting the limit. */
static frl_error *advance(frl_runner *runner, work_fn *work)
{
    runner->met_limit = false;
    frl_error *error = frl_access_begin(runner);
    error = error ? error : work(runner);
    if (runner->met_limit && runner->pass > 1 && !runner->has_retried &&
        !frl_is_suspended(runner)) {
        frl_error_free(error);
        release_memory(runner);
        runner->has_retried = true;
        error = work(runner);
    }
    return frl_is_suspended(runner) ? NULL : end_work(runner, error);
}

frl_error *frl_run_begin(frl_runner *runner)
{
    FRL_TRY(begin_work(runner, runner->network->memory_limit, runner->network->timeout_ms));
    frl_error *error = check_inputs(runner, true);
    runner->may_suspend = true;
    return error ? end_work(runner, error) : NULL;
}

frl_error *frl_run_advance(frl_runner *runner)
{
    return advance(runner, run);
}

frl_error *frl_runner_run(frl_runner *runner)
{
    FRL_TRY(begin_work(runner, runner->network->memory_limit, runner->network->timeout_ms));
    return advance(runner, run);
}

frl_error *frl_runner_prepare(frl_runner *runner)
{
    FRL_TRY(begin_work(runner, 0, 0));
    return advance(runner, plan);
}

frl_error *frl_runner_acquire(frl_runner *runner)
{
    FRL_TRY(begin_work(runner, runner->network->memory_limit, 0));
    return advance(runner, acquire);
}

void frl_runner_cancel(frl_runner *runner)
{
    atomic_store(&runner->cancellation.is_requested, true);
    frl_started_wake(runner);
}

void frl_runner_set_cancel_callback(frl_runner *runner, frl_cancel_fn *callback, void *user)
{
    runner->cancellation.callback = callback;
    runner->cancellation.user = user;
}
