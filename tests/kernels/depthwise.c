/* Depthwise convolutions. */
#include "backends/cpu/product/depthwise.h"

#include "sums.h"

/* 0 leaves the kernel's size or the stride free. */
static frl_cpu_axis draw_axis(trial *t, size_t kernel, size_t stride)
{
    frl_cpu_axis axis = {
        .input = draw_size(t, 1, 13, 14),
        .output = draw_size(t, 1, 11, stride == 2 ? 7 : 14),
        .kernel = kernel ? kernel : draw_size(t, 1, 4, 3),
        .stride = stride ? stride : draw_size(t, 1, 3, 1),
    };
    axis.dilation = stride == 2 ? 1 : draw_size(t, 1, 3, 1);
    axis.pad = draw_size(t, 0, 6, axis.kernel / 2);
    return axis;
}

typedef struct depthwise_case {
    frl_cpu_depthwise job;
    frl_cpu_element element;
    frl_cpu_source source;
    frl_cpu_matrix weights;
    frl_cpu_columns columns;
} depthwise_case;

static frl_cpu_depthwise draw_window(trial *t, frl_cpu_window window)
{
    static const size_t shapes[FRL_CPU_WINDOWS][2] = {{0, 0}, {0, 0}, {3, 1}, {3, 2}, {5, 1},
                                                      {5, 2}, {0, 1}, {0, 0}, {3, 1}};
    const size_t lanes = t->kernels->lanes;
    frl_cpu_depthwise job = {.channels = window == FRL_CPU_FEW_CHANNELS
                                             ? draw_size(t, 1, lanes - 1, lanes / 2)
                                             : draw_size(t, lanes, 36, 32)};
    if (shapes[window][0] == 3 && window < FRL_CPU_GROUPED && draw_size(t, 0, 1, 1))
        job.channels = 4 * draw_size(t, 4, 36, 16);
    job.down = draw_axis(t, t->is_timed ? shapes[window][0] : 0, 0);
    job.across = draw_axis(t, shapes[window][0], shapes[window][1]);
    job.group = window >= FRL_CPU_GROUPED ? 2 * draw_size(t, 1, 2, 2) : 1;
    job.channels = frl_round_up(job.channels, job.group);
    if (window == FRL_CPU_ANY_WIDTH) {
        job.across.kernel = draw_size(t, 1, 13, 7);
        job.across.input = draw_size(t, 1, 40, 28);
        job.across.output = draw_size(t, 1, 35, 28);
    }
    job.first_line = draw_size(t, 0, job.down.output - 1, 0);
    job.lines = job.down.output - job.first_line;
    return job;
}

static void draw_filter(trial *t, depthwise_case *made)
{
    frl_cpu_depthwise *job = &made->job;
    const size_t lines = job->down.kernel * job->group;
    const size_t taps = lines * job->across.kernel;
    const int32_t flip = draw_source(t).flip;
    made->weights = (frl_cpu_matrix){
        .column_step = taps, .segments = lines, .segment_length = job->across.kernel};
    if (made->element == FRL_CPU_F32) {
        made->weights.data = new_floats(t, taps * job->channels, false);
        made->columns.bias = (int32_t *)new_floats(t, job->channels, false);
    } else {
        made->weights.element = flip ? FRL_CPU_I8 : FRL_CPU_U8;
        made->weights.data = new_bytes(t, taps * job->channels);
        made->columns = draw_columns(t, job->channels, flip,
                                     t->is_timed ? made->element == FRL_CPU_U8 : draw_bool(t));
    }
    const size_t bytes = frl_cpu_filter_bytes(t->kernels, taps, job->channels);
    float *filter = memset(new_output(t, bytes), 0, bytes);
    job->filter = filter;
    job->in_bytes = frl_cpu_pack_filter(t->kernels, &made->weights, made->source, &made->columns,
                                        job->channels, filter)
                        .in_bytes;
}

static depthwise_case draw_depthwise(trial *t, frl_cpu_element element, frl_cpu_window window)
{
    const bool is_float = element == FRL_CPU_F32;
    depthwise_case made = {draw_window(t, window), element};
    frl_cpu_depthwise *job = &made.job;
    const size_t pitch = job->channels + draw_size(t, 0, 2, 0);
    const size_t inputs = span_of(job->down.input * job->across.input, job->channels, pitch);
    job->x = is_float ? (void *)new_floats(t, inputs, false) : new_bytes(t, inputs);
    job->pixel_stride = pitch * (is_float ? 4 : 1);
    job->line_stride = job->across.input * job->pixel_stride;
    if (!is_float)
        made.source = (frl_cpu_source){element == FRL_CPU_I8 ? 128 : 0, draw_source(t).zero};
    const size_t padding = job->line_stride + FRL_CPU_MOST_LANES;
    job->padding = memset(new_output(t, padding), made.source.zero ^ made.source.flip, padding);
    draw_filter(t, &made);
    job->result = (frl_cpu_result){.range = draw_range(t),
                                   .keep_sums = !is_float && !t->is_timed && draw_bool(t)};
    draw_activation(t, &job->result, job->channels);
    return made;
}

