/* Operators that make, measure and rearrange whole tensors. */
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

frl_tensor *frl_lite_reshape(frl_lite_call *call)
{
    frl_tensor *shape = call->in[1];
    frl_lite_ints dims = call->options->dims;
    if (shape && (!dims.values || frl_lite_input(call, 1)->declared.rank == 1))
        return reshape_to(call->in[0], shape);
    /* Old converters could not write an empty list, and wrote [0] for a scalar. */
    if (!dims.values || (dims.count == 1 && dims.values[0] == 0))
        return as_scalar(call->in[0]);
    return frl_make_reshape(call->in[0], dims.count, dims.values);
}

frl_tensor *frl_lite_squeeze(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SQUEEZE, call->in[0]);
    if (call->options->dims.count)
        frl_layer_set_ints(layer, FRL_ATTR_AXES, call->options->dims.count,
                           call->options->dims.values);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_expand_dims(frl_lite_call *call)
{
    return frl_make_bound(FRL_OP_UNSQUEEZE, call->in[0], FRL_ATTR_AXES, call->in[1]);
}

frl_tensor *frl_lite_transpose(frl_lite_call *call)
{
    return frl_make_bound(FRL_OP_TRANSPOSE, call->in[0], FRL_ATTR_PERMUTATION, call->in[1]);
}

frl_tensor *frl_lite_tile(frl_lite_call *call)
{
    return frl_make_bound(FRL_OP_TILE, call->in[0], FRL_ATTR_REPEATS, call->in[1]);
}

frl_tensor *frl_lite_broadcast_to(frl_lite_call *call)
{
    return broadcast_to(call->in[0], call->in[1]);
}

static frl_tensor *join_along_axis(frl_lite_call *call, bool new_axis)
{
    frl_tensor **parts = frl_graph_allocate(call->graph, call->input_count, sizeof(void *));
    for (size_t i = 0; parts && i < call->input_count; i++) {
        frl_tensor *x = call->in[i];
        if (x->type == FRL_UINT8 && call->like->type == FRL_UINT8 && frl_is_quantised(x) &&
            frl_is_quantised(call->like) && !frl_same_quantisation(x, call->like))
            x = frl_lite_joining_table(x, call->like);
        parts[i] = new_axis ? unsqueeze(x, call->options->axis) : x;
    }
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_CONCAT, call->input_count, parts);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, call->options->axis);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_lite_concatenation(frl_lite_call *call)
{
    return frl_lite_activate(call, join_along_axis(call, false));
}

frl_tensor *frl_lite_pack(frl_lite_call *call)
{
    return join_along_axis(call, true);
}

static frl_tensor *end_split(frl_lite_call *call, frl_layer *layer)
{
    frl_layer_set_output_count(layer, call->output_count);
    (void)frl_layer_end(layer);
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = frl_layer_result(layer, i);
    return call->results[0];
}

frl_tensor *frl_lite_split(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, call->in[1]);
    frl_layer_bind(layer, FRL_ATTR_AXIS, call->in[0]);
    return end_split(call, layer);
}

frl_tensor *frl_lite_split_v(frl_lite_call *call)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, call->in[0]);
    frl_layer_bind(layer, FRL_ATTR_SIZES, call->in[1]);
    frl_layer_bind(layer, FRL_ATTR_AXIS, call->in[2]);
    return end_split(call, layer);
}

frl_tensor *frl_lite_unpack(frl_lite_call *call)
{
    int64_t axis = call->options->axis;
    frl_layer *layer = frl_begin_on(FRL_OP_SPLIT, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_AXIS, axis);
    (void)end_split(call, layer);
    for (size_t i = 0; i < call->output_count; i++)
        call->results[i] = squeeze(call->results[i], axis);
    return call->results[0];
}

static frl_tensor *pad_with(frl_lite_call *call, frl_tensor *value, frl_border border)
{
    frl_tensor *pads = frl_make_transpose(call->in[1], FRL_INTS(1, 0));
    frl_tensor *x = frl_lite_as_output(call, call->in[0]);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_PAD, FRL_TENSORS(x, value));
    frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    frl_layer_set_int(layer, FRL_ATTR_BORDER, border);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_pad(frl_lite_call *call)
{
    frl_tensor *value = as_scalar(frl_lite_as_output(call, call->in[2]));
    return pad_with(call, value, FRL_BORDER_CONSTANT);
}

frl_tensor *frl_lite_mirror_pad(frl_lite_call *call)
{
    if (call->options->mode != 0 && call->options->mode != 1)
        return frl_lite_refuse(call, "its mode is neither REFLECT nor SYMMETRIC");
    return pad_with(call, NULL, call->options->mode ? FRL_BORDER_SYMMETRIC : FRL_BORDER_REFLECT);
}

static frl_tensor *shape_of_subject(frl_lite_call *call)
{
    frl_tensor *shape = frl_make_shape(call->in[0]);
    return frl_lite_input(call, 0)->is_complex ? frl_make_slice(shape, 0, 0, -1) : shape;
}

frl_tensor *frl_lite_shape(frl_lite_call *call)
{
    return frl_make_cast(shape_of_subject(call), call->like->type);
}

frl_tensor *frl_lite_rank(frl_lite_call *call)
{
    return frl_make_cast(as_scalar(frl_make_shape(shape_of_subject(call))), call->like->type);
}

/* Gives a shape leading ones, up to `rank`. */
static frl_tensor *extend_shape(frl_tensor *shape, frl_tensor *rank)
{
    frl_tensor *missing = minus(rank, frl_make_shape(shape));
    return JOIN(filled(FRL_INT64, 1, missing), as_index(shape));
}

frl_tensor *frl_lite_broadcast_args(frl_lite_call *call)
{
    frl_tensor *first_rank = frl_make_shape(call->in[0]);
    frl_tensor *rank = frl_make_binary(FRL_FN_MAX, first_rank, frl_make_shape(call->in[1]));
    frl_tensor *a = extend_shape(call->in[0], rank);
    frl_tensor *b = extend_shape(call->in[1], rank);
    frl_tensor *shape = frl_make_select(frl_make_binary_by(FRL_FN_EQUAL, a, 1), b, a);
    return frl_make_cast(shape, call->like->type);
}

frl_tensor *frl_lite_fill(frl_lite_call *call)
{
    return broadcast_to(call->in[1], call->in[0]);
}

frl_tensor *frl_lite_zeros_like(frl_lite_call *call)
{
    frl_tensor *zero = frl_lite_zero(call->graph, call->like);
    return broadcast_to(zero, frl_make_shape(call->in[0]));
}

frl_tensor *frl_lite_range(frl_lite_call *call)
{
    frl_tensor *start = call->in[0];
    frl_tensor *step = call->in[2];
    frl_tensor *count = NULL;
    if (frl_type_is_float(start->type)) {
        frl_tensor *span = minus(call->in[1], start);
        count = frl_make_unary(FRL_FN_CEIL, quotient(span, step));
    } else {
        frl_tensor *first = as_index(start);
        frl_tensor *back = minus(first, as_index(call->in[1]));
        count = frl_make_binary(FRL_FN_FLOOR_DIV, back, as_index(step));
        count = frl_make_unary(FRL_FN_NEG, count);
    }
    frl_tensor *steps = frl_make_cast(iota(as_index(count)), start->type);
    return plus(product(steps, step), start);
}
