/* Operators that both TFLite and ONNX have, and that take several layers. */
#ifndef FRL_FORMATS_LOWERINGS_H
#define FRL_FORMATS_LOWERINGS_H

#include "graph/graph.h"

/* Whether each index is each of `depth` classes, which run along a new axis. */
frl_tensor *frl_lower_one_hot(frl_tensor *indices, frl_tensor *depth, int64_t axis);
/* Reverses the first so many steps of each sequence. */
frl_tensor *frl_lower_reverse_sequence(frl_tensor *x, frl_tensor *lengths, int64_t step_axis,
                                       int64_t batch_axis);

/* For the N columns of `words`, int64 keys that are ordered as the columns are in a dictionary. It
 * sorts each row, merges neighbouring rows' ranks, and repeats until one is left. */
frl_tensor *frl_lower_dictionary_keys(frl_tensor *words);

/* The distinct values of a list. All three are int64. */
typedef struct frl_distinct {
    frl_tensor *firsts;  /* where each first appears */
    frl_tensor *counts;  /* how often it does */
    frl_tensor *inverse; /* which of them each item of the list is */
} frl_distinct;

/* In ascending order, or else in the order in which they appear. */
frl_distinct frl_lower_unique(frl_tensor *list, bool sorted);

/* Begins the layer that leaves an operator to a plug-in. `refusal` is the error that lowering it
 * gave, or NULL if the reader does not know it. */
frl_layer *frl_begin_custom(frl_graph *graph, const char *name, size_t input_count,
                            frl_tensor *const *inputs, const frl_error *refusal);

#endif
