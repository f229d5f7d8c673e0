#include "graph/ops.h"

#include <math.h>

#include "base/limits.h"
#include "graph/rules/rules.h"

#define ANY FRL_MAX_OPERANDS
#define TAKES(...) ((const frl_attr[]){__VA_ARGS__, 0})
#define WINDOW_ATTRIBUTES \
    FRL_ATTR_STRIDES, FRL_ATTR_DILATIONS, FRL_ATTR_PADS, FRL_ATTR_PADDING, FRL_ATTR_CHANNELS_FIRST
#define CLAMP_ATTRIBUTES FRL_ATTR_MIN, FRL_ATTR_MAX
#define RESCALE_ATTRIBUTES FRL_ATTR_ROUNDING, FRL_ATTR_SCALES, FRL_ATTR_MULTIPLIERS, FRL_ATTR_SHIFTS

static const frl_attr no_attributes[] = {0};

/* name, since, least and most inputs, outputs, attributes; types, expand, resolve, decompose */
static const frl_op_row ops[] = {
    [FRL_OP_CONV] = {"conv", 1, 2, 3, 1,
                     TAKES(WINDOW_ATTRIBUTES, FRL_ATTR_GROUPS, CLAMP_ATTRIBUTES,
                           RESCALE_ATTRIBUTES),
                     frl_conv_types, frl_conv_expand, frl_conv_resolve, frl_conv_decompose},
    [FRL_OP_TRANSPOSE_CONV] = {"transpose_conv", 1, 2, 3, 1,
                               TAKES(WINDOW_ATTRIBUTES, FRL_ATTR_GROUPS, FRL_ATTR_OUTPUT_PADDING,
                                     FRL_ATTR_SIZES, CLAMP_ATTRIBUTES, RESCALE_ATTRIBUTES),
                               frl_conv_types, frl_conv_expand, frl_conv_resolve},
    [FRL_OP_MATMUL] = {"matmul", 1, 2, 3, 1,
                       TAKES(FRL_ATTR_TRANSPOSE_A, FRL_ATTR_TRANSPOSE_B, CLAMP_ATTRIBUTES,
                             RESCALE_ATTRIBUTES),
                       frl_weighted_types, frl_matmul_expand, frl_matmul_resolve},
    [FRL_OP_POOL] = {"pool", 1, 1, 1, 1,
                     TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_WINDOW, WINDOW_ATTRIBUTES,
                           FRL_ATTR_CEIL_MODE, FRL_ATTR_COUNT_PADDING, CLAMP_ATTRIBUTES),
                     frl_pool_types, frl_pool_expand, frl_pool_resolve},
    [FRL_OP_RESIZE] = {"resize", 1, 1, 1, 1,
                       TAKES(FRL_ATTR_AXES, FRL_ATTR_SIZES, FRL_ATTR_FACTORS,
                             FRL_ATTR_INTERPOLATION, FRL_ATTR_COORDINATES, FRL_ATTR_NEAREST,
                             FRL_ATTR_ALPHA, FRL_ATTR_ANTIALIAS, FRL_ATTR_EXCLUDE_OUTSIDE,
                             FRL_ATTR_REGION, FRL_ATTR_BETA, FRL_ATTR_ROUNDING),
                       frl_resize_types, frl_resize_expand, frl_resize_resolve},
    [FRL_OP_UNARY] = {"unary", 1, 1, 1, 1,
                      TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_ALPHA, FRL_ATTR_BETA, FRL_ATTR_ROUNDING),
                      frl_unary_types, frl_unary_expand, frl_elementwise_resolve,
                      frl_unary_decompose},
    [FRL_OP_BINARY] = {"binary", 1, 2, 2, 1,
                       TAKES(FRL_ATTR_FUNCTION, CLAMP_ATTRIBUTES, RESCALE_ATTRIBUTES,
                             FRL_ATTR_LEFT_SHIFT),
                       frl_binary_types, frl_binary_expand, frl_binary_resolve,
                       frl_binary_decompose},
    [FRL_OP_CLAMP] = {"clamp", 1, 1, 1, 1, TAKES(CLAMP_ATTRIBUTES), frl_clamp_types,
                      frl_clamp_expand, frl_elementwise_resolve},
    [FRL_OP_SELECT] = {"select", 1, 3, 3, 1, no_attributes, frl_select_types, frl_select_expand,
                       frl_elementwise_resolve},
    [FRL_OP_CAST] = {"cast", 1, 1, 1, 1, no_attributes, frl_cast_types, frl_cast_expand,
                     frl_convert_resolve},
    [FRL_OP_QUANTISE] = {"quantise", 1, 1, 1, 1, TAKES(FRL_ATTR_TIES_AWAY), frl_quantise_types,
                         NULL, frl_convert_resolve},
    [FRL_OP_DEQUANTISE] = {"dequantise", 1, 1, 1, 1, no_attributes, frl_dequantise_types, NULL,
                           frl_convert_resolve},
    [FRL_OP_RESCALE] = {"rescale", 1, 1, 1, 1, TAKES(CLAMP_ATTRIBUTES, RESCALE_ATTRIBUTES),
                        frl_rescale_types, frl_rescale_expand, frl_rescale_resolve},
    [FRL_OP_TABLE] = {"table", 1, 2, 2, 1, no_attributes, frl_table_types, NULL, frl_table_resolve},
    [FRL_OP_REDUCE] = {"reduce", 1, 1, 1, 1,
                       TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXES, FRL_ATTR_KEEP_DIMS,
                             RESCALE_ATTRIBUTES),
                       frl_reduce_types, frl_reduce_expand, frl_reduce_resolve},
    [FRL_OP_ARG_REDUCE] = {"arg_reduce", 1, 1, 1, 1,
                           TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXIS, FRL_ATTR_KEEP_DIMS,
                                 FRL_ATTR_REVERSE),
                           frl_arg_reduce_types, frl_ranking_expand, frl_arg_reduce_resolve},
    [FRL_OP_CUMULATE] = {"cumulate", 1, 1, 1, 1,
                         TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXIS, FRL_ATTR_EXCLUSIVE,
                               FRL_ATTR_REVERSE),
                         frl_cumulate_types, frl_float_expand, frl_cumulate_resolve},
    [FRL_OP_SOFTMAX] = {"softmax", 1, 1, 1, 1,
                        TAKES(FRL_ATTR_AXIS, FRL_ATTR_BETA, FRL_ATTR_LOGARITHM, FRL_ATTR_TABLE,
                              RESCALE_ATTRIBUTES),
                        frl_softmax_types, frl_softmax_expand, frl_softmax_resolve,
                        frl_softmax_decompose},
    [FRL_OP_NORMALISE] = {"normalise", 1, 1, 3, 1,
                          TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXES, FRL_ATTR_AXIS, FRL_ATTR_EPSILON),
                          frl_normalise_types, frl_float_expand, frl_normalise_resolve,
                          frl_normalise_decompose},
    [FRL_OP_BATCH_NORM] = {"batch_norm", 1, 5, 5, 1, TAKES(FRL_ATTR_AXIS, FRL_ATTR_EPSILON),
                           frl_batch_norm_types, frl_batch_norm_expand},
    [FRL_OP_LOCAL_NORM] = {"local_norm", 1, 1, 1, 1,
                           TAKES(FRL_ATTR_AXES, FRL_ATTR_WINDOW, FRL_ATTR_ALPHA, FRL_ATTR_BETA,
                                 FRL_ATTR_EPSILON),
                           frl_float_types, frl_local_norm_expand},
    [FRL_OP_TOP_K] = {"top_k", 1, 1, 1, 2, TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXIS, FRL_ATTR_COUNT),
                      frl_top_k_types, frl_ranking_expand, frl_top_k_resolve},
    [FRL_OP_COPY] = {"copy", 1, 1, 1, 1, no_attributes, frl_move_types, NULL, frl_convert_resolve},
    [FRL_OP_BITCAST] = {"bitcast", 1, 1, 1, 1, no_attributes, frl_bitcast_types, NULL,
                        frl_convert_resolve},
    [FRL_OP_RESHAPE] = {"reshape", 1, 1, 1, 1, TAKES(FRL_ATTR_SHAPE, FRL_ATTR_COPY_ZEROS),
                        frl_move_types, frl_reshape_expand, frl_reshape_resolve},
    [FRL_OP_SQUEEZE] = {"squeeze", 1, 1, 1, 1, TAKES(FRL_ATTR_AXES), frl_move_types,
                        frl_squeeze_expand},
    [FRL_OP_UNSQUEEZE] = {"unsqueeze", 1, 1, 1, 1, TAKES(FRL_ATTR_AXES), frl_move_types,
                          frl_unsqueeze_expand},
    [FRL_OP_FLATTEN] = {"flatten", 1, 1, 1, 1, TAKES(FRL_ATTR_AXIS), frl_move_types,
                        frl_flatten_expand},
    [FRL_OP_TRANSPOSE] = {"transpose", 1, 1, 1, 1, TAKES(FRL_ATTR_PERMUTATION), frl_move_types,
                          frl_transpose_expand, frl_transpose_resolve},
    [FRL_OP_SLICE] = {"slice", 1, 1, 1, 1,
                      TAKES(FRL_ATTR_STARTS, FRL_ATTR_ENDS, FRL_ATTR_STEPS, FRL_ATTR_AXES),
                      frl_move_types, frl_slice_expand, frl_slice_resolve},
    [FRL_OP_SPLIT] = {"split", 1, 1, 1, 0, TAKES(FRL_ATTR_AXIS, FRL_ATTR_SIZES), frl_move_types,
                      frl_split_expand},
    [FRL_OP_CONCAT] = {"concat", 1, 1, ANY, 1, TAKES(FRL_ATTR_AXIS, FRL_ATTR_ROUNDING),
                       frl_concat_types, frl_concat_expand, frl_concat_resolve},
    [FRL_OP_PAD] = {"pad", 1, 1, 2, 1, TAKES(FRL_ATTR_PADS, FRL_ATTR_AXES, FRL_ATTR_BORDER),
                    frl_pad_types, frl_pad_expand, frl_pad_resolve},
    [FRL_OP_BROADCAST] = {"broadcast", 1, 1, 1, 1, TAKES(FRL_ATTR_SHAPE), frl_move_types,
                          frl_broadcast_expand, frl_broadcast_resolve},
    [FRL_OP_TILE] = {"tile", 1, 1, 1, 1, TAKES(FRL_ATTR_REPEATS), frl_move_types, frl_tile_expand},
    [FRL_OP_DEPTH_TO_SPACE] = {"depth_to_space", 1, 1, 1, 1,
                               TAKES(FRL_ATTR_WINDOW, FRL_ATTR_CHANNELS_FIRST, FRL_ATTR_REVERSE),
                               frl_move_types, frl_blocks_expand},
    [FRL_OP_SPACE_TO_DEPTH] = {"space_to_depth", 1, 1, 1, 1,
                               TAKES(FRL_ATTR_WINDOW, FRL_ATTR_CHANNELS_FIRST, FRL_ATTR_REVERSE),
                               frl_move_types, frl_blocks_expand},
    [FRL_OP_BATCH_TO_SPACE] = {"batch_to_space", 1, 1, 1, 1,
                               TAKES(FRL_ATTR_WINDOW, FRL_ATTR_PADS, FRL_ATTR_CHANNELS_FIRST),
                               frl_move_types, frl_blocks_expand},
    [FRL_OP_SPACE_TO_BATCH] = {"space_to_batch", 1, 1, 1, 1,
                               TAKES(FRL_ATTR_WINDOW, FRL_ATTR_PADS, FRL_ATTR_CHANNELS_FIRST),
                               frl_move_types, frl_blocks_expand},
    [FRL_OP_GATHER] = {"gather", 1, 2, 2, 1, TAKES(FRL_ATTR_AXIS, FRL_ATTR_BATCH_DIMS),
                       frl_gather_types, NULL, frl_gather_resolve},
    [FRL_OP_GATHER_ND] = {"gather_nd", 1, 2, 2, 1, TAKES(FRL_ATTR_BATCH_DIMS), frl_gather_types,
                          NULL, frl_gather_nd_resolve},
    [FRL_OP_GATHER_ELEMENTS] = {"gather_elements", 1, 2, 2, 1, TAKES(FRL_ATTR_AXIS),
                                frl_gather_types, NULL, frl_gather_elements_resolve},
    [FRL_OP_SCATTER_ND] = {"scatter_nd", 1, 3, 3, 1, TAKES(FRL_ATTR_FUNCTION), frl_scatter_types,
                           frl_scatter_expand, frl_scatter_nd_resolve},
    [FRL_OP_SCATTER_ELEMENTS] = {"scatter_elements", 1, 3, 3, 1,
                                 TAKES(FRL_ATTR_FUNCTION, FRL_ATTR_AXIS), frl_scatter_types,
                                 frl_scatter_expand, frl_scatter_elements_resolve},
    [FRL_OP_SHAPE] = {"shape", 1, 1, 1, 1, no_attributes, frl_position_types, frl_shape_expand},
    [FRL_OP_IOTA] = {"iota", 1, 0, 0, 1, TAKES(FRL_ATTR_COUNT), frl_position_types, NULL,
                     frl_iota_resolve},
    [FRL_OP_NON_ZERO] = {"non_zero", 1, 1, 1, 2, no_attributes, frl_position_types, NULL,
                         frl_non_zero_resolve},
    [FRL_OP_SUPPRESS] = {"suppress", 1, 2, 2, 3,
                         TAKES(FRL_ATTR_COUNT, FRL_ATTR_OVERLAP, FRL_ATTR_THRESHOLD, FRL_ATTR_BETA),
                         frl_suppress_types, frl_float_expand, frl_suppress_resolve},
    [FRL_OP_DETECT] = {"detect", 1, 3, 3, 4,
                       TAKES(FRL_ATTR_FACTORS, FRL_ATTR_CLASSES, FRL_ATTR_COUNT,
                             FRL_ATTR_CLASSES_PER_BOX, FRL_ATTR_COUNT_PER_CLASS, FRL_ATTR_OVERLAP,
                             FRL_ATTR_THRESHOLD),
                       frl_detect_types, NULL, frl_detect_resolve},
    [FRL_OP_GRID_SAMPLE] = {"grid_sample", 1, 2, 2, 1,
                            TAKES(FRL_ATTR_INTERPOLATION, FRL_ATTR_BORDER, FRL_ATTR_COORDINATES,
                                  FRL_ATTR_CHANNELS_FIRST),
                            frl_grid_sample_types, frl_grid_sample_expand, frl_grid_sample_resolve},
    [FRL_OP_FOURIER] = {"fourier", 1, 1, 1, 1, TAKES(FRL_ATTR_AXIS, FRL_ATTR_REVERSE),
                        frl_float_types, frl_float_expand, frl_fourier_resolve},
    [FRL_OP_EINSUM] = {"einsum", 1, 1, ANY, 1, TAKES(FRL_ATTR_NAME), frl_einsum_types,
                       frl_einsum_expand},
    [FRL_OP_IF] = {"if", 1, 1, ANY, 0, TAKES(FRL_ATTR_BODY, FRL_ATTR_ELSE), frl_if_types},
    [FRL_OP_LOOP] = {"loop", 1, 1, ANY, 0, TAKES(FRL_ATTR_BODY, FRL_ATTR_COUNT), frl_loop_types},
    [FRL_OP_CUSTOM] = {"custom", 1, 0, ANY, 0, TAKES(FRL_ATTR_NAME, FRL_ATTR_DATA, FRL_ATTR_REASON),
                       frl_custom_types, NULL, frl_custom_resolve},
    [FRL_OP_FUSED] = {"fused", 1, 0, ANY, 0, TAKES(FRL_ATTR_NAME)},
    [FRL_OP_ATTENTION] = {"attention", 1, 3, 4, 1,
                          TAKES(FRL_ATTR_ALPHA, FRL_ATTR_CAUSAL, FRL_ATTR_DROP_NAN),
                          frl_float_types, frl_float_expand, frl_attention_resolve,
                          frl_attention_decompose},
};

