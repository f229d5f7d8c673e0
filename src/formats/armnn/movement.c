/* Layers that make, move or pick values. */
#include <inttypes.h>

#include "formats/armnn/reader.h"

/* The fields of an OriginsDescriptor. */
enum {
    ORIGINS_AXIS = 0,
    ORIGINS_VIEWS = 3
};

frl_tensor *frl_armnn_constant_layer(frl_armnn_call *call)
{
    frl_tensor *constant = frl_armnn_constant(call->reader, call->descriptor);
    return constant ? constant : frl_armnn_fail(call, "it lacks its values");
}

frl_tensor *frl_armnn_fill(frl_armnn_call *call)
{
    return filled(FRL_FLOAT32, frl_armnn_float(call, 0, 0), as_index(call->in[0]));
}

frl_tensor *frl_armnn_shape(frl_armnn_call *call)
{
    return frl_make_shape(call->in[0]);
}

frl_tensor *frl_armnn_rank(frl_armnn_call *call)
{
    return as_scalar(rank_of(call->in[0]));
}

/* ---- Rearranging ---- */

frl_tensor *frl_armnn_reshape(frl_armnn_call *call)
{
    const frl_armnn_list shape = frl_armnn_ints(call, call->descriptor, 0);
    return frl_make_reshape(call->in[0], shape.count, shape.values);
}

frl_tensor *frl_armnn_transpose(frl_armnn_call *call)
{
    const frl_armnn_list order = frl_armnn_ints(call, call->descriptor, 0);
    return frl_make_transpose(call->in[0], order.count, order.values);
}

/* It says where each axis goes, and a transpose where each comes from. */
frl_tensor *frl_armnn_permute(frl_armnn_call *call)
{
    const frl_armnn_list places = frl_armnn_ints(call, call->descriptor, 0);
    frl_armnn_list order = {places.count};
    for (size_t axis = 0; axis < places.count; axis++) {
        const int64_t place = places.values[axis];
        if (place < 0 || place >= (int64_t)places.count)
            return frl_armnn_fail(call, "it maps axis %zu to %" PRId64, axis, place);
        order.values[place] = (int64_t)axis;
    }
    return frl_make_transpose(call->in[0], order.count, order.values);
}

frl_tensor *frl_armnn_channel_shuffle(frl_armnn_call *call)
{
    enum {
        AXIS,
        GROUPS
    };
    frl_tensor *x = call->in[0];
    const int64_t axis = frl_armnn_int(call, AXIS, 0);
    frl_tensor *outer = size_of(dimensions(x, 0, axis));
    frl_tensor *inner = size_of(dimensions(x, axis + 1, TO_THE_END));
    frl_tensor *groups = LIST(call->graph, frl_armnn_int(call, GROUPS, 0), -1);
    frl_tensor *split = reshape_to(x, JOIN(outer, groups, inner));
    return reshape_to(frl_make_transpose(split, FRL_INTS(0, 2, 1, 3)), frl_make_shape(x));
}

frl_tensor *frl_armnn_depth_space(frl_armnn_call *call)
{
    enum {
        BLOCK,
        LAYOUT
    };
    frl_layer *layer = frl_begin_on((frl_op)call->detail, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_WINDOW, frl_armnn_int(call, BLOCK, 0));
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST,
                      frl_armnn_channels_first(call, LAYOUT, false));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_batch_space(frl_armnn_call *call)
{
    enum {
        BLOCK,
        PADS,
        LAYOUT
    };
    frl_layer *layer = frl_begin_on((frl_op)call->detail, call->in[0]);
    frl_armnn_set_list(call, layer, FRL_ATTR_WINDOW, BLOCK);
    frl_armnn_set_pads(call, layer, PADS);
    frl_layer_set_int(layer, FRL_ATTR_CHANNELS_FIRST,
                      frl_armnn_channels_first(call, LAYOUT, false));
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_reverse(frl_armnn_call *call)
{
    frl_tensor *axes = flat(as_index(call->in[1]));
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, call->in[0]);
    frl_layer_bind(layer, FRL_ATTR_AXES, axes);
    frl_layer_bind(layer, FRL_ATTR_STEPS, filled(FRL_INT64, -1, frl_make_shape(axes)));
    return frl_layer_end(layer);
}

/* ---- Growing ---- */

