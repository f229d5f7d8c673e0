/* Putting the best of a list in order: the greatest key first, and the earliest of equals. */
#ifndef FRL_CPU_INDEXING_SORTING_H
#define FRL_CPU_INDEXING_SORTING_H

#include "backends/cpu/cpu.h"

/* The working memory for a list of this length, which is below 2^31. */
static inline size_t frl_cpu_sorting_bytes(size_t length)
{
    return 2 * frl_round_up(length * sizeof(uint64_t), FRL_CACHE_LINE);
}

/* Places in a list. They lie in the working memory. */
typedef struct frl_cpu_order {
    const uint32_t *places;
    size_t count;
} frl_cpu_order;

/* The start of the order of the keys that are at least `least`: `wanted` or more, if there are so
 * many. It is cut short if the run is cancelled. */
frl_cpu_order frl_cpu_best_first(const frl_cpu_task *task, frl_cpu_keys list, int32_t least,
                                 size_t wanted, void *work);

/* Room in the working memory for the caller to fill, and then to sort by frl_cpu_sort. */
frl_cpu_candidates frl_cpu_candidates_in(void *work, size_t length);
/* Stable. The order does not lie where the candidates did. */
frl_cpu_order frl_cpu_sort(const frl_cpu_task *task, frl_cpu_candidates all, void *work,
                           size_t length);

#endif
