/* How the opencl backend treats its driver, which here is a fake that computes nothing. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../plugins/fake_opencl.h"
#include "base/error.h"
#include "samples.h"

#define FAKE PLUGINS "/fake/opencl.so"

static fake_driver *driver;
static frl_cl_api api;
static char warnings[4096];
static char folder[] = "/tmp/ferrule-opencl-XXXXXX";

static void note(void *user, frl_severity severity, const char *message)
{
    const size_t used = strlen(warnings);
    if (severity == FRL_LOG_WARNING)
        snprintf(warnings + used, sizeof warnings - used, "%s\n", message);
}

/* Removes the cache's files, or else changes a byte of each. */
static void spoil_cache(bool removes)
{
    DIR *listing = opendir(folder);
    assert_non_null(listing);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[512];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r+");
        if (!file)
            continue;
        assert_int_equal(removes ? remove(path) : fseek(file, -3, SEEK_END), 0);
        fputc('?', file);
        fclose(file);
    }
    closedir(listing);
}

static int reset(void **state)
{
    *driver = (fake_driver){
        .memory_left = SIZE_MAX, .largest_buffer = 16384, .live_objects = driver->live_objects};
    warnings[0] = '\0';
    return 0;
}

static int check_nothing_is_left(void **state)
{
    spoil_cache(true);
    return driver->live_objects != 0;
}

static frl_options *fake_options(const char *settings)
{
    frl_options *options = options_from(settings);
    assert_ok(frl_options_set(options, "opencl.library", FAKE));
    frl_options_set_logger(options, note, NULL);
    return options;
}

/* With a tunable kernel, a fused one, and one that checks indices. */
static frl_graph *gathered_residual(void)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, 4, (int64_t[]){1, 4, 4, CHANNELS});
    frl_tensor *y = frl_make_binary(FRL_FN_ADD, add_pointwise(x, 1), x);
    frl_tensor *indices =
        frl_graph_add_constant(graph, FRL_INT32, 1, (int64_t[]){3}, (int32_t[]){5, 0, 2});
    frl_layer *gather = frl_layer_begin(graph, FRL_OP_GATHER, 2, (frl_tensor *[]){y, indices});
    frl_graph_add_output(graph, "y", frl_layer_end(gather));
    return graph;
}

static frl_error *run_on_host(frl_runner *runner, int64_t height)
{
    static const float x[16 * 4 * CHANNELS];
    FRL_TRY(
        frl_runner_set_input(runner, 0, FRL_FLOAT32, 4, (int64_t[]){1, height, 4, CHANNELS}, x));
    return frl_runner_run(runner);
}

/* ---- Each call fails in turn ---- */

typedef struct caller {
    cl_context context;
    cl_command_queue queue;
    cl_mem memory;
    frl_model *model;
    frl_network *network;
    frl_runner *runner;
    frl_buffer *buffer;
} caller;

static void ignore_event(void *user, const frl_event *event)
{
}

static frl_error *use_everything(caller *own, const frl_options *options)
{
    FRL_TRY(frl_graph_finish(gathered_residual(), &own->model));
    FRL_TRY(frl_network_create(own->model, options, &own->network));
    FRL_TRY(frl_runner_create(own->network, &own->runner));
    FRL_TRY(run_on_host(own->runner, 4));
    FRL_TRY(frl_runner_start(own->runner));
    FRL_TRY(frl_runner_wait(own->runner));
    frl_runner_observe(own->runner, ignore_event, NULL);
    FRL_TRY(frl_runner_run(own->runner));
    if (!own->memory)
        return NULL;
    const frl_source source = {sizeof source, "cl_mem", own->memory, .offset = 64, .bytes = 512};
    FRL_TRY(frl_buffer_import(own->network, NULL, &source, &own->buffer));
    FRL_TRY(frl_runner_bind_input_buffer(own->runner, 0, FRL_FLOAT32, 4,
                                         (int64_t[]){1, 4, 4, CHANNELS}, own->buffer));
    return frl_runner_run(own->runner);
}

