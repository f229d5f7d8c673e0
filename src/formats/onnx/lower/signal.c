/* Fourier transforms, and the windows and filters that go with them. */
#include <math.h>

#include "formats/algebra.h"
#include "formats/onnx/operators.h"

/* The last axis holds real values, or pairs. */
static frl_tensor *as_complex(frl_tensor *x)
{
    return frl_make_fit(x, -1, LIST(graph_of(x), 2), 0);
}

/* How many frequencies of a real signal of that length differ. */
static frl_tensor *one_side(frl_tensor *length)
{
    return shifted(frl_make_binary_by(FRL_FN_DIV, length, 2), 1);
}

/* The real signal that has these lower frequencies. Each one between the first and the middle has
 * a mirror image that adds as much again to the real part. */
static frl_tensor *invert_one_side(frl_tensor *x, int64_t axis, frl_tensor *length)
{
    x = frl_make_fit(x, axis, one_side(length), 0);
    frl_tensor *phase = frl_make_binary(FRL_FN_MOD, scaled(iota(one_side(length)), 2), length);
    frl_tensor *weights = shifted(cast_like(frl_make_cast(phase, FRL_BOOL), x), 1);
    x = frl_make_fit(product(x, frl_make_along(weights, x, axis)), axis, length, 0);
    return frl_make_slice(frl_make_fourier(x, axis, true), -1, 0, 1);
}

static frl_tensor *dft_along(onnx_node *node, frl_tensor *x, int64_t axis)
{
    bool inverse = frl_onnx_int(node, "inverse", 0);
    bool one_sided = frl_onnx_int(node, "onesided", 0);
    frl_tensor *length = dimension(x, axis);
    if (node->inputs[1])
        length = frl_make_cast(flat(node->inputs[1]), FRL_INT64);
    else if (inverse && one_sided)
        length = scaled(shifted(length, -1), 2);

    if (inverse && one_sided)
        return invert_one_side(x, axis, length);
    frl_tensor *y = frl_make_fourier(frl_make_fit(x, axis, length, 0), axis, inverse);
    return one_sided ? frl_make_cut(y, axis, NULL, one_side(length)) : y;
}

frl_tensor *frl_onnx_dft(onnx_node *node)
{
    frl_tensor *x = as_complex(node->inputs[0]);
    if (!node->inputs[2])
        return dft_along(node, x, node->opset < 20 ? frl_onnx_axis(node, "axis", 1) : -2);

    /* The axis is a tensor, so swap it with the first, and back. */
    frl_tensor *axes = axes_of(x);
    frl_tensor *axis = frl_make_gather(axes, flat(node->inputs[2]), 0);
    frl_tensor *first = LIST(node->graph, 0);
    frl_tensor *swap = scatter_elements(axes, JOIN(axis, first), JOIN(first, axis), 0);
    x = frl_make_bound(FRL_OP_TRANSPOSE, x, FRL_ATTR_PERMUTATION, swap);
    return frl_make_bound(FRL_OP_TRANSPOSE, dft_along(node, x, 0), FRL_ATTR_PERMUTATION, swap);
}

frl_tensor *frl_onnx_stft(onnx_node *node)
{
    frl_tensor *x = node->inputs[0];
    frl_tensor *window = node->inputs[2];
    frl_tensor *step = frl_make_cast(flat(node->inputs[1]), FRL_INT64);
    frl_tensor *length = window ? frl_make_shape(window) : dimension(x, 1);
    if (node->inputs[3])
        length = frl_make_cast(flat(node->inputs[3]), FRL_INT64);

    /* PyTorch leaves out the last axis of a real signal. */
    x = reshape_to(x, JOIN(dimensions(x, 0, 2), size_of(dimensions(x, 2, TO_THE_END))));
    frl_tensor *frames = frl_make_frames(x, length, step);
    if (window)
        frames = product(frames, unsqueeze(window, 1));
    frl_tensor *y = frl_make_fourier(as_complex(frames), 2, false);
    return frl_onnx_int(node, "onesided", 1) ? frl_make_cut(y, 2, NULL, one_side(length)) : y;
}

static frl_tensor *as_double(frl_tensor *x)
{
    return frl_make_cast(x, FRL_FLOAT64);
}

frl_tensor *frl_onnx_cosine_window(onnx_node *node)
{
    static const double terms[][3] = {
        [ONNX_HANN] = {0.5, -0.5, 0},
        [ONNX_HAMMING] = {25.0 / 46, -21.0 / 46, 0},
        [ONNX_BLACKMAN] = {0.42, -0.5, 0.08},
    };
    double term[3];
    memcpy(term, terms[node->variant], sizeof term);
    if (node->variant == ONNX_HAMMING && node->opset >= 29) {
        term[0] = frl_onnx_float(node, "alpha", 0.54F);
        term[1] = -frl_onnx_float(node, "beta", 0.46F);
    }
    frl_tensor *size = node->inputs[0];
    frl_tensor *period = shifted(as_double(size), frl_onnx_int(node, "periodic", 1) ? 0 : -1);
    frl_tensor *angles = quotient(scaled(as_double(iota(size)), 2 * M_PI), period);
    frl_tensor *y = plus(scaled(frl_make_unary(FRL_FN_COS, angles), term[1]),
                         scaled(frl_make_unary(FRL_FN_COS, scaled(angles, 2)), term[2]));
    return frl_make_cast(shifted(y, term[0]), frl_onnx_type(node, "output_datatype", FRL_FLOAT32));
}

/* The mel scale, without its constant factor. */
static frl_tensor *pitch_of(frl_tensor *hertz)
{
    return frl_make_unary(FRL_FN_LOG,
                          shifted(frl_make_binary_by(FRL_FN_DIV, as_double(hertz), 700), 1));
}

/* A triangle for each band, whose corners are evenly spaced in pitch and rounded down to bins. */
frl_tensor *frl_onnx_mel_matrix(onnx_node *node)
{
    frl_tensor **inputs = node->inputs;
    frl_tensor *count = shifted(inputs[0], 2);
    frl_tensor *lowest = pitch_of(inputs[3]);
    frl_tensor *step = quotient(minus(pitch_of(inputs[4]), lowest), as_double(count));
    frl_tensor *pitches = plus(product(as_double(iota(count)), step), lowest);
    frl_tensor *hertz = scaled(shifted(frl_make_unary(FRL_FN_EXP, pitches), -1), 700);
    frl_tensor *corners = frl_make_binary(
        FRL_FN_FLOOR_DIV, product(hertz, shifted(as_double(inputs[1]), 1)), as_double(inputs[2]));

    frl_tensor *centres = frl_make_slice(corners, 0, 1, -1);
    frl_tensor *offsets = minus(unsqueeze(as_double(iota(one_side(inputs[1]))), 1), centres);
    frl_tensor *sides = frl_make_select(frl_make_binary_by(FRL_FN_LESS, offsets, 0),
                                        frl_make_slice(corners, 0, 0, -2),
                                        frl_make_slice(corners, 0, 2, TO_THE_END));
    frl_tensor *widths =
        frl_make_clamp(frl_make_unary(FRL_FN_ABS, minus(sides, centres)), 1, INFINITY);
    frl_tensor *heights = minus(widths, frl_make_unary(FRL_FN_ABS, offsets));
    return frl_make_cast(frl_make_clamp(quotient(heights, widths), 0, 1),
                         frl_onnx_type(node, "output_datatype", FRL_FLOAT32));
}
