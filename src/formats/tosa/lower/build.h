/* What the lowerings are written in. After a failure, all of it takes and gives `nothing`.
 *
 * TOSA has no unsigned types, so a uint8 or uint16 tensor is held less half its range. */
#ifndef FRL_FORMATS_TOSA_LOWER_BUILD_H
#define FRL_FORMATS_TOSA_LOWER_BUILD_H

#include "formats/tosa/lower/lower.h"
#include "formats/tosa/operators.h"
#include "graph/compose.h"
#include "numerics/fixed_point.h"

#define TOSA_VALUES(...) \
    ((tosa_values){FRL_COUNT_OF(((tosa_value *[]){__VA_ARGS__})), (tosa_value *[]){__VA_ARGS__}})

/* ---- Operators and constants (build.c) ---- */

/* Adds an operator with an output of that type. `attributes` may be NULL, and its lists are copied.
 */
tosa_value *frl_tosa_emit(tosa_opcode code, tosa_type type, const tosa_attributes *attributes,
                          tosa_values inputs);
/* Zeros, and with `data` the memory in which to put others: NULL if the program has failed. */
tosa_value *frl_tosa_new_constant(tosa_program *program, tosa_type type, tosa_shape shape,
                                  void **data);
/* Constants of rank 1. */
tosa_value *frl_tosa_ints(tosa_program *program, tosa_type type, size_t count,
                          const int64_t *values);
tosa_value *frl_tosa_reals(tosa_program *program, tosa_type type, size_t count,
                           const double *values);
/* One value, of the type of `like`. */
tosa_value *frl_tosa_number(const tosa_value *like, double value);

tosa_value *frl_tosa_unary(tosa_opcode code, tosa_value *x);
/* These give their operands one rank. */
tosa_value *frl_tosa_binary(tosa_opcode code, tosa_value *a, tosa_value *b);
tosa_value *frl_tosa_binary_by(tosa_opcode code, tosa_value *a, double b);
tosa_value *frl_tosa_select(tosa_value *condition, tosa_value *a, tosa_value *b);
tosa_value *frl_tosa_multiply(tosa_value *a, tosa_value *b, int shift);
tosa_value *frl_tosa_shift_rounding(tosa_value *a, tosa_value *bits);
/* An operator with an axis, whose output has its input's type. */
tosa_value *frl_tosa_along(tosa_opcode code, tosa_value *x, int64_t axis);
/* Floats become integers by rounding to even. */
tosa_value *frl_tosa_cast(tosa_value *x, tosa_type type);
/* Holds `x` within the bounds that its type does not hold it within anyway. */
tosa_value *frl_tosa_clamp(tosa_value *x, double least, double most);

/* ---- Moving values (movement.c). Reshaped, transposed or sliced, a constant stays one. ---- */

tosa_value *frl_tosa_reshape(tosa_value *x, size_t rank, const int64_t *dims);
tosa_value *frl_tosa_with_rank(tosa_value *x, int rank);
tosa_value *frl_tosa_transpose(tosa_value *x, size_t rank, const int64_t *permutation);
tosa_value *frl_tosa_slice(tosa_value *x, int axis, int64_t start, int64_t size);
tosa_value *frl_tosa_broadcast(tosa_value *x, const tosa_shape *shape);
/* `pairs` has a before and an after for each axis. */
tosa_value *frl_tosa_pad(tosa_value *x, const int64_t *pairs, tosa_value *value);
/* Along one axis, by a list of indices. */
tosa_value *frl_tosa_take(tosa_value *x, int axis, tosa_value *indices);
/* table[indices], in the shape of the indices. */
tosa_value *frl_tosa_look_up(tosa_value *table, tosa_value *indices);
/* A constant list of int32, and the memory in which to put them. */
tosa_value *frl_tosa_new_indices(tosa_program *program, int64_t count, int32_t **indices);

/* ---- The layer at hand (lower.c) ---- */

