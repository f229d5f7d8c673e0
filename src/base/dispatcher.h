/* A few threads that take turns at any number of jobs. A job that has to wait for a descriptor or
 * for a time is parked, and holds no thread meanwhile. Long work needs a turn. There is one thread
 * more than there are turns, so a job that is woken only to end need not wait for the others. */
#ifndef FRL_BASE_DISPATCHER_H
#define FRL_BASE_DISPATCHER_H

#include "base/thread.h"

typedef struct frl_dispatcher frl_dispatcher;

typedef struct frl_job {
    void (*resume)(struct frl_job *job);
    frl_dispatcher *dispatcher;
    int events; /* an epoll set of the next two, so that the job is woken once for both */
    int timer;
    int awaited; /* or -1 */
    /* The dispatcher's lock guards the rest. */
    bool has_turn;
    bool is_queued;
    struct frl_job *next_queued;
} frl_job;

/* Gives the job a dispatcher: `*shared`, which it makes if that is NULL or a parent process's. The
 * caller guards that with a lock. Each open job adds a thread, up to about one for each core. */
frl_error *frl_job_open(frl_job *job, frl_dispatcher **shared, const frl_allocator *allocator,
                        frl_priority priority);
/* It must be neither parked nor running. */
void frl_job_close(frl_job *job);

/* Sets when a parked job is resumed at the latest, by frl_now_ns; 0 for never. */
void frl_job_set_alarm(frl_job *job, uint64_t time_ns);
/* Sets that to now. Safe from any thread, and in a signal handler. */
void frl_job_wake(frl_job *job);
/* Has `resume` called once, when the alarm is due or `descriptor`, unless it is -1, is readable.
 * The caller may then touch the job no more. False if the kernel refuses. */
bool frl_job_park(frl_job *job, int descriptor);

/* For `resume`. False if all turns are taken: the job is then queued, and woken when it has one.
 * Set the alarm first, or that may be lost. */
bool frl_job_take_turn(frl_job *job);
/* Hands the job's turn to the one that has been queued longest, or takes it out of the queue. */
void frl_job_end_turn(frl_job *job);

/* Its jobs must have been closed. */
void frl_dispatcher_free(frl_dispatcher *dispatcher);

#endif
