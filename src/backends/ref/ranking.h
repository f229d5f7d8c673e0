/* Taking values in order, the greatest first and the earliest of equals, without sorting all. */
#ifndef FRL_BACKENDS_REF_RANKING_H
#define FRL_BACKENDS_REF_RANKING_H

#include "backends/ref/values.h"

typedef struct frl_ranked {
    int64_t key;
    int64_t index;
} frl_ranked;

/* A heap, in memory that the caller gives. */
typedef struct frl_ranking {
    frl_ranked *items;
    int64_t count;
} frl_ranking;

/* A key has the order of its value. NaN is above everything. */
int64_t frl_real_key(double value);
int64_t frl_rank_key(const frl_array *array, frl_value value);

void frl_ranking_add(frl_ranking *ranking, int64_t key, int64_t index);
/* Removes the best, and returns its index. */
int64_t frl_ranking_take(frl_ranking *ranking);

#endif
