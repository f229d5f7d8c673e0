/* Placing blocks of memory by their lifetimes. None of this knows of graphs. */
#ifndef FRL_RUNTIME_PLANNING_STRATEGIES_H
#define FRL_RUNTIME_PLANNING_STRATEGIES_H

#include "base/memory.h"
#include "ferrule/backend.h"

/* The built-in strategies. `arena` is a frl_arena for their working memory. */
frl_error *frl_place_at_offsets(void *arena, const frl_memory_request *request);
frl_error *frl_place_in_buffers(void *arena, const frl_memory_request *request);

#endif
