/* LSTM's basic kernel: one step with one matrix, in floats or from uint8. */
#include "formats/recurrent.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    X,
    HIDDEN,
    WEIGHTS,
    BIAS,
    CELL,
    INPUT_COUNT
};

enum {
    NEXT_HIDDEN,
    NEXT_CELL,
    JOINED,
    SUMS,
    OUTPUT_COUNT
};

static bool operands_suit(frl_lite_call *call)
{
    const frl_lite_options *options = call->options;
    for (size_t i = 0; i < INPUT_COUNT; i++)
        if (!call->in[i] || call->input_count != INPUT_COUNT || call->output_count != OUTPUT_COUNT)
            return frl_lite_fail(call, "the basic kernel needs %d inputs and %d outputs",
                                 INPUT_COUNT, OUTPUT_COUNT);
    if (options->activation != FRL_LITE_TANH || options->cell_clip > 0)
        return frl_lite_refuse(call, "the basic kernel is implemented only with TANH and no clip");
    if (frl_type_is_float(call->in[X]->type))
        return true;
    if (call->in[X]->type == FRL_UINT8 && call->in[BIAS]->quantisation.count == 1 &&
        frl_is_basic_cell(call->in[CELL]))
        return true;
    return frl_lite_refuse(call, "the basic kernel is implemented only for floats, and for uint8 "
                                 "with a scaled bias and an int16 cell of scale 2^-11");
}

frl_tensor *frl_lite_basic_lstm(frl_lite_call *call)
{
    if (!operands_suit(call))
        return NULL;
    frl_tensor *const *in = call->in;
    frl_basic_lstm step = {in[X],    in[HIDDEN],
                           in[CELL], frl_lite_weights_for(in[X], in[WEIGHTS]),
                           in[BIAS], frl_tensor_scale(in[BIAS], 0)};
    frl_lower_basic_lstm(&step);
    call->results[NEXT_CELL] = step.next_cell;
    call->results[JOINED] = step.joined;
    call->results[SUMS] = step.sums;
    if (frl_lite_input(call, HIDDEN)->is_variable)
        frl_lite_update(call, HIDDEN, step.next_hidden);
    if (frl_lite_input(call, CELL)->is_variable)
        frl_lite_update(call, CELL, step.next_cell);
    return step.next_hidden;
}
