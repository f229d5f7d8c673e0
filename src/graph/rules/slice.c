/* Layers that cut tensors, join them, or add a border. */
#include "graph/rules/quantised.h"

/* ---- Slicing ---- */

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

/* ---- Joining ---- */

bool frl_concat_types(frl_layer *layer)
{
    for (size_t i = 0; i < layer->input_count; i++)
        if (!frl_input(layer, i))
            return frl_layer_fail(layer, "input %zu is missing", i);
    if (!frl_check_rescale(layer) || !frl_check_alike(layer, 0))
        return false;
    return frl_is_per_axis(frl_input(layer, 0)) ? frl_move_types(layer)
                                                : frl_give_type_of(layer, frl_input(layer, 0));
}

bool frl_concat_resolve(frl_layer *layer)
{
    const frl_tensor *first = frl_input(layer, 0);
    frl_dims shape = frl_dims_of(first);
    int axis;
    if (!frl_resolve_axis(layer, first->rank, &axis) ||
        (axis == first->quantisation.axis && layer->input_count > 1 && !frl_refuse_per_axis(layer)))
        return false;
    for (size_t i = 1; i < layer->input_count; i++) {
        const frl_tensor *x = frl_input(layer, i);
        bool fits = x->rank == first->rank;
        for (int other = 0; fits && other < x->rank; other++)
            fits = other == axis || x->dims[other] == first->dims[other];
        if (!fits)
            return frl_layer_fail(layer, "input 0 is %s but input %zu is %s, joined along axis %d",
                                  FRL_SHAPE_OF(first), i, FRL_SHAPE_OF(x), axis);
        shape.dims[axis] += x->dims[axis];
    }
    return frl_give_shape(layer, 0, &shape);
}

static frl_tensor *encode_as_output(const frl_layer *layer, frl_tensor *x)
{
    const frl_tensor *y = layer->outputs[0];
    if (x->type == y->type && frl_same_quantisation(x, y))
        return x;
    if (!frl_is_quantised(x) || !frl_is_quantised(y))
        return frl_encode_result(layer, 0, frl_is_quantised(x) ? frl_make_dequantise(x) : x);
    frl_layer *rescale = frl_begin_on(FRL_OP_RESCALE, x);
    if (frl_layer_has(layer, FRL_ATTR_ROUNDING))
        frl_layer_set_int(rescale, FRL_ATTR_ROUNDING, frl_layer_int(layer, FRL_ATTR_ROUNDING));
    return frl_end_like(rescale, y);
}

/* Leaves out the empty inputs, and brings the rest to the output's encoding. */
bool frl_concat_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor **parts = frl_graph_allocate(layer->graph, layer->input_count, sizeof(void *));
    if (!parts || !frl_concat_resolve(layer))
        return false;
    int64_t axis = frl_layer_int(layer, FRL_ATTR_AXIS);
    size_t count = 0;
    bool unchanged = true;
    for (size_t i = 0; i < layer->input_count; i++) {
        frl_tensor *x = frl_input(layer, i);
        bool wanted = x->dims[axis] || (!count && i + 1 == layer->input_count);
        if (wanted)
            parts[count++] = encode_as_output(layer, x);
        unchanged = unchanged && wanted && parts[count - 1] == x;
    }
    if (count == 1)
        return frl_expand_to(results, parts[0]);
    frl_layer_unset(layer, FRL_ATTR_ROUNDING);
    return !unchanged && frl_expand_to(results, frl_make_concat(axis, count, parts));
}

/* ---- Padding ---- */

bool frl_pad_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    const frl_tensor *value = frl_input(layer, 1);
    if (value && value->type != x->type)
        return frl_layer_fail(layer, "the input is %s but the value is %s", frl_type_name(x->type),
                              frl_type_name(value->type));
    return frl_check_range(layer, FRL_ATTR_BORDER, FRL_BORDER_CONSTANT, FRL_BORDER_WRAP) &&
           frl_check_range(layer, FRL_ATTR_PADS, -INT32_MAX, INT32_MAX) && frl_move_types(layer);
}

