/* Decodes an operator's table of options, of whichever kind, into the one record. */
#include "formats/tflite/decode.h"

enum {
    OPERATOR_OPTIONS_KIND = 3,
    OPERATOR_OPTIONS_2_KIND = 11,
    SECOND_UNION = 128, /* added to the kinds of the schema's second union */
    BIDIRECTIONAL_LSTM_OPTIONS = 69,
    MOST_FIELDS = 8,
};

typedef enum field_kind {
    UNKNOWN, /* not in the schema that this was written from */
    SPARE,   /* the tensors say the same, or it only tunes LiteRT's own kernels */
    BYTE,
    INT,
    LONG,
    FLOAT,
    TEXT,
    INTS,
    LONGS,
    BOUNDARIES,
} field_kind;

typedef struct option_field {
    uint8_t kind;
    uint16_t offset;
} option_field;

typedef struct option_table {
    uint8_t kind;
    option_field fields[MOST_FIELDS];
} option_table;

/* clang-format off */
#define AS(kind, member) {kind, offsetof(frl_lite_options, member)}
/* clang-format on */
#define ACTIVATION AS(BYTE, activation)
#define PADDING_AND_STRIDES AS(BYTE, padding), AS(INT, strides[2]), AS(INT, strides[1])
#define DILATIONS AS(INT, dilations[2]), AS(INT, dilations[1])
#define THREE_LISTS AS(LONGS, lists[0]), AS(LONGS, lists[1]), AS(LONGS, lists[2])
#define LSTM_GATES ACTIVATION, AS(FLOAT, cell_clip), AS(FLOAT, projection_clip)

/* A kind that is not here has no fields. */
static const option_table tables[] = {
    /* Conv2D */ {1, {PADDING_AND_STRIDES, ACTIVATION, DILATIONS, {SPARE}}},
    /* DepthwiseConv2D */ {2, {PADDING_AND_STRIDES, {SPARE}, ACTIVATION, DILATIONS}},
    /* LSHProjection */ {4, {AS(BYTE, mode)}},
    /* Pool2D */ {5, {PADDING_AND_STRIDES, AS(INT, window[2]), AS(INT, window[1]), ACTIVATION}},
    /* SVDF */ {6, {AS(INT, size), ACTIVATION, {SPARE}}},
    /* RNN */ {7, {ACTIVATION, {SPARE}}},
    /* FullyConnected */ {8, {ACTIVATION, AS(BYTE, mode), AS(BYTE, keep_dims), {SPARE}, {SPARE}}},
    /* Softmax */ {9, {AS(FLOAT, beta)}},
    /* Concatenation */ {10, {AS(INT, axis), ACTIVATION}},
    /* Add */ {11, {ACTIVATION, {SPARE}}},
    /* L2Norm */ {12, {ACTIVATION}},
    /* LocalResponseNormalization */
    {13, {AS(INT, size), AS(FLOAT, bias), AS(FLOAT, alpha), AS(FLOAT, beta)}},
    /* LSTM */ {14, {LSTM_GATES, AS(BYTE, mode), {SPARE}}},
    /* ResizeBilinear */ {15, {{SPARE}, {SPARE}, AS(BYTE, align_corners), AS(BYTE, half_pixel)}},
    /* Reshape */ {17, {AS(INTS, dims)}},
    /* SpaceToDepth */ {19, {AS(INT, size)}},
    /* EmbeddingLookupSparse */ {20, {AS(BYTE, mode)}},
    /* Mul */ {21, {ACTIVATION}},
    /* Gather */ {23, {AS(INT, axis), AS(INT, batch_axis)}},
    /* Reducer */ {27, {AS(BYTE, keep_dims)}},
    /* Sub */ {28, {ACTIVATION, {SPARE}}},
    /* Div */ {29, {ACTIVATION}},
    /* Squeeze */ {30, {AS(INTS, dims)}},
    /* SequenceRNN */ {31, {AS(BYTE, time_major), ACTIVATION, {SPARE}}},
    /* StridedSlice */
    {32,
     {AS(INT, begin_mask), AS(INT, end_mask), AS(INT, ellipsis_mask), AS(INT, new_axis_mask),
      AS(INT, shrink_mask), AS(BYTE, end_is_offset)}},
    /* Split */ {35, {{SPARE}}},
    /* Cast */ {37, {{SPARE}, {SPARE}}},
    /* ArgMax */ {40, {{SPARE}}},
    /* TransposeConv */ {49, {PADDING_AND_STRIDES, ACTIVATION, {SPARE}}},
    /* SparseToDense */ {50, {{SPARE}}},
    /* Shape */ {55, {{SPARE}}},
    /* ArgMin */ {57, {{SPARE}}},
    /* FakeQuant */ {58, {AS(FLOAT, min), AS(FLOAT, max), AS(INT, size), AS(BYTE, narrow_range)}},
    /* Pack */ {59, {{SPARE}, AS(INT, axis)}},
    /* OneHot */ {61, {AS(INT, axis)}},
    /* Unpack */ {64, {{SPARE}, AS(INT, axis)}},
    {BIDIRECTIONAL_LSTM_OPTIONS,
     {LSTM_GATES, AS(BYTE, merge_outputs), AS(BYTE, time_major), {SPARE}}},
    /* BidirectionalSequenceRNN */
    {70, {AS(BYTE, time_major), ACTIVATION, AS(BYTE, merge_outputs), {SPARE}}},
    /* UnidirectionalSequenceLSTM */
    {71, {LSTM_GATES, AS(BYTE, time_major), {SPARE}, AS(BYTE, diagonal)}},
    /* ResizeNearestNeighbor */ {74, {AS(BYTE, align_corners), AS(BYTE, half_pixel)}},
    /* LeakyRelu */ {75, {AS(FLOAT, alpha)}},
    /* MirrorPad */ {77, {AS(BYTE, mode)}},
    /* SplitV */ {79, {{SPARE}}},
    /* Unique */ {80, {{SPARE}}},
    /* ReverseSequence */ {87, {AS(INT, axis), AS(INT, batch_axis)}},
    /* If */ {92, {AS(INT, subgraphs[0]), AS(INT, subgraphs[1])}},
    /* While */ {93, {AS(INT, subgraphs[0]), AS(INT, subgraphs[1])}},
    /* DepthToSpace */ {94, {AS(INT, size)}},
    /* BatchMatMul */ {101, {AS(BYTE, transpose[0]), AS(BYTE, transpose[1]), {SPARE}}},
    /* Cumsum */ {102, {AS(BYTE, exclusive), AS(BYTE, reverse)}},
    /* CallOnce */ {103, {AS(INT, subgraphs[0])}},
    /* Conv3D */
    {106,
     {AS(BYTE, padding), AS(INT, strides[0]), AS(INT, strides[2]), AS(INT, strides[1]), ACTIVATION,
      AS(INT, dilations[0]), DILATIONS}},
    /* VarHandle */ {111, {AS(TEXT, container), AS(TEXT, name)}},
    /* Random */ {114, {AS(LONG, seeds[0]), AS(LONG, seeds[1])}},
    /* Bucketize */ {115, {AS(BOUNDARIES, boundaries)}},
    /* Gelu */ {116, {AS(BYTE, approximate)}},
    /* StablehloScatter */
    {SECOND_UNION + 7, {{SPARE}, THREE_LISTS, AS(LONG, axis), {SPARE}, AS(INT, subgraphs[0])}},
    /* StablehloPad */ {SECOND_UNION + 10, {THREE_LISTS}},
    /* StablehloReduceWindow */
    {SECOND_UNION + 13,
     {THREE_LISTS, AS(LONGS, lists[3]), AS(LONGS, lists[4]), AS(INT, subgraphs[0])}},
    /* StablehloGather */
    {SECOND_UNION + 16, {THREE_LISTS, AS(LONG, axis), AS(LONGS, lists[3]), {SPARE}}},
    /* StablehloRngBitGenerator */ {SECOND_UNION + 19, {AS(BYTE, mode)}},
    /* ReduceWindow */ {SECOND_UNION + 20, {AS(INT, mode)}},
    /* StableHLOComposite */
    {SECOND_UNION + 21, {AS(TEXT, name), AS(INT, subgraphs[0]), {SPARE}, {SPARE}, {SPARE}}},
    /* StablehloCase */ {SECOND_UNION + 23, {AS(INTS, branches)}},
};

