/* A runner's caches: how a carried one starts, makes room and is rewound, and appending to any. */
#include <inttypes.h>

#include "runtime/caches/carry.h"
#include "runtime/running/runner.h"

enum {
    /* Pages that are not written yet take no memory, so this need not be small. */
    USUAL_CAPACITY = 2048,
    /* Under a memory limit, all the capacity counts. */
    SMALL_GROWTH = 64,
};

/* A value as `count` runs of positions, along the axis that grows. */
typedef struct layout {
    size_t count;
    size_t position_bytes;
    int64_t length;
    int64_t pitch; /* the positions from the start of one run to that of the next */
} layout;

static layout layout_of(const frl_value *value, int axis)
{
    const frl_tensor *tensor = &value->tensor;
    layout found = {1, frl_type_size(tensor->type), tensor->dims[axis],
                    value->pitch ? value->pitch : tensor->dims[axis]};
    for (int i = 0; i < tensor->rank; i++) {
        found.count *= i < axis ? (size_t)tensor->dims[i] : 1;
        found.position_bytes *= i > axis ? (size_t)tensor->dims[i] : 1;
    }
    return found;
}

static char *position_at(const void *data, layout in, size_t run, int64_t position)
{
    return (char *)data + (run * (size_t)in.pitch + (size_t)position) * in.position_bytes;
}

/* The two may be the same memory. */
static void move_runs(const void *from, layout in, void *to, int64_t pitch)
{
    layout out = in;
    out.pitch = pitch;
    const size_t bytes = (size_t)in.length * in.position_bytes;
    for (size_t i = 0; i < in.count && bytes && (from != to || pitch != in.pitch); i++) {
        const size_t run = pitch > in.pitch ? in.count - 1 - i : i;
        memmove(position_at(to, out, run, 0), position_at(from, in, run, 0), bytes);
    }
}

frl_error *frl_cache_compact(frl_value *value)
{
    if (!value->pitch)
        return NULL;
    FRL_TRY(frl_mirror_recall(value));
    const layout in = layout_of(value, value->state->growing_axis);
    move_runs(value->own.handle, in, value->own.handle, in.length);
    value->pitch = 0;
    return NULL;
}

int64_t frl_cache_capacity_for(const frl_runner *runner, int64_t length)
{
    const frl_network *network = runner->network;
    int64_t capacity = runner->cache_capacity ? runner->cache_capacity : network->cache_capacity;
    if (network->memory_limit && capacity < length)
        capacity = (int64_t)frl_round_up((size_t)length, SMALL_GROWTH);
    capacity = capacity ? capacity : USUAL_CAPACITY;
    while (capacity < length)
        capacity *= 2;
    return network->cache_limit ? FRL_MAX(FRL_MIN(capacity, network->cache_limit), length)
                                : capacity;
}

frl_error *frl_cache_make_room(frl_runner *runner, frl_value *value, int64_t capacity)
{
    const layout in = layout_of(value, value->state->growing_axis);
    size_t bytes = 0;
    if (!frl_checked_mul(in.count * in.position_bytes, (size_t)capacity, &bytes))
        return frl_out_of_memory();
    FRL_TRY(frl_mirror_recall(value));
    frl_memory memory = value->own;
    if (bytes > memory.bytes) {
        FRL_TRY(frl_runner_check_limit(runner, bytes - memory.bytes));
        memory.bytes = bytes;
        memory.handle = memory.allocation = frl_allocate_sparse(
            runner->network->allocator, bytes, runner->network->kinds.host_alignment);
        if (!memory.handle)
            return frl_error_wrap(frl_out_of_memory(), "a cache of %" PRId64 " positions",
                                  capacity);
        frl_runner_unbind(runner, true);
    }
    move_runs(value->own.handle, in, memory.handle, capacity);
    frl_memory old = value->own;
    value->own = memory;
    value->tensor.data = memory.handle;
    value->pitch = capacity;
    if (old.handle != memory.handle)
        frl_memory_destroy(&old);
    return NULL;
}

size_t frl_cache_append(const frl_value *present, void *data, int64_t pitch)
{
    const frl_value *past = present->pending.past;
    const frl_tensor *rows = &present->pending.rows->tensor;
    const layout in = layout_of(past, FRL_CACHE_POSITIONS);
    const int64_t length = present->tensor.dims[FRL_CACHE_POSITIONS];
    const int64_t added = rows->dims[FRL_CACHE_POSITIONS];
    const int64_t *starts = present->pending.starts ? present->pending.starts->tensor.data : NULL;
    const bool is_in_place = data == past->tensor.data && pitch == in.pitch;
    layout out = in;
    out.pitch = pitch;
    size_t copied = 0;
    /* Backwards, since the present may start where the past does. */
    for (size_t head = in.count; head-- > 0 && in.position_bytes;) {
        const int64_t asked =
            starts ? starts[head / (size_t)rows->dims[FRL_CACHE_HEADS]] : in.length;
        const int64_t start = frl_clamp(asked, 0, FRL_MIN(in.length, length));
        const int64_t end = FRL_MIN(start + added, length);
        if (!is_in_place) {
            memmove(position_at(data, out, head, 0), position_at(past->tensor.data, in, head, 0),
                    (size_t)start * in.position_bytes);
            copied += (size_t)start * in.position_bytes;
        }
        memcpy(position_at(data, out, head, start),
               (const char *)rows->data + head * (size_t)added * in.position_bytes,
               (size_t)(end - start) * in.position_bytes);
        /* The spare room of a caller's one buffer is left alone. */
        if (!is_in_place || past->state)
            memset(position_at(data, out, head, end), 0,
                   (size_t)(length - end) * in.position_bytes);
    }
    return copied;
}

