/* Describing the library's tensors, and reading their values. */
#ifndef CLI_TENSORS_H
#define CLI_TENSORS_H

#include "array.h"

/* ", scale 0.5, zero point 3", or nothing if the tensor is not quantised. */
phrase scale_phrase(const frl_tensor *tensor);
/* "output     'name' float32 [1, 10]" */
void tensor_print(const char *heading, const frl_tensor *tensor);
/* Opens an object with the tensor's name, type and quantisation, and this shape. */
void tensor_begin_json(frl_json *out, const frl_tensor *tensor, int rank, const int64_t *dims);
/* An element, dequantised. */
double tensor_value(const frl_tensor *tensor, size_t index);

#endif
