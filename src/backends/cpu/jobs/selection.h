/* The jobs of the kernels behind top-k and non-maximum suppression. */
#ifndef FRL_CPU_JOBS_SELECTION_H
#define FRL_CPU_JOBS_SELECTION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    /* A count of groups is a multiple of this, which no vector exceeds. */
    FRL_CPU_KEY_GROUPS = 16,
    /* Up to this many keys, comparing every pair is quicker than a radix sort. */
    FRL_CPU_FEW_KEYS = 128,
};

/* A list of int32 keys, or of floats whose keys have their order, with a NaN above all and both
 * zeros alike. Each key is then XORed with `flip`. */
typedef struct frl_cpu_keys {
    const void *values;
    size_t length;
    bool are_floats;
    int32_t flip;
} frl_cpu_keys;

/* Keys, each with its place in the list that it came from. */
typedef struct frl_cpu_candidates {
    int32_t *keys;
    uint32_t *places;
    size_t count;
} frl_cpu_candidates;

typedef struct frl_cpu_box {
    float top, left, bottom, right, area;
} frl_cpu_box;

/* Each member of `count` boxes, in an array of its own. */
typedef struct frl_cpu_boxes {
    float *top, *left, *bottom, *right, *area;
    size_t count;
} frl_cpu_boxes;

typedef struct frl_cpu_selection_kernels {
    /* Key i is in group i % groups. Gives each group's greatest. The list has at least `groups`. */
    void (*group_maxima)(const frl_cpu_keys *list, size_t groups, int32_t *maxima);
    /* Appends the keys of at least `least`, in order, with their places plus `first`. The arrays
     * have room for the whole list. */
    void (*filter)(const frl_cpu_keys *list, int32_t least, uint32_t first,
                   frl_cpu_candidates *found);
    /* Writes the places by falling key, the earliest of equals first. */
    void (*sort_few)(const frl_cpu_candidates *few, uint32_t *sorted);
    /* Whether its intersection over union with any of the others is above `limit`. */
    bool (*overlaps)(const frl_cpu_box *box, const frl_cpu_boxes *others, float limit);
} frl_cpu_selection_kernels;

#endif
