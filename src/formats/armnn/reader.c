/* Reads an .armnn file: a list of layers, each of whose input slots names another's output slot. */
#include "formats/armnn/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/limits.h"
#include "base/name_map.h"
#include "formats/formats.h"

enum {
    COPIED_BYTES_PER_FILE_BYTE = 128,
    MOST_BEFORE_LISTS = 96
};

/* The fields of the schema's tables. */
enum {
    GRAPH_LAYERS = 0,
    GRAPH_VERSIONS = 3,
    VERSION_OF_WEIGHTS = 1,
    ANY_KIND = 0,
    ANY_LAYER = 1,
    BINDABLE_BASE = 0,
    BINDABLE_ID = 1,
    BASE_INDEX = 0,
    BASE_NAME = 1,
    BASE_INPUTS = 3,
    BASE_OUTPUTS = 4,
    SLOT_INDEX = 0,
    OUTPUT_INFO = 1,
    INPUT_CONNECTION = 1,
    INPUT_IS_OVERRIDDEN = 2,
    INPUT_INFO = 3,
};

typedef struct node {
    uint32_t index; /* by which connections name it */
    int64_t binding_id;
    size_t kind;
    const char *name;
    frl_flat_table table;
    frl_flat_vector inputs, outputs;
    const frl_tensor **declared;
    frl_tensor **results;

    struct node *waiter; /* while its inputs are being lowered, the layer that needs it */
    size_t inputs_ready;
    bool is_begun, is_done;
} node;

typedef struct network {
    frl_armnn_reader reader;
    frl_arena scratch;
    frl_name_map by_index;
    node *nodes;
} network;

/* 0 past the end. */
static uint64_t word_at(const uint8_t *bytes, size_t size, uint64_t position)
{
    return position + 4 <= size ? frl_little_unsigned(bytes + position, 4) : 0;
}

static bool is_offset(uint64_t word, uint64_t most)
{
    return word && word % 4 == 0 && word <= most;
}

/* The schema has an identifier, but Arm NN never writes it, and the root's vtable may lie anywhere.
 * So the file is told by its start: a root whose first three fields lead to the lists of layers,
 * inputs and outputs, which come straight after it. */
bool frl_is_armnn(const uint8_t *bytes, size_t size)
{
    if (frl_flat_is(bytes, size, "ARMN"))
        return true;
    const uint64_t root = word_at(bytes, size, 0);
    if (!is_offset(root, MOST_BEFORE_LISTS) || size < 8 || (root > 4 && bytes[4] >= 'A'))
        return false;
    const uint64_t to_layers = word_at(bytes, size, root + 4);
    const uint64_t count = word_at(bytes, size, root + 4 + to_layers);
    const uint64_t reach = MOST_BEFORE_LISTS + 8 * count;
    return count && is_offset(to_layers, reach) &&
           is_offset(word_at(bytes, size, root + 8), reach) &&
           is_offset(word_at(bytes, size, root + 12), reach) &&
           is_offset(word_at(bytes, size, root + 8 + to_layers), INT32_MAX);
}

static void *allocate(network *net, size_t count, size_t size)
{
    if (frl_graph_failed(net->reader.graph) || !frl_armnn_spend(&net->reader, count, size))
        return NULL;
    void *memory = frl_arena_allocate(&net->scratch, count + 1, size);
    if (!memory)
        frl_graph_fail_with(net->reader.graph, frl_out_of_memory());
    return memory;
}

static void blame(network *net, const node *layer)
{
    if (frl_armnn_spend(&net->reader, strlen(layer->name), 1))
        frl_graph_set_origin(net->reader.graph, layer->index, layer->name,
                             frl_armnn_layer_name(layer->kind));
}

/* ---- The layers and their slots ---- */

