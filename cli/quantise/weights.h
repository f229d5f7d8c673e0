/* Narrowing a model's weights alone, in its branches and loops too. The rest stays in floats. */
#ifndef CLI_WEIGHTS_H
#define CLI_WEIGHTS_H

#include "quantise/blocks.h"
#include "quantise/source.h"

/* One matrix or filter, which every layer with the same values shares. */
typedef struct narrow_weights {
    const frl_layer *layer; /* the first that reads it */
    uint64_t hash;
    array shape;
    size_t bits;
    bool in_blocks;
    block_matrix matrix; /* otherwise its `values` are float16, or int8 with float32 `scales` */
    double error;        /* relative to the weights' own size */
} narrow_weights;

/* Start one with the first two fields. */
typedef struct narrowing {
    size_t bits, block;
    size_t count;
    narrow_weights *items;
    frl_error *error;
} narrowing;

/* The model borrows from `self` and the source. Call `narrowing_free` also after an error. */
frl_error *narrow_model(const source_model *source, narrowing *self, frl_model **model);
void narrowing_free(narrowing *self);

#endif
