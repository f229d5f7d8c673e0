/* A float layer between DEQUANTISEs and a QUANTISE becomes one layer on the integers. A product
 * after DEQUANTISEs multiplies the integers even if floats follow it. */
#include <math.h>

#include "passes/rewrite.h"

#define DEEPEST_RECIPE 8
/* A shorter sum saves less than it costs to make a float of it. */
#define LEAST_INTEGER_DEPTH 32

/* The integers, without their scales, that a constant was dequantised from before it was transposed
 * or reshaped; or NULL. */
static frl_tensor *stored_weights(frl_graph *graph, const frl_tensor *constant, int depth,
                                  frl_quantisation *scales)
{
    const frl_layer *recipe = constant->recipe;
    if (!recipe || depth > DEEPEST_RECIPE)
        return NULL;
    const frl_tensor *operand = frl_input(recipe, 0);
    if (recipe->op == FRL_OP_DEQUANTISE) {
        *scales = operand->quantisation;
        return frl_make_bitcast(frl_constant_clone(graph, operand),
                                &(frl_tensor){.type = operand->type});
    }
    bool moves = recipe->op == FRL_OP_RESHAPE || recipe->op == FRL_OP_TRANSPOSE;
    frl_tensor *stored = moves ? stored_weights(graph, operand, depth + 1, scales) : NULL;
    if (!stored)
        return NULL;
    if (recipe->op == FRL_OP_RESHAPE) {
        if (scales->count > 1)
            scales->axis = frl_same_axis(stored, scales->axis, constant);
        return scales->axis < 0 ? NULL : frl_reshape_as(stored, constant);
    }
    frl_permutation permutation = frl_permutation_of(recipe);
    if (scales->count > 1)
        scales->axis = (int)frl_inverse(&permutation).axes[scales->axis];
    return frl_permute(stored, &permutation);
}

/* The 8-bit tensor that `x` is the value of, with one scale or with scales along `axis`; or NULL.
 */
static frl_tensor *stored_operand(const frl_tensor *x, int axis)
{
    const frl_layer *dequantise = frl_dequantiser_of(x);
    frl_tensor *stored = dequantise ? frl_input(dequantise, 0) : NULL;
    frl_quantisation scales = {0};
    if (x->is_constant)
        stored = stored_weights(x->graph, x, 0, &scales);
    if (!stored || !frl_is_byte_type(stored->type))
        return NULL;
    if (dequantise) {
        frl_edit_include(dequantise);
        return stored;
    }
    for (size_t i = 0; i < scales.count; i++) {
        if (!(scales.scales[i] > 0))
            return NULL;
    }
    if (!scales.count || (scales.count > 1 && scales.axis != axis))
        return NULL;
    return frl_make_bitcast(stored, &(frl_tensor){.type = stored->type, .quantisation = scales});
}

/* The bias in units of the sum; NULL if that would move it by a noticeable part of a step. */
static frl_tensor *integer_bias(frl_tensor *bias, const frl_tensor *x, const frl_tensor *weights,
                                const frl_tensor *y)
{
    const float *values = frl_constant_values(bias);
    size_t count = frl_tensor_count(bias);
    int32_t *units = values ? frl_graph_allocate(bias->graph, count, sizeof *units) : NULL;
    for (size_t i = 0; units && i < count; i++) {
        double unit = (double)frl_tensor_scale(x, 0) * frl_tensor_scale(weights, i);
        double rounded = nearbyint(values[i] / unit);
        if (!(fabs(rounded) <= 1 << 30) ||
            fabs(rounded * unit - values[i]) > frl_tensor_scale(y, 0) / 64)
            return NULL;
        units[i] = (int32_t)rounded;
    }
    return units ? frl_graph_add_constant(bias->graph, FRL_INT32, bias->rank, bias->dims, units)
                 : NULL;
}

/* The greatest distance of a stored value from its zero point. */
static double span_of(const frl_tensor *x)
{
    int64_t span = 0;
    for (size_t i = 0; i < x->quantisation.count; i++) {
        int64_t zero = frl_tensor_zero_point(x, i);
        span = FRL_MAX(span, FRL_MAX(frl_type_max(x->type) - zero, zero - frl_type_min(x->type)));
    }
    return (double)span;
}

