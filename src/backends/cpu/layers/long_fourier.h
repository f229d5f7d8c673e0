/* Fourier transforms of one signal at a time: for few or long signals, and for lengths with a large
 * prime factor.
 *
 * The signal is taken as a matrix, whose columns and then rows fill the kernel's lanes (the
 * four-step method). A length that makes no good matrix becomes a convolution with a chirp at a
 * longer one that does (Bluestein's method). */
#ifndef FRL_CPU_LAYERS_LONG_FOURIER_H
#define FRL_CPU_LAYERS_LONG_FOURIER_H

#include "backends/cpu/cpu.h"

typedef struct frl_cpu_long_fourier {
    size_t length;        /* of the signal */
    size_t rows, columns; /* more than that in all, if there is a chirp */
    double cycles;        /* for each signal */
    const frl_cpu_root *roots, *column_roots, *row_roots;
    const frl_cpu_root *chirp, *chirp_spectrum;
} frl_cpu_long_fourier;

/* Of unity, clockwise; NULL if there is no memory. They go with the workload. */
frl_cpu_root *frl_cpu_make_roots(frl_cpu_build *build, size_t length);
/* What the kernel takes for a vector of signals. */
double frl_cpu_transform_cycles(size_t length);
size_t frl_cpu_transform_work_bytes(size_t length, size_t lanes);

/* The quickest form for a length, with no tables yet. */
frl_cpu_long_fourier frl_cpu_long_fourier_choose(size_t length, size_t lanes);
/* Makes the tables, and reserves the start of the step's scratch. */
frl_error *frl_cpu_long_fourier_plan(frl_cpu_build *build, frl_cpu_long_fourier *plan);
/* Does the kernel's job. */
void frl_cpu_long_fourier_run(const frl_cpu_long_fourier *plan, const frl_cpu_task *task,
                              const frl_cpu_transform *job);

#endif
