/* Kernels that take positions from a tensor, or give them. */
#include <inttypes.h>

#include "backends/ref/functions.h"
#include "backends/ref/kernels.h"
#include "backends/ref/walk.h"
#include "numerics/value_limits.h"

/* A gather or a scatter: elements of `x` are paired with those of a dense list. */
typedef struct indexing {
    frl_array x;
    frl_array indices;
    frl_array y;
    frl_array updates;      /* of a scatter */
    frl_binary_fn *combine; /* NULL to replace */
} indexing;

static indexing begin_indexing(const frl_call *call)
{
    indexing job = {frl_call_input(call, 0), frl_call_input(call, 1), frl_call_output(call, 0),
                    frl_call_input(call, 2)};
    frl_function function = (frl_function)frl_layer_int(call->layer, FRL_ATTR_FUNCTION);
    if (function)
        job.combine = frl_binary_function(function, job.x.type);
    if (job.updates.tensor)
        frl_array_copy(&job.y, 0, 1, &job.x, 0, 1, job.x.count);
    return job;
}

static frl_error *read_index(const indexing *job, int64_t at, int axis, int64_t *index)
{
    int64_t given = frl_array_get(&job->indices, at).whole;
    int64_t size = job->x.dims[axis];
    bool is_negative = given < 0 && job->indices.type != FRL_UINT64;
    *index = is_negative ? given + size : given;
    if (*index >= 0 && *index < size)
        return NULL;
    return frl_error_create(
        FRL_ERROR_INPUT, "an index is %s%" PRIu64 " but axis %d has size %" PRId64,
        is_negative ? "-" : "", is_negative ? -(uint64_t)given : (uint64_t)given, axis, size);
}

static void transfer(const indexing *job, int64_t listed, int64_t picked, int64_t count)
{
    if (!job->updates.tensor) {
        frl_array_copy(&job->y, listed, 1, &job->x, picked, 1, count);
    } else if (!job->combine) {
        frl_array_copy(&job->y, picked, 1, &job->updates, listed, 1, count);
    } else {
        for (int64_t i = 0; i < count; i++)
            frl_array_set(&job->y, picked + i,
                          job->combine(frl_array_get(&job->y, picked + i),
                                       frl_array_get(&job->updates, listed + i)));
    }
}

frl_error *frl_ref_gather(const frl_call *call)
{
    indexing job = begin_indexing(call);
    int axis = (int)frl_layer_int(call->layer, FRL_ATTR_AXIS);
    int batch_axes = (int)frl_layer_int(call->layer, FRL_ATTR_BATCH_DIMS);
    int64_t rows = frl_array_span(&job.x, 0, axis);
    int64_t rows_in_batch = frl_array_span(&job.x, batch_axes, axis);
    int64_t picks = frl_array_span(&job.indices, batch_axes, job.indices.rank);
    int64_t block = frl_array_span(&job.x, axis + 1, job.x.rank);
    int64_t size = job.x.dims[axis];
    /* Single elements go a column at a time, only for speed. */
    int64_t together = block == 1 ? rows_in_batch : 1;
    for (int64_t row = 0; row < rows && !frl_call_is_cancelled(call); row += together) {
        int64_t first = row / rows_in_batch * picks;
        for (int64_t i = 0; i < picks && frl_goes_on(call, i); i++) {
            int64_t index;
            FRL_TRY(read_index(&job, first + i, axis, &index));
            if (block == 1)
                frl_array_copy(&job.y, row * picks + i, picks, &job.x, row * size + index, size,
                               together);
            else
                transfer(&job, (row * picks + i) * block, (row * size + index) * block, block);
        }
    }
    return NULL;
}

frl_error *frl_ref_index_nd(const frl_call *call)
{
    indexing job = begin_indexing(call);
    int batch_axes = (int)frl_layer_int(call->layer, FRL_ATTR_BATCH_DIMS);
    int last = job.indices.rank - 1;
    int depth = (int)job.indices.dims[last];
    int64_t rows = frl_array_span(&job.indices, 0, last);
    int64_t rows_in_batch = frl_array_span(&job.indices, batch_axes, last);
    int64_t block = frl_array_span(&job.x, batch_axes + depth, job.x.rank);
    for (int64_t row = 0; row < rows && !frl_call_is_cancelled(call); row++) {
        int64_t picked = row / rows_in_batch;
        for (int i = 0; i < depth; i++) {
            int64_t index;
            FRL_TRY(read_index(&job, row * depth + i, batch_axes + i, &index));
            picked = picked * job.x.dims[batch_axes + i] + index;
        }
        transfer(&job, row * block, picked * block, block);
    }
    return NULL;
}

frl_error *frl_ref_index_elements(const frl_call *call)
{
    indexing job = begin_indexing(call);
    int axis = (int)frl_layer_int(call->layer, FRL_ATTR_AXIS);
    int64_t strides[FRL_MAX_RANK] = {0};
    frl_array_strides(&job.x, strides);
    int64_t stride = strides[axis];
    strides[axis] = 0;
    frl_walk walk = frl_walk_over(&job.indices);
    frl_walk_strided(&walk, strides, 0);
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t index;
            FRL_TRY(read_index(&job, walk.done + i, axis, &index));
            transfer(&job, walk.done + i, walk.at[0] + i * walk.step[0] + index * stride, 1);
        }
    }
    return NULL;
}

frl_error *frl_ref_iota(const frl_call *call)
{
    int64_t *values = call->outputs[0];
    int64_t count = frl_layer_int(call->layer, FRL_ATTR_COUNT);
    for (int64_t i = 0; i < count; i++)
        values[i] = i;
    return NULL;
}

frl_error *frl_ref_non_zero(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    int64_t *coordinates = call->outputs[0];
    int64_t found = 0;
    for (int64_t i = 0; i < x.count && frl_goes_on(call, i); i++) {
        if (frl_value_to_real(&x, frl_array_get(&x, i)) == (double)x.zero_point)
            continue;
        int64_t rest = i;
        for (int axis = x.rank - 1; axis >= 0; axis--) {
            coordinates[found * x.rank + axis] = rest % x.dims[axis];
            rest /= x.dims[axis];
        }
        found++;
    }
    for (int64_t i = found * x.rank; i < x.count * x.rank && frl_goes_on(call, i); i++)
        coordinates[i] = 0;
    *(int64_t *)call->outputs[1] = found;
    return NULL;
}

frl_error *frl_ref_check(const frl_call *call)
{
    const frl_array x = frl_call_input(call, 0);
    const frl_array y = frl_call_output(call, 0);
    frl_array_copy(&y, 0, 1, &x, 0, 1, x.count);
    return frl_check_values(call->layer, call->inputs[0], (size_t)x.count);
}
