/* Why backends refused a layer, and the one error that lists every layer which none would take. */
#ifndef FRL_RUNTIME_PLANNING_REFUSALS_H
#define FRL_RUNTIME_PLANNING_REFUSALS_H

#include "base/text.h"
#include "graph/graph.h"
#include "runtime/services/registry.h"

struct frl_reason {
    char text[256];
};

/* Immutable, and the latest first, so that a layer's parts can share its list. */
typedef struct frl_refusal {
    const frl_context *backend;
    const char *reason;
    const struct frl_refusal *earlier;
} frl_refusal;

/* Start one as `{.text.allocator = ...}`. */
typedef struct frl_refusal_list {
    frl_text text;
    size_t count;
    const frl_origin *last;
} frl_refusal_list;

void frl_refusal_list_add(frl_refusal_list *list, const frl_layer *layer,
                          const frl_refusal *refusals);
/* Frees the list, and returns NULL if it was empty. */
frl_error *frl_refusal_list_finish(frl_refusal_list *list);

/* Whether a backend's error is of a sort that another backend might not have. */
bool frl_allows_fallback(const frl_error *error);

#endif
