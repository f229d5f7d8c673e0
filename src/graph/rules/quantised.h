/* What the rules share for quantised layers: the way through float32, and the derivation of their
 * integer arithmetic. */
#ifndef FRL_GRAPH_RULES_QUANTISED_H
#define FRL_GRAPH_RULES_QUANTISED_H

#include "graph/rules/operands.h"
#include "numerics/fixed_point.h"

static inline bool frl_is_per_tensor(const frl_tensor *tensor)
{
    return tensor->quantisation.count == 1;
}

static inline bool frl_is_per_axis(const frl_tensor *tensor)
{
    return tensor->quantisation.count > 1;
}

/* Quantised as a whole, in 8 or 16 bits. */
static inline bool frl_is_narrow(const frl_tensor *tensor)
{
    return frl_is_per_tensor(tensor) && frl_type_size(tensor->type) <= 2;
}

/* 1 for a tensor that is not quantised, and 0 beyond the last of several. */
static inline float frl_scale_of(const frl_tensor *tensor, size_t index)
{
    const frl_quantisation *all = &tensor->quantisation;
    if (all->count <= 1)
        return all->count ? all->scales[0] : 1;
    return index < all->count ? all->scales[index] : 0;
}

bool frl_any_quantised(const frl_layer *layer);
/* Whether equal stored values, anywhere in the two, mean the same. */
bool frl_same_encoding(const frl_tensor *a, const frl_tensor *b);
/* Fails the layer as unsupported if the first input has per-axis scales. */
bool frl_refuse_per_axis(const frl_layer *layer);
/* The output's per-axis scales, if it has any, lie along `axis`. */
void frl_move_scale_axis(frl_layer *layer, int axis);

/* Expands to the same layer on dequantised inputs, with its outputs converted back. */
bool frl_through_float(frl_layer *layer, frl_tensor **results);
/* Converts a float result to the encoding of the layer's output. */
frl_tensor *frl_encode_result(const frl_layer *layer, size_t output, frl_tensor *result);

/* One rescaling, as the float and the fixed-point roundings each want it. */
typedef struct frl_ratio {
    float scale;
    frl_multiplier fixed;
} frl_ratio;

typedef struct frl_rescaling {
    frl_rounding rounding; /* unless the builder chose */
    size_t channels;       /* a list has this many values, or one */
    bool per_channel;      /* whether `derive` depends on the channel */
    bool short_multipliers;
    frl_ratio (*derive)(const frl_layer *layer, size_t channel);
} frl_rescaling;

/* The values of ROUNDING, SCALES, MULTIPLIERS, SHIFTS and the clamp. */
bool frl_check_rescale(const frl_layer *layer);
/* Fills in what the builder left unset, and brings the three lists to one length. */
bool frl_resolve_rescale(frl_layer *layer, const frl_rescaling *rescaling);
/* For a layer that turns out not to rescale. */
void frl_drop_rescale(frl_layer *layer);

#endif
