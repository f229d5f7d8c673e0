/* TensorFlow writes a dilated convolution as SPACE_TO_BATCH, a plain one and BATCH_TO_SPACE. By now
 * those two are transposes between reshapes, and a PAD and a SLICE that fold/padding.c takes. */
#include "passes/rewrite.h"

static bool has_permutation(const frl_layer *transpose, size_t rank, const int64_t *axes)
{
    return transpose && transpose->outputs[0]->rank == (int)rank && frl_keeps_encoding(transpose) &&
           !memcmp(frl_permutation_of(transpose).axes, axes, rank * sizeof *axes);
}

/* The layer before the reshape that made `x`. */
static const frl_layer *before_reshape(const frl_tensor *x, frl_op op)
{
    const frl_layer *reshape = frl_sole_feeder(x, FRL_OP_RESHAPE);
    return reshape ? frl_sole_feeder(frl_input(reshape, 0), op) : NULL;
}

/* Whether `parts` is [block, block, batch, height, width, channels], and `whole` joins the three.
 */
static bool is_blocked(const frl_tensor *parts, const frl_tensor *whole, const int64_t *blocks)
{
    return whole->rank == 4 && !memcmp(parts->dims, blocks, 3 * sizeof *blocks) &&
           !memcmp(parts->dims + 3, whole->dims + 1, 3 * sizeof *blocks);
}

static void scale_by_blocks(frl_layer *conv, frl_attr attr, const int64_t *blocks)
{
    size_t count;
    const int64_t *values = frl_layer_ints(conv, attr, &count);
    int64_t scaled_values[4] = {0};
    for (size_t i = 0; i < count; i++)
        scaled_values[i] = values[i] * blocks[i % 2];
    frl_layer_set_ints(conv, attr, count, scaled_values);
}

static bool is_small(const frl_layer *conv, frl_attr attr, int64_t most)
{
    size_t count;
    const int64_t *values = frl_layer_ints(conv, attr, &count);
    for (size_t i = 0; i < count; i++) {
        if (values[i] > most)
            return false;
    }
    return true;
}

bool frl_recognise_dilation(frl_layer *layer)
{
    const frl_tensor *unpacked = frl_input(layer, 0);
    const frl_layer *conv = before_reshape(unpacked, FRL_OP_CONV);
    const frl_layer *pack = conv ? before_reshape(frl_input(conv, 0), FRL_OP_TRANSPOSE) : NULL;
    if (!has_permutation(layer, FRL_INTS(2, 3, 0, 4, 1, 5)) ||
        !has_permutation(pack, FRL_INTS(2, 4, 0, 1, 3, 5)))
        return false;
    const int64_t *blocks = pack->outputs[0]->dims;
    if (!is_blocked(pack->outputs[0], frl_input(conv, 0), blocks) ||
        !is_blocked(unpacked, conv->outputs[0], blocks) || !is_small(conv, FRL_ATTR_STRIDES, 1) ||
        !is_small(conv, FRL_ATTR_DILATIONS, INT16_MAX) ||
        !is_small(conv, FRL_ATTR_PADS, INT16_MAX) || FRL_MAX(blocks[0], blocks[1]) > INT16_MAX)
        return false;

    frl_edit_include(pack);
    frl_edit_lead(conv);
    frl_tensor *x =
        frl_make_reshape(frl_input(pack, 0), FRL_INTS(blocks[2], blocks[3] * blocks[0],
                                                      blocks[4] * blocks[1], blocks[5]));
    frl_layer *dilated = frl_begin_with(conv, x);
    if (dilated) {
        scale_by_blocks(dilated, FRL_ATTR_DILATIONS, blocks);
        scale_by_blocks(dilated, FRL_ATTR_PADS, blocks);
    }
    return frl_replace(layer, frl_reshape_as(frl_layer_end(dilated), layer->outputs[0]));
}
