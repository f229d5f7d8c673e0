/* Decodes the TensorInfo and ConstTensor tables. */
#include "formats/armnn/reader.h"
#include "formats/stored.h"

enum {
    INFO_DIMENSIONS,
    INFO_TYPE,
    INFO_SCALE,
    INFO_ZERO_POINT,
    INFO_SCALES,
    INFO_SCALED_AXIS,
    INFO_DIMENSIONALITY,
    INFO_IS_SPECIFIED
};

enum {
    RANK_UNKNOWN,
    RANK_GIVEN,
    RANK_SCALAR
};

enum {
    CONSTANT_INFO,
    CONSTANT_DATA_KIND,
    CONSTANT_DATA
};

bool frl_armnn_spend(frl_armnn_reader *reader, size_t count, size_t size)
{
    return frl_checked_sub(reader->budget, (uint64_t)count * size, &reader->budget) ||
           frl_graph_fail(reader->graph, FRL_ERROR_MODEL,
                          "the file is damaged: it describes more than its size can hold");
}

static void set_shape(frl_tensor *tensor, frl_flat_table info)
{
    const int64_t dimensionality = frl_flat_int(info, INFO_DIMENSIONALITY, 4, RANK_GIVEN);
    if (dimensionality == RANK_UNKNOWN)
        return;
    const frl_flat_vector sizes = frl_flat_list(info, INFO_DIMENSIONS, 4);
    const frl_flat_vector is_specified = frl_flat_list(info, INFO_IS_SPECIFIED, 1);
    const size_t rank = dimensionality == RANK_SCALAR ? 0 : sizes.count;
    if (rank > FRL_MAX_RANK) {
        frl_graph_fail(tensor->graph, FRL_ERROR_LIMIT, "a tensor has %zu axes, and the limit is %d",
                       rank, FRL_MAX_RANK);
        return;
    }
    int64_t dims[FRL_MAX_RANK];
    for (size_t i = 0; i < rank; i++) {
        const bool is_open = i < is_specified.count && !frl_flat_int_at(is_specified, i);
        dims[i] = is_open ? FRL_OPEN : (int64_t)(uint32_t)frl_flat_int_at(sizes, i);
    }
    frl_tensor_set_shape(tensor, (int)rank, dims);
}

/* Arm NN has no plain bytes: a scale of 0 is all that marks them. */
static void set_scales(frl_armnn_reader *reader, frl_tensor *tensor, frl_flat_table info)
{
    const frl_flat_vector stored = frl_flat_list(info, INFO_SCALES, sizeof(float));
    if (!stored.count) {
        const float scale = frl_flat_float(info, INFO_SCALE, 1);
        if (scale != 0)
            frl_tensor_set_scale(tensor, scale, (int32_t)frl_flat_int(info, INFO_ZERO_POINT, 4, 0));
        return;
    }
    float *scales = frl_armnn_spend(reader, stored.count, 3 * sizeof(float))
                        ? frl_graph_allocate(reader->graph, stored.count, sizeof *scales)
                        : NULL;
    if (!scales)
        return;
    for (size_t i = 0; i < stored.count; i++)
        scales[i] = frl_flat_float_at(stored, i);
    frl_tensor_set_scales(tensor, (int)frl_flat_int(info, INFO_SCALED_AXIS, 4, 0), stored.count,
                          scales, NULL);
}

static frl_tensor *unscaled_tensor(frl_armnn_reader *reader, frl_flat_table info)
{
    static const frl_type types[] = {FRL_FLOAT16, FRL_FLOAT32, FRL_UINT8, FRL_INT32,
                                     FRL_BOOL,    FRL_INT16,   FRL_UINT8, FRL_INT16,
                                     FRL_INT8,    FRL_INT8,    FRL_INT64};
    const size_t type = (size_t)frl_flat_unsigned(info, INFO_TYPE, 1);
    if (!info.buffer)
        frl_graph_fail(reader->graph, FRL_ERROR_MODEL, "one of its tensors is not described");
    else if (type >= FRL_COUNT_OF(types))
        frl_graph_fail(reader->graph, FRL_ERROR_MODEL, "a tensor has the unknown type %zu", type);
    if (frl_graph_failed(reader->graph) || !frl_armnn_spend(reader, 1, sizeof(frl_tensor)))
        return NULL;
    frl_tensor *tensor = frl_tensor_new(reader->graph, types[type]);
    if (tensor)
        set_shape(tensor, info);
    return frl_graph_failed(reader->graph) ? NULL : tensor;
}

/* An int32 bias has a scale too, but that follows from its layer's. */
static bool is_scaled(frl_type type)
{
    return type == FRL_UINT8 || type == FRL_INT8 || type == FRL_INT16;
}

const frl_tensor *frl_armnn_declared(frl_armnn_reader *reader, frl_flat_table info)
{
    frl_tensor *tensor = unscaled_tensor(reader, info);
    if (tensor && is_scaled(tensor->type))
        set_scales(reader, tensor, info);
    return frl_graph_failed(reader->graph) ? NULL : tensor;
}

frl_tensor *frl_armnn_unscaled_constant(frl_armnn_reader *reader, frl_flat_table table)
{
    const frl_tensor *like =
        table.buffer ? unscaled_tensor(reader, frl_flat_child(table, CONSTANT_INFO)) : NULL;
    if (!like)
        return NULL;
    /* The data are a list of integers of 1, 2, 4 or 8 bytes, whatever they stand for. */
    const size_t kind = (size_t)frl_flat_unsigned(table, CONSTANT_DATA_KIND, 1);
    const size_t width = kind >= 1 && kind <= 4 ? (size_t)1 << (kind - 1) : 0;
    const frl_flat_vector data = width
                                     ? frl_flat_list(frl_flat_child(table, CONSTANT_DATA), 0, width)
                                     : (frl_flat_vector){0};
    if (!data.bytes || !frl_tensor_has_shape(like) ||
        data.count * width != frl_tensor_bytes(like)) {
        frl_graph_fail(reader->graph, FRL_ERROR_MODEL,
                       "a constant of %s has the shape %s, but holds %zu bytes",
                       frl_type_name(like->type), FRL_SHAPE_OF(like), data.count * width);
        return NULL;
    }
    const uint8_t *values = data.bytes;
    if (like->type == FRL_BOOL)
        values = frl_armnn_spend(reader, data.count, width)
                     ? frl_tidy_bools(reader->graph, values, data.count * width)
                     : NULL;
    return frl_graph_borrow_constant(reader->graph, like->type, like->rank, like->dims, values);
}

frl_tensor *frl_armnn_constant(frl_armnn_reader *reader, frl_flat_table table)
{
    frl_tensor *constant = frl_armnn_unscaled_constant(reader, table);
    if (constant && is_scaled(constant->type))
        set_scales(reader, constant, frl_flat_child(table, CONSTANT_INFO));
    return constant;
}

frl_tensor *frl_armnn_scaled_by(frl_armnn_reader *reader, frl_tensor *x, frl_flat_table constant)
{
    frl_tensor *like = x && is_scaled(x->type) ? frl_tensor_new(reader->graph, x->type) : NULL;
    if (!like)
        return x;
    set_scales(reader, like, frl_flat_child(constant, CONSTANT_INFO));
    return frl_make_bitcast(x, like);
}
