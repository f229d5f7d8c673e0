/* Custom operators that the program adds. tests/python/backends/test_custom_operators.py reads
 * their options from files. */
#include "ferrule/operator.h"
#include "samples.h"

static frl_error *halve_shape(void *user, frl_layer *layer)
{
    const int64_t length = frl_tensor_dims(frl_layer_input(layer, 0))[0];
    ++*(int *)user;
    if (length % 2)
        return frl_error_create(FRL_ERROR_INPUT, "the length is odd");
    frl_tensor_set_shape(frl_layer_result(layer, 0), FRL_INTS(length / 2));
    return NULL;
}

static frl_error *halve_run(void *user, const frl_call *call)
{
    const float *x = call->inputs[0];
    for (size_t i = 0; i < frl_tensor_count(frl_layer_output(call->layer, 0)); i++) {
        if (x[2 * i] == 0)
            return frl_error_create(FRL_ERROR_INPUT, "it has a zero");
        ((float *)call->outputs[0])[i] = x[2 * i];
    }
    return NULL;
}

/* y = -name(|x|) */
static frl_error *load(const char *name, const char *settings, int *shapings, frl_runner **runner)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(FRL_OPEN));
    x = frl_make_unary(FRL_FN_ABS, x);
    frl_graph_name_layers(graph, "mine");
    frl_layer *layer = frl_layer_begin(graph, FRL_OP_CUSTOM, FRL_TENSORS(x));
    frl_layer_set_bytes(layer, FRL_ATTR_NAME, strlen(name), name);
    frl_graph_add_output(graph, "y", frl_make_unary(FRL_FN_NEG, frl_layer_end(layer)));

    frl_options *options = options_from(settings);
    assert_ok(frl_options_add_operator(
        options, &(frl_operator){sizeof(frl_operator), "Halve", halve_shape, halve_run, shapings}));
    frl_error *error = try_runner(graph, options, runner);
    frl_options_free(options);
    return error;
}

static frl_error *run_on(frl_runner *runner, int64_t length, const float *x)
{
    assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, FRL_INTS(length), x));
    return frl_runner_run(runner);
}

static void an_operator_runs_between_other_layers_in_any_shape(void **state)
{
    static const char *const settings[] = {"", "backends=ref", "backends=custom,cpu"};
    static const float x[] = {1, 2, -3, 4, 5, 6, 0, 8};
    static const float expected[] = {-1, -3, -5};
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        frl_runner *runner = NULL;
        int shapings = 0;
        assert_ok(load("Halve", settings[i], &shapings, &runner));
        for (int64_t turn = 0; turn < 4; turn++) {
            const size_t half = 2 + (size_t)turn % 2;
            assert_ok(run_on(runner, 2 * (int64_t)half, x));
            assert_int_equal(frl_tensor_count(frl_runner_output(runner, 0)), half);
            assert_memory_equal(frl_tensor_data(frl_runner_output(runner, 0)), expected,
                                half * sizeof(float));
        }
        assert_int_equal(shapings, 2);
        assert_error(run_on(runner, 3, x), FRL_ERROR_INPUT, "'mine' (custom): the length is odd");
        assert_error(run_on(runner, 8, x), FRL_ERROR_INPUT, "'mine' (custom): it has a zero");
        frl_runner_free(runner);
    }
}

static void another_operator_is_still_refused_when_loading(void **state)
{
    frl_runner *runner = NULL;
    assert_error(load("Double", "", &(int){0}, &runner), FRL_ERROR_UNSUPPORTED,
                 "knows the operator 'Double'");
    frl_options *options = options_from("");
    assert_error(frl_options_add_operator(options, &(frl_operator){sizeof(frl_operator), "Bare"}),
                 FRL_ERROR_ARGUMENT, "`run`");
    frl_options_free(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_runs_between_other_layers_in_any_shape),
        cmocka_unit_test(another_operator_is_still_refused_when_loading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
