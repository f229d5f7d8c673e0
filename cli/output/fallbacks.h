/* Tells the user when much of a run's time goes to layers that fell back to `ref`. */
#ifndef CLI_FALLBACKS_H
#define CLI_FALLBACKS_H

#include "common.h"

struct session;

typedef struct fallbacks {
    uint64_t total_ns, ref_ns;
    struct fallback *causes;
    size_t count;
} fallbacks;

/* Whether any step of the plans last run or prepared fell to `ref` from an earlier backend. */
bool has_fallbacks(const struct session *opened);
/* As session_run, and adds the times of the steps to the session's tally. */
frl_error *fallbacks_run(struct session *opened, double *milliseconds);
/* If `ref` took over a tenth of the time, says on stderr which layers and why. Frees the tally. */
void fallbacks_tell(fallbacks *tally);

#endif
