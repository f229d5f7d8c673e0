/* Where each frl_cell has its gates, for the rules, the readers and the backends. */
#ifndef FERRULE_NUMERICS_GATES_H
#define FERRULE_NUMERICS_GATES_H

#include "ferrule/graph.h"

enum {
    FRL_NO_GATE = -1,
    FRL_MOST_GATES = 4
};

/* A GRU's gates come in this order. */
enum {
    FRL_GATE_UPDATE,
    FRL_GATE_RESET
};

/* Which of the layer's ACTIVATIONS serves what. */
enum {
    FRL_ACTIVATE_GATES,
    FRL_ACTIVATE_CANDIDATE,
    FRL_ACTIVATE_CELL,
    FRL_ACTIVATION_COUNT
};

/* Likewise for its LIMITS. */
enum {
    FRL_LIMIT_SUMS,
    FRL_LIMIT_CELL,
    FRL_LIMIT_PROJECTION,
    FRL_LIMIT_COUNT
};

/* Likewise for an integer LSTM's SCALES. Each of the first four starts a run, indexed by gate. */
enum {
    FRL_SCALE_INPUT = 0,
    FRL_SCALE_RECURRENT = FRL_MOST_GATES,
    FRL_SCALE_PEEPHOLE = 2 * FRL_MOST_GATES,
    FRL_SCALE_NORM = 3 * FRL_MOST_GATES,
    FRL_SCALE_PRODUCT = 4 * FRL_MOST_GATES,
    FRL_SCALE_PROJECTION,
    FRL_SCALE_COUNT
};

/* The candidate counts as a gate. Only an LSTM has the other three. */
typedef struct frl_gates {
    int count, candidate;
    int input, output, forget;
} frl_gates;

static inline frl_gates frl_gates_of(frl_cell cell)
{
    switch (cell) {
    case FRL_CELL_LSTM:
        return (frl_gates){4, 3, 0, 1, 2};
    case FRL_CELL_LSTM_NO_INPUT:
        return (frl_gates){3, 2, FRL_NO_GATE, 0, 1};
    case FRL_CELL_LSTM_NO_FORGET:
        return (frl_gates){3, 2, 0, 1, FRL_NO_GATE};
    case FRL_CELL_GRU:
    case FRL_CELL_GRU_RESET_AFTER:
        return (frl_gates){3, 2, FRL_NO_GATE, FRL_NO_GATE, FRL_NO_GATE};
    default:
        return (frl_gates){1, 0, FRL_NO_GATE, FRL_NO_GATE, FRL_NO_GATE};
    }
}

static inline bool frl_is_lstm(frl_gates gates)
{
    return gates.output != FRL_NO_GATE;
}

#endif
