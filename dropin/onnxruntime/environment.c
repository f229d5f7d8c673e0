/* Environments, with their logger and the threads that sessions may share; and providers. */
#include <stdio.h>

#include "ort.h"

struct OrtThreadingOptions {
    int threads;
};

/* Without `threading` it has no pool. */
static OrtStatus *create_env(ort_logger logger, const char *log_id,
                             const OrtThreadingOptions *threading, OrtEnv **out)
{
    frl_pool *pool = NULL;
    if (threading)
        ORT_TRY(ort_status_of(frl_pool_create((size_t)threading->threads, &pool)));
    snprintf(logger.id, sizeof logger.id, "%s", log_id ? log_id : "");
    *out = malloc(sizeof **out);
    if (!*out) {
        frl_pool_free(pool);
        return ort_out_of_memory();
    }
    **out = (OrtEnv){logger, pool};
    return NULL;
}

OrtStatus *ort_CreateEnv(OrtLoggingLevel severity, const char *log_id, OrtEnv **out)
{
    return ort_CreateEnvWithCustomLogger(NULL, NULL, severity, log_id, out);
}

OrtStatus *ort_CreateEnvWithCustomLogger(OrtLoggingFunction log, void *user,
                                         OrtLoggingLevel severity, const char *log_id, OrtEnv **out)
{
    ORT_NEEDS(out);
    return create_env((ort_logger){log, user, (int)severity}, log_id, NULL, out);
}

OrtStatus *ort_CreateEnvWithGlobalThreadPools(OrtLoggingLevel severity, const char *log_id,
                                              const OrtThreadingOptions *threading, OrtEnv **out)
{
    return ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, severity, log_id,
                                                             threading, out);
}

OrtStatus *ort_CreateEnvWithCustomLoggerAndGlobalThreadPools(OrtLoggingFunction log, void *user,
                                                             OrtLoggingLevel severity,
                                                             const char *log_id,
                                                             const OrtThreadingOptions *threading,
                                                             OrtEnv **out)
{
    ORT_NEEDS(threading, out);
    return create_env((ort_logger){log, user, (int)severity}, log_id, threading, out);
}

OrtStatus *ort_UpdateEnvWithCustomLogLevel(OrtEnv *env, OrtLoggingLevel severity)
{
    ORT_NEEDS(env);
    env->logger.least_severity = (int)severity;
    return NULL;
}

void ort_ReleaseEnv(OrtEnv *env)
{
    if (env)
        frl_pool_free(env->pool);
    free(env);
}

OrtStatus *ort_CreateThreadingOptions(OrtThreadingOptions **out)
{
    ORT_NEEDS(out);
    *out = calloc(1, sizeof **out);
    return *out ? NULL : ort_out_of_memory();
}

OrtStatus *ort_SetGlobalIntraOpNumThreads(OrtThreadingOptions *threading, int threads)
{
    ORT_NEEDS(threading);
    threading->threads = threads > 0 ? threads : 0;
    return NULL;
}

void ort_ReleaseThreadingOptions(OrtThreadingOptions *threading)
{
    free(threading);
}

/* ---- Providers. FERRULE_OPTIONS chooses the backends behind the only one. ---- */

OrtStatus *ort_GetAvailableProviders(char ***names, int *count)
{
    static const char *const providers[] = {ORT_PROVIDER};
    ORT_NEEDS(names, count);
    *names = (char **)providers;
    *count = DROPIN_COUNT(providers);
    return NULL;
}

OrtStatus *ort_ReleaseAvailableProviders(char **names, int count)
{
    return NULL;
}

OrtStatus *ort_SessionOptionsAppendExecutionProvider(OrtSessionOptions *options, const char *name,
                                                     const char *const *keys,
                                                     const char *const *values, size_t count)
{
    ORT_NEEDS(options, name);
    if (strcmp(name, "CPU") == 0 || strcmp(name, ORT_PROVIDER) == 0)
        return NULL;
    return ort_fail(ORT_INVALID_ARGUMENT,
                    "there is no provider '%s'; choose Ferrule's own backends with FERRULE_OPTIONS",
                    name);
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int uses_arena)
{
    ORT_NEEDS(options);
    return NULL;
}
