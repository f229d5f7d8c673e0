/* A RESCALE, and the integer arithmetic before it that one quantised layer can do with it. The
 * layers that were raised for that arithmetic are then left unused. */
#include "formats/tosa/raise/raise.h"
#include "graph/edit.h"
#include "numerics/fixed_point.h"

typedef struct side {
    frl_type type;
    int64_t zero_point;
} side;

static side side_of(const tosa_value *zero_point, bool is_unsigned)
{
    frl_type type = is_unsigned ? frl_tosa_unsigned_type(zero_point->type)
                                : frl_tosa_host_type(zero_point->type);
    int64_t value = frl_tosa_int(zero_point, 0);
    return (side){type, is_unsigned ? value & frl_type_max(type) : value};
}

static frl_tensor *input_of(const tosa_raiser *self, const tosa_op *rescale)
{
    side input = side_of(frl_tosa_input(rescale, 3), rescale->attributes.input_unsigned);
    return frl_tosa_encoded(self, frl_tosa_input(rescale, 0), input.type, input.zero_point);
}

static frl_rounding rounding_of(const tosa_op *rescale)
{
    return rescale->attributes.rounding == TOSA_DOUBLE_ROUND ? FRL_ROUNDING_DOUBLE
                                                             : FRL_ROUNDING_SINGLE;
}

static frl_multiplier factor_of(const tosa_op *rescale, size_t channel)
{
    return (frl_multiplier){(int32_t)frl_tosa_int(frl_tosa_input(rescale, 1), channel),
                            (int32_t)frl_tosa_int(frl_tosa_input(rescale, 2), channel)};
}

static size_t factor_count(const tosa_op *rescale)
{
    return frl_tosa_count(frl_tosa_input(rescale, 1));
}

static double real_factor(frl_multiplier by)
{
    return ldexp(by.multiplier, -by.shift);
}

static void set_factors(frl_layer *layer, const tosa_op *rescale)
{
    size_t count = factor_count(rescale);
    double *scales = frl_graph_allocate(layer->graph, count, sizeof *scales);
    int64_t *fixed = frl_graph_allocate(layer->graph, count, 2 * sizeof *fixed);
    if (!scales || !fixed)
        return;
    for (size_t i = 0; i < count; i++) {
        frl_multiplier by = factor_of(rescale, i);
        scales[i] = (float)real_factor(by);
        fixed[i] = by.multiplier;
        fixed[count + i] = by.shift;
    }
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_SCALES, count, scales});
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_MULTIPLIERS, count, fixed});
    frl_layer_put_attribute(layer, &(frl_attribute){FRL_ATTR_SHIFTS, count, fixed + count});
}

/* ---- Looking back ---- */

/* The operator behind an operand, unless a variable's later value could be taken for an earlier. */
static const tosa_op *behind(const tosa_op *op, size_t input)
{
    const tosa_value *operand = frl_tosa_input(op, input);
    const tosa_op *producer = operand->variable ? NULL : operand->producer;
    for (size_t i = 0; producer && i < producer->inputs.count; i++) {
        if (frl_tosa_input(producer, i)->variable)
            return NULL;
    }
    return producer;
}

static bool is_rescale_to_int32(const tosa_op *op)
{
    return op && op->code == TOSA_RESCALE && factor_count(op) == 1 &&
           frl_tosa_output(op)->type == TOSA_INT32;
}

static bool widens(const tosa_op *op)
{
    return is_rescale_to_int32(op) && frl_tosa_input(op, 0)->type <= TOSA_INT16;
}

/* The bits by which a RESCALE only shifts narrow values left, without saturating; or -1. */
static int left_shift_of(const tosa_op *op)
{
    if (!widens(op))
        return -1;
    frl_multiplier by = factor_of(op, 0);
    if (!frl_is_power_of_two((size_t)by.multiplier))
        return -1;
    int bits = __builtin_ctz((unsigned)by.multiplier) - by.shift;
    return bits >= 0 && bits <= (frl_tosa_input(op, 0)->type == TOSA_INT8 ? 22 : 15) ? bits : -1;
}

/* An operand of a quantised sum: what `source` reads, shifted left and then rescaled by `last`. */
typedef struct term {
    const tosa_op *source;
    int left_shift;
    const tosa_op *last; /* NULL if the shift is all */
} term;

static term term_of(const tosa_op *sum, size_t input)
{
    const tosa_op *last = behind(sum, input);
    if (left_shift_of(last) >= 0)
        return (term){last, left_shift_of(last)};
    const tosa_op *first = is_rescale_to_int32(last) ? behind(last, 0) : NULL;
    return left_shift_of(first) >= 0 ? (term){first, left_shift_of(first), last} : (term){0};
}

