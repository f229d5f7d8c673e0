/* Creating sessions, and describing their inputs and outputs. */
#include <stdio.h>

#include "ferrule/inspect.h"
#include "ort.h"

typedef struct source {
    const char *path; /* or NULL */
    const void *bytes;
    size_t size;
} source;

static void pass_on_message(void *user, frl_severity severity, const char *message)
{
    static const OrtLoggingLevel levels[] = {
        [FRL_LOG_DEBUG] = ORT_LOGGING_LEVEL_VERBOSE,
        [FRL_LOG_INFO] = ORT_LOGGING_LEVEL_INFO,
        [FRL_LOG_WARNING] = ORT_LOGGING_LEVEL_WARNING,
    };
    const ort_logger *logger = user;
    if ((int)levels[severity] < logger->least_severity)
        return;
    if (logger->log)
        logger->log(logger->user, levels[severity], "ferrule", logger->id, "", message);
    else
        fprintf(stderr, "[%c:ferrule:%s] %s\n", "VIW"[levels[severity]], logger -> id, message);
}

/* What the session's options leave unsaid comes from the environment. */
static ort_logger choose_logger(const ort_logger *env, const ort_logger *own)
{
    ort_logger chosen = own->log ? *own : *env;
    chosen.least_severity = (own->least_severity < 0 ? env : own)->least_severity;
    memcpy(chosen.id, (own->id[0] ? own : env)->id, sizeof chosen.id);
    return chosen;
}

static bool cancels_load(void *options)
{
    return ((const OrtSessionOptions *)options)->cancels_load;
}

/* ---- Loading ---- */

static const frl_declared_tensor *declared_port(const OrtSession *session, bool is_input,
                                                size_t index)
{
    const frl_declared_graph *graph = frl_model_declared_graph(session->model, 0);
    return frl_model_declared_tensor(session->model, 0,
                                     (is_input ? graph->inputs : graph->outputs)[index]);
}

static frl_error *override_sizes(const OrtSession *session, const OrtKeyValuePairs *sizes,
                                 frl_options *options)
{
    for (size_t i = 0; i < frl_model_declared_graph(session->model, 0)->input_count; i++) {
        const frl_declared_tensor *input = declared_port(session, true, i);
        int64_t dims[FRL_MAX_RANK];
        bool is_changed = false;
        for (int axis = 0; axis < input->rank && input->rank <= FRL_MAX_RANK; axis++) {
            const char *size = ort_GetKeyValue(sizes, input->dim_names[axis]);
            dims[axis] = size ? strtoll(size, NULL, 10) : input->dims[axis];
            is_changed |= size != NULL;
        }
        if (is_changed)
            FRL_TRY(dropin_set_shape(options, input->name, input->rank, dims));
    }
    return NULL;
}

static frl_error *honour_entries(const OrtKeyValuePairs *entries, frl_options *options)
{
    static const struct {
        const char *entry, *key, *value;
    } meanings[] = {
        {"mlas.enable_gemm_fastmath_arm64_bfloat16", "fast_math", "1"},
        {"mlas.qnbit.force_fp32", "quantise_inputs", "never"},
        {"optimization.enable_gelu_approximation", "fast_math", "1"},
    };
    static const char *const refused[] = {
        "session.disable_quant_qdq", "session.enable_quant_qdq_cleanup",
        "session.qdq_matmulnbits_accuracy_level", "session.set_denormal_as_zero"};
    for (size_t i = 0; i < DROPIN_COUNT(refused); i++) {
        const char *given = ort_GetKeyValue(entries, refused[i]);
        if (given && *given && strcmp(given, "0") != 0)
            return frl_error_create(
                FRL_ERROR_UNSUPPORTED,
                "Ferrule cannot honour the entry %s=%s, which could change results", refused[i],
                given);
    }
    for (size_t i = 0; i < DROPIN_COUNT(meanings); i++) {
        const char *given = ort_GetKeyValue(entries, meanings[i].entry);
        if (given && strcmp(given, "1") == 0 && !dropin_sets(meanings[i].key))
            FRL_TRY(frl_options_set(options, meanings[i].key, meanings[i].value));
    }
    return NULL;
}

/* The caller may free its bytes as soon as the session exists. */
static frl_error *read_model(OrtSession *session, source from, const frl_options *options)
{
    if (from.path) {
        session->path = stat(from.path, &session->file) ? NULL : realpath(from.path, NULL);
        return frl_model_open(from.path, options, &session->model);
    }
    session->size = from.size;
    session->bytes = dropin_allocate(from.size);
    if (!session->bytes)
        return frl_out_of_memory();
    memcpy(session->bytes, from.bytes, from.size);
    return frl_model_open_memory(session->bytes, from.size, options, &session->model);
}

