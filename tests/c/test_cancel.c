/* Cancels loading, planning and running at each point where they ask, in turn. */
#include "samples.h"

enum {
    LARGE_SIDE = 96 /* so that threads share the work */
};

static const char *const settings[] = {
    "backends=ref",
    "backends=cpu threads=1",
    "backends=cpu threads=4",
    "backends=cpu threads=4 optimise=0",
    ("backends=npu,ref plugins=" PLUGINS "/npu.so"),
};

/* It says yes only once, so whoever hears that must see to the rest. */
static bool count_down(void *left)
{
    return atomic_fetch_sub((atomic_long *)left, 1) == 0;
}

/* Each of the first, and then ever fewer. */
static long next_point(long point)
{
    return point + 1 + point / 16;
}

static frl_error *load(const char *setting, ledger *counts, atomic_long *left, frl_runner **runner)
{
    frl_options *options = options_from(setting);
    count_allocations(options, counts);
    frl_options_set_cancel_callback(options, count_down, left);
    frl_error *error = try_runner(residual(SIDE, SIDE), options, runner);
    frl_options_free(options);
    return error;
}

static void a_cancelled_load_leaves_nothing_behind(void **state)
{
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        ledger counts = {0};
        frl_runner *runner = NULL;
        long point = 0;
        for (; !runner; point++) {
            atomic_long left = point;
            frl_error *error = load(settings[i], &counts, &left, &runner);
            if (left >= 0) {
                assert_ok(error);
                continue;
            }
            assert_error(error, FRL_ERROR_CANCELLED, "loading was cancelled");
            assert_int_equal(counts.live, 0);
        }
        assert_true(point > 4);
        assert_ok(run_residual(runner, SIDE, SIDE));
        frl_runner_free(runner);
    }
}

/* Each first run plans and packs. */
static void the_run_after_a_cancelled_one_is_right(void **state)
{
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        long point = 0;
        for (bool was_reached = true; was_reached; point = next_point(point)) {
            frl_runner *runner = runner_for(residual(FRL_OPEN, LARGE_SIDE), settings[i]);
            atomic_long left = point;
            frl_runner_set_cancel_callback(runner, count_down, &left);
            frl_error *error = run_residual(runner, LARGE_SIDE, LARGE_SIDE);
            was_reached = left < 0;
            if (was_reached)
                assert_error(error, FRL_ERROR_CANCELLED, "the run was cancelled");
            else
                assert_ok(error);
            frl_runner_set_cancel_callback(runner, NULL, NULL);
            assert_ok(run_residual(runner, LARGE_SIDE, LARGE_SIDE));
            frl_runner_free(runner);
        }
        assert_true(point > 8);
    }
}

static void reset_clears_a_pending_cancellation(void **state)
{
    frl_runner *runner = runner_for(residual(SIDE, SIDE), "");
    frl_runner_cancel(runner);
    frl_runner_reset(runner);
    assert_ok(run_residual(runner, SIDE, SIDE));
    frl_runner_free(runner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cancelled_load_leaves_nothing_behind),
        cmocka_unit_test(the_run_after_a_cancelled_one_is_right),
        cmocka_unit_test(reset_clears_a_pending_cancellation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
