/* The Fourier transform, what takes its complex results apart, and the features of speech. */
#include <math.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

/* The input is cut or padded to the two lengths. Half of the last axis mirrors the rest. */
frl_tensor *frl_lite_rfft2d(frl_lite_call *call)
{
    if (frl_lite_input(call, 0)->is_complex || !frl_lite_output(call, 0)->is_complex)
        return frl_lite_fail(call, "it needs a real input and a complex output");
    frl_tensor *lengths = as_index(call->in[1]);
    frl_tensor *sizes = dimensions(call->in[0], -2, TO_THE_END);
    frl_tensor *pads[] = {LIST(call->graph, 0, 0, 0), minus(lengths, sizes), LIST(call->graph, 1)};
    frl_tensor *x = unsqueeze(call->in[0], -1);
    x = frl_lite_pad_axes(x, FRL_INTS(-3, -2, -1), frl_make_concat(0, FRL_COUNT_OF(pads), pads));

    frl_tensor *half = frl_make_binary_by(FRL_FN_DIV, frl_make_slice(lengths, 0, 1, 2), 2);
    x = frl_make_cut(frl_make_fourier(x, -2, false), -2, NULL, shifted(half, 1));
    return frl_make_fourier(x, -3, false);
}

frl_tensor *frl_lite_real(frl_lite_call *call)
{
    return frl_lite_part(call->in[0], 0);
}

frl_tensor *frl_lite_imag(frl_lite_call *call)
{
    return frl_lite_part(call->in[0], 1);
}

static frl_tensor *power_of(frl_tensor *pairs)
{
    frl_tensor *squares = frl_make_unary(FRL_FN_SQUARE, pairs);
    return frl_make_reduce(FRL_FN_ADD, squares, FRL_INTS(-1), false);
}

frl_tensor *frl_lite_complex_abs(frl_lite_call *call)
{
    return frl_make_unary(FRL_FN_SQRT, power_of(call->in[0]));
}

/* ---- Features of speech. Windows and filters are worked out in double, and fold. ---- */

static frl_tensor *line(frl_tensor *x, double slope, double offset)
{
    return shifted(scaled(x, slope), offset);
}

static frl_tensor *counting(frl_lite_call *call, int64_t count)
{
    return frl_make_cast(iota(frl_make_ints(call->graph, 1, &count)), FRL_FLOAT64);
}

static frl_tensor *times_real(frl_tensor *x, frl_tensor *factors)
{
    return x ? product(x, frl_make_cast(factors, x->type)) : NULL;
}

/* Each frame gets a periodic Hann window, and zeros up to a power of two. */
frl_tensor *frl_lite_spectrogram(frl_lite_call *call)
{
    const frl_flex_map map = frl_lite_custom_options(call);
    const int64_t window = frl_lite_count_option(call, &map, "window_size", 2);
    const int64_t stride = frl_lite_count_option(call, &map, "stride", 1);
    double is_squared = 0;
    (void)frl_flex_number(&map, "magnitude_squared", &is_squared);
    int64_t length = 2;
    while (length < window)
        length *= 2;

    frl_tensor *angles = line(counting(call, window), 2 * M_PI / (double)window, 0);
    frl_tensor *hann = line(frl_make_unary(FRL_FN_COS, angles), -0.5, 0.5);
    frl_tensor *x = unsqueeze(frl_make_transpose(call->in[0], FRL_INTS(1, 0)), -1);
    x = frl_make_frames(x, frl_make_ints(call->graph, 1, &window),
                        frl_make_ints(call->graph, 1, &stride));
    frl_tensor *pads = LIST(call->graph, 0, 0, length - window, 1);
    x = frl_lite_pad_axes(times_real(x, unsqueeze(hann, 1)), FRL_INTS(2, 3), pads);
    frl_tensor *power =
        power_of(frl_make_slice(frl_make_fourier(x, 2, false), 2, 0, length / 2 + 1));
    return is_squared != 0 ? power : frl_make_unary(FRL_FN_SQRT, power);
}

/* The mel scale is the logarithm of 1 + hertz / this. */
#define MEL_CORNER 700.0

/* [bins, bands]: triangles with corners evenly spaced in pitch. A bin counts only if all of it lies
 * above the lowest frequency. */
static frl_tensor *mel_filters(frl_lite_call *call, const frl_flex_map *map, int64_t bands)
{
    const double lowest = (double)frl_lite_count_option(call, map, "lower_frequency_limit", 0);
    const double highest =
        (double)frl_lite_count_option(call, map, "upper_frequency_limit", (int64_t)lowest + 1);
    frl_tensor *count = dimension(call->in[0], 2);
    frl_tensor *rate = frl_make_cast(as_scalar(call->in[1]), FRL_FLOAT64);
    frl_tensor *width = quotient(rate, line(frl_make_cast(count, FRL_FLOAT64), 2, -2));
    frl_tensor *bins = unsqueeze(frl_make_cast(iota(count), FRL_FLOAT64), 1);
    frl_tensor *hertz = product(bins, width);
    frl_tensor *pitches = frl_make_unary(FRL_FN_LOG, line(hertz, 1 / MEL_CORNER, 1));

    const double start = log1p(lowest / MEL_CORNER);
    const double spacing = (log1p(highest / MEL_CORNER) - start) / (double)(bands + 1);
    frl_tensor *offsets = frl_make_binary(
        FRL_FN_SUB, line(pitches, 1 / spacing, -start / spacing - 1), counting(call, bands));
    frl_tensor *heights = frl_make_clamp(line(frl_make_unary(FRL_FN_ABS, offsets), -1, 1), 0, 1);
    frl_tensor *bottoms = product(line(bins, 1, -0.5), width);
    return times_real(heights, frl_make_binary_by(FRL_FN_GREATER, bottoms, lowest));
}

/* The cosine transform of the logarithms of the bands' magnitudes. */
frl_tensor *frl_lite_mfcc(frl_lite_call *call)
{
    const frl_flex_map map = frl_lite_custom_options(call);
    const int64_t kept = frl_lite_count_option(call, &map, "dct_coefficient_count", 1);
    const int64_t bands = frl_lite_count_option(call, &map, "filterbank_channel_count", kept);
    const frl_type type = call->in[0]->type;
    frl_tensor *filters = frl_make_cast(mel_filters(call, &map, bands), type);
    frl_tensor *sums = frl_make_matmul(frl_make_unary(FRL_FN_SQRT, call->in[0]), filters, false);
    frl_tensor *levels = frl_make_unary(FRL_FN_LOG, frl_make_clamp(sums, 1e-12, INFINITY));

    const double turn = M_PI / (double)bands;
    frl_tensor *places = unsqueeze(counting(call, bands), 1);
    frl_tensor *angles = times_real(line(places, turn, turn / 2), counting(call, kept));
    frl_tensor *cosines = line(frl_make_unary(FRL_FN_COS, angles), sqrt(2 / (double)bands), 0);
    return frl_make_matmul(levels, frl_make_cast(cosines, type), false);
}
