/* Elementwise layers that together are a function of one 8-bit tensor become a table. It is made by
 * running the same layers on all 256 values, so it gives the same bits. */
#include "passes/rewrite.h"

#define ENTRIES 256
/* Of a chain, counting a shared layer each time that it is reached. */
#define MOST_VISITS 32
#define MOST_REPEATS 16

static bool is_operand(const frl_layer *layer, size_t index)
{
    return !frl_input(layer, index)->is_constant;
}

/* Exporters often spell out one value for each colour. */
static bool is_one_value(frl_tensor *constant)
{
    size_t size = frl_type_size(constant->type);
    size_t count = frl_tensor_count(constant);
    const char *values = count && count <= MOST_REPEATS ? frl_constant_values(constant) : NULL;
    return values && !memcmp(values, values + size, (count - 1) * size);
}

static bool can_tabulate(const frl_layer *layer)
{
    if (!layer || !frl_is_elementwise(layer))
        return false;
    if (layer->op == FRL_OP_TABLE)
        return !is_operand(layer, 1);
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *input = frl_input(layer, i);
        if (input->is_constant ? !is_one_value(input) : !frl_same_shape(input, layer->outputs[0]))
            return false;
    }
    return true;
}

/* The earliest 8-bit tensor that alone decides `x`, which may be `x` itself; or NULL. */
static frl_tensor *argument_of(frl_tensor *x, int *visits)
{
    frl_tensor *itself = frl_is_byte_type(x->type) && x->quantisation.count <= 1 ? x : NULL;
    const frl_layer *layer = frl_feeder(x, 0);
    if (!can_tabulate(layer) || ++*visits > MOST_VISITS)
        return itself;
    frl_tensor *argument = NULL;
    for (size_t i = 0; i < layer->input_count; i++) {
        if (!is_operand(layer, i))
            continue;
        frl_tensor *found = argument_of(frl_input(layer, i), visits);
        if (!found || (argument && found != argument))
            return itself;
        argument = found;
    }
    return argument ? argument : itself;
}

/* How many layers that do work lie between the two. A table counts twice. */
static int length_of(const frl_tensor *x, const frl_tensor *argument)
{
    if (x == argument || x->is_constant)
        return 0;
    int length = (x->producer->op != FRL_OP_BITCAST) + (x->producer->op == FRL_OP_TABLE);
    for (size_t i = 0; i < x->producer->input_count; i++)
        length += length_of(frl_input(x->producer, i), argument);
    return length;
}

/* What `x` is when `argument` is the constant `values`. */
static frl_tensor *evaluate(frl_tensor *x, const frl_tensor *argument, frl_tensor *values)
{
    if (x == argument)
        return values;
    if (x->is_constant)
        return frl_make_slice(frl_make_reshape(x, FRL_INTS(-1)), 0, 0, 1);
    const frl_layer *layer = x->producer;
    frl_tensor *inputs[3] = {0};
    for (size_t i = 0; i < layer->input_count; i++) {
        bool is_table = layer->op == FRL_OP_TABLE && i == 1;
        inputs[i] =
            is_table ? frl_input(layer, i) : evaluate(frl_input(layer, i), argument, values);
    }
    frl_edit_include(layer);
    return frl_layer_end(frl_layer_begin_like(layer, layer->input_count, inputs));
}

static frl_tensor *every_value(const frl_tensor *like)
{
    uint8_t bytes[ENTRIES];
    int64_t least = frl_type_min(like->type);
    for (size_t i = 0; i < ENTRIES; i++)
        bytes[i] = (uint8_t)(least + (int64_t)i);
    frl_tensor *values = frl_graph_add_constant(like->graph, like->type, FRL_INTS(ENTRIES), bytes);
    return frl_make_bitcast(values, like);
}

/* Whether the table leaves values as they are, but for holding them within its first and last. */
static bool is_clamp(const void *table, frl_type type)
{
    int64_t least = frl_load_int(table, type, 0);
    int64_t most = frl_load_int(table, type, ENTRIES - 1);
    for (size_t i = 0; i < ENTRIES; i++) {
        if (frl_load_int(table, type, i) != frl_clamp(frl_type_min(type) + (int64_t)i, least, most))
            return false;
    }
    return least <= most;
}

bool frl_tabulate(frl_layer *layer)
{
    frl_tensor *output = layer->outputs[0];
    int visits = 0;
    frl_tensor *argument = frl_is_byte_type(output->type) ? argument_of(output, &visits) : NULL;
    if (!argument || argument == output)
        return false;
    /* Alone, integer arithmetic is as quick as a table, and more backends have it. */
    if (length_of(output, argument) < 2 ||
        (layer->op == FRL_OP_BITCAST && frl_input(layer, 0)->use_count > 1))
        return false;

    frl_tensor *table = evaluate(output, argument, every_value(argument));
    const void *entries = frl_constant_values(table);
    frl_type type = output->type;
    if (entries && argument->type == type && is_clamp(entries, type)) {
        frl_tensor *clamped = frl_make_clamp(argument, frl_load_float(entries, type, 0),
                                             frl_load_float(entries, type, ENTRIES - 1));
        return frl_replace(layer, frl_make_bitcast(clamped, output));
    }
    if (!entries || (layer->op == FRL_OP_TABLE && frl_input(layer, 0) == argument))
        return false;
    return frl_replace(layer, frl_make_table(argument, table));
}
