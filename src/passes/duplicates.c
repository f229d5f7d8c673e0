/* Layers that compute what an earlier layer already has. */
#include "passes/rewrite.h"
#include "support/hash.h"

static uint64_t hash_of(const frl_layer *layer)
{
    /* Weights tell such layers apart sooner than their long lists of multipliers do. */
    bool has_weights = layer->op == FRL_OP_CONV || layer->op == FRL_OP_MATMUL;
    uint64_t hash = has_weights ? layer->op : frl_hash_attributes(layer->op, layer);
    for (size_t i = 0; i < layer->input_count; i++) {
        const frl_tensor *input = frl_input(layer, i);
        if (input)
            hash = frl_hash_word(hash, input->is_constant ? input->key : input->id);
    }
    return frl_hash_encoding(hash, layer->outputs[0]);
}

static bool same_value(const frl_tensor *a, const frl_tensor *b)
{
    return a == b ||
           (a && b && a->is_constant && b->is_constant && frl_tensor_key(a) == frl_tensor_key(b));
}

static bool same_work(const frl_layer *a, const frl_layer *b)
{
    bool same = a->op == b->op && a->input_count == b->input_count &&
                a->output_count == b->output_count && frl_same_attributes(a, b);
    for (size_t i = 0; same && i < a->input_count; i++)
        same = same_value(frl_input(a, i), frl_input(b, i));
    for (size_t i = 0; same && i < a->output_count; i++)
        same = a->outputs[i]->type == b->outputs[i]->type &&
               frl_same_quantisation(a->outputs[i], b->outputs[i]);
    return same;
}

/* Open addressing, in a table that is at most half full. */
static frl_layer **find_slot(frl_layer **slots, size_t mask, const frl_layer *layer)
{
    size_t at = (size_t)hash_of(layer) & mask;
    while (slots[at] && !same_work(slots[at], layer))
        at = (at + 1) & mask;
    return &slots[at];
}

bool frl_remove_duplicates(frl_graph *graph)
{
    if (frl_graph_failed(graph))
        return false;
    size_t count = 0;
    FRL_EACH_LAYER (layer, graph)
        count++;
    size_t size = 16;
    while (size < 2 * count)
        size *= 2;
    const frl_allocator *allocator = graph->builder->arena.allocator;
    frl_layer **slots = (frl_layer **)frl_allocate(allocator, size * sizeof *slots);
    if (!slots)
        return frl_graph_fail_with(graph, frl_out_of_memory());

    bool changed = false;
    for (frl_layer *layer = graph->first, *next; layer; layer = next) {
        next = layer->next;
        /* A custom operator may have effects, or be random. */
        if (layer->op == FRL_OP_CUSTOM || !layer->output_count)
            continue;
        frl_layer **slot = find_slot(slots, size - 1, layer);
        if (!*slot || !frl_feeder((*slot)->outputs[0], 0)) {
            *slot = layer;
            continue;
        }
        frl_layer_inherit(*slot, layer);
        for (size_t i = 0; i < layer->output_count; i++)
            frl_replace_uses(layer->outputs[i], (*slot)->outputs[i]);
        frl_layer_remove(layer);
        changed = true;
    }
    frl_release(allocator, (void *)slots);
    return changed;
}
