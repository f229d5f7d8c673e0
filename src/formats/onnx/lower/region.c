/* The operators of detectors that sample a picture at computed places, all through GRID_SAMPLE. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* Interpolates [N, C, H, W] at places [N, h, w, 2] in pixels, row first, with zeros outside. */
static frl_tensor *sample(frl_tensor *x, frl_tensor *places)
{
    /* In float32, the way to the grid's units and back would move a place off its pixel. */
    places = frl_make_cast(places, FRL_FLOAT64);
    frl_tensor *sizes = cast_like(dimensions(x, 2, TO_THE_END), places);
    frl_tensor *grid = shifted(quotient(shifted(scaled(places, 2), 1), sizes), -1);
    grid = frl_make_reversed(grid, -1);
    frl_layer *layer = frl_layer_begin(graph_of(x), FRL_OP_GRID_SAMPLE, FRL_TENSORS(x, grid));
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST, true);
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, FRL_INTERPOLATION_LINEAR);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, FRL_COORDINATES_HALF_PIXEL);
    return frl_layer_end(layer);
}

/* The coordinates of every element of that shape, multiplied by a list of steps. */
static frl_tensor *lattice(onnx_node *node, frl_tensor *shape, const char *steps)
{
    return product(frl_make_lattice(shape), frl_onnx_list_or(node, steps, 1));
}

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
    frl_tensor *pictures =
        scaled(dimension(x, 0), (double)frl_onnx_size(node, "offset_group", 1, 1));
    frl_tensor *pads = frl_make_slice(frl_onnx_list_or(node, "pads", 0), 0, 0, 2);
    frl_tensor *regular = plus(unsqueeze(lattice(node, kernel, "dilations"), 1),
                               minus(lattice(node, sizes, "strides"), pads));
    frl_tensor *offsets = reshape_to(
        node->inputs[2], JOIN(pictures, size_of(kernel), LIST(graph, 2), size_of(sizes)));
    offsets = frl_make_transpose(offsets, FRL_INTS(0, 1, 3, 2));
    frl_tensor *taps = sample(reshape_to(x, JOIN(pictures, LIST(graph, -1), dimensions(x, 2, 4))),
                              plus(offsets, cast_like(regular, offsets)));
    if (node->inputs[4])
        taps = product(
            taps, reshape_to(node->inputs[4], JOIN(pictures, LIST(graph, 1, -1), size_of(sizes))));

    frl_tensor *groups = LIST(graph, frl_onnx_size(node, "group", 1, 1), -1);
    frl_tensor *rows = reshape_to(filter, JOIN(groups, size_of(dimensions(filter, 1, TO_THE_END))));
    frl_tensor *columns = reshape_to(taps, JOIN(dimension(x, 0), groups, size_of(sizes)));
    frl_tensor *y = reshape_to(frl_make_matmul(rows, columns, false),
                               JOIN(dimension(x, 0), dimension(filter, 0), sizes));
    return node->inputs[3] ? plus(y, frl_make_along(node->inputs[3], y, 1)) : y;
}

/* Along one axis, where each bin of each region is sampled, and how much each sample counts. Both
 * are [regions, bins, samples]; a region that needs fewer samples gives the rest no weight. */
typedef struct samples {
    frl_tensor *places;
    frl_tensor *weights;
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
    frl_tensor *share = frl_make_unary(FRL_FN_RECIPROCAL, frl_make_clamp(count, 1, INFINITY));
    frl_tensor *steps = plus(unsqueeze(cast_like(iota(LIST(node->graph, bins)), bin), 1),
                             product(shifted(indices, 0.5), share));
    frl_tensor *places = plus(start, product(steps, bin));

    /* Up to a pixel outside the picture, a sample is taken at its edge. Further out it is zero. */
    frl_tensor *size = cast_like(dimension(node->inputs[0], axis), bin);
    frl_tensor *weights = masked(share, frl_make_binary(FRL_FN_GREATER_EQUAL, indices, count), 0);
    weights = masked(weights, frl_make_binary_by(FRL_FN_LESS, places, -1), 0);
    weights = masked(weights, frl_make_binary(FRL_FN_GREATER, places, size), 0);
    places = frl_make_binary(FRL_FN_MIN, frl_make_clamp(places, 0, INFINITY), shifted(size, -1));
    return (samples){places, weights};
}

static frl_tensor *widen(frl_tensor *x, int64_t first, int64_t second)
{
    return frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, FRL_INTS(first, second));
}

frl_tensor *frl_onnx_roi_align(onnx_node *node)
{
    static const onnx_choice modes[] = {{"avg", 0}, {0}};
    frl_onnx_choose(node, "mode", modes);
    frl_graph *graph = node->graph;
    samples down = spread_samples(node, 2, frl_onnx_size(node, "output_height", 1, 1));
    samples across = spread_samples(node, 3, frl_onnx_size(node, "output_width", 1, 1));

    /* The pictures of the batch are stacked into one tall picture. */
    frl_tensor *x = node->inputs[0];
    frl_tensor *tall =
        reshape_to(frl_make_transpose(x, FRL_INTS(1, 0, 2, 3)),
                   JOIN(LIST(graph, 1), dimension(x, 1), LIST(graph, -1), dimension(x, 3)));
    frl_tensor *tops = cast_like(product(node->inputs[2], dimension(x, 2)), down.places);
    frl_tensor *rows = widen(plus(down.places, widen(tops, 1, 2)), 3, 4);
    frl_tensor *columns = widen(across.places, 1, 2);

    frl_tensor *weights = product(widen(down.weights, 3, 4), widen(across.weights, 1, 2));
    frl_tensor *shape = frl_make_shape(weights);
    frl_tensor *places =
        frl_make_concat(5, FRL_TENSORS(unsqueeze(broadcast_to(rows, shape), 5),
                                       unsqueeze(broadcast_to(columns, shape), 5)));
    frl_tensor *values =
        sample(tall, reshape_to(places, JOIN(LIST(graph, 1, 1), size_of(shape), LIST(graph, 2))));
    values = masked(reshape_to(values, JOIN(dimension(x, 1), shape)),
                    frl_make_binary_by(FRL_FN_EQUAL, weights, 0), 0);
    values = product(values, cast_like(weights, x));
    return frl_make_transpose(frl_make_reduce(FRL_FN_ADD, values, FRL_INTS(3, 5), false),
                              FRL_INTS(1, 0, 2, 3));
}
