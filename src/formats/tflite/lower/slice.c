/* Slices and reversals. Their bounds may be known only when the model runs, so they are worked out
 * by layers, which fold away when they are constant. */
#include <inttypes.h>
#include <math.h>

#include "formats/lowerings.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    MOST_ENTRIES = 2 * FRL_MAX_RANK + 1 /* each axis, as many new ones, and an ellipsis */
};

/* Beyond either end of any axis. */
static const double far_away = 0x1p40;

typedef struct slice_bounds {
    frl_tensor *starts;
    frl_tensor *ends;
    frl_tensor *steps;
    frl_tensor *axes;
} slice_bounds;

static frl_tensor *slice_by(frl_tensor *x, slice_bounds bounds)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_bind(layer, FRL_ATTR_STARTS, bounds.starts);
    frl_layer_bind(layer, FRL_ATTR_ENDS, bounds.ends);
    if (bounds.steps)
        frl_layer_bind(layer, FRL_ATTR_STEPS, bounds.steps);
    if (bounds.axes)
        frl_layer_bind(layer, FRL_ATTR_AXES, bounds.axes);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_slice(frl_lite_call *call)
{
    frl_tensor *starts = as_index(call->in[1]);
    frl_tensor *sizes = as_index(call->in[2]);
    frl_tensor *to_the_end = frl_make_binary_by(FRL_FN_LESS, sizes, 0);
    frl_tensor *ends = plus(starts, sizes);
    ends = frl_make_select(to_the_end, frl_make_scalar(call->graph, FRL_INT64, far_away), ends);
    return slice_by(call->in[0], (slice_bounds){starts, ends});
}

frl_tensor *frl_lite_reverse(frl_lite_call *call)
{
    frl_tensor *axes = flat(call->in[1]);
    frl_tensor *back = frl_lite_all(axes, -1);
    frl_tensor *ends = frl_lite_all(axes, -(int64_t)far_away);
    return slice_by(call->in[0], (slice_bounds){back, ends, back, axes});
}

frl_tensor *frl_lite_reverse_sequence(frl_lite_call *call)
{
    int64_t axis = call->options->axis;
    int64_t batch_axis = call->options->batch_axis;
    if (axis < 0 || batch_axis < 0 || axis == batch_axis)
        return frl_lite_fail(call, "its sequence axis is %" PRId64 " and its batch axis %" PRId64,
                             axis, batch_axis);
    return frl_lower_reverse_sequence(call->in[0], call->in[1], axis, batch_axis);
}

typedef struct axis_list {
    size_t count;
    int64_t items[MOST_ENTRIES];
} axis_list;

/* What STRIDED_SLICE's masks make of its entries. Axes after an ellipsis count from the end. */
typedef struct slice_plan {
    axis_list entries; /* those that cut an axis */
    axis_list axes;    /* and the axis that each one cuts */
    axis_list dropped;
    axis_list added; /* counted in the output */
} slice_plan;

static void append(axis_list *list, int64_t item)
{
    list->items[list->count++] = item;
}

/* `direction` is 1 for the entries before the ellipsis, and -1 for those after, last first. */
static void plan_entries(const frl_lite_options *options, int64_t first, int64_t end,
                         int64_t direction, slice_plan *plan)
{
    int64_t in_axis = direction > 0 ? 0 : -1;
    int64_t out_axis = in_axis;
    for (int64_t entry = first; entry != end; entry += direction) {
        bool is_new = options->new_axis_mask >> entry & 1;
        bool is_dropped = !is_new && options->shrink_mask >> entry & 1;
        if (is_new) {
            append(&plan->added, out_axis);
        } else {
            append(&plan->entries, entry);
            append(&plan->axes, in_axis);
        }
        if (is_dropped)
            append(&plan->dropped, in_axis);
        in_axis += is_new ? 0 : direction;
        out_axis += is_dropped ? 0 : direction;
    }
}

