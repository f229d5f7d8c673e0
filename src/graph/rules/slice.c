/* Layers that cut tensors. */
#include "graph/rules/quantised.h"

typedef struct range {
    int64_t start;
    int64_t step;
    int64_t count;
} range;

static int64_t place_bound(int64_t bound, int64_t size, bool backward)
{
    return frl_clamp(bound < 0 ? bound + size : bound, -backward, size - backward);
}

/* A range of fewer than two has step 1, and an empty one starts at 0. */
static range range_of(int64_t start, int64_t end, int64_t step, int64_t size)
{
    bool backward = step < 0;
    step = frl_clamp(step, -size - 1, size + 1);
    start = place_bound(start, size, backward);
    end = place_bound(end, size, backward);
    int64_t span = backward ? start - end : end - start;
    int64_t count = span > 0 ? (span - 1) / (backward ? -step : step) + 1 : 0;
    return (range){count ? start : 0, count > 1 ? step : 1, count};
}

static bool read_ranges(const frl_layer *layer, range *ranges)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_list starts = frl_list_of(layer, FRL_ATTR_STARTS);
    frl_list ends = frl_list_of(layer, FRL_ATTR_ENDS);
    frl_list steps = frl_list_of(layer, FRL_ATTR_STEPS);
    size_t longest = FRL_MAX(starts.count, FRL_MAX(ends.count, steps.count));
    frl_axes axes;
    if (!frl_read_axes(layer, FRL_ATTR_AXES, x->rank, longest, &axes) ||
        !frl_check_length(layer, FRL_ATTR_STARTS, (size_t)axes.count) ||
        !frl_check_length(layer, FRL_ATTR_ENDS, (size_t)axes.count) ||
        !frl_check_length(layer, FRL_ATTR_STEPS, (size_t)axes.count))
        return false;
    for (int axis = 0; axis < x->rank; axis++)
        ranges[axis] = (range){0, 1, x->dims[axis]};
    for (int i = 0; i < axes.count; i++) {
        int64_t step = steps.count ? steps.values[i] : 1;
        if (!step)
            return frl_layer_fail(layer, "the step along axis %d is 0", axes.items[i]);
        int64_t first = step > 0 ? INT64_MIN : INT64_MAX;
        int64_t last = step > 0 ? INT64_MAX : INT64_MIN;
        ranges[axes.items[i]] =
            range_of(starts.count ? starts.values[i] : first, ends.count ? ends.values[i] : last,
                     step, x->dims[axes.items[i]]);
    }
    return true;
}

static bool slice_scales(frl_layer *layer, const range *ranges)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (!frl_is_per_axis(x))
        return true;
    if (!frl_check_scale_axis(layer, x))
        return false;
    range along = ranges[x->quantisation.axis];
    size_t count = (size_t)FRL_MAX(along.count, 1);
    float *scales = frl_graph_allocate(layer->graph, count, sizeof *scales);
    int32_t *zero_points = frl_graph_allocate(layer->graph, count, sizeof *zero_points);
    if (!scales || !zero_points)
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t source = (size_t)(along.start + (int64_t)i * along.step);
        scales[i] = frl_tensor_scale(x, source);
        zero_points[i] = frl_tensor_zero_point(x, source);
    }
    layer->outputs[0]->quantisation =
        (frl_quantisation){count, count > 1 ? x->quantisation.axis : 0, scales, zero_points};
    return true;
}

bool frl_slice_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    range ranges[FRL_MAX_RANK] = {0};
    if (!read_ranges(layer, ranges) || !slice_scales(layer, ranges))
        return false;
    int64_t starts[FRL_MAX_RANK] = {0};
    int64_t ends[FRL_MAX_RANK] = {0};
    int64_t steps[FRL_MAX_RANK] = {0};
    frl_dims shape = {x->rank};
    for (int axis = 0; axis < x->rank; axis++) {
        range along = ranges[axis];
        starts[axis] = along.start;
        steps[axis] = along.step;
        ends[axis] = along.start + (along.count - 1) * along.step + (along.step > 0 ? 1 : -1);
        if (ends[axis] < 0) /* -1 would mean the last, not what comes before the first */
            ends[axis] -= x->dims[axis];
        shape.dims[axis] = along.count;
    }
    frl_layer_unset(layer, FRL_ATTR_AXES);
    frl_layer_set_ints(layer, FRL_ATTR_STARTS, (size_t)x->rank, starts);
    frl_layer_set_ints(layer, FRL_ATTR_ENDS, (size_t)x->rank, ends);
    frl_layer_set_ints(layer, FRL_ATTR_STEPS, (size_t)x->rank, steps);
    return frl_give_shape(layer, 0, &shape);
}

bool frl_slice_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    range ranges[FRL_MAX_RANK] = {0};
    if (!read_ranges(layer, ranges))
        return false;
    for (int axis = 0; axis < x->rank; axis++)
        if (ranges[axis].step != 1 || ranges[axis].count != x->dims[axis])
            return false;
    return frl_expand_to(results, x);
}

/* What is left of `total` for a size of -1. */
static bool measure_rest(const frl_layer *layer, frl_list sizes, int64_t total, int64_t *rest)
{
    size_t open = 0;
    *rest = total;
    if (!frl_check_length(layer, FRL_ATTR_SIZES, layer->output_count) ||
        !frl_check_range(layer, FRL_ATTR_SIZES, -1, total))
        return false;
    for (size_t i = 0; i < sizes.count; i++) {
        open += sizes.values[i] < 0;
        *rest -= FRL_MAX(sizes.values[i], 0);
    }
    if (open > 1)
        return frl_layer_fail(layer, "%zu sizes are -1 but only one may be", open);
    return *rest == 0 || (open && *rest > 0) ||
           frl_layer_fail(layer, "the sizes add up to %" PRId64 " but the axis has %" PRId64,
                          total - *rest, total);
}

bool frl_split_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    frl_list sizes = frl_list_of(layer, FRL_ATTR_SIZES);
    int axis;
    if (!frl_resolve_axis(layer, x->rank, &axis))
        return false;
    int64_t share = (int64_t)frl_divide_up((size_t)x->dims[axis], layer->output_count);
    if (sizes.count && !measure_rest(layer, sizes, x->dims[axis], &share))
        return false;
    int64_t start = 0;
    for (size_t i = 0; i < layer->output_count; i++) {
        int64_t size = sizes.count && sizes.values[i] >= 0 ? sizes.values[i] : share;
        results[i] = frl_make_slice(x, axis, start, start + size);
        start += size;
    }
    return !frl_graph_failed(layer->graph);
}
