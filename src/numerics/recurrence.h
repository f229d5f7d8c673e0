/* A resolved FRL_OP_RECURRENT layer as plain values, for backends. */
#ifndef FERRULE_NUMERICS_RECURRENCE_H
#define FERRULE_NUMERICS_RECURRENCE_H

#include "checked.h"
#include "fixed_lstm.h"

typedef struct frl_recurrence {
    frl_cell cell;
    frl_gates gates;
    size_t steps, batch, units;
    size_t width; /* of the hidden state */
    bool reverse;
    const int64_t *activations;
    const double *factors, *limits;
    double epsilon;
} frl_recurrence;

static inline frl_recurrence frl_recurrence_of(const frl_layer *layer)
{
    const int64_t *dims = frl_tensor_dims(frl_layer_input(layer, FRL_RECURRENT_X));
    const frl_cell cell = (frl_cell)frl_layer_int(layer, FRL_ATTR_CELL);
    return (frl_recurrence){
        .cell = cell,
        .gates = frl_gates_of(cell),
        .steps = (size_t)dims[0],
        .batch = (size_t)dims[1],
        .units = (size_t)(dims[2] / frl_gates_of(cell).count),
        .width = (size_t)frl_tensor_dims(frl_layer_input(layer, FRL_RECURRENT_HIDDEN))[1],
        .reverse = frl_layer_int(layer, FRL_ATTR_REVERSE) != 0,
        .activations = frl_layer_ints(layer, FRL_ATTR_ACTIVATIONS, NULL),
        .factors = frl_layer_floats(layer, FRL_ATTR_FACTORS, NULL),
        .limits = frl_layer_floats(layer, FRL_ATTR_LIMITS, NULL),
        .epsilon = frl_layer_float(layer, FRL_ATTR_EPSILON),
    };
}

/* Where the step that is taken after `done` others lies in the sequence. */
static inline size_t frl_recurrence_time(const frl_recurrence *recurrence, size_t done)
{
    return recurrence->reverse ? recurrence->steps - 1 - done : done;
}

/* All but the pointers, for an integer layer. */
static inline frl_fixed_lstm frl_fixed_lstm_of(const frl_layer *layer)
{
    const frl_recurrence recurrence = frl_recurrence_of(layer);
    const double *limits = recurrence.limits;
    frl_fixed_lstm lstm = {
        .gates = recurrence.gates,
        .units = recurrence.units,
        .cell_bits = -ilogbf(frl_tensor_scale(frl_layer_input(layer, FRL_RECURRENT_CELL), 0)),
        .cell_least = (int32_t)fmax(-limits[FRL_LIMIT_CELL], INT16_MIN),
        .cell_most = (int32_t)fmin(limits[FRL_LIMIT_CELL], INT16_MAX),
        .product_zero = (int32_t)frl_layer_int(layer, FRL_ATTR_ZERO_POINT),
        .hidden_zero = frl_tensor_zero_point(frl_layer_input(layer, FRL_RECURRENT_HIDDEN), 0),
        .hidden_least = (int32_t)fmax(-limits[FRL_LIMIT_PROJECTION], INT8_MIN),
        .hidden_most = (int32_t)fmin(limits[FRL_LIMIT_PROJECTION], INT8_MAX),
    };
    const double *scales = frl_layer_floats(layer, FRL_ATTR_SCALES, NULL);
    const int64_t *multipliers = frl_layer_ints(layer, FRL_ATTR_MULTIPLIERS, NULL);
    const int64_t *shifts = frl_layer_ints(layer, FRL_ATTR_SHIFTS, NULL);
    for (size_t i = 0; i < FRL_SCALE_COUNT; i++)
        lstm.by[i] = (frl_multiplier){(int32_t)multipliers[i], (int32_t)shifts[i]};
    for (size_t gate = 0; gate < FRL_MOST_GATES; gate++) {
        const float least = 10000 * ldexpf((float)scales[FRL_SCALE_NORM + gate], -FRL_GATE_BITS);
        lstm.least_variance[gate] = (int32_t)fminf(fmaxf(least, 1), 0x1p30F);
    }
    return lstm;
}

#endif