static double depthwise_term(const depthwise_case *made, const uint8_t *pixel, size_t channel,
                             size_t tap)
{
    const size_t index = channel * made->weights.column_step + tap;
    const size_t partner = channel ^ (tap / made->job.across.kernel % made->job.group);
    if (made->element == FRL_CPU_F32)
        return (double)((const float *)pixel)[partner] * ((const float *)made->weights.data)[index];
    const int32_t weight = byte_value(((const uint8_t *)made->weights.data)[index],
                                      made->weights.element == FRL_CPU_I8 ? 128 : 0);
    return ((pixel[channel] ^ made->source.flip) - made->source.zero) *
           (weight - made->columns.zeros[channel]);
}

static double depthwise_sum(const depthwise_case *made, size_t pixel, size_t channel)
{
    const frl_cpu_depthwise *job = &made->job;
    double sum = made->element == FRL_CPU_F32 ? (double)((const float *)made->columns.bias)[channel]
                                              : made->columns.bias[channel];
    for (size_t tap = 0; tap < made->weights.column_step; tap++) {
        const size_t y = (job->first_line + pixel / job->across.output) * job->down.stride +
                         tap / job->across.kernel / job->group * job->down.dilation - job->down.pad;
        const size_t x = pixel % job->across.output * job->across.stride +
                         tap % job->across.kernel * job->across.dilation - job->across.pad;
        if (y < job->down.input && x < job->across.input)
            sum += depthwise_term(
                made, (const uint8_t *)job->x + y * job->line_stride + x * job->pixel_stride,
                channel, tap);
    }
    return sum;
}

static void check_depthwise(trial *t)
{
    const frl_cpu_element element = (frl_cpu_element)(t->variant / FRL_CPU_WINDOWS);
    const frl_cpu_window window = (frl_cpu_window)(t->variant % FRL_CPU_WINDOWS);
    const depthwise_case made = draw_depthwise(t, element, window);
    frl_cpu_depthwise job = made.job;
    const size_t size = element == FRL_CPU_F32 || job.result.keep_sums ? 4 : 1;
    const size_t pixels = job.lines * job.across.output;
    const size_t pitch = job.channels + draw_size(t, 0, 2, 0);
    const size_t outputs = span_of(pixels, job.channels, pitch);
    job.result.y = new_output(t, outputs * size);
    job.result.stride = pitch * size;
    void *expected = new_output(t, outputs * size);
    for (size_t i = 0; i < pixels * job.channels; i++) {
        const size_t channel = i % job.channels;
        const size_t index = i / job.channels * pitch + channel;
        const double sum = depthwise_sum(&made, i / job.channels, channel);
        if (element == FRL_CPU_F32)
            ((float *)expected)[index] = activated(&job.result, sum, channel);
        else
            put_sum(&job.result, expected, index, (int32_t)sum, made.columns.scales[channel]);
    }
    RUN(t, pixels * job.channels * made.weights.column_step,
        t->kernels->depthwise[element][window](&job));
    if (element == FRL_CPU_F32)
        expect_floats(t, expected, job.result.y, outputs, 1e-5, 1);
    else
        expect_bytes(t, expected, job.result.y, outputs * size);
}

#define DEPTHWISE(name, element, window)                                         \
    {                                                                            \
        "depthwise_" name, check_depthwise, (element)*FRL_CPU_WINDOWS + (window) \
    }
#define DEPTHWISE_OF(name, element)                               \
    DEPTHWISE(name "_few", element, FRL_CPU_FEW_CHANNELS),        \
        DEPTHWISE(name "_any", element, FRL_CPU_ANY_WINDOW),      \
        DEPTHWISE(name "_3_1", element, FRL_CPU_3_WIDE),          \
        DEPTHWISE(name "_3_2", element, FRL_CPU_3_WIDE_STRIDE_2), \
        DEPTHWISE(name "_5_1", element, FRL_CPU_5_WIDE),          \
        DEPTHWISE(name "_5_2", element, FRL_CPU_5_WIDE_STRIDE_2)

const kernel_case depthwise_cases[] = {
    DEPTHWISE_OF("f32", FRL_CPU_F32),
    DEPTHWISE("f32_wide", FRL_CPU_F32, FRL_CPU_ANY_WIDTH),
    DEPTHWISE("f32_grouped", FRL_CPU_F32, FRL_CPU_GROUPED),
    DEPTHWISE("f32_grouped_3", FRL_CPU_F32, FRL_CPU_GROUPED_3_WIDE),
    DEPTHWISE_OF("u8", FRL_CPU_U8),
    DEPTHWISE_OF("i8", FRL_CPU_I8),
    {NULL},
};
