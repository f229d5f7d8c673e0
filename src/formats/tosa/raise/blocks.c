/* Whole blocks, the operators that run them, and the reader itself. Every body takes the program's
 * variables after its arguments, and gives them back after its results. */
#include "base/limits.h"
#include "formats/flatbuffer.h"
#include "formats/formats.h"
#include "formats/tosa/raise/raise.h"
#include "formats/tosa/schema.h"

enum {
    /* How often, on average, an operator may be raised. A loop's condition is twice. */
    MOST_REPEATS = 64
};

static void raise_block(const tosa_raiser *outer, const tosa_block *block,
                        frl_tensor *const *arguments);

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

static frl_tensor *add_input(frl_graph *graph, const tosa_value *value, frl_type type)
{
    return frl_graph_add_input(graph, value->name, type, value->shape.rank, value->shape.dims);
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
        inputs[i] = add_input(body->graph, value, frl_tosa_host_type(value->type));
    }
    body->variables = inputs + count;
    raise_block(body, block, inputs);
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

/* ---- Operators with any number of outputs ---- */

static void raise_if(const tosa_raiser *self, const tosa_op *op)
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
    raise_block(self, condition, tensors + 1);
    tensors[0] = frl_tosa_signless(self, condition->outputs.items[0]);
    memcpy((void *)(tensors + 1 + op->inputs.count), (void *)self->variables,
           self->program->variables.count * sizeof(void *));
    return !frl_graph_failed(self->graph);
}

static void raise_while(const tosa_raiser *self, const tosa_op *op)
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

static void raise_custom(const tosa_raiser *self, const tosa_op *op)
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

/* ---- Blocks ---- */

/* Operators that share a rule are raised by one function. */
static tosa_raise_fn *function_for(const tosa_row *row)
{
    static const struct {
        tosa_rule *rule;
        tosa_raise_fn *raise;
    } families[] = {
        {frl_tosa_same_rule, frl_tosa_raise_unary},
        {frl_tosa_broadcast_rule, frl_tosa_raise_binary},
        {frl_tosa_mul_rule, frl_tosa_raise_mul},
        {frl_tosa_clamp_rule, frl_tosa_raise_clamp},
        {frl_tosa_table_rule, frl_tosa_raise_table},
        {frl_tosa_rescale_rule, frl_tosa_raise_rescale},
        {frl_tosa_conv_rule, frl_tosa_raise_product},
        {frl_tosa_matmul_rule, frl_tosa_raise_product},
        {frl_tosa_pool_rule, frl_tosa_raise_pool},
        {frl_tosa_reduce_rule, frl_tosa_raise_reduce},
        {frl_tosa_argmax_rule, frl_tosa_raise_argmax},
        {frl_tosa_resize_rule, frl_tosa_raise_resize},
        {frl_tosa_fft_rule, frl_tosa_raise_fft},
    };
    for (size_t i = 0; i < FRL_COUNT_OF(families); i++) {
        if (families[i].rule == row->rule)
            return families[i].raise;
    }
    return frl_tosa_raise_movement;
}

static void raise_op(const tosa_raiser *self, const tosa_op *op)
{
    const tosa_row *row = frl_tosa_row(op->code);
    frl_graph_set_origin(self->graph, op->index, op->location, row->name);
    if (op->code == TOSA_COND_IF)
        raise_if(self, op);
    else if (op->code == TOSA_WHILE_LOOP)
        raise_while(self, op);
    else if (op->code == TOSA_CUSTOM)
        raise_custom(self, op);
    else
        frl_tosa_assign(self, frl_tosa_output(op), function_for(row)(self, op));
}

static size_t size_of(const tosa_block *block)
{
    size_t size = 1 + block->inputs.count + block->outputs.count;
    for (size_t i = 0; i < block->op_count; i++)
        size += 1 + block->ops[i]->inputs.count;
    return size;
}

