/* Finding a model's inner tensors by name. */
#ifndef FRL_GRAPH_NAMES_H
#define FRL_GRAPH_NAMES_H

#include "base/name_map.h"
#include "graph/graph.h"

/* Maps each name to the last tensor that a layer gives under it. The name of one of the model's
 * layers stands for its first result, unless a tensor has that name. */
frl_error *frl_map_names(const frl_graph *graph, frl_name_map *names);
/* The error suggests the nearest. */
frl_error *frl_find_name(const frl_graph *graph, const frl_name_map *names, const char *name,
                         const frl_tensor **tensor);

#endif
