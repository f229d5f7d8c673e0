/* Placing blocks of memory by their lifetimes. None of this knows of graphs. */
#ifndef FRL_RUNTIME_STRATEGIES_H
#define FRL_RUNTIME_STRATEGIES_H

#include "base/memory.h"
#include "ferrule/backend.h"

/* The built-in strategies. `arena` is a frl_arena for their working memory. */
frl_error *frl_place_at_offsets(void *arena, const frl_memory_request *request);
frl_error *frl_place_in_buffers(void *arena, const frl_memory_request *request);

/* Checks that each block is aligned, and overlaps none that is alive with it. */
frl_error *frl_check_placement(frl_arena *arena, const frl_memory_request *request);

/* The most bytes that are alive at any one step. */
frl_error *frl_lower_bound(frl_arena *arena, const frl_memory_request *request, size_t *bytes);

#endif
