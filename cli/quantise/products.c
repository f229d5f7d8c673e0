/* Convolutions and matrix products: what folds into their weights, and how those are rounded. */
#include <math.h>
#include <stdlib.h>

#include "quantise/flow.h"

/* A bias of more steps would cost the sums their exactness in floats, or overflow. */
#define MOST_BIAS_STEPS 0x1p22
#define LEAST_SCALE 0x1p-60

bool is_channels_first(const node *at)
{
    return frl_layer_int(at->layer, FRL_ATTR_CHANNELS_FIRST);
}

static size_t rows_of(const node *product)
{
    return (size_t)product->weights.dims[0];
}

static size_t depth_of(const node *product)
{
    return product->weights.count / rows_of(product);
}

static size_t group_channels(const node *product)
{
    const array *weights = &product->weights;
    return (size_t)weights->dims[is_channels_first(product) ? 1 : weights->rank - 1];
}

size_t channel_of(const node *product, size_t channels, size_t row, size_t column)
{
    const size_t each = group_channels(product);
    const size_t group = row * (channels / each) / rows_of(product);
    return group * each +
           (is_channels_first(product) ? column / (depth_of(product) / each) : column % each);
}

/* ---- Absorbing ------------------------------------------------------------------------------- */

static node *sole_reader(const flow *self, const node *at)
{
    const frl_tensor *y = at->result->tensor;
    node *reader =
        frl_tensor_use_count(y) == 1 ? map_get(&self->node_of, frl_tensor_user(y, 0)) : NULL;
    return reader && reader->result && !frl_layer_bound(reader->layer, FRL_ATTR_MIN) &&
                   !frl_layer_bound(reader->layer, FRL_ATTR_MAX)
               ? reader
               : NULL;
}

static void absorb(node *at, node *next)
{
    next->role = ROLE_ABSORBED;
    at->result = next->result;
    at->least = fmin(fmax(at->least, next->least), next->most);
    at->most = fmin(fmax(at->most, next->least), next->most);
}

void absorb_clamp(flow *self, node *at)
{
    for (node *next = sole_reader(self, at); next && frl_layer_op(next->layer) == FRL_OP_CLAMP;
         next = sole_reader(self, at))
        absorb(at, next);
}

/* The operand's finite value for each output, if it has one or is the same for all. With
 * `broadcasts`, its shape must also put them along the channels. Otherwise NULL. */
static float *for_each_row(const flow *self, const node *product, const frl_tensor *operand,
                           bool broadcasts)
{
    array values = {0};
    if (operand && is_fixed(self->source, operand))
        frl_error_free(fixed_values(self->source, operand, &values));
    const size_t rows = rows_of(product);
    const int rank = frl_layer_op(product->layer) == FRL_OP_MATMUL ? 1 : product->weights.rank;
    const int axis = values.rank - (is_channels_first(product) ? rank - 1 : 1);
    bool suits = values.data && (values.count == 1 || values.count == rows);
    if (broadcasts && suits)
        suits = values.rank <= rank &&
                (values.count == 1 || (axis >= 0 && (size_t)values.dims[axis] == rows));
    float *spread = allocate(rows, sizeof *spread);
    for (size_t i = 0; suits && i < rows; i++) {
        spread[i] = ((const float *)values.data)[i % values.count];
        suits = isfinite(spread[i]);
    }
    free(values.data);
    if (suits)
        return spread;
    free(spread);
    return NULL;
}

static void scale_row(node *product, size_t row, double factor, double addend)
{
    float *weights = (float *)product->weights.data + row * depth_of(product);
    for (size_t k = depth_of(product); k-- > 0;)
        weights[k] = (float)(weights[k] * factor);
    product->bias[row] = (float)(product->bias[row] * factor + addend);
}

static bool fold_arithmetic(const flow *self, node *product, const frl_layer *next)
{
    const int64_t function = frl_layer_int(next, FRL_ATTR_FUNCTION);
    const bool is_first = frl_layer_input(next, 0) == product->result->tensor;
    if (function != FRL_FN_ADD && function != FRL_FN_MUL && !(function == FRL_FN_SUB && is_first))
        return false;
    float *operand = for_each_row(self, product, frl_layer_input(next, is_first), true);
    for (size_t i = 0; operand && i < rows_of(product); i++)
        scale_row(product, i, function == FRL_FN_MUL ? operand[i] : 1,
                  function == FRL_FN_MUL   ? 0
                  : function == FRL_FN_ADD ? operand[i]
                                           : -operand[i]);
    const bool has_folded = operand;
    free(operand);
    return has_folded;
}

