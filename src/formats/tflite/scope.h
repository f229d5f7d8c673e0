/* What lowering keeps track of: one signature's variables, and each open subgraph's tensors. */
#ifndef FRL_FORMATS_TFLITE_SCOPE_H
#define FRL_FORMATS_TFLITE_SCOPE_H

#include "base/name_map.h"
#include "formats/tflite/operators.h"

/* A variable tensor or a resource variable. */
typedef struct frl_lite_variable {
    const char *name;
    frl_tensor *state; /* NULL if it never lasts beyond a run */
    frl_tensor *value; /* so far, in the graph that is being built; NULL if there is none */
    struct frl_lite_variable *next;
} frl_lite_variable;

/* A tensor's value. That of a resource is the variable that it stands for. */
typedef struct frl_lite_value {
    frl_tensor *tensor;
    frl_lite_variable *variable;
} frl_lite_value;

typedef struct frl_lite_values {
    size_t count;
    frl_lite_value *items;
} frl_lite_values;

/* What the signatures of a model have in common. */
typedef struct frl_lite_shared {
    uint64_t budget; /* of tensors and operators, since subgraphs are lowered once for each use */
    uint64_t filled_bytes;
    frl_name_map unpacked; /* constants.c's */
} frl_lite_shared;

typedef struct frl_lite_context {
    const frl_lite_model *records;
    frl_graph *root;
    frl_arena scratch;
    frl_lite_shared *shared;
    int depth;

    frl_name_map variables_by_key;
    frl_lite_variable *variables;
    uint8_t *surveyed;   /* for each subgraph */
    bool initialising;   /* within CALL_ONCE */
    frl_tensor *has_run; /* a state that is false in the first run, made when needed */
} frl_lite_context;

struct frl_lite_scope {
    frl_lite_context *context;
    frl_graph *graph;
    const frl_lite_subgraph *subgraph;
    frl_lite_value *values; /* for each tensor */
};

/* ---- scope.c ---- */

/* A zeroed array that lasts while the signature is lowered. NULL fails the graph. */
void *frl_lite_scratch(frl_lite_context *context, size_t count, size_t size);
/* NULL fails the graph. */
const frl_lite_subgraph *frl_lite_subgraph_at(frl_lite_context *context, int64_t index);
/* Lowers a subgraph into `graph`, and returns its outputs; none if the graph has failed. */
frl_lite_values frl_lite_inline(frl_lite_context *context, frl_graph *graph, int64_t index,
                                frl_lite_values arguments);

/* ---- dispatch.c ---- */

/* Lowers the call by its row, or else as a CUSTOM layer. */
void frl_lite_dispatch(frl_lite_call *call, const char *operator_name);
/* The stored shape with its open dimensions. Returns the rank. */
int frl_lite_open_shape(const frl_lite_tensor *tensor, int64_t *dims);

/* ---- constants.c ---- */

/* The tensor's values, unpacked. A tensor that has none is filled with its zero point. */
frl_tensor *frl_lite_constant(frl_lite_context *context, frl_graph *graph,
                              const frl_lite_tensor *tensor);

/* ---- variables.c ---- */

/* Whether a subgraph, or one that it calls, uses a variable. The first call for a subgraph makes
 * the states of its variable tensors. */
bool frl_lite_uses_variables(frl_lite_context *context, int64_t index);
frl_lite_variable *frl_lite_tensor_variable(frl_lite_context *context,
                                            const frl_lite_tensor *tensor);
/* Carries each variable's last value over to the next run. */
void frl_lite_keep_variables(frl_lite_context *context);

#endif
