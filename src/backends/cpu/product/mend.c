/* Keeps a transposed convolution's NaN and infinities to the outputs that their taps reach. */
#include <math.h>

#include "backends/cpu/product/product.h"

static bool has_nan(const frl_cpu_kernels *kernels, const float *values, size_t count)
{
    float largest = 0;
    kernels->pool[FRL_CPU_MAX_F32](&(frl_cpu_pooling){
        .x = values,
        .y = &largest,
        .pixels = 1,
        .channels = 1,
        .height = 1,
        .width = count,
        .tap_stride = sizeof(float),
        .least = -INFINITY,
        .most = INFINITY,
    });
    return isnan(largest);
}

/* The input that a tap of the product's window joins to one of its pixels. SIZE_MAX if the tap is
 * not the layer's own at that place, or falls outside. */
static size_t source_of(frl_cpu_axis axis, frl_cpu_spread spread, size_t place, size_t pixel,
                        size_t tap)
{
    const size_t source = pixel + tap - axis.pad;
    const bool is_own = place + (axis.kernel - 1 - tap) * spread.places < spread.taps;
    return is_own && source < axis.input ? source : SIZE_MAX;
}

static float sum_again(const frl_cpu_product *product, size_t lanes, const char *image, size_t line,
                       size_t pixel, size_t column)
{
    const size_t panel = column / product->panel_columns.size;
    const frl_cpu_span span = frl_cpu_span_of(product->panel_columns, panel);
    const size_t width = frl_round_up(span.count, lanes);
    const float *weights =
        (const float *)(product->panels + panel * product->panel_bytes) + (column - span.first);
    const size_t across = product->spread_across.places;
    const size_t place = column / (product->columns / (product->spread_down.places * across));
    float sum = weights[FRL_CPU_PANEL_BIAS * width];
    weights += FRL_CPU_PANEL_FLOAT_HEADER * width;
    for (size_t ty = 0; ty < product->down.kernel; ty++) {
        const size_t y = source_of(product->down, product->spread_down, place / across, line, ty);
        for (size_t tx = 0; tx < product->across.kernel; tx++) {
            const size_t x =
                source_of(product->across, product->spread_across, place % across, pixel, tx);
            const float *tap =
                weights + (ty * product->across.kernel + tx) * product->channels * width;
            if (y == SIZE_MAX || x == SIZE_MAX)
                continue;
            const float *inputs =
                (const float *)(image + y * product->line_stride + x * product->pixel_stride);
            for (size_t i = 0; i < product->channels && !isnan(sum); i++)
                sum += inputs[i] * tap[i * width];
        }
    }
    return sum;
}

static bool has_added_zeros(frl_cpu_axis axis, frl_cpu_spread spread)
{
    return spread.taps % spread.places || frl_cpu_is_padded(axis);
}

void frl_cpu_mend_unspread(const frl_cpu_product *product, const frl_cpu_task *task, size_t image,
                           frl_cpu_span lines, frl_cpu_span pixels)
{
    if (product->matrix.format != FRL_CPU_FLOAT32 ||
        (!has_added_zeros(product->down, product->spread_down) &&
         !has_added_zeros(product->across, product->spread_across)))
        return;
    float *results = (float *)(task->scratch + product->unspread);
    const size_t count = lines.count * pixels.count * product->columns;
    if (!has_nan(task->kernels, results, count))
        return;
    const char *x =
        (const char *)task->call->inputs[product->x_slot] + image * product->image_stride;
    const frl_cpu_result *clamp = &product->finish.result;
    for (size_t i = 0; i < count; i++) {
        if (!isnan(results[i]))
            continue;
        const size_t row = i / product->columns;
        const float sum =
            sum_again(product, task->kernels->lanes, x, lines.first + row / pixels.count,
                      pixels.first + row % pixels.count, i % product->columns);
        results[i] = isnan(sum) ? sum : fminf(fmaxf(sum, clamp->least), clamp->most);
    }
}
