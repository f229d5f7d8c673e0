#include "output/classes.h"

#include <math.h>
#include <stdlib.h>

#include "tensors.h"

enum {
    DEFAULT_TOP = 5,
};

/* How many classes an output of shape [classes], [batch, classes] or [1, classes, 1, 1] has. 0 if
 * it is of another shape, or holds indices. */
static size_t count_classes(const frl_tensor *output)
{
    frl_type type = frl_tensor_type(output);
    if (!frl_type_is_float(type) && frl_tensor_scale_count(output) == 0 && frl_type_size(type) > 1)
        return 0;
    size_t count = frl_tensor_count(output);
    int rank = frl_tensor_rank(output);
    if (count > 0 && rank == 2 && frl_tensor_dims(output)[1] > 1)
        return (size_t)frl_tensor_dims(output)[1];
    for (int axis = 0; count > 1 && axis < rank; axis++) {
        if ((size_t)frl_tensor_dims(output)[axis] == count)
            return count;
    }
    return 0;
}

size_t find_scores(const session *opened, size_t label_count, size_t *index)
{
    size_t outputs = frl_graph_output_count(session_graph(opened));
    for (*index = 0; *index < outputs; ++*index) {
        const frl_tensor *output = frl_runner_output(opened->runner, *index);
        size_t classes = count_classes(output);
        bool suits = label_count ? classes + 1 >= label_count && classes <= label_count + 1
                                 : opened->given->top > 0;
        if (classes > 0 &&
            (suits || (outputs == 1 && (label_count || frl_tensor_rank(output) <= 2))))
            return classes;
    }
    return 0;
}

static int best_first(const void *left, const void *right)
{
    const scored_class *a = left;
    const scored_class *b = right;
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? 1 : -1;
    if (a->score < b->score || a->score > b->score)
        return a->score < b->score ? 1 : -1;
    return a->index < b->index ? -1 : 1;
}

ranking rank_classes(const session *opened, const label_list *labels)
{
    const arguments *given = opened->given;
    ranking result = {0};
    const size_t classes = find_scores(opened, labels->names.count, &result.output);
    if (!classes) {
        if (given->labels || given->top)
            note("%s: no output is a score for each class, so none is ranked", given->model);
        return result;
    }
    const frl_tensor *output = frl_runner_output(opened->runner, result.output);
    if (classes < frl_tensor_count(output) && !given->labels && !given->top)
        return result;
    if (classes < frl_tensor_count(output))
        note("only the first row of output '%s' is ranked", frl_tensor_name(output));

    const char **names =
        labels->names.count
            ? labels_for_classes(labels, given->labels ? given->labels : given->model, classes)
            : NULL;
    result.best = allocate(classes, sizeof *result.best);
    for (size_t i = 0; i < classes; i++)
        result.best[i] = (scored_class){i, tensor_value(output, i), names ? names[i] : NULL};
    free((void *)names);
    qsort(result.best, classes, sizeof *result.best, best_first);
    size_t wanted = given->top ? (size_t)given->top : DEFAULT_TOP;
    result.count = wanted < classes ? wanted : classes;
    return result;
}
