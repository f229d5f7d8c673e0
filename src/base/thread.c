#include "base/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum {
    /* A started run may plan, for which musl's default of 128 KiB is too little. */
    LEAST_STACK_BYTES = 2 << 20
};

/* How a new thread tells its creator whether it got its priority. */
typedef struct frl_thread_report {
    sem_t is_made;
    int status;
} frl_thread_report;

static void *enter(void *argument)
{
    const frl_thread *thread = argument;
    prctl(PR_SET_NAME, thread->name);
    if (thread->report) {
        /* On Linux this is the calling thread's alone. */
        const int status = setpriority(PRIO_PROCESS, 0, thread->priority.nice) ? errno : 0;
        thread->report->status = status;
        sem_post(&thread->report->is_made);
        if (status)
            return NULL;
    }
    thread->main(thread->argument);
    return NULL;
}

static frl_error *create(frl_thread *thread)
{
    pthread_attr_t attributes;
    size_t stack_bytes = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    if (stack_bytes < LEAST_STACK_BYTES)
        pthread_attr_setstacksize(&attributes, LEAST_STACK_BYTES);
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int status = pthread_create(&thread->id, &attributes, enter, thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return status ? frl_error_create(FRL_ERROR_MEMORY, "%s", strerror(status)) : NULL;
}

static frl_error *create_with_priority(frl_thread *thread)
{
    frl_thread_report report = {0};
    sem_init(&report.is_made, 0, 0);
    thread->report = &report;
    frl_error *error = create(thread);
    while (!error && sem_wait(&report.is_made))
        continue;
    thread->report = NULL;
    sem_destroy(&report.is_made);
    if (!report.status)
        return error;
    frl_thread_join(thread);
    return frl_error_create(FRL_ERROR_OPTION,
                            "priority=%d: %s; a lower nice value needs CAP_SYS_NICE or RLIMIT_NICE",
                            thread->priority.nice, strerror(report.status));
}

frl_error *frl_thread_start(frl_thread *thread, const char *role, size_t number)
{
    snprintf(thread->name, sizeof thread->name, "frl-%s-%zu", role, number);
    return thread->priority.is_set ? create_with_priority(thread) : create(thread);
}

void frl_thread_join(frl_thread *thread)
{
    pthread_join(thread->id, NULL);
}
