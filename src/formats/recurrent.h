/* RNNs and LSTMs whose operands come gate by gate, as in TFLite's and Arm NN's files. */
#ifndef FRL_FORMATS_RECURRENT_H
#define FRL_FORMATS_RECURRENT_H

#include "graph/graph.h"
#include "numerics/gates.h"

/* The numbers that both formats give the activation of the candidate and the cell. */
typedef enum frl_cell_activation {
    FRL_CELL_LINEAR = 0,
    FRL_CELL_RELU = 1,
    FRL_CELL_RELU_N1_TO_1 = 2,
    FRL_CELL_RELU6 = 3,
    FRL_CELL_TANH = 4,
    FRL_CELL_SIGMOID = 6,
} frl_cell_activation;

/* Each operand is there for every gate or for none, except that the candidate has no peepholes. */
typedef struct frl_gate {
    frl_tensor *weights, *other_weights, *recurrent, *peepholes, *bias, *norm;
    float sum_scale; /* of the sum that an integer LSTM normalises */
} frl_gate;

/* One direction. Operands are as the file stores them; `x` decides whether they are dequantised. */
typedef struct frl_direction {
    frl_cell cell;
    bool reverse;
    frl_gate gates[FRL_MOST_GATES]; /* in the layer's order */
    frl_tensor *projection, *projection_bias;
    frl_tensor *x, *other_x; /* steps first */
    frl_tensor *hidden, *cell_state;
    int64_t activation;
    float cell_clip, projection_clip; /* 0 for none */
    /* For an integer LSTM, of the output gate times the cell's tanh. */
    float gated_scale;
    int64_t gated_zero_point;
} frl_direction;

/* An ended RECURRENT layer, or NULL. It is an integer LSTM if `x` is not a float. */
frl_layer *frl_lower_direction(frl_graph *graph, frl_direction direction);

/* One step of an LSTM with one matrix for the input and the hidden state, whose rows are those of
 * the input gate, the candidate, the forget gate and the output gate. */
typedef struct frl_basic_lstm {
    frl_tensor *x, *hidden, *cell, *weights, *bias;
    double sum_scale; /* of the products' sums, if they are integers */
    /* The results. */
    frl_tensor *next_hidden, *next_cell, *joined, *sums;
} frl_basic_lstm;

/* In floats, or from uint8 with a cell that frl_is_basic_cell allows. */
void frl_lower_basic_lstm(frl_basic_lstm *step);
/* Whether it is int16, with the scale 2^-11. */
bool frl_is_basic_cell(const frl_tensor *cell);

#endif
