/* What every C test includes. */
#ifndef FRL_TESTS_SUPPORT_H
#define FRL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ferrule/backend.h"

#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
/* The call fails with that code, and its message contains `words`. */
#define assert_error(call, code, words) check_error(call, code, words, __FILE__, __LINE__)

void check_ok(frl_error *error, const char *file, int line);
void check_error(frl_error *error, frl_code code, const char *words, const char *file, int line);

/* Options from "key=value key=value". */
frl_options *options_from(const char *settings);

#endif
