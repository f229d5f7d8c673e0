/* The table of operators, and the lowerings that it names, which are in the folders here. */
#ifndef FRL_FORMATS_ONNX_OPERATORS_H
#define FRL_FORMATS_ONNX_OPERATORS_H

#include "formats/onnx/node.h"

/* Builds a node's layers. Returns its first output, and stores any others in `node->outputs`. It
 * may change the node's inputs and variant, to hand it on to another lowering. */
typedef frl_tensor *onnx_lowering(onnx_node *node);

/* What an operator makes of an input that is quantised. */
typedef enum onnx_scales {
    ONNX_PLAIN,      /* it computes with the stored integers */
    ONNX_MOVES,      /* it only moves the first input's values, which keep their one scale */
    ONNX_READS,      /* its lowering looks for itself */
    ONNX_CONTAINERS, /* as ONNX_PLAIN, and it may also be given sequences and optionals */
} onnx_scales;

#define ONNX_ANY UINT8_MAX

typedef struct onnx_operator {
    const char *name; /* after its domain and a colon, unless that is the default domain */
    uint8_t since;    /* every opset from this one on is read */
    uint8_t least_inputs;
    uint8_t most_inputs;
    onnx_scales scales;
    onnx_lowering *lower;
    int variant; /* tells apart the operators that share a lowering */
} onnx_operator;

/* NULL if there is none. */
const onnx_operator *frl_onnx_operator_named(const char *name);

/* attention.c */
onnx_lowering frl_onnx_attention, frl_onnx_rotary_embedding, frl_onnx_tensor_scatter;

/* blocks.c */
onnx_lowering frl_onnx_gather_blocks, frl_onnx_matmul_bnb4, frl_onnx_matmul_n_bits;

/* control.c */
onnx_lowering frl_onnx_if, frl_onnx_loop, frl_onnx_scan, frl_onnx_sequence_map;

/* containers/operators.c */
onnx_lowering frl_onnx_concat_from_sequence, frl_onnx_optional, frl_onnx_optional_get,
    frl_onnx_optional_has, frl_onnx_sequence_at, frl_onnx_sequence_construct,
    frl_onnx_sequence_edit, frl_onnx_sequence_empty, frl_onnx_sequence_length,
    frl_onnx_split_to_sequence;

/* decoder.c */
onnx_lowering frl_onnx_grouped_attention, frl_onnx_rotary_by_position;

/* elementwise.c */
onnx_lowering frl_onnx_binary, frl_onnx_bit_cast, frl_onnx_bit_shift, frl_onnx_cast,
    frl_onnx_cast_like, frl_onnx_celu, frl_onnx_clip, frl_onnx_expm1, frl_onnx_geglu, frl_onnx_gelu,
    frl_onnx_hard_sigmoid, frl_onnx_is_inf, frl_onnx_leaky, frl_onnx_log1p, frl_onnx_mean,
    frl_onnx_mish, frl_onnx_mod, frl_onnx_pow, frl_onnx_relu, frl_onnx_selu, frl_onnx_shrink,
    frl_onnx_softsign, frl_onnx_swiglu, frl_onnx_swish, frl_onnx_thresholded_relu, frl_onnx_unary,
    frl_onnx_variadic, frl_onnx_where;

/* fused.c */
onnx_lowering frl_onnx_biased_gelu, frl_onnx_embed_norm, frl_onnx_fused_conv, frl_onnx_fused_gemm,
    frl_onnx_fused_matmul, frl_onnx_quantised_embed_norm, frl_onnx_skip_norm;

/* fused_attention.c */
onnx_lowering frl_onnx_multi_head_attention, frl_onnx_projected_attention,
    frl_onnx_quantised_attention;

/* generate.c */
onnx_lowering frl_onnx_constant, frl_onnx_constant_of_shape, frl_onnx_eye_like, frl_onnx_one_hot,
    frl_onnx_range, frl_onnx_shape, frl_onnx_size_of;

/* index.c */
onnx_lowering frl_onnx_gather, frl_onnx_gather_nd, frl_onnx_reverse_sequence, frl_onnx_scatter,
    frl_onnx_trilu;

/* iterative.c */
onnx_lowering frl_onnx_det, frl_onnx_linear_attention, frl_onnx_log_cum_sum_exp;

/* loss.c */
onnx_lowering frl_onnx_cross_entropy_loss, frl_onnx_likelihood_loss;

