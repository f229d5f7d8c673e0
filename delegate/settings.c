/* The delegate's options: Ferrule's own keys, and those of Arm NN's delegate. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/options.h"
#include "delegate.h"
#include "numerics/checked.h"

typedef struct foreign_key foreign_key;
typedef frl_error *key_handler(frl_host_settings *settings, const foreign_key *key,
                               const char *value);

struct foreign_key {
    const char *name;
    key_handler *handle;
    const char *text;       /* Ferrule's key, or why there is none */
    const char *choices[2]; /* its values for false and true */
};

/* The severity is the pointer itself, so that a partition may outlive its delegate. */
static void print_message(void *least, frl_severity severity, const char *message)
{
    if ((intptr_t)severity >= (intptr_t)least)
        (void)fprintf(stderr, "ferrule: %s\n", message);
}

static void log_from(frl_host_settings *settings, intptr_t least)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    frl_options_set_logger(settings->options, print_message, (void *)least);
}

static bool is_among(const char *value, const char *first, const char *second, const char *third)
{
    return !strcasecmp(value, first) || !strcasecmp(value, second) || !strcasecmp(value, third);
}

static frl_error *read_truth(const foreign_key *key, const char *value, bool *truth)
{
    *truth = is_among(value, "1", "true", "on");
    if (*truth || is_among(value, "0", "false", "off"))
        return NULL;
    return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes true or false, not '%s'",
                            key->name, value);
}

static frl_error *rename_key(frl_host_settings *settings, const foreign_key *key, const char *value)
{
    return frl_options_set(settings->options, key->text, value);
}

static frl_error *choose(frl_host_settings *settings, const foreign_key *key, const char *value)
{
    bool truth = false;
    FRL_TRY(read_truth(key, value, &truth));
    return frl_options_set(settings->options, key->text, key->choices[truth]);
}

static frl_error *set_threads(frl_host_settings *settings, const foreign_key *key,
                              const char *value)
{
    settings->has_threads = true;
    return frl_options_set(settings->options, "threads", value);
}

/* Ferrule's cache is a folder, so it lies beside the file that Arm NN would have written. */
static frl_error *set_cache(frl_host_settings *settings, const foreign_key *key, const char *value)
{
    char folder[4096];
    if ((size_t)snprintf(folder, sizeof folder, "%s.ferrule", value) >= sizeof folder)
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' is too long", key->name);
    return *value ? frl_options_set_default(settings->options, "cache_dir", folder) : NULL;
}

/* A build without the GPU's backend does not know its key, so it is set only where it is wanted. */
static frl_error *set_tuning(frl_host_settings *settings, const foreign_key *key, const char *value)
{
    static const char *const levels[] = {"none", "quick", "full", "full"};
    if (value[0] < '0' || value[0] > '3' || value[1])
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes 0 to 3, not '%s'", key->name,
                                value);
    const char *backends = frl_option(settings->options, "backends");
    if (!strstr(backends, "opencl") && !strstr(backends, "GpuAcc"))
        return NULL;
    return frl_options_set(settings->options, "opencl.tuning", levels[value[0] - '0']);
}

static frl_error *set_severity(frl_host_settings *settings, const foreign_key *key,
                               const char *value)
{
    static const char *const names[] = {"trace", "debug", "info", "warning", "error", "fatal"};
    for (size_t i = 0; i < FRL_COUNT_OF(names); i++) {
        if (strcasecmp(value, names[i]) != 0)
            continue;
        log_from(settings, (intptr_t)i + FRL_LOG_DEBUG - 1);
        return NULL;
    }
    return frl_error_create(
        FRL_ERROR_OPTION, "option '%s' takes trace, debug, info, warning, error or fatal, not '%s'",
        key->name, value);
}

static frl_error *forbid_fallback(frl_host_settings *settings, const foreign_key *key,
                                  const char *value)
{
    return read_truth(key, value, &settings->must_claim_all);
}

static frl_error *ignore(frl_host_settings *settings, const foreign_key *key, const char *value)
{
    frl_log(settings->options, FRL_LOG_WARNING, "option '%s' has no meaning here: %s", key->name,
            key->text);
    return NULL;
}