/* `handle` names what the caller lends, if anything. Returns how many calls the backend made. */
static size_t attempt(const char *settings, const char *handle, size_t failing, ledger *counts,
                      frl_error **error)
{
    caller own = {0};
    cl_int status = 0;
    frl_options *options = fake_options(settings);
    assert_ok(frl_options_set(options, "cache_dir", folder));
    count_allocations(options, counts);
    reset(NULL);
    if (handle) {
        own.context = api.CreateContext(NULL, 0, NULL, NULL, NULL, &status);
        own.queue = api.CreateCommandQueue(own.context, NULL, 0, &status);
        own.memory = api.CreateBuffer(own.context, 0, 1024, NULL, &status);
        void *lent = strstr(handle, "queue") ? (void *)own.queue : (void *)own.context;
        assert_ok(frl_options_set_handle(options, handle, lent));
    }
    driver->call_count = 0;
    driver->failing_call = failing;
    *error = use_everything(&own, options);
    frl_runner_free(own.runner);
    frl_buffer_free(own.buffer);
    frl_network_free(own.network);
    frl_model_free(own.model);
    frl_options_free(options);
    const size_t calls = driver->call_count;
    if (handle) {
        api.ReleaseMemObject(own.memory);
        api.ReleaseCommandQueue(own.queue);
        api.ReleaseContext(own.context);
    }
    assert_int_equal(driver->live_objects, 0);
    assert_int_equal(counts->live, 0);
    return calls;
}

static void fail_each_call(const char *settings, const char *handle, bool is_warm, bool *covered)
{
    static const char *const names[] = {
#define NAME_OF(name) "cl" #name,
        FRL_CL_FUNCTIONS(NAME_OF)};
    for (size_t failing = 1;; failing++) {
        frl_error *error = NULL;
        spoil_cache(true);
        if (is_warm)
            attempt(settings, handle, 0, &(ledger){0}, &error);
        assert_ok(error);
        if (attempt(settings, handle, failing, &(ledger){0}, &error) < failing) {
            assert_ok(error);
            assert_string_equal(warnings, "");
            return;
        }
        const char *name = names[driver->failed];
        if (!strstr(error ? frl_error_message(error) : warnings, name))
            fail_msg("call %zu, to %s, failed unreported", failing, name);
        covered[driver->failed] = true;
        frl_error_free(error);
    }
}

static void test_each_call_that_fails_is_reported_and_nothing_leaks(void **state)
{
    /* The log is only read after a build has failed, and long runs have a test of their own. The
     * rest are for devices that share memory, which board_opencl.c poses as. */
    bool covered[FAKE_FUNCTION_COUNT] = {[FAKE_GetProgramBuildInfo] = true,
                                         [FAKE_WaitForEvents] = true,
                                         [FAKE_GetExtensionFunctionAddressForPlatform] = true,
                                         [FAKE_EnqueueMapBuffer] = true,
                                         [FAKE_EnqueueUnmapMemObject] = true};
    fail_each_call("backends=opencl", NULL, false, covered);
    fail_each_call("backends=opencl opencl.tuning=quick", "opencl.queue", false, covered);
    fail_each_call("backends=opencl", "opencl.context", true, covered);
    for (size_t i = 0; i < FAKE_FUNCTION_COUNT; i++)
        assert_true(covered[i]);
}

static void test_each_allocation_that_fails_leaks_nothing(void **state)
{
    for (size_t failing = 1;; failing++) {
        ledger counts = {.failing = failing};
        frl_error *error = NULL;
        spoil_cache(true);
        attempt("backends=opencl opencl.tuning=quick", "opencl.queue", 0, &counts, &error);
        if (error)
            assert_error(error, FRL_ERROR_MEMORY, "memory");
        if (counts.allocations < failing)
            return;
    }
}

/* ---- Falling back ---- */

static void assert_falls_back(const char *words)
{
    frl_runner *runner = NULL;
    frl_options *options = fake_options("backends=opencl,ref");
    assert_ok(try_runner(residual(4, 4), options, &runner));
    assert_ok(run_residual(runner, 4, 4));
    assert_non_null(strstr(warnings, words));
    frl_runner_free(runner);

    assert_ok(frl_options_set(options, "backends", "opencl"));
    frl_error *error = try_runner(residual(4, 4), options, &runner);
    assert_non_null(error);
    assert_error(error, frl_error_code(error), words);
    frl_options_free(options);
}