static void decode_field(frl_lite_decoder *decoder, frl_flat_table table, size_t index,
                         option_field field, frl_lite_options *options)
{
    void *member = (char *)options + field.offset;
    const size_t width = field.kind == BYTE ? 1 : field.kind == LONG || field.kind == LONGS ? 8 : 4;
    if (field.kind == BYTE || field.kind == INT || field.kind == LONG) {
        /* The record's default is the schema's, but for a subgraph's -1. */
        int64_t *value = member;
        *value = frl_flat_int(table, index, width, FRL_MAX(*value, 0));
    } else if (field.kind == FLOAT) {
        *(float *)member = frl_flat_float(table, index, 0);
    } else if (field.kind == TEXT) {
        *(const char **)member = frl_flat_string(table, index);
    } else if (field.kind == INTS || field.kind == LONGS) {
        *(frl_lite_ints *)member =
            frl_lite_decode_ints(decoder, frl_flat_list(table, index, width));
    } else if (field.kind == BOUNDARIES) {
        frl_flat_vector list = frl_flat_list(table, index, 4);
        options->boundaries = list.bytes;
        options->boundary_count = list.count;
    }
}

static const option_field *fields_of(uint64_t kind)
{
    static const option_field none[MOST_FIELDS] = {{UNKNOWN}};
    for (size_t i = 0; i < FRL_COUNT_OF(tables); i++)
        if (tables[i].kind == kind)
            return tables[i].fields;
    return none;
}

void frl_lite_decode_options(frl_lite_decoder *decoder, frl_flat_table table,
                             frl_lite_operator *record)
{
    record->options = FRL_LITE_DEFAULT_OPTIONS;
    bool second = frl_flat_unsigned(table, OPERATOR_OPTIONS_2_KIND, 1) != 0;
    size_t kind_field = second ? OPERATOR_OPTIONS_2_KIND : OPERATOR_OPTIONS_KIND;
    uint64_t kind = frl_flat_unsigned(table, kind_field, 1);
    if (!kind)
        return;
    frl_flat_table options = frl_flat_child(table, kind_field + 1);
    const option_field *fields = fields_of(kind + (second ? SECOND_UNION : 0));
    record->options.time_major = kind == BIDIRECTIONAL_LSTM_OPTIONS;
    for (size_t i = 0; i < MOST_FIELDS; i++) {
        decode_field(decoder, options, i, fields[i], &record->options);
        record->has_unknown_options |= fields[i].kind == UNKNOWN && frl_flat_has(options, i);
    }
    record->has_unknown_options |= options.field_count > MOST_FIELDS;
}
