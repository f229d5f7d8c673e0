/* StableHLO's arithmetic, padding and windowed reduction, and the bodies that combine two values.
 */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"
#include "formats/tflite/scope.h"

enum {
    MOST_UNROLLED_TAPS = 8
};

static frl_function function_for(frl_function function, frl_type type)
{
    if (type != FRL_BOOL)
        return function;
    if (function == FRL_FN_ADD || function == FRL_FN_MAX)
        return FRL_FN_OR;
    return function == FRL_FN_MUL || function == FRL_FN_MIN ? FRL_FN_AND : function;
}

frl_tensor *frl_lite_stablehlo_binary(frl_lite_call *call)
{
    frl_function function = function_for(call->row->function, call->in[0]->type);
    return frl_make_binary(function, call->in[0], call->in[1]);
}

static bool is_commutative(frl_function function)
{
    return function == FRL_FN_ADD || function == FRL_FN_MUL || function == FRL_FN_MIN ||
           function == FRL_FN_MAX || function == FRL_FN_AND || function == FRL_FN_OR;
}

/* Whether the operator takes the body's two inputs, in either order, and gives its output. */
static bool is_whole_body(const frl_lite_subgraph *body, const frl_lite_operator *only)
{
    const int64_t *given = body->inputs.values;
    const int64_t *taken = only->inputs.values;
    return only->inputs.count == 2 && only->outputs.count == 1 &&
           only->outputs.values[0] == body->outputs.values[0] && !only->options.activation &&
           ((taken[0] == given[0] && taken[1] == given[1]) ||
            (taken[0] == given[1] && taken[1] == given[0]));
}

frl_function frl_lite_body_function(frl_lite_call *call, bool may_replace)
{
    const frl_lite_subgraph *body =
        frl_lite_subgraph_at(call->scope->context, call->options->subgraphs[0]);
    if (!body)
        return 0;
    if (body->inputs.count == 2 && body->outputs.count == 1) {
        if (may_replace && body->outputs.values[0] == body->inputs.values[1])
            return 0;
        const frl_lite_row *row = body->operator_count == 1 && is_whole_body(body, body->operators)
                                      ? frl_lite_row_of(body->operators)
                                      : NULL;
        bool is_binary = row && (row->lower == frl_lite_stablehlo_binary ||
                                 row->lower == frl_lite_binary || row->lower == frl_lite_mul);
        if (is_binary && is_commutative(row->function))
            return function_for(row->function, call->in[0]->type);
    }
    frl_lite_refuse(call, "its body is not a single ADD, MULTIPLY, MINIMUM, MAXIMUM, AND or OR");
    return 0;
}

/* A list that is absent has `otherwise` throughout. */
static bool read_list(frl_lite_call *call, size_t index, size_t count, int64_t least,
                      int64_t otherwise, int64_t *values)
{
    frl_lite_ints list = call->options->lists[index];
    if (list.count && list.count != count)
        return frl_lite_fail(call, "one of its lists has %zu values, and needs %zu", list.count,
                             count);
    for (size_t i = 0; i < count; i++) {
        values[i] = list.count ? list.values[i] : otherwise;
        if (values[i] < least || values[i] > INT32_MAX)
            return frl_lite_fail(call, "it has a size, step or padding of %" PRId64, values[i]);
    }
    return true;
}

/* Spreads the first input out, and then pads or crops it, with the second as the filling. */
static frl_tensor *dilate_and_pad(frl_lite_call *call, size_t rank, const int64_t *dilations,
                                  const int64_t *pads)
{
    frl_tensor *x = frl_make_unscaled(call->in[0]);
    frl_tensor *filling = as_scalar(frl_make_unscaled(call->in[1]));
    bool spreads = false;
    int64_t added[2 * FRL_MAX_RANK];
    int64_t cropped[2 * FRL_MAX_RANK];
    for (size_t i = 0; i < 2 * rank; i++) {
        spreads |= dilations[i % rank] > 1;
        added[i] = FRL_MAX(pads[i], 0);
        cropped[i] = FRL_MIN(pads[i], 0);
    }
    if (spreads)
        x = frl_lite_dilated(x, frl_make_ints(call->graph, rank, dilations), filling);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_PAD, FRL_TENSORS(x, filling));
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * rank, added);
    return frl_make_with(FRL_OP_PAD, frl_layer_end(layer), FRL_ATTR_PADS, 2 * rank, cropped);
}