static bool fold_batch_norm(const flow *self, node *product, const frl_layer *next)
{
    enum {
        SCALE,
        BIAS,
        MEAN,
        VARIANCE,
        OPERANDS
    };
    const int64_t axis = frl_layer_int(next, FRL_ATTR_AXIS);
    const double epsilon = frl_layer_float(next, FRL_ATTR_EPSILON);
    bool suits = axis == (is_channels_first(product) ? 1 : -1);
    float *operands[OPERANDS];
    for (size_t i = 0; i < OPERANDS; i++) {
        operands[i] = for_each_row(self, product, frl_layer_input(next, i + 1), false);
        suits &= operands[i] != NULL;
    }
    for (size_t i = 0; suits && i < rows_of(product); i++)
        suits = operands[VARIANCE][i] + epsilon > 0;
    for (size_t i = 0; suits && i < rows_of(product); i++) {
        const double factor = operands[SCALE][i] / sqrt(operands[VARIANCE][i] + epsilon);
        scale_row(product, i, factor, operands[BIAS][i] - operands[MEAN][i] * factor);
    }
    for (size_t i = 0; i < OPERANDS; i++)
        free(operands[i]);
    return suits;
}

frl_error *take_product(flow *self, node *at)
{
    const frl_tensor *bias = frl_layer_input(at->layer, 2);
    if (!input_of(self, at, 0) || frl_layer_int(at->layer, FRL_ATTR_TRANSPOSE_A))
        return NULL;
    TRY(weight_rows(self->source, at->layer, &at->weights));
    /* One channel through one filter is signal processing, which bytes make no quicker. */
    if (!at->weights.data || (rows_of(at) == 1 && group_channels(at) == 1 && !self->port_type))
        return NULL;
    at->bias = bias ? for_each_row(self, at, bias, false) : allocate(rows_of(at), sizeof(float));
    if (!at->bias)
        return NULL;
    at->role = ROLE_PRODUCT;
    for (node *next = sole_reader(self, at); next && isinf(at->least) && isinf(at->most);
         next = sole_reader(self, at)) {
        const frl_op op = frl_layer_op(next->layer);
        if (!(op == FRL_OP_BINARY && fold_arithmetic(self, at, next->layer)) &&
            !(op == FRL_OP_BATCH_NORM && fold_batch_norm(self, at, next->layer)))
            break;
        absorb(at, next);
    }
    absorb_clamp(self, at);
    return NULL;
}

/* ---- Rounding -------------------------------------------------------------------------------- */

/* Neighbouring pixels are alike, so the errors of one channel's taps add up unless they cancel.
 * This rounds the nearest to a tie the other way, until their sum is within half a step. */
static void balance_taps(const float *weights, int8_t *stored, size_t taps, size_t stride,
                         double scale)
{
    double excess = 0;
    for (size_t i = 0; i < taps * stride; i += stride)
        excess += stored[i] - weights[i] / scale;
    const int sign = excess > 0 ? 1 : -1;
    for (long flips = lrint(fabs(excess)); flips > 0; flips--) {
        size_t worst = 0;
        double most = 0;
        for (size_t i = 0; i < taps * stride; i += stride) {
            const double error = sign * (stored[i] - weights[i] / scale);
            if (error > most && abs(stored[i] - sign) <= INT8_MAX) {
                most = error;
                worst = i;
            }
        }
        stored[worst] = (int8_t)(stored[worst] - (most > 0 ? sign : 0));
    }
}

static void round_row(node *product, size_t row, const value *x)
{
    const size_t depth = depth_of(product);
    const float *weights = (const float *)product->weights.data + row * depth;
    int8_t *stored = product->stored + row * depth;
    double scale = fabsf(product->bias[row]) / x->encodings[WIDTH_INT8].scale / MOST_BIAS_STEPS;
    for (size_t k = 0; k < depth; k++)
        scale = fmax(scale, fabsf(weights[k]) / (double)INT8_MAX);
    scale = product->scales[row] = (float)fmax(scale, LEAST_SCALE);
    for (size_t k = 0; k < depth; k++)
        stored[k] = (int8_t)lrint(weights[k] / scale);
    product->corrected_bias[row] = product->bias[row];
    /* Each output of a transposed convolution sees only some of the taps. */
    if (frl_layer_op(product->layer) == FRL_OP_TRANSPOSE_CONV)
        return;
    const size_t each = group_channels(product);
    const size_t taps = depth / each;
    const bool are_together = is_channels_first(product);
    for (size_t c = 0; taps > 1 && c < each; c++) {
        const size_t first = are_together ? c * taps : c;
        balance_taps(weights + first, stored + first, taps, are_together ? 1 : each, scale);
    }
    const statistics *seen = &x->seen;
    if (!seen->channels || seen->channels_first != are_together)
        return;
    double shift = 0;
    for (size_t k = 0; k < depth; k++)
        shift += (stored[k] * scale - weights[k]) *
                 seen->sums[channel_of(product, seen->channels, row, k)];
    product->corrected_bias[row] -= (float)(shift / seen->rows);
}

void round_product(const flow *self, node *product)
{
    product->stored = allocate(product->weights.count, 1);
    product->scales = allocate(rows_of(product), sizeof(float));
    product->corrected_bias = allocate(rows_of(product), sizeof(float));
    for (size_t row = 0; row < rows_of(product); row++)
        round_row(product, row, input_of(self, product, 0));
}
