/* How a run, or a load, learns that it is to stop. */
#ifndef FRL_BASE_CANCELLATION_H
#define FRL_BASE_CANCELLATION_H

#include <stdatomic.h>

#include "base/error.h"
#include "support/clock.h"

struct frl_cancellation {
    atomic_bool is_requested;
    frl_cancel_fn *callback; /* optional */
    void *user;
    /* By frl_now_ns, or 0. Passing it sets no flag, so nothing is left over for later work. */
    uint64_t deadline_ns;
};

static inline bool frl_is_overdue(const frl_cancellation *cancellation)
{
    return cancellation->deadline_ns && frl_now_ns() >= cancellation->deadline_ns;
}

/* From any thread; NULL is never cancelled. Once true it stays true, whatever the callback says
 * later, so work may stop half done and count on its caller to ask again. */
static inline bool frl_is_cancelled(frl_cancellation *cancellation)
{
    if (!cancellation)
        return false;
    if (atomic_load_explicit(&cancellation->is_requested, memory_order_relaxed) ||
        frl_is_overdue(cancellation))
        return true;
    if (!cancellation->callback || !cancellation->callback(cancellation->user))
        return false;
    atomic_store(&cancellation->is_requested, true);
    return true;
}

static inline frl_error *frl_check_cancelled(frl_cancellation *cancellation)
{
    return frl_is_cancelled(cancellation) ? frl_error_create(FRL_ERROR_CANCELLED, "cancelled")
                                          : NULL;
}

/* Ends a piece of work, such as "the run". If it failed after a request to stop, its error may
 * only be the result of something left half done, so the cancellation takes that error's place and
 * is used up. */
frl_error *frl_cancellation_conclude(frl_cancellation *cancellation, const char *work,
                                     frl_error *error);

/* As memcpy, or for a NULL `from` as memset with zeros, but in pieces between which it may stop. */
frl_error *frl_copy_cancellably(void *to, const void *from, size_t bytes,
                                frl_cancellation *cancellation);

#endif
