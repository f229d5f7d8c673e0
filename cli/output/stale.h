/* Results that an earlier run left in a folder. */
#ifndef CLI_STALE_H
#define CLI_STALE_H

#include "arguments.h"

/* Records, in an extended attribute, that the command wrote this file under the name of `path`. */
void mark_result(const char *file, const char *path);
/* Whether it has that mark, has not been renamed or changed since, and is no input. */
bool is_our_result(const char *path);

/* Lists the results in the folder that are not among `fresh`, and that nobody has renamed or
 * changed since they were marked. Any other file that is named as an output is an error, since it
 * would pass for one of this run's. The caller frees the paths, also after an error. */
frl_error *find_stale_results(const char *folder, text_list fresh, text_list *stale);

#endif
