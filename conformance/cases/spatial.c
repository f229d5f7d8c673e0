/* Products, and layers that slide over or sample spatial axes. */
#include <math.h>

#include "cases.h"

typedef struct window {
    int axes;
    int64_t sizes[3];
    int64_t strides[3];
    int64_t dilations[3];
    int64_t pads[6];
    frl_padding padding;
} window;

static int64_t reach_of(const window *w, int axis)
{
    return (w->sizes[axis] - 1) * w->dilations[axis] + 1;
}

/* Most windows in real models are square, and backends have paths of their own for those. */
static window pick_window(maker *m, bool dilated)
{
    static const int axes[] = {2, 2, 2, 2, 2, 2, 1, 3};
    static const int64_t sizes[] = {1, 1, 2, 3, 3, 3, 4, 5};
    static const int64_t strides[] = {1, 1, 1, 2, 2, 3};
    window w = {PICK_FROM(m, axes)};
    w.padding = (frl_padding)pick(m, FRL_PADDING_EXPLICIT, FRL_PADDING_SAME_LEADING);
    bool square = !one_in(m, 3);
    for (int axis = 0; axis < w.axes; axis++) {
        bool same = square && axis > 0;
        w.sizes[axis] = same ? w.sizes[0] : sizes[pick(m, 0, w.axes == 3 ? 3 : 7)];
        w.strides[axis] = same ? w.strides[0] : PICK_FROM(m, strides);
        w.dilations[axis] = same ? w.dilations[0] : 1 + (dilated && one_in(m, 4));
        for (int end = 0; end < 2 && w.padding == FRL_PADDING_EXPLICIT; end++)
            w.pads[end * w.axes + axis] = pick(m, 0, w.sizes[axis] / 2);
    }
    return w;
}

static void set_window(frl_layer *layer, const window *w)
{
    frl_layer_set_ints(layer, FRL_ATTR_STRIDES, (size_t)w->axes, w->strides);
    frl_layer_set_ints(layer, FRL_ATTR_DILATIONS, (size_t)w->axes, w->dilations);
    if (w->padding == FRL_PADDING_EXPLICIT)
        frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * (size_t)w->axes, w->pads);
    else
        frl_layer_set_int(layer, FRL_ATTR_PADDING, w->padding);
}

/* Gives `x` a shape on which the window fits at least once. */
static void fit_to_window(maker *m, const window *w, int64_t channels, operand *x)
{
    x->rank = w->axes + 2;
    x->dims[0] = 1 + one_in(m, 5);
    for (int axis = 0; axis < w->axes; axis++) {
        int64_t least = reach_of(w, axis) - w->pads[axis] - w->pads[w->axes + axis];
        least = w->padding == FRL_PADDING_EXPLICIT && least > 1 ? least : 1;
        x->dims[axis + 1] = least + pick(m, 0, w->axes == 3 ? 2 : 5 + 7 * axis);
    }
    x->dims[w->axes + 1] = channels;
}

/* An int32 case is one of bytes whose exact sum is the result. */
static operand product_operand(maker *m)
{
    if (m->type != FRL_INT32)
        return plain_operand(m);
    operand x = {one_in(m, 2) ? FRL_UINT8 : FRL_INT8};
    quantise(m, &x, 1);
    return x;
}

static void choose_weights(maker *m, const operand *x, double depth, operand *weights)
{
    weights->type = x->type;
    if (frl_type_is_float(x->type)) {
        set_range(weights, -2 / sqrt(depth), 2 / sqrt(depth));
        return;
    }
    if (x->type == FRL_INT16 || (x->type == FRL_UINT8 && one_in(m, 3)))
        weights->type = FRL_INT8;
    quantise(m, weights, m->type == FRL_INT32 ? 1 : 0);
    if (weights->type == FRL_INT8 && (x->type == FRL_INT16 || !one_in(m, 4)))
        weights->zero_point = 0;
    weights->per_channel = m->type != FRL_INT32 && one_in(m, 2);
}

frl_layer *begin_product(maker *m, frl_op op, const operand *x, operand *weights, operand *y)
{
    int64_t channels = weights->dims[weights->channel_axis];
    int64_t depth = op == FRL_OP_MATMUL
                        ? weights->dims[2 * weights->rank - 3 - weights->channel_axis]
                        : operand_count(weights) / channels;
    choose_weights(m, x, (double)depth, weights);
    bool varies = one_in(m, op == FRL_OP_MATMUL ? 3 : 10);
    weights->per_channel &= !varies;
    frl_tensor *operands[3] = {x->tensor,
                               varies ? add_input(m, weights) : add_constant(m, weights)};

    *y = (operand){m->type};
    operand bias = {m->type, 1, {channels}};
    if (!frl_type_is_float(m->type)) {
        double gain = pick_gain(m, 127 * sqrt((double)depth));
        bias.type = m->type == FRL_INT16 ? FRL_INT64 : FRL_INT32;
        set_range(&bias, -ceil(20 * gain), ceil(20 * gain));
        if (m->type != FRL_INT32)
            quantise(m, y, x->scale * weights->scale * gain);
    }
    if (one_in(m, 2))
        operands[2] = add_constant(m, &bias);
    frl_layer *layer = frl_layer_begin(m->graph, op, 3, operands);
    set_result(layer, y);
    pick_rounding(m, layer, y);
    if (m->type != FRL_INT32)
        pick_clamp(m, layer, y);
    return layer;
}

