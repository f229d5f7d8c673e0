/* Stacks the gates' operands for a RECURRENT layer, and derives its attributes. */
#include "formats/recurrent.h"

#include <inttypes.h>
#include <math.h>

#include "formats/algebra.h"
#include "numerics/fixed_lstm.h"

/* ---- Operands ---- */

/* As the layer takes an operand: real values if `x` is a float, and otherwise the stored ones. */
static frl_tensor *suited(const frl_tensor *x, frl_tensor *operand)
{
    return frl_type_is_float(x->type) ? frl_make_weights_for(x, operand)
                                      : frl_make_unscaled(operand);
}

/* One operand of every gate, named by its offset in frl_gate, one after another. */
static frl_tensor *stacked(const frl_direction *direction, size_t offset)
{
    frl_tensor *parts[FRL_MOST_GATES];
    size_t count = 0;
    for (size_t i = 0; i < FRL_MOST_GATES; i++) {
        frl_tensor *part = *(frl_tensor *const *)((const char *)&direction->gates[i] + offset);
        if (part)
            parts[count++] = suited(direction->x, part);
    }
    return count ? frl_make_concat(0, count, parts) : NULL;
}

#define STACKED(direction, member) stacked(direction, offsetof(frl_gate, member))

static frl_tensor *input_product(const frl_direction *direction)
{
    frl_tensor *weights = STACKED(direction, weights);
    frl_tensor *bias = direction->gates[0].norm ? NULL : STACKED(direction, bias);
    frl_tensor *sums = frl_make_dense(direction->x, weights, bias);
    if (!direction->other_x)
        return sums;
    return plus(sums, frl_make_dense(direction->other_x, STACKED(direction, other_weights), NULL));
}

/* A state may have any shape with the right number of values. */
static frl_tensor *state_as_rows(frl_tensor *x, frl_tensor *state)
{
    state = reshape_to(state, JOIN(dimension(x, 1), LIST(x->graph, -1)));
    return frl_type_is_float(x->type) ? frl_make_dequantise(state) : state;
}

static frl_layer *begin(frl_graph *graph, const frl_direction *direction)
{
    frl_tensor *x = direction->x;
    frl_tensor *in[FRL_RECURRENT_PROJECTION_BIAS + 1] = {input_product(direction)};
    in[FRL_RECURRENT_WEIGHTS] = STACKED(direction, recurrent);
    in[FRL_RECURRENT_HIDDEN] = state_as_rows(x, direction->hidden);
    if (direction->cell != FRL_CELL_PLAIN)
        in[FRL_RECURRENT_CELL] = state_as_rows(x, direction->cell_state);
    in[FRL_RECURRENT_PEEPHOLES] = STACKED(direction, peepholes);
    in[FRL_RECURRENT_NORM] = STACKED(direction, norm);
    if (in[FRL_RECURRENT_NORM])
        in[FRL_RECURRENT_BIAS] = STACKED(direction, bias);
    in[FRL_RECURRENT_PROJECTION] = suited(x, direction->projection);
    in[FRL_RECURRENT_PROJECTION_BIAS] = suited(x, direction->projection_bias);
    return frl_layer_begin(graph, FRL_OP_RECURRENT, FRL_COUNT_OF(in), in);
}

/* ---- In floats ---- */

static double limit_of(float clip)
{
    return clip > 0 ? clip : INFINITY;
}

static void set_float_attributes(frl_layer *layer, const frl_direction *direction)
{
    static const struct {
        frl_activation activation;
        double alpha, beta;
    } rows[] = {
        [FRL_CELL_LINEAR] = {FRL_ACTIVATION_LINEAR, 1, 0},
        [FRL_CELL_RELU] = {FRL_ACTIVATION_CLAMP, 0, INFINITY},
        [FRL_CELL_RELU_N1_TO_1] = {FRL_ACTIVATION_CLAMP, -1, 1},
        [FRL_CELL_RELU6] = {FRL_ACTIVATION_CLAMP, 0, 6},
        [FRL_CELL_TANH] = {FRL_ACTIVATION_TANH},
        [FRL_CELL_SIGMOID] = {FRL_ACTIVATION_SIGMOID},
    };
    int64_t given = direction->activation;
    if (given < 0 || given >= (int64_t)FRL_COUNT_OF(rows) || !rows[given].activation) {
        frl_layer_unsupported(layer, "the activation %" PRId64 " is not implemented", given);
        return;
    }
    const double alpha = rows[given].alpha;
    const double beta = rows[given].beta;
    const double factors[] = {0, 0, alpha, beta, alpha, beta};
    const double limits[] = {INFINITY, limit_of(direction->cell_clip),
                             limit_of(direction->projection_clip)};
    frl_layer_set_ints(
        layer, FRL_ATTR_ACTIVATIONS,
        FRL_INTS(FRL_ACTIVATION_SIGMOID, rows[given].activation, rows[given].activation));
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, FRL_COUNT_OF(factors), factors);
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, FRL_COUNT_OF(limits), limits);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, 1e-8);
}

