/* Depthwise convolution and pooling, and what they share with the products. */
#include <math.h>

#include "backends/opencl/kernel.h"

enum {
    MOST_REACH = 1 << 28,     /* of a window's coordinates, which are ints */
    MOST_DEPTHWISE_TAPS = 81, /* as its loops are unrolled */
    ITEMS_TO_FILL_A_UNIT = 1536,
    MOST_BYTE_TERMS = 16384, /* four sums of so many products of bytes fit in an int */
};

bool frl_cl_supports_window(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int axes = frl_tensor_rank(x) - 2;
    if (axes != 2 && (axes != 3 || frl_layer_op(layer) != FRL_OP_POOL))
        return frl_refuse(reason, "it takes two spatial axes, not %d", axes);
    const int64_t *taps = frl_layer_op(layer) == FRL_OP_POOL
                              ? frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL)
                              : frl_tensor_dims(frl_layer_input(layer, 1)) + 1;
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    for (int i = 0; i < axes; i++) {
        const double reach =
            (double)taps[i] * (double)frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL)[i] +
            (double)frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL)[i] * 4 + fabs((double)pads[i]) +
            fabs((double)pads[axes + i]);
        if (reach > MOST_REACH)
            return frl_refuse(reason, "its window reaches too far");
    }
    return true;
}

void frl_cl_window(frl_cl_builder *builder, const int64_t *taps)
{
    static const char *const names[] = {"TAPS",   "INPUT_SIZE", "OUTPUT_SIZE",
                                        "STRIDE", "DILATION",   "LEAD"};
    const frl_layer *layer = builder->layer;
    const int64_t *pairs[] = {
        taps,
        frl_tensor_dims(frl_layer_input(layer, 0)) + 1,
        frl_tensor_dims(frl_layer_output(layer, 0)) + 1,
        frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL),
        frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL),
        frl_layer_ints(layer, FRL_ATTR_PADS, NULL),
    };
    const int skipped = frl_tensor_rank(frl_layer_input(layer, 0)) - 4;
    for (size_t i = 0; i < FRL_COUNT_OF(names); i++) {
        if (taps)
            frl_cl_sizes(builder, names[i], 2, pairs[i] + skipped);
        else
            frl_cl_define(builder, "%s ((int2)1)", names[i]);
    }
}

void frl_cl_zero_points(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    if (frl_cl_is_float(x)) {
        frl_cl_define(builder, "X_ZERO 0");
        return;
    }
    frl_cl_size(builder, "X_ZERO", frl_tensor_zero_point(x, 0));
    const size_t count = frl_tensor_scale_count(w);
    bool is_uniform = true;
    for (size_t i = 1; i < count; i++)
        is_uniform &= frl_tensor_zero_point(w, i) == frl_tensor_zero_point(w, 0);
    if (is_uniform) {
        frl_cl_size(builder, "W_ONLY_ZERO", frl_tensor_zero_point(w, 0));
        frl_cl_define(builder, "W_ZERO(channel) W_ONLY_ZERO");
        return;
    }
    int32_t *table = frl_cl_new_table(builder, count * sizeof *table);
    for (size_t i = 0; table && i < count; i++)
        table[i] = frl_tensor_zero_point(w, i);
    frl_cl_table(builder, "W_ZEROS", FRL_INT32, table, count * sizeof *table);
    frl_cl_define(builder, "W_ZERO(channel) W_ZEROS_DATA[channel]");
}

const char *frl_cl_sum_type(const frl_layer *layer, int64_t terms)
{
    const bool of_bytes = frl_cl_element_size(frl_layer_input(layer, 0)) == 1 &&
                          frl_cl_element_size(frl_layer_input(layer, 1)) == 1;
    return of_bytes && terms <= MOST_BYTE_TERMS ? "int" : "long";
}

/* ---- Depthwise convolution ---- */

bool frl_cl_is_depthwise(const frl_layer *layer)
{
    const frl_tensor *w = frl_layer_op(layer) == FRL_OP_CONV ? frl_layer_input(layer, 1) : NULL;
    return w && frl_tensor_is_constant(w) && frl_tensor_rank(w) == 4 && frl_cl_last_dim(w) == 1 &&
           frl_tensor_dims(w)[0] == frl_layer_int(layer, FRL_ATTR_GROUPS) &&
           frl_cl_span(w, 1, 3) <= MOST_DEPTHWISE_TAPS;
}

