/* ONNX gives scales and zero points as operands. Where they are constants they become the
 * quantisation of a tensor, and otherwise they stay as arithmetic. */
#ifndef FRL_FORMATS_ONNX_LOWER_ENCODING_H
#define FRL_FORMATS_ONNX_LOWER_ENCODING_H

#include "formats/onnx/node.h"

typedef struct onnx_encoding {
    frl_type type;
    frl_tensor *scale; /* NULL for 1 */
    frl_tensor *zero;  /* NULL for 0 */
    int64_t axis;      /* along which they run, if there are several */
    int64_t block;     /* how many indices along it share one, or 0 */
} onnx_encoding;

/* ---- quantise.c ---- */

/* A tensor that only shows the type and quantisation, or NULL if no tensor can have them. */
const frl_tensor *frl_onnx_label(onnx_node *node, onnx_encoding encoding);
frl_tensor *frl_onnx_quantise(onnx_node *node, frl_tensor *x, onnx_encoding encoding);
/* To float32. */
frl_tensor *frl_onnx_dequantise(onnx_node *node, frl_tensor *x, onnx_encoding encoding);
/* Rounds a float32 that is already in the output's scale, adds the zero point, and saturates. */
frl_tensor *frl_onnx_round_to(frl_tensor *x, frl_type type, frl_tensor *zero);

/* ---- blocks.c ---- */

/* Of a constant, even if it is still packed; FRL_OPEN for any other tensor. */
int frl_onnx_stored_rank(frl_tensor *x);
/* A stored matrix with a scale for each block, dequantised as a compressed one. NULL if it is not
 * of that form. */
frl_tensor *frl_onnx_dequantise_blocks(frl_tensor *x, onnx_encoding encoding, frl_type type);

/* ---- integer.c ---- */

/* Stored integers, and their zero points if they have any. */
typedef struct onnx_operand {
    frl_tensor *values;
    frl_tensor *zero;
} onnx_operand;

/* These give exact int32 sums. The convolution is the node's. */
frl_tensor *frl_onnx_integer_conv(onnx_node *node, onnx_operand x, onnx_operand filter);
frl_tensor *frl_onnx_integer_matmul(onnx_node *node, onnx_operand a, onnx_operand b);
/* `bias` may be NULL. */
frl_tensor *frl_onnx_sums_to_float(frl_tensor *sums, frl_tensor *a_scale, frl_tensor *b_scale,
                                   frl_tensor *bias);
/* Makes a list with a value for each row of a matrix into a column. Other ranks are left alone. */
frl_tensor *frl_onnx_per_row(frl_tensor *values);

/* ---- dynamic.c ---- */

/* Notes that `sums` are the node's product of those two, in case `x` was quantised at run time.
 * Returns them. */
frl_tensor *frl_onnx_note_sums(onnx_node *node, frl_tensor *sums, onnx_operand x,
                               onnx_operand weights, bool is_conv);
/* Such sums times both scales, as one layer; or NULL if they are not of that form. */
frl_tensor *frl_onnx_dynamic_product(onnx_node *node, const frl_tensor *sums,
                                     const frl_tensor *x_scale, frl_tensor *weights_scale);

#endif
