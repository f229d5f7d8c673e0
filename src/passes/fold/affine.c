/* Arithmetic with a constant for each channel goes into the weights and bias before it. */
#include "graph/compressed.h"
#include "passes/rewrite.h"

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_flags __attribute__((vector_size(16)));

/* Whether the layer is (x, weights, bias), in float32, and `constant` suits its bias. */
static bool takes_affine(const frl_layer *layer, const frl_tensor *constant)
{
    const frl_tensor *output = layer->outputs[0];
    if (layer->op != FRL_OP_CONV && layer->op != FRL_OP_TRANSPOSE_CONV &&
        layer->op != FRL_OP_MATMUL && layer->op != FRL_OP_NORMALISE)
        return false;
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i) && frl_input(layer, i)->type != FRL_FLOAT32)
            return false;
    }
    const frl_tensor *bias = frl_input(layer, 2);
    if (output->type != FRL_FLOAT32 || (bias && !bias->is_constant) || frl_is_clamped(layer))
        return false;
    return layer->op == FRL_OP_NORMALISE || frl_varies_along(constant, output, output->rank - 1);
}

/* An extreme factor could make a weight infinite or zero, and a large addend swallows digits of the
 * sum: adding 1.5 * 2^23 and taking it off again is a way to round. */
static bool is_moderate(frl_tensor *constant, frl_function function)
{
    bool scales = function == FRL_FN_MUL || function == FRL_FN_DIV;
    const float *values = frl_constant_values(constant);
    size_t count = frl_tensor_count(constant);
    const float least = scales ? 0x1p-40F : 0;
    const float most = scales ? 0x1p40F : 0x1p16F;
    const int takes_zero = function != FRL_FN_DIV;
    four_flags suit = {-1, -1, -1, -1};
    for (size_t i = 0; values && i < count; i += 4) {
        four_floats four = {1, 1, 1, 1};
        if (i + 4 <= count)
            memcpy(&four, values + i, sizeof four);
        else
            memcpy(&four, values + i, (count - i) * sizeof *values);
        four = (four_floats)((four_flags)four & INT32_MAX);
        suit &= ((four >= least) & (four <= most)) | ((four == 0) & -takes_zero);
    }
    return values && (suit[0] & suit[1] & suit[2] & suit[3]);
}

/* Whether the folded layer would do the very arithmetic that the two do. */
static bool folds_exactly(const frl_layer *producer, frl_function function)
{
    if (producer->op != FRL_OP_NORMALISE || frl_input(producer, 2))
        return false;
    return function == FRL_FN_MUL ? !frl_input(producer, 1) : function != FRL_FN_DIV;
}

static frl_tensor *as_bias(const frl_layer *layer, frl_tensor *constant)
{
    if (layer->op == FRL_OP_NORMALISE)
        return constant;
    const frl_tensor *output = layer->outputs[0];
    const int64_t *channels = &output->dims[output->rank - 1];
    int64_t count = (int64_t)frl_tensor_count(constant);
    frl_tensor *row = frl_make_reshape(constant, 1, &count);
    return count == *channels ? row
                              : frl_make_with(FRL_OP_BROADCAST, row, FRL_ATTR_SHAPE, 1, channels);
}

static frl_tensor *scaled_weights(const frl_layer *layer, frl_function function,
                                  frl_tensor *constant)
{
    frl_tensor *weights = frl_input(layer, 1);
    if (layer->op == FRL_OP_NORMALISE) {
        if (!weights && function == FRL_FN_MUL)
            return constant;
        weights = weights ? weights : frl_make_scalar(layer->graph, FRL_FLOAT32, 1);
        return frl_make_binary(function, weights, constant);
    }
    int64_t dims[FRL_MAX_RANK] = {(int64_t)frl_tensor_count(constant), 1, 1, 1, 1, 1, 1, 1};
    int rank = weights->rank;
    if (layer->op == FRL_OP_MATMUL)
        rank = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) ? 2 : 1;
    return frl_make_binary(function, weights, frl_make_reshape(constant, (size_t)rank, dims));
}

/* With a factor in them, equal weights would all round alike, and their errors would add up. */
static bool counts_many(const frl_layer *producer)
{
    enum {
        LEAST_TERMS = 64
    };
    const frl_tensor *weights = frl_input(producer, 1);
    const frl_tensor *y = producer->outputs[0];
    return producer->op != FRL_OP_NORMALISE && !frl_allows_fast_math(producer->graph) &&
           frl_tensor_count(weights) >= LEAST_TERMS * (size_t)y->dims[y->rank - 1] &&
           frl_has_short_weights(producer);
}

bool frl_fold_affine(frl_layer *layer)
{
    frl_function function = frl_function_of(layer);
    bool scales = function == FRL_FN_MUL || function == FRL_FN_DIV;
    bool commutes = function == FRL_FN_MUL || function == FRL_FN_ADD;
    frl_tensor *constant;
    frl_tensor *x = frl_split_operands(layer, &constant);
    const frl_layer *producer = frl_sole_feeder(x, 0);
    if (!producer || !(scales || commutes || function == FRL_FN_SUB) ||
        !(commutes || x == frl_input(layer, 0)) || !frl_same_shape(x, layer->outputs[0]) ||
        constant->type != FRL_FLOAT32 || !takes_affine(producer, constant))
        return false;
    /* Such as a length, or the embedding of one position: it would have the weights packed anew. */
    if (constant->varies_with_plan)
        return false;
    frl_tensor *weights = frl_input(producer, 1);
    frl_tensor *bias = frl_input(producer, 2);
    if ((scales && weights && (!weights->is_constant || frl_is_compressed(weights, NULL))) ||
        !is_moderate(constant, function) ||
        !(frl_may_round(x) || folds_exactly(producer, function)))
        return false;
    if ((producer->op == FRL_OP_NORMALISE && frl_is_clamped(layer)) ||
        (scales && (frl_keeps_narrow_weights(producer) || counts_many(producer))))
        return false;

    if (scales)
        weights = scaled_weights(producer, function, constant);
    if (bias)
        bias = frl_make_binary(function, bias, as_bias(producer, constant));
    else if (function == FRL_FN_ADD)
        bias = as_bias(producer, constant);
    else if (function == FRL_FN_SUB)
        bias = frl_make_unary(FRL_FN_NEG, as_bias(producer, constant));

    frl_edit_lead(producer);
    frl_layer *folded = frl_begin_weighted(producer, frl_input(producer, 0), weights, bias);
    if (producer->op != FRL_OP_NORMALISE)
        frl_copy_bounds(folded, layer);
    return frl_replace(layer, frl_layer_end(folded));
}