/* name, kind, whether it is a scalar, what it reads as when unset */
static const frl_attr_row attributes[] = {
    [FRL_ATTR_FUNCTION] = {"function", FRL_KIND_INTS, true},
    [FRL_ATTR_AXIS] = {"axis", FRL_KIND_INTS, true, -1},
    [FRL_ATTR_AXES] = {"axes", FRL_KIND_INTS},
    [FRL_ATTR_KEEP_DIMS] = {"keep_dims", FRL_KIND_INTS, true},
    [FRL_ATTR_STRIDES] = {"strides", FRL_KIND_INTS},
    [FRL_ATTR_DILATIONS] = {"dilations", FRL_KIND_INTS},
    [FRL_ATTR_PADS] = {"pads", FRL_KIND_INTS},
    [FRL_ATTR_PADDING] = {"padding", FRL_KIND_INTS, true},
    [FRL_ATTR_CHANNELS_FIRST] = {"channels_first", FRL_KIND_INTS, true},
    [FRL_ATTR_GROUPS] = {"groups", FRL_KIND_INTS, true},
    [FRL_ATTR_OUTPUT_PADDING] = {"output_padding", FRL_KIND_INTS},
    [FRL_ATTR_WINDOW] = {"window", FRL_KIND_INTS},
    [FRL_ATTR_CEIL_MODE] = {"ceil_mode", FRL_KIND_INTS, true},
    [FRL_ATTR_COUNT_PADDING] = {"count_padding", FRL_KIND_INTS, true},
    [FRL_ATTR_TRANSPOSE_A] = {"transpose_a", FRL_KIND_INTS, true},
    [FRL_ATTR_TRANSPOSE_B] = {"transpose_b", FRL_KIND_INTS, true},
    [FRL_ATTR_MIN] = {"min", FRL_KIND_FLOATS, true, -INFINITY},
    [FRL_ATTR_MAX] = {"max", FRL_KIND_FLOATS, true, INFINITY},
    [FRL_ATTR_ROUNDING] = {"rounding", FRL_KIND_INTS, true},
    [FRL_ATTR_SCALES] = {"scales", FRL_KIND_FLOATS},
    [FRL_ATTR_MULTIPLIERS] = {"multipliers", FRL_KIND_INTS},
    [FRL_ATTR_SHIFTS] = {"shifts", FRL_KIND_INTS},
    [FRL_ATTR_LEFT_SHIFT] = {"left_shift", FRL_KIND_INTS, true},
    [FRL_ATTR_TABLE] = {"table", FRL_KIND_INTS},
    [FRL_ATTR_TIES_AWAY] = {"ties_away", FRL_KIND_INTS, true},
    [FRL_ATTR_ALPHA] = {"alpha", FRL_KIND_FLOATS, true, 1},
    [FRL_ATTR_BETA] = {"beta", FRL_KIND_FLOATS, true},
    [FRL_ATTR_EPSILON] = {"epsilon", FRL_KIND_FLOATS, true},
    [FRL_ATTR_LOGARITHM] = {"logarithm", FRL_KIND_INTS, true},
    [FRL_ATTR_EXCLUSIVE] = {"exclusive", FRL_KIND_INTS, true},
    [FRL_ATTR_REVERSE] = {"reverse", FRL_KIND_INTS, true},
    [FRL_ATTR_COUNT] = {"count", FRL_KIND_INTS, true},
    [FRL_ATTR_SHAPE] = {"shape", FRL_KIND_INTS},
    [FRL_ATTR_COPY_ZEROS] = {"copy_zeros", FRL_KIND_INTS, true},
    [FRL_ATTR_PERMUTATION] = {"permutation", FRL_KIND_INTS},
    [FRL_ATTR_STARTS] = {"starts", FRL_KIND_INTS},
    [FRL_ATTR_ENDS] = {"ends", FRL_KIND_INTS},
    [FRL_ATTR_STEPS] = {"steps", FRL_KIND_INTS},
    [FRL_ATTR_SIZES] = {"sizes", FRL_KIND_INTS},
    [FRL_ATTR_REPEATS] = {"repeats", FRL_KIND_INTS},
    [FRL_ATTR_BORDER] = {"border", FRL_KIND_INTS, true},
    [FRL_ATTR_BATCH_DIMS] = {"batch_dims", FRL_KIND_INTS, true},
    [FRL_ATTR_FACTORS] = {"factors", FRL_KIND_FLOATS},
    [FRL_ATTR_INTERPOLATION] = {"interpolation", FRL_KIND_INTS, true},
    [FRL_ATTR_COORDINATES] = {"coordinates", FRL_KIND_INTS, true},
    [FRL_ATTR_NEAREST] = {"nearest", FRL_KIND_INTS, true},
    [FRL_ATTR_ANTIALIAS] = {"antialias", FRL_KIND_INTS, true},
    [FRL_ATTR_EXCLUDE_OUTSIDE] = {"exclude_outside", FRL_KIND_INTS, true},
    [FRL_ATTR_REGION] = {"region", FRL_KIND_FLOATS},
    [FRL_ATTR_OVERLAP] = {"overlap", FRL_KIND_FLOATS, true},
    [FRL_ATTR_THRESHOLD] = {"threshold", FRL_KIND_FLOATS, true, -INFINITY},
    [FRL_ATTR_CLASSES] = {"classes", FRL_KIND_INTS, true},
    [FRL_ATTR_CLASSES_PER_BOX] = {"classes_per_box", FRL_KIND_INTS, true, 1},
    [FRL_ATTR_COUNT_PER_CLASS] = {"count_per_class", FRL_KIND_INTS, true},
    [FRL_ATTR_BODY] = {"body", FRL_KIND_GRAPH},
    [FRL_ATTR_ELSE] = {"else", FRL_KIND_GRAPH},
    [FRL_ATTR_NAME] = {"name", FRL_KIND_BYTES},
    [FRL_ATTR_DATA] = {"data", FRL_KIND_BYTES},
    [FRL_ATTR_REASON] = {"reason", FRL_KIND_BYTES},
    [FRL_ATTR_CAUSAL] = {"causal", FRL_KIND_INTS, true},
    [FRL_ATTR_DROP_NAN] = {"drop_nan", FRL_KIND_INTS, true},
};

