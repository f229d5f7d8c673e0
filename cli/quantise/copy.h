/* Building a model's graph again, with changes. Its constants are borrowed from the source. */
#ifndef CLI_COPY_H
#define CLI_COPY_H

#include "quantise/source.h"

typedef struct copier copier;

/* Start one with the fields before `graph`. Bodies are copied with the same two functions, either
 * of which may be NULL. */
struct copier {
    const source_model *source;
    /* Builds something in the layer's place, or returns false. */
    bool (*rewrite)(copier *self, const frl_layer *layer);
    /* Gives a tensor that a rewrite has left without a copy, or NULL for any other. */
    frl_tensor *(*supply)(copier *self, const frl_tensor *tensor);
    void *user;

    frl_graph *graph;
    pointer_map copies;
};

/* A fixed tensor is copied only now, so weights that are replaced leave nothing behind. */
frl_tensor *copy_of(copier *self, const frl_tensor *tensor);
/* Adds an input with the name, shape and metadata of the source's, and this type. */
frl_tensor *copy_input(copier *self, const frl_graph *from, size_t index, frl_type type);
void copy_output(copier *self, const frl_graph *from, size_t index, frl_tensor *result);
/* With the state that they read and update. */
void copy_layers(copier *self, const frl_graph *from);
/* Ports and all. */
void copy_graph(copier *self, const frl_graph *from);

/* Begins a layer with this one's attributes, but for its bounds. Its first `count` inputs are
 * given, and the rest are copies. */
frl_layer *copy_begin(copier *self, const frl_layer *layer, size_t count, frl_tensor *const *first);
/* Gives the outputs the types and bounds that they had, ends the layer, and takes them as the
 * copies. */
void copy_end(copier *self, const frl_layer *layer, frl_layer *begun);
/* Uses up the graph. */
frl_error *copy_finish(copier *self, frl_model **model);

/* x, in a layer that takes it alone, as this type. A scale of 0 is none. */
frl_tensor *convert(frl_graph *graph, frl_op op, frl_tensor *x, frl_type type, float scale,
                    int32_t zero_point);
/* The runner keeps its network alive. */
frl_error *runner_for(frl_model *model, const frl_options *options, frl_runner **runner);

#endif
