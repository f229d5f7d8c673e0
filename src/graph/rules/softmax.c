#include "graph/rules/quantised.h"
#include "numerics/fixed_softmax.h"

bool frl_softmax_types(frl_layer *layer)
{
    return frl_check_rescale(layer) && frl_float_types(layer);
}

static double beta_of(const frl_layer *layer)
{
    return frl_layer_has(layer, FRL_ATTR_BETA) ? frl_layer_float(layer, FRL_ATTR_BETA) : 1;
}

static bool is_encoded_as(const frl_tensor *tensor, double steps, int64_t zero_point)
{
    return fabs(frl_tensor_scale(tensor, 0) * steps - 1) <= 0.001 &&
           frl_tensor_zero_point(tensor, 0) == zero_point;
}

/* The integer forms write probabilities in one encoding each. */
static bool is_fixed_point(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = layer->outputs[0];
    if (!frl_is_narrow(x) || !frl_is_narrow(y) || frl_layer_int(layer, FRL_ATTR_LOGARITHM) ||
        frl_layer_int(layer, FRL_ATTR_ROUNDING) == FRL_ROUNDING_FLOAT ||
        !(beta_of(layer) * frl_scale_of(x, 0) > 0x1p-26))
        return false;
    if (frl_type_size(x->type) == 2)
        return y->type == FRL_INT16 && is_encoded_as(y, 32768, 0);
    return is_encoded_as(y, frl_type_size(y->type) == 1 ? 256 : 65536, frl_type_min(y->type));
}

bool frl_softmax_expand(frl_layer *layer, frl_tensor **results)
{
    return !is_fixed_point(layer) && frl_float_expand(layer, results);
}

/* ---- The 8-bit table ---- */

/* exp(x) for x from -1/4 up to 0, by a quartic around -1/8. Both have 31 bits of fraction. */
static int64_t exp_of_small(int64_t x)
{
    const int64_t centre = 1895147668; /* exp(-1/8) */
    const int64_t third = 715827883;
    int64_t offset = x + (1 << 28);
    int64_t square = frl_fraction_product(offset, offset);
    int64_t cube = frl_fraction_product(square, offset);
    int64_t fourth = frl_fraction_product(square, square);
    int64_t higher = frl_fraction_product(frl_shift_rounding(fourth, 2) + cube, third);
    return centre + frl_fraction_product(centre, offset + frl_shift_rounding(higher + square, 1));
}

/* exp(x) for x from -32 to 0 with 26 bits of fraction. The result has 31. */
static int64_t exp_of_negative(int64_t x)
{
    /* exp(-1/4), exp(-1/2), exp(-1) and so on to exp(-16) */
    static const int64_t factors[] = {1672461947, 1302514674, 790015084, 290630308,
                                      39332535,   720401,     242};
    const int64_t quarter = 1 << 24;
    if (x == 0)
        return INT32_MAX;
    int64_t quarters = (-x - 1) / quarter;
    int64_t result = exp_of_small((x + quarters * quarter) * 32);
    for (size_t bit = 0; bit < FRL_COUNT_OF(factors); bit++)
        if (quarters >> bit & 1)
            result = frl_fraction_product(result, factors[bit]);
    return result;
}

static void derive_table8(frl_layer *layer)
{
    double step = beta_of(layer) * frl_scale_of(frl_input(layer, 0), 0) * 0x1p26;
    frl_multiplier by = frl_multiplier_of(step);
    int64_t radius = step < 0x1p30 ? (INT64_C(31) << 26) >> (31 - by.shift) : 0;
    int64_t table[FRL_SOFTMAX8_ENTRIES] = {0};
    for (int64_t i = 0; i < FRL_SOFTMAX8_ENTRIES && i <= radius; i++)
        table[i] = exp_of_negative(frl_rescale_fixed(-i, by, false));
    frl_layer_set_ints(layer, FRL_ATTR_TABLE, FRL_SOFTMAX8_ENTRIES, table);
}

/* ---- The 16-bit table ---- */

static double reciprocal_of_successor(double x)
{
    return 1 / (1 + x);
}

/* Each point is moved by half of the error that interpolation would make in the middle of its
 * segment. The values have 15 bits of fraction. */
static void sample_curve(double (*function)(double), double first, double width, int64_t *curve)
{
    double step = width / (FRL_CURVE_POINTS - 1);
    for (int i = 0; i < FRL_CURVE_POINTS; i++) {
        double point = round(function(first + i * step) * 32768);
        if (i + 1 < FRL_CURVE_POINTS) {
            double interpolated = round((point + function(first + (i + 1) * step) * 32768) / 2);
            double middle = round(function(first + (i + 0.5) * step) * 32768);
            point -= round((interpolated - middle) / 2);
        }
        curve[i] = (int64_t)fmin(point, INT16_MAX);
    }
}

static void derive_table16(frl_layer *layer)
{
    int64_t table[FRL_SOFTMAX16_ENTRIES];
    sample_curve(exp, -10, 10, table);
    sample_curve(reciprocal_of_successor, 0, 1, table + FRL_CURVE_POINTS);
    frl_layer_set_ints(layer, FRL_ATTR_TABLE, FRL_SOFTMAX16_ENTRIES, table);
}

/* From a difference of stored values to the steps of the exponential's curve. */
static frl_ratio derive_ratio16(const frl_layer *layer, size_t channel)
{
    float step = frl_scale_of(frl_input(layer, 0), 0) * (float)beta_of(layer);
    double scale = step / (10.0 / UINT16_MAX);
    return (frl_ratio){(float)scale, frl_multiplier_of(scale)};
}

static bool resolve_fixed_point(frl_layer *layer)
{
    static const frl_rescaling rescaling16 = {FRL_ROUNDING_DOUBLE, 1, .derive = derive_ratio16};
    bool wide = frl_type_size(frl_input(layer, 0)->type) == 2;
    int64_t one = wide ? INT16_MAX : INT32_MAX;
    if (!frl_list_of(layer, FRL_ATTR_TABLE).count)
        (wide ? derive_table16 : derive_table8)(layer);
    if (frl_graph_failed(layer->graph) || !frl_check_range(layer, FRL_ATTR_TABLE, 0, one) ||
        !frl_check_length(layer, FRL_ATTR_TABLE,
                          wide ? FRL_SOFTMAX16_ENTRIES : FRL_SOFTMAX8_ENTRIES))
        return false;
    /* Every sum includes exp(0), which keeps it from being too small to divide by. */
    int64_t at_zero = frl_list_of(layer, FRL_ATTR_TABLE).values[wide ? FRL_CURVE_POINTS - 1 : 0];
    if (at_zero <= one / 2)
        return frl_layer_fail(layer, "the table gives exp(0) as %" PRId64 " but 1 is %" PRId64,
                              at_zero, one);
    if (wide)
        return frl_resolve_rescale(layer, &rescaling16);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, FRL_ROUNDING_DOUBLE);
    return true;
}

bool frl_softmax_resolve(frl_layer *layer)
{
    int axis;
    if (!frl_resolve_axis(layer, frl_input(layer, 0)->rank, &axis) || !frl_give_input_shape(layer))
        return false;
    frl_layer_set_float(layer, FRL_ATTR_BETA, beta_of(layer));
    if (is_fixed_point(layer))
        return resolve_fixed_point(layer);
    frl_drop_rescale(layer);
    return true;
}
