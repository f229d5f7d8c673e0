/* The host has parsed each operator's options into a C struct of its own. The table here lists each
 * struct's fields in order, as far as they are needed, and C's alignment gives their places. */
#include <stdio.h>
#include <string.h>

#include "decode.h"
#include "formats/tflite/operators.h"

enum {
    MOST_FIELDS = 8,
    LIST_ROOM = 8,
};

typedef enum field_kind {
    END,
    SPARE,      /* an int that the tensors also tell */
    SPARE_BOOL, /* it only tunes the host's own kernels */
    BOOL,
    INT,
    CHOICE, /* an enumeration that starts with "unknown", which the file's does not */
    FLOAT,
    LIST,       /* LIST_ROOM ints, and then how many of them count */
    BOUNDARIES, /* a count, and a pointer to floats */
} field_kind;

typedef struct option_field {
    uint8_t kind;
    uint16_t offset;
} option_field;

typedef struct option_struct {
    const char *operators; /* each between spaces */
    option_field fields[MOST_FIELDS];
} option_struct;

/* clang-format off */
#define AS(kind, member) {kind, offsetof(frl_lite_options, member)}
/* clang-format on */
#define ACTIVATION AS(INT, activation)
#define PADDING_AND_STRIDES AS(CHOICE, padding), AS(INT, strides[2]), AS(INT, strides[1])
#define DILATIONS AS(INT, dilations[2]), AS(INT, dilations[1])
#define LSTM_GATES ACTIVATION, AS(FLOAT, cell_clip), AS(FLOAT, projection_clip)

static const option_struct structs[] = {
    {" ADD SUB MUL DIV L2_NORMALIZATION RNN ", {ACTIVATION}},
    {" CONV_2D ", {PADDING_AND_STRIDES, ACTIVATION, DILATIONS}},
    {" DEPTHWISE_CONV_2D ", {PADDING_AND_STRIDES, {SPARE}, ACTIVATION, DILATIONS}},
    {" TRANSPOSE_CONV ", {PADDING_AND_STRIDES, ACTIVATION}},
    {" CONV_3D CONV_3D_TRANSPOSE ",
     {PADDING_AND_STRIDES, AS(INT, strides[0]), DILATIONS, AS(INT, dilations[0]), ACTIVATION}},
    {" AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D ",
     {PADDING_AND_STRIDES, AS(INT, window[2]), AS(INT, window[1]), ACTIVATION}},
    {" FULLY_CONNECTED ", {ACTIVATION, AS(INT, mode), AS(BOOL, keep_dims)}},
    {" BATCH_MATMUL ", {AS(BOOL, transpose[0]), AS(BOOL, transpose[1])}},

    {" SVDF ", {AS(INT, size), ACTIVATION}},
    {" UNIDIRECTIONAL_SEQUENCE_RNN ", {AS(BOOL, time_major), ACTIVATION}},
    {" BIDIRECTIONAL_SEQUENCE_RNN ", {AS(BOOL, time_major), ACTIVATION, AS(BOOL, merge_outputs)}},
    {" LSTM ", {LSTM_GATES, AS(INT, mode)}},
    {" UNIDIRECTIONAL_SEQUENCE_LSTM ",
     {LSTM_GATES, AS(BOOL, time_major), {SPARE_BOOL}, AS(BOOL, diagonal)}},
    {" BIDIRECTIONAL_SEQUENCE_LSTM ", {LSTM_GATES, AS(BOOL, merge_outputs), AS(BOOL, time_major)}},

    {" SOFTMAX ", {AS(FLOAT, beta)}},
    {" LEAKY_RELU ", {AS(FLOAT, alpha)}},
    {" GELU ", {AS(BOOL, approximate)}},
    {" LOCAL_RESPONSE_NORMALIZATION ",
     {AS(INT, size), AS(FLOAT, bias), AS(FLOAT, alpha), AS(FLOAT, beta)}},
    {" FAKE_QUANT ", {AS(FLOAT, min), AS(FLOAT, max), AS(INT, size), AS(BOOL, narrow_range)}},
    {" BUCKETIZE ", {{BOUNDARIES}}},
    {" MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL ", {AS(BOOL, keep_dims)}},
    {" CUMSUM ", {AS(BOOL, exclusive), AS(BOOL, reverse)}},
    {" EMBEDDING_LOOKUP_SPARSE REDUCE_WINDOW ", {AS(INT, mode)}},

    {" RESHAPE SQUEEZE ", {{LIST}}},
    {" CONCATENATION ", {AS(INT, axis), ACTIVATION}},
    {" PACK UNPACK ", {{SPARE}, AS(INT, axis)}},
    {" ONE_HOT ", {AS(INT, axis)}},
    {" GATHER REVERSE_SEQUENCE ", {AS(INT, axis), AS(INT, batch_axis)}},
    {" SPACE_TO_DEPTH DEPTH_TO_SPACE ", {AS(INT, size)}},
    {" MIRROR_PAD ", {AS(CHOICE, mode)}},
    {" RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ", {AS(BOOL, align_corners), AS(BOOL, half_pixel)}},
    {" STRIDED_SLICE ",
     {AS(INT, begin_mask), AS(INT, end_mask), AS(INT, ellipsis_mask), AS(INT, new_axis_mask),
      AS(INT, shrink_mask), AS(BOOL, end_is_offset)}},
};

