#include "formats/tosa/operators.h"

// clang-format off
#define BOOL (1U << TOSA_BOOL)
#define I4 (1U << TOSA_INT4)
#define I8 (1U << TOSA_INT8)
#define I16 (1U << TOSA_INT16)
#define I32 (1U << TOSA_INT32)
#define I48 (1U << TOSA_INT48)
#define F16 (1U << TOSA_FP16)
#define F32 (1U << TOSA_FP32)
#define BF16 (1U << TOSA_BF16)
#define INTS (I8 | I16 | I32)
#define FLOATS (F16 | F32 | BF16)

static const tosa_typing bools[] = {{BOOL}, {0}};
static const tosa_typing int32s[] = {{I32}, {0}};
static const tosa_typing integers[] = {{INTS}, {0}};
static const tosa_typing float32s[] = {{F32}, {0}};
static const tosa_typing floats[] = {{FLOATS}, {0}};
static const tosa_typing narrow[] = {{I8 | I16 | FLOATS}, {0}};
static const tosa_typing wide[] = {{I32 | FLOATS}, {0}};
static const tosa_typing numbers[] = {{INTS | FLOATS}, {0}};
static const tosa_typing moved[] = {{BOOL | INTS | FLOATS}, {0}};
static const tosa_typing anything[] = {{BOOL | I4 | INTS | I48 | FLOATS}, {0}};
static const tosa_typing compared[] = {{I32 | FLOATS, BOOL}, {0}};
static const tosa_typing ranked[] = {{I8 | I16 | FLOATS, I32}, {0}};
static const tosa_typing multiplied[] = {{INTS, I32}, {FLOATS}, {0}};
static const tosa_typing looked_up[] = {{I8}, {I16, I32}, {0}};
static const tosa_typing rescaled[] = {{INTS | I48, INTS}, {0}};
static const tosa_typing resized[] = {{I8, I8 | I32}, {I16, I16 | I48}, {FLOATS}, {0}};
static const tosa_typing averaged[] = {
    {I8 | I16, .accumulators = I32}, {F16, .accumulators = F16}, {FLOATS, .accumulators = F32}, {0}};
static const tosa_typing convolved[] = {
    {I8, I32, I4 | I8, I32}, {I16, I48, I8, I48}, {F16, .accumulators = F16},
    {FLOATS, .accumulators = F32}, {0}};
static const tosa_typing products[] = {{I8, I32}, {I16, I48}, {F16}, {FLOATS, F32}, {0}};
static const tosa_typing casts[] = {
    {BOOL, INTS}, {I8, BOOL | I16 | I32 | FLOATS}, {I16, BOOL | I8 | I32 | FLOATS},
    {I32, BOOL | I8 | I16 | FLOATS}, {F16 | BF16, INTS | F32}, {F32, INTS | F16 | BF16}, {0}};

#define INPUT(name, rank) {name, TOSA_AS_INPUT, rank}
#define ZERO_POINT(name, type) {name, type, TOSA_ZERO_POINT, true}
#define SHAPE(name) {name, TOSA_SHAPE, 1, true}
#define CONVOLUTION(rank) \
    {INPUT("the input", rank), {"the weight", TOSA_AS_WEIGHT, rank}, {"the bias", TOSA_AS_OUTPUT, 1}, \
     ZERO_POINT("input_zp", TOSA_AS_INPUT), ZERO_POINT("weight_zp", TOSA_AS_WEIGHT), {0}}
#define BETWEEN_ZERO_POINTS(rank) \
    {INPUT("the input", rank), ZERO_POINT("input_zp", TOSA_AS_INPUT), \
     ZERO_POINT("output_zp", TOSA_AS_INPUT), {0}}

