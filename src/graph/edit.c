#include "graph/edit.h"

/* A rewrite that swallows thousands of layers would otherwise take quadratic time to say so. */
enum {
    MOST_ORIGINS = 256
};

/* Until its layer is in the graph, a use names its tensor but is not on that tensor's list. */
static bool is_listed(const frl_use *use)
{
    return use->tensor && (use->previous || use->tensor->uses == use);
}

static void list_use(frl_use *use)
{
    frl_tensor *tensor = use->tensor;
    if (!tensor || is_listed(use))
        return;
    use->next = tensor->uses;
    if (use->next)
        use->next->previous = use;
    tensor->uses = use;
    tensor->use_count++;
}

void frl_use_unlist(frl_use *use)
{
    if (!is_listed(use))
        return;
    *(use->previous ? &use->previous->next : &use->tensor->uses) = use->next;
    if (use->next)
        use->next->previous = use->previous;
    use->previous = use->next = NULL;
    use->tensor->use_count--;
}

void frl_use_set(frl_use *use, frl_tensor *tensor)
{
    /* A fused layer's members read what it does. */
    for (size_t i = 0; use->layer && i < use->layer->member_count; i++) {
        FRL_EACH_OPERAND (inner, use->layer->members[i]) {
            if (inner->tensor == use->tensor)
                inner->tensor = tensor;
        }
    }
    frl_use_unlist(use);
    use->tensor = tensor;
    if (!use->layer || frl_layer_is_linked(use->layer))
        list_use(use);
}

void frl_replace_uses(frl_tensor *tensor, frl_tensor *replacement)
{
    if (!tensor || !replacement || tensor == replacement)
        return;
    if (!replacement->name[0])
        replacement->name = tensor->name;
    frl_exactness_join(&replacement->exactness, tensor->exactness);
    tensor->successor = replacement;
    tensor->replaced_at = tensor->graph->changes;
    while (tensor->uses)
        frl_use_set(tensor->uses, replacement);
}

void frl_tensor_changes(frl_tensor *tensor)
{
    tensor->name = "";
    tensor->changed_at = ++tensor->graph->changes;
}

static bool has_origin(frl_origins origins, const frl_origin *origin)
{
    for (size_t i = 0; i < origins.count; i++) {
        if (origins.items[i] == origin)
            return true;
    }
    return false;
}

static frl_origins join_origins(frl_graph *graph, frl_origins a, frl_origins b)
{
    if (!a.count || a.items == b.items)
        return b;
    if (!b.count || a.count >= MOST_ORIGINS)
        return a;
    const frl_origin **items = frl_graph_allocate(graph, a.count + b.count, sizeof(void *));
    if (!items)
        return a;
    size_t count = 0;
    for (; count < a.count; count++)
        items[count] = a.items[count];
    for (size_t i = 0; i < b.count; i++) {
        if (!has_origin(a, b.items[i]))
            items[count++] = b.items[i];
    }
    return (frl_origins){count, items};
}

void frl_edit_include_origins(frl_graph *graph, frl_origins origins)
{
    graph->origins = join_origins(graph, graph->origins, origins);
}

void frl_edit_include(const frl_layer *layer)
{
    frl_edit_include_origins(layer->graph, layer->origins);
}

void frl_layer_inherit(frl_layer *layer, const frl_layer *from)
{
    if (layer && from)
        layer->origins = join_origins(layer->graph, layer->origins, from->origins);
}

frl_layer *frl_layer_begin_like(const frl_layer *like, size_t input_count,
                                frl_tensor *const *inputs)
{
    frl_layer *layer = frl_layer_begin(like->graph, like->op, input_count, inputs);
    frl_layer_copy_attributes(layer, like);
    frl_layer_set_output_count(layer, like->output_count);
    for (size_t i = 0; i < like->output_count; i++)
        frl_tensor_encode_like(frl_layer_result(layer, i), like->outputs[i]);
    return layer;
}

void frl_layer_link(frl_layer *layer, frl_layer *next)
{
    frl_graph *graph = layer->graph;
    layer->next = next;
    layer->previous = next ? next->previous : graph->last;
    *(layer->previous ? &layer->previous->next : &graph->first) = layer;
    *(next ? &next->previous : &graph->last) = layer;
}

void frl_layer_unlink(frl_layer *layer)
{
    frl_graph *graph = layer->graph;
    if (!frl_layer_is_linked(layer))
        return;
    layer->unlinked_at = graph->changes;
    if (graph->cursor == layer)
        graph->cursor = layer->next;
    *(layer->previous ? &layer->previous->next : &graph->first) = layer->next;
    *(layer->next ? &layer->next->previous : &graph->last) = layer->previous;
    layer->previous = NULL; /* `next` stays, for a loop that was at this layer */
}

void frl_layer_insert(frl_layer *layer, frl_layer *next)
{
    frl_layer_link(layer, next);
    FRL_EACH_OPERAND (use, layer)
        list_use(use);
    for (size_t i = 0; i < layer->output_count; i++)
        layer->outputs[i]->producer = layer;
}

void frl_layer_remove(frl_layer *layer)
{
    frl_layer_unlink(layer);
    FRL_EACH_OPERAND (use, layer)
        frl_use_unlist(use);
}

frl_use *frl_next_bound(const frl_layer *layer, const frl_use *use)
{
    frl_attribute *attribute =
        use ? ((const frl_attribute *)((const char *)use - offsetof(frl_attribute, bound)))->next
            : layer->attributes;
    while (attribute && !attribute->bound.tensor)
        attribute = attribute->next;
    return attribute ? &attribute->bound : NULL;
}

static bool is_dead(const frl_layer *layer)
{
    for (size_t i = 0; i < layer->output_count; i++) {
        if (layer->outputs[i]->uses)
            return false;
    }
    return true;
}

void frl_remove_if_dead(frl_layer *layer)
{
    if (!layer || !frl_layer_is_linked(layer) || !is_dead(layer))
        return;
    /* Removed layers wait, in a stack, to have their operands looked at. */
    frl_layer_remove(layer);
    layer->removed_before = NULL;
    for (frl_layer *waiting = layer; waiting;) {
        frl_layer *removed = waiting;
        waiting = removed->removed_before;
        FRL_EACH_OPERAND (use, removed) {
            frl_layer *producer = use->tensor->producer;
            if (producer && frl_layer_is_linked(producer) && is_dead(producer)) {
                frl_layer_remove(producer);
                producer->removed_before = waiting;
                waiting = producer;
            }
        }
    }
}

void frl_remove_dead(frl_graph *graph)
{
    for (frl_layer *layer = graph->last; layer;) {
        frl_layer *previous = layer->previous;
        if (is_dead(layer))
            frl_layer_remove(layer);
        layer = previous;
    }
}

frl_layer *frl_sole_user(const frl_tensor *tensor)
{
    return tensor && tensor->use_count == 1 ? tensor->uses->layer : NULL;
}
