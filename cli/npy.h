/* NumPy's .npy files. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "array.h"
#include "file.h"
#include "support/write_file.h"

#define NPY_MAGIC "\x93NUMPY"

/* Takes any version, order and byte order, and gives row-major values in this machine's. */
frl_error *npy_read(const contents *file, array *values);
/* NumPy has no bfloat16, so that is written as float32. */
frl_error *npy_write(frl_draft *file, const char *path, const frl_tensor *tensor);

#endif
