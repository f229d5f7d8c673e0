/* One direction of an RNN or LSTM operator, between recurrent.c and integer_lstm.c. */
#ifndef FRL_FORMATS_TFLITE_LOWER_RECURRENT_H
#define FRL_FORMATS_TFLITE_LOWER_RECURRENT_H

#include "formats/tflite/operators.h"
#include "numerics/gates.h"

/* The operands that come once for each gate, in the layer's order. A set is there whole or not at
 * all, except that the candidate has no peepholes. */
typedef struct frl_lite_gate {
    frl_tensor *weights, *other_weights, *recurrent, *peepholes, *bias, *norm;
    size_t place; /* in the file's order: input, forget, cell, output */
} frl_lite_gate;

typedef struct frl_lite_direction {
    frl_cell cell;
    bool reverse;
    frl_lite_gate gates[FRL_MOST_GATES];
    frl_tensor *projection, *projection_bias;
    frl_tensor *x, *other_x; /* steps first */
    size_t states;           /* the input that is the hidden state. An LSTM's cell is the next. */
} frl_lite_direction;

/* Whether LiteRT runs the operator with 8-bit values and 16-bit gates. */
bool frl_lite_is_integer_lstm(const frl_lite_call *call);
/* Gives the layer its SCALES, ZERO_POINT and LIMITS. */
void frl_lite_set_integer_lstm(frl_lite_call *call, const frl_lite_direction *direction,
                               frl_layer *layer);

#endif
