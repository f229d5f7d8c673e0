/* Values that a file does not store as a tensor holds them. NULL fails the graph. */
#ifndef FRL_FORMATS_STORED_H
#define FRL_FORMATS_STORED_H

#include "graph/graph.h"

/* A byte for each value of `bits` bits. In `packed`, the lowest bits of a byte come first. */
const uint8_t *frl_unpack_bits(frl_graph *graph, const uint8_t *packed, size_t count, unsigned bits,
                               bool is_signed);
/* Each as 0 or 1. That is `stored` itself, unless one of them is more. */
const uint8_t *frl_tidy_bools(frl_graph *graph, const uint8_t *stored, size_t count);

#endif
