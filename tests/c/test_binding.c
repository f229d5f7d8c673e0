/* Inputs with strides, and descriptors: read-only ones, dma-bufs, and those that networks share. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const int64_t dims[] = {2, 3};
static const float values[] = {1, 2, 3, 4, 5, 6};

typedef struct negator {
    frl_network *network;
    frl_runner *runner;
} negator;

static negator open_negator(const char *settings)
{
    frl_graph *graph = NULL;
    frl_model *model = NULL;
    frl_options *options = options_from(settings);
    assert_ok(frl_graph_create(NULL, &graph));
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, 2, dims);
    frl_layer *layer = frl_layer_begin(graph, FRL_OP_UNARY, 1, &x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_NEG);
    frl_graph_add_output(graph, "y", frl_layer_end(layer));
    assert_ok(frl_graph_finish(graph, &model));
    negator made = {0};
    assert_ok(frl_network_create(model, options, &made.network));
    assert_ok(frl_runner_create(made.network, &made.runner));
    frl_network_free(made.network);
    frl_model_free(model);
    frl_options_free(options);
    return made;
}

static void assert_negates(frl_runner *runner, const float *given)
{
    assert_ok(frl_runner_run(runner));
    const float *results = frl_tensor_data(frl_runner_output(runner, 0));
    for (size_t i = 0; i < 6; i++)
        assert_true(results[i] == -given[i]);
}

/* ---- Strides ---- */

static frl_error *bind_strided(frl_runner *runner, int64_t down, int64_t across, const float *data,
                               size_t count)
{
    return frl_runner_bind_input_strided(runner, 0, FRL_FLOAT32, 2, dims, (int64_t[]){down, across},
                                         data, count * sizeof *data);
}

static void every_run_follows_the_strides(void **state)
{
    frl_runner *runner = open_negator("").runner;
    float padded[] = {1, 2, 3, 0, 0, 4, 5, 6};
    assert_ok(bind_strided(runner, 5, 1, padded, 8));
    assert_negates(runner, values);
    padded[7] = 9;
    frl_runner_release(runner);
    assert_negates(runner, (float[]){1, 2, 3, 4, 5, 9});
    assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), sizeof values);

    assert_ok(bind_strided(runner, 1, 2, values, 6));
    assert_negates(runner, (float[]){1, 3, 5, 2, 4, 6});
    assert_ok(bind_strided(runner, 3, 1, values, 6));
    assert_negates(runner, values);
    assert_int_equal(frl_runner_counter(runner, "io_copied_bytes"), 0);
    frl_runner_free(runner);
}

static void wrong_strides_are_refused(void **state)
{
    frl_runner *runner = open_negator("").runner;
    assert_error(bind_strided(runner, 2, 1, values, 6), FRL_ERROR_INPUT, "too small for the 3");
    assert_error(bind_strided(runner, -3, 1, values, 6), FRL_ERROR_INPUT, "the stride -3");
    assert_error(bind_strided(runner, 4, 1, values, 6), FRL_ERROR_INPUT,
                 "28 bytes, but there are 24");
    assert_error(bind_strided(runner, INT64_MAX, 1, values, 6), FRL_ERROR_INPUT,
                 "but there are 24");
    assert_error(frl_runner_run(runner), FRL_ERROR_ARGUMENT, "has not been given a value");
    frl_runner_free(runner);
}

/* ---- Descriptors ---- */

static int new_file(void)
{
    const int descriptor = memfd_create("values", MFD_ALLOW_SEALING);
    assert_int_equal(write(descriptor, values, sizeof values), sizeof values);
    return descriptor;
}

/* Closes the descriptor. */
static frl_buffer *import(frl_network *network, int descriptor)
{
    frl_buffer *buffer = NULL;
    const frl_source source = {sizeof source, FRL_SOURCE_FD, NULL, descriptor, 0, sizeof values};
    assert_ok(frl_buffer_import(network, NULL, &source, &buffer));
    close(descriptor);
    return buffer;
}

static void bind_buffer(frl_runner *runner, frl_buffer *buffer)
{
    assert_ok(frl_runner_bind_input_buffer(runner, 0, FRL_FLOAT32, 2, dims, buffer));
}

