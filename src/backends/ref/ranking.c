#include "backends/ref/ranking.h"

#include <math.h>

#include "backends/ref/kernels.h"

int64_t frl_real_key(double value)
{
    if (isnan(value))
        return INT64_MAX;
    int64_t magnitude = (frl_value){fabs(value)}.whole;
    return value < 0 ? -magnitude : magnitude;
}

int64_t frl_rank_key(const frl_array *array, frl_value value)
{
    if (array->is_float)
        return frl_real_key(value.real);
    return array->type == FRL_UINT64 ? value.whole ^ INT64_MIN : value.whole;
}

static bool precedes(frl_ranked a, frl_ranked b)
{
    return a.key != b.key ? a.key > b.key : a.index < b.index;
}

void frl_ranking_add(frl_ranking *ranking, int64_t key, int64_t index)
{
    frl_ranked item = {key, index};
    int64_t place = ranking->count++;
    for (; place && precedes(item, ranking->items[(place - 1) / 2]); place = (place - 1) / 2)
        ranking->items[place] = ranking->items[(place - 1) / 2];
    ranking->items[place] = item;
}

int64_t frl_ranking_take(frl_ranking *ranking)
{
    frl_ranked *items = ranking->items;
    int64_t best = items[0].index;
    frl_ranked last = items[--ranking->count];
    int64_t place = 0;
    for (int64_t child = 1; child < ranking->count; child = 2 * place + 1) {
        child += child + 1 < ranking->count && precedes(items[child + 1], items[child]);
        if (!precedes(items[child], last))
            break;
        items[place] = items[child];
        place = child;
    }
    items[place] = last;
    return best;
}

/* As in NumPy, a NaN is both the least and the greatest. */
frl_error *frl_ref_arg_reduce(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_lanes lanes = frl_lanes_of(call->layer, x.tensor);
    bool least = frl_layer_int(call->layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MIN;
    bool last_wins = frl_layer_int(call->layer, FRL_ATTR_REVERSE);
    for (int64_t lane = 0; lane < lanes.count && !frl_call_is_cancelled(call); lane++) {
        int64_t start = frl_lane_start(lanes, lane);
        frl_ranked best = {INT64_MIN, 0};
        for (int64_t i = 0; i < lanes.length && frl_goes_on(call, i); i++) {
            frl_value value = frl_array_get(&x, start + i * lanes.step);
            int64_t key = frl_rank_key(&x, value);
            if (least && !(x.is_float && isnan(value.real)))
                key = ~key;
            if (key > best.key || (last_wins && key == best.key))
                best = (frl_ranked){key, i};
        }
        frl_array_set(&y, lane, (frl_value){.whole = best.index});
    }
    return NULL;
}

size_t frl_ref_top_k_scratch(const frl_layer *layer)
{
    return frl_scratch_for(frl_lanes_of(layer, frl_layer_input(layer, 0)).length,
                           sizeof(frl_ranked));
}

frl_error *frl_ref_top_k(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array values = frl_call_output(call, 0);
    frl_array indices = frl_call_output(call, 1);
    frl_lanes from = frl_lanes_of(call->layer, x.tensor);
    frl_lanes to = frl_lanes_of(call->layer, values.tensor);
    bool least = frl_layer_int(call->layer, FRL_ATTR_FUNCTION) == FRL_FN_MIN;
    for (int64_t lane = 0; lane < from.count && !frl_call_is_cancelled(call); lane++) {
        int64_t start = frl_lane_start(from, lane);
        frl_ranking ranking = {call->scratch};
        for (int64_t i = 0; i < from.length && frl_goes_on(call, i); i++) {
            int64_t key = frl_rank_key(&x, frl_array_get(&x, start + i * from.step));
            frl_ranking_add(&ranking, least ? ~key : key, i);
        }
        int64_t count = FRL_MIN(to.length, ranking.count); /* fewer only if it is cancelled */
        for (int64_t i = 0; i < count && frl_goes_on(call, i); i++) {
            int64_t at = frl_lane_start(to, lane) + i * to.step;
            int64_t index = frl_ranking_take(&ranking);
            frl_array_copy(&values, at, 1, &x, start + index * from.step, 1, 1);
            frl_array_set(&indices, at, (frl_value){.whole = index});
        }
    }
    return NULL;
}
