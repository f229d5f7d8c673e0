/* How a layer becomes launches. Its `describe` gives a value to each name that a .cl file uses, as
 * common.cl explains, and then launches that file. The builder keeps its first error. */
#ifndef FRL_BACKENDS_OPENCL_KERNEL_H
#define FRL_BACKENDS_OPENCL_KERNEL_H

#include "base/text.h"
#include "base/types.h"
#include "opencl.h"

enum {
    FRL_CL_MOST_ARGUMENTS = 128,
    FRL_CL_MOST_TILINGS = 48,
    FRL_CL_MOST_MEMBERS = 32, /* of a fused layer */
};

/* The files of kernels/, which the build embeds. */
extern const char frl_cl_ptx_source[], frl_cl_portable_source[], frl_cl_common_source[],
    frl_cl_functions_source[], frl_cl_scores_source[], frl_cl_self_test_source[],
    frl_cl_append_source[], frl_cl_arg_reduce_source[], frl_cl_attention_source[],
    frl_cl_attention_mma_source[], frl_cl_blend_source[], frl_cl_blocks_source[],
    frl_cl_check_source[], frl_cl_cumulate_source[], frl_cl_depthwise_source[],
    frl_cl_fourier_source[], frl_cl_grid_sample_source[], frl_cl_index_source[],
    frl_cl_map_source[], frl_cl_megakernel_source[], frl_cl_member_source[], frl_cl_move_source[],
    frl_cl_normalise_source[], frl_cl_pool_source[], frl_cl_product_source[],
    frl_cl_recurrent_source[], frl_cl_reduce_source[], frl_cl_remap_source[],
    frl_cl_resize_source[], frl_cl_rotary_source[], frl_cl_slices_source[], frl_cl_softmax_source[],
    frl_cl_staged_source[], frl_cl_top_k_source[];

typedef struct frl_cl_builder {
    frl_cl *cl;
    frl_workload *workload;
    frl_cl_job *job;
    const frl_layer *whole; /* which may be fused */
    const frl_layer *layer; /* its main member, or itself */
    /* Sizes are constants. Otherwise the source may depend on no size but a constant's. */
    bool specialises;
    bool aliases; /* an operand may change by another way while the kernel runs */
    /* The launch only gives its key in tuning files, which is a hash of its definitions. They must
     * then stay just as the first release wrote them, and nothing is uploaded. */
    bool gives_key;
    bool serves_every_shape; /* of what it uploads from here on, as frl_shared has it */
    frl_error *error;

    /* Of the next launch. */
    frl_text definitions;
    frl_text parameters;
    bool runs_alone;
    size_t argument_count;
    frl_cl_argument arguments[FRL_CL_MOST_ARGUMENTS];
} frl_cl_builder;

typedef struct frl_cl_op {
    void (*describe)(frl_cl_builder *builder);
    bool (*supports)(const frl_layer *layer, frl_reason *reason); /* optional */
    /* It ends in FINISH, so elementwise layers can join it and its output can have any strides. */
    bool finishes;
    bool only_moves; /* so it takes any type */
    frl_layout input_layout;
    void (*declare_needs)(const frl_layer *layer, frl_needs *needs); /* optional: any others */
} frl_cl_op;

extern const frl_cl_op frl_cl_append_op, frl_cl_arg_reduce_op, frl_cl_attention_op, frl_cl_blend_op,
    frl_cl_blocks_op, frl_cl_conv_op, frl_cl_cumulate_op, frl_cl_check_op, frl_cl_depthwise_op,
    frl_cl_fourier_op, frl_cl_grid_sample_op, frl_cl_index_op, frl_cl_map_op, frl_cl_matmul_op,
    frl_cl_move_op, frl_cl_normalise_op, frl_cl_pool_op, frl_cl_recurrent_op, frl_cl_reduce_op,
    frl_cl_remap_op, frl_cl_resize_op, frl_cl_rotary_op, frl_cl_softmax_op, frl_cl_top_k_op;

/* NULL if there is none. */
const frl_cl_op *frl_cl_op_of(const frl_layer *layer);

extern const frl_cl_op frl_cl_frame_op;

