/* The factors of an integer LSTM, each rounded as LiteRT rounds it. */
#include "formats/tflite/lower/recurrent.h"
#include "numerics/fixed_lstm.h"

/* The first four intermediate tensors hold the gates' sums, if those are normalised. */
enum {
    PRODUCT_INTERMEDIATE = 4,
    INTERMEDIATES
};

bool frl_lite_is_integer_lstm(const frl_lite_call *call)
{
    return call->in[0]->type == FRL_INT8 && call->record->intermediates.count == INTERMEDIATES;
}

/* 0 for an omitted operand. */
static float scale_of(frl_lite_call *call, const frl_tensor *tensor)
{
    if (tensor && tensor->quantisation.count != 1)
        frl_lite_refuse(call, "'%s' has %zu scales, but an integer LSTM takes one for each tensor",
                        tensor->name, tensor->quantisation.count);
    return tensor && frl_is_quantised(tensor) ? frl_tensor_scale(tensor, 0) : 0;
}

/* A clip that is less than one step is none. */
static double stored_limit(frl_lite_call *call, float clip, const frl_tensor *like)
{
    float steps = truncf(clip / scale_of(call, like));
    return steps >= 1 ? fmin(steps, (double)frl_type_max(like->type)) : INFINITY;
}

static void derive_gate(frl_lite_call *call, const frl_lite_direction *direction,
                        const frl_lite_gate *gate, double *scales)
{
    float hidden = scale_of(call, call->in[direction->states]);
    double cell = scale_of(call, call->in[direction->states + 1]);
    float sum = gate->norm ? scale_of(call, &frl_lite_intermediate(call, gate->place)->declared)
                           : ldexpf(1, -FRL_GATE_BITS);
    scales[FRL_SCALE_INPUT] = scale_of(call, gate->weights) * scale_of(call, call->in[0]) / sum;
    scales[FRL_SCALE_RECURRENT] = scale_of(call, gate->recurrent) * hidden / sum;
    scales[FRL_SCALE_PEEPHOLE] = (float)(cell * scale_of(call, gate->peepholes) / sum);
    scales[FRL_SCALE_NORM] = ldexpf(scale_of(call, gate->norm), FRL_GATE_BITS);
}

void frl_lite_set_integer_lstm(frl_lite_call *call, const frl_lite_direction *direction,
                               frl_layer *layer)
{
    if (call->options->activation != FRL_LITE_TANH)
        frl_lite_refuse(call, "an integer LSTM is implemented only with the activation TANH");
    double scales[FRL_SCALE_COUNT] = {0};
    for (int gate = 0; gate < frl_gates_of(direction->cell).count; gate++)
        derive_gate(call, direction, &direction->gates[gate], scales + gate);
    const frl_tensor *gated = &frl_lite_intermediate(call, PRODUCT_INTERMEDIATE)->declared;
    scales[FRL_SCALE_PRODUCT] = (float)(ldexp(1, -2 * FRL_UNIT_BITS) / scale_of(call, gated));
    scales[FRL_SCALE_PROJECTION] = scale_of(call, direction->projection) * scale_of(call, gated) /
                                   scale_of(call, call->in[direction->states]);
    frl_layer_set_floats(layer, FRL_ATTR_SCALES, FRL_SCALE_COUNT, scales);

    /* Before a projection, LiteRT takes this zero point to have the opposite sign. */
    int64_t zero_point = frl_tensor_zero_point(gated, 0);
    frl_layer_set_int(layer, FRL_ATTR_ZERO_POINT, direction->projection ? -zero_point : zero_point);

    double limits[FRL_LIMIT_COUNT] = {
        INFINITY,
        stored_limit(call, call->options->cell_clip, call->in[direction->states + 1]),
        stored_limit(call, call->options->projection_clip, call->like),
    };
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, FRL_LIMIT_COUNT, limits);
}
