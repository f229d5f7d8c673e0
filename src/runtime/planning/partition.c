/* Gives each layer to the first backend that takes it: in half precision if that is wanted, or as
 * it is, or widened to single precision, or as the parts that it decomposes into. Only if no
 * backend takes all of those parts are they shared among several. */
#include "graph/compressed.h"
#include "graph/edit.h"
#include "graph/exactness.h"
#include "graph/widen.h"
#include "runtime/planning/plan.h"

/* Layers that have been built beside a layer, and can take its place. */
typedef struct frl_variant {
    size_t count;
    frl_layer **layers;
    frl_tensor **results;
} frl_variant;

typedef struct frl_bidder {
    frl_context *backend;
    const frl_ban *bans;
    bool stores_fp16;
} frl_bidder;

static frl_variant *build_variant(frl_layer *layer, frl_expansion *rewrite)
{
    frl_graph *graph = layer->graph;
    size_t first_id = graph->layer_count;
    frl_edit_at(layer);
    frl_tensor **results = rewrite ? frl_layer_build_instead(layer, rewrite) : NULL;
    frl_variant *variant = results ? frl_graph_allocate(graph, 1, sizeof *variant) : NULL;
    frl_layer **layers =
        variant ? frl_graph_allocate(graph, graph->layer_count - first_id, sizeof(void *)) : NULL;
    if (!layers)
        return NULL;

    *variant = (frl_variant){0, layers, results};
    frl_pass_on_exactness(layer, first_id);
    for (frl_layer *part = layer->previous; part && part->id >= first_id; part = part->previous) {
        if (!frl_annotate_layer(part))
            return NULL;
        frl_task_of(part)->refusals = frl_task_of(layer)->refusals;
        layers[variant->count++] = part;
    }
    return variant;
}

static bool offer(const frl_bidder *bidder, const frl_layer *layer, frl_reason *reason)
{
    for (const frl_ban *ban = bidder->bans; ban; ban = ban->next) {
        for (size_t i = 0; ban->backend == bidder->backend && i < layer->origins.count; i++) {
            if (layer->origins.items[i] == ban->origin)
                return frl_refuse(reason, "it failed: %s", ban->reason);
        }
    }
    return frl_offer(bidder->backend, layer, reason);
}

static bool bid(const frl_bidder *bidder, frl_layer *layer, frl_reason *reason);

static bool bid_in_half(const frl_bidder *bidder, frl_layer *layer)
{
    frl_variant *variant = bidder->stores_fp16 ? build_variant(layer, frl_in_half_precision) : NULL;
    frl_reason ignored;
    for (size_t i = 0; variant && i < variant->count; i++) {
        /* The conversions at the borders find their own backends. */
        frl_layer *part = variant->layers[i];
        if (part->op == FRL_OP_CAST)
            continue;
        if (!offer(bidder, part, &ignored))
            return false;
        frl_task_of(part)->backend = bidder->backend;
    }
    frl_task_of(layer)->variant = variant;
    return variant != NULL;
}

static bool bid_for_parts(const frl_bidder *bidder, frl_layer *layer, frl_expansion *rewrite)
{
    frl_variant *variant = build_variant(layer, rewrite);
    frl_reason ignored;
    for (size_t i = 0; variant && i < variant->count; i++) {
        if (!bid(bidder, variant->layers[i], &ignored))
            return false;
    }
    frl_task_of(layer)->variant = variant;
    return variant != NULL;
}

/* Variants that are not taken up stay unused, and go with the dead layers. */
static bool bid(const frl_bidder *bidder, frl_layer *layer, frl_reason *reason)
{
    const uint32_t capabilities = bidder->backend->backend.capabilities;
    if (!(capabilities & FRL_CAN_GATHER_BLOCKS) && frl_gathers_compressed(layer) &&
        bid_for_parts(bidder, layer, frl_decomposition_of(layer)))
        return true;
    if (bid_in_half(bidder, layer))
        return true;
    if (offer(bidder, layer, reason)) {
        frl_task_of(layer)->backend = bidder->backend;
        return true;
    }
    bool widens = capabilities & FRL_CAN_WIDEN_FLOATS;
    return (widens && bid_for_parts(bidder, layer, frl_in_single_precision)) ||
           bid_for_parts(bidder, layer, frl_decomposition_of(layer));
}

static void adopt_variant(frl_layer *layer)
{
    const frl_variant *variant = frl_task_of(layer)->variant;
    if (!variant)
        return;
    for (size_t i = 0; i < layer->output_count; i++) {
        frl_replace_uses(layer->outputs[i], variant->results[i]);
        frl_bypass_border(variant->results[i]);
    }
    for (size_t i = 0; i < variant->count; i++)
        adopt_variant(variant->layers[i]);
}

static void ask(frl_plan *plan, const frl_bidder *bidder)
{
    FRL_EACH_LAYER (layer, plan->graph) {
        const frl_task *task = frl_annotate_layer(layer);
        if (!task || frl_graph_failed(plan->graph))
            return;
        if (task->backend || task->next_backend != bidder->backend->index)
            continue;
        frl_reason reason;
        if (bid(bidder, layer, &reason))
            adopt_variant(layer);
        else
            frl_task_refuse(layer, bidder->backend, reason.text);
    }
    frl_remove_dead(plan->graph);
    if (!frl_graph_failed(plan->graph))
        frl_rewrite_parts(plan, bidder->backend);
}

/* Decomposes what every backend has refused. Returns whether any layer is still to be offered. */
static bool break_up_refused(frl_plan *plan)
{
    bool pending = false;
    FRL_EACH_LAYER (layer, plan->graph) {
        frl_task *task = frl_annotate_layer(layer);
        if (!task)
            return false;
        if (!task->backend && task->next_backend == plan->network->backend_count) {
            task->variant = build_variant(layer, frl_decomposition_of(layer));
            for (size_t i = 0; task->variant && i < task->variant->count; i++)
                frl_task_of(task->variant->layers[i])->refusals = NULL;
            adopt_variant(layer);
            pending |= task->variant != NULL;
        } else {
            pending |= !task->backend;
        }
    }
    frl_remove_dead(plan->graph);
    return pending;
}

static void report_refused(frl_plan *plan)
{
    frl_refusal_list list = {.text.allocator = plan->network->allocator};
    FRL_EACH_LAYER (layer, plan->graph) {
        if (!frl_task_of(layer)->backend)
            frl_refusal_list_add(&list, layer, frl_task_of(layer)->refusals);
    }
    plan->builder.error = frl_refusal_list_finish(&list);
}

void frl_partition(frl_plan *plan, const frl_ban *bans)
{
    const frl_network *network = plan->network;
    bool fp16 = frl_option_is(network->options, "precision", "fp16");
    do {
        for (size_t i = 0; i < network->backend_count; i++) {
            frl_context *backend = network->backends[i];
            ask(plan, &(frl_bidder){backend, bans,
                                    fp16 && backend->backend.capabilities & FRL_CAN_STORE_FP16});
        }
    } while (!frl_graph_failed(plan->graph) && break_up_refused(plan));
    if (!frl_graph_failed(plan->graph))
        report_refused(plan);
}
