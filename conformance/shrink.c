#include <string.h>

#include "trial.h"

enum {
    MOST_ATTEMPTS = 1500,
    LONGEST_CUT = 8,
};

typedef struct search {
    const subject *tested;
    recipe best;
    outcome result;
    size_t attempts;
    double deadline_ms;
} search;

typedef struct single {
    const subject *tested;
    const recipe *steps;
} single;

static outcome single_job(const void *argument, size_t index)
{
    const single *job = argument;
    return try_case(job->tested, job->steps);
}

outcome isolate_case(const subject *tested, const recipe *steps)
{
    return isolate(single_job, &(single){tested, steps}, 1, tested->seconds, NULL);
}

static bool is_simpler(const recipe *a, const recipe *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++) {
        if (a->choices[i] != b->choices[i])
            return a->choices[i] < b->choices[i];
    }
    return a->count < b->count;
}

static bool attempt(search *state, recipe candidate)
{
    if (state->attempts >= MOST_ATTEMPTS || now_ms() > state->deadline_ms)
        return false;
    built_case built;
    frl_error_free(recipe_build(&candidate, &built));
    case_free(&built);
    if (!is_simpler(&candidate, &state->best))
        return false;
    state->attempts++;
    outcome result = isolate_case(state->tested, &candidate);
    if (result.verdict != state->result.verdict)
        return false;
    state->best = candidate;
    state->result = result;
    return true;
}

/* Lowers one choice, and cuts out the `cut` that follow, which it may no longer lead to. */
static bool attempt_lower(search *state, size_t index, uint16_t value, size_t cut)
{
    recipe candidate = state->best;
    if (index + cut >= candidate.count || value >= candidate.choices[index])
        return false;
    candidate.choices[index] = value;
    uint16_t *rest = &candidate.choices[index + 1];
    candidate.count -= cut;
    memmove(rest, rest + cut, (candidate.count - index - 1) * sizeof *rest);
    return attempt(state, candidate);
}

static bool lower_choice(search *state, size_t index)
{
    uint16_t value = state->best.choices[index];
    for (size_t cut = 0; cut <= LONGEST_CUT; cut++) {
        if (attempt_lower(state, index, 0, cut))
            return true;
    }
    return (value > 1 && attempt_lower(state, index, 1, 0)) ||
           (value > 3 && attempt_lower(state, index, value / 2, 0)) ||
           (value > 2 && attempt_lower(state, index, value - 1, 0));
}

void shrink(const subject *tested, recipe *steps, outcome *result)
{
    /* A case that fails in its own shape must shrink to one that does. */
    subject plain = *tested;
    plain.skips_reuse = true;
    if (result->verdict == VERDICT_HUNG || isolate_case(&plain, steps).verdict == result->verdict)
        tested = &plain;
    search state = {tested, *steps, *result, .deadline_ms = now_ms() + 3000 * tested->seconds};
    for (bool improved = true; improved;) {
        improved = false;
        for (size_t index = 0; index < state.best.count; index++) {
            while (lower_choice(&state, index))
                improved = true;
        }
    }
    *steps = state.best;
    *result = state.result;
}
