/* A pointwise convolution of upsampled channels, as in a feature pyramid or a decoder, runs before
 * the upsampling instead, on fewer pixels. An output is the same sum of terms in another order, and
 * interpolation has no negative weights, so the input's infinities and NaNs reach the same places.
 */
#include "passes/rewrite.h"

enum {
    MOST_PIECES = 8,
    /* Of an element, in multiply-adds of a convolution. */
    RESIZE_COST = 12,
    ADD_COST = 8,
};

static bool is_pointwise(const frl_layer *conv)
{
    const frl_tensor *x = frl_input(conv, 0);
    const frl_tensor *filter = frl_input(conv, 1);
    const frl_tensor *y = conv->outputs[0];
    if (x->rank != 4 || x->type != FRL_FLOAT32 || filter->type != FRL_FLOAT32 ||
        !filter->is_constant || frl_count_between(filter, 1, 3) != 1 ||
        filter->dims[3] != x->dims[3])
        return false;
    const int64_t *strides = frl_layer_ints(conv, FRL_ATTR_STRIDES, NULL);
    const int64_t *pads = frl_layer_ints(conv, FRL_ATTR_PADS, NULL);
    return strides[0] == 1 && strides[1] == 1 && !pads[0] && !pads[1] && !pads[2] && !pads[3] &&
           y->type == FRL_FLOAT32 && !frl_quantises_input(conv);
}

/* The resize that makes `x`, if a convolution to so many channels is much cheaper before it. */
static const frl_layer *upsampler_of(const frl_tensor *x, int64_t outputs)
{
    const frl_layer *resize = frl_sole_feeder(x, FRL_OP_RESIZE);
    if (!resize || frl_layer_int(resize, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC ||
        frl_layer_int(resize, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION)
        return NULL;
    const frl_tensor *small = frl_input(resize, 0);
    const double *factors = frl_layer_floats(resize, FRL_ATTR_FACTORS, NULL);
    if (small->type != FRL_FLOAT32 || small->dims[3] != x->dims[3] || (factors && factors[3] != 1))
        return NULL;
    const double share = (double)frl_tensor_count(small) / (double)frl_tensor_count(x);
    const double products = (double)x->dims[3] * (double)outputs;
    const double before = products + RESIZE_COST * (double)x->dims[3];
    const double after = products * share + (RESIZE_COST + ADD_COST) * (double)outputs;
    return share <= 0.5 && after < 0.75 * before ? resize : NULL;
}

static frl_tensor *convolve(const frl_layer *conv, frl_tensor *x, frl_tensor *filter,
                            frl_tensor *bias)
{
    frl_layer *part = frl_begin_weighted(conv, x, filter, bias);
    if (part) {
        frl_layer_unset(part, FRL_ATTR_MIN);
        frl_layer_unset(part, FRL_ATTR_MAX);
    }
    return frl_layer_end(part);
}

static frl_tensor *upsample(const frl_layer *resize, frl_tensor *x)
{
    if (!x)
        return NULL;
    const int64_t *dims = resize->outputs[0]->dims;
    frl_layer *again = frl_begin_with(resize, x);
    frl_layer_set_ints(again, FRL_ATTR_SIZES, FRL_INTS(dims[0], dims[1], dims[2], x->dims[3]));
    return frl_layer_end(again);
}

/* The convolution of the pieces, joined along the channels, before its clamp. The first term has
 * the bias, which interpolation leaves as it is. */
static frl_tensor *sum_of_pieces(const frl_layer *conv, size_t count, frl_tensor *const *pieces)
{
    frl_tensor *terms[MOST_PIECES];
    frl_tensor *others[MOST_PIECES];
    frl_tensor *filters[MOST_PIECES];
    size_t term_count = 0;
    size_t other_count = 0;
    int64_t first = 0;
    for (size_t i = 0; i < count; first += pieces[i++]->dims[3]) {
        const frl_layer *resize = upsampler_of(pieces[i], conv->outputs[0]->dims[3]);
        frl_tensor *filter =
            frl_make_slice(frl_input(conv, 1), 3, first, first + pieces[i]->dims[3]);
        if (!resize) {
            others[other_count] = pieces[i];
            filters[other_count++] = filter;
            continue;
        }
        frl_edit_include(resize);
        frl_tensor *bias = term_count ? NULL : frl_input(conv, 2);
        terms[term_count++] = upsample(resize, convolve(conv, frl_input(resize, 0), filter, bias));
    }
    frl_tensor *sum = other_count ? convolve(conv, frl_make_concat(3, other_count, others),
                                             frl_make_concat(3, other_count, filters), NULL)
                                  : terms[--term_count];
    while (term_count)
        sum = frl_make_binary(FRL_FN_ADD, sum, terms[--term_count]);
    return sum;
}

bool frl_convolve_before_upsampling(frl_layer *layer)
{
    const frl_tensor *y = layer->outputs[0];
    frl_tensor *pieces[MOST_PIECES] = {frl_input(layer, 0)};
    const frl_layer *concat = frl_sole_feeder(pieces[0], FRL_OP_CONCAT);
    const size_t count = concat ? concat->input_count : 1;
    if (!is_pointwise(layer) || !frl_may_round(y) || y->exactness.at_zero || count > MOST_PIECES ||
        (concat && frl_layer_int(concat, FRL_ATTR_AXIS) != 3))
        return false;
    bool pays = false;
    for (size_t i = 0; i < count; i++) {
        pieces[i] = frl_input(concat ? concat : layer, i);
        pays |= upsampler_of(pieces[i], y->dims[3]) != NULL;
    }
    if (!pays)
        return false;
    if (concat)
        frl_edit_include(concat);
    frl_layer *clamp = frl_begin_on(FRL_OP_CLAMP, sum_of_pieces(layer, count, pieces));
    frl_copy_bounds(clamp, layer);
    return frl_replace(layer, frl_layer_end(clamp));
}
