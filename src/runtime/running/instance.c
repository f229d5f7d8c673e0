/* Binding a plan to a runner's memory. A warm run finds nothing here to do but compare. */
#include "runtime/caches/decoding.h"
#include "runtime/running/runner.h"

/* Carves an array out of an instance's one allocation; with a NULL base, only measures. */
static void *carve(char *base, size_t *used, size_t count, size_t size)
{
    void *start = base ? base + *used : NULL;
    *used += frl_round_up(count * size, sizeof(uint64_t));
    return start;
}

static size_t lay_out(const frl_plan *plan, char *base, frl_instance *instance)
{
    const size_t port_count = plan->graph->input_count + plan->graph->output_count;
    size_t used = sizeof *instance;
    instance->ports = carve(base, &used, port_count, sizeof(void *));
    instance->own_values = carve(base, &used, plan->decoding ? port_count : 0, sizeof(frl_value));
    instance->calls = carve(base, &used, plan->step_count, sizeof *instance->calls);
    instance->call_list = carve(base, &used, plan->step_count, sizeof(void *));
    instance->slots = carve(base, &used, plan->slot_count, sizeof(void *));
    instance->offsets = carve(base, &used, plan->slot_count, sizeof(size_t));
    instance->handles = carve(base, &used, plan->region_count, sizeof(void *));
    instance->imports = carve(base, &used, plan->region_count, sizeof(frl_memory));
    instance->changed = carve(base, &used, plan->region_count, sizeof(bool));
    return used;
}

static void set_up_call(frl_runner *runner, frl_instance *instance, size_t index)
{
    const frl_step *step = &instance->plan->steps[index];
    const frl_task *task = frl_task_of(step->layer);
    size_t inputs = step->first_slot;
    size_t outputs = inputs + step->layer->input_count;
    frl_call call = {
        .size = sizeof call,
        .run = task->workload->run,
        .data = task->workload->data,
        .layer = step->layer,
        .runner_state = task->backend ? runner->backend_states[task->backend->index] : NULL,
        .inputs = instance->slots + inputs,
        .outputs = instance->slots + outputs,
        .input_offsets = instance->offsets + inputs,
        .output_offsets = instance->offsets + outputs,
        .cancellation = &runner->cancellation,
    };
    instance->calls[index] = (frl_bound_call){call, runner, true};
    instance->call_list[index] = &instance->calls[index].call;
}

static void give_own_value(frl_instance *instance, size_t port)
{
    const frl_tensor *like = instance->plan->regions[port + 1].tensor;
    frl_value *value = instance->ports[port] = &instance->own_values[port];
    value->tensor = (frl_tensor){.name = like->name};
    frl_tensor_encode_like(&value->tensor, like);
    frl_value_set_shape(value, like->rank, like->dims);
}

static void set_up_ports(frl_runner *runner, frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    const frl_stage *stage = plan->stage;
    const size_t inputs = plan->graph->input_count;
    for (size_t i = 0; i < inputs + plan->graph->output_count; i++) {
        if (i < stage->input_count)
            instance->ports[i] = &runner->values[stage->inputs[i].value];
        else if (i >= inputs && i - inputs < stage->output_count)
            instance->ports[i] = &runner->values[stage->outputs[i - inputs].value];
        else
            give_own_value(instance, i);
    }
    for (size_t i = 0; plan->decoding && i < plan->decoding->cache_count; i++)
        give_own_value(instance, inputs + plan->decoding->caches[i].present);
}

static frl_instance *new_instance(frl_runner *runner, frl_plan *plan)
{
    frl_instance *instance =
        frl_allocate(runner->network->allocator, lay_out(plan, NULL, &(frl_instance){0}));
    if (!instance)
        return NULL;
    lay_out(plan, (char *)instance, instance);
    instance->plan = plan;
    instance->stale = true;
    set_up_ports(runner, instance);
    for (size_t i = 0; i < plan->step_count; i++)
        set_up_call(runner, instance, i);
    return instance;
}

void frl_instance_free(frl_runner *runner, frl_instance *instance)
{
    while (instance) {
        frl_instance *next = instance->next;
        const frl_plan *plan = instance->plan;
        for (size_t i = 0; i < plan->step_count; i++) {
            const frl_call *call = &instance->calls[i].call;
            const frl_workload *workload = frl_task_of(call->layer)->workload;
            if (call->call_state && workload->detach)
                workload->detach(call->call_state);
        }
        for (size_t i = 0; i < plan->region_count; i++)
            frl_memory_destroy(&instance->imports[i]);
        for (size_t i = 0; plan->decoding && i < plan->graph->input_count; i++)
            frl_memory_destroy(&instance->own_values[i].mirror.memory);
        frl_plan_release(instance->plan);
        frl_release(runner->network->allocator, instance);
        instance = next;
    }
}

