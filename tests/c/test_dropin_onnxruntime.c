/* libonnxruntime.so. The tests named like_* also pass on ONNX Runtime's own library, and
 * tests/python/dropin runs them there by giving that pattern as the argument. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "ort_support.h"
#include "peer_files.h"

#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT

static const char *const input_names[] = {"x", "scale"};
static const char *const output_names[] = {"y", "found"};
static const float x[6] = {1, 0, 2, 0, 0, -3};
static const float scale = 2;
static const float y[6] = {2, 0, 4, 0, 0, -6};
static const int64_t found[6] = {0, 0, 1, 0, 2, 2};

static peer_file file;
static OrtEnv *env;
static OrtAllocator *allocator;
static OrtSessionOptions *options;
static OrtSession *session;
static OrtValue *inputs[2];
static OrtValue *outputs[2];

static OrtValue *rows_of(const float *data, int64_t rows)
{
    return wrap_data(data, (size_t)rows * sizeof(float[3]), (int64_t[]){rows, 3}, 2, FLOAT);
}

/* From bytes that are gone before it runs. */
static OrtStatus *replace_session(void)
{
    ORT->ReleaseSession(session);
    session = NULL;
    void *bytes = memcpy(malloc(file.size), file.bytes, file.size);
    OrtStatus *status = ORT->CreateSessionFromArray(env, bytes, file.size, options, &session);
    free(bytes);
    return status;
}

static void release_all(OrtValue **values)
{
    for (size_t i = 0; i < 2; i++) {
        ORT->ReleaseValue(values[i]);
        values[i] = NULL;
    }
}

static int set_up(void **state)
{
    assert_success(ORT->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "tests", &env));
    assert_success(ORT->GetAllocatorWithDefaultOptions(&allocator));
    assert_success(ORT->CreateSessionOptions(&options));
    assert_success(ORT->SetIntraOpNumThreads(options, 2));
    assert_success(replace_session());
    inputs[0] = rows_of(x, 2);
    inputs[1] = wrap_data(&scale, sizeof scale, NULL, 0, FLOAT);
    return 0;
}

static int tear_down(void **state)
{
    ORT->ReleaseSession(session);
    session = NULL;
    ORT->ReleaseSessionOptions(options);
    ORT->ReleaseEnv(env);
    release_all(inputs);
    release_all(outputs);
    return unsetenv("FERRULE_OPTIONS");
}

static OrtStatus *run_into(OrtValue **results, const OrtRunOptions *run_options)
{
    return ORT->Run(session, run_options, input_names, (const OrtValue *const *)inputs, 2,
                    output_names, 2, results);
}

static void replace_input(size_t index, OrtValue *value)
{
    ORT->ReleaseValue(inputs[index]);
    inputs[index] = value;
}

static void assert_runs(void)
{
    release_all(outputs);
    assert_success(run_into(outputs, NULL));
    assert_holds(outputs[0], y, sizeof y);
    assert_holds(outputs[1], found, sizeof found);
}

static void assert_text(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    assert_success(ORT->AllocatorFree(allocator, text));
}

/* Releases `info`. */
static void assert_type(OrtTypeInfo *info, ONNXTensorElementDataType type, const int64_t dims[2],
                        const char *first_name)
{
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    ONNXTensorElementDataType element = 0;
    size_t rank = 0;
    int64_t sizes[2];
    const char *names[2];
    assert_success(ORT->CastTypeInfoToTensorInfo(info, &tensor));
    assert_success(ORT->GetTensorElementType(tensor, &element));
    assert_success(ORT->GetDimensionsCount(tensor, &rank));
    assert_success(ORT->GetDimensions(tensor, sizes, 2));
    assert_success(ORT->GetSymbolicDimensions(tensor, names, 2));
    assert_true(element == type && rank == 2);
    assert_memory_equal(sizes, dims, sizeof sizes);
    assert_string_equal(names[0], first_name);
    ORT->ReleaseTypeInfo(info);
}

