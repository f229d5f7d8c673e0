/* The operators of detectors that sample a picture at computed places. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* Interpolates [N, H, W, C] at a grid [N, h, w, 2] in pixels, column first, with zeros outside. */
static frl_tensor *sample(frl_tensor *x, frl_tensor *grid)
{
    frl_layer *layer = frl_layer_begin(graph_of(x), FRL_OP_GRID_SAMPLE, FRL_TENSORS(x, grid));
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, FRL_INTERPOLATION_LINEAR);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, FRL_COORDINATES_ASYMMETRIC);
    return frl_layer_end(layer);
}

static frl_tensor *channels_last(frl_tensor *x)
{
    return frl_make_transpose(x, FRL_INTS(0, 2, 3, 1));
}

static frl_tensor *channels_first(frl_tensor *x)
{
    return frl_make_transpose(x, FRL_INTS(0, 3, 1, 2));
}

/* The coordinates of every element of that shape, multiplied by a list of steps. */
static frl_tensor *lattice(onnx_node *node, frl_tensor *shape, const char *steps)
{
    return product(frl_make_lattice(shape), frl_onnx_list_or(node, steps, 1));
}

/* [pictures, output pixels, taps, 2] */
static frl_tensor *deformed_grid(onnx_node *node, frl_tensor *pictures, frl_tensor *kernel,
                                 frl_tensor *sizes)
{
    frl_tensor *pads = frl_make_slice(frl_onnx_list_or(node, "pads", 0), 0, 0, 2);
    frl_tensor *corners = minus(lattice(node, sizes, "strides"), pads);
    frl_tensor *regular = plus(unsqueeze(lattice(node, kernel, "dilations"), 2),
                               frl_make_transpose(corners, FRL_INTS(1, 0)));
    frl_tensor *offsets = reshape_to(
        node->inputs[2], JOIN(pictures, size_of(kernel), LIST(node->graph, 2), size_of(sizes)));
    return channels_first(frl_make_reversed(plus(offsets, cast_like(regular, offsets)), 2));
}

/* The samples of each output pixel form a line, which a convolution of that width then takes. */
frl_tensor *frl_onnx_deform_conv(onnx_node *node)
{
    frl_graph *graph = node->graph;
    frl_tensor *x = node->inputs[0];
    frl_tensor *filter = node->inputs[1];
    frl_tensor *kernel = dimensions(filter, 2, TO_THE_END);
    frl_tensor *sizes = dimensions(node->inputs[2], 2, TO_THE_END);
    frl_onnx_has(node, "kernel_shape");
    if (filter->is_constant && filter->rank != 4)
        return frl_onnx_refuse(node, "only two spatial axes are implemented");

    /* Each group of channels that shares its offsets is sampled as a picture of its own. */
    int64_t shares = frl_onnx_size(node, "offset_group", 1, 1);
    frl_tensor *pictures = scaled(dimension(x, 0), (double)shares);
    frl_tensor *depth = frl_make_binary_by(FRL_FN_DIV, dimension(x, 1), (double)shares);
    frl_tensor *line = JOIN(size_of(sizes), size_of(kernel));
    frl_tensor *apart = shares > 1 ? reshape_to(x, JOIN(pictures, depth, dimensions(x, 2, 4))) : x;
    frl_tensor *read = sample(channels_last(apart), deformed_grid(node, pictures, kernel, sizes));
    if (node->inputs[4]) {
        frl_tensor *mask = reshape_to(
            node->inputs[4], JOIN(pictures, LIST(graph, 1), size_of(kernel), size_of(sizes)));
        read = product(read, frl_make_transpose(mask, FRL_INTS(0, 3, 2, 1)));
    }
    if (shares > 1) {
        read = reshape_to(read, JOIN(dimension(x, 0), LIST(graph, shares), size_of(line), depth));
        read = reshape_to(frl_make_transpose(read, FRL_INTS(0, 2, 1, 3)),
                          JOIN(dimension(x, 0), line, dimension(x, 1)));
    }

    filter = reshape_to(channels_last(filter), JOIN(dimension(filter, 0), LIST(graph, 1),
                                                    size_of(kernel), dimension(filter, 1)));
    frl_layer *conv =
        frl_layer_begin(graph, FRL_OP_CONV, FRL_TENSORS(read, filter, node->inputs[3]));
    frl_layer_set_int(conv, FRL_ATTR_GROUPS, frl_onnx_size(node, "group", 1, 1));
    return channels_first(
        reshape_to(frl_layer_end(conv), JOIN(dimension(x, 0), sizes, dimension(filter, 0))));
}

/* Along one axis, where each bin of each region is sampled, and which samples to leave out: both
 * are [regions, bins, samples]. Each of the others has its region's share, [regions, 1, 1]. */
typedef struct samples {
    frl_tensor *places;
    frl_tensor *unused;
    frl_tensor *share;
} samples;

