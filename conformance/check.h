/* The conformance kit: `ferrule backends --check NAME`. */
#ifndef CONFORMANCE_CHECK_H
#define CONFORMANCE_CHECK_H

#include "trial.h"

enum {
    MOST_FINDINGS = 4,
};

/* One layer in one type. Its cases stop at the first that fails. */
typedef struct cell {
    const generator *generator;
    frl_type type;
    size_t counts[VERDICT_UNCHECKED + 1];
} cell;

typedef struct finding {
    outcome result;
    const char *buffer_kind; /* or NULL */
    recipe steps;            /* without a generator if no case is to blame */
} finding;

typedef struct report {
    subject tested;
    outcome opening;
    cell *cells;
    size_t cell_count;
    size_t buffer_kinds;
    finding findings[MOST_FINDINGS];
    size_t finding_count;
} report;

exit_status check_backend(const arguments *given, const frl_backend *backend);

/* Prints the report as text or JSON, and returns whether the backend passed. */
bool report_show(const report *found);

#endif
