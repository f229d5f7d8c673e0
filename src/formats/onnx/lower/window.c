/* Convolution and pooling. */
#include <string.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* VALID is explicit padding that is none, whatever 'pads' says. */
enum {
    NO_PADDING = -1
};

static int padding_of(onnx_node *node)
{
    static const onnx_choice modes[] = {{"NOTSET", FRL_PADDING_EXPLICIT},
                                        {"VALID", NO_PADDING},
                                        {"SAME_UPPER", FRL_PADDING_SAME},
                                        {"SAME_LOWER", FRL_PADDING_SAME_LEADING},
                                        {0}};
    frl_onnx_has(node, "pads");
    return frl_onnx_choose(node, "auto_pad", modes);
}

frl_tensor *frl_onnx_explicit_pads(onnx_node *node, bool *automatic)
{
    int padding = padding_of(node);
    frl_tensor *pads = padding == FRL_PADDING_EXPLICIT ? frl_onnx_list(node, "pads") : NULL;
    *automatic = padding == FRL_PADDING_SAME || padding == FRL_PADDING_SAME_LEADING;
    return is_absent(pads) ? NULL : pads;
}

static void set_steps(onnx_node *node, frl_layer *layer)
{
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
    frl_onnx_pass_ints(node, "strides", layer, FRL_ATTR_STRIDES);
    frl_onnx_pass_ints(node, "dilations", layer, FRL_ATTR_DILATIONS);
}

static void set_padding(onnx_node *node, frl_layer *layer)
{
    int padding = padding_of(node);
    if (padding == FRL_PADDING_EXPLICIT)
        frl_onnx_pass_ints(node, "pads", layer, FRL_ATTR_PADS);
    else if (padding != NO_PADDING)
        frl_layer_set_int(layer, FRL_ATTR_PADDING, padding);
}

/* The attribute only repeats the filter's shape. */
static void check_kernel(onnx_node *node, const frl_tensor *filter)
{
    size_t count;
    const int64_t *kernel = frl_onnx_ints(node, "kernel_shape", &count);
    if (count && is_constant(filter) &&
        (count + 2 != (size_t)filter->rank ||
         memcmp(kernel, filter->dims + 2, count * sizeof *kernel) != 0))
        frl_onnx_reject(node, "'kernel_shape' does not match the filter, which is %s",
                        FRL_SHAPE_OF(filter));
}

frl_layer *frl_onnx_begin_conv(onnx_node *node, frl_tensor *x, frl_tensor *filter, frl_tensor *bias,
                               bool applied)
{
    check_kernel(node, filter);
    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_CONV, FRL_TENSORS(x, filter, bias));
    frl_layer_set_int(layer, FRL_ATTR_GROUPS, frl_onnx_size(node, "group", 1, 1));
    set_steps(node, layer);
    if (!applied)
        set_padding(node, layer);
    return layer;
}

frl_tensor *frl_onnx_conv(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    return frl_layer_end(frl_onnx_begin_conv(node, inputs[0], inputs[1], inputs[2], false));
}

/* From [C, O/groups, kernel...] to [O, C/groups, kernel...]. */
static frl_tensor *outputs_first(frl_tensor *filter, int64_t groups)
{
    frl_graph *graph = filter->graph;
    frl_tensor *kernel = dimensions(filter, 2, TO_THE_END);
    frl_tensor *inputs = frl_make_binary_by(FRL_FN_DIV, dimension(filter, 0), (double)groups);
    frl_tensor *grouped = reshape_to(
        filter, JOIN(LIST(graph, groups), inputs, dimension(filter, 1), size_of(kernel)));
    return reshape_to(frl_make_transpose(grouped, FRL_INTS(0, 2, 1, 3)),
                      JOIN(LIST(graph, -1), inputs, kernel));
}

frl_tensor *frl_onnx_conv_transpose(onnx_node *node)
{
    check_kernel(node, node->inputs[1]);
    int64_t groups = frl_onnx_size(node, "group", 1, 1);
    node->inputs[1] = outputs_first(node->inputs[1], groups);
    frl_tensor *sizes = frl_onnx_list(node, "output_shape");
    /* Some exporters include the batch and the channels. */
    if (!is_absent(sizes)) {
        frl_tensor *spatial = frl_make_shape(dimensions(node->inputs[1], 2, TO_THE_END));
        sizes = frl_make_cut(sizes, 0, frl_make_unary(FRL_FN_NEG, spatial), NULL);
    }

    frl_layer *layer = frl_layer_begin(node->graph, FRL_OP_TRANSPOSE_CONV, 3, node->inputs);
    frl_layer_set_int(layer, FRL_ATTR_GROUPS, groups);
    frl_onnx_pass_ints(node, "output_padding", layer, FRL_ATTR_OUTPUT_PADDING);
    set_steps(node, layer);
    if (is_absent(sizes)) {
        set_padding(node, layer);
    } else {
        frl_layer_bind(layer, FRL_ATTR_SIZES, sizes);
        bool upper = padding_of(node) == FRL_PADDING_SAME;
        frl_layer_set_int(layer, FRL_ATTR_PADDING,
                          upper ? FRL_PADDING_SAME : FRL_PADDING_SAME_LEADING);
    }
    return frl_layer_end(layer);
}

