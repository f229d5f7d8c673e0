/* Variable tensors and resource variables, which become the graph's states. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "formats/tflite/lowerings.h"
#include "formats/tflite/scope.h"
#include "graph/edit.h"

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

static frl_lite_variable *resource_variable(frl_lite_context *context, const char *name)
{
    return find_or_add(context, name, "", 1);
}

static void start_state(frl_lite_context *context, frl_lite_variable *variable, frl_state_kind kind,
                        frl_tensor *initial)
{
    variable->state = frl_state_new(context->root, kind, variable->name, initial);
    variable->value = variable->state ? variable->state->tensor : NULL;
}

static frl_tensor *zeros_like(frl_lite_context *context, const frl_lite_tensor *tensor)
{
    return frl_lite_constant(context, context->root,
                             &(frl_lite_tensor){.declared = tensor->declared});
}

bool frl_lite_calls_use_variables(frl_lite_context *context, const frl_lite_options *options)
{
    bool found = false;
    for (size_t i = 0; i < 2 && options->subgraphs[i] >= 0; i++)
        found |= frl_lite_uses_variables(context, options->subgraphs[i]);
    for (size_t i = 0; i < options->branches.count; i++)
        found |= frl_lite_uses_variables(context, options->branches.values[i]);
    return found;
}

static bool survey(frl_lite_context *context, const frl_lite_subgraph *subgraph)
{
    bool found = false;
    for (size_t i = 0; i < subgraph->tensor_count; i++) {
        const frl_lite_tensor *tensor = &subgraph->tensors[i];
        frl_lite_variable *variable =
            tensor->is_variable ? frl_lite_tensor_variable(context, tensor) : NULL;
        if (variable)
            start_state(context, variable, FRL_STATE_PRIVATE,
                        frl_lite_constant(context, context->root, tensor));
        found |= tensor->is_variable || tensor->is_resource;
    }
    context->depth++;
    for (size_t i = 0; i < subgraph->operator_count; i++)
        found |= frl_lite_calls_use_variables(context, &subgraph->operators[i].options);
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

/* A signature has no need to hold a variable that only others use. */
static void drop_unused_variables(frl_graph *graph)
{
    size_t kept = 0;
    for (size_t i = 0; i < graph->state_count; i++) {
        frl_state *state = graph->states[i];
        if (frl_state_is_variable(state) && state->next.tensor == state->tensor &&
            state->tensor->use_count == 1)
            frl_use_set(&state->next, NULL);
        else
            graph->states[kept++] = state;
    }
    graph->state_count = kept;
}

void frl_lite_keep_variables(frl_lite_context *context)
{
    for (frl_lite_variable *variable = context->variables; variable; variable = variable->next)
        if (variable->state)
            frl_graph_update_state(context->root, variable->state->tensor, variable->value);
    if (!frl_graph_failed(context->root))
        drop_unused_variables(context->root);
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
    const size_t size = strlen(container) + strlen(call->options->name) + 2;
    char *name = frl_graph_allocate(call->graph, size, 1);
    if (!name)
        return NULL;
    (void)snprintf(name, size, "%s%s%s", container, *container ? ":" : "", call->options->name);
    call->scope->values[call->record->outputs.values[0]].variable =
        resource_variable(call->scope->context, name);
    return NULL;
}

static frl_lite_variable *variable_of(frl_lite_call *call)
{
    frl_lite_variable *variable = call->scope->values[call->record->inputs.values[0]].variable;
    if (!variable)
        frl_lite_refuse(call, "its resource does not come from VAR_HANDLE");
    return variable;
}

/* ---- Variables that one signature sets and another reads ---- */

static frl_lite_handover *handover_of(frl_lite_context *context, const frl_lite_variable *variable)
{
    frl_lite_shared *shared = context->shared;
    const size_t length = strlen(variable->name);
    frl_lite_handover *known = frl_name_map_get(&shared->handovers_by_name, variable->name, length);
    if (known)
        return known;
    frl_lite_handover *added = frl_graph_allocate(context->root, 1, sizeof *added);
    if (!added || !frl_name_map_put(&shared->handovers_by_name, variable->name, length, added)) {
        frl_graph_fail_with(context->root, frl_out_of_memory());
        return NULL;
    }
    *added = (frl_lite_handover){.name = variable->name, .next = shared->handovers};
    shared->handovers = added;
    return added;
}

static bool is_handed_over(const frl_lite_handover *handover)
{
    return handover->reader && handover->writers[0] &&
           (handover->writers[0] != handover->reader || handover->writers[1]);
}

bool frl_lite_has_handovers(const frl_lite_shared *shared)
{
    for (const frl_lite_handover *each = shared->handovers; each; each = each->next)
        if (is_handed_over(each))
            return true;
    return false;
}

/* The subgraph of a signature's CALL_ONCE, or -1. */
static int64_t initialiser_of(const frl_lite_model *records, const frl_lite_signature *signature)
{
    const frl_lite_subgraph *subgraph = &records->subgraphs[signature->subgraph];
    for (size_t i = 0; i < subgraph->operator_count; i++)
        if (subgraph->operators[i].code == FRL_LITE_CALL_ONCE)
            return subgraph->operators[i].options.subgraphs[0];
    return -1;
}

