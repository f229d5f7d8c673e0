#include "graph/rules/operands.h"

enum {
    INPUT,
    COSINES,
    SINES,
};

bool frl_rotary_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, INPUT);
    return frl_check_domain(layer, x, "the input", FRL_ON_FLOATS) && frl_check_alike(layer, 0) &&
           frl_give_type_of(layer, x);
}

static int64_t last_dim(const frl_tensor *x)
{
    return x->dims[x->rank - 1];
}

bool frl_rotary_resolve(frl_layer *layer)
{
    static const char *const roles[] = {"the input", "the cosines", "the sines"};
    for (size_t i = INPUT; i <= SINES; i++)
        if (!frl_check_rank(layer, frl_input(layer, i), roles[i], 1, FRL_MAX_RANK))
            return false;
    frl_dims turning = frl_dims_of(frl_input(layer, INPUT));
    const int64_t depth = turning.dims[turning.rank - 1];
    const int64_t width = last_dim(frl_input(layer, COSINES));
    if (last_dim(frl_input(layer, SINES)) != width)
        return frl_layer_fail(layer, "a row has %" PRId64 " cosines but %" PRId64 " sines", width,
                              last_dim(frl_input(layer, SINES)));
    if (width % 2 || width > depth)
        return frl_layer_fail(
            layer,
            "%" PRId64 " values of a row cannot turn in pairs: the input's rows have %" PRId64,
            width, depth);
    turning.dims[turning.rank - 1] = width;
    for (size_t i = COSINES; i <= SINES; i++)
        if (!frl_check_broadcasts(layer, frl_input(layer, i), roles[i], "the input's", &turning))
            return false;
    return frl_give_input_shape(layer);
}

/* Each pair (a, b) becomes (-b, a). */
static frl_tensor *quarter_turn(frl_tensor *x, bool is_interleaved)
{
    if (!x)
        return NULL;
    const int64_t half = is_interleaved ? 1 : last_dim(x) / 2;
    frl_tensor *pairs = is_interleaved ? frl_make_reshape(x, FRL_INTS(-1, 2)) : x;
    frl_tensor *second = frl_make_unary(FRL_FN_NEG, frl_make_slice(pairs, -1, half, 2 * half));
    const frl_dims shape = frl_dims_of(x);
    return frl_reshape_to(
        frl_make_concat(-1, FRL_TENSORS(second, frl_make_slice(pairs, -1, 0, half))), &shape);
}

bool frl_rotary_decompose(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, INPUT);
    const int64_t width = last_dim(frl_input(layer, COSINES));
    frl_tensor *turning = frl_make_slice(x, -1, 0, width);
    frl_tensor *turned = quarter_turn(turning, frl_layer_int(layer, FRL_ATTR_INTERLEAVED));
    frl_tensor *y =
        frl_make_binary(FRL_FN_ADD, frl_make_binary(FRL_FN_MUL, turning, frl_input(layer, COSINES)),
                        frl_make_binary(FRL_FN_MUL, turned, frl_input(layer, SINES)));
    if (width < last_dim(x))
        y = frl_make_concat(-1, FRL_TENSORS(y, frl_make_slice(x, -1, width, last_dim(x))));
    return frl_expand_to(results, y);
}
