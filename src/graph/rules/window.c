#include "graph/rules/window.h"

bool frl_check_window(const frl_layer *layer)
{
    int64_t least_pad = layer->op == FRL_OP_TRANSPOSE_CONV ? -INT32_MAX : 0;
    return frl_check_range(layer, FRL_ATTR_STRIDES, 1, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_DILATIONS, 1, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_WINDOW, 1, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_PADS, least_pad, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_OUTPUT_PADDING, 0, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_SIZES, 0, INT32_MAX) &&
           frl_check_range(layer, FRL_ATTR_PADDING, FRL_PADDING_EXPLICIT, FRL_PADDING_SAME_LEADING);
}

/* ---- To channels-last, with at least two spatial axes ---- */

/* Rotates the axes after the first. */
static frl_tensor *rotate_axes(frl_tensor *x, int by)
{
    if (!x)
        return NULL;
    int64_t permutation[FRL_MAX_RANK] = {0};
    for (int axis = 1; axis < x->rank; axis++)
        permutation[axis] = 1 + (axis - 1 + by + x->rank - 1) % (x->rank - 1);
    return frl_make_transpose(x, (size_t)x->rank, permutation);
}

frl_tensor *frl_channels_to_last(frl_tensor *x)
{
    return rotate_axes(x, 1);
}

frl_tensor *frl_channels_to_first(frl_tensor *x)
{
    return rotate_axes(x, -1);
}

static frl_tensor *add_height(frl_tensor *x)
{
    return frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, FRL_INTS(1));
}

/* Begins the layer again, with its input and its filter rearranged. */
static frl_layer *begin_rearranged(frl_layer *layer, frl_tensor *(*rearrange)(frl_tensor *))
{
    frl_tensor *filter = frl_input(layer, 1);
    frl_tensor *inputs[3] = {rearrange(frl_input(layer, 0)), NULL, frl_input(layer, 2)};
    inputs[1] = filter ? rearrange(filter) : NULL;
    return frl_begin_again(layer, inputs);
}

static frl_tensor *as_channels_last(frl_layer *layer)
{
    frl_layer *inner = begin_rearranged(layer, frl_channels_to_last);
    if (!inner)
        return NULL;
    frl_layer_unset(inner, FRL_ATTR_CHANNELS_FIRST);
    return frl_channels_to_first(frl_end_like(inner, layer->outputs[0]));
}

static frl_tensor *as_one_row(frl_layer *layer)
{
    static const frl_attr lists[] = {FRL_ATTR_STRIDES, FRL_ATTR_DILATIONS, FRL_ATTR_WINDOW,
                                     FRL_ATTR_SIZES, FRL_ATTR_OUTPUT_PADDING};
    frl_layer *inner = begin_rearranged(layer, add_height);
    int64_t pads[2];
    if (!inner || !frl_read_list(layer, FRL_ATTR_PADS, 2, 0, pads))
        return NULL;
    frl_layer_set_ints(inner, FRL_ATTR_PADS, FRL_INTS(0, pads[0], 0, pads[1]));
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++) {
        frl_list list = frl_list_of(layer, lists[i]);
        int64_t neutral = lists[i] != FRL_ATTR_OUTPUT_PADDING;
        if (list.count && frl_check_length(layer, lists[i], 1))
            frl_layer_set_ints(inner, lists[i], FRL_INTS(neutral, list.values[0]));
    }
    frl_tensor *row = frl_end_like(inner, layer->outputs[0]);
    return frl_make_with(FRL_OP_SQUEEZE, row, FRL_ATTR_AXES, FRL_INTS(1));
}

bool frl_window_expand(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *filter = frl_input(layer, 1);
    if (!frl_check_rank(layer, x, "the input", 3, FRL_MOST_SPATIAL + 2) ||
        (filter && !frl_check_rank(layer, filter, "the filter", x->rank, x->rank)))
        return false;
    if (frl_layer_int(layer, FRL_ATTR_CHANNELS_FIRST))
        return frl_expand_to(results, as_channels_last(layer));
    return x->rank == 3 && frl_expand_to(results, as_one_row(layer));
}

/* ---- Sizes and padding ---- */

typedef struct window_axis {
    int index;
    int64_t input;
    int64_t extent; /* of the dilated kernel */
    int64_t stride;
    int64_t leading;
    int64_t trailing;
    int64_t output_padding;
    int64_t output; /* FRL_OPEN until it is known */
} window_axis;

static void share_padding(const frl_layer *layer, window_axis *axis, int64_t total)
{
    total = FRL_MAX(total, 0);
    bool odd_leads = frl_layer_int(layer, FRL_ATTR_PADDING) == FRL_PADDING_SAME_LEADING;
    axis->leading = (total + odd_leads) / 2;
    axis->trailing = total - axis->leading;
}