/* The weights' axis along which the output's channels run. */
static int column_axis(const frl_layer *product)
{
    if (product->op != FRL_OP_MATMUL)
        return 0;
    return frl_input(product, 1)->rank - (frl_layer_int(product, FRL_ATTR_TRANSPOSE_B) ? 2 : 1);
}

static int64_t depth_of(const frl_layer *product)
{
    const frl_tensor *weights = frl_input(product, 1);
    const int last = weights->rank - 1;
    return product->op == FRL_OP_MATMUL
               ? weights->dims[column_axis(product) == last ? last - 1 : last]
               : frl_count_between(weights, 1, weights->rank);
}

/* Gives both operands as integers, if any sum of theirs, with a bias of up to 2^30, fits in int32.
 */
static bool find_integers(const frl_layer *product, frl_tensor **x, frl_tensor **weights)
{
    const frl_tensor *bias = frl_input(product, 2);
    if (frl_layer_int(product, FRL_ATTR_DYNAMIC_INPUT) || (bias && bias->type != FRL_FLOAT32))
        return false;
    *x = stored_operand(frl_input(product, 0), -1);
    *weights = *x ? stored_operand(frl_input(product, 1), column_axis(product)) : NULL;
    return *weights && (double)depth_of(product) * span_of(*x) * span_of(*weights) < 0x1p30;
}

static frl_layer *begin_product(const frl_layer *layer, const frl_tensor *y)
{
    frl_tensor *x;
    frl_tensor *weights;
    if (!find_integers(layer, &x, &weights))
        return NULL;
    frl_tensor *bias = frl_input(layer, 2);
    frl_tensor *units = bias ? integer_bias(bias, x, weights, y) : NULL;
    return units || !bias ? frl_begin_weighted(layer, x, weights, units) : NULL;
}

static bool is_power_of_two(float scale)
{
    int exponent;
    return frexpf(scale, &exponent) == 0.5F;
}

/* What one step of each column's sum is worth. NULL if floats could overflow or underflow, or would
 * round where they may not. */
static frl_tensor *units_of_sums(const frl_tensor *x, const frl_tensor *weights, bool may_round)
{
    const int64_t count = (int64_t)weights->quantisation.count;
    float *units = frl_graph_allocate(x->graph, (size_t)count, sizeof *units);
    for (int64_t i = 0; units && i < count; i++) {
        const float scale = frl_tensor_scale(weights, (size_t)i);
        const bool is_exact = is_power_of_two(frl_tensor_scale(x, 0)) && is_power_of_two(scale);
        units[i] = frl_tensor_scale(x, 0) * scale;
        if (!(units[i] >= 0x1p-60F && units[i] <= 0x1p60F) || !(may_round || is_exact))
            return NULL;
    }
    return units ? frl_graph_add_constant(x->graph, FRL_FLOAT32, 1, &count, units) : NULL;
}

bool frl_multiply_integers(frl_layer *layer)
{
    frl_tensor *x;
    frl_tensor *weights;
    if (layer->outputs[0]->type != FRL_FLOAT32 || !frl_dequantiser_of(frl_input(layer, 0)) ||
        !frl_input(layer, 1)->is_constant || depth_of(layer) < LEAST_INTEGER_DEPTH ||
        !find_integers(layer, &x, &weights))
        return false;
    frl_tensor *units = units_of_sums(x, weights, frl_may_round(layer->outputs[0]));
    frl_layer *product = units ? frl_begin_weighted(layer, x, weights, NULL) : NULL;
    if (!product)
        return false;
    frl_layer_unset(product, FRL_ATTR_MIN);
    frl_layer_unset(product, FRL_ATTR_MAX);
    frl_tensor *sums = frl_end_like(product, &(frl_tensor){.type = FRL_INT32});
    frl_tensor *y = frl_make_binary(FRL_FN_MUL, frl_make_cast(sums, FRL_FLOAT32), units);
    if (frl_input(layer, 2))
        y = frl_make_binary(FRL_FN_ADD, y, frl_input(layer, 2));
    frl_layer *clamp = frl_begin_on(FRL_OP_CLAMP, y);
    frl_copy_bounds(clamp, layer);
    return frl_replace(layer, frl_layer_end(clamp));
}

