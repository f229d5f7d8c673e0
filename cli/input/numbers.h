/* Tensors written as text. */
#ifndef CLI_NUMBERS_H
#define CLI_NUMBERS_H

#include "array.h"
#include "file.h"

/* Reads numbers of `type` between spaces, commas, semicolons, tabs or brackets, after any header.
 * Gives a matrix if there are several lines of the same length above 1, and otherwise a list.
 *
 * `expected` is how many there should be, or 0. It settles whether "1,5" is one number or two, and
 * whether lines of unequal length are a fault; otherwise the caller checks the count. What was
 * assumed is added to `story`. The caller frees the values, also after an error, which
 * leaves some only if a number did not suit the type. */
frl_error *numbers_read(const contents *file, frl_type type, size_t expected, array *values,
                        char **story);

#endif
