/* Sleeping on a word of memory. The kernel's own header does not come with every C library. */
#ifndef FRL_BASE_FUTEX_H
#define FRL_BASE_FUTEX_H

#include <limits.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FRL_FUTEX_WAIT_PRIVATE = 128,
    FRL_FUTEX_WAKE_PRIVATE = 129,
};

/* Sleeps if the word is `expected`, and may wake for no reason. The limit is under a second, and
 * 0 is none. */
static inline void frl_futex_wait(atomic_uint *word, unsigned expected, long limit_ns)
{
    /* The system call's own timespec, which is not libc's where time_t has been widened. */
    const long timeout[] = {0, limit_ns};
    syscall(SYS_futex, word, FRL_FUTEX_WAIT_PRIVATE, expected, limit_ns ? timeout : NULL, NULL, 0);
}

static inline void frl_futex_wake_all(atomic_uint *word)
{
    syscall(SYS_futex, word, FRL_FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

#endif
