#include "formats/onnx/scope.h"

#include "base/limits.h"
#include "formats/algebra.h"
#include "formats/onnx/containers/containers.h"
#include "formats/onnx/narrow.h"
#include "graph/constant.h"

/* With a function's nodes counted at each call, a short file can ask for any number. */
#define MOST_NODES (FRL_MAX_LAYERS / 4)

/* A node on its way to being lowered. */
typedef struct onnx_pending {
    frl_proto message;
    frl_proto unchecked; /* the inputs that may not have been lowered yet */
    bool started;
    struct onnx_pending *waiting;
} onnx_pending;

static void *checked(onnx_scope *scope, void *memory)
{
    if (!memory)
        frl_graph_fail_with(scope->graph, frl_out_of_memory());
    return memory;
}

void *frl_onnx_allocate(onnx_scope *scope, size_t count, size_t size)
{
    return checked(scope, frl_arena_allocate(&scope->reader->scratch, count, size));
}

const char *frl_onnx_string(onnx_scope *scope, frl_proto text)
{
    if (!text.size)
        return "";
    const char *copy =
        checked(scope, frl_arena_copy(&scope->reader->scratch, text.bytes, text.size));
    return copy ? copy : "";
}

bool frl_onnx_remember(onnx_scope *scope, frl_name_map *map, frl_proto name, void *item)
{
    return item && (frl_name_map_put(map, (const char *)name.bytes, name.size, item) ||
                    frl_graph_fail_with(scope->graph, frl_out_of_memory()));
}

void *frl_onnx_recall(const frl_name_map *map, frl_proto name)
{
    return frl_name_map_get(map, (const char *)name.bytes, name.size);
}

onnx_note frl_onnx_note(const onnx_scope *scope, const frl_tensor *tensor)
{
    const frl_name_map *notes = &scope->reader->notes;
    const onnx_note *note =
        notes->count ? frl_name_map_get(notes, (const char *)&tensor, sizeof(void *)) : NULL;
    return note ? *note : (onnx_note){0};
}

onnx_note *frl_onnx_add_note(onnx_scope *scope, const frl_tensor *tensor)
{
    onnx_note *note = tensor ? frl_onnx_allocate(scope, 1, sizeof *note) : NULL;
    if (!note)
        return NULL;
    note->tensor = tensor;
    const frl_proto key = {(const uint8_t *)&note->tensor, sizeof(void *)};
    return frl_onnx_remember(scope, &scope->reader->notes, key, note) ? note : NULL;
}

bool frl_onnx_nest(onnx_scope *outer, frl_graph *graph, onnx_scope *scope)
{
    *scope = (onnx_scope){
        .reader = outer->reader,
        .graph = graph,
        .depth = outer->depth + 1,
        .values.arena = &outer->reader->scratch,
        .opsets = outer->opsets,
        .call = outer->call,
        .function = outer->function,
    };
    if (scope->depth > FRL_MAX_NESTING)
        return frl_graph_fail(outer->graph, FRL_ERROR_LIMIT,
                              "bodies and functions are nested more than %d deep", FRL_MAX_NESTING);
    return !frl_graph_failed(graph);
}

onnx_value *frl_onnx_declare(onnx_scope *scope, frl_proto name)
{
    onnx_value *value = frl_onnx_recall(&scope->values, name);
    if (value)
        return value;
    value = frl_onnx_allocate(scope, 1, sizeof *value);
    if (!frl_onnx_remember(scope, &scope->values, name, value))
        return NULL;
    value->name = frl_onnx_string(scope, name);
    return value;
}

static void assign(onnx_value *value, frl_tensor *tensor)
{
    value->tensor = tensor;
    if (tensor && !*frl_tensor_name(tensor))
        frl_tensor_set_name(tensor, value->name);
}

