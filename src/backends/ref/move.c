/* Kernels that move values without looking at them. */
#include "backends/ref/kernels.h"
#include "backends/ref/walk.h"
#include "numerics/resample.h"

/* Fills the dense output from the walk's operand in the input. */
static frl_error *gather_walk(const frl_array *y, const frl_array *x, frl_walk *walk)
{
    for (frl_walk_begin(walk); walk->length; frl_walk_next(walk))
        frl_array_copy(y, walk->done, 1, x, walk->at[0], walk->step[0], walk->length);
    return NULL;
}

frl_error *frl_ref_copy(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_walk walk = frl_walk_over(&y);
    frl_walk_strided(&walk, frl_tensor_strides(y.tensor), 0);
    frl_walk_strided(&walk, frl_tensor_strides(x.tensor), 0);
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk))
        frl_array_copy(&y, walk.at[0], walk.step[0], &x, walk.at[1], walk.step[1], walk.length);
    return NULL;
}

frl_error *frl_ref_copy_bytes(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_array_copy(&y, 0, 1, &x, 0, 1, y.count);
    return NULL;
}

frl_error *frl_ref_transpose(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    const int64_t *permutation = frl_layer_ints(call->layer, FRL_ATTR_PERMUTATION, NULL);
    int64_t strides[FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < y.rank; axis++)
        strides[axis] = frl_array_span(&x, (int)permutation[axis] + 1, x.rank);
    frl_walk walk = frl_walk_over(&y);
    frl_walk_strided(&walk, strides, 0);
    return gather_walk(&y, &x, &walk);
}

frl_error *frl_ref_slice(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    const int64_t *starts = frl_layer_ints(call->layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(call->layer, FRL_ATTR_STEPS, NULL);
    int64_t strides[FRL_MAX_RANK] = {0};
    int64_t start = 0;
    frl_array_strides(&x, strides);
    for (int axis = 0; axis < x.rank; axis++) {
        start += starts[axis] * strides[axis];
        strides[axis] *= steps[axis];
    }
    frl_walk walk = frl_walk_over(&y);
    frl_walk_strided(&walk, strides, start);
    return gather_walk(&y, &x, &walk);
}

frl_error *frl_ref_broadcast(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_walk walk = frl_walk_over(&y);
    frl_walk_broadcast(&walk, &x);
    return gather_walk(&y, &x, &walk);
}

frl_error *frl_ref_concat(const frl_call *call)
{
    frl_array y = frl_call_output(call, 0);
    int axis = (int)frl_layer_int(call->layer, FRL_ATTR_AXIS);
    int64_t rows = frl_array_span(&y, 0, axis);
    int64_t width = frl_array_span(&y, axis, y.rank);
    int64_t offset = 0;
    for (size_t i = 0; i < frl_layer_input_count(call->layer); i++) {
        frl_array x = frl_call_input(call, i);
        int64_t part = frl_array_span(&x, axis, x.rank);
        for (int64_t row = 0; row < rows && !frl_call_is_cancelled(call); row++)
            frl_array_copy(&y, row * width + offset, 1, &x, row * part, 1, part);
        offset += part;
    }
    return NULL;
}

/* ---- Each output index along each axis has a source index, or -1 for a fixed value ---- */

typedef int64_t source_fn(const frl_layer *layer, int axis, int64_t index);

typedef struct remapping {
    frl_array x;
    frl_array y;
    frl_array fill;
    const int64_t *sources[FRL_MAX_RANK];
    int changed; /* the axes from this one on are copied as they are */
} remapping;

size_t frl_ref_remap_scratch(const frl_layer *layer)
{
    frl_array y = frl_array_of(frl_layer_output(layer, 0), NULL);
    int64_t indices = 0;
    for (int axis = 0; axis < y.rank; axis++)
        indices += y.dims[axis];
    return frl_scratch_for(indices, sizeof(int64_t));
}

/* `to` and `from` count blocks of all the axes from `axis` on. */
static void remap_block(const remapping *map, int axis, int64_t to, int64_t from)
{
    int64_t size = frl_array_span(&map->y, axis, map->y.rank);
    if (from < 0) {
        frl_array_copy(&map->y, to * size, 1, &map->fill, 0, 0, size);
    } else if (axis == map->changed) {
        frl_array_copy(&map->y, to * size, 1, &map->x, from * size, 1, size);
    } else {
        for (int64_t i = 0; i < map->y.dims[axis]; i++) {
            if (axis + 1 < map->y.rank ? frl_array_is_abandoned(&map->y)
                                       : !frl_goes_on(map->y.call, i))
                return;
            int64_t source = map->sources[axis][i];
            remap_block(map, axis + 1, to * map->y.dims[axis] + i,
                        source < 0 ? -1 : from * map->x.dims[axis] + source);
        }
    }
}

static frl_error *remap(const frl_call *call, source_fn *source_of, frl_value fill)
{
    remapping map = {frl_call_input(call, 0), frl_call_output(call, 0)};
    frl_value stored;
    map.fill = frl_array_of(map.y.tensor, &stored);
    frl_array_set(&map.fill, 0, fill);
    int64_t *sources = call->scratch;
    for (int axis = 0; axis < map.y.rank; axis++) {
        map.sources[axis] = sources;
        for (int64_t i = 0; i < map.y.dims[axis]; i++, sources++) {
            if (!frl_goes_on(call, i))
                return NULL;
            *sources = source_of(call->layer, axis, i);
            if (*sources != i || map.x.dims[axis] != map.y.dims[axis])
                map.changed = axis + 1;
        }
    }
    remap_block(&map, 0, 0, 0);
    return NULL;
}

frl_error *frl_ref_pad(const frl_call *call)
{
    frl_array value = frl_call_input(call, 1);
    frl_value zero = {.whole = frl_call_input(call, 0).zero_point};
    return remap(call, frl_padded_source, value.tensor ? frl_array_get(&value, 0) : zero);
}

static int64_t nearest_source(const frl_layer *layer, int axis, int64_t index)
{
    frl_resampling along = frl_resampling_of(layer, axis);
    return frl_nearest_source(&along, index);
}

frl_error *frl_ref_resize_nearest(const frl_call *call)
{
    frl_array y = frl_call_output(call, 0);
    return remap(call, nearest_source,
                 frl_value_from_real(&y, frl_layer_float(call->layer, FRL_ATTR_BETA)));
}