static frl_error *create_network(OrtSession *session, const OrtSessionOptions *given,
                                 frl_options *options)
{
    FRL_TRY(frl_options_set(options, "keep_model", "0"));
    FRL_TRY(honour_entries(&given->entries, options));
    FRL_TRY(override_sizes(session, &given->sizes, options));
    FRL_TRY(frl_network_create(session->model, options, &session->network));
    session->runs_in_turn = frl_network_remembers(session->network) ||
                            frl_network_has_seeded_noise(session->network) || dropin_sets("seed");
    return dropin_check_ports(session->network, frl_model_declared_graph(session->model, 0));
}

/* Two of Ferrule's codes mean something else while a model loads. */
static OrtStatus *loading_status(frl_error *error, OrtErrorCode if_damaged)
{
    const frl_code code = frl_error_code(error);
    if (code != FRL_ERROR_MODEL && code != FRL_ERROR_CANCELLED)
        return ort_status_of(error);
    OrtStatus *status = ort_fail(code == FRL_ERROR_MODEL ? if_damaged : ORT_MODEL_LOAD_CANCELED,
                                 "%s", frl_error_message(error));
    frl_error_free(error);
    return status;
}

static OrtStatus *load(OrtSession *session, source from, const OrtSessionOptions *given,
                       frl_options *options)
{
    frl_options_set_logger(options, pass_on_message, &session->logger);
    frl_options_set_cancel_callback(options, cancels_load, (void *)given);
    ORT_TRY(loading_status(read_model(session, from, options), ORT_INVALID_PROTOBUF));
    if (strcmp(frl_model_format(session->model), "onnx") != 0)
        return ort_fail(ORT_INVALID_PROTOBUF, "%s is in the format '%s', not ONNX",
                        from.path ? from.path : "the model", frl_model_format(session->model));
    return loading_status(create_network(session, given, options), ORT_INVALID_GRAPH);
}

static bool file_is_unchanged(const OrtSession *session)
{
    struct stat now;
    return session->path && !stat(session->path, &now) && now.st_size == session->file.st_size &&
           !memcmp(&now.st_mtim, &session->file.st_mtim, sizeof now.st_mtim);
}

OrtStatus *ort_load_variant(OrtSession *variant, const OrtSession *parent)
{
    frl_options *options = parent->options;
    if (!parent->bytes && !file_is_unchanged(parent))
        return ort_fail(ORT_NO_SUCHFILE, "cannot feed %s: the model's file has changed or gone",
                        variant->fed);
    ORT_TRY(ort_status_of(frl_options_set(options, "feed", variant->fed)));
    ORT_TRY(ort_status_of(
        parent->bytes ? frl_model_open_memory(parent->bytes, parent->size, options, &variant->model)
                      : frl_model_open(parent->path, options, &variant->model)));
    variant->runs_in_turn = parent->runs_in_turn;
    return ort_status_of(frl_network_create(variant->model, options, &variant->network));
}

