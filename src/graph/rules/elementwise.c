#include <float.h>

#include "graph/rules/quantised.h"

static bool function_types(frl_layer *layer, int arity)
{
    const frl_function_row *row = frl_function_row_of(frl_layer_int(layer, FRL_ATTR_FUNCTION));
    frl_function allowed = row && row->arity == arity ? frl_function_of(layer) : 0;
    if (!frl_check_function(layer, FRL_FUNCTIONS(allowed)) || !row || !frl_check_alike(layer, 0) ||
        !frl_check_rescale(layer))
        return false;
    return row->gives_bool ? frl_give_type(layer, 0, FRL_BOOL)
                           : frl_give_type_of(layer, frl_input(layer, 0));
}

bool frl_elementwise_resolve(frl_layer *layer)
{
    frl_dims shape = {0};
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_dims operand = frl_dims_of(frl_input(layer, i));
        if (!frl_broadcast_dims(layer, &shape, &operand))
            return false;
    }
    return frl_give_shape(layer, 0, &shape);
}

/* ---- Of one value ---- */

bool frl_unary_types(frl_layer *layer)
{
    return function_types(layer, 1);
}

/* Every value that `x` can hold, from the least up. */
static frl_tensor *make_all_values(frl_tensor *x)
{
    int64_t least = frl_type_min(x->type);
    int64_t count = frl_type_max(x->type) - least + 1;
    void *values = frl_graph_allocate(x->graph, (size_t)count, frl_type_size(x->type));
    if (!values)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        frl_store_int(values, x->type, (size_t)i, least + i);
    frl_tensor *all = frl_graph_add_constant(x->graph, x->type, 1, &count, values);
    if (all)
        frl_tensor_encode_like(all, x);
    return all;
}

bool frl_unary_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    if (!frl_is_narrow(x) || frl_is_per_axis(layer->outputs[0]))
        return frl_float_expand(layer, results);
    frl_tensor *all = frl_make_dequantise(make_all_values(x));
    frl_tensor *table = frl_encode_result(layer, 0, frl_layer_end(frl_begin_again(layer, &all)));
    frl_layer *lookup = frl_layer_begin(layer->graph, FRL_OP_TABLE, FRL_TENSORS(x, table));
    return frl_expand_to(results, frl_layer_end(lookup));
}

bool frl_clamp_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (!frl_check_domain(layer, x, "the input", FRL_ON_NUMBERS) || !frl_check_clamp(layer))
        return false;
    if (frl_is_per_axis(x) && !frl_type_is_float(layer->outputs[0]->type))
        return frl_move_types(layer);
    return frl_give_type_of(layer, x);
}

bool frl_clamp_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    if (x->type == y->type && frl_same_quantisation(x, y))
        return false;
    if (!frl_is_per_tensor(x) || !frl_is_per_tensor(y))
        return frl_through_float(layer, results);
    frl_layer *rescale = frl_begin_on(FRL_OP_RESCALE, x);
    if (rescale)
        frl_layer_copy_attributes(rescale, layer);
    return frl_expand_to(results, frl_end_like(rescale, y));
}

/* ---- Of two ---- */

bool frl_binary_types(frl_layer *layer)
{
    return function_types(layer, 2) && frl_check_range(layer, FRL_ATTR_LEFT_SHIFT, 0, 30);
}

static bool is_integer_arithmetic(const frl_layer *layer)
{
    frl_function function = frl_function_of(layer);
    return (function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_MUL) &&
           frl_is_narrow(frl_input(layer, 0)) && frl_is_narrow(frl_input(layer, 1)) &&
           frl_is_narrow(layer->outputs[0]);
}

static bool only_compares(const frl_layer *layer)
{
    const frl_tensor *a = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    frl_function function = frl_function_of(layer);
    bool chooses = function == FRL_FN_MIN || function == FRL_FN_MAX;
    return frl_same_encoding(a, frl_input(layer, 1)) &&
           (y->type == FRL_BOOL || (chooses && frl_same_encoding(a, y)));
}

bool frl_binary_expand(frl_layer *layer, frl_tensor **results)
{
    return !is_integer_arithmetic(layer) && !only_compares(layer) &&
           frl_float_expand(layer, results);
}

static frl_ratio derive_product(const frl_layer *layer, size_t channel)
{
    float product = frl_scale_of(frl_input(layer, 0), 0) * frl_scale_of(frl_input(layer, 1), 0);
    float scale = product / frl_scale_of(layer->outputs[0], 0);
    return (frl_ratio){scale, frl_multiplier_of(scale)};
}

/* Both operands come to half the larger scale, with LEFT_SHIFT bits of fraction. */
static void derive_sum_multipliers(frl_layer *layer, float a, float b, float y)
{
    double common = 2.0 * fmaxf(a, b);
    int left_shift = (int)frl_layer_int(layer, FRL_ATTR_LEFT_SHIFT);
    frl_multiplier by[] = {frl_multiplier_of(a / common), frl_multiplier_of(b / common),
                           frl_multiplier_of(common / ldexp(y, left_shift))};
    frl_layer_set_ints(layer, FRL_ATTR_MULTIPLIERS,
                       FRL_INTS(by[0].multiplier, by[1].multiplier, by[2].multiplier));
    frl_layer_set_ints(layer, FRL_ATTR_SHIFTS, FRL_INTS(by[0].shift, by[1].shift, by[2].shift));
}

