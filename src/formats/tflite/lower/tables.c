/* A quantised operator of one input is a table, filled by the arithmetic that LiteRT uses for it.
 */
#include <stdlib.h>

#include "formats/tflite/lower/parts.h"
#include "numerics/fixed_point.h"

enum {
    KNOT_SPACING = 128, /* 16-bit functions are interpolated between knots */
    KNOT_COUNT = 65536 / KNOT_SPACING + 1,
    LAST_SIGMOID_KNOT = 255,
};

typedef struct table_maker {
    frl_function function;
    float alpha;
    float in_scale;
    float out_scale;
    int32_t in_zero;
    int32_t out_zero;
    int64_t least; /* of the output's type, which is the input's too */
    int64_t most;
    int32_t knots[KNOT_COUNT];
} table_maker;

/* The output, less its zero point, for an input less its own. */
typedef int64_t table_entry(const table_maker *maker, int32_t x);

/* Outside its domain, a function gives the nearer end of the output's range. */
static float real_function(const table_maker *maker, float x)
{
    switch (maker->function) {
    case FRL_FN_SIGMOID:
        return 1 / (1 + expf(-x));
    case FRL_FN_TANH:
        return tanhf(x);
    case FRL_FN_ELU:
        return x < 0 ? expm1f(x) : x;
    case FRL_FN_EXP:
        return expf(x);
    case FRL_FN_LOG:
        return x > 0 ? logf(x) : (float)(maker->least - maker->out_zero) * maker->out_scale;
    case FRL_FN_RSQRT:
        return x > 0 ? 1 / sqrtf(x) : (float)maker->most * maker->out_scale;
    case FRL_FN_GELU:
        return 0.5F * x * erfcf(x * (float)-M_SQRT1_2);
    default: /* FRL_FN_GELU_TANH */
        return 0.5F * x *
               (1 + tanhf((float)(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x)));
    }
}

static int64_t nearest(float value)
{
    return (int64_t)fminf(fmaxf(roundf(value), -0x1p20F), 0x1p20F);
}

static int64_t rescale(int64_t value, double factor)
{
    return frl_rescale_fixed(value, frl_multiplier_of(factor), true);
}

static int64_t sampled_entry(const table_maker *maker, int32_t x)
{
    return nearest(real_function(maker, maker->in_scale * (float)x) * (1 / maker->out_scale));
}

/* Each knot is moved by half of the error that interpolation would make midway to the next. */
static void place_knots(table_maker *maker)
{
    float first = maker->in_scale * (float)(INT16_MIN - maker->in_zero);
    float last = maker->in_scale * (float)(INT16_MAX - maker->in_zero);
    float step = (last - first) / (KNOT_COUNT - 1);
    float steps_per_unit = 65536 / (maker->out_scale * (float)(INT16_MAX - maker->out_zero) -
                                    maker->out_scale * (float)(INT16_MIN - maker->out_zero));
    for (int i = 0; i < KNOT_COUNT; i++) {
        float x = i + 1 < KNOT_COUNT ? first + (float)i * step : last;
        float knot = roundf(real_function(maker, x) * steps_per_unit);
        if (i + 1 < KNOT_COUNT) {
            float next = real_function(maker, first + (float)(i + 1) * step) * steps_per_unit;
            float midway = roundf(real_function(maker, x + step / 2) * steps_per_unit);
            float error = roundf((next + knot) / 2) - midway;
            knot -= isfinite(error) ? roundf(error / 2) : 0;
        }
        maker->knots[i] = (int32_t)frl_clamp(nearest(knot), INT16_MIN, INT16_MAX);
    }
}

static int64_t interpolated_entry(const table_maker *maker, int32_t x)
{
    int32_t place = x + maker->in_zero - INT16_MIN;
    const int32_t *knot = &maker->knots[place / KNOT_SPACING];
    int32_t rise = (knot[1] - knot[0]) * (place % KNOT_SPACING);
    return knot[0] + ((rise + KNOT_SPACING / 2) >> 7);
}

static double sigmoid_at_knot(double knot)
{
    return 65536 / (1 + exp(-knot / 24));
}

/* The sigmoid from 0 up, with 16 bits after the point. These knots too are moved by half the error.
 */
