/* Rewrites of a specialised graph, in which every layer is resolved. */
#ifndef FRL_PASSES_PASSES_H
#define FRL_PASSES_PASSES_H

#include "graph/graph.h"

/* Runs the optional passes, once for each plan. An error is left in the graph's builder. */
void frl_optimise(frl_graph *graph);

#endif
