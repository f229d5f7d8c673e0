/* Choosing between a decoding plan and one for the exact shapes, and running the former. */
#include "runtime/caches/decoding.h"
#include "runtime/running/runner.h"

enum {
    /* For more, a new plan and a copy of the cache cost little beside the run, and an exact plan
     * needs no mask of queries by keys. */
    MOST_TOKENS = 16,
    /* A refusal may be due to one step's shapes, but is more likely to be the model's for good. */
    MOST_REFUSALS = 3,
    LEAST_PROLOGUE_BYTES = 256 * 1024,
    /* A tensor of the prologue may be expanded into several, and is copied for the plan. */
    PROLOGUE_GROWTH = 4,
    /* Of caches that the caller passes. Less is not worth waking the threads for. */
    LEAST_SHARED_COPY = 512 * 1024,
};

/* ---- The prologue's memory: a stack in one block that the runner keeps ---- */

typedef struct stack {
    char *start;
    size_t bytes;
    size_t used;
    size_t top; /* where the last allocation starts */
    bool has_overflowed;
} stack;

static void *push(void *user, size_t bytes, size_t alignment)
{
    stack *self = user;
    const size_t top = frl_round_up(self->used, alignment);
    if (top > self->bytes || bytes > self->bytes - top) {
        self->has_overflowed = true;
        return NULL;
    }
    self->top = top;
    self->used = top + bytes;
    return self->start + top;
}

static void pop(void *user, void *memory)
{
    stack *self = user;
    if (memory == self->start + self->top)
        self->used = self->top;
}

/* ---- One step ---- */

typedef struct step {
    frl_runner *runner;
    frl_instance *instance;
    const frl_decoding *decoding;
    bool computes;
    int64_t past, present; /* their lengths */
    int64_t *sizes;
} step;

static bool give_memory(frl_value *port, stack *memory, const void *values)
{
    const size_t bytes = frl_tensor_bytes(&port->tensor);
    port->bound = push(memory, bytes, FRL_CACHE_LINE);
    port->tensor.data = port->bound;
    port->capacity = bytes;
    if (port->bound && values)
        memcpy(port->bound, values, bytes);
    return port->bound != NULL;
}

/* For the ports that the plan has of its own. Those of a fixed size come first, so that they stay
 * where they are from step to step. */
static bool place_own_ports(step *self, stack *memory)
{
    const frl_plan *plan = self->instance->plan;
    frl_value *const *ports = self->instance->ports;
    frl_value *const *own = ports + plan->stage->input_count;
    for (size_t i = 0; i < plan->graph->output_count; i++) {
        const size_t port = plan->graph->input_count + i;
        if (ports[port] == &self->instance->own_values[port] &&
            !give_memory(ports[port], memory, NULL))
            return false;
    }
    if (!give_memory(own[FRL_DECODING_LENGTH], memory, &self->past) ||
        !give_memory(own[FRL_DECODING_SIZES], memory, NULL))
        return false;
    self->sizes = own[FRL_DECODING_SIZES]->bound;
    return true;
}

static bool place_feeds(const step *self, stack *memory, frl_tensor *const *copies)
{
    const frl_plan *plan = self->instance->plan;
    const size_t first = plan->stage->input_count + FRL_DECODING_FEEDS;
    for (size_t i = first; i < plan->graph->input_count; i++) {
        const frl_tensor *feed = copies[self->decoding->feeds[i - first]->id];
        frl_value *port = self->instance->ports[i];
        frl_value_set_shape(port, feed->rank, feed->dims);
        if ((self->computes && !feed->data) || !give_memory(port, memory, feed->data))
            return false;
    }
    return true;
}

/* Returns whether the plan serves this step. An error here is one that the exact plan will meet
 * too, and word better. */
static bool try_prologue(step *self, stack *memory)
{
    const frl_allocator allocator = {sizeof allocator, memory, push, pop};
    const frl_prologue *prologue = &self->decoding->prologue;
    frl_resolver resolver = self->runner->network->resolver;
    resolver.allocator = &allocator;
    frl_builder builder = {.arena.allocator = &allocator, .resolver = &resolver};
    frl_graph *graph = place_own_ports(self, memory) ? frl_graph_new(&builder) : NULL;
    frl_tensor **copies =
        graph ? frl_prologue_run(prologue, self->runner->request_inputs, self->computes, graph)
              : NULL;
    frl_error_free(builder.error);
    if (!copies || !frl_prologue_holds(prologue, copies))
        return false;
    self->present = copies[prologue->present->id]->dims[FRL_CACHE_POSITIONS];
    return place_feeds(self, memory, copies);
}

