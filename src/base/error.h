/* Errors that gather context on their way up. backend.h declares how to make and wrap one. */
#ifndef FRL_BASE_ERROR_H
#define FRL_BASE_ERROR_H

#include <stdarg.h>

#include "ferrule/backend.h"

/* Returns from the calling function if `call` gives an error. */
#define FRL_TRY(call)                   \
    do {                                \
        frl_error *try_error_ = (call); \
        if (try_error_)                 \
            return try_error_;          \
    } while (0)

/* Needs no memory itself, and may be wrapped and freed like any other. */
__attribute__((returns_nonnull)) frl_error *frl_out_of_memory(void);

__attribute__((returns_nonnull)) frl_error *frl_error_create_v(frl_code code, const char *format,
                                                               va_list arguments) FRL_PRINTF(2, 0);
/* Adds text after the message. Takes `error` and returns its successor. */
frl_error *frl_error_append(frl_error *error, const char *format, ...) FRL_PRINTF(2, 3);
/* Changes the code of an error that has the code `from`. */
frl_error *frl_error_recode(frl_error *error, frl_code from, frl_code to);

#endif
