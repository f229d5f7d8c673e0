/* Element types, and shapes as text. */
#ifndef FRL_BASE_TYPES_H
#define FRL_BASE_TYPES_H

#include "numerics/elements.h"

/* A shape as people write it: "1x3x?x?", "scalar" or "any shape". As a temporary it lasts to the
 * end of the statement: `printf("%s", frl_shape_text_of(rank, dims).text)`. */
typedef struct frl_shape_text {
    char text[FRL_MAX_RANK * 21 + 1];
} frl_shape_text;

frl_shape_text frl_shape_text_of(int rank, const int64_t *dims);

#endif
