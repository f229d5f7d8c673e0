/* The lowerings that the table of operators names. Each family has a file, most in lower/. */
#ifndef FRL_FORMATS_TFLITE_LOWERINGS_H
#define FRL_FORMATS_TFLITE_LOWERINGS_H

#include "formats/tflite/operators.h"

/* convolution.c */
frl_lite_lowering frl_lite_conv_2d, frl_lite_depthwise_conv_2d, frl_lite_conv_3d,
    frl_lite_transpose_conv, frl_lite_conv_3d_transpose, frl_lite_fully_connected,
    frl_lite_batch_matmul;
/* Sets a layer's padding, strides and dilations, over two or three axes. */
void frl_lite_set_window(frl_lite_call *call, frl_layer *layer, size_t axes);

/* image.c */
frl_lite_lowering frl_lite_pool, frl_lite_pool_3d, frl_lite_resize_bilinear,
    frl_lite_resize_nearest, frl_lite_depth_to_space, frl_lite_space_to_depth,
    frl_lite_batch_to_space, frl_lite_space_to_batch;
frl_layer *frl_lite_begin_pool(frl_lite_call *call, frl_tensor *x, frl_function function);

/* elementwise.c */
frl_lite_lowering frl_lite_unary, frl_lite_relu, frl_lite_relu6, frl_lite_relu_n1_to_1,
    frl_lite_relu_0_to_1, frl_lite_binary, frl_lite_mul, frl_lite_add_n, frl_lite_right_shift,
    frl_lite_compare, frl_lite_squared_difference, frl_lite_prelu, frl_lite_select_v2,
    frl_lite_select, frl_lite_bucketize;

/* conversion.c */
frl_lite_lowering frl_lite_quantize, frl_lite_dequantize, frl_lite_densify, frl_lite_cast,
    frl_lite_bitcast, frl_lite_fake_quant;

/* reduction.c */
frl_lite_lowering frl_lite_reduce, frl_lite_arg_reduce, frl_lite_cumsum, frl_lite_softmax,
    frl_lite_log_softmax, frl_lite_l2_normalization, frl_lite_local_response_normalization,
    frl_lite_top_k, frl_lite_reduce_window;

/* shape.c */
frl_lite_lowering frl_lite_reshape, frl_lite_squeeze, frl_lite_expand_dims, frl_lite_transpose,
    frl_lite_tile, frl_lite_broadcast_to, frl_lite_concatenation, frl_lite_pack, frl_lite_split,
    frl_lite_split_v, frl_lite_unpack, frl_lite_pad, frl_lite_mirror_pad, frl_lite_shape,
    frl_lite_rank, frl_lite_broadcast_args, frl_lite_fill, frl_lite_zeros_like, frl_lite_range;

/* slice.c */
frl_lite_lowering frl_lite_slice, frl_lite_reverse, frl_lite_reverse_sequence,
    frl_lite_strided_slice;

/* gather.c */
frl_lite_lowering frl_lite_gather, frl_lite_gather_nd, frl_lite_embedding_lookup,
    frl_lite_hashtable_lookup, frl_lite_where, frl_lite_one_hot, frl_lite_unique;

/* scatter.c */
frl_lite_lowering frl_lite_scatter_nd, frl_lite_sparse_to_dense, frl_lite_dynamic_update_slice,
    frl_lite_dilate, frl_lite_matrix_diag, frl_lite_matrix_set_diag, frl_lite_unsorted_segment,
    frl_lite_segment_sum, frl_lite_embedding_lookup_sparse;
/* Spreads the elements so many places apart along each axis, with a scalar between them. */
frl_tensor *frl_lite_dilated(frl_tensor *x, frl_tensor *dilations, frl_tensor *filling);

/* signal.c */
frl_lite_lowering frl_lite_rfft2d, frl_lite_real, frl_lite_imag, frl_lite_complex_abs,
    frl_lite_spectrogram, frl_lite_mfcc;

/* recurrent.c */
frl_lite_lowering frl_lite_rnn, frl_lite_sequence_rnn, frl_lite_bidirectional_rnn, frl_lite_lstm,
    frl_lite_sequence_lstm, frl_lite_bidirectional_lstm;

/* basic_lstm.c */
frl_lite_lowering frl_lite_basic_lstm;

/* svdf.c */
frl_lite_lowering frl_lite_svdf;

/* detection.c */
frl_lite_lowering frl_lite_non_max_suppression, frl_lite_detection_post_process;

/* mediapipe.c */
frl_lite_lowering frl_lite_transpose_conv_bias, frl_lite_max_pool_with_argmax, frl_lite_max_unpool;

/* landmarks.c */
frl_lite_lowering frl_lite_landmarks_to_transform, frl_lite_transform_landmarks,
    frl_lite_transform_tensor;

/* random.c */
frl_lite_lowering frl_lite_random_uniform, frl_lite_random_normal, frl_lite_multinomial,
    frl_lite_rng_bit_generator;

/* projection.c */
frl_lite_lowering frl_lite_lsh_projection;

/* stablehlo.c */
frl_lite_lowering frl_lite_stablehlo_binary, frl_lite_stablehlo_pad,
    frl_lite_stablehlo_reduce_window;
/* What the operator's body does to two values. It is 0 for a failure, and with `may_replace` for a
 * body that gives its second input. */
frl_function frl_lite_body_function(frl_lite_call *call, bool may_replace);

/* stablehlo_index.c */
frl_lite_lowering frl_lite_stablehlo_gather, frl_lite_stablehlo_scatter;

/* control.c */
frl_lite_lowering frl_lite_if, frl_lite_case, frl_lite_while, frl_lite_composite;

/* variables.c */
frl_lite_lowering frl_lite_var_handle, frl_lite_read_variable, frl_lite_assign_variable,
    frl_lite_call_once;

#endif
