/* Layers whose every output element comes from the elements at the same place. */
#include <math.h>

#include "cases.h"

static const frl_type all_types[] = {FRL_FLOAT32, FRL_INT32, FRL_INT8,  FRL_UINT8,
                                     FRL_FLOAT16, FRL_INT16, FRL_INT64, FRL_BOOL};

/* Where a function is defined and well conditioned, if that is not everywhere. */
static const struct {
    frl_function function;
    double least;
    double most;
} domains[] = {
    {FRL_FN_SQRT, 0, 9},    {FRL_FN_RSQRT, 0.125, 9}, {FRL_FN_RECIPROCAL, 0.125, 9},
    {FRL_FN_LOG, 0.125, 9}, {FRL_FN_TAN, -1.4, 1.4},  {FRL_FN_ASIN, -1, 1},
    {FRL_FN_ACOS, -1, 1},   {FRL_FN_ACOSH, 1, 9},     {FRL_FN_ATANH, -0.9, 0.9},
};

static frl_function pick_unary(maker *m)
{
    static const frl_function whole[] = {FRL_FN_ABS, FRL_FN_NEG, FRL_FN_SIGN, FRL_FN_NOT,
                                         FRL_FN_SQUARE};
    if (m->type == FRL_BOOL)
        return FRL_FN_NOT;
    if (!frl_type_is_float(m->type))
        return TURN_FROM(m, whole);
    size_t function = FRL_FN_ABS + pick_turn(m, FRL_FN_LINEAR - FRL_FN_ABS);
    return (frl_function)(function + (function >= FRL_FN_NOT));
}

void make_unary(maker *m)
{
    frl_function function = pick_unary(m);
    operand x = pick_operand(m, 0, 4);
    x.special = function == FRL_FN_IS_NAN;
    /* Far enough out for a careless exponential to overflow. */
    if (function >= FRL_FN_SIGMOID && m->mood == MOOD_EXTREMES)
        set_range(&x, -100, 100);
    for (size_t i = 0; i < COUNT_OF(domains); i++) {
        if (domains[i].function == function)
            set_range(&x, domains[i].least, domains[i].most);
    }
    frl_layer *layer = begin_on(m, FRL_OP_UNARY, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (function >= FRL_FN_HARD_SIGMOID)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, (double)pick(m, 1, 12) / 10);
    if (function == FRL_FN_HARD_SIGMOID || function == FRL_FN_LINEAR)
        frl_layer_set_float(layer, FRL_ATTR_BETA, (double)pick(m, 0, 3) / 4);
    finish(m, layer);
}

static bool is_arithmetic(frl_function function)
{
    return function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_MUL;
}

static bool applies(frl_function function, frl_type type)
{
    bool bitwise = function >= FRL_FN_AND && function <= FRL_FN_SHIFT_RIGHT;
    if (type == FRL_BOOL)
        return (bitwise && function <= FRL_FN_XOR) || function == FRL_FN_EQUAL ||
               function == FRL_FN_NOT_EQUAL;
    return frl_type_is_float(type) ? !bitwise : function != FRL_FN_ATAN2;
}

/* Every other case is of the three functions that models are mostly made of. */
static frl_function pick_binary(maker *m)
{
    frl_function functions[2 * FRL_FN_GREATER_EQUAL];
    size_t count = 0;
    for (frl_function function = FRL_FN_ADD; function <= FRL_FN_GREATER_EQUAL; function++) {
        if (!applies(function, m->type))
            continue;
        if (m->type != FRL_BOOL)
            functions[count++] = (frl_function)(FRL_FN_ADD + (function - 1) % 3);
        functions[count++] = function;
    }
    return functions[pick_turn(m, count)];
}

frl_layer *begin_arithmetic(maker *m, frl_function function, const operand *a, const operand *b,
                            operand *y)
{
    frl_layer *layer =
        frl_layer_begin(m->graph, FRL_OP_BINARY, 2, (frl_tensor *[]){a->tensor, b->tensor});
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    *y = (operand){a->type};
    if (a->scale != 0 && function == FRL_FN_MUL)
        quantise(m, y, a->scale * b->scale * pick_gain(m, a->type == FRL_INT16 ? 32767 : 127));
    else if (a->scale != 0)
        quantise(m, y, fmaxf(a->scale, b->scale) * pick_gain(m, 2));
    set_result(layer, y);
    pick_rounding(m, layer, y);
    pick_clamp(m, layer, y);
    return layer;
}

static void restrict_operands(maker *m, frl_function function, operand *a, operand *b)
{
    bool divides = function >= FRL_FN_DIV && function <= FRL_FN_REMAINDER;
    bool orders = function == FRL_FN_MIN || function == FRL_FN_MAX || function >= FRL_FN_EQUAL;
    if (is_arithmetic(function) && a->scale != 0 && !one_in(m, 8))
        quantise(m, b, 0);
    else if (!orders)
        a->scale = b->scale = 0;
    a->special = b->special = orders && one_in(m, 4);
    if (function == FRL_FN_POW) {
        set_range(a, frl_type_is_float(a->type) ? 0.25 : 0, 4);
        set_range(b, frl_type_is_float(a->type) ? -2 : 0, 3);
    }
    if (function == FRL_FN_SHIFT_LEFT || function == FRL_FN_SHIFT_RIGHT)
        set_range(b, 0, 7);
    if (divides && frl_type_is_float(b->type)) {
        bool negative = one_in(m, 2);
        set_range(b, negative ? -3 : 0.25, negative ? -0.25 : 3);
    }
}

