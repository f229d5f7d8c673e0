#include "output/fallbacks.h"

#include <ferrule/inspect.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

enum {
    MOST_CAUSES_SHOWN = 5,
};

/* The layers that were refused for one reason. */
typedef struct fallback {
    char *reason;
    char *slowest; /* that layer's name and operator */
    uint64_t slowest_ns, ns;
} fallback;

bool has_fallbacks(const session *opened)
{
    for (size_t i = 1; i < frl_network_backend_count(opened->network); i++)
        if (!strcmp(frl_network_backend_name(opened->network, i), "ref"))
            return frl_runner_backend_steps(opened->runner, i) > 0;
    return false;
}

static fallback *cause_of(fallbacks *tally, const frl_layer *layer)
{
    char *text = NULL;
    const char *backend = NULL;
    const char *reason = NULL;
    for (size_t i = 0; (reason = frl_layer_refusal(layer, i, &backend)); i++)
        append_text(&text, "%snot on %s: %s", i ? "; " : "", backend, reason);
    if (!text)
        return NULL;
    for (size_t i = 0; i < tally->count; i++) {
        if (!strcmp(tally->causes[i].reason, text)) {
            free(text);
            return &tally->causes[i];
        }
    }
    tally->causes = reallocate(tally->causes, tally->count + 1, sizeof *tally->causes);
    tally->causes[tally->count] = (fallback){text};
    return &tally->causes[tally->count++];
}

static void add_event(void *user, const frl_event *event)
{
    fallbacks *tally = user;
    if (event->nested)
        return;
    tally->total_ns += event->duration_ns;
    fallback *cause = strcmp(event->backend, "ref") ? NULL : cause_of(tally, event->layer);
    if (!cause)
        return;
    tally->ref_ns += event->duration_ns;
    cause->ns += event->duration_ns;
    if (event->duration_ns < cause->slowest_ns)
        return;
    free(cause->slowest);
    cause->slowest = format_text("'%s' (%s)", frl_layer_origin_name(event->layer, 0),
                                 frl_op_name(frl_layer_op(event->layer)));
    cause->slowest_ns = event->duration_ns;
}

frl_error *fallbacks_run(session *opened, double *milliseconds)
{
    /* Timing steps costs `cpu` next to nothing, but makes a device wait after each. A later stage
     * has no plan yet, so on `cpu` every run is timed. */
    if (has_fallbacks(opened) || !strcmp(frl_network_backend_name(opened->network, 0), "cpu"))
        frl_runner_observe(opened->runner, add_event, &opened->on_ref);
    frl_error *error = session_run(opened, milliseconds);
    frl_runner_observe(opened->runner, NULL, NULL);
    return error;
}

static int slowest_first(const void *left, const void *right)
{
    const uint64_t a = ((const fallback *)left)->ns;
    const uint64_t b = ((const fallback *)right)->ns;
    return (a < b) - (a > b);
}

void fallbacks_tell(fallbacks *tally)
{
    if (tally->ref_ns > tally->total_ns / 10) {
        const double percent = 100 / (double)tally->total_ns;
        qsort(tally->causes, tally->count, sizeof *tally->causes, slowest_first);
        note("%.0f%% of the time went to ref, the slow reference backend; `ferrule explain` lists "
             "every layer on it",
             percent * (double)tally->ref_ns);
        for (size_t i = 0; i < tally->count && i < MOST_CAUSES_SHOWN; i++) {
            const fallback *cause = &tally->causes[i];
            note("%3.0f%% in %s%s, %s", percent * (double)cause->ns, cause->slowest,
                 cause->ns > cause->slowest_ns ? " and its like" : "", cause->reason);
        }
    }
    for (size_t i = 0; i < tally->count; i++) {
        free(tally->causes[i].reason);
        free(tally->causes[i].slowest);
    }
    free(tally->causes);
}
