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
    frl_type type; /* that the layer rounds to; only frl_is_compressed uses it */
} frl_compressed;

frl_tensor *frl_make_compressed(const frl_compressed *matrix, frl_type type);
/* Whether the tensor is one. The parts may belong to another graph. `matrix` may be NULL. */
bool frl_is_compressed(const frl_tensor *tensor, frl_compressed *matrix);
/* Whether the layer is a GATHER of whole rows of one. */
bool frl_gathers_compressed(const frl_layer *layer);

/* A matrix of integers as files store it: one run of fields, with no gap between rows. */
typedef struct frl_fields {
    frl_tensor *bytes; /* int8 if the fields are signed, and otherwise uint8 */
    int64_t bits;
    int64_t rows;
    int64_t columns;
} frl_fields;

/* One byte for each field. */
frl_tensor *frl_make_unpacked(const frl_fields *fields);
/* Whether `x` is a constant matrix of bytes, or comes from frl_make_unpacked. */
bool frl_is_fields(frl_tensor *x, frl_fields *fields);
/* As `values` or `zero_points`: rows, or else columns, filled out to whole blocks. Signed fields
 * rise by 2^(bits - 1). */
frl_tensor *frl_make_repacked(const frl_fields *fields, bool transposes, int64_t block);
/* In float32, with one scale, or one for each row of the result. */
frl_tensor *frl_make_compressed_by_row(const frl_fields *fields, bool transposes,
                                       const frl_quantisation *scales, bool allows_int8_input);

#endif
