/* Building one graph's layers again in another, whose builder resolves them if it can. */
#ifndef FRL_GRAPH_COPY_H
#define FRL_GRAPH_COPY_H

#include "graph/graph.h"

typedef struct frl_copier {
    frl_graph *graph;    /* in which to build */
    frl_tensor **copies; /* for each tensor of the source, by id */
} frl_copier;

/* `copies` is NULL if the graph has failed. */
frl_copier frl_copier_begin(frl_graph *graph, const frl_graph *source);
/* The copy of a constant, or of a tensor that has already been copied or given one. */
frl_tensor *frl_copy_of(const frl_copier *copier, const frl_tensor *tensor);
/* Adds an input to the graph that is like `tensor`, and stands for it. */
frl_tensor *frl_copy_as_input(const frl_copier *copier, const frl_tensor *tensor);
void frl_copy_layer(const frl_copier *copier, const frl_layer *layer);
/* Begins the copy, at the graph's current origins, on other inputs. */
frl_layer *frl_begin_copy(const frl_copier *copier, const frl_layer *layer,
                          frl_tensor *const *inputs);

#endif
