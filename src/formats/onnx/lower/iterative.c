/* Operators that repeat a step, each as a LOOP whose shapes stay the same. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"

/* To float32, unless it is wider. */
static frl_tensor *widened(frl_tensor *x)
{
    return x->type == FRL_FLOAT64 ? x : frl_make_cast(x, FRL_FLOAT32);
}

/* ---- Det ---- */

/* One column of Gaussian elimination with partial pivoting, on [B, n, n] and [B, 1]. */
static void eliminate(frl_tensor *k, frl_tensor **matrices, frl_tensor **determinants)
{
    frl_tensor *rows = iota(dimension(*matrices, 1));
    frl_tensor *sizes = frl_make_unary(FRL_FN_ABS, frl_make_gather(*matrices, k, 2));
    frl_layer *largest =
        frl_begin_on(FRL_OP_ARG_REDUCE, masked(sizes, frl_make_binary(FRL_FN_LESS, rows, k), -1));
    frl_layer_set_int(largest, FRL_ATTR_FUNCTION, FRL_FN_ARG_MAX);
    frl_layer_set_int(largest, FRL_ATTR_KEEP_DIMS, 1);
    frl_tensor *best = frl_layer_end(largest);

    frl_tensor *order = frl_make_select(frl_make_binary(FRL_FN_EQUAL, rows, best), k, rows);
    order = frl_make_select(frl_make_binary(FRL_FN_EQUAL, rows, k), best, order);
    frl_layer *swap = frl_layer_begin(graph_of(k), FRL_OP_GATHER, FRL_TENSORS(*matrices, order));
    frl_layer_set_int(swap, FRL_ATTR_AXIS, 1);
    frl_layer_set_int(swap, FRL_ATTR_BATCH_DIMS, 1);
    frl_tensor *swapped = frl_layer_end(swap);

    frl_tensor *column = frl_make_gather(swapped, k, 2);
    frl_tensor *pivot = frl_make_gather(column, flat(k), 1);
    frl_tensor *stays = frl_make_binary(FRL_FN_EQUAL, best, k);
    *determinants = product(*determinants, frl_make_select(stays, pivot, scaled(pivot, -1)));
    frl_tensor *divisor = masked(pivot, frl_make_binary_by(FRL_FN_EQUAL, pivot, 0), 1);
    frl_tensor *factors =
        masked(quotient(column, divisor), frl_make_binary(FRL_FN_LESS_EQUAL, rows, k), 0);
    *matrices =
        minus(swapped, product(unsqueeze(factors, 2), frl_make_gather(swapped, flat(k), 1)));
}

frl_tensor *frl_onnx_det(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    if (!frl_type_is_float(x->type))
        return frl_onnx_reject(node, "it takes floats, not %s", frl_type_name(x->type));
    frl_tensor *batch = dimensions(x, 0, -2);
    frl_tensor *side = dimension(x, -1);
    frl_tensor *matrices = reshape_to(widened(x), JOIN(size_of(batch), side, side));
    frl_tensor *ones = filled(type_of(matrices), 1, JOIN(size_of(batch), LIST(node->graph, 1)));
    frl_counted_loop loop = frl_begin_counted(side, 2, FRL_TENSORS(matrices, ones));
    eliminate(loop.counter, &loop.values[0], &loop.values[1]);
    frl_end_counted(&loop, 0, NULL);
    return cast_like(reshape_to(loop.values[1], batch), x);
}

/* ---- LogCumSumExp ---- */

/* Equal operands may be infinite, and then have no difference. */
static frl_tensor *log_add_exp(frl_tensor *a, frl_tensor *b)
{
    frl_tensor *gap = frl_make_unary(FRL_FN_NEG, frl_make_unary(FRL_FN_ABS, minus(a, b)));
    gap = masked(gap, frl_make_binary(FRL_FN_EQUAL, a, b), 0);
    return plus(frl_make_binary(FRL_FN_MAX, a, b), frl_make_unary(FRL_FN_SOFTPLUS, gap));
}

/* Each step doubles the number of values that an element has taken in. */
frl_tensor *frl_onnx_log_cum_sum_exp(onnx_node *node)
{
    enum {
        MOST_STEPS = 40
    };
    frl_tensor *x = node->inputs[0];
    const int64_t axis = frl_onnx_axis(node, "axis", 0);
    frl_tensor *one = frl_make_scalar(node->graph, FRL_INT64, 1);
    frl_tensor *reaches =
        frl_make_binary(FRL_FN_SHIFT_LEFT, one, iota(LIST(node->graph, MOST_STEPS)));
    frl_tensor *is_needed = frl_make_binary(FRL_FN_LESS, reaches, dimension(x, axis));
    frl_tensor *steps = frl_make_reduce(FRL_FN_ADD, as_index(is_needed), 0, NULL, false);

    frl_counted_loop loop = frl_begin_counted(steps, 2, FRL_TENSORS(widened(x), one));
    frl_tensor *sums = loop.values[0];
    frl_tensor *places = minus(iota(dimension(sums, axis)), loop.values[1]);
    frl_tensor *earlier = frl_make_gather(sums, frl_make_clamp(places, 0, INFINITY), axis);
    frl_tensor *is_whole = frl_make_along(frl_make_binary_by(FRL_FN_LESS, places, 0), sums, axis);
    loop.values[0] = frl_make_select(is_whole, sums, log_add_exp(sums, earlier));
    loop.values[1] = scaled(loop.values[1], 2);
    frl_end_counted(&loop, 0, NULL);
    return cast_like(loop.values[0], x);
}

/* ---- LinearAttention ---- */

enum {
    QUERIES,
    KEYS,
    VALUES,
    STATE,
    DECAY,
    BETA,
    OPERANDS
};

