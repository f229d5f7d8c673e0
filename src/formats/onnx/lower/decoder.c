/* The operators that ONNX Runtime's builder writes into language models. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/lower/heads.h"
#include "formats/onnx/operators.h"

static frl_tensor *less(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_LESS, a, b);
}

/* A list of one position is that of the first token. */
frl_tensor *frl_onnx_rotary_by_position(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    if (frl_onnx_int(node, "is_packed_batching", 0) || frl_onnx_float(node, "scale", 1) != 1)
        return frl_onnx_refuse(node, "packed batches and a scale are not implemented");
    frl_tensor *length = dimension(inputs[0], -2);
    frl_tensor *steps = minus(LIST(node->graph, 2), frl_make_shape(frl_make_shape(inputs[1])));
    frl_tensor *positions = plus(cast_like(inputs[1], steps), product(iota(length), steps));
    int64_t heads = frl_onnx_size(node, "num_heads", 0, 0);
    int64_t width = frl_onnx_size(node, "rotary_embedding_dim", 0, 0);
    onnx_rotation rotation = {
        .cosines = inputs[2],
        .sines = inputs[3],
        .positions = reshape_to(positions, JOIN(LIST(node->graph, -1), length)),
        .width = width ? LIST(node->graph, width) : scaled(dimension(inputs[2], 1), 2),
        .interleaved = frl_onnx_int(node, "interleaved", 0),
    };
    frl_tensor *whole = product(size_of(dimensions(inputs[0], 1, -2)), dimension(inputs[0], -1));
    return frl_onnx_rotate(
        inputs[0], heads ? LIST(node->graph, heads) : quotient(whole, rotation.width), rotation);
}

/* ---- Attention with groups of queries ---- */

enum {
    QUERIES,
    KEYS,
    VALUES,
    PAST_KEYS,
    PAST_VALUES,
    LAST_PLACES,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    BIAS,
    IMPLEMENTED_INPUTS,
};

static bool is_implemented(onnx_node *node)
{
    for (size_t i = IMPLEMENTED_INPUTS; i < node->input_count; i++) {
        if (node->inputs[i])
            return frl_onnx_refuse(node, "input %zu is not implemented", i) != NULL;
    }
    if (frl_onnx_float(node, "softcap", 0) > 0 || frl_onnx_int(node, "smooth_softmax", 0) == 1 ||
        frl_onnx_int(node, "qk_output", 0) || !frl_onnx_int(node, "causal", 1))
        frl_onnx_refuse(node, "only a plain causal softmax is implemented");
    else if (!node->inputs[LAST_PLACES] || !node->inputs[TOTAL_LENGTH])
        frl_onnx_reject(node, "the lengths of its sequences are missing");
    return !frl_graph_failed(node->graph);
}

/* Without keys, the first input has all three side by side. */
static void split_inputs(onnx_node *node, const int64_t *heads, frl_tensor **parts)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *all = is_absent(inputs[KEYS])
                          ? frl_onnx_split_heads(inputs[QUERIES], heads[0] + heads[1] + heads[2])
                          : NULL;
    for (int64_t i = 0, first = 0; i < 3; first += heads[i++])
        parts[i] = all ? frl_make_slice(all, 1, first, first + heads[i])
                       : frl_onnx_split_heads(inputs[i], heads[i]);
}

/* A cache of `length` places. Each sequence has its past up to its own start, then `added`, and
 * then zeros. */
static frl_tensor *extend_cache(frl_tensor *past, frl_tensor *added, frl_tensor *starts,
                                frl_tensor *length)
{
    frl_graph *graph = graph_of(added);
    frl_tensor *heads = dimensions(added, 0, 2);
    frl_tensor *zeros = filled(type_of(added), 0, JOIN(heads, LIST(graph, 1), dimension(added, 3)));
    frl_tensor *rows = past ? frl_make_concat(2, FRL_TENSORS(past, added, zeros))
                            : frl_make_concat(2, FRL_TENSORS(added, zeros));
    frl_tensor *last = shifted(dimension(rows, 2), -1);
    frl_tensor *places = iota(length);
    starts = unsqueeze(starts, 1);
    frl_tensor *later = plus(minus(places, starts), minus(last, dimension(added, 2)));
    frl_tensor *sources =
        frl_make_binary(FRL_FN_MIN, frl_make_select(less(places, starts), places, later), last);
    frl_tensor *firsts = product(iota(size_of(heads)), dimension(rows, 2));
    sources = plus(sources, reshape_to(firsts, JOIN(heads, LIST(graph, 1))));
    return frl_make_gather(flatten(rows, 3), sources, 0);
}

/* Hides the keys after each query's place, and those before its window. */
static frl_tensor *window_mask(onnx_node *node, frl_tensor *places, frl_tensor *keys)
{
    places = frl_make_with(FRL_OP_UNSQUEEZE, places, FRL_ATTR_AXES, FRL_INTS(1, 3));
    frl_tensor *others = iota(dimension(keys, 2));
    frl_tensor *bias = node->inputs[BIAS];
    bias = bias ? frl_make_fit(bias, -1, dimension(keys, 2), 0) : scalar_like(keys, 0);
    bias = masked(bias, less(places, others), -INFINITY);
    int64_t window = frl_onnx_size(node, "local_window_size", -1, -1);
    return window < 0 ? bias
                      : masked(bias, less(others, shifted(places, 1 - (double)window)), -INFINITY);
}

frl_tensor *frl_onnx_grouped_attention(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    int64_t shared = frl_onnx_size(node, "kv_num_heads", 0, 1);
    const int64_t heads[] = {frl_onnx_size(node, "num_heads", 0, 1), shared, shared};
    if (!is_implemented(node))
        return NULL;
    frl_tensor *operands[4];
    split_inputs(node, heads, operands);

    /* A first prompt may be padded at its end, and starts at 0 all the same. */
    frl_tensor *count = dimension(inputs[QUERIES], 1);
    frl_tensor *ends =
        shifted(cast_like(frl_make_reshape(inputs[LAST_PLACES], FRL_INTS(-1, 1)), count), 1);
    frl_tensor *starts = frl_make_clamp(minus(ends, count), 0, INFINITY);
    frl_tensor *places = plus(starts, iota(count));
    onnx_rotation rotation = {inputs[COSINES], inputs[SINES],
                              inputs[POSITIONS] ? inputs[POSITIONS] : places,
                              .interleaved = frl_onnx_int(node, "rotary_interleaved", 0)};
    if (frl_onnx_int(node, "do_rotary", 0)) {
        if (!rotation.cosines || !rotation.sines)
            return frl_onnx_reject(node, "its cosines or its sines are missing");
        rotation.width = scaled(dimension(rotation.cosines, 1), 2);
        for (size_t i = QUERIES; i <= KEYS; i++)
            operands[i] = frl_onnx_rotate(operands[i], LIST(node->graph, heads[i]), rotation);
    }

    frl_tensor *length = cast_like(flat(inputs[TOTAL_LENGTH]), count);
    if (inputs[PAST_KEYS])
        length = frl_make_binary(FRL_FN_MAX, length, dimension(inputs[PAST_KEYS], 2));
    for (size_t i = 0; i < 2; i++)
        node->outputs[1 + i] = operands[KEYS + i] =
            extend_cache(inputs[PAST_KEYS + i], operands[KEYS + i], starts, length);
    operands[3] = window_mask(node, places, operands[KEYS]);
    return frl_onnx_attend(node, operands, false);
}
