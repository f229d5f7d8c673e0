/* Layer and RMS normalisation that were exported in pieces. Their scale and bias are folded in
 * afterwards, as a convolution's are. */
#include "passes/rewrite.h"

enum {
    MOST_PIECES = 24,
    MOST_FACTOR_DEPTH = 4,
};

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

static frl_tensor *unreshaped(const frl_tensor *tensor)
{
    const frl_layer *reshape = frl_feeder(tensor, FRL_OP_RESHAPE);
    return reshape ? frl_input(reshape, 0) : (frl_tensor *)tensor;
}

static const frl_layer *mean_of(const frl_tensor *tensor)
{
    const frl_layer *mean = made_by(unreshaped(tensor), FRL_OP_REDUCE, FRL_FN_MEAN);
    return mean && frl_layer_has(mean, FRL_ATTR_AXES) ? mean : NULL;
}

/* `shape` is a reshape of `whole`. Makes it the same reshape of an operand that broadcasts to
 * `whole`, unless one of its axes has both repeats and different values. */
static bool narrow_to(frl_dims *shape, const frl_tensor *operand, const frl_tensor *whole)
{
    int64_t inner = 1;
    for (int axis = shape->rank; axis-- > 0;) {
        const int64_t outer = inner * shape->dims[axis];
        bool repeats = false;
        bool varies = false;
        int64_t start = 1;
        for (int back = 1; back <= whole->rank; back++) {
            const int64_t end = start * whole->dims[whole->rank - back];
            const bool is_kept = back <= operand->rank && operand->dims[operand->rank - back] > 1;
            if (FRL_MAX(start, inner) < FRL_MIN(end, outer))
                *(is_kept ? &varies : &repeats) = true;
            start = end;
        }
        if (repeats && varies)
            return false;
        shape->dims[axis] = varies ? shape->dims[axis] : 1;
        inner = outer;
    }
    return true;
}

/* Whether that is the shape of a mean's result, with the axes that it reduced kept. */
static bool is_shape_of(frl_dims shape, const frl_layer *mean)
{
    frl_dims kept = frl_dims_of(frl_input(mean, 0));
    const frl_list axes = frl_list_of(mean, FRL_ATTR_AXES);
    for (size_t i = 0; i < axes.count; i++)
        kept.dims[axes.values[i]] = 1;
    return !memcmp(shape.dims, kept.dims, (size_t)kept.rank * sizeof *kept.dims);
}

/* Whether an operand of a layer gives each element of the mean's input that element's own mean, or
 * whatever is made from it. The layer's output is like that input. */
static bool lines_up(const frl_layer *layer, size_t side, const frl_layer *mean)
{
    frl_dims shape = frl_dims_of(frl_input(mean, 0));
    return frl_same_shape(layer->outputs[0], frl_input(mean, 0)) &&
           narrow_to(&shape, frl_input(layer, side), layer->outputs[0]) && is_shape_of(shape, mean);
}

static bool find_deviation(const frl_tensor *tensor, frl_function root, deviation *found)
{
    *found = (deviation){.root = made_by(unreshaped(tensor), FRL_OP_UNARY, root)};
    const frl_tensor *variance = found->root ? unreshaped(frl_input(found->root, 0)) : NULL;
    found->sum = made_by(variance, FRL_OP_BINARY, FRL_FN_ADD);
    if (found->sum) {
        frl_tensor *constant;
        variance = frl_split_operands(found->sum, &constant);
        if (!variance || !frl_constant_scalar(constant, &found->epsilon) || !(found->epsilon >= 0))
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
                   lines_up(difference, 1, mean) && lines_up(difference, 1, spread->mean);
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

static frl_tensor *normalise(frl_function function, const deviation *spread, frl_tensor *x)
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
    frl_layer *layer = frl_begin_on(FRL_OP_NORMALISE, x);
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
    if (!find_deviation(frl_input(layer, !side), root, &spread) ||
        !lines_up(layer, !side, spread.mean))
        return false;
    const frl_layer *difference = made_by(v, FRL_OP_BINARY, FRL_FN_SUB);
    const frl_layer *centre = centring_mean(difference, &spread);
    if (centre && centre == centre_of(&spread)) {
        frl_edit_include(difference);
        return frl_replace(layer, normalise(FRL_FN_STANDARDISE, &spread, frl_input(centre, 0)));
    }
    return spread.square->op == FRL_OP_UNARY && frl_input(spread.square, 0) == v &&
           frl_replace(layer, normalise(FRL_FN_RMS, &spread, v));
}

/* A constant, and how it broadcasts against the norm's input. */
typedef struct affine_part {
    frl_tensor *values;
    frl_dims shape;
} affine_part;

/* What a sum of products has turned out to hold. */
typedef struct expansion {
    deviation spread;
    const frl_layer *centre;
    bool has_scaled, has_moved; /* x * scale / deviation, and the same of -mean */
    affine_part scale, bias;
    size_t piece_count;
    const frl_layer *pieces[MOST_PIECES];
} expansion;

typedef struct term {
    bool is_negative;
    int inputs, means, roots;
    affine_part constant;
} term;

static bool note_piece(expansion *whole, const frl_layer *layer)
{
    if (whole->piece_count == MOST_PIECES)
        return false;
    whole->pieces[whole->piece_count++] = layer;
    return true;
}

static bool is_carrier(const frl_layer *layer)
{
    return layer && (layer->op == FRL_OP_RESHAPE || layer->op == FRL_OP_BROADCAST);
}

static bool add_constant(term *product, frl_tensor *constant, frl_dims shape)
{
    double value;
    if (frl_constant_scalar(constant, &value) && value == -1) {
        product->is_negative ^= true;
        return true;
    }
    const bool is_first = !product->constant.values;
    product->constant = (affine_part){constant, shape};
    return is_first && constant->type == FRL_FLOAT32;
}

static bool add_factors(expansion *whole, term *product, frl_tensor *tensor, frl_dims shape)
{
    const frl_layer *layer = frl_feeder(tensor, 0);
    if (tensor->is_constant)
        return add_constant(product, tensor, shape);
    if (unreshaped(tensor) == unreshaped(frl_input(whole->centre, 0)))
        return ++product->inputs;
    if (layer == whole->centre || layer == whole->spread.root) {
        ++*(layer == whole->centre ? &product->means : &product->roots);
        return is_shape_of(shape, whole->centre);
    }
    const bool negates = made_by(tensor, FRL_OP_UNARY, FRL_FN_NEG);
    if (!(negates || is_carrier(layer) || made_by(tensor, FRL_OP_BINARY, FRL_FN_MUL)) ||
        !note_piece(whole, layer))
        return false;
    product->is_negative ^= negates;
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_dims narrow = shape;
        if ((layer->op != FRL_OP_RESHAPE && !narrow_to(&narrow, frl_input(layer, i), tensor)) ||
            !add_factors(whole, product, frl_input(layer, i), narrow))
            return false;
    }
    return true;
}

