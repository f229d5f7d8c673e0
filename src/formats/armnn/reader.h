/* What the parts of the reader of Arm NN's serialised networks share. */
#ifndef FRL_FORMATS_ARMNN_READER_H
#define FRL_FORMATS_ARMNN_READER_H

#include "formats/algebra.h"
#include "formats/flatbuffer.h"

typedef struct frl_armnn_reader {
    frl_graph *graph;
    frl_flatbuffer file;
    /* Of the bytes that may still be copied out of it. Tables may be shared, so a small file could
     * otherwise ask for any amount. */
    uint64_t budget;
    bool has_old_depthwise; /* with filters of [multiplier, channels, height, width] */
} frl_armnn_reader;

/* One of Arm NN's layers, as it is lowered. A layer's table starts with these two fields. */
enum {
    FRL_ARMNN_BASE,
    FRL_ARMNN_DESCRIPTOR,
    FRL_ARMNN_FIRST_CONSTANT
};

typedef struct frl_armnn_call {
    frl_armnn_reader *reader;
    frl_graph *graph;
    frl_flat_table table, descriptor;
    int detail; /* from its row of the table */
    size_t input_count, output_count;
    frl_tensor **in;
    const frl_tensor **declared_in; /* these two have only types, scales and shapes */
    const frl_tensor **declared_out;
    const frl_tensor *like; /* the first of declared_out */
    frl_tensor **results;
} frl_armnn_call;

/* Returns the first result, and leaves any others in `results`. They may have any type or scale. */
typedef frl_tensor *frl_armnn_lowering(frl_armnn_call *call);

/* ---- tensors.c ---- */

/* Takes from the budget. False fails the graph. */
bool frl_armnn_spend(frl_armnn_reader *reader, size_t count, size_t size);
/* A TensorInfo, as a tensor that has no values. NULL fails the graph. */
const frl_tensor *frl_armnn_declared(frl_armnn_reader *reader, frl_flat_table info);
/* A ConstTensor; NULL if it is absent, or if the graph has failed. */
frl_tensor *frl_armnn_constant(frl_armnn_reader *reader, frl_flat_table table);
frl_tensor *frl_armnn_unscaled_constant(frl_armnn_reader *reader, frl_flat_table table);
/* `x`, which was made from that constant, with its scales. */
frl_tensor *frl_armnn_scaled_by(frl_armnn_reader *reader, frl_tensor *x, frl_flat_table constant);

/* ---- layers.c ---- */

enum {
    FRL_ARMNN_INPUT = 9,
    FRL_ARMNN_OUTPUT = 11
};

/* `kind` is the layer's place in the schema's union. */
const char *frl_armnn_layer_name(size_t kind);
/* The same real values, in another type or scale. */
frl_tensor *frl_armnn_encoded(frl_tensor *x, const frl_tensor *like);
/* Lowers the call by its row, or else as a CUSTOM layer. */
void frl_armnn_dispatch(frl_armnn_call *call, size_t kind, const char *name);

/* ---- fields.c: the descriptor's fields. A bad one fails the graph. ---- */

/* For a layer that is sound but not implemented, or that is wrong. Both return NULL. */
frl_tensor *frl_armnn_refuse(frl_armnn_call *call, const char *format, ...) FRL_PRINTF(2, 3);
frl_tensor *frl_armnn_fail(frl_armnn_call *call, const char *format, ...) FRL_PRINTF(2, 3);

static inline int64_t frl_armnn_int(const frl_armnn_call *call, size_t field, int64_t fallback)
{
    return frl_flat_int(call->descriptor, field, 4, fallback);
}

static inline float frl_armnn_float(const frl_armnn_call *call, size_t field, float fallback)
{
    return frl_flat_float(call->descriptor, field, fallback);
}

static inline bool frl_armnn_flag(const frl_armnn_call *call, size_t field, bool fallback)
{
    return frl_flat_int(call->descriptor, field, 1, fallback);
}

/* An enum that is below `count`, and by default 0. A newer one is refused, and gives 0. */
size_t frl_armnn_choice(frl_armnn_call *call, size_t field, size_t count, const char *what);
/* Whether a DataLayout has its channels first. */
bool frl_armnn_channels_first(frl_armnn_call *call, size_t field, bool fallback);

typedef struct frl_armnn_list {
    size_t count;
    int64_t values[2 * FRL_MAX_RANK];
} frl_armnn_list;

frl_armnn_list frl_armnn_ints(frl_armnn_call *call, frl_flat_table table, size_t field);
void frl_armnn_set_list(frl_armnn_call *call, frl_layer *layer, frl_attr attr, size_t field);
/* From a pair for each axis. */
void frl_armnn_set_pads(frl_armnn_call *call, frl_layer *layer, size_t field);

/* ---- The lowerings ---- */

frl_armnn_lowering frl_armnn_activation, frl_armnn_binary, frl_armnn_cast, frl_armnn_comparison,
    frl_armnn_elementwise_binary, frl_armnn_elementwise_unary, frl_armnn_identity,
    frl_armnn_logical_binary, frl_armnn_unary;

frl_armnn_lowering frl_armnn_batch_matmul, frl_armnn_convolution_2d, frl_armnn_convolution_3d,
    frl_armnn_depthwise_convolution, frl_armnn_fully_connected, frl_armnn_pooling, frl_armnn_resize,
    frl_armnn_resize_bilinear, frl_armnn_transpose_convolution;

frl_armnn_lowering frl_armnn_arg_min_max, frl_armnn_batch_normalization, frl_armnn_detection,
    frl_armnn_instance_normalization, frl_armnn_l2_normalization, frl_armnn_mean,
    frl_armnn_normalization, frl_armnn_reduce, frl_armnn_softmax;

frl_armnn_lowering frl_armnn_batch_space, frl_armnn_channel_shuffle, frl_armnn_concat,
    frl_armnn_constant_layer, frl_armnn_depth_space, frl_armnn_fill, frl_armnn_gather,
    frl_armnn_gather_nd, frl_armnn_pad, frl_armnn_permute, frl_armnn_rank, frl_armnn_reshape,
    frl_armnn_reverse, frl_armnn_scatter, frl_armnn_shape, frl_armnn_slice, frl_armnn_splitter,
    frl_armnn_stack, frl_armnn_strided_slice, frl_armnn_tile, frl_armnn_transpose;

frl_armnn_lowering frl_armnn_lstm, frl_armnn_q_lstm, frl_armnn_quantized_lstm,
    frl_armnn_sequence_lstm;

#endif