void frl_onnx_define(onnx_scope *scope, frl_proto name, frl_tensor *tensor)
{
    onnx_value *value = frl_onnx_declare(scope, name);
    if (value && value->tensor)
        frl_graph_fail(scope->graph, FRL_ERROR_MODEL, "'%s' is defined twice", value->name);
    else if (value)
        assign(value, tensor);
}

frl_tensor *frl_onnx_capture(onnx_scope *body, frl_tensor *tensor)
{
    if (frl_graph_failed(body->graph) || !tensor)
        return NULL;
    if (tensor->is_constant)
        return frl_constant_clone(body->graph, tensor);

    onnx_captures *captures = body->captures;
    frl_tensor **arguments =
        checked(body, frl_arena_grow(&body->reader->scratch, (void *)captures->arguments,
                                     captures->count, sizeof(frl_tensor *)));
    if (!arguments)
        return NULL;
    captures->arguments = arguments;
    arguments[captures->count++] = frl_make_unscaled(tensor);

    frl_tensor *inner = NULL;
    for (size_t i = 0; i < FRL_COUNT_OF(captures->bodies) && captures->bodies[i]; i++) {
        frl_tensor *input = frl_graph_add_input(captures->bodies[i], frl_tensor_name(tensor),
                                                tensor->type, FRL_OPEN, NULL);
        if (captures->bodies[i] == body->graph)
            inner = input;
    }
    return inner;
}

static const onnx_value *find_outside(onnx_scope *scope, frl_proto name)
{
    const onnx_value *outer = frl_onnx_find(scope->outer, name);
    if (!outer || outer->is_omitted)
        return outer;
    onnx_value *value = frl_onnx_declare(scope, name);
    if (!value)
        return NULL;
    value->narrow = outer->narrow ? outer->narrow : frl_onnx_note(scope, outer->tensor).narrow;
    value->fields = outer->fields;
    value->tensor = frl_onnx_quantise_in_body(scope, outer->tensor);
    if (!value->tensor)
        value->tensor = frl_onnx_capture_container(scope, outer->tensor);
    return value->tensor ? value : NULL;
}

const onnx_value *frl_onnx_find(onnx_scope *scope, frl_proto name)
{
    onnx_value *value = frl_onnx_recall(&scope->values, name);
    if (value && (value->tensor || value->is_omitted))
        return value;
    if (value && value->initialiser.bytes) {
        assign(value, value->is_sparse
                          ? frl_onnx_decode_sparse(scope, value->initialiser)
                          : frl_onnx_decode(scope, value->initialiser, &value->fields));
        return value->tensor ? value : NULL;
    }
    if (value && value->producer)
        frl_graph_fail(scope->graph, FRL_ERROR_MODEL, "'%s' is needed before it can be computed",
                       value->name);
    else if (scope->outer)
        return find_outside(scope, name);
    else
        frl_graph_fail(scope->graph, FRL_ERROR_MODEL, "nothing in the model defines '%s'",
                       frl_onnx_string(scope, name));
    return NULL;
}

/* A packed matrix is unpacked by a layer, which a lowering can see through and leave unused. */
frl_tensor *frl_onnx_operand(onnx_scope *scope, const onnx_value *value)
{
    frl_fields fields = value->fields;
    fields.bytes = value->tensor;
    return frl_onnx_note_narrow(scope, fields.bits ? frl_make_unpacked(&fields) : value->tensor,
                                value->narrow);
}

frl_tensor *frl_onnx_find_output(onnx_scope *scope, frl_proto info)
{
    const onnx_value *value = frl_onnx_find(scope, frl_proto_get(info, ONNX_INFO_NAME));
    if (value && value->is_omitted)
        frl_graph_fail(scope->graph, FRL_ERROR_UNSUPPORTED,
                       "the output '%s' is an omitted parameter", value->name);
    return value ? frl_onnx_operand(scope, value) : NULL;
}

