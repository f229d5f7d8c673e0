/* The reader itself: a file's main block becomes a graph, and its variables that graph's state. */
#include "base/limits.h"
#include "formats/flatbuffer.h"
#include "formats/formats.h"
#include "formats/tosa/raise/raise.h"
#include "formats/tosa/schema.h"

enum {
    /* How often, on average, an operator may be raised. A loop's condition is twice. */
    MOST_REPEATS = 64
};

/* The file only describes these, so a small one could ask for any amount. */
static bool check_zeroed_variables(const tosa_program *program, frl_graph *graph)
{
    size_t bytes = 0;
    for (size_t i = 0; i < program->variables.count; i++) {
        const tosa_value *variable = program->variables.items[i];
        bytes += variable->is_captured || variable->data ? 0 : frl_tosa_bytes(variable);
        if (bytes > FRL_MAX_FILLED_BYTES)
            return frl_graph_fail(graph, FRL_ERROR_LIMIT,
                                  "with '%s', variables without values have %zu bytes, and the "
                                  "limit is %d",
                                  variable->name, bytes, FRL_MAX_FILLED_BYTES);
    }
    return true;
}

static frl_tensor *add_state(frl_graph *graph, const tosa_value *variable)
{
    if (variable->is_captured)
        return frl_make_scalar(graph, frl_tosa_host_type(variable->type), 0);
    tosa_value initial = *variable;
    if (!initial.data) {
        initial.data = frl_graph_allocate(graph, 1, frl_tosa_bytes(variable));
        initial.data_lasts = true;
    }
    return frl_graph_add_state(graph, variable->name, frl_tosa_constant(graph, &initial));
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
        inputs[i] = frl_tosa_add_input(self->graph, input,
                                       is_unsigned ? frl_tosa_unsigned_type(input->type)
                                                   : frl_tosa_host_type(input->type));
    }
    frl_tosa_raise_block(self, block, inputs);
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
        budget += MOST_REPEATS * frl_tosa_block_size(program->blocks[i]);
    frl_tensor **states = frl_graph_allocate(graph, count, 2 * sizeof(void *));
    if (!states || !check_zeroed_variables(program, graph))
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

frl_error *frl_read_tosa(frl_model *model, const uint8_t *bytes, size_t size,
                         const frl_options *options)
{
    tosa_program program = {.arena.allocator = &model->allocator};
    frl_tosa_decode(&program, bytes, size);
    if (!program.error)
        raise_program(&program, frl_model_add_graph(model, TOSA_MAIN));
    return frl_tosa_finish(&program);
}
