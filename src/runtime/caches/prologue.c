#include "runtime/caches/prologue.h"

#include "graph/constant.h"
#include "runtime/caches/carry.h"
#include "support/hash.h"

enum {
    /* A longer prologue would cost a run about as much as a new plan does. */
    MOST_TENSORS = 2048,
};

/* ---- Running ---- */

static frl_tensor *copy_input(frl_graph *graph, const frl_tensor *given, bool has_values)
{
    frl_tensor *copy =
        has_values && given->data
            ? frl_graph_add_constant(graph, given->type, given->rank, given->dims, given->data)
            : frl_graph_add_input(graph, NULL, given->type, given->rank, given->dims);
    frl_tensor_encode_like(copy, given);
    return copy;
}

frl_tensor **frl_prologue_run(const frl_prologue *prologue, const frl_tensor *const *stage_inputs,
                              bool computes, frl_graph *graph)
{
    const frl_graph *source = prologue->graph;
    const frl_copier copier = frl_copier_begin(graph, source);
    for (size_t i = 0; i < source->input_count && copier.copies; i++) {
        const frl_prologue_input from = prologue->inputs[i];
        const frl_tensor *input = frl_graph_input(source, i);
        copier.copies[input->id] = copy_input(
            graph, from.port == FRL_NO_PORT ? input : stage_inputs[from.port], from.has_values);
    }
    for (frl_layer *layer = source->first; layer && !frl_graph_failed(graph); layer = layer->next) {
        frl_copy_layer(&copier, layer);
        for (size_t i = 0; computes && i < layer->output_count; i++)
            frl_constant_values(copier.copies[layer->outputs[i]->id]);
    }
    return frl_graph_failed(graph) ? NULL : copier.copies;
}

bool frl_prologue_holds(const frl_prologue *prologue, frl_tensor *const *copies)
{
    const int64_t length = copies[prologue->present->id]->dims[FRL_CACHE_POSITIONS];
    for (const frl_guard *guard = prologue->guards; guard; guard = guard->next) {
        const frl_tensor *found = copies[guard->tensor->id];
        bool holds = found->rank == guard->rank;
        for (int axis = 0; holds && axis < guard->rank; axis++)
            holds =
                found->dims[axis] == (guard->dims[axis] == FRL_OPEN ? length : guard->dims[axis]);
        if (holds && guard->values)
            holds = found->data && !memcmp(found->data, guard->values, frl_tensor_bytes(found));
        if (!holds)
            return false;
    }
    return true;
}

/* ---- Building ---- */

bool frl_prologue_begin(frl_prologue_maker *maker, frl_prologue *prologue,
                        const frl_builder *plan_builder)
{
    const frl_allocator *allocator = plan_builder->arena.allocator;
    *prologue = (frl_prologue){.builder.arena.allocator = allocator};
    *maker = (frl_prologue_maker){prologue, {.arena.allocator = allocator}};
    maker->builder.resolver = plan_builder->resolver;
    maker->builder.cancellation = plan_builder->cancellation;
    maker->known.arena = &maker->builder.arena;
    prologue->graph = frl_graph_new(&prologue->builder);
    for (int i = 0; i < FRL_PROBE_COUNT; i++) {
        frl_graph *graph = maker->probes[i].graph = frl_graph_new(&maker->builder);
        maker->probes[i].copies =
            graph ? frl_graph_allocate(graph, MOST_TENSORS, sizeof(void *)) : NULL;
    }
    maker->guards = frl_arena_allocate(&maker->builder.arena, MOST_TENSORS, sizeof(void *));
    if (!prologue->graph || maker->builder.error || !maker->guards)
        return false;
    prologue->graph->names_layers = true;
    return true;
}

void frl_prologue_end(frl_prologue_maker *maker)
{
    frl_builder_free(&maker->builder);
}

bool frl_values_stay(const frl_prologue_maker *maker, const frl_tensor *tensor)
{
    const frl_tensor *a = frl_probe(maker, tensor, FRL_SHORTER_PROBE);
    const frl_tensor *b = frl_probe(maker, tensor, FRL_LONGER_PROBE);
    return a->data && b->data && frl_same_shape(a, b) &&
           frl_tensor_bytes(a) <= FRL_SMALL_CONSTANT_BYTES &&
           !memcmp(a->data, b->data, frl_tensor_bytes(a));
}

static void *recall(const frl_prologue_maker *maker, uint64_t key)
{
    return frl_name_map_get(&maker->known, (const char *)&key, sizeof key);
}

static bool is_sound(const frl_prologue_maker *maker)
{
    const frl_graph *graph = maker->prologue->graph;
    return !maker->builder.error && !frl_graph_failed(graph) && graph->tensor_count <= MOST_TENSORS;
}

static void *remember(frl_prologue_maker *maker, uint64_t key, void *made)
{
    const char *name = frl_arena_copy(&maker->builder.arena, &key, sizeof key);
    return name && made && is_sound(maker) &&
                   frl_name_map_put(&maker->known, name, sizeof key, made)
               ? made
               : NULL;
}

static uint64_t hash_form(uint64_t hash, const frl_tensor *tensor)
{
    return frl_hash_encoding(frl_hash_list(hash, tensor->dims, (size_t)tensor->rank * 8), tensor);
}

static void count_growth(const frl_prologue_maker *maker, const frl_tensor *tensor)
{
    const size_t shorter = frl_tensor_bytes(frl_probe(maker, tensor, FRL_SHORTER_PROBE));
    const size_t longer = frl_tensor_bytes(frl_probe(maker, tensor, FRL_LONGER_PROBE));
    maker->prologue->bytes_per_position += longer > shorter ? longer - shorter : 0;
}