/* matrix.c */
onnx_lowering frl_onnx_einsum, frl_onnx_gemm, frl_onnx_grouped_matmul, frl_onnx_matmul;
/* Begins a MATMUL with the node's transA and transB. */
frl_layer *frl_onnx_begin_gemm(onnx_node *node, frl_tensor *a, frl_tensor *b, frl_tensor *bias);
/* Whether `c` is known to be one value for each column of the node's product with `b`. */
bool frl_onnx_is_gemm_bias(onnx_node *node, const frl_tensor *b, const frl_tensor *c);

/* move.c */
onnx_lowering frl_onnx_block, frl_onnx_centre_crop_pad, frl_onnx_concat, frl_onnx_dropout,
    frl_onnx_expand, frl_onnx_flatten, frl_onnx_identity, frl_onnx_pad, frl_onnx_reshape,
    frl_onnx_slice, frl_onnx_split, frl_onnx_squeeze, frl_onnx_tile, frl_onnx_transpose;

/* normalise.c */
enum {
    ONNX_SOFTMAX,
    ONNX_LOG_SOFTMAX,
    ONNX_HARDMAX
};
onnx_lowering frl_onnx_batch_norm, frl_onnx_group_norm, frl_onnx_instance_norm, frl_onnx_layer_norm,
    frl_onnx_local_norm, frl_onnx_lp_norm, frl_onnx_mean_variance_norm, frl_onnx_softmax;
frl_tensor *frl_onnx_softmax_along(frl_tensor *x, int64_t axis, bool logarithm);

/* packing.c */
onnx_lowering frl_onnx_pack, frl_onnx_unpack;

/* qlinear.c */
onnx_lowering frl_onnx_qgemm, frl_onnx_qlinear_binary, frl_onnx_qlinear_concat,
    frl_onnx_qlinear_conv, frl_onnx_qlinear_matmul, frl_onnx_qlinear_pool, frl_onnx_qlinear_softmax,
    frl_onnx_qlinear_unary, frl_onnx_qlinear_where;

/* integer.c */
onnx_lowering frl_onnx_conv_integer, frl_onnx_dynamic_matmul, frl_onnx_matmul_integer,
    frl_onnx_matmul_integer_to_float;

/* quantise.c */
onnx_lowering frl_onnx_dequantise_linear, frl_onnx_quantise_linear;

/* dynamic.c */
onnx_lowering frl_onnx_dynamic_quantise, frl_onnx_mul;

/* random.c */
onnx_lowering frl_onnx_bernoulli, frl_onnx_multinomial, frl_onnx_random;

/* recurrent.c */
onnx_lowering frl_onnx_dynamic_lstm, frl_onnx_recurrent;

/* reduce.c */
enum {
    ONNX_L1 = 1000,
    ONNX_L2,
    ONNX_LOG_SUM,
    ONNX_LOG_SUM_EXP,
    ONNX_SUM_SQUARE
};
onnx_lowering frl_onnx_arg_reduce, frl_onnx_cumulate, frl_onnx_reduce;

/* region.c */
onnx_lowering frl_onnx_deform_conv, frl_onnx_max_roi_pool, frl_onnx_roi_align;

/* resample.c */
onnx_lowering frl_onnx_affine_grid, frl_onnx_grid_sample, frl_onnx_resize, frl_onnx_upsample;

/* select.c */
onnx_lowering frl_onnx_compress, frl_onnx_non_zero, frl_onnx_suppress, frl_onnx_top_k,
    frl_onnx_unique;

/* signal.c */
enum {
    ONNX_HANN,
    ONNX_HAMMING,
    ONNX_BLACKMAN
};
onnx_lowering frl_onnx_cosine_window, frl_onnx_dft, frl_onnx_mel_matrix, frl_onnx_stft;

/* window.c */
onnx_lowering frl_onnx_causal_conv, frl_onnx_col2im, frl_onnx_conv, frl_onnx_conv_transpose,
    frl_onnx_global_pool, frl_onnx_max_unpool, frl_onnx_pool;
/* Begins a CONV with the node's attributes, less its padding if that has been `applied`. */
frl_layer *frl_onnx_begin_conv(onnx_node *node, frl_tensor *x, frl_tensor *filter, frl_tensor *bias,
                               bool applied);
/* The node's explicit padding, or NULL if it has none; `automatic` tells whether it is derived. */
frl_tensor *frl_onnx_explicit_pads(onnx_node *node, bool *automatic);

#endif
