/* A border of zeros becomes the padding of a convolution, or of a pool that would count it. */
#include "passes/rewrite.h"

static bool pads_with_zero(const frl_layer *pad)
{
    const frl_tensor *x = frl_input(pad, 0);
    frl_tensor *value = frl_input(pad, 1);
    double stored = frl_tensor_zero_point(x, 0);
    if (frl_layer_int(pad, FRL_ATTR_BORDER) != FRL_BORDER_CONSTANT || !frl_keeps_encoding(pad))
        return false;
    if (value && !frl_constant_scalar(value, &stored))
        return false;
    return stored == frl_tensor_zero_point(x, 0);
}

/* A maximum ignores its padding, and so does a mean's divisor unless it is told not to. */
static bool pool_counts_zeros(const frl_layer *pool, const int64_t *own, const int64_t *total)
{
    size_t spatial;
    const int64_t *window = frl_layer_ints(pool, FRL_ATTR_WINDOW, &spatial);
    if (frl_function_of(pool) != FRL_FN_MEAN || !frl_type_is_float(pool->outputs[0]->type) ||
        frl_layer_int(pool, FRL_ATTR_CEIL_MODE) || !spatial)
        return false;
    for (size_t i = 0; i < 2 * spatial; i++) {
        if ((own[i] && !frl_layer_int(pool, FRL_ATTR_COUNT_PADDING)) ||
            total[i] >= window[i % spatial])
            return false;
    }
    return true;
}

bool frl_fold_padding(frl_layer *layer)
{
    const frl_layer *pad = frl_feeder(frl_input(layer, 0), FRL_OP_PAD);
    if (!pad || !pads_with_zero(pad) || !frl_tensor_count(frl_input(pad, 0)))
        return false;
    size_t rank = (size_t)pad->outputs[0]->rank;
    size_t spatial = rank - 2;
    const int64_t *border = frl_layer_ints(pad, FRL_ATTR_PADS, NULL);
    if (border[0] || border[rank - 1] || border[rank] || border[2 * rank - 1])
        return false;

    const int64_t *own = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    int64_t total[2 * FRL_MAX_RANK] = {0};
    for (size_t i = 0; i < spatial; i++) {
        total[i] = own[i] + border[1 + i];
        total[spatial + i] = own[spatial + i] + border[rank + 1 + i];
    }
    if (layer->op == FRL_OP_POOL && !pool_counts_zeros(layer, own, total))
        return false;

    frl_edit_include(pad);
    frl_layer *folded = frl_begin_with(layer, frl_input(pad, 0));
    frl_layer_set_ints(folded, FRL_ATTR_PADS, 2 * spatial, total);
    if (layer->op == FRL_OP_POOL)
        frl_layer_set_int(folded, FRL_ATTR_COUNT_PADDING, 1);
    return frl_replace(layer, frl_layer_end(folded));
}

/* Cutting a border off a convolution's output is padding its input less. */
bool frl_fold_crop(frl_layer *layer)
{
    const frl_tensor *whole = frl_input(layer, 0);
    const frl_layer *conv = frl_sole_feeder(whole, FRL_OP_CONV);
    if (!conv || !frl_keeps_encoding(layer))
        return false;
    const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
    const int64_t *strides = frl_layer_ints(conv, FRL_ATTR_STRIDES, NULL);
    const int64_t *own = frl_layer_ints(conv, FRL_ATTR_PADS, NULL);
    int spatial = whole->rank - 2;
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t cut = whole->dims[axis] - layer->outputs[0]->dims[axis];
        int i = axis - 1;
        bool is_spatial = i >= 0 && i < spatial;
        if (steps[axis] != 1 || (cut && !is_spatial))
            return false;
        if (!is_spatial)
            continue;
        pads[i] = own[i] - starts[axis] * strides[i];
        pads[spatial + i] = own[spatial + i] - (cut - starts[axis]) * strides[i];
        if (pads[i] < 0 || pads[spatial + i] < 0)
            return false;
    }
    frl_edit_lead(conv);
    frl_layer *folded = frl_begin_with(conv, frl_input(conv, 0));
    frl_layer_set_ints(folded, FRL_ATTR_PADS, 2 * (size_t)spatial, pads);
    return frl_replace(layer, frl_layer_end(folded));
}
