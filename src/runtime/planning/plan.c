/* The one way from a stage to its plan. */
#include "runtime/planning/plan.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/limits.h"
#include "graph/constant.h"
#include "graph/copy.h"
#include "graph/edit.h"
#include "graph/exactness.h"
#include "passes/passes.h"
#include "runtime/caches/decoding.h"
#include "runtime/claims.h"

/* The failures of one attempt at a plan, which the next attempt steers round. */
typedef struct frl_setbacks {
    frl_arena arena;
    frl_ban *bans;
    bool has_new;
} frl_setbacks;

static void mark_varying(frl_tensor *tensor)
{
    if (tensor)
        tensor->varies_with_plan = tensor->is_constant;
}

/* A keyed input is an input still, but what the layers see is a constant with its values. */
static void specialise(frl_plan *plan, const frl_plan_request *request)
{
    const frl_stage *stage = plan->stage;
    frl_graph *graph = plan->graph;
    frl_copier copier = frl_copier_begin(graph, stage->layers[0]->graph);
    plan->copies = copier.copies;
    for (size_t i = 0; i < stage->input_count && copier.copies; i++) {
        const frl_tensor *input = stage->inputs[i].tensor;
        const frl_tensor *given = request->inputs[i];
        frl_tensor_set_shape(frl_copy_as_input(&copier, input), given->rank, given->dims);
        if (!stage->inputs[i].keyed)
            continue;
        copier.copies[input->id] =
            frl_graph_add_constant(graph, input->type, given->rank, given->dims, given->data);
        frl_tensor_encode_like(copier.copies[input->id], input);
        mark_varying(copier.copies[input->id]);
    }
    for (size_t i = 0; i < stage->layer_count && !frl_graph_failed(graph); i++) {
        const frl_layer *layer = stage->layers[i];
        plan->builder.budget.mode = layer->is_deferred    ? FRL_FOLD_NOTHING
                                    : stage->is_wanted[i] ? FRL_FOLD_ALL
                                                          : FRL_FOLD_AFFORDABLE;
        frl_copy_layer(&copier, layer);
        for (size_t j = 0; j < layer->output_count && stage->shapes_vary; j++)
            mark_varying(copier.copies[layer->outputs[j]->id]);
    }
    for (size_t i = 0; i < stage->output_count; i++)
        frl_graph_add_output(graph, NULL, frl_copy_of(&copier, stage->outputs[i].tensor));
    for (size_t i = 0; i < graph->output_count; i++)
        graph->outputs[i]->declared.exactness = stage->outputs[i].tensor->exactness;
    frl_remove_dead(graph);
}

/* What the model's own shapes would not have shown is the fault of the shapes that were given. */
static frl_error *blame_inputs(const frl_stage *stage, const frl_plan_request *request,
                               frl_error *error)
{
    enum {
        MOST_NAMED = 6
    };
    const char *lead = ", given";
    size_t count = 0;
    for (size_t i = 0; i < stage->input_count; i++) {
        const frl_link *link = &stage->inputs[i];
        if (frl_tensor_has_shape(link->tensor) && !link->keyed)
            continue;
        error = frl_error_recode(error, FRL_ERROR_MODEL, FRL_ERROR_INPUT);
        if (frl_error_code(error) != FRL_ERROR_INPUT || link->tensor->producer || link->keyed ||
            ++count > MOST_NAMED)
            continue;
        error = frl_error_append(error, "%s '%s' as %s", lead, link->tensor->name,
                                 FRL_SHAPE_OF(request->inputs[i]));
        lead = " and";
    }
    return count > MOST_NAMED ? frl_error_append(error, " and %zu more", count - MOST_NAMED)
                              : error;
}

static void destroy_workload(void *workload)
{
    frl_workload_destroy(workload);
}

static frl_error *add_bans(frl_setbacks *setbacks, const frl_layer *layer,
                           const frl_context *backend, const frl_error *cause)
{
    const char *reason = frl_arena_string(&setbacks->arena, frl_error_message(cause));
    for (size_t i = 0; i < layer->origins.count; i++) {
        frl_ban *ban = frl_arena_allocate(&setbacks->arena, 1, sizeof *ban);
        if (!ban || !reason)
            return frl_out_of_memory();
        *ban = (frl_ban){backend, layer->origins.items[i], reason, setbacks->bans};
        setbacks->bans = ban;
    }
    setbacks->has_new = true;
    return NULL;
}

/* Takes the error of a backend that failed on these layers. Returns one if they cannot fall back.
 */