static frl_error *describe_request(frl_runner *runner, const frl_stage *stage,
                                   frl_plan_request *request)
{
    *request = (frl_plan_request){runner->request_inputs, runner->request_kinds,
                                  .cancellation = &runner->cancellation};
    for (size_t i = 0; i < stage->input_count + stage->output_count; i++) {
        const frl_value *value = frl_port_value(runner, stage, i);
        runner->request_inputs[i] = &value->tensor;
        runner->request_kinds[i] = frl_value_kind(runner, value);
        if (i < stage->input_count && stage->inputs[i].keyed)
            FRL_TRY(frl_value_check_on_host(runner, value));
    }
    frl_memory *key = &runner->request_key;
    size_t bytes = frl_plan_key(stage, request, NULL) * sizeof(int64_t);
    if (!key->kind || key->bytes < bytes) {
        frl_memory_destroy(key);
        FRL_TRY(frl_memory_create(runner->network->kinds.items, 2 * bytes, 1, key));
    }
    request->key_length = frl_plan_key(stage, request, key->handle);
    request->key = key->handle;
    return NULL;
}

/* Takes the instance off the runner's list, or makes it, and drops the oldest if the list is full.
 */
static frl_error *take_instance(frl_runner *runner, frl_stage *stage,
                                const frl_plan_request *request, frl_instance **instance)
{
    frl_instance **link = &runner->stages[stage->index].instances;
    frl_instance **oldest = link;
    size_t count = 0;
    for (; *link; oldest = link, link = &(*link)->next, count++) {
        if (frl_plan_matches((*link)->plan, request)) {
            *instance = *link;
            *link = (*link)->next;
            return NULL;
        }
    }
    frl_plan *plan = NULL;
    FRL_TRY(frl_plan_get(runner->network, stage, request, &plan));
    if (!plan)
        return NULL;
    *instance = new_instance(runner, plan);
    if (!*instance) {
        frl_plan_release(plan);
        return frl_out_of_memory();
    }
    if (count >= runner->network->cache_size) {
        frl_instance_free(runner, *oldest);
        *oldest = NULL;
    }
    return NULL;
}

frl_error *frl_instance_find(frl_runner *runner, frl_stage *stage, frl_plan_kind kind,
                             frl_instance **instance)
{
    frl_plan_request request;
    *instance = NULL;
    FRL_TRY(describe_request(runner, stage, &request));
    request.kind = kind;
    FRL_TRY(take_instance(runner, stage, &request, instance));
    if (!*instance)
        return NULL;
    frl_stage_state *state = &runner->stages[stage->index];
    (*instance)->next = state->instances;
    state->instances = *instance;
    state->last_pass = runner->pass;
    for (size_t i = 0; i < stage->output_count; i++) {
        const frl_tensor *output = frl_graph_result((*instance)->plan->graph, i);
        frl_value_set_shape(&runner->values[stage->outputs[i].value], output->rank, output->dims);
    }
    return NULL;
}

static void set_handle(frl_instance *instance, size_t region, void *handle, bool is_new)
{
    if (!is_new && handle == instance->handles[region])
        return;
    instance->handles[region] = handle;
    instance->changed[region] = instance->stale = true;
}

void frl_runner_unbind(frl_runner *runner, bool ports_only)
{
    if (ports_only && runner->network->kinds.count == 1) /* on the host an address says it all */
        return;
    for (size_t i = 0; i < runner->network->stage_count; i++) {
        for (frl_instance *instance = runner->stages[i].instances; instance;
             instance = instance->next) {
            const frl_region *regions = instance->plan->regions;
            for (size_t j = 0; j < instance->plan->region_count; j++) {
                const frl_region *home =
                    &regions[regions[j].origin == FRL_REGION_IMPORT ? regions[j].index : j];
                if (ports_only && home->origin != FRL_REGION_PORT)
                    continue;
                frl_memory_destroy(&instance->imports[j]);
                set_handle(instance, j, NULL, true);
            }
        }
    }
}

static frl_error *reserve_buffer(frl_runner *runner, const frl_region *region)
{
    frl_buffer_list *list = &runner->buffers[region->kind->index];
    for (; list->count <= region->index; list->count++) {
        frl_memory *items = frl_arena_grow(&runner->arena, list->items, list->count, sizeof *items);
        if (!items)
            return frl_out_of_memory();
        list->items = items;
    }
    return frl_runner_grow(runner, &list->items[region->index], region, 0);
}

static bool is_lent(const frl_runner *runner, const frl_region *region)
{
    return runner->lent && region->origin == FRL_REGION_BUFFER && frl_kind_is_host(region->kind);
}

/* Takes the region's bytes from the caller's arena, after those that are `used`. */
static size_t borrow(const frl_runner *runner, const frl_region *region, size_t *used)
{
    size_t start = *used + -((uintptr_t)runner->lent + *used) % region->alignment;
    *used = start + region->bytes;
    return start;
}

