/* A convolution can give its output channels in any order, at no cost. */
#include "passes/selections.h"

#define MOST_READERS 16

bool frl_has_constant_weights(const frl_layer *layer)
{
    return layer && layer->op == FRL_OP_CONV && frl_input(layer, 1)->is_constant &&
           (!frl_input(layer, 2) || frl_input(layer, 2)->is_constant) &&
           frl_input(layer, 0)->quantisation.count <= 1 &&
           layer->outputs[0]->quantisation.count <= 1;
}

static void reorder_rescaling(frl_layer *conv, size_t channels, const int64_t *order)
{
    static const frl_attr lists[] = {FRL_ATTR_MULTIPLIERS, FRL_ATTR_SHIFTS};
    size_t count;
    const double *scales = frl_layer_floats(conv, FRL_ATTR_SCALES, &count);
    double *reals =
        count == channels ? frl_graph_allocate(conv->graph, count, sizeof *reals) : NULL;
    for (size_t i = 0; reals && i < count; i++)
        reals[i] = scales[order[i]];
    if (reals)
        frl_layer_set_floats(conv, FRL_ATTR_SCALES, count, reals);

    for (size_t list = 0; list < FRL_COUNT_OF(lists); list++) {
        const int64_t *values = frl_layer_ints(conv, lists[list], &count);
        int64_t *ints =
            count == channels ? frl_graph_allocate(conv->graph, count, sizeof *ints) : NULL;
        for (size_t i = 0; ints && i < count; i++)
            ints[i] = values[order[i]];
        if (ints)
            frl_layer_set_ints(conv, lists[list], count, ints);
    }
}

void frl_reorder_outputs(frl_layer *conv, const int64_t *order)
{
    size_t count = (size_t)frl_input(conv, 1)->dims[0];
    for (size_t i = 1; i < conv->input_count; i++)
        frl_use_set(&conv->inputs[i], frl_take(frl_input(conv, i), 0, count, order));
    reorder_rescaling(conv, count, order);
    frl_tensor_changes(conv->outputs[0]);
}

/* Whether all that read `y` select channels, and some with a gather. */
static bool find_readers(const frl_tensor *y, frl_layer **readers, frl_selection *selections)
{
    size_t count = 0;
    bool gathers = false;
    FRL_EACH_USE (use, y) {
        if (!frl_selection_of(use->layer, &selections[count]) ||
            selections[count].axis != y->rank - 1)
            return false;
        gathers |= use->layer->op == FRL_OP_GATHER;
        readers[count++] = use->layer;
    }
    return gathers;
}

/* Each reader's channels in turn, then those that nobody reads. NULL if one is read twice. */
static int64_t *order_for(frl_graph *graph, const frl_selection *selections, size_t count)
{
    size_t channels = (size_t)selections[0].whole;
    int64_t *order = frl_graph_allocate(graph, channels, sizeof *order);
    bool *is_taken = frl_graph_allocate(graph, channels, sizeof *is_taken);
    if (!order || !is_taken)
        return NULL;
    size_t next = 0;
    for (const frl_selection *at = selections; at < selections + count; at++) {
        for (size_t i = 0; i < at->count; i++) {
            int64_t index = frl_selected(at, i);
            if (is_taken[index])
                return NULL;
            is_taken[index] = true;
            order[next++] = index;
        }
    }
    for (size_t i = 0; i < channels; i++) {
        if (!is_taken[i])
            order[next++] = (int64_t)i;
    }
    return order;
}

/* Gathers that share out a convolution's channels become slices. */
bool frl_order_for_readers(frl_layer *layer)
{
    frl_tensor *y = layer->outputs[0];
    size_t count = y->use_count;
    frl_layer *readers[MOST_READERS];
    frl_selection selections[MOST_READERS];
    if (!frl_has_constant_weights(layer) || frl_layer_int(layer, FRL_ATTR_GROUPS) != 1 ||
        count > MOST_READERS || y->dims[y->rank - 1] > FRL_MOST_CHANNELS ||
        !find_readers(y, readers, selections))
        return false;
    const int64_t *order = order_for(layer->graph, selections, count);
    if (!order)
        return false;

    frl_reorder_outputs(layer, order);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t end = start + (int64_t)selections[i].count;
        frl_edit_at(readers[i]);
        if (count == 1)
            frl_layer_inherit(layer, readers[i]);
        frl_replace(readers[i], frl_make_slice(y, y->rank - 1, start, end));
        start = end;
    }
    return true;
}
