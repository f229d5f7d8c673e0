/* The model's own message: its operator sets, its functions, and the ports of its graph. */
#include <inttypes.h>

#include "base/options.h"
#include "formats/formats.h"
#include "formats/lowerings.h"
#include "formats/onnx/narrow.h"

bool frl_is_onnx(const uint8_t *bytes, size_t size)
{
    /* There is no magic number, but writers put the fields in order, and the first is a small
     * version. What follows it is the model's own version, or a string or message. */
    if (size < 2 || bytes[0] != ONNX_MODEL_IR_VERSION << 3 || !bytes[1] || bytes[1] > 63)
        return false;
    if (size == 2 || bytes[2] == 5 << 3)
        return true;
    /* TensorFlow's SavedModel starts alike, but with a message where the producer's name is. */
    size_t text = 4;
    while (text < size && bytes[text - 1] & 0x80)
        text++;
    if (bytes[1] == 1 && bytes[2] == 0x12 && text < size && bytes[text] == '\n')
        return false;
    int field = bytes[2] >> 3;
    return (bytes[2] & 7) == FRL_WIRE_BYTES && field > ONNX_MODEL_IR_VERSION &&
           field <= ONNX_MODEL_METADATA;
}

static void read_opsets(onnx_scope *scope, frl_proto message, uint32_t field, frl_name_map *opsets)
{
    *opsets = (frl_name_map){.arena = &scope->reader->scratch};
    for (frl_proto opset; frl_proto_next(&message, field, &opset);) {
        frl_proto domain = frl_onnx_domain(opset, ONNX_OPSET_DOMAIN);
        int64_t *version = frl_onnx_allocate(scope, 1, sizeof *version);
        if (!frl_onnx_remember(scope, opsets, domain, version))
            return;
        *version = frl_proto_int(opset, ONNX_OPSET_VERSION, 0);
        if (!domain.size && *version > ONNX_NEWEST_OPSET)
            frl_graph_fail(scope->graph, FRL_ERROR_UNSUPPORTED,
                           "the model uses opset %" PRId64 ", but the newest that is known is %d",
                           *version, ONNX_NEWEST_OPSET);
    }
}

static void read_functions(onnx_scope *scope, frl_proto model)
{
    frl_name_map *functions = &scope->reader->functions;
    for (frl_proto message; frl_proto_next(&model, ONNX_MODEL_FUNCTION, &message);) {
        frl_proto name = frl_proto_get(message, ONNX_FUNCTION_NAME);
        onnx_function *function = frl_onnx_allocate(scope, 1, sizeof *function);
        if (!function)
            return;
        function->message = message;
        function->namesake = frl_onnx_recall(functions, name);
        read_opsets(scope, message, ONNX_FUNCTION_OPSET, &function->opsets);
        frl_onnx_remember(scope, functions, name, function);
    }
}

static frl_tensor *add_input(frl_graph *graph, const char *name, frl_proto type)
{
    onnx_declared declared = frl_onnx_declared(type);
    if (!type.size)
        frl_graph_fail(graph, FRL_ERROR_MODEL, "it has no type");
    else if (!declared.is_tensor)
        frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED,
                       "a sequence, map, optional or sparse tensor cannot be an input");
    else if (declared.rank > FRL_MAX_RANK)
        frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED, "it has more than %d axes", FRL_MAX_RANK);
    else if (frl_onnx_element_type(graph, declared.element))
        return frl_graph_add_input(graph, name, declared.type, declared.rank, declared.dims);
    frl_error *error = frl_builder_take_error(graph->builder);
    frl_graph_fail_with(graph, frl_error_wrap(error, "input '%s'", name));
    return NULL;
}

static bool is_listed_as_input(frl_proto graph, frl_proto name)
{
    for (frl_proto info; frl_proto_next(&graph, ONNX_GRAPH_INPUT, &info);) {
        frl_proto listed = frl_proto_get(info, ONNX_INFO_NAME);
        if (name.size && listed.size == name.size && !memcmp(listed.bytes, name.bytes, name.size))
            return true;
    }
    return false;
}

/* Forgets the stored values of the inputs that the option `feed` names. */
static void drop_defaults(onnx_scope *scope, frl_proto graph, const char *names)
{
    while (names && *names) {
        frl_proto name = {(const uint8_t *)names, strcspn(names, ","), graph.fault};
        onnx_value *value = frl_onnx_recall(&scope->values, name);
        if (value && is_listed_as_input(graph, name))
            *value = (onnx_value){.name = value->name, .type = value->type};
        else
            frl_graph_fail(scope->graph, FRL_ERROR_OPTION,
                           "option 'feed': '%.*s' is no initialiser that is listed as an input",
                           (int)name.size, names);
        names += name.size + (names[name.size] == ',');
    }
}

