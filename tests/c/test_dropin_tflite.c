/* libtensorflowlite_c.so. The tests named like_* also pass on TFLite's own library, and
 * tests/python/dropin runs them there by giving that pattern as the argument. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../dropin/tflite/api.h"
#include "peer_files.h"
#include "support.h"

#define assert_done(call) assert_int_equal(call, kTfLiteOk)
#define assert_reported(failed, words)         \
    do {                                       \
        reported[0] = '\0';                    \
        assert_true(failed);                   \
        if (!strstr(reported, words))          \
            fail_msg("it said: %s", reported); \
    } while (0)

static const float a[6] = {1, 0, 2, 0, 0, -3};
static const float b[6] = {2, 5, -1, 7, 1, 4};
static const float product[6] = {-2, -0.0F, 2, -0.0F, -0.0F, 12};

static peer_file file;
static char reported[1024];

static void note(void *user, const char *format, va_list arguments)
{
    vsnprintf(user, sizeof reported, format, arguments);
}

static TfLiteInterpreterOptions *new_options(void)
{
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsSetErrorReporter(options, note, reported);
    return options;
}

/* The model and the options go at once, as a program may let them. */
static TfLiteInterpreter *create_with(TfLiteInterpreterOptions *options)
{
    TfLiteModel *model = TfLiteModelCreate(file.bytes, file.size);
    assert_non_null(model);
    TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
    TfLiteInterpreterOptionsDelete(options);
    TfLiteModelDelete(model);
    return interpreter;
}

static int set_up(void **state)
{
    *state = create_with(new_options());
    return !*state;
}

static int tear_down(void **state)
{
    TfLiteInterpreterDelete(*state);
    return unsetenv("FERRULE_OPTIONS");
}

static void run_pair(TfLiteInterpreter *interpreter)
{
    assert_done(TfLiteInterpreterAllocateTensors(interpreter));
    for (int i = 0; i < 2; i++)
        assert_done(TfLiteTensorCopyFromBuffer(TfLiteInterpreterGetInputTensor(interpreter, i),
                                               i ? b : a, sizeof a));
    assert_done(TfLiteInterpreterInvoke(interpreter));
    float result[6];
    assert_done(TfLiteTensorCopyToBuffer(TfLiteInterpreterGetOutputTensor(interpreter, 0), result,
                                         sizeof result));
    assert_memory_equal(result, product, sizeof product);
}

static void resize_both(TfLiteInterpreter *interpreter, const int *dims, int rank)
{
    for (int i = 0; i < 2; i++)
        assert_done(TfLiteInterpreterResizeInputTensor(interpreter, i, dims, rank));
}

static void like_tflite_it_describes_tensors(void **state)
{
    assert_int_equal(TfLiteInterpreterGetInputTensorCount(*state), 2);
    assert_int_equal(TfLiteInterpreterGetOutputTensorCount(*state), 3);
    assert_memory_equal(TfLiteInterpreterInputTensorIndices(*state), ((int[]){0, 1}), 8);
    assert_memory_equal(TfLiteInterpreterOutputTensorIndices(*state), ((int[]){2, 3, 4}), 12);
    assert_int_equal(TfLiteInterpreterGetOutputTensorIndex(*state, 1), 3);
    assert_int_equal(TfLiteInterpreterGetVariableTensorCount(*state), 0);
    assert_string_equal(TfLiteTensorName(TfLiteInterpreterGetTensor(*state, 5)), "negated");
    assert_null(TfLiteTensorData(TfLiteInterpreterGetInputTensor(*state, 0)));
    assert_done(TfLiteInterpreterAllocateTensors(*state));

    const TfLiteTensor *stored = TfLiteInterpreterGetOutputTensor(*state, 1);
    assert_string_equal(TfLiteTypeGetName(TfLiteTensorType(stored)), "INT8");
    assert_int_equal(TfLiteTensorNumDims(stored), 2);
    assert_int_equal(TfLiteTensorDim(stored, 1), 3);
    assert_int_equal(TfLiteTensorByteSize(stored), 6);
    assert_true(TfLiteTensorQuantizationParams(stored).scale == 0.5F);
    assert_int_equal(TfLiteTensorQuantizationParams(stored).zero_point, 3);
    assert_int_equal((uintptr_t)TfLiteTensorData(stored) % 64, 0);
}

