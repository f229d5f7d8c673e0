/* Backends from shared objects, and only from those that the caller names. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "runtime/services/registry.h"

static char *join_path(frl_registry *registry, const char *folder, const char *name)
{
    size_t size = strlen(folder) + strlen(name) + 2;
    char *path = frl_arena_allocate(&registry->arena, size, 1);
    if (path)
        snprintf(path, size, "%s/%s", folder, name);
    return path;
}

/* A folder may also hold libraries that the plug-ins need, and those are passed over. */
static frl_error *load_file(frl_registry *registry, const char *path, bool in_folder)
{
    void **plugins =
        frl_arena_grow(&registry->arena, registry->plugins, registry->plugin_count, sizeof(void *));
    if (!path || !plugins)
        return frl_out_of_memory();
    registry->plugins = plugins;
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        return frl_error_create(FRL_ERROR_BACKEND, "it cannot be loaded: %s", dlerror());
    for (size_t i = 0; i < registry->plugin_count; i++) {
        if (plugins[i] == plugin) { /* named twice */
            dlclose(plugin);
            return NULL;
        }
    }
    plugins[registry->plugin_count++] = plugin;

    const frl_backend *(*entry)(uint32_t) = NULL;
    *(void **)&entry = dlsym(plugin, "frl_plugin_backend");
    if (!entry)
        return in_folder ? NULL
                         : frl_error_create(FRL_ERROR_BACKEND, "it exports no frl_plugin_backend");
    const frl_backend *backend = entry(FRL_BACKEND_ABI);
    if (!backend)
        return frl_error_create(FRL_ERROR_BACKEND, "it does not work with ABI version %d",
                                FRL_BACKEND_ABI);
    return frl_registry_add(registry, backend, false);
}

static int is_shared_object(const struct dirent *entry)
{
    const char *suffix = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && suffix && !strcmp(suffix, ".so");
}

static frl_error *load_folder(frl_registry *registry, const char *folder)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_shared_object, versionsort);
    if (count < 0)
        return frl_error_create(FRL_ERROR_IO, "%s", strerror(errno));
    frl_error *error = NULL;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (!error)
            error = frl_error_wrap(load_file(registry, join_path(registry, folder, name), true),
                                   "%s", name);
        free(entries[i]);
    }
    free((void *)entries);
    return error;
}

static frl_error *load(frl_registry *registry, const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return frl_error_create(FRL_ERROR_IO, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode))
        return load_folder(registry, path);
    /* Given a bare name, dlopen would search the system's folders. */
    return load_file(registry, strchr(path, '/') ? path : join_path(registry, ".", path), false);
}

frl_error *frl_registry_load_plugins(frl_registry *registry, const char *paths)
{
    char *copy = frl_arena_string(&registry->arena, paths ? paths : "");
    if (!copy)
        return frl_out_of_memory();
    char *rest = NULL;
    for (char *path = strtok_r(copy, ":", &rest); path; path = strtok_r(NULL, ":", &rest))
        FRL_TRY(frl_error_wrap(load(registry, path), "plug-in %s", path));
    return NULL;
}
