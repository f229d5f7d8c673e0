/* "Did you mean...?" for a name that matched nothing. */
#ifndef FRL_SUPPORT_SUGGEST_H
#define FRL_SUPPORT_SUGGEST_H

#include "ferrule/ferrule.h"

/* Start one as `{.wanted = name}`, and offer it each valid name. */
typedef struct frl_suggestion {
    const char *wanted;
    char nearest[128];
    size_t distance;
} frl_suggestion;

void frl_suggestion_offer(frl_suggestion *suggestion, const char *name);
/* The nearest name if about half of its letters match, and otherwise NULL. */
const char *frl_suggestion_if_near(const frl_suggestion *suggestion);
/* Adds the nearest name to the error, if any was offered. */
frl_error *frl_suggestion_append(const frl_suggestion *suggestion, frl_error *error);

#endif
