/* Which float tensors must be computed as the model says, to the last digit: those on which a
 * discontinuous function depends. docs/internals/passes.md gives the rules. */
#ifndef FRL_GRAPH_EXACTNESS_H
#define FRL_GRAPH_EXACTNESS_H

#include "graph/graph.h"

/* Sets every tensor's `exactness`, from the layers after it and from that of the graph's declared
 * outputs. Takes time linear in the graph. */
void frl_mark_exactness(frl_graph *graph);

/* The layers from `first_id` on, which were just built to replace `layer`, get its need. */
void frl_pass_on_exactness(const frl_layer *layer, size_t first_id);

/* Whether a rewrite may change the tensor's last digits, or the signs of its zeros. Every rewrite
 * that reorders float arithmetic, or multiplies by a reciprocal, asks this. */
bool frl_may_round(const frl_tensor *tensor);

/* Whether a product's sums may be exact, as they are not after trained weights. */
bool frl_has_short_weights(const frl_layer *layer);

/* Whether the option `fast_math` is set, so that rewrites need only hold for ordinary values. */
static inline bool frl_allows_fast_math(const frl_graph *graph)
{
    return graph->builder->resolver && graph->builder->resolver->fast_math;
}

#endif
