/* Padding and resizing. The host works out where each row and column comes from. */
#include "numerics/resample.h"
#include "backends/opencl/kernel.h"
#include "numerics/half.h"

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

static bool supports_resize(const frl_layer *layer, frl_reason *reason)
{
    if (frl_layer_int(layer, FRL_ATTR_INTERPOLATION) != FRL_INTERPOLATION_LINEAR ||
        frl_layer_int(layer, FRL_ATTR_ANTIALIAS) || frl_resized_plane(layer) < 0 ||
        frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION)
        return frl_refuse(reason, "it resizes by nearest neighbours, or plainly bilinearly");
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