/* That of the first signature whose CALL_ONCE runs another subgraph than this, or -1. */
static int64_t other_initialiser(const frl_lite_context *context, int64_t subgraph)
{
    const frl_lite_model *records = context->records;
    for (size_t i = 0; i < records->signature_count; i++) {
        const int64_t other = initialiser_of(records, &records->signatures[i]);
        if (other >= 0 && other != subgraph)
            return other;
    }
    return -1;
}

static void call_once(frl_lite_context *context, frl_graph *graph, int64_t subgraph)
{
    const int64_t outer = context->initialiser;
    frl_tensor *outer_has_run = context->has_run;
    context->initialiser = subgraph;
    context->has_run = NULL;
    context->has_rival = other_initialiser(context, subgraph) >= 0;
    (void)frl_lite_inline(context, graph, subgraph, (frl_lite_values){0});
    context->initialiser = outer;
    context->has_run = outer_has_run;
}

void frl_lite_inherit_variables(frl_lite_context *context)
{
    const frl_lite_shared *shared = context->shared;
    if (initialiser_of(context->records, context->signature) < 0 &&
        context->surveyed[context->signature->subgraph] == WITH_VARIABLES) {
        const int64_t initialiser = other_initialiser(context, -1);
        if (initialiser >= 0)
            call_once(context, context->root, initialiser);
    }
    for (const frl_lite_handover *each = shared->handovers; each && shared->hands_over;
         each = each->next) {
        frl_lite_variable *variable =
            is_handed_over(each) ? resource_variable(context, each->name) : NULL;
        if (variable && !variable->state)
            start_state(context, variable, FRL_STATE_UNSET_VARIABLE,
                        zeros_like(context, each->read_as));
    }
}

frl_tensor *frl_lite_read_variable(frl_lite_call *call)
{
    frl_lite_context *context = call->scope->context;
    frl_lite_variable *variable = variable_of(call);
    if (!variable)
        return NULL;
    frl_state *state = variable->state;
    if (state && state->kind == FRL_STATE_UNSET_VARIABLE && !variable->is_assigned)
        state->kind = FRL_STATE_REQUIRED_VARIABLE;
    if (variable->value)
        return variable->value;
    frl_lite_handover *handover = handover_of(context, variable);
    if (handover && !handover->reader) {
        handover->reader = context->signature;
        handover->read_as = frl_lite_output(call, 0);
    }
    return frl_lite_refuse(call, "it reads the variable '%s' before anything sets it",
                           variable->name);
}

/* ---- Setting them ---- */

static frl_tensor *has_run(frl_lite_context *context)
{
    frl_graph *graph = context->root;
    if (context->has_run)
        return context->has_run;
    char name[48];
    (void)snprintf(name, sizeof name, "subgraph %" PRId64 " has run", context->initialiser);
    const frl_state *state =
        frl_state_new(graph, FRL_STATE_VARIABLE, name, frl_make_scalar(graph, FRL_BOOL, 0));
    context->has_run = state ? state->tensor : NULL;
    frl_graph_update_state(graph, context->has_run, frl_make_scalar(graph, FRL_BOOL, 1));
    return context->has_run;
}

/* A first value is the state's initial one, if it is constant and no other CALL_ONCE might give
 * another. Otherwise it is computed in every run, and chosen in the first. */
static void initialise(frl_lite_call *call, frl_lite_variable *variable)
{
    frl_lite_context *context = call->scope->context;
    frl_tensor *first = call->in[1];
    if (variable->is_assigned || call->graph != context->root) {
        frl_lite_refuse(call, "CALL_ONCE sets the variable '%s' twice, or under a condition",
                        variable->name);
    } else if (first->is_constant && !context->has_rival && !variable->state) {
        start_state(context, variable, FRL_STATE_VARIABLE, first);
    } else {
        if (!variable->state)
            start_state(context, variable, FRL_STATE_VARIABLE,
                        zeros_like(context, frl_lite_input(call, 1)));
        variable->value = frl_make_select(has_run(context), variable->value, first);
    }
}

frl_tensor *frl_lite_assign_variable(frl_lite_call *call)
{
    frl_lite_context *context = call->scope->context;
    frl_lite_variable *variable = variable_of(call);
    if (!call->in[1])
        return frl_lite_refuse(call, "the value is itself a resource");
    frl_lite_handover *handover = variable ? handover_of(context, variable) : NULL;
    if (!handover)
        return NULL;
    const frl_lite_signature **writer = &handover->writers[handover->writers[0] != NULL];
    if (!*writer && handover->writers[0] != context->signature)
        *writer = context->signature;
    if (context->initialiser >= 0)
        initialise(call, variable);
    else
        variable->value = call->in[1];
    variable->is_assigned = true;
    return NULL;
}

frl_tensor *frl_lite_call_once(frl_lite_call *call)
{
    call_once(call->scope->context, call->graph, call->options->subgraphs[0]);
    return NULL;
}
