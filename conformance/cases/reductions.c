/* Layers that work along whole axes. */
#include <math.h>

#include "cases.h"

/* Sets AXES to some of the operand's, and returns how many elements they span. */
static int64_t pick_axes(maker *m, frl_layer *layer, const operand *x)
{
    int64_t mask = pick(m, 1, (1 << x->rank) - 1);
    int64_t axes[FRL_MAX_RANK];
    size_t count = 0;
    int64_t span = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        if (mask >> (x->rank - 1 - axis) & 1) {
            axes[count++] = axis;
            span *= x->dims[axis];
        }
    }
    frl_layer_set_ints(layer, FRL_ATTR_AXES, count, axes);
    return span;
}

/* Keeps long sums and products of floats finite, and clear of cancellation. */
static void tame_for(frl_function function, operand *x)
{
    if (frl_type_is_float(x->type) && function == FRL_FN_MUL)
        set_range(x, 0.95, 1.05);
    else if (frl_type_is_float(x->type) && function == FRL_FN_ADD)
        set_range(x, -1, 2);
}

void make_reduce(maker *m)
{
    static const frl_function functions[] = {FRL_FN_MEAN, FRL_FN_ADD, FRL_FN_MAX,
                                             FRL_FN_MEAN, FRL_FN_MIN, FRL_FN_MUL};
    static const frl_function logical[] = {FRL_FN_AND, FRL_FN_OR};
    frl_function function = m->type == FRL_BOOL ? TURN_FROM(m, logical) : TURN_FROM(m, functions);
    operand x = pick_operand(m, 1, 4);
    bool sums = function == FRL_FN_MEAN || function == FRL_FN_ADD;
    x.scale = function == FRL_FN_MUL ? 0 : x.scale;
    x.special = (function == FRL_FN_MIN || function == FRL_FN_MAX) && one_in(m, 3);
    tame_for(function, &x);
    frl_layer *layer = begin_on(m, FRL_OP_REDUCE, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    double span = (double)pick_axes(m, layer, &x);
    pick_switch(m, layer, FRL_ATTR_KEEP_DIMS);
    if (sums && x.scale != 0) {
        operand y = x;
        if (one_in(m, 2))
            quantise(m, &y, x.scale * pick_gain(m, function == FRL_FN_ADD ? sqrt(span) : 1));
        set_result(layer, &y);
        pick_rounding(m, layer, &y);
    }
    finish(m, layer);
}

void make_arg_reduce(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    frl_layer *layer = begin_on(m, FRL_OP_ARG_REDUCE, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, pick_turn(m, 2) ? FRL_FN_ARG_MIN : FRL_FN_ARG_MAX);
    pick_axis(m, layer, &x);
    pick_switch(m, layer, FRL_ATTR_KEEP_DIMS);
    pick_switch(m, layer, FRL_ATTR_REVERSE);
    set_result(layer, &(operand){one_in(m, 2) ? FRL_INT32 : FRL_INT64});
    finish(m, layer);
}

void make_cumulate(maker *m)
{
    frl_function function = pick_turn(m, 2) ? FRL_FN_MUL : FRL_FN_ADD;
    operand x = pick_operand(m, 1, 4);
    tame_for(function, &x);
    frl_layer *layer = begin_on(m, FRL_OP_CUMULATE, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    pick_axis(m, layer, &x);
    pick_switch(m, layer, FRL_ATTR_EXCLUSIVE);
    pick_switch(m, layer, FRL_ATTR_REVERSE);
    finish(m, layer);
}

void make_softmax(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    /* Only taking the greatest away first keeps these finite. */
    if (frl_type_is_float(x.type) && m->mood == MOOD_EXTREMES)
        set_range(&x, 200, 216);
    frl_layer *layer = begin_on(m, FRL_OP_SOFTMAX, &x);
    if (one_in(m, 3))
        pick_axis(m, layer, &x);
    if (one_in(m, 3))
        frl_layer_set_float(layer, FRL_ATTR_BETA, one_in(m, 2) ? 2 : 0.5);
    if (x.scale == 0) {
        pick_switch(m, layer, FRL_ATTR_LOGARITHM);
    } else {
        /* Any other encoding, or rounding, makes it a float layer. */
        bool wide = x.type == FRL_INT16;
        operand y = {x.type, .scale = wide ? 1.0F / 32768 : 1.0F / 256,
                     .zero_point = wide ? 0 : (int32_t)type_least(x.type)};
        set_result(layer, &y);
    }
    finish(m, layer);
}

void make_normalise(maker *m)
{
    static const frl_function functions[] = {FRL_FN_STANDARDISE, FRL_FN_RMS, FRL_FN_L2};
    frl_function function = TURN_FROM(m, functions);
    operand x = pick_operand(m, 1, 4);
    operand weights = {x.type, 1, {x.dims[x.rank - 1]}};
    frl_tensor *operands[3] = {add_input(m, &x)};
    for (size_t i = 1; i < COUNT_OF(operands); i++)
        operands[i] = one_in(m, 2) ? add_constant(m, &weights) : NULL;
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_NORMALISE, 3, operands);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (one_in(m, 3))
        pick_axes(m, layer, &x);
    else
        pick_axis(m, layer, &x);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, one_in(m, 2) ? 0.25 : 0.001);
    finish(m, layer);
}

void make_top_k(maker *m)
{
    operand x = pick_operand(m, 1, 3);
    frl_layer *layer = begin_on(m, FRL_OP_TOP_K, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, pick_turn(m, 2) ? FRL_FN_MIN : FRL_FN_MAX);
    int axis = pick_axis(m, layer, &x);
    frl_layer_set_int(layer, FRL_ATTR_COUNT, pick(m, 1, x.dims[axis]));
    finish(m, layer);
}

void make_fourier(maker *m)
{
    operand x = {m->type, 3, {pick(m, 1, 3), 0, 2}};
    x.dims[0] *= one_in(m, 3) ? 7 : 1;
    x.dims[1] = pick_size(m, 65);
    frl_layer *layer = begin_on(m, FRL_OP_FOURIER, &x);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, one_in(m, 4) ? 0 : 1);
    pick_switch(m, layer, FRL_ATTR_REVERSE);
    finish(m, layer);
}