/* The first step takes enough memory for all that the capacity has room for. */
static frl_error *run_prologue(step *self, bool *serves)
{
    frl_runner *runner = self->runner;
    frl_memory *block = &runner->prologue_memory;
    const int64_t capacity = frl_cache_capacity_for(runner, self->past);
    size_t wanted = LEAST_PROLOGUE_BYTES + PROLOGUE_GROWTH * (size_t)capacity *
                                               self->decoding->prologue.bytes_per_position;
    for (;; wanted = 2 * block->bytes) {
        if (block->bytes < wanted)
            FRL_TRY(frl_runner_grow_sparse(runner, block, wanted));
        stack memory = {block->handle, block->bytes};
        *serves = try_prologue(self, &memory);
        if (!memory.has_overflowed && memory.used <= block->bytes / 2)
            return NULL;
    }
}

static frl_value *present_of(const step *self, const frl_appending *cache)
{
    return &self->runner->values[self->instance->plan->stage->outputs[cache->present].value];
}

static bool is_carried(const step *self, const frl_appending *cache)
{
    const frl_value *past = self->instance->ports[cache->past];
    return cache->is_final && past->next == present_of(self, cache) && past->state->is_cache;
}

/* Carried caches all have the capacity as their pitch. If any is not carried, all are dense. */
static frl_error *arrange_caches(const step *self)
{
    frl_runner *runner = self->runner;
    const frl_decoding *decoding = self->decoding;
    const frl_stage *stage = self->instance->plan->stage;
    bool are_carried = decoding->cache_count == stage->past_count;
    for (size_t i = 0; i < decoding->cache_count; i++)
        are_carried &= is_carried(self, &decoding->caches[i]);
    const int64_t capacity = frl_cache_capacity_for(runner, FRL_MAX(self->present, self->past));
    for (size_t i = 0; i < stage->input_count; i++) {
        frl_value *input = self->instance->ports[i];
        if (!are_carried || !stage->inputs[i].is_past) {
            FRL_TRY(frl_cache_compact(input));
        } else if (input->pitch != capacity) {
            frl_memory_destroy(&input->next->own);
            FRL_TRY(frl_cache_make_room(runner, input, capacity));
        }
    }
    runner->cache_capacity = are_carried ? capacity : runner->cache_capacity;
    self->sizes[0] = are_carried ? capacity : self->past;
    self->sizes[1] = self->present;
    if (decoding->appends_in_place)
        self->sizes[2] = self->past;
    const frl_plan *plan = self->instance->plan;
    for (size_t i = 0; i < plan->graph->input_count; i++)
        FRL_TRY(frl_mirror_update(runner, self->instance->ports[i], plan->regions[i + 1].kind,
                                  decoding->appends_in_place));
    return NULL;
}

/* A present that is to take its past's place waits for the run to succeed. */
static bool waits(const frl_value *present, const frl_appending *cache)
{
    const frl_value *past = present->pending.past;
    return past->pitch ||
           (cache->is_final && present->overwrites_input && present->bound == past->tensor.data);
}

static frl_error *describe_presents(const step *self)
{
    frl_value *const *ports = self->instance->ports;
    frl_value *const *outputs = ports + self->instance->plan->graph->input_count;
    for (size_t i = 0; i < self->decoding->cache_count; i++) {
        const frl_appending *cache = &self->decoding->caches[i];
        frl_value *present = present_of(self, cache);
        frl_tensor shape = outputs[cache->present]->tensor;
        shape.dims[FRL_CACHE_POSITIONS] = self->present;
        frl_value_set_shape(present, shape.rank, shape.dims);
        present->tensor.data = NULL;
        present->pending =
            (frl_pending){ports[cache->past], outputs[cache->present],
                          cache->starts == FRL_NO_PORT ? NULL : outputs[cache->starts],
                          self->decoding->appends_in_place};
        if (self->computes)
            FRL_TRY(waits(present, cache) ? frl_value_check_bound(self->runner, present)
                                          : frl_value_place(self->runner, present));
    }
    return NULL;
}

typedef struct finishing {
    frl_runner *runner;
    const frl_plan *plan;
    atomic_size_t next, copied_bytes;
} finishing;

