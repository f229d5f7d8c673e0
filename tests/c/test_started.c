/* Runs that are started and waited for, on the processor and on an accelerator that completes
 * asynchronously; and their time limit. */
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../plugins/npu.h"
#include "base/pool.h"
#include "samples.h"

#define WITH_NPU "backends=npu,cpu,ref plugins=" PLUGINS "/npu.so "

enum {
    PATIENCE_MS = 60 * 1000, /* only a broken library takes so long */
    FOR_EVER = 1 << 30,
};

typedef struct stream {
    frl_runner *runner;
    float x[COUNT];
} stream;

static frl_network *network_with(frl_graph *graph, frl_options *options)
{
    frl_model *model = NULL;
    frl_network *network = NULL;
    assert_ok(frl_graph_finish(graph, &model));
    assert_ok(frl_network_create(model, options, &network));
    frl_model_free(model);
    frl_options_free(options);
    return network;
}

static frl_network *gated_network(const char *settings, npu_gate *gate)
{
    frl_options *options = options_from(settings);
    *gate = (npu_gate){eventfd(0, 0)};
    assert_ok(frl_options_set_handle(options, "npu.gate", gate));
    return network_with(residual(SIDE, SIDE), options);
}

static void await_arrivals(const npu_gate *gate, size_t count)
{
    for (int waited = 0; gate->arrivals < count; waited++, usleep(1000))
        assert_true(waited < PATIENCE_MS);
}

static void start(stream *self)
{
    static unsigned seed;
    fill_floats(self->x, COUNT, seed++);
    assert_ok(frl_runner_bind_input(self->runner, 0, FRL_FLOAT32, SHAPE, self->x));
    assert_ok(frl_runner_start(self->runner));
}

static bool has_ended(frl_runner *runner, int timeout_ms)
{
    struct pollfd end = {-1, POLLIN};
    assert_ok(frl_runner_descriptor(runner, &end.fd));
    return poll(&end, 1, timeout_ms) == 1;
}

static void collect(const stream *self)
{
    float expected[COUNT];
    expect_residual(self->x, PIXELS, expected);
    assert_true(has_ended(self->runner, PATIENCE_MS));
    assert_ok(frl_runner_wait(self->runner));
    assert_false(has_ended(self->runner, 0));
    assert_memory_equal(frl_tensor_data(frl_runner_output(self->runner, 0)), expected, BYTES);
}