static void decode_node(network *net, frl_flat_table any, node *layer)
{
    frl_graph *graph = net->reader.graph;
    layer->kind = (size_t)frl_flat_unsigned(any, ANY_KIND, 1);
    layer->table = frl_flat_child(any, ANY_LAYER);
    frl_flat_table base = frl_flat_child(layer->table, FRL_ARMNN_BASE);
    if (layer->kind == FRL_ARMNN_INPUT || layer->kind == FRL_ARMNN_OUTPUT) {
        layer->binding_id = frl_flat_int(base, BINDABLE_ID, 4, 0);
        base = frl_flat_child(base, BINDABLE_BASE);
    }
    layer->index = (uint32_t)frl_flat_unsigned(base, BASE_INDEX, 4);
    layer->name = frl_flat_string(base, BASE_NAME);
    layer->inputs = frl_flat_list(base, BASE_INPUTS, 4);
    layer->outputs = frl_flat_list(base, BASE_OUTPUTS, 4);

    const char *key = (const char *)&layer->index;
    if (!base.buffer)
        frl_graph_fail(graph, FRL_ERROR_MODEL, "entry %td of its layers is empty",
                       layer - net->nodes);
    else if (FRL_MAX(layer->inputs.count, layer->outputs.count) > FRL_MAX_OPERANDS)
        frl_graph_fail(graph, FRL_ERROR_LIMIT, "layer %" PRIu32 " has over %d slots", layer->index,
                       FRL_MAX_OPERANDS);
    else if (frl_name_map_get(&net->by_index, key, sizeof layer->index))
        frl_graph_fail(graph, FRL_ERROR_MODEL, "two layers have the index %" PRIu32, layer->index);
    else if (!frl_name_map_put(&net->by_index, key, sizeof layer->index, layer))
        frl_graph_fail_with(graph, frl_out_of_memory());
}

/* Each slot has an index, and so may be listed out of order. `taken` has a place for each. */
static bool find_slot(frl_graph *graph, frl_flat_table slot, size_t count,
                      const frl_tensor *const *taken, size_t *index)
{
    *index = (size_t)frl_flat_unsigned(slot, SLOT_INDEX, 4);
    return (*index < count && !taken[*index]) ||
           frl_graph_fail(graph, FRL_ERROR_MODEL, "its slot %zu is repeated, or out of range",
                          *index);
}

static bool declare_outputs(network *net, node *layer)
{
    const size_t count = layer->outputs.count;
    layer->declared = allocate(net, count, sizeof(void *));
    layer->results = allocate(net, count, sizeof(void *));
    for (size_t i = 0, index = 0; i < count && !frl_graph_failed(net->reader.graph); i++) {
        const frl_flat_table slot = frl_flat_table_at(layer->outputs, i);
        if (find_slot(net->reader.graph, slot, count, layer->declared, &index))
            layer->declared[index] =
                frl_armnn_declared(&net->reader, frl_flat_child(slot, OUTPUT_INFO));
    }
    return !frl_graph_failed(net->reader.graph);
}

/* The layer that an input slot is connected to, and which of its outputs. NULL fails the graph. */
static node *source_of(network *net, const node *layer, size_t input, size_t *output)
{
    const frl_flat_table slot = frl_flat_table_at(layer->inputs, input);
    const uint64_t connection = frl_flat_unsigned(slot, INPUT_CONNECTION, 8);
    const uint32_t index = (uint32_t)connection;
    node *source = frl_name_map_get(&net->by_index, (const char *)&index, sizeof index);
    *output = (size_t)(connection >> 32);
    if (frl_flat_has(slot, INPUT_CONNECTION) && source && *output < source->outputs.count)
        return source;
    blame(net, layer);
    frl_graph_fail(net->reader.graph, FRL_ERROR_MODEL,
                   "its input %zu is connected to no output of any layer", input);
    return NULL;
}

/* A slot may view its source in another shape or scale. */
static void override(frl_armnn_call *call, size_t index, frl_flat_table info)
{
    const frl_tensor *view = call->declared_in[index] = frl_armnn_declared(call->reader, info);
    frl_tensor *x = call->in[index];
    if (view && frl_tensor_has_shape(view))
        x = frl_make_reshape(frl_make_unscaled(x), (size_t)view->rank, view->dims);
    call->in[index] = frl_make_bitcast(x, view);
}

static bool connect_inputs(network *net, const node *layer, frl_armnn_call *call)
{
    call->input_count = layer->inputs.count;
    call->in = allocate(net, call->input_count, sizeof(void *));
    call->declared_in = allocate(net, call->input_count, sizeof(void *));
    for (size_t i = 0; i < call->input_count && !frl_graph_failed(call->graph); i++) {
        const frl_flat_table slot = frl_flat_table_at(layer->inputs, i);
        size_t index = 0;
        size_t output = 0;
        const node *source = source_of(net, layer, i, &output);
        if (!source || !find_slot(call->graph, slot, call->input_count, call->declared_in, &index))
            return false;
        call->in[index] = source->results[output];
        call->declared_in[index] = source->declared[output];
        if (frl_flat_int(slot, INPUT_IS_OVERRIDDEN, 1, 0))
            override(call, index, frl_flat_child(slot, INPUT_INFO));
    }
    return !frl_graph_failed(call->graph);
}

/* ---- Lowering ---- */

