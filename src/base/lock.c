/* The word is 0, or the holder's process id, with AWAITED if a thread may be asleep on it. */
#include "base/lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    AWAITED = 1 << 30, /* process ids have at most 22 bits */
    CANCELLATION_POLL_NS = 2000 * 1000,
};

static void sleep_on(frl_lock *lock, unsigned word, bool wakes_to_poll)
{
    /* The system call's own timespec, which is not libc's where time_t has been widened. */
    const long timeout[] = {0, CANCELLATION_POLL_NS};
    syscall(SYS_futex, &lock->word, FUTEX_WAIT_PRIVATE, word, wakes_to_poll ? timeout : NULL, NULL,
            0);
}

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
            sleep_on(lock, process | AWAITED, cancellation != NULL);
        }
    }
}

/* It wakes every sleeper, since one that is woken may give up in place of taking its turn. */
void frl_lock_release(frl_lock *lock)
{
    if (atomic_exchange(&lock->word, 0) & AWAITED)
        syscall(SYS_futex, &lock->word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}
