/* LSTM's basic kernel: one step with one matrix, in floats or from uint8. Its roundings are not
 * those of the recurrent layer's integer form, and its inner values are outputs, so it is built
 * from parts. */
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"
#include "numerics/fixed_lstm.h"

enum {
    X,
    HIDDEN,
    WEIGHTS,
    BIAS,
    CELL,
    INPUT_COUNT
};

enum {
    NEXT_HIDDEN,
    NEXT_CELL,
    JOINED,
    SUMS,
    OUTPUT_COUNT
};

/* In the order of the matrix's rows. */
enum {
    INPUT_GATE,
    CANDIDATE,
    FORGET_GATE,
    OUTPUT_GATE,
    GATE_COUNT
};

enum {
    BYTE_BITS = 7,
    CELL_BITS = 11
};

/* Stands for a type with that many bits of fraction. */
static const frl_tensor *fixed_point(frl_lite_call *call, frl_type type, int bits)
{
    frl_tensor *like = frl_tensor_new(call->graph, type);
    frl_tensor_set_scale(like, ldexpf(1, -bits), type == FRL_UINT8 ? 128 : 0);
    return like ? like : call->like;
}

static frl_tensor *multiply_joined(frl_lite_call *call, frl_tensor *x, frl_tensor *hidden,
                                   frl_tensor *bias)
{
    frl_tensor *joined = call->results[JOINED] = frl_make_concat(-1, FRL_TENSORS(x, hidden));
    return frl_make_dense(joined, frl_lite_weights_for(x, call->in[WEIGHTS]), bias);
}

static void split_gates(frl_tensor *sums, frl_tensor **gates)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, sums);
    frl_layer_set_output_count(layer, GATE_COUNT);
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = frl_layer_result(layer, i);
}

static frl_tensor *step_floats(frl_lite_call *call)
{
    frl_tensor *gates[GATE_COUNT];
    call->results[SUMS] = multiply_joined(call, call->in[X], call->in[HIDDEN], call->in[BIAS]);
    split_gates(call->results[SUMS], gates);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = frl_make_unary(i == CANDIDATE ? FRL_FN_TANH : FRL_FN_SIGMOID, gates[i]);
    frl_tensor *admitted = product(gates[INPUT_GATE], gates[CANDIDATE]);
    frl_tensor *kept = product(gates[FORGET_GATE], call->in[CELL]);
    frl_tensor *cell = call->results[NEXT_CELL] = plus(admitted, kept);
    return product(gates[OUTPUT_GATE], frl_make_unary(FRL_FN_TANH, cell));
}

static frl_tensor *rescale_once(frl_tensor *x, double factor, const frl_tensor *like)
{
    frl_layer *layer = frl_begin_on(FRL_OP_RESCALE, x);
    frl_lite_set_factor(layer, factor);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_SINGLE);
    return frl_end_like(layer, like);
}

/* By the factor's mantissa and then by its power of two, each with ties upward. */
static frl_tensor *rescale_sums(frl_tensor *sums, double factor, const frl_tensor *like)
{
    int exponent = FRL_MIN(31 - frl_multiplier_of(factor).shift, 0);
    return rescale_once(rescale_once(sums, ldexp(factor, -exponent), sums), ldexp(1, exponent),
                        like);
}

/* In the encoding of `b`, with ties upward. */
static frl_tensor *times(frl_lite_call *call, frl_tensor *a, frl_tensor *b)
{
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_BINARY, FRL_TENSORS(a, b));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_MUL);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_SINGLE);
    return layer ? frl_end_like(layer, b) : NULL;
}

/* From FRL_UNIT_BITS, with ties away from zero. A multiplier just short of 1 changes no int16, so
 * only the second of the two roundings acts. */
static frl_tensor *narrowed(frl_lite_call *call, frl_tensor *x, frl_type type, int bits)
{
    return frl_lite_scale(x, ldexp(INT32_MAX, bits - FRL_UNIT_BITS - 31),
                          fixed_point(call, type, bits));
}

