/* Layer and RMS normalisation that were exported in pieces. Their scale and bias are folded in
 * afterwards, as a convolution's are. */
#include "passes/rewrite.h"

/* The layers of sqrt(mean(square) + epsilon), or of its reciprocal. */
typedef struct deviation {
    const frl_layer *root;
    const frl_layer *sum; /* NULL without an epsilon */
    const frl_layer *mean;
    const frl_layer *square;
    double epsilon;
} deviation;

static const frl_layer *made_by(const frl_tensor *tensor, frl_op op, frl_function function)
{
    const frl_layer *layer = frl_feeder(tensor, op);
    bool suits = layer && frl_function_of(layer) == function && !frl_is_clamped(layer) &&
                 tensor->type == FRL_FLOAT32 && frl_input(layer, 0)->type == FRL_FLOAT32;
    return suits ? layer : NULL;
}

static const frl_layer *mean_of(const frl_tensor *tensor)
{
    const frl_layer *mean = made_by(tensor, FRL_OP_REDUCE, FRL_FN_MEAN);
    return mean && frl_input(mean, 0)->rank == tensor->rank && frl_layer_has(mean, FRL_ATTR_AXES)
               ? mean
               : NULL;
}

static bool find_deviation(const frl_tensor *tensor, frl_function root, deviation *found)
{
    *found = (deviation){.root = made_by(tensor, FRL_OP_UNARY, root)};
    const frl_tensor *variance = found->root ? frl_input(found->root, 0) : NULL;
    found->sum = made_by(variance, FRL_OP_BINARY, FRL_FN_ADD);
    if (found->sum) {
        frl_tensor *constant;
        variance = frl_split_operands(found->sum, &constant);
        if (!variance || !frl_constant_scalar(constant, &found->epsilon) ||
            !(found->epsilon >= 0) || !frl_same_shape(variance, tensor))
            return false;
    }
    found->mean = mean_of(variance);
    const frl_tensor *squares = found->mean ? frl_input(found->mean, 0) : NULL;
    found->square = made_by(squares, FRL_OP_UNARY, FRL_FN_SQUARE);
    if (!found->square)
        found->square = made_by(squares, FRL_OP_BINARY, FRL_FN_SQUARED_DIFFERENCE);
    return found->square != NULL;
}

/* If the layer's operands are x and its mean over the deviation's axes, the layer of that mean. */
static const frl_layer *centring_mean(const frl_layer *difference, const deviation *spread)
{
    const frl_layer *mean = difference ? mean_of(frl_input(difference, 1)) : NULL;
    bool centres = mean && frl_input(mean, 0) == frl_input(difference, 0) &&
                   frl_same_attributes(mean, spread->mean);
    return centres ? mean : NULL;
}

/* The mean that the squares were taken about, if they were. */
static const frl_layer *centre_of(const deviation *spread)
{
    const frl_layer *square = spread->square;
    return centring_mean(square->op == FRL_OP_BINARY
                             ? square
                             : made_by(frl_input(square, 0), FRL_OP_BINARY, FRL_FN_SUB),
                         spread);
}

static void include(size_t count, const frl_layer *const *layers)
{
    for (size_t i = 0; i < count; i++) {
        if (layers[i])
            frl_edit_include(layers[i]);
    }
}

static frl_tensor *normalise(frl_function function, const deviation *spread, frl_tensor *x,
                             frl_tensor *scale, frl_tensor *bias)
{
    const frl_layer *centre = function == FRL_FN_STANDARDISE ? centre_of(spread) : NULL;
    const frl_layer *difference = centre ? frl_feeder(frl_input(spread->square, 0), 0) : NULL;
    if (spread->square->op == FRL_OP_BINARY)
        difference = NULL;
    const frl_layer *pieces[] = {centre,       difference,  spread->square,
                                 spread->mean, spread->sum, spread->root};
    include(FRL_COUNT_OF(pieces), pieces);

    size_t count;
    const int64_t *axes = frl_layer_ints(spread->mean, FRL_ATTR_AXES, &count);
    frl_layer *layer = frl_layer_begin(x->graph, FRL_OP_NORMALISE, FRL_TENSORS(x, scale, bias));
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, count, axes);
    frl_layer_set_float(layer, FRL_ATTR_EPSILON, spread->epsilon);
    return frl_layer_end(layer);
}

