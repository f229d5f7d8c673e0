/* Compressed matrices: float constants whose recipe is a DEQUANTISE_BLOCKS layer. */
#ifndef FRL_GRAPH_COMPRESSED_H
#define FRL_GRAPH_COMPRESSED_H

#include "graph/graph.h"

/* The layer's operands and attributes, which mean what frl_blocks says. */
typedef struct frl_compressed {
    frl_tensor *values;
    frl_tensor *scales;
    frl_tensor *zero_points;
    int64_t bits;
    int64_t block;
    int64_t depth;
    bool allows_int8_input;
} frl_compressed;

frl_tensor *frl_make_compressed(const frl_compressed *matrix, frl_type type);
/* Whether the tensor is one. The parts may belong to another graph. `matrix` may be NULL. */
bool frl_is_compressed(const frl_tensor *tensor, frl_compressed *matrix);

#endif