static void like_ort_it_describes_ports(void **state)
{
    size_t count = 0;
    char *name = NULL;
    OrtTypeInfo *input = NULL;
    OrtTypeInfo *output = NULL;
    assert_success(ORT->SessionGetInputCount(session, &count));
    assert_int_equal(count, 2);
    assert_success(ORT->SessionGetOutputName(session, 1, allocator, &name));
    assert_text(name, "found");
    assert_status(ORT->SessionGetInputName(session, 2, allocator, &name), ORT_FAIL, "");
    assert_success(ORT->SessionGetInputTypeInfo(session, 0, &input));
    assert_success(ORT->SessionGetOutputTypeInfo(session, 1, &output));

    assert_success(ORT->AddFreeDimensionOverrideByName(options, "n", 2));
    assert_success(replace_session());
    assert_type(input, FLOAT, (int64_t[]){-1, 3}, "n");
    assert_type(output, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, (int64_t[]){2, -1}, "");
    assert_success(ORT->SessionGetInputTypeInfo(session, 0, &input));
    assert_type(input, FLOAT, (int64_t[]){2, 3}, "");
    assert_runs();
}

static void like_ort_its_metadata_outlives_the_session(void **state)
{
    OrtModelMetadata *metadata = NULL;
    char *text = NULL;
    char **keys = NULL;
    int64_t number = 0;
    assert_success(ORT->SessionGetModelMetadata(session, &metadata));
    assert_success(replace_session());
    assert_success(ORT->ModelMetadataGetProducerName(metadata, allocator, &text));
    assert_text(text, "the tests");
    assert_success(ORT->ModelMetadataGetGraphName(metadata, allocator, &text));
    assert_text(text, "scaling");
    assert_success(ORT->ModelMetadataGetVersion(metadata, &number));
    assert_int_equal(number, 7);
    assert_success(ORT->ModelMetadataLookupCustomMetadataMap(metadata, allocator, "colour", &text));
    assert_text(text, "red");
    assert_success(ORT->ModelMetadataLookupCustomMetadataMap(metadata, allocator, "size", &text));
    assert_null(text);
    assert_success(ORT->ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &number));
    assert_int_equal(number, 1);
    assert_text(keys[0], "colour");
    allocator->Free(allocator, (void *)keys);
    ORT->ReleaseModelMetadata(metadata);
}

static void like_ort_its_outputs_outlive_later_runs(void **state)
{
    OrtValue *kept[2] = {0};
    assert_success(run_into(kept, NULL));
    replace_input(0, rows_of(y, 2));
    assert_success(run_into(outputs, NULL));
    assert_holds(outputs[0], (float[]){4, 0, 8, 0, 0, -12}, sizeof y);
    release_all(outputs);
    replace_input(0, rows_of(y + 3, 1));
    assert_success(run_into(outputs, NULL));
    assert_holds(outputs[1], (int64_t[]){0, 2}, 16);
    release_all(outputs);
    replace_input(0, rows_of(NULL, 0));
    assert_success(run_into(outputs, NULL));
    assert_holds(outputs[0], y, 0);
    assert_success(replace_session());
    assert_holds(kept[0], y, sizeof y);
    assert_holds(kept[1], found, sizeof found);
    release_all(kept);
}

static void like_ort_it_fills_given_outputs_in_any_order(void **state)
{
    float result[6] = {0};
    const OrtValue *reversed[] = {inputs[1], inputs[0]};
    outputs[1] = rows_of(result, 2);
    assert_success(ORT->Run(session, NULL, (const char *[]){"scale", "x"}, reversed, 2,
                            (const char *[]){"found", "y"}, 2, outputs));
    assert_memory_equal(result, y, sizeof y);
    assert_holds(outputs[0], found, sizeof found);

    /* An output that is not asked for is left alone. */
    release_all(outputs);
    result[0] = 99;
    assert_success(ORT->Run(session, NULL, input_names, (const OrtValue *const *)inputs, 2,
                            output_names + 1, 1, outputs));
    assert_true(result[0] == 99);
}

static void like_ort_it_takes_any_single_value_for_a_scalar(void **state)
{
    replace_input(1, wrap_data(&scale, sizeof scale, (int64_t[]){1}, 1, FLOAT));
    assert_runs();
}