/* Those whose names start so, and that have this nice value. */
static size_t count_threads(const char *prefix, int nice)
{
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    for (const struct dirent *task; (task = readdir(tasks));) {
        char text[300];
        snprintf(text, sizeof text, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(text, "r");
        count += file && fgets(text, sizeof text, file) && !strncmp(text, prefix, strlen(prefix)) &&
                 getpriority(PRIO_PROCESS, (id_t)strtol(task->d_name, NULL, 10)) == nice;
        if (file)
            fclose(file);
    }
    closedir(tasks);
    return count;
}

static void a_warm_start_allocates_nothing(void **state)
{
    ledger counts = {0};
    frl_options *options = options_from("threads=2");
    count_allocations(options, &counts);
    stream one;
    assert_ok(try_runner(residual(FRL_OPEN, SIDE), options, &one.runner));
    start(&one);
    collect(&one);
    const size_t warm = counts.allocations;
    for (int i = 0; i < 20; i++) {
        start(&one);
        collect(&one);
    }
    assert_int_equal(counts.allocations, warm);
    frl_runner_free(one.runner);
    frl_options_free(options);
    assert_int_equal(counts.live, 0);
}

static void calls_out_of_turn_are_refused_or_wait(void **state)
{
    stream one = {runner_for(residual(SIDE, SIDE), WITH_NPU "npu.latency_ms=5")};
    assert_error(frl_runner_wait(one.runner), FRL_ERROR_ARGUMENT, "no run has been started");
    assert_error(frl_runner_start(one.runner), FRL_ERROR_ARGUMENT, "has not been given a value");
    start(&one);
    assert_error(frl_runner_start(one.runner), FRL_ERROR_ARGUMENT, "must be waited for");
    assert_error(frl_runner_run(one.runner), FRL_ERROR_ARGUMENT, "must be waited for");
    assert_ok(frl_runner_set_input(one.runner, 0, FRL_FLOAT32, SHAPE, (float[COUNT]){0}));
    assert_true(has_ended(one.runner, 0));
    collect(&one);
    assert_true(frl_runner_counter(one.runner, "npu.buffer_calls") > 0);
    frl_runner_free(one.runner);
}

/* The sample goes from the device to `cpu` and back. */
static void the_processor_works_while_the_device_does(void **state)
{
    npu_gate gate;
    frl_network *network = gated_network(WITH_NPU, &gate);
    stream held;
    stream other;
    assert_ok(frl_runner_create(network, &held.runner));
    assert_ok(frl_runner_create(network, &other.runner));
    start(&held);
    await_arrivals(&gate, 1);

    const int closed = gate.descriptor;
    gate.descriptor = eventfd(1, 0);
    start(&other);
    collect(&other);
    assert_int_equal(frl_runner_backend_steps(other.runner, 1), 1);
    assert_false(has_ended(held.runner, 0));
    eventfd_write(closed, 1);
    collect(&held);
    frl_runner_free(held.runner);
    frl_runner_free(other.runner);
    frl_network_free(network);
    close(closed);
    close(gate.descriptor);
}

static void no_thread_waits_for_the_device(void **state)
{
    npu_gate gate;
    frl_network *network = gated_network(WITH_NPU "priority=19", &gate);
    const size_t count = frl_usable_cores() + 8;
    stream *streams = test_calloc(count, sizeof *streams);
    for (size_t i = 0; i < count; i++) {
        assert_ok(frl_runner_create(network, &streams[i].runner));
        start(&streams[i]);
    }
    await_arrivals(&gate, count);
    assert_in_range(count_threads("frl-run-", 19), 1, count - 4);
    eventfd_write(gate.descriptor, 1);
    for (size_t i = 0; i < count; i++) {
        collect(&streams[i]);
        frl_runner_free(streams[i].runner);
    }
    test_free(streams);
    frl_network_free(network);
    close(gate.descriptor);
}

static bool is_set(void *flag)
{
    return *(atomic_bool *)flag;
}

static void a_run_on_the_device_can_be_ended_in_every_way(void **state)
{
    npu_gate gate;
    frl_network *network = gated_network(WITH_NPU, &gate);
    stream one;
    stream freed;
    assert_ok(frl_runner_create(network, &one.runner));
    assert_ok(frl_runner_create(network, &freed.runner));
    start(&freed);
    start(&one);
    await_arrivals(&gate, 2);
    frl_runner_free(freed.runner);
    frl_runner_cancel(one.runner);
    assert_error(frl_runner_wait(one.runner), FRL_ERROR_CANCELLED, "the run was cancelled");

    atomic_bool stops = false;
    frl_runner_set_cancel_callback(one.runner, is_set, &stops);
    start(&one);
    await_arrivals(&gate, 3);
    stops = true;
    assert_error(frl_runner_wait(one.runner), FRL_ERROR_CANCELLED, "the run was cancelled");
    stops = false;

    eventfd_write(gate.descriptor, 1);
    start(&one);
    assert_true(has_ended(one.runner, PATIENCE_MS));
    frl_runner_cancel(one.runner); /* too late */
    collect(&one);
    assert_ok(run_residual(one.runner, SIDE, SIDE));
    frl_runner_free(one.runner);
    frl_network_free(network);
    close(gate.descriptor);
}

static void a_fault_of_the_device_comes_from_wait(void **state)
{
    static const char *const settings[] = {WITH_NPU "npu.fail=submit", WITH_NPU "npu.fail=run",
                                           WITH_NPU "npu.fail=wait"};
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        stream one = {runner_for(residual(SIDE, SIDE), settings[i])};
        for (int round = 0; round < 2; round++) {
            start(&one);
            assert_error(frl_runner_wait(one.runner), FRL_ERROR_BACKEND, "planted fault");
        }
        assert_error(frl_runner_run(one.runner), FRL_ERROR_BACKEND, "planted fault");
        frl_runner_free(one.runner);
    }
}

static frl_tensor *add_scalar(frl_graph *graph, frl_type type)
{
    return frl_graph_add_input(graph, "", type, FRL_INTS(1));
}

/* do { y = --n % 2 ? y + y : -y; } while (n > 0), of which the device takes the sum. */
static frl_graph *looping_graph(void)
{
    frl_graph *graph = new_graph();
    frl_graph *body = frl_graph_add_body(graph);
    frl_graph *then = frl_graph_add_body(body);
    frl_graph *otherwise = frl_graph_add_body(body);
    frl_tensor *argument = add_scalar(then, FRL_FLOAT32);
    frl_graph_add_output(then, "", frl_make_binary(FRL_FN_ADD, argument, argument));
    frl_graph_add_output(otherwise, "",
                         frl_make_unary(FRL_FN_NEG, add_scalar(otherwise, FRL_FLOAT32)));

    frl_tensor *n = frl_make_binary_by(FRL_FN_SUB, add_scalar(body, FRL_INT32), 1);
    frl_tensor *is_odd =
        frl_make_binary_by(FRL_FN_GREATER, frl_make_binary_by(FRL_FN_MOD, n, 2), 0);
    frl_layer *branch =
        frl_layer_begin(body, FRL_OP_IF, FRL_TENSORS(is_odd, add_scalar(body, FRL_FLOAT32)));
    frl_layer_set_graph(branch, FRL_ATTR_BODY, then);
    frl_layer_set_graph(branch, FRL_ATTR_ELSE, otherwise);
    frl_tensor *y = frl_layer_end(branch);
    frl_graph_add_output(body, "", frl_make_binary_by(FRL_FN_GREATER, n, 0));
    frl_graph_add_output(body, "", n);
    frl_graph_add_output(body, "", y);
    frl_graph_add_output(body, "", y);

    frl_tensor *turns = frl_graph_add_input(graph, "turns", FRL_INT32, FRL_INTS(1));
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(1));
    frl_layer *loop = frl_layer_begin(
        graph, FRL_OP_LOOP, FRL_TENSORS(frl_make_binary_by(FRL_FN_GREATER, turns, 0), turns, x));
    frl_layer_set_graph(loop, FRL_ATTR_BODY, body);
    frl_layer_set_int(loop, FRL_ATTR_COUNT, 2);
    frl_layer_set_output_count(loop, 3);
    frl_layer_end(loop);
    frl_graph_add_output(graph, "each", frl_layer_result(loop, 2));
    return graph;
}

