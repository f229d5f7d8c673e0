/* The graph as the library's own readers, rules and passes see it.
 *
 * A graph is built the same way when it is read, simplified or specialised. The difference is its
 * builder's `resolver`: with one, frl_layer_end resolves each layer whose shapes are known, expands
 * it if it is of a kind that expands, and folds it if its inputs are all constant. So the tensor
 * that comes back may be a constant, or some other layer's output. */
#ifndef FRL_GRAPH_GRAPH_H
#define FRL_GRAPH_GRAPH_H

#include <string.h>

#include "base/cancellation.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/types.h"
#include "ferrule/backend.h"
#include "graph/budget.h"
#include "numerics/checked.h"

typedef struct frl_quantisation {
    size_t count; /* 0 if not quantised */
    int axis;     /* 0 unless count > 1 */
    const float *scales;
    const int32_t *zero_points;
} frl_quantisation;

/* An operand of a layer, or an output of the graph; and a link in its tensor's list of uses. */
typedef struct frl_use {
    frl_tensor *tensor; /* NULL if omitted */
    frl_layer *layer;   /* NULL for an output of the graph */
    struct frl_use *previous;
    struct frl_use *next;
} frl_use;

/* How far back a later layer's need for exact values still reaches: see exactness.h. */
typedef struct frl_exactness {
    uint8_t anywhere; /* for a step, such as a floor or a comparison */
    uint8_t at_zero;  /* for a root, a logarithm or a divisor */
} frl_exactness;

static inline void frl_exactness_join(frl_exactness *need, frl_exactness other)
{
    need->anywhere = FRL_MAX(need->anywhere, other.anywhere);
    need->at_zero = FRL_MAX(need->at_zero, other.at_zero);
}

struct frl_tensor {
    frl_graph *graph;
    size_t id; /* below graph->tensor_count, to index side tables */
    const char *name;
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
    int64_t strides[FRL_MAX_RANK]; /* dense, until the runtime places the tensor */
    frl_quantisation quantisation;
    const char *buffer_kind;
    frl_exactness exactness;
    bool gives_sizes; /* the runtime vouches for it as a FRL_ATTENTION_SIZES */

    frl_layer *producer;
    frl_use *uses;
    size_t use_count;

    /* A constant has `data`, or else constant.h gets its values from one of the next two. */
    bool is_constant;
    bool is_costly; /* its recipe is not to be computed: see budget.h */
    bool is_read_by_recipe;
    bool varies_with_plan; /* another plan of its stage may have other values here */
    const void *data;
    const void *stored;        /* where the model has them, misaligned or within an extent */
    const frl_layer *recipe;   /* the layer that was folded, also if `data` is there */
    size_t recipe_size;        /* the layers that it takes to compute it */
    frl_fold_cost recipe_cost; /* the work of all of those, and the bytes paid for it */
    size_t source_bytes;       /* of the largest stored constant that it is derived from */
    uint64_t key;              /* stands for the values */
    struct frl_extent *extent; /* if there is one, it must be held while `stored` is read */

    /* What the passes did to it, by which a comparison finds the model's tensors in a plan. The
     * times are values of the graph's `changes`. */
    const frl_tensor *successor;
    uint32_t replaced_at;
    uint32_t changed_at;

    void *annotation; /* the planner's */
};

/* One of the model's own layers. */
typedef struct frl_origin {
    size_t index;
    const char *name;
    const char *operator_name;
} frl_origin;

/* Immutable, so that layers can share one. */
typedef struct frl_origins {
    size_t count;
    const frl_origin *const *items;
} frl_origins;

/* The values are immutable too. */
typedef struct frl_attribute {
    frl_attr key;
    size_t count;
    const void *values; /* int64_t, double or char, or the frl_graph */
    frl_use bound;      /* the tensor that it waits for, if any */
    struct frl_attribute *next;
    uint8_t kind; /* a frl_attr_kind, as in the key's row */
} frl_attribute;