/* The leading and trailing padding of each spatial axis, added together. */
static frl_tensor *total_pads(onnx_node *node)
{
    frl_tensor *pads = frl_onnx_list_or(node, "pads", 0);
    if (!frl_onnx_has(node, "pads"))
        return pads;
    return frl_make_reduce(FRL_FN_ADD, frl_make_reshape(pads, FRL_INTS(2, -1)), FRL_INTS(0), false);
}

/* [overlaps, pixels]: which of a plane's values, counted by tap and then by block, fall on each
 * pixel. Where fewer do, the rest are the count of those values. */
static frl_tensor *sources_of_pixels(onnx_node *node, frl_tensor *counts)
{
    frl_tensor *image = node->inputs[1];
    frl_tensor *block = node->inputs[2];
    frl_tensor *strides = frl_onnx_list_or(node, "strides", 1);
    frl_tensor *dilations = frl_onnx_list_or(node, "dilations", 1);
    frl_tensor *taps = unsqueeze(frl_make_lattice(block), 1);
    frl_tensor *places = plus(product(taps, dilations), product(frl_make_lattice(counts), strides));
    /* Taps that are less than a stride apart never meet. */
    frl_tensor *apart = masked(strides, frl_make_binary_by(FRL_FN_GREATER, dilations, 1), 1);
    frl_tensor *overlaps = shifted(quotient(shifted(block, -1), apart), 1);
    frl_tensor *slots = broadcast_to(quotient(taps, apart), frl_make_shape(places));

    frl_tensor *count = product(size_of(block), size_of(counts));
    frl_tensor *table =
        frl_make_scatter(0, broadcast_to(count, JOIN(plus(image, total_pads(node)), overlaps)),
                         frl_make_concat(2, FRL_TENSORS(places, slots)),
                         reshape_to(iota(count), dimensions(places, 0, 2)));
    if (frl_onnx_has(node, "pads")) {
        frl_layer *crop = frl_begin_on(FRL_OP_PAD, table);
        frl_layer_bind(crop, FRL_ATTR_AXES, iota(frl_make_shape(image)));
        frl_layer_bind(crop, FRL_ATTR_PADS, scaled(frl_onnx_list(node, "pads"), -1));
        table = frl_layer_end(crop);
    }
    return frl_make_transpose(reshape_to(table, JOIN(size_of(image), size_of(overlaps))),
                              FRL_INTS(1, 0));
}

/* Each pixel gathers its values, and adds them up. */
frl_tensor *frl_onnx_col2im(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *image = node->inputs[1];
    frl_tensor *block = node->inputs[2];
    frl_tensor *reach =
        shifted(product(shifted(block, -1), frl_onnx_list_or(node, "dilations", 1)), 1);
    frl_tensor *travel = minus(plus(image, total_pads(node)), reach);
    frl_tensor *counts =
        shifted(frl_make_binary(FRL_FN_FLOOR_DIV, travel, frl_onnx_list_or(node, "strides", 1)), 1);

    frl_tensor *channels = quotient(dimension(x, 1), size_of(block));
    frl_tensor *count = product(size_of(block), size_of(counts));
    frl_tensor *rows = reshape_to(x, JOIN(product(dimension(x, 0), channels), count));
    rows = frl_make_with(FRL_OP_PAD, rows, FRL_ATTR_PADS, FRL_INTS(0, 0, 0, 1));
    rows = frl_make_gather(rows, sources_of_pixels(node, counts), 1);
    rows = frl_make_reduce(FRL_FN_ADD, rows, FRL_INTS(1), false);
    return reshape_to(rows, JOIN(dimension(x, 0), channels, image));
}

/* ---- Pooling ---- */

