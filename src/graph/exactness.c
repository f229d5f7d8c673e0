#include "graph/exactness.h"

#include <math.h>

#include "graph/constant.h"
#include "graph/rules/quantised.h"

enum {
    /* A need for exactness starts with this reach. It loses one at each layer of trained weights,
     * and at each skip connection, since the values there are already rounded. */
    FULL_REACH = 4,
    SAMPLED_WEIGHTS = 256,
    LEAST_TRAINED = 8,
    LONGEST_PROOF = 6,
};

static const frl_exactness none = {0};
static const frl_exactness everywhere = {.anywhere = FULL_REACH};
static const frl_exactness at_zero = {.at_zero = FULL_REACH};

bool frl_tensor_needs_exact(const frl_tensor *tensor)
{
    return tensor->exactness.anywhere || tensor->exactness.at_zero;
}

static frl_exactness weakened(frl_exactness need)
{
    return (frl_exactness){(uint8_t)FRL_MAX(need.anywhere - 1, 0),
                           (uint8_t)FRL_MAX(need.at_zero - 1, 0)};
}

/* ---- What a layer itself decides ---- */

static double scalar_or_nan(const frl_tensor *tensor)
{
    bool known = tensor && tensor->data && frl_tensor_count(tensor) == 1;
    return known ? frl_load_float(tensor->data, tensor->type, 0) : NAN;
}

#define SQUARES_OFFSET 1e-12F

static double safe_offset(const frl_tensor *tensor, int steps);

static frl_exactness function_need(const frl_layer *layer, size_t input)
{
    double exponent = scalar_or_nan(frl_input(layer, 1));
    switch (frl_function_of(layer)) {
    case FRL_FN_EQUAL:
    case FRL_FN_NOT_EQUAL:
    case FRL_FN_LESS:
    case FRL_FN_LESS_EQUAL:
    case FRL_FN_GREATER:
    case FRL_FN_GREATER_EQUAL:
    case FRL_FN_FLOOR:
    case FRL_FN_CEIL:
    case FRL_FN_ROUND:
    case FRL_FN_FLOOR_DIV:
    case FRL_FN_MOD:
    case FRL_FN_REMAINDER:
    case FRL_FN_ASIN:
    case FRL_FN_ACOS:
    case FRL_FN_ACOSH:
    case FRL_FN_ATANH:
        return everywhere;
    case FRL_FN_SQRT:
        /* The root of a sum of squares is a norm, which magnifies no error. */
        return safe_offset(frl_input(layer, 0), LONGEST_PROOF) == SQUARES_OFFSET ? none : at_zero;
    case FRL_FN_SIGN:
    case FRL_FN_RSQRT:
    case FRL_FN_RECIPROCAL:
    case FRL_FN_LOG:
    case FRL_FN_ATAN2:
        return at_zero;
    case FRL_FN_DIV:
        return input == 1 ? at_zero : none;
    case FRL_FN_POW:
        /* A negative base has a power only if the exponent is whole. */
        if (input == 1)
            return scalar_or_nan(frl_input(layer, 0)) > 0 ? none : everywhere;
        return exponent >= 0 && exponent == floor(exponent) ? none : at_zero;
    default:
        return none;
    }
}

static bool has_decision(const frl_graph *body);

static frl_exactness own_need(const frl_layer *layer, size_t input)
{
    switch (layer->op) {
    case FRL_OP_UNARY:
    case FRL_OP_BINARY:
        return function_need(layer, input);
    case FRL_OP_CAST:
        return frl_type_is_float(layer->outputs[0]->type) ? none : everywhere;
    case FRL_OP_BITCAST:
    case FRL_OP_NON_ZERO:
        return everywhere;
    case FRL_OP_ARG_REDUCE:
    case FRL_OP_QUANTISE:
    case FRL_OP_TOP_K:
        /* Ties matter among counts, but do not last through trained weights. */
        return (frl_exactness){.anywhere = 1};
    case FRL_OP_GRID_SAMPLE:
        return input == 1 && !frl_layer_int(layer, FRL_ATTR_INTERPOLATION) ? everywhere : none;
    case FRL_OP_NORMALISE:
        return input == 0 && frl_layer_float(layer, FRL_ATTR_EPSILON) == 0 ? at_zero : none;
    default:
        return none;
    }
}

static bool bodies_decide(const frl_layer *layer)
{
    return (layer->op == FRL_OP_IF || layer->op == FRL_OP_LOOP) &&
           (has_decision(frl_layer_graph(layer, FRL_ATTR_BODY)) ||
            has_decision(frl_layer_graph(layer, FRL_ATTR_ELSE)));
}