static void place_sigmoid_knots(table_maker *maker)
{
    for (int i = 0; i < LAST_SIGMOID_KNOT; i++) {
        double chord = (sigmoid_at_knot(i) + sigmoid_at_knot(i + 1)) / 2;
        maker->knots[i] =
            (int32_t)lround(sigmoid_at_knot(i) + (sigmoid_at_knot(i + 0.5) - chord) / 2);
    }
    maker->knots[LAST_SIGMOID_KNOT] = UINT16_MAX;
    /* A scale that is very near one of these powers of two is taken for it. */
    for (int exponent = -12; exponent <= (maker->function == FRL_FN_TANH ? -11 : -12); exponent++)
        if (fabsf(log2f(maker->in_scale) - (float)exponent) < 1e-3F)
            maker->in_scale = ldexpf(1, exponent);
}

/* Counts x in 512ths of a knot, by a multiplier of 15 bits. tanh(x) is 2 sigmoid(2x) - 1. */
static int64_t sigmoid_entry(const table_maker *maker, int32_t x)
{
    int exponent = 0;
    double multiplier = floor(ldexp(frexp(maker->in_scale * 24.0 * 512, &exponent), 15));
    int64_t place = nearest((float)floor(ldexp(x * multiplier, exponent - 15) + 0.5));
    bool is_tanh = maker->function == FRL_FN_TANH;
    int64_t distance = llabs(place) * (is_tanh ? 2 : 1);
    int64_t rise = is_tanh ? INT16_MAX : INT16_MAX - 16384;
    if (distance / 512 < LAST_SIGMOID_KNOT) {
        const int32_t *knot = &maker->knots[distance / 512];
        int64_t fine = (int64_t)(knot[0] - 32768) * 512 + (knot[1] - knot[0]) * (distance % 512);
        rise = is_tanh ? (fine + 256) >> 9 : (fine + 512) >> 10;
    }
    return (is_tanh ? 0 : 16384) + (place < 0 ? -rise : rise);
}

static int64_t abs_entry(const table_maker *maker, int32_t x)
{
    return rescale(x < 0 ? -x : x, (double)maker->in_scale / maker->out_scale);
}

static int64_t leaky_entry(const table_maker *maker, int32_t x)
{
    if (x >= 0)
        return rescale(x, (double)maker->in_scale / maker->out_scale);
    int64_t y = rescale(x, (double)maker->in_scale * fabsf(maker->alpha) / maker->out_scale);
    return maker->alpha < 0 ? -y : y;
}

/* By way of 1 / sqrt(x) with 20 bits after the point. */
static int64_t rsqrt_entry(const table_maker *maker, int32_t x)
{
    if (x <= 0)
        return maker->most - maker->out_zero;
    double factor = 1.0 / (sqrtf(maker->in_scale) * maker->out_scale);
    return rescale(llround(0x1p20 / sqrt(x)), factor * 0x1p-20);
}

/* This one alone is truncated. */
static int64_t sqrt_entry(const table_maker *maker, int32_t x)
{
    return nearest(truncf(sqrtf(maker->in_scale * (float)FRL_MAX(x, 0)) / maker->out_scale));
}

static int64_t saturate_16(int64_t value)
{
    return frl_clamp(value, INT16_MIN, INT16_MAX);
}

/* Times 2^exponent: saturated going up, and with ties away from zero going down. */
static int64_t shift_16(int64_t value, int exponent)
{
    return saturate_16(llround(ldexp((double)value, (int)frl_clamp(exponent, -32, 32))));
}

/* Times the 15 leading bits of a multiplier, which stand for a fraction. */
static int64_t multiply_16(int64_t value, frl_multiplier by)
{
    int64_t fraction = saturate_16(((int64_t)by.multiplier + (1 << 15)) >> 16);
    return (value * fraction + (1 << 14)) >> 15;
}

/* In 16-bit fixed point: x on the output's scale, times a gate that rises from 0 to 1. */
static int64_t hard_swish_entry(const table_maker *maker, int32_t x)
{
    int64_t fine = (int64_t)x * 128;
    float fine_scale = maker->in_scale / 128;
    frl_multiplier to_gate = frl_multiplier_of(fine_scale / (3.0F / 32768));
    frl_multiplier to_output = frl_multiplier_of(fine_scale / maker->out_scale);
    int exponent = 31 - to_gate.shift;
    int early = FRL_MAX(exponent - 1, 0);
    int64_t ramp = shift_16(multiply_16(shift_16(fine, early), to_gate), exponent - early);
    int64_t gate = (ramp + 32768) >> 1;
    return shift_16(gate * multiply_16(fine, to_output) / 32768, 31 - to_output.shift);
}

