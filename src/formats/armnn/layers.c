/* The table of Arm NN's layers. Each is checked against its row and lowered, or left to a plug-in.
 */
#include "formats/armnn/reader.h"
#include "formats/lowerings.h"

enum {
    MANY = UINT8_MAX,
    STAND_IN = 54
};

enum {
    /* Arm NN copies the stored values, whatever the scales of its tensors say. */
    COPIES = 1,
    /* The declared shape may have other axes of size 1 than the result: Arm NN had no scalars. */
    RESHAPES = 2
};

typedef struct row {
    const char *name;
    frl_armnn_lowering *lower;
    uint8_t least_inputs, most_inputs;
    uint8_t outputs;
    uint8_t flags;
    int detail;
} row;

/* In the order of the schema's union. No backend of Arm NN's ever ran a Merge or a Switch. */
static const row rows[] = {
    {"an unknown layer"},
    {"Activation", frl_armnn_activation, 1, 1, 1},
    {"Addition", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_ADD},
    {"BatchToSpaceNd", frl_armnn_batch_space, 1, 1, 1, 0, FRL_OP_BATCH_TO_SPACE},
    {"BatchNormalization", frl_armnn_batch_normalization, 1, 1, 1},
    {"Constant", frl_armnn_constant_layer, 0, 0, 1, COPIES},
    {"Convolution2d", frl_armnn_convolution_2d, 1, 3, 1},
    {"DepthwiseConvolution2d", frl_armnn_depthwise_convolution, 1, 3, 1},
    {"FullyConnected", frl_armnn_fully_connected, 1, 3, 1, RESHAPES},
    [FRL_ARMNN_INPUT] = {"Input"},
    {"Multiplication", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_MUL},
    [FRL_ARMNN_OUTPUT] = {"Output"},
    {"Permute", frl_armnn_permute, 1, 1, 1, COPIES},
    {"Pooling2d", frl_armnn_pooling, 1, 1, 1, 0, 2},
    {"Reshape", frl_armnn_reshape, 1, 1, 1, COPIES},
    {"Softmax", frl_armnn_softmax, 1, 1, 1},
    {"SpaceToBatchNd", frl_armnn_batch_space, 1, 1, 1, 0, FRL_OP_SPACE_TO_BATCH},
    {"Division", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_DIV},
    {"Minimum", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_MIN},
    {"Equal", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_EQUAL},
    {"Maximum", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_MAX},
    {"Normalization", frl_armnn_normalization, 1, 1, 1},
    {"Pad", frl_armnn_pad, 1, 1, 1},
    {"Rsqrt", frl_armnn_unary, 1, 1, 1, 0, FRL_FN_RSQRT},
    {"Floor", frl_armnn_unary, 1, 1, 1, 0, FRL_FN_FLOOR},
    {"Greater", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_GREATER},
    {"ResizeBilinear", frl_armnn_resize_bilinear, 1, 1, 1},
    {"Subtraction", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_SUB},
    {"StridedSlice", frl_armnn_strided_slice, 1, 1, 1, COPIES | RESHAPES},
    {"Gather", frl_armnn_gather, 2, 2, 1, RESHAPES},
    {"Mean", frl_armnn_mean, 1, 1, 1, RESHAPES},
    {"Merger", frl_armnn_concat, 1, MANY, 1},
    {"L2Normalization", frl_armnn_l2_normalization, 1, 1, 1},
    {"Splitter", frl_armnn_splitter, 1, 1, MANY, RESHAPES},
    {"DetectionPostProcess", frl_armnn_detection, 2, 2, 4, RESHAPES},
    {"Lstm", frl_armnn_lstm, 3, 3, 4},
    {"QuantizedLstm", frl_armnn_quantized_lstm, 3, 3, 2, COPIES},
    {"Quantize", frl_armnn_identity, 1, 1, 1},
    {"Dequantize", frl_armnn_identity, 1, 1, 1},
    {"Merge"},
    {"Switch"},
    {"Concat", frl_armnn_concat, 1, MANY, 1},
    {"SpaceToDepth", frl_armnn_depth_space, 1, 1, 1, 0, FRL_OP_SPACE_TO_DEPTH},
    {"Prelu", frl_armnn_binary, 2, 2, 1, 0, FRL_FN_PRELU},
    {"TransposeConvolution2d", frl_armnn_transpose_convolution, 1, 3, 1},
    {"Resize", frl_armnn_resize, 1, 1, 1},
    {"Stack", frl_armnn_stack, 1, MANY, 1, RESHAPES},
    {"Abs", frl_armnn_unary, 1, 1, 1, 0, FRL_FN_ABS},
    {"ArgMinMax", frl_armnn_arg_min_max, 1, 1, 1, RESHAPES},
    {"Slice", frl_armnn_slice, 1, 1, 1, COPIES},
    {"DepthToSpace", frl_armnn_depth_space, 1, 1, 1, COPIES, FRL_OP_DEPTH_TO_SPACE},
    {"InstanceNormalization", frl_armnn_instance_normalization, 1, 1, 1},
    {"LogSoftmax", frl_armnn_softmax, 1, 1, 1, 0, true},
    {"Comparison", frl_armnn_comparison, 2, 2, 1},
    [STAND_IN] = {"StandIn"},
    {"ElementwiseUnary", frl_armnn_elementwise_unary, 1, 1, 1},
    {"Transpose", frl_armnn_transpose, 1, 1, 1, COPIES},
    {"QLstm", frl_armnn_q_lstm, 3, 3, 3},
    {"Fill", frl_armnn_fill, 1, 1, 1},
    {"Rank", frl_armnn_rank, 1, 1, 1, RESHAPES},
    {"LogicalBinary", frl_armnn_logical_binary, 2, 2, 1},
    {"Reduce", frl_armnn_reduce, 1, 1, 1, RESHAPES},
    {"Cast", frl_armnn_cast, 1, 1, 1, COPIES},
    {"Shape", frl_armnn_shape, 1, 1, 1},
    {"UnidirectionalSequenceLstm", frl_armnn_sequence_lstm, 3, 3, MANY, RESHAPES},
    {"ChannelShuffle", frl_armnn_channel_shuffle, 1, 1, 1},
    {"Convolution3d", frl_armnn_convolution_3d, 2, 3, 1},
    {"Pooling3d", frl_armnn_pooling, 1, 1, 1, 0, 3},
    {"GatherNd", frl_armnn_gather_nd, 2, 2, 1, RESHAPES},
    {"BatchMatMul", frl_armnn_batch_matmul, 2, 2, 1},
    {"ElementwiseBinary", frl_armnn_elementwise_binary, 2, 2, 1},
    {"ReverseV2", frl_armnn_reverse, 2, 2, 1},
    {"Tile", frl_armnn_tile, 1, 1, 1},
    {"ScatterNd", frl_armnn_scatter, 3, 3, 1},
};

