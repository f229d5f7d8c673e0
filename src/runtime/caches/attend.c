/* The last rewrite of a decoding plan: attention reads each cache's past and new rows apart, so
 * that nothing needs the present. */
#include "graph/compose.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "passes/rewrite.h"
#include "runtime/caches/decoding.h"

enum {
    DEEPEST_MASK = 16,
};

static frl_tensor *own_input(const frl_plan *plan, size_t index)
{
    return plan->graph->inputs[plan->stage->input_count + index]->tensor;
}

static size_t port_of(const frl_graph *graph, const frl_tensor *tensor)
{
    for (size_t i = 0; i < graph->input_count && !tensor->producer; i++) {
        if (graph->inputs[i]->tensor == tensor)
            return i;
    }
    return FRL_NO_PORT;
}

/* The prologue's tensor for that input of the plan, or NULL. */
static const frl_tensor *feed_at(const frl_plan *plan, size_t port)
{
    const size_t first = plan->stage->input_count + FRL_DECODING_FEEDS;
    return port != FRL_NO_PORT && port >= first ? plan->decoding->feeds[port - first] : NULL;
}

static bool is_past(const frl_plan *plan, const frl_tensor *tensor)
{
    const size_t port = port_of(plan->graph, tensor);
    return port < plan->stage->input_count && plan->stage->inputs[port].is_past;
}

static const frl_layer *appender_of(const frl_plan *plan, const frl_tensor *present)
{
    const frl_layer *layer = present->producer;
    if (!layer || layer->op != FRL_OP_APPEND)
        return NULL;
    return is_past(plan, frl_before_widening(frl_input(layer, 0))) ? layer : NULL;
}

/* As one does that stands for a concatenation. */
static bool appends_at_end(const frl_layer *append)
{
    frl_tensor *starts = frl_input(append, 2);
    const int64_t *values = frl_constant_values(starts);
    for (size_t i = 0; values && i < frl_tensor_count(starts); i++) {
        if (values[i] != INT32_MAX)
            return false;
    }
    return values != NULL;
}

/* ---- Masks ---- */

static int64_t width_of(const frl_tensor *mask)
{
    return mask && mask->rank ? mask->dims[mask->rank - 1] : 1;
}

/* Recognising attention may have put layers between the prologue and a mask. This moves them into
 * the prologue, if they leave the keys' axis where it is. */
static frl_tensor *hoist(frl_decoding_maker *maker, frl_tensor *x, int depth)
{
    const frl_layer *layer = x->producer;
    if (x->is_constant)
        return width_of(x) == 1 ? frl_prologue_add_constant(&maker->prologue, x) : NULL;
    if (!layer)
        return (frl_tensor *)feed_at(maker->plan, port_of(x->graph, x));
    frl_tensor *operands[3] = {0};
    if (depth == DEEPEST_MASK || layer->input_count > FRL_COUNT_OF(operands))
        return NULL;
    for (size_t i = 0; i < layer->input_count && frl_input(layer, i); i++)
        operands[i] = hoist(maker, frl_input(layer, i), depth + 1);

    frl_layer like = *layer;
    frl_attribute shape = {FRL_ATTR_SHAPE, (size_t)x->rank};
    if (layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_BROADCAST) {
        int64_t *dims = frl_graph_copy_bytes(x->graph, x->dims, sizeof x->dims);
        if (!dims || width_of(x) != width_of(frl_input(layer, 0)))
            return NULL;
        if (width_of(x) != 1)
            dims[x->rank - 1] = layer->op == FRL_OP_RESHAPE ? -1 : 1;
        shape.values = dims;
        like.attributes = &shape;
    } else if (!frl_is_elementwise(layer)) {
        return NULL;
    }
    frl_tensor **outputs = frl_prologue_add_layer(&maker->prologue, &like, operands);
    return outputs ? outputs[0] : NULL;
}

static bool feed_masks(frl_decoding_maker *maker, frl_tensor **inputs)
{
    for (size_t i = FRL_ATTENTION_MASK; i <= FRL_ATTENTION_LATER_REPLACES; i++) {
        if (width_of(inputs[i]) == 1)
            continue;
        const frl_tensor *mask = hoist(maker, inputs[i], 0);
        if (!mask || !(inputs[i] = frl_decoding_feed(maker, mask)) ||
            width_of(frl_probe(&maker->prologue, mask, FRL_SHORTER_PROBE)) == width_of(inputs[i]))
            return false;
    }
    return true;
}

