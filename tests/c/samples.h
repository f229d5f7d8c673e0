/* Small graphs that several tests run, and the arithmetic to check them by. */
#ifndef FRL_TESTS_SAMPLES_H
#define FRL_TESTS_SAMPLES_H

#include "graph/compose.h"
#include "support.h"

/* The usual size of the sample's input and output. A pixel is 32 bytes. */
enum {
    CHANNELS = 8,
    SIDE = 4,
    PIXELS = SIDE * SIDE,
    COUNT = PIXELS * CHANNELS,
    BYTES = COUNT * sizeof(float)
};
#define SHAPE FRL_INTS(1, SIDE, SIDE, CHANNELS)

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
/* The sample cannot be loaded with these options, and the error contains `words`. */
void assert_options_refused(const char *settings, const char *words);

#endif