/* ---- Outputs that are bound over inputs ---- */

static frl_value *output_value(const frl_runner *runner, size_t index)
{
    return &runner->values[runner->network->program->outputs[index]];
}

void frl_find_overwrites(frl_runner *runner)
{
    const frl_network *network = runner->network;
    for (size_t i = 0; i < network->output_count; i++) {
        frl_value *output = output_value(runner, i);
        output->overwrites_input = false;
        for (size_t j = 0; j < network->input_count && output->bound && !output->buffer; j++)
            output->overwrites_input |=
                runner->values[network->program->inputs[j]].tensor.data == output->bound;
    }
}

void frl_commit_overwrites(frl_runner *runner)
{
    for (size_t i = 0; i < runner->network->output_count; i++) {
        frl_value *output = output_value(runner, i);
        if (!output->overwrites_input)
            continue;
        if (output->pending.rows) {
            runner->io_copied_bytes +=
                frl_cache_append(output, output->bound, output->tensor.dims[FRL_CACHE_POSITIONS]);
        } else if (frl_tensor_bytes(&output->tensor)) {
            memmove(output->bound, output->tensor.data, frl_tensor_bytes(&output->tensor));
            runner->io_copied_bytes += frl_tensor_bytes(&output->tensor);
        }
        output->pending.rows = NULL;
        output->tensor.data = output->bound;
    }
}

/* ---- Carried states of an open shape ---- */

static const frl_tensor *declared_state(const frl_runner *runner, size_t index)
{
    return frl_graph_input(runner->network->graph, runner->network->input_count + index);
}

/* That of the first input for which the model leaves it open. */
static int64_t batch_size(const frl_runner *runner)
{
    const frl_network *network = runner->network;
    for (size_t i = 0; i < network->input_count; i++) {
        const frl_tensor *declared = frl_graph_input(network->source, i);
        const frl_tensor *given = &runner->values[network->program->inputs[i]].tensor;
        if (given->rank > 0 && (declared->rank == FRL_OPEN || declared->dims[0] == FRL_OPEN))
            return given->dims[0];
    }
    return 1;
}

frl_error *frl_carried_start(frl_runner *runner, size_t index)
{
    frl_value *value = frl_state_value(runner, index);
    frl_tensor shape = *declared_state(runner, index);
    size_t bytes = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == FRL_OPEN)
            shape.dims[axis] = axis == value->state->growing_axis ? 0 : batch_size(runner);
    }
    FRL_TRY(frl_shape_bytes(shape.type, shape.rank, shape.dims, &bytes));
    FRL_TRY(frl_value_reserve(runner, value, bytes, 0));
    frl_value_set_shape(value, shape.rank, shape.dims);
    value->tensor.data = value->own.handle;
    value->pitch = 0;
    frl_fill_with_zeros(&value->tensor);
    return NULL;
}

bool frl_cache_stalls(const frl_runner *runner, size_t index)
{
    const frl_value *value = frl_state_value(runner, index);
    const int axis = value->state->growing_axis;
    if (!value->state->is_cache || value->next->tensor.dims[axis] > value->tensor.dims[axis])
        return false;
    if (value->next->tensor.dims[axis] < value->tensor.dims[axis] &&
        frl_may_restart(declared_state(runner, index)))
        return false;
    /* A run of no tokens has nothing to add. */
    for (size_t i = 0; i < runner->network->input_count; i++) {
        if (!frl_tensor_count(&runner->values[runner->network->program->inputs[i]].tensor))
            return false;
    }
    return value->tensor.dims[axis] > 0;
}

