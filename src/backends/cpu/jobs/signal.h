/* What the kernels of recurrent cells and Fourier transforms are given. */
#ifndef FRL_CPU_JOBS_SIGNAL_H
#define FRL_CPU_JOBS_SIGNAL_H

#include "numerics/recurrence.h"
#include "rows.h"

/* `count` units of one sequence in one step: all of them, if there is a norm. `first` is a multiple
 * of the lanes. The pointers are to whole rows, of the layer's own types. */
typedef struct frl_cpu_cell {
    const frl_recurrence *layer;
    const frl_fixed_lstm *fixed; /* for integers */
    size_t first, count;
    const void *x, *hidden;
    const void *bias, *peepholes, *norm; /* each may be NULL */
    void *cell;
    /* These two are filled out to whole vectors. The first has the hidden state's products, with
     * `gate_stride` words from gate to gate, and is used up. */
    void *sums, *result;
    size_t gate_stride;
} frl_cpu_cell;

typedef void frl_cpu_cell_fn(const frl_cpu_cell *job);

typedef struct frl_cpu_root {
    float real, imaginary;
} frl_cpu_root;

/* Up to a vector of signals, each of `length` pairs. A real signal has twice that many samples, and
 * gives at most one pair more. Starts and the step from pair to pair are in floats. */
typedef struct frl_cpu_transform {
    const float *x;
    float *y;
    size_t x_starts[FRL_CPU_MOST_LANES], y_starts[FRL_CPU_MOST_LANES];
    size_t signals, length, step;
    size_t given;              /* floats of each input, which zeros follow */
    size_t kept;               /* pairs of each output */
    const frl_cpu_root *roots; /* of unity, clockwise: one for each sample */
    bool is_real, is_inverse;  /* not both */
    void *work;                /* 4 * (length + 1) aligned vectors */
} frl_cpu_transform;

#endif
