/* Dynamic quantisation: floats by 8-bit weights, on the integer microkernels. The input is rounded
 * to uint8 at run time, as ONNX's DynamicQuantizeLinear does it, and the sums become floats. */
#ifndef FRL_CPU_PRODUCT_DYNAMIC_H
#define FRL_CPU_PRODUCT_DYNAMIC_H

#include "weights.h"

/* Which inputs share a scale and a zero point. */
typedef enum frl_cpu_scope {
    FRL_CPU_UNQUANTISED,
    FRL_CPU_EACH_ROW,
    FRL_CPU_EACH_IMAGE,
    FRL_CPU_WHOLE_TENSOR, /* as FRL_ATTR_DYNAMIC_INPUT demands */
} frl_cpu_scope;

/* The bytes behind float weights, if integer sums can be made of them; or else NULL. `axis` is that
 * of the output channels. */
const frl_tensor *frl_cpu_byte_weights(const frl_tensor *weights, int axis);
/* Whether the model allows a product with those to quantise its input, and it gains by that. */
bool frl_cpu_gains_by_int8_input(const frl_tensor *weights, int axis);
/* For any layer. */
frl_cpu_scope frl_cpu_scope_of(const frl_cpu *cpu, const frl_layer *layer);

/* Fills in the scales and zero points of the first `count` columns. */
void frl_cpu_columns_take_encoding(frl_cpu_columns columns, const frl_tensor *bytes, size_t count);
/* The columns as packing takes them, so that it adds no bias and records the weights' totals. */
frl_cpu_columns frl_cpu_columns_for_sums(frl_cpu_columns columns);
/* All of the job but its rows and their encodings. `x` is dense. */
frl_cpu_real_sums frl_cpu_real_sums_of(frl_cpu_columns columns, frl_cpu_span span,
                                       const int32_t *x);

/* The scale is NaN if the limits are not finite. */
frl_cpu_encoding frl_cpu_encoding_for(frl_cpu_limits limits);
/* As the kernel `quantise_input`, with an encoding of its own for each row. */
void frl_cpu_quantise_each_row(const frl_cpu_kernels *kernels, const frl_cpu_rows *rows,
                               frl_cpu_encoding *encodings);

#endif
