/* Comparing, profiling and saving from C, also when memory runs out. */
#include <stdlib.h>
#include <unistd.h>

#include "ferrule/inspect.h"
#include "samples.h"

static const int64_t dims[] = {1, SIDE, SIDE, CHANNELS};

static void ignore(void *user, const char *text, size_t length)
{
}

static frl_error *compare_and_save(frl_comparison *comparison, const frl_options *against,
                                   const char *path)
{
    static const float zeros[COUNT];
    FRL_TRY(frl_comparison_run(comparison, against));
    assert_false(frl_comparison_differs(comparison));
    assert_true(frl_comparison_output(comparison, 0)->error == 0);

    FRL_TRY(frl_comparison_expect(comparison, "abs", FRL_FLOAT32, 4, dims, zeros));
    FRL_TRY(frl_comparison_run(comparison, NULL));
    const frl_difference *first = frl_comparison_first(comparison);
    assert_int_equal(first->chain_length, 2);
    assert_string_equal(frl_layer_origin_name(first->chain[0], 0), "first");
    FRL_TRY(frl_comparison_report(comparison, FRL_REPORT_TEXT, ignore, NULL));
    FRL_TRY(frl_comparison_save_case(comparison, path));

    frl_model *model = NULL;
    FRL_TRY(frl_model_open(path, against, &model));
    const frl_tensor *example =
        frl_graph_input_metadata(frl_model_graph(model, 0), 0, FRL_METADATA_EXAMPLE);
    assert_int_equal(frl_tensor_count(example), COUNT);
    frl_model_free(model);
    return NULL;
}

static frl_error *profile_twice(frl_profile *profile)
{
    FRL_TRY(frl_profile_run(profile));
    FRL_TRY(frl_profile_run(profile));
    uint64_t macs = 0;
    for (size_t i = 0; frl_profile_step(profile, i); i++)
        macs += frl_profile_step(profile, i)->macs;
    assert_int_equal(macs, 2 * PIXELS * CHANNELS * CHANNELS);
    FRL_TRY(frl_profile_report(profile, FRL_REPORT_TRACE, ignore, NULL));
    return frl_profile_report(profile, FRL_REPORT_HTML, ignore, NULL);
}

static frl_error *inspect(frl_runner *runner, const frl_options *against, const char *path)
{
    frl_comparison *comparison = NULL;
    frl_profile *profile = NULL;
    frl_error *error = frl_comparison_create(runner, &comparison);
    if (!error)
        error = compare_and_save(comparison, against, path);
    if (!error)
        error = frl_profile_create(runner, &profile);
    if (!error)
        error = profile_twice(profile);
    frl_profile_free(profile);
    frl_comparison_free(comparison);
    return error;
}

static void each_allocation_may_fail(void **state)
{
    char path[] = "/tmp/ferrule-case-XXXXXX";
    close(mkstemp(path));
    ledger counts = {0};
    frl_options *options = options_from("threads=1");
    frl_options *against = options_from("threads=1 backends=ref optimise=0");
    count_allocations(options, &counts);
    count_allocations(against, &counts);
    frl_graph *graph = NULL;
    frl_runner *runner = NULL;
    assert_ok(frl_graph_create(options, &graph));
    build_residual(graph, dims[1], dims[2]);
    assert_ok(try_runner(graph, options, &runner));
    float x[COUNT];
    fill_floats(x, FRL_COUNT_OF(x), 1);
    assert_ok(frl_runner_set_input(runner, 0, FRL_FLOAT32, 4, dims, x));
    assert_ok(inspect(runner, against, path));

    size_t live = counts.live;
    for (size_t nth = 1; counts.allocations >= counts.failing; nth++) {
        counts.failing = counts.allocations + nth;
        frl_error *error = inspect(runner, against, path);
        assert_true(!error || frl_error_code(error) == FRL_ERROR_MEMORY);
        frl_error_free(error);
        assert_int_equal(counts.live, live);
    }
    frl_runner_free(runner);
    frl_options_free(against);
    frl_options_free(options);
    unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
