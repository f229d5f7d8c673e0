/* Measuring a difference, and saying whether rounding explains it. */
#include <math.h>

#include "inspect/comparison.h"

#define SINGLE_TOLERANCE 1e-4
#define COARSE_TOLERANCE 1e-2
#define INT8_INPUT_TOLERANCE 5e-2
/* Floats that are smaller than this count as this large. */
#define LEAST_SIZE 0.01
/* At most one in so many quantised floats lies near enough to a tie to round the other way. */
#define ELEMENTS_PER_TIE 20

static unsigned traits_of_type(frl_type type)
{
    if (!frl_type_is_float(type))
        return 0;
    return FRL_TRAIT_FLOATS | (frl_type_size(type) == 2 ? FRL_TRAIT_COARSE : 0);
}

static bool chooses(const frl_layer *layer)
{
    int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    return layer->op == FRL_OP_DETECT || function == FRL_FN_FLOOR || function == FRL_FN_CEIL ||
           function == FRL_FN_ROUND || function == FRL_FN_SIGN || function == FRL_FN_FLOOR_DIV ||
           function == FRL_FN_MOD || function == FRL_FN_REMAINDER;
}

/* Weights may be rearranged or cast between their dequantisation and their product. */
static bool allows_int8_input(const frl_tensor *weights)
{
    const frl_layer *layer = weights->producer;
    while (layer && (layer->op == FRL_OP_TRANSPOSE || layer->op == FRL_OP_RESHAPE ||
                     layer->op == FRL_OP_CAST))
        layer = frl_input(layer, 0)->producer;
    return layer && frl_layer_int(layer, FRL_ATTR_INT8_INPUT);
}

unsigned frl_traits_of_layer(const frl_layer *layer)
{
    unsigned traits = 0;
    FRL_EACH_OPERAND (use, layer)
        traits |= use->tensor->is_constant ? 0 : traits_of_type(use->tensor->type);
    bool reads_floats = traits && layer->op != FRL_OP_SHAPE;
    traits = reads_floats ? traits : 0;
    FRL_EACH_OPERAND (use, layer)
        traits |= reads_floats && allows_int8_input(use->tensor) ? FRL_TRAIT_INT8_INPUT : 0;
    for (size_t i = 0; i < layer->output_count; i++) {
        frl_type type = layer->outputs[i]->type;
        traits |= traits_of_type(type);
        traits |=
            reads_floats && (!frl_type_is_float(type) || chooses(layer)) ? FRL_TRAIT_JUMPS : 0;
    }
    return traits | frl_traits_of_graph(frl_layer_graph(layer, FRL_ATTR_BODY)) |
           frl_traits_of_graph(frl_layer_graph(layer, FRL_ATTR_ELSE));
}

static bool reads_only_constants(const frl_layer *layer)
{
    FRL_EACH_OPERAND (use, layer) {
        if (!use->tensor->is_constant)
            return false;
    }
    return true;
}

unsigned frl_traits_of_graph(const frl_graph *graph)
{
    unsigned traits = 0;
    for (const frl_layer *layer = graph ? graph->first : NULL; layer; layer = layer->next)
        traits |=
            FRL_TRAIT_SEVERAL | (reads_only_constants(layer) ? 0 : frl_traits_of_layer(layer));
    return traits;
}

/* Infinite where a NaN or an infinity is not matched. */
static double steps_between(const frl_tensor *got, const frl_tensor *wanted, size_t index)
{
    double a = frl_load_float(got->data, got->type, index);
    double b = frl_load_float(wanted->data, wanted->type, index);
    if (frl_type_is_integer(got->type) && frl_type_is_integer(wanted->type) && a == b)
        return frl_load_int(got->data, got->type, index) !=
               frl_load_int(wanted->data, wanted->type, index);
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

frl_gap frl_gap_between(const frl_tensor *like, const frl_tensor *got, const frl_tensor *wanted)
{
    if (!frl_same_shape(got, wanted))
        return (frl_gap){INFINITY, true, {got, wanted}};
    frl_gap gap = {.count = frl_tensor_count(got)};
    if (!gap.count ||
        (got->type == wanted->type && !memcmp(got->data, wanted->data, frl_tensor_bytes(got))))
        return gap;

    size_t scales = FRL_MAX(like->quantisation.count, 1);
    size_t run = 1;
    for (int axis = like->quantisation.axis + 1; scales > 1 && axis < got->rank; axis++)
        run *= (size_t)got->dims[axis];
    double squares = 0;
    double size = 0;
    for (size_t i = 0; i < gap.count; i++) {
        size_t channel = scales > 1 ? i / run % scales : 0;
        double scale = scales > 1 ? frl_tensor_scale(like, channel) : 1;
        double steps = steps_between(got, wanted, i);
        double real =
            frl_load_float(wanted->data, wanted->type, i) - frl_tensor_zero_point(like, channel);
        squares += steps ? (steps * scale) * (steps * scale) : 0;
        size += isfinite(real) ? (real * scale) * (real * scale) : 0;
        gap.differing += steps > 0;
        gap.worst = steps > gap.most_steps ? i : gap.worst;
        gap.most_steps = fmax(gap.most_steps, steps);
    }
    double least = frl_type_is_float(like->type) ? LEAST_SIZE * LEAST_SIZE * (double)gap.count : 0;
    size = fmax(size, least);
    gap.error = isinf(gap.most_steps) ? INFINITY : sqrt(squares / (size > 0 ? size : 1));
    gap.got = frl_load_float(got->data, got->type, gap.worst);
    gap.wanted = frl_load_float(wanted->data, wanted->type, gap.worst);
    return gap;
}

bool frl_may_round_inputs(const frl_comparison *self, unsigned traits)
{
    return (traits & FRL_TRAIT_INT8_INPUT) &&
           !frl_option_is(self->runner->network->options, "quantise_inputs", "never");
}

void frl_judge(const frl_comparison *self, frl_row *row, unsigned traits)
{
    const frl_gap *gap = &row->gap;
    bool is_float = frl_type_is_float(row->tensor->type);
    bool is_coarse = traits & FRL_TRAIT_COARSE;
    bool has_ties = (traits & FRL_TRAIT_JUMPS) && (traits & FRL_TRAIT_SEVERAL);
    double tolerance = 0;
    if (self->tolerance >= 0)
        tolerance = self->tolerance;
    else if (is_float && frl_may_round_inputs(self, traits))
        tolerance = INT8_INPUT_TOLERANCE;
    else if ((traits & FRL_TRAIT_FLOATS) && (is_coarse || (is_float && has_ties)))
        tolerance = COARSE_TOLERANCE;
    else if (is_float)
        tolerance = SINGLE_TOLERANCE;
    bool only_ties = self->tolerance < 0 && has_ties && !is_float && !gap->has_other_shape &&
                     frl_is_quantised(row->tensor) && gap->most_steps <= 1 &&
                     gap->differing <= frl_divide_up(gap->count, ELEMENTS_PER_TIE);
    row->is.tolerance = tolerance;
    row->is.departs = !(gap->error <= tolerance) && !only_ties;
}
