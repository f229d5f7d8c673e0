/* Removes transposes by changing the order of axes in whole regions of the graph.
 *
 * A region is a connected set of layers that work in any order of axes. Permuting one puts a
 * transpose on every tensor that crosses its border, where it merges with any that is there
 * already. Of the permutations that would cancel one, the region takes that which leaves the fewest
 * bytes to move, and otherwise stays as it is. */
#include <string.h>

#include "passes/axes.h"

#define MOST_CANDIDATES 4
/* What a transpose costs beyond its bytes. */
#define LAYER_BYTES 4096

typedef struct member {
    frl_layer *layer;
    struct member *parent; /* towards the region's first member, which has none */
    struct member *next;   /* in running order */
    struct member *last;   /* of the region, in its first member */
} member;

typedef struct regions {
    frl_arena arena;
    size_t count;
    member *members;    /* in running order */
    size_t layer_count; /* at the start: later layers are in no region */
    member **by_layer;
    member **readers; /* by tensor: some member that reads it */
    size_t seen_count;
    const member **seen_by; /* by tensor: the last region to count it as an input */
} regions;

typedef struct candidate {
    frl_permutation permutation;
    bool sinks; /* it cancels a transpose that comes in */
    double gain;
} candidate;

typedef struct survey {
    const regions *all;
    const member *region;
    int rank;
    size_t count;
    candidate candidates[MOST_CANDIDATES];
} survey;

/* ---- Finding the regions ---- */

static member *first_of(member *at)
{
    for (; at->parent; at = at->parent) {
        if (at->parent->parent)
            at->parent = at->parent->parent;
    }
    return at;
}

static void join(member *a, member *b)
{
    a = first_of(a);
    b = first_of(b);
    if (a != b)
        FRL_MAX(a, b)->parent = FRL_MIN(a, b);
}

static member *member_of(const regions *all, const frl_layer *layer)
{
    return layer && layer->id < all->layer_count ? all->by_layer[layer->id] : NULL;
}

static void add_member(regions *all, frl_layer *layer, size_t permuted_inputs)
{
    member *self = &all->members[all->count++];
    self->layer = layer;
    all->by_layer[layer->id] = self;
    int rank = frl_working_rank(layer);
    for (size_t i = 0; i < permuted_inputs; i++) {
        const frl_tensor *input = frl_input(layer, i);
        if (!input || input->is_constant || input->rank != rank)
            continue;
        member *producer = member_of(all, input->producer);
        if (producer && frl_working_rank(producer->layer) == rank)
            join(producer, self);
        if (all->readers[input->id])
            join(all->readers[input->id], self);
        all->readers[input->id] = self;
    }
}

static bool find_regions(regions *all, frl_graph *graph)
{
    frl_arena *arena = &all->arena;
    all->layer_count = graph->layer_count;
    all->members = frl_arena_allocate(arena, all->layer_count, sizeof(member));
    all->by_layer = (member **)frl_arena_allocate(arena, all->layer_count, sizeof(member *));
    all->readers = (member **)frl_arena_allocate(arena, graph->tensor_count, sizeof(member *));
    if (!all->members || !all->by_layer || !all->readers)
        return frl_graph_fail_with(graph, frl_out_of_memory());

    FRL_EACH_LAYER (layer, graph) {
        size_t permuted_inputs = frl_permuted_inputs(layer);
        if (permuted_inputs)
            add_member(all, layer, permuted_inputs);
    }
    for (member *at = all->members; at < all->members + all->count; at++) {
        member *first = first_of(at);
        if (first != at)
            first->last->next = at;
        first->last = at;
    }
    return true;
}

/* ---- Weighing a region's candidates ---- */

static bool is_inside(const survey *self, const frl_layer *layer)
{
    member *found = member_of(self->all, layer);
    return found && first_of(found) == self->region;
}

static bool is_transpose(const frl_layer *layer)
{
    return layer && layer->op == FRL_OP_TRANSPOSE;
}

