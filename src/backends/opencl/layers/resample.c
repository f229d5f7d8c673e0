/* Padding, resizing and sampling. The host works out where each row and column comes from, unless a
 * grid says that. */
#include "numerics/resample.h"
#include "backends/opencl/kernel.h"
#include "numerics/half.h"

enum {
    MOST_TAPS = 1 << 22 /* in half of one axis's table */
};

static int64_t source_of(const frl_layer *layer, int axis, int64_t index)
{
    if (frl_layer_op(layer) == FRL_OP_PAD)
        return frl_padded_source(layer, axis, index);
    const frl_resampling along = frl_resampling_of(layer, axis);
    return frl_nearest_source(&along, index);
}

static void describe_fill(frl_cl_builder *builder, frl_type bits)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (frl_layer_input(layer, 1)) {
        frl_cl_operand_as(builder, "FILL", frl_layer_input(layer, 1), bits);
        return;
    }
    void *fill = frl_cl_new_table(builder, sizeof(int64_t));
    if (fill)
        frl_store_float(fill, frl_tensor_type(x), 0,
                        frl_layer_op(layer) == FRL_OP_PAD ? frl_tensor_zero_point(x, 0)
                                                          : frl_layer_float(layer, FRL_ATTR_BETA));
    frl_cl_table(builder, "FILL", bits, fill, sizeof(int64_t));
}

static void describe_remap(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_tensor *y = frl_layer_output(builder->layer, 0);
    const int rank = frl_tensor_rank(y);
    int64_t sizes[8] = {0};
    size_t entries = 0;
    for (int i = 0; i < rank; i++) {
        sizes[i] = frl_tensor_dims(y)[rank - 1 - i];
        entries += (size_t)sizes[i];
    }
    int32_t *sources = frl_cl_new_table(builder, entries * sizeof *sources);
    int32_t *next = sources;
    for (int axis = rank - 1; sources && axis >= 0; axis--) {
        for (int64_t i = 0; i < frl_tensor_dims(y)[axis]; i++) {
            const int64_t source = source_of(builder->layer, axis, i);
            *next++ = source < 0 ? -1 : (int32_t)(source * frl_tensor_strides(x)[axis]);
        }
    }
    frl_cl_table(builder, "SOURCES", FRL_INT32, sources, entries * sizeof *sources);
    frl_cl_operand_as(builder, "X", x, frl_cl_bits_of(x));
    frl_cl_operand_as(builder, "Y", y, frl_cl_bits_of(x));
    describe_fill(builder, frl_cl_bits_of(x));
    frl_cl_sizes(builder, "SIZES", 8, sizes);
    frl_cl_size(builder, "RANK", rank);
    frl_cl_launch_over(builder, "remap", frl_cl_remap_source, frl_tensor_count(y), 1);
}

const frl_cl_op frl_cl_remap_op = {describe_remap, .only_moves = true,
                                   .input_layout = FRL_LAYOUT_STRIDED};

/* ---- Bilinear resizing ---- */

bool frl_cl_is_bilinear(const frl_layer *layer)
{
    return frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_LINEAR &&
           !frl_layer_int(layer, FRL_ATTR_ANTIALIAS) && frl_resized_plane(layer) >= 0 &&
           frl_layer_int(layer, FRL_ATTR_COORDINATES) != FRL_COORDINATES_REGION;
}

static bool supports_resize(const frl_layer *layer, frl_reason *reason)
{
    return frl_cl_is_float(frl_layer_input(layer, 0)) || frl_layer_int(layer, FRL_ATTR_ROUNDING) ||
           frl_refuse(reason, "it resizes integers only with a stated rounding");
}

/* Two indices and their weights, as kernels/resize.cl takes them. */
static void find_neighbours(const frl_resampling *axis, int64_t index, int32_t *entry)
{
    const frl_neighbours both = frl_neighbours_of(axis, index);
    for (int i = 0; i < 2; i++) {
        entry[i] = (int32_t)both.index[i];
        entry[2 + i] = axis->rounding == FRL_ROUNDING_DOUBLE
                           ? (int32_t)(both.weight[i] * 1024)
                           : (int32_t)frl_float_bits(both.weight[i]);
    }
}