/* `chosen` for the entries whose bit is set, and `plain` for the rest. */
static frl_tensor *where_masked(const slice_plan *plan, int64_t mask, frl_tensor *chosen,
                                frl_tensor *plain)
{
    if (!mask || !plain)
        return plain;
    uint8_t flags[MOST_ENTRIES];
    int64_t count = (int64_t)plan->entries.count;
    for (int64_t i = 0; i < count; i++)
        flags[i] = mask >> plan->entries.items[i] & 1;
    frl_tensor *condition = frl_graph_add_constant(plain->graph, FRL_BOOL, 1, &count, flags);
    return frl_make_select(condition, chosen, plain);
}

/* Where each slice really starts along its axis, which is what an offset counts from. */
static frl_tensor *first_places(frl_tensor *x, slice_bounds bounds)
{
    frl_tensor *sizes = frl_make_gather(frl_make_shape(x), bounds.axes, 0);
    frl_tensor *from_end = frl_make_binary_by(FRL_FN_LESS, bounds.starts, 0);
    frl_tensor *places = frl_make_select(from_end, plus(bounds.starts, sizes), bounds.starts);
    frl_tensor *latest = plus(sizes, frl_make_clamp(bounds.steps, -1, 0));
    return frl_make_binary(FRL_FN_MIN, frl_make_clamp(places, 0, INFINITY), latest);
}

static slice_bounds bounds_of(frl_lite_call *call, const slice_plan *plan)
{
    const frl_lite_options *options = call->options;
    frl_graph *graph = call->graph;
    frl_tensor *entries = frl_make_ints(graph, plan->entries.count, plan->entries.items);
    frl_tensor *begins = frl_make_gather(as_index(call->in[1]), entries, 0);
    frl_tensor *ends = frl_make_gather(as_index(call->in[2]), entries, 0);
    frl_tensor *steps = frl_make_gather(as_index(call->in[3]), entries, 0);
    frl_tensor *axes = frl_make_ints(graph, plan->axes.count, plan->axes.items);
    steps = where_masked(plan, options->shrink_mask, frl_make_scalar(graph, FRL_INT64, 1), steps);

    frl_tensor *onwards = scaled(frl_make_unary(FRL_FN_SIGN, steps), far_away);
    begins = where_masked(plan, options->begin_mask, frl_make_unary(FRL_FN_NEG, onwards), begins);
    if (options->end_is_offset)
        ends = plus(first_places(call->in[0], (slice_bounds){begins, ends, steps, axes}), ends);
    ends = where_masked(plan, options->end_mask, onwards, ends);
    if (options->shrink_mask) {
        frl_tensor *zero = frl_make_scalar(graph, FRL_INT64, 0);
        begins = where_masked(plan, options->begin_mask & options->shrink_mask, zero, begins);
        frl_tensor *is_last = frl_make_binary_by(FRL_FN_EQUAL, begins, -1);
        frl_tensor *next = frl_make_select(is_last, onwards, shifted(begins, 1));
        ends = where_masked(plan, options->shrink_mask, next, ends);
    }
    return (slice_bounds){begins, ends, steps, axes};
}

frl_tensor *frl_lite_strided_slice(frl_lite_call *call)
{
    const frl_lite_tensor *begins = frl_lite_input(call, 1);
    if (begins->declared.rank != 1 || begins->open_axes || begins->declared.dims[0] > MOST_ENTRIES)
        return frl_lite_refuse(call, "its bounds are not a short list of a fixed length");
    int64_t count = begins->declared.dims[0];
    int64_t ellipsis = 0;
    while (ellipsis < count && !(call->options->ellipsis_mask >> ellipsis & 1))
        ellipsis++;
    slice_plan plan = {0};
    plan_entries(call->options, 0, ellipsis, 1, &plan);
    if (ellipsis < count)
        plan_entries(call->options, count - 1, ellipsis, -1, &plan);

    frl_tensor *x = call->in[0];
    if (plan.entries.count)
        x = slice_by(x, bounds_of(call, &plan));
    if (plan.dropped.count)
        x = frl_make_with(FRL_OP_SQUEEZE, x, FRL_ATTR_AXES, plan.dropped.count, plan.dropped.items);
    if (plan.added.count)
        x = frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, plan.added.count, plan.added.items);
    return x;
}