/* [B, T, heads * width] as [B, T, groups, heads / groups, width], in float32. */
static frl_tensor *grouped(frl_tensor *x, int64_t groups, int64_t heads)
{
    frl_tensor *width = frl_make_binary_by(FRL_FN_DIV, dimension(x, 2), (double)heads);
    frl_tensor *shape = JOIN(dimensions(x, 0, 2), LIST(graph_of(x), groups, heads / groups), width);
    return reshape_to(frl_make_cast(x, FRL_FLOAT32), shape);
}

/* A state is [B, groups, heads of a group, key width, value width]. Returns the token's output. */
static frl_tensor *attend_once(frl_tensor *token, frl_tensor **state, frl_tensor *const *all)
{
    frl_tensor *rows[OPERANDS] = {0};
    for (size_t i = 0; i < OPERANDS; i++)
        rows[i] = all[i] ? unsqueeze(frl_make_gather(all[i], token, 1), 3) : NULL;
    const int64_t turned[] = {0, 1, 2, 4, 3};
    if (rows[DECAY])
        *state = product(*state, frl_make_transpose(rows[DECAY], FRL_COUNT_OF(turned), turned));
    frl_tensor *update = rows[VALUES];
    if (rows[BETA])
        update = product(rows[BETA], minus(update, frl_make_matmul(rows[KEYS], *state, false)));
    frl_tensor *key = frl_make_transpose(rows[KEYS], FRL_COUNT_OF(turned), turned);
    *state = plus(*state, product(key, update));
    return frl_make_matmul(rows[QUERIES], *state, false);
}

/* A loop stacks along a new first axis, and knows no shape for a stack of nothing. */
static frl_tensor *by_batch(frl_tensor *stack, frl_tensor *x, frl_tensor *rest)
{
    frl_tensor *shape = JOIN(dimension(x, 1), dimension(x, 0), size_of(rest));
    frl_tensor *y = frl_make_transpose(reshape_to(stack, shape), FRL_INTS(1, 0, 2));
    return reshape_to(y, JOIN(dimensions(x, 0, 2), rest));
}

frl_tensor *frl_onnx_linear_attention(onnx_node *node)
{
    enum {
        GATED = 1,
        DELTA = 2
    };
    static const onnx_choice rules[] = {
        {"gated_delta", GATED | DELTA}, {"linear", 0}, {"gated", GATED}, {"delta", DELTA}, {0}};
    frl_graph *graph = node->graph;
    frl_tensor **in = node->inputs;
    const int rule = frl_onnx_choose(node, "update_rule", rules);
    const int64_t groups = frl_onnx_size(node, "kv_num_heads", 0, 1);
    const int64_t query_heads = frl_onnx_size(node, "q_num_heads", 0, 1);
    const int64_t given_heads = frl_onnx_size(node, "v_num_heads", 0, 0);
    const int64_t heads = given_heads ? given_heads : groups;
    frl_onnx_has(node, "chunk_size");
    if (query_heads % groups || heads % groups || (given_heads && query_heads != groups))
        return frl_onnx_reject(node, "its numbers of heads do not suit one another");
    if ((rule & GATED && !in[DECAY]) || (rule & DELTA && !in[BETA]))
        return frl_onnx_reject(node, "its update rule needs a decay or a beta that it lacks");

    frl_tensor *all[OPERANDS] = {grouped(in[QUERIES], groups, query_heads)};
    all[KEYS] = grouped(in[KEYS], groups, groups);
    all[VALUES] = grouped(in[VALUES], groups, heads);
    if (rule & GATED)
        all[DECAY] = frl_make_unary(FRL_FN_EXP, grouped(in[DECAY], groups, heads));
    if (rule & DELTA)
        all[BETA] = grouped(broadcast_to(in[BETA], LIST(graph, heads)), groups, heads);
    frl_tensor *key_width = dimension(all[KEYS], 4);
    frl_tensor *widths = JOIN(key_width, dimension(all[VALUES], 4));
    frl_tensor *batch = dimension(in[QUERIES], 0);
    frl_tensor *shape = JOIN(batch, LIST(graph, groups, heads / groups), widths);
    frl_tensor *first = in[STATE] ? reshape_to(frl_make_cast(in[STATE], FRL_FLOAT32), shape)
                                  : filled(FRL_FLOAT32, 0, shape);

    frl_counted_loop loop =
        frl_begin_counted(dimension(in[QUERIES], 1), 1,
                          FRL_TENSORS(first, all[0], all[1], all[2], all[3], all[4], all[5]));
    frl_tensor *stacks[2] = {attend_once(loop.counter, &loop.values[0], loop.values + 1)};
    stacks[1] = loop.values[0];
    frl_end_counted(&loop, 1 + (size_t)frl_onnx_wants(node, 2), stacks);

    const frl_tensor *like = in[STATE] ? in[STATE] : in[QUERIES];
    frl_tensor *each = JOIN(LIST(graph, heads), widths);
    node->outputs[1] = cast_like(reshape_to(loop.values[0], JOIN(batch, each)), like);
    if (frl_onnx_wants(node, 2))
        node->outputs[2] = cast_like(by_batch(stacks[1], in[QUERIES], each), like);
    frl_tensor *width = scaled(dimension(all[VALUES], 4), (double)FRL_MAX(heads, query_heads));
    frl_tensor *y = by_batch(stacks[0], in[QUERIES], width);
    const float scale = frl_onnx_float(node, "scale", 0);
    y = scale != 0 ? scaled(y, scale)
                   : product(y, frl_make_unary(FRL_FN_RSQRT, cast_like(key_width, y)));
    return cast_like(y, in[QUERIES]);
}
