#include "space.h"

frl_cpu_space frl_cpu_space_of(const frl_tensor *tensor)
{
    frl_cpu_space space = {.rank = (size_t)FRL_MAX(frl_tensor_rank(tensor), 1)};
    for (int axis = 0; axis < FRL_CPU_SPACE_RANK; axis++)
        space.dims[axis] = frl_cpu_dim(tensor, -1 - axis);
    return space;
}

size_t frl_cpu_space_add(frl_cpu_space *space, const frl_tensor *tensor)
{
    const int rank = frl_tensor_rank(tensor);
    ptrdiff_t *strides = space->strides[space->operands];
    for (int axis = 0; axis < rank; axis++)
        if (frl_cpu_dim(tensor, axis) > 1)
            strides[rank - 1 - axis] = (ptrdiff_t)frl_cpu_stride(tensor, axis);
    return space->operands++;
}

static bool continues(const frl_cpu_space *space, size_t inner, size_t outer)
{
    for (size_t i = 0; i < space->operands; i++)
        if (space->strides[i][outer] != space->strides[i][inner] * (ptrdiff_t)space->dims[inner])
            return false;
    return true;
}

static void move_axis(frl_cpu_space *space, size_t to, size_t from)
{
    space->dims[to] = space->dims[from];
    for (size_t i = 0; i < space->operands; i++)
        space->strides[i][to] = space->strides[i][from];
}

static void clear_axis(frl_cpu_space *space, size_t axis)
{
    space->dims[axis] = 1;
    for (size_t i = 0; i < space->operands; i++)
        space->strides[i][axis] = 0;
}

void frl_cpu_space_simplify(frl_cpu_space *space, size_t first)
{
    size_t kept = first;
    for (size_t axis = first; axis < space->rank; axis++) {
        if (space->dims[axis] == 1)
            continue;
        if (kept > first && continues(space, kept - 1, axis))
            space->dims[kept - 1] *= space->dims[axis];
        else
            move_axis(space, kept++, axis);
    }
    space->rank = kept;
    for (size_t axis = kept; axis < FRL_CPU_SPACE_RANK; axis++)
        clear_axis(space, axis);
}

void frl_cpu_space_push(frl_cpu_space *space)
{
    for (size_t axis = space->rank++; axis > 0; axis--)
        move_axis(space, axis, axis - 1);
    clear_axis(space, 0);
}

size_t frl_cpu_space_planes(const frl_cpu_space *space)
{
    size_t planes = 1;
    for (size_t axis = 2; axis < space->rank; axis++)
        planes *= space->dims[axis];
    return planes;
}
