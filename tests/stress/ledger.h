/* An allocator that counts, fills what it gives with a pattern, and fails on request. */
#ifndef FRL_TESTS_LEDGER_H
#define FRL_TESTS_LEDGER_H

#include <stdatomic.h>

#include "ferrule/ferrule.h"

typedef struct ledger {
    atomic_size_t allocations; /* that were asked for */
    atomic_size_t live;
    atomic_size_t taken_bytes; /* in all, whether given back or not */
    size_t failing;            /* the allocation that fails, counting from 1; or 0 */
    bool (*refuses)(const struct ledger *self, size_t bytes); /* any others; or NULL */
} ledger;

void count_allocations(frl_options *options, ledger *counts);

#endif
