/* FFT2D and RFFT2D, as a FOURIER layer along each axis. */
#include "formats/tosa/raise/raise.h"

/* Whether each of the first frequencies is other than 0 and half the length. */
static frl_tensor *is_complex(frl_graph *graph, int64_t count, int64_t length)
{
    frl_layer *iota = frl_layer_begin(graph, FRL_OP_IOTA, 0, NULL);
    frl_layer_set_int(iota, FRL_ATTR_COUNT, count);
    frl_tensor *doubled = frl_make_binary_by(FRL_FN_MUL, frl_layer_end(iota), 2);
    return frl_make_cast(frl_make_binary_by(FRL_FN_MOD, doubled, (double)length), FRL_BOOL);
}

/* Four imaginary parts of a real image's transform must be exactly 0. */
static frl_tensor *clear_corners(const tosa_raiser *self, const int64_t *dims,
                                 frl_tensor *imaginary)
{
    frl_tensor *rows = frl_make_reshape(is_complex(self->graph, dims[1], dims[1]), FRL_INTS(-1, 1));
    frl_tensor *columns = is_complex(self->graph, dims[2] / 2 + 1, dims[2]);
    return frl_make_select(frl_make_binary(FRL_FN_OR, rows, columns), imaginary,
                           frl_make_scalar(self->graph, FRL_FLOAT32, 0));
}

/* TOSA's inverse is not divided by the length: it is the transform with the two parts swapped. */
frl_tensor *frl_tosa_raise_fft(const tosa_raiser *self, const tosa_op *op)
{
    const int64_t *dims = frl_tosa_input(op, 0)->shape.dims;
    const tosa_shape *output = &frl_tosa_output(op)->shape;
    bool swapped = op->attributes.inverse;
    frl_tensor *parts[2] = {0};
    for (size_t i = 0; i < op->inputs.count; i++)
        parts[i ^ swapped] =
            frl_make_reshape(frl_tosa_plain(self, op, i), FRL_INTS(dims[0], dims[1], dims[2], 1));
    frl_tensor *pairs = op->code == TOSA_FFT2D ? frl_make_concat(3, 2, parts)
                                               : frl_make_with(FRL_OP_PAD, parts[0], FRL_ATTR_PADS,
                                                               FRL_INTS(0, 0, 0, 0, 0, 0, 0, 1));
    pairs = frl_make_with(FRL_OP_FOURIER, pairs, FRL_ATTR_AXIS, FRL_INTS(2));
    pairs = frl_make_slice(pairs, 2, 0, output->dims[2]);
    pairs = frl_make_with(FRL_OP_FOURIER, pairs, FRL_ATTR_AXIS, FRL_INTS(1));
    for (int64_t i = 0; i < 2; i++)
        parts[i ^ swapped] = frl_make_reshape(frl_make_slice(pairs, 3, i, i + 1), 3, output->dims);
    if (op->code == TOSA_RFFT2D)
        parts[1] = clear_corners(self, dims, parts[1]);
    frl_tosa_assign(self, op->outputs.items[1], parts[1]);
    return parts[0];
}