struct frl_layer {
    frl_graph *graph;
    size_t id; /* below graph->layer_count */
    frl_op op;
    bool resolved;
    bool is_deferred; /* its inputs are constant, but it was too costly to fold */
    size_t input_count;
    frl_use *inputs;
    size_t output_count;
    frl_tensor **outputs;
    frl_attribute *attributes; /* in order of key */
    frl_origins origins;
    frl_layer *previous;
    frl_layer *next;
    frl_layer *removed_before;
    uint32_t unlinked_at;

    size_t member_count; /* of a fused layer */
    frl_layer **members;
    void *compiled;

    void *annotation; /* the planner's */
};

/* An input or output of a graph. */
typedef struct frl_port {
    frl_tensor declared; /* the name, type, scales and shape that the caller sees */
    frl_tensor *tensor;  /* of an input */
    frl_use use;         /* of an output */
    size_t metadata_count;
    frl_tensor **metadata; /* constants, named by their keys */
} frl_port;

/* Saved models hold these numbers. */
typedef enum frl_state_kind {
    FRL_STATE_PRIVATE = 0,
    /* Runners may share variables, which are matched by name. */
    FRL_STATE_VARIABLE = 1,
    /* A variable that has no initial value, and so takes the shape of whatever sets it. */
    FRL_STATE_UNSET_VARIABLE = 2,
    /* The same, where this signature reads it before it sets it. */
    FRL_STATE_REQUIRED_VARIABLE = 3,
    /* The place in a sequence of random numbers, as one uint64. */
    FRL_STATE_SEEDED_NOISE = 4,
    FRL_STATE_UNSEEDED_NOISE = 5,
} frl_state_kind;

typedef struct frl_state {
    frl_tensor *tensor;
    frl_tensor *initial;
    frl_use next;
    frl_state_kind kind;

    /* Only in a network, for a state that the option `carry` makes of two ports. Its `initial` has
     * no values, and stands for zeros. */
    const char *carries; /* the output's name */
    int growing_axis;    /* along which it starts empty, or -1 */
    bool is_cache;       /* runs add positions along that axis */
} frl_state;

static inline bool frl_state_is_variable(const frl_state *state)
{
    return state->kind >= FRL_STATE_VARIABLE && state->kind <= FRL_STATE_REQUIRED_VARIABLE;
}

static inline bool frl_state_is_noise(const frl_state *state)
{
    return state->kind >= FRL_STATE_SEEDED_NOISE;
}

/* The option `quantise_inputs`. */
typedef enum frl_quantise_inputs {
    FRL_QUANTISE_AS_ASKED = 0,
    FRL_QUANTISE_ALWAYS,
    FRL_QUANTISE_NEVER,
} frl_quantise_inputs;

/* What resolving needs from the runtime. */
typedef struct frl_resolver {
    void *user;
    bool fixed_rounding; /* the option `rounding` */
    /* Runs a resolved layer on dense host memory. */
    frl_error *(*evaluate)(const struct frl_resolver *resolver, const frl_layer *layer,
                           void *const *inputs, void *const *outputs);
    /* Lets the backends give a custom layer's outputs their shapes. */
    void (*infer)(void *user, frl_layer *layer);
    bool fast_math;                 /* the option */
    uint64_t memory_limit;          /* the option; 0 if there is none */
    frl_cancellation *cancellation; /* of the load or the run that is being served, or NULL */
    bool widens_floats;             /* all float16 and bfloat16 layers are to compute in float32 */
    frl_quantise_inputs quantise_inputs;
    const frl_allocator *allocator; /* for `evaluate` to work in; NULL for the network's */
} frl_resolver;

/* The memory and the first error of some graphs. Start one as `{.arena.allocator = ...}`. */
typedef struct frl_builder {
    frl_arena arena;
    frl_error *error;
    const frl_resolver *resolver;
    frl_model *model;               /* set if the graphs are a model's */
    int depth;                      /* of expansions within expansions */
    frl_cancellation *cancellation; /* as in the resolver, which a reader lacks */
    unsigned polls;
    frl_budget budget;
    bool is_plan; /* so whatever it computes may have to be computed again */
} frl_builder;

