/* The table of kernels. jobs/ has what each is given.
 *
 * A kernel is pure: it allocates nothing, keeps nothing and knows no layer. It touches nothing
 * outside its operands unless a comment says so. Strides and offsets are in bytes, and no count is
 * 0. */
#ifndef FRL_CPU_KERNELS_H
#define FRL_CPU_KERNELS_H

#include "jobs/attention.h"
#include "jobs/convolution.h"
#include "jobs/elementwise.h"
#include "jobs/mixing.h"
#include "jobs/reduce.h"
#include "jobs/selection.h"
#include "jobs/signal.h"
#include "jobs/ufunc.h"

typedef void frl_cpu_gemm_fn(const frl_cpu_gemm *job);
typedef void frl_cpu_depthwise_fn(const frl_cpu_depthwise *job);
typedef void frl_cpu_softmax_fn(const frl_cpu_softmax *job);
typedef void frl_cpu_rank_fn(const frl_cpu_ranking *job);
typedef void frl_cpu_blend_fn(const frl_cpu_blend *job);
typedef void frl_cpu_map_fn(const frl_cpu_rows *rows, const frl_cpu_math *math);

/* One format's GEMM microkernels. A job of one row runs as a GEMV. */
typedef struct frl_cpu_gemms {
    size_t panel_vectors; /* of the widest panel; 0 if the level lacks the format */
    /* These two go by the panel's vectors, less one. */
    size_t tile_rows[FRL_CPU_MOST_PANEL_VECTORS];
    frl_cpu_gemm_fn *microkernels[FRL_CPU_MOST_PANEL_VECTORS];
    /* Copies rows, whose columns are bytes, into the form that the microkernels read. `flip` makes
     * 8-bit integers unsigned. NULL if a plain copy does it. */
    void (*pack_input)(const frl_cpu_rows *rows, uint8_t flip);
    /* Set if the weights are narrower than the arithmetic. The microkernels then take one segment
     * and at most FRL_CPU_MOST_SKINNY_ROWS. For more, this first makes a panel of the wide format,
     * with a line for each of the `words` of a row. */
    void (*widen_panel)(const void *panel, size_t vectors, size_t words, void *wide);
    /* Optional: one row of one segment by the widest panels, in FRL_CPU_GEMV_STREAMS streams. */
    frl_cpu_gemm_fn *gemv;
    /* Optional, in place of widening, for the widest panels and a depth of whole steps. The first
     * writes the rows again, at half their size. The second takes those too, and scratch of twice a
     * wide panel, and says whether such weights gain by it. */
    void (*pair_inputs)(const frl_cpu_patches *x, size_t rows, char *y);
    bool (*gemm_paired)(const frl_cpu_gemm *job, const char *inputs, char *scratch);
} frl_cpu_gemms;

/* For float32 panels of the widest kind, whose weights are all finite. */
typedef struct frl_cpu_sparse_kernels {
    size_t least_panels, most_panels; /* in one job, all whole; 0 if the level lacks the kernel */
    /* Whether a sample of the rows has enough zeros for `gemm` to be the quicker. */
    bool (*pays)(const frl_cpu_patches *x, size_t rows, size_t panels);
    /* `scratch` is aligned, and holds the job's columns for FRL_CPU_MOST_SPARSE_ROWS. */
    void (*gemm)(const frl_cpu_gemm *job, void *scratch);
} frl_cpu_sparse_kernels;

typedef struct frl_cpu_block_layout frl_cpu_block_layout; /* both in jobs/blocks.h */
typedef struct frl_cpu_block_gemm frl_cpu_block_gemm;

typedef struct frl_cpu_block_kernels {
    /* Rows of `columns` floats to groups of int8. Zeros fill out the layout's depth. A level may
     * mingle neighbouring rows, so gemm_q8 must be given the same ones. */
    void (*quantise)(const frl_cpu_rows *rows, const frl_cpu_block_layout *layout);
    /* A job of one row runs as a GEMV. The second converts weights in registers, for a few rows,
     * and takes only whole zero points. */
    void (*gemm_q8)(const frl_cpu_block_gemm *job);
    void (*gemm_f32)(const frl_cpu_block_gemm *job);
    /* The product of one row of ones, whatever the job's rows are. */
    void (*sum_columns)(const frl_cpu_block_gemm *job);
    /* The job's weights and bias, as one panel of the float32 format with the layout's depth. */
    void (*widen)(const frl_cpu_block_gemm *job, float *panel);
} frl_cpu_block_kernels;

