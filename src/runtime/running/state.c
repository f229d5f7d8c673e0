/* What a runner keeps from run to run, and the variables that runners of several signatures share.
 */
#include <unistd.h>

#include "base/name_map.h"
#include "ferrule/inspect.h"
#include "runtime/running/runner.h"
#include "support/clock.h"
#include "support/hash.h"

struct frl_variable {
    frl_tensor tensor; /* its type, present shape and values */
    size_t capacity;
    bool is_set;
    frl_variable *next;
};

/* It holds every variable of every runner that has joined it, and outlives them all. */
struct frl_variables {
    atomic_size_t references;
    frl_allocator allocator;
    frl_arena arena;
    frl_name_map by_name;
    frl_variable *first;
};

frl_value *frl_state_value(const frl_runner *runner, size_t index)
{
    const frl_network *network = runner->network;
    return &runner->values[network->program->inputs[network->input_count + index]];
}

static const frl_state *state_of(const frl_runner *runner, size_t index)
{
    return runner->network->source->states[index];
}

const frl_tensor *frl_runner_state(const frl_runner *runner, size_t index)
{
    if (index >= runner->network->state_count)
        return NULL;
    frl_value *value = frl_state_value(runner, index);
    frl_error *error = frl_cache_compact(value);
    if (error) {
        frl_log(runner->network->options, FRL_LOG_WARNING, "%s", frl_error_message(error));
        frl_error_free(error);
        return NULL;
    }
    return value->variable ? &value->variable->tensor : &value->tensor;
}

const frl_graph *frl_network_graph(const frl_network *network)
{
    return network->source;
}

bool frl_network_remembers(const frl_network *network)
{
    for (size_t i = 0; i < network->state_count; i++) {
        if (!frl_state_is_noise(network->source->states[i]))
            return true;
    }
    return false;
}

bool frl_network_has_seeded_noise(const frl_network *network)
{
    for (size_t i = 0; i < network->state_count; i++) {
        if (network->source->states[i]->kind == FRL_STATE_SEEDED_NOISE)
            return true;
    }
    return false;
}

/* The values are kept. A variable's memory only grows, so its initial value always fits. */
static frl_error *reserve(frl_variables *variables, frl_variable *variable, size_t bytes)
{
    if (variable->tensor.data && bytes <= variable->capacity)
        return NULL;
    void *larger = frl_allocate(&variables->allocator, FRL_MAX(bytes, 1));
    if (!larger)
        return frl_out_of_memory();
    if (variable->tensor.data)
        memcpy(larger, variable->tensor.data, variable->capacity);
    void *smaller = (void *)variable->tensor.data;
    variable->tensor.data = larger;
    variable->capacity = bytes;
    frl_release(&variables->allocator, smaller); /* last, for a forked child's sake */
    return NULL;
}

/* Another runner may have moved or reshaped a shared variable. */
static void follow_variable(frl_value *value)
{
    const frl_tensor *shared = &value->variable->tensor;
    frl_value_set_shape(value, shared->rank, shared->dims);
    value->tensor.data = shared->data;
}

/* There must be room for the values. NULL stands for zeros. */
static void assign(frl_value *value, const frl_tensor *shape, const void *values, bool is_set)
{
    frl_tensor *target = value->variable ? &value->variable->tensor : &value->tensor;
    frl_value_set_shape(value, shape->rank, shape->dims);
    target->rank = shape->rank;
    memmove(target->dims, shape->dims, sizeof target->dims);
    if (!values) {
        frl_tensor zeros = value->tensor;
        zeros.data = target->data;
        frl_fill_with_zeros(&zeros);
    } else if (values != target->data && frl_tensor_bytes(shape)) {
        memmove((void *)target->data, values, frl_tensor_bytes(shape));
    }
    value->pitch = 0;
    value->is_blank = value->mirror.is_ahead = false;
    if (!value->variable)
        return;
    value->variable->is_set = is_set;
    follow_variable(value);
}

