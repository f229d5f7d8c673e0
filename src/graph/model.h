/* A model: the graphs of its signatures, and the files that their constants point into. */
#ifndef FRL_GRAPH_MODEL_H
#define FRL_GRAPH_MODEL_H

#include <stdatomic.h>

#include "base/extent.h"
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
    const struct frl_declarations *declarations; /* NULL if its format has none */
    uint64_t stored_bytes; /* of all that it was read from, or of its constants if it was built */
    size_t file_count;
    frl_file **files;
    bool maps_files; /* the option */
    size_t extent_count;
    frl_extent **extents;   /* once it is sealed, only owners, in the order of the files */
    atomic_bool has_let_go; /* of its own hold on them */
};

frl_error *frl_model_new(const frl_options *options, const char *path, frl_model **model);
/* For references other than the caller's, which frl_model_free gives up. */
frl_model *frl_model_retain(frl_model *model);
void frl_model_release(frl_model *model);
/* From now on its extents stay in memory only while a network needs them. */
void frl_model_let_weights_go(frl_model *model);
/* A new, empty signature. NULL means that the model's builder has failed. */
frl_graph *frl_model_add_graph(frl_model *model, const char *name);
/* Opens a file for as long as the model lives. The caller loads what it needs of it. */
frl_error *frl_model_add_file(frl_model *model, const char *path, frl_file **file);
/* Whether `data` lies in one of the files of the model, which may be NULL; and where. */
bool frl_model_find_bytes(const frl_model *model, const void *data, size_t *file_index,
                          size_t *offset);
/* Says that bytes of a file are read later only by those who hold the extent, or never, because
 * they have been decoded. NULL if they cannot be given back, or if the graph has failed. */
frl_extent *frl_model_add_extent(frl_graph *graph, const void *data, size_t bytes);
/* Fails if writing to `path` would replace a file that the model was read from. */
frl_error *frl_model_check_target(const frl_model *model, const char *path);
/* Ends building: returns the builder's error, or else makes the ports' names unique. */
frl_error *frl_model_seal(frl_model *model);
/* Puts the model's file name, if it has one, before the message. */
frl_error *frl_model_wrap_error(const frl_model *model, frl_error *error);

#endif
