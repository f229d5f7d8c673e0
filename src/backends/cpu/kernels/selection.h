/* The inner loops of top-k and non-maximum suppression. */
#ifndef FRL_CPU_KERNELS_SELECTION_H
#define FRL_CPU_KERNELS_SELECTION_H

#include "rank.h"

INLINE vi32 keys_at(frl_cpu_keys list, size_t at, size_t count)
{
    const vi32 bits = load_i32((const int32_t *)list.values + at, count);
    return (list.are_floats ? float_keys(bits) : bits) ^ list.flip;
}

static void group_maxima(const frl_cpu_keys *given, size_t groups, int32_t *maxima)
{
    const frl_cpu_keys list = *given;
    for (size_t at = 0; at < groups; at += LANES)
        store_i32(maxima + at, keys_at(list, at, LANES), LANES);
    size_t group = 0;
    EACH_VECTOR(list.length - groups, at, count,
                const vi32 keys = keep_first(keys_at(list, groups + at, count), count);
                store_i32(maxima + group, max_i32(load_i32(maxima + group, LANES), keys), LANES);
                group = group + LANES == groups ? 0 : group + LANES);
}

static void filter_keys(const frl_cpu_keys *given, int32_t least, uint32_t first,
                        frl_cpu_candidates *found)
{
    const frl_cpu_keys list = *given;
    frl_cpu_candidates to = *found;
    for (size_t at = 0; at < list.length; at += LANES) {
        const size_t count = FRL_MIN(list.length - at, (size_t)LANES);
        const vi32 keys = count == LANES ? keys_at(list, at, LANES) : keys_at(list, at, count);
        if (!any_lane(keys >= least))
            continue;
        int32_t lanes[LANES];
        store_i32(lanes, keys, LANES);
        /* Every lane is written and some are kept, since a branch here is a coin toss. */
        for (size_t lane = 0; lane < count; lane++) {
            to.keys[to.count] = lanes[lane];
            to.places[to.count] = first + (uint32_t)(at + lane);
            to.count += lanes[lane] >= least;
        }
    }
    found->count = to.count;
}

/* A key's rank is the number of keys that beat it. */
static void sort_few(const frl_cpu_candidates *given, uint32_t *sorted)
{
    const frl_cpu_candidates few = *given;
    for (size_t at = 0; at < few.count; at += LANES) {
        const size_t count = FRL_MIN(few.count - at, (size_t)LANES);
        const vi32 keys = load_i32(few.keys + at, count);
        vi32 ranks = splat_i32(0);
        for (size_t i = 0; i < at; i++)
            ranks -= keys <= few.keys[i];
        for (size_t i = at; i < at + count; i++)
            ranks -= (keys < few.keys[i]) |
                     ((keys == few.keys[i]) & (lane_numbers() > (int32_t)(i - at)));
        for (size_t i = at + count; i < few.count; i++)
            ranks -= keys < few.keys[i];
        int32_t lanes[LANES];
        store_i32(lanes, ranks, LANES);
        for (size_t lane = 0; lane < count; lane++)
            sorted[lanes[lane]] = few.places[at + lane];
    }
}

/* Written with selects, so that a NaN has the same effect at every level. */
INLINE vf32 shared_length(float low, float high, const float *lows, const float *highs,
                          size_t count)
{
    const vf32 other_low = load_f32(lows, count);
    const vf32 other_high = load_f32(highs, count);
    const vf32 length = select_f32(high < other_high, splat_f32(high), other_high) -
                        select_f32(low > other_low, splat_f32(low), other_low);
    return select_f32(length > 0, length, splat_f32(0));
}

static bool overlaps_any(const frl_cpu_box *given, const frl_cpu_boxes *others, float limit)
{
    const frl_cpu_box box = *given;
    for (size_t at = 0; at < others->count; at += LANES) {
        const size_t count = FRL_MIN(others->count - at, (size_t)LANES);
        const vf32 areas = load_f32(others->area + at, count);
        const vf32 shared =
            shared_length(box.top, box.bottom, others->top + at, others->bottom + at, count) *
            shared_length(box.left, box.right, others->left + at, others->right + at, count);
        const vf32 overlap = select_f32((areas <= 0) | (splat_f32(box.area) <= 0), splat_f32(0),
                                        shared / (box.area + areas - shared));
        if (any_lane((overlap > limit) & (lane_numbers() < (int32_t)count)))
            return true;
    }
    return false;
}

static void fill_selection(frl_cpu_kernels *kernels)
{
    kernels->selection =
        (frl_cpu_selection_kernels){group_maxima, filter_keys, sort_few, overlaps_any};
}

#endif
