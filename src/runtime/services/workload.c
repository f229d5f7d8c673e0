#include "runtime/services/workload.h"

#include "graph/constant.h"
#include "runtime/planning/plan.h"

struct frl_holding {
    frl_holding *next;
    void *held;
    const frl_tensor *constant;
    frl_extent *extent;
};

void frl_workload_set_run(frl_workload *workload, const char *kernel, frl_run_fn *run,
                          const void *data)
{
    const char *copy = kernel ? frl_arena_string(workload->arena, kernel) : NULL;
    workload->kernel = copy ? copy : "";
    workload->run = run;
    workload->data = data;
}

const void *frl_workload_data(const frl_workload *workload)
{
    return workload->data;
}

bool frl_workload_shapes_vary(const frl_workload *workload)
{
    return workload->shapes_vary;
}

bool frl_workload_is_cancelled(const frl_workload *workload)
{
    return frl_is_cancelled(workload->resolver->cancellation);
}

void frl_workload_set_scratch(frl_workload *workload, size_t bytes)
{
    workload->scratch = bytes;
}

void *frl_workload_allocate(frl_workload *workload, size_t bytes)
{
    char *memory = bytes < SIZE_MAX / 2
                       ? frl_arena_allocate(workload->arena, 1, bytes + FRL_CACHE_LINE - 1)
                       : NULL;
    return memory ? memory + (-(uintptr_t)memory & (FRL_CACHE_LINE - 1)) : NULL;
}

void frl_workload_set_destroy(frl_workload *workload, void (*destroy)(void *object), void *object)
{
    workload->destroy = destroy;
    workload->object = object;
}

void frl_workload_set_attach(frl_workload *workload,
                             frl_error *(*attach)(const frl_call *call, void **call_state),
                             void (*detach)(void *call_state))
{
    workload->attach = attach;
    workload->detach = detach;
}

static bool all_waive_alignment(const frl_tensor *constant)
{
    FRL_EACH_USE (use, constant) {
        const frl_task *task = use->layer ? frl_task_of(use->layer) : NULL;
        if (!task || !task->needs || task->needs[use - use->layer->inputs].alignment != 1)
            return false;
    }
    return constant->uses != NULL;
}

frl_error *frl_workload_constant(frl_workload *workload, const frl_tensor *constant,
                                 const void **data)
{
    *data = NULL;
    if (!constant || !constant->is_constant)
        return frl_error_create(FRL_ERROR_BACKEND, "it asked for the values of no constant");
    /* What is not in the store is made again by every plan. */
    if (!workload->is_filling)
        FRL_TRY(frl_constant_keep_sources(constant));
    const void *in_place = all_waive_alignment(constant) ? frl_constant_address(constant)
                                                         : frl_constant_aligned(constant);
    frl_extent *extent = in_place ? frl_constant_extent(constant) : NULL;
    *data = extent ? NULL : in_place;
    for (const frl_holding *known = workload->constants; known; known = known->next) {
        if (known->constant == constant)
            *data = known->held;
    }
    if (*data)
        return NULL;

    frl_holding *holding = frl_arena_allocate(workload->arena, 1, sizeof *holding);
    if (!holding)
        return frl_out_of_memory();
    FRL_TRY(frl_extent_hold(extent));
    *holding = (frl_holding){workload->constants, .extent = extent};
    workload->constants = holding;
    if (in_place) {
        *data = in_place;
        return NULL;
    }
    const frl_allocator *allocator = workload->network->allocator;
    holding->held = frl_allocate_raw(allocator, frl_tensor_bytes(constant), 1);
    if (!holding->held)
        return frl_out_of_memory();
    FRL_TRY(frl_constant_read(constant, workload->resolver, allocator, holding->held));
    holding->constant = constant;
    *data = holding->held;
    return NULL;
}

frl_error *frl_workload_hold(frl_workload *workload, const void *owner, const frl_shared *shared,
                             frl_store_entry **entry)
{
    frl_holding *holding = frl_arena_allocate(workload->arena, 1, sizeof *holding);
    if (!holding)
        return frl_out_of_memory();
    FRL_TRY(frl_store_hold(&workload->network->store, owner, workload->backend, shared,
                           workload->resolver->cancellation, entry));
    *holding = (frl_holding){workload->shared, *entry};
    workload->shared = holding;
    return NULL;
}

frl_error *frl_workload_share(frl_workload *workload, const frl_shared *shared, const void **memory)
{
    frl_shared own = {0};
    frl_store_entry *entry = NULL;
    memcpy(&own, shared, FRL_MIN(shared->size, sizeof own));
    *memory = NULL;
    if (!own.key || !own.fill == !own.compile)
        return frl_error_create(FRL_ERROR_BACKEND,
                                "what is shared needs a `size`, key and `fill`, or else `compile`");
    own.serves_every_shape &= !workload->packing_varies;
    workload->is_filling = true;
    frl_error *error = frl_workload_hold(workload, workload->backend, &own, &entry);
    workload->is_filling = false;
    FRL_TRY(error);
    workload->packing_varies |= !own.serves_every_shape;
    if (workload->shapes_vary && !workload->packing_varies)
        frl_store_keep(&workload->network->store, entry);
    *memory = frl_store_memory(entry);
    if (own.found_bytes)
        *own.found_bytes = frl_store_bytes(entry);
    return NULL;
}

void frl_workload_drop_constants(frl_workload *workload)
{
    for (; workload->constants; workload->constants = workload->constants->next) {
        frl_release(workload->network->allocator, workload->constants->held);
        frl_extent_let_go(workload->constants->extent);
    }
}

frl_error *frl_workload_create(frl_workload *workload, const frl_backend *backend, void *state,
                               const frl_layer *layer)
{
    workload->kernel = "";
    frl_error *error = backend->create(state, layer, workload);
    frl_workload_drop_constants(workload);
    if (!error && !workload->run && !backend->run_segment && !backend->submit)
        return frl_error_create(FRL_ERROR_BACKEND, "`create` set no function to run");
    return error;
}

void frl_workload_destroy(frl_workload *workload)
{
    if (workload->destroy)
        workload->destroy(workload->object);
    workload->destroy = NULL;
    for (; workload->shared; workload->shared = workload->shared->next)
        frl_store_let_go(&workload->network->store, workload->shared->held);
}

static frl_error *create_and_run(frl_workload *workload, frl_call *call)
{
    FRL_TRY(frl_workload_create(workload, &frl_ref_backend, NULL, call->layer));
    call->data = workload->data;
    call->scratch = workload->scratch ? frl_workload_allocate(workload, workload->scratch) : NULL;
    return call->scratch || !workload->scratch ? workload->run(call) : frl_out_of_memory();
}

frl_error *frl_evaluate_layer(const frl_resolver *resolver, const frl_layer *layer,
                              void *const *inputs, void *const *outputs)
{
    frl_network *network = resolver->user;
    frl_arena arena = {.allocator = resolver->allocator ? resolver->allocator : network->allocator};
    frl_workload workload = {network, &arena, resolver};
    frl_call call = {sizeof call, .layer = layer, .inputs = inputs, .outputs = outputs,
                     .cancellation = resolver->cancellation};
    frl_error *error = create_and_run(&workload, &call);
    frl_workload_destroy(&workload);
    frl_arena_free(&arena);
    return error ? error : frl_check_cancelled(resolver->cancellation);
}