static void test_a_failed_build_falls_back_and_gives_the_log(void **state)
{
    driver->refuses_to_build = true;
    assert_falls_back("the kernels do not compile (clBuildProgram gave -11): line 7 is amiss");
}

static void test_a_machine_without_drivers_falls_back(void **state)
{
    driver->has_no_platforms = true;
    assert_falls_back("no OpenCL driver is installed");
}

static void test_a_lack_of_memory_falls_back_or_leaves_the_runner_usable(void **state)
{
    frl_runner *runner = NULL;
    frl_options *options = fake_options("backends=opencl,ref");
    driver->memory_left = 0;
    assert_ok(try_runner(residual(4, 4), options, &runner));
    assert_non_null(strstr(warnings, "the device is out of memory"));
    assert_ok(run_residual(runner, 4, 4));
    frl_runner_free(runner);

    driver->memory_left = SIZE_MAX;
    assert_ok(try_runner(residual(4, 4), options, &runner));
    driver->memory_left = 0;
    assert_error(run_on_host(runner, 4), FRL_ERROR_BACKEND, "the device is out of memory");
    driver->memory_left = SIZE_MAX;
    assert_ok(run_on_host(runner, 4));
    frl_runner_free(runner);

    assert_ok(try_runner(residual(32, 32), options, &runner));
    assert_ok(run_residual(runner, 32, 32));
    assert_non_null(strstr(explanation(runner, FRL_REPORT_TEXT), "too large for the device"));
    frl_runner_free(runner);
    frl_options_free(options);
}

/* ---- What is asked of the driver ---- */

static frl_runner *fake_runner(frl_graph *graph, const char *settings)
{
    frl_runner *runner = NULL;
    frl_options *options = fake_options(settings);
    assert_ok(frl_options_set(options, "backends", "opencl"));
    assert_ok(frl_options_set(options, "cache_dir", folder));
    assert_ok(try_runner(graph, options, &runner));
    frl_options_free(options);
    return runner;
}

static void test_a_warm_run_waits_once_and_creates_nothing(void **state)
{
    frl_runner *runner = fake_runner(gathered_residual(), "");
    assert_ok(run_on_host(runner, 4));
    assert_non_null(strstr(explanation(runner, FRL_REPORT_TEXT), "Fake GPU"));
    reset(NULL);
    assert_ok(frl_runner_run(runner));
    assert_int_equal(driver->calls[FAKE_Finish], 1);
    assert_int_equal(driver->calls[FAKE_EnqueueNDRangeKernel], 2);
    assert_int_equal(driver->calls[FAKE_SetKernelArg], 0);

    static _Alignas(64) float frames[2][4 * 4 * CHANNELS];
    for (size_t i = 0; i < 6; i++) {
        assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, 4, (int64_t[]){1, 4, 4, CHANNELS},
                                        frames[i % 2]));
        assert_ok(frl_runner_run(runner));
    }
    assert_int_equal(driver->calls[FAKE_CreateBuffer], 0);
    frl_runner_free(runner);
}

static void test_a_read_only_input_is_never_wrapped(void **state)
{
    driver->shares_memory = true;
    void *pages = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    frl_options *options = fake_options("backends=opencl");
    assert_ok(frl_graph_finish(residual(SIDE, SIDE), &model));
    assert_ok(frl_network_create(model, options, &network));
    assert_ok(frl_runner_create(network, &runner));
    assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, SHAPE, pages));
    assert_ok(frl_runner_run(runner));

    const frl_source source = {sizeof source, FRL_SOURCE_HOST, pages, .bytes = BYTES,
                               .is_read_only = true};
    for (size_t on_host = 0; on_host < 2; on_host++) {
        frl_buffer *buffer = NULL;
        assert_ok(frl_buffer_import(network, on_host ? "host" : "opencl", &source, &buffer));
        assert_error(frl_runner_bind_output_buffer(runner, 0, buffer), FRL_ERROR_ARGUMENT,
                     "read-only");
        assert_ok(frl_runner_bind_input_buffer(runner, 0, FRL_FLOAT32, SHAPE, buffer));
        assert_ok(frl_runner_run(runner));
        frl_buffer_free(buffer);
    }
    assert_int_not_equal(driver->wrapped_buffers, 0); /* the output is */
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    munmap(pages, BYTES);
}