/* An input with values, and whatever is computed from such inputs alone, has a mark. */
static bool has_values(const frl_tensor *tensor)
{
    return tensor->is_constant || tensor->annotation;
}

frl_tensor *frl_prologue_add_input(frl_prologue_maker *maker, frl_prologue_input source,
                                   const frl_tensor *const *probes)
{
    frl_prologue *prologue = maker->prologue;
    const frl_tensor *like = probes[FRL_LONGER_PROBE];
    /* Pasts of one shape are as good as one another, since a run checks that all are as long. */
    const uint64_t key =
        hash_form(source.has_values ? source.port + 2 : source.port != FRL_NO_PORT, like);
    frl_tensor *input = recall(maker, key);
    if (input)
        return input;
    const size_t index = prologue->graph->input_count;
    prologue->inputs = frl_graph_grow(prologue->graph, prologue->inputs, index, sizeof source);
    input = copy_input(prologue->graph, like, false);
    if (!is_sound(maker))
        return NULL;
    prologue->inputs[index] = source;
    for (int i = 0; i < FRL_PROBE_COUNT; i++)
        maker->probes[i].copies[input->id] =
            copy_input(maker->probes[i].graph, probes[i], source.has_values);
    if (source.has_values && is_sound(maker)) {
        input->annotation = prologue;
        count_growth(maker, input);
    }
    return remember(maker, key, input);
}

frl_tensor *frl_prologue_add_constant(frl_prologue_maker *maker, frl_tensor *constant)
{
    const uint64_t key = frl_tensor_key(constant);
    frl_tensor *clone = recall(maker, key);
    if (clone || !frl_constant_values(constant))
        return clone;
    clone = frl_constant_clone(maker->prologue->graph, constant);
    for (int i = 0; i < FRL_PROBE_COUNT && is_sound(maker); i++)
        frl_copy_of(&maker->probes[i], clone);
    return remember(maker, key, clone);
}

static frl_layer *copy_onto(frl_graph *graph, const frl_layer *layer, frl_tensor *const *operands)
{
    frl_tensor **inputs = frl_graph_allocate(graph, layer->input_count, sizeof(void *));
    for (size_t i = 0; inputs && i < layer->input_count; i++)
        inputs[i] = frl_input(layer, i) ? *operands++ : NULL;
    graph->origins = layer->origins;
    frl_layer *copy = frl_layer_begin(graph, layer->op, layer->input_count, inputs);
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        if (attribute->bound.tensor)
            frl_layer_bind(copy, attribute->key, *operands++);
        else
            frl_layer_put_attribute(copy, attribute);
    }
    frl_layer_set_output_count(copy, layer->output_count);
    for (size_t i = 0; i < layer->output_count; i++)
        frl_tensor_encode_like(frl_layer_result(copy, i), layer->outputs[i]);
    return frl_layer_end(copy) ? copy : NULL;
}

frl_tensor **frl_prologue_add_layer(frl_prologue_maker *maker, const frl_layer *layer,
                                    frl_tensor *const *operands)
{
    uint64_t key = frl_hash_attributes(frl_hash_word(layer->output_count, layer->op), layer);
    bool is_computed = true;
    size_t count = 0;
    FRL_EACH_OPERAND (use, layer) {
        const frl_tensor *operand = operands[count++];
        if (!operand)
            return NULL;
        key = frl_hash_word(key, operand->id);
        is_computed &= has_values(operand);
    }
    for (size_t i = 0; i < layer->input_count; i++)
        key = frl_hash_word(key, frl_input(layer, i) != NULL);
    for (size_t i = 0; i < layer->output_count; i++)
        key = frl_hash_encoding(key, layer->outputs[i]);
    frl_layer *copy = recall(maker, key);
    if (copy)
        return copy->outputs;

    copy = copy_onto(maker->prologue->graph, layer, operands);
    for (int i = 0; copy && i < FRL_PROBE_COUNT && is_sound(maker); i++)
        frl_copy_layer(&maker->probes[i], copy);
    if (!remember(maker, key, copy))
        return NULL;
    for (size_t i = 0; i < copy->output_count; i++) {
        frl_tensor *output = copy->outputs[i];
        if (!frl_tensor_has_shape(frl_probe(maker, output, FRL_SHORTER_PROBE)) ||
            !frl_tensor_has_shape(frl_probe(maker, output, FRL_LONGER_PROBE)))
            return NULL;
        if (is_computed || layer->op == FRL_OP_SHAPE) {
            output->annotation = maker->prologue;
            count_growth(maker, output);
        }
    }
    return copy->outputs;
}

bool frl_prologue_guard(frl_prologue_maker *maker, const frl_tensor *tensor, bool values)
{
    frl_prologue *prologue = maker->prologue;
    if (!tensor || tensor->is_constant)
        return tensor != NULL;
    const frl_tensor *shorter = frl_probe(maker, tensor, FRL_SHORTER_PROBE);
    const frl_tensor *longer = frl_probe(maker, tensor, FRL_LONGER_PROBE);
    frl_guard **guard = &maker->guards[tensor->id];
    if (!*guard) {
        if (!(*guard = frl_graph_allocate(prologue->graph, 1, sizeof **guard)))
            return false;
        **guard = (frl_guard){tensor, longer->rank, .next = prologue->guards};
        prologue->guards = *guard;
    }
    int varying = 0;
    for (int axis = 0; axis < longer->rank; axis++) {
        const bool varies = longer->dims[axis] != shorter->dims[axis];
        (*guard)->dims[axis] = varies ? FRL_OPEN : longer->dims[axis];
        varying += varies;
    }
    if (values && !(*guard)->values)
        (*guard)->values =
            frl_graph_copy_bytes(prologue->graph, longer->data, frl_tensor_bytes(longer));
    return shorter->rank == longer->rank && varying <= 1 && is_sound(maker);
}
