/* What lowering keeps track of: one signature's variables, and each open subgraph's tensors. */
#ifndef FRL_FORMATS_TFLITE_SCOPE_H
#define FRL_FORMATS_TFLITE_SCOPE_H

#include "base/name_map.h"
#include "formats/tflite/operators.h"

/* A variable tensor or a resource variable. */
typedef struct frl_lite_variable {
    const char *name;
    frl_state *state;  /* NULL if it never lasts beyond a run */
    frl_tensor *value; /* so far, in the graph that is being built; NULL if there is none */
    bool is_assigned;  /* by an operator of this signature, so far */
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

/* What the signatures do with a resource variable that no CALL_ONCE gives a first value. */
typedef struct frl_lite_handover {
    const char *name;
    const frl_lite_tensor *read_as;       /* set if a signature reads it before setting it */
    const frl_lite_signature *reader;     /* the first such signature */
    const frl_lite_signature *writers[2]; /* the first two that set it */
    struct frl_lite_handover *next;
} frl_lite_handover;

/* What the signatures of a model have in common. */
typedef struct frl_lite_shared {
    uint64_t budget; /* of tensors and operators, since subgraphs are lowered once for each use */
    uint64_t filled_bytes;
    frl_name_map unpacked; /* constants.c's */
    frl_name_map handovers_by_name;
    frl_lite_handover *handovers;
    bool hands_over; /* they are known, and the signatures are being lowered again */
} frl_lite_shared;

typedef struct frl_lite_context {
    const frl_lite_model *records;
    const frl_lite_signature *signature;
    frl_graph *root;
    frl_arena scratch;
    frl_lite_shared *shared;
    int depth;

    frl_name_map variables_by_key;
    frl_lite_variable *variables;
    uint8_t *surveyed;   /* for each subgraph */
    int64_t initialiser; /* the subgraph of the CALL_ONCE that is being lowered, or -1 */
    bool has_rival;      /* some signature has another CALL_ONCE than that */
    frl_tensor *has_run; /* a state that is false until that has run, made when needed */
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

/* ---- compressed.c ---- */

/* An input as a compressed matrix of floats, if it is weights that the operator would only
 * dequantise. Otherwise NULL. The call has its earlier inputs. */
frl_tensor *frl_lite_compressed_input(frl_lite_call *call, size_t index);

/* ---- variables.c ---- */

/* Whether a subgraph, or one that it calls, uses a variable. The first call for a subgraph makes
 * the states of its variable tensors. */
bool frl_lite_uses_variables(frl_lite_context *context, int64_t index);
/* The same of every subgraph that an operator calls. */
bool frl_lite_calls_use_variables(frl_lite_context *context, const frl_lite_options *options);
frl_lite_variable *frl_lite_tensor_variable(frl_lite_context *context,
                                            const frl_lite_tensor *tensor);
/* Starts the variables that this signature takes over from others. */
void frl_lite_inherit_variables(frl_lite_context *context);
/* Carries each variable's last value over to the next run. */
void frl_lite_keep_variables(frl_lite_context *context);
/* Whether one signature has turned out to read a variable that only another sets. */
bool frl_lite_has_handovers(const frl_lite_shared *shared);

#endif
