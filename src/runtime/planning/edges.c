/* Each tensor gets a home: the kind of buffer that its producer and its readers can reach most
 * cheaply. A backend that does not take that kind imports the memory if it can, and otherwise works
 * on a copy. */
#include "graph/constant.h"
#include "graph/edit.h"
#include "runtime/planning/plan.h"

enum {
    COST_DIRECT = 0,
    COST_IMPORT = 1,
    COST_COPY = 1000
};

static bool takes(const frl_context *backend, const frl_kind *kind)
{
    for (size_t i = 0; i < backend->kind_count; i++) {
        if (backend->kinds[i] == kind)
            return true;
    }
    return false;
}

/* The backend's best kind that can be laid over the tensor's memory in `home`, or NULL. */
static const frl_kind *importer(const frl_context *backend, const frl_tensor *tensor,
                                const frl_kind *home)
{
    for (size_t i = 0; i < backend->kind_count && frl_tensor_count(tensor); i++) {
        const frl_kind *kind = backend->kinds[i];
        if (frl_kind_bridge(home, kind) &&
            frl_kind_bytes(kind, tensor) == frl_kind_bytes(home, tensor))
            return kind;
    }
    return NULL;
}

/* NULL for a layer that does not run, or that the runtime runs on any kind. */
static const frl_context *backend_of(const frl_layer *layer)
{
    const frl_task *task = layer ? frl_task_of(layer) : NULL;
    return task && task->role == FRL_ROLE_WORKLOAD ? task->backend : NULL;
}

static size_t cost_for(const frl_context *backend, const frl_tensor *tensor, const frl_kind *home)
{
    if (!backend || takes(backend, home))
        return COST_DIRECT;
    return importer(backend, tensor, home) ? COST_IMPORT : COST_COPY;
}

static bool is_read_by(const frl_tensor *tensor, const frl_context *backend)
{
    FRL_EACH_USE (use, tensor) {
        if (backend_of(use->layer) == backend)
            return true;
    }
    return false;
}

static size_t cost_of_home(const frl_network *network, const frl_tensor *tensor,
                           const frl_kind *home)
{
    const frl_context *writer = backend_of(tensor->producer);
    size_t cost = cost_for(writer, tensor, home);
    if (cost == COST_COPY)
        return SIZE_MAX;
    for (size_t i = 0; i < network->backend_count; i++) {
        if (network->backends[i] != writer && is_read_by(tensor, network->backends[i]))
            cost += cost_for(network->backends[i], tensor, home);
    }
    return cost;
}

static const frl_kind *cheapest_home(const frl_network *network, const frl_tensor *tensor)
{
    const frl_context *writer = frl_task_of(tensor->producer)->backend;
    const frl_kind *best = writer->kinds[0];
    size_t least = network->kinds.count > 1 ? cost_of_home(network, tensor, best) : 0;
    for (size_t i = 0; least && i < writer->kind_count + network->kinds.count; i++) {
        const frl_kind *kind = i < writer->kind_count
                                   ? writer->kinds[i]
                                   : &network->kinds.items[i - writer->kind_count];
        size_t cost = cost_of_home(network, tensor, kind);
        if (cost < least) {
            best = kind;
            least = cost;
        }
    }
    return best;
}

/* A caller's memory ends where the tensor does, and the runner's own is only so well aligned. */
static bool suits_port(const frl_operand_needs *needs, const frl_kind *kind)
{
    return !needs->padding && needs->alignment <= kind->is.alignment;
}

static const frl_operand_needs *needs_of_output(const frl_tensor *tensor)
{
    const frl_layer *producer = tensor->producer;
    size_t index = 0;
    while (producer->outputs[index] != tensor)
        index++;
    return &frl_task_of(producer)->needs[producer->input_count + index];
}

static void join_forms(frl_tensor *tensor, frl_tensor *form)
{
    frl_placement_of(form)->next_form = frl_placement_of(tensor)->next_form;
    frl_placement_of(tensor)->next_form = form;
}

static void share(frl_tensor *import, frl_tensor *home)
{
    frl_placement *placement = frl_placement_of(home);
    size_t alignment = frl_placement_of(import)->kind->is.alignment;
    placement->alignment = FRL_MAX(placement->alignment, alignment);
    placement->is_shared = frl_placement_of(import)->is_shared = true;
    frl_placement_of(import)->imported_from = home;
}

