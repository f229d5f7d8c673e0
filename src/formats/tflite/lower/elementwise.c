/* Operators that work on each element by itself. */
#include <math.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

frl_tensor *frl_lite_unary(frl_lite_call *call)
{
    frl_function function = call->row->function;
    if (function == FRL_FN_GELU && call->options->approximate)
        function = FRL_FN_GELU_TANH;
    if (frl_is_quantised(call->in[0]))
        return frl_lite_unary_table(call, function);
    frl_layer *layer = frl_begin_on(FRL_OP_UNARY, call->in[0]);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    if (function == FRL_FN_LEAKY_RELU)
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, call->options->alpha);
    return frl_layer_end(layer);
}

static frl_tensor *rectify(frl_lite_call *call, float min, float max)
{
    frl_tensor *x = call->in[0];
    bool rescales = frl_is_quantised(x) && frl_is_quantised(call->like) &&
                    !frl_same_quantisation(x, call->like);
    frl_layer *layer = frl_begin_on(rescales ? FRL_OP_RESCALE : FRL_OP_CLAMP, x);
    if (rescales)
        frl_set_factor(layer, (double)frl_tensor_scale(x, 0) / frl_tensor_scale(call->like, 0));
    frl_set_real_bounds(layer, call->like, min, max);
    return frl_end_like(layer, call->like);
}

frl_tensor *frl_lite_relu(frl_lite_call *call)
{
    return rectify(call, 0, INFINITY);
}

frl_tensor *frl_lite_relu6(frl_lite_call *call)
{
    return rectify(call, 0, 6);
}

frl_tensor *frl_lite_relu_n1_to_1(frl_lite_call *call)
{
    return rectify(call, -1, 1);
}

frl_tensor *frl_lite_relu_0_to_1(frl_lite_call *call)
{
    return rectify(call, 0, 1);
}

frl_tensor *frl_lite_binary(frl_lite_call *call)
{
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_BINARY, 2, call->in);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, call->row->function);
    return frl_lite_finish(call, layer);
}

frl_tensor *frl_lite_mul(frl_lite_call *call)
{
    if (!frl_lite_input(call, 0)->is_complex)
        return frl_lite_binary(call);
    frl_tensor *products[2][2];
    for (int a = 0; a < 2; a++)
        for (int b = 0; b < 2; b++)
            products[a][b] = product(frl_lite_part(call->in[0], a), frl_lite_part(call->in[1], b));
    frl_tensor *real = minus(products[0][0], products[1][1]);
    return frl_lite_complex(real, plus(products[0][1], products[1][0]));
}

frl_tensor *frl_lite_add_n(frl_lite_call *call)
{
    frl_tensor *sum = call->in[0];
    for (size_t i = 1; i < call->input_count; i++)
        sum = plus(sum, call->in[i]);
    return sum;
}

frl_tensor *frl_lite_right_shift(frl_lite_call *call)
{
    double most = (double)(8 * frl_type_size(call->in[0]->type) - 1);
    return frl_make_binary(FRL_FN_SHIFT_RIGHT, call->in[0], frl_make_clamp(call->in[1], 0, most));
}

static bool both_quantised(const frl_lite_call *call)
{
    return call->in[0]->quantisation.count == 1 && call->in[1]->quantisation.count == 1;
}

/* (x - zero point) * 2^bits, rescaled. */
static frl_tensor *widen(frl_tensor *x, int bits, double factor)
{
    return frl_make_rescaled(scaled(frl_lite_centre(x), 1 << bits), factor, NULL);
}

/* LiteRT compares quantised values as real ones with 8 bits after the point, except that it orders
 * int16 exactly. */
frl_tensor *frl_lite_compare(frl_lite_call *call)
{
    frl_tensor *sides[] = {call->in[0], call->in[1]};
    frl_function function = call->row->function;
    bool is_exact = frl_type_size(sides[0]->type) > 1 && function != FRL_FN_EQUAL &&
                    function != FRL_FN_NOT_EQUAL;
    for (size_t i = 0; i < 2 && both_quantised(call) && !is_exact; i++)
        sides[i] = widen(sides[i], 8, frl_tensor_scale(sides[i], 0));
    return frl_make_binary(function, sides[0], sides[1]);
}

frl_tensor *frl_lite_squared_difference(frl_lite_call *call)
{
    if (!both_quantised(call) || call->in[0]->type != FRL_INT8 || !frl_is_quantised(call->like))
        return frl_lite_binary(call);
    const int bits = 7;
    float scales[] = {frl_tensor_scale(call->in[0], 0), frl_tensor_scale(call->in[1], 0)};
    double common = 2 * fmaxf(scales[0], scales[1]);
    frl_tensor *a = widen(call->in[0], bits, scales[0] / common);
    frl_tensor *b = widen(call->in[1], bits, scales[1] / common);
    frl_tensor *difference = minus(a, b);
    double factor = common * common / ldexp(frl_tensor_scale(call->like, 0), 2 * bits);
    return frl_make_rescaled(product(difference, difference), factor, call->like);
}

frl_tensor *frl_lite_prelu(frl_lite_call *call)
{
    if (!both_quantised(call) || !frl_is_quantised(call->like))
        return frl_lite_binary(call);
    frl_tensor *x = call->in[0];
    double factor = (double)frl_tensor_scale(x, 0) / frl_tensor_scale(call->like, 0);
    frl_tensor *above = frl_make_rescaled(x, factor, call->like);
    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_BINARY, 2, call->in);
    frl_layer_set_int(layer, FRL_ATTR_FUNCTION, FRL_FN_MUL);
    frl_set_factor(layer, factor * frl_tensor_scale(call->in[1], 0));
    frl_tensor *below = frl_end_like(layer, call->like);
    frl_tensor *is_below = frl_make_binary(FRL_FN_LESS, x, frl_lite_zero(call->graph, x));
    return frl_make_select(is_below, below, above);
}

static frl_tensor *choose(frl_lite_call *call, frl_tensor *condition)
{
    frl_tensor *a = frl_lite_as_output(call, call->in[1]);
    return frl_make_select(condition, a, frl_lite_as_output(call, call->in[2]));
}

frl_tensor *frl_lite_select_v2(frl_lite_call *call)
{
    return choose(call, call->in[0]);
}

/* A condition of lower rank lines up with the first axes, and not with the last. */
frl_tensor *frl_lite_select(frl_lite_call *call)
{
    frl_tensor *shape = frl_make_shape(call->in[1]);
    frl_tensor *padded = JOIN(frl_make_shape(call->in[0]), ones_for(shape));
    frl_tensor *aligned = frl_make_cut(padded, 0, NULL, frl_make_shape(shape));
    return choose(call, reshape_to(call->in[0], aligned));
}

frl_tensor *frl_lite_bucketize(frl_lite_call *call)
{
    int64_t count = (int64_t)call->options->boundary_count;
    frl_tensor *boundaries = frl_graph_borrow_constant(
        call->graph, FRL_FLOAT32, 1, &count, count ? (const void *)call->options->boundaries : "");
    frl_type type = call->in[0]->type == FRL_FLOAT64 ? FRL_FLOAT64 : FRL_FLOAT32;
    frl_tensor *x = unsqueeze(frl_make_cast(call->in[0], type), -1);
    frl_tensor *passed = frl_make_binary(FRL_FN_GREATER_EQUAL, x, frl_make_cast(boundaries, type));
    return frl_make_reduce(FRL_FN_ADD, frl_make_cast(passed, FRL_INT32), FRL_INTS(-1), false);
}
