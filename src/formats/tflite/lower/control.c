/* Operators that call subgraphs: IF, CASE, WHILE and composites.
 *
 * A body has no other way to the variables, so where it uses any, they travel through it as further
 * operands. Constants and resources are put straight into it. */
#include "formats/algebra.h"
#include "formats/tflite/lowerings.h"
#include "formats/tflite/scope.h"
#include "graph/constant.h"

/* The operands of an IF or LOOP layer. */
typedef struct crossing {
    frl_lite_context *context;
    frl_lite_values arguments;
    size_t variable_count;
    frl_lite_variable **variables;
    frl_tensor **outer_values; /* of the variables, before the layer */
    size_t input_count;
    frl_tensor **inputs; /* the first is kept for the condition */
} crossing;

static frl_lite_values arguments_of(frl_lite_call *call, size_t first)
{
    frl_lite_values arguments = {call->input_count - first};
    arguments.items =
        frl_lite_scratch(call->scope->context, arguments.count, sizeof(frl_lite_value));
    if (!arguments.items)
        return (frl_lite_values){0};
    for (size_t i = 0; i < arguments.count; i++) {
        arguments.items[i] = call->scope->values[call->record->inputs.values[first + i]];
        arguments.items[i].tensor = call->in[first + i];
    }
    return arguments;
}

static bool has_results(frl_lite_call *call, frl_lite_values results, size_t count)
{
    if (results.count != count)
        frl_lite_fail(call, "its subgraph has %zu outputs, not %zu", results.count, count);
    return !frl_graph_failed(call->graph);
}

static void set_result(frl_lite_call *call, size_t index, frl_lite_value value)
{
    call->results[index] = value.tensor;
    call->scope->values[call->record->outputs.values[index]].variable = value.variable;
}

static bool begin_crossing(frl_lite_call *call, size_t first_argument, crossing *way)
{
    frl_lite_context *context = call->scope->context;
    *way = (crossing){context, arguments_of(call, first_argument), .input_count = 1};
    bool needed = frl_lite_calls_use_variables(context, call->options);
    size_t most = 0;
    for (frl_lite_variable *variable = context->variables; variable; variable = variable->next)
        most += needed;
    way->variables = frl_lite_scratch(context, most, sizeof(void *));
    way->outer_values = frl_lite_scratch(context, most, sizeof(void *));
    way->inputs = frl_lite_scratch(context, 1 + most + way->arguments.count, sizeof(void *));
    if (frl_graph_failed(call->graph))
        return false;
    for (frl_lite_variable *variable = context->variables; variable; variable = variable->next) {
        if (!needed || !variable->value)
            continue;
        way->variables[way->variable_count] = variable;
        way->outer_values[way->variable_count++] = variable->value;
        way->inputs[way->input_count++] = variable->value;
    }
    return true;
}

static frl_tensor *add_parameter(frl_graph *body, const frl_tensor *argument)
{
    frl_tensor *input =
        frl_graph_add_input(body, frl_tensor_name(argument), argument->type, FRL_OPEN, NULL);
    if (input)
        frl_tensor_encode_like(input, argument);
    return input;
}

static void enter_variables(const crossing *way, frl_graph *body)
{
    for (size_t i = 0; i < way->variable_count; i++)
        way->variables[i]->value = add_parameter(body, way->outer_values[i]);
}

/* A variable that was first set within the body is forgotten. */
static void leave_variables(const crossing *way, frl_graph *body)
{
    for (size_t i = 0; i < way->variable_count; i++) {
        frl_graph_add_output(body, "", way->variables[i]->value);
        way->variables[i]->value = way->outer_values[i];
    }
    for (frl_lite_variable *variable = way->context->variables; variable; variable = variable->next)
        if (variable->value && variable->value->graph == body)
            variable->value = NULL;
}

static void take_variables(const crossing *way, frl_layer *layer)
{
    for (size_t i = 0; i < way->variable_count && !frl_graph_failed(way->context->root); i++)
        way->variables[i]->value = frl_layer_result(layer, i);
}

static bool needs_operand(frl_lite_value argument)
{
    return argument.tensor && !argument.tensor->is_constant;
}

