/* Activations that were exported in pieces. Each is x times a gate, where the gate is a line of one
 * function of a polynomial in x; multiplying these out makes the order of the pieces immaterial. */
#include <math.h>

#include "ferrule/backend.h"
#include "passes/rewrite.h"

#define TERMS 4
#define MOST_PIECES 24
/* Exporters write their constants to six or seven digits. */
#define TOLERANCE 1e-5
/* What rounding to float16 does to the worst of them, 1/6. */
#define FLOAT16_TOLERANCE 2.5e-4

typedef struct polynomial {
    double terms[TERMS]; /* from the constant one up */
} polynomial;

/* slope * x + offset */
typedef struct line {
    frl_tensor *x;
    double slope;
    double offset;
} line;

typedef struct product {
    double coefficient;
    size_t count;
    frl_tensor *factors[2];
} product;

/* The layers that a match has gone through. */
typedef struct match {
    size_t count;
    const frl_layer *pieces[MOST_PIECES];
    bool has_float16; /* among the constants, as the model stores them */
} match;

static bool is_near(double value, double expected)
{
    return fabs(value - expected) <= TOLERANCE * fabs(expected);
}

/* Multiplying out is safe only with constants that neither swallow nor overflow anything. */
static bool moderate_scalar(frl_tensor *constant, double *value)
{
    return frl_constant_scalar(constant, value) && fabs(*value) >= 0x1p-10 &&
           fabs(*value) <= 0x1p10;
}

static bool add_piece(match *self, const frl_layer *layer)
{
    if (!layer || self->count == MOST_PIECES || layer->outputs[0]->type != FRL_FLOAT32 ||
        frl_input(layer, 0)->type != FRL_FLOAT32)
        return false;
    self->pieces[self->count++] = layer;
    return true;
}

static bool multiply(const polynomial *a, const polynomial *b, polynomial *result)
{
    polynomial sum = {0};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                sum.terms[i + j] += a->terms[i] * b->terms[j];
            else if (a->terms[i] != 0 && b->terms[j] != 0)
                return false;
        }
    }
    *result = sum;
    return true;
}

static bool combine(frl_function function, const polynomial *a, const polynomial *b,
                    polynomial *result)
{
    if (function == FRL_FN_MUL || function == FRL_FN_SQUARE)
        return multiply(a, function == FRL_FN_MUL ? b : a, result);
    if (function == FRL_FN_DIV)
        return b->terms[0] != 0 && b->terms[1] == 0 && b->terms[2] == 0 && b->terms[3] == 0 &&
               multiply(a, &(polynomial){{1 / b->terms[0]}}, result);
    for (int i = 0; i < TERMS; i++) {
        double other = function == FRL_FN_SUB ? -b->terms[i] : b->terms[i];
        if (i && a->terms[i] * other < 0) /* infinities do not cancel */
            return false;
        result->terms[i] = function == FRL_FN_NEG ? -a->terms[i] : a->terms[i] + other;
    }
    return function == FRL_FN_ADD || function == FRL_FN_SUB || function == FRL_FN_NEG;
}

static bool polynomial_of(match *self, frl_tensor *y, const frl_tensor *x, polynomial *result);

/* What the layer computes from `x`, before any clamp. */
static bool layer_polynomial(match *self, const frl_layer *layer, const frl_tensor *x,
                             polynomial *result)
{
    polynomial a;
    polynomial b = {0};
    if (layer->op == FRL_OP_CLAMP)
        return polynomial_of(self, frl_input(layer, 0), x, result);
    return (layer->op == FRL_OP_UNARY || layer->op == FRL_OP_BINARY) &&
           polynomial_of(self, frl_input(layer, 0), x, &a) &&
           (layer->op == FRL_OP_UNARY || polynomial_of(self, frl_input(layer, 1), x, &b)) &&
           combine(frl_function_of(layer), &a, &b, result);
}

static bool polynomial_of(match *self, frl_tensor *y, const frl_tensor *x, polynomial *result)
{
    *result = (polynomial){{0, y == x}};
    const frl_tensor *stored = frl_tensor_narrow_source(y);
    self->has_float16 |= stored && stored->type == FRL_FLOAT16;
    if (y == x || y->is_constant)
        return y == x || moderate_scalar(y, &result->terms[0]);
    const frl_layer *layer = frl_feeder(y, 0);
    return add_piece(self, layer) && !frl_is_clamped(layer) &&
           layer_polynomial(self, layer, x, result);
}

