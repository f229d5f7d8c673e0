#include "runtime/services/registry.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/pool.h"
#include "numerics/checked.h"

extern const frl_backend frl_cpu_backend;
extern const frl_backend frl_opencl_backend;
extern const frl_backend frl_tosa_backend;

/* The only place where the runtime names the built-in backends. */
static const frl_backend *const built_in[] = {
#ifdef FRL_WITH_CPU
    &frl_cpu_backend,
#endif
#ifdef FRL_WITH_REF
    &frl_ref_backend,
#endif
#ifdef FRL_WITH_OPENCL
    &frl_opencl_backend,
#endif
#ifdef FRL_WITH_TOSA
    &frl_tosa_backend,
#endif
};

size_t frl_list_length(const void *list)
{
    size_t length = 0;
    while (list && ((const void *const *)list)[length])
        length++;
    return length;
}

bool frl_list_has(const char *const *list, const char *name)
{
    for (; list && *list; list++) {
        if (!strcmp(*list, name))
            return true;
    }
    return false;
}

static frl_context *find(const frl_registry *registry, const char *name)
{
    for (size_t i = 0; i < registry->count; i++) {
        const frl_backend *backend = &registry->contexts[i]->backend;
        if (!strcmp(backend->name, name) || (backend->alias && !strcmp(backend->alias, name)))
            return registry->contexts[i];
    }
    return NULL;
}

static frl_error *check_backend(const frl_backend *backend)
{
    if (!backend->name || !backend->supports || !backend->create)
        return frl_error_create(FRL_ERROR_BACKEND,
                                "a backend needs a name, `supports` and `create`");
    if (!backend->submit != !backend->wait)
        return frl_error_create(FRL_ERROR_BACKEND, "`submit` and `wait` go together");
    const char *name = backend->name;
    if (!name[0] || strpbrk(name, ",.= ") || !strcmp(name, "shape") || !strcmp(name, "output"))
        return frl_error_create(FRL_ERROR_BACKEND, "'%s' cannot be a backend's name", name);
    return NULL;
}

frl_error *frl_registry_add(frl_registry *registry, const frl_backend *backend, bool replaces)
{
    if (backend->size < offsetof(frl_backend, name) || !backend->abi_version)
        return frl_error_create(FRL_ERROR_BACKEND, "a backend must set `size` and `abi_version`");
    if (backend->abi_version > FRL_BACKEND_ABI)
        return frl_error_create(FRL_ERROR_BACKEND,
                                "the backend was built for ABI version %u, but this is Ferrule "
                                "%s with version %d",
                                backend->abi_version, FRL_VERSION, FRL_BACKEND_ABI);
    frl_context *context = frl_arena_allocate(&registry->arena, 1, sizeof *context);
    frl_context **contexts =
        frl_arena_grow(&registry->arena, registry->contexts, registry->count, sizeof(void *));
    if (!context || !contexts)
        return frl_out_of_memory();
    registry->contexts = contexts;

    /* An older backend's struct is shorter, and what it lacks stays zero. */
    memcpy(&context->backend, backend, FRL_MIN(backend->size, sizeof *backend));
    FRL_TRY(check_backend(&context->backend));
    context->backend.size = sizeof *backend;
    context->backend.layer_version = FRL_MAX(context->backend.layer_version, 1);
    context->registry = registry;

    frl_context *namesake = find(registry, context->backend.name);
    if (namesake && !replaces)
        return frl_error_create(FRL_ERROR_BACKEND, "there is already a backend '%s'",
                                context->backend.name);
    if (namesake)
        *namesake = *context;
    else
        contexts[registry->count++] = context;
    return NULL;
}

static bool find_key(const char *backend, const char *const *keys, frl_suggestion *suggestion)
{
    for (size_t i = 0; i < frl_list_length(keys); i++) {
        char known[256];
        snprintf(known, sizeof known, "%s.%s", backend, keys[i]);
        if (!strcmp(known, suggestion->wanted))
            return true;
        frl_suggestion_offer(suggestion, known);
    }
    return false;
}

