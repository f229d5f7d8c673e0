/* Inputs, outputs and memory, as a caller sees them. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "samples.h"

static frl_runner *counted_runner(frl_graph *graph, const char *settings, ledger *counts)
{
    frl_options *options = options_from(settings);
    frl_runner *runner = NULL;
    count_allocations(options, counts);
    assert_ok(try_runner(graph, options, &runner));
    frl_options_free(options);
    return runner;
}

static void warm_runs_allocate_nothing_whatever_the_shape(void **state)
{
    ledger counts = {0};
    frl_runner *runner = counted_runner(residual(FRL_OPEN, FRL_OPEN), "threads=2", &counts);
    size_t cold = 0;
    for (int round = 0; round < 3; round++) {
        assert_ok(run_residual(runner, 3, 5));
        assert_ok(run_residual(runner, 64, 70));
        assert_ok(run_residual(runner, 1, 1));
        cold = round ? cold : counts.allocations;
    }
    assert_int_equal(counts.allocations, cold);
    assert_int_equal(frl_runner_counter(runner, "plans_built"), 3);
    frl_runner_free(runner);
    assert_int_equal(counts.live, 0);
}

static void give_zeros(const frl_network *network, frl_runner *runner)
{
    for (size_t i = 0; i < frl_network_input_count(network); i++) {
        const frl_tensor *input = frl_network_input(network, i);
        int64_t dims[FRL_MAX_RANK];
        size_t bytes = frl_type_size(input->type);
        for (int axis = 0; axis < input->rank; axis++) {
            int64_t open = input->rank == 4 && axis > 0 ? 64 : 1;
            dims[axis] = input->dims[axis] == FRL_OPEN ? open : input->dims[axis];
            bytes *= (size_t)dims[axis];
        }
        void *zeros = calloc(bytes, 1);
        assert_ok(frl_runner_set_input(runner, i, input->type, input->rank, dims, zeros));
        free(zeros);
    }
}

static void warm_runs_of_published_models_allocate_nothing(void **state)
{
    static const char *const models[] = {"kws_dscnn_i8.tflite", "blazeface_f16.tflite",
                                         "mobilenet_v1_025_224_u8.tflite", "mnist_f32.onnx",
                                         "yunet_dynamic_f32.onnx"};
    const char *corpus = getenv("FERRULE_CORPUS");
    char path[4096];
    snprintf(path, sizeof path, "%s/models", corpus ? corpus : "");
    if (!corpus || access(path, R_OK))
        skip();
    for (size_t i = 0; i < FRL_COUNT_OF(models); i++) {
        ledger counts = {0};
        frl_options *options = options_from("threads=2");
        frl_model *model = NULL;
        frl_network *network = NULL;
        frl_runner *runner = NULL;
        count_allocations(options, &counts);
        snprintf(path, sizeof path, "%s/models/%s", corpus, models[i]);
        assert_ok(frl_model_open(path, options, &model));
        assert_ok(frl_network_create(model, options, &network));
        assert_ok(frl_runner_create(network, &runner));
        give_zeros(network, runner);
        assert_ok(frl_runner_run(runner));

        size_t cold = counts.allocations;
        give_zeros(network, runner);
        assert_ok(frl_runner_run(runner));
        assert_int_equal(counts.allocations, cold);
        frl_model_free(model);
        frl_network_free(network);
        frl_runner_free(runner);
        frl_options_free(options);
        assert_int_equal(counts.live, 0);
    }
}

static void a_new_shape_packs_nothing_and_the_cache_is_bounded(void **state)
{
    ledger counts = {0};
    frl_runner *runner = counted_runner(residual(FRL_OPEN, FRL_OPEN), "plan_cache=2", &counts);
    size_t live = 0;
    uint64_t packed = 0;
    for (int64_t width = 300; width > 100; width--) {
        assert_ok(run_residual(runner, 2, width));
        live = width == 290 ? counts.live : live;
        packed = width == 300 ? frl_runner_counter(runner, "weights_packed") : packed;
    }
    assert_int_equal(frl_runner_counter(runner, "plans_built"), 200);
    assert_int_equal(frl_runner_counter(runner, "weights_packed"), packed);
    assert_in_range(counts.live, 1, live + live / 4);
    frl_runner_free(runner);
}

static void a_wrong_input_is_named_with_the_cause(void **state)
{
    frl_runner *runner = runner_for(residual(SIDE, SIDE), "");
    float x[COUNT] = {0};
    assert_error(frl_runner_run(runner), FRL_ERROR_ARGUMENT,
                 "input 'x' has not been given a value");
    assert_error(frl_runner_set_input(runner, 0, FRL_UINT8, SHAPE, x), FRL_ERROR_INPUT,
                 "input 'x': it must be float32 but is uint8");
    assert_error(frl_runner_set_input(runner, 0, FRL_FLOAT32, FRL_INTS(1, CHANNELS, SIDE, SIDE), x),
                 FRL_ERROR_INPUT, "must be 1x4x4x8 but is 1x8x4x4; the model takes channels last");
    assert_error(frl_runner_set_input(runner, 0, FRL_FLOAT32, FRL_INTS(1, -1, SIDE, CHANNELS), x),
                 FRL_ERROR_INPUT, "but is 1x?x4x8");
    assert_error(frl_runner_set_input(runner, 1, FRL_FLOAT32, SHAPE, x), FRL_ERROR_ARGUMENT,
                 "no input 1");
    assert_error(frl_runner_set_input(runner, 0, FRL_FLOAT32, SHAPE, NULL), FRL_ERROR_ARGUMENT,
                 "NULL");
    assert_ok(run_residual(runner, SIDE, SIDE));
    frl_runner_free(runner);
}

static void shapes_that_the_layers_refuse_are_blamed_on_the_input(void **state)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(1, 1, 1, FRL_OPEN));
    frl_graph_name_layers(graph, "head");
    frl_graph_add_output(graph, "y", add_pointwise(x, 1));
    frl_runner *runner = runner_for(graph, "");
    assert_ok(frl_runner_set_shape(runner, 0, FRL_INTS(1, 1, 1, 3)));
    assert_error(frl_runner_prepare(runner), FRL_ERROR_INPUT, "layer 0 'head' (conv): ");
    assert_error(frl_runner_prepare(runner), FRL_ERROR_INPUT, "given 'x' as 1x1x1x3");
    frl_runner_free(runner);
}

static void bound_memory_is_used_in_turn_without_a_copy(void **state)
{
    ledger counts = {0};
    frl_runner *runner = counted_runner(residual(SIDE, SIDE), "", &counts);
    float frames[3][COUNT];
    float results[3][COUNT];
    float expected[COUNT];
    size_t cold = 0;
    for (unsigned turn = 0; turn < 7; turn++) {
        float *x = frames[turn % 3];
        float *y = results[turn % 3];
        fill_floats(x, COUNT, turn);
        assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, SHAPE, x));
        assert_ok(frl_runner_bind_output(runner, 0, y, BYTES));
        assert_ok(frl_runner_run(runner));
        expect_residual(x, PIXELS, expected);
        assert_memory_equal(y, expected, BYTES);
        assert_ptr_equal(frl_tensor_data(frl_runner_output(runner, 0)), y);
        assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), 0);
        cold = turn ? cold : counts.allocations;
    }
    assert_int_equal(counts.allocations, cold);
    assert_int_equal(frl_runner_counter(runner, "held_bytes"),
                     frl_runner_counter(runner, "arena_bytes"));

    assert_ok(frl_runner_bind_output(runner, 0, results[0], BYTES - 1));
    assert_error(frl_runner_run(runner), FRL_ERROR_INPUT, "takes 512 bytes, but 511 are bound");
    assert_ok(frl_runner_bind_output(runner, 0, NULL, 0));
    assert_ok(run_residual(runner, SIDE, SIDE));
    assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), BYTES);
    frl_runner_free(runner);
}

static void memory_at_an_odd_address_is_copied(void **state)
{
    frl_runner *runner = runner_for(residual(SIDE, SIDE), "");
    float x[COUNT];
    float expected[COUNT];
    _Alignas(float) char odd[2][BYTES + 4];
    fill_floats(x, COUNT, 5);
    expect_residual(x, PIXELS, expected);
    memcpy(odd[0] + 1, x, BYTES);
    assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, SHAPE, odd[0] + 1));
    assert_ok(frl_runner_bind_output(runner, 0, odd[1] + 1, BYTES));
    assert_ok(frl_runner_run(runner));
    assert_memory_equal(odd[1] + 1, expected, BYTES);
    assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), 2 * BYTES);
    frl_runner_free(runner);
}

static void outputs_may_be_inputs_constants_or_each_other(void **state)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_INT64, FRL_INTS(FRL_OPEN));
    frl_tensor *negated = frl_make_unary(FRL_FN_NEG, x);
    frl_tensor *outputs[] = {x,
                             negated,
                             negated,
                             frl_make_ints(graph, FRL_INTS(7)),
                             frl_make_shape(x),
                             frl_make_reshape(x, FRL_INTS(-1))};
    const int64_t firsts[] = {5, -5, -5, 7, 2, 5};
    for (size_t i = 0; i < FRL_COUNT_OF(outputs); i++)
        frl_graph_add_output(graph, "y", outputs[i]);
    frl_runner *runner = runner_for(graph, "");
    int64_t results[FRL_COUNT_OF(outputs)][2];
    assert_ok(frl_runner_set_input(runner, 0, FRL_INT64, FRL_INTS(2), (int64_t[]){5, 6}));
    for (size_t i = 0; i < FRL_COUNT_OF(outputs); i++)
        assert_ok(frl_runner_bind_output(runner, i, results[i], sizeof results[i]));
    assert_ok(frl_runner_run(runner));
    for (size_t i = 0; i < FRL_COUNT_OF(outputs); i++)
        assert_int_equal(results[i][0], firsts[i]);
    assert_string_equal(frl_tensor_name(frl_runner_output(runner, 2)), "y_2");
    frl_runner_free(runner);
}

static void sizes_come_before_memory_which_can_be_given_back(void **state)
{
    ledger counts = {0};
    frl_runner *runner = counted_runner(residual(FRL_OPEN, FRL_OPEN), "backends=ref", &counts);
    assert_error(frl_runner_prepare(runner), FRL_ERROR_ARGUMENT, "has not been given a shape");
    assert_ok(frl_runner_set_shape(runner, 0, SHAPE));
    assert_ok(frl_runner_prepare(runner));
    uint64_t arena = frl_runner_counter(runner, "arena_bytes");
    assert_true(arena >= 2 * (uint64_t)BYTES);
    assert_int_equal(frl_runner_counter(runner, "boundary_bytes"), 2 * BYTES);
    assert_int_equal(frl_runner_counter(runner, "held_bytes"), 0);
    assert_int_equal(frl_tensor_bytes(frl_runner_output(runner, 0)), BYTES);

    float x[COUNT];
    float expected[COUNT];
    fill_floats(x, COUNT, 9);
    expect_residual(x, PIXELS, expected);
    assert_ok(frl_runner_set_input(runner, 0, FRL_FLOAT32, SHAPE, x));
    for (int round = 0; round < 3; round++) {
        if (round < 2)
            assert_ok(frl_runner_acquire(runner));
        size_t before = counts.allocations;
        assert_ok(frl_runner_run(runner));
        assert_true((counts.allocations == before) == (round < 2));
        assert_memory_equal(frl_tensor_data(frl_runner_output(runner, 0)), expected, BYTES);
        assert_int_equal(frl_runner_counter(runner, "held_bytes"), arena + 2 * (uint64_t)BYTES);
        frl_runner_release(runner);
        assert_int_equal(frl_runner_counter(runner, "held_bytes"), BYTES);
        assert_null(frl_tensor_data(frl_runner_output(runner, 0)));
    }
    frl_runner_free(runner);
}

static void runs_work_in_an_arena_that_the_caller_lends(void **state)
{
    static const char *const settings[] = {"backends=ref", "backends=ref memory_strategy=buffers"};
    static _Alignas(64) char arenas[2][4 * BYTES];
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        ledger counts = {0};
        frl_runner *runner = counted_runner(residual(FRL_OPEN, FRL_OPEN), settings[i], &counts);
        assert_ok(run_residual(runner, 3, 1));
        size_t needed = (size_t)frl_runner_counter(runner, "arena_bytes");
        size_t allocations = counts.allocations;
        assert_error(frl_runner_bind_arena(runner, arenas[0] + 8, needed), FRL_ERROR_ARGUMENT,
                     "aligned");
        for (size_t turn = 0; turn < 2; turn++) {
            memset(arenas, 0, sizeof arenas);
            assert_ok(frl_runner_bind_arena(runner, arenas[turn], needed));
            assert_ok(run_residual(runner, 3, 1));
            assert_memory_not_equal(arenas[turn], arenas[!turn], needed);
            assert_memory_equal(arenas[turn] + needed, arenas[!turn], sizeof *arenas - needed);
        }
        assert_int_equal(counts.allocations, allocations);
        assert_error(run_residual(runner, SIDE, SIDE), FRL_ERROR_LIMIT, "needs an arena of");
        assert_ok(frl_runner_bind_arena(runner, NULL, 0));
        assert_ok(run_residual(runner, SIDE, SIDE));
        frl_runner_free(runner);
    }
}

static void memory_limit_refuses_before_allocating(void **state)
{
    frl_runner *runner = runner_for(residual(FRL_OPEN, FRL_OPEN), "memory_limit=256K");
    assert_ok(run_residual(runner, SIDE, SIDE));
    uint64_t held = frl_runner_counter(runner, "held_bytes");
    assert_ok(frl_runner_set_shape(runner, 0, FRL_INTS(1, 2000, 2000, CHANNELS)));
    assert_error(frl_runner_acquire(runner), FRL_ERROR_LIMIT, "memory_limit is 262144");
    assert_int_equal(frl_runner_counter(runner, "held_bytes"), held);
    assert_ok(run_residual(runner, SIDE, SIDE));
    frl_runner_free(runner);

    frl_options *options = options_from("memory_limit=100");
    assert_error(try_runner(residual(SIDE, SIDE), options, &runner), FRL_ERROR_LIMIT,
                 "memory_limit");
    frl_options_free(options);
}

static frl_error *all_at_zero(void *user, const frl_memory_request *request)
{
    return NULL;
}

static frl_error *a_buffer_each(void *user, const frl_memory_request *request)
{
    for (size_t i = 0; i < request->count; i++) {
        request->buffers[i] = i;
        *(size_t *)user += request->bytes[i];
    }
    return NULL;
}

static void a_callers_strategy_is_used_and_checked(void **state)
{
    frl_options *options = options_from("backends=ref in_place=0");
    frl_runner *runner = NULL;
    size_t total = 0;
    frl_options_set_memory_strategy(options, a_buffer_each, &total);
    assert_ok(try_runner(residual(SIDE, SIDE), options, &runner));
    assert_ok(run_residual(runner, SIDE, SIDE));
    assert_true(total >= 3 * (size_t)BYTES);
    assert_int_equal(frl_runner_counter(runner, "arena_bytes"), total);
    frl_runner_free(runner);

    frl_options_set_memory_strategy(options, all_at_zero, NULL);
    assert_error(try_runner(residual(SIDE, SIDE), options, &runner), FRL_ERROR_BACKEND,
                 "overlap, and both are alive at step");
    frl_options_free(options);
}

static void options_are_checked_and_the_nearest_suggested(void **state)
{
    assert_options_refused("backends=rfe", "unknown backend 'rfe'; did you mean 'ref'?");
    assert_options_refused("backends=,", "empty");
    assert_options_refused("cpu.is=avx2", "did you mean 'cpu.isa'?");
    assert_options_refused("shape.z=1x2x2x8", "no input 'z'; did you mean 'x'?");
    assert_options_refused("signature=mian", "did you mean 'main'?");
    frl_options *options = options_from("");
    assert_error(frl_options_set(options, "optimize", "1"), FRL_ERROR_OPTION, "mean 'optimise'?");
    assert_error(frl_options_set(options, "rounding", "up"), FRL_ERROR_OPTION, "float or fixed");
    assert_error(frl_options_set(options, "threads", "-1"), FRL_ERROR_OPTION, "from 0 to 256");
    assert_error(frl_options_set(options, "memory_limit", "1Q"), FRL_ERROR_OPTION, "a size");
    assert_error(frl_options_set(options, "shape.x", "1x"), FRL_ERROR_OPTION, "a shape");
    frl_options_free(options);

    frl_runner *runner = runner_for(residual(1, 1), "backends=CpuRef shape.x=1x3x2x8");
    assert_ok(run_residual(runner, 3, 2));
    frl_runner_free(runner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warm_runs_allocate_nothing_whatever_the_shape),
        cmocka_unit_test(warm_runs_of_published_models_allocate_nothing),
        cmocka_unit_test(a_new_shape_packs_nothing_and_the_cache_is_bounded),
        cmocka_unit_test(a_wrong_input_is_named_with_the_cause),
        cmocka_unit_test(shapes_that_the_layers_refuse_are_blamed_on_the_input),
        cmocka_unit_test(bound_memory_is_used_in_turn_without_a_copy),
        cmocka_unit_test(memory_at_an_odd_address_is_copied),
        cmocka_unit_test(outputs_may_be_inputs_constants_or_each_other),
        cmocka_unit_test(sizes_come_before_memory_which_can_be_given_back),
        cmocka_unit_test(runs_work_in_an_arena_that_the_caller_lends),
        cmocka_unit_test(memory_limit_refuses_before_allocating),
        cmocka_unit_test(a_callers_strategy_is_used_and_checked),
        cmocka_unit_test(options_are_checked_and_the_nearest_suggested),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
