/* What the operators with attention heads share. */
#ifndef FRL_FORMATS_ONNX_LOWER_HEADS_H
#define FRL_FORMATS_ONNX_LOWER_HEADS_H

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

/* ONNX Runtime's attention of `operands`: queries, keys and values split into heads, and what is
 * added to the scores, or NULL. It takes the node's `scale`, and gives [B, S, H * D]. */
frl_tensor *frl_onnx_attend(onnx_node *node, frl_tensor *const *operands, bool causal);

#endif