static bool same_part(const affine_part *a, const affine_part *b)
{
    return a->values == b->values &&
           !memcmp(a->shape.dims, b->shape.dims, (size_t)a->shape.rank * sizeof *a->shape.dims);
}

static bool add_term(expansion *whole, const term *product)
{
    if (!product->inputs && !product->means && !product->roots) {
        const bool is_first = !whole->bias.values;
        whole->bias = product->constant;
        return is_first && whole->bias.values && !product->is_negative;
    }
    bool *has = product->inputs ? &whole->has_scaled : &whole->has_moved;
    const bool agrees =
        !(whole->has_scaled || whole->has_moved) || same_part(&whole->scale, &product->constant);
    if (*has || !agrees || product->inputs + product->means != 1 || product->roots != 1 ||
        product->is_negative != (product->means == 1))
        return false;
    whole->scale = product->constant;
    return *has = true;
}

static bool add_terms(expansion *whole, frl_tensor *tensor, frl_dims shape, bool is_negative)
{
    const frl_layer *layer = frl_feeder(tensor, 0);
    const bool subtracts = made_by(tensor, FRL_OP_BINARY, FRL_FN_SUB);
    if (!subtracts && !is_carrier(layer) && !made_by(tensor, FRL_OP_BINARY, FRL_FN_ADD)) {
        term product = {is_negative};
        return add_factors(whole, &product, tensor, shape) && add_term(whole, &product);
    }
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_dims narrow = shape;
        if (!note_piece(whole, layer) ||
            (layer->op != FRL_OP_RESHAPE && !narrow_to(&narrow, frl_input(layer, i), tensor)) ||
            !add_terms(whole, frl_input(layer, i), narrow, is_negative ^ (subtracts && i)))
            return false;
    }
    return true;
}

static bool find_factor(const frl_tensor *tensor, int depth, deviation *spread)
{
    const frl_layer *layer = frl_feeder(tensor, 0);
    if (find_deviation(tensor, FRL_FN_RSQRT, spread))
        return true;
    const bool leads_on =
        depth && (is_carrier(layer) || made_by(tensor, FRL_OP_BINARY, FRL_FN_MUL));
    for (size_t i = 0; leads_on && i < layer->input_count; i++)
        if (find_factor(frl_input(layer, i), depth - 1, spread))
            return true;
    return false;
}

static frl_tensor *in_shape(const affine_part *part)
{
    int first = 0;
    while (first < part->shape.rank && part->shape.dims[first] == 1)
        first++;
    return frl_make_reshape(part->values, (size_t)(part->shape.rank - first),
                            part->shape.dims + first);
}

/* x * factor + (bias - mean * factor), where factor is scale / deviation, in any order and with
 * reshapes anywhere, as TensorFlow and litert-torch write layer and group norm. */
static bool recognise_sum(frl_layer *layer, size_t side)
{
    frl_tensor *y = layer->outputs[0];
    expansion whole;
    if (!made_by(frl_input(layer, side), FRL_OP_BINARY, FRL_FN_MUL) ||
        !find_factor(frl_input(layer, side), MOST_FACTOR_DEPTH, &whole.spread))
        return false;
    whole = (expansion){whole.spread, centre_of(&whole.spread)};
    frl_tensor *x = whole.centre ? frl_input(whole.centre, 0) : NULL;
    if (!x || frl_tensor_count(x) != frl_tensor_count(y) ||
        !add_terms(&whole, y, frl_dims_of(x), false) || !whole.has_scaled || !whole.has_moved)
        return false;
    include(whole.piece_count, whole.pieces);
    double bias = 1;
    if (whole.bias.values && frl_constant_scalar(whole.bias.values, &bias) && bias == 0)
        whole.bias.values = NULL;
    frl_tensor *normal = normalise(FRL_FN_STANDARDISE, &whole.spread, x);
    if (whole.scale.values)
        normal = frl_make_binary(FRL_FN_MUL, normal, in_shape(&whole.scale));
    if (whole.bias.values)
        normal = frl_make_binary(FRL_FN_ADD, normal, in_shape(&whole.bias));
    return frl_replace(layer, frl_reshape_as(normal, y));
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
