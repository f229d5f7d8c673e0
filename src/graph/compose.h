/* One call for each common layer, for readers, expansions and passes. All take and pass on NULL. */
#ifndef FRL_GRAPH_COMPOSE_H
#define FRL_GRAPH_COMPOSE_H

#include "graph/graph.h"

/* A count and an array, as two arguments. */
#define FRL_TENSORS(...) \
    FRL_COUNT_OF(((frl_tensor *[]){__VA_ARGS__})), ((frl_tensor *[]){__VA_ARGS__})
#define FRL_INTS(...) FRL_COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})

static inline bool frl_type_is_short_float(frl_type type)
{
    return type == FRL_FLOAT16 || type == FRL_BFLOAT16;
}

frl_tensor *frl_make_scalar(frl_graph *graph, frl_type type, double value);
/* An int64 constant of rank 1. */
frl_tensor *frl_make_ints(frl_graph *graph, size_t count, const int64_t *values);
/* For a TABLE layer: an integer LSTM's SIGMOID or TANH, of an int16 with `bits` of fraction. */
frl_tensor *frl_make_fixed_curve(frl_graph *graph, frl_function function, int bits);

/* Begins a layer with one input, in that input's graph. */
frl_layer *frl_begin_on(frl_op op, frl_tensor *x);
/* Ends a layer whose first output has the type and scales of `like`. */
frl_tensor *frl_end_like(frl_layer *layer, const frl_tensor *like);
/* A layer with one input and one attribute: a list, or a tensor's values. */
frl_tensor *frl_make_with(frl_op op, frl_tensor *x, frl_attr attr, size_t count,
                          const int64_t *values);
frl_tensor *frl_make_bound(frl_op op, frl_tensor *x, frl_attr attr, frl_tensor *values);

frl_tensor *frl_make_unary(frl_function function, frl_tensor *x);
frl_tensor *frl_make_binary(frl_function function, frl_tensor *a, frl_tensor *b);
/* With a scalar as the second operand. If `a` is a 16-bit float, the scalar keeps its digits. */
frl_tensor *frl_make_binary_by(frl_function function, frl_tensor *a, double b);
/* exp(x) - 1, with all its digits near 0. */
frl_tensor *frl_make_expm1(frl_tensor *x);
frl_tensor *frl_make_clamp(frl_tensor *x, double min, double max);
frl_tensor *frl_make_select(frl_tensor *condition, frl_tensor *a, frl_tensor *b);
/* These three return `x` itself if there is nothing to convert. */
frl_tensor *frl_make_cast(frl_tensor *x, frl_type type);
frl_tensor *frl_make_dequantise(frl_tensor *x);
frl_tensor *frl_make_bitcast(frl_tensor *x, const frl_tensor *like);
frl_tensor *frl_make_quantise(frl_tensor *x, const frl_tensor *like, bool ties_away);
/* As frl_make_dequantise, with that value of INT8_INPUT. */
frl_tensor *frl_make_weights(frl_tensor *stored, bool allows_int8_input);

/* Floats as uint8, with the scale and zero point that just cover them and 0. */
typedef struct frl_dynamic_bytes {
    frl_tensor *values, *scale, *zero;
} frl_dynamic_bytes;
frl_dynamic_bytes frl_make_dynamic_bytes(frl_tensor *x);

frl_tensor *frl_make_reduce(frl_function function, frl_tensor *x, size_t count, const int64_t *axes,
                            bool keep_dims);
/* `weights`, but zeros in the rows where all the `scores` are -infinity. */
frl_tensor *frl_make_safe_softmax(frl_tensor *weights, frl_tensor *scores);
frl_tensor *frl_make_matmul(frl_tensor *a, frl_tensor *b, bool transpose_b);

frl_tensor *frl_make_shape(frl_tensor *x);
frl_tensor *frl_make_reshape(frl_tensor *x, size_t rank, const int64_t *dims);
frl_tensor *frl_make_transpose(frl_tensor *x, size_t rank, const int64_t *permutation);
/* x[start:end] along one axis. */
frl_tensor *frl_make_slice(frl_tensor *x, int64_t axis, int64_t start, int64_t end);
frl_tensor *frl_make_concat(int64_t axis, size_t count, frl_tensor *const *inputs);
frl_tensor *frl_make_gather(frl_tensor *x, frl_tensor *indices, int64_t axis);
/* From [B, samples, C] to [B, frames, window, C], with as many frames as fit. The window and the
 * stride are int64 lists of one. */
frl_tensor *frl_make_frames(frl_tensor *x, frl_tensor *window, frl_tensor *stride);

#endif
