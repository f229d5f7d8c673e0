/* Pack and Unpack: codes of a few bits, or groups of digits, in a run of bytes or words. */
#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* A group of `digits` in that radix is one number of `bits`. */
typedef struct packing {
    int64_t axis, radix, digits, bits;
    int64_t powers[63]; /* of the radix */
} packing;

static bool read_packing(onnx_node *node, packing *how)
{
    const bool has_bits = frl_onnx_has(node, "bits");
    const int64_t bits = has_bits ? frl_onnx_size(node, "bits", 0, 1) : 0;
    how->axis = frl_onnx_axis(node, "axis", -1);
    how->radix = has_bits ? 1 << FRL_MIN(bits, 9) : frl_onnx_size(node, "radix", 0, 2);
    how->digits = has_bits ? 1 : frl_onnx_size(node, "group_size", 0, 1);
    if (how->radix < 2 || how->radix > 256)
        return frl_onnx_reject(node, "its codes must have from 1 to 8 bits");
    int64_t power = 1;
    for (int64_t i = 0; i < how->digits; i++) {
        if (power > INT64_MAX / how->radix)
            return frl_onnx_reject(node, "a group of its codes does not fit in 63 bits");
        how->powers[i] = power;
        power *= how->radix;
    }
    for (how->bits = 1; (power - 1) >> how->bits;)
        how->bits++;
    return !frl_graph_failed(node->graph);
}

/* The axis of the codes changes places with the last. Doing this again undoes it. */
static frl_tensor *swapped(frl_tensor *x, int64_t axis)
{
    if (axis == -1)
        return x;
    frl_tensor *axes = axes_of(x);
    frl_tensor *pair = frl_make_gather(axes, LIST(graph_of(x), axis, -1), 0);
    frl_tensor *order = scatter_elements(axes, pair, frl_make_reversed(pair, 0), 0);
    return frl_make_bound(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, order);
}

static frl_tensor *groups_in(frl_tensor *count, int64_t size)
{
    return frl_make_binary_by(FRL_FN_DIV, shifted(count, (double)size - 1), (double)size);
}

/* Sums each run of the last axis times the weights. Zeros fill out the last run. */
static frl_tensor *weighed_runs(frl_tensor *x, frl_tensor *weights, int64_t length)
{
    frl_tensor *runs = groups_in(dimension(x, -1), length);
    x = frl_make_fit(x, -1, scaled(runs, (double)length), 0);
    x = reshape_to(x, JOIN(dimensions(x, 0, -1), runs, LIST(graph_of(x), length)));
    return frl_make_reduce(FRL_FN_ADD, product(x, weights), FRL_INTS(-1), false);
}

/* The reverse: each value becomes a run of its digits in that radix. */
static frl_tensor *digits_of(frl_tensor *x, frl_tensor *weights, int64_t radix)
{
    frl_tensor *digits =
        frl_make_binary_by(FRL_FN_MOD, quotient(unsqueeze(x, -1), weights), (double)radix);
    return reshape_to(digits,
                      JOIN(dimensions(x, 0, -1), size_of(dimensions(digits, -2, TO_THE_END))));
}

static frl_tensor *bit_weights(frl_graph *graph, int64_t bits)
{
    return frl_make_binary(FRL_FN_SHIFT_LEFT, frl_make_scalar(graph, FRL_INT64, 1),
                           iota(LIST(graph, bits)));
}

static int64_t word_bits(onnx_node *node, frl_type type)
{
    if (type != FRL_UINT8 && type != FRL_UINT32)
        frl_onnx_reject(node, "its words must be uint8 or uint32, not %s", frl_type_name(type));
    return type == FRL_UINT8 ? 8 : 32;
}

frl_tensor *frl_onnx_pack(onnx_node *node)
{
    frl_graph *graph = node->graph;
    const frl_type type = frl_onnx_type(node, "output_type", FRL_UINT8);
    const int64_t word = word_bits(node, type);
    packing how;
    if (!read_packing(node, &how))
        return NULL;
    frl_tensor *powers = frl_make_ints(graph, (size_t)how.digits, how.powers);
    frl_tensor *groups =
        weighed_runs(as_index(swapped(node->inputs[0], how.axis)), powers, how.digits);
    frl_tensor *bits = digits_of(groups, bit_weights(graph, how.bits), 2);
    return swapped(frl_make_cast(weighed_runs(bits, bit_weights(graph, word), word), type),
                   how.axis);
}

frl_tensor *frl_onnx_unpack(onnx_node *node)
{
    frl_graph *graph = node->graph;
    const int64_t word = word_bits(node, node->inputs[0]->type);
    packing how;
    if (!read_packing(node, &how))
        return NULL;
    frl_tensor *words = as_index(swapped(node->inputs[0], how.axis));
    frl_tensor *bits = digits_of(words, bit_weights(graph, word), 2);
    frl_tensor *groups = weighed_runs(bits, bit_weights(graph, how.bits), how.bits);
    frl_tensor *codes =
        digits_of(groups, frl_make_ints(graph, (size_t)how.digits, how.powers), how.radix);
    frl_tensor *count =
        frl_make_checked("its count", flat(node->inputs[1]), LIST(graph, 0), dimension(codes, -1));
    return swapped(frl_make_cast(frl_make_cut(codes, -1, NULL, count), FRL_UINT8), how.axis);
}
