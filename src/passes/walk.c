#include "passes/walk.h"

#include "graph/constant.h"

/* Adds an innermost loop, joined to the last if the two run on. */
static bool append(frl_walk *walk, frl_loop loop)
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

frl_walk frl_walk_of(const frl_tensor *source)
{
    frl_walk walk = {0};
    append(&walk, (frl_loop){(int64_t)frl_tensor_count(source), 1});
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
            if (!append(&axes[axis], (frl_loop){size, loop.stride * loop.size}))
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

bool frl_walk_follow(frl_walk *walk, const frl_layer *layer)
{
    if (layer->op == FRL_OP_RESHAPE)
        return true;
    const frl_tensor *x = frl_input(layer, 0);
    bool is_transpose = layer->op == FRL_OP_TRANSPOSE;
    frl_walk axes[FRL_MAX_RANK];
    if (!frl_walk_split(walk, x, axes) || (!is_transpose && !narrow_axes(axes, layer)))
        return false;

    const int64_t *order = frl_layer_ints(layer, FRL_ATTR_PERMUTATION, NULL);
    walk->count = 0;
    for (int i = 0; i < x->rank; i++) {
        const frl_walk *axis = &axes[is_transpose ? order[i] : i];
        walk->offset += axis->offset;
        for (int j = 0; j < axis->count; j++) {
            if (!append(walk, axis->loops[j]))
                return false;
        }
    }
    return true;
}
