/* The library's reports, on stdout or in a file. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include <ferrule/inspect.h>

#include "arguments.h"

/* One of these. */
typedef struct reporter {
    frl_runner *runner;
    frl_profile *profile;
    const frl_comparison *comparison;
} reporter;

/* As JSON if the flags ask for that, and otherwise as text. */
frl_error *report_print(reporter source, const arguments *given);
/* Does nothing if `path` is NULL. */
frl_error *report_save(reporter source, frl_report_format format, const char *path);

#endif
