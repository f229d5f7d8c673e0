/* What the operators with attention heads share. */
#ifndef FRL_FORMATS_ONNX_LOWER_HEADS_H
#define FRL_FORMATS_ONNX_LOWER_HEADS_H

#include "formats/algebra.h"
#include "formats/onnx/node.h"

/* From [B, S, H * D] to [B, H, S, D], which it also takes. With 0 heads it gives `x`. */
frl_tensor *frl_onnx_split_heads(frl_tensor *x, int64_t heads);
/* One over the root of the heads' depth, as a float64 scalar. */
frl_tensor *frl_onnx_usual_scale(frl_tensor *queries);

typedef struct onnx_rotation {
    frl_tensor *cosines, *sines;
    frl_tensor *positions; /* [B, S], the rows of those two; or NULL if they are [B, S, pairs] */
    frl_tensor *width;     /* a list of one: how much of each head turns; or NULL for all */
    bool interleaved;
} onnx_rotation;

/* `x` is in either form that frl_onnx_split_heads takes, and so is the result. */
frl_tensor *frl_onnx_rotate(frl_tensor *x, frl_tensor *heads, onnx_rotation rotation);

/* Begins ONNX Runtime's attention, with the node's `scale`. `operands` are the inputs of an
 * ATTENTION or, if there are that many, of a CACHED_ATTENTION. */
frl_layer *frl_onnx_begin_attention(onnx_node *node, size_t count, frl_tensor *const *operands);
/* Ends it, and gives [B, S, H * D]. */
frl_tensor *frl_onnx_end_attention(frl_layer *layer);

static inline frl_tensor *less(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_LESS, a, b);
}

static inline frl_tensor *equal(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_EQUAL, a, b);
}

static inline frl_tensor *either(frl_tensor *a, frl_tensor *b)
{
    return frl_make_binary(FRL_FN_OR, a, b);
}

static inline frl_tensor *has_rank(frl_tensor *x, int rank)
{
    return frl_make_binary_by(FRL_FN_EQUAL, rank_of(x), rank);
}

/* The size of the last axis, or 1 for a scalar. */
static inline frl_tensor *last_size(frl_tensor *x)
{
    return size_of(dimensions(x, -1, TO_THE_END));
}

#endif