/* ---- Facts about layers and tensors ---- */

/* A layer that is not fused is its own only member. */
static inline size_t frl_cl_member_count(const frl_layer *whole)
{
    return FRL_MAX(frl_layer_member_count(whole), 1);
}

static inline const frl_layer *frl_cl_member(const frl_layer *whole, size_t index)
{
    return frl_layer_member_count(whole) ? frl_layer_member(whole, index) : whole;
}

/* The member whose kernel runs. Any before it only prepare its operands, within that kernel. */
static inline const frl_layer *frl_cl_main_member(const frl_layer *whole)
{
    return frl_layer_member_count(whole) ? frl_layer_compiled(whole) : whole;
}

/* The member that gives the tensor, or NULL if it comes from outside. */
static inline const frl_layer *frl_cl_member_giving(const frl_layer *whole,
                                                    const frl_tensor *tensor)
{
    for (size_t i = 0; i < frl_layer_member_count(whole); i++) {
        if (frl_layer_output(frl_layer_member(whole, i), 0) == tensor)
            return frl_layer_member(whole, i);
    }
    return NULL;
}

static inline bool frl_cl_is_float(const frl_tensor *tensor)
{
    return frl_type_is_float(frl_tensor_type(tensor));
}

static inline size_t frl_cl_element_size(const frl_tensor *tensor)
{
    return frl_type_size(frl_tensor_type(tensor));
}

/* 1 for a scalar. */
static inline int64_t frl_cl_last_dim(const frl_tensor *tensor)
{
    return frl_tensor_rank(tensor) ? frl_tensor_dims(tensor)[frl_tensor_rank(tensor) - 1] : 1;
}

/* The product of the dimensions from `first` up to `end`. */
int64_t frl_cl_span(const frl_tensor *tensor, int first, int end);
/* The alignment that is asked for, and that which every row then has; 0 if that is under a quad. */
size_t frl_cl_wanted_alignment(const frl_cl *cl, const frl_tensor *tensor);
size_t frl_cl_row_alignment(const frl_cl *cl, const frl_tensor *tensor);

/* Takes an index, counted through `dims`, to a place. Start one as {0}. */
typedef struct frl_cl_pattern {
    int rank;
    int64_t dims[FRL_MAX_RANK];
    int64_t strides[FRL_MAX_RANK];
} frl_cl_pattern;

/* Adds an axis inside the others, joining it to the last if it can. */
void frl_cl_add_axis(frl_cl_pattern *pattern, int64_t size, int64_t stride);
/* Where `tensor` has each element of `shape`, to which it broadcasts. The last `skipped` axes of
 * both are left out. */
frl_cl_pattern frl_cl_broadcast(const frl_tensor *tensor, const frl_tensor *shape, int skipped);

/* ---- Names ---- */

void frl_cl_fail(frl_cl_builder *builder, frl_error *error);
/* "NAME text", as after #define. */
void frl_cl_define(frl_cl_builder *builder, const char *format, ...) FRL_PRINTF(2, 3);
/* Always an argument, of the OpenCL type `type`. */
void frl_cl_value(frl_cl_builder *builder, const char *name, const char *type, const void *value,
                  size_t bytes);
void frl_cl_float(frl_cl_builder *builder, const char *name, double value);
/* An int, int2 or int8 that is a constant if the builder specialises. */
void frl_cl_size(frl_cl_builder *builder, const char *name, int64_t value);
void frl_cl_sizes(frl_cl_builder *builder, const char *name, size_t count, const int64_t *values);
/* For a size that plans of one layer seldom differ in, as a head's or a norm's: on a GPU it is a
 * constant even if shapes vary. */
void frl_cl_steady_size(frl_cl_builder *builder, const char *name, int64_t value);
void frl_cl_set_pattern(frl_cl_builder *builder, const char *name, frl_cl_pattern pattern);
/* IS_FLOAT, and VALUE, which is float or else `integer`. */
void frl_cl_value_type(frl_cl_builder *builder, const frl_tensor *like, const char *integer);

/* What is stored for a type, and the functions that read and write it. */
typedef struct frl_cl_type {
    const char *name;
    const char *read;
    const char *write;
} frl_cl_type;