static bool size_forward(const frl_layer *layer, window_axis *axis)
{
    if (frl_layer_int(layer, FRL_ATTR_PADDING) != FRL_PADDING_EXPLICIT) {
        axis->output = (axis->input + axis->stride - 1) / axis->stride;
        int64_t needed = (axis->output - 1) * axis->stride + axis->extent;
        share_padding(layer, axis, axis->output ? needed - axis->input : 0);
        return true;
    }
    bool ceil_mode = frl_layer_int(layer, FRL_ATTR_CEIL_MODE);
    int64_t padded = axis->input + axis->leading + axis->trailing;
    int64_t room = padded - axis->extent + (ceil_mode ? axis->stride - 1 : 0);
    if (room < 0 && axis->input > 0)
        return frl_layer_fail(layer,
                              "the window spans %" PRId64 " but spatial axis %d has only %" PRId64
                              " with its padding",
                              axis->extent, axis->index, padded);
    axis->output = room < 0 ? 0 : room / axis->stride + 1;
    if (!ceil_mode || !axis->output)
        return true;
    if ((axis->output - 1) * axis->stride >= axis->input + axis->leading)
        axis->output--; /* that window would start in the trailing padding */
    if (!frl_layer_int(layer, FRL_ATTR_COUNT_PADDING)) {
        int64_t needed = (axis->output - 1) * axis->stride + axis->extent;
        axis->trailing = FRL_MAX(needed - axis->input - axis->leading, 0);
    }
    return true;
}

static bool size_transposed(const frl_layer *layer, window_axis *axis)
{
    int64_t reach;
    if (!frl_checked_mul(axis->input - 1, axis->stride, &reach) || reach > INT32_MAX)
        return frl_fail_overflow(layer, FRL_ATTR_STRIDES);
    reach += axis->extent;
    if (frl_layer_int(layer, FRL_ATTR_PADDING) != FRL_PADDING_EXPLICIT) {
        if (axis->output == FRL_OPEN)
            axis->output = axis->input * axis->stride;
        share_padding(layer, axis, reach + axis->output_padding - axis->output);
    } else if (axis->output == FRL_OPEN) {
        axis->output = reach + axis->output_padding - axis->leading - axis->trailing;
        if (axis->output < 0)
            return frl_layer_fail(
                layer, "the pads remove %" PRId64 " but spatial axis %d has only %" PRId64,
                axis->leading + axis->trailing, axis->index, reach);
    }
    axis->trailing = reach - axis->leading - axis->output;
    return true;
}

bool frl_window_resolve(frl_layer *layer, const int64_t *kernel, int64_t channels)
{
    const frl_tensor *x = frl_input(layer, 0);
    int spatial = x->rank - 2;
    int64_t strides[FRL_MOST_SPATIAL];
    int64_t dilations[FRL_MOST_SPATIAL];
    int64_t pads[2 * FRL_MOST_SPATIAL];
    int64_t output_padding[FRL_MOST_SPATIAL];
    frl_dims shape = frl_dims_of(x);
    if (!frl_read_list(layer, FRL_ATTR_STRIDES, spatial, 1, strides) ||
        !frl_read_list(layer, FRL_ATTR_DILATIONS, spatial, 1, dilations) ||
        !frl_read_list(layer, FRL_ATTR_PADS, 2 * spatial, 0, pads) ||
        !frl_read_list(layer, FRL_ATTR_OUTPUT_PADDING, spatial, 0, output_padding) ||
        !frl_read_list(layer, FRL_ATTR_SIZES, spatial, FRL_OPEN, shape.dims + 1))
        return false;

    for (int i = 0; i < spatial; i++) {
        int64_t span;
        if (kernel[i] < 1)
            return frl_layer_fail(layer, "the window is empty along spatial axis %d", i);
        if (!frl_checked_mul(kernel[i] - 1, dilations[i], &span) || span >= INT32_MAX)
            return frl_fail_overflow(layer, FRL_ATTR_DILATIONS);
        window_axis axis = {i,       x->dims[i + 1],    span + 1,          strides[i],
                            pads[i], pads[spatial + i], output_padding[i], shape.dims[i + 1]};
        if (!(layer->op == FRL_OP_TRANSPOSE_CONV ? size_transposed : size_forward)(layer, &axis))
            return false;
        shape.dims[i + 1] = axis.output;
        pads[i] = axis.leading;
        pads[spatial + i] = axis.trailing;
    }
    shape.dims[spatial + 1] = channels;

    if (frl_layer_int(layer, FRL_ATTR_PADDING) || !frl_layer_int(layer, FRL_ATTR_COUNT_PADDING))
        frl_layer_unset(layer, FRL_ATTR_CEIL_MODE);
    frl_layer_unset(layer, FRL_ATTR_PADDING);
    frl_layer_unset(layer, FRL_ATTR_CHANNELS_FIRST);
    frl_layer_unset(layer, FRL_ATTR_OUTPUT_PADDING);
    frl_layer_unset(layer, FRL_ATTR_SIZES);
    frl_layer_set_ints(layer, FRL_ATTR_STRIDES, (size_t)spatial, strides);
    frl_layer_set_ints(layer, FRL_ATTR_DILATIONS, (size_t)spatial, dilations);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * (size_t)spatial, pads);
    return frl_give_shape(layer, 0, &shape);
}