static const char profiling[] = "`ferrule profile` times a model's layers";

static const foreign_key foreign_keys[] = {
    {"logging-severity", set_severity}, /* first, since it governs the others' warnings */
    {"threads", set_threads},
    {"number-of-threads", set_threads},
    {"dynamic-backends-path", rename_key, "plugins"},
    {"enable-fast-math", choose, "fast_math", {"0", "1"}},
    {"reduce-fp32-to-fp16", choose, "precision", {"fp32", "fp16"}},
    {"cached-network-filepath", set_cache},
    {"gpu-tuning-file", set_cache},
    {"gpu-tuning-level", set_tuning},
    {"disable-tflite-runtime-fallback", forbid_fallback},

    {"save-cached-network", ignore, "a cache is written whenever it is missing or stale"},
    {"gpu-mlgo-tuning-file", ignore, "it is for Arm's own GPU kernels"},
    {"gpu-kernel-profiling-enabled", ignore, profiling},
    {"gpu-enable-profiling", ignore, profiling},
    {"enable-internal-profiling", ignore, profiling},
    {"internal-profiling-detail", ignore, profiling},
    {"enable-external-profiling", ignore, profiling},
    {"timeline-profiling", ignore, profiling},
    {"outgoing-capture-file", ignore, profiling},
    {"incoming-capture-file", ignore, profiling},
    {"file-only-external-profiling", ignore, profiling},
    {"counter-capture-period", ignore, profiling},
    {"profiling-file-format", ignore, profiling},
    {"serialize-to-dot", ignore, "`ferrule explain --dot` draws a model"},
    {"debug-data", ignore, "`ferrule compare` looks at each layer's values"},
    {"reduce-fp32-to-bf16", ignore, "precision=fp16 is the nearest"},
    {"memory-import", ignore, "LiteRT's tensors are always used in place"},
    {"infer-output-shape", ignore, "shapes are always inferred"},
    {"allow-expanded-dims", ignore, "shapes are always inferred"},
};

static bool is_about_ports(const char *key)
{
    static const char *const starts[] = {"signature", "frame", FRL_SHAPE_KEY, "output.",
                                         "all_outputs"};
    for (size_t i = 0; i < FRL_COUNT_OF(starts); i++)
        if (!strncmp(key, starts[i], strlen(starts[i])))
            return true;
    return false;
}

static frl_error *set_own_key(frl_host_settings *settings, const char *key, const char *value)
{
    frl_suggestion suggestion = {.wanted = key};
    for (size_t i = 0; i < FRL_COUNT_OF(foreign_keys); i++) {
        if (!strcmp(key, foreign_keys[i].name))
            return NULL;
        frl_suggestion_offer(&suggestion, foreign_keys[i].name);
    }
    if (is_about_ports(key))
        return frl_error_create(FRL_ERROR_OPTION,
                                "option '%s' has no meaning here: LiteRT chooses that", key);
    if (!strchr(key, '-'))
        return frl_options_set(settings->options, key, value);
    frl_suggest_option(&suggestion);
    return frl_suggestion_append(&suggestion,
                                 frl_error_create(FRL_ERROR_OPTION, "unknown option '%s'", key));
}

frl_error *frl_host_read_settings(size_t count, const char *const *keys, const char *const *values,
                                  frl_host_settings *settings)
{
    FRL_TRY(frl_options_create(&settings->options));
    log_from(settings, FRL_LOG_WARNING);
    for (size_t i = 0; i < count; i++) {
        if (!keys || !values || !keys[i] || !values[i])
            return frl_error_create(FRL_ERROR_ARGUMENT, "an option needs a key and a value");
        FRL_TRY(set_own_key(settings, keys[i], values[i]));
    }
    for (size_t row = 0; row < FRL_COUNT_OF(foreign_keys); row++) {
        const foreign_key *key = &foreign_keys[row];
        for (size_t i = 0; i < count; i++)
            if (!strcmp(keys[i], key->name))
                FRL_TRY(key->handle(settings, key, values[i]));
    }
    return NULL;
}
