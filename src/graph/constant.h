/* The values of constants. A large constant that is derived from others is kept as its recipe and
 * computed when it is wanted, so that transposed or folded weights cost no memory once a backend
 * has packed them, and no time in a plan that finds them already packed. */
#ifndef FRL_GRAPH_CONSTANT_H
#define FRL_GRAPH_CONSTANT_H

#include "base/extent.h"
#include "graph/graph.h"

/* Up to this size a constant is computed or copied at once, and known by its values. */
#define FRL_SMALL_CONSTANT_BYTES 256

/* Turns the outputs of a resolved layer, whose inputs are all constant, into constants. Returns
 * false if it is too costly, and so has to run (fold.c). */
bool frl_fold_layer(frl_layer *layer);
/* Turns the costly constants that the graph still reads back into layers, and stops making more. */
void frl_unfold_costly(frl_graph *graph);

/* Whether the layer's output has the very bytes of its input. */
bool frl_layer_relabels(const frl_layer *layer);
/* Computes the outputs of a layer whose inputs are constant, into the graph's memory. */
bool frl_constant_compute(frl_layer *layer);
/* Makes `tensor` a constant with the same values. */
void frl_constant_share(frl_tensor *tensor, const frl_tensor *constant);
/* The same constant as a tensor of `graph`, sharing its values. */
frl_tensor *frl_constant_clone(frl_graph *graph, const frl_tensor *constant);

/* Where the values lie, perhaps misaligned, if they need no computing. Otherwise NULL. They may be
 * read only while the constant's extent, if it has one, is held. */
const void *frl_constant_address(const frl_tensor *constant);
/* The same if they are aligned. */
const void *frl_constant_aligned(const frl_tensor *constant);
frl_extent *frl_constant_extent(const frl_tensor *constant);

/* frl_constant_address, with the extent held for good. NULL if that fails. */
const void *frl_constant_stored(const frl_tensor *constant);

typedef frl_error *frl_extent_fn(void *user, frl_extent *extent);
/* Visits the extents that reading the tensor would read: none, unless it is a constant. */
frl_error *frl_constant_each_extent(const frl_tensor *tensor, frl_extent_fn *visit, void *user);
/* Holds those for good. */
frl_error *frl_constant_keep_sources(const frl_tensor *tensor);

/* Writes the values, packed, to aligned `memory`. Changes no graph. */
frl_error *frl_constant_read(const frl_tensor *constant, const frl_resolver *resolver,
                             const frl_allocator *allocator, void *memory);
/* The values, which from now on stay in memory with the graph. NULL if the tensor is not a
 * constant, if it is too costly, or if the graph has failed. */
const void *frl_constant_values(frl_tensor *constant);
/* Whether this is a constant with one element, and if so its stored value. */
bool frl_constant_scalar(frl_tensor *tensor, double *value);
/* If the constant is neighbouring rows of a stored one, as the embeddings of a sentence's positions
 * are, gives that one and the offset of those rows in bytes. Otherwise NULL. */
const frl_tensor *frl_constant_table(const frl_tensor *constant, size_t *offset);

#endif
