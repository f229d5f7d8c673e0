/* Backends in the caller's own code, each of which differs from a plain one in one respect. */
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/planning/plan.h"
#include "samples.h"

enum {
    LENGTH = 6,
    PADDING = 40,
    ALIGNMENT = 512
};

/* It takes float32 negation, sigmoid, and multiplication of equal shapes. */
static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    return function == FRL_FN_NEG || function == FRL_FN_SIGMOID || function == FRL_FN_MUL ||
           frl_refuse(reason, "not one of its three");
}

static void apply(const frl_layer *layer, const float *a, const float *b, float *y)
{
    int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    for (size_t i = 0; i < frl_tensor_count(frl_layer_output(layer, 0)); i++) {
        if (function == FRL_FN_MUL)
            y[i] = a[i] * b[i];
        else
            y[i] = function == FRL_FN_NEG ? -a[i] : 1 / (1 + expf(-a[i]));
    }
}

static frl_error *run(const frl_call *call)
{
    size_t last = frl_layer_input_count(call->layer) - 1;
    apply(call->layer, call->inputs[0], call->inputs[last], call->outputs[0]);
    return NULL;
}

static frl_error *create(void *state, const frl_layer *layer, frl_workload *workload)
{
    frl_workload_set_run(workload, "plain", run, NULL);
    return NULL;
}

static frl_backend plain(void)
{
    return (frl_backend){sizeof(frl_backend), FRL_BACKEND_ABI, .name = "mine", .supports = supports,
                         .create = create};
}

static frl_error *start(frl_graph *graph, const frl_backend *backend, const char *settings,
                        frl_runner **runner)
{
    frl_options *options = options_from(settings);
    assert_ok(frl_options_add_backend(options, backend));
    frl_error *error = try_runner(graph, options, runner);
    frl_options_free(options);
    return error;
}

static const float inputs[LENGTH] = {-3, -1, 0, 0.5F, 2, 4};

/* Returns the report, having checked each output against `expected` of its input. */
static const char *check(frl_graph *graph, const frl_backend *backend, const char *settings,
                         float (*expected)(float))
{
    frl_runner *runner = NULL;
    assert_ok(start(graph, backend, settings, &runner));
    assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, FRL_INTS(LENGTH), inputs));
    assert_ok(frl_runner_run(runner));
    const float *y = frl_tensor_data(frl_runner_output(runner, 0));
    for (size_t i = 0; i < LENGTH; i++)
        assert_true(fabsf(y[i] - expected(inputs[i])) < 1e-6F);
    const char *report = explanation(runner, FRL_REPORT_JSON);
    frl_runner_free(runner);
    return report;
}

static frl_graph *chain(size_t count, const int64_t *functions)
{
    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(LENGTH));
    for (size_t i = 0; i < count; i++)
        x = frl_make_unary((frl_function)functions[i], x);
    frl_graph_add_output(graph, "y", x);
    return graph;
}

static float silu(float x)
{
    return x / (1 + expf(-x));
}

static float hard_swish(float x)
{
    return x * fminf(fmaxf(x + 3, 0), 6) / 6;
}

static float less_magnitude(float x)
{
    return -fabsf(x);
}

static void a_backend_is_offered_the_parts_before_the_next_is_asked(void **state)
{
    frl_backend backend = plain();
    const char *report = check(chain(FRL_INTS(FRL_FN_SILU)), &backend, "backends=mine,ref", silu);
    assert_int_equal(occurrences(report, "\"backend\": \"mine\", \"kernel\""), 2);
    assert_int_equal(occurrences(report, "\"backend\": \"ref\""), 0);

    /* It would take only some of these parts, so the next gets the whole. */
    report = check(chain(FRL_INTS(FRL_FN_HARD_SWISH)), &backend, "backends=mine,ref", hard_swish);
    assert_int_equal(occurrences(report, "\"kernel\""), 1);
    assert_non_null(
        strstr(report, "{\"backend\": \"mine\", \"reason\": \"not one of its three\"}"));
}

static void an_older_struct_loads_and_an_unfit_one_does_not(void **state)
{
    frl_backend backend = plain();
    frl_runner *runner = NULL;
    backend.size = offsetof(frl_backend, run_segment);
    memset(&backend.run_segment, 0xff, sizeof backend.run_segment);
    check(chain(FRL_INTS(FRL_FN_SILU)), &backend, "backends=mine", silu);

    backend.abi_version++;
    assert_error(start(chain(0, NULL), &backend, "", &runner), FRL_ERROR_BACKEND, "ABI version");
    backend = plain();
    backend.buffer_preferences = (const char *const[]){"elsewhere", NULL};
    assert_error(start(chain(0, NULL), &backend, "backends=mine", &runner), FRL_ERROR_BACKEND,
                 "no listed backend defines its buffer kind 'elsewhere'");
    backend.buffer_kinds =
        (const frl_buffer_kind *const[]){&(frl_buffer_kind){sizeof(frl_buffer_kind), "bare"}, NULL};
    assert_error(start(chain(0, NULL), &backend, "backends=mine", &runner), FRL_ERROR_BACKEND,
                 "buffer kind 'bare' has no `create`");
}

