/* One step of an LSTM with one matrix. Its roundings are not those of the recurrent layer's integer
 * form, and its inner values may be outputs, so it is built from parts. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/recurrent.h"
#include "numerics/fixed_lstm.h"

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
static const frl_tensor *fixed_point(frl_graph *graph, frl_type type, int bits)
{
    frl_tensor *like = frl_tensor_new(graph, type);
    frl_tensor_set_scale(like, ldexpf(1, -bits), type == FRL_UINT8 ? 128 : 0);
    return like;
}

static frl_tensor *multiply_joined(frl_basic_lstm *step, frl_tensor *x, frl_tensor *hidden,
                                   frl_tensor *bias)
{
    frl_tensor *joined = step->joined = frl_make_concat(-1, FRL_TENSORS(x, hidden));
    return frl_make_dense(joined, frl_make_weights_for(x, step->weights), bias);
}

static void split_gates(frl_tensor *sums, frl_tensor **gates)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, sums);
    frl_layer_set_output_count(layer, GATE_COUNT);
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = frl_layer_result(layer, i);
}

static frl_tensor *step_floats(frl_basic_lstm *step)
{
    frl_tensor *gates[GATE_COUNT];
    step->sums = multiply_joined(step, step->x, step->hidden, step->bias);
    split_gates(step->sums, gates);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = frl_make_unary(i == CANDIDATE ? FRL_FN_TANH : FRL_FN_SIGMOID, gates[i]);
    frl_tensor *admitted = product(gates[INPUT_GATE], gates[CANDIDATE]);
    frl_tensor *kept = product(gates[FORGET_GATE], step->cell);
    frl_tensor *cell = step->next_cell = plus(admitted, kept);
    return product(gates[OUTPUT_GATE], frl_make_unary(FRL_FN_TANH, cell));
}

static frl_tensor *rescale_once(frl_tensor *x, double factor, const frl_tensor *like)
{
    frl_layer *layer = frl_begin_on(FRL_OP_RESCALE, x);
    frl_set_factor(layer, factor);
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
static frl_tensor *times(frl_tensor *a, frl_tensor *b)
{
    frl_layer *layer = frl_layer_begin(graph_of(a), FRL_OP_BINARY, FRL_TENSORS(a, b));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_MUL);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_SINGLE);
    return layer ? frl_end_like(layer, b) : NULL;
}

/* From FRL_UNIT_BITS, with ties away from zero. A multiplier just short of 1 changes no int16, so
 * only the second of the two roundings acts. */
static frl_tensor *narrowed(frl_tensor *x, frl_type type, int bits)
{
    return frl_make_rescaled(x, ldexp(INT32_MAX, bits - FRL_UNIT_BITS - 31),
                             fixed_point(graph_of(x), type, bits));
}

static frl_tensor *look_up(frl_tensor *table, frl_tensor *x)
{
    table = frl_make_bitcast(table, fixed_point(graph_of(x), FRL_INT16, FRL_UNIT_BITS));
    return frl_layer_end(frl_layer_begin(graph_of(x), FRL_OP_TABLE, FRL_TENSORS(x, table)));
}

/* This takes the bytes to have 7 bits of fraction, whatever their scales say. */
static frl_tensor *step_integers(frl_basic_lstm *step)
{
    frl_graph *graph = step->x->graph;
    const frl_tensor *bytes = fixed_point(graph, FRL_UINT8, BYTE_BITS);
    const frl_tensor *gate_sum = fixed_point(graph, FRL_INT16, FRL_GATE_BITS);
    frl_tensor *x = frl_make_bitcast(step->x, bytes);
    frl_tensor *hidden = frl_make_bitcast(step->hidden, bytes);
    frl_tensor *sums = multiply_joined(step, x, hidden, frl_make_unscaled(step->bias));
    double factor = ldexp(step->sum_scale, FRL_GATE_BITS);
    step->sums = rescale_sums(sums, factor, gate_sum);

    frl_tensor *sigmoid = frl_make_fixed_curve(graph, FRL_FN_SIGMOID, FRL_GATE_BITS);
    frl_tensor *tangent = frl_make_fixed_curve(graph, FRL_FN_TANH, FRL_GATE_BITS);
    frl_tensor *gates[GATE_COUNT];
    split_gates(step->sums, gates);
    for (size_t i = 0; i < GATE_COUNT; i++)
        gates[i] = look_up(i == CANDIDATE ? tangent : sigmoid, gates[i]);
    frl_tensor *admitted =
        narrowed(times(gates[INPUT_GATE], gates[CANDIDATE]), FRL_INT16, CELL_BITS);
    frl_tensor *kept = times(gates[FORGET_GATE], step->cell);
    frl_tensor *cell = step->next_cell = plus(admitted, kept);
    frl_tensor *squashed = look_up(tangent, frl_make_rescaled(cell, 2, gate_sum));
    return narrowed(times(gates[OUTPUT_GATE], squashed), FRL_UINT8, BYTE_BITS);
}

void frl_lower_basic_lstm(frl_basic_lstm *step)
{
    if (!frl_graph_failed(graph_of(step->x)))
        step->next_hidden =
            frl_type_is_float(step->x->type) ? step_floats(step) : step_integers(step);
}

bool frl_is_basic_cell(const frl_tensor *cell)
{
    return cell->type == FRL_INT16 && cell->quantisation.count == 1 &&
           frl_tensor_scale(cell, 0) == ldexpf(1, -CELL_BITS) && !frl_tensor_zero_point(cell, 0);
}
