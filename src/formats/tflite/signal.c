/* The Fourier transform, and the operators that take its complex results apart. */
#include "formats/tflite/lowerings.h"
#include "formats/tflite/parts.h"

static frl_tensor *transform(frl_tensor *x, int64_t axis)
{
    return frl_make_with(FRL_OP_FOURIER, x, FRL_ATTR_AXIS, 1, &axis);
}

/* The input is cut or padded to the two lengths. Half of the last axis mirrors the rest. */
frl_tensor *frl_lite_rfft2d(frl_lite_call *call)
{
    if (frl_lite_input(call, 0)->is_complex || !frl_lite_output(call, 0)->is_complex)
        return frl_lite_fail(call, "it needs a real input and a complex output");
    frl_tensor *lengths = frl_lite_index(call->in[1]);
    frl_tensor *sizes = frl_lite_dims(call->in[0], -2, FRL_MAX_RANK);
    frl_tensor *pads[] = {frl_make_ints(call->graph, FRL_INTS(0, 0, 0)),
                          frl_make_binary(FRL_FN_SUB, lengths, sizes),
                          frl_make_ints(call->graph, FRL_INTS(1))};
    frl_tensor *x = frl_lite_unsqueeze(call->in[0], -1);
    x = frl_lite_pad_axes(x, FRL_INTS(-3, -2, -1), frl_make_concat(0, FRL_COUNT_OF(pads), pads));

    frl_tensor *half = frl_make_binary_by(FRL_FN_DIV, frl_make_slice(lengths, 0, 1, 2), 2);
    frl_tensor *kept = frl_make_binary_by(FRL_FN_ADD, half, 1);
    frl_layer *cut = frl_begin_on(FRL_OP_SLICE, transform(x, -2));
    frl_layer_set_int(cut, FRL_ATTR_AXES, -2);
    frl_layer_set_int(cut, FRL_ATTR_STARTS, 0);
    frl_layer_bind(cut, FRL_ATTR_ENDS, kept);
    return transform(frl_layer_end(cut), -3);
}

frl_tensor *frl_lite_real(frl_lite_call *call)
{
    return frl_lite_part(call->in[0], 0);
}

frl_tensor *frl_lite_imag(frl_lite_call *call)
{
    return frl_lite_part(call->in[0], 1);
}

frl_tensor *frl_lite_complex_abs(frl_lite_call *call)
{
    frl_tensor *squares = frl_make_unary(FRL_FN_SQUARE, call->in[0]);
    return frl_make_unary(FRL_FN_SQRT, frl_make_reduce(FRL_FN_ADD, squares, FRL_INTS(-1), false));
}