struct frl_graph {
    frl_builder *builder;
    int nesting;
    frl_layer *first;
    frl_layer *last;
    size_t tensor_count;
    size_t layer_count;
    size_t body_layer_count; /* see FRL_MAX_BODY_LAYERS */
    uint32_t changes;        /* calls of frl_tensor_changes */

    size_t input_count;
    frl_port **inputs;
    size_t output_count;
    frl_port **outputs;
    size_t state_count;
    frl_state **states;

    frl_layer *cursor;   /* new layers go before this one, or at the end if it is NULL */
    frl_origins origins; /* for new layers */
    bool names_layers;   /* if not, each new layer is its own origin, under the next name */
    const char *layer_name;
};

/* Neither loop may remove the item that it is at. */
#define FRL_EACH_LAYER(layer, graph) \
    for (frl_layer *layer = (graph)->first; layer; layer = layer->next)
#define FRL_EACH_USE(use, tensor) for (frl_use *use = (tensor)->uses; use; use = use->next)

/* The inputs that are not omitted, and then the tensors that attributes are bound to. */
#define FRL_EACH_OPERAND(use, layer) \
    for (frl_use *use = frl_next_operand(layer, NULL); use; use = frl_next_operand(layer, use))
frl_use *frl_next_bound(const frl_layer *layer, const frl_use *use);

static inline frl_use *frl_next_operand(const frl_layer *layer, const frl_use *use)
{
    const size_t offset = (uintptr_t)use - (uintptr_t)layer->inputs;
    if (use && offset >= layer->input_count * sizeof *use)
        return frl_next_bound(layer, use);
    const frl_use *end = layer->inputs + layer->input_count;
    for (const frl_use *next = use ? use + 1 : layer->inputs; next < end; next++) {
        if (next->tensor)
            return (frl_use *)next;
    }
    return layer->resolved ? NULL : frl_next_bound(layer, NULL);
}

/* ---- Graphs and their errors (graph.c) ---- */

frl_graph *frl_graph_new(frl_builder *builder);
/* Frees the builder's graphs, and its error. */
void frl_builder_free(frl_builder *builder);
/* Hands over the builder's error, if it has one; building can then go on. */
frl_error *frl_builder_take_error(frl_builder *builder);

static inline bool frl_graph_failed(const frl_graph *graph)
{
    return !graph || graph->builder->error;
}

/* Every so many calls, fails the graph if its building has been cancelled. Allocating from a graph
 * does this too, so only a long loop that allocates nothing needs to. */
void frl_graph_poll(frl_graph *graph);

/* These keep the error if it is the first, put the current origin before it, and return false. */
bool frl_graph_fail(frl_graph *graph, frl_code code, const char *format, ...) FRL_PRINTF(3, 4);
bool frl_graph_fail_with(frl_graph *graph, frl_error *error);
/* The same for a layer that is wrong (FRL_ERROR_MODEL), sound but not implemented, or too large. */
bool frl_layer_fail(const frl_layer *layer, const char *format, ...) FRL_PRINTF(2, 3);
bool frl_layer_unsupported(const frl_layer *layer, const char *format, ...) FRL_PRINTF(2, 3);
bool frl_layer_over_limit(const frl_layer *layer, const char *format, ...) FRL_PRINTF(2, 3);

/* "layer 12 'name' (CONV_2D)", for use as a temporary. */
typedef struct frl_layer_label {
    char text[448];
} frl_layer_label;

frl_layer_label frl_layer_label_of(frl_origins origins);
/* Puts the layer's label before the message. */
frl_error *frl_layer_wrap_error(const frl_layer *layer, frl_error *error);

/* A zeroed array that lives as long as the graph. NULL fails the graph. */
void *frl_graph_allocate(frl_graph *graph, size_t count, size_t size);
/* A copy with a NUL after it. */
void *frl_graph_copy_bytes(frl_graph *graph, const void *bytes, size_t size);
/* A copy that is never NULL. */
const char *frl_graph_string(frl_graph *graph, const char *text);
/* As frl_arena_grow. */
void *frl_graph_grow(frl_graph *graph, void *items, size_t count, size_t size);
/* The tensor if it is this graph's, or a clone if it is another's constant. Else the graph fails.
 */