typedef struct frl_cpu_framing frl_cpu_framing; /* jobs/frame.h */

typedef struct frl_cpu_kernels {
    size_t lanes;
    frl_cpu_gemms gemms[FRL_CPU_FORMATS];
    frl_cpu_sparse_kernels sparse;
    frl_cpu_block_kernels blocks;
    /* 4: bytes by signed bytes, which need a correction. 2: int16 by int16. */
    size_t dot_depth;
    frl_cpu_dot_order dot_order;
    uint8_t dot_flip; /* 128 if the first bytes are signed too, and so that much less */
    /* Overwrites the int8 products with quicker ones, which are exact only for weights within
     * FRL_CPU_MOST_7_BIT of the middle of their type. NULL if the level has none. */
    void (*fill_7_bit)(struct frl_cpu_kernels *kernels);
    void (*sum_rows_q8)(const frl_cpu_patches *x, size_t rows, int32_t *sums);
    /* For FRL_CPU_INT8_QUADS. The first packs rows of whole words, with a vector to spare after
     * each, and gives up if there are too many spills. `row_sums` may be NULL. The second makes a
     * panel of FRL_CPU_INT8 for that case. */
    bool (*split_quads)(const frl_cpu_rows *rows, uint8_t flip, size_t first_row,
                        frl_cpu_spills *spills, int32_t *row_sums);
    void (*widen_quads)(const void *panel, size_t vectors, size_t words, void *wide);
    void (*rescale_sums)(const frl_cpu_sums *sums);
    /* For dynamic quantisation. The second takes floats to the form that `pack_input` gives. */
    void (*widen_limits)(const frl_cpu_rows *rows, frl_cpu_limits *limits);
    void (*quantise_input)(const frl_cpu_rows *rows, frl_cpu_encoding encoding);
    void (*dequantise_sums)(const frl_cpu_real_sums *sums);
    /* Of floats. `b` has a row for each column, or in the second for each step of depth. */
    void (*matmul_by_dots)(const frl_cpu_matmul *job);
    void (*matmul_by_axpy)(const frl_cpu_matmul *job);
    /* `b` is a line of bias and then of each step, as many bytes wide as a widest float32 panel. */
    void (*matmul_wide[FRL_CPU_WIDE_TYPES])(const frl_cpu_matmul *job);

    frl_cpu_transforms winograd[FRL_CPU_WINOGRADS]; /* zeros for one that the level lacks */
    frl_cpu_depthwise_fn *depthwise[FRL_CPU_ELEMENTS][FRL_CPU_WINDOWS];

    /* A row of `a` is `taps` pointers to runs of int16. Sums them, each times its own run of int32
     * in `b`. */
    void (*weigh_i16)(const frl_cpu_rows *rows, size_t taps);
    void (*rescale_long_sums)(const frl_cpu_long_sums *sums);

    frl_cpu_map_fn *function_f32[FRL_FN_LINEAR + 1]; /* by frl_function, where there is one */
    frl_cpu_map_fn *clamp_f32;
    frl_cpu_map_fn *mul_add_f32; /* a * b + c, rounded after each */
    /* Of quantised integers of any size, under any rounding. What they scale must fit in 32 bits.
     */
    frl_cpu_map_fn *add_integers, *mul_integers, *rescale_integers;
    frl_cpu_map_fn *quantise_integers, *dequantise_integers;
    /* Quicker ones for bytes. Scales in floats are under FRL_CPU_MOST_BYTE_SCALE. The short sum has
     * the multipliers that the builder derives under `rounding=float`. */
    frl_cpu_map_fn *add_q8_short, *add_q8_float, *add_q8_fixed, *mul_q8_float;
    frl_cpu_map_fn *quantise_q8, *dequantise_q8; /* the first has no bounds but its type's */
    /* Of floats: round(a / b) + c, and then a cast. `b` and `c` repeat. */
    frl_cpu_map_fn *quantise_by_operands;
    frl_cpu_map_fn *quantise_i16; /* by one scale, with no zero point and no bounds */
    const frl_cpu_ufunc *ufuncs;
    frl_cpu_map_fn *table_bytes;
    /* By a frl_cpu_ramp and a frl_cpu_line; NULL if a table is as quick. */
    frl_cpu_map_fn *ramp_bytes, *line_bytes;

    void (*pool[FRL_CPU_FOLDS])(const frl_cpu_pooling *job);
    frl_cpu_reduce_fn *reduce_along[FRL_CPU_REDUCERS], *reduce_across[FRL_CPU_REDUCERS];
    frl_cpu_softmax_fn *softmax_along, *softmax_across;
    /* An 8-bit softmax's exponentials become its shares. Each of the `count` columns, which fill
     * whole vectors, is a series of at most FRL_CPU_LONGEST_SHARED. */
    void (*share_q8)(int32_t *exponentials, size_t length, size_t count);
    void (*normalise_along)(const frl_cpu_normalising *job);
    void (*normalise_across)(const frl_cpu_normalising *job);
    size_t head_panel, query_tile;
    /* Rows of floats to panels with a line for each of their columns. */
    void (*pack_keys)(const frl_cpu_rows *rows);
    void (*attend)(const frl_cpu_attending *job);
    void (*attend_in_place)(const frl_cpu_attending *job); /* `query_step` must be a float's */
    /* Adds what the same queries found among other keys. */
    void (*merge_attention)(const frl_cpu_attending *job, const frl_cpu_query *queries,
                            const float *sums);
    void (*store_attention)(const frl_cpu_attending *job);
    void (*rotate)(const frl_cpu_rotating *job);
    /* Of the floats in `a`. NaN if any is. */
    float (*largest_magnitude)(const frl_cpu_rows *rows);
    /* The first two give the next hidden state, short of a projection. The last gives what the
     * candidate's weights multiply in FRL_CELL_GRU. */
    frl_cpu_cell_fn *step_cell_f32, *step_cell_q8, *reset_cell_f32;
    void (*transform)(const frl_cpu_transform *job);
    frl_cpu_rank_fn *rank_along_f32, *rank_along_q8, *rank_across_f32, *rank_across_q8;
    frl_cpu_selection_kernels selection;
    frl_cpu_blend_fn *blend_f32, *blend_q8_float, *blend_q8_fixed;
    frl_cpu_blend_fn *blend_q8_exact; /* as in floats, for multiples of 1 / FRL_CPU_EXACT_SHARES */
    frl_cpu_mixers mix;
    void (*sample_frame)(const frl_cpu_framing *job);

    /* For these, columns are bytes. gather_rows reads row r at a + offsets[r]. */
    void (*gather_rows)(const frl_cpu_rows *rows, const size_t *offsets);
    void (*copy_rows)(const frl_cpu_rows *rows);
    void (*fill_rows)(const frl_cpu_rows *rows, uint64_t pattern);
    void (*pick_rows)(const frl_cpu_rows *rows, const frl_cpu_pick *pieces, size_t count);
    /* For elements of 1, 2 and 4 bytes: the columns of `a` become the rows of `y`. Those must
     * fill a vector, except in the small kernels. Sixteen bytes are read from the start of each row
     * and written to it, in order, even if it is shorter. */
    void (*transpose[3])(const frl_cpu_rows *rows);
    void (*transpose_small[3])(const frl_cpu_rows *rows);
} frl_cpu_kernels;

