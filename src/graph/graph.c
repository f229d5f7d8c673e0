/* Graphs: their memory, their errors, their inputs, outputs and state. */
#include "graph/graph.h"

#include <stdio.h>

#include "base/limits.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "support/hash.h"

static void keep_error(frl_builder *builder, frl_error *error)
{
    if (builder->error)
        frl_error_free(error);
    else
        builder->error = error;
}

frl_graph *frl_graph_new(frl_builder *builder)
{
    frl_graph *graph = frl_arena_allocate(&builder->arena, 1, sizeof *graph);
    if (graph)
        graph->builder = builder;
    else
        keep_error(builder, frl_out_of_memory());
    return graph;
}

frl_graph *frl_graph_add_body(frl_graph *parent)
{
    if (frl_graph_failed(parent))
        return NULL;
    if (parent->nesting >= FRL_MAX_NESTING) {
        frl_graph_fail(parent, FRL_ERROR_LIMIT, "branches and loops nest more than %d deep",
                       FRL_MAX_NESTING);
        return NULL;
    }
    frl_graph *body = frl_graph_new(parent->builder);
    if (body) {
        body->nesting = parent->nesting + 1;
        body->origins = parent->origins;
        body->names_layers = parent->names_layers;
    }
    return body;
}

void frl_builder_free(frl_builder *builder)
{
    frl_error_free(frl_builder_take_error(builder));
    frl_arena_free(&builder->arena);
}

frl_error *frl_builder_take_error(frl_builder *builder)
{
    frl_error *error = builder->error;
    builder->error = NULL;
    return error;
}

frl_layer_label frl_layer_label_of(frl_origins origins)
{
    frl_layer_label label = {"a layer that the runtime added"};
    const frl_origin *origin = origins.count ? origins.items[0] : NULL;
    if (origin && origin->name[0])
        snprintf(label.text, sizeof label.text, "layer %zu '%.300s' (%.100s)", origin->index,
                 origin->name, origin->operator_name);
    else if (origin)
        snprintf(label.text, sizeof label.text, "layer %zu (%.100s)", origin->index,
                 origin->operator_name);
    return label;
}

static frl_error *wrap_in_origin(frl_origins origins, frl_error *error)
{
    if (!error || !origins.count)
        return error;
    return frl_error_wrap(error, "%s", frl_layer_label_of(origins).text);
}

frl_error *frl_layer_wrap_error(const frl_layer *layer, frl_error *error)
{
    return wrap_in_origin(layer->origins, error);
}

bool frl_graph_fail_with(frl_graph *graph, frl_error *error)
{
    if (graph)
        keep_error(graph->builder, wrap_in_origin(graph->origins, error));
    else
        frl_error_free(error);
    return false;
}

bool frl_graph_fail(frl_graph *graph, frl_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(graph, frl_error_create_v(code, format, arguments));
    va_end(arguments);
    return false;
}

FRL_PRINTF(3, 0)
static void fail_layer(const frl_layer *layer, frl_code code, const char *format, va_list arguments)
{
    keep_error(layer->graph->builder,
               frl_layer_wrap_error(layer, frl_error_create_v(code, format, arguments)));
}

bool frl_layer_fail(const frl_layer *layer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail_layer(layer, FRL_ERROR_MODEL, format, arguments);
    va_end(arguments);
    return false;
}

bool frl_layer_unsupported(const frl_layer *layer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail_layer(layer, FRL_ERROR_UNSUPPORTED, format, arguments);
    va_end(arguments);
    return false;
}

bool frl_layer_over_limit(const frl_layer *layer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail_layer(layer, FRL_ERROR_LIMIT, format, arguments);
    va_end(arguments);
    return false;
}

static void *checked(frl_graph *graph, void *memory)
{
    if (!memory)
        keep_error(graph->builder, frl_out_of_memory());
    return memory;
}

void frl_graph_poll(frl_graph *graph)
{
    enum {
        CALLS_PER_POLL = 64
    };
    frl_builder *builder = graph->builder;
    if (++builder->polls % CALLS_PER_POLL == 0 && builder->cancellation && !builder->error)
        builder->error = frl_check_cancelled(builder->cancellation);
}

void *frl_graph_allocate(frl_graph *graph, size_t count, size_t size)
{
    if (!graph)
        return NULL;
    const bool had_failed = frl_graph_failed(graph);
    frl_graph_poll(graph);
    if (!had_failed && frl_graph_failed(graph))
        return NULL;
    return checked(graph, frl_arena_allocate(&graph->builder->arena, count, size));
}

void *frl_graph_copy_bytes(frl_graph *graph, const void *bytes, size_t size)
{
    return graph ? checked(graph, frl_arena_copy(&graph->builder->arena, bytes, size)) : NULL;
}

