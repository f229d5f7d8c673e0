/* The delegate sees an operator's options only as a C struct, so it cannot tell, as the file reader
 * can, that there is a field which it does not know. It goes by the operator's version instead. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "decode.h"

/* The newest version of each operator that Ferrule understands, if that is not 1. Each name stands
 * between spaces. */
static const char *const operators_by_version[] = {
    [2] = (" COS DEPTH_TO_SPACE DIV EXP FAKE_QUANT FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL"
           " LOG LOG_SOFTMAX RANGE REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT"
           " SQUARED_DIFFERENCE SQUEEZE SUM WHERE"
           " Landmarks2TransformMatrix TransformLandmarks TransformTensorBilinear "),
    [3] = (" ARG_MAX ARG_MIN AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN"
           " FLOOR_DIV GELU GREATER GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD"
           " REDUCE_MAX REDUCE_MIN RELU RELU6 RNN RSQRT SPARSE_TO_DENSE SPLIT_V TANH TILE TOPK_V2"
           " UNIDIRECTIONAL_SEQUENCE_RNN "),
    [4] = (" BATCH_TO_SPACE_ND LSTM MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR"
           " RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT SOFTMAX SPACE_TO_BATCH_ND SVDF"
           " UNIDIRECTIONAL_SEQUENCE_LSTM "),
    [5] = " ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV ",
    [6] = " ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK ",
    [7] = " CONCATENATION DEPTHWISE_CONV_2D ",
    [8] = " CONV_2D GATHER MUL SLICE STRIDED_SLICE ",
    [9] = " TRANSPOSE ",
    [10] = " CAST DEQUANTIZE ",
    [14] = " FULLY_CONNECTED ",
};

static int newest_version(const char *name)
{
    char wanted[64];
    (void)snprintf(wanted, sizeof wanted, " %s ", name);
    for (int version = 0; version < (int)FRL_COUNT_OF(operators_by_version); version++)
        if (operators_by_version[version] && strstr(operators_by_version[version], wanted))
            return version;
    return 1;
}

/* Files have a spec under older versions too, and LiteRT obeys it. A host from before that field
 * has a shorter struct, which it takes from malloc. */
static bool has_quantisation_spec(const host_node *node)
{
    const host_dense_options *options = node->options;
    return options && malloc_usable_size((void *)options) >= sizeof *options &&
           options->quantisation_spec && options->quantisation_spec_size > 0;
}

const char *frl_host_why_too_new(const char *name, const host_node *node, const host_kernel *kernel)
{
    if (kernel->version > newest_version(name))
        return "its version is newer than this delegate";
    if (!strcmp(name, "FULLY_CONNECTED") && has_quantisation_spec(node))
        return "it has options that are newer than this delegate";
    return NULL;
}
