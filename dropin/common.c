#include "common.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VARIABLE "FERRULE_OPTIONS"
#define SPACES " \t\n"

static frl_error *set_each(frl_options *options, char *settings)
{
    char *rest = NULL;
    for (char *key = strtok_r(settings, SPACES, &rest); key; key = strtok_r(NULL, SPACES, &rest)) {
        char *equals = strchr(key, '=');
        if (!equals)
            return frl_error_create(FRL_ERROR_OPTION, "'%s' is not KEY=VALUE", key);
        *equals = '\0';
        FRL_TRY(frl_options_set(options, key, equals + 1));
    }
    return NULL;
}

/* A set-user-ID program ignores the variable, since it can name code to load. */
static frl_error *read_environment(frl_options *options)
{
    const char *settings = secure_getenv(VARIABLE);
    if (!settings)
        return NULL;
    char *copy = strdup(settings);
    frl_error *error = copy ? set_each(options, copy) : frl_out_of_memory();
    free(copy);
    return frl_error_wrap(error, VARIABLE);
}

bool dropin_sets(const char *key)
{
    const size_t length = strlen(key);
    for (const char *at = secure_getenv(VARIABLE); at && *at; at += strcspn(at, SPACES)) {
        at += strspn(at, SPACES);
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            return true;
    }
    return false;
}

frl_error *dropin_create_options(int threads, frl_options **options)
{
    char number[16];
    snprintf(number, sizeof number, "%d", threads);
    FRL_TRY(frl_options_create(options));
    frl_error *error = frl_options_set(*options, "threads", number);
    error = error ? error : read_environment(*options);
    if (error) {
        frl_options_free(*options);
        *options = NULL;
    }
    return error;
}

frl_error *dropin_set_shape(frl_options *options, const char *name, int rank, const int64_t *dims)
{
    char shape[FRL_MAX_RANK * sizeof "x-9223372036854775808"] = "scalar";
    size_t length = 0;
    for (int axis = 0; axis < rank; axis++) {
        const char *format = dims[axis] == FRL_OPEN ? "%s?" : "%s%" PRId64;
        length += (size_t)snprintf(shape + length, sizeof shape - length, format, axis ? "x" : "",
                                   dims[axis]);
    }
    char *key = NULL;
    if (asprintf(&key, "shape.%s", name) < 0)
        return frl_out_of_memory();
    frl_error *error = frl_options_set(options, key, shape);
    free(key);
    return error;
}

frl_error *dropin_check_ports(const frl_network *network, const frl_declared_graph *graph)
{
    if (frl_network_input_count(network) == graph->input_count &&
        frl_network_output_count(network) == graph->output_count)
        return NULL;
    return frl_error_create(FRL_ERROR_OPTION,
                            VARIABLE " must not add or remove the model's inputs and outputs");
}

void *dropin_allocate(size_t bytes)
{
    void *memory = NULL;
    return posix_memalign(&memory, DROPIN_ALIGNMENT, bytes ? bytes : 1) ? NULL : memory;
}
