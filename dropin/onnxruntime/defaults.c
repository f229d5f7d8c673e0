/* Overridable initialisers. They are constants, so a run that feeds some goes to a variant of the
 * session, which is prepared the first time with those as inputs. */
#include "ort.h"

static const frl_declared_graph *graph_of(const OrtSession *session)
{
    return frl_model_declared_graph(session->model, 0);
}

static const frl_declared_tensor *default_at(const OrtSession *session, size_t index)
{
    return frl_model_declared_tensor(session->model, 0, graph_of(session)->defaults[index]);
}

const frl_declared_tensor *ort_default_named(const OrtSession *session, const char *name)
{
    for (size_t i = 0; i < graph_of(session)->default_count; i++) {
        if (strcmp(default_at(session, i)->name, name) == 0)
            return default_at(session, i);
    }
    return NULL;
}

OrtStatus *ort_SessionGetOverridableInitializerCount(const OrtSession *session, size_t *out)
{
    ORT_NEEDS(session, out);
    *out = graph_of(session)->default_count;
    return NULL;
}

static OrtStatus *check_index(const OrtSession *session, size_t index)
{
    const size_t count = graph_of(session)->default_count;
    if (index < count)
        return NULL;
    return ort_fail(ORT_FAIL, "there is no overridable initialiser %zu: the model has %zu", index,
                    count);
}

OrtStatus *ort_SessionGetOverridableInitializerName(const OrtSession *session, size_t index,
                                                    OrtAllocator *allocator, char **out)
{
    ORT_NEEDS(session, allocator, out);
    ORT_TRY(check_index(session, index));
    return ort_copy_text(default_at(session, index)->name, allocator, out);
}

OrtStatus *ort_SessionGetOverridableInitializerTypeInfo(const OrtSession *session, size_t index,
                                                        OrtTypeInfo **out)
{
    ORT_NEEDS(session, out);
    ORT_TRY(check_index(session, index));
    const frl_declared_tensor *tensor = default_at(session, index);
    return ort_type_info_create((ONNXTensorElementDataType)tensor->type_code, tensor->rank,
                                tensor->dims, tensor->dim_names, out);
}

/* In the file's order, with commas between. `*list` stays NULL if there are none. */
static OrtStatus *list_fed(const OrtSession *session, const char *const *names, size_t count,
                           char **list)
{
    size_t length = 0;
    for (size_t i = 0; i < graph_of(session)->default_count; i++) {
        const char *name = default_at(session, i)->name;
        size_t place = 0;
        while (place < count && (!names[place] || strcmp(names[place], name) != 0))
            place++;
        if (place == count)
            continue;
        char *longer = realloc(*list, length + strlen(name) + sizeof ",");
        if (!longer)
            return ort_out_of_memory();
        *list = longer;
        length = (size_t)(stpcpy(stpcpy(longer + length, length ? "," : ""), name) - longer);
    }
    return NULL;
}

static OrtStatus *find_variant(OrtSession *session, const char *fed, OrtSession **out)
{
    for (*out = session->next_variant; *out; *out = (*out)->next_variant) {
        if (strcmp((*out)->fed, fed) == 0)
            return NULL;
    }
    OrtSession *variant = malloc(sizeof *variant);
    if (!variant)
        return ort_out_of_memory();
    *variant = (OrtSession){.lock = PTHREAD_MUTEX_INITIALIZER, .fed = strdup(fed)};
    OrtStatus *status = variant->fed ? ort_load_variant(variant, session) : ort_out_of_memory();
    if (status) {
        ort_ReleaseSession(variant);
        return status;
    }
    variant->next_variant = session->next_variant;
    *out = session->next_variant = variant;
    return NULL;
}

OrtStatus *ort_session_feeding(OrtSession *session, const char *const *names, size_t count,
                               OrtSession **out)
{
    *out = session;
    if (count <= graph_of(session)->input_count)
        return NULL;
    char *fed = NULL;
    OrtStatus *status = list_fed(session, names, count, &fed);
    if (fed && !status) {
        pthread_mutex_lock(&session->lock);
        status = find_variant(session, fed, out);
        pthread_mutex_unlock(&session->lock);
    }
    free(fed);
    return status;
}
