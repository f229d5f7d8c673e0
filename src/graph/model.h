/* A model: the graphs of its signatures, and the files that their constants point into. */
#ifndef FRL_GRAPH_MODEL_H
#define FRL_GRAPH_MODEL_H

#include <stdatomic.h>

#include "base/mapped_file.h"
#include "graph/graph.h"

typedef struct frl_signature {
    const char *name;
    frl_graph *graph;
} frl_signature;

struct frl_model {
    atomic_size_t references;
    frl_allocator allocator;
    frl_builder builder;
    const char *path; /* NULL if it did not come from a file */
    const char *format;
    size_t signature_count;
    frl_signature *signatures;
    size_t file_count;
    frl_mapped_file *files;
    size_t source_count;
    uint64_t *sources; /* identifies each file that it was read from (model_sources.c) */
};

frl_error *frl_model_new(const frl_options *options, const char *path, frl_model **model);
frl_model *frl_model_retain(frl_model *model);
/* A new, empty signature. NULL means that the model's builder has failed. */
frl_graph *frl_model_add_graph(frl_model *model, const char *name);
/* Maps a file for as long as the model lives. */
frl_error *frl_model_map(frl_model *model, const char *path, frl_mapped_file *file);
frl_error *frl_model_add_source(frl_model *model, const char *path);
/* Fails if writing to `path` would replace a file that the model was read from. */
frl_error *frl_model_check_target(const frl_model *model, const char *path);
/* Ends building: returns the builder's error, or else makes the ports' names unique. */
frl_error *frl_model_seal(frl_model *model);
/* Puts the model's file name, if it has one, before the message. */
frl_error *frl_model_wrap_error(const frl_model *model, frl_error *error);

#endif