/* The value is a stored one, in the output's scale. */
frl_tensor *frl_armnn_pad(frl_armnn_call *call)
{
    enum {
        PADS,
        VALUE,
        MODE
    };
    static const frl_border borders[] = {FRL_BORDER_CONSTANT, FRL_BORDER_REFLECT,
                                         FRL_BORDER_SYMMETRIC};
    const frl_border border = borders[frl_armnn_choice(call, MODE, FRL_COUNT_OF(borders), "mode")];
    frl_tensor *x = frl_armnn_encoded(call->in[0], call->like);
    frl_tensor *value = NULL;
    if (border == FRL_BORDER_CONSTANT)
        value = frl_make_bitcast(scalar_like(x, frl_armnn_float(call, VALUE, 0)), x);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_PAD, FRL_TENSORS(x, value));
    frl_armnn_set_pads(call, layer, PADS);
    frl_layer_set_int(layer, FRL_ATTR_BORDER, border);
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_tile(frl_armnn_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_TILE, call->in[0]);
    frl_armnn_set_list(call, layer, FRL_ATTR_REPEATS, 0);
    return frl_layer_end(layer);
}

static frl_tensor *join(frl_armnn_call *call, frl_tensor **parts, int64_t axis)
{
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_CONCAT, call->input_count, parts);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    return frl_end_like(layer, call->like);
}

/* Arm NN goes by where each input starts, and the descriptor's axis need not have been set. */
frl_tensor *frl_armnn_concat(frl_armnn_call *call)
{
    const frl_flat_vector views = frl_flat_list(call->descriptor, ORIGINS_VIEWS, 4);
    if (views.count != call->input_count)
        return frl_armnn_fail(call, "it has %zu inputs, but %zu views", call->input_count,
                              views.count);
    int64_t axis = -1;
    int64_t reached = 0;
    for (size_t i = 0; i < views.count; i++) {
        const frl_armnn_list origin = frl_armnn_ints(call, frl_flat_table_at(views, i), 0);
        for (int64_t k = 0; k < (int64_t)origin.count; k++) {
            if (!origin.values[k] && k != axis)
                continue;
            if (!i || (axis >= 0 && k != axis) || origin.values[k] < reached)
                return frl_armnn_refuse(call, "its views do not follow one another along one axis");
            axis = k;
            reached = origin.values[k];
        }
    }
    if (axis < 0)
        axis = views.count == 1 ? 0 : frl_armnn_int(call, ORIGINS_AXIS, 0);
    return join(call, call->in, axis);
}

frl_tensor *frl_armnn_stack(frl_armnn_call *call)
{
    const int64_t axis = frl_armnn_int(call, 0, 0);
    frl_tensor **parts = frl_graph_allocate(call->graph, call->input_count, sizeof(void *));
    for (size_t i = 0; parts && i < call->input_count; i++)
        parts[i] = unsqueeze(call->in[i], axis);
    return parts ? join(call, parts, axis) : NULL;
}

/* ---- Picking ---- */

/* A size of -1 runs to the end. */
static frl_tensor *cut(frl_armnn_call *call, frl_armnn_list starts, frl_armnn_list sizes)
{
    if (starts.count != sizes.count)
        return frl_armnn_fail(call, "it has %zu starts, but %zu sizes", starts.count, sizes.count);
    for (size_t i = 0; i < sizes.count; i++)
        sizes.values[i] = sizes.values[i] == -1 ? TO_THE_END : starts.values[i] + sizes.values[i];
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, call->in[0]);
    frl_layer_set_ints(layer, FRL_ATTR_STARTS, starts.count, starts.values);
    frl_layer_set_ints(layer, FRL_ATTR_ENDS, sizes.count, sizes.values);
    return frl_layer_end(layer);
}

frl_tensor *frl_armnn_slice(frl_armnn_call *call)
{
    return cut(call, frl_armnn_ints(call, call->descriptor, 0),
               frl_armnn_ints(call, call->descriptor, 1));
}

frl_tensor *frl_armnn_splitter(frl_armnn_call *call)
{
    enum {
        ORIGINS,
        SIZES
    };
    const frl_flat_vector origins =
        frl_flat_list(frl_flat_child(call->descriptor, ORIGINS), ORIGINS_VIEWS, 4);
    const frl_flat_vector sizes = frl_flat_list(call->descriptor, SIZES, 4);
    if (origins.count != call->output_count || sizes.count != call->output_count)
        return frl_armnn_fail(call, "it has %zu outputs, but %zu views", call->output_count,
                              FRL_MIN(origins.count, sizes.count));
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = cut(call, frl_armnn_ints(call, frl_flat_table_at(origins, i), 0),
                               frl_armnn_ints(call, frl_flat_table_at(sizes, i), 0));
    return call->results[0];
}

typedef struct slicing {
    frl_armnn_list axes, starts, ends, steps, shrunk;
} slicing;

