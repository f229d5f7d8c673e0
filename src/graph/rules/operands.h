/* What the rules share for checking types, attributes and shapes. A function that returns false has
 * failed the layer. */
#ifndef FRL_GRAPH_RULES_OPERANDS_H
#define FRL_GRAPH_RULES_OPERANDS_H

#include <inttypes.h>

#include "graph/compose.h"
#include "graph/rules/rules.h"

/* ---- Types ---- */

#define FRL_FUNCTIONS(...) ((const frl_function[]){__VA_ARGS__, 0})

static inline frl_function frl_function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

/* FUNCTION is in the list, which ends in 0, and is defined on the first input's type. */
bool frl_check_function(const frl_layer *layer, const frl_function *allowed);
/* `role` names the tensor in the error, as in "the grid". */
bool frl_check_domain(const frl_layer *layer, const frl_tensor *tensor, const char *role,
                      frl_domain domain);
bool frl_check_none_omitted(const frl_layer *layer);
/* The inputs from `first` on have one type, or are all quantised or floats with some quantised. */
bool frl_check_alike(const frl_layer *layer, size_t first);
bool frl_check_pair_alike(const frl_layer *layer, size_t first, size_t second);
/* The output is of that type, and is not quantised. */
bool frl_give_type(frl_layer *layer, size_t output, frl_type type);
/* The first output is computed from `x`. It is encoded as `x` is, unless the builder chose another
 * encoding, which it may if anything is quantised. */
bool frl_give_type_of(frl_layer *layer, const frl_tensor *x);
/* The output holds stored values of the first input. */
bool frl_pass_encoding(frl_layer *layer, size_t output);

/* ---- Attributes ---- */

typedef struct frl_list {
    size_t count;
    const int64_t *values;
} frl_list;

typedef struct frl_axes {
    int count;
    int items[FRL_MAX_RANK];
} frl_axes;

frl_list frl_list_of(const frl_layer *layer, frl_attr attr);
/* Every value, if there are any. */
bool frl_check_range(const frl_layer *layer, frl_attr attr, int64_t least, int64_t most);
bool frl_check_clamp(const frl_layer *layer);
/* The attribute has `expected` values, or none. */
bool frl_check_length(const frl_layer *layer, frl_attr attr, size_t expected);
/* Fills `values` from a list of that many, from a single value, or from `fallback`. */
bool frl_read_list(const frl_layer *layer, frl_attr attr, int count, int64_t fallback,
                   int64_t *values);
bool frl_read_axis(const frl_layer *layer, int64_t given, int rank, int *axis);
/* Reads AXIS, and leaves it counting from 0. */
bool frl_resolve_axis(frl_layer *layer, int rank, int *axis);
/* Distinct axes in the order given; the first `fallback` axes if the attribute is unset. */
bool frl_read_axes(const frl_layer *layer, frl_attr attr, int rank, size_t fallback,
                   frl_axes *axes);
/* Reads AXES as a set, of the axes from `first` on if it is unset, and leaves it sorted. */
bool frl_resolve_axis_set(frl_layer *layer, int rank, int first, bool *chosen);

/* ---- Shapes ---- */

/* Has room for two shapes joined, which frl_give_shape then refuses if the rank is too high. */
typedef struct frl_dims {
    int rank;
    int64_t dims[2 * FRL_MAX_RANK];
} frl_dims;

frl_dims frl_dims_of(const frl_tensor *tensor);
/* Adds the tensor's axes from `first` up to `end`. */
void frl_append_dims(frl_dims *shape, const frl_tensor *tensor, int first, int end);
int64_t frl_count_between(const frl_tensor *tensor, int first, int end);
bool frl_check_rank(const frl_layer *layer, const frl_tensor *tensor, const char *role, int least,
                    int most);
/* Makes `shape` what it and `other` broadcast to. */
bool frl_broadcast_dims(const frl_layer *layer, frl_dims *shape, const frl_dims *other);
/* The operand, if it is there, broadcasts to `shape`, which is `whose`, as in "the input's". */
bool frl_check_broadcasts(const frl_layer *layer, const frl_tensor *operand, const char *role,
                          const char *whose, const frl_dims *shape);
/* Per-axis scales are as many as their axis is long. */
bool frl_check_scale_axis(const frl_layer *layer, const frl_tensor *tensor);
bool frl_give_shape(frl_layer *layer, size_t output, const frl_dims *shape);
bool frl_give_input_shape(frl_layer *layer);
bool frl_fail_overflow(const frl_layer *layer, frl_attr attr);

/* ---- Expanding ---- */

/* Begins a layer like this one, on other inputs. Its outputs have no types yet. */
frl_layer *frl_begin_again(const frl_layer *layer, frl_tensor *const *inputs);
frl_tensor *frl_reshape_to(frl_tensor *x, const frl_dims *shape);
/* For `return frl_expand_to(results, ...)`. */
bool frl_expand_to(frl_tensor **results, frl_tensor *result);

#endif
