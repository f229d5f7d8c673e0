/* I/O bindings: the lists that a run takes, kept between runs. */
#include "ort.h"

/* It has room for each of the model's ports. The names are the session's, and it holds the values.
 */
typedef struct bound_list {
    size_t count;
    const char **names;
    OrtValue **values;
    bool *is_given; /* otherwise each run makes the value */
} bound_list;

struct OrtIoBinding {
    const OrtSession *session;
    bound_list inputs;
    bound_list outputs;
};

static bool make_room(bound_list *list, size_t count)
{
    list->names = calloc(count + 1, sizeof *list->names);
    list->values = calloc(count + 1, sizeof *list->values);
    list->is_given = calloc(count + 1, sizeof *list->is_given);
    return list->names && list->values && list->is_given;
}

static void clear(bound_list *list)
{
    while (list->count) {
        ort_ReleaseValue(list->values[--list->count]);
        list->values[list->count] = NULL;
    }
}

static void free_list(bound_list *list)
{
    clear(list);
    free((void *)list->names);
    free((void *)list->values);
    free(list->is_given);
}

/* `value` may be NULL. */
static void put(bound_list *list, const char *name, const OrtValue *value)
{
    size_t place = 0;
    while (place < list->count && list->names[place] != name)
        place++;
    list->count += place == list->count;
    OrtValue *old = list->values[place];
    list->names[place] = name;
    list->values[place] = value ? ort_value_hold(value) : NULL;
    list->is_given[place] = value != NULL;
    ort_ReleaseValue(old);
}

OrtStatus *ort_CreateIoBinding(OrtSession *session, OrtIoBinding **out)
{
    ORT_NEEDS(session, out);
    OrtIoBinding *binding = calloc(1, sizeof *binding);
    const frl_declared_graph *graph = frl_model_declared_graph(session->model, 0);
    if (!binding || !make_room(&binding->inputs, graph->input_count + graph->default_count) ||
        !make_room(&binding->outputs, frl_network_output_count(session->network))) {
        ort_ReleaseIoBinding(binding);
        return ort_out_of_memory();
    }
    binding->session = session;
    *out = binding;
    return NULL;
}

void ort_ReleaseIoBinding(OrtIoBinding *binding)
{
    if (!binding)
        return;
    free_list(&binding->inputs);
    free_list(&binding->outputs);
    free(binding);
}

OrtStatus *ort_BindInput(OrtIoBinding *binding, const char *name, const OrtValue *value)
{
    ORT_NEEDS(binding, name, value);
    const frl_declared_tensor *initialiser = ort_default_named(binding->session, name);
    if (initialiser) {
        put(&binding->inputs, initialiser->name, value);
        return NULL;
    }
    size_t index = 0;
    ORT_TRY(ort_status_of(frl_network_find_input(binding->session->network, name, &index)));
    put(&binding->inputs, frl_tensor_name(frl_network_input(binding->session->network, index)),
        value);
    return NULL;
}

static OrtStatus *bind_output(OrtIoBinding *binding, const char *name, const OrtValue *value)
{
    size_t index = 0;
    ORT_TRY(ort_status_of(frl_network_find_output(binding->session->network, name, &index)));
    put(&binding->outputs, frl_tensor_name(frl_network_output(binding->session->network, index)),
        value);
    return NULL;
}

OrtStatus *ort_BindOutput(OrtIoBinding *binding, const char *name, const OrtValue *value)
{
    ORT_NEEDS(binding, name, value);
    return bind_output(binding, name, value);
}

OrtStatus *ort_BindOutputToDevice(OrtIoBinding *binding, const char *name,
                                  const OrtMemoryInfo *memory)
{
    ORT_NEEDS(binding, name, memory);
    return bind_output(binding, name, NULL);
}

void ort_ClearBoundInputs(OrtIoBinding *binding)
{
    if (binding)
        clear(&binding->inputs);
}

void ort_ClearBoundOutputs(OrtIoBinding *binding)
{
    if (binding)
        clear(&binding->outputs);
}

OrtStatus *ort_RunWithBinding(OrtSession *session, const OrtRunOptions *options,
                              const OrtIoBinding *binding)
{
    ORT_NEEDS(session, binding);
    const bound_list *inputs = &binding->inputs;
    const bound_list *outputs = &binding->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        if (!outputs->is_given[i]) {
            ort_ReleaseValue(outputs->values[i]);
            outputs->values[i] = NULL;
        }
    }
    return ort_Run(session, options, inputs->names, (const OrtValue *const *)inputs->values,
                   inputs->count, outputs->names, outputs->count, outputs->values);
}

/* The names come end to end, with no NUL between them. */
OrtStatus *ort_GetBoundOutputNames(const OrtIoBinding *binding, OrtAllocator *allocator,
                                   char **names, size_t **lengths, size_t *count)
{
    ORT_NEEDS(binding, allocator, names, lengths, count);
    const bound_list *outputs = &binding->outputs;
    *names = NULL;
    *lengths = NULL;
    *count = 0;
    if (!outputs->count)
        return NULL;
    size_t bytes = 1;
    for (size_t i = 0; i < outputs->count; i++)
        bytes += strlen(outputs->names[i]);
    void *text = NULL;
    void *sizes = NULL;
    ORT_TRY(ort_allocate(allocator, bytes, &text));
    OrtStatus *status = ort_allocate(allocator, outputs->count * sizeof **lengths, &sizes);
    if (status) {
        allocator->Free(allocator, text);
        return status;
    }
    *names = text;
    *lengths = sizes;
    *count = outputs->count;
    for (size_t i = 0; i < outputs->count; i++) {
        (*lengths)[i] = strlen(outputs->names[i]);
        text = stpcpy(text, outputs->names[i]);
    }
    return NULL;
}

OrtStatus *ort_GetBoundOutputValues(const OrtIoBinding *binding, OrtAllocator *allocator,
                                    OrtValue ***values, size_t *count)
{
    ORT_NEEDS(binding, allocator, values, count);
    const bound_list *outputs = &binding->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        if (!outputs->values[i])
            return ort_fail(ORT_FAIL, "output '%s' has no value until a run succeeds",
                            outputs->names[i]);
    }
    void *memory = NULL;
    if (outputs->count)
        ORT_TRY(ort_allocate(allocator, outputs->count * sizeof(OrtValue *), &memory));
    *values = memory;
    *count = outputs->count;
    for (size_t i = 0; i < outputs->count; i++)
        (*values)[i] = ort_value_hold(outputs->values[i]);
    return NULL;
}