static frl_error *check_key(const frl_registry *registry, const frl_setting *setting)
{
    const char *key = setting->key;
    if (!strchr(key, '.') || frl_key_names_tensor(key))
        return NULL;
    frl_suggestion suggestion = {.wanted = key};
    frl_suggest_option(&suggestion);
    for (size_t i = 0; i < registry->count; i++) {
        const frl_backend *backend = &registry->contexts[i]->backend;
        bool takes_text = find_key(backend->name, backend->option_keys, &suggestion);
        if (!takes_text && !find_key(backend->name, backend->handle_keys, &suggestion))
            continue;
        if (takes_text == (setting->value != NULL))
            return NULL;
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes %s", key,
                                takes_text ? "text, not a handle" : "a handle, not text");
    }
    return frl_suggestion_append(&suggestion,
                                 frl_error_create(FRL_ERROR_OPTION, "unknown option '%s'", key));
}

static frl_error *fill(frl_registry *registry)
{
    frl_options *options = registry->options;
    for (size_t i = 0; i < FRL_COUNT_OF(built_in); i++)
        FRL_TRY(frl_registry_add(registry, built_in[i], false));
    FRL_TRY(frl_registry_load_plugins(registry, frl_option(options, "plugins")));
    for (size_t i = 0; i < options->backend_count; i++)
        FRL_TRY(frl_registry_add(registry, options->backends[i], true));
    if (options->operator_count)
        FRL_TRY(frl_registry_add(registry, &frl_custom_backend, false));
    for (size_t i = 0; i < options->setting_count; i++)
        FRL_TRY(check_key(registry, &options->settings[i]));
    if (options->pool)
        return NULL;
    return frl_pool_new(&options->allocator, (size_t)frl_option_number(options, "threads"),
                        frl_options_priority(options), &options->pool);
}

frl_error *frl_registry_create(const frl_options *options, frl_registry **registry)
{
    frl_options *copy = NULL;
    *registry = NULL;
    FRL_TRY(frl_options_copy(options, &copy));
    frl_registry *created = frl_allocate(&copy->allocator, sizeof *created);
    if (!created) {
        frl_options_free(copy);
        return frl_out_of_memory();
    }
    created->options = copy;
    created->arena.allocator = &copy->allocator;
    frl_error *error = fill(created);
    if (error)
        frl_registry_free(created);
    else
        *registry = created;
    return error;
}

void frl_registry_free(frl_registry *registry)
{
    if (!registry)
        return;
    for (size_t i = registry->count; i-- > 0;) {
        frl_context *context = registry->contexts[i];
        if (context->is_open && context->backend.close)
            context->backend.close(context->state);
    }
    for (size_t i = 0; i < registry->plugin_count; i++)
        dlclose(registry->plugins[i]);
    frl_options *options = registry->options;
    frl_arena_free(&registry->arena);
    frl_release(&options->allocator, registry);
    frl_options_free(options);
}

size_t frl_registry_count(const frl_registry *registry)
{
    return registry->count;
}

const frl_backend *frl_registry_backend(const frl_registry *registry, size_t index)
{
    return index < registry->count ? &registry->contexts[index]->backend : NULL;
}

frl_error *frl_registry_find(const frl_registry *registry, const char *name, size_t *index)
{
    const frl_context *context = find(registry, name);
    frl_suggestion suggestion = {.wanted = name};
    for (*index = 0; *index < registry->count; ++*index) {
        if (registry->contexts[*index] == context)
            return NULL;
        frl_suggestion_offer(&suggestion, registry->contexts[*index]->backend.name);
        frl_suggestion_offer(&suggestion, registry->contexts[*index]->backend.alias);
    }
    return frl_suggestion_append(&suggestion,
                                 frl_error_create(FRL_ERROR_OPTION, "unknown backend '%s'", name));
}

frl_error *frl_registry_open(frl_registry *registry, size_t index, void **state,
                             const char **device)
{
    if (index >= registry->count)
        return frl_error_create(FRL_ERROR_ARGUMENT, "there is no backend %zu", index);
    frl_context *context = registry->contexts[index];
    if (!context->is_open) {
        context->state = context;
        if (context->backend.open)
            FRL_TRY(frl_error_wrap(context->backend.open(context, &context->state), "backend '%s'",
                                   context->backend.name));
        context->is_open = true;
    }
    if (state)
        *state = context->state;
    if (device)
        *device = context->device;
    return NULL;
}
