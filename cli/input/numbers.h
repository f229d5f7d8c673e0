/* Tensors written as text. */
#ifndef CLI_NUMBERS_H
#define CLI_NUMBERS_H

#include "array.h"
#include "input/text.h"

/* Reads numbers as C, NumPy and CSV write them, from decoded text, after any header. `values` comes
 * with only its type. It becomes a matrix if there are several lines of the same length above 1,
 * and otherwise a list.
 *
 * `expected` is how many there should be, or 0; the caller checks the count. What was skipped is
 * added to `description`. The caller frees the values, also after an error, which leaves some only
 * if a number did not suit the type. */
frl_error *numbers_read(text_lines *file, size_t expected, array *values, char **description);

#endif
