/* Routes each channel of a last-axis gather straight from the layer that computed it.
 *
 * The gathers, slices, concats and tables before the gather cut it into pieces, one for each
 * source. The gather becomes a concat of these, which moves each channel at most once, and often
 * not at all; the layers that it went past die. If the pieces interleave, the convolutions that
 * read them have their weights reordered to suit. */
#include "passes/selections.h"

#define MOST_PIECES 12
#define LONGEST_ROUTE 64
#define FURTHEST_READER 2
#define ENTRIES 256

typedef struct channel {
    int64_t index; /* in the tensor that the route has reached */
    int64_t place; /* in the gather's output */
} channel;

typedef struct piece {
    frl_tensor *source;
    channel *channels;
    size_t count;
    const uint8_t *table; /* all those on the route in one, or NULL */
    frl_origins origins;
} piece;

typedef struct router {
    bool passes_tables;
    size_t count;
    piece pieces[MOST_PIECES];
} router;

static int64_t channels_of(const frl_tensor *x)
{
    return x->dims[x->rank - 1];
}

/* Shell's sort, as qsort may allocate. */
static void sort_by_index(channel *channels, size_t count)
{
    for (size_t gap = count / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11) {
        for (size_t i = gap; i < count; i++) {
            channel held = channels[i];
            size_t j = i;
            for (; j >= gap && channels[j - gap].index > held.index; j -= gap)
                channels[j] = channels[j - gap];
            channels[j] = held;
        }
    }
}

static bool is_contiguous(const piece *part)
{
    for (size_t i = 1; i < part->count; i++) {
        if (part->channels[i].index != part->channels[0].index + (int64_t)i)
            return false;
    }
    return true;
}

static bool joins_channels(const frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    bool joins = layer->op == FRL_OP_CONCAT && layer->input_count <= MOST_PIECES &&
                 frl_layer_int(layer, FRL_ATTR_AXIS) == output->rank - 1;
    for (size_t i = 0; joins && i < layer->input_count; i++)
        joins = frl_same_encoding(frl_input(layer, i), output);
    return joins;
}

static bool is_byte_table(const frl_layer *layer)
{
    return layer->op == FRL_OP_TABLE && frl_is_byte_type(frl_input(layer, 0)->type) &&
           frl_is_byte_type(layer->outputs[0]->type) && frl_input(layer, 1)->is_constant;
}

/* The layer's table and then `later`, which may be NULL. */
static const uint8_t *chain_tables(const frl_layer *layer, const uint8_t *later)
{
    const uint8_t *own = frl_constant_values(frl_input(layer, 1));
    if (!later || !own)
        return own;
    frl_type type = layer->outputs[0]->type;
    uint8_t *both = frl_graph_allocate(layer->graph, ENTRIES, 1);
    for (size_t i = 0; both && i < ENTRIES; i++)
        both[i] = later[frl_load_int(own, type, i) - frl_type_min(type)];
    return both;
}

/* Moves the piece above its source's producer, if that takes it from one tensor. */
static bool step_back(const router *self, piece *part, const frl_layer *layer)
{
    frl_selection selection;
    if (frl_selection_of(layer, &selection) && selection.axis == part->source->rank - 1) {
        for (channel *at = part->channels; at < part->channels + part->count; at++)
            at->index = frl_selected(&selection, (size_t)at->index);
    } else if (self->passes_tables && is_byte_table(layer)) {
        part->table = chain_tables(layer, part->table);
    } else if (layer->op != FRL_OP_BITCAST || frl_input(layer, 0)->type != part->source->type) {
        return false;
    }
    part->source = frl_input(layer, 0);
    return true;
}

static bool route(router *self, piece part, int steps_left)
{
    frl_graph *graph = part.source->graph;
    const frl_layer *layer = frl_feeder(part.source, 0);
    if (!steps_left || (layer && frl_has_axis_scales(layer)))
        layer = NULL;
    bool is_concat = layer && joins_channels(layer);
    if (is_concat || (layer && step_back(self, &part, layer))) {
        graph->origins = part.origins;
        frl_edit_include(layer);
        part.origins = graph->origins;
        if (!is_concat)
            return route(self, part, steps_left - 1);
    }
    sort_by_index(part.channels, part.count);
    if (!is_concat) {
        if (self->count == MOST_PIECES || (part.table && !is_contiguous(&part)))
            return false;
        self->pieces[self->count++] = part;
        return true;
    }

    const channel *end = part.channels + part.count;
    int64_t start = 0;
    for (size_t i = 0; i < layer->input_count; i++, part.channels += part.count) {
        part.source = frl_input(layer, i);
        int64_t size = channels_of(part.source);
        part.count = 0;
        for (channel *at = part.channels; at < end && at->index < start + size; at++, part.count++)
            at->index -= start;
        start += size;
        if (part.count && !route(self, part, steps_left - 1))
            return false;
    }
    return true;
}

static bool is_depthwise(const frl_layer *conv)
{
    int64_t groups = frl_layer_int(conv, FRL_ATTR_GROUPS);
    return groups > 1 && groups == channels_of(frl_input(conv, 0)) &&
           groups == channels_of(conv->outputs[0]);
}