/* name, arity, the types that it is defined on, whether it gives bool */
static const frl_function_row functions[] = {
    [FRL_FN_ADD] = {"add", 2, FRL_ON_NUMBERS},
    [FRL_FN_SUB] = {"sub", 2, FRL_ON_NUMBERS},
    [FRL_FN_MUL] = {"mul", 2, FRL_ON_NUMBERS},
    [FRL_FN_DIV] = {"div", 2, FRL_ON_NUMBERS},
    [FRL_FN_FLOOR_DIV] = {"floor_div", 2, FRL_ON_NUMBERS},
    [FRL_FN_MOD] = {"mod", 2, FRL_ON_NUMBERS},
    [FRL_FN_REMAINDER] = {"remainder", 2, FRL_ON_NUMBERS},
    [FRL_FN_POW] = {"pow", 2, FRL_ON_NUMBERS},
    [FRL_FN_MIN] = {"min", 2, FRL_ON_ALL},
    [FRL_FN_MAX] = {"max", 2, FRL_ON_ALL},
    [FRL_FN_SQUARED_DIFFERENCE] = {"squared_difference", 2, FRL_ON_NUMBERS},
    [FRL_FN_PRELU] = {"prelu", 2, FRL_ON_NUMBERS},
    [FRL_FN_ATAN2] = {"atan2", 2, FRL_ON_FLOATS},
    [FRL_FN_AND] = {"and", 2, FRL_ON_BITS},
    [FRL_FN_OR] = {"or", 2, FRL_ON_BITS},
    [FRL_FN_XOR] = {"xor", 2, FRL_ON_BITS},
    [FRL_FN_SHIFT_LEFT] = {"shift_left", 2, FRL_ON_INTEGERS},
    [FRL_FN_SHIFT_RIGHT] = {"shift_right", 2, FRL_ON_INTEGERS},
    [FRL_FN_EQUAL] = {"equal", 2, FRL_ON_ALL, true},
    [FRL_FN_NOT_EQUAL] = {"not_equal", 2, FRL_ON_ALL, true},
    [FRL_FN_LESS] = {"less", 2, FRL_ON_ALL, true},
    [FRL_FN_LESS_EQUAL] = {"less_equal", 2, FRL_ON_ALL, true},
    [FRL_FN_GREATER] = {"greater", 2, FRL_ON_ALL, true},
    [FRL_FN_GREATER_EQUAL] = {"greater_equal", 2, FRL_ON_ALL, true},
    [FRL_FN_ABS] = {"abs", 1, FRL_ON_NUMBERS},
    [FRL_FN_NEG] = {"neg", 1, FRL_ON_NUMBERS},
    [FRL_FN_SIGN] = {"sign", 1, FRL_ON_NUMBERS},
    [FRL_FN_NOT] = {"not", 1, FRL_ON_BITS},
    [FRL_FN_FLOOR] = {"floor", 1, FRL_ON_NUMBERS},
    [FRL_FN_CEIL] = {"ceil", 1, FRL_ON_NUMBERS},
    [FRL_FN_ROUND] = {"round", 1, FRL_ON_NUMBERS},
    [FRL_FN_SQUARE] = {"square", 1, FRL_ON_NUMBERS},
    [FRL_FN_SQRT] = {"sqrt", 1, FRL_ON_FLOATS},
    [FRL_FN_RSQRT] = {"rsqrt", 1, FRL_ON_FLOATS},
    [FRL_FN_RECIPROCAL] = {"reciprocal", 1, FRL_ON_FLOATS},
    [FRL_FN_EXP] = {"exp", 1, FRL_ON_FLOATS},
    [FRL_FN_LOG] = {"log", 1, FRL_ON_FLOATS},
    [FRL_FN_SIN] = {"sin", 1, FRL_ON_FLOATS},
    [FRL_FN_COS] = {"cos", 1, FRL_ON_FLOATS},
    [FRL_FN_TAN] = {"tan", 1, FRL_ON_FLOATS},
    [FRL_FN_ASIN] = {"asin", 1, FRL_ON_FLOATS},
    [FRL_FN_ACOS] = {"acos", 1, FRL_ON_FLOATS},
    [FRL_FN_ATAN] = {"atan", 1, FRL_ON_FLOATS},
    [FRL_FN_SINH] = {"sinh", 1, FRL_ON_FLOATS},
    [FRL_FN_COSH] = {"cosh", 1, FRL_ON_FLOATS},
    [FRL_FN_TANH] = {"tanh", 1, FRL_ON_FLOATS},
    [FRL_FN_ASINH] = {"asinh", 1, FRL_ON_FLOATS},
    [FRL_FN_ACOSH] = {"acosh", 1, FRL_ON_FLOATS},
    [FRL_FN_ATANH] = {"atanh", 1, FRL_ON_FLOATS},
    [FRL_FN_ERF] = {"erf", 1, FRL_ON_FLOATS},
    [FRL_FN_IS_NAN] = {"is_nan", 1, FRL_ON_FLOATS, true},
    [FRL_FN_SIGMOID] = {"sigmoid", 1, FRL_ON_FLOATS},
    [FRL_FN_SOFTPLUS] = {"softplus", 1, FRL_ON_FLOATS},
    [FRL_FN_SILU] = {"silu", 1, FRL_ON_FLOATS},
    [FRL_FN_GELU] = {"gelu", 1, FRL_ON_FLOATS},
    [FRL_FN_GELU_TANH] = {"gelu_tanh", 1, FRL_ON_FLOATS},
    [FRL_FN_HARD_SWISH] = {"hard_swish", 1, FRL_ON_FLOATS},
    [FRL_FN_HARD_SIGMOID] = {"hard_sigmoid", 1, FRL_ON_FLOATS},
    [FRL_FN_LEAKY_RELU] = {"leaky_relu", 1, FRL_ON_FLOATS},
    [FRL_FN_ELU] = {"elu", 1, FRL_ON_FLOATS},
    [FRL_FN_LINEAR] = {"linear", 1, FRL_ON_FLOATS},
    [FRL_FN_MEAN] = {"mean", 0, FRL_ON_NUMBERS},
    [FRL_FN_ARG_MIN] = {"arg_min", 0, FRL_ON_ALL},
    [FRL_FN_ARG_MAX] = {"arg_max", 0, FRL_ON_ALL},
    [FRL_FN_L2] = {"l2", 0, FRL_ON_FLOATS},
    [FRL_FN_RMS] = {"rms", 0, FRL_ON_FLOATS},
    [FRL_FN_STANDARDISE] = {"standardise", 0, FRL_ON_FLOATS},
};

#define ROW_OF(table, index) \
    ((uint64_t)(index) < FRL_COUNT_OF(table) && (table)[index].name ? &(table)[index] : NULL)

const frl_op_row *frl_op_row_of(frl_op op)
{
    return ROW_OF(ops, op);
}

const frl_attr_row *frl_attr_row_of(frl_attr attr)
{
    return ROW_OF(attributes, attr);
}

const frl_function_row *frl_function_row_of(int64_t function)
{
    return ROW_OF(functions, function);
}

const char *frl_op_name(frl_op op)
{
    const frl_op_row *row = frl_op_row_of(op);
    return row ? row->name : NULL;
}

const char *frl_attr_name(frl_attr attr)
{
    const frl_attr_row *row = frl_attr_row_of(attr);
    return row ? row->name : NULL;
}

const char *frl_function_name(frl_function function)
{
    const frl_function_row *row = frl_function_row_of(function);
    return row ? row->name : NULL;
}

uint32_t frl_function_since(frl_function function)
{
    const frl_function_row *row = frl_function_row_of(function);
    return row && row->since ? row->since : 1;
}
