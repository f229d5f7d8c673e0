#include "graph/edit.h"
#include "runtime/planning/plan.h"

frl_task *frl_annotate_layer(frl_layer *layer)
{
    if (!layer->annotation)
        layer->annotation = frl_graph_allocate(layer->graph, 1, sizeof(frl_task));
    return layer->annotation;
}

frl_placement *frl_annotate_tensor(frl_tensor *tensor)
{
    if (!tensor->annotation)
        tensor->annotation = frl_graph_allocate(tensor->graph, 1, sizeof(frl_placement));
    return tensor->annotation;
}

void frl_task_refuse(frl_layer *layer, const frl_context *backend, const char *reason)
{
    frl_task *task = frl_task_of(layer);
    frl_refusal *refusal = frl_graph_allocate(layer->graph, 1, sizeof *refusal);
    task->backend = NULL;
    task->next_backend = backend->index + 1;
    if (!refusal)
        return;
    *refusal = (frl_refusal){backend, frl_graph_string(layer->graph, reason), task->refusals};
    task->refusals = refusal;
}

bool frl_offer(const frl_context *backend, const frl_layer *layer, frl_reason *reason)
{
    uint32_t version = frl_layer_version(layer);
    if (version > backend->backend.layer_version)
        return frl_refuse(reason, "it knows version %u of the layers, and this one needs %u",
                          backend->backend.layer_version, version);
    if (layer->op == FRL_OP_CUSTOM && !(backend->backend.capabilities & FRL_CAN_RUN_CUSTOM))
        return frl_refuse(reason, "it runs no custom layers");
    if (frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) &&
        !(backend->backend.capabilities & FRL_CAN_QUANTISE_INPUTS))
        return frl_refuse(reason, "it quantises no input at run time");
    strcpy(reason->text, "it gave no reason");
    return backend->backend.supports(backend->state, layer, reason);
}

bool frl_plan_defer(frl_plan *plan, void (*destroy)(void *object), void *object)
{
    frl_cleanup *cleanup = frl_graph_allocate(plan->graph, 1, sizeof *cleanup);
    if (!cleanup) {
        destroy(object);
        return false;
    }
    *cleanup = (frl_cleanup){destroy, object, plan->cleanups};
    plan->cleanups = cleanup;
    return true;
}

size_t frl_plan_add_region(frl_plan *plan, frl_region region)
{
    frl_region *regions =
        frl_graph_grow(plan->graph, plan->regions, plan->region_count, sizeof region);
    if (!regions)
        return 0;
    plan->regions = regions;
    regions[plan->region_count] = region;
    return plan->region_count++;
}

frl_layer *frl_insert_copy(frl_tensor *x, const frl_kind *kind, frl_role role, frl_layer *next)
{
    frl_graph *graph = x->graph;
    frl_layer *copy = frl_layer_new(graph, FRL_OP_COPY, 1, &x);
    frl_tensor **outputs = frl_graph_allocate(graph, 1, sizeof(void *));
    frl_tensor *output = frl_tensor_like(graph, x);
    frl_operand_needs *needs = frl_graph_allocate(graph, 2, sizeof *needs);
    if (!copy || !outputs || !output || !needs || !frl_annotate_layer(copy) ||
        !frl_annotate_tensor(output))
        return NULL;

    const frl_layer *neighbour = x->producer ? x->producer : next;
    copy->origins = neighbour ? neighbour->origins : (frl_origins){0};
    copy->resolved = true;
    copy->output_count = 1;
    copy->outputs = outputs;
    outputs[0] = output;
    frl_layer_insert(copy, next);

    needs[0].layout = needs[1].layout = FRL_LAYOUT_STRIDED;
    *frl_task_of(copy) = (frl_task){.role = role, .needs = needs};
    frl_placement_of(output)->kind = kind;
    return copy;
}

frl_tensor *frl_owner_of(const frl_tensor *tensor, size_t *offset)
{
    size_t sum = 0;
    for (; frl_placement_of(tensor)->owner; tensor = frl_placement_of(tensor)->owner)
        sum += frl_placement_of(tensor)->offset;
    if (offset)
        *offset = sum;
    return (frl_tensor *)tensor;
}

const char *frl_kernel_of(const frl_layer *layer)
{
    static const char *const roles[] = {[FRL_ROLE_VIEW] = "view",
                                        [FRL_ROLE_EMPTY] = "empty",
                                        [FRL_ROLE_TRANSFER] = "copy",
                                        [FRL_ROLE_SHARE] = "import"};
    const frl_task *task = frl_task_of(layer);
    return task->role == FRL_ROLE_WORKLOAD ? task->workload->kernel : roles[task->role];
}