frl_error *frl_instance_reserve(frl_runner *runner, const frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    size_t borrowed = 0;
    for (size_t i = 0; i < plan->region_count; i++) {
        const frl_region *region = &plan->regions[i];
        if (is_lent(runner, region))
            borrow(runner, region, &borrowed);
        else if (region->origin == FRL_REGION_BUFFER)
            FRL_TRY(reserve_buffer(runner, region));
        if (region->origin != FRL_REGION_PORT)
            continue;
        frl_value *value = instance->ports[region->index];
        if (region->updated_port)
            value->tensor.data = instance->ports[region->updated_port - 1]->tensor.data;
        else if (region->index >= plan->graph->input_count)
            FRL_TRY(frl_value_place(runner, value));
        if (frl_port_is_staged(region, value))
            FRL_TRY(frl_value_reserve(runner, value, region->bytes, 0));
    }
    if (borrowed > runner->lent_bytes)
        return frl_error_create(FRL_ERROR_LIMIT,
                                "a run needs an arena of %zu bytes, but %zu are bound", borrowed,
                                runner->lent_bytes);
    return NULL;
}

static void *port_handle(const frl_region *port, const frl_value *value)
{
    if (!frl_kind_is_host(port->kind))
        return value->buffer ? value->buffer->memory.handle : value->mirror.memory.handle;
    return frl_port_is_staged(port, value) ? value->own.handle : (void *)value->tensor.data;
}

/* A bound buffer keeps its own imports, so that rotating among several makes no new ones. */
static frl_error *bind_import(frl_runner *runner, frl_instance *instance, size_t index)
{
    const frl_plan *plan = instance->plan;
    const frl_region *region = &plan->regions[index];
    const frl_region *home = &plan->regions[region->index];
    frl_memory *import = &instance->imports[index];
    if (!instance->changed[region->index] && instance->handles[index])
        return NULL;
    frl_memory_destroy(import);
    set_handle(instance, index, NULL, true);

    const frl_value *value = home->origin == FRL_REGION_PORT ? instance->ports[home->index] : NULL;
    if (value && value->buffer && !frl_port_is_staged(home, value))
        return frl_buffer_bridge(value->buffer, region, &instance->handles[index]);
    const bool is_input = value && home->index < plan->graph->input_count;
    const frl_source range = {.offset = region->offset,
                              .bytes = region->bytes,
                              .is_read_only = is_input || home->origin == FRL_REGION_CONSTANT};
    FRL_TRY(frl_memory_bridge(home->kind, instance->handles[region->index], range, region->kind,
                              import));
    instance->handles[index] = import->handle;
    return NULL;
}

static frl_error *bind_regions(frl_runner *runner, frl_instance *instance)
{
    const frl_plan *plan = instance->plan;
    size_t borrowed = 0;
    for (size_t i = 0; i < plan->region_count; i++) {
        const frl_region *region = &plan->regions[i];
        void *handle = region->handle;
        if (region->origin == FRL_REGION_PORT)
            handle = port_handle(region, instance->ports[region->index]);
        else if (is_lent(runner, region))
            handle = runner->lent + borrow(runner, region, &borrowed);
        else if (region->origin == FRL_REGION_BUFFER)
            handle = runner->buffers[region->kind->index].items[region->index].handle;
        if (region->origin == FRL_REGION_IMPORT)
            FRL_TRY(bind_import(runner, instance, i));
        else
            set_handle(instance, i, handle, false);
    }
    return NULL;
}

static void fill_slots(frl_instance *instance, size_t step_index)
{
    const frl_plan *plan = instance->plan;
    const frl_step *step = &plan->steps[step_index];
    frl_bound_call *bound = &instance->calls[step_index];
    size_t scratch = step->first_slot + step->layer->input_count + step->layer->output_count;
    for (size_t i = step->first_slot; i <= scratch; i++) {
        frl_location slot = plan->slots[i];
        if (!slot.region || !instance->changed[slot.region])
            continue;
        char *handle = instance->handles[slot.region];
        bool addressable = plan->regions[slot.region].kind->is.flags & FRL_BUFFER_ADDRESSABLE;
        instance->slots[i] = addressable && slot.offset ? handle + slot.offset : handle;
        instance->offsets[i] = addressable ? 0 : slot.offset;
        bound->moved = true;
    }
    bound->call.scratch = instance->slots[scratch];
    bound->call.scratch_offset = instance->offsets[scratch];
}

frl_error *frl_instance_bind(frl_runner *runner, frl_instance *instance)
{
    FRL_TRY(frl_instance_reserve(runner, instance));
    FRL_TRY(bind_regions(runner, instance));
    if (!instance->stale)
        return NULL;
    for (size_t i = 0; i < instance->plan->step_count; i++) {
        frl_bound_call *bound = &instance->calls[i];
        fill_slots(instance, i);
        if (!bound->moved)
            continue;
        const frl_workload *workload = frl_task_of(bound->call.layer)->workload;
        if (workload->attach)
            FRL_TRY(frl_call_error(&bound->call,
                                   workload->attach(&bound->call, &bound->call.call_state)));
        bound->moved = false;
    }
    memset(instance->changed, 0, instance->plan->region_count * sizeof(bool));
    instance->stale = false;
    return NULL;
}
