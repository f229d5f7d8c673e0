/* Which keys a FRL_OP_CACHED_ATTENTION layer reads in this run, for backends on the host. */
#ifndef FRL_NUMERICS_CACHED_KEYS_H
#define FRL_NUMERICS_CACHED_KEYS_H

#include "checked.h"
#include "ferrule/backend.h"

typedef struct frl_cached_keys {
    int64_t pitch;      /* P, the rows that each head of the past has room for */
    int64_t mask_width; /* W, of every mask whose last axis is not 1; 0 if there is none */
    int64_t past;       /* the keys that come from the past */
    int64_t total;      /* those and the new ones */
    int64_t first;      /* the place of the first query */
} frl_cached_keys;

static inline int64_t frl_planned_mask_width(const frl_layer *layer)
{
    for (size_t i = FRL_ATTENTION_MASK; i <= FRL_ATTENTION_LATER_REPLACES; i++) {
        const frl_tensor *mask = frl_layer_input(layer, i);
        const int rank = mask ? frl_tensor_rank(mask) : 0;
        if (rank && frl_tensor_dims(mask)[rank - 1] != 1)
            return frl_tensor_dims(mask)[rank - 1];
    }
    return 0;
}

/* For one sequence of the batch. PLACES and SIZES must be dense. */
static inline frl_cached_keys frl_cached_keys_of(const frl_call *call, size_t batch)
{
    const frl_layer *layer = call->layer;
    const int64_t *places = (const int64_t *)call->inputs[FRL_ATTENTION_PLACES] + 3 * batch;
    frl_cached_keys keys = {frl_tensor_dims(frl_layer_input(layer, FRL_ATTENTION_PAST_KEYS))[2],
                            frl_planned_mask_width(layer)};
    if (frl_layer_input(layer, FRL_ATTENTION_SIZES)) {
        const int64_t *sizes = call->inputs[FRL_ATTENTION_SIZES];
        keys.pitch = sizes[0];
        keys.mask_width = keys.mask_width ? sizes[1] : 0;
    }
    const int64_t added = frl_tensor_dims(frl_layer_input(layer, FRL_ATTENTION_KEYS))[2];
    const int64_t most = keys.mask_width ? keys.mask_width : INT64_MAX;
    keys.past = frl_clamp(places[0], 0, keys.pitch);
    keys.total = FRL_MIN(frl_clamp(places[1], FRL_MAX(keys.past, 1), keys.past + added), most);
    keys.past = FRL_MIN(keys.past, keys.total);
    keys.first = frl_clamp(places[2], -INT32_MAX, INT32_MAX);
    return keys;
}

/* The first key in the WINDOW of the query at `place`, or 0 if `window` is. No key before the first
 * query's window is read. */
static inline int64_t frl_window_start(int64_t window, int64_t place, int64_t total)
{
    return window ? frl_clamp(place + 1 - window, 0, total) : 0;
}

#endif
