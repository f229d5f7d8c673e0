/* The generators. Each builds one case from the maker's choices; table.c lists them. */
#ifndef CONFORMANCE_CASES_H
#define CONFORMANCE_CASES_H

#include "conformance/maker.h"

void make_conv(maker *m);
void make_transpose_conv(maker *m);
void make_matmul(maker *m);
void make_pool(maker *m);
void make_resize(maker *m);
void make_grid_sample(maker *m);

void make_unary(maker *m);
void make_binary(maker *m);
void make_clamp(maker *m);
void make_select(maker *m);
void make_cast(maker *m);
void make_quantise(maker *m);
void make_dequantise(maker *m);
void make_rescale(maker *m);
void make_table(maker *m);
void make_dequantise_blocks(maker *m);
void make_repack(maker *m);

void make_reduce(maker *m);
void make_arg_reduce(maker *m);
void make_cumulate(maker *m);
void make_softmax(maker *m);
void make_normalise(maker *m);
void make_top_k(maker *m);
void make_fourier(maker *m);
void make_recurrent(maker *m);
void make_attention(maker *m);
void make_rotary(maker *m);
void make_cached_attention(maker *m);
void make_append(maker *m);

void make_copy(maker *m);
void make_bitcast(maker *m);
void make_reshape(maker *m);
void make_transpose(maker *m);
void make_slice(maker *m);
void make_concat(maker *m);
void make_pad(maker *m);
void make_broadcast(maker *m);

void make_gather(maker *m);
void make_gather_nd(maker *m);
void make_gather_elements(maker *m);
void make_scatter_nd(maker *m);
void make_scatter_elements(maker *m);
void make_check(maker *m);
void make_non_zero(maker *m);
void make_suppress(maker *m);
void make_detect(maker *m);
void make_frame(maker *m);

void make_fusion_chain(maker *m);
void make_view_chain(maker *m);
void make_in_place_chain(maker *m);
void make_long_chain(maker *m);
void make_compressed_chain(maker *m);

/* The next two begin a layer on operands that are already in the graph, and describe its output's
 * type and scale in `y`. `weights` has only its shape, with the output's channels on
 * `channel_axis`.
 */
frl_layer *begin_product(maker *m, frl_op op, const operand *x, operand *weights, operand *y);
frl_layer *begin_arithmetic(maker *m, frl_function function, const operand *a, const operand *b,
                            operand *y);

#endif
