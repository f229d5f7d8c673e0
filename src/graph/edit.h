/* Changing a graph in place. To rewrite a layer: frl_edit_at it, build what replaces it, and
 * frl_replace_uses of its outputs. frl_remove_dead then clears away what is left. */
#ifndef FRL_GRAPH_EDIT_H
#define FRL_GRAPH_EDIT_H

#include "graph/graph.h"

/* Points the use at `tensor`, which may be NULL. */
void frl_use_set(frl_use *use, frl_tensor *tensor);
/* Takes the use off its tensor's list, and leaves it naming the tensor. */
void frl_use_unlist(frl_use *use);
/* Every use of `tensor`, as an output of the graph too, becomes one of `replacement`, which takes
 * its name if it has none. Does nothing if `replacement` is NULL. */
void frl_replace_uses(frl_tensor *tensor, frl_tensor *replacement);
/* A pass must call this when it edits a layer in place, so that the tensor gets other values. */
void frl_tensor_changes(frl_tensor *tensor);

/* New layers go just before `layer`, and come from its origins. */
static inline void frl_edit_at(frl_layer *layer)
{
    layer->graph->cursor = layer;
    layer->graph->origins = layer->origins;
}

/* New layers also come from these origins, or from those of `layer`. */
void frl_edit_include_origins(frl_graph *graph, frl_origins origins);
void frl_edit_include(const frl_layer *layer);
/* Adds the origins of `from` to those of `layer`. */
void frl_layer_inherit(frl_layer *layer, const frl_layer *from);

/* Begins a layer with the operator and attributes of `like`, which is resolved, and with outputs of
 * its types and scales. */
frl_layer *frl_layer_begin_like(const frl_layer *like, size_t input_count,
                                frl_tensor *const *inputs);

/* Links the layer into the running order before `next`, or at the end; or takes it out again. */
void frl_layer_link(frl_layer *layer, frl_layer *next);
void frl_layer_unlink(frl_layer *layer);

static inline bool frl_layer_is_linked(const frl_layer *layer)
{
    return layer->previous || layer->graph->first == layer;
}

/* Links the layer, lists its operands' uses, and makes it its outputs' producer. */
void frl_layer_insert(frl_layer *layer, frl_layer *next);
/* Takes the layer out of the graph, and its operands off their tensors' lists of uses. */
void frl_layer_remove(frl_layer *layer);
/* Removes a layer whose outputs are unused, and likewise what only it used. Any layer before it may
 * go; none after it does. */
void frl_remove_if_dead(frl_layer *layer);
void frl_remove_dead(frl_graph *graph);

/* The layer that has the tensor's only use, or NULL; NULL too if that use is as a graph's output.
 */
frl_layer *frl_sole_user(const frl_tensor *tensor);

#endif