/* ---- Attention ---- */

/* Every sequence has all the past's keys, and then the new ones. */
static frl_tensor *places_at_end(const frl_plan *plan, frl_tensor *const *inputs)
{
    const int64_t *keys = inputs[FRL_ATTENTION_KEYS]->dims;
    const int64_t added = keys[FRL_CACHE_POSITIONS];
    const int64_t queries = inputs[FRL_ATTENTION_QUERIES]->dims[FRL_CACHE_POSITIONS];
    frl_tensor *offsets = frl_make_with(
        FRL_OP_BROADCAST, frl_make_ints(plan->graph, FRL_INTS(0, added, added - queries)),
        FRL_ATTR_SHAPE, FRL_INTS(keys[FRL_CACHE_BATCH], 3));
    return frl_make_binary(FRL_FN_ADD, offsets, own_input(plan, FRL_DECODING_LENGTH));
}

/* Gives the inputs of a CACHED_ATTENTION, if the layer attends over a cache. */
static bool find_cache(const frl_plan *plan, const frl_layer *layer, frl_tensor **inputs)
{
    for (size_t i = 0; i < layer->input_count; i++)
        inputs[i] = frl_input(layer, i);
    for (size_t i = 0; i < 2; i++) {
        if (layer->op == FRL_OP_ATTENTION) {
            const frl_layer *append = appender_of(plan, inputs[FRL_ATTENTION_KEYS + i]);
            if (!append || !appends_at_end(append))
                return false;
            inputs[FRL_ATTENTION_PAST_KEYS + i] = frl_input(append, 0);
            inputs[FRL_ATTENTION_KEYS + i] = frl_input(append, 1);
        }
        frl_tensor **past = &inputs[FRL_ATTENTION_PAST_KEYS + i];
        *past = frl_before_widening(*past);
        if (!is_past(plan, *past))
            return false;
    }
    return true;
}

static void read_cache(frl_decoding_maker *maker, frl_layer *layer)
{
    const frl_plan *plan = maker->plan;
    frl_tensor *inputs[FRL_ATTENTION_SIZES + 1] = {0};
    if (!find_cache(plan, layer, inputs) || !feed_masks(maker, inputs))
        return;
    frl_edit_at(layer);
    if (layer->op == FRL_OP_ATTENTION)
        inputs[FRL_ATTENTION_PLACES] = places_at_end(plan, inputs);
    inputs[FRL_ATTENTION_SIZES] = own_input(plan, FRL_DECODING_SIZES);
    frl_layer *cached =
        frl_layer_begin(plan->graph, FRL_OP_CACHED_ATTENTION, FRL_COUNT_OF(inputs), inputs);
    frl_layer_copy_attributes(cached, layer);
    frl_replace_uses(layer->outputs[0], frl_layer_end(cached));
}

/* ---- Presents ---- */

static size_t output_for(frl_graph *graph, size_t first, frl_tensor *tensor)
{
    size_t port = first;
    while (port < graph->output_count && frl_graph_result(graph, port) != tensor)
        port++;
    if (port == graph->output_count)
        frl_graph_add_output(graph, NULL, tensor);
    return port;
}

static bool is_read_later(const frl_plan *plan, size_t value)
{
    const frl_program *program = plan->network->program;
    for (size_t i = 0; i < program->stage_count; i++) {
        for (size_t j = 0; j < program->stages[i]->input_count; j++) {
            if (program->stages[i]->inputs[j].value == value)
                return true;
        }
    }
    return false;
}

static frl_tensor *past_of(const frl_layer *append)
{
    return frl_before_widening(frl_input(append, 0));
}

/* The APPEND to a past that gives this output of the plan, perhaps through a cast; or NULL. */
static const frl_layer *append_giving(const frl_plan *plan, size_t output)
{
    const frl_tensor *present = frl_graph_result(plan->graph, output);
    const frl_layer *cast = present->producer;
    const frl_layer *append =
        appender_of(plan, cast && cast->op == FRL_OP_CAST ? frl_input(cast, 0) : present);
    return append && past_of(append)->type == present->type ? append : NULL;
}

static const frl_tensor *before_reshapes(const frl_tensor *x)
{
    while (x->producer && x->producer->op == FRL_OP_RESHAPE)
        x = frl_input(x->producer, 0);
    return x;
}

