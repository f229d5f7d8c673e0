/* A plan: one stage, made for one set of input shapes. Once built it never changes.
 *
 * Planning annotates the specialised graph. Each layer gets a frl_task and each tensor a
 * frl_placement, which the steps below fill in, in this order. The last turns them into the flat
 * lists that a runner walks. */
#ifndef FRL_RUNTIME_PLANNING_PLAN_H
#define FRL_RUNTIME_PLANNING_PLAN_H

#include "runtime/planning/refusals.h"
#include "runtime/services/workload.h"

/* ---- Annotations ---- */

typedef enum frl_role {
    FRL_ROLE_WORKLOAD, /* its backend runs it */
    FRL_ROLE_VIEW,     /* nothing runs: its inputs and output lie in the same memory */
    FRL_ROLE_EMPTY,    /* nothing runs: its outputs have no elements */
    FRL_ROLE_TRANSFER, /* a copy that the runtime makes, or its scatter in place */
    FRL_ROLE_SHARE,    /* its input and output are one memory, exported and imported */
} frl_role;

typedef struct frl_operand_needs {
    frl_layout layout;
    size_t alignment;
    size_t padding;
    bool packed;
    uint64_t may_overwrite; /* of an output: a bit for each of the first 64 inputs */
} frl_operand_needs;

typedef struct frl_task {
    frl_context *backend; /* NULL while there is none, and for the runtime's own */
    size_t next_backend;  /* the first that has not been asked */
    const frl_refusal *refusals;
    frl_role role;
    frl_operand_needs *needs; /* of the inputs, then of the outputs */
    frl_workload *workload;
    size_t step;
    struct frl_block *scratch;

    /* The partitioner's. */
    struct frl_variant *variant;
    bool is_border; /* a conversion to half precision */
    frl_part *part;
    frl_part *led; /* the part of its whole group */
    struct frl_task *group;
    size_t level;
    size_t mark;
} frl_task;

typedef struct frl_placement {
    const frl_kind *kind;
    bool is_port;      /* an input or output of the plan, whose memory is a runner's value */
    bool is_shared;    /* exported or imported, so that it stays as it is */
    frl_tensor *owner; /* if it is a view: the tensor whose memory it lies in, */
    size_t offset;     /* and at how many bytes from its start */
    frl_tensor *imported_from;
    frl_tensor *next_form; /* the same values in another kind of buffer */
    size_t alignment;
    size_t padding;

    struct frl_block *block;
    size_t region; /* 0 until it has one */
} frl_placement;

static inline frl_task *frl_task_of(const frl_layer *layer)
{
    return layer->annotation;
}

static inline frl_placement *frl_placement_of(const frl_tensor *tensor)
{
    return tensor->annotation;
}

static inline bool frl_task_runs(const frl_task *task)
{
    return task->role != FRL_ROLE_VIEW && task->role != FRL_ROLE_EMPTY;
}

/* An input, or with `index` from `input_count` on, an output. */
static inline frl_tensor *frl_operand_at(const frl_layer *layer, size_t index)
{
    return index < layer->input_count ? frl_input(layer, index)
                                      : layer->outputs[index - layer->input_count];
}

/* Memory that is needed from one step to another: a tensor with its views, or scratch. */
typedef struct frl_block {
    const frl_kind *kind;
    const frl_tensor *tensor; /* NULL for scratch */
    size_t bytes;
    size_t alignment;
    size_t first;
    size_t last;
    size_t region;
    size_t offset;
} frl_block;

/* ---- What a runner uses ---- */

typedef enum frl_region_origin {
    FRL_REGION_NONE, /* region 0: for an operand that is omitted or packed */
    FRL_REGION_PORT,
    FRL_REGION_BUFFER,
    FRL_REGION_CONSTANT,
    FRL_REGION_IMPORT,
} frl_region_origin;

/* A buffer, as a plan names it. Its handle is the runner's. */
typedef struct frl_region {
    frl_region_origin origin;
    const frl_kind *kind;
    /* PORT: which, counting the stage's inputs and then its outputs. BUFFER: which of the runner's
     * buffers of this kind. IMPORT: the region that it is a range of, which comes earlier. */
    size_t index;
    size_t offset; /* IMPORT */
    size_t bytes;
    size_t alignment;         /* PORT */
    void *handle;             /* CONSTANT */
    const frl_tensor *tensor; /* PORT */
    size_t updated_port;      /* PORT: the input whose memory this output takes, plus one; or 0 */
} frl_region;

typedef struct frl_location {
    size_t region;
    size_t offset;
} frl_location;

typedef struct frl_step {
    const frl_layer *layer;
    size_t first_slot; /* its inputs, then its outputs, then its scratch */
} frl_step;

/* Consecutive steps of one backend, or of the runtime. */
typedef struct frl_segment {
    const frl_context *backend;
    size_t first;
    size_t count;
} frl_segment;

typedef struct frl_cleanup {
    void (*destroy)(void *object);
    void *object;
    struct frl_cleanup *next;
} frl_cleanup;

typedef struct frl_decoding frl_decoding;

struct frl_plan {
    atomic_size_t references;
    frl_plan *next; /* in its stage's cache */
    frl_network *network;
    const frl_stage *stage;
    size_t key_length;
    const int64_t *key;
    frl_resolver resolver; /* the network's, with the cancellation of whoever builds the plan */
    frl_builder builder;
    frl_graph *graph;
    frl_tensor **copies;    /* of the stage's tensors, by id, before any pass */
    frl_decoding *decoding; /* NULL unless it is a decoding plan: see caches/decoding.h */
    frl_cleanup *cleanups;
    size_t last_mark;
    size_t *unsettled_uses; /* of each of the stage's claims */

