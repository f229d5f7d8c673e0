#include "formats/lowerings.h"

#include "formats/algebra.h"

frl_tensor *frl_lower_one_hot(frl_tensor *indices, frl_tensor *depth, int64_t axis)
{
    indices = unsqueeze(indices, axis);
    return frl_make_binary(FRL_FN_EQUAL, indices, frl_make_along(iota(depth), indices, axis));
}

frl_tensor *frl_lower_reverse_sequence(frl_tensor *x, frl_tensor *lengths, int64_t step_axis,
                                       int64_t batch_axis)
{
    frl_tensor *steps = frl_make_along(iota(dimension(x, step_axis)), x, step_axis);
    lengths = frl_make_along(as_index(lengths), x, batch_axis);
    frl_tensor *sources = frl_make_select(frl_make_binary(FRL_FN_LESS, steps, lengths),
                                          minus(shifted(lengths, -1), steps), steps);
    return gather_elements(x, broadcast_to(sources, frl_make_shape(x)), step_axis);
}

/* The indices that sort each list along the last axis, stably. */
static frl_tensor *sorting_order(frl_tensor *lists)
{
    return frl_layer_result(frl_make_sort(FRL_FN_MIN, lists, -1, dimension(lists, -1)), 1);
}

/* Whether each value of a sorted list begins a run of equal ones. */
static frl_tensor *run_beginnings(frl_tensor *sorted)
{
    frl_tensor *previous = frl_make_concat(
        -1, FRL_TENSORS(frl_make_slice(sorted, -1, 0, 1), frl_make_slice(sorted, -1, 0, -1)));
    frl_tensor *is_first = frl_make_binary_by(FRL_FN_EQUAL, iota(dimension(sorted, -1)), 0);
    return frl_make_binary(FRL_FN_OR, is_first,
                           frl_make_binary(FRL_FN_NOT_EQUAL, sorted, previous));
}

/* For each value, in its first place, how many distinct ones are smaller. */
static frl_tensor *dense_ranks(frl_tensor *order, frl_tensor *begins)
{
    frl_layer *total = frl_begin_on(FRL_OP_CUMULATE, as_index(begins));
    frl_layer_set_int(total, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_tensor *runs = shifted(frl_layer_end(total), -1);
    return scatter_elements(runs, order, runs, -1);
}

/* From [places, N] to int64 [places / 2, N], rounded up, whose columns are in the same order. */
static frl_tensor *merge_places(frl_tensor *words)
{
    frl_tensor *order = sorting_order(words);
    frl_tensor *ranks = dense_ranks(order, run_beginnings(gather_elements(words, order, -1)));
    frl_tensor *count = dimension(words, 1);
    frl_tensor *pairs = frl_make_binary_by(FRL_FN_DIV, shifted(dimension(words, 0), 1), 2);
    ranks = reshape_to(frl_make_fit(ranks, 0, scaled(pairs, 2), 0),
                       JOIN(pairs, LIST(graph_of(words), 2), count));
    return squeeze(
        plus(product(frl_make_slice(ranks, 1, 0, 1), count), frl_make_slice(ranks, 1, 1, 2)), 1);
}

static frl_tensor *has_several_places(frl_tensor *words)
{
    return as_scalar(frl_make_binary_by(FRL_FN_GREATER, dimension(words, 0), 1));
}

frl_tensor *frl_lower_dictionary_keys(frl_tensor *words)
{
    words = merge_places(words);
    frl_graph *body = frl_graph_add_body(graph_of(words));
    if (!body)
        return NULL;
    body->origins = words->graph->origins;
    body->names_layers = words->graph->names_layers;
    frl_tensor *merged = merge_places(frl_graph_add_input(body, "", FRL_INT64, FRL_OPEN, NULL));
    frl_graph_add_output(body, "", has_several_places(merged));
    frl_graph_add_output(body, "", merged);

    frl_layer *loop =
        frl_layer_begin(words->graph, FRL_OP_LOOP, FRL_TENSORS(has_several_places(words), words));
    frl_layer_set_graph(loop, FRL_ATTR_BODY, body);
    frl_layer_set_int(loop, FRL_ATTR_COUNT, 1);
    return frl_make_reduce(FRL_FN_ADD, frl_layer_end(loop), FRL_INTS(0), false);
}

frl_distinct frl_lower_unique(frl_tensor *list, bool sorted)
{
    frl_tensor *order = sorting_order(list);
    frl_tensor *begins = run_beginnings(frl_make_gather(list, order, 0));
    frl_tensor *starts = flat(frl_make_coordinates(begins));
    frl_tensor *ends = frl_make_slice(JOIN(starts, frl_make_shape(list)), 0, 1, TO_THE_END);
    frl_distinct ascending = {
        .firsts = frl_make_gather(order, starts, 0),
        .counts = minus(ends, starts),
        .inverse = dense_ranks(order, begins),
    };
    if (sorted)
        return ascending;

    frl_tensor *by_appearance = sorting_order(ascending.firsts);
    return (frl_distinct){
        .firsts = frl_make_gather(ascending.firsts, by_appearance, 0),
        .counts = frl_make_gather(ascending.counts, by_appearance, 0),
        .inverse = frl_make_gather(sorting_order(by_appearance), ascending.inverse, 0),
    };
}

static frl_tensor *pass_in(frl_counted_loop *loop, frl_tensor *x)
{
    loop->arguments[loop->argument_count++] = x;
    return frl_graph_add_input(loop->body, "", type_of(x), FRL_OPEN, NULL);
}

frl_counted_loop frl_begin_counted(frl_tensor *steps, size_t carried_count, size_t count,
                                   frl_tensor *const *values)
{
    frl_graph *graph = graph_of(steps);
    frl_tensor *zero = frl_make_scalar(graph, FRL_INT64, 0);
    steps = as_scalar(steps);
    frl_counted_loop loop = {frl_graph_add_body(graph), .carried_count = carried_count};
    if (!loop.body)
        return loop;
    loop.body->origins = graph->origins;
    loop.body->names_layers = graph->names_layers;
    loop.arguments[loop.argument_count++] = frl_make_binary(FRL_FN_LESS, zero, steps);
    loop.counter = pass_in(&loop, zero);
    for (size_t i = 0; i < count; i++)
        loop.values[i] = values[i] ? pass_in(&loop, values[i]) : NULL;
    loop.steps = pass_in(&loop, steps);
    return loop;
}

void frl_end_counted(frl_counted_loop *loop, size_t count, frl_tensor **slices)
{
    frl_tensor *next = shifted(loop->counter, 1);
    frl_graph_add_output(loop->body, "", frl_make_binary(FRL_FN_LESS, next, loop->steps));
    frl_graph_add_output(loop->body, "", next);
    const size_t carried = loop->carried_count;
    for (size_t i = 0; i < carried + count; i++)
        frl_graph_add_output(loop->body, "", i < carried ? loop->values[i] : slices[i - carried]);
    frl_layer *layer = frl_layer_begin(graph_of(loop->arguments[0]), FRL_OP_LOOP,
                                       loop->argument_count, loop->arguments);
    frl_layer_set_graph(layer, FRL_ATTR_BODY, loop->body);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, (int64_t)carried + 1);
    frl_layer_set_output_count(layer, 1 + carried + count);
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < carried + count; i++)
        *(i < carried ? &loop->values[i] : &slices[i - carried]) = frl_layer_result(layer, 1 + i);
}

