/* The best classes of a classifier, and their names. */
#ifndef CLI_CLASSES_H
#define CLI_CLASSES_H

#include "session.h"
#include "text.h"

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

/* Ranks the output that holds a score for each class, if there is one. `labels` may have no lines,
 * and must outlive the result. Free `best`. */
ranking rank_classes(const session *opened, const text_lines *labels);

/* From --labels, or else the model's metadata, or else none. Call `text_free` also after an error.
 */
frl_error *labels_load(const session *opened, text_lines *labels);
/* For a model that does not say how many classes it has. NULL if there is no such label. */
const char *label_of_class(const text_lines *labels, size_t class_index);
/* One name, or NULL, for each class. Says on stderr if the file does not suit the count. */
const char **labels_for_classes(const text_lines *labels, const char *path, size_t classes);

#endif
