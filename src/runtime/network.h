/* A model, simplified and cut into stages, with the backends that will run it. */
#ifndef FRL_RUNTIME_NETWORK_H
#define FRL_RUNTIME_NETWORK_H

#include "graph/model.h"
#include "runtime/program.h"
#include "runtime/services/kinds.h"
#include "runtime/services/store.h"

typedef struct frl_frame_input frl_frame_input;

struct frl_network {
    atomic_size_t references;
    frl_model *model;
    frl_registry *registry;
    const frl_options *options;
    const frl_allocator *allocator;

    size_t backend_count;
    frl_context **backends;
    const char *missing_backend; /* the first of the list that could not be opened, or NULL */
    size_t counter_count;        /* the backends' own */
    const char **counter_names;
    frl_kinds kinds;

    frl_resolver resolver;
    frl_builder builder;
    frl_graph *graph;           /* its last inputs and outputs are the model's state */
    const frl_graph *source;    /* the model's signature */
    frl_tensor **copies;        /* in `graph`, of the source's tensors, by id */
    const frl_tensor **results; /* the source's tensor for each output */
    size_t input_count;
    size_t output_count;
    size_t state_count;
    const void **initial_state;
    size_t frame_count; /* each adds an input to `graph`, after the state */
    frl_frame_input *frames;

    frl_program *program;
    size_t value_count;
    const frl_tensor **values; /* what each value of the programs stands for */
    size_t stage_count;
    frl_stage **stages; /* of every program */

    uint64_t memory_limit;
    uint64_t timeout_ms;
    frl_lock dispatcher_lock;
    struct frl_dispatcher *dispatcher; /* NULL until a run is started */
    int64_t cache_capacity;            /* the options, in positions; 0 if they are not set */
    int64_t cache_limit;
    size_t cache_size; /* of plans */
    frl_lock cache_lock;
    atomic_size_t plans_built;
    frl_store store;
};

/* A network with its backends open, and no graph yet. */
frl_error *frl_network_begin(frl_model *model, const frl_options *options, frl_network **network);
frl_network *frl_network_retain(frl_network *network);

/* The model's graph that the options name. */
frl_error *frl_choose_signature(const frl_network *network, const frl_graph **graph);
/* Makes `graph` from the model's: the chosen signature, with the shapes that the options give, and
 * with all folded and resolved that can be before the inputs are known (simplify.c). With
 * `carries`, the ports that the options pair become state, and inputs take frames. */
frl_error *frl_simplify(frl_network *network, bool carries);

#endif
