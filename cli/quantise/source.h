/* The float model that is to be quantised, with every constant at hand. */
#ifndef CLI_SOURCE_H
#define CLI_SOURCE_H

#include "file.h"
#include "quantise/map.h"
#include "session.h"

typedef struct source_model {
    contents saved;
    frl_model *model;
    const frl_graph *graph;
    pointer_map fixed_layers; /* which read only constants, and one another */
    bool is_quantised;
} source_model;

/* Call it before the session has a network, and `source_free` also after an error. */
frl_error *source_open(const session *opened, source_model *source);
void source_free(source_model *source);

/* Whether its values are the same in every run. */
bool is_fixed(const source_model *source, const frl_tensor *tensor);
/* Of a fixed tensor, as float32. The caller frees them. */
frl_error *fixed_values(const source_model *source, const frl_tensor *tensor, array *values);
/* The same for a product's weights, with a row for each output. `data` is NULL if they are not
 * fixed, finite floats, or not a matrix in a MATMUL. */
frl_error *weight_rows(const source_model *source, const frl_layer *layer, array *rows);

bool is_product(const frl_layer *layer);
bool is_real(const frl_tensor *tensor);
/* "'conv1' (Conv)", in the model's own terms. */
phrase layer_phrase(const frl_layer *layer);
/* What the model takes as a saved file. */
frl_error *saved_size(const frl_model *model, size_t *bytes);

#endif