static const tosa_operand one[] = {INPUT("the input", TOSA_ANY_RANK), {0}};
static const tosa_operand two[] = {INPUT("input1", TOSA_ANY_RANK), INPUT("input2", TOSA_ANY_RANK), {0}};
static const tosa_operand with_axes[] = {INPUT("the input", TOSA_SOME_AXES), {0}};
static const tosa_operand image[] = {INPUT("the input", 4), {0}};
static const tosa_operand conv2d[] = CONVOLUTION(4);
static const tosa_operand conv3d[] = CONVOLUTION(5);
static const tosa_operand avg_pool[] = BETWEEN_ZERO_POINTS(4);
static const tosa_operand negate[] = BETWEEN_ZERO_POINTS(TOSA_ANY_RANK);
static const tosa_operand fft[] = {INPUT("input_real", 3), INPUT("input_imag", 3), {0}};
static const tosa_operand rfft[] = {INPUT("input_real", 3), {0}};
static const tosa_operand matmul[] = {
    INPUT("A", 3), INPUT("B", 3), ZERO_POINT("A_zp", TOSA_AS_INPUT), ZERO_POINT("B_zp", TOSA_AS_INPUT), {0}};
static const tosa_operand mul[] = {
    INPUT("input1", TOSA_ANY_RANK), INPUT("input2", TOSA_ANY_RANK),
    {"the shift", TOSA_INT8, TOSA_ONE_VALUE, true}, {0}};
static const tosa_operand table[] = {
    INPUT("the input", TOSA_ANY_RANK), {"the table", TOSA_AS_INPUT, 1, true}, {0}};
static const tosa_operand choice[] = {
    {"input1", TOSA_BOOL, TOSA_ANY_RANK}, INPUT("input2", TOSA_ANY_RANK), INPUT("input3", TOSA_ANY_RANK), {0}};
static const tosa_operand padded[] = {
    INPUT("the input", TOSA_SOME_AXES), SHAPE("the padding"), INPUT("pad_const", TOSA_ONE_VALUE), {0}};
static const tosa_operand reshape[] = {INPUT("the input", TOSA_ANY_RANK), SHAPE("the shape"), {0}};
static const tosa_operand slice[] = {
    INPUT("the input", TOSA_SOME_AXES), SHAPE("the start"), SHAPE("the size"), {0}};
static const tosa_operand tile[] = {INPUT("the input", TOSA_SOME_AXES), SHAPE("multiples"), {0}};
static const tosa_operand gather[] = {INPUT("values", 3), {"indices", TOSA_INT32, 2}, {0}};
static const tosa_operand scatter[] = {
    INPUT("values_in", 3), {"indices", TOSA_INT32, 2}, INPUT("the input", 3), {0}};
static const tosa_operand resize[] = {
    INPUT("the input", 4), SHAPE("the scale"), SHAPE("the offset"), SHAPE("the border"), {0}};
static const tosa_operand rescale[] = {
    INPUT("the input", TOSA_ANY_RANK), {"the multiplier", TOSA_AS_RULED, 1, true},
    {"the shift", TOSA_INT8, 1, true}, {"input_zp", TOSA_AS_INPUT, TOSA_ONE_VALUE, true},
    {"output_zp", TOSA_AS_OUTPUT, TOSA_ONE_VALUE, true}, {0}};

#define FIELD(kind, member) {TOSA_FIELD_##kind, offsetof(tosa_attributes, member)}
#define NUMBER(member) FIELD(NUMBER, member)
#define FLAG(member) FIELD(FLAG, member)
#define LIST(member) FIELD(LIST, member)
#define NAN_MODE FIELD(NAN_MODE, ignores_nan)
#define CONV_FIELDS {LIST(pad), LIST(stride), LIST(dilation), FLAG(local_bound), NUMBER(accumulator)}
#define GRAPHS {FIELD(GRAPH, graphs[0]), FIELD(GRAPH, graphs[1])}

#define ROW(name, ...) [TOSA_##name] = {#name, __VA_ARGS__}
#define UNARY(name, typings, function) ROW(name, one, typings, frl_tosa_same_rule, function)
#define BINARY(name, typings, ...) ROW(name, two, typings, frl_tosa_broadcast_rule, __VA_ARGS__)
#define REDUCTION(name, typings, ...) ROW(name, with_axes, typings, frl_tosa_reduce_rule, __VA_ARGS__)