frl_error *frl_runner_set_state(frl_runner *runner, size_t index, const void *data, size_t bytes)
{
    frl_runner_recover(runner);
    const frl_tensor *state = frl_runner_state(runner, index);
    if (!state || frl_tensor_bytes(state) != bytes)
        return frl_error_create(FRL_ERROR_ARGUMENT, "there is no state %zu of %zu bytes", index,
                                bytes);
    assign(frl_state_value(runner, index), state, data, true);
    return NULL;
}

frl_error *frl_state_create(frl_runner *runner)
{
    for (size_t i = 0; i < runner->network->state_count; i++) {
        const frl_tensor *initial = state_of(runner, i)->initial;
        frl_value_set_shape(frl_state_value(runner, i), initial->rank, initial->dims);
        FRL_TRY(frl_value_place(runner, frl_state_value(runner, i)));
        frl_value *value = frl_state_value(runner, i);
        value->has_values = true;
        value->state = state_of(runner, i);
        value->next =
            &runner->values[runner->network->program->outputs[runner->network->output_count + i]];
    }
    frl_state_reset(runner);
    return NULL;
}

static uint64_t with_seed(const frl_network *network, uint64_t counter)
{
    const uint64_t seed = frl_option_number(network->options, "seed");
    return seed ? frl_hash_word(counter, seed) : counter;
}

void frl_state_reset(frl_runner *runner)
{
    const frl_network *network = runner->network;
    runner->has_run = false;
    for (size_t i = 0; i < network->state_count; i++) {
        frl_value *value = frl_state_value(runner, i);
        const frl_state *state = state_of(runner, i);
        assign(value, state->initial, network->initial_state[i], state->kind == FRL_STATE_VARIABLE);
        value->has_slid = false;
        value->is_blank = state->carries && state->kind == FRL_STATE_PRIVATE;
        if (state->kind == FRL_STATE_UNSEEDED_NOISE) {
            uint64_t *counter = (uint64_t *)value->tensor.data;
            *counter = with_seed(network, *counter);
        }
    }
}

/* Each run draws afresh, so that neither a new runner nor a forked process repeats another. */
static void reseed(const frl_runner *runner, uint64_t *counter)
{
    if (runner->repeats_noise || frl_option(runner->network->options, "seed"))
        return;
    const uint64_t entropy[] = {frl_now_ns(), (uint64_t)getpid(), (uintptr_t)runner};
    *counter = frl_hash_bytes(*counter, entropy, sizeof entropy);
}

frl_error *frl_run_repeatably(frl_runner *runner)
{
    runner->repeats_noise = true;
    frl_error *error = frl_runner_run(runner);
    runner->repeats_noise = false;
    return error;
}

void frl_state_follow_variables(frl_runner *runner)
{
    for (size_t i = 0; runner->variables && i < runner->network->state_count; i++) {
        if (frl_state_value(runner, i)->variable)
            follow_variable(frl_state_value(runner, i));
    }
}

static frl_error *check_shape(const frl_runner *runner, size_t index, const frl_tensor *values)
{
    const frl_tensor *state = state_of(runner, index)->tensor;
    if (state_of(runner, index)->carries)
        return frl_carried_check(runner, index, values);
    if (!frl_tensor_has_shape(state) || frl_same_shape(state, values))
        return NULL;
    return frl_error_create(FRL_ERROR_INPUT, "state '%s' is %s but its next value is %s",
                            state->name, FRL_SHAPE_OF(state), FRL_SHAPE_OF(values));
}

frl_error *frl_state_prepare(frl_runner *runner)
{
    frl_state_follow_variables(runner);
    for (size_t i = 0; i < runner->network->state_count; i++) {
        if (frl_state_value(runner, i)->is_blank)
            FRL_TRY(frl_carried_start(runner, i));
    }
    return NULL;
}

