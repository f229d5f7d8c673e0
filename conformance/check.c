#include "check.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/suggest.h"

enum {
    DEFAULT_CASES = 16,
    MOST_ROUNDS = 8,
    DEFAULT_SECONDS = 20,
};

typedef struct batch {
    const subject *tested;
    const cell *counted;
    size_t first;
} batch;

static recipe draw(const batch *cases, size_t number)
{
    const cell *counted = cases->counted;
    recipe steps =
        recipe_draw(counted->generator, counted->type, cases->tested->given->seed, number);
    steps.half_precision = cases->tested->half_precision;
    return steps;
}

static outcome case_job(const void *argument, size_t index)
{
    const batch *cases = argument;
    recipe steps = draw(cases, cases->first + index);
    return try_case(cases->tested, &steps);
}

static outcome opening_job(const void *tested, size_t index)
{
    return try_opening(tested);
}

static outcome buffer_job(const void *tested, size_t index)
{
    return try_buffer_kind(tested, index);
}

static size_t sum(const size_t *counts)
{
    size_t total = 0;
    for (verdict result = 0; result <= VERDICT_UNCHECKED; result++)
        total += counts[result];
    return total;
}

static void check_buffers(report *found)
{
    const frl_buffer_kind *const *kinds = found->tested.backend->buffer_kinds;
    while (kinds && kinds[found->buffer_kinds])
        found->buffer_kinds++;
    if (found->buffer_kinds == 0)
        return;
    size_t counts[VERDICT_UNCHECKED + 1] = {0};
    outcome result =
        isolate(buffer_job, &found->tested, found->buffer_kinds, found->tested.seconds, counts);
    if (is_failure(result.verdict))
        found->findings[found->finding_count++] =
            (finding){result, kinds[counts[VERDICT_PASSED]]->name};
}

static cell *add_cell(report *found, const generator *source, frl_type type)
{
    found->cells = reallocate(found->cells, found->cell_count + 1, sizeof *found->cells);
    found->cells[found->cell_count] = (cell){source, type};
    return &found->cells[found->cell_count++];
}

/* One finding for each layer is enough, and a chain adds nothing to a layer that fails alone. */
static bool is_news(const report *found, const generator *source)
{
    if (found->finding_count == 0)
        return true;
    return found->finding_count < MOST_FINDINGS && !source->is_chain &&
           found->findings[found->finding_count - 1].steps.generator != source;
}

/* A backend that takes only some forms of a layer should still be tried on enough of those. */
static bool wants_more(const cell *counted, size_t round)
{
    size_t claimed = counted->counts[VERDICT_PASSED];
    return claimed > 0 && 4 * claimed < 3 * round && sum(counted->counts) < MOST_ROUNDS * round;
}

static verdict check_cell(report *found, const generator *source, frl_type type)
{
    const subject *tested = &found->tested;
    cell *counted = add_cell(found, source, type);
    batch cases = {tested, counted};
    size_t count =
        (tested->given->cases ? (size_t)tested->given->cases : DEFAULT_CASES) * source->weight;
    outcome result;
    do {
        result = isolate(case_job, &cases, count, tested->seconds, counted->counts);
        cases.first += count;
    } while (!is_failure(result.verdict) && wants_more(counted, count));
    if (is_failure(result.verdict) && is_news(found, source)) {
        size_t tried = sum(counted->counts);
        finding *news = &found->findings[found->finding_count++];
        *news = (finding){result, .steps = draw(&cases, tried ? tried - 1 : 0)};
        shrink(tested, &news->steps, &news->result);
    }
    return result.verdict;
}

/* A hang ends the check, as each further one would cost the whole time limit. */
static void check_layers(report *found, const generator *first, const generator *end)
{
    bool watched = isatty(STDERR_FILENO);
    bool hung = false;
    for (const generator *source = first; source < end; source++) {
        if (watched)
            fprintf(stderr, "\rchecking %-20s", source->name);
        for (frl_type type = 1; type <= FRL_BOOL && !hung; type++)
            hung = source->types >> type & 1 && check_cell(found, source, type) == VERDICT_HUNG;
    }
    if (watched)
        fprintf(stderr, "\r%30s\r", "");
}

static frl_error *check_one_case(report *found, const char *text)
{
    recipe steps;
    TRY(recipe_parse(text, &steps));
    steps.half_precision = found->tested.half_precision;
    outcome result = isolate_case(&found->tested, &steps);
    add_cell(found, steps.generator, steps.type)->counts[result.verdict]++;
    if (is_failure(result.verdict))
        found->findings[found->finding_count++] = (finding){result, .steps = steps};
    else if (result.verdict == VERDICT_REFUSED)
        note("%s", result.message);
    return NULL;
}

static frl_error *find_generator(const char *name, const generator **source)
{
    frl_suggestion search = {.wanted = name};
    for (*source = generators; *source < generators + generator_count; ++*source) {
        if (strcmp((*source)->name, name) == 0)
            return NULL;
        frl_suggestion_offer(&search, (*source)->name);
    }
    if (frl_suggestion_if_near(&search))
        return bad_usage("no layer is called '%s'; did you mean '%s'?", name, search.nearest);
    return bad_usage("no layer is called '%s'; without --layer, the check lists them", name);
}

static frl_error *check(report *found)
{
    const subject *tested = &found->tested;
    found->opening = isolate(opening_job, tested, 1, tested->seconds, NULL);
    if (found->opening.verdict == VERDICT_UNCHECKED)
        return bad_usage("%s", found->opening.message);
    if (found->opening.verdict == VERDICT_REFUSED)
        return frl_error_create(FRL_ERROR_BACKEND, "%s cannot be checked here: %s",
                                tested->backend->name, found->opening.message);
    if (is_failure(found->opening.verdict)) {
        found->findings[found->finding_count++] = (finding){found->opening};
        return NULL;
    }
    if (tested->given->only_case)
        return check_one_case(found, tested->given->only_case);
    const generator *only = NULL;
    if (tested->given->only_layer)
        TRY(find_generator(tested->given->only_layer, &only));
    check_buffers(found);
    check_layers(found, only ? only : generators, only ? only + 1 : generators + generator_count);
    return NULL;
}

exit_status check_backend(const arguments *given, const frl_backend *backend)
{
    const char *precision = option_given(given, "precision");
    report found = {{given, backend, precision && strcmp(precision, "fp16") == 0,
                     given->timeout > 0 ? given->timeout : DEFAULT_SECONDS}};
    exit_status status = conclude(check(&found));
    if (status == STATUS_DONE && !report_show(&found))
        status = STATUS_DIFFERENT;
    free(found.cells);
    return status;
}