/* Takes the line back through one layer of a tensor and a scalar, if that keeps it a line. */
static bool extend_line(line *through, const frl_layer *layer)
{
    frl_tensor *constant;
    frl_tensor *x = layer->op == FRL_OP_BINARY ? frl_split_operands(layer, &constant) : NULL;
    double value;
    match unused = {0};
    polynomial own;
    if (!x || !frl_constant_scalar(constant, &value) || !layer_polynomial(&unused, layer, x, &own))
        return false;
    *through =
        (line){x, through->slope * own.terms[1], through->offset + through->slope * own.terms[0]};
    return true;
}

/* `y` as a line of the earliest tensor that it can, through layers that nothing else reads. */
static line line_of(match *self, frl_tensor *y)
{
    line through = {y, 1, 0};
    for (;;) {
        const frl_layer *layer = frl_sole_feeder(through.x, FRL_OP_BINARY);
        line longer = through;
        if (!layer || frl_is_clamped(layer) || !extend_line(&longer, layer) ||
            !add_piece(self, layer))
            return through;
        through = longer;
    }
}

static bool is_product(const frl_layer *layer)
{
    return layer && layer->op == FRL_OP_BINARY && !frl_is_clamped(layer) &&
           (frl_function_of(layer) == FRL_FN_MUL || frl_function_of(layer) == FRL_FN_DIV);
}

static bool add_factors(match *self, product *whole, const frl_layer *layer)
{
    if (!add_piece(self, layer))
        return false;
    for (size_t i = 0; i < 2; i++) {
        frl_tensor *operand = frl_input(layer, i);
        const frl_layer *inner = frl_sole_feeder(operand, FRL_OP_BINARY);
        bool divides = i && frl_function_of(layer) == FRL_FN_DIV;
        double value;
        if (moderate_scalar(operand, &value))
            whole->coefficient *= divides ? 1 / value : value;
        else if (divides ||
                 (is_product(inner) ? !add_factors(self, whole, inner) : whole->count == 2))
            return false;
        else if (!is_product(inner))
            whole->factors[whole->count++] = operand;
    }
    return true;
}

static bool is_polynomial(const match *self, const polynomial *found, double sign,
                          polynomial expected)
{
    const double tolerance = self->has_float16 ? FLOAT16_TOLERANCE : TOLERANCE;
    for (int i = 0; i < TERMS; i++) {
        if (!(fabs(found->terms[i] - sign * expected.terms[i]) <=
              tolerance * fabs(expected.terms[i])))
            return false;
    }
    return true;
}

/* Whether the layer's bounds, times `slope`, are 0 and 1. */
static bool spans_unit(const frl_layer *layer, double slope)
{
    return slope > 0 && frl_layer_float(layer, FRL_ATTR_MIN) == 0 &&
           is_near(slope * frl_layer_float(layer, FRL_ATTR_MAX), 1);
}