static void a_layer_later_than_the_backend_is_not_offered(void **state)
{
    frl_graph *graph = chain(FRL_INTS(FRL_FN_NEG));
    const frl_layer *layer = frl_graph_first_layer(graph);
    frl_context context = {.backend = plain()};
    frl_reason reason;
    context.backend.layer_version = frl_layer_version(layer);
    assert_true(frl_offer(&context, layer, &reason));
    context.backend.layer_version--;
    assert_false(frl_offer(&context, layer, &reason));
    assert_non_null(strstr(reason.text, "this one needs 1"));
    frl_graph_free(graph);
}

/* ---- Parts ---- */

static size_t part_sizes[4];
static size_t part_count;

/* Tries to fuse each part's first and last layers, which is a cycle if another lies between. */
static frl_error *rewrite_ends(void *state, frl_part *part)
{
    size_t count = part_sizes[part_count++] = frl_part_layer_count(part);
    const frl_layer *ends[] = {frl_part_layer(part, 0), frl_part_layer(part, count - 1)};
    if (count > 2)
        assert_error(frl_part_substitute(part, "ends", 2, ends, NULL, NULL), FRL_ERROR_BACKEND,
                     "would form a cycle");
    assert_true(frl_part_contains(part, ends[0]));
    return NULL;
}

static float negated_square(float x)
{
    return x * fabsf(x);
}

static void parts_and_substitutions_never_form_a_cycle(void **state)
{
    /* mul reads the first negation both directly and through abs, which is another backend's. */
    frl_graph *graph = new_graph();
    frl_tensor *x =
        frl_make_unary(FRL_FN_NEG, frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(LENGTH)));
    frl_tensor *y = frl_make_binary(FRL_FN_MUL, x, frl_make_unary(FRL_FN_ABS, x));
    for (int i = 0; i < 3; i++)
        y = frl_make_unary(FRL_FN_NEG, y);
    frl_graph_add_output(graph, "y", y);
    frl_backend backend = plain();
    backend.rewrite = rewrite_ends;
    check(graph, &backend, "backends=mine,ref optimise=0", negated_square);
    assert_int_equal(part_count, 2);
    assert_int_equal(part_sizes[0], 1);
    assert_int_equal(part_sizes[1], 4);
}

/* ---- Padding and alignment ---- */

static void needs_room(void *state, const frl_layer *layer, frl_needs *needs)
{
    frl_needs_padding(needs, frl_layer_input(layer, 0), PADDING);
    frl_needs_padding(needs, frl_layer_output(layer, 0), PADDING);
    frl_needs_alignment(needs, frl_layer_output(layer, 0), ALIGNMENT);
}

/* Works on whole vectors, as a kernel with no code for tails would. */
static frl_error *run_over_the_end(const frl_call *call)
{
    assert_int_equal((uintptr_t)call->outputs[0] % ALIGNMENT, 0);
    memcpy(call->outputs[0], call->inputs[0], sizeof inputs + PADDING);
    return run(call);
}

static frl_error *create_sloppy(void *state, const frl_layer *layer, frl_workload *workload)
{
    frl_workload_set_run(workload, "sloppy", run_over_the_end, NULL);
    return NULL;
}

static void a_layer_gets_the_padding_and_alignment_that_it_needs(void **state)
{
    frl_backend backend = plain();
    backend.needs = needs_room;
    backend.create = create_sloppy;
    const char *report = check(chain(FRL_INTS(FRL_FN_NEG, FRL_FN_ABS, FRL_FN_NEG)), &backend,
                               "backends=mine,ref optimise=0", less_magnitude);
    /* The caller's memory has no such room, but the arena's does. */
    assert_int_equal(occurrences(report, "\"strategy\": \"copy\""), 2);
    assert_int_equal(occurrences(report, "\"strategy\": \"direct\""), 2);
}

/* ---- Memory that is exported, as a descriptor ---- */

static frl_error *create_file(void *state, size_t bytes, void **handle)
{
    int *fd = *handle = frl_context_allocate(state, sizeof *fd);
    *fd = memfd_create("device", 0);
    assert_int_equal(ftruncate(*fd, (off_t)bytes), 0);
    return NULL;
}

static void destroy_file(void *state, void *handle)
{
    close(*(int *)handle);
    frl_context_release(state, handle);
}