tosa_value *frl_tosa_operand(tosa_lowering *self, size_t input);
/* A constant of any integer type is converted; anything else must have that type. */
tosa_value *frl_tosa_operand_as(tosa_lowering *self, size_t input, tosa_type type);
/* Refuses a type that TOSA lacks. */
tosa_type frl_tosa_type_of(tosa_lowering *self, const frl_tensor *tensor);
/* What a stored value is more than the one that TOSA holds. */
int64_t frl_tosa_offset_of(const frl_tensor *tensor);
/* As TOSA holds it. Refuses zero points that differ along an axis. */
int64_t frl_tosa_zero_of(tosa_lowering *self, const frl_tensor *tensor);

static inline const frl_tensor *frl_tosa_result(const tosa_lowering *self)
{
    return self->layer->outputs[0];
}

static inline int64_t frl_tosa_attribute(const tosa_lowering *self, frl_attr attr)
{
    return frl_layer_int(self->layer, attr);
}

/* ---- Integer arithmetic (quantised.c) ---- */

/* One RESCALE by one factor, from `zero_point` to 0. */
tosa_value *frl_tosa_rescale(tosa_value *x, int64_t zero_point, frl_multiplier by,
                             frl_rounding rounding, tosa_type type);
/* Between a port's unsigned values and those that TOSA holds. */
tosa_value *frl_tosa_cross_border(tosa_value *x, const frl_tensor *port, bool inward);
/* x - zero_point, as int32. */
tosa_value *frl_tosa_centre(tosa_value *x, int64_t zero_point);
/* The reverse, saturated to int8, for steps below 2^29. */
tosa_value *frl_tosa_uncentre(tosa_value *steps, int64_t zero_point);
/* An operand less its zero point, as int32. */
tosa_value *frl_tosa_centred(tosa_lowering *self, size_t input);
/* These finish the layer's output. From its type: the layer's clamp. */
tosa_value *frl_tosa_clamped(tosa_lowering *self, tosa_value *y);
/* From int32: the zero point, saturation and the clamp. */
tosa_value *frl_tosa_saturated(tosa_lowering *self, tosa_value *steps);
/* From a sum: the layer's rescaling before all that. */
tosa_value *frl_tosa_requantised(tosa_lowering *self, tosa_value *sum, int64_t zero_point);

/* ---- Floats (quotients.c), exact where the layer's result needs to be ---- */

/* In float32. `is_normal` says that no element of `b` is subnormal. */
tosa_value *frl_tosa_quotient(tosa_lowering *self, tosa_value *a, tosa_value *b, bool is_normal);
tosa_value *frl_tosa_root(tosa_lowering *self, tosa_value *x);

/* ---- The lowerings. A result may have any shape with the right number of elements. ---- */

typedef tosa_value *tosa_lower_fn(tosa_lowering *self);

/* quantised.c */
tosa_lower_fn frl_tosa_lower_quantised_binary, frl_tosa_lower_rescale, frl_tosa_lower_quantise,
    frl_tosa_lower_dequantise, frl_tosa_lower_table;
/* softmax.c */
tosa_lower_fn frl_tosa_lower_softmax;
/* elementwise.c */
tosa_lower_fn frl_tosa_lower_unary, frl_tosa_lower_binary, frl_tosa_lower_clamp,
    frl_tosa_lower_select, frl_tosa_lower_cast, frl_tosa_lower_reduce, frl_tosa_lower_arg_reduce;
/* windows.c */
tosa_lower_fn frl_tosa_lower_conv, frl_tosa_lower_matmul, frl_tosa_lower_pool;
/* resize.c */
tosa_lower_fn frl_tosa_lower_resize;
/* movement.c */
tosa_lower_fn frl_tosa_lower_copy, frl_tosa_lower_transpose, frl_tosa_lower_slice,
    frl_tosa_lower_concat, frl_tosa_lower_pad, frl_tosa_lower_broadcast, frl_tosa_lower_gather,
    frl_tosa_lower_gather_nd;

#endif
