/* Walks the signatures and their subgraphs, keeping track of each tensor's value. */
#include <inttypes.h>
#include <stdio.h>

#include "base/limits.h"
#include "formats/tflite/scope.h"

enum {
    USES_OF_EACH_SUBGRAPH = 256 /* on average, at most */
};

frl_tensor *frl_lite_refuse(frl_lite_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(call->graph, frl_error_create_v(FRL_ERROR_UNSUPPORTED, format, arguments));
    va_end(arguments);
    return NULL;
}

frl_tensor *frl_lite_fail(frl_lite_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(call->graph, frl_error_create_v(FRL_ERROR_MODEL, format, arguments));
    va_end(arguments);
    return NULL;
}

const frl_lite_tensor *frl_lite_input(const frl_lite_call *call, size_t index)
{
    return &call->scope->subgraph->tensors[call->record->inputs.values[index]];
}

const frl_lite_tensor *frl_lite_output(const frl_lite_call *call, size_t index)
{
    return &call->scope->subgraph->tensors[call->record->outputs.values[index]];
}

const frl_lite_tensor *frl_lite_intermediate(const frl_lite_call *call, size_t index)
{
    return &call->scope->subgraph->tensors[call->record->intermediates.values[index]];
}

void *frl_lite_scratch(frl_lite_context *context, size_t count, size_t size)
{
    uint64_t *budget = &context->shared->budget;
    if (!frl_checked_sub(*budget, count, budget)) {
        *budget = 0;
        frl_graph_fail(context->root, FRL_ERROR_LIMIT, "its subgraphs call one another too often");
        return NULL;
    }
    void *memory = frl_arena_allocate(&context->scratch, count, size);
    if (!memory)
        frl_graph_fail_with(context->root, frl_out_of_memory());
    return memory;
}

const frl_lite_subgraph *frl_lite_subgraph_at(frl_lite_context *context, int64_t index)
{
    size_t count = context->records->subgraph_count;
    if (context->depth >= FRL_MAX_NESTING)
        frl_graph_fail(context->root, FRL_ERROR_LIMIT, "subgraphs are nested more than %d deep",
                       FRL_MAX_NESTING);
    else if (index < 0 || index >= (int64_t)count)
        frl_graph_fail(context->root, FRL_ERROR_MODEL,
                       "subgraph %" PRId64 " is called, but there are only %zu", index, count);
    return frl_graph_failed(context->root) ? NULL : &context->records->subgraphs[index];
}

static frl_lite_value value_of(frl_lite_scope *scope, int64_t index)
{
    const frl_lite_tensor *tensor = &scope->subgraph->tensors[index];
    frl_lite_value *value = &scope->values[index];
    if (tensor->is_variable) {
        frl_lite_variable *variable = frl_lite_tensor_variable(scope->context, tensor);
        return (frl_lite_value){variable ? variable->value : NULL};
    }
    if (value->tensor || value->variable)
        return *value;
    if (tensor->data || tensor->sparsity || tensor->foreign || !frl_tensor_count(&tensor->declared))
        value->tensor = frl_lite_constant(scope->context, scope->graph, tensor);
    else
        frl_graph_fail(scope->graph, FRL_ERROR_MODEL,
                       "tensor %" PRId64 " '%s' is read, but nothing has written it", index,
                       tensor->declared.name);
    return *value;
}

static void store_value(frl_lite_scope *scope, int64_t index, frl_tensor *value)
{
    const frl_lite_tensor *tensor = &scope->subgraph->tensors[index];
    frl_lite_variable *variable =
        tensor->is_variable ? frl_lite_tensor_variable(scope->context, tensor) : NULL;
    if (variable)
        variable->value = value;
    scope->values[index].tensor = value;
    if (value && value->producer && !*frl_tensor_name(value))
        frl_tensor_set_name(value, tensor->declared.name);
}

