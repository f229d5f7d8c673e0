#include "backends/ref/kernels.h"
#include "numerics/fixed_softmax.h"

static void float_softmax(const frl_call *call, int64_t count, frl_value *values)
{
    double beta = frl_layer_float(call->layer, FRL_ATTR_BETA);
    bool logarithm = frl_layer_int(call->layer, FRL_ATTR_LOGARITHM);
    double largest = -INFINITY;
    for (int64_t i = 0; i < count && frl_goes_on(call, i); i++)
        largest = fmax(largest, beta * values[i].real);
    /* The sum less one, kept as two parts so that its logarithm has the small terms' digits. */
    double ones = -1;
    double rest = 0;
    for (int64_t i = 0; i < count && frl_goes_on(call, i); i++) {
        double exponent = beta * values[i].real - largest;
        double power = exp(exponent);
        *(power == 1 ? &ones : &rest) += power;
        values[i].real = logarithm ? exponent : power;
    }
    double sum = 1 + (ones + rest);
    double log_of_sum = log1p(ones + rest);
    for (int64_t i = 0; i < count && frl_goes_on(call, i); i++)
        values[i].real = logarithm ? values[i].real - log_of_sum : values[i].real / sum;
}

static int64_t largest_of(int64_t count, const frl_value *values)
{
    int64_t largest = INT64_MIN;
    for (int64_t i = 0; i < count; i++)
        largest = FRL_MAX(largest, values[i].whole);
    return largest;
}

static void softmax8(const frl_layer *layer, const frl_array *y, int64_t count, frl_value *values)
{
    const int64_t *table = frl_layer_ints(layer, FRL_ATTR_TABLE, NULL);
    int64_t largest = largest_of(count, values);
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        values[i].whole = table[largest - values[i].whole];
        sum += frl_softmax8_term(values[i].whole);
    }
    frl_multiplier divisor = frl_softmax8_divisor(sum, 8 * (int)y->size);
    for (int64_t i = 0; i < count; i++)
        values[i].whole = FRL_MIN(y->zero_point + frl_softmax8_share(values[i].whole, divisor),
                                  frl_type_max(y->type));
}

static void softmax16(const frl_layer *layer, int64_t count, frl_value *values)
{
    const int64_t *table = frl_layer_ints(layer, FRL_ATTR_TABLE, NULL);
    frl_multiplier by = {(int32_t)frl_layer_int(layer, FRL_ATTR_MULTIPLIERS),
                         (int32_t)frl_layer_int(layer, FRL_ATTR_SHIFTS)};
    bool double_rounding = frl_layer_int(layer, FRL_ATTR_ROUNDING) == FRL_ROUNDING_DOUBLE;
    int64_t largest = largest_of(count, values);
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        values[i].whole = frl_softmax16_exp(table, values[i].whole - largest, by, double_rounding);
        sum += values[i].whole;
    }
    frl_multiplier divisor = frl_softmax16_divisor(table, sum);
    for (int64_t i = 0; i < count; i++)
        values[i].whole = FRL_MIN(frl_rescale_fixed(values[i].whole, divisor, false), INT16_MAX);
}

size_t frl_ref_softmax_scratch(const frl_layer *layer)
{
    return frl_scratch_for(frl_lanes_of(layer, frl_layer_input(layer, 0)).length,
                           sizeof(frl_value));
}

frl_error *frl_ref_softmax(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_lanes lanes = frl_lanes_of(call->layer, x.tensor);
    frl_value *values = call->scratch;
    for (int64_t lane = 0; lane < lanes.count && !frl_call_is_cancelled(call); lane++) {
        int64_t start = frl_lane_start(lanes, lane);
        frl_array_load(&x, start, lanes.step, lanes.length, values);
        if (x.is_float)
            float_softmax(call, lanes.length, values);
        else if (x.size == 1)
            softmax8(call->layer, &y, lanes.length, values);
        else
            softmax16(call->layer, lanes.length, values);
        frl_array_store(&y, start, lanes.step, lanes.length, values);
    }
    return NULL;
}
