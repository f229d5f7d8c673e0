#include "output/model_summary.h"

#include <stdlib.h>
#include <string.h>

/* A sighting of one of the file's operators, or of a constant, which has no name. Either is seen
 * many times: an operator in each layer that came from it, and a constant at each use. */
typedef struct sighting {
    const char *name;
    uintptr_t owner; /* the graph, or the constant */
    size_t number;   /* the operator's place, or the constant's bytes */
    const char *reason;
} sighting;

typedef struct survey {
    sighting *seen;
    size_t count;
    size_t capacity;
} survey;

static void record(survey *all, sighting seen)
{
    if (all->count == all->capacity) {
        all->capacity = 2 * all->capacity + 256;
        all->seen = reallocate(all->seen, all->capacity, sizeof *all->seen);
    }
    all->seen[all->count++] = seen;
}

static const char *why_unsupported(const frl_layer *layer)
{
    if (frl_layer_op(layer) != FRL_OP_CUSTOM)
        return NULL;
    return frl_layer_has(layer, FRL_ATTR_REASON) ? frl_layer_bytes(layer, FRL_ATTR_REASON, NULL)
                                                 : "Ferrule has no such operator";
}

static void survey_graph(survey *all, const frl_graph *graph)
{
    static const frl_attr bodies[] = {FRL_ATTR_BODY, FRL_ATTR_ELSE};
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer;
         layer = frl_layer_next(layer)) {
        for (size_t i = 0; i < frl_layer_origin_count(layer); i++)
            record(all, (sighting){frl_layer_origin_operator(layer, i), (uintptr_t)graph,
                                   frl_layer_origin_index(layer, i), why_unsupported(layer)});
        for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
            const frl_tensor *operand = frl_layer_input(layer, i);
            if (operand && frl_tensor_is_constant(operand))
                record(all, (sighting){"", (uintptr_t)operand, frl_tensor_bytes(operand)});
        }
        for (size_t i = 0; i < COUNT_OF(bodies); i++) {
            if (frl_layer_has(layer, bodies[i]))
                survey_graph(all, frl_layer_graph(layer, bodies[i]));
        }
    }
}

static int by_identity(const sighting *a, const sighting *b)
{
    if (strcmp(a->name, b->name) != 0)
        return strcmp(a->name, b->name);
    if (a->owner != b->owner)
        return a->owner < b->owner ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static int unsupported_first(const void *left, const void *right)
{
    const sighting *a = left;
    const sighting *b = right;
    return by_identity(a, b) ? by_identity(a, b) : !a->reason - !b->reason;
}

static int commonest_first(const void *left, const void *right)
{
    const operator_count *a = left;
    const operator_count *b = right;
    if (a->count != b->count)
        return a->count < b->count ? 1 : -1;
    return strcmp(a->name, b->name);
}

static void count_operator(model_summary *result, const sighting *seen)
{
    if (result->kinds == 0 || strcmp(result->operators[result->kinds - 1].name, seen->name) != 0)
        result->operators[result->kinds++].name = seen->name;
    operator_count *entry = &result->operators[result->kinds - 1];
    entry->count++;
    result->total++;
    if (seen->reason && entry->unsupported++ == 0)
        entry->reason = seen->reason;
}

model_summary summarise_model(const frl_model *model)
{
    survey all = {0};
    for (size_t i = 0; i < frl_model_signature_count(model); i++)
        survey_graph(&all, frl_model_graph(model, i));
    if (all.count > 0)
        qsort(all.seen, all.count, sizeof *all.seen, unsupported_first);

    model_summary result = {allocate(all.count, sizeof *result.operators)};
    for (size_t i = 0; i < all.count; i++) {
        if (i > 0 && by_identity(&all.seen[i - 1], &all.seen[i]) == 0)
            continue;
        if (*all.seen[i].name)
            count_operator(&result, &all.seen[i]);
        else
            result.weight_bytes += all.seen[i].number;
    }
    free(all.seen);
    qsort(result.operators, result.kinds, sizeof *result.operators, commonest_first);
    return result;
}