static void append(frl_armnn_list *list, int64_t value)
{
    list->values[list->count++] = value;
}

enum {
    STARTS,
    ENDS,
    STEPS,
    START_MASK,
    END_MASK,
    SHRINK_MASK,
    ELLIPSIS_MASK,
    NEW_AXIS_MASK
};

static bool is_masked(const frl_armnn_call *call, size_t mask, size_t entry)
{
    return frl_armnn_int(call, mask, 0) >> entry & 1;
}

static void add_axis(const frl_armnn_call *call, const slicing *given, size_t entry, int64_t axis,
                     slicing *made)
{
    int64_t step = given->steps.values[entry];
    const int64_t far = step > 0 ? TO_THE_END : -TO_THE_END;
    int64_t start = given->starts.values[entry];
    int64_t end = is_masked(call, END_MASK, entry) ? far : given->ends.values[entry];
    if (is_masked(call, START_MASK, entry))
        start = step > 0 ? 0 : -1;
    if (is_masked(call, SHRINK_MASK, entry)) {
        end = start == -1 ? TO_THE_END : start + 1;
        step = 1;
        append(&made->shrunk, axis);
    }
    append(&made->axes, axis);
    append(&made->starts, start);
    append(&made->ends, end);
    append(&made->steps, step);
}

/* New axes are left to the output's declared shape. */
frl_tensor *frl_armnn_strided_slice(frl_armnn_call *call)
{
    const slicing given = {.starts = frl_armnn_ints(call, call->descriptor, STARTS),
                           .ends = frl_armnn_ints(call, call->descriptor, ENDS),
                           .steps = frl_armnn_ints(call, call->descriptor, STEPS)};
    const size_t count = given.starts.count;
    if (given.ends.count != count || given.steps.count != count)
        return frl_armnn_fail(call, "its begin, end and stride differ in length");
    if (frl_armnn_int(call, NEW_AXIS_MASK, 0) && !frl_tensor_has_shape(call->like))
        return frl_armnn_refuse(call, "new axes are implemented only if its output has a shape");

    slicing made = {0};
    int64_t axis = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_masked(call, ELLIPSIS_MASK, i)) {
            axis = 0; /* the rest count from the end */
            for (size_t later = i + 1; later < count; later++)
                axis -= !is_masked(call, NEW_AXIS_MASK, later);
        } else if (!is_masked(call, NEW_AXIS_MASK, i)) {
            add_axis(call, &given, i, axis++, &made);
        }
    }
    if (!made.axes.count)
        return call->in[0];
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, call->in[0]);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, made.axes.count, made.axes.values);
    frl_layer_set_ints(layer, FRL_ATTR_STARTS, made.axes.count, made.starts.values);
    frl_layer_set_ints(layer, FRL_ATTR_ENDS, made.axes.count, made.ends.values);
    frl_layer_set_ints(layer, FRL_ATTR_STEPS, made.axes.count, made.steps.values);
    frl_tensor *y = frl_layer_end(layer);
    if (!made.shrunk.count)
        return y;
    return frl_make_with(FRL_OP_SQUEEZE, y, FRL_ATTR_AXES, made.shrunk.count, made.shrunk.values);
}

frl_tensor *frl_armnn_gather(frl_armnn_call *call)
{
    return frl_make_gather(call->in[0], call->in[1], frl_armnn_int(call, 0, 0));
}

frl_tensor *frl_armnn_gather_nd(frl_armnn_call *call)
{
    return frl_layer_end(frl_layer_begin(call->graph, FRL_OP_GATHER_ND, 2, call->in));
}

/* Without an input to update, the first operand is the shape of one that is all zeros. */
frl_tensor *frl_armnn_scatter(frl_armnn_call *call)
{
    enum {
        FUNCTION,
        HAS_INPUT,
        AXIS,
        HAS_AXIS
    };
    static const frl_function functions[] = {0,          FRL_FN_ADD, FRL_FN_SUB,
                                             FRL_FN_MAX, FRL_FN_MIN, FRL_FN_MUL};
    const size_t chosen = frl_armnn_choice(call, FUNCTION, FRL_COUNT_OF(functions), "function");
    if (frl_armnn_flag(call, HAS_AXIS, false))
        return frl_armnn_refuse(call, "an axis is not implemented, as it is not in Arm NN");
    frl_tensor *updates = frl_make_dequantise(call->in[2]);
    frl_tensor *x = frl_armnn_flag(call, HAS_INPUT, true)
                        ? frl_make_dequantise(call->in[0])
                        : filled(type_of(updates), 0, as_index(call->in[0]));
    return frl_make_scatter(functions[chosen], x, call->in[1], updates);
}