/* Old converters gave RESHAPE a second operand that nothing writes, in place of none. */
static bool is_omitted(const frl_lite_scope *scope, const frl_lite_operator *record, size_t input)
{
    int64_t index = record->inputs.values[input];
    if (index < 0 || record->code != FRL_LITE_RESHAPE || input != 1)
        return index < 0;
    const frl_lite_tensor *shape = &scope->subgraph->tensors[index];
    return shape->declared.rank != 1 && !shape->data && !scope->values[index].tensor;
}

static void lower_operator(frl_lite_scope *scope, size_t index)
{
    const frl_lite_operator *record = &scope->subgraph->operators[index];
    frl_lite_call call = {
        .graph = scope->graph,
        .scope = scope,
        .row = frl_lite_row_of(record),
        .record = record,
        .options = &record->options,
        .input_count = record->inputs.count,
        .output_count = record->outputs.count,
    };
    char numbered[32];
    (void)snprintf(numbered, sizeof numbered, "BUILTIN_%" PRId64, record->code);
    const char *name = record->code == FRL_LITE_CUSTOM ? record->custom_name : numbered;
    if (call.row)
        name = call.row->name;
    call.like = call.output_count ? &frl_lite_output(&call, 0)->declared : NULL;
    const size_t *numbers = scope->subgraph->operator_numbers;
    frl_graph_set_origin(call.graph, numbers ? numbers[index] : index,
                         call.like ? call.like->name : "", name);

    size_t most = call.row && call.row->most_inputs != FRL_LITE_MANY ? call.row->most_inputs : 0;
    call.in = frl_lite_scratch(scope->context, FRL_MAX(call.input_count, most), sizeof(void *));
    call.results = frl_lite_scratch(scope->context, call.output_count + 1, sizeof(void *));
    if (!call.in || !call.results)
        return;
    for (size_t i = 0; i < call.input_count; i++) {
        if (is_omitted(scope, record, i))
            continue;
        call.in[i] = frl_lite_compressed_input(&call, i);
        if (!call.in[i])
            call.in[i] = value_of(scope, record->inputs.values[i]).tensor;
    }
    if (!frl_graph_failed(call.graph))
        frl_lite_dispatch(&call, name);
    for (size_t i = 0; i < call.output_count; i++)
        store_value(scope, record->outputs.values[i], call.results[i]);
}

frl_lite_values frl_lite_inline(frl_lite_context *context, frl_graph *graph, int64_t index,
                                frl_lite_values arguments)
{
    const frl_lite_values none = {0};
    const frl_lite_subgraph *subgraph = frl_lite_subgraph_at(context, index);
    if (!subgraph || !graph)
        return none;
    if (arguments.count != subgraph->inputs.count) {
        frl_graph_fail(graph, FRL_ERROR_MODEL, "subgraph %" PRId64 " takes %zu inputs, not %zu",
                       index, subgraph->inputs.count, arguments.count);
        return none;
    }
    frl_lite_scope scope = {context, graph, subgraph};
    frl_lite_values results = {subgraph->outputs.count};
    scope.values = frl_lite_scratch(context, subgraph->tensor_count, sizeof *scope.values);
    results.items = frl_lite_scratch(context, results.count, sizeof *results.items);
    if (!scope.values || !results.items)
        return none;
    for (size_t i = 0; i < arguments.count; i++)
        scope.values[subgraph->inputs.values[i]] = arguments.items[i];

    frl_origins callers = graph->origins;
    context->depth++;
    for (size_t i = 0; i < subgraph->operator_count && !frl_graph_failed(graph); i++)
        lower_operator(&scope, i);
    context->depth--;
    graph->origins = callers;

    for (size_t i = 0; i < results.count; i++)
        results.items[i] = value_of(&scope, subgraph->outputs.values[i]);
    return frl_graph_failed(graph) ? none : results;
}

