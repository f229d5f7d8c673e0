/* The tests' accelerator as a plug-in: its memory, its faults, and running out of the host's. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "samples.h"

#define WITH_NPU "plugins=" PLUGINS "/npu.so "

static void count_warning(void *count, frl_severity severity, const char *message)
{
    *(size_t *)count += severity == FRL_LOG_WARNING && strstr(message, "planted fault");
}

/* Builds and runs the sample, and checks that nothing is left allocated, however that went. */
static frl_error *run_counted(const char *settings, ledger *counts, size_t *warnings)
{
    frl_options *options = options_from(settings);
    frl_graph *graph = NULL;
    frl_runner *runner = NULL;
    count_allocations(options, counts);
    frl_options_set_logger(options, count_warning, warnings);
    frl_error *error = frl_graph_create(options, &graph);
    if (!error) {
        build_residual(graph, FRL_OPEN, SIDE);
        error = try_runner(graph, options, &runner);
    }
    error = error ? error : run_residual(runner, SIDE, SIDE);
    if (runner && counts->failing)
        assert_ok(counts->allocations < counts->failing ? NULL : run_residual(runner, SIDE, SIDE));
    frl_runner_free(runner);
    frl_options_free(options);
    assert_int_equal(counts->live, 0);
    return error;
}

static void a_fault_in_any_call_is_reported_and_leaks_nothing(void **state)
{
    static const struct {
        const char *call;
        bool falls_back;
    } faults[] = {
        {"open", true},  {"rewrite", true}, {"create", true}, {"finish", true},
        {"open_runner"}, {"allocate"},      {"map"},          {"unmap"},
        {"import"},      {"synchronise"},   {"attach"},       {"run"},
    };
    for (size_t i = 0; i < FRL_COUNT_OF(faults); i++) {
        char settings[512];
        size_t warnings = 0;
        snprintf(settings, sizeof settings, WITH_NPU "backends=npu,ref npu.fail=%s",
                 faults[i].call);
        frl_error *error = run_counted(settings, &(ledger){0}, &warnings);
        if (faults[i].falls_back)
            assert_ok(error);
        else
            assert_error(error, FRL_ERROR_BACKEND, "planted fault in");
        assert_int_equal(warnings > 0, faults[i].falls_back);
    }
}

static void a_strict_list_does_not_fall_back(void **state)
{
    size_t warnings = 0;
    assert_error(run_counted(WITH_NPU "backends=npu", &(ledger){0}, &warnings),
                 FRL_ERROR_UNSUPPORTED,
                 "1 layer is unsupported:\n  layer 1 'abs' (unary): npu: it has no unary");
    assert_error(run_counted(WITH_NPU "backends=npu npu.fail=rewrite", &(ledger){0}, &warnings),
                 FRL_ERROR_UNSUPPORTED,
                 "'second' (conv): npu: it failed: planted fault in rewrite");
    assert_error(run_counted(WITH_NPU "backends=npu npu.fail=open", &(ledger){0}, &warnings),
                 FRL_ERROR_BACKEND, "backend 'npu': planted fault in open");
}

static void any_allocation_may_fail(void **state)
{
    static const char *const lists[] = {"threads=2", WITH_NPU "backends=npu,ref precision=fp16",
                                        WITH_NPU
                                        "backends=npu,ref npu.fail=create npu.fail_on=add"};
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++) {
        ledger counts = {0};
        size_t warnings = 0;
        do {
            counts = (ledger){.failing = counts.failing + 1};
            frl_error *error = run_counted(lists[i], &counts, &warnings);
            if (error)
                assert_error(error, FRL_ERROR_MEMORY, "memory");
        } while (counts.allocations >= counts.failing);
        assert_true(counts.failing > 20);
    }
}

static void only_the_part_that_fails_falls_back(void **state)
{
    static const char *const settings[] = {
        WITH_NPU "backends=npu,ref npu.fail_on=add npu.fail=rewrite",
        WITH_NPU "backends=npu,ref npu.fail_on=add npu.fail=create"};
    for (size_t i = 0; i < FRL_COUNT_OF(settings); i++) {
        frl_runner *runner = runner_for(residual(SIDE, SIDE), settings[i]);
        assert_ok(run_residual(runner, SIDE, SIDE));
        assert_int_equal(frl_runner_counter(runner, "npu.layers"), 1);
        assert_int_equal(occurrences(explanation(runner, FRL_REPORT_TEXT), "not on npu: it failed"),
                         2);
        frl_runner_free(runner);
    }
}

