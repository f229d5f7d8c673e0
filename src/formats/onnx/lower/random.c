/* Random numbers, by Steele, Lea and Flood's SplitMix64. A node's place in its sequence is a state,
 * so each run gets new numbers. With a seed, a new or reset runner repeats them. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/lowerings.h"
#include "formats/onnx/operators.h"
#include "support/hash.h"

static frl_tensor *next_words(onnx_node *node, frl_tensor *shape)
{
    frl_graph *graph = node->graph;
    float seed = frl_onnx_float(node, "seed", 0);
    frl_tensor *state = frl_lower_noise_counter(graph, node->name, frl_onnx_has(node, "seed"),
                                                frl_hash_bytes(1, &seed, sizeof seed));
    frl_tensor *step = word(graph, 0x9e3779b97f4a7c15);
    frl_tensor *count = size_of(shape);
    frl_graph_update_state(graph, state,
                           plus(state, product(cast_like(as_scalar(count), step), step)));
    frl_tensor *x = plus(state, product(cast_like(iota(count), step), step));
    x = product(stirred(x, 30), word(graph, 0xbf58476d1ce4e5b9));
    x = product(stirred(x, 27), word(graph, 0x94d049bb133111eb));
    return reshape_to(stirred(x, 31), shape);
}

/* The 24 bits from `first` up, as a number from 0 to just under 1. */
static frl_tensor *fraction(frl_tensor *words, int first)
{
    frl_tensor *bits = frl_make_binary_by(FRL_FN_SHIFT_RIGHT, words, first);
    return scaled(frl_make_cast(frl_make_binary_by(FRL_FN_AND, bits, 0xffffff), FRL_FLOAT32),
                  0x1p-24);
}

/* By Box and Muller's transform. */
static frl_tensor *standard_normal(frl_tensor *words)
{
    frl_tensor *logarithm = frl_make_unary(FRL_FN_LOG, shifted(fraction(words, 0), 0x1p-24));
    return product(frl_make_unary(FRL_FN_SQRT, scaled(logarithm, -2)),
                   frl_make_unary(FRL_FN_COS, scaled(fraction(words, 40), 2 * M_PI)));
}

/* The variant tells whether they are normal, or else uniform. */
frl_tensor *frl_onnx_random(onnx_node *node)
{
    frl_tensor *like = node->inputs[0];
    if (!like)
        frl_onnx_require(node, "shape");
    frl_tensor *words =
        next_words(node, like ? frl_make_shape(like) : frl_onnx_list(node, "shape"));
    double offset = frl_onnx_float(node, node->variant ? "mean" : "low", 0);
    frl_tensor *y = node->variant
                        ? scaled(standard_normal(words), frl_onnx_float(node, "scale", 1))
                        : scaled(fraction(words, 40), frl_onnx_float(node, "high", 1) - offset);
    return frl_make_cast(shifted(y, offset), frl_onnx_type(node, "dtype", type_of(like)));
}

frl_tensor *frl_onnx_bernoulli(onnx_node *node)
{
    frl_tensor *chances = node->inputs[0];
    frl_tensor *drawn = fraction(next_words(node, frl_make_shape(chances)), 40);
    frl_tensor *y = frl_make_binary(FRL_FN_LESS, drawn, cast_like(chances, drawn));
    return frl_make_cast(y, frl_onnx_type(node, "dtype", chances->type));
}

frl_tensor *frl_onnx_multinomial(onnx_node *node)
{
    frl_tensor *logits = frl_make_cast(node->inputs[0], FRL_FLOAT32);
    frl_tensor *each = LIST(node->graph, frl_onnx_size(node, "sample_size", 1, 0));
    frl_tensor *drawn = fraction(next_words(node, JOIN(dimension(logits, 0), each)), 40);
    return frl_lower_draws(frl_onnx_softmax_along(logits, 1, false), drawn,
                           frl_onnx_type(node, "dtype", FRL_INT32));
}