static void like_tflite_it_lays_tensors_out(void **state)
{
    assert_done(TfLiteInterpreterAllocateTensors(*state));
    const TfLiteTensor *stored = TfLiteInterpreterGetOutputTensor(*state, 1);
    const host_affine *affine = stored->quantisation.details;
    assert_int_equal(stored->type, 9);
    assert_ptr_equal(stored->data, TfLiteTensorData(stored));
    assert_memory_equal(stored->dims, ((int[]){2, 2, 3}), 3 * sizeof(int));
    assert_true(stored->only_scale == 0.5F && stored->only_zero_point == 3);
    assert_int_equal(stored->storage, 2);
    assert_int_equal(stored->bytes, 6);
    assert_string_equal(stored->name, "stored");
    assert_int_equal(stored->buffer_handle, -1);
    assert_int_equal(stored->quantisation.kind, HOST_AFFINE);
    assert_true(affine->scales->values[0] == 0.5F && affine->zero_points->values[0] == 3);
}

static void like_tflite_it_numbers_the_types(void **state)
{
    static const char *const names[] = {
        "NOTYPE",   "FLOAT32",   "INT32",  "UINT8",   "INT64",   "STRING",     "BOOL",
        "INT16",    "COMPLEX64", "INT8",   "FLOAT16", "FLOAT64", "COMPLEX128", "UINT64",
        "RESOURCE", "VARIANT",   "UINT32", "UINT16",  "INT4",    "BFLOAT16"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        assert_string_equal(TfLiteTypeGetName((int)i), names[i]);
}

static void like_tflite_it_runs(void **state)
{
    run_pair(*state);
    const TfLiteTensor *found = TfLiteInterpreterGetOutputTensor(*state, 2);
    assert_memory_equal(TfLiteTensorData(TfLiteInterpreterGetOutputTensor(*state, 1)),
                        ((int8_t[]){-1, 3, 7, 3, 3, 27}), 6);
    assert_int_equal(TfLiteTensorDim(found, 0), 3);
    assert_memory_equal(TfLiteTensorData(found), ((int64_t[]){0, 0, 0, 2, 1, 2}), 48);

    /* A program may write into a tensor, and the values may decide an output's shape. */
    memcpy(TfLiteTensorData(TfLiteInterpreterGetInputTensor(*state, 0)), b, sizeof b);
    assert_done(TfLiteInterpreterInvoke(*state));
    assert_int_equal(TfLiteTensorByteSize(found), sizeof(int64_t[6][2]));
}

static void like_tflite_it_resizes_beyond_the_file(void **state)
{
    const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(*state, 0);
    resize_both(*state, (int[]){40, 50}, 2);
    assert_done(TfLiteInterpreterAllocateTensors(*state));
    assert_int_equal(TfLiteTensorByteSize(output), sizeof(float[40][50]));
    resize_both(*state, (int[]){6, 1}, 2);
    assert_int_equal(TfLiteInterpreterInvoke(*state), kTfLiteError);
    run_pair(*state);
    assert_int_equal(TfLiteTensorDim(output, 0), 6);
}

static void like_tflite_it_writes_into_lent_memory(void **state)
{
    _Alignas(64) static float lent[6];
    const TfLiteCustomAllocation memory = {lent, sizeof lent};
    assert_done(TfLiteInterpreterSetCustomAllocationForTensor(*state, 2, &memory, 0));
    run_pair(*state);
    assert_memory_equal(lent, product, sizeof product);
    assert_int_equal(TfLiteInterpreterGetTensor(*state, 2)->storage, 6);
    resize_both(*state, (int[]){4, 3}, 2);
    assert_int_equal(TfLiteInterpreterAllocateTensors(*state), kTfLiteError);
}

static const float *run_signature(TfLiteSignatureRunner *runner, const float *x)
{
    assert_done(TfLiteSignatureRunnerAllocateTensors(runner));
    assert_done(TfLiteTensorCopyFromBuffer(TfLiteSignatureRunnerGetInputTensor(runner, "x"), x,
                                           3 * sizeof *x));
    assert_done(TfLiteSignatureRunnerInvoke(runner));
    return TfLiteTensorData(TfLiteSignatureRunnerGetOutputTensor(runner, "y"));
}

static void like_tflite_its_signatures_share_variables(void **state)
{
    TfLiteSignatureRunner *store = TfLiteInterpreterGetSignatureRunner(*state, "store");
    TfLiteSignatureRunner *load = TfLiteInterpreterGetSignatureRunner(*state, "load");
    assert_memory_equal(run_signature(store, b), ((float[]){-2, -5, 1}), 12);
    run_pair(*state);
    assert_done(TfLiteInterpreterResetVariableTensors(*state));
    assert_memory_equal(run_signature(load, a), ((float[]){3, 5, 1}), 12);
    TfLiteSignatureRunnerDelete(store);
    TfLiteSignatureRunnerDelete(load);
}

static void like_tflite_it_describes_signatures(void **state)
{
    assert_int_equal(TfLiteInterpreterGetSignatureCount(*state), 3);
    assert_string_equal(TfLiteInterpreterGetSignatureKey(*state, 1), "store");
    assert_null(TfLiteInterpreterGetSignatureKey(*state, 3));
    assert_null(TfLiteInterpreterGetSignatureRunner(*state, "absent"));
    TfLiteSignatureRunner *pair = TfLiteInterpreterGetSignatureRunner(*state, "pair");
    assert_int_equal(TfLiteSignatureRunnerGetInputCount(pair), 2);
    assert_int_equal(TfLiteSignatureRunnerGetOutputCount(pair), 3);
    assert_string_equal(TfLiteSignatureRunnerGetInputName(pair, 1), "b");
    assert_string_equal(TfLiteSignatureRunnerGetOutputName(pair, 0), "found");
    assert_null(TfLiteSignatureRunnerGetInputTensor(pair, "absent"));
    assert_ptr_equal(TfLiteSignatureRunnerGetInputTensor(pair, "b"),
                     TfLiteInterpreterGetInputTensor(*state, 1));
    assert_int_equal(TfLiteSignatureRunnerResizeInputTensor(pair, "a", (int[]){1, 3}, 2),
                     kTfLiteError);
    TfLiteSignatureRunnerDelete(pair);

    TfLiteSignatureRunner *store = TfLiteInterpreterGetSignatureRunner(*state, "store");
    assert_done(TfLiteSignatureRunnerResizeInputTensor(store, "x", (int[]){5}, 1));
    assert_done(TfLiteSignatureRunnerAllocateTensors(store));
    assert_int_equal(TfLiteTensorDim(TfLiteSignatureRunnerGetOutputTensor(store, "y"), 0), 5);
    TfLiteSignatureRunnerDelete(store);
}

static atomic_bool keeps_cancelling;

static void *keep_cancelling(void *interpreter)
{
    while (keeps_cancelling)
        TfLiteInterpreterCancel(interpreter);
    return NULL;
}

static void like_tflite_it_cancels_only_a_run_in_progress(void **state)
{
    assert_int_equal(TfLiteInterpreterCancel(*state), kTfLiteError);
    TfLiteInterpreterOptions *options = new_options();
    assert_done(TfLiteInterpreterOptionsEnableCancellation(options, true));
    TfLiteInterpreter *interpreter = create_with(options);
    resize_both(interpreter, (int[]){300, 300}, 2);
    assert_done(TfLiteInterpreterAllocateTensors(interpreter));

    pthread_t thread;
    TfLiteStatus status = kTfLiteOk;
    keeps_cancelling = true;
    assert_int_equal(pthread_create(&thread, NULL, keep_cancelling, interpreter), 0);
    for (int run = 0; run < 100000 && status == kTfLiteOk; run++)
        status = TfLiteInterpreterInvoke(interpreter);
    keeps_cancelling = false;
    pthread_join(thread, NULL);
    assert_int_equal(status, kTfLiteCancelled);

    assert_done(TfLiteInterpreterCancel(interpreter));
    resize_both(interpreter, (int[]){2, 3}, 2);
    run_pair(interpreter);
    TfLiteInterpreterDelete(interpreter);
}

/* ---- What is Ferrule's own ---- */

static size_t thread_count(void)
{
    char line[256];
    size_t count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, "Threads:", 8) == 0)
            count = strtoul(line + 8, NULL, 10);
    }
    fclose(status);
    return count;
}