static void propose(survey *self, frl_permutation permutation, bool sinks)
{
    if (permutation.rank != self->rank)
        return;
    size_t bytes = (size_t)self->rank * sizeof(int64_t);
    for (size_t i = 0; i < self->count; i++) {
        if (!memcmp(self->candidates[i].permutation.axes, permutation.axes, bytes)) {
            self->candidates[i].sinks |= sinks;
            return;
        }
    }
    if (self->count < MOST_CANDIDATES)
        self->candidates[self->count++] = (candidate){permutation, sinks, 0};
}

static void propose_from(survey *self, const frl_layer *layer)
{
    for (size_t i = 0, count = frl_permuted_inputs(layer); i < count; i++) {
        const frl_layer *transpose = frl_feeder(frl_input(layer, i), FRL_OP_TRANSPOSE);
        if (transpose) {
            frl_permutation permutation = frl_permutation_of(transpose);
            propose(self, frl_inverse(&permutation), true);
        }
    }
    FRL_EACH_USE (use, layer->outputs[0]) {
        if (is_transpose(use->layer))
            propose(self, frl_permutation_of(use->layer), false);
    }
}

/* Of transposing `x`, which gains leading axes if it has too few. */
static double cost_of(const frl_tensor *x, const frl_permutation *permutation)
{
    int missing = permutation->rank - x->rank;
    int64_t dims[FRL_MAX_RANK];
    for (int i = 0; i < permutation->rank; i++)
        dims[i] = i < missing ? 1 : x->dims[i - missing];
    return frl_reorders(permutation, dims) ? (double)frl_tensor_bytes(x) + LAYER_BYTES : 0;
}

/* Of transposing `x` by `first` and then by `second`, in one layer. */
static double merged_cost_of(const frl_tensor *x, const frl_permutation *first,
                             const frl_permutation *second)
{
    frl_permutation both = frl_compose(first, second);
    return cost_of(x, &both);
}

static bool is_read_outside(const survey *self, const frl_tensor *tensor)
{
    FRL_EACH_USE (use, tensor) {
        if (!is_inside(self, use->layer))
            return true;
    }
    return false;
}

static double input_gain(const survey *self, const frl_tensor *x,
                         const frl_permutation *permutation)
{
    const frl_layer *transpose = frl_feeder(x, FRL_OP_TRANSPOSE);
    if (!transpose || x->rank != self->rank)
        return -cost_of(x, permutation);
    const frl_tensor *source = frl_input(transpose, 0);
    frl_permutation own = frl_permutation_of(transpose);
    /* One that leaves the region and comes back must not be taken to vanish at either end. */
    if (is_inside(self, source->producer))
        return -2 * ((double)frl_tensor_bytes(x) + LAYER_BYTES);
    double saved = is_read_outside(self, x) ? 0 : cost_of(source, &own);
    return saved - merged_cost_of(source, &own, permutation);
}

static double output_gain(const survey *self, const frl_layer *layer,
                          const frl_permutation *permutation)
{
    const frl_tensor *y = layer->outputs[0];
    frl_permutation forward = frl_output_permutation(layer, permutation);
    frl_permutation back = frl_inverse(&forward);
    frl_tensor permuted = {.type = y->type, .rank = y->rank};
    for (int i = 0; i < y->rank; i++)
        permuted.dims[i] = y->dims[forward.axes[i]];

    double gain = frl_slows(layer, permutation) ? -2 * (double)frl_tensor_bytes(y) : 0;
    bool must_go_back = false;
    FRL_EACH_USE (use, y) {
        if (is_transpose(use->layer)) {
            frl_permutation own = frl_permutation_of(use->layer);
            gain += cost_of(y, &own) - merged_cost_of(&permuted, &back, &own);
        } else if (y->rank != self->rank || !is_inside(self, use->layer)) {
            must_go_back = true;
        }
    }
    return must_go_back ? gain - cost_of(&permuted, &back) : gain;
}

