/* What follows the sums of a product or a depthwise convolution: its activation or its rescale. */
#ifndef FRL_TESTS_KERNELS_SUMS_H
#define FRL_TESTS_KERNELS_SUMS_H

#include "backends/cpu/product/format.h"
#include "harness.h"

static inline int32_t byte_value(uint8_t byte, int32_t flip)
{
    return (byte ^ flip) - flip;
}

static inline void draw_activation(trial *t, frl_cpu_result *result, size_t columns)
{
    const size_t kind = draw_size(t, 0, 3, 0);
    result->slopes = kind == 1 ? new_floats(t, columns + FRL_CPU_MOST_LANES, false) : NULL;
    result->hard_swish = kind == 2;
    draw_bounds(t, &result->least, &result->most);
}

static inline float activated(const frl_cpu_result *result, double sum, size_t column)
{
    if (result->slopes && sum < 0)
        sum *= result->slopes[column];
    if (result->hard_swish)
        sum *= clamped(sum / 6 + 0.5, 0, 1);
    return clamped(sum, result->least, result->most);
}

static inline frl_cpu_columns draw_columns(trial *t, size_t count, int32_t flip, bool has_zeros)
{
    const frl_cpu_columns columns =
        frl_cpu_columns_at(new_output(t, frl_cpu_columns_bytes(count)), count);
    for (size_t c = 0; c < count; c++) {
        frl_cpu_columns_set_scale(columns, c, draw_scale(t, 6, 16));
        columns.bias[c] = (int32_t)draw(t, -20000, 20000);
        columns.zeros[c] = (has_zeros ? draw_source(t).zero : 128) - flip;
    }
    return columns;
}

static inline void put_sum(const frl_cpu_result *result, void *expected, size_t index, int32_t sum,
                           float scale)
{
    if (result->keep_sums)
        ((int32_t *)expected)[index] = sum;
    else
        ((uint8_t *)expected)[index] =
            rescaled(sum, (frl_cpu_scale){scale}, FRL_ROUNDING_FLOAT, result->range);
}

#endif
