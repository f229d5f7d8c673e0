/* Computing the float16 and bfloat16 layers of a model in float32. docs/layers.md gives the rules.
 */
#ifndef FRL_GRAPH_WIDEN_H
#define FRL_GRAPH_WIDEN_H

#include "graph/copy.h"

/* Copies every layer, in float32 where the rules say so. The copier's tensors keep their types:
 * those that were widened become casts, which are dead unless a port or a narrow layer reads them.
 * Returns false if the graph has failed. */
bool frl_copy_layers(const frl_copier *copier, const frl_graph *source);

/* One resolved layer in float32, between casts. */
frl_expansion frl_in_single_precision;

/* What to try for a layer that a backend refuses, or NULL. A narrow layer is first widened, so that
 * its parts neither round nor overflow between them. */
frl_expansion *frl_decomposition_of(const frl_layer *layer);

#endif
