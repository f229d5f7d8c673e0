/* The library's own threads. They have names, and block every signal, which leaves those to the
 * application's threads. */
#ifndef FRL_BASE_THREAD_H
#define FRL_BASE_THREAD_H

#include <pthread.h>

#include "ferrule/backend.h"

/* Unless it is set, a thread has the nice value of the one that started it. */
typedef struct frl_priority {
    bool is_set;
    int nice;
} frl_priority;

/* The caller fills in the first three, and keeps it in place until it is joined. */
typedef struct frl_thread {
    void (*main)(void *argument);
    void *argument;
    frl_priority priority;
    char name[16];
    struct frl_thread_report *report;
    pthread_t id;
} frl_thread;

/* It is named as "frl-worker-1" is. After an error it is not running. */
frl_error *frl_thread_start(frl_thread *thread, const char *role, size_t number);
void frl_thread_join(frl_thread *thread);

#endif