/* Dense, depthwise (sometimes with a multiplier), or in a few groups. */
static frl_layer *begin_convolution(maker *m, frl_op op, const window *w, int64_t most_channels)
{
    int64_t form = pick(m, 0, 5);
    int64_t groups = 1;
    int64_t inputs = 1;
    int64_t outputs = 1;
    if (form == 3 || form == 4) {
        groups = pick_size(m, most_channels);
        outputs += one_in(m, 4);
    } else {
        groups = form == 5 ? pick(m, 2, 3) : 1;
        inputs = pick_size(m, most_channels / groups / (w->sizes[0] > 3 ? 4 : 1));
        outputs = pick_size(m, most_channels / groups);
    }
    operand x = product_operand(m);
    fit_to_window(m, w, groups * inputs, &x);
    add_input(m, &x);
    operand filter = {.rank = x.rank, .dims = {groups * outputs}};
    for (int axis = 0; axis < w->axes; axis++)
        filter.dims[axis + 1] = w->sizes[axis];
    filter.dims[w->axes + 1] = inputs;
    operand y;
    frl_layer *layer = begin_product(m, op, &x, &filter, &y);
    frl_layer_set_int(layer, FRL_ATTR_GROUPS, groups);
    return layer;
}

void make_conv(maker *m)
{
    window w = pick_window(m, true);
    frl_layer *layer = begin_convolution(m, FRL_OP_CONV, &w, w.sizes[0] == 1 ? 100 : 45);
    set_window(layer, &w);
    finish(m, layer);
}

void make_transpose_conv(maker *m)
{
    window w = pick_window(m, true);
    int64_t extra[3] = {0};
    for (int axis = 0; axis < w.axes && w.padding == FRL_PADDING_EXPLICIT; axis++) {
        if (w.pads[axis] + w.pads[w.axes + axis] >= reach_of(&w, axis))
            w.pads[axis] = 0;
        extra[axis] = pick(m, 0, w.strides[axis] - 1);
    }
    frl_layer *layer = begin_convolution(m, FRL_OP_TRANSPOSE_CONV, &w, 17);
    set_window(layer, &w);
    if (w.padding == FRL_PADDING_EXPLICIT)
        frl_layer_set_ints(layer, FRL_ATTR_OUTPUT_PADDING, (size_t)w.axes, extra);
    finish(m, layer);
}

void make_matmul(maker *m)
{
    bool transpose_a = one_in(m, 4);
    bool transpose_b = one_in(m, 2);
    int64_t rows = pick_size(m, 33);
    int64_t depth = pick_size(m, 300);
    int64_t columns = pick_size(m, 100);
    operand a = product_operand(m);
    operand b = {0};
    int64_t batch_axes = one_in(m, 3) ? pick(m, 1, 2) : 0;
    bool shared = one_in(m, 2);
    while (a.rank < batch_axes) {
        int64_t size = pick(m, 1, 3);
        a.dims[a.rank++] = one_in(m, 4) ? 1 : size;
        if (!shared)
            b.dims[b.rank++] = one_in(m, 4) ? 1 : size;
    }
    a.dims[a.rank++] = transpose_a ? depth : rows;
    a.dims[a.rank++] = transpose_a ? rows : depth;
    b.channel_axis = b.rank + !transpose_b;
    b.dims[b.rank++] = transpose_b ? columns : depth;
    b.dims[b.rank++] = transpose_b ? depth : columns;
    add_input(m, &a);
    operand y;
    frl_layer *layer = begin_product(m, FRL_OP_MATMUL, &a, &b, &y);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_A, transpose_a);
    frl_layer_set_int(layer, FRL_ATTR_TRANSPOSE_B, transpose_b);
    finish(m, layer);
}