static bool is_varying_float(const frl_tensor *tensor)
{
    return tensor && !tensor->is_constant && frl_type_is_float(tensor->type);
}

static bool has_decision(const frl_graph *body)
{
    for (const frl_layer *layer = body ? body->first : NULL; layer; layer = layer->next) {
        for (size_t i = 0; i < layer->input_count; i++) {
            frl_exactness need = is_varying_float(frl_input(layer, i)) ? own_need(layer, i) : none;
            if (need.anywhere || need.at_zero)
                return true;
        }
        if (bodies_decide(layer))
            return true;
    }
    return false;
}

/* ---- What a layer passes back from its results ---- */

/* Whether they seem to be integers, short binary fractions or a few repeated values. */
static bool samples_are_short(const frl_tensor *weights)
{
    const char *values = frl_constant_address(weights);
    size_t count = frl_tensor_count(weights);
    size_t size = frl_type_size(weights->type);
    double previous = 0;
    int long_values = 0;
    for (size_t i = 0; i < count && long_values < LEAST_TRAINED; i += count / SAMPLED_WEIGHTS + 1) {
        uint64_t element;
        int exponent;
        memcpy(&element, values + i * size, size);
        double value = fabs(frl_load_float(&element, weights->type, 0));
        double digits = frexp(value, &exponent) * 64;
        if (digits != floor(digits) && value != floor(value) && value != previous) {
            previous = value;
            long_values++;
        }
    }
    return long_values < LEAST_TRAINED;
}

bool frl_has_short_weights(const frl_layer *layer)
{
    const frl_tensor *weights = frl_input(layer, 1);
    if (weights && !weights->is_constant)
        weights = frl_input(layer, 0);
    while (weights && weights->is_constant && !frl_constant_address(weights))
        weights = frl_input(weights->recipe, 0);
    if (!weights || frl_is_quantised(weights))
        return false;
    if (!weights->is_constant)
        return true;
    frl_extent *extent = frl_constant_extent(weights);
    if (!extent)
        return samples_are_short(weights);
    if (!extent->shortness) {
        frl_error *error = frl_extent_hold(extent);
        if (error)
            return frl_graph_fail_with(layer->graph, error);
        extent->shortness = samples_are_short(weights) ? 1 : -1;
        frl_extent_let_go(extent);
    }
    return extent->shortness > 0;
}

static bool is_weighted(const frl_layer *layer)
{
    return layer->op == FRL_OP_CONV || layer->op == FRL_OP_TRANSPOSE_CONV ||
           layer->op == FRL_OP_MATMUL || layer->op == FRL_OP_EINSUM;
}

/* The least constant that, added to the tensor, keeps its errors from showing at zero. A sum of
 * squares has only the square of an error there. Infinity if the tensor may be negative. */
static double safe_offset(const frl_tensor *tensor, int steps)
{
    const frl_layer *layer = tensor->is_constant ? NULL : tensor->producer;
    if (!layer || !steps)
        return INFINITY;
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *y = frl_input(layer, 1);
    frl_function function = frl_function_of(layer);
    if (function == FRL_FN_SQUARE || function == FRL_FN_SQUARED_DIFFERENCE ||
        (function == FRL_FN_MUL && x == y) || (function == FRL_FN_POW && scalar_or_nan(y) == 2))
        return SQUARES_OFFSET;
    if (function == FRL_FN_ABS || function == FRL_FN_SQRT ||
        (layer->op == FRL_OP_BINARY && function == FRL_FN_MAX &&
         (scalar_or_nan(x) >= 0 || scalar_or_nan(y) >= 0)) ||
        (layer->op == FRL_OP_CLAMP && frl_layer_float(layer, FRL_ATTR_MIN) >= 0))
        return 1e-2F;
    bool sums = (layer->op == FRL_OP_REDUCE || layer->op == FRL_OP_POOL) &&
                (function == FRL_FN_ADD || function == FRL_FN_MEAN);
    bool scales = (function == FRL_FN_MUL || function == FRL_FN_DIV) && scalar_or_nan(y) > 0;
    bool keeps = layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_TRANSPOSE ||
                 layer->op == FRL_OP_UNSQUEEZE || layer->op == FRL_OP_CAST ||
                 layer->op == FRL_OP_BROADCAST;
    return sums || scales || keeps ? safe_offset(x, steps - 1) : INFINITY;
}