static frl_value *present_to_write(const finishing *self, size_t index)
{
    const frl_appending *cache = &self->plan->decoding->caches[index];
    frl_value *present = &self->runner->values[self->plan->stage->outputs[cache->present].value];
    return waits(present, cache) ? NULL : present;
}

static void write_presents(void *argument, size_t thread)
{
    finishing *self = argument;
    for (size_t i = 0; (i = self->next++) < self->plan->decoding->cache_count;) {
        frl_value *present = present_to_write(self, i);
        if (!present)
            continue;
        self->copied_bytes += frl_cache_append(present, (void *)present->tensor.data,
                                               present->tensor.dims[FRL_CACHE_POSITIONS]);
        present->pending.rows = NULL;
    }
}

void frl_stage_finish(frl_runner *runner, const frl_instance *instance)
{
    finishing self = {runner, instance->plan};
    size_t bytes = 0;
    for (size_t i = 0; self.plan->decoding && i < self.plan->decoding->cache_count; i++) {
        const frl_value *present = present_to_write(&self, i);
        bytes += present ? frl_tensor_bytes(&present->tensor) : 0;
    }
    if (bytes >= LEAST_SHARED_COPY)
        frl_pool_run(runner->network->options->pool, write_presents, &self);
    else if (self.plan->decoding)
        write_presents(&self, 0);
    runner->io_copied_bytes += self.copied_bytes;
}

/* ---- Choosing ---- */

/* The length that all the pasts have, if this looks like a step of decoding. Otherwise 0. */
static int64_t length_to_decode(frl_runner *runner, const frl_stage *stage)
{
    int64_t length = 0;
    if (!stage->past_count || runner->watcher)
        return 0;
    for (size_t i = 0; i < stage->input_count + stage->output_count; i++) {
        const frl_value *value = frl_port_value(runner, stage, i);
        runner->request_inputs[i] = &value->tensor;
        if (!frl_kind_is_host(frl_value_kind(runner, value)))
            return 0;
        if (i >= stage->input_count || !stage->inputs[i].is_past)
            continue;
        const int64_t own = value->tensor.dims[FRL_CACHE_POSITIONS];
        if (!frl_tensor_count(&value->tensor) || (length && own != length) ||
            (uintptr_t)value->tensor.data % frl_type_size(value->tensor.type))
            return 0;
        length = own;
    }
    return frl_decoding_tokens(stage, runner->request_inputs) <= MOST_TOKENS ? length : 0;
}

/* Takes an error that an exact plan may not meet. */
static frl_error *excuse(const frl_runner *runner, frl_error *error)
{
    const frl_code code = frl_error_code(error);
    if (code == FRL_ERROR_CANCELLED || code == FRL_ERROR_MEMORY)
        return error;
    frl_log(runner->network->options, FRL_LOG_INFO,
            "no one plan serves every length of the cache, so this length gets its own: %s",
            frl_error_message(error));
    frl_error_free(error);
    return NULL;
}

frl_error *frl_stage_find(frl_runner *runner, frl_stage *stage, bool computes,
                          frl_instance **instance)
{
    step self = {runner, .computes = computes, .past = length_to_decode(runner, stage)};
    frl_error *refusal = NULL;
    if (self.past) {
        const frl_plan_kind kind =
            stage->refusals < MOST_REFUSALS ? FRL_PLAN_DECODING : FRL_PLAN_KNOWN_DECODING;
        refusal = frl_instance_find(runner, stage, kind, &self.instance);
    }
    const bool is_refused = refusal != NULL;
    if (is_refused)
        FRL_TRY(excuse(runner, refusal));
    bool serves = false;
    if (self.instance) {
        self.decoding = self.instance->plan->decoding;
        FRL_TRY(run_prologue(&self, &serves));
    }
    if (serves) {
        *instance = self.instance;
        if (computes)
            FRL_TRY(arrange_caches(&self));
        return describe_presents(&self);
    }
    for (size_t i = 0; i < stage->input_count + stage->output_count; i++) {
        frl_value *value = frl_port_value(runner, stage, i);
        value->pending.rows = NULL;
        if (computes)
            FRL_TRY(frl_cache_compact(value));
    }
    FRL_TRY(frl_instance_find(runner, stage, FRL_PLAN_EXACT, instance));
    /* Inputs that are simply wrong have failed by now, and do not count. */
    if (is_refused)
        stage->refusals++;
    return NULL;
}