frl_error *frl_state_begin_run(frl_runner *runner)
{
    FRL_TRY(frl_state_prepare(runner));
    for (size_t i = 0; i < runner->network->state_count; i++) {
        const frl_value *value = frl_state_value(runner, i);
        const frl_state_kind kind = state_of(runner, i)->kind;
        if (kind == FRL_STATE_UNSEEDED_NOISE)
            reseed(runner, (uint64_t *)value->tensor.data);
        if (kind == FRL_STATE_REQUIRED_VARIABLE && !(value->variable && value->variable->is_set))
            return frl_error_create(
                FRL_ERROR_ARGUMENT,
                "the variable '%s' has no value yet: first run the signature that sets it, on a "
                "runner that shares its variables with this one",
                value->tensor.name);
    }
    return NULL;
}

static frl_error *make_room(frl_runner *runner, frl_value *value, size_t bytes)
{
    if (value->variable)
        return reserve(runner->variables, value->variable, bytes);
    FRL_TRY(frl_value_reserve(runner, value, bytes, frl_tensor_bytes(&value->tensor)));
    value->tensor.data = value->own.handle;
    return NULL;
}

/* A merged decoder gives its cross-attention's keys in its first run, and placeholders later. */
static bool stays(const frl_value *value)
{
    return value->state->carries && !value->state->is_cache && value->state->growing_axis >= 0 &&
           !frl_tensor_count(&value->next->tensor);
}

/* A cache that has outgrown its memory takes that of its next value, in exchange for its own. */
static bool is_exchanged(const frl_value *value)
{
    return value->state->carries && value->state->growing_axis >= 0 &&
           value->next->tensor.data == value->next->own.handle &&
           frl_tensor_bytes(&value->next->tensor) > value->own.bytes;
}

/* All are checked before any is changed, so that a failed run leaves the state as it was. */
frl_error *frl_state_prepare_commit(frl_runner *runner)
{
    for (size_t i = 0; i < runner->network->state_count; i++) {
        frl_value *value = frl_state_value(runner, i);
        if (stays(value))
            continue;
        FRL_TRY(check_shape(runner, i, &value->next->tensor));
        value->has_slid |= frl_cache_stalls(runner, i);
        const bool is_in_place = value->next->tensor.data == value->tensor.data;
        if (value->next->pending.rows || is_in_place || is_exchanged(value))
            continue;
        FRL_TRY(frl_cache_compact(value));
        FRL_TRY(make_room(runner, value, frl_tensor_bytes(&value->next->tensor)));
    }
    return NULL;
}

static void commit(frl_runner *runner, frl_value *value)
{
    frl_value *next = value->next;
    if (next->pending.rows) {
        value->mirror.is_ahead = next->pending.is_in_mirror;
        /* A forked child may find it done already. */
        if (!next->pending.is_in_mirror &&
            (next->pending.starts || !frl_same_shape(&value->tensor, &next->tensor)))
            frl_cache_append(next, value->own.handle, value->pitch);
        frl_value_set_shape(value, next->tensor.rank, next->tensor.dims);
        return;
    }
    if (is_exchanged(value)) {
        const frl_memory smaller = value->own;
        frl_runner_unbind(runner, true);
        value->own = next->own;
        next->own = smaller;
        value->tensor.data = value->own.handle;
    }
    assign(value, &next->tensor, next->tensor.data, true);
}

void frl_state_commit(frl_runner *runner)
{
    for (size_t i = 0; i < runner->network->state_count; i++) {
        if (!stays(frl_state_value(runner, i)))
            commit(runner, frl_state_value(runner, i));
    }
}

void frl_state_recover(frl_runner *runner, bool was_committing)
{
    for (size_t i = 0; i < runner->network->state_count; i++) {
        frl_value *value = frl_state_value(runner, i);
        if (!value->variable)
            value->tensor.data = value->own.handle;
    }
    frl_state_follow_variables(runner);
    if (was_committing)
        frl_state_commit(runner);
}

/* ---- Sharing ---- */

void frl_variables_free(frl_variables *variables)
{
    if (!variables || atomic_fetch_sub(&variables->references, 1) > 1)
        return;
    const frl_allocator allocator = variables->allocator;
    for (const frl_variable *each = variables->first; each; each = each->next)
        frl_release(&allocator, (void *)each->tensor.data);
    frl_arena_free(&variables->arena);
    frl_release(&allocator, variables);
}