static bool keeps_exact_values(const frl_layer *layer)
{
    switch (layer->op) {
    case FRL_OP_SOFTMAX:
    case FRL_OP_NORMALISE:
    case FRL_OP_LOCAL_NORM:
    case FRL_OP_ATTENTION:
    case FRL_OP_CACHED_ATTENTION:
    case FRL_OP_RECURRENT:
    case FRL_OP_SHAPE:
    case FRL_OP_SUPPRESS:
    case FRL_OP_DETECT:
        return false;
    case FRL_OP_UNARY:
        return frl_function_of(layer) != FRL_FN_EXP && frl_function_of(layer) != FRL_FN_SIGMOID &&
               frl_function_of(layer) != FRL_FN_SOFTPLUS;
    default:
        return true;
    }
}

/* `depths` counts, for each tensor, the weighted layers on the longest path to it. */
static frl_exactness passed_need(const frl_layer *layer, size_t input, frl_exactness need,
                                 const uint32_t *depths)
{
    if ((!need.anywhere && !need.at_zero) || !keeps_exact_values(layer))
        return none;
    if (is_weighted(layer))
        return frl_has_short_weights(layer) ? need : weakened(need);
    if (layer->op != FRL_OP_BINARY)
        return need;
    const frl_tensor *x = frl_input(layer, input);
    const frl_tensor *other = frl_input(layer, !input);
    if (frl_function_of(layer) == FRL_FN_ADD && scalar_or_nan(other) > 0) {
        /* Even too small an epsilon leaves no zero whose sign could matter. */
        double offset = safe_offset(x, LONGEST_PROOF);
        if (isfinite(offset))
            need.at_zero = scalar_or_nan(other) >= offset ? 0 : weakened(need).at_zero;
    }
    return depths[x->id] < depths[other->id] ? weakened(need) : need;
}

static void mark_operands(frl_layer *layer, const uint32_t *depths)
{
    /* A loop's results are also what its body is given next. */
    bool decides = bodies_decide(layer);
    frl_exactness wanted = decides ? everywhere : none;
    for (size_t i = 0; i < layer->output_count; i++) {
        if (decides && layer->op == FRL_OP_LOOP && is_varying_float(layer->outputs[i]))
            layer->outputs[i]->exactness = everywhere;
        frl_exactness_join(&wanted, layer->outputs[i]->exactness);
    }
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *x = frl_input(layer, i);
        if (!is_varying_float(x))
            continue;
        frl_exactness_join(&x->exactness, own_need(layer, i));
        frl_exactness_join(&x->exactness, passed_need(layer, i, wanted, depths));
    }
    for (frl_attribute *attribute = layer->attributes; attribute; attribute = attribute->next) {
        if (is_varying_float(attribute->bound.tensor))
            attribute->bound.tensor->exactness = everywhere;
    }
}

void frl_mark_exactness(frl_graph *graph)
{
    if (frl_graph_failed(graph) || frl_allows_fast_math(graph))
        return;
    uint32_t *depths =
        frl_allocate(graph->builder->arena.allocator, (graph->tensor_count + 1) * sizeof *depths);
    if (!depths) {
        frl_graph_fail_with(graph, frl_out_of_memory());
        return;
    }
    FRL_EACH_LAYER (layer, graph) {
        uint32_t depth = 0;
        FRL_EACH_OPERAND (use, layer) {
            depth = FRL_MAX(depth, depths[use->tensor->id]);
            use->tensor->exactness = none;
        }
        for (size_t i = 0; i < layer->output_count; i++) {
            depths[layer->outputs[i]->id] = depth + is_weighted(layer);
            layer->outputs[i]->exactness = none;
        }
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        frl_port *port = graph->outputs[i];
        if (is_varying_float(port->use.tensor))
            frl_exactness_join(&port->use.tensor->exactness, port->declared.exactness);
    }
    for (frl_layer *layer = graph->last; layer; layer = layer->previous)
        mark_operands(layer, depths);
    frl_release(graph->builder->arena.allocator, depths);
}

void frl_pass_on_exactness(const frl_layer *layer, size_t first_id)
{
    for (frl_layer *part = layer->previous; part && part->id >= first_id; part = part->previous) {
        for (size_t i = 0; i < part->output_count; i++)
            frl_exactness_join(&part->outputs[i]->exactness, layer->outputs[0]->exactness);
    }
}

bool frl_may_round(const frl_tensor *tensor)
{
    uint8_t reach = FRL_MAX(tensor->exactness.anywhere, tensor->exactness.at_zero);
    if (!reach || reach == FULL_REACH)
        return !reach;
    /* A weaker need is for zeros, which every rewrite keeps, or for ties among exact sums. */
    const frl_layer *producer = tensor->producer;
    return !producer || !is_weighted(producer) || !frl_has_short_weights(producer);
}
