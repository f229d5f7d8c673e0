/* What every C test includes. */
#ifndef FRL_TESTS_SUPPORT_H
#define FRL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ferrule/backend.h"
#include "ledger.h"

#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
/* The call fails with that code, and its message contains `words`. */
#define assert_error(call, code, words) check_error(call, code, words, __FILE__, __LINE__)

void check_ok(frl_error *error, const char *file, int line);
void check_error(frl_error *error, frl_code code, const char *words, const char *file, int line);

/* Options from "key=value key=value". */
frl_options *options_from(const char *settings);

/* Makes a runner, or only tries to. The runner alone then keeps its network and model alive. */
frl_error *try_runner(frl_graph *graph, const frl_options *options, frl_runner **runner);
frl_runner *runner_for(frl_graph *graph, const char *settings);
/* The report on the last run, in a buffer that the next call reuses. */
const char *explanation(frl_runner *runner, frl_report_format format);
size_t occurrences(const char *text, const char *words);

#endif