static void describe_resize(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int plane = frl_resized_plane(layer);
    const int64_t *sizes = frl_tensor_dims(y) + plane;
    const size_t bytes = (size_t)(sizes[0] + sizes[1]) * 4 * sizeof(int32_t);
    int32_t *neighbours = frl_cl_new_table(builder, bytes);
    for (int i = 0; neighbours && i < 2; i++) {
        const frl_resampling axis = frl_resampling_of(layer, plane + i);
        for (int64_t index = 0; index < sizes[i]; index++)
            find_neighbours(&axis, index, neighbours + 4 * (i * sizes[0] + index));
    }
    const int64_t rounding = frl_layer_int(layer, FRL_ATTR_ROUNDING);
    frl_cl_table(builder, "NEIGHBOURS", FRL_INT32, neighbours, bytes);
    frl_cl_value_type(builder, x, "long");
    frl_cl_operand(builder, "X", x);
    frl_cl_sizes(builder, "INPUT_SIZE", 2, frl_tensor_dims(x) + plane);
    frl_cl_sizes(builder, "OUTPUT_SIZE", 2, sizes);
    frl_cl_size(builder, "CHANNELS", frl_cl_span(x, plane + 2, frl_tensor_rank(x)));
    frl_cl_size(builder, "FIXED", rounding == FRL_ROUNDING_DOUBLE);
    frl_cl_finish(builder, 1);
    frl_cl_launch_over(builder, "resize", frl_cl_resize_source, frl_tensor_count(y), 1);
}

const frl_cl_op frl_cl_resize_op = {describe_resize, supports_resize, .finishes = true};

/* ---- Any other resizing, in a pass for each axis ---- */

/* As kernels/blend.cl reads it. */
typedef struct tap {
    int32_t source;
    float weight;
} tap;

static bool is_cubic(const frl_layer *layer)
{
    return frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC;
}

/* How far from an output's position the filter goes, in inputs. */
static double reach_of(const frl_layer *layer, const frl_resampling *axis)
{
    const double shrink = frl_layer_int(layer, FRL_ATTR_ANTIALIAS) ? fmin(axis->factor, 1) : 1;
    return (is_cubic(layer) ? 2 : 1) / shrink;
}

static bool supports_blend(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    for (int i = 0; i < frl_tensor_rank(x); i++) {
        const frl_resampling axis = frl_resampling_of(layer, i);
        if (!(reach_of(layer, &axis) * (double)axis.output <= MOST_TAPS))
            return frl_refuse(reason, "its filter is too wide");
    }
    return frl_cl_is_float(x) || frl_refuse(reason, "it resizes integers only bilinearly");
}

/* `part` is the distance from the centre, as a part of the reach. */
static double filter_at(const frl_layer *layer, double part)
{
    const double alpha = frl_layer_float(layer, FRL_ATTR_ALPHA);
    const double d = 2 * fabs(part);
    if (!is_cubic(layer) || d >= 2)
        return fmax(1 - fabs(part), 0);
    return d <= 1 ? ((alpha + 2) * d - (alpha + 3)) * d * d + 1
                  : alpha * (d - 1) * (d - 2) * (d - 2);
}

static void list_taps(const frl_layer *layer, const frl_resampling *axis, int64_t index, tap *taps,
                      size_t count)
{
    const double reach = reach_of(layer, axis);
    const double exact = frl_is_untouched(axis) ? (double)index : frl_source_position(axis, index);
    if (frl_is_outside_region(axis, exact)) {
        taps[0].source = -1;
        return;
    }
    const double position = fmin(fmax(exact, -reach), (double)axis->input + reach);
    const double first = floor(position - reach) + 1;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        const double source = first + (double)i;
        taps[i].source = (int32_t)frl_clamp_index(axis, source);
        if (taps[i].source == source || !frl_layer_int(layer, FRL_ATTR_EXCLUDE_OUTSIDE))
            taps[i].weight = (float)filter_at(layer, (source - position) / reach);
        total += taps[i].weight;
    }
    for (size_t i = 0; i < count; i++)
        taps[i].weight = taps[i].weight != 0 ? (float)(taps[i].weight / total) : 0;
}