static void the_xnnpack_delegate_sets_the_threads(void **state)
{
    TfLiteXNNPackDelegateOptions settings = TfLiteXNNPackDelegateOptionsDefault();
    settings.num_threads = 4;
    TfLiteDelegate *delegate = TfLiteXNNPackDelegateCreate(&settings);
    TfLiteInterpreterOptions *options = new_options();
    TfLiteInterpreterOptionsAddDelegate(options, delegate);
    const size_t before = thread_count();
    TfLiteInterpreter *interpreter = create_with(options);
    run_pair(interpreter);
    assert_true(thread_count() >= before + 3);
    assert_done(TfLiteInterpreterModifyGraphWithDelegate(*state, delegate));
    run_pair(*state);
    assert_true(thread_count() >= before + 6);
    TfLiteInterpreterDelete(interpreter);
    TfLiteXNNPackDelegateDelete(delegate);
}

static host_status claim(host_context *context, host_delegate *delegate)
{
    return HOST_ERROR;
}

static void other_delegates_and_kernels_are_refused(void **state)
{
    TfLiteDelegate foreign = {.claim = claim};
    TfLiteInterpreterOptions *options = new_options();
    TfLiteInterpreterOptionsAddDelegate(options, &foreign);
    assert_reported(!create_with(options), "test_dropin_tflite");
    assert_reported(TfLiteInterpreterModifyGraphWithDelegate(*state, &foreign) ==
                        kTfLiteDelegateError,
                    "cannot use the delegate from");
    options = new_options();
    TfLiteInterpreterOptionsAddBuiltinOp(options, 0, &foreign, 1, 1);
    assert_reported(!create_with(options), "AddBuiltinOp");
    const TfLiteExternalDelegateOptions external =
        TfLiteExternalDelegateOptionsDefault("libnpu.so");
    assert_null(TfLiteExternalDelegateCreate(&external));
    run_pair(*state);
}