/* Whether attention puts its new rows where the APPEND does. `starts` is in the first column of the
 * places, or is in places_at_end. */
static bool starts_alike(const frl_plan *plan, const frl_layer *append, const frl_tensor *places)
{
    const frl_layer *maker = places->producer;
    if (!maker || maker->input_count < 2)
        return false;
    if (appends_at_end(append))
        return frl_input(maker, 1) == own_input(plan, FRL_DECODING_LENGTH);
    return maker->op == FRL_OP_CONCAT && frl_layer_int(maker, FRL_ATTR_AXIS) == 1 &&
           before_reshapes(frl_input(maker, 0)) == before_reshapes(frl_input(append, 2));
}

/* Whether attention reads the past, and always with the rows that are to be added to it. */
static bool is_attended_with_rows(const frl_plan *plan, const frl_layer *append)
{
    bool is_attended = false;
    FRL_EACH_USE (use, past_of(append)) {
        const frl_layer *layer = use->layer;
        if (layer && (layer == append || layer == frl_input(append, 0)->producer))
            continue;
        if (!layer || layer->op != FRL_OP_CACHED_ATTENTION ||
            !frl_input(layer, FRL_ATTENTION_SIZES))
            return false;
        const size_t rows = use == &layer->inputs[FRL_ATTENTION_PAST_KEYS] ? FRL_ATTENTION_KEYS
                                                                           : FRL_ATTENTION_VALUES;
        if (frl_input(layer, rows) != frl_input(append, 1) ||
            !starts_alike(plan, append, frl_input(layer, FRL_ATTENTION_PLACES)))
            return false;
        is_attended = true;
    }
    return is_attended;
}

static bool is_carried_cache(const frl_plan *plan, size_t past, size_t present)
{
    const frl_network *network = plan->network;
    for (size_t i = 0; i < network->state_count; i++) {
        if (network->program->inputs[network->input_count + i] == past)
            return network->source->states[i]->is_cache && !is_read_later(plan, present) &&
                   network->program->outputs[network->output_count + i] == present;
    }
    return false;
}

static bool holds_caches(const frl_context *backend)
{
    return backend && backend->backend.capabilities & FRL_CAN_HOLD_CACHES;
}

static bool can_append_in_place(const frl_plan *plan)
{
    const frl_stage *stage = plan->stage;
    size_t count = 0;
    for (size_t i = 0; i < stage->output_count && holds_caches(plan->network->backends[0]); i++) {
        const frl_layer *append = append_giving(plan, i);
        if (!append)
            continue;
        const size_t past = stage->inputs[port_of(plan->graph, past_of(append))].value;
        if (!is_carried_cache(plan, past, stage->outputs[i].value) ||
            !is_attended_with_rows(plan, append))
            return false;
        count++;
    }
    return count == stage->past_count;
}

static frl_tensor *no_rows_like(const frl_tensor *past)
{
    frl_tensor empty = *past;
    empty.dims[FRL_CACHE_POSITIONS] = 0;
    return frl_graph_add_constant(past->graph, past->type, past->rank, empty.dims, "");
}

static void give_rows(const frl_plan *plan)
{
    frl_graph *graph = plan->graph;
    const frl_stage *stage = plan->stage;
    frl_decoding *decoding = plan->decoding;
    decoding->caches = frl_graph_allocate(graph, stage->output_count, sizeof *decoding->caches);
    const bool is_in_place = decoding->appends_in_place = can_append_in_place(plan);
    own_input(plan, FRL_DECODING_SIZES)->dims[0] += is_in_place;
    for (size_t i = 0; i < stage->output_count && !frl_graph_failed(graph); i++) {
        const frl_layer *append = append_giving(plan, i);
        if (!append)
            continue;
        const frl_tensor *past = past_of(append);
        graph->origins = append->origins;
        frl_tensor *rows =
            is_in_place ? no_rows_like(past) : frl_make_cast(frl_input(append, 1), past->type);
        graph->origins = (frl_origins){0};
        if (!rows)
            return;
        decoding->caches[decoding->cache_count++] = (frl_appending){
            .past = port_of(graph, past),
            .present = i,
            .starts = is_in_place || appends_at_end(append)
                          ? FRL_NO_PORT
                          : output_for(graph, stage->output_count, frl_input(append, 2)),
            .is_final = !is_read_later(plan, stage->outputs[i].value),
        };
        frl_use_set(&graph->outputs[i]->use, rows);
    }
}

