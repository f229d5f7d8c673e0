#include "samples.h"

#include <math.h>
#include <stdlib.h>

frl_graph *new_graph(void)
{
    frl_graph *graph = NULL;
    assert_ok(frl_graph_create(NULL, &graph));
    return graph;
}

void fill_floats(float *values, size_t count, unsigned seed)
{
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)((int)(seed >> 16) % 5 - 2);
    }
}

frl_tensor *add_pointwise(frl_tensor *x, unsigned seed)
{
    float weights[CHANNELS * CHANNELS];
    fill_floats(weights, FRL_COUNT_OF(weights), seed);
    frl_graph *graph = x ? x->graph : NULL;
    frl_tensor *filter =
        frl_graph_add_constant(graph, FRL_FLOAT32, FRL_INTS(CHANNELS, 1, 1, CHANNELS), weights);
    return frl_layer_end(frl_layer_begin(graph, FRL_OP_CONV, FRL_TENSORS(x, filter)));
}

static void expect_pointwise(const float *x, unsigned seed, float *y)
{
    float weights[CHANNELS][CHANNELS];
    fill_floats(weights[0], sizeof weights / sizeof(float), seed);
    for (size_t out = 0; out < CHANNELS; out++) {
        y[out] = 0;
        for (size_t in = 0; in < CHANNELS; in++)
            y[out] += x[in] * weights[out][in];
    }
}

void build_residual(frl_graph *graph, int64_t height, int64_t width)
{
    frl_tensor *x =
        frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(1, height, width, CHANNELS));
    frl_graph_name_layers(graph, "first");
    frl_tensor *y = add_pointwise(x, 1);
    frl_graph_name_layers(graph, "abs");
    y = frl_make_unary(FRL_FN_ABS, y);
    frl_graph_name_layers(graph, "second");
    y = add_pointwise(y, 2);
    frl_graph_name_layers(graph, "add");
    frl_graph_add_output(graph, "y", frl_make_binary(FRL_FN_ADD, y, x));
}

frl_graph *residual(int64_t height, int64_t width)
{
    frl_graph *graph = new_graph();
    build_residual(graph, height, width);
    return graph;
}

void expect_residual(const float *x, size_t pixels, float *y)
{
    for (size_t pixel = 0; pixel < pixels; pixel++, x += CHANNELS, y += CHANNELS) {
        float middle[CHANNELS];
        expect_pointwise(x, 1, middle);
        for (size_t i = 0; i < CHANNELS; i++)
            middle[i] = fabsf(middle[i]);
        expect_pointwise(middle, 2, y);
        for (size_t i = 0; i < CHANNELS; i++)
            y[i] += x[i];
    }
}

frl_error *run_residual(frl_runner *runner, int64_t height, int64_t width)
{
    static atomic_uint seed;
    size_t count = (size_t)(height * width) * CHANNELS;
    float *x = calloc(2 * count, sizeof *x);
    if (!x)
        return frl_out_of_memory();
    float *expected = x + count;
    fill_floats(x, count, seed++);
    expect_residual(x, count / CHANNELS, expected);

    frl_error *error =
        frl_runner_set_input(runner, 0, FRL_FLOAT32, FRL_INTS(1, height, width, CHANNELS), x);
    error = error ? error : frl_runner_run(runner);
    const frl_tensor *y = frl_runner_output(runner, 0);
    for (size_t i = 0; i < count && !error; i++) {
        if (frl_tensor_count(y) != count || ((const float *)frl_tensor_data(y))[i] != expected[i])
            error = frl_error_create(FRL_ERROR_ARGUMENT, "element %zu is wrong", i);
    }
    free(x);
    return error;
}

void assert_options_refused(const char *settings, const char *words)
{
    frl_options *options = options_from(settings);
    frl_runner *runner = NULL;
    assert_error(try_runner(residual(1, 1), options, &runner), FRL_ERROR_OPTION, words);
    frl_options_free(options);
}
