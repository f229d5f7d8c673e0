/* The values of constants. A large constant that is derived from others is kept as its recipe and
 * computed when it is wanted, so that transposed or folded weights cost no memory once a backend
 * has packed them, and no time in a plan that finds them already packed. */
#ifndef FRL_GRAPH_CONSTANT_H
#define FRL_GRAPH_CONSTANT_H

#include "graph/graph.h"

/* Turns the outputs of a resolved layer, whose inputs are all constant, into constants. */
bool frl_fold_layer(frl_layer *layer);
/* The same constant as a tensor of `graph`, sharing its values. */
frl_tensor *frl_constant_clone(frl_graph *graph, const frl_tensor *constant);

/* The values, perhaps misaligned, if they need no computing. Otherwise NULL. */
const void *frl_constant_stored(const frl_tensor *constant);
/* Writes the values, packed, to aligned `memory`. Changes no graph. */
frl_error *frl_constant_read(const frl_tensor *constant, const frl_resolver *resolver,
                             const frl_allocator *allocator, void *memory);
/* The values, which from now on stay in memory with the graph. NULL if the tensor is not a
 * constant, or if the graph has failed. */
const void *frl_constant_values(frl_tensor *constant);
/* Whether this is a constant with one element, and if so its stored value. */
bool frl_constant_scalar(frl_tensor *tensor, double *value);
/* If the constant is neighbouring rows of a stored one, as the embeddings of a sentence's positions
 * are, gives that one and the offset of those rows in bytes. Otherwise NULL. */
const frl_tensor *frl_constant_table(const frl_tensor *constant, size_t *offset);

#endif
