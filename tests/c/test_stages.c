/* Shapes that depend on values, branches, loops and state. */
#include <pthread.h>
#include <unistd.h>

#include "samples.h"

static void give_ints(frl_runner *runner, size_t index, size_t count, const int64_t *values)
{
    assert_ok(frl_runner_set_input(runner, index, FRL_INT64, FRL_INTS((int64_t)count), values));
}

static void expect_ints(const frl_runner *runner, size_t index, const char *shape, size_t count,
                        const int64_t *values)
{
    const frl_tensor *output = frl_runner_output(runner, index);
    assert_string_equal(FRL_SHAPE_OF(output), shape);
    assert_memory_equal(frl_tensor_data(output), values, count * sizeof *values);
}

static frl_tensor *add_ints(frl_graph *graph, const char *name)
{
    return frl_graph_add_input(graph, name, FRL_INT64, FRL_INTS(FRL_OPEN));
}

static void a_reshape_by_an_input_runs_in_two_stages(void **state)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_make_unary(FRL_FN_NEG, add_ints(graph, "x"));
    frl_tensor *reshaped =
        frl_make_bound(FRL_OP_RESHAPE, x, FRL_ATTR_SHAPE, add_ints(graph, "shape"));
    frl_graph_add_output(graph, "y", frl_make_transpose(reshaped, FRL_INTS(1, 0)));
    frl_runner *runner = runner_for(graph, "");
    give_ints(runner, 0, FRL_INTS(1, 2, 3, 4, 5, 6));
    assert_ok(frl_runner_set_shape(runner, 1, FRL_INTS(2)));
    assert_ok(frl_runner_prepare(runner));
    assert_int_equal(frl_tensor_rank(frl_runner_output(runner, 0)), FRL_OPEN);

    for (int round = 0; round < 2; round++) {
        give_ints(runner, 1, FRL_INTS(2, 3));
        assert_ok(frl_runner_run(runner));
        expect_ints(runner, 0, "3x2", FRL_INTS(-1, -4, -2, -5, -3, -6));
        give_ints(runner, 1, FRL_INTS(3, -1));
        assert_ok(frl_runner_run(runner));
        expect_ints(runner, 0, "2x3", FRL_INTS(-1, -3, -5, -2, -4, -6));
    }
    assert_int_equal(frl_runner_counter(runner, "stages"), 2);
    assert_int_equal(frl_runner_counter(runner, "plans_built"), 3);
    give_ints(runner, 1, FRL_INTS(4, 4));
    assert_error(frl_runner_run(runner), FRL_ERROR_INPUT, "(reshape)");
    frl_runner_free(runner);
}

static void shape_arithmetic_needs_no_second_stage(void **state)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = add_ints(graph, "x");
    frl_tensor *half = frl_make_binary_by(FRL_FN_DIV, frl_make_shape(x), 2);
    frl_graph_add_output(graph, "y", frl_make_bound(FRL_OP_SLICE, x, FRL_ATTR_STARTS, half));
    frl_runner *runner = runner_for(graph, "");
    give_ints(runner, 0, FRL_INTS(1, 2, 3, 4, 5));
    assert_ok(frl_runner_run(runner));
    expect_ints(runner, 0, "3", FRL_INTS(3, 4, 5));
    assert_int_equal(frl_runner_counter(runner, "stages"), 1);
    frl_runner_free(runner);
}

/* if (condition) -x else x joined to itself */
static frl_runner *branching(bool by_shape)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = add_ints(graph, "x");
    frl_tensor *tested = by_shape ? frl_make_shape(x) : frl_make_slice(x, 0, 0, 1);
    frl_graph *then = frl_graph_add_body(graph);
    frl_graph *otherwise = frl_graph_add_body(graph);
    frl_graph_add_output(then, "", frl_make_unary(FRL_FN_NEG, add_ints(then, "")));
    frl_tensor *argument = add_ints(otherwise, "");
    frl_graph_add_output(otherwise, "", frl_make_concat(0, FRL_TENSORS(argument, argument)));

    frl_layer *branch = frl_layer_begin(
        graph, FRL_OP_IF, FRL_TENSORS(frl_make_binary_by(FRL_FN_GREATER, tested, 1), x));
    frl_layer_set_graph(branch, FRL_ATTR_BODY, then);
    frl_layer_set_graph(branch, FRL_ATTR_ELSE, otherwise);
    frl_graph_add_output(graph, "y", frl_make_binary_by(FRL_FN_ADD, frl_layer_end(branch), 10));
    return runner_for(graph, "");
}

static void a_branch_on_shapes_is_built_in_and_one_on_values_is_run(void **state)
{
    for (int by_shape = 0; by_shape < 2; by_shape++) {
        frl_runner *runner = branching(by_shape);
        give_ints(runner, 0, FRL_INTS(2, 3));
        assert_ok(frl_runner_run(runner));
        expect_ints(runner, 0, "2", FRL_INTS(8, 7));
        give_ints(runner, 0, FRL_INTS(1));
        assert_ok(frl_runner_run(runner));
        expect_ints(runner, 0, "2", FRL_INTS(11, 11));
        assert_int_equal(frl_runner_counter(runner, "stages"), by_shape ? 1 : 3);
        frl_runner_free(runner);
    }
}