typedef struct frl_cpu_level {
    const char *name;
    bool (*is_present)(void);
    /* Overwrites the kernels that this level does better than those before it. */
    void (*fill)(frl_cpu_kernels *kernels);
} frl_cpu_level;

/* The levels of this build, the plainest first; NULL past the last. */
const frl_cpu_level *frl_cpu_level_at(size_t index);
/* The processor must have that level. */
void frl_cpu_fill_kernels(frl_cpu_kernels *kernels, size_t level);

/* For a table with indices and entries of these sizes; NULL if there is none. */
frl_cpu_map_fn *frl_cpu_scalar_table(size_t x_bytes, size_t y_bytes);
/* NULL likewise. Results have the values' own type. */
frl_cpu_reduce_fn *frl_cpu_scalar_reducer(frl_function function, frl_type type, bool is_along);
/* Of signed integers of 2, 4 or 8 bytes. */
void frl_cpu_rank_integers(const frl_cpu_ranking *job, size_t bytes, bool is_along);

void frl_cpu_fill_portable(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx2(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx2_7_bit(frl_cpu_kernels *kernels);
void frl_cpu_fill_avxvnni(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx512(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx512vbmi(frl_cpu_kernels *kernels);
void frl_cpu_fill_neon(frl_cpu_kernels *kernels);
void frl_cpu_fill_fp16(frl_cpu_kernels *kernels);
void frl_cpu_fill_dotprod(frl_cpu_kernels *kernels);
void frl_cpu_fill_i8mm(frl_cpu_kernels *kernels);

#endif
