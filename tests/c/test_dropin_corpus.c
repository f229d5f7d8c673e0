/* Each model of the corpus gives the same bits through its peer's C API as through Ferrule's. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../dropin/tflite/api.h"
#include "ferrule/metadata.h"
#include "ort_support.h"

enum {
    MOST_PORTS = 16,
    SAMPLE_RATE = 16000, /* the only int64 input */
    SKIPPED = 77,        /* as ctest is told */
};

/* Ferrule's own run of a model, on seeded inputs. */
typedef struct original {
    frl_model *model;
    frl_network *network;
    frl_runner *runner;
    void *inputs[MOST_PORTS];
} original;

static void *seeded_values(const frl_tensor *port)
{
    uint8_t *bytes = malloc(frl_tensor_bytes(port));
    for (size_t i = 0; i < frl_tensor_bytes(port); i++)
        bytes[i] = (uint8_t)(i * 2654435761U >> 13);
    for (size_t i = 0; frl_tensor_type(port) == FRL_FLOAT32 && i < frl_tensor_count(port); i++)
        ((float *)bytes)[i] = (float)bytes[4 * i] / 255;
    if (frl_tensor_type(port) == FRL_INT64)
        *(int64_t *)bytes = SAMPLE_RATE;
    return bytes;
}

/* The shapes of those inputs that the files leave open. */
static const char *settings_for(const char *path)
{
    static const char *const settings[][2] = {
        {"/silero", "threads=1 shape.input=1x576 shape.state=2x1x128"},
        {"/yunet", "threads=1 shape.input=1x3x96x96"},
        {"/kws_dscnn_i16", "threads=1 shape.input=1x490"},
        {"/kws_dscnn", "threads=1 shape.input_1=1x49x10x1"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (strstr(path, settings[i][0]))
            return settings[i][1];
    }
    return "threads=1";
}

static original run_original(const char *path)
{
    original self = {0};
    frl_options *options = options_from(settings_for(path));
    assert_ok(frl_model_open(path, options, &self.model));
    assert_ok(frl_network_create(self.model, options, &self.network));
    assert_ok(frl_runner_create(self.network, &self.runner));
    frl_options_free(options);
    for (size_t i = 0; i < frl_network_input_count(self.network); i++) {
        const frl_tensor *port = frl_network_input(self.network, i);
        self.inputs[i] = seeded_values(port);
        assert_ok(frl_runner_bind_input(self.runner, i, frl_tensor_type(port),
                                        frl_tensor_rank(port), frl_tensor_dims(port),
                                        self.inputs[i]));
    }
    assert_ok(frl_runner_run(self.runner));
    return self;
}

/* The second run, after a reset, shows that variable tensors start again. */
static void check_tflite(const char *path, const original *own)
{
    TfLiteModel *model = TfLiteModelCreateFromFile(path);
    TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, NULL);
    assert_int_equal(TfLiteInterpreterAllocateTensors(interpreter), kTfLiteOk);
    assert_int_equal(TfLiteInterpreterGetVariableTensorCount(interpreter) > 0,
                     frl_network_remembers(own->network));
    for (int i = 0; i < TfLiteInterpreterGetInputTensorCount(interpreter); i++) {
        const size_t bytes = frl_tensor_bytes(frl_network_input(own->network, (size_t)i));
        TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, i);
        assert_int_equal(TfLiteTensorCopyFromBuffer(input, own->inputs[i], bytes), kTfLiteOk);
    }
    for (int run = 0; run <= frl_network_remembers(own->network); run++) {
        assert_int_equal(TfLiteInterpreterResetVariableTensors(interpreter), kTfLiteOk);
        assert_int_equal(TfLiteInterpreterInvoke(interpreter), kTfLiteOk);
    }
    for (size_t i = 0; i < frl_network_output_count(own->network); i++) {
        const frl_tensor *expected = frl_runner_output(own->runner, i);
        const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, (int)i);
        assert_int_equal(TfLiteTensorByteSize(output), frl_tensor_bytes(expected));
        assert_memory_equal(output->data, frl_tensor_data(expected), output->bytes);
    }
    TfLiteInterpreterDelete(interpreter);
    TfLiteModelDelete(model);
}

static void check_onnx(const char *path, const original *own)
{
    OrtEnv *env = NULL;
    OrtSession *session = NULL;
    const char *names[2][MOST_PORTS];
    OrtValue *inputs[MOST_PORTS] = {0};
    OrtValue *outputs[MOST_PORTS] = {0};
    const frl_declared_graph *graph = frl_model_declared_graph(own->model, 0);
    assert_success(ORT->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "tests", &env));
    assert_success(ORT->CreateSession(env, path, NULL, &session));
    for (size_t i = 0; i < graph->input_count; i++) {
        const frl_tensor *port = frl_network_input(own->network, i);
        names[0][i] = frl_tensor_name(port);
        inputs[i] =
            wrap_data(own->inputs[i], frl_tensor_bytes(port), frl_tensor_dims(port),
                      (size_t)frl_tensor_rank(port),
                      frl_model_declared_tensor(own->model, 0, graph->inputs[i])->type_code);
    }
    for (size_t i = 0; i < graph->output_count; i++)
        names[1][i] = frl_tensor_name(frl_network_output(own->network, i));
    assert_success(ORT->Run(session, NULL, names[0], (const OrtValue *const *)inputs,
                            graph->input_count, names[1], graph->output_count, outputs));
    for (size_t i = 0; i < graph->output_count; i++) {
        const frl_tensor *expected = frl_runner_output(own->runner, i);
        assert_holds(outputs[i], frl_tensor_data(expected), frl_tensor_bytes(expected));
    }
    for (size_t i = 0; i < MOST_PORTS; i++) {
        ORT->ReleaseValue(inputs[i]);
        ORT->ReleaseValue(outputs[i]);
    }
    ORT->ReleaseSession(session);
    ORT->ReleaseEnv(env);
}

static void a_model_gives_the_same_bits(void **state)
{
    original own = run_original(*state);
    (strcmp(frl_model_format(own.model), "onnx") == 0 ? check_onnx : check_tflite)(*state, &own);
    for (size_t i = 0; i < MOST_PORTS; i++)
        free(own.inputs[i]);
    frl_runner_free(own.runner);
    frl_network_free(own.network);
    frl_model_free(own.model);
}

int main(void)
{
    char pattern[4096];
    glob_t models = {0};
    const char *corpus = getenv("FERRULE_CORPUS");
    snprintf(pattern, sizeof pattern, "%s/models/*", corpus ? corpus : "");
    if (!corpus || glob(pattern, 0, NULL, &models))
        return SKIPPED;
    setenv("FERRULE_OPTIONS", "threads=1", 1); /* float sums may be split among threads */
    struct CMUnitTest *tests = calloc(models.gl_pathc, sizeof *tests);
    for (size_t i = 0; i < models.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){models.gl_pathv[i], a_model_gives_the_same_bits,
                                       .initial_state = models.gl_pathv[i]};
    const int failures = _cmocka_run_group_tests("corpus", tests, models.gl_pathc, NULL, NULL);
    free(tests);
    globfree(&models);
    return failures;
}