/* Returns the tensor that is in `home`: this one, or one that its producer writes by importing it.
 */
static frl_tensor *settle(frl_tensor *tensor, const frl_kind *home)
{
    const frl_context *writer = backend_of(tensor->producer);
    frl_placement *placement = frl_placement_of(tensor);
    if (!writer || takes(writer, home)) {
        placement->kind = home;
        return tensor;
    }
    placement->kind = importer(writer, tensor, home);
    frl_layer *sharing = frl_insert_copy(tensor, home, FRL_ROLE_SHARE, tensor->producer->next);
    if (!sharing)
        return NULL;
    share(tensor, sharing->outputs[0]);
    join_forms(tensor, sharing->outputs[0]);
    return sharing->outputs[0];
}

static void make_port(frl_plan *plan, frl_tensor *tensor, size_t index)
{
    frl_placement *placement = frl_placement_of(tensor);
    placement->is_port = true;
    placement->region = frl_plan_add_region(
        plan, (frl_region){FRL_REGION_PORT, placement->kind, index, .tensor = tensor});
}

static void place_output(frl_plan *plan, frl_use *use, const frl_kind *kind, size_t index)
{
    frl_tensor *tensor = use->tensor;
    const frl_placement *placement = frl_annotate_tensor(tensor);
    if (!placement)
        return;
    if (tensor->producer && !placement->kind && suits_port(needs_of_output(tensor), kind) &&
        cost_for(backend_of(tensor->producer), tensor, kind) != COST_COPY) {
        tensor = settle(tensor, kind);
    } else {
        frl_layer *copy = frl_insert_copy(tensor, kind, FRL_ROLE_TRANSFER,
                                          tensor->producer ? tensor->producer->next : NULL);
        tensor = copy ? copy->outputs[0] : NULL;
    }
    if (!tensor)
        return;
    frl_use_set(use, tensor);
    make_port(plan, tensor, index);
}

static void choose_homes(frl_plan *plan, const frl_kind *const *port_kinds)
{
    frl_graph *graph = plan->graph;
    frl_plan_add_region(plan, (frl_region){FRL_REGION_NONE});
    for (size_t i = 0; i < graph->input_count; i++) {
        if (!frl_annotate_tensor(graph->inputs[i]->tensor))
            return;
        make_port(plan, settle(graph->inputs[i]->tensor, port_kinds[i]), i);
    }
    for (size_t i = 0, port = graph->input_count; i < graph->output_count; i++, port++)
        place_output(plan, &graph->outputs[i]->use, port_kinds[port], port);

    FRL_EACH_LAYER (layer, graph) {
        for (size_t i = 0; i < layer->output_count && !frl_graph_failed(graph); i++) {
            frl_tensor *output = layer->outputs[i];
            if (frl_annotate_tensor(output) && !frl_placement_of(output)->kind)
                settle(output, cheapest_home(plan->network, output));
        }
    }
}

static bool lies_in_port(const frl_tensor *tensor)
{
    const frl_placement *placement = frl_placement_of(tensor);
    return frl_placement_of(placement->imported_from ? placement->imported_from : tensor)->is_port;
}

/* The form of `tensor` that the layer's backend can read, made before the layer if there is none.
 */
static frl_tensor *readable_form(frl_layer *layer, frl_tensor *tensor,
                                 const frl_operand_needs *needs)
{
    const frl_context *backend = backend_of(layer);
    for (frl_tensor *form = tensor; form; form = frl_placement_of(form)->next_form) {
        const frl_kind *kind = frl_placement_of(form)->kind;
        if (takes(backend, kind) && (!lies_in_port(form) || suits_port(needs, kind)))
            return form;
    }

    frl_tensor *home = frl_placement_of(tensor)->imported_from;
    home = home ? home : tensor;
    const frl_kind *kind = importer(backend, home, frl_placement_of(home)->kind);
    bool imports = kind && (!lies_in_port(home) || suits_port(needs, kind));
    frl_layer *edge = imports ? frl_insert_copy(home, kind, FRL_ROLE_SHARE, layer)
                              : frl_insert_copy(home, backend->kinds[0], FRL_ROLE_TRANSFER, layer);
    if (!edge)
        return tensor;
    if (imports)
        share(edge->outputs[0], home);
    join_forms(tensor, edge->outputs[0]);
    return edge->outputs[0];
}

