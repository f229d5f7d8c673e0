#include "runtime/planning/lifetimes.h"

#include <stdlib.h>

#include "base/error.h"
#include "numerics/checked.h"

static int compare_ranks(const void *left, const void *right)
{
    const frl_ranked *a = left;
    const frl_ranked *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->second_rank != b->second_rank)
        return a->second_rank < b->second_rank ? -1 : 1;
    return (a->block > b->block) - (a->block < b->block);
}

void frl_sort_ranked(frl_ranked *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_ranks);
}

frl_ranked *frl_rank_blocks(frl_arena *arena, size_t count, const size_t *rank,
                            const size_t *second_rank)
{
    frl_ranked *items = frl_arena_allocate(arena, count, sizeof *items);
    if (!items)
        return NULL;
    for (size_t i = 0; i < count; i++)
        items[i] = (frl_ranked){rank[i], second_rank ? second_rank[i] : 0, i};
    frl_sort_ranked(items, count);
    return items;
}

size_t frl_count_steps(const frl_memory_request *request)
{
    size_t steps = 1;
    for (size_t i = 0; i < request->count; i++)
        steps = FRL_MAX(steps, request->last[i] + 1);
    return steps;
}

size_t *frl_weigh_steps(frl_arena *arena, const frl_memory_request *request, const size_t *weights)
{
    size_t steps = frl_count_steps(request);
    size_t *sums = frl_arena_allocate(arena, steps + 1, sizeof *sums);
    if (!sums)
        return NULL;
    for (size_t i = 0; i < request->count; i++) {
        sums[request->first[i]] += weights ? weights[i] : 1;
        sums[request->last[i] + 1] -= weights ? weights[i] : 1;
    }
    for (size_t step = 0; step < steps; step++)
        sums[step + 1] += sums[step];
    return sums;
}

frl_error *frl_lower_bound(frl_arena *arena, const frl_memory_request *request, size_t *bytes)
{
    const size_t *alive = frl_weigh_steps(arena, request, request->bytes);
    if (!alive)
        return frl_out_of_memory();
    *bytes = 0;
    for (size_t i = 0; i < request->count; i++)
        *bytes = FRL_MAX(*bytes, alive[request->first[i]]);
    return NULL;
}

static frl_error *check_place(const frl_memory_request *request, size_t block)
{
    size_t offset = request->offsets[block];
    size_t end = 0;
    if (request->buffers[block] < request->count && (!offset || request->offsets_allowed) &&
        offset % request->alignments[block] == 0 &&
        frl_checked_add(offset, request->bytes[block], &end))
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND,
                            "block %zu, aligned to %zu, cannot be at offset %zu of buffer %zu",
                            block, request->alignments[block], offset, request->buffers[block]);
}

static frl_error *check_pair(const frl_memory_request *request, size_t lower, size_t upper)
{
    if (request->buffers[lower] != request->buffers[upper] ||
        request->offsets[lower] + request->bytes[lower] <= request->offsets[upper])
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND,
                            "blocks %zu and %zu overlap, and both are alive at step %zu",
                            FRL_MIN(lower, upper), FRL_MAX(lower, upper),
                            FRL_MAX(request->first[lower], request->first[upper]));
}

/* A binary tree whose leaves are the blocks in the order of their places. Node 1 is the root, and
 * each node holds 1 + the last step of any block beneath it that has begun. */
typedef struct occupancy {
    size_t leaves;
    size_t *until;
} occupancy;

/* The nearest leaf on one side whose block is alive at `step`, or SIZE_MAX. */
static size_t nearest_alive(occupancy tree, size_t leaf, bool above, size_t step)
{
    size_t node = tree.leaves + leaf;
    while (node > 1 && (node % 2 == above || tree.until[node ^ 1] <= step))
        node /= 2;
    if (node == 1)
        return SIZE_MAX;
    for (node ^= 1; node < tree.leaves;) {
        node = 2 * node + !above;
        node ^= tree.until[node] <= step;
    }
    return node - tree.leaves;
}

/* While no blocks overlap, one that begins can only collide with the nearest on either side. */
frl_error *frl_check_placement(frl_arena *arena, const frl_memory_request *request)
{
    size_t count = request->count;
    occupancy tree = {.leaves = 1};
    while (tree.leaves < count)
        tree.leaves *= 2;
    tree.until = frl_arena_allocate(arena, 2 * tree.leaves, sizeof *tree.until);
    const frl_ranked *places = frl_rank_blocks(arena, count, request->buffers, request->offsets);
    frl_ranked *beginnings = frl_arena_allocate(arena, count, sizeof *beginnings);
    if (!tree.until || !places || !beginnings)
        return frl_out_of_memory();
    for (size_t leaf = 0; leaf < count; leaf++) {
        FRL_TRY(check_place(request, places[leaf].block));
        beginnings[leaf] = (frl_ranked){request->first[places[leaf].block], 0, leaf};
    }
    frl_sort_ranked(beginnings, count);

    for (size_t i = 0; i < count; i++) {
        size_t leaf = beginnings[i].block;
        size_t block = places[leaf].block;
        if (!request->bytes[block])
            continue;
        size_t below = nearest_alive(tree, leaf, false, request->first[block]);
        size_t above = nearest_alive(tree, leaf, true, request->first[block]);
        FRL_TRY(below == SIZE_MAX ? NULL : check_pair(request, places[below].block, block));
        FRL_TRY(above == SIZE_MAX ? NULL : check_pair(request, block, places[above].block));
        for (size_t node = tree.leaves + leaf; node; node /= 2)
            tree.until[node] = FRL_MAX(tree.until[node], request->last[block] + 1);
    }
    return NULL;
}
