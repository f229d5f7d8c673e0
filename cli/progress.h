/* Telling of long work on stderr: a line for each phase, and on a terminal a count beside it. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stddef.h>

/* Call it before each item, and once more with `done` equal to `all`. */
void show_progress(const char *phase, size_t done, size_t all);

#endif
