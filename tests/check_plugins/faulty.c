/* The cpu backend under another name, which spoils the first row that one layer writes.
 *
 *   faulty.layer  the name of that layer in the model
 *   faulty.when   "alone": it fuses nothing; "fused": only within a fusion; "segment": only when it
 *                 runs together with other steps */
#include <ferrule/backend.h>
#include <stdio.h>
#include <string.h>

static frl_backend sound;
static char victim[512];
static char when[16];

static void remember(const frl_context *context, const char *key, char *text, size_t size)
{
    const char *value = frl_context_option(context, key);
    if (value)
        snprintf(text, size, "%s", value);
}

static frl_error *open_backend(frl_context *context, void **state)
{
    remember(context, "layer", victim, sizeof victim);
    remember(context, "when", when, sizeof when);
    return sound.open(context, state);
}

static frl_error *rewrite(void *state, frl_part *part)
{
    return strcmp(when, "fused") == 0 ? sound.rewrite(state, part) : NULL;
}

static bool is_victim(const frl_layer *layer, size_t steps)
{
    if ((strcmp(when, "fused") == 0 && frl_layer_op(layer) != FRL_OP_FUSED) ||
        (strcmp(when, "segment") == 0 && steps == 1))
        return false;
    for (size_t i = 0; i < frl_layer_origin_count(layer); i++) {
        if (strcmp(frl_layer_origin_name(layer, i), victim) == 0)
            return frl_layer_op(layer) != FRL_OP_TRANSPOSE;
    }
    return false;
}

static void spoil(const frl_tensor *tensor, void *values)
{
    for (int64_t i = 0; i < frl_tensor_dims(tensor)[frl_tensor_rank(tensor) - 1]; i++) {
        if (frl_tensor_type(tensor) == FRL_FLOAT32)
            ((float *)values)[i] += 1;
        else
            ((uint8_t *)values)[i] ^= 1;
    }
}

static frl_error *run_segment(void *state, const frl_call *const *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        frl_error *error = sound.run_segment(state, &calls[i], 1);
        if (error)
            return error;
        if (is_victim(calls[i]->layer, count))
            spoil(frl_layer_output(calls[i]->layer, 0), calls[i]->outputs[0]);
    }
    return NULL;
}

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    static const char *const keys[] = {"layer", "when", NULL};
    static frl_backend backend;
    frl_registry *registry = NULL;
    size_t index = 0;
    frl_error *error = frl_registry_create(NULL, &registry);
    if (!error)
        error = frl_registry_find(registry, "cpu", &index);
    if (!error)
        backend = sound = *frl_registry_backend(registry, index);
    frl_registry_free(registry);
    frl_error_free(error);
    backend.name = "faulty";
    backend.alias = NULL;
    backend.option_keys = keys;
    backend.open = open_backend;
    backend.rewrite = rewrite;
    backend.run_segment = run_segment;
    return error ? NULL : &backend;
}
