/* Operators with any number of outputs: branches, loops and custom ones. Every body takes the
 * program's variables after its arguments, and gives them back after its results. */
#include "formats/tosa/raise/raise.h"

/* ---- Passing values ---- */

/* One free place, then the values' tensors, then the variables'. NULL if the graph has failed. */
static frl_tensor **gather_tensors(const tosa_raiser *self, tosa_values values)
{
    size_t variables = self->program->variables.count;
    frl_tensor **all =
        frl_graph_allocate(self->graph, 1 + values.count + variables, sizeof(void *));
    if (!all)
        return NULL;
    for (size_t i = 0; i < values.count; i++)
        all[1 + i] = frl_tosa_signless(self, values.items[i]);
    memcpy((void *)(all + 1 + values.count), (void *)self->variables, variables * sizeof(void *));
    return frl_graph_failed(self->graph) ? NULL : all;
}

/* Raises a block into a new body, and gives its results as gather_tensors does. */
static frl_tensor **begin_body(const tosa_raiser *outer, const tosa_block *block, tosa_raiser *body)
{
    tosa_values variables = outer->program->variables;
    size_t count = block->inputs.count;
    *body = *outer;
    body->graph = frl_graph_add_body(outer->graph);
    frl_tensor **inputs = frl_graph_allocate(body->graph, count + variables.count, sizeof(void *));
    if (!inputs)
        return NULL;
    for (size_t i = 0; i < count + variables.count; i++) {
        const tosa_value *value = i < count ? block->inputs.items[i] : variables.items[i - count];
        inputs[i] = frl_tosa_add_input(body->graph, value, frl_tosa_host_type(value->type));
    }
    body->variables = inputs + count;
    frl_tosa_raise_block(body, block, inputs);
    return gather_tensors(body, block->outputs);
}

static void add_outputs(frl_graph *body, size_t count, frl_tensor *const *results)
{
    for (size_t i = 0; i < count; i++)
        frl_graph_add_output(body, NULL, results[i]);
}

static void end_control(const tosa_raiser *self, const tosa_op *op, frl_layer *layer)
{
    size_t count = op->outputs.count;
    size_t variables = self->program->variables.count;
    frl_layer_set_output_count(layer, count + variables);
    frl_layer_end(layer);
    for (size_t i = 0; i < variables; i++)
        self->variables[i] = frl_layer_result(layer, count + i);
    for (size_t i = 0; i < count; i++)
        frl_tosa_assign(self, op->outputs.items[i], frl_layer_result(layer, i));
}

/* ---- Operators ---- */

void frl_tosa_raise_if(const tosa_raiser *self, const tosa_op *op)
{
    size_t variables = self->program->variables.count;
    frl_tensor **inputs = gather_tensors(self, op->inputs);
    if (!inputs || !(op->outputs.count + variables))
        return;
    frl_layer *layer =
        frl_layer_begin(self->graph, FRL_OP_IF, op->inputs.count + variables, inputs + 1);
    for (size_t i = 0; i < 2; i++) {
        tosa_raiser body;
        frl_tensor **results = begin_body(self, op->attributes.graphs[i], &body);
        if (!results)
            return;
        add_outputs(body.graph, op->outputs.count + variables, results + 1);
        frl_layer_set_graph(layer, i ? FRL_ATTR_ELSE : FRL_ATTR_BODY, body.graph);
    }
    end_control(self, op, layer);
}

/* Puts the loop's condition into the free place, and the variables as it leaves them at the end. */
static bool test_condition(const tosa_raiser *self, const tosa_op *op, frl_tensor **tensors)
{
    const tosa_block *condition = op->attributes.graphs[0];
    if (!tensors)
        return false;
    frl_tosa_raise_block(self, condition, tensors + 1);
    tensors[0] = frl_tosa_signless(self, condition->outputs.items[0]);
    memcpy((void *)(tensors + 1 + op->inputs.count), (void *)self->variables,
           self->program->variables.count * sizeof(void *));
    return !frl_graph_failed(self->graph);
}

void frl_tosa_raise_while(const tosa_raiser *self, const tosa_op *op)
{
    size_t carried = op->inputs.count + self->program->variables.count;
    frl_tensor **inputs = gather_tensors(self, op->inputs);
    if (!carried || !test_condition(self, op, inputs))
        return;
    tosa_raiser body;
    frl_tensor **results = begin_body(self, op->attributes.graphs[1], &body);
    if (!test_condition(&body, op, results))
        return;
    add_outputs(body.graph, 1 + carried, results);
    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_LOOP, 1 + carried, inputs);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, body.graph);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, (int64_t)carried);
    end_control(self, op, layer);
}

void frl_tosa_raise_custom(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_attributes *given = &op->attributes;
    frl_tensor **inputs = gather_tensors(self, op->inputs);
    if (!inputs || !op->outputs.count)
        return;
    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_CUSTOM, op->inputs.count, inputs + 1);
    frl_layer_set_bytes(layer, FRL_ATTR_NAME, strlen(given->name), given->name);
    frl_layer_set_bytes(layer, FRL_ATTR_DATA, given->options.count, given->options.values);
    frl_layer_set_output_count(layer, op->outputs.count);
    for (size_t i = 0; i < op->outputs.count; i++) {
        tosa_value *output = op->outputs.items[i];
        frl_tensor *result = frl_layer_result(layer, i);
        frl_tensor_set_type(result, frl_tosa_host_type(output->type));
        frl_tensor_set_shape(result, output->shape.rank, output->shape.dims);
    }
    frl_layer_end(layer);
    for (size_t i = 0; i < op->outputs.count; i++)
        frl_tosa_assign(self, op->outputs.items[i], frl_layer_result(layer, i));
}
