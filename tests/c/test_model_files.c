/* A model's hold on its file's bytes. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "graph/model.h"
#include "support.h"

enum {
    SIDE = 320
};

static char path[64];

/* y = x W, with every weight the same. */
static void save_model(float weight)
{
    static float weights[SIDE * SIDE];
    for (size_t i = 0; i < (size_t)SIDE * SIDE; i++)
        weights[i] = weight;
    frl_graph *graph = NULL;
    frl_model *model = NULL;
    assert_ok(frl_graph_create(NULL, &graph));
    frl_tensor *operands[] = {
        frl_graph_add_input(graph, "x", FRL_FLOAT32, 2, (int64_t[]){1, SIDE}),
        frl_graph_add_constant(graph, FRL_FLOAT32, 2, (int64_t[]){SIDE, SIDE}, weights),
    };
    frl_graph_add_output(graph, "y",
                         frl_layer_end(frl_layer_begin(graph, FRL_OP_MATMUL, 2, operands)));
    assert_ok(frl_graph_finish(graph, &model));
    assert_ok(frl_model_save(model, path));
    frl_model_free(model);
}

static int make_file(void **state)
{
    strcpy(path, "/tmp/ferrule-XXXXXX");
    close(mkstemp(path));
    save_model(2);
    return 0;
}

static int remove_file(void **state)
{
    return unlink(path);
}

static frl_network *network_of(frl_model *model, const char *settings)
{
    frl_options *options = options_from(settings);
    frl_network *network = NULL;
    assert_ok(frl_network_create(model, options, &network));
    frl_options_free(options);
    return network;
}

static void check_and_free(frl_network *network)
{
    float x[SIDE];
    for (size_t i = 0; i < SIDE; i++)
        x[i] = 1;
    frl_runner *runner = NULL;
    assert_ok(frl_runner_create(network, &runner));
    assert_ok(frl_runner_set_input(runner, 0, FRL_FLOAT32, 2, (int64_t[]){1, SIDE}, x));
    assert_ok(frl_runner_run(runner));
    const float *y = frl_tensor_data(frl_runner_output(runner, 0));
    for (size_t i = 0; i < SIDE; i++)
        assert_true(y[i] == 2 * SIDE);
    frl_runner_free(runner);
    frl_network_free(network);
}

static void a_held_model_makes_networks_after_its_file_is_emptied(void **state)
{
    frl_model *model = NULL;
    assert_ok(frl_model_open(path, NULL, &model));
    check_and_free(network_of(model, ""));
    assert_int_equal(truncate(path, 0), 0);
    frl_network *second = network_of(model, "backends=ref");
    frl_network *third = network_of(model, "shape.x=?x320");
    frl_model_free(model);
    check_and_free(third);
    check_and_free(second);
}

static bool is_resident(const frl_extent *extent)
{
    unsigned char first_page = 0;
    assert_int_equal(mincore((void *)(extent->file->bytes + extent->offset), 1, &first_page), 0);
    return first_page & 1;
}

static void freeing_the_model_frees_what_no_network_reads(void **state)
{
    frl_model *model = NULL;
    assert_ok(frl_model_open(path, NULL, &model));
    const frl_extent *weights = model->extents[0];
    frl_network *packed = network_of(model, "");
    frl_network *unplanned = network_of(model, "shape.x=?x320");
    bool packs = !strcmp(frl_network_backend_name(packed, 0), "cpu");
    frl_model_free(model);
    assert_true(is_resident(weights));
    frl_network_free(unplanned);
    assert_true(is_resident(weights) != packs);
    check_and_free(packed);
}

static void a_file_that_changes_while_it_is_read_is_an_error(void **state)
{
    frl_allocator allocator = frl_system_allocator();
    for (int shortens = 0; shortens < 2; shortens++) {
        frl_file file;
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0), 0);
        assert_ok(frl_file_open(path, false, &allocator, &file));
        assert_ok(frl_file_load(&file, 0, 1000, NULL));
        int fd = open(path, O_WRONLY);
        assert_int_equal(shortens ? ftruncate(fd, 2000) : pwrite(fd, "?", 1, 5) - 1, 0);
        close(fd);
        assert_error(frl_file_load(&file, 1000, file.size - 1000, NULL), FRL_ERROR_IO,
                     "changed while it was being read");
        frl_file_close(&file, &allocator);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_held_model_makes_networks_after_its_file_is_emptied,
                                        make_file, remove_file),
        cmocka_unit_test_setup_teardown(freeing_the_model_frees_what_no_network_reads, make_file,
                                        remove_file),
        cmocka_unit_test_setup_teardown(a_file_that_changes_while_it_is_read_is_an_error, make_file,
                                        remove_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
