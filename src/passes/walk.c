#include "passes/walk.h"

#include "graph/compose.h"
#include "graph/constant.h"

bool frl_walk_append(frl_walk *walk, frl_loop loop)
{
    if (loop.size == 1)
        return true;
    frl_loop *last = walk->count ? &walk->loops[walk->count - 1] : NULL;
    if (last && last->stride == loop.size * loop.stride)
        *last = (frl_loop){last->size * loop.size, loop.stride};
    else if (walk->count < FRL_MOST_LOOPS)
        walk->loops[walk->count++] = loop;
    else
        return false;
    return true;
}

static bool append_all(frl_walk *walk, const frl_walk *inner)
{
    walk->offset += inner->offset;
    for (int i = 0; i < inner->count; i++) {
        if (!frl_walk_append(walk, inner->loops[i]))
            return false;
    }
    return true;
}

frl_walk frl_walk_of(const frl_tensor *source)
{
    frl_walk walk = {0};
    frl_walk_append(&walk, (frl_loop){(int64_t)frl_tensor_count(source), 1});
    return walk;
}

bool frl_walk_split(const frl_walk *walk, const frl_tensor *shape, frl_walk *axes)
{
    int next = 0;
    frl_loop loop = {1, 0};
    for (int axis = 0; axis < shape->rank; axis++) {
        axes[axis].offset = 0;
        axes[axis].count = 0;
        for (int64_t left = shape->dims[axis]; left > 1;) {
            if (loop.size == 1 && next < walk->count)
                loop = walk->loops[next++];
            int64_t size = FRL_MIN(left, loop.size);
            if (size <= 1 || left % size || loop.size % size)
                return false;
            left /= size;
            loop.size /= size;
            if (!frl_walk_append(&axes[axis], (frl_loop){size, loop.stride * loop.size}))
                return false;
        }
    }
    return true;
}

int64_t frl_walk_offset(const frl_walk *walk, int64_t step)
{
    int64_t offset = walk->offset;
    for (int i = walk->count - 1; i >= 0; i--) {
        offset += step % walk->loops[i].size * walk->loops[i].stride;
        step /= walk->loops[i].size;
    }
    return offset;
}

/* Keeps `size` of an axis's indices, from `start` on. */
static bool narrow(frl_walk *axis, int64_t whole, int64_t start, int64_t step, int64_t size)
{
    if (size == whole && step == 1)
        return true;
    if (start < 0 || start >= whole || (size > 1 && axis->count != 1))
        return false;
    axis->offset = frl_walk_offset(axis, start);
    axis->count = size > 1;
    if (size > 1)
        axis->loops[0] = (frl_loop){size, axis->loops[0].stride * step};
    return true;
}

static bool narrow_axes(frl_walk *axes, const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (layer->op == FRL_OP_GATHER) {
        int64_t axis = frl_layer_int(layer, FRL_ATTR_AXIS);
        int64_t whole = x->dims[axis];
        double index;
        return !frl_layer_int(layer, FRL_ATTR_BATCH_DIMS) &&
               frl_constant_scalar(frl_input(layer, 1), &index) && index >= (double)-whole &&
               index < (double)whole &&
               narrow(&axes[axis], whole, (int64_t)index + (index < 0 ? whole : 0), 1, 1);
    }
    const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, NULL);
    const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
    for (int i = 0; i < x->rank; i++) {
        if (!narrow(&axes[i], x->dims[i], starts[i], steps[i], layer->outputs[0]->dims[i]))
            return false;
    }
    return true;
}

bool frl_walk_repeat(frl_walk *walk, const frl_tensor *from, const frl_tensor *to)
{
    frl_walk axes[FRL_MAX_RANK];
    if (!frl_walk_split(walk, from, axes))
        return false;
    walk->count = 0;
    for (int i = 0; i < to->rank; i++) {
        const int axis = i - (to->rank - from->rank);
        const frl_walk repeat = {.count = 1, .loops = {{to->dims[i], 0}}};
        if (!append_all(walk, axis >= 0 && from->dims[axis] > 1 ? &axes[axis] : &repeat))
            return false;
    }
    return true;
}

bool frl_walk_follow(frl_walk *walk, const frl_layer *layer)
{
    if (layer->op == FRL_OP_RESHAPE)
        return true;
    const frl_tensor *x = frl_input(layer, 0);
    if (layer->op == FRL_OP_BROADCAST)
        return frl_walk_repeat(walk, x, layer->outputs[0]);
    bool is_transpose = layer->op == FRL_OP_TRANSPOSE;
    frl_walk axes[FRL_MAX_RANK];
    if (!frl_walk_split(walk, x, axes) || (!is_transpose && !narrow_axes(axes, layer)))
        return false;

    const int64_t *order = frl_layer_ints(layer, FRL_ATTR_PERMUTATION, NULL);
    walk->count = 0;
    for (int i = 0; i < x->rank; i++) {
        if (!append_all(walk, &axes[is_transpose ? order[i] : i]))
            return false;
    }
    return true;
}

/* Puts the longer strides first. Axes of size 1 stay where they are. */
static void order_axes(const frl_walk *axes, frl_cutout *cutout)
{
    int places[FRL_MAX_RANK];
    int count = 0;
    for (int i = 0; i < cutout->rank; i++) {
        cutout->sizes[i] = axes[i].count ? axes[i].loops[0].size : 1;
        cutout->permutation[i] = i;
        if (axes[i].count)
            places[count++] = i;
    }
    for (int i = 0; i < count; i++) {
        const int64_t stride = axes[places[i]].loops[0].stride;
        int before = 0;
        for (int j = 0; j < count; j++) {
            const int64_t other = axes[places[j]].loops[0].stride;
            before += other > stride || (other == stride && j < i);
        }
        cutout->permutation[places[i]] = places[before];
    }
}

bool frl_cutout_of(const frl_tensor *source, int64_t offset, int rank, const frl_walk *axes,
                   frl_cutout *cutout)
{
    *cutout = (frl_cutout){.rank = rank};
    order_axes(axes, cutout);
    int64_t outer = (int64_t)frl_tensor_count(source);
    for (int place = 0; place < rank; place++) {
        int axis = 0;
        while (cutout->permutation[axis] != place)
            axis++;
        const int64_t stride = axes[axis].count ? axes[axis].loops[0].stride : outer;
        if (axes[axis].count > 1 || stride <= 0 || outer % stride)
            return false;
        cutout->dims[place] = outer / stride;
        cutout->starts[place] = offset / stride;
        cutout->ends[place] = cutout->starts[place] + cutout->sizes[axis];
        if (cutout->ends[place] > cutout->dims[place])
            return false;
        offset %= stride;
        outer = stride;
    }
    return outer == 1;
}

frl_tensor *frl_make_cutout(frl_tensor *source, const frl_cutout *cutout)
{
    const size_t rank = (size_t)cutout->rank;
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, frl_make_reshape(source, rank, cutout->dims));
    frl_layer_set_ints(slice, FRL_ATTR_STARTS, rank, cutout->starts);
    frl_layer_set_ints(slice, FRL_ATTR_ENDS, rank, cutout->ends);
    return frl_make_transpose(frl_layer_end(slice), rank, cutout->permutation);
}