void *frl_graph_grow(frl_graph *graph, void *items, size_t count, size_t size)
{
    return checked(graph, frl_arena_grow(&graph->builder->arena, items, count, size));
}

const char *frl_graph_string(frl_graph *graph, const char *text)
{
    const char *copy = text && *text ? frl_graph_copy_bytes(graph, text, strlen(text)) : NULL;
    return copy ? copy : "";
}

frl_origins frl_origins_new(frl_graph *graph, frl_origin origin)
{
    struct {
        frl_origin origin;
        const frl_origin *item;
    } *list = frl_graph_allocate(graph, 1, sizeof *list);
    if (!list)
        return (frl_origins){0};
    list->origin = origin;
    list->item = &list->origin;
    return (frl_origins){1, &list->item};
}

void frl_graph_set_origin(frl_graph *graph, size_t index, const char *name,
                          const char *operator_name)
{
    if (frl_graph_failed(graph))
        return;
    graph->names_layers = true;
    graph->origins = frl_origins_new(graph, (frl_origin){index, frl_graph_string(graph, name),
                                                         frl_graph_string(graph, operator_name)});
}

void frl_graph_name_layers(frl_graph *graph, const char *name)
{
    if (!frl_graph_failed(graph))
        graph->layer_name = frl_graph_string(graph, name);
}

frl_tensor *frl_graph_adopt(frl_graph *graph, frl_tensor *tensor)
{
    if (!tensor || tensor->graph == graph)
        return tensor;
    if (tensor->is_constant)
        return frl_constant_clone(graph, tensor);
    frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "tensor '%s' belongs to another graph", tensor->name);
    return NULL;
}

static frl_port *add_port(frl_graph *graph, frl_port ***ports, size_t *count)
{
    frl_port *port = frl_graph_allocate(graph, 1, sizeof *port);
    frl_port **grown = frl_graph_grow(graph, *ports, *count, sizeof(void *));
    if (!port || !grown)
        return NULL;
    grown[(*count)++] = port;
    *ports = grown;
    return port;
}

frl_tensor *frl_graph_add_input(frl_graph *graph, const char *name, frl_type type, int rank,
                                const int64_t *dims)
{
    frl_tensor *tensor = frl_tensor_new(graph, FRL_TYPE_UNKNOWN);
    frl_tensor_set_name(tensor, name);
    frl_tensor_set_type(tensor, type);
    frl_tensor_set_shape(tensor, rank, dims);
    frl_port *port =
        frl_graph_failed(graph) ? NULL : add_port(graph, &graph->inputs, &graph->input_count);
    if (!port)
        return NULL;
    port->declared.name = tensor->name;
    port->tensor = tensor;
    return tensor;
}

void frl_graph_add_output(frl_graph *graph, const char *name, frl_tensor *tensor)
{
    if (frl_graph_failed(graph))
        return;
    if (!tensor) {
        frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "output '%s' has no tensor", name ? name : "");
        return;
    }
    tensor = frl_graph_adopt(graph, tensor);
    frl_port *port = tensor ? add_port(graph, &graph->outputs, &graph->output_count) : NULL;
    if (!port)
        return;
    port->declared = (frl_tensor){.graph = graph, .rank = FRL_OPEN};
    port->declared.name = frl_graph_string(graph, name);
    frl_tensor_encode_like(&port->declared, tensor);
    frl_tensor_set_shape(&port->declared, tensor->rank, tensor->dims);
    frl_use_set(&port->use, tensor);
}

void frl_graph_declare_output(frl_graph *graph, int rank, const int64_t *dims)
{
    if (!frl_graph_failed(graph) && graph->output_count)
        frl_tensor_set_shape(&graph->outputs[graph->output_count - 1]->declared, rank, dims);
}

frl_state *frl_state_new(frl_graph *graph, frl_state_kind kind, const char *name,
                         frl_tensor *initial)
{
    if (frl_graph_failed(graph))
        return NULL;
    if (!initial || !initial->is_constant || graph->nesting) {
        frl_graph_fail(graph, FRL_ERROR_ARGUMENT,
                       "state '%s' must start as a constant, and not in a body", name ? name : "");
        return NULL;
    }
    frl_state *state = frl_graph_allocate(graph, 1, sizeof *state);
    frl_state **states = frl_graph_grow(graph, graph->states, graph->state_count, sizeof(void *));
    frl_tensor *tensor = frl_tensor_new(graph, initial->type);
    frl_tensor_set_name(tensor, name);
    frl_tensor_encode_like(tensor, initial);
    if (kind != FRL_STATE_UNSET_VARIABLE && kind != FRL_STATE_REQUIRED_VARIABLE)
        frl_tensor_set_shape(tensor, initial->rank, initial->dims);
    if (frl_graph_failed(graph))
        return NULL;
    *state = (frl_state){tensor, initial, .kind = kind};
    frl_use_set(&state->next, tensor);
    states[graph->state_count++] = state;
    graph->states = states;
    return state;
}