static void add_input(frl_armnn_call *call, const char *name)
{
    if (call->input_count || call->output_count != 1) {
        frl_armnn_fail(call, "it must have one output, and no inputs");
        return;
    }
    const frl_tensor *like = call->like;
    call->results[0] = frl_graph_add_input(call->graph, *name ? name : "input", like->type,
                                           like->rank, like->dims);
    frl_tensor_encode_like(call->results[0], like);
}

static void add_output(frl_armnn_call *call, const char *name)
{
    if (call->input_count != 1 || call->output_count) {
        frl_armnn_fail(call, "it must have one input, and no outputs");
        return;
    }
    frl_graph_add_output(call->graph, *name ? name : "output", call->in[0]);
    frl_graph_declare_output(call->graph, call->declared_in[0]->rank, call->declared_in[0]->dims);
}

static void lower(network *net, node *layer)
{
    blame(net, layer);
    frl_armnn_call call = {
        .reader = &net->reader,
        .graph = net->reader.graph,
        .table = layer->table,
        .output_count = layer->outputs.count,
    };
    if (!declare_outputs(net, layer) || !connect_inputs(net, layer, &call))
        return;
    call.declared_out = layer->declared;
    call.like = layer->declared[0];
    call.results = layer->results;
    if (layer->kind == FRL_ARMNN_INPUT)
        add_input(&call, layer->name);
    else if (layer->kind == FRL_ARMNN_OUTPUT)
        add_output(&call, layer->name);
    else
        frl_armnn_dispatch(&call, layer->kind, layer->name);
}

/* The file need not list a layer after its sources. */
static void lower_with_sources(network *net, node *layer)
{
    while (layer && !layer->is_done && !frl_graph_failed(net->reader.graph)) {
        layer->is_begun = true;
        if (layer->inputs_ready == layer->inputs.count) {
            lower(net, layer);
            layer->is_done = true;
            layer = layer->waiter;
            continue;
        }
        size_t output = 0;
        node *source = source_of(net, layer, layer->inputs_ready++, &output);
        if (!source || source->is_done || !frl_armnn_spend(&net->reader, 1, 1))
            continue;
        if (source->is_begun) {
            blame(net, layer);
            frl_graph_fail(net->reader.graph, FRL_ERROR_MODEL, "it depends on its own output");
        }
        source->waiter = layer;
        layer = source;
    }
}

/* Inputs come first and outputs last, each in the order of their binding IDs. */
static int compare_places(const void *first, const void *second)
{
    const node *a = *(const node *const *)first;
    const node *b = *(const node *const *)second;
    const int a_group = (a->kind == FRL_ARMNN_OUTPUT) - (a->kind == FRL_ARMNN_INPUT);
    const int b_group = (b->kind == FRL_ARMNN_OUTPUT) - (b->kind == FRL_ARMNN_INPUT);
    if (a_group != b_group)
        return a_group - b_group;
    if (a->binding_id != b->binding_id)
        return a->binding_id < b->binding_id ? -1 : 1;
    return (a > b) - (a < b);
}

static void read_network(network *net)
{
    const frl_flat_table root = frl_flat_root(&net->reader.file);
    const frl_flat_vector layers = frl_flat_list(root, GRAPH_LAYERS, 4);
    net->reader.has_old_depthwise =
        !frl_flat_unsigned(frl_flat_child(root, GRAPH_VERSIONS), VERSION_OF_WEIGHTS, 4);
    net->nodes = allocate(net, layers.count, sizeof *net->nodes);
    node **order = allocate(net, layers.count, sizeof(void *));
    for (size_t i = 0; i < layers.count && !frl_graph_failed(net->reader.graph); i++)
        decode_node(net, frl_flat_table_at(layers, i), order[i] = &net->nodes[i]);
    if (frl_graph_failed(net->reader.graph))
        return;
    qsort((void *)order, layers.count, sizeof(void *), compare_places);
    for (size_t i = 0; i < layers.count; i++)
        lower_with_sources(net, order[i]);
    if (!net->reader.graph->output_count)
        frl_graph_fail(net->reader.graph, FRL_ERROR_MODEL, "the network has no Output layer");
}

frl_error *frl_read_armnn(frl_model *model, const uint8_t *bytes, size_t size,
                          const frl_options *options)
{
    network net = {
        .reader = {.graph = frl_model_add_graph(model, ""),
                   .file = {.bytes = bytes, .size = size},
                   .budget = (uint64_t)size * COPIED_BYTES_PER_FILE_BYTE},
        .scratch = {.allocator = &model->allocator},
    };
    net.by_index.arena = &net.scratch;
    read_network(&net);
    frl_arena_free(&net.scratch);
    return frl_flat_check(&net.reader.file);
}
