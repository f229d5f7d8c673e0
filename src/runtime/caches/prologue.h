/* A decoding plan's prologue: the few layers whose shapes or attributes follow from the cache's
 * length, such as those that make masks and positions. Each run copies them through the builder
 * with its own shapes, which folds them, and hands the results to the plan as inputs.
 *
 * The prologue also has layers on *outlines*, which are tensors with a shape and no values. They
 * stand for the plan's own tensors, so that *guards* can check in each run that whatever the plan
 * took for granted still holds. Equal layers are kept once, so all a model's blocks share theirs.
 *
 * While it is built, it is also computed at two lengths, the *probes*. They only show what seems to
 * vary. A wrong guess makes a guard fail, and the run then gets a plan for its exact shapes. */
#ifndef FRL_RUNTIME_CACHES_PROLOGUE_H
#define FRL_RUNTIME_CACHES_PROLOGUE_H

#include "base/name_map.h"
#include "graph/copy.h"

enum {
    FRL_SHORTER_PROBE,
    FRL_LONGER_PROBE, /* whose shapes the plan's graph has */
    FRL_PROBE_COUNT,
};

#define FRL_NO_PORT SIZE_MAX

/* Where an input of the prologue comes from. An outline of no port keeps its own shape. */
typedef struct frl_prologue_input {
    size_t port; /* of the stage */
    bool has_values;
} frl_prologue_input;

typedef struct frl_guard {
    const frl_tensor *tensor;
    int rank;
    int64_t dims[FRL_MAX_RANK]; /* FRL_OPEN for the present's length */
    const void *values;         /* or NULL for any */
    struct frl_guard *next;
} frl_guard;

typedef struct frl_prologue {
    frl_builder builder; /* with no resolver, so that the layers stay as they are given */
    frl_graph *graph;
    frl_prologue_input *inputs;
    frl_guard *guards;
    const frl_tensor *present; /* the outline of a cache after the run */
    size_t bytes_per_position; /* by which its tensors grow */
} frl_prologue;

/* The copy of each of the prologue's tensors in `graph`, by id; or NULL if that has failed. Without
 * `computes`, only shapes are wanted, and the inputs need have no values unless they are keyed. */
frl_tensor **frl_prologue_run(const frl_prologue *prologue, const frl_tensor *const *stage_inputs,
                              bool computes, frl_graph *graph);
bool frl_prologue_holds(const frl_prologue *prologue, frl_tensor *const *copies);

/* ---- Building. All take and pass on NULL, which means that there can be no decoding plan. ---- */

typedef struct frl_prologue_maker {
    frl_prologue *prologue;
    frl_builder builder; /* of the probes */
    frl_copier probes[FRL_PROBE_COUNT];
    frl_name_map known; /* tensors and layers, by what they are made of */
    frl_guard **guards; /* by id */
} frl_prologue_maker;

bool frl_prologue_begin(frl_prologue_maker *maker, frl_prologue *prologue,
                        const frl_builder *plan_builder);
/* Frees the probes. */
void frl_prologue_end(frl_prologue_maker *maker);

static inline frl_tensor *frl_probe(const frl_prologue_maker *maker, const frl_tensor *tensor,
                                    int probe)
{
    return maker->probes[probe].copies[tensor->id];
}

static inline bool frl_shape_varies(const frl_prologue_maker *maker, const frl_tensor *tensor)
{
    return !frl_same_shape(frl_probe(maker, tensor, FRL_SHORTER_PROBE),
                           frl_probe(maker, tensor, FRL_LONGER_PROBE));
}

/* Whether both probes have the same few values for it. */
bool frl_values_stay(const frl_prologue_maker *maker, const frl_tensor *tensor);

/* `probes` has the input's shape in each, and its data if the probes are to know it. */
frl_tensor *frl_prologue_add_input(frl_prologue_maker *maker, frl_prologue_input source,
                                   const frl_tensor *const *probes);
frl_tensor *frl_prologue_add_constant(frl_prologue_maker *maker, frl_tensor *constant);
/* A layer like `layer`, on `operands` in the order of FRL_EACH_OPERAND. Returns its outputs. */
frl_tensor **frl_prologue_add_layer(frl_prologue_maker *maker, const frl_layer *layer,
                                    frl_tensor *const *operands);
/* Has each run check that the tensor has the probes' shape, and with `values` their values too. At
 * most one axis may vary, and it must be as long as the present. */
bool frl_prologue_guard(frl_prologue_maker *maker, const frl_tensor *tensor, bool values);

#endif
