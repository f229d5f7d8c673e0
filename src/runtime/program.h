/* A graph cut into stages, each of which can be planned once those before it have run.
 *
 * A new stage starts where an attribute is bound to values that only a run gives, and around each
 * branch or loop that the runtime has to run itself. Stages hand each other *values*, which are
 * numbered across the whole network and live in the runner. */
#ifndef FRL_RUNTIME_PROGRAM_H
#define FRL_RUNTIME_PROGRAM_H

#include "base/name_map.h"
#include "graph/graph.h"

#define FRL_NO_VALUE SIZE_MAX

typedef struct frl_claim frl_claim;
typedef struct frl_plan frl_plan;
typedef struct frl_program frl_program;

typedef enum frl_stage_kind {
    FRL_STAGE_LAYERS,
    FRL_STAGE_IF,
    FRL_STAGE_LOOP,
    FRL_STAGE_COPY, /* for an output that is an input, a constant or another output */
} frl_stage_kind;

typedef struct frl_link {
    const frl_tensor *tensor;
    size_t value;
    bool keyed;   /* a plan is made for this input's values, and not only for its shape */
    bool is_past; /* of a cache that a decoding plan may append to */
} frl_link;

typedef struct frl_stage {
    frl_stage_kind kind;
    size_t index; /* in the network */
    size_t input_count;
    frl_link *inputs;
    size_t output_count;
    frl_link *outputs;
    size_t layer_count;
    const frl_layer **layers;
    bool *is_wanted;        /* of each layer: a plan needs its values, whatever they cost */
    bool shapes_vary;       /* so that it may have more than one plan */
    size_t past_count;      /* of its inputs. At most one stage of a network has any */
    atomic_int refusals;    /* how often it has turned out to have no decoding plan */
    frl_program *bodies[2]; /* BODY and ELSE */
    frl_claim *claims;      /* see claims.h */
    frl_name_map claim_of_extent;

    frl_plan *plans; /* the latest first, under the network's `cache_lock` */
} frl_stage;

/* A body's input is FRL_NO_VALUE if the argument is a constant and has been built in; its output is
 * if it only hands a carried value on unchanged. */
struct frl_program {
    size_t stage_count;
    frl_stage **stages;
    size_t *inputs;
    size_t *outputs;
};

/* Makes the network's program from its graph. */
frl_error *frl_program_create(frl_network *network);

/* When each layer can run (timing.c). Stages of layers have the even times, and the runtime's own
 * branches and loops the odd ones. */
typedef struct frl_timing {
    size_t *layer_times; /* by id */
    bool *from_shapes;   /* by tensor id: its values follow from constants and shapes alone */
    size_t latest;
} frl_timing;

/* With `keys_scalars`, a plan may be made for the value of an input that is one integer or flag, as
 * it is for a shape, so that no stage need end there. */
bool frl_time_layers(frl_graph *graph, bool keys_scalars, frl_timing *timing);

#endif