static frl_runner *looping(const char *settings)
{
    frl_runner *runner = runner_for(looping_graph(), settings);
    assert_ok(frl_runner_set_input(runner, 1, FRL_FLOAT32, FRL_INTS(1), &(float){3}));
    return runner;
}

static frl_error *run_turns(frl_runner *runner, int32_t turns, bool is_started)
{
    assert_ok(frl_runner_set_input(runner, 0, FRL_INT32, FRL_INTS(1), &turns));
    if (!is_started)
        return frl_runner_run(runner);
    assert_ok(frl_runner_start(runner));
    return frl_runner_wait(runner);
}

static void expect_five_turns(const frl_runner *runner)
{
    static const float expected[] = {-3, -6, 6, 12, -12};
    assert_string_equal(FRL_SHAPE_OF(frl_runner_output(runner, 0)), "5x1");
    assert_memory_equal(frl_tensor_data(frl_runner_output(runner, 0)), expected, sizeof expected);
}

static void a_run_resumes_inside_a_branch_inside_a_loop(void **state)
{
    frl_runner *runner = looping(WITH_NPU "npu.latency_ms=2");
    for (int round = 0; round < 2; round++) {
        assert_ok(run_turns(runner, 5, true));
        expect_five_turns(runner);
    }
    assert_int_equal(frl_runner_counter(runner, "npu.submissions"), 4);
    frl_runner_free(runner);
}

static void a_timeout_ends_one_run_and_not_the_next(void **state)
{
    for (int is_started = 0; is_started < 2; is_started++) {
        frl_runner *runner = looping("timeout_ms=500");
        const uint64_t start_ns = frl_now_ns();
        assert_error(run_turns(runner, FOR_EVER, is_started), FRL_ERROR_CANCELLED,
                     "longer than timeout_ms=500");
        assert_true(frl_now_ns() - start_ns >= 500 * UINT64_C(1000000));
        assert_ok(run_turns(runner, 5, is_started));
        expect_five_turns(runner);
        frl_runner_free(runner);

        runner = looping(WITH_NPU "timeout_ms=20 npu.latency_ms=1000000");
        assert_error(run_turns(runner, 5, is_started), FRL_ERROR_CANCELLED, "timeout_ms=20");
        frl_runner_free(runner);
    }
}

typedef struct holdup {
    atomic_size_t arrivals;
    int release; /* an eventfd */
} holdup;

/* An observer that keeps its run on its thread. */
static void hold_up(void *user, const frl_event *event)
{
    holdup *self = user;
    self->arrivals++;
    poll(&(struct pollfd){self->release, POLLIN}, 1, PATIENCE_MS * 2);
}

/* Starts runs that take every turn, and then one that is queued behind them. */
static stream *crowd(const char *settings, holdup *held, size_t *turns)
{
    frl_network *network = network_with(residual(SIDE, SIDE), options_from(settings));
    *turns = FRL_MAX(frl_usable_cores(), (size_t)4);
    *held = (holdup){0, eventfd(0, 0)};
    stream *streams = test_calloc(*turns + 1, sizeof *streams);
    for (size_t i = 0; i <= *turns; i++) {
        assert_ok(frl_runner_create(network, &streams[i].runner));
        frl_runner_observe(streams[i].runner, hold_up, held);
        start(&streams[i]);
        for (int waited = 0; i < *turns && held->arrivals <= i; waited++, usleep(1000))
            assert_true(waited < PATIENCE_MS);
    }
    frl_network_free(network);
    return streams;
}

static void disperse(stream *streams, const holdup *held, size_t turns)
{
    eventfd_write(held->release, 1);
    for (size_t i = 0; i <= turns; i++)
        frl_runner_free(streams[i].runner);
    test_free(streams);
    close(held->release);
}