/* A constant is uploaded to each kind that reads it. */
static frl_tensor *constant_form(frl_tensor *constant, const frl_kind *kind)
{
    frl_tensor *form = constant;
    while (form && frl_placement_of(form)->kind && frl_placement_of(form)->kind != kind)
        form = frl_placement_of(form)->next_form;
    if (!form) {
        form = frl_constant_clone(constant->graph, constant);
        if (!form || !frl_annotate_tensor(form))
            return constant;
        join_forms(constant, form);
    }
    frl_placement_of(form)->kind = kind;
    return form;
}

static void connect_inputs(frl_plan *plan, frl_layer *layer)
{
    const frl_context *backend = backend_of(layer);
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *input = frl_input(layer, i);
        if (!input || !frl_annotate_tensor(input))
            continue;
        frl_tensor *form = input;
        if (input->is_constant)
            form = constant_form(input, backend ? backend->kinds[0] : plan->network->kinds.items);
        else if (backend)
            form = readable_form(layer, input, &frl_task_of(layer)->needs[i]);
        if (form != input)
            frl_use_set(&layer->inputs[i], form);
    }
}

/* Gives each operand its kind's layout, and whatever any layer needs of its memory. */
static void apply_needs(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count + layer->output_count; i++) {
        frl_tensor *operand = frl_operand_at(layer, i);
        if (!operand)
            continue;
        const frl_operand_needs *needs = &frl_task_of(layer)->needs[i];
        frl_placement *placement = frl_placement_of(operand);
        operand->buffer_kind = placement->kind->is.name;
        frl_dense_strides(operand, placement->kind->is.row_alignment, operand->strides);
        if (placement->imported_from) {
            placement->padding = FRL_MAX(placement->padding, needs->padding);
            placement = frl_placement_of(placement->imported_from);
        }
        placement->alignment = FRL_MAX(placement->alignment, needs->alignment);
        placement->padding = FRL_MAX(placement->padding, needs->padding);
    }
}

static bool is_import(const frl_layer *layer)
{
    return frl_task_of(layer)->role == FRL_ROLE_SHARE;
}

static bool feeds(const frl_layer *edge, const frl_layer *layer)
{
    FRL_EACH_OPERAND (use, layer) {
        if (use->tensor->producer == edge)
            return true;
    }
    return false;
}

/* An import copies nothing, so it can stand before or after all of a backend's consecutive layers,
 * and not cut their segment in two. Returns the layer before which it then goes. */
static frl_layer *place_outside_segment(frl_layer *edge)
{
    const bool inward = frl_placement_of(edge->outputs[0])->imported_from != NULL;
    const frl_context *backend = NULL;
    frl_layer *place = edge->next;
    for (frl_layer *layer = edge; (layer = inward ? layer->previous : layer->next);) {
        if (inward ? feeds(layer, edge) : feeds(edge, layer))
            break;
        if (is_import(layer))
            continue;
        backend = backend ? backend : frl_task_of(layer)->backend;
        if (!backend || frl_task_of(layer)->backend != backend ||
            !takes(backend, frl_placement_of(inward ? edge->outputs[0] : frl_input(edge, 0))->kind))
            break;
        place = inward ? layer : layer->next;
    }
    return place;
}

static void join_segments(frl_graph *graph)
{
    for (frl_layer *layer = graph->first, *next; layer; layer = next) {
        next = layer->next;
        frl_layer *place = is_import(layer) ? place_outside_segment(layer) : next;
        if (place == next)
            continue;
        frl_layer_unlink(layer);
        frl_layer_link(layer, place);
    }
}

void frl_choose_edges(frl_plan *plan, const frl_kind *const *port_kinds)
{
    frl_graph *graph = plan->graph;
    FRL_EACH_LAYER (layer, graph)
        frl_gather_needs(layer);
    if (!frl_graph_failed(graph))
        choose_homes(plan, port_kinds);
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph); layer = layer->next)
        connect_inputs(plan, layer);
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph); layer = layer->next)
        apply_needs(layer);
    if (!frl_graph_failed(graph))
        join_segments(graph);
}
