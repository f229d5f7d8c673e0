/* The rules that the layer table names, by file. ops.h says what each kind of rule does. */
#ifndef FRL_GRAPH_RULES_RULES_H
#define FRL_GRAPH_RULES_RULES_H

#include "graph/ops.h"

typedef bool frl_rule(frl_layer *layer);

typedef enum frl_domain {
    FRL_ON_FLOATS = 1, /* and on quantised values, which stand for floats */
    FRL_ON_INTEGERS = 2,
    FRL_ON_BOOL = 4,
    FRL_ON_NUMBERS = FRL_ON_FLOATS | FRL_ON_INTEGERS,
    FRL_ON_BITS = FRL_ON_INTEGERS | FRL_ON_BOOL,
    FRL_ON_ALL = FRL_ON_NUMBERS | FRL_ON_BOOL,
} frl_domain;

typedef struct frl_function_row {
    const char *name;
    int arity; /* 0 for many values */
    frl_domain domain;
    bool gives_bool;
    uint32_t since; /* 0 means 1 */
} frl_function_row;

/* NULL for a value that is not in the table. */
const frl_function_row *frl_function_row_of(int64_t function);

/* weighted.c */
frl_rule frl_weighted_types, frl_conv_types, frl_conv_resolve, frl_matmul_resolve;
frl_expansion frl_conv_expand, frl_matmul_expand, frl_matmul_decompose;

/* pool.c */
frl_rule frl_pool_types, frl_pool_resolve;
frl_expansion frl_pool_expand;

/* resample.c */
frl_rule frl_frame_types, frl_frame_resolve;
frl_rule frl_resize_types, frl_resize_resolve, frl_grid_sample_types, frl_grid_sample_resolve;
frl_expansion frl_resize_expand, frl_grid_sample_expand;
uint32_t frl_grid_sample_since(const frl_layer *layer);

/* fourier.c */
frl_rule frl_fourier_resolve;
frl_expansion frl_fourier_expand;

/* elementwise.c */
frl_rule frl_unary_types, frl_binary_types, frl_binary_resolve, frl_clamp_types, frl_select_types,
    frl_elementwise_resolve;
frl_expansion frl_unary_expand, frl_binary_expand, frl_clamp_expand, frl_select_expand;

/* convert.c */
frl_rule frl_cast_types, frl_bitcast_types, frl_quantise_types, frl_dequantise_types,
    frl_convert_resolve, frl_rescale_types, frl_rescale_resolve, frl_table_types, frl_table_resolve;
frl_expansion frl_cast_expand, frl_rescale_expand;

/* compressed.c */
frl_rule frl_compressed_types, frl_compressed_resolve, frl_repack_types, frl_repack_resolve;
frl_expansion frl_compressed_decompose, frl_gather_expand, frl_gather_decompose, frl_repack_expand;

/* reduce.c */
frl_rule frl_reduce_types, frl_reduce_resolve, frl_arg_reduce_types, frl_arg_reduce_resolve,
    frl_cumulate_types, frl_cumulate_resolve, frl_top_k_types, frl_top_k_resolve;
frl_expansion frl_reduce_expand, frl_ranking_expand;

/* softmax.c */
frl_rule frl_softmax_types, frl_softmax_resolve;
frl_expansion frl_softmax_expand;

/* normalise.c */
frl_rule frl_normalise_types, frl_normalise_resolve, frl_batch_norm_types;
frl_expansion frl_batch_norm_expand, frl_local_norm_expand;

/* rotary.c */
frl_rule frl_rotary_types, frl_rotary_resolve;
frl_expansion frl_rotary_decompose;

/* attention.c */
frl_rule frl_attention_types, frl_attention_resolve;
frl_expansion frl_attention_decompose;
uint32_t frl_attention_inputs_since(const frl_layer *layer);
frl_rule frl_append_types, frl_append_resolve, frl_cached_attention_types,
    frl_cached_attention_resolve;
frl_expansion frl_append_decompose, frl_cached_attention_decompose;

/* reshape.c */
frl_rule frl_reshape_resolve, frl_transpose_resolve, frl_broadcast_resolve;
frl_expansion frl_reshape_expand, frl_squeeze_expand, frl_unsqueeze_expand, frl_flatten_expand,
    frl_transpose_expand, frl_broadcast_expand, frl_tile_expand;

/* slice.c */
frl_rule frl_slice_resolve;
frl_expansion frl_slice_expand, frl_split_expand;

/* concat.c */
frl_rule frl_concat_types, frl_concat_resolve;
frl_expansion frl_concat_expand;

/* pad.c */
frl_rule frl_pad_types, frl_pad_resolve;
frl_expansion frl_pad_expand;

/* blocks.c */
frl_expansion frl_blocks_expand;

/* index.c */
frl_rule frl_check_types, frl_check_resolve;
frl_rule frl_gather_types, frl_gather_resolve, frl_gather_nd_resolve, frl_gather_elements_resolve,
    frl_scatter_types, frl_scatter_nd_resolve, frl_scatter_elements_resolve, frl_position_types,
    frl_iota_resolve, frl_non_zero_resolve;
frl_expansion frl_scatter_expand, frl_shape_expand;

/* detect.c */
frl_rule frl_suppress_types, frl_suppress_resolve, frl_detect_types, frl_detect_resolve;

/* einsum.c */
frl_rule frl_einsum_types;
frl_expansion frl_einsum_expand;

/* parts/window.c */
frl_expansion frl_conv_decompose, frl_transpose_conv_decompose, frl_pool_decompose;

/* recurrent.c, parts/unroll.c */
frl_rule frl_recurrent_types, frl_recurrent_resolve;
frl_expansion frl_recurrent_expand, frl_recurrent_decompose;

/* Also compressed.c. The first is part of a product's `types`, and the second of its `expand`. */
bool frl_check_dynamic(const frl_layer *layer);
frl_expansion frl_dynamic_expand, frl_dynamic_decompose;
frl_rule frl_dequantise_resolve;

/* parts/decompose.c */
frl_expansion frl_unary_decompose, frl_binary_decompose, frl_softmax_decompose,
    frl_normalise_decompose;

/* operands.c: for layers that compute on floats, and for those that only move values. */
frl_rule frl_float_types, frl_move_types;

/* quantised.c: goes through float32 if any operand is quantised. */
frl_expansion frl_float_expand;

#endif