static void like_ort_it_refuses_wrong_runs(void **state)
{
    const OrtValue *const *given = (const OrtValue *const *)inputs;
    const char *const wrong[] = {"x", "scales"};
    assert_status(ORT->Run(session, NULL, wrong, given, 2, output_names, 2, outputs),
                  ORT_INVALID_ARGUMENT, "scales");
    assert_status(ORT->Run(session, NULL, input_names, given, 2, wrong + 1, 1, outputs),
                  ORT_INVALID_ARGUMENT, "scales");
    assert_status(ORT->Run(session, NULL, input_names, given, 2, output_names, 0, outputs),
                  ORT_INVALID_ARGUMENT, "output");
    replace_input(0, wrap_data(x, sizeof x, (int64_t[]){3, 2}, 2, FLOAT));
    assert_status(run_into(outputs, NULL), ORT_INVALID_ARGUMENT, "x");
    replace_input(
        0, wrap_data(x, sizeof x, (int64_t[]){2, 3}, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32));
    assert_status(run_into(outputs, NULL), ORT_INVALID_ARGUMENT, "int32");
    assert_true(!outputs[0] && !outputs[1]);
    replace_input(0, rows_of(x, 2));
    assert_runs();
}

static void like_ort_it_refuses_wrong_values_and_models(void **state)
{
    const OrtMemoryInfo *memory = allocator->Info(allocator);
    OrtValue *value = NULL;
    OrtSession *none = NULL;
    assert_status(
        ORT->CreateTensorWithDataAsOrtValue(memory, (void *)x, 8, (int64_t[]){3}, 1, FLOAT, &value),
        ORT_INVALID_ARGUMENT, "12");
    assert_status(ORT->CreateTensorWithDataAsOrtValue(memory, (void *)x, 8, (int64_t[]){-1}, 1,
                                                      FLOAT, &value),
                  ORT_INVALID_ARGUMENT, "");
    assert_status(ORT->CreateSession(env, "absent.onnx", options, &none), ORT_NO_SUCHFILE,
                  "absent.onnx");
    assert_status(ORT->CreateSessionFromArray(env, file.bytes, file.size / 2, options, &none),
                  ORT_INVALID_PROTOBUF, "");
}

static void like_ort_it_terminates_until_told_otherwise(void **state)
{
    OrtRunOptions *run_options = NULL;
    assert_success(ORT->CreateRunOptions(&run_options));
    assert_success(ORT->RunOptionsSetTerminate(run_options));
    for (int i = 0; i < 2; i++)
        assert_status(run_into(outputs, run_options), ORT_FAIL, "");
    assert_success(ORT->RunOptionsUnsetTerminate(run_options));
    assert_success(run_into(outputs, run_options));
    ORT->ReleaseRunOptions(run_options);
    assert_runs();
}

static void like_ort_it_runs_with_a_binding(void **state)
{
    float result[6] = {0};
    OrtIoBinding *binding = NULL;
    outputs[0] = rows_of(result, 2);
    assert_success(ORT->CreateIoBinding(session, &binding));
    assert_success(ORT->BindOutputToDevice(binding, "found", allocator->Info(allocator)));
    assert_success(ORT->BindOutput(binding, "y", outputs[0]));
    for (size_t i = 0; i < 2; i++)
        assert_success(ORT->BindInput(binding, input_names[i], inputs[i]));
    release_all(inputs);
    release_all(outputs);
    assert_success(ORT->RunWithBinding(session, NULL, binding));
    assert_memory_equal(result, y, sizeof y);

    char *names = NULL;
    size_t *lengths = NULL;
    OrtValue **values = NULL;
    size_t count = 0;
    assert_success(ORT->GetBoundOutputNames(binding, allocator, &names, &lengths, &count));
    assert_true(count == 2 && lengths[0] == 5 && lengths[1] == 1);
    assert_memory_equal(names, "foundy", 6);
    assert_success(ORT->GetBoundOutputValues(binding, allocator, &values, &count));
    ORT->ReleaseIoBinding(binding);
    assert_holds(values[0], found, sizeof found);
    release_all(values);
    allocator->Free(allocator, (void *)values);
    allocator->Free(allocator, names);
    allocator->Free(allocator, lengths);
}

/* Gives NULL if all was right. */
static void *run_often(void *rows)
{
    const size_t count = (size_t)rows;
    const OrtValue *given[] = {rows_of(x, (int64_t)count), inputs[1]};
    void *verdict = NULL;
    for (int run = 0; run < 200 && !verdict; run++) {
        OrtValue *result = NULL;
        void *data = NULL;
        verdict = ORT->Run(session, NULL, input_names, given, 2, output_names, 1, &result);
        verdict = verdict ? verdict : ORT->GetTensorMutableData(result, &data);
        if (!verdict && memcmp(data, (const void *)y, count * sizeof(float[3])) != 0)
            verdict = rows;
        ORT->ReleaseValue(result);
    }
    ORT->ReleaseValue((OrtValue *)given[0]);
    return verdict;
}

