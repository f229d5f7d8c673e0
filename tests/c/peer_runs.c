#include "peer_runs.h"

#include <stdlib.h>

#include "../../dropin/tflite/api.h"
#include "ferrule/metadata.h"
#include "ort_support.h"

enum {
    MOST_PORTS = 16,
    SAMPLE_RATE = 16000, /* the only int64 input */
};

struct peer_runs {
    frl_model *model;
    frl_network *network;
    frl_runner *runner;
    size_t input_count;
    size_t output_count;
    void *data[MOST_PORTS];

    TfLiteInterpreter *interpreter; /* or else the rest */
    const OrtApi *api;
    OrtEnv *env;
    OrtSession *session;
    const char *input_names[MOST_PORTS];
    const char *output_names[MOST_PORTS];
    OrtValue *inputs[MOST_PORTS];
    OrtValue *outputs[MOST_PORTS];
};

static void *seeded_values(const frl_tensor *port)
{
    uint8_t *bytes = NULL;
    assert_int_equal(posix_memalign((void **)&bytes, 64, frl_tensor_bytes(port)), 0);
    for (size_t i = 0; i < frl_tensor_bytes(port); i++)
        bytes[i] = (uint8_t)(i * 2654435761U >> 13);
    for (size_t i = 0; frl_tensor_type(port) == FRL_FLOAT32 && i < frl_tensor_count(port); i++)
        ((float *)bytes)[i] = (float)bytes[4 * i] / 255;
    if (frl_tensor_type(port) == FRL_INT64)
        *(int64_t *)bytes = SAMPLE_RATE;
    return bytes;
}

/* With the shapes of those inputs that the files leave open. */
static const char *settings_for(const char *path)
{
    static const char *const settings[][2] = {
        {"/silero", "threads=1 shape.input=1x576 shape.state=2x1x128"},
        {"/yunet", "threads=1 shape.input=1x3x320x320"},
        {"/kws_dscnn_i16", "threads=1 shape.input=1x490"},
        {"/kws_dscnn", "threads=1 shape.input_1=1x49x10x1"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (strstr(path, settings[i][0]))
            return settings[i][1];
    }
    return "threads=1";
}

static void open_own(peer_runs *self, const char *path)
{
    frl_options *options = options_from(settings_for(path));
    assert_ok(frl_model_open(path, options, &self->model));
    assert_ok(frl_network_create(self->model, options, &self->network));
    assert_ok(frl_runner_create(self->network, &self->runner));
    frl_options_free(options);
    self->input_count = frl_network_input_count(self->network);
    self->output_count = frl_network_output_count(self->network);
    for (size_t i = 0; i < self->input_count; i++) {
        const frl_tensor *port = frl_network_input(self->network, i);
        self->data[i] = seeded_values(port);
        assert_ok(frl_runner_bind_input(self->runner, i, frl_tensor_type(port),
                                        frl_tensor_rank(port), frl_tensor_dims(port),
                                        self->data[i]));
    }
}

static void open_tflite(peer_runs *self, const char *path)
{
    TfLiteModel *model = TfLiteModelCreateFromFile(path);
    self->interpreter = TfLiteInterpreterCreate(model, NULL);
    TfLiteModelDelete(model);
    assert_int_equal(TfLiteInterpreterAllocateTensors(self->interpreter), kTfLiteOk);
    assert_int_equal(TfLiteInterpreterGetVariableTensorCount(self->interpreter) > 0,
                     frl_network_remembers(self->network));
    for (size_t i = 0; i < self->input_count; i++) {
        const size_t bytes = frl_tensor_bytes(frl_network_input(self->network, i));
        TfLiteTensor *input = TfLiteInterpreterGetInputTensor(self->interpreter, (int)i);
        assert_int_equal(TfLiteTensorCopyFromBuffer(input, self->data[i], bytes), kTfLiteOk);
    }
}

static void open_onnx(peer_runs *self, const char *path)
{
    OrtSessionOptions *options = NULL;
    self->api = ORT;
    assert_success(ORT->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "tests", &self->env));
    assert_success(ORT->CreateSessionOptions(&options));
    assert_success(ORT->SetIntraOpNumThreads(options, 1));
    assert_success(ORT->CreateSession(self->env, path, options, &self->session));
    ORT->ReleaseSessionOptions(options);
    const frl_declared_graph *graph = frl_model_declared_graph(self->model, 0);
    for (size_t i = 0; i < self->input_count; i++) {
        const frl_tensor *port = frl_network_input(self->network, i);
        const int type = frl_model_declared_tensor(self->model, 0, graph->inputs[i])->type_code;
        self->input_names[i] = frl_tensor_name(port);
        self->inputs[i] = wrap_data(self->data[i], frl_tensor_bytes(port), frl_tensor_dims(port),
                                    (size_t)frl_tensor_rank(port), type);
    }
    for (size_t i = 0; i < self->output_count; i++)
        self->output_names[i] = frl_tensor_name(frl_network_output(self->network, i));
}

peer_runs *open_peer_runs(const char *path)
{
    peer_runs *self = calloc(1, sizeof *self);
    open_own(self, path);
    (strcmp(frl_model_format(self->model), "onnx") == 0 ? open_onnx : open_tflite)(self, path);
    return self;
}

void close_peer_runs(peer_runs *self)
{
    TfLiteInterpreterDelete(self->interpreter);
    for (size_t i = 0; i < MOST_PORTS; i++) {
        ORT->ReleaseValue(self->inputs[i]);
        ORT->ReleaseValue(self->outputs[i]);
        free(self->data[i]);
    }
    ORT->ReleaseSession(self->session);
    ORT->ReleaseEnv(self->env);
    frl_runner_free(self->runner);
    frl_network_free(self->network);
    frl_model_free(self->model);
    free(self);
}

void run_own_api(peer_runs *self, size_t times)
{
    while (times--)
        assert_ok(frl_runner_run(self->runner));
}

/* As most programs do, it has each run make new outputs. */
static void run_onnx(peer_runs *self)
{
    for (size_t i = 0; i < self->output_count; i++) {
        self->api->ReleaseValue(self->outputs[i]);
        self->outputs[i] = NULL;
    }
    assert_success(self->api->Run(self->session, NULL, self->input_names,
                                  (const OrtValue *const *)self->inputs, self->input_count,
                                  self->output_names, self->output_count, self->outputs));
}

void run_peer_api(peer_runs *self, size_t times)
{
    while (times--) {
        if (self->interpreter)
            assert_int_equal(TfLiteInterpreterInvoke(self->interpreter), kTfLiteOk);
        else
            run_onnx(self);
    }
}

void compare_peer_runs(peer_runs *self)
{
    frl_runner_reset(self->runner);
    if (self->interpreter)
        assert_int_equal(TfLiteInterpreterResetVariableTensors(self->interpreter), kTfLiteOk);
    run_own_api(self, 1);
    run_peer_api(self, 1);
    for (size_t i = 0; i < self->output_count; i++) {
        const frl_tensor *expected = frl_runner_output(self->runner, i);
        if (!self->interpreter) {
            assert_holds(self->outputs[i], frl_tensor_data(expected), frl_tensor_bytes(expected));
            continue;
        }
        const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(self->interpreter, (int)i);
        assert_int_equal(output->bytes, frl_tensor_bytes(expected));
        assert_memory_equal(output->data, frl_tensor_data(expected), output->bytes);
    }
}