/* ---- In integers. Each factor is rounded as LiteRT rounds it. ---- */

/* 0 for an omitted operand. */
static float scale_of(const frl_layer *layer, const frl_tensor *tensor)
{
    if (tensor && tensor->quantisation.count != 1)
        frl_layer_unsupported(layer,
                              "'%s' has %zu scales, but an integer LSTM takes one for each tensor",
                              tensor->name, tensor->quantisation.count);
    return tensor && frl_is_quantised(tensor) ? frl_tensor_scale(tensor, 0) : 0;
}

/* A clip that is less than one step is none. */
static double stored_limit(const frl_layer *layer, float clip, const frl_tensor *like)
{
    float steps = truncf(clip / scale_of(layer, like));
    return steps >= 1 ? fmin(steps, (double)frl_type_max(like->type)) : INFINITY;
}

static void derive_gate(const frl_layer *layer, const frl_direction *direction,
                        const frl_gate *gate, double *scales)
{
    float input = scale_of(layer, direction->x);
    float hidden = scale_of(layer, direction->hidden);
    double cell = scale_of(layer, direction->cell_state);
    float sum = gate->norm ? gate->sum_scale : ldexpf(1, -FRL_GATE_BITS);
    scales[FRL_SCALE_INPUT] = scale_of(layer, gate->weights) * input / sum;
    scales[FRL_SCALE_RECURRENT] = scale_of(layer, gate->recurrent) * hidden / sum;
    scales[FRL_SCALE_PEEPHOLE] = (float)(cell * scale_of(layer, gate->peepholes) / sum);
    scales[FRL_SCALE_NORM] = ldexpf(scale_of(layer, gate->norm), FRL_GATE_BITS);
}

static void set_integer_attributes(frl_layer *layer, const frl_direction *direction)
{
    if (direction->activation != FRL_CELL_TANH || direction->cell == FRL_CELL_PLAIN) {
        frl_layer_unsupported(layer,
                              "an integer LSTM is implemented only with the activation TANH");
        return;
    }
    double scales[FRL_SCALE_COUNT] = {0};
    for (int gate = 0; gate < frl_gates_of(direction->cell).count; gate++)
        derive_gate(layer, direction, &direction->gates[gate], scales + gate);
    scales[FRL_SCALE_PRODUCT] = (float)(ldexp(1, -2 * FRL_UNIT_BITS) / direction->gated_scale);
    scales[FRL_SCALE_PROJECTION] = scale_of(layer, direction->projection) * direction->gated_scale /
                                   scale_of(layer, direction->hidden);
    const double limits[FRL_LIMIT_COUNT] = {
        INFINITY,
        stored_limit(layer, direction->cell_clip, direction->cell_state),
        stored_limit(layer, direction->projection_clip, direction->hidden),
    };
    frl_layer_set_floats(layer, FRL_ATTR_SCALES, FRL_SCALE_COUNT, scales);
    frl_layer_set_int(layer, FRL_ATTR_ZERO_POINT, direction->gated_zero_point);
    frl_layer_set_floats(layer, FRL_ATTR_LIMITS, FRL_LIMIT_COUNT, limits);
}

frl_layer *frl_lower_direction(frl_graph *graph, frl_direction direction)
{
    frl_layer *layer = frl_graph_failed(graph) ? NULL : begin(graph, &direction);
    if (!layer)
        return NULL;
    frl_layer_set_int(layer, FRL_ATTR_CELL, direction.cell);
    frl_layer_set_int(layer, FRL_ATTR_REVERSE, direction.reverse);
    if (frl_type_is_float(direction.x->type))
        set_float_attributes(layer, &direction);
    else
        set_integer_attributes(layer, &direction);
    return frl_layer_end(layer) ? layer : NULL;
}