static void count_refusal(void *count, frl_severity severity, const char *message)
{
    *(size_t *)count += severity == FRL_LOG_WARNING && strstr(message, "next kind of buffer");
}

/* Runs on a sealed descriptor, in the kind that the library picks. Gives the kinds that refused. */
static size_t run_sealed(const char *settings, size_t offset)
{
    float x[COUNT];
    float expected[COUNT];
    fill_floats(x, COUNT, 1);
    expect_residual(x, PIXELS, expected);
    const int fd = memfd_create("frame", MFD_ALLOW_SEALING);
    assert_int_equal(pwrite(fd, x, BYTES, (off_t)offset), BYTES);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), 0);

    size_t refusals = 0;
    frl_options *options = options_from(settings);
    frl_options_set_logger(options, count_refusal, &refusals);
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    frl_buffer *buffer = NULL;
    assert_ok(frl_graph_finish(residual(SIDE, SIDE), &model));
    assert_ok(frl_network_create(model, options, &network));
    assert_ok(frl_runner_create(network, &runner));
    const frl_source source = {sizeof source, FRL_SOURCE_FD, NULL, fd, offset, BYTES};
    assert_ok(frl_buffer_import(network, NULL, &source, &buffer));
    assert_ok(frl_runner_bind_input_buffer(runner, 0, FRL_FLOAT32, SHAPE, buffer));
    assert_ok(frl_runner_run(runner));
    assert_memory_equal(frl_tensor_data(frl_runner_output(runner, 0)), expected, BYTES);
    frl_buffer_free(buffer);
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    close(fd);
    return refusals;
}

static void what_the_device_cannot_import_goes_to_the_host(void **state)
{
    assert_int_equal(run_sealed(WITH_NPU "backends=npu,ref", 0), 0);
    assert_int_equal(run_sealed(WITH_NPU "backends=npu,ref", sizeof(float)), 1);
    /* A plug-in of the first release knows nothing of read-only sources. */
    assert_int_equal(run_sealed("plugins=" PLUGINS "/0.1/npu.so backends=npu,ref", 0), 1);
}

enum {
    FRAME_SIDE = 6,
    FRAME_BYTES = FRAME_SIDE * FRAME_SIDE * 3
};

static frl_network *picture_network(const char *settings, const char *frame)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_UINT8, FRL_INTS(FRAME_SIDE, FRAME_SIDE, 3));
    frl_graph_add_output(graph, "y", x);
    frl_options *options = options_from(settings);
    frl_model *model = NULL;
    frl_network *network = NULL;
    assert_ok(frame ? frl_options_set(options, "frame", frame) : NULL);
    assert_ok(frl_graph_finish(graph, &model));
    assert_ok(frl_network_create(model, options, &network));
    frl_model_free(model);
    frl_options_free(options);
    return network;
}

/* The device pads each pixel of 3 bytes to 32, and the buffer is large enough for that. */
static void rows_are_never_read_with_another_padding(void **state)
{
    _Alignas(128) static uint8_t pixels[FRAME_SIDE * FRAME_SIDE * 32];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(i * 7);
    frl_network *networks[] = {picture_network(WITH_NPU "backends=npu,ref", "rgb"),
                               picture_network("", "rgb"), picture_network("", NULL)};
    frl_buffer *buffer = NULL;
    const frl_source source = {sizeof source, FRL_SOURCE_HOST, pixels, .bytes = sizeof pixels};
    assert_ok(frl_buffer_import(networks[0], NULL, &source, &buffer));
    assert_int_equal(frl_buffer_row_alignment(buffer), 32);
    for (size_t i = 0; i < FRL_COUNT_OF(networks); i++) {
        frl_runner *runner = NULL;
        assert_ok(frl_runner_create(networks[i], &runner));
        frl_error *error = frl_runner_bind_input_buffer(
            runner, 0, FRL_UINT8, FRL_INTS(FRAME_SIDE, FRAME_SIDE, 3), buffer);
        if (i < 2) {
            assert_ok(error);
            assert_ok(frl_runner_run(runner));
            assert_memory_equal(frl_tensor_data(frl_runner_output(runner, 0)), pixels, FRAME_BYTES);
        } else {
            assert_error(error, FRL_ERROR_ARGUMENT, "its rows are aligned to 32 bytes");
            assert_error(frl_runner_bind_output_buffer(runner, 0, buffer), FRL_ERROR_ARGUMENT,
                         "its rows are aligned to 32 bytes");
        }
        frl_runner_free(runner);
        frl_network_free(networks[i]);
    }
    frl_buffer_free(buffer);
}