frl_tensor *frl_graph_adopt(frl_graph *graph, frl_tensor *tensor);
frl_origins frl_origins_new(frl_graph *graph, frl_origin origin);

/* As frl_graph_add_state, for a state of any kind. NULL means that the graph has failed. */
frl_state *frl_state_new(frl_graph *graph, frl_state_kind kind, const char *name,
                         frl_tensor *initial);
/* Where the noise of a graph's state `index` starts, if the model gives it no seed. */
uint64_t frl_unseeded_noise_start(size_t index);

/* What the model says of the output that was added last. It is shown, and not relied on. */
void frl_graph_declare_output(frl_graph *graph, int rank, const int64_t *dims);

/* The constant's name is its key. */
void frl_port_add_metadata(frl_port *port, frl_tensor *constant);

/* Layers begun from now on come from this layer of the model. The names are copied. */
void frl_graph_set_origin(frl_graph *graph, size_t index, const char *name,
                          const char *operator_name);

/* ---- Tensors (tensor.c) ---- */

/* A tensor that nothing produces yet, of open rank. */
frl_tensor *frl_tensor_new(frl_graph *graph, frl_type type);
/* The same with the name, type, quantisation and shape of `like`. */
frl_tensor *frl_tensor_like(frl_graph *graph, const frl_tensor *like);
/* Whether the rank and every dimension are known. */
bool frl_tensor_has_shape(const frl_tensor *tensor);
bool frl_same_shape(const frl_tensor *a, const frl_tensor *b);
bool frl_same_quantisation(const frl_tensor *a, const frl_tensor *b);
/* Gives `tensor` the type and the quantisation of `like`. */
void frl_tensor_encode_like(frl_tensor *tensor, const frl_tensor *like);
/* Checks a shape against the limits, and gives its size; or returns an error. */
frl_error *frl_shape_bytes(frl_type type, int rank, const int64_t *dims, size_t *bytes);
/* Row-major strides, in elements, with each run of the last axis padded to `row_alignment` bytes.
 */
void frl_dense_strides(const frl_tensor *tensor, size_t row_alignment, int64_t *strides);

static inline bool frl_is_quantised(const frl_tensor *tensor)
{
    return tensor->quantisation.count > 0;
}

uint64_t frl_hash_encoding(uint64_t hash, const frl_tensor *tensor);

/* For "%s". */
#define FRL_SHAPE_OF(tensor) (frl_shape_text_of((tensor)->rank, (tensor)->dims).text)

/* ---- Layers (layer.c, attributes.c) ---- */

/* NULL if omitted or out of range. */
static inline frl_tensor *frl_input(const frl_layer *layer, size_t index)
{
    return index < layer->input_count ? layer->inputs[index].tensor : NULL;
}

/* A layer with no outputs yet, which is checked against nothing. */
frl_layer *frl_layer_new(frl_graph *graph, frl_op op, size_t input_count,
                         frl_tensor *const *inputs);

/* An expansion or a decomposition: see frl_op_row. */
typedef bool frl_expansion(frl_layer *layer, frl_tensor **results);
/* Calls it, to build at the cursor with the layer's origins. Returns the results, or NULL. */
frl_tensor **frl_layer_build_instead(frl_layer *layer, frl_expansion *rewrite);

/* Gives the attributes that are bound to constants their values. Returns whether none is left. */
bool frl_layer_settle_attributes(frl_layer *layer);
/* Checks the attributes against the layer table. */
bool frl_layer_check_attributes(const frl_layer *layer);
/* Shares the attribute's values with `layer`. */
void frl_layer_put_attribute(frl_layer *layer, const frl_attribute *attribute);
void frl_layer_unset(frl_layer *layer, frl_attr attr);
/* Gives `layer` every attribute of `from`, which must have none that is bound. */
void frl_layer_copy_attributes(frl_layer *layer, const frl_layer *from);
bool frl_same_attributes(const frl_layer *a, const frl_layer *b);
uint64_t frl_hash_attributes(uint64_t hash, const frl_layer *layer);

#endif