/* Whether dense convolutions alone read `x`, or do so beyond concats and depthwise ones. */
static bool has_any_order(const frl_tensor *x, int steps_left)
{
    FRL_EACH_USE (use, x) {
        const frl_layer *reader = use->layer;
        bool is_conv = frl_has_constant_weights(reader);
        if (is_conv && frl_layer_int(reader, FRL_ATTR_GROUPS) == 1)
            continue;
        bool passes = is_conv ? is_depthwise(reader)
                              : reader && x->use_count == 1 && joins_channels(reader) &&
                                    channels_of(reader->outputs[0]) <= FRL_MOST_CHANNELS;
        if (!passes || !steps_left || !has_any_order(reader->outputs[0], steps_left - 1))
            return false;
    }
    return true;
}

/* The order of a concat's channels, once those of its input `x` are in `order`. */
static const int64_t *joined_order(const frl_layer *concat, const frl_tensor *x,
                                   const int64_t *order)
{
    size_t count = (size_t)channels_of(concat->outputs[0]);
    int64_t *joined = frl_graph_allocate(x->graph, count, sizeof *joined);
    int64_t start = 0;
    for (size_t i = 0; joined && i < concat->input_count; i++) {
        const frl_tensor *part = frl_input(concat, i);
        for (int64_t j = 0; j < channels_of(part); j++)
            joined[start + j] = start + (part == x ? order[j] : j);
        start += channels_of(part);
    }
    return joined;
}

/* Channel i of `x` is about to be what was channel order[i]. */
static void reorder_readers(frl_tensor *x, const int64_t *order, const frl_layer *gather)
{
    size_t count = (size_t)channels_of(x);
    frl_tensor_changes(x);
    for (const frl_use *use = order ? x->uses : NULL; use; use = use->next) {
        frl_layer *reader = use->layer;
        frl_layer_inherit(reader, gather);
        if (reader->op == FRL_OP_CONCAT) {
            reorder_readers(reader->outputs[0], joined_order(reader, x, order), gather);
        } else if (is_depthwise(reader)) {
            frl_reorder_outputs(reader, order);
            reorder_readers(reader->outputs[0], order, gather);
        } else {
            frl_use_set(&reader->inputs[1],
                        frl_take(frl_input(reader, 1), x->rank - 1, count, order));
        }
    }
}

static frl_tensor *build_piece(const piece *part, const frl_tensor *like, int64_t *indices)
{
    frl_graph *graph = like->graph;
    graph->origins = part->origins;
    for (size_t i = 0; i < part->count; i++)
        indices[i] = part->channels[i].index;
    frl_tensor *taken = frl_take(part->source, like->rank - 1, part->count, indices);
    if (!part->table)
        return frl_make_bitcast(taken, like);
    frl_tensor *table = frl_graph_add_constant(graph, like->type, FRL_INTS(ENTRIES), part->table);
    return frl_make_table(taken, frl_make_bitcast(table, like));
}

static bool find_pieces(router *self, frl_layer *gather, channel *channels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        channels[i] = (channel){(int64_t)i, (int64_t)i};
    piece whole = {gather->outputs[0], channels, count, NULL, gather->origins};
    return route(self, whole, LONGEST_ROUTE) && self->pieces[0].source != gather->outputs[0];
}

bool frl_route_channels(frl_layer *layer)
{
    frl_tensor *output = layer->outputs[0];
    frl_selection selection;
    if (!frl_selection_of(layer, &selection) || selection.axis != output->rank - 1)
        return false;
    size_t count = selection.count;
    channel *channels = frl_graph_allocate(layer->graph, count, sizeof *channels);
    int64_t *order = frl_graph_allocate(layer->graph, count, sizeof *order);
    router self = {.passes_tables = true};
    if (!channels || !order)
        return false;
    if (!find_pieces(&self, layer, channels, count)) {
        self = (router){.passes_tables = false};
        if (!find_pieces(&self, layer, channels, count))
            return false;
    }
    bool is_in_order = true;
    for (size_t i = 0; i < count; i++) {
        order[i] = channels[i].place;
        is_in_order &= order[i] == (int64_t)i;
    }
    bool is_same = self.pieces[0].source == frl_input(layer, 0) && !is_contiguous(&self.pieces[0]);
    if (is_same || !(is_in_order || has_any_order(output, FURTHEST_READER)))
        return false;

    if (!is_in_order)
        reorder_readers(output, order, layer);
    frl_tensor *parts[MOST_PIECES];
    for (size_t i = 0; i < self.count; i++)
        parts[i] = build_piece(&self.pieces[i], output, order);
    /* A piece that is all of its source has no layer of its own to carry its origins. */
    for (size_t i = 0; i < self.count; i++)
        frl_edit_include_origins(layer->graph, self.pieces[i].origins);
    return frl_replace(layer, self.count == 1 ? parts[0]
                                              : frl_make_concat(selection.axis, self.count, parts));
}
