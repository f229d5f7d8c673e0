/* Gathers and scatters, in the terms of kernels/index.cl, and checks of positions. */
#include "backends/opencl/kernel.h"
#include "numerics/value_limits.h"

typedef struct indexing {
    frl_cl_pattern picked;
    frl_cl_pattern indices;
    int first_axis;
    int depth;
    int64_t together; /* neighbours in the list that can never pick the same element */
} indexing;

static void add_axis(indexing *job, int64_t size, int64_t picked_stride, int64_t index_stride)
{
    frl_cl_add_axis(&job->picked, size, picked_stride);
    frl_cl_add_axis(&job->indices, size, index_stride);
}

static indexing of_slices(const frl_layer *layer, const frl_tensor *x, const frl_tensor *indices)
{
    const int rank = frl_tensor_rank(x);
    const int axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    const int batch_axes = (int)frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    const int64_t picks = frl_cl_span(indices, batch_axes, frl_tensor_rank(indices));
    indexing job = {.first_axis = axis, .depth = 1};
    add_axis(&job, frl_cl_span(x, 0, batch_axes), frl_cl_span(x, batch_axes, rank), picks);
    add_axis(&job, frl_cl_span(x, batch_axes, axis), frl_cl_span(x, axis, rank), 0);
    add_axis(&job, picks, 0, 1);
    add_axis(&job, frl_cl_span(x, axis + 1, rank), 1, 0);
    return job;
}

static indexing of_tuples(const frl_layer *layer, const frl_tensor *x, const frl_tensor *indices)
{
    const int rank = frl_tensor_rank(x);
    const int batch_axes = (int)frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    const int64_t picks = frl_cl_span(indices, batch_axes, frl_tensor_rank(indices) - 1);
    indexing job = {.first_axis = batch_axes, .depth = (int)frl_cl_last_dim(indices)};
    job.together = frl_cl_span(x, batch_axes + job.depth, rank);
    add_axis(&job, frl_cl_span(x, 0, batch_axes), frl_cl_span(x, batch_axes, rank),
             picks * job.depth);
    add_axis(&job, picks, 0, job.depth);
    add_axis(&job, job.together, 1, 0);
    return job;
}

static indexing of_elements(const frl_layer *layer, const frl_tensor *x, const frl_tensor *indices)
{
    const int rank = frl_tensor_rank(x);
    indexing job = {.first_axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS), .depth = 1};
    job.together = frl_cl_span(indices, job.first_axis + 1, rank);
    for (int axis = 0; axis < rank; axis++)
        add_axis(&job, frl_tensor_dims(indices)[axis],
                 axis == job.first_axis ? 0 : frl_cl_span(x, axis + 1, rank),
                 frl_cl_span(indices, axis + 1, rank));
    return job;
}

static indexing indexing_of(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *indices = frl_layer_input(layer, 1);
    const frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_GATHER)
        return of_slices(layer, x, indices);
    return op == FRL_OP_GATHER_ND || op == FRL_OP_SCATTER_ND ? of_tuples(layer, x, indices)
                                                             : of_elements(layer, x, indices);
}

static bool supports_index(const frl_layer *layer, frl_reason *reason)
{
    for (size_t i = frl_layer_int(layer, FRL_ATTR_FUNCTION) ? 0 : 1; i < 2; i++) {
        const frl_type type = frl_tensor_type(frl_layer_input(layer, i));
        if (!frl_cl_type_of(type))
            return frl_refuse(reason, "it does not compute with %s", frl_type_name(type));
    }
    return true;
}

static void describe_index(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_tensor *updates = frl_layer_input(layer, 2);
    const frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    const indexing job = indexing_of(layer);
    const size_t listed = frl_tensor_count(updates ? updates : y);
    if (updates)
        frl_cl_copy_whole(builder, x);
    if (!listed)
        return;

    int64_t sizes[8] = {0};
    int64_t steps[8] = {0};
    for (int i = 0; i < job.depth; i++) {
        sizes[i] = frl_tensor_dims(x)[job.first_axis + i];
        steps[i] = frl_cl_span(x, job.first_axis + i + 1, frl_tensor_rank(x));
    }
    const size_t count = updates ? (size_t)job.together : listed;
    const frl_type type = function ? frl_tensor_type(x) : frl_cl_bits_of(x);
    frl_cl_define(builder, "SCATTERS %d", updates != NULL);
    if (function)
        frl_cl_define(builder, "COMBINE %s_%s", frl_cl_is_float(x) ? "real" : "whole",
                      frl_function_name(function));
    if (!updates && frl_cl_is_in_blocks(x)) {
        frl_cl_describe_blocks(builder, x);
        frl_cl_operand(builder, "Y", y);
    } else {
        frl_cl_operand_as(builder, "X", updates ? updates : x, type);
        frl_cl_operand_as(builder, "Y", y, type);
    }
    frl_cl_operand(builder, "INDICES", frl_layer_input(layer, 1));
    frl_cl_fault(builder);
    frl_cl_set_pattern(builder, "PICKED", job.picked);
    frl_cl_set_pattern(builder, "INDICES", job.indices);
    frl_cl_sizes(builder, "SIZES", 8, sizes);
    frl_cl_sizes(builder, "STEPS", 8, steps);
    frl_cl_size(builder, "FIRST_AXIS", job.first_axis);
    frl_cl_size(builder, "DEPTH", job.depth);
    frl_cl_size(builder, "TURNS", (int64_t)(listed / count));
    frl_cl_launch_over(builder, "index", frl_cl_index_source, count, 1);
}

const frl_cl_op frl_cl_index_op = {describe_index, supports_index, .only_moves = true};

static void describe_check(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const frl_limits limits = frl_limits_of(builder->layer);
    frl_cl_operand(builder, "X", x);
    frl_cl_operand(builder, "Y", frl_layer_output(builder->layer, 0));
    frl_cl_fault(builder);
    frl_cl_value(builder, "LEAST", "long", &limits.least, sizeof limits.least);
    frl_cl_value(builder, "MOST", "long", &limits.most, sizeof limits.most);
    frl_cl_launch_over(builder, "check", frl_cl_check_source, frl_tensor_count(x), 1);
}

const frl_cl_op frl_cl_check_op = {describe_check};
