/* The integer LSTM of docs/layers.md, less its matrix products, written once for the backends. */
#ifndef FERRULE_NUMERICS_FIXED_LSTM_H
#define FERRULE_NUMERICS_FIXED_LSTM_H

#include "fixed_point.h"
#include "gates.h"

enum {
    /* Of the fraction: in what a gate's curve takes, and in what every curve gives. */
    FRL_GATE_BITS = 12,
    FRL_UNIT_BITS = 15,
    FRL_LEAST_CELL_BITS = 9,
    FRL_CURVE_ENTRIES = 1 << 16
};

/* The curves' constants. The last two have 13 bits of fraction, and the others 15. */
enum {
    FRL_EXP_OF_MINUS_EIGHTH = 28918,
    FRL_THIRD = 10923,
    FRL_RECIPROCAL_START = 23130,  /* 48 / 17 */
    FRL_RECIPROCAL_SLOPE = -15420, /* -32 / 17 */
};

static const int16_t frl_decay_factors[] = {25520, 19875, 12055, 4435, 600, 11}; /* exp(-2^i / 4) */

/* Each takes an int16: the first with FRL_GATE_BITS of fraction, the second with 9 to 15. */
FRL_API int16_t frl_fixed_sigmoid(int32_t x);
FRL_API int16_t frl_fixed_tanh(int32_t x, int bits);
/* The same for every int16, from the least. */
FRL_API void frl_tabulate_fixed_sigmoid(int16_t *table);
FRL_API void frl_tabulate_fixed_tanh(int16_t *table, int bits);

typedef struct frl_fixed_lstm {
    frl_gates gates;
    size_t units;
    frl_multiplier by[FRL_SCALE_COUNT];
    int32_t least_variance[FRL_MOST_GATES];
    int cell_bits;
    int32_t cell_least, cell_most;
    int32_t product_zero;
    int32_t hidden_zero, hidden_least, hidden_most;
} frl_fixed_lstm;

/* One step of one sequence. All but the last two have an entry for each unit of each gate. */
typedef struct frl_fixed_step {
    const int32_t *inputs, *sums; /* the exact products of the input, and of the hidden state */
    const int32_t *bias;          /* these three may be NULL */
    const int16_t *peepholes, *norm;
    int32_t *work;
    int16_t *cell;
    int8_t *product; /* the output gate times the cell's tanh */
} frl_fixed_step;

FRL_API void frl_fixed_lstm_step(const frl_fixed_lstm *lstm, const frl_fixed_step *step);
/* Normalises one gate's sums in place. `norm` and `bias`, which may be NULL, cover every gate. */
FRL_API void frl_fixed_standardise(const frl_fixed_lstm *lstm, int gate, const int16_t *norm,
                                   const int32_t *bias, int32_t *values);
/* Takes the exact sums of the projection to the hidden state. `bias` may be NULL. */
FRL_API void frl_fixed_lstm_project(const frl_fixed_lstm *lstm, const int32_t *sums,
                                    const int32_t *bias, size_t count, int8_t *hidden);

#endif
