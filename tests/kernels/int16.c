/* The kernels for 16-bit values. */
#include "harness.h"

static const frl_cpu_range whole_range = {0, INT16_MIN, INT16_MAX};

static int16_t *new_int16(trial *t, size_t count)
{
    return (int16_t *)new_bytes(t, count * sizeof(int16_t));
}

static void check_weigh(trial *t)
{
    const size_t taps = draw_size(t, 1, 12, 9);
    frl_cpu_rows job = {draw_size(t, 1, 5, 16), draw_size(t, 1, 40, 64)};
    const int16_t *x = new_int16(t, job.rows * taps * job.columns);
    const int16_t **runs = (const int16_t **)new_output(t, job.rows * taps * sizeof *runs);
    for (size_t i = 0; i < job.rows * taps; i++)
        runs[i] = x + i * job.columns;
    job.a = (const void *)runs;
    int32_t *weights = new_output(t, taps * job.columns * sizeof *weights);
    for (size_t i = 0; i < taps * job.columns; i++)
        weights[i] = (int32_t)draw(t, INT8_MIN, INT8_MAX);
    job.b = weights;
    job.a_stride = taps * sizeof *runs;
    job.y_stride = job.columns * sizeof(int32_t);
    job.y = new_output(t, job.rows * job.y_stride);
    int32_t *expected = memset(new_output(t, job.rows * job.y_stride), 0, job.rows * job.y_stride);
    for (size_t row = 0; row < job.rows; row++)
        for (size_t i = 0; i < taps * job.columns; i++)
            expected[row * job.columns + i % job.columns] += *x++ * weights[i];
    RUN(t, job.rows * job.columns * taps, t->kernels->weigh_i16(&job, taps));
    expect_bytes(t, expected, job.y, job.rows * job.y_stride);
}

static int16_t rescaled_long(int64_t sum, frl_cpu_scale by, frl_rounding rounding)
{
    const int64_t scaled = rounding == FRL_ROUNDING_FLOAT ? llrintf((float)sum * by.scale)
                                                          : scaled_by_integers(sum, by, rounding);
    return (int16_t)frl_clamp(scaled, INT16_MIN, INT16_MAX);
}

static void check_long_sums(trial *t)
{
    const size_t rows = draw_size(t, 1, 5, 16);
    const size_t count = draw_size(t, 1, 40, 64);
    const size_t bytes = rows * count * sizeof(int16_t);
    const frl_rounding rounding = (frl_rounding)t->variant;
    const frl_cpu_columns columns =
        frl_cpu_columns_at(new_output(t, frl_cpu_columns_bytes(count)), count);
    int32_t *low = new_output(t, 2 * bytes);
    int32_t *high = draw_bool(t) ? NULL : new_output(t, 2 * bytes);
    int64_t *bias = new_output(t, count * sizeof *bias);
    int16_t *expected = new_output(t, bytes);
    const bool fit = draw_bool(t);
    for (size_t column = 0; column < count; column++) {
        frl_cpu_scale by = draw_scale(t, 1, fit ? 13 : 24);
        const int64_t reach = (int64_t)(30000 / by.scale);
        const int64_t most = FRL_MIN(reach / 256, INT32_MAX);
        if (reach > 1 << 30) /* as the builder does, so that the product fits in 64 bits */
            by = (frl_cpu_scale){by.scale, by.multiplier >> 16, by.shift - 16};
        frl_cpu_columns_set_scale(columns, column, by);
        bias[column] = draw(t, -reach, reach);
        for (size_t i = column; i < rows * count; i += count) {
            int64_t sum = bias[column] + (low[i] = (int32_t)draw(t, -most, most));
            if (high)
                sum += 256 * (int64_t)(high[i] = (int32_t)draw(t, -most, most));
            expected[i] = rescaled_long(sum, by, rounding);
        }
    }
    const frl_cpu_long_sums job = {{rows, count, low, new_output(t, bytes), count * 4, count * 2,
                                    rounding, columns.scales, columns.multipliers, columns.shifts,
                                    whole_range},
                                   high,
                                   bias,
                                   fit};
    RUN(t, rows * count, t->kernels->rescale_long_sums(&job));
    expect_bytes(t, expected, job.low.y, bytes);
}

static void check_pool(trial *t)
{
    frl_cpu_pooling job = {.pixels = draw_size(t, 1, 9, 32),
                           .channels = draw_size(t, 1, 40, 64),
                           .height = 1,
                           .width = draw_size(t, 1, 30, 9),
                           .range = whole_range};
    job.divisor = (int32_t)job.width;
    job.pixel_step = job.tap_stride = job.y_stride = job.channels * sizeof(int16_t);
    const int16_t *x = job.x = new_int16(t, (job.pixels + job.width - 1) * job.channels);
    job.y = new_output(t, job.pixels * job.y_stride);
    int16_t *expected = new_output(t, job.pixels * job.y_stride);
    for (size_t i = 0; i < job.pixels * job.channels; i++) {
        double largest = -INFINITY;
        double sum = 0;
        for (size_t tap = 0; tap < job.width; tap++) {
            largest = fmax(largest, x[i + tap * job.channels]);
            sum += x[i + tap * job.channels];
        }
        expected[i] = (int16_t)(t->variant == FRL_CPU_MAX_I16 ? largest : round(sum / job.divisor));
    }
    RUN(t, job.pixels * job.channels * job.width, t->kernels->pool[t->variant](&job));
    expect_bytes(t, expected, job.y, job.pixels * job.y_stride);
}

const kernel_case int16_cases[] = {
    {"weigh_i16", check_weigh},
    {"rescale_long_sums_float", check_long_sums, FRL_ROUNDING_FLOAT},
    {"rescale_long_sums_single", check_long_sums, FRL_ROUNDING_SINGLE},
    {"rescale_long_sums_double", check_long_sums, FRL_ROUNDING_DOUBLE},
    {"pool_max_i16", check_pool, FRL_CPU_MAX_I16},
    {"pool_mean_i16", check_pool, FRL_CPU_MEAN_I16},
    {NULL},
};