void make_pool(maker *m)
{
    static const frl_function functions[] = {FRL_FN_MAX,     FRL_FN_MEAN, FRL_FN_MAX, FRL_FN_MEAN,
                                             FRL_FN_ARG_MAX, FRL_FN_ADD,  FRL_FN_L2};
    frl_function function =
        functions[pick_turn(m, frl_type_is_float(m->type) ? COUNT_OF(functions) : 5)];
    bool dilated = one_in(m, 5);
    window w = pick_window(m, dilated);
    if (dilated) {
        /* Padding could leave a dilated window with no value in it. */
        w.padding = FRL_PADDING_EXPLICIT;
        for (size_t i = 0; i < COUNT_OF(w.pads); i++)
            w.pads[i] = 0;
    }
    operand x = plain_operand(m);
    fit_to_window(m, &w, pick_size(m, 65), &x);
    x.special = function == FRL_FN_MAX && one_in(m, 5);
    frl_layer *layer = begin_on(m, FRL_OP_POOL, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (!one_in(m, 6)) {
        frl_layer_set_ints(layer, FRL_ATTR_WINDOW, (size_t)w.axes, w.sizes);
        set_window(layer, &w);
        if (w.padding == FRL_PADDING_EXPLICIT)
            pick_switch(m, layer, FRL_ATTR_CEIL_MODE);
        if (function == FRL_FN_MEAN)
            pick_switch(m, layer, FRL_ATTR_COUNT_PADDING);
    }
    if (function != FRL_FN_ARG_MAX && !x.special)
        pick_clamp(m, layer, &x);
    finish(m, layer);
}

/* Integers made from a float layer's results may differ between backends, so quantised cases keep
 * to the positions that have an integer form. */
static void pick_sampling(maker *m, frl_layer *layer, const operand *x)
{
    static const frl_interpolation kinds[] = {FRL_INTERPOLATION_NEAREST, FRL_INTERPOLATION_LINEAR,
                                              FRL_INTERPOLATION_LINEAR, FRL_INTERPOLATION_CUBIC};
    frl_interpolation kind = kinds[pick_turn(m, frl_type_is_float(x->type) ? COUNT_OF(kinds) : 3)];
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, kind);
    bool any = frl_type_is_float(x->type) || kind == FRL_INTERPOLATION_NEAREST;
    int64_t last = any && one_in(m, 3) ? FRL_COORDINATES_REGION : FRL_COORDINATES_ALIGN_CORNERS;
    int64_t coordinates = pick(m, 0, last);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, coordinates);
    if (coordinates == FRL_COORDINATES_REGION)
        frl_layer_set_floats(layer, FRL_ATTR_REGION, 4, (double[]){0.125, 0.25, 0.875, 0.75});
    if (kind == FRL_INTERPOLATION_NEAREST)
        frl_layer_set_int(layer, FRL_ATTR_NEAREST, pick(m, 0, FRL_NEAREST_HALF_UP));
    if (kind == FRL_INTERPOLATION_NEAREST && one_in(m, 3))
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    if (kind == FRL_INTERPOLATION_LINEAR)
        pick_rounding(m, layer, x);
    if (kind == FRL_INTERPOLATION_CUBIC) {
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, one_in(m, 2) ? -0.5 : -0.75);
        pick_switch(m, layer, FRL_ATTR_EXCLUDE_OUTSIDE);
    }
    if (kind != FRL_INTERPOLATION_NEAREST && frl_type_is_float(x->type) && one_in(m, 6))
        frl_layer_set_int(layer, FRL_ATTR_ANTIALIAS, 1);
}

static operand pick_image(maker *m)
{
    operand x = plain_operand(m);
    x.rank = 4;
    x.dims[0] = 1 + one_in(m, 5);
    x.dims[1] = pick(m, 1, 6);
    x.dims[2] = pick(m, 1, 9);
    x.dims[3] = pick_size(m, 33);
    return x;
}

void make_resize(maker *m)
{
    operand x = pick_image(m);
    frl_layer *layer = begin_on(m, FRL_OP_RESIZE, &x);
    int64_t first = 1 + one_in(m, 8);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, 2, (int64_t[]){first, first + 1});
    if (one_in(m, 3)) {
        double unusual = frl_type_is_float(x.type) ? 1.5 : 3;
        double factor = one_in(m, 3) ? unusual : 2;
        frl_layer_set_floats(layer, FRL_ATTR_FACTORS, 2, (double[]){factor, factor});
    } else {
        int64_t sizes[2] = {pick(m, 1, 11)};
        sizes[1] = pick(m, 1, 17);
        frl_layer_set_ints(layer, FRL_ATTR_SIZES, 2, sizes);
    }
    pick_sampling(m, layer, &x);
    finish(m, layer);
}

void make_grid_sample(maker *m)
{
    static const frl_border borders[] = {FRL_BORDER_CONSTANT, FRL_BORDER_EDGE, FRL_BORDER_REFLECT};
    operand x = pick_image(m);
    operand grid = {m->type, 4, {x.dims[0], pick(m, 1, 5), 0, 2}};
    grid.dims[2] = pick(m, 1, 7);
    set_range(&grid, -1.25, 1.25);
    add_input(m, &x);
    add_input_or_constant(m, &grid);
    frl_layer *layer =
        frl_layer_begin(m->graph, FRL_OP_GRID_SAMPLE, 2, (frl_tensor *[]){x.tensor, grid.tensor});
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, (int64_t)pick_turn(m, 3));
    frl_layer_set_int(layer, FRL_ATTR_BORDER, PICK_FROM(m, borders));
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES,
                      pick(m, FRL_COORDINATES_HALF_PIXEL, FRL_COORDINATES_ALIGN_CORNERS));
    finish(m, layer);
}
