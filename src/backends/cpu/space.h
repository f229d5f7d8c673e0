/* An index space that several operands walk together, each with its own strides. */
#ifndef FRL_CPU_SPACE_H
#define FRL_CPU_SPACE_H

#include "cpu.h"

enum {
    /* With room for an element's bytes as one more axis. */
    FRL_CPU_SPACE_RANK = FRL_MAX_RANK + 2,
    FRL_CPU_SPACE_OPERANDS = 12,
};

/* The innermost axis comes first. Strides are in bytes. */
typedef struct frl_cpu_space {
    size_t rank, operands;
    size_t dims[FRL_CPU_SPACE_RANK];
    ptrdiff_t strides[FRL_CPU_SPACE_OPERANDS][FRL_CPU_SPACE_RANK];
} frl_cpu_space;

/* The tensor's shape, with no operands yet. */
frl_cpu_space frl_cpu_space_of(const frl_tensor *tensor);
/* Adds a tensor that broadcasts to the space, and returns its number. */
size_t frl_cpu_space_add(frl_cpu_space *space, const frl_tensor *tensor);
/* From axis `first` outwards, drops axes of size 1 and joins those that every operand can walk as
 * one. Past the new rank, dimensions are 1. */
void frl_cpu_space_simplify(frl_cpu_space *space, size_t first);
/* Puts an axis of size 1 innermost. */
void frl_cpu_space_push(frl_cpu_space *space);
/* The number of planes: all the axes but the inner two, counted together. */
size_t frl_cpu_space_planes(const frl_cpu_space *space);

static inline ptrdiff_t frl_cpu_plane_offset(size_t rank, const size_t *dims,
                                             const ptrdiff_t *strides, size_t plane)
{
    ptrdiff_t offset = 0;
    for (size_t axis = 2; axis < rank && plane; plane /= dims[axis++])
        offset += (ptrdiff_t)(plane % dims[axis]) * strides[axis];
    return offset;
}

#endif