static void wrong_calls_are_reported(void **state)
{
    TfLiteTensor *input = TfLiteInterpreterGetInputTensor(*state, 0);
    assert_reported(TfLiteInterpreterInvoke(*state) == kTfLiteError, "allocate its tensors");
    assert_reported(TfLiteTensorCopyFromBuffer(input, a, sizeof a), "tensor 'a': it has no memory");
    assert_reported(!TfLiteInterpreterGetInputTensor(*state, 2), "no input 2: the model has 2");
    assert_reported(!TfLiteInterpreterGetOutputTensor(*state, -1), "no output -1");
    assert_reported(!TfLiteInterpreterGetTensor(*state, 6), "no tensor 6");
    assert_reported(!TfLiteInterpreterGetVariableTensor(*state, 0), "no variable tensor 0");
    assert_reported(TfLiteTensorDim(input, 2) == -1, "no axis 2");
    assert_reported(TfLiteInterpreterResizeInputTensor(*state, 0, (int[]){-1}, 1), "size -1");
    assert_reported(TfLiteInterpreterResizeInputTensor(*state, 0, (int[9]){0}, 9), "not 9");
    assert_reported(TfLiteInterpreterResizeInputTensor(*state, 0, NULL, 2), "NULL");
    const int huge[] = {INT32_MAX, INT32_MAX, INT32_MAX};
    assert_reported(TfLiteInterpreterResizeInputTensor(*state, 0, huge, 3), "cannot have the size");
    assert_done(TfLiteInterpreterResizeInputTensor(*state, 0, (int[]){5, 5}, 2));
    assert_reported(TfLiteInterpreterAllocateTensors(*state) == kTfLiteError, "5x5");
    assert_reported(TfLiteInterpreterInvoke(*state) == kTfLiteError, "allocate its tensors");
    resize_both(*state, (int[]){3, 1, 2}, 3);
    assert_reported(TfLiteInterpreterAllocateTensors(*state) == kTfLiteError,
                    "is 2x3, so it cannot be");

    resize_both(*state, (int[]){2, 3}, 2);
    run_pair(*state);
    assert_reported(TfLiteTensorCopyFromBuffer(input, a, 8), "24 bytes, but the buffer has 8");
    assert_reported(TfLiteTensorCopyToBuffer(input, NULL, sizeof a), "NULL");
}