static void read_inputs(onnx_scope *scope, frl_proto graph)
{
    frl_proto info;
    while (!frl_graph_failed(scope->graph) && frl_proto_next(&graph, ONNX_GRAPH_INPUT, &info)) {
        frl_proto name = frl_proto_get(info, ONNX_INFO_NAME);
        const onnx_value *value = frl_onnx_declare(scope, name);
        /* Old files list their weights among the inputs. */
        if (value && !value->initialiser.bytes)
            frl_onnx_define(
                scope, name,
                add_input(scope->graph, value->name, frl_proto_get(info, ONNX_INFO_TYPE)));
    }
}

/* An output that no port can hold is refused as a node is, so that it is listed with those. */
static frl_tensor *as_port(onnx_scope *scope, frl_proto info, size_t index, frl_tensor *result)
{
    const onnx_note note = frl_onnx_note(scope, result);
    const int64_t declared = frl_onnx_declared(frl_proto_get(info, ONNX_INFO_TYPE)).element;
    const onnx_narrow *narrow = note.narrow ? note.narrow : frl_onnx_narrow(declared);
    if (!narrow && !note.container)
        return result;
    const char *name = frl_onnx_string(scope, frl_proto_get(info, ONNX_INFO_NAME));
    frl_graph_set_origin(scope->graph, index, name, "output");
    frl_error *refusal = frl_error_create(
        FRL_ERROR_UNSUPPORTED, "%s is implemented only within a model",
        narrow ? frl_onnx_element_name(narrow->element) : "a sequence or optional");
    result = frl_layer_end(frl_begin_custom(scope->graph, "output", 1, &result, refusal));
    frl_error_free(refusal);
    return result;
}

static void read_outputs(onnx_scope *scope, frl_proto graph)
{
    frl_proto info;
    for (size_t i = 0;
         !frl_graph_failed(scope->graph) && frl_proto_next(&graph, ONNX_GRAPH_OUTPUT, &info); i++) {
        scope->graph->origins = (frl_origins){0};
        frl_onnx_add_output(scope, info,
                            as_port(scope, info, i, frl_onnx_find_output(scope, info)));
    }
}

static void read_model(onnx_reader *reader, frl_proto model, frl_proto graph, const char *fed)
{
    frl_name_map opsets;
    onnx_scope scope = {
        .reader = reader,
        .graph = frl_model_add_graph(reader->model, ""),
        .values.arena = &reader->scratch,
        .opsets = &opsets,
    };
    if (!scope.graph)
        return;
    read_opsets(&scope, model, ONNX_MODEL_OPSET, &opsets);
    read_functions(&scope, model);
    frl_onnx_declare_graph(&scope, graph);
    drop_defaults(&scope, graph, fed);
    read_inputs(&scope, graph);
    frl_onnx_lower_nodes(&scope, graph, ONNX_GRAPH_NODE);
    read_outputs(&scope, graph);
    if (!frl_graph_failed(scope.graph))
        frl_onnx_keep_declarations(&scope, model, graph);
}

frl_error *frl_read_onnx(frl_model *model, const uint8_t *bytes, size_t size,
                         const frl_options *options)
{
    onnx_reader reader = {
        .model = model,
        .scratch.allocator = &model->allocator,
        .functions.arena = &reader.scratch,
        .files.arena = &reader.scratch,
        .notes.arena = &reader.scratch,
        .dynamic_notes.arena = &reader.scratch,
    };
    frl_proto message = {bytes, size, &reader.fault};
    frl_proto graph = frl_proto_get(message, ONNX_MODEL_GRAPH);
    if (reader.fault.overruns)
        return frl_error_create(FRL_ERROR_MODEL,
                                "the file is truncated: it ends at byte %zu, within a field", size);
    if (!reader.fault.at && !graph.bytes)
        return frl_error_create(FRL_ERROR_MODEL,
                                "there is no ONNX graph in it: it is truncated, or in a format "
                                "that starts alike, as Core ML does");
    if (!reader.fault.at && !frl_proto_count(message, ONNX_MODEL_OPSET))
        return frl_error_create(FRL_ERROR_MODEL,
                                "the file is truncated: it ends with no operator set");
    if (!reader.fault.at)
        read_model(&reader, message, graph, options ? frl_option(options, "feed") : NULL);
    frl_arena_free(&reader.scratch);
    if (!reader.fault.at)
        return NULL;

    /* Any other error may only be what came of this one. */
    frl_error_free(frl_builder_take_error(&model->builder));
    return frl_error_create(FRL_ERROR_MODEL, "the file is damaged: the field at byte %zu %s",
                            (size_t)(reader.fault.at - bytes),
                            reader.fault.overruns ? "runs past the end of its message"
                                                  : "is malformed");
}
