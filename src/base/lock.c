/* The word is 0, or the holder's process id, with AWAITED if a thread may be asleep on it. */
#include "base/lock.h"

#include <unistd.h>

#include "base/futex.h"

enum {
    AWAITED = 1 << 30, /* process ids have at most 22 bits */
    CANCELLATION_POLL_NS = 2000 * 1000,
};

frl_lock_outcome frl_lock_take(frl_lock *lock, frl_cancellation *cancellation)
{
    const unsigned process = (unsigned)getpid();
    for (;;) {
        unsigned word = atomic_load(&lock->word);
        if ((word & ~(unsigned)AWAITED) != process) {
            if (atomic_compare_exchange_strong(&lock->word, &word, process))
                return word ? FRL_LOCK_TAKEN_OVER : FRL_LOCK_TAKEN;
        } else if (frl_is_cancelled(cancellation)) {
            return FRL_LOCK_CANCELLED;
        } else if (atomic_compare_exchange_strong(&lock->word, &word, process | AWAITED)) {
            frl_futex_wait(&lock->word, process | AWAITED, cancellation ? CANCELLATION_POLL_NS : 0);
        }
    }
}

/* It wakes every sleeper, since one that is woken may give up in place of taking its turn. */
void frl_lock_release(frl_lock *lock)
{
    if (atomic_exchange(&lock->word, 0) & AWAITED)
        frl_futex_wake_all(&lock->word);
}