/* v / deviation, where v is x or x less its mean. */
static bool recognise_quotient(frl_layer *layer, size_t side, frl_function root)
{
    frl_tensor *v = frl_input(layer, side);
    deviation spread;
    if (!find_deviation(frl_input(layer, !side), root, &spread))
        return false;
    const frl_layer *difference = made_by(v, FRL_OP_BINARY, FRL_FN_SUB);
    const frl_layer *centre = centring_mean(difference, &spread);
    if (centre && centre == centre_of(&spread)) {
        frl_edit_include(difference);
        return frl_replace(
            layer, normalise(FRL_FN_STANDARDISE, &spread, frl_input(centre, 0), NULL, NULL));
    }
    return spread.square->op == FRL_OP_UNARY && frl_input(spread.square, 0) == v &&
           frl_replace(layer, normalise(FRL_FN_RMS, &spread, v, NULL, NULL));
}

static frl_tensor *other_operand(const frl_layer *layer, const frl_tensor *operand)
{
    if (frl_input(layer, 0) == operand)
        return frl_input(layer, 1);
    return frl_input(layer, 1) == operand ? frl_input(layer, 0) : NULL;
}

/* TensorFlow's x * factor + (bias - mean * factor), where factor is scale / deviation. */
static bool recognise_sum(frl_layer *layer, size_t side)
{
    const frl_layer *scaled = made_by(frl_input(layer, side), FRL_OP_BINARY, FRL_FN_MUL);
    const frl_layer *shift = made_by(frl_input(layer, !side), FRL_OP_BINARY, FRL_FN_SUB);
    const frl_layer *moved = shift ? made_by(frl_input(shift, 1), FRL_OP_BINARY, FRL_FN_MUL) : NULL;
    if (!scaled || !moved || !frl_input(shift, 0)->is_constant)
        return false;
    size_t shared = other_operand(moved, frl_input(scaled, 1)) != NULL;
    frl_tensor *factor = frl_input(scaled, shared);
    frl_tensor *x = frl_input(scaled, !shared);
    frl_tensor *scale = NULL;
    const frl_layer *weighted = made_by(factor, FRL_OP_BINARY, FRL_FN_MUL);
    deviation spread;
    if (!find_deviation(weighted ? frl_split_operands(weighted, &scale) : factor, FRL_FN_RSQRT,
                        &spread))
        return false;
    const frl_layer *centre = centre_of(&spread);
    if (!centre || frl_input(centre, 0) != x || !frl_same_shape(x, layer->outputs[0]) ||
        other_operand(moved, factor) != centre->outputs[0])
        return false;
    const frl_layer *pieces[] = {weighted, scaled, moved, shift};
    include(FRL_COUNT_OF(pieces), pieces);
    return frl_replace(layer,
                       normalise(FRL_FN_STANDARDISE, &spread, x, scale, frl_input(shift, 0)));
}

bool frl_recognise_normalisation(frl_layer *layer)
{
    if (frl_is_clamped(layer) || !frl_may_round(layer->outputs[0]))
        return false;
    switch (frl_function_of(layer)) {
    case FRL_FN_DIV:
        return recognise_quotient(layer, 0, FRL_FN_SQRT);
    case FRL_FN_MUL:
        return recognise_quotient(layer, 0, FRL_FN_RSQRT) ||
               recognise_quotient(layer, 1, FRL_FN_RSQRT);
    case FRL_FN_ADD:
        return recognise_sum(layer, 0) || recognise_sum(layer, 1);
    default:
        return false;
    }
}