/* Three frames and three results lie in one file. The buffers are of `kind`. */
static void rotate_through_a_descriptor(const char *settings, const char *kind)
{
    enum {
        RING = 3
    };
    int fd = memfd_create("frames", 0);
    assert_int_equal(ftruncate(fd, (off_t)2 * RING * BYTES), 0);
    float(*slots)[COUNT] =
        mmap(NULL, (size_t)2 * RING * BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    frl_options *options = options_from(settings);
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    assert_ok(frl_graph_finish(residual(SIDE, SIDE), &model));
    assert_ok(frl_network_create(model, options, &network));
    assert_ok(frl_runner_create(network, &runner));
    frl_buffer *buffers[2 * RING];
    frl_source source = {sizeof source, FRL_SOURCE_FD, .fd = fd, .bytes = BYTES};
    for (size_t i = 0; i < FRL_COUNT_OF(buffers); i++, source.offset += BYTES)
        assert_ok(frl_buffer_import(network, kind, &source, &buffers[i]));
    frl_buffer *beyond = NULL;
    assert_error(frl_buffer_import(network, "host", &source, &beyond), FRL_ERROR_ARGUMENT,
                 "the file has");

    for (unsigned turn = 0; turn < 2 * RING + 1; turn++) {
        size_t slot = turn % RING;
        float expected[COUNT];
        fill_floats(slots[slot], COUNT, turn);
        expect_residual(slots[slot], PIXELS, expected);
        assert_ok(frl_runner_bind_input_buffer(runner, 0, FRL_FLOAT32, SHAPE, buffers[slot]));
        assert_ok(frl_runner_bind_output_buffer(runner, 0, buffers[RING + slot]));
        assert_ok(frl_runner_run(runner));
        assert_memory_equal(slots[RING + slot], expected, BYTES);
        assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), 0);
    }
    for (size_t i = 0; i < FRL_COUNT_OF(buffers); i++)
        frl_buffer_free(buffers[i]);
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    munmap(slots, (size_t)2 * RING * BYTES);
    close(fd);
}

static void descriptors_are_bound_without_a_copy(void **state)
{
    rotate_through_a_descriptor("", NULL);
    rotate_through_a_descriptor(WITH_NPU "backends=npu,ref", NULL);
    rotate_through_a_descriptor(WITH_NPU "backends=npu,ref", "host");
}

static void keep_event(void *user, const frl_event *event)
{
    char *log = user;
    snprintf(log + strlen(log), 64, "%s%s/%s ", event->nested ? "+" : "", event->backend,
             strcmp(event->backend, "ref") ? event->name : frl_layer_origin_name(event->layer, 0));
}

static void steps_and_a_backends_own_events_are_observed(void **state)
{
    frl_runner *runner = runner_for(residual(SIDE, SIDE), WITH_NPU "backends=npu,ref");
    char log[1024] = "";
    frl_runner_observe(runner, keep_event, log);
    assert_ok(run_residual(runner, SIDE, SIDE));
    assert_string_equal(log, "/import +npu/conv npu/layer /import ref/abs /import +npu/conv "
                             "+npu/binary npu/program /import ");
    frl_runner_observe(runner, NULL, NULL);
    assert_ok(run_residual(runner, SIDE, SIDE));
    assert_int_equal(frl_runner_counter(runner, "npu.layers"), 6);
    assert_int_equal(frl_runner_counter(runner, "npu.attachments"), 2);
    frl_runner_release(runner);
    assert_ok(run_residual(runner, SIDE, SIDE));
    assert_int_equal(frl_runner_counter(runner, "npu.attachments"), 4);
    frl_runner_free(runner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fault_in_any_call_is_reported_and_leaks_nothing),
        cmocka_unit_test(a_strict_list_does_not_fall_back),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(only_the_part_that_fails_falls_back),
        cmocka_unit_test(descriptors_are_bound_without_a_copy),
        cmocka_unit_test(steps_and_a_backends_own_events_are_observed),
        cmocka_unit_test(what_the_device_cannot_import_goes_to_the_host),
        cmocka_unit_test(rows_are_never_read_with_another_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
