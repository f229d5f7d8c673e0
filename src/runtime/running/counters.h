/* The library's own counters. */
#ifndef FRL_RUNTIME_RUNNING_COUNTERS_H
#define FRL_RUNTIME_RUNNING_COUNTERS_H

#include "runtime/running/runner.h"

typedef enum frl_counter {
    FRL_COUNTER_ARENA,
    FRL_COUNTER_LOWER_BOUND,
    FRL_COUNTER_BOUNDARY,
    FRL_COUNTER_HELD,
    FRL_COUNTER_WEIGHTS,
    FRL_COUNTER_COPIED,
    FRL_COUNTER_IO_COPIED,
    FRL_COUNTER_STAGES,
    FRL_COUNTER_PLANS_BUILT,
    FRL_COUNTER_WEIGHTS_PACKED,
    FRL_COUNTER_CACHE_LENGTH,
    FRL_COUNTER_CACHE_CAPACITY,
    FRL_COUNTER_CACHE_BYTES,
    FRL_COUNTER_COUNT,
} frl_counter;

void frl_read_counters(const frl_runner *runner, uint64_t values[FRL_COUNTER_COUNT]);
/* The plan of that stage of the network, if the last run or preparation reached it. */
const frl_plan *frl_runner_last_plan(const frl_runner *runner, size_t stage);

#endif