/* What a body sees of an argument that it does not change. */
static frl_lite_value pass_in(frl_graph *body, frl_lite_value argument)
{
    if (needs_operand(argument))
        argument.tensor = add_parameter(body, argument.tensor);
    else if (argument.tensor)
        argument.tensor = frl_constant_clone(body, argument.tensor);
    return argument;
}

static void lower_choice(frl_lite_call *call, size_t first, size_t end);

static frl_lite_ints branches_of(const frl_lite_call *call)
{
    const frl_lite_options *options = call->options;
    return options->branches.count ? options->branches : (frl_lite_ints){2, options->subgraphs};
}

/* The results of a further choice within a body, whose arguments start with the index. */
static frl_lite_values choose_within(const frl_lite_call *outer, frl_graph *body,
                                     frl_lite_values arguments, size_t first, size_t end)
{
    frl_lite_context *context = outer->scope->context;
    frl_lite_call call = *outer;
    frl_lite_values results = {call.output_count};
    call.graph = body;
    call.in = frl_lite_scratch(context, arguments.count, sizeof(void *));
    call.results = frl_lite_scratch(context, results.count + 1, sizeof(void *));
    results.items = frl_lite_scratch(context, results.count, sizeof *results.items);
    if (frl_graph_failed(body))
        return (frl_lite_values){0};
    for (size_t i = 0; i < arguments.count; i++)
        call.in[i] = arguments.items[i].tensor;
    lower_choice(&call, first, end);
    for (size_t i = 0; i < results.count; i++)
        results.items[i].tensor = call.results[i];
    return results;
}

/* A body for the branches from `first` up to `end`. */
static frl_graph *lower_branch(frl_lite_call *call, const crossing *way, size_t first, size_t end)
{
    const size_t skipped = call->input_count - way->arguments.count;
    frl_lite_values inner = arguments_of(call, skipped);
    frl_graph *body = frl_graph_add_body(call->graph);
    if (!body)
        return NULL;
    enter_variables(way, body);
    for (size_t i = 0; i < inner.count; i++)
        inner.items[i] = pass_in(body, inner.items[i]);
    frl_lite_values past_index = {call->input_count - 1, inner.items + !skipped};
    frl_lite_values results =
        end - first > 1
            ? choose_within(call, body, inner, first, end)
            : frl_lite_inline(way->context, body, branches_of(call).values[first], past_index);
    leave_variables(way, body);
    if (!has_results(call, results, call->output_count))
        return NULL;
    for (size_t i = 0; i < results.count; i++) {
        if (!results.items[i].tensor)
            frl_lite_refuse(call, "a branch returns a resource");
        frl_graph_add_output(body, "", results.items[i].tensor);
    }
    return body;
}

/* One IF between the two halves of those branches. An index that is out of range takes the last. */
static void lower_choice(frl_lite_call *call, size_t first, size_t end)
{
    crossing way;
    const size_t middle = (first + end) / 2;
    if (!begin_crossing(call, end - first > 2 ? 0 : 1, &way))
        return;
    way.inputs[0] = as_scalar(call->in[0]);
    if (call->options->branches.count)
        way.inputs[0] = frl_make_binary_by(FRL_FN_LESS, frl_make_cast(way.inputs[0], FRL_UINT64),
                                           (double)middle);
    for (size_t i = 0; i < way.arguments.count; i++)
        if (needs_operand(way.arguments.items[i]))
            way.inputs[way.input_count++] = way.arguments.items[i].tensor;
    frl_graph *then_body = lower_branch(call, &way, first, middle);
    frl_graph *else_body = lower_branch(call, &way, middle, end);

    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_IF, way.input_count, way.inputs);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, then_body);
    frl_layer_set_graph(layer, FRL_ATTR_ELSE, else_body);
    frl_layer_set_output_count(layer, way.variable_count + call->output_count);
    (void)frl_layer_end(layer);
    take_variables(&way, layer);
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = frl_layer_result(layer, way.variable_count + i);
}

frl_tensor *frl_lite_if(frl_lite_call *call)
{
    if (!call->in[0])
        return frl_lite_fail(call, "its condition is a resource");
    lower_choice(call, 0, branches_of(call).count);
    return call->results[0];
}

static frl_tensor *lower_condition(frl_lite_call *call, frl_graph *graph, frl_lite_values arguments)
{
    frl_lite_values results =
        frl_lite_inline(call->scope->context, graph, call->options->subgraphs[0], arguments);
    if (!has_results(call, results, 1))
        return NULL;
    if (!results.items[0].tensor)
        return frl_lite_fail(call, "its condition is a resource");
    return as_scalar(results.items[0].tensor);
}