static void like_ort_threads_share_a_session(void **state)
{
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(
            pthread_create(&threads[i], NULL, run_often, i % 2 ? (void *)1 : (void *)2), 0);
    for (size_t i = 0; i < 4; i++) {
        void *verdict = NULL;
        pthread_join(threads[i], &verdict);
        assert_null(verdict);
    }
}

static void post_if_whole(void *semaphore, OrtValue **results, size_t count, OrtStatus *status)
{
    if (status || count != 2)
        abort();
    sem_post(semaphore);
}

static void like_ort_it_runs_in_the_background(void **state)
{
    static sem_t done;
    sem_init(&done, 0, 0);
    assert_success(ORT->RunAsync(session, NULL, input_names, (const OrtValue *const *)inputs, 2,
                                 output_names, 2, outputs, post_if_whole, &done));
    sem_wait(&done);
    assert_holds(outputs[0], y, sizeof y);
}

static void like_ort_it_keeps_entries(void **state)
{
    OrtSessionOptions *copy = NULL;
    char value[4];
    size_t size = 2;
    assert_success(ORT->AddSessionConfigEntry(options, "key", "abc"));
    assert_success(ORT->CloneSessionOptions(options, &copy));
    assert_status(ORT->GetSessionConfigEntry(copy, "key", value, &size), ORT_INVALID_ARGUMENT, "");
    assert_int_equal(size, 4);
    assert_success(ORT->GetSessionConfigEntry(copy, "key", value, &size));
    assert_string_equal(value, "abc");
    ORT->ReleaseSessionOptions(copy);
}

/* ---- What is Ferrule's own ---- */

static void wrong_calls_say_what_is_wrong(void **state)
{
    OrtValue *value = NULL;
    void *element = NULL;
    assert_status(ORT->Run(session, NULL, input_names, (const OrtValue *const *)inputs, 1,
                           output_names, 2, outputs),
                  ORT_INVALID_ARGUMENT, "input 'scale' has not been given a value");
    outputs[1] =
        wrap_data((int64_t[2]){0}, 16, (int64_t[]){2, 1}, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
    assert_status(run_into(outputs, NULL), ORT_INVALID_ARGUMENT, "'found' is int64 [2, 3], unlike");
    outputs[0] = rows_of((float[3]){0}, 1);
    assert_status(run_into(outputs, NULL), ORT_INVALID_ARGUMENT, "'y' is float32 [2, 3], unlike");
    assert_status(ORT->CreateSession(env, NULL, options, &session), ORT_INVALID_ARGUMENT,
                  "CreateSession: 'path' is NULL");
    assert_status(ORT->CreateTensorAsOrtValue(allocator, NULL, 0,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, &value),
                  ORT_NOT_IMPLEMENTED, "string");
    assert_status(
        ORT->CreateTensorAsOrtValue(allocator, (int64_t[]){INT64_MAX, 9}, 2, FLOAT, &value),
        ORT_INVALID_ARGUMENT, "cannot have the size");
    assert_status(ORT->TensorAt(inputs[0], (int64_t[]){1, 3}, 2, &element), ORT_INVALID_ARGUMENT,
                  "no index 3");
    assert_success(ORT->TensorAt(inputs[0], (int64_t[]){1, 2}, 2, &element));
    assert_ptr_equal(element, x + 5);
    assert_status(ORT->SessionOptionsAppendExecutionProvider(options, "QNN", NULL, NULL, 0),
                  ORT_INVALID_ARGUMENT, "no provider 'QNN'");
    assert_runs();

    static peer_file other;
    OrtSession *none = NULL;
    write_tflite_file(&other);
    assert_status(ORT->CreateSessionFromArray(env, other.bytes, other.size, NULL, &none),
                  ORT_INVALID_PROTOBUF, "'tflite', not ONNX");
    assert_success(ORT->SessionOptionsSetLoadCancellationFlag(options, true));
    assert_status(replace_session(), ORT_MODEL_LOAD_CANCELED, "cancelled");
}

static void every_other_slot_names_itself(void **state)
{
    static const struct {
        size_t offset;
        const char *name;
    } lacking[] = {
#define HAS(result, name, parameters)
#define NO_EFFECT(name)
#define GIVES_NULL(name)
#define LACKS(name) {offsetof(OrtApi, name), "does not have " #name},
#include "../../dropin/onnxruntime/slots.def"
        {offsetof(OrtApi, spare[ORT_SPARE_SLOTS - 1]), "added after release"},
    };
    for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++) {
        OrtStatus *(*function)(void) = NULL;
        memcpy((void *)&function, (const char *)ORT + lacking[i].offset, sizeof function);
        assert_status(function(), ORT_NOT_IMPLEMENTED, lacking[i].name);
    }
    assert_ptr_equal(OrtGetApiBase()->GetApi(14), ORT);
    assert_null(OrtGetApiBase()->GetApi(1000));
}