static const char *port_name(const char **names, size_t index, const frl_lite_tensor *tensor)
{
    return names && names[index] ? names[index] : tensor->declared.name;
}

static void lower_signature(frl_lite_context *context)
{
    const frl_lite_signature *signature = context->signature;
    frl_graph *graph = context->root;
    const frl_lite_subgraph *subgraph = &context->records->subgraphs[signature->subgraph];
    frl_lite_values inputs = {subgraph->inputs.count};
    inputs.items = frl_lite_scratch(context, inputs.count, sizeof *inputs.items);
    if (!inputs.items)
        return;
    int64_t dims[FRL_MAX_RANK];
    for (size_t i = 0; i < inputs.count; i++) {
        const frl_lite_tensor *tensor = &subgraph->tensors[subgraph->inputs.values[i]];
        (void)frl_lite_open_shape(tensor, dims);
        frl_tensor *input = frl_graph_add_input(graph, port_name(signature->input_names, i, tensor),
                                                tensor->declared.type, tensor->declared.rank, dims);
        if (input)
            frl_tensor_encode_like(input, &tensor->declared);
        inputs.items[i].tensor = input;
    }

    (void)frl_lite_uses_variables(context, (int64_t)signature->subgraph);
    frl_lite_inherit_variables(context);
    frl_lite_values outputs = frl_lite_inline(context, graph, (int64_t)signature->subgraph, inputs);
    for (size_t i = 0; i < outputs.count; i++) {
        const frl_lite_tensor *tensor = &subgraph->tensors[subgraph->outputs.values[i]];
        const char *name = port_name(signature->output_names, i, tensor);
        if (!outputs.items[i].tensor)
            frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED, "the output '%s' is a resource", name);
        frl_graph_add_output(graph, name, outputs.items[i].tensor);
        frl_graph_declare_output(graph, frl_lite_open_shape(tensor, dims), dims);
    }
    frl_lite_keep_variables(context);
}

/* What lowering each subgraph once takes from the budget, roughly. */
static uint64_t size_of_model(const frl_lite_model *records)
{
    uint64_t size = records->subgraph_count;
    for (size_t i = 0; i < records->subgraph_count; i++) {
        const frl_lite_subgraph *subgraph = &records->subgraphs[i];
        size += subgraph->tensor_count + subgraph->inputs.count + subgraph->outputs.count;
        for (size_t j = 0; j < subgraph->operator_count; j++)
            size += subgraph->operators[j].inputs.count + subgraph->operators[j].outputs.count + 4;
    }
    return size;
}

static void lower_signatures(const frl_lite_model *records, frl_model *model,
                             frl_lite_shared *shared)
{
    model->signature_count = 0;
    for (size_t i = 0; i < records->signature_count && !model->builder.error; i++) {
        frl_lite_context context = {
            .records = records,
            .signature = &records->signatures[i],
            .root = frl_model_add_graph(model, records->signatures[i].name),
            .scratch = {.allocator = &model->allocator},
            .shared = shared,
            .initialiser = -1,
        };
        context.variables_by_key.arena = &context.scratch;
        if (context.root)
            context.surveyed = frl_lite_scratch(&context, records->subgraph_count, 1);
        if (context.surveyed)
            lower_signature(&context);
        frl_arena_free(&context.scratch);
    }
}

frl_error *frl_lite_lower(const frl_lite_model *records, frl_model *model)
{
    frl_lite_shared shared = {
        .budget = size_of_model(records) * USES_OF_EACH_SUBGRAPH,
        .unpacked.arena = &model->builder.arena,
        .handovers_by_name.arena = &model->builder.arena,
    };
    lower_signatures(records, model, &shared);
    /* Only lowering follows a resource to its variable, so handovers are found by doing it once. */
    shared.hands_over = frl_lite_has_handovers(&shared);
    if (shared.hands_over && !model->builder.error)
        lower_signatures(records, model, &shared);
    return frl_builder_take_error(&model->builder);
}
