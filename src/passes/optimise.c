/* The order of the passes, and the sweep that applies rewrites. docs/internals/passes.md describes
 * them. */
#include "passes/passes.h"
#include "passes/rewrite.h"

/* A sweep stops after this many rewrites for each layer, far more than any graph needs. */
#define FUEL_PER_LAYER 32
/* The numbers of all operators fit in a byte. */
#define MOST_OPS (UINT8_MAX + 1)

#define OP(name) FRL_OP_##name
#define SELECTIONS OP(SLICE), OP(GATHER)
#define MOVEMENT SELECTIONS, OP(RESHAPE), OP(TRANSPOSE), OP(CONCAT), OP(PAD), OP(BROADCAST)
#define CONVERSIONS OP(CAST), OP(QUANTISE), OP(RESCALE), OP(BITCAST), OP(TABLE)
#define ARITHMETIC OP(UNARY), OP(BINARY), OP(CLAMP)

typedef enum sweep {
    TIDY = 1,
    RECOGNISE = 2,
    FOLD = 4,
    ROUTE = 8,
    FINISH = 16,
    EVERY = TIDY | RECOGNISE | FOLD | ROUTE | FINISH,
} sweep;

/* At each layer, the first that applies wins. */
static const struct {
    frl_rewrite *rewrite;
    uint8_t ops[24]; /* those that it is tried on, and then zeros */
    unsigned sweeps;
} rewrites[] = {
    {frl_drop_identity,
     {MOVEMENT, CONVERSIONS, ARITHMETIC, OP(COPY), OP(SELECT), OP(RESIZE)},
     EVERY},
    {frl_drop_whole_scatter, {OP(SCATTER_ND)}, TIDY},
    {frl_untranspose_weights, {OP(MATMUL)}, TIDY},
    {frl_merge_transposes, {OP(TRANSPOSE)}, EVERY},
    {frl_merge_reshapes, {OP(RESHAPE)}, EVERY},
    {frl_recognise_selection, {SELECTIONS, OP(RESHAPE)}, TIDY},
    {frl_merge_selections, {SELECTIONS}, FOLD},
    {frl_merge_across_reshape, {OP(TRANSPOSE)}, FOLD | FINISH},
    {frl_tabulate, {CONVERSIONS, ARITHMETIC, OP(SELECT)}, TIDY | FOLD | FINISH},
    {frl_sink_dequantise, {MOVEMENT, OP(POOL), OP(RESIZE)}, TIDY | FOLD},
    {frl_simplify_arithmetic, {OP(UNARY), OP(BINARY)}, RECOGNISE},
    {frl_recognise_gated, {OP(BINARY)}, RECOGNISE},
    {frl_recognise_hard_sigmoid, {OP(BINARY), OP(CLAMP)}, RECOGNISE},
    {frl_recognise_normalisation, {OP(BINARY)}, RECOGNISE},
    {frl_recognise_rotary, {OP(BINARY), OP(CONCAT)}, RECOGNISE},
    {frl_recognise_attention, {OP(MATMUL)}, RECOGNISE},
    {frl_recognise_causal_mask, {OP(ATTENTION)}, RECOGNISE},
    {frl_sink_broadcast, {ARITHMETIC, OP(CAST), OP(SELECT)}, TIDY},
    {frl_drop_broadcast, {OP(BINARY), OP(SELECT)}, FOLD},
    {frl_sink_reshape, {ARITHMETIC, OP(TABLE), OP(BITCAST)}, TIDY | FOLD},
    {frl_fold_affine, {OP(BINARY)}, FOLD},
    {frl_divide_by_multiplying, {OP(BINARY)}, FINISH},
    {frl_fold_clamp, {OP(CLAMP)}, FOLD | FINISH},
    {frl_fold_padding, {OP(CONV), OP(POOL)}, FOLD},
    {frl_fold_crop, {OP(SLICE)}, FOLD},
    {frl_recognise_dilation, {OP(TRANSPOSE)}, TIDY},
    {frl_fold_quantise, {OP(QUANTISE)}, FOLD},
    {frl_hoist_conversion, {OP(QUANTISE), OP(BITCAST)}, TIDY | FOLD},
    {frl_route_channels, {OP(GATHER)}, ROUTE},
    {frl_multiply_integers, {OP(CONV), OP(MATMUL)}, FINISH},
    {frl_convolve_before_upsampling, {OP(CONV)}, FINISH},
    {frl_order_for_readers, {OP(CONV)}, FINISH},
    {frl_fold_matmul_operands, {OP(MATMUL)}, FINISH},
    {frl_merge_products, {OP(MATMUL)}, FINISH},
    {frl_transpose_as_reshape, {OP(TRANSPOSE)}, FINISH},
};