static bool after_three_launches(void *unused)
{
    return driver->calls[FAKE_EnqueueNDRangeKernel] >= 3;
}

/* One product, which is far more than a first batch. */
static frl_runner *long_runner(void)
{
    enum {
        LENGTH = 1024
    };
    static const float x[LENGTH * LENGTH];
    driver->largest_buffer = sizeof x;
    frl_graph *graph = new_graph();
    frl_tensor *input = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(LENGTH, LENGTH));
    frl_layer *product = frl_layer_begin(graph, FRL_OP_MATMUL, 2, (frl_tensor *[]){input, input});
    frl_graph_add_output(graph, "y", frl_layer_end(product));
    frl_runner *runner = fake_runner(graph, "");
    assert_ok(frl_runner_set_input(runner, 0, FRL_FLOAT32, FRL_INTS(LENGTH, LENGTH), x));
    return runner;
}

static void test_a_long_launch_is_queued_in_parts_until_it_is_cancelled(void **state)
{
    frl_runner *runner = long_runner();
    frl_runner_set_cancel_callback(runner, after_three_launches, NULL);
    assert_error(frl_runner_run(runner), FRL_ERROR_CANCELLED, "cancelled");
    assert_int_equal(driver->calls[FAKE_EnqueueNDRangeKernel], 3);
    assert_int_equal(driver->calls[FAKE_WaitForEvents], 2);
    frl_runner_set_cancel_callback(runner, NULL, NULL);
    assert_ok(frl_runner_run(runner));
    frl_runner_free(runner);
}

static void test_a_started_run_queues_its_parts_as_the_device_signals(void **state)
{
    frl_runner *runner = long_runner();
    assert_ok(frl_runner_start(runner));
    assert_ok(frl_runner_wait(runner));
    assert_true(driver->calls[FAKE_SetEventCallback] > 2);
    assert_int_equal(driver->calls[FAKE_WaitForEvents], 0);
    frl_runner_free(runner);

    runner = long_runner();
    driver->calls[FAKE_EnqueueNDRangeKernel] = 0;
    frl_runner_set_cancel_callback(runner, after_three_launches, NULL);
    assert_ok(frl_runner_start(runner));
    assert_error(frl_runner_wait(runner), FRL_ERROR_CANCELLED, "cancelled");
    assert_int_equal(driver->calls[FAKE_EnqueueNDRangeKernel], 3);
    frl_runner_free(runner);
}

static void test_a_wait_that_fails_is_reported(void **state)
{
    for (size_t failing = 1; driver->failed != FAKE_WaitForEvents; failing++) {
        frl_runner *runner = long_runner();
        driver->failing_call = driver->call_count + failing;
        frl_error *error = frl_runner_run(runner);
        assert_non_null(error);
        if (driver->failed == FAKE_WaitForEvents)
            assert_non_null(strstr(frl_error_message(error), "clWaitForEvents"));
        frl_error_free(error);
        frl_runner_free(runner);
    }
}

static void test_a_new_length_compiles_nothing(void **state)
{
    frl_runner *runner = fake_runner(residual(FRL_OPEN, 4), "");
    for (int64_t height = 1; height <= 16; height++)
        assert_ok(run_on_host(runner, height));
    assert_int_equal(driver->calls[FAKE_BuildProgram], 1);
    frl_runner_free(runner);
}

static size_t sources_compiled(const char *settings)
{
    reset(NULL);
    frl_runner_free(fake_runner(gathered_residual(), settings));
    return driver->calls[FAKE_CreateProgramWithSource];
}

