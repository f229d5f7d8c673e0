/* Layers that give back what they were given. */
#include <math.h>

#include "passes/rewrite.h"

/* What follows could then be folded into the weights in this plan, and not in the next. */
static bool would_pack_anew(frl_tensor *x, const frl_tensor *constant)
{
    const frl_layer *producer = frl_feeder(x, 0);
    return constant->varies_with_plan && producer &&
           (producer->op == FRL_OP_CONV || producer->op == FRL_OP_TRANSPOSE_CONV ||
            producer->op == FRL_OP_MATMUL) &&
           frl_input(producer, 1)->is_constant;
}

static bool is_neutral_binary(const frl_layer *layer, frl_tensor *constant)
{
    double value;
    if (frl_is_quantised(constant) || frl_is_clamped(layer) ||
        !frl_constant_scalar(constant, &value))
        return false;
    bool is_second = constant == frl_input(layer, 1);
    /* x + 0 turns -0 into 0, which a division or an angle tells apart. */
    bool any_zero = frl_may_round(layer->outputs[0]);
    switch (frl_function_of(layer)) {
    case FRL_FN_ADD:
        return value == 0 && (any_zero || signbit(value));
    case FRL_FN_SUB:
        return value == 0 && is_second && (any_zero || !signbit(value));
    case FRL_FN_MUL:
        return value == 1;
    case FRL_FN_DIV:
    case FRL_FN_POW:
        return value == 1 && is_second;
    default:
        return false;
    }
}

static bool steps_forward(const frl_layer *slice)
{
    size_t count;
    const int64_t *steps = frl_layer_ints(slice, FRL_ATTR_STEPS, &count);
    for (size_t i = 0; i < count; i++) {
        if (steps[i] < 0)
            return false;
    }
    return true;
}

/* An axis that keeps its size and has the factor 1 is copied. */
static bool has_unit_factors(const frl_layer *resize)
{
    size_t count;
    const double *factors = frl_layer_floats(resize, FRL_ATTR_FACTORS, &count);
    for (size_t i = 0; i < count; i++) {
        if (factors[i] != 1)
            return false;
    }
    return frl_layer_int(resize, FRL_ATTR_COORDINATES) != FRL_COORDINATES_REGION;
}

static int precision_of(frl_type type)
{
    static const int bits[] = {
        [FRL_FLOAT32] = 24, [FRL_FLOAT16] = 11, [FRL_BFLOAT16] = 8, [FRL_FLOAT64] = 53};
    return frl_type_is_float(type) ? bits[type] : 8 * (int)frl_type_size(type);
}

static bool survives_cast(frl_type type, frl_type through)
{
    if (type == FRL_BOOL || through == FRL_BOOL)
        return type == FRL_BOOL;
    if (frl_type_is_float(type))
        return frl_type_is_float(through) && frl_type_size(through) > frl_type_size(type);
    return precision_of(through) >= precision_of(type);
}

/* The tensor whose stored values the layer's output has, if the two agree in shape and type. */
static frl_tensor *unchanged_operand(const frl_layer *layer)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_tensor *constant;
    double condition;
    frl_layer *source = frl_feeder(x, layer->op);
    switch (layer->op) {
    case FRL_OP_BINARY:
        x = frl_split_operands(layer, &constant);
        if (!x || frl_is_quantised(x) || would_pack_anew(x, constant))
            return NULL;
        return is_neutral_binary(layer, constant) ? x : NULL;
    case FRL_OP_SELECT:
        return frl_constant_scalar(x, &condition) ? frl_input(layer, condition ? 1 : 2) : NULL;
    case FRL_OP_CLAMP:
        return frl_is_clamped(layer) ? NULL : x;
    case FRL_OP_SLICE:
        return steps_forward(layer) ? x : NULL;
    case FRL_OP_RESIZE:
        return has_unit_factors(layer) ? x : NULL;
    case FRL_OP_CAST:
        return source && survives_cast(frl_input(source, 0)->type, x->type) ? frl_input(source, 0)
                                                                            : x;
    case FRL_OP_BITCAST:
    case FRL_OP_BROADCAST:
    case FRL_OP_CONCAT:
    case FRL_OP_COPY:
    case FRL_OP_PAD:
    case FRL_OP_RESHAPE:
        return x;
    default:
        return NULL;
    }
}

bool frl_drop_identity(frl_layer *layer)
{
    const frl_tensor *output = layer->outputs[0];
    const frl_layer *bitcast = frl_feeder(frl_input(layer, 0), FRL_OP_BITCAST);
    if (layer->op == FRL_OP_BITCAST && bitcast)
        return frl_replace(layer, frl_make_bitcast(frl_input(bitcast, 0), output));
    frl_tensor *x = unchanged_operand(layer);
    return x && frl_same_shape(x, output) && frl_same_encoding(x, output) && frl_replace(layer, x);
}