static frl_variable *find(const frl_variables *variables, const frl_tensor *state)
{
    return frl_name_map_get(&variables->by_name, state->name, strlen(state->name));
}

static frl_error *add(frl_variables *variables, const frl_tensor *state, frl_variable **added)
{
    char *name = frl_arena_string(&variables->arena, state->name);
    *added = frl_arena_allocate(&variables->arena, 1, sizeof **added);
    if (!name || !*added || !frl_name_map_put(&variables->by_name, name, strlen(name), *added))
        return frl_out_of_memory();
    **added = (frl_variable){.tensor.type = state->type, .next = variables->first};
    variables->first = *added;
    return NULL;
}

/* Makes sure that the state has a variable which suits it, with room for its values. */
static frl_error *offer(frl_variables *variables, const frl_runner *runner, size_t index)
{
    const frl_state *state = state_of(runner, index);
    const frl_tensor *declared = state->carries ? state->initial : state->tensor;
    frl_variable *variable = find(variables, declared);
    if (!variable)
        FRL_TRY(add(variables, declared, &variable));
    const frl_tensor *known = &variable->tensor;
    if (known->type != declared->type ||
        (variable->is_set && frl_tensor_has_shape(declared) && !frl_same_shape(known, declared)))
        return frl_error_create(
            FRL_ERROR_ARGUMENT, "the variable '%s' is %s %s in one runner but %s %s in the other",
            declared->name, frl_type_name(declared->type), FRL_SHAPE_OF(declared),
            frl_type_name(known->type), FRL_SHAPE_OF(known));
    return reserve(variables, variable,
                   FRL_MAX(frl_tensor_bytes(frl_runner_state(runner, index)),
                           frl_tensor_bytes(state_of(runner, index)->initial)));
}

/* A variable that is already set keeps its value, and any other takes the runner's. */
static void move_into(frl_runner *runner, size_t index, frl_variable *variable)
{
    frl_value *value = frl_state_value(runner, index);
    const frl_tensor present = value->tensor;
    const bool is_set =
        value->variable ? value->variable->is_set
                        : state_of(runner, index)->kind == FRL_STATE_VARIABLE || runner->has_run;
    value->variable = variable;
    if (!variable->is_set)
        assign(value, &present, present.data, is_set);
    follow_variable(value);
    frl_memory_destroy(&value->own);
}

static frl_error *join(frl_runner *runner, frl_variables *variables)
{
    const size_t count = runner->network->state_count;
    if (runner->variables == variables)
        return NULL;
    frl_state_follow_variables(runner);
    for (size_t i = 0; i < count; i++) {
        if (frl_state_is_variable(state_of(runner, i)))
            FRL_TRY(offer(variables, runner, i));
    }
    frl_runner_unbind(runner, false);
    for (size_t i = 0; i < count; i++) {
        if (frl_state_is_variable(state_of(runner, i)))
            move_into(runner, i, find(variables, frl_runner_state(runner, i)));
    }
    atomic_fetch_add(&variables->references, 1);
    frl_variables_free(runner->variables);
    runner->variables = variables;
    return NULL;
}

static frl_error *start_sharing(frl_runner *runner)
{
    frl_variables *variables = frl_allocate(runner->network->allocator, sizeof *variables);
    if (!variables)
        return frl_out_of_memory();
    atomic_init(&variables->references, 1);
    variables->allocator = *runner->network->allocator;
    variables->arena.allocator = &variables->allocator;
    variables->by_name.arena = &variables->arena;
    frl_error *error = join(runner, variables);
    frl_variables_free(variables);
    return error;
}

frl_error *frl_runner_share_variables(frl_runner *runner, frl_runner *other)
{
    if (!runner || !other)
        return frl_error_create(FRL_ERROR_ARGUMENT, "sharing variables takes two runners");
    frl_runner_recover(runner);
    frl_runner_recover(other);
    if (!other->variables)
        FRL_TRY(start_sharing(other));
    return frl_model_wrap_error(runner->network->model, join(runner, other->variables));
}
