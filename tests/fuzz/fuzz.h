/* What the fuzz targets share. */
#ifndef FRL_TESTS_FUZZ_H
#define FRL_TESTS_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "ferrule/ferrule.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static inline void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "it does not hold that %s\n", what);
    abort();
}

/* Any error is in order, so long as it says something. */
static inline bool succeeds(frl_error *error)
{
    require(!error || frl_error_message(error)[0], "an error has a message");
    frl_error_free(error);
    return !error;
}

#endif