/* NULL for a type with which the kernels do not compute. */
const frl_cl_type *frl_cl_type_of(frl_type type);
/* The unsigned integer of the tensor's size. */
frl_type frl_cl_bits_of(const frl_tensor *tensor);

/* An operand of the whole layer, or a constant, whose elements are taken as `type`. */
void frl_cl_operand_as(frl_cl_builder *builder, const char *name, const frl_tensor *tensor,
                       frl_type type);
void frl_cl_operand(frl_cl_builder *builder, const char *name, const frl_tensor *tensor);
/* Room for so many elements, which is the same for each of the job's launches. */
void frl_cl_scratch(frl_cl_builder *builder, const char *name, frl_type type, size_t count);
/* FAULT, where the kernel notes an index that is out of range. */
void frl_cl_fault(frl_cl_builder *builder);
void frl_cl_memory(frl_cl_builder *builder, const char *name, const frl_cl_buffer *constant,
                   frl_type type);

/* How many work-items a group has: FRL_CL_GROUP, or `on_nvidia` times that; or fewer if need be. */
size_t frl_cl_group_size(const frl_cl_builder *builder, size_t on_nvidia);
/* Ends a kernel: `items` work-items at least, in groups of `group_size`. */
void frl_cl_add_launch(frl_cl_builder *builder, const char *name, const char *body, size_t items,
                       size_t group_size);
/* The same, for a kernel that has one work-item for each `lanes` of COUNT elements. */
void frl_cl_launch_over(frl_cl_builder *builder, const char *name, const char *body, size_t count,
                        size_t lanes);

/* ---- constants.c: device memory that plans share ---- */

/* A constant's elements, laid out as [batch][tap][depth / together][column][together], with the
 * depth padded to a multiple of `together`. */
typedef struct frl_cl_packing {
    size_t batches, taps, depth, columns;
    size_t batch_stride, tap_stride, depth_stride, column_stride; /* in the constant */
    size_t together;
    size_t padded_columns;
} frl_cl_packing;

/* As it is, if `packing` is NULL. */
const frl_cl_buffer *frl_cl_upload(frl_cl_builder *builder, const frl_tensor *constant,
                                   const frl_cl_packing *packing);
/* For each batch and column, the int32 sum of a constant of int8. */
const frl_cl_buffer *frl_cl_column_sums(frl_cl_builder *builder, const frl_tensor *constant,
                                        const frl_cl_packing *packing);
/* Makes an operand of a constant that is [rows, depth], as [depth, rows]. */
void frl_cl_transposed(frl_cl_builder *builder, const char *name, const frl_tensor *constant,
                       size_t rows, size_t depth);
/* Zeroed memory for a table, or NULL after an error. frl_cl_table makes it an operand and frees it.
 */
void *frl_cl_new_table(frl_cl_builder *builder, size_t bytes);
void frl_cl_table(frl_cl_builder *builder, const char *name, frl_type type, void *table,
                  size_t bytes);

/* ---- epilogue.c ---- */

bool frl_cl_is_elementwise(const frl_layer *layer);
/* 4 if the results can be finished four at a time, and otherwise 1. */
int frl_cl_lanes(const frl_cl_builder *builder);
/* LANES and FINISH, for what is left of the first layer once its kernel has a result, and for all
 * the layers that are fused to it. */
void frl_cl_finish(frl_cl_builder *builder, int lanes);
/* In place of FINISH, for a kernel that hides the wait for those layers' operands behind its own
 * work: DECLARE_OPERANDS(slots), LOAD_OPERANDS(slot, index) and FINISH_LOADED(slot, index, values).
 */
void frl_cl_finish_in_two(frl_cl_builder *builder, int lanes);

/* ---- fusion.c ---- */

frl_error *frl_cl_rewrite(void *state, frl_part *part);

/* ---- relocation.c: layers that only put a tensor's rows in another order ---- */

bool frl_cl_relocates(const frl_layer *layer);
/* Lists such layers from `source` to a tensor that has each of its rows once, if it is worth fusing
 * them. Returns how many there are, up to `most`, and the last gives that tensor. */