static void null_arguments_are_errors(void **state)
{
    static const struct {
        size_t offset;
        const char *name;
        const char *result;
    } slots[] = {
#define HAS(result, name, parameters) {offsetof(OrtApi, name), #name, #result},
#define NO_EFFECT(name) {offsetof(OrtApi, name), #name, "OrtStatus *"},
#define GIVES_NULL(name) {offsetof(OrtApi, name), #name, "void"},
#define LACKS(name)
#include "../../dropin/onnxruntime/slots.def"
    };
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) {
        /* Enough zeros for any slot, also where one of its arguments takes two words. */
        OrtStatus *(*function)(long, long, long, long, long, long, long, long, long, long) = NULL;
        memcpy((void *)&function, (const char *)ORT + slots[i].offset, sizeof function);
        OrtStatus *status = function(0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
        if (strcmp(slots[i].name, "CreateStatus") == 0)
            ORT->ReleaseStatus(status);
        else if (strcmp(slots[i].result, "OrtStatus *") == 0 && !strstr(slots[i].name, "Release"))
            assert_status(status, ORT_INVALID_ARGUMENT, "is NULL");
    }
}

static void sessions_share_the_environments_threads(void **state)
{
    OrtThreadingOptions *threading = NULL;
    assert_success(ORT->DisablePerSessionThreads(options));
    assert_status(replace_session(), ORT_FAIL, "global thread pools");
    ORT->ReleaseEnv(env);
    assert_success(ORT->CreateThreadingOptions(&threading));
    assert_success(ORT->SetGlobalIntraOpNumThreads(threading, 2));
    assert_success(
        ORT->CreateEnvWithGlobalThreadPools(ORT_LOGGING_LEVEL_WARNING, "tests", threading, &env));
    ORT->ReleaseThreadingOptions(threading);
    assert_success(replace_session());
    assert_runs();
}

static void the_environment_gives_options(void **state)
{
    setenv("FERRULE_OPTIONS", "seed=1 backends=npu,ref plugins=" PLUGINS "/npu.so", 1);
    assert_success(replace_session());
    assert_runs();
    like_ort_threads_share_a_session(state);
    setenv("FERRULE_OPTIONS", "thread=1", 1);
    assert_status(replace_session(), ORT_INVALID_ARGUMENT, "FERRULE_OPTIONS: ");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(like_ort_it_describes_ports),
        TEST(like_ort_its_metadata_outlives_the_session),
        TEST(like_ort_its_outputs_outlive_later_runs),
        TEST(like_ort_it_fills_given_outputs_in_any_order),
        TEST(like_ort_it_takes_any_single_value_for_a_scalar),
        TEST(like_ort_it_refuses_wrong_runs),
        TEST(like_ort_it_refuses_wrong_values_and_models),
        TEST(like_ort_it_terminates_until_told_otherwise),
        TEST(like_ort_it_runs_with_a_binding),
        TEST(like_ort_threads_share_a_session),
        TEST(like_ort_it_runs_in_the_background),
        TEST(like_ort_it_keeps_entries),
        TEST(wrong_calls_say_what_is_wrong),
        TEST(every_other_slot_names_itself),
        TEST(null_arguments_are_errors),
        TEST(sessions_share_the_environments_threads),
        TEST(the_environment_gives_options),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    write_onnx_file(&file);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
