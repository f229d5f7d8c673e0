#include "base/cancellation.h"

#include <string.h>

#include "numerics/checked.h"

enum {
    PIECE_BYTES = 4 << 20
};

frl_error *frl_cancellation_conclude(frl_cancellation *cancellation, const char *work,
                                     frl_error *error)
{
    if (!error || !atomic_exchange(&cancellation->is_requested, false))
        return error;
    frl_error_free(error);
    return frl_error_create(FRL_ERROR_CANCELLED, "%s was cancelled", work);
}

frl_error *frl_copy_cancellably(void *to, const void *from, size_t bytes,
                                frl_cancellation *cancellation)
{
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        const size_t piece = FRL_MIN(bytes - done, (size_t)PIECE_BYTES);
        FRL_TRY(done ? frl_check_cancelled(cancellation) : NULL);
        if (from)
            memcpy((char *)to + done, (const char *)from + done, piece);
        else
            memset((char *)to + done, 0, piece);
    }
    return NULL;
}