static frl_error *fall_back(frl_plan *plan, frl_setbacks *setbacks, size_t count,
                            frl_layer *const *layers, frl_error *error)
{
    const frl_context *backend = frl_task_of(layers[0])->backend;
    const char *name = backend->backend.name;
    if (frl_is_cancelled(plan->builder.cancellation))
        return error;
    frl_layer_label label = frl_layer_label_of(layers[0]->origins);
    if (count > 1)
        snprintf(label.text, sizeof label.text, "%zu layers", count);
    const frl_ban *earlier = setbacks->bans;
    bool has_next = backend->index + 1 < plan->network->backend_count;
    frl_error *own = NULL;
    for (size_t i = 0; i < count && !own && has_next && frl_allows_fallback(error); i++)
        own = add_bans(setbacks, layers[i], backend, error);
    if (!own && setbacks->bans == earlier)
        return frl_error_wrap(error, "%s: backend '%s'", label.text, name);
    frl_log(plan->network->options, FRL_LOG_WARNING, "%s: falling back, as backend '%s' failed: %s",
            label.text, name, frl_error_message(error));
    frl_error_free(error);
    return own;
}

static bool packs_varying_constants(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++) {
        const frl_tensor *input = frl_input(layer, i);
        if (input && frl_task_of(layer)->needs[i].packed && input->varies_with_plan)
            return true;
    }
    return false;
}

static frl_error *create_workload(frl_plan *plan, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    frl_workload *workload = task->workload;
    workload->packing_varies = packs_varying_constants(layer);
    FRL_TRY(frl_workload_create(workload, &task->backend->backend, task->backend->state, layer));
    bool packs_again = workload->shapes_vary && (workload->packing_varies || !workload->shared);
    /* A workload that has shared nothing may be waiting for `finish`. */
    for (size_t i = 0; i < layer->input_count && (packs_again || workload->shared); i++) {
        if (task->needs[i].packed)
            frl_claims_settle(plan, frl_input(layer, i), packs_again);
    }
    return NULL;
}

static frl_error *create_workloads(frl_plan *plan, frl_setbacks *setbacks)
{
    frl_claims_count_uses(plan);
    FRL_EACH_LAYER (layer, plan->graph) {
        frl_task *task = frl_task_of(layer);
        task->workload = frl_graph_allocate(plan->graph, 1, sizeof *task->workload);
        if (!task->workload)
            break;
        *task->workload = (frl_workload){plan->network, &plan->builder.arena, &plan->resolver,
                                         task->backend, plan->stage->shapes_vary};
        if (!frl_plan_defer(plan, destroy_workload, task->workload))
            break;
        if (task->role != FRL_ROLE_WORKLOAD)
            continue;
        FRL_TRY(frl_check_cancelled(plan->builder.cancellation));
        frl_error *error = create_workload(plan, layer);
        if (error)
            FRL_TRY(fall_back(plan, setbacks, 1, &layer, error));
    }
    return frl_builder_take_error(&plan->builder);
}

static frl_error *finish_workloads(frl_plan *plan, frl_setbacks *setbacks,
                                   const frl_context *backend)
{
    frl_graph *graph = plan->graph;
    if (!backend->backend.finish)
        return NULL;
    frl_layer **layers = frl_graph_allocate(graph, graph->layer_count, sizeof(void *));
    frl_workload **workloads = frl_graph_allocate(graph, graph->layer_count, sizeof(void *));
    FRL_TRY(frl_builder_take_error(&plan->builder));
    size_t count = 0;
    FRL_EACH_LAYER (layer, graph) {
        const frl_task *task = frl_task_of(layer);
        if (task->backend != backend || task->role != FRL_ROLE_WORKLOAD)
            continue;
        layers[count] = layer;
        workloads[count++] = task->workload;
    }
    frl_error *error = count ? backend->backend.finish(backend->state, workloads, count) : NULL;
    for (size_t i = 0; i < count; i++)
        frl_workload_drop_constants(workloads[i]);
    return error ? fall_back(plan, setbacks, count, layers, error) : NULL;
}

static frl_error *check_limit(const frl_plan *plan)
{
    uint64_t limit = plan->network->memory_limit;
    if (!limit || (uint64_t)plan->arena_bytes + plan->boundary_bytes <= limit)
        return NULL;
    return frl_error_create(FRL_ERROR_LIMIT,
                            "a run needs %zu bytes to work in and %zu for inputs and outputs, but "
                            "memory_limit is %" PRIu64,
                            plan->arena_bytes, plan->boundary_bytes, limit);
}

static frl_error *specialise_exactly(frl_plan *plan, const frl_plan_request *request)
{
    specialise(plan, request);
    FRL_TRY(blame_inputs(plan->stage, request, frl_builder_take_error(&plan->builder)));
    plan->builder.budget.mode = FRL_FOLD_REWRITES;
    frl_restore_atan2(plan->graph);
    if (frl_option_number(plan->network->options, "optimise"))
        frl_optimise(plan->graph);
    return NULL;
}