static frl_tensor *look_up(frl_lite_call *call, frl_tensor *table, frl_tensor *x)
{
    table = frl_make_bitcast(table, fixed_point(call, FRL_INT16, FRL_UNIT_BITS));
    return frl_layer_end(frl_layer_begin(call->graph, FRL_OP_TABLE, FRL_TENSORS(x, table)));
}

/* As LiteRT does, this takes the bytes to have 7 bits of fraction, whatever their scales say. */
static frl_tensor *step_integers(frl_lite_call *call)
{
    const frl_tensor *bytes = fixed_point(call, FRL_UINT8, BYTE_BITS);
    const frl_tensor *gate_sum = fixed_point(call, FRL_INT16, FRL_GATE_BITS);
    frl_tensor *x = frl_make_bitcast(call->in[X], bytes);
    frl_tensor *hidden = frl_make_bitcast(call->in[HIDDEN], bytes);
    frl_tensor *sums = multiply_joined(call, x, hidden, frl_make_unscaled(call->in[BIAS]));
    double factor = ldexp(frl_tensor_scale(call->in[BIAS], 0), FRL_GATE_BITS);
    call->results[SUMS] = rescale_sums(sums, factor, gate_sum);

    frl_tensor *sigmoid = frl_make_fixed_curve(call->graph, FRL_FN_SIGMOID, FRL_GATE_BITS);
    frl_tensor *tangent = frl_make_fixed_curve(call->graph, FRL_FN_TANH, FRL_GATE_BITS);
    frl_tensor *gates[GATE_COUNT];
    split_gates(call->results[SUMS], gates);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = look_up(call, i == CANDIDATE ? tangent : sigmoid, gates[i]);
    frl_tensor *admitted =
        narrowed(call, times(call, gates[INPUT_GATE], gates[CANDIDATE]), FRL_INT16, CELL_BITS);
    frl_tensor *kept = times(call, gates[FORGET_GATE], call->in[CELL]);
    frl_tensor *cell = call->results[NEXT_CELL] = plus(admitted, kept);
    frl_tensor *squashed = look_up(call, tangent, frl_lite_scale(cell, 2, gate_sum));
    return narrowed(call, times(call, gates[OUTPUT_GATE], squashed), FRL_UINT8, BYTE_BITS);
}

static bool operands_suit(frl_lite_call *call)
{
    const frl_lite_options *options = call->options;
    for (size_t i = 0; i < INPUT_COUNT; i++)
        if (!call->in[i] || call->input_count != INPUT_COUNT || call->output_count != OUTPUT_COUNT)
            return frl_lite_fail(call, "the basic kernel needs %d inputs and %d outputs",
                                 INPUT_COUNT, OUTPUT_COUNT);
    if (options->activation != FRL_LITE_TANH || options->cell_clip > 0)
        return frl_lite_refuse(call, "the basic kernel is implemented only with TANH and no clip");
    if (frl_type_is_float(call->in[X]->type))
        return true;
    if (call->in[X]->type == FRL_UINT8 && call->in[BIAS]->quantisation.count == 1 &&
        call->in[CELL]->type == FRL_INT16 &&
        frl_same_quantisation(call->in[CELL], fixed_point(call, FRL_INT16, CELL_BITS)))
        return true;
    return frl_lite_refuse(call, "the basic kernel is implemented only for floats, and for uint8 "
                                 "with a scaled bias and an int16 cell of scale 2^-11");
}

frl_tensor *frl_lite_basic_lstm(frl_lite_call *call)
{
    if (!operands_suit(call))
        return NULL;
    frl_tensor *hidden =
        frl_type_is_float(call->in[X]->type) ? step_floats(call) : step_integers(call);
    if (frl_lite_input(call, HIDDEN)->is_variable)
        frl_lite_update(call, HIDDEN, hidden);
    if (frl_lite_input(call, CELL)->is_variable)
        frl_lite_update(call, CELL, call->results[NEXT_CELL]);
    return hidden;
}
