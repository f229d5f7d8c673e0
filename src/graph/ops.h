/* The layer table: all that the library knows of each operator, attribute and function. */
#ifndef FRL_GRAPH_OPS_H
#define FRL_GRAPH_OPS_H

#include "graph/graph.h"

/* Rules report through frl_layer_fail or frl_layer_unsupported. Before any is called, the counts of
 * operands and the attributes' keys and kinds have been checked against the row. */
typedef struct frl_op_row {
    const char *name;
    uint32_t since;        /* the version of the layer set that brought it; 0 means 1 */
    uint32_t least_inputs; /* these may not be NULL */
    uint32_t most_inputs;
    uint32_t outputs;           /* 0 for any number */
    const frl_attr *attributes; /* those it may have, ending in 0 */

    /* Checks the types and gives each output whose type is unknown its own. Shapes may be open, and
     * attributes bound. Called by every frl_layer_end. */
    bool (*types)(frl_layer *layer);
    /* The rest see known input shapes and plain attributes.
     * Optional. If the layer stands for others, builds them, stores a tensor for each output, and
     * returns true. It may also return an input, if there is nothing to do. */
    frl_expansion *expand;
    /* Checks the shapes, sets those of the outputs, and brings the attributes to their resolved
     * form, which must resolve to itself. NULL if the layer always expands. */
    bool (*resolve)(frl_layer *layer);
    /* Optional. As `expand`, for a resolved layer that a backend has refused. */
    frl_expansion *decompose;
    /* Optional. The version that brought the last of the layer's inputs, or their meaning. */
    uint32_t (*inputs_since)(const frl_layer *layer);
} frl_op_row;

typedef enum frl_attr_kind {
    FRL_KIND_INTS,
    FRL_KIND_FLOATS,
    FRL_KIND_BYTES,
    FRL_KIND_GRAPH,
} frl_attr_kind;

typedef struct frl_attr_row {
    const char *name;
    frl_attr_kind kind;
    bool is_scalar; /* it must have exactly one value */
    double fallback;
    uint32_t since;
} frl_attr_row;

/* NULL for a value that is not in the table. */
const frl_op_row *frl_op_row_of(frl_op op);
const frl_attr_row *frl_attr_row_of(frl_attr attr);
uint32_t frl_function_since(frl_function function);

/* Rules of IF, LOOP, CUSTOM and FUSED (control.c). */
bool frl_if_types(frl_layer *layer);
/* Builds the branch that a constant condition takes, whether or not shapes are known. */
bool frl_if_inline(frl_layer *layer, frl_tensor **results);
bool frl_loop_types(frl_layer *layer);
bool frl_custom_types(frl_layer *layer);
bool frl_custom_resolve(frl_layer *layer);

#endif
