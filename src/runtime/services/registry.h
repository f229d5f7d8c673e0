/* The backends that some options make known, and the state of those that have been opened. */
#ifndef FRL_RUNTIME_SERVICES_REGISTRY_H
#define FRL_RUNTIME_SERVICES_REGISTRY_H

#include "base/options.h"

typedef struct frl_kind frl_kind;

/* One backend, in one network. */
struct frl_context {
    frl_registry *registry;
    frl_backend backend;
    bool is_open;
    void *state;
    char device[128];

    /* Set once the network lists it. */
    size_t index;
    size_t kind_count;
    const frl_kind **kinds; /* those that it takes, the best first */
    size_t first_counter;
    size_t counter_count;
};

struct frl_registry {
    frl_options *options;
    frl_arena arena;
    size_t count;
    frl_context **contexts;
    size_t plugin_count;
    void **plugins;
};

/* The backend that folds constants. */
extern const frl_backend frl_ref_backend;

/* The one that runs the operators of frl_options_add_operator, if there are any (operators.c). */
extern const frl_backend frl_custom_backend;

/* Unless it `replaces`, a second backend of one name is an error. */
frl_error *frl_registry_add(frl_registry *registry, const frl_backend *backend, bool replaces);
/* Loads a colon-separated list of files and folders (plugins.c). */
frl_error *frl_registry_load_plugins(frl_registry *registry, const char *paths);

/* The length of a list that ends in NULL, or is NULL. */
size_t frl_list_length(const void *list);
bool frl_list_has(const char *const *list, const char *name);

#endif