static const tosa_row rows[TOSA_OPCODE_END] = {
    ROW(ARGMAX, with_axes, ranked, frl_tosa_argmax_rule, 0, {NUMBER(axis), NAN_MODE}),
    ROW(AVG_POOL2D, avg_pool, averaged, frl_tosa_pool_rule, FRL_FN_MEAN,
        {LIST(kernel), LIST(stride), LIST(pad), NUMBER(accumulator)}),
    ROW(MAX_POOL2D, image, narrow, frl_tosa_pool_rule, FRL_FN_MAX,
        {LIST(kernel), LIST(stride), LIST(pad), NAN_MODE}),
    ROW(CONV2D, conv2d, convolved, frl_tosa_conv_rule, 0, CONV_FIELDS),
    ROW(CONV3D, conv3d, convolved, frl_tosa_conv_rule, 0, CONV_FIELDS),
    ROW(DEPTHWISE_CONV2D, conv2d, convolved, frl_tosa_conv_rule, 0, CONV_FIELDS),
    ROW(TRANSPOSE_CONV2D, conv2d, convolved, frl_tosa_conv_rule, 0,
        {LIST(pad), LIST(stride), FLAG(local_bound), NUMBER(accumulator)}),
    ROW(MATMUL, matmul, products, frl_tosa_matmul_rule),
    ROW(FFT2D, fft, float32s, frl_tosa_fft_rule, 0, {FLAG(inverse), FLAG(local_bound)}),
    ROW(RFFT2D, rfft, float32s, frl_tosa_fft_rule, 0, {FLAG(local_bound)}),
    ROW(RESIZE, resize, resized, frl_tosa_resize_rule, 0, {NUMBER(mode)}),

    UNARY(ABS, wide, FRL_FN_ABS),
    UNARY(BITWISE_NOT, integers, FRL_FN_NOT),
    UNARY(CEIL, floats, FRL_FN_CEIL),
    UNARY(CLZ, int32s, 0),
    UNARY(COS, floats, FRL_FN_COS),
    UNARY(ERF, floats, FRL_FN_ERF),
    UNARY(EXP, floats, FRL_FN_EXP),
    UNARY(FLOOR, floats, FRL_FN_FLOOR),
    UNARY(LOG, floats, FRL_FN_LOG),
    UNARY(LOGICAL_NOT, bools, FRL_FN_NOT),
    UNARY(RECIPROCAL, floats, FRL_FN_RECIPROCAL),
    UNARY(RSQRT, floats, FRL_FN_RSQRT),
    UNARY(SIGMOID, floats, FRL_FN_SIGMOID),
    UNARY(SIN, floats, FRL_FN_SIN),
    UNARY(TANH, floats, FRL_FN_TANH),
    UNARY(CAST, casts, 0),
    ROW(NEGATE, negate, numbers, frl_tosa_same_rule, FRL_FN_NEG),
    ROW(CLAMP, one, narrow, frl_tosa_clamp_rule, 0, {FIELD(BOUND, least), FIELD(BOUND, most), NAN_MODE}),
    ROW(TABLE, table, looked_up, frl_tosa_table_rule),
    ROW(RESCALE, rescale, rescaled, frl_tosa_rescale_rule, 0,
        {FLAG(scale32), NUMBER(rounding), FLAG(per_channel), FLAG(input_unsigned), FLAG(output_unsigned)}),

    BINARY(ADD, wide, FRL_FN_ADD),
    BINARY(SUB, wide, FRL_FN_SUB),
    BINARY(INTDIV, int32s, FRL_FN_DIV),
    BINARY(POW, floats, FRL_FN_POW),
    BINARY(MAXIMUM, wide, FRL_FN_MAX, {NAN_MODE}),
    BINARY(MINIMUM, wide, FRL_FN_MIN, {NAN_MODE}),
    BINARY(BITWISE_AND, integers, FRL_FN_AND),
    BINARY(BITWISE_OR, integers, FRL_FN_OR),
    BINARY(BITWISE_XOR, integers, FRL_FN_XOR),
    BINARY(LOGICAL_AND, bools, FRL_FN_AND),
    BINARY(LOGICAL_OR, bools, FRL_FN_OR),
    BINARY(LOGICAL_XOR, bools, FRL_FN_XOR),
    BINARY(ARITHMETIC_RIGHT_SHIFT, integers, FRL_FN_SHIFT_RIGHT, {FLAG(round)}),
    BINARY(LOGICAL_LEFT_SHIFT, integers, FRL_FN_SHIFT_LEFT),
    BINARY(LOGICAL_RIGHT_SHIFT, integers, 0),
    BINARY(EQUAL, compared, FRL_FN_EQUAL),
    BINARY(GREATER, compared, FRL_FN_GREATER),
    BINARY(GREATER_EQUAL, compared, FRL_FN_GREATER_EQUAL),
    ROW(MUL, mul, multiplied, frl_tosa_mul_rule, FRL_FN_MUL),
    ROW(SELECT, choice, moved, frl_tosa_broadcast_rule),

    REDUCTION(REDUCE_ALL, bools, FRL_FN_AND, {NUMBER(axis)}),
    REDUCTION(REDUCE_ANY, bools, FRL_FN_OR, {NUMBER(axis)}),
    REDUCTION(REDUCE_MAX, numbers, FRL_FN_MAX, {NUMBER(axis), NAN_MODE}),
    REDUCTION(REDUCE_MIN, numbers, FRL_FN_MIN, {NUMBER(axis), NAN_MODE}),
    REDUCTION(REDUCE_PRODUCT, floats, FRL_FN_MUL, {NUMBER(axis)}),
    REDUCTION(REDUCE_SUM, wide, FRL_FN_ADD, {NUMBER(axis)}),

    UNARY(IDENTITY, anything, 0),
    ROW(CONCAT, with_axes, moved, frl_tosa_concat_rule, 0, {NUMBER(axis)}),
    ROW(PAD, padded, moved, frl_tosa_pad_rule),
    ROW(RESHAPE, reshape, moved, frl_tosa_reshape_rule),
    ROW(REVERSE, with_axes, moved, frl_tosa_axis_rule, 0, {NUMBER(axis)}),
    ROW(SLICE, slice, moved, frl_tosa_slice_rule),
    ROW(TILE, tile, moved, frl_tosa_tile_rule),
    ROW(TRANSPOSE, with_axes, moved, frl_tosa_transpose_rule, 0, {LIST(permutation)}),
    ROW(GATHER, gather, moved, frl_tosa_gather_rule),
    ROW(SCATTER, scatter, moved, frl_tosa_scatter_rule),

    ROW(COND_IF, NULL, NULL, frl_tosa_if_rule, 0, GRAPHS),
    ROW(WHILE_LOOP, NULL, NULL, frl_tosa_while_rule, 0, GRAPHS),
    UNARY(VARIABLE_READ, anything, 0),
    UNARY(VARIABLE_WRITE, anything, 0),
    ROW(CUSTOM, NULL, NULL, frl_tosa_same_rule, 0,
        {FIELD(TEXT, name), FIELD(TEXT, domain), FIELD(BYTES, options)}),
    /* These three only declare a value, and a program in memory leaves them out. */
    ROW(VARIABLE, NULL),
    ROW(CONST, NULL),
    ROW(CONST_SHAPE, NULL),
};
// clang-format on

const tosa_row *frl_tosa_row(tosa_opcode code)
{
    return code && (size_t)code < TOSA_OPCODE_END ? &rows[code] : NULL;
}

tosa_opcode frl_tosa_opcode_for(frl_function function, tosa_type type, tosa_rule *rule)
{
    for (tosa_opcode code = 1; code < TOSA_OPCODE_END; code++) {
        const tosa_row *row = &rows[code];
        if (row->function == function && row->rule == rule && row->typings->inputs >> type & 1)
            return code;
    }
    return 0;
}