static samples spread_samples(onnx_node *node, int64_t axis, int64_t bins)
{
    static const onnx_choice modes[] = {{"half_pixel", true}, {"output_half_pixel", false}, {0}};
    bool centred =
        node->opset >= 16 && frl_onnx_choose(node, "coordinate_transformation_mode", modes);
    frl_tensor *corners = unsqueeze(frl_make_cast(node->inputs[1], FRL_FLOAT32), 1);
    corners =
        shifted(scaled(corners, frl_onnx_float(node, "spatial_scale", 1)), centred ? -0.5 : 0);
    frl_tensor *start = frl_make_slice(corners, 2, 3 - axis, 4 - axis);
    frl_tensor *length = minus(frl_make_slice(corners, 2, 5 - axis, 6 - axis), start);
    frl_tensor *bin = frl_make_binary_by(
        FRL_FN_DIV, centred ? length : frl_make_clamp(length, 1, INFINITY), (double)bins);

    int64_t ratio = frl_onnx_size(node, "sampling_ratio", 0, 0);
    frl_tensor *count = ratio ? scalar_like(bin, (double)ratio) : frl_make_unary(FRL_FN_CEIL, bin);
    frl_tensor *most =
        frl_make_clamp(frl_make_reduce(FRL_FN_MAX, count, 0, NULL, false), 1, INFINITY);
    frl_tensor *indices = cast_like(iota(frl_make_cast(most, FRL_INT64)), bin);
    /* For a maximum, spare samples repeat the last. */
    if (node->variant)
        indices =
            frl_make_binary(FRL_FN_MIN, indices, frl_make_clamp(shifted(count, -1), 0, INFINITY));
    frl_tensor *share = frl_make_unary(FRL_FN_RECIPROCAL, frl_make_clamp(count, 1, INFINITY));
    frl_tensor *steps = plus(unsqueeze(cast_like(iota(LIST(node->graph, bins)), bin), 1),
                             product(shifted(indices, 0.5), share));
    frl_tensor *places = plus(start, product(steps, bin));

    /* Up to a pixel outside the picture, a sample is taken at its edge. Further out it is zero. */
    frl_tensor *size = cast_like(dimension(node->inputs[0], axis), bin);
    frl_tensor *outside = frl_make_binary(FRL_FN_OR, frl_make_binary_by(FRL_FN_LESS, places, -1),
                                          frl_make_binary(FRL_FN_GREATER, places, size));
    frl_tensor *spare = frl_make_binary(FRL_FN_GREATER_EQUAL, indices, count);
    places = frl_make_binary(FRL_FN_MIN, frl_make_clamp(places, 0, INFINITY), shifted(size, -1));
    return (samples){places, frl_make_binary(FRL_FN_OR, outside, spare),
                     broadcast_to(share, frl_make_shape(bin))};
}

static frl_tensor *widen(frl_tensor *x, int64_t first, int64_t second)
{
    return frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, FRL_INTS(first, second));
}

/* Along one axis, the pixels that each bin reads, and their weights: [regions, bins, taps]. */
typedef struct taps {
    frl_tensor *pixels;
    frl_tensor *weights;
} taps;

/* The largest weighted pixel of each bin. `pictures` has each region's place in the batch. */
static frl_tensor *largest_tap(frl_tensor *x, frl_tensor *pictures, taps down, taps across)
{
    frl_tensor *tops = widen(product(as_index(pictures), dimension(x, 2)), 1, 2);
    frl_tensor *rows = product(plus(tops, as_index(down.pixels)), dimension(x, 3));
    frl_tensor *places = plus(widen(rows, 2, 4), widen(as_index(across.pixels), 1, 3));
    frl_tensor *pixels = reshape_to(channels_last(x), JOIN(LIST(graph_of(x), -1), dimension(x, 1)));
    frl_tensor *weights = product(widen(down.weights, 2, 4), widen(across.weights, 1, 3));
    frl_tensor *values = frl_make_gather(pixels, places, 0);
    weights = unsqueeze(cast_like(weights, x), 5);
    values = masked(product(values, weights), frl_make_binary_by(FRL_FN_EQUAL, weights, 0), 0);
    return channels_first(frl_make_reduce(FRL_FN_MAX, values, FRL_INTS(3, 4), false));
}

/* ONNX takes the largest of the four terms of each interpolation, and not of their sums. */
static taps interpolation_taps(samples along, frl_tensor *size)
{
    frl_tensor *low = frl_make_unary(FRL_FN_FLOOR, along.places);
    frl_tensor *high =
        frl_make_binary(FRL_FN_MIN, shifted(low, 1), shifted(cast_like(size, low), -1));
    frl_tensor *share = minus(along.places, low);
    frl_tensor *rest = masked(shifted(scaled(share, -1), 1), along.unused, 0);
    return (taps){frl_make_concat(2, FRL_TENSORS(low, high)),
                  frl_make_concat(2, FRL_TENSORS(rest, masked(share, along.unused, 0)))};
}

