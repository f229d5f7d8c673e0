/* Errors that gather context on their way up. backend.h declares how to make and wrap one. */
#ifndef FRL_BASE_ERROR_H
#define FRL_BASE_ERROR_H

#include <stdarg.h>

#include "ferrule/backend.h"

__attribute__((returns_nonnull)) frl_error *frl_error_create_v(frl_code code, const char *format,
                                                               va_list arguments) FRL_PRINTF(2, 0);
/* Changes the code of an error that has the code `from`. */
frl_error *frl_error_recode(frl_error *error, frl_code from, frl_code to);

#endif
