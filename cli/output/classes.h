/* The best classes of a classifier. */
#ifndef CLI_CLASSES_H
#define CLI_CLASSES_H

#include "input/labels.h"

typedef struct scored_class {
    size_t index;
    double score;
    const char *label; /* or NULL */
} scored_class;

typedef struct ranking {
    size_t output;
    size_t count; /* 0 if no output is ranked */
    scored_class *best;
} ranking;

/* Finds the output that holds a score for each class, and returns how many there are, or 0. Among
 * several outputs, it takes the labels, or --top without them, to single one out. */
size_t find_scores(const session *opened, size_t label_count, size_t *index);
/* Ranks the output that holds a score for each class, if there is one. `labels` may be empty,
 * and must outlive the result. Free `best`. */
ranking rank_classes(const session *opened, const label_list *labels);

#endif
