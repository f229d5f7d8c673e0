/* What a backend makes for one layer. */
#ifndef FRL_RUNTIME_SERVICES_WORKLOAD_H
#define FRL_RUNTIME_SERVICES_WORKLOAD_H

#include "runtime/network.h"

typedef struct frl_holding frl_holding;

/* Start one with its network, arena, resolver and backend. */
struct frl_workload {
    frl_network *network;
    frl_arena *arena;
    const frl_resolver *resolver;
    const frl_context *backend;
    bool shapes_vary;
    bool packing_varies; /* another plan may need to share other things for this layer */
    bool is_filling;

    const char *kernel;
    frl_run_fn *run;
    const void *data;
    size_t scratch;
    frl_error *(*attach)(const frl_call *call, void **call_state);
    void (*detach)(void *call_state);
    void (*destroy)(void *object);
    void *object;

    frl_holding *shared;
    frl_holding *constants; /* those computed for `create` */
};

/* Has the backend fill in the workload. It must be destroyed even if this fails. */
frl_error *frl_workload_create(frl_workload *workload, const frl_backend *backend, void *state,
                               const frl_layer *layer);
/* Frees the constants that were computed for it. */
void frl_workload_drop_constants(frl_workload *workload);
void frl_workload_destroy(frl_workload *workload);
/* As frl_workload_share, under any owner's keys. */
frl_error *frl_workload_hold(frl_workload *workload, const void *owner, const frl_shared *shared,
                             frl_store_entry **entry);

/* The `evaluate` of a network's frl_resolver, which runs the layer on `ref`. */
frl_error *frl_evaluate_layer(const frl_resolver *resolver, const frl_layer *layer,
                              void *const *inputs, void *const *outputs);

#endif
