/* A mutex that survives `fork`. It records the process of the thread that holds it, so a child can
 * tell that the holder is not there to release it, and takes it over. That needs no list of locks
 * and no pthread_atfork. Taking one costs a system call, so a warm run takes none. */
#ifndef FRL_BASE_LOCK_H
#define FRL_BASE_LOCK_H

#include "base/cancellation.h"

/* All zeros is a free lock, and it needs no destroying. */
typedef struct frl_lock {
    atomic_uint word;
} frl_lock;

typedef enum frl_lock_outcome {
    FRL_LOCK_TAKEN,
    /* Taken from a thread of the parent process: what it guards may be half changed. */
    FRL_LOCK_TAKEN_OVER,
    FRL_LOCK_CANCELLED, /* and not taken */
} frl_lock_outcome;

/* `cancellation` may be NULL. */
frl_lock_outcome frl_lock_take(frl_lock *lock, frl_cancellation *cancellation);
void frl_lock_release(frl_lock *lock);

#endif