size_t frl_cl_find_relocation(const frl_cl *cl, const frl_part *part, const frl_tensor *source,
                              const frl_layer **layers, size_t most);
/* For each row of `source`, the element of `sink` at which it starts. False if some row has none.
 * `whole` is NULL until the layers are fused.
 */
bool frl_cl_list_destinations(const frl_layer *whole, const frl_tensor *source,
                              const frl_tensor *sink, int32_t *destinations);

/* ---- tuner.c ---- */

typedef struct frl_cl_tiling {
    uint16_t tile_rows, tile_columns;   /* of a work-item */
    uint16_t group_rows, group_columns; /* work-items */
    uint16_t slices;
    uint16_t unroll;
} frl_cl_tiling;

/* The tilings that a model of the device expects to be fastest, best first. Start one as {0}. */
typedef struct frl_cl_shortlist {
    size_t count;
    frl_cl_tiling tilings[FRL_CL_MOST_TILINGS];
    double costs[FRL_CL_MOST_TILINGS];
} frl_cl_shortlist;

/* A kernel that can be tuned. Tuning files know it by `family` and by its definitions in the first
 * of `tilings`, so the order of those is fixed for good. New kinds go in `additions`. If
 * it is short enough to be a step of a megakernel, it is chosen among `steps`, and timed as one. */
typedef struct frl_cl_tunable {
    uint64_t family;
    void (*describe)(frl_cl_builder *builder, const void *problem, frl_cl_tiling tiling);
    const void *problem;
    frl_cl_shortlist tilings, additions, steps;
} frl_cl_tunable;

void frl_cl_consider(frl_cl_shortlist *list, frl_cl_tiling tiling, double cost);
/* Has `describe` add its one launch, in the tiling that was measured to be best, or else in the one
 * of least cost. */
void frl_cl_launch_best(frl_cl_builder *builder, const frl_cl_tunable *kernel);

/* ---- What the layers share ---- */

bool frl_cl_is_depthwise(const frl_layer *layer);
bool frl_cl_supports_window(const frl_layer *layer, frl_reason *reason);
/* TAPS, and all that WINDOW needs, for the last two spatial axes. */
void frl_cl_window(frl_cl_builder *builder, const int64_t *taps);
/* X_ZERO, and W_ZERO(channel). */
void frl_cl_zero_points(frl_cl_builder *builder);
/* The type in which a sum of so many products of the layer's inputs is exact. */
const char *frl_cl_sum_type(const frl_layer *layer, int64_t terms);
/* FOLD and IDENTITY. */
void frl_cl_fold(frl_cl_builder *builder, frl_function function);
/* Reduces the axes whose bits are set, as the layer's FUNCTION says. */
void frl_cl_reduce(frl_cl_builder *builder, unsigned axes);
/* Whether a constant is in blocks, and can be read as it is. */
bool frl_cl_is_in_blocks(const frl_tensor *constant);
bool frl_cl_multiplies_blocks(const frl_layer *layer);
/* Whether one kernel can give the results of both products by blocks. */
bool frl_cl_are_twins(const frl_layer *product, const frl_layer *other);
/* Whether such a product's kernel can also do this layer, which gives its input. */
bool frl_cl_can_normalise_input(const frl_cl *cl, const frl_layer *norm);
/* All that BLOCK_WEIGHT needs, for the matrix W. */
void frl_cl_describe_blocks(frl_cl_builder *builder, const frl_tensor *constant);
/* Whether attention adds its new rows to its past, as FRL_CAN_HOLD_CACHES allows. */
bool frl_cl_appends(const frl_layer *attention);
/* Whether kernels/resize.cl takes this resizing. */
bool frl_cl_is_bilinear(const frl_layer *layer);
/* LOAD(at) and FINISH for one of `count` passes from the layer's input to its output. What lies
 * between them is floats in scratch, and at most `most` of them. */
void frl_cl_pass(frl_cl_builder *builder, size_t index, size_t count, size_t most);
/* Copies all of `x`, which is dense, to the output. */
void frl_cl_copy_whole(frl_cl_builder *builder, const frl_tensor *x);

#endif
