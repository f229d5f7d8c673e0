/* A runner's counters. Those of plans are over the stages that it last ran or prepared. */
#include "runtime/running/counters.h"

static const char *const names[FRL_COUNTER_COUNT] = {
    [FRL_COUNTER_ARENA] = "arena_bytes",         [FRL_COUNTER_LOWER_BOUND] = "lower_bound_bytes",
    [FRL_COUNTER_BOUNDARY] = "boundary_bytes",   [FRL_COUNTER_HELD] = "held_bytes",
    [FRL_COUNTER_WEIGHTS] = "weight_bytes",      [FRL_COUNTER_COPIED] = "copied_bytes",
    [FRL_COUNTER_IO_COPIED] = "io_copied_bytes", [FRL_COUNTER_STAGES] = "stages",
    [FRL_COUNTER_PLANS_BUILT] = "plans_built",   [FRL_COUNTER_WEIGHTS_PACKED] = "weights_packed",
    [FRL_COUNTER_CACHE_LENGTH] = "cache_length", [FRL_COUNTER_CACHE_CAPACITY] = "cache_capacity",
    [FRL_COUNTER_CACHE_BYTES] = "cache_bytes",
};

const frl_plan *frl_runner_last_plan(const frl_runner *runner, size_t stage)
{
    const frl_stage_state *state = &runner->stages[stage];
    return state->instances && state->last_pass == runner->pass ? state->instances->plan : NULL;
}

/* The pages of the model's files that something other than the model itself holds. */
static uint64_t needed_file_bytes(const frl_model *model)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->extent_count; i++) {
        frl_extent *extent = model->extents[i];
        frl_lock_take(&extent->lock, NULL);
        bytes += extent->is_kept || extent->holders > !model->has_let_go ? extent->bytes : 0;
        frl_lock_release(&extent->lock);
    }
    return bytes;
}

void frl_read_counters(const frl_runner *runner, uint64_t values[FRL_COUNTER_COUNT])
{
    const frl_network *network = runner->network;
    memset(values, 0, FRL_COUNTER_COUNT * sizeof *values);
    for (size_t i = 0; i < network->stage_count; i++) {
        const frl_plan *plan = frl_runner_last_plan(runner, i);
        if (!plan)
            continue;
        values[FRL_COUNTER_ARENA] = FRL_MAX(values[FRL_COUNTER_ARENA], plan->arena_bytes);
        values[FRL_COUNTER_LOWER_BOUND] =
            FRL_MAX(values[FRL_COUNTER_LOWER_BOUND], plan->lower_bound_bytes);
        values[FRL_COUNTER_BOUNDARY] += plan->boundary_bytes;
        values[FRL_COUNTER_WEIGHTS] += plan->in_place_bytes;
        values[FRL_COUNTER_STAGES]++;
    }
    values[FRL_COUNTER_HELD] = frl_runner_held_bytes(runner);
    values[FRL_COUNTER_WEIGHTS] += network->store.bytes + needed_file_bytes(network->model);
    values[FRL_COUNTER_COPIED] = runner->copied_bytes;
    values[FRL_COUNTER_IO_COPIED] = runner->io_copied_bytes;
    values[FRL_COUNTER_PLANS_BUILT] = network->plans_built;
    values[FRL_COUNTER_WEIGHTS_PACKED] = network->store.fills;
    values[FRL_COUNTER_CACHE_LENGTH] = frl_runner_cache_length(runner);
    values[FRL_COUNTER_CACHE_CAPACITY] = frl_runner_cache_capacity(runner);
    values[FRL_COUNTER_CACHE_BYTES] = frl_runner_cache_bytes(runner);
}

size_t frl_runner_counter_count(const frl_runner *runner)
{
    return FRL_COUNTER_COUNT + runner->network->counter_count;
}

const char *frl_runner_counter_name(const frl_runner *runner, size_t index)
{
    if (index >= frl_runner_counter_count(runner))
        return NULL;
    return index < FRL_COUNTER_COUNT ? names[index]
                                     : runner->network->counter_names[index - FRL_COUNTER_COUNT];
}

uint64_t frl_runner_counter(const frl_runner *runner, const char *name)
{
    for (size_t i = 0; i < frl_runner_counter_count(runner); i++) {
        if (strcmp(frl_runner_counter_name(runner, i), name) != 0)
            continue;
        if (i >= FRL_COUNTER_COUNT)
            return runner->backend_counters[i - FRL_COUNTER_COUNT];
        uint64_t values[FRL_COUNTER_COUNT];
        frl_read_counters(runner, values);
        return values[i];
    }
    return 0;
}

size_t frl_runner_backend_steps(const frl_runner *runner, size_t index)
{
    size_t steps = 0;
    for (size_t i = 0; i < runner->network->stage_count; i++) {
        const frl_plan *plan = frl_runner_last_plan(runner, i);
        for (size_t j = 0; plan && j < plan->segment_count; j++) {
            const frl_segment *segment = &plan->segments[j];
            steps += segment->backend && segment->backend->index == index ? segment->count : 0;
        }
    }
    return steps;
}
