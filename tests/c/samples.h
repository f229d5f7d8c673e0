/* Small graphs that several tests run, and the arithmetic to check them by. */
#ifndef FRL_TESTS_SAMPLES_H
#define FRL_TESTS_SAMPLES_H

#include "graph/compose.h"
#include "support.h"

enum {
    CHANNELS = 8
}; /* so that a row of floats is 32 bytes */

frl_graph *new_graph(void);
/* Small whole numbers, so that float arithmetic on them is exact in any order. */
void fill_floats(float *values, size_t count, unsigned seed);

/* A 1x1 convolution of CHANNELS to CHANNELS, with the weights that `seed` fills in. */
frl_tensor *add_pointwise(frl_tensor *x, unsigned seed);

/* Over x of [1, height, width, CHANNELS], in layers named "first", "abs", "second" and "add":
 * y = second(abs(first(x))) + x. A size may be FRL_OPEN. */
void build_residual(frl_graph *graph, int64_t height, int64_t width);
frl_graph *residual(int64_t height, int64_t width);
void expect_residual(const float *x, size_t pixels, float *y);
/* Runs it on fresh values of this size. Returns an error also if the result is wrong. */
frl_error *run_residual(frl_runner *runner, int64_t height, int64_t width);

#endif