/* The activation that is x * (slope * gate + offset), or 0. */
static frl_function activation_of(match *self, const frl_tensor *x, line outer)
{
    static const struct {
        frl_function gate;
        double slope;
        double offset;
        polynomial argument;
        frl_function activation;
    } forms[] = {
        {FRL_FN_SIGMOID, 1, 0, {{0, 1}}, FRL_FN_SILU},
        {FRL_FN_ERF, 0.5, 0.5, {{0, M_SQRT1_2}}, FRL_FN_GELU},
        {FRL_FN_TANH, 0.5, 0.5, {{0, 0.7978845608, 0, 0.7978845608 * 0.044715}}, FRL_FN_GELU_TANH},
    };
    const frl_layer *gate = frl_sole_feeder(outer.x, 0);
    polynomial found;
    if (!gate || (gate->op != FRL_OP_UNARY && !frl_is_clamped(gate)) || !add_piece(self, gate))
        return 0;
    if (gate->op != FRL_OP_UNARY) {
        double top = frl_layer_float(gate, FRL_ATTR_MAX);
        bool is_hard = spans_unit(gate, outer.slope) && outer.offset == 0 &&
                       layer_polynomial(self, gate, x, &found) &&
                       is_polynomial(self, &found, top, (polynomial){{0.5, 1.0 / 6}});
        return is_hard ? FRL_FN_HARD_SWISH : 0;
    }
    if (!polynomial_of(self, frl_input(gate, 0), x, &found))
        return 0;
    if (frl_function_of(gate) == FRL_FN_HARD_SIGMOID) {
        bool is_hard = frl_input(gate, 0) == x && outer.offset == 0 && is_near(outer.slope, 1) &&
                       is_near(frl_layer_float(gate, FRL_ATTR_ALPHA), 1.0 / 6) &&
                       is_near(frl_layer_float(gate, FRL_ATTR_BETA), 0.5);
        return is_hard ? FRL_FN_HARD_SWISH : 0;
    }
    for (size_t i = 0; i < FRL_COUNT_OF(forms); i++) {
        /* erf and tanh are odd, and 1 - erf(-x) is how erfc is spelt. */
        double sign = forms[i].offset != 0 && outer.slope < 0 ? -1 : 1;
        if (frl_function_of(gate) == forms[i].gate && is_near(outer.slope, sign * forms[i].slope) &&
            is_near(outer.offset, forms[i].offset) &&
            is_polynomial(self, &found, sign, forms[i].argument))
            return forms[i].activation;
    }
    return 0;
}

static frl_layer *begin_unary(const match *self, frl_function function, frl_tensor *x)
{
    for (size_t i = 0; i < self->count; i++)
        frl_edit_include(self->pieces[i]);
    frl_layer *unary = frl_begin_on(FRL_OP_UNARY, x);
    frl_layer_set_int(unary, FRL_ATTR_FUNCTION, function);
    return unary;
}

bool frl_recognise_gated(frl_layer *layer)
{
    match common = {0};
    product whole = {.coefficient = 1};
    if (!is_product(layer) || !frl_may_round(layer->outputs[0]) ||
        !add_factors(&common, &whole, layer) || whole.count != 2)
        return false;
    for (size_t side = 0; side < 2; side++) {
        match self = common;
        frl_tensor *x = whole.factors[side];
        line outer = line_of(&self, whole.factors[!side]);
        outer.slope *= whole.coefficient;
        outer.offset *= whole.coefficient;
        frl_function function = activation_of(&self, x, outer);
        if (function && frl_same_shape(x, layer->outputs[0]))
            return frl_replace(layer, frl_layer_end(begin_unary(&self, function, x)));
    }
    return false;
}

/* A line that is held within 0 and some top, and then scaled so that the top is 1. */
bool frl_recognise_hard_sigmoid(frl_layer *layer)
{
    match self = {0};
    line outer = {layer->outputs[0], 1, 0};
    const frl_layer *gate = layer;
    if (!frl_may_round(layer->outputs[0]))
        return false;
    if (is_product(layer) && extend_line(&outer, layer) && add_piece(&self, layer))
        gate = frl_sole_feeder(outer.x, 0);
    if (!gate || (gate->op != FRL_OP_CLAMP && gate->op != FRL_OP_BINARY) ||
        !spans_unit(gate, outer.slope) || !add_piece(&self, gate))
        return false;

    line own = {frl_input(gate, 0), 1, 0};
    if (gate->op == FRL_OP_BINARY && !extend_line(&own, gate))
        return false;
    line inner = line_of(&self, own.x);
    double alpha = outer.slope * own.slope * inner.slope;
    double beta = outer.slope * (own.slope * inner.offset + own.offset);
    if (!is_near(beta, 0.5) || !isfinite(alpha) || !frl_same_shape(inner.x, layer->outputs[0]))
        return false;
    frl_layer *unary = begin_unary(&self, FRL_FN_HARD_SIGMOID, inner.x);
    frl_layer_set_float(unary, FRL_ATTR_ALPHA, alpha);
    frl_layer_set_float(unary, FRL_ATTR_BETA, beta);
    return frl_replace(layer, frl_layer_end(unary));
}
