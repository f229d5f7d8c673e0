/* The .npy files of a run. */
#ifndef CLI_OUTPUTS_H
#define CLI_OUTPUTS_H

#include "session.h"

/* The caller frees these paths. */
char *output_path(const char *folder, size_t index);
/* The name, with any byte but a letter, a digit, '.', '_' or '-' spelt as "%2F". It never starts as
 * a hidden file or an output does, and a long one ends in a hash. */
char *tensor_path(const char *folder, const char *name);
/* Where -o or --dump has this output of the network written, or NULL. */
char *result_path(const session *opened, size_t index);

/* No file is replaced until all are on the disk. What an earlier run left is then removed. */
frl_error *write_results(const session *opened);

/* Removes what an earlier run wrote where this one, which has failed, would have written. */
frl_error *withdraw_results(const arguments *given);

#endif
