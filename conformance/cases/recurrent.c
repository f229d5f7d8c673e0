/* The recurrent layer. Weights are small, so that a step's rounding errors die away. */
#include <math.h>

#include "cases.h"

typedef struct shape {
    frl_cell cell;
    int64_t gates, batch, units, width;
    bool is_lstm, projects;
} shape;

static shape pick_shape(maker *m)
{
    static const frl_cell cells[] = {
        FRL_CELL_LSTM, FRL_CELL_LSTM_NO_INPUT,   FRL_CELL_LSTM, FRL_CELL_LSTM_NO_FORGET,
        FRL_CELL_GRU,  FRL_CELL_GRU_RESET_AFTER, FRL_CELL_PLAIN};
    static const int64_t gates[] = {1, 3, 3, 4, 3, 3};
    shape chosen = {cells[pick_turn(m, frl_type_is_float(m->type) ? COUNT_OF(cells) : 4)]};
    chosen.gates = gates[chosen.cell];
    chosen.is_lstm = chosen.cell >= FRL_CELL_LSTM;
    chosen.batch = pick(m, 1, 8);
    chosen.units = pick_size(m, 45);
    chosen.projects = chosen.is_lstm && one_in(m, 3);
    chosen.width = chosen.projects ? pick_size(m, 33) : chosen.units;
    return chosen;
}

/* A vector, or a matrix if it has columns. As floats, its values reach as far as `reach`. */
static operand weights_of(const maker *m, frl_type integer_type, int64_t rows, int64_t columns,
                          double reach)
{
    operand x = {
        frl_type_is_float(m->type) ? m->type : integer_type, columns ? 2 : 1, {rows, columns}};
    if (frl_type_is_float(m->type))
        set_range(&x, -reach, reach);
    else if (integer_type == FRL_INT32)
        set_range(&x, -30000, 30000);
    return x;
}

static frl_tensor *add_sometimes(maker *m, bool allowed, operand x)
{
    return allowed && one_in(m, 3) ? add_constant(m, &x) : NULL;
}

static void add_states(maker *m, const shape *s, frl_tensor **operands)
{
    operand hidden = weights_of(m, FRL_INT8, s->batch, s->width, 1);
    operand cell = weights_of(m, FRL_INT16, s->batch, s->units, 2);
    quantise(m, &hidden, 1.0 / 128);
    quantise(m, &cell, ldexp(1, (int)-pick(m, 9, 15)));
    operands[FRL_RECURRENT_HIDDEN] = add_input_or_constant(m, &hidden);
    operands[FRL_RECURRENT_CELL] = s->is_lstm ? add_input_or_constant(m, &cell) : NULL;
}

static void add_weights(maker *m, const shape *s, frl_tensor **operands)
{
    int64_t depth = s->gates * s->units;
    operand weights = weights_of(m, FRL_INT8, depth, s->width, 1 / sqrt((double)s->width));
    operand projection = weights_of(m, FRL_INT8, s->width, s->units, 1 / sqrt((double)s->units));
    operands[FRL_RECURRENT_WEIGHTS] =
        one_in(m, 8) ? add_input(m, &weights) : add_constant(m, &weights);
    operands[FRL_RECURRENT_PEEPHOLES] =
        add_sometimes(m, s->is_lstm, weights_of(m, FRL_INT16, depth - s->units, 0, 0.5));
    operands[FRL_RECURRENT_NORM] =
        add_sometimes(m, s->is_lstm && s->units > 4, weights_of(m, FRL_INT16, depth, 0, 1));
    operands[FRL_RECURRENT_BIAS] =
        add_sometimes(m, frl_type_is_float(m->type) || operands[FRL_RECURRENT_NORM],
                      weights_of(m, FRL_INT32, depth, 0, 1));
    operands[FRL_RECURRENT_PROJECTION] = s->projects ? add_constant(m, &projection) : NULL;
    operands[FRL_RECURRENT_PROJECTION_BIAS] =
        add_sometimes(m, s->projects, weights_of(m, FRL_INT32, s->width, 0, 0.5));
}

/* Gates stay within 0 and 1, as they do in a model that was trained. THRESHOLD is left at 0, where
 * it has no step. */
static void pick_activations(maker *m, frl_layer *layer)
{
    static const double factors[][2] = {
        [FRL_ACTIVATION_CLAMP] = {-0.5, 1},
        [FRL_ACTIVATION_LINEAR] = {0.5, 0.125},
        [FRL_ACTIVATION_HARD_SIGMOID] = {0.25, 0.5},
        [FRL_ACTIVATION_SCALED_TANH] = {1.5, 0.75},
        [FRL_ACTIVATION_LEAKY_RELU] = {0.25},
        [FRL_ACTIVATION_ELU] = {0.5},
        [FRL_ACTIVATION_SOFTPLUS] = {0},
    };
    int64_t activations[3] = {one_in(m, 2) ? FRL_ACTIVATION_HARD_SIGMOID : FRL_ACTIVATION_SIGMOID};
    double pairs[6];
    for (size_t i = 0; i < 3; i++) {
        if (i)
            activations[i] = pick(m, FRL_ACTIVATION_SIGMOID, FRL_ACTIVATION_SOFTPLUS);
        pairs[2 * i] = factors[activations[i]][0];
        pairs[2 * i + 1] = factors[activations[i]][1];
    }
    frl_layer_set_ints(layer, FRL_ATTR_ACTIVATIONS, 3, activations);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, 6, pairs);
}

/* For each gate the input's, the state's, the peephole's and the norm's; then the other two. */
static void pick_scales(maker *m, frl_layer *layer, const shape *s)
{
    const double sizes[] = {0.25, 1 / sqrt((double)s->width), 0x1p-17, 0.125};
    double scales[18];
    for (size_t i = 0; i < 16; i++)
        scales[i] = sizes[i / 4] * (double)pick(m, 4, 12) / 8;
    scales[16] = 0x1p-23 * (double)pick(m, 6, 12) / 8;
    scales[17] = 0.02 / sqrt((double)s->units);
    frl_layer_set_floats(layer, FRL_ATTR_SCALES, COUNT_OF(scales), scales);
    frl_layer_set_int(layer, FRL_ATTR_ZERO_POINT, pick(m, -3, 3));
}

void make_recurrent(maker *m)
{
    const shape s = pick_shape(m);
    const int64_t steps = pick(m, 1, 5);
    operand x = weights_of(m, FRL_INT32, steps, s.batch, 2);
    x.dims[x.rank++] = s.gates * s.units;
    frl_tensor *operands[FRL_RECURRENT_PROJECTION_BIAS + 1] = {add_input(m, &x)};
    add_states(m, &s, operands);
    add_weights(m, &s, operands);
    operand lengths = {FRL_INT32, 1, {s.batch}};
    set_range(&lengths, 0, (double)steps);
    if (frl_type_is_float(m->type) && one_in(m, 4))
        operands[FRL_RECURRENT_LENGTHS] = add_input(m, &lengths);

    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_RECURRENT, COUNT_OF(operands), operands);
    frl_layer_set_int(layer, FRL_ATTR_CELL, s.cell);
    pick_switch(m, layer, FRL_ATTR_REVERSE);
    if (one_in(m, 3))
        frl_layer_set_floats(layer, FRL_ATTR_LIMITS, 3,
                             frl_type_is_float(m->type) ? (const double[]){1.5, 1, 0.5}
                                                        : (const double[]){INFINITY, 9000, 50});
    if (!frl_type_is_float(m->type))
        pick_scales(m, layer, &s);
    else if (one_in(m, 3))
        pick_activations(m, layer);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, 0.001);
    finish(m, layer);
}
