/* Runs a backend's code in a child process, where it may crash or hang. */
#ifndef CONFORMANCE_ISOLATE_H
#define CONFORMANCE_ISOLATE_H

#include "common.h"

typedef enum verdict {
    VERDICT_PASSED,
    VERDICT_REFUSED,
    VERDICT_NOT_OFFERED, /* the case came to nothing before the backend was asked */
    /* The failures. */
    VERDICT_WRONG,
    VERDICT_CRASHED,
    VERDICT_HUNG,
    VERDICT_UNCHECKED, /* the fault is not the backend's */
} verdict;

typedef struct outcome {
    verdict verdict;
    char message[1020];
} outcome;

bool is_failure(verdict result);
/* Frees the error. Without one, the outcome is a pass. */
outcome outcome_of(frl_error *error, verdict result);

typedef outcome job_fn(const void *argument, size_t index);

/* Does the jobs in order until one fails, giving each `seconds`. Adds each verdict to `counts`, if
 * given, and returns the last outcome. */
outcome isolate(job_fn *job, const void *argument, size_t count, double seconds, size_t *counts);

#endif
