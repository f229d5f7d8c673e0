/* The options of sessions and of runs. */
#include <inttypes.h>
#include <stdio.h>

#include "ort.h"

OrtStatus *ort_CreateSessionOptions(OrtSessionOptions **out)
{
    return ort_CloneSessionOptions(&(OrtSessionOptions){.logger.least_severity = -1}, out);
}

OrtStatus *ort_CloneSessionOptions(const OrtSessionOptions *options, OrtSessionOptions **out)
{
    ORT_NEEDS(options, out);
    OrtSessionOptions *copy = malloc(sizeof *copy);
    if (!copy)
        return ort_out_of_memory();
    *copy = (OrtSessionOptions){.threads = options->threads,
                                .shares_pool = options->shares_pool,
                                .logger = options->logger};
    OrtStatus *status = ort_pairs_add_all(&copy->entries, &options->entries);
    status = status ? status : ort_pairs_add_all(&copy->sizes, &options->sizes);
    if (status)
        ort_ReleaseSessionOptions(copy);
    else
        *out = copy;
    return status;
}

void ort_ReleaseSessionOptions(OrtSessionOptions *options)
{
    if (!options)
        return;
    ort_pairs_clear(&options->entries);
    ort_pairs_clear(&options->sizes);
    free(options);
}

OrtStatus *ort_SetIntraOpNumThreads(OrtSessionOptions *options, int threads)
{
    ORT_NEEDS(options);
    options->threads = threads > 0 ? threads : 0;
    return NULL;
}

OrtStatus *ort_DisablePerSessionThreads(OrtSessionOptions *options)
{
    ORT_NEEDS(options);
    options->shares_pool = true;
    return NULL;
}

OrtStatus *ort_SetSessionLogId(OrtSessionOptions *options, const char *log_id)
{
    ORT_NEEDS(options, log_id);
    snprintf(options->logger.id, sizeof options->logger.id, "%s", log_id);
    return NULL;
}

OrtStatus *ort_SetSessionLogSeverityLevel(OrtSessionOptions *options, int severity)
{
    ORT_NEEDS(options);
    options->logger.least_severity = severity;
    return NULL;
}

OrtStatus *ort_SetUserLoggingFunction(OrtSessionOptions *options, OrtLoggingFunction log,
                                      void *user)
{
    ORT_NEEDS(options);
    options->logger.log = log;
    options->logger.user = user;
    return NULL;
}

OrtStatus *ort_SessionOptionsSetLoadCancellationFlag(OrtSessionOptions *options, bool cancels)
{
    ORT_NEEDS(options);
    options->cancels_load = cancels;
    return NULL;
}

OrtStatus *ort_AddFreeDimensionOverrideByName(OrtSessionOptions *options, const char *name,
                                              int64_t size)
{
    ORT_NEEDS(options, name);
    if (size < 0)
        return ort_fail(ORT_INVALID_ARGUMENT, "dimension '%s' cannot have the size %" PRId64, name,
                        size);
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, size);
    return ort_pairs_set(&options->sizes, name, number);
}

OrtStatus *ort_AddSessionConfigEntry(OrtSessionOptions *options, const char *key, const char *value)
{
    ORT_NEEDS(options, key, value);
    return ort_pairs_set(&options->entries, key, value);
}

OrtStatus *ort_HasSessionConfigEntry(const OrtSessionOptions *options, const char *key, int *out)
{
    ORT_NEEDS(options, key, out);
    *out = ort_GetKeyValue(&options->entries, key) != NULL;
    return NULL;
}

/* With no buffer, it only gives the size. */
OrtStatus *ort_GetSessionConfigEntry(const OrtSessionOptions *options, const char *key,
                                     char *buffer, size_t *size)
{
    ORT_NEEDS(options, key, size);
    const char *value = ort_GetKeyValue(&options->entries, key);
    if (!value)
        return ort_fail(ORT_INVALID_ARGUMENT, "the options have no entry '%s'", key);
    const size_t capacity = buffer ? *size : SIZE_MAX;
    *size = strlen(value) + 1;
    if (capacity < *size)
        return ort_fail(ORT_INVALID_ARGUMENT, "entry '%s' takes %zu bytes, but the buffer has %zu",
                        key, *size, capacity);
    if (buffer)
        memcpy(buffer, value, *size);
    return NULL;
}

/* ---- Runs ---- */

OrtStatus *ort_CreateRunOptions(OrtRunOptions **out)
{
    ORT_NEEDS(out);
    *out = malloc(sizeof **out);
    if (!*out)
        return ort_out_of_memory();
    **out = (OrtRunOptions){.severity = -1};
    return NULL;
}

void ort_ReleaseRunOptions(OrtRunOptions *options)
{
    if (!options)
        return;
    ort_pairs_clear(&options->entries);
    free(options->tag);
    free(options);
}

OrtStatus *ort_RunOptionsSetTerminate(OrtRunOptions *options)
{
    ORT_NEEDS(options);
    options->terminates = true;
    return NULL;
}

OrtStatus *ort_RunOptionsUnsetTerminate(OrtRunOptions *options)
{
    ORT_NEEDS(options);
    options->terminates = false;
    return NULL;
}

OrtStatus *ort_RunOptionsSetRunLogVerbosityLevel(OrtRunOptions *options, int verbosity)
{
    ORT_NEEDS(options);
    options->verbosity = verbosity;
    return NULL;
}

OrtStatus *ort_RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions *options, int *out)
{
    ORT_NEEDS(options, out);
    *out = options->verbosity;
    return NULL;
}

OrtStatus *ort_RunOptionsSetRunLogSeverityLevel(OrtRunOptions *options, int severity)
{
    ORT_NEEDS(options);
    options->severity = severity;
    return NULL;
}

OrtStatus *ort_RunOptionsGetRunLogSeverityLevel(const OrtRunOptions *options, int *out)
{
    ORT_NEEDS(options, out);
    *out = options->severity;
    return NULL;
}

OrtStatus *ort_RunOptionsSetRunTag(OrtRunOptions *options, const char *tag)
{
    ORT_NEEDS(options, tag);
    char *copy = strdup(tag);
    if (!copy)
        return ort_out_of_memory();
    free(options->tag);
    options->tag = copy;
    return NULL;
}

OrtStatus *ort_RunOptionsGetRunTag(const OrtRunOptions *options, const char **out)
{
    ORT_NEEDS(options, out);
    *out = options->tag ? options->tag : "";
    return NULL;
}

OrtStatus *ort_AddRunConfigEntry(OrtRunOptions *options, const char *key, const char *value)
{
    ORT_NEEDS(options, key, value);
    return ort_pairs_set(&options->entries, key, value);
}

const char *ort_GetRunConfigEntry(const OrtRunOptions *options, const char *key)
{
    return options ? ort_GetKeyValue(&options->entries, key) : NULL;
}