/* Permuting a region makes tensors that the next one reads. */
static bool cover_tensors(regions *all, frl_graph *graph)
{
    if (all->seen_count >= graph->tensor_count)
        return true;
    all->seen_count = 2 * graph->tensor_count;
    all->seen_by =
        (const member **)frl_arena_allocate(&all->arena, all->seen_count, sizeof(member *));
    return all->seen_by || frl_graph_fail_with(graph, frl_out_of_memory());
}

/* Whether `x` comes into the region, and has not been counted yet. */
static bool is_new_input(const survey *self, const frl_tensor *x)
{
    if (!x || x->is_constant || (x->rank == self->rank && is_inside(self, x->producer)))
        return false;
    bool is_new = self->all->seen_by[x->id] != self->region;
    self->all->seen_by[x->id] = self->region;
    return is_new;
}

static void weigh(survey *self, const frl_layer *layer)
{
    candidate *end = self->candidates + self->count;
    for (size_t i = 0, count = frl_permuted_inputs(layer); i < count; i++) {
        if (!is_new_input(self, frl_input(layer, i)))
            continue;
        for (candidate *at = self->candidates; at < end; at++)
            at->gain += input_gain(self, frl_input(layer, i), &at->permutation);
    }
    for (candidate *at = self->candidates; at < end; at++)
        at->gain += output_gain(self, layer, &at->permutation);
}

/* At equal cost transposes sink, which brings layers next to what they can fold into. */
static const candidate *best_candidate(survey *self)
{
    for (const member *at = self->region; at; at = at->next)
        propose_from(self, at->layer);
    for (const member *at = self->region; at && self->count; at = at->next)
        weigh(self, at->layer);
    const candidate *best = NULL;
    for (const candidate *at = self->candidates; at < self->candidates + self->count; at++) {
        if ((at->gain > 0 || (at->gain == 0 && at->sinks)) && (!best || at->gain > best->gain))
            best = at;
    }
    return best;
}

/* ---- Permuting ---- */

static void permute_member(frl_layer *layer, const frl_permutation *permutation)
{
    frl_permutation forward = frl_output_permutation(layer, permutation);
    frl_permutation back = frl_inverse(&forward);
    frl_edit_at(layer);
    frl_tensor *permuted = frl_permute_layer(layer, permutation);
    frl_tensor *result = frl_permute(permuted, &back);
    if (!result)
        return;
    frl_replace(layer, result);
    frl_remove_if_dead(layer);

    /* The next region is weighed with the transposes at its border merged. */
    for (frl_use *use = result->uses, *next; use; use = next) {
        next = use->next;
        frl_layer *user = use->layer;
        if (!is_transpose(user))
            continue;
        frl_edit_at(user);
        if (frl_merge_transposes(user))
            frl_remove_if_dead(user);
    }
}

static bool has_transposes(const frl_graph *graph)
{
    FRL_EACH_LAYER (layer, graph) {
        if (is_transpose(layer))
            return true;
    }
    return false;
}

bool frl_choose_layouts(frl_graph *graph)
{
    if (frl_graph_failed(graph) || !has_transposes(graph))
        return false;
    regions all = {.arena.allocator = graph->builder->arena.allocator};
    bool changed = false;
    size_t count = find_regions(&all, graph) ? all.count : 0;
    for (size_t i = 0; i < count && !frl_graph_failed(graph); i++) {
        const member *first = &all.members[i];
        if (first->parent || !cover_tensors(&all, graph))
            continue;
        survey self = {.all = &all, .region = first, .rank = frl_working_rank(first->layer)};
        const candidate *best = best_candidate(&self);
        for (const member *at = first; best && at; at = at->next)
            permute_member(at->layer, &best->permutation);
        changed |= best != NULL;
    }
    frl_arena_free(&all.arena);
    /* Members that read one tensor have each transposed it. */
    if (changed)
        frl_remove_duplicates(graph);
    return changed;
}
