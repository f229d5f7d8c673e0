/* What the passes are made of: rewrites of one layer, and the questions that they share. */
#ifndef FRL_PASSES_REWRITE_H
#define FRL_PASSES_REWRITE_H

#include "graph/compose.h"
#include "graph/constant.h"
#include "graph/edit.h"
#include "graph/exactness.h"
#include "graph/rules/quantised.h"

/* A rewrite is called with the graph's cursor at `layer`. It returns true if it changed the graph.
 * It removes nothing: the sweep clears away the layers that it leaves dead. */
typedef bool frl_rewrite(frl_layer *layer);

/* docs/internals/passes.md says what each file finds. */
frl_rewrite frl_recognise_gated, frl_recognise_hard_sigmoid;    /* activations.c */
frl_rewrite frl_simplify_arithmetic, frl_divide_by_multiplying; /* arithmetic.c */
frl_rewrite frl_recognise_attention;                            /* attention.c */
frl_rewrite frl_sink_broadcast, frl_drop_broadcast;             /* broadcasts.c */
frl_rewrite frl_recognise_causal_mask;                          /* causal.c */
frl_rewrite frl_route_channels;                                 /* channels.c */
frl_rewrite frl_recognise_dilation;                             /* dilation.c */
frl_rewrite frl_fold_affine;                                    /* fold/affine.c */
frl_rewrite frl_fold_clamp;                                     /* fold/clamp.c */
frl_rewrite frl_fold_padding, frl_fold_crop;                    /* fold/padding.c */
frl_rewrite frl_fold_quantise, frl_multiply_integers;           /* fold/quantise.c */
frl_rewrite frl_fold_matmul_operands, frl_untranspose_weights;  /* fold/transposes.c */
frl_rewrite frl_drop_identity;                                  /* identities.c */
frl_rewrite frl_merge_products;                                 /* merge_products.c */
frl_rewrite frl_sink_dequantise, frl_hoist_conversion;          /* move_conversions.c */
frl_rewrite frl_recognise_normalisation;                        /* normalisations.c */
frl_rewrite frl_order_for_readers;                              /* output_order.c */
frl_rewrite frl_merge_reshapes, frl_sink_reshape;               /* reshapes.c */
frl_rewrite frl_recognise_rotary;                               /* rotary.c */
frl_rewrite frl_drop_whole_scatter;                             /* scatters.c */
frl_rewrite frl_recognise_selection, frl_merge_selections;      /* selections.c */
frl_rewrite frl_tabulate;                                       /* tables.c */
frl_rewrite frl_convolve_before_upsampling;                     /* upsampling.c */
/* transposes.c */
frl_rewrite frl_merge_transposes, frl_merge_across_reshape, frl_transpose_as_reshape;

/* Passes over the whole graph. They return whether they changed it. */
bool frl_remove_duplicates(frl_graph *graph); /* duplicates.c */
bool frl_choose_layouts(frl_graph *graph);    /* layout.c */
void frl_compress_weights(frl_graph *graph);  /* compress.c */
void frl_narrow_weights(frl_graph *graph);    /* narrow_weights.c, as are the next two */
/* Whether a CONV or MATMUL must quantise its input at run time, or may. */
bool frl_quantises_input(const frl_layer *product);
/* Whether it has weights of 8 or 16 bits that a backend may keep so. Arithmetic would widen them.
 */
bool frl_keeps_narrow_weights(const frl_layer *product);

/* ---- Looking (rewrite.c) ---- */

/* The tensor's producer, if it is of that operator (0 for any) and may be merged into another. */
frl_layer *frl_feeder(const frl_tensor *tensor, frl_op op);
/* The same, if the tensor also has no other use, so that its producer goes when it is merged. */
frl_layer *frl_sole_feeder(const frl_tensor *tensor, frl_op op);
/* The producer, if it is a DEQUANTISE of a tensor with one scale. */
frl_layer *frl_dequantiser_of(const frl_tensor *tensor);

/* Whether MIN or MAX may bite. */
bool frl_is_clamped(const frl_layer *layer);
/* Whether a stored value means the same anywhere in the first input and in the output. */
bool frl_keeps_encoding(const frl_layer *layer);
/* Whether any input or output has scales along an axis. */
bool frl_has_axis_scales(const frl_layer *layer);
bool frl_is_byte_type(frl_type type);
/* Whether each output element depends only on the elements that broadcast to its place. */
bool frl_is_elementwise(const frl_layer *layer);
/* If one operand of a binary layer is constant, gives it, and returns the other. */
frl_tensor *frl_split_operands(const frl_layer *layer, frl_tensor **constant);
/* If the layer only multiplies or divides a float32 tensor by a scalar, that tensor. */
frl_tensor *frl_scaled_operand(const frl_layer *layer, double *factor);
/* Whether the constant is one value, or one for each index along `axis` of `shape`. */
bool frl_varies_along(const frl_tensor *constant, const frl_tensor *shape, int axis);

/* The axis of `to` that runs over the same elements as `axis` of its reshape `from`; or -1. */
int frl_same_axis(const frl_tensor *from, int axis, const frl_tensor *to);

/* ---- Building (rewrite.c) ---- */

/* As frl_edit_include, but new layers are also named after `layer`. */
void frl_edit_lead(const frl_layer *layer);
/* Makes `replacement` stand for the layer's output. Returns true. */
bool frl_replace(frl_layer *layer, frl_tensor *replacement);
/* Begins a layer like `like`, with `x` as its first input. */
frl_layer *frl_begin_with(const frl_layer *like, frl_tensor *x);
/* Begins a CONV, TRANSPOSE_CONV, MATMUL or NORMALISE like `like`. `bias` may be NULL. */
frl_layer *frl_begin_weighted(const frl_layer *like, frl_tensor *x, frl_tensor *weights,
                              frl_tensor *bias);
/* Gives `layer` the bounds that `from` has. */
void frl_copy_bounds(frl_layer *layer, const frl_layer *from);
/* The output has the type and scales of the table. */
frl_tensor *frl_make_table(frl_tensor *x, frl_tensor *table);
frl_tensor *frl_reshape_as(frl_tensor *x, const frl_tensor *like);
/* Those indices along one axis: `x` itself, a SLICE or a GATHER. Scales along it follow. */
frl_tensor *frl_take(frl_tensor *x, int axis, size_t count, const int64_t *indices);

/* ---- Transposes (transposes.c) ---- */

typedef struct frl_permutation {
    int rank;
    int64_t axes[FRL_MAX_RANK];
} frl_permutation;

frl_permutation frl_permutation_of(const frl_layer *transpose);
frl_permutation frl_inverse(const frl_permutation *permutation);
/* Transposing by `first`, and then by `second`. */
frl_permutation frl_compose(const frl_permutation *first, const frl_permutation *second);
/* False if it only moves axes of size 1. */
bool frl_reorders(const frl_permutation *permutation, const int64_t *dims);
bool frl_swaps_last_two(const frl_layer *transpose);
/* A transpose, merged with the one that made `x`, and left out if nothing then moves. */
frl_tensor *frl_permute(frl_tensor *x, const frl_permutation *permutation);

#endif