/* Under `rounding=float`, if the builder left all of the arithmetic open. */
static bool may_be_quick(const frl_layer *layer)
{
    static const frl_attr given[] = {FRL_ATTR_ROUNDING, FRL_ATTR_SCALES, FRL_ATTR_MULTIPLIERS,
                                     FRL_ATTR_SHIFTS, FRL_ATTR_LEFT_SHIFT};
    for (size_t i = 0; i < FRL_COUNT_OF(given); i++)
        if (frl_layer_has(layer, given[i]))
            return false;
    return !layer->graph->builder->resolver->fixed_rounding;
}

/* Bytes are summed exactly with multipliers of 15 bits, and shifted once. Anything else is summed
 * in float32. Each is chosen only where it is within a tenth of a step before it rounds. */
static void choose_quick_sum(frl_layer *layer, bool wide, double a_ratio, double b_ratio)
{
    const double larger = fmax(a_ratio, b_ratio);
    if (wide || larger >= 4) {
        if (larger < (wide ? 4 : 256))
            frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
        return;
    }
    int exponent = 0;
    frexp(larger * (1 + 0x1p-15), &exponent);
    const int bits = FRL_MIN(15 - exponent, 30);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_SINGLE);
    frl_layer_set_int(layer, FRL_ATTR_LEFT_SHIFT, 15);
    frl_layer_set_ints(layer, FRL_ATTR_MULTIPLIERS,
                       FRL_INTS(llround(ldexp(a_ratio, bits)) << 16,
                                llround(ldexp(b_ratio, bits)) << 16, 1 << 30));
    frl_layer_set_ints(layer, FRL_ATTR_SHIFTS, FRL_INTS(31, 31, 30 + bits));
}

static bool resolve_sum(frl_layer *layer)
{
    const frl_tensor *left = frl_input(layer, 0);
    const frl_tensor *right = frl_input(layer, 1);
    float a = frl_scale_of(left, 0);
    float b = frl_scale_of(right, 0);
    float y = frl_scale_of(layer->outputs[0], 0);
    bool wide = frl_type_size(left->type) > 1 || frl_type_size(right->type) > 1;
    if (may_be_quick(layer))
        choose_quick_sum(layer, wide, (double)a / y, (double)b / y);
    if (!frl_check_length(layer, FRL_ATTR_SCALES, 2) ||
        !frl_check_length(layer, FRL_ATTR_MULTIPLIERS, 3) ||
        !frl_check_length(layer, FRL_ATTR_SHIFTS, 3))
        return false;
    size_t multipliers = frl_list_of(layer, FRL_ATTR_MULTIPLIERS).count;
    size_t shifts = frl_list_of(layer, FRL_ATTR_SHIFTS).count;
    if (multipliers != shifts)
        return frl_layer_fail(layer, "there are %zu multipliers but %zu shifts", multipliers,
                              shifts);

    if (!frl_layer_int(layer, FRL_ATTR_ROUNDING))
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_DOUBLE);
    if (!frl_layer_has(layer, FRL_ATTR_LEFT_SHIFT))
        frl_layer_set_int(layer, FRL_ATTR_LEFT_SHIFT, wide ? 15 : 20);
    if (!multipliers)
        derive_sum_multipliers(layer, a, b, y);
    size_t scales = 0;
    frl_layer_floats(layer, FRL_ATTR_SCALES, &scales);
    if (!scales)
        frl_layer_set_floats(layer, FRL_ATTR_SCALES, 2,
                             (double[]){fminf(a / y, FLT_MAX), fminf(b / y, FLT_MAX)});
    return true;
}

bool frl_binary_resolve(frl_layer *layer)
{
    static const frl_rescaling product = {FRL_ROUNDING_DOUBLE, 1, .derive = derive_product};
    if (!frl_elementwise_resolve(layer))
        return false;
    if (!is_integer_arithmetic(layer)) {
        frl_drop_rescale(layer);
        return true;
    }
    if (frl_function_of(layer) != FRL_FN_MUL)
        return resolve_sum(layer);
    if (may_be_quick(layer))
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_FLOAT);
    return frl_resolve_rescale(layer, &product);
}

/* ---- Of three ---- */

bool frl_select_types(frl_layer *layer)
{
    return frl_check_domain(layer, frl_input(layer, 0), "the condition", FRL_ON_BOOL) &&
           frl_check_alike(layer, 1) && frl_give_type_of(layer, frl_input(layer, 1));
}

bool frl_select_expand(frl_layer *layer, frl_tensor **results)
{
    const frl_tensor *y = layer->outputs[0];
    if (frl_same_encoding(frl_input(layer, 1), y) && frl_same_encoding(frl_input(layer, 2), y))
        return false;
    return frl_through_float(layer, results);
}
