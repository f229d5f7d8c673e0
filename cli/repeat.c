#include "repeat.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_WARM_UP_RUNS = 10,
    WARM_UP_MS = 100,
    LEAST_DEFAULT_RUNS = 5,
    MS_BETWEEN_UPDATES = 200,
};

frl_error *warm_up(session *opened, double *first_ms)
{
    TRY(session_run(opened, first_ms));
    TRY(frl_runner_check_backends(opened->runner));
    double spent = *first_ms;
    for (int i = 0; i < MOST_WARM_UP_RUNS && spent < WARM_UP_MS; i++) {
        double run_ms = 0;
        TRY(session_run_again(opened, &run_ms));
        spent += run_ms;
    }
    return NULL;
}

/* 1 or more when it is time to stop. */
static double share_done(const arguments *given, size_t runs, double elapsed_ms)
{
    if (!given->runs && given->seconds == 0)
        return fmin((double)runs / LEAST_DEFAULT_RUNS, elapsed_ms / 1000);
    return fmax(given->runs ? (double)runs / (double)given->runs : 0,
                given->seconds > 0 ? elapsed_ms / 1000 / given->seconds : 0);
}

frl_error *repeat(const arguments *given, frl_error *(*run)(void *user), void *user)
{
    bool is_watched = isatty(STDERR_FILENO);
    double start = now_ms();
    double shown_ms = 0;
    frl_error *error = NULL;
    for (size_t runs = 1; !(error = run(user)); runs++) {
        double elapsed_ms = now_ms() - start;
        double share = share_done(given, runs, elapsed_ms);
        if (share >= 1)
            break;
        if (!is_watched || elapsed_ms < shown_ms + MS_BETWEEN_UPDATES)
            continue;
        shown_ms = elapsed_ms;
        fprintf(stderr, "\r%3d%%, %zu runs of %s\033[K", (int)(100 * share), runs,
                time_phrase(elapsed_ms / (double)runs).text);
    }
    if (shown_ms > 0)
        fputs("\r\033[K", stderr);
    return error;
}

typedef struct profiling {
    const session *opened;
    frl_profile *profile;
} profiling;

static frl_error *run_profiled(void *user)
{
    const profiling *self = user;
    session_start_over(self->opened);
    return frl_profile_run(self->profile);
}

frl_error *take_profile(session *opened, frl_profile **profile)
{
    double first_ms = 0;
    TRY(frl_profile_create(opened->runner, profile));
    TRY(warm_up(opened, &first_ms));
    TRY(repeat(opened->given, run_profiled, &(profiling){opened, *profile}));
    return frl_profile_measure_ceilings(*profile);
}

static int shortest_first(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

void sort_times(double *times, size_t count)
{
    qsort(times, count, sizeof *times, shortest_first);
}

double percentile(const double *sorted, size_t count, double fraction)
{
    double place = fraction * (double)(count - 1);
    double below = sorted[(size_t)place];
    return below + (sorted[(size_t)ceil(place)] - below) * (place - floor(place));
}