static void null_handles_are_errors(void **state)
{
    assert_null(TfLiteModelCreateFromFile(NULL));
    assert_null(TfLiteInterpreterCreate(NULL, NULL));
    assert_null(TfLiteInterpreterGetInputTensor(NULL, 0));
    assert_int_equal(TfLiteInterpreterInvoke(NULL), kTfLiteError);
    assert_int_equal(TfLiteSignatureRunnerInvoke(NULL), kTfLiteError);
    assert_int_equal(TfLiteTensorCopyToBuffer(NULL, reported, 1), kTfLiteError);
    TfLiteModelDelete(NULL);
    TfLiteInterpreterDelete(NULL);
}

static void bad_models_are_reported(void **state)
{
    static peer_file other;
    write_onnx_file(&other);
    assert_reported(!TfLiteModelCreateWithErrorReporter(other.bytes, other.size, note, reported),
                    "'onnx', not TFLite's");
    assert_reported(!TfLiteModelCreateWithErrorReporter(file.bytes, 200, note, reported),
                    "ferrule");
    assert_reported(!TfLiteModelCreateFromFileWithErrorReporter("absent.tflite", note, reported),
                    "absent.tflite: cannot open");
}

static void the_environment_gives_options(void **state)
{
    setenv("FERRULE_OPTIONS", " backends=npu,ref\tplugins=" PLUGINS "/npu.so ", 1);
    TfLiteInterpreter *interpreter = create_with(new_options());
    run_pair(interpreter);
    TfLiteInterpreterDelete(interpreter);
    setenv("FERRULE_OPTIONS", "backends=cpo", 1);
    assert_reported(!create_with(new_options()), "'cpo'");
    setenv("FERRULE_OPTIONS", "all_outputs=1", 1);
    assert_reported(!create_with(new_options()), "must not add or remove");
    setenv("FERRULE_OPTIONS", "fast", 1);
    assert_reported(!TfLiteModelCreateWithErrorReporter(file.bytes, file.size, note, reported),
                    "FERRULE_OPTIONS: 'fast' is not KEY=VALUE");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(like_tflite_it_describes_tensors),
        TEST(like_tflite_it_lays_tensors_out),
        TEST(like_tflite_it_numbers_the_types),
        TEST(like_tflite_it_runs),
        TEST(like_tflite_it_resizes_beyond_the_file),
        TEST(like_tflite_it_writes_into_lent_memory),
        TEST(like_tflite_its_signatures_share_variables),
        TEST(like_tflite_it_describes_signatures),
        TEST(like_tflite_it_cancels_only_a_run_in_progress),
        TEST(the_xnnpack_delegate_sets_the_threads),
        TEST(other_delegates_and_kernels_are_refused),
        TEST(wrong_calls_are_reported),
        TEST(null_handles_are_errors),
        TEST(bad_models_are_reported),
        TEST(the_environment_gives_options),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    write_tflite_file(&file);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