static frl_error *map_file(void *state, void *handle, size_t offset, size_t bytes, uint32_t access,
                           void **address)
{
    assert_int_equal(offset, 0); /* it has no offsets, so each tensor has a whole buffer */
    *address = mmap(NULL, sizeof inputs, PROT_READ | PROT_WRITE, MAP_SHARED, *(int *)handle, 0);
    return NULL;
}

static frl_error *unmap_file(void *state, void *handle, void *address)
{
    munmap(address, sizeof inputs);
    return NULL;
}

static frl_error *export_file(void *state, void *handle, frl_source *source)
{
    source->fd = *(int *)handle;
    return NULL;
}

static frl_error *run_on_files(const frl_call *call)
{
    float x[LENGTH];
    assert_int_equal(pread(*(int *)call->inputs[0], x, sizeof x, 0), sizeof x);
    apply(call->layer, x, x, x);
    assert_int_equal(pwrite(*(int *)call->outputs[0], x, sizeof x, 0), sizeof x);
    return NULL;
}

static frl_error *create_on_files(void *state, const frl_layer *layer, frl_workload *workload)
{
    assert_string_equal(frl_tensor_buffer_kind(frl_layer_input(layer, 0)), "file");
    frl_workload_set_run(workload, "files", run_on_files, NULL);
    return NULL;
}

static void the_host_imports_what_a_backend_exports(void **state)
{
    const frl_buffer_kind kind = {sizeof kind,
                                  "file",
                                  .create = create_file,
                                  .destroy = destroy_file,
                                  .map = map_file,
                                  .unmap = unmap_file,
                                  .exports = (const char *const[]){FRL_SOURCE_FD, NULL},
                                  .export_source = export_file};
    frl_backend backend = plain();
    backend.buffer_kinds = (const frl_buffer_kind *const[]){&kind, NULL};
    backend.create = create_on_files;
    const char *report = check(chain(FRL_INTS(FRL_FN_NEG, FRL_FN_ABS, FRL_FN_NEG)), &backend,
                               "backends=mine,ref optimise=0", less_magnitude);
    assert_non_null(strstr(report, "\"file\", \"to_kind\": \"host\", \"strategy\": \"import\""));
    assert_non_null(strstr(report, "\"host\", \"to_kind\": \"file\", \"strategy\": \"import\""));
    assert_int_equal(occurrences(report, "\"strategy\": \"copy\""), 2);
}

/* The handle is where the test keeps its runner. */
static frl_error *cancel_itself(const frl_call *call)
{
    assert_false(frl_call_is_cancelled(call));
    frl_runner_cancel(*(frl_runner **)frl_context_handle(call->data, "runner"));
    assert_true(frl_call_is_cancelled(call));
    return NULL;
}

static frl_error *create_cancelling(void *state, const frl_layer *layer, frl_workload *workload)
{
    frl_workload_set_run(workload, "cancelling", cancel_itself, state);
    return NULL;
}

static void a_backend_is_given_handles_and_sees_cancellation(void **state)
{
    frl_backend backend = plain();
    backend.handle_keys = (const char *const[]){"runner", NULL};
    backend.create = create_cancelling;
    frl_runner *runner = NULL;
    frl_options *options = options_from("backends=mine");
    assert_error(frl_options_set_handle(options, "threads", NULL), FRL_ERROR_OPTION, "a handle");
    assert_ok(frl_options_add_backend(options, &backend));
    assert_ok(frl_options_set(options, "mine.runner", "0x10"));
    assert_error(try_runner(residual(1, 1), options, &runner), FRL_ERROR_OPTION, "not text");
    assert_ok(frl_options_set_handle(options, "mine.runner", (void *)&runner));

    frl_graph *graph = new_graph();
    frl_tensor *x = frl_graph_add_input(graph, "x", FRL_FLOAT32, FRL_INTS(LENGTH));
    frl_graph_add_output(graph, "y", frl_make_unary(FRL_FN_NEG, x));
    assert_ok(try_runner(graph, options, &runner));
    assert_ok(frl_runner_bind_input(runner, 0, FRL_FLOAT32, FRL_INTS(LENGTH), inputs));
    assert_error(frl_runner_run(runner), FRL_ERROR_CANCELLED, "cancelled");
    assert_error(frl_runner_run(runner), FRL_ERROR_CANCELLED, "cancelled");
    frl_runner_free(runner);
    frl_options_free(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backend_is_offered_the_parts_before_the_next_is_asked),
        cmocka_unit_test(an_older_struct_loads_and_an_unfit_one_does_not),
        cmocka_unit_test(a_layer_later_than_the_backend_is_not_offered),
        cmocka_unit_test(parts_and_substitutions_never_form_a_cycle),
        cmocka_unit_test(a_layer_gets_the_padding_and_alignment_that_it_needs),
        cmocka_unit_test(the_host_imports_what_a_backend_exports),
        cmocka_unit_test(a_backend_is_given_handles_and_sees_cancellation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