static const row *row_of(size_t kind)
{
    return &rows[kind < FRL_COUNT_OF(rows) ? kind : 0];
}

const char *frl_armnn_layer_name(size_t kind)
{
    return row_of(kind)->name;
}

static bool counts_suit(frl_armnn_call *call, const row *rule)
{
    if (call->input_count < rule->least_inputs ||
        (rule->most_inputs != MANY && call->input_count > rule->most_inputs))
        frl_armnn_fail(call, "it cannot have %zu inputs", call->input_count);
    else if (!call->output_count || (rule->outputs != MANY && call->output_count != rule->outputs))
        frl_armnn_fail(call, "it cannot have %zu outputs", call->output_count);
    return !frl_graph_failed(call->graph);
}

frl_tensor *frl_armnn_encoded(frl_tensor *x, const frl_tensor *like)
{
    if (!x || (x->type == like->type && frl_same_quantisation(x, like)))
        return x;
    if (!frl_is_quantised(like))
        return frl_make_cast(frl_make_dequantise(x), like->type);
    if (frl_is_quantised(x))
        return frl_end_like(frl_begin_on(FRL_OP_RESCALE, x), like);
    return frl_make_quantise(frl_make_cast(x, FRL_FLOAT32), like, true);
}

static void conform_results(frl_armnn_call *call, const row *rule)
{
    for (size_t i = 0; i < call->output_count && !frl_graph_failed(call->graph); i++) {
        const frl_tensor *like = call->declared_out[i];
        frl_tensor *y = call->results[i];
        if (rule->flags & RESHAPES && frl_tensor_has_shape(like))
            y = frl_make_reshape(y, (size_t)like->rank, like->dims);
        if (!y)
            frl_armnn_fail(call, "nothing gives its output %zu a value", i);
        else if (rule->flags & COPIES && y->type == like->type)
            call->results[i] = frl_make_bitcast(y, like);
        else
            call->results[i] = frl_armnn_encoded(y, like);
    }
}

static void lower_as_custom(frl_armnn_call *call, const char *name, const frl_error *refusal)
{
    if (!call->output_count)
        return;
    frl_layer *layer = frl_begin_custom(call->graph, name, call->input_count, call->in, refusal);
    frl_layer_set_output_count(layer, call->output_count);
    for (size_t i = 0; i < call->output_count; i++) {
        const frl_tensor *like = call->declared_out[i];
        call->results[i] = frl_layer_result(layer, i);
        frl_tensor_encode_like(call->results[i], like);
        frl_tensor_set_shape(call->results[i], like->rank, like->dims);
    }
    (void)frl_layer_end(layer);
}

void frl_armnn_dispatch(frl_armnn_call *call, size_t kind, const char *name)
{
    const row *rule = row_of(kind);
    if (!rule->lower) {
        lower_as_custom(call, kind == STAND_IN && *name ? name : rule->name, NULL);
        return;
    }
    if (!counts_suit(call, rule))
        return;
    call->descriptor = frl_flat_child(call->table, FRL_ARMNN_DESCRIPTOR);
    call->detail = rule->detail;
    call->results[0] = rule->lower(call);
    conform_results(call, rule);

    frl_builder *builder = call->graph->builder;
    if (!builder->error || frl_error_code(builder->error) != FRL_ERROR_UNSUPPORTED)
        return;
    frl_error *error = frl_builder_take_error(builder);
    lower_as_custom(call, rule->name, error);
    frl_error_free(error);
}
