/* Activations, arithmetic, comparisons and conversions. */
#include <math.h>

#include "formats/armnn/reader.h"

/* The fields of an ActivationDescriptor. The other descriptors have only the first. */
enum {
    FUNCTION,
    A,
    B
};

enum {
    SIGMOID,
    TANH,
    LINEAR,
    RELU,
    BOUNDED_RELU,
    SOFT_RELU,
    LEAKY_RELU,
    ABS,
    SQRT,
    SQUARE,
    ELU,
    HARD_SWISH,
    GELU,
    ACTIVATIONS
};

#define CHOSEN(call, functions) \
    (functions)[frl_armnn_choice(call, FUNCTION, FRL_COUNT_OF(functions), "operation")]

static frl_layer *begin_unary(frl_tensor *x, frl_function function)
{
    frl_layer *layer = frl_begin_on(FRL_OP_UNARY, x);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    return layer;
}

static frl_tensor *unary(frl_armnn_call *call, frl_function function)
{
    return frl_end_like(begin_unary(call->in[0], function), call->like);
}

static frl_tensor *binary(frl_armnn_call *call, frl_function function)
{
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_BINARY, 2, call->in);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    return frl_end_like(layer, call->like);
}

static frl_tensor *clamp(frl_armnn_call *call, float min, float max)
{
    frl_layer *layer = frl_begin_on(FRL_OP_CLAMP, call->in[0]);
    frl_set_real_bounds(layer, call->like, min, max);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_activation(frl_armnn_call *call)
{
    static const frl_function functions[ACTIVATIONS] = {
        [SIGMOID] = FRL_FN_SIGMOID,
        [TANH] = FRL_FN_TANH,
        [LINEAR] = FRL_FN_LINEAR,
        [SOFT_RELU] = FRL_FN_SOFTPLUS,
        [LEAKY_RELU] = FRL_FN_LEAKY_RELU,
        [ABS] = FRL_FN_ABS,
        [SQRT] = FRL_FN_SQRT,
        [SQUARE] = FRL_FN_SQUARE,
        [ELU] = FRL_FN_ELU,
        [HARD_SWISH] = FRL_FN_HARD_SWISH,
        [GELU] = FRL_FN_GELU,
    };
    const size_t activation = frl_armnn_choice(call, FUNCTION, ACTIVATIONS, "activation");
    const float a = frl_armnn_float(call, A, 0);
    const float b = frl_armnn_float(call, B, 0);
    if (activation == RELU)
        return clamp(call, 0, INFINITY);
    if (activation == BOUNDED_RELU)
        return clamp(call, b, a);
    if (activation == TANH && (a != 1 || b != 1))
        return scaled(frl_make_unary(FRL_FN_TANH, scaled(frl_make_dequantise(call->in[0]), b)), a);

    frl_layer *layer = begin_unary(call->in[0], functions[activation]);
    if (activation == LINEAR || activation == LEAKY_RELU || activation == ELU)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, a);
    if (activation == LINEAR)
        frl_layer_set_float(layer, FRL_ATTR_BETA, b);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_armnn_unary(frl_armnn_call *call)
{
    return unary(call, (frl_function)call->detail);
}

frl_tensor *frl_armnn_elementwise_unary(frl_armnn_call *call)
{
    static const frl_function functions[] = {FRL_FN_ABS, FRL_FN_RSQRT, FRL_FN_SQRT,
                                             FRL_FN_EXP, FRL_FN_NEG,   FRL_FN_NOT,
                                             FRL_FN_LOG, FRL_FN_SIN,   FRL_FN_CEIL};
    return unary(call, CHOSEN(call, functions));
}

frl_tensor *frl_armnn_binary(frl_armnn_call *call)
{
    return binary(call, (frl_function)call->detail);
}

frl_tensor *frl_armnn_elementwise_binary(frl_armnn_call *call)
{
    static const frl_function functions[] = {FRL_FN_ADD,
                                             FRL_FN_DIV,
                                             FRL_FN_MAX,
                                             FRL_FN_MIN,
                                             FRL_FN_MUL,
                                             FRL_FN_SUB,
                                             FRL_FN_SQUARED_DIFFERENCE,
                                             FRL_FN_POW,
                                             FRL_FN_FLOOR_DIV};
    return binary(call, CHOSEN(call, functions));
}

frl_tensor *frl_armnn_comparison(frl_armnn_call *call)
{
    static const frl_function functions[] = {FRL_FN_EQUAL, FRL_FN_GREATER,    FRL_FN_GREATER_EQUAL,
                                             FRL_FN_LESS,  FRL_FN_LESS_EQUAL, FRL_FN_NOT_EQUAL};
    return binary(call, CHOSEN(call, functions));
}

frl_tensor *frl_armnn_logical_binary(frl_armnn_call *call)
{
    static const frl_function functions[] = {FRL_FN_AND, FRL_FN_OR};
    return binary(call, CHOSEN(call, functions));
}

/* Every result is converted to its declared type and scale, which is all that these layers do. */
frl_tensor *frl_armnn_identity(frl_armnn_call *call)
{
    return call->in[0];
}

frl_tensor *frl_armnn_cast(frl_armnn_call *call)
{
    return frl_make_cast(frl_make_unscaled(call->in[0]), call->like->type);
}