static void read_only_and_sealed_descriptors_are_inputs(void **state)
{
    int descriptors[] = {new_file(), new_file(), -1};
    const int writable = new_file();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", writable);
    descriptors[2] = open(path, O_RDONLY);
    close(writable);
    assert_int_equal(fcntl(descriptors[0], F_ADD_SEALS, F_SEAL_WRITE), 0);
    /* Linux has had this one since 5.1. */
    if (fcntl(descriptors[1], F_ADD_SEALS, F_SEAL_FUTURE_WRITE))
        assert_int_equal(fcntl(descriptors[1], F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK), 0);

    const negator one = open_negator("");
    for (size_t i = 0; i < 3; i++) {
        frl_buffer *buffer = import(one.network, descriptors[i]);
        assert_error(frl_runner_bind_output_buffer(one.runner, 0, buffer), FRL_ERROR_ARGUMENT,
                     "read-only");
        bind_buffer(one.runner, buffer);
        assert_negates(one.runner, values);
        frl_buffer_free(buffer);
    }
    frl_runner_free(one.runner);
}

static void one_buffer_serves_several_networks(void **state)
{
    const negator first = open_negator("backends=cpu");
    const negator second = open_negator("backends=ref");
    frl_buffer *given = import(first.network, new_file());
    frl_buffer *between = import(second.network, new_file());
    bind_buffer(first.runner, given);
    assert_ok(frl_runner_bind_output_buffer(first.runner, 0, between));
    assert_negates(first.runner, values);
    bind_buffer(second.runner, between);
    assert_negates(second.runner, (float[]){-1, -2, -3, -4, -5, -6});
    frl_runner_free(first.runner);
    bind_buffer(second.runner, given);
    assert_negates(second.runner, values);
    assert_int_equal(frl_runner_counter(second.runner, "io_copied_bytes"), 0);
    frl_runner_free(second.runner);
    frl_buffer_free(given);
    frl_buffer_free(between);
}

/* ---- A stand-in for the kernel's side of a dma-buf, since few machines can make one ---- */

static struct {
    ino_t files[2];
    char log[64]; /* for each request: the file's letter, in capitals if it writes, and ( or ) */
    int interruptions;
    bool fails_to_start_writing;
} device;

int ioctl(int descriptor, unsigned long request, ...) // NOLINT(readability-inconsistent-*)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    struct stat status;
    if (request != DMA_BUF_IOCTL_SYNC || fstat(descriptor, &status) ||
        (status.st_ino != device.files[0] && status.st_ino != device.files[1]))
        return (int)syscall(SYS_ioctl, descriptor, request, argument);
    const uint64_t flags = ((const struct dma_buf_sync *)argument)->flags;
    const bool writes = flags & DMA_BUF_SYNC_WRITE;
    errno = device.interruptions-- > 0 ? EINTR : device.fails_to_start_writing && writes ? EIO : 0;
    if (errno)
        return -1;
    char *end = device.log + strlen(device.log);
    end[0] = (char)((writes ? 'A' : 'a') + (status.st_ino == device.files[1]));
    end[1] = flags & DMA_BUF_SYNC_END ? ')' : '(';
    end[2] = 0;
    return 0;
}

static frl_buffer *import_dma_buf(frl_network *network, size_t index)
{
    const int descriptor = new_file();
    struct stat status;
    assert_int_equal(fstat(descriptor, &status), 0);
    device.files[index] = status.st_ino;
    return import(network, descriptor);
}

static void note_step(void *user, const frl_event *event)
{
    if (!strchr(device.log, '*'))
        strncat(device.log, "*", 2);
}

static void runs_are_bracketed_for_dma_bufs(void **state)
{
    const negator one = open_negator("");
    frl_buffer *buffers[] = {import_dma_buf(one.network, 0), import_dma_buf(one.network, 1)};
    bind_buffer(one.runner, buffers[0]);
    assert_ok(frl_runner_bind_output_buffer(one.runner, 0, buffers[1]));
    frl_runner_observe(one.runner, note_step, NULL);
    device.log[0] = 0;
    device.interruptions = 2;
    assert_negates(one.runner, values);
    assert_string_equal(device.log, "a(B(*B)a)");

    device.log[0] = 0;
    frl_runner_cancel(one.runner);
    assert_error(frl_runner_run(one.runner), FRL_ERROR_CANCELLED, "");
    assert_string_equal(device.log, "a(B(B)a)");

    device.log[0] = 0;
    device.fails_to_start_writing = true;
    assert_error(frl_runner_run(one.runner), FRL_ERROR_IO, "cannot synchronise the dma-buf of 'y'");
    assert_string_equal(device.log, "a(a)");
    frl_runner_free(one.runner);
    frl_buffer_free(buffers[0]);
    frl_buffer_free(buffers[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_run_follows_the_strides),
        cmocka_unit_test(wrong_strides_are_refused),
        cmocka_unit_test(read_only_and_sealed_descriptors_are_inputs),
        cmocka_unit_test(one_buffer_serves_several_networks),
        cmocka_unit_test(runs_are_bracketed_for_dma_bufs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