_Static_assert(FRL_COUNT_OF(rewrites) <= 64, "each has a bit of a word");

/* For each operator, a bit for each rewrite that one sweep tries on it. */
typedef struct candidates {
    uint64_t of[MOST_OPS];
} candidates;

static void list_candidates(sweep kind, candidates *list)
{
    *list = (candidates){{0}};
    for (size_t i = 0; i < FRL_COUNT_OF(rewrites); i++) {
        for (const uint8_t *op = rewrites[i].ops; *op && rewrites[i].sweeps & kind; op++)
            list->of[*op] |= UINT64_C(1) << i;
    }
}

static bool rewrite_layer(frl_layer *layer, uint64_t tried)
{
    if (!tried)
        return false;
    /* A layer with an empty operand or result is left as it is. */
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i) && !frl_tensor_count(frl_input(layer, i)))
            return false;
    }
    if (layer->output_count != 1 || !frl_tensor_count(layer->outputs[0]))
        return false;

    for (; tried; tried &= tried - 1) {
        frl_edit_at(layer);
        if (rewrites[__builtin_ctzll(tried)].rewrite(layer))
            return true;
    }
    return false;
}

/* Visits the layers in order, and after a rewrite the ones that it made. */
static void run_sweep(frl_graph *graph, sweep kind, size_t fuel)
{
    candidates list;
    list_candidates(kind, &list);
    frl_mark_exactness(graph);
    for (frl_layer *layer = graph->first; layer && fuel && !frl_graph_failed(graph);) {
        frl_layer *next = layer->next;
        size_t first_new = graph->layer_count;
        frl_remove_if_dead(layer);
        if (frl_layer_is_linked(layer) && rewrite_layer(layer, list.of[layer->op])) {
            fuel--;
            frl_pass_on_exactness(layer, first_new);
            frl_remove_if_dead(layer);
            frl_layer *before = next ? next->previous : graph->last;
            /* Routing sees a whole web of layers at once, and would only undo its own work. */
            for (; kind != ROUTE && before && before->id >= first_new; before = before->previous)
                next = before;
        }
        frl_graph_poll(graph);
        layer = next;
    }
}

static bool has_op(const frl_graph *graph, frl_op op)
{
    FRL_EACH_LAYER (layer, graph) {
        if (layer->op == op)
            return true;
    }
    return false;
}

void frl_optimise(frl_graph *graph)
{
    if (frl_graph_failed(graph))
        return;
    size_t fuel = graph->layer_count * FUEL_PER_LAYER;
    frl_remove_dead(graph);
    frl_remove_duplicates(graph);
    run_sweep(graph, TIDY, fuel);
    run_sweep(graph, RECOGNISE, fuel);
    frl_compress_weights(graph);
    frl_choose_layouts(graph);
    run_sweep(graph, FOLD, fuel);
    /* Regions that have just become neighbours may be better off together. */
    if (frl_choose_layouts(graph))
        run_sweep(graph, FOLD, fuel);
    if (has_op(graph, FRL_OP_GATHER))
        run_sweep(graph, ROUTE, fuel);
    run_sweep(graph, FINISH, fuel);
    frl_remove_duplicates(graph);
    frl_narrow_weights(graph);
    graph->cursor = NULL;
}
