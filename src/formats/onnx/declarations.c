/* What the file says of itself and of its ports, for metadata.h. */
#include "graph/declarations.h"
#include "formats/onnx/scope.h"

static const char *text_of(frl_graph *graph, frl_proto message, uint32_t field)
{
    frl_proto text = frl_proto_get(message, field);
    const char *copy = text.size ? frl_graph_copy_bytes(graph, text.bytes, text.size) : NULL;
    return copy ? copy : "";
}

static frl_metadata read_metadata(frl_graph *graph, frl_proto model)
{
    size_t count = frl_proto_count(model, ONNX_MODEL_METADATA);
    const char **keys = frl_graph_allocate(graph, count, sizeof *keys);
    const char **values = frl_graph_allocate(graph, count, sizeof *values);
    frl_proto rest = model;
    frl_proto entry;
    for (size_t i = 0; keys && values && frl_proto_next(&rest, ONNX_MODEL_METADATA, &entry); i++) {
        keys[i] = text_of(graph, entry, ONNX_ENTRY_KEY);
        values[i] = text_of(graph, entry, ONNX_ENTRY_VALUE);
    }
    int64_t version = frl_proto_int(model, ONNX_MODEL_VERSION, 0);
    return (frl_metadata){
        .size = sizeof(frl_metadata),
        .producer = text_of(graph, model, ONNX_MODEL_PRODUCER),
        .producer_version = text_of(graph, model, ONNX_MODEL_PRODUCER_VERSION),
        .domain = text_of(graph, model, ONNX_MODEL_DOMAIN),
        .description = text_of(graph, model, ONNX_MODEL_DESCRIPTION),
        .has_version = version == frl_proto_int(model, ONNX_MODEL_VERSION, 1),
        .version = version,
        .entry_count = count,
        .keys = keys,
        .values = values,
    };
}

static frl_declared_tensor read_port(frl_graph *graph, frl_proto info)
{
    frl_proto type = frl_proto_get(info, ONNX_INFO_TYPE);
    onnx_declared declared = frl_onnx_declared(type);
    int rank = declared.rank <= FRL_MAX_RANK ? declared.rank : FRL_OPEN;
    size_t count = (size_t)FRL_MAX(rank, 0);
    const char **names = frl_graph_allocate(graph, count, sizeof *names);
    frl_proto shape = frl_proto_get(frl_proto_get(type, ONNX_TYPE_TENSOR), ONNX_TENSOR_TYPE_SHAPE);
    frl_proto dim;
    for (size_t i = 0; names && i < count && frl_proto_next(&shape, ONNX_SHAPE_DIMENSION, &dim);
         i++)
        names[i] = text_of(graph, dim, ONNX_DIMENSION_NAME);
    return (frl_declared_tensor){
        .size = sizeof(frl_declared_tensor),
        .name = text_of(graph, info, ONNX_INFO_NAME),
        .type_code = (int)declared.element,
        .rank = rank,
        .dims = frl_graph_copy_bytes(graph, declared.dims, count * sizeof(int64_t)),
        .dim_names = names,
    };
}

static bool is_initialiser(const onnx_scope *scope, frl_proto info)
{
    const onnx_value *value = frl_onnx_recall(&scope->values, frl_proto_get(info, ONNX_INFO_NAME));
    return value && value->initialiser.bytes;
}

static frl_graph_declaration read_graph(onnx_scope *scope, frl_proto message, bool has_defaults)
{
    frl_graph *graph = scope->graph;
    size_t most =
        frl_proto_count(message, ONNX_GRAPH_INPUT) + frl_proto_count(message, ONNX_GRAPH_OUTPUT);
    frl_declared_tensor *tensors = frl_graph_allocate(graph, most, sizeof *tensors);
    size_t *indices = frl_graph_allocate(graph, most, sizeof *indices);
    if (!tensors || !indices)
        return (frl_graph_declaration){0};
    size_t count = 0;
    for (frl_proto rest = message, info; frl_proto_next(&rest, ONNX_GRAPH_INPUT, &info);) {
        if (!is_initialiser(scope, info))
            tensors[count++] = read_port(graph, info);
    }
    size_t input_count = count;
    for (frl_proto rest = message, info; frl_proto_next(&rest, ONNX_GRAPH_OUTPUT, &info);)
        tensors[count++] = read_port(graph, info);
    size_t port_count = count;
    for (frl_proto rest = message, info; frl_proto_next(&rest, ONNX_GRAPH_INPUT, &info);) {
        if (has_defaults && is_initialiser(scope, info))
            tensors[count++] = read_port(graph, info);
    }
    for (size_t i = 0; i < count; i++)
        indices[i] = i;
    frl_declared_graph declared = {
        .size = sizeof declared,
        .name = text_of(graph, message, ONNX_GRAPH_NAME),
        .description = text_of(graph, message, ONNX_GRAPH_DESCRIPTION),
        .tensor_count = count,
        .input_count = input_count,
        .inputs = indices,
        .output_count = port_count - input_count,
        .outputs = indices + input_count,
        .default_count = count - port_count,
        .defaults = indices + port_count,
    };
    return (frl_graph_declaration){declared, tensors};
}

void frl_onnx_keep_declarations(onnx_scope *scope, frl_proto model, frl_proto graph)
{
    /* Damage to what only describes the model is no reason to refuse it. */
    frl_proto_fault ignored = {0};
    model.fault = graph.fault = &ignored;
    frl_declarations *all = frl_graph_allocate(scope->graph, 1, sizeof *all);
    frl_graph_declaration *main = frl_graph_allocate(scope->graph, 1, sizeof *main);
    if (!all || !main)
        return;
    /* Before version 4, a file had to list every weight as an input. */
    *main = read_graph(scope, graph, frl_proto_int(model, ONNX_MODEL_IR_VERSION, 0) >= 4);
    *all = (frl_declarations){read_metadata(scope->graph, model), 1, main};
    scope->reader->model->declarations = all;
}
