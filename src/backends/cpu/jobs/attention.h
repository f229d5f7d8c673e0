/* What the kernels of attention and rotary embedding are given. */
#ifndef FRL_CPU_JOBS_ATTENTION_H
#define FRL_CPU_JOBS_ATTENTION_H

#include "product.h"

enum {
    /* So few queries read their keys and values in place, since packing would cost more. */
    FRL_CPU_FEW_QUERIES = 8
};

/* One query's row of a mask. A list that `repeats` has one element for all the keys. */
typedef struct frl_cpu_mask {
    const float *values;     /* NULL for zeros */
    const uint8_t *replaces; /* whether a value takes the score's place; NULL if all are added */
    bool values_repeat, replaces_repeat;
} frl_cpu_mask;

typedef struct frl_cpu_query {
    const char *query;
    frl_cpu_mask mask, later_mask;
    char *y;
    size_t first_seen;    /* keys before this one, where its window starts, score -infinity */
    size_t first_later;   /* the key at which the later mask takes over */
    size_t reach;         /* keys from this one on have no weight, and their values are finite */
    float largest, total; /* of its scores and weights so far; the first starts as -FLT_MAX */
} frl_cpu_query;

/* A block of `count` keys from `first` on. Blocks may come in any order. A panel is lines of
 * `head_panel` floats. */
typedef struct frl_cpu_attending {
    frl_cpu_query *queries;
    size_t rows, first, count;
    bool resumes;              /* the sums hold an earlier block's */
    size_t depth, width;       /* of a key, and of a value */
    size_t query_step, y_step; /* between elements */
    /* In place, rows of floats. Otherwise panels, with a line for each of a key's floats, and for
     * each key's value. */
    const char *keys, *values;
    size_t key_stride, value_stride;         /* in place */
    frl_cpu_prefetch next_keys, next_values; /* likewise */
    float scale, soft_cap, least_score;
    bool drops_nan, is_safe; /* DROP_NAN and SAFE_SOFTMAX */
    /* Both in whole tiles and panels: one tile by `count`, and all the queries by `width`. */
    float *scores, *sums;
} frl_cpu_attending;

/* One row, which may turn in place. The tables have an entry for each of its values. */
typedef struct frl_cpu_rotating {
    const float *x, *cosines, *sines;
    float *y;
    size_t pairs;
    bool is_interleaved;
} frl_cpu_rotating;

#endif
