/* The integer LSTM of docs/layers.md, less its matrix products, written once for the backends. */
#ifndef FRL_BASE_FIXED_LSTM_H
#define FRL_BASE_FIXED_LSTM_H

#include "base/fixed_point.h"
#include "base/gates.h"

enum {
    /* Of the fraction: in what a gate's curve takes, and in what every curve gives. */
    FRL_GATE_BITS = 12,
    FRL_UNIT_BITS = 15,
    FRL_LEAST_CELL_BITS = 9,
    FRL_CURVE_ENTRIES = 1 << 16
};

/* Each takes an int16: the first with FRL_GATE_BITS of fraction, the second with 9 to 15. */
int16_t frl_fixed_sigmoid(int32_t x);
int16_t frl_fixed_tanh(int32_t x, int bits);
/* The same for every int16, from the least. */
void frl_tabulate_fixed_sigmoid(int16_t *table);
void frl_tabulate_fixed_tanh(int16_t *table, int bits);

typedef struct frl_fixed_lstm {
    frl_gates gates;
    size_t units;
    frl_multiplier by[FRL_SCALE_COUNT];
    int32_t least_variance[FRL_MOST_GATES];
    int cell_bits;
    int32_t cell_least, cell_most;
    int32_t product_zero;
    int32_t hidden_zero, hidden_least, hidden_most;

    /* Each of these may be NULL. */
    const int32_t *bias, *projection_bias;
    const int16_t *peepholes, *norm;
    const int16_t *tables[FRL_ACTIVATION_COUNT]; /* of the curves, to save computing them */
} frl_fixed_lstm;

/* One step of one sequence. All but the last two have an entry for each unit of each gate. */
typedef struct frl_fixed_step {
    const int32_t *inputs, *sums; /* the exact products of the input, and of the hidden state */
    int16_t *work;
    int16_t *cell;
    int8_t *product; /* the output gate times the cell's tanh */
} frl_fixed_step;

void frl_fixed_lstm_step(const frl_fixed_lstm *lstm, const frl_fixed_step *step);
/* Takes the exact sums of the projection to the hidden state. */
void frl_fixed_lstm_project(const frl_fixed_lstm *lstm, const int32_t *sums, size_t count,
                            int8_t *hidden);

#endif
