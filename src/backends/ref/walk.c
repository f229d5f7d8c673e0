#include "backends/ref/walk.h"

frl_walk frl_walk_over(const frl_array *shape)
{
    frl_walk walk = {.call = shape->call, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        walk.dims[axis] = shape->dims[axis];
    return walk;
}

void frl_array_strides(const frl_array *array, int64_t *strides)
{
    for (int axis = 0; axis < array->rank; axis++)
        strides[axis] = frl_array_span(array, axis + 1, array->rank);
}

void frl_walk_strided(frl_walk *walk, const int64_t *strides, int64_t start)
{
    for (int axis = 0; axis < walk->rank; axis++)
        walk->strides[walk->operands][axis] = strides[axis];
    walk->at[walk->operands++] = start;
}

void frl_walk_broadcast(frl_walk *walk, const frl_array *array)
{
    int64_t *strides = walk->strides[walk->operands++] + (walk->rank - array->rank);
    frl_array_strides(array, strides);
    for (int axis = 0; axis < array->rank; axis++)
        if (array->dims[axis] == 1)
            strides[axis] = 0;
}

int64_t frl_walk_groups(frl_walk *walk, const frl_layer *layer)
{
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(layer, FRL_ATTR_AXES, &count);
    int64_t dims[FRL_MAX_RANK];
    for (int axis = 0; axis < FRL_MAX_RANK; axis++)
        dims[axis] = walk->dims[axis];
    for (size_t i = 0; i < count; i++)
        dims[axes[i]] = 1;
    frl_array groups = {.rank = walk->rank, .dims = dims};
    frl_walk_broadcast(walk, &groups);
    return frl_array_span(&groups, 0, groups.rank);
}

void frl_walk_along(frl_walk *walk, int axis)
{
    walk->strides[walk->operands++][axis] = 1;
}

static bool continues_evenly(const frl_walk *walk, int outer, int inner)
{
    for (int i = 0; i < walk->operands; i++)
        if (walk->strides[i][outer] != walk->strides[i][inner] * walk->dims[inner])
            return false;
    return true;
}

/* Drops the axes of size 1, and joins those that every operand steps through evenly. */
void frl_walk_begin(frl_walk *walk)
{
    int rank = 0;
    for (int axis = 0; axis < walk->rank; axis++) {
        if (walk->dims[axis] == 0)
            return;
        if (walk->dims[axis] == 1)
            continue;
        if (rank && continues_evenly(walk, rank - 1, axis))
            walk->dims[rank - 1] *= walk->dims[axis];
        else
            walk->dims[rank++] = walk->dims[axis];
        for (int i = 0; i < walk->operands; i++)
            walk->step[i] = walk->strides[i][rank - 1] = walk->strides[i][axis];
    }
    walk->rank = rank;
    walk->length = rank ? FRL_MIN(walk->dims[rank - 1], FRL_RUN) : 1;
}

static void advance(frl_walk *walk, int axis, int64_t by)
{
    walk->index[axis] += by;
    for (int i = 0; i < walk->operands; i++)
        walk->at[i] += by * walk->strides[i][axis];
}

void frl_walk_next(frl_walk *walk)
{
    int last = walk->rank - 1;
    walk->done += walk->length;
    if (walk->call && walk->done % FRL_ELEMENTS_PER_POLL < walk->length &&
        frl_call_is_cancelled(walk->call))
        last = -1;
    for (int axis = last; axis >= 0; axis--) {
        advance(walk, axis, axis == last ? walk->length : 1);
        if (walk->index[axis] < walk->dims[axis]) {
            walk->length = FRL_MIN(walk->dims[last] - walk->index[last], FRL_RUN);
            return;
        }
        advance(walk, axis, -walk->dims[axis]);
    }
    walk->length = 0;
}
