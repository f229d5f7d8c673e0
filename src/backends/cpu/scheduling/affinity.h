/* The cores that `cpu.affinity` keeps a run on. */
#ifndef FRL_CPU_SCHEDULING_AFFINITY_H
#define FRL_CPU_SCHEDULING_AFFINITY_H

#include <sched.h>

#include "ferrule/backend.h"

typedef struct frl_cpu_affinity {
    size_t count; /* 0 leaves every thread where it is */
    cpu_set_t cores;
} frl_cpu_affinity;

/* From a list such as "0,4-7", which may be NULL or empty. */
frl_error *frl_cpu_read_affinity(const char *list, frl_cpu_affinity *affinity);

/* Moves the calling thread to these cores. Given what it leaves in `before`, it moves it back. */
void frl_cpu_move_thread(const frl_cpu_affinity *affinity, frl_cpu_affinity *before);

#endif