/* The message less the layer's own name, which whoever shows the reason puts back. */
const char *frl_reason_in(const frl_error *error, const char *name)
{
    const char *message = frl_error_message(error);
    size_t length = strlen(name);
    for (const char *at = strchr(message, '('); at; at = strchr(at + 1, '(')) {
        if (!strncmp(at + 1, name, length) && !strncmp(at + 1 + length, "): ", 3))
            return at + length + 4;
    }
    return message;
}

frl_layer *frl_begin_custom(frl_graph *graph, const char *name, size_t input_count,
                            frl_tensor *const *inputs, const frl_error *refusal)
{
    frl_layer *layer = frl_layer_begin(graph, FRL_OP_CUSTOM, input_count, inputs);
    frl_layer_set_bytes(layer, FRL_ATTR_NAME, strlen(name), name);
    if (refusal) {
        const char *reason = frl_reason_in(refusal, name);
        frl_layer_set_bytes(layer, FRL_ATTR_REASON, strlen(reason), reason);
    }
    return layer;
}

frl_tensor *frl_lower_noise_counter(frl_graph *graph, const char *name, bool is_seeded,
                                    uint64_t start)
{
    if (graph->nesting) {
        frl_graph_fail(graph, FRL_ERROR_UNSUPPORTED, "it is not implemented in branches and loops");
        return NULL;
    }
    frl_tensor *initial =
        word(graph, is_seeded ? start : frl_unseeded_noise_start(graph->state_count));
    const frl_state *state = frl_state_new(
        graph, is_seeded ? FRL_STATE_SEEDED_NOISE : FRL_STATE_UNSEEDED_NOISE, name, initial);
    return state ? state->tensor : NULL;
}

/* A draw's class is how many of the running sums of the classes' weights it has reached. */
frl_tensor *frl_lower_draws(frl_tensor *weights, frl_tensor *fractions, frl_type type)
{
    frl_layer *running = frl_begin_on(FRL_OP_CUMULATE, weights);
    frl_layer_set_int(running, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_tensor *sums = unsqueeze(frl_layer_end(running), 1);
    frl_tensor *drawn = product(unsqueeze(fractions, 2), frl_make_slice(sums, 2, -1, TO_THE_END));
    frl_tensor *reached = frl_make_binary(FRL_FN_LESS_EQUAL, frl_make_slice(sums, 2, 0, -1), drawn);
    return frl_make_reduce(FRL_FN_ADD, frl_make_cast(reached, type), FRL_INTS(2), false);
}
