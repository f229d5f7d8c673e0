/* The right class of each file that `ferrule evaluate` runs. */
#ifndef CLI_TRUTH_H
#define CLI_TRUTH_H

#include "input/batch.h"
#include "input/labels.h"

/* What the user calls the class of each run. It starts as zeros. */
typedef struct truth {
    size_t count; /* 0 if the classes are not known */
    char **names;
    bool is_by_folder;
} truth;

/* From --truth, or else from the folders that the files lie in, if they all lie in one. */
frl_error *truth_load(const arguments *given, const batch *files, truth *known);
/* Writes each run's class. A name is a label of one, or else a number. Failing that, a folder for
 * each class gives them in the order of the folders' names. */
frl_error *truth_classes(const truth *known, const char **labels, size_t classes, size_t *found);
void truth_free(truth *known);

#endif
