/* Rewrites of a specialised graph, in which every layer is resolved. */
#ifndef FRL_PASSES_PASSES_H
#define FRL_PASSES_PASSES_H

#include "graph/graph.h"

/* Turns PyTorch's export of atan2 back into that function. It changes results, so it runs whether
 * or not the optional passes do. */
void frl_restore_atan2(frl_graph *graph);

/* For the network's graph, whose shapes may be open: takes work from every plan. */
void frl_keep_own_sizes(frl_graph *graph);

/* Runs the optional passes, once for each plan. An error is left in the graph's builder. */
void frl_optimise(frl_graph *graph);

#endif
