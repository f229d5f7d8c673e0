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

/* The indices that sort a list, stably. */
static frl_tensor *sorting_order(frl_tensor *list)
{
    return frl_layer_result(frl_make_sort(FRL_FN_MIN, list, 0, frl_make_shape(list)), 1);
}

/* Whether each value of a sorted list begins a run of equal ones. */
static frl_tensor *run_beginnings(frl_tensor *sorted)
{
    frl_tensor *previous = JOIN(frl_make_slice(sorted, 0, 0, 1), frl_make_slice(sorted, 0, 0, -1));
    frl_tensor *is_first = frl_make_binary_by(FRL_FN_EQUAL, iota(frl_make_shape(sorted)), 0);
    return frl_make_binary(FRL_FN_OR, is_first,
                           frl_make_binary(FRL_FN_NOT_EQUAL, sorted, previous));
}

frl_distinct frl_lower_unique(frl_tensor *list, bool sorted)
{
    frl_tensor *order = sorting_order(list);
    frl_tensor *begins = run_beginnings(frl_make_gather(list, order, 0));
    frl_tensor *starts = flat(frl_make_coordinates(begins));
    frl_tensor *ends = frl_make_slice(JOIN(starts, frl_make_shape(list)), 0, 1, TO_THE_END);
    frl_layer *total = frl_begin_on(FRL_OP_CUMULATE, as_index(begins));
    frl_layer_set_int(total, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_tensor *runs = shifted(frl_layer_end(total), -1);
    frl_distinct ascending = {
        .firsts = frl_make_gather(order, starts, 0),
        .counts = minus(ends, starts),
        .inverse = scatter_elements(runs, order, runs, 0),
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

/* The message less the layer's own name, which whoever shows the reason puts back. */
static const char *reason_in(const frl_error *error, const char *name)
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
        const char *reason = reason_in(refusal, name);
        frl_layer_set_bytes(layer, FRL_ATTR_REASON, strlen(reason), reason);
    }
    return layer;
}