frl_tensor *frl_graph_add_state(frl_graph *graph, const char *name, frl_tensor *initial)
{
    const frl_state *state = frl_state_new(graph, FRL_STATE_PRIVATE, name, initial);
    return state ? state->tensor : NULL;
}

uint64_t frl_unseeded_noise_start(size_t index)
{
    return frl_hash_word(0, index);
}

void frl_graph_update_state(frl_graph *graph, frl_tensor *state, frl_tensor *next)
{
    if (frl_graph_failed(graph))
        return;
    for (size_t i = 0; next && i < graph->state_count; i++) {
        if (graph->states[i]->tensor != state)
            continue;
        if (next->type == state->type)
            frl_use_set(&graph->states[i]->next, frl_graph_adopt(graph, next));
        else
            frl_graph_fail(graph, FRL_ERROR_MODEL, "state '%s' is %s but its next value is %s",
                           state->name, frl_type_name(state->type), frl_type_name(next->type));
        return;
    }
    frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "an update needs a state of this graph and a value");
}

size_t frl_graph_input_count(const frl_graph *graph)
{
    return graph->input_count;
}

size_t frl_graph_output_count(const frl_graph *graph)
{
    return graph->output_count;
}

size_t frl_graph_state_count(const frl_graph *graph)
{
    return graph->state_count;
}

const frl_tensor *frl_graph_state(const frl_graph *graph, size_t index, const frl_tensor **initial,
                                  const frl_tensor **next)
{
    if (index >= graph->state_count)
        return NULL;
    *initial = graph->states[index]->initial;
    *next = graph->states[index]->next.tensor;
    return graph->states[index]->tensor;
}

const frl_tensor *frl_graph_input(const frl_graph *graph, size_t index)
{
    return index < graph->input_count ? graph->inputs[index]->tensor : NULL;
}

const frl_tensor *frl_graph_output(const frl_graph *graph, size_t index)
{
    return index < graph->output_count ? &graph->outputs[index]->declared : NULL;
}

const frl_tensor *frl_graph_result(const frl_graph *graph, size_t index)
{
    return index < graph->output_count ? graph->outputs[index]->use.tensor : NULL;
}

const frl_layer *frl_graph_first_layer(const frl_graph *graph)
{
    return graph->first;
}

void frl_port_add_metadata(frl_port *port, frl_tensor *constant)
{
    frl_tensor **items =
        frl_constant_values(constant)
            ? frl_graph_grow(constant->graph, port->metadata, port->metadata_count, sizeof(void *))
            : NULL;
    if (!items)
        return;
    items[port->metadata_count++] = constant;
    port->metadata = items;
}

static void describe_last(frl_graph *graph, bool is_output, const char *key, frl_tensor *constant)
{
    if (frl_graph_failed(graph))
        return;
    const size_t count = is_output ? graph->output_count : graph->input_count;
    if (!count || !key || !constant || !constant->is_constant) {
        frl_graph_fail(graph, FRL_ERROR_ARGUMENT, "metadata needs a port, a key and a constant");
        return;
    }
    frl_tensor *named = frl_constant_clone(graph, constant);
    frl_tensor_set_name(named, key);
    if (named)
        frl_port_add_metadata((is_output ? graph->outputs : graph->inputs)[count - 1], named);
}

void frl_graph_describe_input(frl_graph *graph, const char *key, frl_tensor *constant)
{
    describe_last(graph, false, key, constant);
}

void frl_graph_describe_output(frl_graph *graph, const char *key, frl_tensor *constant)
{
    describe_last(graph, true, key, constant);
}

static const frl_tensor *find_metadata(const frl_port *port, const char *key)
{
    for (size_t i = 0; i < port->metadata_count; i++) {
        if (!strcmp(port->metadata[i]->name, key))
            return port->metadata[i];
    }
    return NULL;
}

const frl_tensor *frl_graph_input_metadata(const frl_graph *graph, size_t index, const char *key)
{
    return index < graph->input_count ? find_metadata(graph->inputs[index], key) : NULL;
}

const frl_tensor *frl_graph_output_metadata(const frl_graph *graph, size_t index, const char *key)
{
    return index < graph->output_count ? find_metadata(graph->outputs[index], key) : NULL;
}