/* Whether the loop changes an argument, or hands it on as it is. */
static bool is_carried(const frl_lite_call *call, const frl_lite_subgraph *body, size_t index)
{
    return call->in[index] && body->inputs.values[index] != body->outputs.values[index];
}

static frl_graph *lower_loop_body(frl_lite_call *call, const crossing *way,
                                  const frl_lite_subgraph *subgraph)
{
    frl_lite_values inner = arguments_of(call, 0);
    frl_graph *body = frl_graph_add_body(call->graph);
    if (!body)
        return NULL;
    enter_variables(way, body);
    for (size_t i = 0; i < inner.count; i++)
        if (is_carried(call, subgraph, i))
            inner.items[i].tensor = add_parameter(body, call->in[i]);
    for (size_t i = 0; i < inner.count; i++)
        if (!is_carried(call, subgraph, i))
            inner.items[i] = pass_in(body, inner.items[i]);
    frl_lite_values next = frl_lite_inline(way->context, body, call->options->subgraphs[1], inner);
    frl_graph_add_output(body, "", lower_condition(call, body, next));
    leave_variables(way, body);
    for (size_t i = 0; i < next.count; i++) {
        if (next.items[i].variable != inner.items[i].variable)
            frl_lite_refuse(call, "its body exchanges one resource for another");
        if (is_carried(call, subgraph, i))
            frl_graph_add_output(body, "", next.items[i].tensor);
    }
    return body;
}

/* The condition is lowered twice: before the loop, and at the end of its body. */
frl_tensor *frl_lite_while(frl_lite_call *call)
{
    size_t count = call->input_count;
    const frl_lite_subgraph *subgraph =
        frl_lite_subgraph_at(call->scope->context, call->options->subgraphs[1]);
    if (!subgraph)
        return NULL;
    if (call->output_count != count || subgraph->inputs.count != count ||
        subgraph->outputs.count != count)
        return frl_lite_fail(call, "it has %zu inputs and %zu outputs, and its body %zu and %zu",
                             count, call->output_count, subgraph->inputs.count,
                             subgraph->outputs.count);
    frl_tensor *condition = lower_condition(call, call->graph, arguments_of(call, 0));
    crossing way;
    if (!begin_crossing(call, 0, &way))
        return NULL;
    way.inputs[0] = condition;
    for (size_t i = 0; i < count; i++)
        if (is_carried(call, subgraph, i))
            way.inputs[way.input_count++] = call->in[i];
    size_t carried = way.input_count - 1;
    for (size_t i = 0; i < count; i++)
        if (!is_carried(call, subgraph, i) && needs_operand(way.arguments.items[i]))
            way.inputs[way.input_count++] = call->in[i];
    frl_graph *body = lower_loop_body(call, &way, subgraph);

    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_LOOP, way.input_count, way.inputs);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, body);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, (int64_t)carried);
    frl_layer_set_output_count(layer, carried);
    (void)frl_layer_end(layer);
    take_variables(&way, layer);
    for (size_t i = 0, next = way.variable_count; i < count; i++) {
        set_result(call, i, way.arguments.items[i]);
        if (is_carried(call, subgraph, i))
            call->results[i] = frl_layer_result(layer, next++);
    }
    return call->results[0];
}

static frl_tensor *lower_in_place(frl_lite_call *call, int64_t subgraph, size_t first_argument)
{
    frl_lite_values results = frl_lite_inline(call->scope->context, call->graph, subgraph,
                                              arguments_of(call, first_argument));
    if (!has_results(call, results, call->output_count))
        return NULL;
    for (size_t i = 0; i < results.count; i++)
        set_result(call, i, results.items[i]);
    return call->results[0];
}

frl_tensor *frl_lite_composite(frl_lite_call *call)
{
    return lower_in_place(call, call->options->subgraphs[0], 0);
}

frl_tensor *frl_lite_case(frl_lite_call *call)
{
    frl_lite_ints branches = call->options->branches;
    if (!branches.count)
        return frl_lite_fail(call, "it has no branches");
    return branches.count > 1 ? frl_lite_if(call) : lower_in_place(call, branches.values[0], 1);
}
