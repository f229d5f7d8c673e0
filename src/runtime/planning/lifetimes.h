/* What follows from the lifetimes of blocks of memory. None of this knows of graphs. */
#ifndef FRL_RUNTIME_PLANNING_LIFETIMES_H
#define FRL_RUNTIME_PLANNING_LIFETIMES_H

#include "base/memory.h"
#include "ferrule/backend.h"

typedef struct frl_ranked {
    uint64_t rank;
    uint64_t second_rank;
    size_t block;
} frl_ranked;

void frl_sort_ranked(frl_ranked *items, size_t count);
/* The blocks in order of `rank`, then of `second_rank`, which may be NULL; or NULL. */
frl_ranked *frl_rank_blocks(frl_arena *arena, size_t count, const size_t *rank,
                            const size_t *second_rank);

size_t frl_count_steps(const frl_memory_request *request);
/* For each step, the sum of the weights of the blocks that are alive, or their number if `weights`
 * is NULL. NULL if there is no memory. */
size_t *frl_weigh_steps(frl_arena *arena, const frl_memory_request *request, const size_t *weights);
/* The most bytes that are alive at any one step. */
frl_error *frl_lower_bound(frl_arena *arena, const frl_memory_request *request, size_t *bytes);

/* Checks that each block is aligned, and overlaps none that is alive with it. */
frl_error *frl_check_placement(frl_arena *arena, const frl_memory_request *request);

#endif