    size_t step_count;
    frl_step *steps;
    size_t segment_count;
    frl_segment *segments;
    size_t slot_count;
    frl_location *slots;
    size_t region_count;
    frl_region *regions; /* port i is region i + 1 */
    size_t block_count;
    frl_block **blocks;

    size_t arena_bytes;
    size_t lower_bound_bytes;
    size_t boundary_bytes;
    size_t copied_bytes;
    size_t io_copied_bytes;
    size_t in_place_bytes; /* of the constants that it reads, outside extents and the store */
};

static inline const frl_plan *frl_plan_of(const frl_layer *layer)
{
    return (const frl_plan *)((const char *)layer->graph->builder - offsetof(frl_plan, builder));
}

typedef enum frl_plan_kind {
    FRL_PLAN_EXACT,
    FRL_PLAN_DECODING,
    FRL_PLAN_KNOWN_DECODING, /* only one that has been built; otherwise NULL, with no error */
} frl_plan_kind;

/* What a plan is made for. */
typedef struct frl_plan_request {
    const frl_tensor *const
        *inputs;                  /* the stage's: each one's shape, and its data if it is keyed */
    const frl_kind *const *kinds; /* of the inputs, then of the outputs */
    size_t key_length;
    const int64_t *key; /* all that, as words to compare */
    frl_cancellation *cancellation;
    frl_plan_kind kind;
} frl_plan_request;

/* ---- Getting one (plan_cache.c, plan.c) ---- */

/* Writes the request's key to `words`, unless that is NULL, and returns its length. */
size_t frl_plan_key(const frl_stage *stage, const frl_plan_request *request, int64_t *words);
bool frl_plan_matches(const frl_plan *plan, const frl_plan_request *request);
/* From the cache, or newly built. The caller holds a reference. */
frl_error *frl_plan_get(frl_network *network, frl_stage *stage, const frl_plan_request *request,
                        frl_plan **plan);
void frl_plan_cache_clear(frl_network *network);
/* Plans the stages whose shapes the model fixes, so that their faults show when it is loaded. */
frl_error *frl_plan_ahead(frl_network *network);

frl_error *frl_plan_build(frl_network *network, const frl_stage *stage,
                          const frl_plan_request *request, frl_plan **plan);
void frl_plan_release(frl_plan *plan);

/* ---- The steps of planning. Each leaves any error in the plan's builder. ---- */

/* A backend that failed to create a workload, and is not offered that layer of the model again. */
typedef struct frl_ban {
    const frl_context *backend;
    const frl_origin *origin;
    const char *reason;
    struct frl_ban *next;
} frl_ban;

/* Gives every layer a backend (partition.c), which rewrites its parts (parts.c). */
void frl_partition(frl_plan *plan, const frl_ban *bans);
void frl_rewrite_parts(frl_plan *plan, frl_context *backend);
/* Builds the layer again in half precision, between conversions (precision.c). */
frl_expansion frl_in_half_precision;
/* If the tensor was widened from half precision, those who halve it take that instead. */
void frl_bypass_border(frl_tensor *single);
/* Chooses each tensor's kind of buffer, and joins those that differ (needs.c, edges.c). */
void frl_gather_needs(frl_layer *layer);
void frl_choose_edges(frl_plan *plan, const frl_kind *const *port_kinds);
/* Has scatters into carried state work in place (caches/updates.c). */
void frl_choose_updates(frl_plan *plan);
/* Makes reshapes, slices and concatenations free where it can (views.c). */
void frl_choose_views(frl_plan *plan);
/* Numbers the steps, and finds blocks, their lifetimes and their places (blocks.c). */
void frl_plan_memory(frl_plan *plan);
/* Makes the steps, slots and segments (schedule.c). */
void frl_schedule(frl_plan *plan);

/* ---- What those share (annotations.c) ---- */

/* The annotation, made if there is none yet. NULL if the graph has failed. */
frl_task *frl_annotate_layer(frl_layer *layer);
frl_placement *frl_annotate_tensor(frl_tensor *tensor);
/* Records that the backend would not, or could not, run the layer. */
void frl_task_refuse(frl_layer *layer, const frl_context *backend, const char *reason);
/* Whether the backend takes the layer. */
bool frl_offer(const frl_context *backend, const frl_layer *layer, frl_reason *reason);
/* Calls `destroy` when the plan goes; or now, if there is no memory to remember it. */
bool frl_plan_defer(frl_plan *plan, void (*destroy)(void *object), void *object);
/* Returns its index, or 0 if the graph has failed. */
size_t frl_plan_add_region(frl_plan *plan, frl_region region);

/* Adds a COPY of `x` into a new tensor of `kind`, before `next`, and returns it. */
frl_layer *frl_insert_copy(frl_tensor *x, const frl_kind *kind, frl_role role, frl_layer *next);
/* The tensor whose memory this one lies in, which may be itself, and where in it. */
frl_tensor *frl_owner_of(const frl_tensor *tensor, size_t *offset);
/* For reports: the name of its kernel, or what the runtime does instead. */
const char *frl_kernel_of(const frl_layer *layer);

#endif