/* while (a < limit) { stack a; a, b = b, a + b; } */
static frl_runner *fibonacci(const char *settings)
{
    frl_graph *graph = new_graph();
    frl_tensor *first = add_ints(graph, "first");
    frl_tensor *limit = add_ints(graph, "limit");
    frl_graph *body = frl_graph_add_body(graph);
    frl_tensor *a = frl_graph_add_input(body, "a", FRL_INT64, FRL_INTS(1));
    frl_tensor *b = add_ints(body, "b");
    frl_graph_add_output(body, "", frl_make_binary(FRL_FN_LESS, b, add_ints(body, "limit")));
    frl_graph_add_output(body, "", b);
    frl_graph_add_output(body, "", frl_make_binary(FRL_FN_ADD, a, b));
    frl_graph_add_output(body, "", a);

    frl_layer *loop = frl_layer_begin(
        graph, FRL_OP_LOOP,
        FRL_TENSORS(frl_make_binary(FRL_FN_LESS, first, limit), first, first, limit));
    frl_layer_set_graph(loop, FRL_ATTR_BODY, body);
    frl_layer_set_int(loop, FRL_ATTR_COUNT, 2);
    frl_layer_set_output_count(loop, 3);
    frl_graph_add_output(graph, "a", frl_layer_end(loop));
    frl_graph_add_output(graph, "all", frl_layer_result(loop, 2));
    return runner_for(graph, settings);
}

static void a_loop_whose_shapes_stay_is_planned_once(void **state)
{
    frl_runner *runner = fibonacci("");
    give_ints(runner, 0, FRL_INTS(1));
    give_ints(runner, 1, FRL_INTS(20));
    assert_ok(frl_runner_run(runner));
    expect_ints(runner, 0, "1", FRL_INTS(21));
    expect_ints(runner, 1, "7x1", FRL_INTS(1, 1, 2, 3, 5, 8, 13));
    give_ints(runner, 1, FRL_INTS(0));
    assert_ok(frl_runner_run(runner));
    expect_ints(runner, 0, "1", FRL_INTS(1));
    assert_string_equal(FRL_SHAPE_OF(frl_runner_output(runner, 1)), "0x1");
    assert_int_equal(frl_runner_counter(runner, "plans_built"), 2); /* before the loop, and in it */
    frl_runner_free(runner);
}

static void *cancel_soon(void *runner)
{
    usleep(20000);
    frl_runner_cancel(runner);
    return NULL;
}

static void an_endless_loop_can_be_cancelled(void **state)
{
    frl_runner *runner = fibonacci("memory_limit=1024M");
    give_ints(runner, 0, FRL_INTS(0));
    give_ints(runner, 1, FRL_INTS(1));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_soon, runner), 0);
    assert_error(frl_runner_run(runner), FRL_ERROR_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    give_ints(runner, 0, FRL_INTS(1));
    assert_ok(frl_runner_run(runner));
    frl_runner_free(runner);
}

static void memory_limit_holds_for_all_stages_together(void **state)
{
    frl_runner *runner = fibonacci("memory_limit=4K");
    give_ints(runner, 0, FRL_INTS(0));
    give_ints(runner, 1, FRL_INTS(1));
    assert_error(frl_runner_run(runner), FRL_ERROR_LIMIT, "memory_limit is 4096");
    assert_in_range(frl_runner_counter(runner, "held_bytes"), 1024, 4096);
    give_ints(runner, 0, FRL_INTS(1));
    assert_ok(frl_runner_run(runner));
    frl_runner_free(runner);
}

static void state_lasts_until_it_is_reset(void **state)
{
    frl_graph *graph = new_graph();
    frl_tensor *total = frl_graph_add_state(graph, "total", frl_make_ints(graph, FRL_INTS(100)));
    frl_graph_update_state(graph, total, frl_make_binary(FRL_FN_ADD, total, add_ints(graph, "x")));
    frl_graph_add_output(graph, "before", total);
    frl_runner *runner = runner_for(graph, "");
    give_ints(runner, 0, FRL_INTS(5));
    for (int64_t run = 0; run < 3; run++) {
        assert_ok(frl_runner_run(runner));
        expect_ints(runner, 0, "1", FRL_INTS(100 + 5 * run));
        frl_runner_release(runner);
    }
    give_ints(runner, 0, FRL_INTS(1, 2));
    assert_error(frl_runner_run(runner), FRL_ERROR_INPUT, "'total' is 1 but its next value is 2");
    give_ints(runner, 0, FRL_INTS(1));
    assert_ok(frl_runner_run(runner));
    expect_ints(runner, 0, "1", FRL_INTS(115));
    frl_runner_reset(runner);
    assert_ok(frl_runner_run(runner));
    expect_ints(runner, 0, "1", FRL_INTS(100));
    frl_runner_free(runner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reshape_by_an_input_runs_in_two_stages),
        cmocka_unit_test(shape_arithmetic_needs_no_second_stage),
        cmocka_unit_test(a_branch_on_shapes_is_built_in_and_one_on_values_is_run),
        cmocka_unit_test(a_loop_whose_shapes_stay_is_planned_once),
        cmocka_unit_test(an_endless_loop_can_be_cancelled),
        cmocka_unit_test(memory_limit_holds_for_all_stages_together),
        cmocka_unit_test(state_lasts_until_it_is_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