static void describe_taps(frl_cl_builder *builder, const frl_resampling *axis)
{
    const size_t count = (size_t)ceil(2 * reach_of(builder->layer, axis));
    const size_t bytes = (size_t)axis->output * count * sizeof(tap);
    tap *taps = frl_cl_new_table(builder, bytes);
    for (int64_t index = 0; taps && index < axis->output; index++)
        list_taps(builder->layer, axis, index, taps + (size_t)index * count, count);
    frl_cl_table(builder, "TAPS", FRL_INT32, taps, bytes);
    frl_cl_size(builder, "TAP_COUNT", (int64_t)count);
    frl_cl_size(builder, "INPUT_LENGTH", axis->input);
    frl_cl_size(builder, "OUTPUT_LENGTH", axis->output);
    frl_cl_float(builder, "OUTSIDE", frl_layer_float(builder->layer, FRL_ATTR_BETA));
}

/* The axes that shrink go first, so that nothing between is larger than both ends. */
static void describe_blend(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const int rank = frl_tensor_rank(x);
    int order[FRL_MAX_RANK] = {0};
    size_t passes = 0;
    for (int step = 0; step < 2 * rank; step++) {
        const frl_resampling axis = frl_resampling_of(builder->layer, step % rank);
        if (!frl_is_untouched(&axis) && (axis.output < axis.input) == (step < rank))
            order[passes++] = step % rank;
    }
    passes = FRL_MAX(passes, 1);
    size_t count = frl_tensor_count(x);
    const size_t most = FRL_MAX(count, frl_tensor_count(frl_layer_output(builder->layer, 0)));
    int64_t dims[FRL_MAX_RANK] = {0};
    memcpy(dims, frl_tensor_dims(x), (size_t)rank * sizeof *dims);
    for (size_t i = 0; i < passes; i++) {
        const frl_resampling axis = frl_resampling_of(builder->layer, order[i]);
        int64_t apart = 1;
        for (int inner = order[i] + 1; inner < rank; inner++)
            apart *= dims[inner];
        dims[order[i]] = axis.output;
        count = count / (size_t)axis.input * (size_t)axis.output;
        describe_taps(builder, &axis);
        frl_cl_size(builder, "APART", apart);
        frl_cl_pass(builder, i, passes, most);
        frl_cl_launch_over(builder, "blend", frl_cl_blend_source, count, 1);
    }
}

const frl_cl_op frl_cl_blend_op = {describe_blend, supports_blend, .finishes = true};

/* ---- Sampling at a grid's points ---- */

static bool supports_grid_sample(const frl_layer *layer, frl_reason *reason)
{
    return frl_cl_is_float(frl_layer_input(layer, 0)) ||
           frl_refuse(reason, "it samples only floats");
}

static void describe_grid_sample(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int axes = frl_tensor_rank(x) - 2;
    const int64_t border = frl_layer_int(layer, FRL_ATTR_BORDER);
    const int64_t interpolation = frl_layer_int(layer, FRL_ATTR_INTERPOLATION);
    const int lanes = frl_cl_lanes(builder);
    int64_t sizes[8] = {0};
    int corners = 1;
    const int taps = interpolation == FRL_INTERPOLATION_NEAREST ? 1 : is_cubic(layer) ? 4 : 2;
    for (int axis = 0; axis < axes; axis++) {
        sizes[axis] = frl_tensor_dims(x)[axes - axis];
        corners *= taps;
    }
    frl_cl_define(builder, "AXES %d", axes);
    frl_cl_define(builder, "TAPS %d", taps);
    frl_cl_define(builder, "CORNERS %d", corners);
    frl_cl_sizes(builder, "SIZES", 8, sizes);
    frl_cl_size(builder, "PIXELS", frl_cl_span(x, 1, 1 + axes));
    frl_cl_size(builder, "POINTS", frl_cl_span(y, 1, 1 + axes));
    frl_cl_size(builder, "CHANNELS", frl_cl_last_dim(x));
    frl_cl_size(builder, "HOLDS", border == FRL_BORDER_EDGE);
    frl_cl_size(builder, "REFLECTS", border == FRL_BORDER_REFLECT);
    frl_cl_size(builder, "ALIGNS_CORNERS",
                frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_ALIGN_CORNERS);
    frl_cl_operand(builder, "X", x);
    frl_cl_operand(builder, "GRID", frl_layer_input(layer, 1));
    frl_cl_finish(builder, lanes);
    frl_cl_launch_over(builder, "grid_sample", frl_cl_grid_sample_source, frl_tensor_count(y),
                       (size_t)lanes);
}

const frl_cl_op frl_cl_grid_sample_op = {describe_grid_sample, supports_grid_sample,
                                         .finishes = true};
