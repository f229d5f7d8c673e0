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
/* Follows a RESHAPE, TRANSPOSE, SLICE or GATHER. False if no loops can say what it does. */
bool frl_walk_follow(frl_walk *walk, const frl_layer *layer);
/* Cuts the loops into one walk for each axis of `shape`, with no offsets. False if one straddles
 * two axes unevenly. */
bool frl_walk_split(const frl_walk *walk, const frl_tensor *shape, frl_walk *axes);
/* The offset in the source of the element visited at that step. */
int64_t frl_walk_offset(const frl_walk *walk, int64_t step);

#endif