/* Corners round to whole pixels, and a bin covers every pixel that it touches. */
static taps covered_pixels(onnx_node *node, int64_t axis, int64_t bins)
{
    frl_tensor *corners = unsqueeze(frl_make_cast(node->inputs[1], FRL_FLOAT32), 1);
    corners = scaled(corners, frl_onnx_float(node, "spatial_scale", 1));
    frl_tensor *sizes =
        frl_make_unary(FRL_FN_FLOOR, shifted(frl_make_unary(FRL_FN_ABS, corners), 0.5));
    corners = product(frl_make_unary(FRL_FN_SIGN, corners), sizes);
    frl_tensor *start = frl_make_slice(corners, 2, 4 - axis, 5 - axis);
    frl_tensor *length = shifted(minus(frl_make_slice(corners, 2, 6 - axis, 7 - axis), start), 1);
    frl_tensor *bin =
        frl_make_binary_by(FRL_FN_DIV, frl_make_clamp(length, 1, INFINITY), (double)bins);
    frl_tensor *index = unsqueeze(cast_like(iota(LIST(node->graph, bins)), bin), 1);
    frl_tensor *size = cast_like(dimension(node->inputs[0], axis), bin);
    frl_tensor *edges[] = {frl_make_unary(FRL_FN_FLOOR, product(index, bin)),
                           frl_make_unary(FRL_FN_CEIL, product(shifted(index, 1), bin))};
    for (size_t i = 0; i < FRL_COUNT_OF(edges); i++)
        edges[i] =
            frl_make_binary(FRL_FN_MIN, frl_make_clamp(plus(edges[i], start), 0, INFINITY), size);

    frl_tensor *count = minus(edges[1], edges[0]);
    frl_tensor *most =
        frl_make_clamp(frl_make_reduce(FRL_FN_MAX, count, 0, NULL, false), 1, INFINITY);
    frl_tensor *pixels = plus(edges[0], cast_like(iota(frl_make_cast(most, FRL_INT64)), bin));
    pixels = frl_make_binary(FRL_FN_MIN, pixels, shifted(edges[1], -1));
    return (taps){frl_make_clamp(pixels, 0, INFINITY), frl_make_clamp(count, 0, 1)};
}

frl_tensor *frl_onnx_max_roi_pool(onnx_node *node)
{
    size_t count = 0;
    const int64_t *bins = frl_onnx_ints(node, "pooled_shape", &count);
    if (count != 2 || bins[0] < 1 || bins[1] < 1)
        return frl_onnx_reject(node, "its 'pooled_shape' must be two positive sizes");
    const taps down = covered_pixels(node, 2, bins[0]);
    const taps across = covered_pixels(node, 3, bins[1]);
    return largest_tap(node->inputs[0], flat(frl_make_slice(node->inputs[1], 1, 0, 1)), down,
                       across);
}

frl_tensor *frl_onnx_roi_align(onnx_node *node)
{
    static const onnx_choice modes[] = {{"avg", false}, {"max", true}, {0}};
    node->variant = frl_onnx_choose(node, "mode", modes);
    frl_graph *graph = node->graph;
    frl_tensor *x = node->inputs[0];
    samples down = spread_samples(node, 2, frl_onnx_size(node, "output_height", 1, 1));
    samples across = spread_samples(node, 3, frl_onnx_size(node, "output_width", 1, 1));
    if (node->variant) {
        const taps rows = interpolation_taps(down, dimension(x, 2));
        return largest_tap(x, node->inputs[2], rows, interpolation_taps(across, dimension(x, 3)));
    }

    /* The pictures of the batch are stacked into one tall picture. Unused samples lie outside. */
    frl_tensor *height = product(dimension(x, 0), dimension(x, 2));
    frl_tensor *tall = reshape_to(channels_last(x),
                                  JOIN(LIST(graph, 1), height, dimension(x, 3), dimension(x, 1)));
    frl_tensor *tops = cast_like(product(node->inputs[2], dimension(x, 2)), down.places);
    frl_tensor *rows = masked(plus(down.places, widen(tops, 1, 2)), down.unused, -2);
    frl_tensor *columns = masked(across.places, across.unused, -2);

    /* [regions, bins down, bins across, samples down, samples across, 2] */
    frl_tensor *bins = JOIN(dimensions(rows, 0, 2), dimension(columns, 1));
    frl_tensor *each = JOIN(dimension(rows, 2), dimension(columns, 2));
    rows = broadcast_to(widen(rows, 2, 4), JOIN(bins, each));
    columns = broadcast_to(widen(columns, 1, 3), JOIN(bins, each));
    frl_tensor *grid = frl_make_concat(5, FRL_TENSORS(unsqueeze(columns, 5), unsqueeze(rows, 5)));
    grid = reshape_to(grid, JOIN(LIST(graph, 1), size_of(bins), size_of(each), LIST(graph, 2)));

    frl_tensor *sums = frl_make_reduce(FRL_FN_ADD, sample(tall, grid), FRL_INTS(2), false);
    frl_tensor *share = unsqueeze(cast_like(product(down.share, across.share), x), 3);
    return channels_first(product(reshape_to(sums, JOIN(bins, dimension(x, 1))), share));
}