/* Fills zeroed `pads` for every axis: the leading ones, then the trailing. */
static bool read_pads(const frl_layer *layer, int64_t *pads)
{
    int rank = frl_input(layer, 0)->rank;
    frl_list given = frl_list_of(layer, FRL_ATTR_PADS);
    frl_axes axes;
    if (!frl_read_axes(layer, FRL_ATTR_AXES, rank, (size_t)rank, &axes) ||
        !frl_check_length(layer, FRL_ATTR_PADS, 2 * (size_t)axes.count))
        return false;
    for (int i = 0; given.count && i < axes.count; i++) {
        pads[axes.items[i]] = given.values[i];
        pads[rank + axes.items[i]] = given.values[axes.count + i];
    }
    return true;
}

/* Takes the negative pads out of `pads`, and cuts them off the input. */
static frl_tensor *crop(const frl_layer *layer, int64_t *pads)
{
    frl_tensor *x = frl_input(layer, 0);
    int64_t starts[FRL_MAX_RANK] = {0};
    int64_t ends[FRL_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t *trailing = &pads[x->rank + axis];
        starts[axis] = FRL_MAX(-pads[axis], 0);
        ends[axis] = x->dims[axis] + FRL_MIN(*trailing, 0);
        if (ends[axis] < starts[axis]) {
            frl_layer_fail(layer, "the pads remove %" PRId64 " but axis %d has only %" PRId64,
                           x->dims[axis] + starts[axis] - ends[axis], axis, x->dims[axis]);
            return NULL;
        }
        pads[axis] = FRL_MAX(pads[axis], 0);
        *trailing = FRL_MAX(*trailing, 0);
    }
    frl_layer *slice = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_ints(slice, FRL_ATTR_STARTS, (size_t)x->rank, starts);
    frl_layer_set_ints(slice, FRL_ATTR_ENDS, (size_t)x->rank, ends);
    return frl_layer_end(slice);
}

static void set_pads(frl_layer *layer, const int64_t *pads)
{
    frl_layer_unset(layer, FRL_ATTR_AXES);
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * (size_t)frl_input(layer, 0)->rank, pads);
}

bool frl_pad_expand(frl_layer *layer, frl_tensor **results)
{
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    if (!read_pads(layer, pads))
        return false;
    bool crops = false;
    bool grows = false;
    for (size_t i = 0; i < FRL_COUNT_OF(pads); i++) {
        crops = crops || pads[i] < 0;
        grows = grows || pads[i] > 0;
    }
    if (!crops)
        return !grows && frl_expand_to(results, frl_input(layer, 0));
    frl_tensor *inputs[] = {crop(layer, pads), frl_input(layer, 1)};
    frl_layer *inner = frl_begin_again(layer, inputs);
    if (inner)
        set_pads(inner, pads);
    return frl_expand_to(results, frl_layer_end(inner));
}

bool frl_pad_resolve(frl_layer *layer)
{
    const frl_tensor *value = frl_input(layer, 1);
    frl_dims shape = frl_dims_of(frl_input(layer, 0));
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    if (!read_pads(layer, pads) || !frl_refuse_per_axis(layer))
        return false;
    if (value && frl_tensor_count(value) != 1)
        return frl_layer_fail(layer, "the value is %s but must be a single one",
                              FRL_SHAPE_OF(value));
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t added = pads[axis] + pads[shape.rank + axis];
        if (added && !shape.dims[axis] && frl_layer_int(layer, FRL_ATTR_BORDER))
            return frl_layer_fail(layer, "axis %d is empty, so it has no border to repeat", axis);
        shape.dims[axis] += added;
    }
    set_pads(layer, pads);
    return frl_give_shape(layer, 0, &shape);
}
