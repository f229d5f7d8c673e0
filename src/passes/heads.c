#include "passes/heads.h"

enum {
    BATCHES,
    HEADS,
    POSITIONS,
    DEPTH,
    AXES,
};

static bool only_moves(const frl_layer *layer)
{
    return (layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_TRANSPOSE ||
            layer->op == FRL_OP_SLICE || layer->op == FRL_OP_GATHER ||
            layer->op == FRL_OP_BROADCAST) &&
           frl_keeps_encoding(layer);
}

/* Goes back through at most `most` layers. */
static void find_source(const frl_head_operand *operand, size_t most, frl_head_source *source)
{
    *source = (frl_head_source){operand->tensor, .scale = 1};
    while (source->move_count < most) {
        const frl_layer *layer = frl_feeder(source->tensor, 0);
        double factor = 1;
        frl_tensor *x = layer && operand->takes_scale ? frl_scaled_operand(layer, &factor) : NULL;
        if (!x && !(layer && only_moves(layer)))
            return;
        source->moves[source->move_count++] = layer;
        source->tensor = x ? x : frl_input(layer, 0);
        source->scale *= x ? factor : 1;
    }
}

/* One walk over all the product's matrices, and one for each of a matrix's two axes. */
static bool walk_operand(const frl_head_operand *operand, const frl_head_source *source,
                         frl_walk *walks)
{
    frl_walk walk = frl_walk_of(source->tensor);
    for (size_t i = source->move_count; i-- > 0;) {
        if (source->moves[i]->op != FRL_OP_BINARY && !frl_walk_follow(&walk, source->moves[i]))
            return false;
    }
    const frl_tensor *x = operand->tensor;
    const frl_tensor *y = operand->product->outputs[0];
    frl_tensor whole = {.rank = y->rank};
    memcpy(whole.dims, y->dims, sizeof whole.dims);
    memcpy(&whole.dims[y->rank - 2], &x->dims[x->rank - 2], 2 * sizeof *x->dims);
    frl_tensor stack = {.rank = 3, .dims = {frl_count_between(y, 0, y->rank - 2)}};
    memcpy(&stack.dims[1], &x->dims[x->rank - 2], 2 * sizeof *x->dims);
    if (!frl_walk_repeat(&walk, x, &whole) || !frl_walk_split(&walk, &stack, walks))
        return false;
    walks[0].offset = walk.offset;
    return true;
}

/* With `shares`, neighbouring heads may be the same one, which the cutout then has only once. */
static bool find_cutout(const frl_head_operand *operand, frl_batching batching, bool shares,
                        frl_head_source *source)
{
    frl_walk walks[3];
    frl_walk axes[AXES];
    const frl_tensor leading = {.rank = 2, .dims = {batching.batches, batching.heads}};
    if (!walk_operand(operand, source, walks) || !frl_walk_split(&walks[0], &leading, axes))
        return false;
    axes[POSITIONS] = walks[operand->is_transposed ? 2 : 1];
    axes[DEPTH] = walks[operand->is_transposed ? 1 : 2];
    frl_walk *heads = &axes[HEADS];
    if (shares && heads->count && !heads->loops[heads->count - 1].stride)
        heads->count--;
    return frl_cutout_of(source->tensor, walks[0].offset, AXES, axes, &source->cutout);
}

/* The earliest source that has a cutout. */
static bool find_head(const frl_head_operand *operand, frl_batching batching, bool shares,
                      frl_head_source *source)
{
    find_source(operand, FRL_MOST_HEAD_MOVES, source);
    while (!find_cutout(operand, batching, shares, source)) {
        if (!source->move_count)
            return false;
        find_source(operand, source->move_count - 1, source);
    }
    return true;
}

/* Where a model has joined batches and heads, the queries' strides tell them apart again. */
static frl_batching batching_of(const frl_head_operand *queries)
{
    const frl_tensor *scores = queries->product->outputs[0];
    const int64_t matrices = frl_count_between(scores, 0, scores->rank - 2);
    int64_t heads = scores->rank > 3 ? scores->dims[scores->rank - 3] : matrices;
    frl_head_source source;
    frl_walk walks[3];
    find_source(queries, FRL_MOST_HEAD_MOVES, &source);
    if (scores->rank == 3 && walk_operand(queries, &source, walks) && walks[0].count == 2)
        heads = walks[0].loops[1].size;
    return (frl_batching){matrices / heads, heads};
}

static bool find_shared(const frl_head_operand *operands, bool shares, frl_heads *heads)
{
    frl_head_source *sources = heads->sources;
    return find_head(&operands[1], heads->batching, shares, &sources[1]) &&
           find_head(&operands[2], heads->batching, shares, &sources[2]) &&
           sources[1].cutout.sizes[HEADS] == sources[2].cutout.sizes[HEADS];
}

bool frl_find_heads(const frl_head_operand *operands, frl_heads *heads)
{
    heads->batching = batching_of(&operands[0]);
    if (!find_head(&operands[0], heads->batching, false, &heads->sources[0]) ||
        !(find_shared(operands, true, heads) || find_shared(operands, false, heads)))
        return false;
    heads->scale = heads->sources[0].scale * heads->sources[1].scale;
    return true;
}

static void include_moves(const frl_head_source *source, bool scales)
{
    for (size_t i = source->move_count; i-- > 0;) {
        if ((source->moves[i]->op == FRL_OP_BINARY) == scales)
            frl_edit_include(source->moves[i]);
    }
}

void frl_make_heads(const frl_heads *heads, frl_tensor **inputs)
{
    frl_graph *graph = heads->sources[0].tensor->graph;
    const frl_origins origins = graph->origins;
    for (size_t i = 0; i < FRL_COUNT_OF(heads->sources); i++) {
        const frl_head_source *source = &heads->sources[i];
        if (source->move_count)
            graph->origins = source->moves[0]->origins;
        include_moves(source, false);
        inputs[i] = frl_make_cutout(source->tensor, &source->cutout);
        graph->origins = origins;
    }
    for (size_t i = 0; i < FRL_COUNT_OF(heads->sources); i++)
        include_moves(&heads->sources[i], true);
}