static const option_field *fields_of(const frl_lite_row *row)
{
    char wanted[64];
    (void)snprintf(wanted, sizeof wanted, " %s ", row ? row->name : "?");
    for (size_t i = 0; i < FRL_COUNT_OF(structs); i++)
        if (strstr(structs[i].operators, wanted))
            return structs[i].fields;
    return NULL;
}

/* Gives the address of the next field, which is as large as it is aligned, and steps past it. */
static const void *next_field(const char **at, size_t size)
{
    const char *field = *at + -(uintptr_t)*at % size;
    *at = field + size;
    return field;
}

static int next_int(const char **at)
{
    return *(const int *)next_field(at, sizeof(int));
}

static void decode_list(frl_lite_decoder *decoder, const char *at, frl_lite_options *options)
{
    size_t count = (size_t)frl_clamp(((const int *)at)[LIST_ROOM], 0, LIST_ROOM);
    if (count)
        options->dims = frl_lite_decode_ints(
            decoder, (frl_flat_vector){NULL, (const uint8_t *)at, count, sizeof(int)});
}

static void decode_field(frl_lite_decoder *decoder, const char **at, option_field field,
                         frl_lite_options *options)
{
    void *member = (char *)options + field.offset;
    switch (field.kind) {
    case SPARE:
    case SPARE_BOOL:
        (void)next_field(at, field.kind == SPARE ? sizeof(int) : sizeof(bool));
        break;
    case BOOL:
        *(int64_t *)member = *(const bool *)next_field(at, sizeof(bool));
        break;
    case INT:
    case CHOICE:
        *(int64_t *)member = (int64_t)next_int(at) - (field.kind == CHOICE);
        break;
    case FLOAT:
        *(float *)member = *(const float *)next_field(at, sizeof(float));
        break;
    case LIST:
        decode_list(decoder, *at, options);
        break;
    case BOUNDARIES:
        options->boundary_count = (size_t)next_int(at);
        options->boundaries = *(const uint8_t *const *)next_field(at, sizeof(void *));
        break;
    }
}

void frl_host_decode_node(frl_lite_decoder *decoder, const host_node *node,
                          const host_kernel *kernel, frl_lite_operator *record)
{
    *record = (frl_lite_operator){
        .code = kernel->code,
        .custom_name = kernel->custom_name ? kernel->custom_name : "",
        .version = kernel->version,
        .inputs = frl_host_decode_ints(decoder, node->inputs),
        .outputs = frl_host_decode_ints(decoder, node->outputs),
        .intermediates = frl_host_decode_ints(decoder, node->intermediates),
        .options = FRL_LITE_DEFAULT_OPTIONS,
        .custom_data = node->custom_data,
        .custom_size = node->custom_data ? (size_t)node->custom_size : 0,
    };
    const char *at = node->options;
    const option_field *fields = at ? fields_of(frl_lite_row_of(record)) : NULL;
    for (size_t i = 0; fields && i < MOST_FIELDS; i++)
        decode_field(decoder, &at, fields[i], &record->options);
}