static OrtStatus *create_session(const OrtEnv *env, source from, const OrtSessionOptions *given,
                                 OrtSession **out)
{
    const OrtSessionOptions defaults = {.logger.least_severity = -1};
    given = given ? given : &defaults;
    if (given->shares_pool && !env->pool)
        return ort_fail(ORT_FAIL, "the session has no threads of its own, and the environment was "
                                  "not created with global thread pools");
    frl_options *options = NULL;
    ORT_TRY(ort_status_of(dropin_create_options(given->threads, &options)));
    if (given->shares_pool && !dropin_sets("threads"))
        frl_options_set_pool(options, env->pool);
    OrtSession *session = malloc(sizeof *session);
    if (session)
        *session = (OrtSession){.logger = choose_logger(&env->logger, &given->logger),
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    OrtStatus *status = session ? load(session, from, given, options) : ort_out_of_memory();
    frl_options_set_cancel_callback(options, NULL, NULL);
    if (session)
        session->options = options;
    else
        frl_options_free(options);
    if (status)
        ort_ReleaseSession(session);
    *out = status ? NULL : session;
    return status;
}

OrtStatus *ort_CreateSession(const OrtEnv *env, const char *path, const OrtSessionOptions *options,
                             OrtSession **out)
{
    ORT_NEEDS(env, path, out);
    return create_session(env, (source){path}, options, out);
}

OrtStatus *ort_CreateSessionFromArray(const OrtEnv *env, const void *bytes, size_t size,
                                      const OrtSessionOptions *options, OrtSession **out)
{
    ORT_NEEDS(env, bytes, out);
    return create_session(env, (source){NULL, bytes, size}, options, out);
}

OrtStatus *ort_CreateSessionWithPrepackedWeightsContainer(const OrtEnv *env, const char *path,
                                                          const OrtSessionOptions *options,
                                                          OrtPrepackedWeightsContainer *container,
                                                          OrtSession **out)
{
    return ort_CreateSession(env, path, options, out);
}

OrtStatus *ort_CreateSessionFromArrayWithPrepackedWeightsContainer(
    const OrtEnv *env, const void *bytes, size_t size, const OrtSessionOptions *options,
    OrtPrepackedWeightsContainer *container, OrtSession **out)
{
    return ort_CreateSessionFromArray(env, bytes, size, options, out);
}

void ort_ReleaseSession(OrtSession *session)
{
    if (!session)
        return;
    ort_ReleaseSession(session->next_variant);
    ort_workers_free(session->idle_workers);
    frl_network_free(session->network);
    frl_model_free(session->model);
    frl_options_free(session->options);
    free(session->bytes);
    free(session->path);
    free(session->fed);
    pthread_mutex_destroy(&session->lock);
    free(session);
}

/* ---- Inputs and outputs ---- */

OrtStatus *ort_SessionGetInputCount(const OrtSession *session, size_t *out)
{
    ORT_NEEDS(session, out);
    *out = frl_network_input_count(session->network);
    return NULL;
}

OrtStatus *ort_SessionGetOutputCount(const OrtSession *session, size_t *out)
{
    ORT_NEEDS(session, out);
    *out = frl_network_output_count(session->network);
    return NULL;
}

static OrtStatus *find_port(const OrtSession *session, bool is_input, size_t index,
                            const frl_tensor **port)
{
    const frl_network *network = session->network;
    *port = is_input ? frl_network_input(network, index) : frl_network_output(network, index);
    if (*port)
        return NULL;
    return ort_fail(
        ORT_FAIL, "there is no %s %zu: the model has %zu", is_input ? "input" : "output", index,
        is_input ? frl_network_input_count(network) : frl_network_output_count(network));
}

static OrtStatus *name_port(const OrtSession *session, bool is_input, size_t index,
                            OrtAllocator *allocator, char **out)
{
    const frl_tensor *port = NULL;
    ORT_TRY(find_port(session, is_input, index, &port));
    return ort_copy_text(frl_tensor_name(port), allocator, out);
}

OrtStatus *ort_SessionGetInputName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                                   char **out)
{
    ORT_NEEDS(session, allocator, out);
    return name_port(session, true, index, allocator, out);
}

OrtStatus *ort_SessionGetOutputName(const OrtSession *session, size_t index,
                                    OrtAllocator *allocator, char **out)
{
    ORT_NEEDS(session, allocator, out);
    return name_port(session, false, index, allocator, out);
}

/* The sizes are those that Ferrule has worked out, and the file gives the others, or their names.
 * Programs size their buffers by these, so a size that only the file knows counts too. */
static OrtStatus *describe_port(const OrtSession *session, bool is_input, size_t index,
                                OrtTypeInfo **out)
{
    const frl_tensor *port = NULL;
    ORT_TRY(find_port(session, is_input, index, &port));
    const frl_declared_tensor *declared = declared_port(session, is_input, index);
    const ONNXTensorElementDataType type = ort_from_type(frl_tensor_type(port));
    const int rank = frl_tensor_rank(port);
    if (rank == FRL_OPEN)
        return ort_type_info_create(type, declared->rank, declared->dims, declared->dim_names, out);
    int64_t dims[FRL_MAX_RANK];
    const char *names[FRL_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const bool asks_file = frl_tensor_dims(port)[axis] == FRL_OPEN && declared->rank == rank;
        dims[axis] = asks_file ? declared->dims[axis] : frl_tensor_dims(port)[axis];
        names[axis] = asks_file ? declared->dim_names[axis] : "";
    }
    return ort_type_info_create(type, rank, dims, names, out);
}

OrtStatus *ort_SessionGetInputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out)
{
    ORT_NEEDS(session, out);
    return describe_port(session, true, index, out);
}

OrtStatus *ort_SessionGetOutputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out)
{
    ORT_NEEDS(session, out);
    return describe_port(session, false, index, out);
}

OrtStatus *ort_SessionGetMemoryInfoForInputs(const OrtSession *session, const OrtMemoryInfo **out,
                                             size_t count)
{
    ORT_NEEDS(session, out);
    for (size_t i = 0; i < count; i++)
        out[i] = &ort_default_memory;
    return NULL;
}

OrtStatus *ort_SessionGetMemoryInfoForOutputs(const OrtSession *session, const OrtMemoryInfo **out,
                                              size_t count)
{
    return ort_SessionGetMemoryInfoForInputs(session, out, count);
}
