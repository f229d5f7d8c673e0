#include "backends/ref/window.h"

frl_ref_window frl_ref_window_of(const frl_layer *layer, const int64_t *kernel)
{
    frl_array x = frl_array_of(frl_layer_input(layer, 0), NULL);
    frl_array y = frl_array_of(frl_layer_output(layer, 0), NULL);
    const int64_t *strides = frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL);
    const int64_t *dilations = frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL);
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    int spatial = x.rank - 2;
    frl_ref_window window = {
        .axes[0] = {1, 1, 1, 1, 1, 0, 0},
        .transposed = frl_layer_op(layer) == FRL_OP_TRANSPOSE_CONV,
        .pixels = frl_array_span(&y, 0, y.rank - 1),
    };
    for (int i = 0; i < spatial; i++)
        window.axes[3 - spatial + i] =
            (frl_ref_window_axis){x.dims[i + 1], y.dims[i + 1], kernel[i],        strides[i],
                                  dilations[i],  pads[i],       pads[spatial + i]};
    return window;
}

/* How many of an output's taps lie before an input position. */
static int64_t taps_before(const frl_ref_window_axis *axis, int64_t output, int64_t position)
{
    int64_t distance = position - (output * axis->stride - axis->leading);
    return frl_clamp((distance + axis->dilation - 1) / axis->dilation, 0, axis->kernel);
}

/* The input position that a tap joins to an output, or -1. */
static int64_t source_of(const frl_ref_window *window, int i, int64_t output, int64_t tap)
{
    const frl_ref_window_axis *axis = &window->axes[i];
    if (!window->transposed)
        return output * axis->stride - axis->leading + tap * axis->dilation;
    int64_t spread = output + axis->leading - tap * axis->dilation;
    bool lands = spread >= 0 && spread % axis->stride == 0 && spread / axis->stride < axis->input;
    return lands ? spread / axis->stride : -1;
}

void frl_visit_taps(const frl_ref_window *window, int64_t pixel, frl_tap_fn *visit, void *context)
{
    const frl_ref_window_axis *axes = window->axes;
    int64_t at[3];
    int64_t first[3];
    int64_t end[3];
    for (int i = 2; i >= 0; i--) {
        at[i] = pixel % axes[i].output;
        pixel /= axes[i].output;
        first[i] = window->transposed ? 0 : taps_before(&axes[i], at[i], 0);
        end[i] = window->transposed ? axes[i].kernel : taps_before(&axes[i], at[i], axes[i].input);
    }
    for (int64_t i = first[0]; i < end[0]; i++) {
        int64_t plane = source_of(window, 0, at[0], i);
        for (int64_t j = first[1]; plane >= 0 && j < end[1]; j++) {
            int64_t row = source_of(window, 1, at[1], j);
            uint64_t taps = (uint64_t)(i * axes[1].kernel + j) * (uint64_t)axes[2].kernel;
            int64_t sources =
                ((pixel * axes[0].input + plane) * axes[1].input + row) * axes[2].input;
            for (int64_t k = first[2]; row >= 0 && k < end[2]; k++) {
                int64_t column = source_of(window, 2, at[2], k);
                if (column >= 0)
                    visit(context, taps + (uint64_t)k, sources + column);
            }
        }
    }
}

double frl_padded_taps(const frl_ref_window *window, int64_t pixel)
{
    double taps = 1;
    for (int i = 2; i >= 0; i--) {
        const frl_ref_window_axis *axis = &window->axes[i];
        taps *= (double)taps_before(axis, pixel % axis->output, axis->input + axis->trailing);
        pixel /= axis->output;
    }
    return taps;
}
