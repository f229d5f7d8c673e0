/* Variable tensors and resource variables, which become the graph's states. */
#include <string.h>

#include "formats/tflite/lowerings.h"
#include "formats/tflite/scope.h"

enum {
    UNSURVEYED,
    WITHOUT_VARIABLES,
    WITH_VARIABLES
};

/* The key is two runs of bytes. */
static frl_lite_variable *find_or_add(frl_lite_context *context, const char *name, const void *head,
                                      size_t head_size)
{
    size_t size = head_size + strlen(name);
    char *key = frl_arena_allocate(&context->scratch, size + 1, 1);
    if (!key) {
        frl_graph_fail_with(context->root, frl_out_of_memory());
        return NULL;
    }
    memcpy(key, head, head_size);
    memcpy(key + head_size, name, size - head_size + 1);
    frl_lite_variable *variable = frl_name_map_get(&context->variables_by_key, key, size);
    if (variable)
        return variable;
    variable = frl_lite_scratch(context, 1, sizeof *variable);
    if (!variable || !frl_name_map_put(&context->variables_by_key, key, size, variable)) {
        frl_graph_fail_with(context->root, frl_out_of_memory());
        return NULL;
    }
    *variable = (frl_lite_variable){.name = name, .next = context->variables};
    context->variables = variable;
    return variable;
}

frl_lite_variable *frl_lite_tensor_variable(frl_lite_context *context,
                                            const frl_lite_tensor *tensor)
{
    uintptr_t address = (uintptr_t)tensor;
    return find_or_add(context, tensor->declared.name, &address, sizeof address);
}

static void start_state(frl_lite_context *context, frl_lite_variable *variable, frl_tensor *initial)
{
    variable->state = frl_graph_add_state(context->root, variable->name, initial);
    variable->value = variable->state;
}

static bool survey(frl_lite_context *context, const frl_lite_subgraph *subgraph)
{
    bool found = false;
    for (size_t i = 0; i < subgraph->tensor_count; i++) {
        const frl_lite_tensor *tensor = &subgraph->tensors[i];
        frl_lite_variable *variable =
            tensor->is_variable ? frl_lite_tensor_variable(context, tensor) : NULL;
        if (variable)
            start_state(context, variable, frl_lite_constant(context, context->root, tensor));
        found |= tensor->is_variable || tensor->is_resource;
    }
    context->depth++;
    for (size_t i = 0; i < subgraph->operator_count; i++) {
        const int64_t *called = subgraph->operators[i].options.subgraphs;
        for (size_t j = 0; j < 2 && called[j] >= 0; j++)
            found |= frl_lite_uses_variables(context, called[j]);
    }
    context->depth--;
    return found;
}

bool frl_lite_uses_variables(frl_lite_context *context, int64_t index)
{
    const frl_lite_subgraph *subgraph = frl_lite_subgraph_at(context, index);
    if (!subgraph)
        return false;
    if (context->surveyed[index] == UNSURVEYED) {
        context->surveyed[index] = WITHOUT_VARIABLES;
        if (survey(context, subgraph))
            context->surveyed[index] = WITH_VARIABLES;
    }
    return context->surveyed[index] == WITH_VARIABLES;
}

void frl_lite_keep_variables(frl_lite_context *context)
{
    for (frl_lite_variable *variable = context->variables; variable; variable = variable->next)
        if (variable->state)
            frl_graph_update_state(context->root, variable->state, variable->value);
}

void frl_lite_update(frl_lite_call *call, size_t index, frl_tensor *next)
{
    const frl_lite_tensor *tensor = frl_lite_input(call, index);
    if (!tensor->is_variable)
        frl_lite_fail(call, "its state '%s' is not a variable tensor", tensor->declared.name);
    if (frl_graph_failed(call->graph))
        return;
    frl_lite_variable *variable = frl_lite_tensor_variable(call->scope->context, tensor);
    if (variable)
        variable->value = frl_make_bitcast(next, &tensor->declared);
}

frl_tensor *frl_lite_var_handle(frl_lite_call *call)
{
    const char *container = call->options->container;
    call->scope->values[call->record->outputs.values[0]].variable =
        find_or_add(call->scope->context, call->options->name, container, strlen(container) + 1);
    return NULL;
}

static frl_lite_variable *variable_of(frl_lite_call *call)
{
    frl_lite_variable *variable = call->scope->values[call->record->inputs.values[0]].variable;
    if (!variable)
        frl_lite_refuse(call, "its resource does not come from VAR_HANDLE");
    return variable;
}

frl_tensor *frl_lite_read_variable(frl_lite_call *call)
{
    frl_lite_variable *variable = variable_of(call);
    if (variable && !variable->value)
        return frl_lite_refuse(call, "this signature reads the variable '%s' before it sets it",
                               variable->name);
    return variable ? variable->value : NULL;
}

static frl_tensor *has_run(frl_lite_context *context)
{
    frl_graph *graph = context->root;
    if (!context->has_run) {
        context->has_run =
            frl_graph_add_state(graph, "has_run", frl_make_scalar(graph, FRL_BOOL, 0));
        frl_graph_update_state(graph, context->has_run, frl_make_scalar(graph, FRL_BOOL, 1));
    }
    return context->has_run;
}

/* A first value that has to be computed is computed in every run, and chosen in the first. */
static void initialise(frl_lite_call *call, frl_lite_variable *variable)
{
    frl_lite_context *context = call->scope->context;
    frl_tensor *first = call->in[1];
    if (variable->value || call->graph != context->root) {
        frl_lite_refuse(call, "CALL_ONCE sets the variable '%s' twice, or under a condition",
                        variable->name);
    } else if (first->is_constant) {
        start_state(context, variable, first);
    } else {
        frl_lite_tensor blank = {.declared = frl_lite_input(call, 1)->declared};
        start_state(context, variable, frl_lite_constant(context, call->graph, &blank));
        variable->value = frl_make_select(has_run(context), variable->state, first);
    }
}

frl_tensor *frl_lite_assign_variable(frl_lite_call *call)
{
    frl_lite_variable *variable = variable_of(call);
    if (!call->in[1])
        return frl_lite_refuse(call, "the value is itself a resource");
    if (variable && call->scope->context->initialising)
        initialise(call, variable);
    else if (variable)
        variable->value = call->in[1];
    return NULL;
}

frl_tensor *frl_lite_call_once(frl_lite_call *call)
{
    frl_lite_context *context = call->scope->context;
    bool outer = context->initialising;
    context->initialising = true;
    (void)frl_lite_inline(context, call->graph, call->options->subgraphs[0], (frl_lite_values){0});
    context->initialising = outer;
    return NULL;
}