static frl_error *attempt(frl_plan *plan, const frl_plan_request *request, frl_setbacks *setbacks)
{
    frl_builder *builder = &plan->builder;
    frl_graph *graph = plan->graph = frl_graph_new(builder);
    builder->is_plan = true;
    builder->budget = frl_budget_of(plan->network->model, FRL_PLAN_FOLDED_BYTES,
                                    plan->network->memory_limit, &builder->arena);
    builder->budget.postpones = true;
    plan->key_length = request->key_length;
    plan->key = frl_graph_copy_bytes(graph, request->key, request->key_length * sizeof(int64_t));
    FRL_TRY(frl_builder_take_error(builder));

    if (request->kind == FRL_PLAN_EXACT)
        FRL_TRY(specialise_exactly(plan, request));
    else
        frl_decoding_specialise(plan, request);
    FRL_TRY(frl_builder_take_error(builder));
    frl_unfold_costly(graph);
    frl_mark_exactness(graph);
    FRL_TRY(frl_builder_take_error(builder));
    frl_partition(plan, setbacks->bans);
    FRL_TRY(frl_builder_take_error(builder));

    graph->origins = (frl_origins){0};
    if (plan->decoding)
        frl_decoding_choose_edges(plan);
    else
        frl_choose_edges(plan, request->kinds);
    FRL_TRY(frl_builder_take_error(builder));
    frl_choose_updates(plan);
    frl_choose_views(plan);
    FRL_TRY(frl_builder_take_error(builder));
    FRL_TRY(create_workloads(plan, setbacks));
    for (size_t i = 0; i < plan->network->backend_count && !setbacks->has_new; i++)
        FRL_TRY(finish_workloads(plan, setbacks, plan->network->backends[i]));
    if (setbacks->has_new)
        return NULL;

    frl_plan_memory(plan);
    FRL_TRY(frl_builder_take_error(builder));
    FRL_TRY(check_limit(plan));
    frl_schedule(plan);
    FRL_TRY(frl_builder_take_error(builder));
    /* Any of the above may have stopped early without an error. */
    return frl_check_cancelled(builder->cancellation);
}

static frl_plan *new_plan(frl_network *network, const frl_stage *stage,
                          frl_cancellation *cancellation)
{
    frl_plan *plan = frl_allocate(network->allocator, sizeof *plan);
    if (!plan)
        return NULL;
    atomic_init(&plan->references, 1);
    plan->network = network;
    plan->stage = stage;
    plan->resolver = network->resolver;
    plan->resolver.cancellation = cancellation;
    plan->builder = (frl_builder){.arena.allocator = network->allocator,
                                  .arena.reuses_pages = network->plans_built > network->cache_size,
                                  .resolver = &plan->resolver,
                                  .cancellation = cancellation};
    return plan;
}

static void settle_store(frl_network *network, frl_cancellation *cancellation)
{
    frl_error *error = frl_store_settle(&network->store, cancellation);
    if (error)
        frl_log(network->options, FRL_LOG_WARNING, "the packed weights are not kept: %s",
                frl_error_message(error));
    frl_error_free(error);
}

frl_error *frl_plan_build(frl_network *network, const frl_stage *stage,
                          const frl_plan_request *request, frl_plan **plan)
{
    frl_setbacks setbacks = {.arena.allocator = network->allocator};
    frl_error *error = NULL;
    *plan = NULL;
    do {
        /* The last attempt goes after this one, which so finds its weights still packed. */
        frl_plan *previous = *plan;
        setbacks.has_new = false;
        *plan = new_plan(network, stage, request->cancellation);
        error = *plan ? attempt(*plan, request, &setbacks) : frl_out_of_memory();
        frl_plan_release(previous);
    } while (!error && setbacks.has_new);
    if (!error) {
        if (!stage->shapes_vary)
            frl_claims_end(stage);
        settle_store(network, request->cancellation);
        error = frl_check_cancelled(request->cancellation);
    }

    frl_arena_free(&setbacks.arena);
    if (error) {
        frl_plan_release(*plan);
        *plan = NULL;
        return error;
    }
    (*plan)->builder.cancellation = (*plan)->resolver.cancellation = NULL;
    return NULL;
}

void frl_plan_release(frl_plan *plan)
{
    if (!plan || atomic_fetch_sub(&plan->references, 1) > 1)
        return;
    for (const frl_cleanup *cleanup = plan->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->destroy(cleanup->object);
    frl_builder_free(&plan->builder);
    frl_release(plan->network->allocator, plan);
}