static void a_queued_run_ends_without_waiting_for_its_turn(void **state)
{
    holdup held;
    size_t turns;
    stream *streams = crowd("", &held, &turns);
    stream *queued = &streams[turns];
    assert_false(has_ended(queued->runner, 20));
    frl_runner_cancel(queued->runner);
    assert_true(has_ended(queued->runner, PATIENCE_MS));
    assert_error(frl_runner_wait(queued->runner), FRL_ERROR_CANCELLED, "the run was cancelled");

    atomic_bool stops = false;
    frl_runner_set_cancel_callback(queued->runner, is_set, &stops);
    start(queued);
    assert_false(has_ended(queued->runner, 20));
    stops = true;
    assert_true(has_ended(queued->runner, PATIENCE_MS));
    assert_error(frl_runner_wait(queued->runner), FRL_ERROR_CANCELLED, "the run was cancelled");

    frl_runner_set_cancel_callback(queued->runner, NULL, NULL);
    start(queued);
    assert_false(has_ended(queued->runner, 20));
    assert_int_equal(held.arrivals, turns);
    eventfd_write(held.release, 1);
    for (size_t i = 0; i <= turns; i++)
        collect(&streams[i]);
    disperse(streams, &held, turns);

    streams = crowd("timeout_ms=1000", &held, &turns);
    assert_true(has_ended(streams[turns].runner, PATIENCE_MS));
    assert_error(frl_runner_wait(streams[turns].runner), FRL_ERROR_CANCELLED, "timeout_ms=1000");
    disperse(streams, &held, turns);
}

static void workers_have_names_and_a_priority(void **state)
{
    frl_runner *runner = runner_for(residual(SIDE, SIDE), "threads=3 priority=19");
    assert_int_equal(count_threads("frl-worker-", 19), 2);
    frl_runner_free(runner);
    frl_options *options = options_from("");
    assert_error(frl_options_set(options, "priority", "20"), FRL_ERROR_OPTION, "from -20 to 19");
    frl_options_free(options);
}

static int use_in_child(stream *one)
{
    frl_error *error = frl_runner_wait(one->runner);
    if (frl_error_code(error) != FRL_ERROR_CANCELLED)
        return 1;
    frl_error_free(error);
    float expected[COUNT];
    expect_residual(one->x, PIXELS, expected);
    if (frl_runner_start(one->runner) || frl_runner_wait(one->runner))
        return 2;
    const float *y = frl_tensor_data(frl_runner_output(one->runner, 0));
    int status = 0;
    for (size_t i = 0; i < COUNT; i++)
        status = y[i] == expected[i] ? status : 3;
    frl_runner_free(one->runner);
    return status;
}

typedef struct forking {
    stream *one;
    pid_t child;
} forking;

static void *fork_and_use(void *argument)
{
    forking *self = argument;
    self->child = fork();
    if (!self->child)
        _exit(use_in_child(self->one));
    return NULL;
}

static void a_fork_leaves_a_started_run_to_the_parent(void **state)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* it cannot start threads after a fork */
#endif
    npu_gate gate;
    frl_network *network = gated_network(WITH_NPU, &gate);
    stream one;
    assert_ok(frl_runner_create(network, &one.runner));
    frl_network_free(network);
    start(&one);
    await_arrivals(&gate, 1);
    /* From the newest thread: qemu 7.2 aborts if the child of any other starts one. */
    forking parent = {&one};
    pthread_t newest;
    assert_int_equal(pthread_create(&newest, NULL, fork_and_use, &parent), 0);
    assert_int_equal(pthread_join(newest, NULL), 0);
    int status = -1;
    assert_int_equal(waitpid(parent.child, &status, 0), parent.child);
    assert_int_equal(status, 0);
    assert_false(has_ended(one.runner, 0));
    eventfd_write(gate.descriptor, 1);
    collect(&one);
    frl_runner_free(one.runner);
    close(gate.descriptor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_warm_start_allocates_nothing),
        cmocka_unit_test(calls_out_of_turn_are_refused_or_wait),
        cmocka_unit_test(the_processor_works_while_the_device_does),
        cmocka_unit_test(no_thread_waits_for_the_device),
        cmocka_unit_test(a_run_on_the_device_can_be_ended_in_every_way),
        cmocka_unit_test(a_fault_of_the_device_comes_from_wait),
        cmocka_unit_test(a_run_resumes_inside_a_branch_inside_a_loop),
        cmocka_unit_test(a_timeout_ends_one_run_and_not_the_next),
        cmocka_unit_test(a_queued_run_ends_without_waiting_for_its_turn),
        cmocka_unit_test(workers_have_names_and_a_priority),
        cmocka_unit_test(a_fork_leaves_a_started_run_to_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