/* ---- What is left ---- */

/* Whether the layer is CACHED_ATTENTION, or has that among its members. */
static bool attends(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->member_count; i++) {
        if (layer->members[i]->op == FRL_OP_CACHED_ATTENTION)
            return true;
    }
    return layer->op == FRL_OP_CACHED_ATTENTION;
}

/* Whether the tensor's shape in the graph need not be its shape in a run. */
static bool is_sized_by_run(const frl_use *use)
{
    const frl_layer *layer = use->layer;
    /* Its uses were checked before it had a backend, which may since have fused them. */
    if (layer && layer->annotation && holds_caches(frl_task_of(layer)->backend))
        return attends(layer);
    if (!layer || layer->op != FRL_OP_CACHED_ATTENTION || !frl_input(layer, FRL_ATTENTION_SIZES))
        return false;
    const ptrdiff_t index = use - layer->inputs;
    const frl_task *task = frl_task_of(layer);
    if (task && task->needs[index].alignment > frl_type_size(use->tensor->type))
        return false;
    return index >= FRL_ATTENTION_MASK && index <= FRL_ATTENTION_PAST_VALUES &&
           (index >= FRL_ATTENTION_PAST_KEYS || width_of(use->tensor) != 1);
}

static void check_uses(const frl_plan *plan)
{
    frl_graph *graph = plan->graph;
    for (size_t i = 0; i < graph->input_count; i++) {
        FRL_EACH_USE (use, graph->inputs[i]->tensor) {
            if (!plan->decoding->is_loose[i] || is_sized_by_run(use))
                continue;
            graph->origins = use->layer ? use->layer->origins : (frl_origins){0};
            frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED,
                           "it reads a cache or a mask, and is not attention on the host");
        }
    }
}

void frl_decoding_attend(frl_decoding_maker *maker)
{
    const frl_plan *plan = maker->plan;
    frl_graph *graph = plan->graph;
    for (frl_layer *layer = graph->first; layer && !frl_graph_failed(graph); layer = layer->next) {
        if (layer->op == FRL_OP_ATTENTION || layer->op == FRL_OP_CACHED_ATTENTION)
            read_cache(maker, layer);
    }
    graph->cursor = NULL;
    if (!frl_graph_failed(graph))
        frl_remove_dead(graph);
    give_rows(plan);
    bool *is_loose = frl_graph_allocate(graph, graph->input_count, sizeof *is_loose);
    if (frl_graph_failed(graph))
        return;
    frl_remove_dead(graph);
    frl_remove_duplicates(graph);
    for (size_t i = 0; i < graph->input_count; i++) {
        const frl_tensor *feed = feed_at(plan, i);
        is_loose[i] = feed ? frl_shape_varies(&maker->prologue, feed)
                           : is_past(plan, graph->inputs[i]->tensor);
    }
    plan->decoding->is_loose = is_loose;
    check_uses(plan);
}

static const frl_kind *kind_of_input(const frl_plan *plan, size_t index)
{
    const frl_tensor *input = plan->graph->inputs[index]->tensor;
    const frl_layer *reader = input->uses ? input->uses->layer : NULL;
    const frl_context *backend = reader ? frl_task_of(reader)->backend : NULL;
    if (plan->decoding->is_loose[index] && holds_caches(backend))
        return backend->kinds[0];
    if (plan->decoding->appends_in_place && is_past(plan, input))
        frl_graph_fail(plan->graph, FRL_ERROR_UNSUPPORTED, "'%s' does not take its attention",
                       plan->network->backends[0]->backend.name);
    return plan->network->kinds.items;
}

void frl_decoding_choose_edges(frl_plan *plan)
{
    const size_t count = plan->graph->input_count + plan->graph->output_count;
    const frl_kind **kinds = frl_graph_allocate(plan->graph, count, sizeof(void *));
    for (size_t i = 0; kinds && i < count; i++)
        kinds[i] =
            i < plan->graph->input_count ? kind_of_input(plan, i) : plan->network->kinds.items;
    if (!frl_graph_failed(plan->graph))
        frl_choose_edges(plan, kinds);
    if (!frl_graph_failed(plan->graph))
        check_uses(plan);
}