static frl_layer *begin_arithmetic(const frl_layer *layer, const frl_tensor *y)
{
    frl_function function = frl_function_of(layer);
    bool has_integer_form =
        layer->op == FRL_OP_REDUCE
            ? function == FRL_FN_MEAN
            : function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_MUL;
    frl_tensor *inputs[2] = {0};
    for (size_t i = 0; has_integer_form && i < layer->input_count; i++) {
        inputs[i] = stored_operand(frl_input(layer, i), -1);
        has_integer_form = inputs[i] && inputs[i]->type == y->type;
    }
    if (!has_integer_form)
        return NULL;
    frl_layer *folded = frl_layer_begin_like(layer, layer->input_count, inputs);
    frl_layer_set_int(folded, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    return folded;
}

/* A quantised pool cannot change its scale, but a mean over the same axes can. */
static frl_layer *begin_global_mean(const frl_layer *pool, const frl_tensor *y)
{
    size_t spatial;
    const int64_t *window = frl_layer_ints(pool, FRL_ATTR_WINDOW, &spatial);
    const int64_t *pads = frl_layer_ints(pool, FRL_ATTR_PADS, NULL);
    frl_tensor *x = stored_operand(frl_input(pool, 0), -1);
    bool is_global = x && x->type == y->type && frl_function_of(pool) == FRL_FN_MEAN &&
                     !frl_is_clamped(pool) && frl_count_between(y, 1, y->rank - 1) == 1;
    for (size_t i = 0; is_global && i < spatial; i++)
        is_global = window[i] == x->dims[i + 1] && !pads[i] && !pads[spatial + i];
    frl_layer *mean = is_global ? frl_begin_on(FRL_OP_REDUCE, x) : NULL;
    frl_layer_set_int(mean, FRL_ATTR_FUNCTION, FRL_FN_MEAN);
    frl_layer_set_ints(mean, FRL_ATTR_AXES, spatial, (int64_t[]){1, 2, 3});
    frl_layer_set_int(mean, FRL_ATTR_KEEP_DIMS, 1);
    frl_layer_set_int(mean, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    return mean;
}

/* Quantising never changes the order of two values, so it can be applied to a bound instead. */
static void quantise_bound(frl_layer *folded, frl_attr bound, const frl_tensor *y)
{
    if (!frl_layer_has(folded, bound))
        return;
    float steps = nearbyintf((float)frl_layer_float(folded, bound) / frl_tensor_scale(y, 0));
    double stored = (double)steps + frl_tensor_zero_point(y, 0);
    frl_layer_set_float(
        folded, bound,
        fmin(fmax(stored, (double)frl_type_min(y->type)), (double)frl_type_max(y->type)));
}

bool frl_fold_quantise(frl_layer *layer)
{
    const frl_tensor *y = layer->outputs[0];
    const frl_layer *producer = frl_sole_feeder(frl_input(layer, 0), 0);
    if (!producer || frl_input(layer, 0)->type != FRL_FLOAT32 || !frl_is_byte_type(y->type) ||
        y->quantisation.count != 1 || frl_layer_int(layer, FRL_ATTR_TIES_AWAY) ||
        !(frl_tensor_scale(y, 0) >= 0x1p-60F && frl_tensor_scale(y, 0) <= 0x1p60F))
        return false;
    frl_edit_lead(producer);
    frl_op op = producer->op;
    frl_layer *folded = NULL;
    if (op == FRL_OP_CONV || op == FRL_OP_TRANSPOSE_CONV || op == FRL_OP_MATMUL)
        folded = begin_product(producer, y);
    else if (op == FRL_OP_BINARY || op == FRL_OP_REDUCE)
        folded = begin_arithmetic(producer, y);
    else if (op == FRL_OP_POOL)
        folded = begin_global_mean(producer, y);
    if (!folded)
        return false;
    quantise_bound(folded, FRL_ATTR_MIN, y);
    quantise_bound(folded, FRL_ATTR_MAX, y);
    return frl_replace(layer, frl_end_like(folded, y));
}
