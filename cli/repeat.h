/* Running a model again and again, for as long as --runs and --seconds say. */
#ifndef CLI_REPEAT_H
#define CLI_REPEAT_H

#include <ferrule/inspect.h>

#include "session.h"

/* Runs once, and then up to ten more times. Fails if the chosen backends are not those that run. */
frl_error *warm_up(session *opened, double *first_ms);
/* Calls `run` at least once, and shows progress if stderr is a terminal. */
frl_error *repeat(const arguments *given, frl_error *(*run)(void *user), void *user);
/* Warms up, profiles and measures the ceilings. Free the profile also after an error. */
frl_error *take_profile(session *opened, frl_profile **profile);

void sort_times(double *times, size_t count);
double percentile(const double *sorted, size_t count, double fraction);

#endif