frl_tensor *frl_lite_stablehlo_pad(frl_lite_call *call)
{
    size_t rank = (size_t)frl_lite_input(call, 0)->declared.rank;
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    int64_t dilations[FRL_MAX_RANK] = {0};
    if (!read_list(call, 0, rank, -INT32_MAX, 0, pads) ||
        !read_list(call, 1, rank, -INT32_MAX, 0, pads + rank) ||
        !read_list(call, 2, rank, 0, 0, dilations))
        return NULL;
    for (size_t i = 0; i < rank; i++)
        dilations[i]++;
    return dilate_and_pad(call, rank, dilations, pads);
}

typedef struct window {
    int64_t axis, taps, stride, dilation;
} window;

/* What one tap reads, for every place of the window. */
static frl_tensor *read_tap(frl_tensor *x, window along, int64_t tap)
{
    int64_t after = (along.taps - 1 - tap) * along.dilation;
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(layer, FRL_ATTR_AXES, along.axis);
    frl_layer_set_int(layer, FRL_ATTR_STARTS, tap * along.dilation);
    frl_layer_set_int(layer, FRL_ATTR_ENDS, after ? -after : TO_THE_END);
    frl_layer_set_int(layer, FRL_ATTR_STEPS, along.stride);
    return frl_layer_end(layer);
}

static frl_tensor *reduce_along(frl_function function, frl_tensor *x, window along)
{
    if (along.taps <= MOST_UNROLLED_TAPS) {
        frl_tensor *result = read_tap(x, along, 0);
        for (int64_t tap = 1; tap < along.taps; tap++)
            result = frl_make_binary(function, result, read_tap(x, along, tap));
        return result;
    }
    window first = {0, along.taps, along.stride, along.dilation};
    frl_tensor *corners = read_tap(iota(dimension(x, along.axis)), first, 0);
    frl_tensor *taps = scaled(iota(LIST(graph_of(x), along.taps)), (double)along.dilation);
    frl_tensor *read = frl_make_gather(x, plus(unsqueeze(corners, 1), taps), along.axis);
    return frl_make_reduce(function, read, FRL_INTS(along.axis + 1), false);
}

/* The window is a box, so it is reduced an axis at a time. */
frl_tensor *frl_lite_stablehlo_reduce_window(frl_lite_call *call)
{
    size_t rank = (size_t)frl_lite_input(call, 0)->declared.rank;
    frl_function function = frl_lite_body_function(call, false);
    int64_t lists[4][FRL_MAX_RANK] = {{0}}; /* taps, strides, the input's dilations, the window's */
    int64_t pairs[2 * FRL_MAX_RANK] = {0};
    int64_t pads[2 * FRL_MAX_RANK] = {0};
    for (size_t i = 0; i < FRL_COUNT_OF(lists); i++)
        if (!read_list(call, i, rank, 1, 1, lists[i]))
            return NULL;
    if (!function || !read_list(call, FRL_COUNT_OF(lists), 2 * rank, -INT32_MAX, 0, pairs))
        return NULL;
    for (size_t i = 0; i < 2 * rank; i++)
        pads[i % 2 * rank + i / 2] = pairs[i];

    frl_tensor *x = dilate_and_pad(call, rank, lists[2], pads);
    for (size_t i = 0; i < rank; i++)
        x = reduce_along(function, x, (window){(int64_t)i, lists[0][i], lists[1][i], lists[3][i]});
    return frl_make_binary(function, x, as_scalar(call->in[1]));
}