/* The term's factor after a shift by `common`. Its shift is 0 if the layer cannot have it. */
static frl_multiplier factor_within(term operand, int common, frl_rounding rounding)
{
    if (!operand.last)
        return (frl_multiplier){1 << 30, 30 + common - operand.left_shift};
    frl_multiplier by = factor_of(operand.last, 0);
    bool fits = operand.left_shift == common && by.shift >= 31 &&
                (by.shift == 31 || rounding_of(operand.last) == rounding);
    return fits ? by : (frl_multiplier){0};
}

static frl_layer *begin_binary(const tosa_raiser *self, const tosa_op *op, const tosa_op *left,
                               const tosa_op *right)
{
    frl_layer *layer = frl_layer_begin(self->graph, FRL_OP_BINARY,
                                       FRL_TENSORS(input_of(self, left), input_of(self, right)));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, frl_tosa_row(op->code)->function);
    return layer;
}

static frl_layer *begin_sum(const tosa_raiser *self, const tosa_op *sum, const tosa_op *rescale)
{
    term a = term_of(sum, 0);
    term b = term_of(sum, 1);
    if (!a.source || !b.source ||
        frl_tosa_input(a.source, 0)->type != frl_tosa_input(b.source, 0)->type)
        return NULL;
    int common = FRL_MAX(a.left_shift, b.left_shift);
    frl_multiplier by[] = {factor_within(a, common, rounding_of(rescale)),
                           factor_within(b, common, rounding_of(rescale)), factor_of(rescale, 0)};
    if (!by[0].shift || !by[1].shift)
        return NULL;
    frl_layer *layer = begin_binary(self, sum, a.source, b.source);
    frl_layer_set_int(layer, FRL_ATTR_LEFT_SHIFT, common);
    frl_layer_set_ints(layer, FRL_ATTR_MULTIPLIERS,
                       FRL_INTS(by[0].multiplier, by[1].multiplier, by[2].multiplier));
    frl_layer_set_ints(layer, FRL_ATTR_SHIFTS, FRL_INTS(by[0].shift, by[1].shift, by[2].shift));
    double outer = ldexp(real_factor(by[2]), common);
    frl_layer_set_floats(
        layer, FRL_ATTR_SCALES, 2,
        (double[]){(float)(real_factor(by[0]) * outer), (float)(real_factor(by[1]) * outer)});
    return layer;
}

static frl_layer *begin_reduction(const tosa_raiser *self, const tosa_op *op)
{
    int64_t axes[FRL_MAX_RANK];
    size_t count = 0;
    for (unsigned seen = 0; op && op->code == TOSA_REDUCE_SUM; op = behind(op, 0)) {
        if (seen >> op->attributes.axis & 1)
            return NULL;
        seen |= 1U << op->attributes.axis;
        axes[count++] = op->attributes.axis;
    }
    if (left_shift_of(op) != 0)
        return NULL;
    frl_layer *layer = frl_begin_on(FRL_OP_REDUCE, input_of(self, op));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_ADD);
    frl_layer_set_int(layer, FRL_ATTR_KEEP_DIMS, true);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, count, axes);
    return layer;
}

static frl_layer *begin_folded(const tosa_raiser *self, const tosa_op *op, const tosa_op *rescale)
{
    tosa_rule *rule = frl_tosa_row(op->code)->rule;
    if (rule == frl_tosa_conv_rule || rule == frl_tosa_matmul_rule)
        return frl_tosa_begin_product(self, op);
    if (factor_count(rescale) != 1)
        return NULL;
    if (op->code == TOSA_ADD || op->code == TOSA_SUB)
        return begin_sum(self, op, rescale);
    if (op->code == TOSA_MUL && !frl_tosa_scalar(op, 2) && !left_shift_of(behind(op, 0)) &&
        !left_shift_of(behind(op, 1)))
        return begin_binary(self, op, behind(op, 0), behind(op, 1));
    return op->code == TOSA_REDUCE_SUM ? begin_reduction(self, op) : NULL;
}

frl_tensor *frl_tosa_raise_rescale(const tosa_raiser *self, const tosa_op *op)
{
    frl_tensor *softmax = frl_tosa_raise_softmax(self, op);
    if (softmax)
        return softmax;
    const tosa_value *x = frl_tosa_input(op, 0);
    const tosa_op *producer = behind(op, 0);
    bool may_fold = producer && x->use_count == 1 && frl_tosa_output(op)->type != TOSA_INT32;
    frl_layer *layer = may_fold ? begin_folded(self, producer, op) : NULL;
    if (layer) {
        layer->origins = x->raised->producer->origins;
        frl_layer_inherit(layer, &(frl_layer){.origins = self->graph->origins});
    } else {
        layer = frl_begin_on(FRL_OP_RESCALE, input_of(self, op));
    }
    if (layer && !frl_layer_has(layer, FRL_ATTR_MULTIPLIERS))
        set_factors(layer, op);
    frl_layer_set_int(layer, FRL_ATTR_ROUNDING, rounding_of(op));
    side output = side_of(frl_tosa_input(op, 4), op->attributes.output_unsigned);
    return frl_end_like(layer, frl_tosa_encoding(self->graph, output.type, output.zero_point));
}