/* The kernel's own operands are aligned if the results can be finished in quads. */
static int lanes_of(const frl_cl_builder *builder)
{
    return frl_cl_row_alignment(builder->cl, frl_layer_input(builder->layer, 0))
               ? frl_cl_lanes(builder)
               : 1;
}

static size_t depthwise_items(const frl_cl_builder *builder, frl_cl_tiling tiling)
{
    const int64_t *dims = frl_tensor_dims(frl_layer_output(builder->layer, 0));
    return (size_t)(dims[0] * dims[3] / lanes_of(builder)) *
           frl_divide_up((size_t)dims[1], tiling.tile_rows) *
           frl_divide_up((size_t)dims[2], tiling.tile_columns);
}

static void describe_tiled(frl_cl_builder *builder, const void *problem, frl_cl_tiling tiling)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *w = frl_layer_input(builder->layer, 1);
    const size_t channels = (size_t)frl_cl_last_dim(x);
    const size_t taps = (size_t)frl_cl_span(w, 1, 3);
    frl_cl_value_type(builder, x, frl_cl_sum_type(builder->layer, (int64_t)taps));
    frl_cl_zero_points(builder);
    frl_cl_operand(builder, "X", x);
    frl_cl_transposed(builder, "W", w, channels, taps);
    frl_cl_window(builder, frl_tensor_dims(w) + 1);
    frl_cl_size(builder, "IMAGES", frl_tensor_dims(x)[0]);
    frl_cl_size(builder, "CHANNELS", (int64_t)channels);
    frl_cl_define(builder, "TILE_ROWS %d", tiling.tile_rows);
    frl_cl_define(builder, "TILE_COLUMNS %d", tiling.tile_columns);
    frl_cl_finish(builder, lanes_of(builder));
    frl_cl_add_launch(builder, "depthwise", frl_cl_depthwise_source,
                      depthwise_items(builder, tiling), tiling.group_columns);
}

/* A larger tile loads less for each result, but leaves fewer work-items to fill the device. */
static double depthwise_cost(const frl_cl_builder *builder, frl_cl_tiling tiling)
{
    const int64_t *taps = frl_tensor_dims(frl_layer_input(builder->layer, 1)) + 1;
    const int64_t *strides = frl_layer_ints(builder->layer, FRL_ATTR_STRIDES, NULL);
    const double loads = (double)(((tiling.tile_rows - 1) * strides[0] + taps[0]) *
                                      ((tiling.tile_columns - 1) * strides[1] + taps[1]) +
                                  taps[0] * taps[1]) +
                         4.0 * tiling.tile_rows * tiling.tile_columns;
    const double waves = (double)depthwise_items(builder, tiling) / builder->cl->device.units / 512;
    return loads * (waves + 0.5) * (loads > 120 ? 2 : 1) * 100;
}

static void describe_depthwise(frl_cl_builder *builder)
{
    const int64_t *dilations = frl_layer_ints(builder->layer, FRL_ATTR_DILATIONS, NULL);
    const int64_t *strides = frl_layer_ints(builder->layer, FRL_ATTR_STRIDES, NULL);
    const bool can_tile = builder->specialises && dilations[0] * dilations[1] == 1 &&
                          strides[0] <= 2 && strides[1] <= 2;
    const bool tiles = can_tile && frl_cl_span(frl_layer_input(builder->layer, 1), 1, 3) <= 25;
    const uint16_t group = (uint16_t)frl_cl_group_size(builder, 2);
    const uint16_t most = tiles ? 4 : 1;
    frl_cl_tunable kernel = {UINT64_C(0xaf28ed22ef6e4925), describe_tiled};
    for (uint16_t rows = 1; rows <= most; rows *= 2) {
        for (uint16_t columns = 1; columns <= most; columns *= 2) {
            const frl_cl_tiling tiling = {rows, columns, 1, group, 1, 1};
            frl_cl_consider(&kernel.tilings, tiling, depthwise_cost(builder, tiling));
        }
    }
    /* A large window's weights fit in registers only a row at a time. Sharing them along a row pays
     * once there is more than enough work to hide the longer chain of loads. */
    if (can_tile && !tiles) {
        const size_t items = depthwise_items(builder, kernel.tilings.tilings[0]);
        const bool is_crowded = items > ITEMS_TO_FILL_A_UNIT * (size_t)builder->cl->device.units;
        frl_cl_consider(&kernel.additions, (frl_cl_tiling){1, 4, 1, group, 1, 1},
                        kernel.tilings.costs[0] * (is_crowded ? 0.7 : 1.5));
    }
    frl_cl_launch_best(builder, &kernel);
}