void make_binary(maker *m)
{
    frl_function function = pick_binary(m);
    operand a = pick_operand(m, 0, 5);
    operand b = a;
    if (one_in(m, 2))
        narrow_for_broadcast(m, &b);
    if (one_in(m, 5))
        narrow_for_broadcast(m, &a);
    restrict_operands(m, function, &a, &b);
    bool swapped = one_in(m, 4);
    add_input(m, swapped ? &b : &a);
    add_input_or_constant(m, swapped ? &a : &b);
    if (is_arithmetic(function)) {
        operand y;
        finish(m, begin_arithmetic(m, function, &a, &b, &y));
        return;
    }
    frl_layer *layer =
        frl_layer_begin(m->graph, FRL_OP_BINARY, 2, (frl_tensor *[]){a.tensor, b.tensor});
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    finish(m, layer);
}

void make_clamp(maker *m)
{
    operand x = pick_operand(m, 0, 4);
    frl_layer *layer = begin_on(m, FRL_OP_CLAMP, &x);
    frl_layer_set_float(layer, FRL_ATTR_MIN, x.zero_point);
    pick_clamp(m, layer, &x);
    finish(m, layer);
}

void make_select(maker *m)
{
    operand a = pick_operand(m, 0, 4);
    operand b = a;
    operand condition = a;
    condition.type = FRL_BOOL;
    condition.scale = 0;
    condition.zero_point = 0;
    if (one_in(m, 2))
        narrow_for_broadcast(m, &b);
    if (one_in(m, 3))
        narrow_for_broadcast(m, &condition);
    add_input(m, &condition);
    add_input(m, &a);
    add_input_or_constant(m, &b);
    finish(m, frl_layer_begin(m->graph, FRL_OP_SELECT, 3,
                              (frl_tensor *[]){condition.tensor, a.tensor, b.tensor}));
}

void make_cast(maker *m)
{
    size_t turn = pick_turn(m, COUNT_OF(all_types) - 1);
    operand y = {all_types[turn] == m->type ? FRL_BOOL : all_types[turn]};
    operand x = pick_operand(m, 0, 4);
    x.scale = 0;
    if (frl_type_is_float(x.type) && m->mood == MOOD_EXTREMES) {
        set_range(&x, -40000, 40000);
        x.special = true;
    }
    frl_layer *layer = begin_on(m, FRL_OP_CAST, &x);
    set_result(layer, &y);
    finish(m, layer);
}

static operand pick_quantised(maker *m)
{
    operand x = pick_operand(m, 1, 4);
    if (x.scale == 0)
        quantise(m, &x, 0);
    x.per_channel = one_in(m, 4);
    x.channel_axis = x.per_channel ? (int)pick(m, 0, x.rank - 1) : 0;
    return x;
}

void make_quantise(maker *m)
{
    operand y = pick_quantised(m);
    operand x = y;
    x.type = FRL_FLOAT32;
    x.scale = 0;
    if (m->mood == MOOD_TIES)
        y.scale = one_in(m, 2) ? 1 : 0.5F;
    else
        set_range(&x, -1.5 * y.scale * type_greatest(y.type),
                  1.5 * y.scale * type_greatest(y.type));
    x.special = m->mood == MOOD_EXTREMES;
    frl_layer *layer = begin_on(m, FRL_OP_QUANTISE, &x);
    set_result(layer, &y);
    pick_switch(m, layer, FRL_ATTR_TIES_AWAY);
    finish(m, layer);
}

void make_dequantise(maker *m)
{
    operand x = pick_quantised(m);
    finish(m, begin_on(m, FRL_OP_DEQUANTISE, &x));
}

void make_rescale(maker *m)
{
    static const frl_type types[] = {FRL_INT8, FRL_UINT8, FRL_INT16, FRL_INT32};
    operand y = {TURN_FROM(m, types)};
    operand x = pick_operand(m, 0, 4);
    if (x.scale == 0)
        quantise(m, &x, 0);
    double reach = fmin(type_greatest(x.type), 100000) / fmin(type_greatest(y.type), 100000);
    quantise(m, &y, x.scale * pick_gain(m, reach));
    frl_layer *layer = begin_on(m, FRL_OP_RESCALE, &x);
    set_result(layer, &y);
    pick_rounding(m, layer, &y);
    pick_clamp(m, layer, &y);
    finish(m, layer);
}

void make_table(maker *m)
{
    operand x = pick_operand(m, 0, 4);
    operand table = {one_in(m, 3) ? PICK_FROM(m, all_types) : m->type, 1};
    table.dims[0] = m->type == FRL_INT16 ? 65536 : 256;
    add_input(m, &x);
    m->mood = MOOD_SPREAD;
    add_constant(m, &table);
    finish(m, frl_layer_begin(m->graph, FRL_OP_TABLE, 2, (frl_tensor *[]){x.tensor, table.tensor}));
}