static void test_programs_and_tuning_are_cached_and_rebuilt_if_damaged(void **state)
{
    assert_int_equal(sources_compiled(""), 1);
    assert_int_equal(sources_compiled(""), 0);
    assert_int_equal(sources_compiled("opencl.tuning=quick"), 2); /* the trials, and the winner */
    assert_int_equal(sources_compiled("opencl.tuning=quick"), 0);
    /* Another device has its self-test too. */
    assert_int_equal(sources_compiled("opencl.device=cpu opencl.specialise=1"), 2);
    assert_int_equal(sources_compiled("opencl.tuning=full"), 2);
    spoil_cache(false);
    assert_int_equal(sources_compiled("opencl.tuning=full"), 2);
    assert_int_equal(sources_compiled(""), 0);
}

static void test_the_longest_chain_has_room_for_its_arguments(void **state)
{
    frl_graph *graph = new_graph();
    const int64_t dims[] = {1, FRL_OPEN, 4, CHANNELS};
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, 4, dims);
    frl_tensor *less = frl_make_binary(FRL_FN_LESS, x, add_pointwise(x, 1));
    frl_tensor *y = add_pointwise(x, 2);
    for (int i = 0; i < 8; i++)
        y = frl_layer_end(frl_layer_begin(graph, FRL_OP_SELECT, 3, (frl_tensor *[]){less, y, x}));
    frl_graph_add_output(graph, "y", y);
    frl_runner *runner = fake_runner(graph, "");
    assert_ok(run_on_host(runner, 3));
    frl_runner_free(runner);
}

static void test_a_forked_child_gets_an_error_and_leaves_the_driver_alone(void **state)
{
    frl_runner *runner = fake_runner(gathered_residual(), "");
    assert_ok(run_on_host(runner, 4));
    const pid_t child = fork();
    if (child == 0) {
        const size_t calls = driver->call_count;
        frl_error *error = frl_runner_run(runner);
        const bool says_so = error && strstr(frl_error_message(error), "after a fork");
        frl_runner_free(runner);
        _exit(!says_so || driver->call_count != calls);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    frl_runner_free(runner);
}

static void test_wrong_options_say_what_is_right(void **state)
{
    static const char *const cases[][2] = {
        {"backends=opencl opencl.device=mali", "the devices are 0 (Fake CPU), 1 (Fake GPU)"},
        {"backends=opencl opencl.device=2", "the devices are 0"},
        {"backends=opencl opencl.tuning=fast", "must be none, quick or full"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        frl_runner *runner = NULL;
        frl_options *options = fake_options(cases[i][0]);
        assert_error(try_runner(residual(4, 4), options, &runner), FRL_ERROR_OPTION, cases[i][1]);
        frl_options_free(options);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, reset, check_nothing_is_left)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_each_call_that_fails_is_reported_and_nothing_leaks),
        TEST(test_each_allocation_that_fails_leaks_nothing),
        TEST(test_a_failed_build_falls_back_and_gives_the_log),
        TEST(test_a_machine_without_drivers_falls_back),
        TEST(test_a_lack_of_memory_falls_back_or_leaves_the_runner_usable),
        TEST(test_a_warm_run_waits_once_and_creates_nothing),
        TEST(test_a_read_only_input_is_never_wrapped),
        TEST(test_a_long_launch_is_queued_in_parts_until_it_is_cancelled),
        TEST(test_a_started_run_queues_its_parts_as_the_device_signals),
        TEST(test_a_wait_that_fails_is_reported),
        TEST(test_a_new_length_compiles_nothing),
        TEST(test_programs_and_tuning_are_cached_and_rebuilt_if_damaged),
        TEST(test_the_longest_chain_has_room_for_its_arguments),
        TEST(test_a_forked_child_gets_an_error_and_leaves_the_driver_alone),
        TEST(test_wrong_options_say_what_is_right),
    };
    void *library = dlopen(FAKE, RTLD_NOW);
    driver = library ? dlsym(library, "fake_opencl") : NULL;
    if (!driver || frl_cl_load(FAKE, &api) || !mkdtemp(folder))
        return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(folder);
    return failures;
}
