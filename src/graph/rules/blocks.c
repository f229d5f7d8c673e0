/* Layers that move blocks of space into the channels or the batch, and back. Each is one transpose
 * between two orders of the same parts: the spread one, where a block lies in space, and the packed
 * one. */
#include "graph/rules/window.h"

enum {
    BATCH,
    CHANNEL,
    SPACE,                            /* the blocks along each spatial axis */
    BLOCK = SPACE + FRL_MOST_SPATIAL, /* the place within one */
    PARTS = BLOCK + FRL_MOST_SPATIAL,
};

typedef struct blocking {
    int spatial;
    bool channels_first;
    bool into_batch;
    bool channel_is_slower;
    int64_t sizes[PARTS];
} blocking;

/* The parts in the order of memory, and the shape that they make. */
typedef struct arrangement {
    int count;
    int parts[PARTS];
    int axes[PARTS];
} arrangement;

static void place(arrangement *order, int part, int axis)
{
    order->parts[order->count] = part;
    order->axes[order->count++] = axis;
}

static void place_block(arrangement *order, const blocking *blocks, int axis)
{
    for (int i = 0; i < blocks->spatial; i++)
        place(order, BLOCK + i, axis);
}

static void place_channels(arrangement *order, const blocking *blocks, bool with_block, int axis)
{
    if (with_block && !blocks->channel_is_slower)
        place_block(order, blocks, axis);
    place(order, CHANNEL, axis);
    if (with_block && blocks->channel_is_slower)
        place_block(order, blocks, axis);
}

static arrangement arrange(const blocking *blocks, bool packed)
{
    arrangement order = {0};
    bool in_channels = packed && !blocks->into_batch;
    if (packed && blocks->into_batch)
        place_block(&order, blocks, 0);
    place(&order, BATCH, 0);
    if (blocks->channels_first)
        place_channels(&order, blocks, in_channels, 1);
    for (int i = 0; i < blocks->spatial; i++) {
        place(&order, SPACE + i, 1 + blocks->channels_first + i);
        if (!packed)
            place(&order, BLOCK + i, 1 + blocks->channels_first + i);
    }
    if (!blocks->channels_first)
        place_channels(&order, blocks, in_channels, 1 + blocks->spatial);
    return order;
}

/* Each axis of `x` holds one part of unknown size, and any number of a block's. */
static bool measure_parts(const frl_layer *layer, const frl_tensor *x, const arrangement *order,
                          blocking *blocks)
{
    frl_dims left = frl_dims_of(x);
    for (int i = 0; i < order->count; i++) {
        int axis = order->axes[i];
        if (order->parts[i] < BLOCK)
            continue;
        if (left.dims[axis] % blocks->sizes[order->parts[i]])
            return frl_layer_fail(layer, "axis %d of %s does not divide into blocks of %s", axis,
                                  FRL_SHAPE_OF(x),
                                  frl_shape_text_of(blocks->spatial, blocks->sizes + BLOCK).text);
        left.dims[axis] /= blocks->sizes[order->parts[i]];
    }
    for (int i = 0; i < order->count; i++)
        if (order->parts[i] < BLOCK)
            blocks->sizes[order->parts[i]] = left.dims[order->axes[i]];
    return true;
}

static frl_tensor *rearrange(const frl_layer *layer, frl_tensor *x, blocking *blocks, bool packing)
{
    arrangement from = arrange(blocks, !packing);
    arrangement to = arrange(blocks, packing);
    if (!x || !measure_parts(layer, x, &from, blocks))
        return NULL;
    frl_dims split = {from.count};
    int64_t place_of[PARTS] = {0};
    for (int i = 0; i < from.count; i++) {
        split.dims[i] = blocks->sizes[from.parts[i]];
        place_of[from.parts[i]] = i;
    }
    frl_tensor *parts = frl_reshape_to(x, &split);
    if (!parts) /* which also means that the products below are within the limits */
        return NULL;
    frl_dims joined = {x->rank, {1, 1, 1, 1, 1}};
    int64_t permutation[PARTS] = {0};
    for (int i = 0; i < to.count; i++) {
        permutation[i] = place_of[to.parts[i]];
        joined.dims[to.axes[i]] *= blocks->sizes[to.parts[i]];
    }
    return frl_reshape_to(frl_make_transpose(parts, (size_t)to.count, permutation), &joined);
}

/* A sign of -1 crops. */
static frl_tensor *pad_space(const frl_layer *layer, frl_tensor *x, const blocking *blocks,
                             int sign)
{
    int64_t pads[2 * FRL_MOST_SPATIAL];
    int64_t axes[FRL_MOST_SPATIAL];
    if (!frl_read_list(layer, FRL_ATTR_PADS, 2 * blocks->spatial, 0, pads))
        return NULL;
    for (int i = 0; i < blocks->spatial; i++) {
        axes[i] = 1 + blocks->channels_first + i;
        pads[i] *= sign;
        pads[blocks->spatial + i] *= sign;
    }
    frl_layer *pad = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_set_ints(pad, FRL_ATTR_AXES, (size_t)blocks->spatial, axes);
    frl_layer_set_ints(pad, FRL_ATTR_PADS, 2 * (size_t)blocks->spatial, pads);
    return frl_layer_end(pad);
}

bool frl_blocks_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    blocking blocks = {
        .spatial = x->rank - 2,
        .channels_first = frl_layer_int(layer, FRL_ATTR_CHANNELS_FIRST),
        .into_batch = layer->op == FRL_OP_SPACE_TO_BATCH || layer->op == FRL_OP_BATCH_TO_SPACE,
        .channel_is_slower = frl_layer_int(layer, FRL_ATTR_REVERSE),
    };
    if (!frl_check_rank(layer, x, "the input", 3, FRL_MOST_SPATIAL + 2) ||
        !frl_check_window(layer) ||
        !frl_read_list(layer, FRL_ATTR_WINDOW, blocks.spatial, 1, blocks.sizes + BLOCK))
        return false;
    if (layer->op == FRL_OP_SPACE_TO_DEPTH || layer->op == FRL_OP_SPACE_TO_BATCH)
        return frl_expand_to(results,
                             rearrange(layer, pad_space(layer, x, &blocks, 1), &blocks, true));
    return frl_expand_to(results,
                         pad_space(layer, rearrange(layer, x, &blocks, false), &blocks, -1));
}