frl_error *frl_carried_check(const frl_runner *runner, size_t index, const frl_tensor *next)
{
    const frl_value *value = frl_state_value(runner, index);
    const frl_state *state = value->state;
    const frl_tensor *declared = declared_state(runner, index);
    const int64_t limit = runner->network->cache_limit;
    bool fits = next->rank == declared->rank;
    for (int axis = 0; fits && axis < next->rank; axis++)
        fits = declared->dims[axis] == FRL_OPEN || declared->dims[axis] == next->dims[axis];
    if (!fits)
        return frl_error_create(FRL_ERROR_INPUT,
                                "output '%s' is %s, so it cannot be carried into input '%s', which "
                                "is %s",
                                state->carries, FRL_SHAPE_OF(next), declared->name,
                                FRL_SHAPE_OF(declared));
    if (frl_cache_stalls(runner, index) && frl_is_appended_to(declared))
        return frl_error_create(FRL_ERROR_INPUT,
                                "the cache '%s' holds %" PRId64
                                " positions, but the run's total length, as in its mask, does not "
                                "count them all; to start again or go back, reset or rewind first",
                                declared->name, value->tensor.dims[state->growing_axis]);
    if (state->is_cache && limit && next->dims[state->growing_axis] > limit)
        return frl_error_create(FRL_ERROR_LIMIT,
                                "the cache '%s' would hold %" PRId64
                                " positions, but cache_limit is %" PRId64,
                                declared->name, next->dims[state->growing_axis], limit);
    return NULL;
}

/* ---- All of a runner's carried caches ---- */

static frl_value *cache_at(const frl_runner *runner, size_t index)
{
    frl_value *value = frl_state_value(runner, index);
    return value->state->is_cache ? value : NULL;
}

static size_t length_of(const frl_value *cache)
{
    return (size_t)cache->tensor.dims[cache->state->growing_axis];
}

size_t frl_runner_cache_length(const frl_runner *runner)
{
    size_t length = 0;
    for (size_t i = 0; i < runner->network->state_count; i++)
        length = cache_at(runner, i) ? FRL_MAX(length, length_of(cache_at(runner, i))) : length;
    return length;
}

size_t frl_runner_cache_capacity(const frl_runner *runner)
{
    for (size_t i = 0; i < runner->network->state_count; i++) {
        if (cache_at(runner, i))
            return (size_t)frl_cache_capacity_for(runner, (int64_t)frl_runner_cache_length(runner));
    }
    return 0;
}

uint64_t frl_runner_cache_bytes(const frl_runner *runner)
{
    const size_t capacity = frl_runner_cache_capacity(runner);
    uint64_t bytes = 0;
    for (size_t i = 0; i < runner->network->state_count; i++) {
        const frl_value *value = frl_state_value(runner, i);
        if (cache_at(runner, i)) {
            const layout in = layout_of(value, value->state->growing_axis);
            bytes += (uint64_t)in.count * in.position_bytes * capacity;
        } else if (value->state->carries) {
            bytes += frl_tensor_bytes(&value->tensor);
        }
    }
    return bytes;
}

frl_error *frl_caches_acquire(frl_runner *runner)
{
    const int64_t capacity = (int64_t)frl_runner_cache_capacity(runner);
    for (size_t i = 0; i < runner->network->state_count; i++) {
        if (cache_at(runner, i))
            FRL_TRY(frl_cache_make_room(runner, cache_at(runner, i), capacity));
    }
    runner->cache_capacity = capacity;
    return NULL;
}

/* Why this state cannot return to what it was at a shorter length than `held`, or NULL. One that
 * starts empty and is no cache holds cross-attention's keys, which no later run changes. */
static const char *bar_to_rewinding(const frl_runner *runner, size_t index, size_t held)
{
    const frl_network *network = runner->network;
    const frl_value *value = frl_state_value(runner, index);
    const frl_state *state = value->state;
    if (!state->is_cache)
        return frl_state_is_noise(state) || (state->carries && state->growing_axis >= 0)
                   ? NULL
                   : "is a state that keeps only its latest value";
    const frl_tensor *present = frl_graph_result(network->graph, network->output_count + index);
    return value->has_slid || length_of(value) != held || frl_fills_window(present, (int64_t)held)
               ? "keeps only its latest positions"
               : NULL;
}

static frl_error *check_rewind(const frl_runner *runner, size_t length)
{
    const size_t held = frl_runner_cache_length(runner);
    if (!frl_runner_cache_capacity(runner))
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "there is no cache to rewind: the option `carry` names none that "
                                "grows");
    if (length > held)
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "the cache holds %zu positions, so it cannot be rewound to %zu",
                                held, length);
    for (size_t i = 0; length < held && i < runner->network->state_count; i++) {
        const char *bar = bar_to_rewinding(runner, i, held);
        if (bar)
            return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                    "'%s' %s, so the cache cannot be rewound; reset it, and run "
                                    "the earlier tokens again",
                                    frl_state_value(runner, i)->tensor.name, bar);
    }
    return NULL;
}

frl_error *frl_runner_rewind(frl_runner *runner, size_t length)
{
    frl_runner_recover(runner);
    FRL_TRY(frl_model_wrap_error(runner->network->model, check_rewind(runner, length)));
    for (size_t i = 0; i < runner->network->state_count; i++) {
        frl_value *cache = cache_at(runner, i);
        if (!cache || length_of(cache) < length)
            continue;
        cache->pitch = layout_of(cache, cache->state->growing_axis).pitch;
        cache->tensor.dims[cache->state->growing_axis] = (int64_t)length;
        frl_value_set_shape(cache, cache->tensor.rank, cache->tensor.dims);
    }
    return NULL;
}
