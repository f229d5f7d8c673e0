/* A walk over a shape in row-major order, a run at a time, with a place kept in each of a few
 * operands that have strides of their own:
 *
 *     frl_walk walk = frl_walk_over(&y);
 *     frl_walk_broadcast(&walk, &x);
 *     for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk))
 *         frl_array_copy(&y, walk.done, 1, &x, walk.at[0], walk.step[0], walk.length);
 */
#ifndef FRL_BACKENDS_REF_WALK_H
#define FRL_BACKENDS_REF_WALK_H

#include "backends/ref/values.h"

enum {
    FRL_RUN = 256, /* the longest, so that a run's values fit on the stack */
    FRL_WALK_OPERANDS = 3,
};

typedef struct frl_walk {
    int64_t length; /* of this run; 0 at the end */
    int64_t done;   /* the elements before it */
    int64_t at[FRL_WALK_OPERANDS];
    int64_t step[FRL_WALK_OPERANDS];

    const frl_call *call; /* whose cancellation ends the walk */
    int rank;
    int operands;
    int64_t dims[FRL_MAX_RANK];
    int64_t index[FRL_MAX_RANK];
    int64_t strides[FRL_WALK_OPERANDS][FRL_MAX_RANK];
} frl_walk;

frl_walk frl_walk_over(const frl_array *shape);

/* Each of these adds an operand. */
void frl_walk_strided(frl_walk *walk, const int64_t *strides, int64_t start);
/* A dense array that broadcasts to the shape. An omitted one stays at 0. */
void frl_walk_broadcast(frl_walk *walk, const frl_array *array);
/* One element for each group that the layer's AXES combine. Returns how many there are. */
int64_t frl_walk_groups(frl_walk *walk, const frl_layer *layer);
/* The index along one axis. */
void frl_walk_along(frl_walk *walk, int axis);

void frl_walk_begin(frl_walk *walk);
void frl_walk_next(frl_walk *walk);

void frl_array_strides(const frl_array *array, int64_t *strides);

#endif