const frl_cl_op frl_cl_depthwise_op = {describe_depthwise, frl_cl_supports_window,
                                       .finishes = true};

/* ---- Pooling ---- */

static bool supports_pool(const frl_layer *layer, frl_reason *reason)
{
    if (frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MAX)
        return frl_refuse(reason, "it does not pool for the place of the greatest");
    size_t axes = 0;
    const int64_t *window = frl_layer_ints(layer, FRL_ATTR_WINDOW, &axes);
    double taps = 1;
    for (size_t i = 0; i < axes; i++)
        taps *= (double)window[i];
    return frl_cl_supports_window(layer, reason) &&
           (taps <= MOST_REACH || frl_refuse(reason, "its window is too large"));
}

/* Whether one window covers just the whole image, which is better shared among work-items. */
static bool is_global(const frl_layer *layer)
{
    size_t axes = 0;
    const int64_t *dims = frl_tensor_dims(frl_layer_input(layer, 0));
    const int64_t *window = frl_layer_ints(layer, FRL_ATTR_WINDOW, &axes);
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    for (size_t i = 0; i < axes; i++) {
        if (window[i] != dims[1 + i] || pads[i] || pads[axes + i])
            return false;
    }
    return true;
}

/* The first of three spatial axes: its input, output, stride, dilation, two pads and taps. */
static void describe_planes(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    if (frl_tensor_rank(frl_layer_input(layer, 0)) == 4) {
        frl_cl_define(builder, "PLANES ((int8)(1, 1, 1, 1, 0, 0, 1, 0))");
        return;
    }
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    const int64_t planes[8] = {frl_tensor_dims(frl_layer_input(layer, 0))[1],
                               frl_tensor_dims(frl_layer_output(layer, 0))[1],
                               frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL)[0],
                               frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL)[0],
                               pads[0],
                               pads[3],
                               frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL)[0]};
    frl_cl_sizes(builder, "PLANES", 8, planes);
}

static void describe_pool(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    const int axes = frl_tensor_rank(x) - 2;
    if (is_global(layer) && function != FRL_FN_L2 && builder->cl->specialises) {
        frl_cl_reduce(builder, ((1U << axes) - 1) << 1);
        return;
    }
    frl_cl_value_type(builder, x, "long");
    frl_cl_fold(builder, function == FRL_FN_MAX ? FRL_FN_MAX : FRL_FN_ADD);
    frl_cl_define(builder, "AVERAGES %d", function == FRL_FN_MEAN || function == FRL_FN_L2);
    frl_cl_size(builder, "SQUARES", function == FRL_FN_L2);
    frl_cl_size(builder, "COUNTS_PADDING", frl_layer_int(layer, FRL_ATTR_COUNT_PADDING));
    frl_cl_size(builder, "X_ZERO", frl_tensor_zero_point(x, 0));
    frl_cl_size(builder, "CHANNELS", frl_cl_last_dim(x));
    frl_cl_sizes(builder, "TRAIL", 2, frl_layer_ints(layer, FRL_ATTR_PADS, NULL) + axes + axes - 2);
    describe_planes(builder);
    frl_cl_window(builder, frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL));
    frl_cl_operand(builder, "X", x);
    frl_cl_finish(builder, lanes_of(builder));
    frl_cl_launch_over(builder, "pool", frl_cl_pool_source,
                       frl_tensor_count(frl_layer_output(layer, 0)), (size_t)lanes_of(builder));
}

const frl_cl_op frl_cl_pool_op = {describe_pool, supports_pool, .finishes = true};