void frl_onnx_add_output(onnx_scope *scope, frl_proto info, frl_tensor *tensor)
{
    const char *name = frl_onnx_string(scope, frl_proto_get(info, ONNX_INFO_NAME));
    frl_graph_add_output(scope->graph, name, tensor);
    onnx_declared declared = frl_onnx_declared(frl_proto_get(info, ONNX_INFO_TYPE));
    if (declared.rank != FRL_OPEN && declared.rank <= FRL_MAX_RANK)
        frl_graph_declare_output(scope->graph, declared.rank, declared.dims);
}

static void declare_initialisers(onnx_scope *scope, frl_proto graph, bool sparse)
{
    uint32_t field = sparse ? ONNX_GRAPH_SPARSE_INITIALISER : ONNX_GRAPH_INITIALISER;
    for (frl_proto item; frl_proto_next(&graph, field, &item);) {
        frl_proto tensor = sparse ? frl_proto_get(item, ONNX_SPARSE_VALUES) : item;
        onnx_value *value = frl_onnx_declare(scope, frl_proto_get(tensor, ONNX_TENSOR_NAME));
        if (!value)
            return;
        value->initialiser = item;
        value->is_sparse = sparse;
        value->narrow = frl_onnx_narrow_of(tensor);
    }
}

static void declare_types(onnx_scope *scope, frl_proto graph, uint32_t field)
{
    for (frl_proto info; frl_proto_next(&graph, field, &info);) {
        onnx_value *value = frl_onnx_declare(scope, frl_proto_get(info, ONNX_INFO_NAME));
        if (value)
            value->type = frl_proto_get(info, ONNX_INFO_TYPE);
    }
}

void frl_onnx_declare_graph(onnx_scope *scope, frl_proto graph)
{
    declare_initialisers(scope, graph, false);
    declare_initialisers(scope, graph, true);
    declare_types(scope, graph, ONNX_GRAPH_VALUE_INFO);
    declare_types(scope, graph, ONNX_GRAPH_OUTPUT);
}

static void declare_outputs(onnx_scope *scope, onnx_pending *node)
{
    for (frl_proto rest = node->message, name; frl_proto_next(&rest, ONNX_NODE_OUTPUT, &name);) {
        onnx_value *value = name.size ? frl_onnx_declare(scope, name) : NULL;
        if (value)
            value->producer = node;
    }
}

/* A node that has to be lowered before this one, or NULL. */
static onnx_pending *next_prerequisite(const onnx_scope *scope, onnx_pending *node)
{
    for (frl_proto name; frl_proto_next(&node->unchecked, ONNX_NODE_INPUT, &name);) {
        const onnx_value *value = frl_onnx_recall(&scope->values, name);
        if (value && value->producer && !value->producer->started)
            return value->producer;
    }
    return NULL;
}

/* The format asks for sorted nodes, but tools that edit models do not all keep them so. */
void frl_onnx_lower_nodes(onnx_scope *scope, frl_proto message, uint32_t field)
{
    size_t count = frl_proto_count(message, field);
    scope->reader->node_count += count;
    if (scope->reader->node_count > MOST_NODES) {
        frl_graph_fail(scope->graph, FRL_ERROR_LIMIT, "the model has more than %d nodes",
                       MOST_NODES);
        return;
    }
    onnx_pending *nodes = frl_onnx_allocate(scope, count, sizeof *nodes);
    if (!nodes)
        return;
    for (size_t i = 0; i < count && frl_proto_next(&message, field, &nodes[i].message); i++) {
        nodes[i].unchecked = nodes[i].message;
        declare_outputs(scope, &nodes[i]);
    }

    for (size_t i = 0; i < count; i++) {
        onnx_pending *node = nodes[i].started ? NULL : &nodes[i];
        while (node && !frl_graph_failed(scope->graph) && !scope->reader->fault.at) {
            node->started = true;
            onnx_pending *first = next_prerequisite(scope, node);
            if (first)
                first->waiting = node;
            else
                frl_onnx_lower_node(scope, node->message, (size_t)(node - nodes));
            node = first ? first : node->waiting;
        }
    }
}
