#include <math.h>

#include "backends/ref/epilogue.h"
#include "backends/ref/functions.h"
#include "backends/ref/kernels.h"
#include "backends/ref/ranking.h"
#include "backends/ref/window.h"

typedef struct pooling {
    frl_array x;
    frl_function function;
    frl_binary_fn *combine;
    int64_t channels;
    int64_t image_pixels;
    int64_t taps; /* so far in this window */
    frl_value *pixel;
    frl_value *totals;
    frl_value *places; /* of the largest values */
} pooling;

size_t frl_ref_pool_scratch(const frl_layer *layer)
{
    frl_array x = frl_array_of(frl_layer_input(layer, 0), NULL);
    return frl_scratch_for(3 * x.dims[x.rank - 1], sizeof(frl_value));
}

static void add_tap(void *context, uint64_t tap, int64_t source)
{
    pooling *pool = context;
    frl_array_load(&pool->x, source * pool->channels, 1, pool->channels, pool->pixel);
    for (int64_t i = 0; i < pool->channels; i++) {
        frl_value value = pool->pixel[i];
        if (pool->function == FRL_FN_L2)
            value.real *= value.real;
        if (pool->function != FRL_FN_ARG_MAX) {
            pool->totals[i] = pool->combine(pool->totals[i], value);
        } else if (!pool->taps || frl_rank_key(&pool->x, value) > pool->totals[i].whole) {
            pool->totals[i].whole = frl_rank_key(&pool->x, value);
            pool->places[i].whole = source % pool->image_pixels;
        }
    }
    pool->taps++;
}

/* Padding that counts is a real zero. An integer mean has its ties away from zero. */
static frl_value mean_of(const pooling *pool, frl_value sum, double divisor)
{
    if (pool->x.is_float)
        return (frl_value){pool->function == FRL_FN_L2 ? sqrt(sum.real / divisor)
                                                       : sum.real / divisor};
    int64_t count = (int64_t)fmin(divisor, 0x1p62);
    int64_t total =
        frl_wrapping_add(sum.whole, frl_wrapping_mul(count - pool->taps, pool->x.zero_point));
    return (frl_value){.whole =
                           frl_wrapping_add(total, total < 0 ? -count / 2 : count / 2) / count};
}

frl_error *frl_ref_pool(const frl_call *call)
{
    const frl_layer *layer = call->layer;
    frl_ref_window window = frl_ref_window_of(layer, frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL));
    frl_epilogue epilogue = frl_epilogue_of(call);
    pooling pool = {frl_call_input(call, 0), (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION)};
    frl_function fold = pool.function == FRL_FN_MAX ? FRL_FN_MAX : FRL_FN_ADD;
    frl_value identity = frl_identity_of(fold, &pool.x);
    pool.combine = frl_binary_function(fold, pool.x.type);
    pool.channels = pool.x.dims[pool.x.rank - 1];
    pool.image_pixels = frl_array_span(&pool.x, 1, pool.x.rank - 1);
    pool.pixel = call->scratch;
    pool.totals = pool.pixel + pool.channels;
    pool.places = pool.totals + pool.channels;
    frl_value *results = pool.function == FRL_FN_ARG_MAX ? pool.places : pool.totals;

    for (int64_t pixel = 0; pixel < window.pixels && !frl_call_is_cancelled(call); pixel++) {
        for (int64_t i = 0; i < pool.channels; i++)
            results[i] = identity;
        pool.taps = 0;
        frl_visit_taps(&window, pixel, add_tap, &pool);
        double divisor = frl_layer_int(layer, FRL_ATTR_COUNT_PADDING)
                             ? frl_padded_taps(&window, pixel)
                             : (double)pool.taps;
        for (int64_t i = 0; i < pool.channels; i++) {
            if (pool.function == FRL_FN_MEAN || pool.function == FRL_FN_L2)
                results[i] = mean_of(&pool, results[i], fmax(divisor, 1));
            results[i] = frl_epilogue_clamp(&epilogue, results[i]);
        }
        frl_array_store(&epilogue.output, pixel * pool.channels, 1, pool.channels, results);
    }
    return NULL;
}