static void raise_block(const tosa_raiser *outer, const tosa_block *block,
                        frl_tensor *const *arguments)
{
    tosa_raiser self = *outer;
    frl_origins origins = self.graph->origins;
    if (++self.depth > FRL_MAX_NESTING ||
        !frl_checked_sub(*self.budget, size_of(block) + self.program->variables.count, self.budget))
        frl_graph_fail(self.graph, FRL_ERROR_LIMIT,
                       "graph '%s' is used within itself, too deep or too often", block->name);
    for (size_t i = 0; i < block->inputs.count; i++)
        frl_tosa_assign(&self, block->inputs.items[i], arguments[i]);
    for (size_t i = 0; i < block->op_count && !frl_graph_failed(self.graph); i++)
        raise_op(&self, block->ops[i]);
    self.graph->origins = origins;
}

/* ---- The main block ---- */

static frl_tensor *add_state(frl_graph *graph, const tosa_value *variable)
{
    if (variable->is_captured)
        return frl_make_scalar(graph, frl_tosa_host_type(variable->type), 0);
    if (variable->data)
        return frl_graph_add_state(graph, variable->name, frl_tosa_constant(graph, variable));
    tosa_value zeros = *variable;
    if (frl_tosa_bytes(variable) > FRL_MAX_FILLED_BYTES)
        frl_graph_fail(graph, FRL_ERROR_LIMIT, "variable '%s' has no values and is over %d MiB",
                       variable->name, FRL_MAX_FILLED_BYTES >> 20);
    else
        zeros.data = frl_graph_allocate(graph, 1, frl_tosa_bytes(variable));
    zeros.data_lasts = true;
    return frl_graph_add_state(graph, variable->name, frl_tosa_constant(graph, &zeros));
}

/* TOSA's integers have no sign. A port is unsigned if the RESCALEs beside it take it so. */
static void add_ports(const tosa_raiser *self, const tosa_block *block)
{
    frl_tensor **inputs = frl_graph_allocate(self->graph, block->inputs.count, sizeof(void *));
    if (!inputs)
        return;
    for (size_t i = 0; i < block->inputs.count; i++) {
        const tosa_value *input = block->inputs.items[i];
        bool is_unsigned = input->use_count && input->unsigned_uses == input->use_count;
        inputs[i] = add_input(self->graph, input,
                              is_unsigned ? frl_tosa_unsigned_type(input->type)
                                          : frl_tosa_host_type(input->type));
    }
    raise_block(self, block, inputs);
    for (size_t i = 0; i < block->outputs.count; i++) {
        tosa_value *output = block->outputs.items[i];
        frl_tensor *result = frl_tosa_tensor(self, output);
        if (!result)
            return;
        if (result->producer)
            self->graph->origins = result->producer->origins;
        frl_graph_add_output(self->graph, output->name,
                             frl_make_bitcast(result, &(frl_tensor){.type = result->type}));
        frl_graph_declare_output(self->graph, output->shape.rank, output->shape.dims);
    }
}

static void raise_program(tosa_program *program, frl_graph *graph)
{
    size_t count = program->variables.count;
    size_t budget = MOST_REPEATS * count;
    for (size_t i = 0; i < program->block_count; i++)
        budget += MOST_REPEATS * size_of(program->blocks[i]);
    frl_tensor **states = frl_graph_allocate(graph, count, 2 * sizeof(void *));
    if (!states)
        return;
    tosa_raiser self = {program, graph, states + count, .budget = &budget};
    for (size_t i = 0; i < count; i++)
        states[i] = self.variables[i] = add_state(graph, program->variables.items[i]);
    add_ports(&self, program->blocks[0]);
    for (size_t i = 0; i < count; i++) {
        if (!program->variables.items[i]->is_captured)
            frl_graph_update_state(graph, states[i], self.variables[i]);
    }
}

bool frl_is_tosa(const uint8_t *bytes, size_t size)
{
    return frl_flat_is(bytes, size, TOSA_IDENTIFIER);
}

frl_error *frl_read_tosa(frl_model *model, const uint8_t *bytes, size_t size)
{
    tosa_program program = {.arena.allocator = &model->allocator};
    frl_tosa_decode(&program, bytes, size);
    if (!program.error)
        raise_program(&program, frl_model_add_graph(model, TOSA_MAIN));
    return frl_tosa_finish(&program);
}