static frl_tensor *pool(onnx_node *node, frl_function function, frl_tensor *x, bool global)
{
    frl_layer *layer = frl_begin_on(FRL_OP_POOL, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (global) {
        frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
        return frl_layer_end(layer);
    }
    frl_onnx_require(node, "kernel_shape");
    frl_onnx_pass_ints(node, "kernel_shape", layer, FRL_ATTR_WINDOW);
    set_steps(node, layer);
    set_padding(node, layer);
    frl_onnx_pass_flag(node, "ceil_mode", false, layer, FRL_ATTR_CEIL_MODE);
    if (function == FRL_FN_MEAN)
        frl_onnx_pass_flag(node, "count_include_pad", false, layer, FRL_ATTR_COUNT_PADDING);
    return frl_layer_end(layer);
}

/* The variant ADD stands for the Lp norm. */
static frl_tensor *pool_values(onnx_node *node, bool global)
{
    frl_tensor *x = node->inputs[0];
    if (node->variant != FRL_FN_ADD)
        return pool(node, (frl_function)node->variant, x, global);
    double p = (double)frl_onnx_size(node, "p", 2, 1);
    frl_tensor *powers = frl_make_binary_by(FRL_FN_POW, frl_make_unary(FRL_FN_ABS, x), p);
    return frl_make_binary_by(FRL_FN_POW, pool(node, FRL_FN_ADD, powers, global), 1 / p);
}

/* Where each maximum lies in the whole of the flattened input. */
static frl_tensor *pool_indices(onnx_node *node, bool column_major)
{
    frl_tensor *x = frl_make_unscaled(node->inputs[0]);
    frl_tensor *spatial = dimensions(x, 2, TO_THE_END);
    frl_tensor *places = pool(node, FRL_FN_ARG_MAX, x, false);
    if (column_major) {
        frl_tensor *table = reshape_to(iota(size_of(spatial)), frl_make_reversed(spatial, 0));
        table = frl_layer_end(frl_begin_on(FRL_OP_TRANSPOSE, table));
        places = frl_make_gather(flat(table), places, 0);
    }
    frl_tensor *leading = dimensions(x, 0, 2);
    frl_tensor *planes = reshape_to(iota(size_of(leading)), JOIN(leading, ones_for(spatial)));
    return plus(places, product(planes, size_of(spatial)));
}

frl_tensor *frl_onnx_pool(onnx_node *node)
{
    if (node->variant == FRL_FN_MAX) {
        bool column_major = frl_onnx_int(node, "storage_order", 0);
        if (frl_onnx_wants(node, 1))
            node->outputs[1] = pool_indices(node, column_major);
    }
    return pool_values(node, false);
}

frl_tensor *frl_onnx_global_pool(onnx_node *node)
{
    return pool_values(node, true);
}

/* Indices that the model computes are a MaxPool's, so they count within that pool's input, whose
 * shape is the third operand. Given ones count within the inferred shape, which it then pads. */
frl_tensor *frl_onnx_max_unpool(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *indices = node->inputs[1];
    frl_tensor *wanted = is_absent(node->inputs[2]) ? NULL : node->inputs[2];
    frl_onnx_require(node, "kernel_shape");
    frl_tensor *strides = frl_onnx_list_or(node, "strides", 1);
    frl_tensor *travel = product(shifted(dimensions(x, 2, TO_THE_END), -1), strides);
    frl_tensor *sizes = minus(plus(travel, frl_onnx_list(node, "kernel_shape")), total_pads(node));
    frl_tensor *shape = wanted && indices->producer ? wanted : JOIN(dimensions(x, 0, 2), sizes);
    frl_tensor *zeros = filled(x->type, 0, size_of(shape));
    frl_tensor *y = reshape_to(scatter_elements(zeros, flat(indices), flat(x), 0), shape);
    if (!wanted)
        return y;
    return frl_make_bound(FRL_OP_PAD, y, FRL_ATTR_PADS,
                          JOIN(scaled(shape, 0), minus(wanted, shape)));
}

/* A depthwise convolution over the input and what came before it, the end of which it hands on. */
frl_tensor *frl_onnx_causal_conv(onnx_node *node)
{
    static const onnx_choice activations[] = {
        {"none", false}, {"silu", true}, {"swish", true}, {0}};
    frl_tensor **inputs = node->inputs;
    int64_t dilation = frl_onnx_size(node, "dilation", 1, 1);
    frl_tensor *history = scaled(shifted(dimension(inputs[1], 2), -1), (double)dilation);
    frl_tensor *past = inputs[3]
                           ? inputs[3]
                           : filled(inputs[0]->type, 0, JOIN(dimensions(inputs[0], 0, 2), history));
    frl_tensor *whole = frl_make_concat(2, FRL_TENSORS(past, inputs[0]));
    frl_tensor *length = dimension(inputs[0], 2);
    node->outputs[1] = frl_make_cut(whole, 2, length, NULL);

    frl_layer *layer =
        frl_layer_begin(node->graph, FRL_OP_CONV, FRL_TENSORS(whole, inputs[1], inputs[2]));
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
    frl_layer_set_int(layer, FRL_ATTR_DILATIONS, dilation);
    /* With no new steps, the history alone is one short of a window. */
    frl_tensor *none = LIST(node->graph, 0);
    frl_tensor *lack = cast_like(frl_make_binary(FRL_FN_EQUAL, length, none), length);
    frl_layer_bind(layer, FRL_ATTR_PADS, JOIN(none, lack));
    frl_tensor *y = frl_make_cut(frl_layer_end(layer), 2, none, length);
    return frl_onnx_choose(node, "activation", activations) ? frl_make_unary(FRL_FN_SILU, y) : y;
}