static int64_t joining_entry(const table_maker *maker, int32_t x)
{
    float factor = maker->in_scale * (1 / maker->out_scale);
    return nearest((float)(x + maker->in_zero) * factor - (float)maker->in_zero * factor);
}

static table_maker maker_for(const frl_tensor *x, const frl_tensor *like)
{
    return (table_maker){
        .in_scale = frl_tensor_scale(x, 0),
        .out_scale = frl_tensor_scale(like, 0),
        .in_zero = frl_tensor_zero_point(x, 0),
        .out_zero = frl_tensor_zero_point(like, 0),
        .least = frl_type_min(like->type),
        .most = frl_type_max(like->type),
    };
}

static frl_tensor *look_up(frl_tensor *x, const frl_tensor *like, const table_maker *maker,
                           table_entry *entry)
{
    int64_t count = maker->most - maker->least + 1;
    void *values = frl_graph_allocate(x->graph, (size_t)count, frl_type_size(like->type));
    if (!values)
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        int64_t y = entry(maker, (int32_t)(maker->least + i - maker->in_zero)) + maker->out_zero;
        frl_store_int(values, like->type, (size_t)i, frl_clamp(y, maker->least, maker->most));
    }
    frl_tensor *table = frl_graph_borrow_constant(x->graph, like->type, 1, &count, values);
    if (table)
        frl_tensor_encode_like(table, like);
    return frl_end_like(frl_layer_begin(x->graph, FRL_OP_TABLE, FRL_TENSORS(x, table)), like);
}

static table_entry *entry_for(frl_function function, bool wide)
{
    static const struct {
        frl_function function;
        table_entry *narrow;
        table_entry *wide;
    } rows[] = {
        {FRL_FN_SIGMOID, sampled_entry, sigmoid_entry},
        {FRL_FN_TANH, sampled_entry, sigmoid_entry},
        {FRL_FN_ELU, sampled_entry, sampled_entry},
        {FRL_FN_EXP, sampled_entry, interpolated_entry},
        {FRL_FN_LOG, sampled_entry, interpolated_entry},
        {FRL_FN_GELU, sampled_entry, interpolated_entry},
        {FRL_FN_GELU_TANH, sampled_entry, interpolated_entry},
        {FRL_FN_SQRT, sqrt_entry, sqrt_entry},
        {FRL_FN_RSQRT, rsqrt_entry, interpolated_entry},
        {FRL_FN_ABS, abs_entry, abs_entry},
        {FRL_FN_LEAKY_RELU, leaky_entry, leaky_entry},
        {FRL_FN_HARD_SWISH, hard_swish_entry, NULL},
    };
    for (size_t i = 0; i < FRL_COUNT_OF(rows); i++)
        if (rows[i].function == function)
            return wide ? rows[i].wide : rows[i].narrow;
    return NULL;
}

frl_tensor *frl_lite_unary_table(frl_lite_call *call, frl_function function)
{
    frl_tensor *x = call->in[0];
    if (x->type != call->like->type || call->like->quantisation.count != 1 ||
        (frl_type_size(x->type) > 1 && x->type != FRL_INT16))
        return frl_lite_refuse(call, "it is not implemented from quantised %s to this output",
                               frl_type_name(x->type));
    table_entry *entry = entry_for(function, x->type == FRL_INT16);
    if (!entry) {
        frl_layer *layer = frl_begin_on(FRL_OP_UNARY, x);
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
        return frl_end_like(layer, call->like);
    }
    table_maker maker = maker_for(x, call->like);
    maker.function = function;
    maker.alpha = call->options->alpha;
    if (entry == interpolated_entry)
        place_knots(&maker);
    else if (entry == sigmoid_entry && maker.out_scale == 0x1p-15F)
        place_sigmoid_knots(&maker);
    else if (entry == sigmoid_entry)
        entry = sampled_entry;
    return look_up(x, call->like, &maker, entry);
}

frl_tensor *frl_lite_joining_table(frl_tensor *x, const frl_tensor *like)
{
    table_maker maker = maker_for(x, like);
    return look_up(x, like, &maker, joining_entry);
}
