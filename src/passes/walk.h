/* Where a chain of layers that only move values takes each of them from. */
#ifndef FRL_PASSES_WALK_H
#define FRL_PASSES_WALK_H

#include "graph/graph.h"

#define FRL_MOST_LOOPS (2 * FRL_MAX_RANK)

typedef struct frl_loop {
    int64_t size;
    int64_t stride;
} frl_loop;

/* Nested loops, outermost first, that visit the chain's source in its result's row-major order.
 * None has size 1. A reshape leaves them as they are. */
typedef struct frl_walk {
    int64_t offset;
    int count;
    frl_loop loops[FRL_MOST_LOOPS];
} frl_walk;

frl_walk frl_walk_of(const frl_tensor *source);
/* Adds an innermost loop, joined to the last if the two run on. */
bool frl_walk_append(frl_walk *walk, frl_loop loop);
/* Follows a broadcast from one shape to another, whose repeats are loops of stride 0. */
bool frl_walk_repeat(frl_walk *walk, const frl_tensor *from, const frl_tensor *to);
/* Follows a RESHAPE, TRANSPOSE, SLICE, GATHER or BROADCAST. False if no loops can say what it does.
 */
bool frl_walk_follow(frl_walk *walk, const frl_layer *layer);
/* Cuts the loops into one walk for each axis of `shape`, with no offsets. False if one straddles
 * two axes unevenly. */
bool frl_walk_split(const frl_walk *walk, const frl_tensor *shape, frl_walk *axes);
/* The offset in the source of the element visited at that step. */
int64_t frl_walk_offset(const frl_walk *walk, int64_t step);

/* A reshape, a slice and a transpose, in that order, which can all be views of their source. */
typedef struct frl_cutout {
    int rank;
    int64_t dims[FRL_MAX_RANK];
    int64_t starts[FRL_MAX_RANK];
    int64_t ends[FRL_MAX_RANK];
    int64_t permutation[FRL_MAX_RANK];
    int64_t sizes[FRL_MAX_RANK]; /* of the result */
} frl_cutout;

/* The cutout whose axes take those walks from `offset` on. False if there is none. */
bool frl_cutout_of(const frl_tensor *source, int64_t offset, int rank, const frl_walk *axes,
                   frl_cutout *cutout);
frl_tensor *frl_make_cutout(frl_tensor *source, const frl_cutout *cutout);

#endif
