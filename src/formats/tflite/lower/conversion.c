/* Operators that change how values are stored. */
#include <inttypes.h>
#include <math.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

frl_tensor *frl_lite_quantize(frl_lite_call *call)
{
    frl_tensor *x = call->in[0];
    if (!frl_is_quantised(call->like))
        return frl_lite_fail(call, "its output has no scale");
    if (frl_type_is_float(x->type))
        return frl_lite_encode(call, x);
    return frl_end_like(frl_begin_on(FRL_OP_RESCALE, x), call->like);
}

frl_tensor *frl_lite_dequantize(frl_lite_call *call)
{
    return frl_make_cast(frl_make_dequantise(call->in[0]), call->like->type);
}

/* Sparse constants are made dense as they are read. */
frl_tensor *frl_lite_densify(frl_lite_call *call)
{
    return call->in[0];
}

frl_tensor *frl_lite_cast(frl_lite_call *call)
{
    bool from_complex = frl_lite_input(call, 0)->is_complex;
    bool to_complex = frl_lite_output(call, 0)->is_complex;
    frl_tensor *x = frl_make_cast(frl_make_unscaled(call->in[0]), call->like->type);
    if (!x || from_complex == to_complex)
        return x;
    if (from_complex)
        return frl_lite_part(x, 0);
    return frl_make_fit(unsqueeze(x, -1), -1, LIST(call->graph, 2), 0);
}

/* Between types of different sizes, the narrow values of each wide one lie along a last axis. */
frl_tensor *frl_lite_bitcast(frl_lite_call *call)
{
    static const frl_type unsigned_of[] = {
        [1] = FRL_UINT8, [2] = FRL_UINT16, [4] = FRL_UINT32, [8] = FRL_UINT64};
    size_t from = frl_type_size(call->in[0]->type);
    size_t to = frl_type_size(call->like->type);
    if (call->like->type == FRL_BOOL)
        return frl_lite_refuse(call, "it is not implemented to bool");
    if (from == to)
        return frl_make_bitcast(call->in[0], call->like);

    size_t narrow = FRL_MIN(from, to);
    size_t count = FRL_MAX(from, to) / narrow;
    int64_t places[8];
    for (size_t i = 0; i < count; i++)
        places[i] = (int64_t)(8 * narrow * i);
    frl_tensor *shifts = frl_make_cast(frl_make_ints(call->graph, count, places), FRL_UINT64);
    frl_tensor *bits = frl_make_bitcast(call->in[0], &(frl_tensor){.type = unsigned_of[from]});
    bits = frl_make_cast(bits, FRL_UINT64);
    if (from > to)
        bits = frl_make_binary(FRL_FN_SHIFT_RIGHT, unsqueeze(bits, -1), shifts);
    else
        bits = frl_make_reduce(FRL_FN_ADD, frl_make_binary(FRL_FN_SHIFT_LEFT, bits, shifts),
                               FRL_INTS(-1), false);
    return frl_make_bitcast(frl_make_cast(bits, unsigned_of[to]), call->like);
}

/* The range is first moved so that a step falls on 0. */
frl_tensor *frl_lite_fake_quant(frl_lite_call *call)
{
    const frl_lite_options *options = call->options;
    if (options->size < 2 || options->size > 16 || !(options->min < options->max))
        return frl_lite_fail(call, "it rounds the range from %g to %g to %" PRId64 " bits",
                             options->min, options->max, options->size);
    float least = options->narrow_range ? 1 : 0;
    float most = (float)((1 << options->size) - 1);
    float step = (options->max - options->min) / (most - least);
    float zero = fminf(fmaxf(roundf(least - options->min / step), least), most);
    float min = (least - zero) * step;

    frl_tensor *x = frl_make_clamp(call->in[0], min, (most - zero) * step);
    x = scaled(shifted(x, -min), 1 / step);
    x = frl_make_unary(FRL_FN_FLOOR, shifted(x, 0.5));
    return shifted(scaled(x, step), min);
}
