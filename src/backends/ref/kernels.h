/* The reference kernels, by file, and the scratch that some of them need. */
#ifndef FRL_BACKENDS_REF_KERNELS_H
#define FRL_BACKENDS_REF_KERNELS_H

#include "backends/ref/values.h"

extern const frl_backend frl_ref_backend;

typedef size_t frl_scratch_fn(const frl_layer *layer);

typedef struct frl_ref_kernel {
    frl_run_fn *run;
    frl_scratch_fn *scratch;
    bool in_place; /* each output element is written after the same element of each input is read */
} frl_ref_kernel;

/* NULL for an operator that has no kernel. */
const frl_ref_kernel *frl_ref_kernel_of(frl_op op);

/* weighted.c */
frl_run_fn frl_ref_conv, frl_ref_matmul;
frl_scratch_fn frl_ref_conv_scratch, frl_ref_matmul_scratch;

/* pool.c */
frl_run_fn frl_ref_pool;
frl_scratch_fn frl_ref_pool_scratch;

/* resample.c */
frl_run_fn frl_ref_resize, frl_ref_grid_sample;
frl_scratch_fn frl_ref_resize_scratch;

/* elementwise.c */
frl_run_fn frl_ref_unary, frl_ref_binary, frl_ref_clamp, frl_ref_select, frl_ref_cast,
    frl_ref_quantise, frl_ref_dequantise, frl_ref_rescale, frl_ref_table;

/* compressed.c */
frl_run_fn frl_ref_dequantise_blocks, frl_ref_repack;

/* reduce.c */
frl_run_fn frl_ref_reduce, frl_ref_cumulate, frl_ref_normalise;
frl_scratch_fn frl_ref_reduce_scratch, frl_ref_normalise_scratch;

/* softmax.c */
frl_run_fn frl_ref_softmax;
frl_scratch_fn frl_ref_softmax_scratch;

/* attention.c */
frl_run_fn frl_ref_attention, frl_ref_append;
frl_scratch_fn frl_ref_attention_scratch;

/* frame.c */
frl_run_fn frl_ref_frame;

/* rotary.c */
frl_run_fn frl_ref_rotary;

/* ranking.c */
frl_run_fn frl_ref_arg_reduce, frl_ref_top_k;
frl_scratch_fn frl_ref_top_k_scratch;

/* move.c */
frl_run_fn frl_ref_copy, frl_ref_copy_bytes, frl_ref_transpose, frl_ref_slice, frl_ref_broadcast,
    frl_ref_concat, frl_ref_pad, frl_ref_resize_nearest;
frl_scratch_fn frl_ref_remap_scratch;

/* index.c */
frl_run_fn frl_ref_gather, frl_ref_index_nd, frl_ref_index_elements, frl_ref_iota, frl_ref_non_zero,
    frl_ref_check;

/* detect.c */
frl_run_fn frl_ref_suppress, frl_ref_detect;
frl_scratch_fn frl_ref_suppress_scratch, frl_ref_detect_scratch;

/* recurrent.c */
frl_run_fn frl_ref_recurrent;
frl_scratch_fn frl_ref_recurrent_scratch;

/* fourier.c */
frl_run_fn frl_ref_fourier;
frl_scratch_fn frl_ref_fourier_scratch;

#endif
