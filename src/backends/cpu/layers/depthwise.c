#include "backends/cpu/depthwise.h"

#include <stdlib.h>

#include "backends/cpu/bands.h"

enum {
    /* Floats hold every whole number up to this. */
    EXACT_IN_FLOAT = 1 << 24,
    MOST_INTEGER_TAPS = EXACT_IN_FLOAT / (UINT8_MAX * UINT8_MAX),
    /* The packed filter starts with this, before its columns. */
    HEADER_BYTES = 64,
};

typedef struct filter_header {
    bool bias_fits_float; /* so that every partial sum that starts from it is exact */
size_t weight_parts, stride;
} filter_header;

bool frl_cpu_is_depthwise(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (frl_layer_op(layer) != FRL_OP_CONV || frl_tensor_rank(filter) != 4)
        return false;
    const size_t channels = frl_cpu_dim(frl_layer_input(layer, 0), 3);
    return frl_cpu_dim(filter, 3) == 1 && frl_cpu_dim(filter, 0) == channels &&
           (frl_cpu_is_f32(filter) || frl_cpu_extent(filter, 1, 3) <= MOST_INTEGER_TAPS);
}

static size_t filter_stride(size_t channels)
{
    return frl_round_up(channels, FRL_CPU_MOST_LANES);
}

static float *filter_lines(const void *memory, size_t channels)
{
    return (float *)((const char *)memory + HEADER_BYTES + frl_cpu_columns_bytes(channels));
}

/* Kernels multiply inputs with their zero point left in, so the bias takes that share out. */
static void pack_integer_channel(const frl_cpu_matrix *matrix, const frl_cpu_columns *columns,
                                 size_t channel, float *lines, filter_header *header)
{
    const size_t taps = matrix->segment_length;
const size_t stride = header->stride;
    const int32_t flip = matrix->element == FRL_CPU_I8 ? 128 : 0;
    const uint8_t *weights = (const uint8_t *)matrix->data + channel * taps;
    int64_t bias = columns->bias[channel];
    int64_t largest = 0;
    for (size_t tap = 0; tap < taps; tap++) {
        const int64_t weight = (weights[tap] ^ flip) - flip - columns->zeros[channel];
        lines[(FRL_CPU_FILTER_TAPS + tap) * stride + channel] = (float)weight;
        bias -= weight * matrix->input_zero;
        largest += llabs(weight) * UINT8_MAX;
const size_t parts = frl_divide_up((size_t)llabs(weight), weight < 0 ? -INT8_MIN : INT8_MAX);
header->weight_parts = FRL_MAX(header->weight_parts, parts);
    }
    const uint32_t wrapped = (uint32_t)bias;
    lines[FRL_CPU_FILTER_START * stride + channel] = (float)bias;
    lines[FRL_CPU_FILTER_SCALE * stride + channel] = columns->scales[channel];
    memcpy(&lines[FRL_CPU_FILTER_BIAS * stride + channel], &wrapped, sizeof wrapped);
    header->bias_fits_float &= largest + llabs(bias) <= EXACT_IN_FLOAT;
}

static frl_error *fill_filter(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    const size_t channels = frl_cpu_dim(filter, 0);
    const size_t taps = frl_cpu_extent(filter, 1, 3);
    const size_t stride = filter_stride(channels);
    const frl_cpu_columns columns = frl_cpu_columns_at((char *)memory + HEADER_BYTES, channels);
    frl_cpu_matrix matrix = {NULL, frl_cpu_element_of(filter), taps, 1, 1,
                             taps, frl_cpu_source_of(x).zero};
    FRL_TRY(frl_cpu_columns_fill(build, columns, channels, channels));
    FRL_TRY(frl_workload_constant(build->workload, filter, &matrix.data));
    FRL_TRY(frl_cpu_fit_sums(build->layer, &matrix, &columns, channels));

    filter_header *header = memory;
    float *lines = filter_lines(memory, channels);
    *header = (filter_header){true, 1, stride};
    if (matrix.element != FRL_CPU_F32) {
        matrix.input_zero = frl_tensor_zero_point(x, 0);
        for (size_t c = 0; c < channels; c++)
            pack_integer_channel(&matrix, &columns, c, lines, header);
        return NULL;
    }
    memcpy(lines + FRL_CPU_FILTER_START * stride, columns.bias, channels * sizeof(float));
    for (size_t c = 0; c < channels; c++)
        for (size_t tap = 0; tap < taps; tap++)
            lines[(FRL_CPU_FILTER_TAPS + tap) * stride + c] =
                ((const float *)matrix.data)[c * taps + tap];
    return NULL;
}

static frl_error *share_filter(const frl_cpu_build *build, frl_cpu_filtering *filtering)
{
    frl_cpu_depthwise *job = &filtering->job;
    const size_t lines = FRL_CPU_FILTER_TAPS + job->down.kernel * job->across.kernel;
    const uint64_t key[] = {frl_layer_key(build->layer)};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = HEADER_BYTES + frl_cpu_columns_bytes(job->channels) +
                 lines * job->filter_stride * sizeof(float),
        .fill = fill_filter,
        .persists = true,
        .argument = (void *)build,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    const filter_header *header = memory;
    job->filter = filter_lines(memory, job->channels);
job->weight_parts = header->weight_parts;
    filtering->finish.columns =
        frl_cpu_columns_at((const char *)memory + HEADER_BYTES, job->channels);
    filtering->finish.rescales |= !header->bias_fits_float && !filtering->finish.result.keep_sums;
    return NULL;
}

static frl_cpu_window choose_window(const frl_cpu_kernels *kernels, const frl_cpu_depthwise *job)
{
    const frl_cpu_axis across = job->across;
    const bool slides = across.stride == 1 || (across.stride == 2 && across.dilation == 1);
    if (!slides || job->down.kernel != across.kernel ||
        job->channels < kernels->least_sliding_channels)
        return FRL_CPU_ANY_WINDOW;
    if (across.kernel == 3)
        return across.stride == 1 ? FRL_CPU_3X3 : FRL_CPU_3X3_STRIDE_2;
    if (across.kernel == 5)
        return across.stride == 1 ? FRL_CPU_5X5 : FRL_CPU_5X5_STRIDE_2;
    return FRL_CPU_ANY_WINDOW;
}

frl_error *frl_cpu_filtering_create(const frl_cpu_build *build, frl_cpu_filtering *filtering)
{
    static const char *const names[FRL_CPU_WINDOWS] = {
        "depthwise", "depthwise 3x3", "depthwise 3x3/2", "depthwise 5x5", "depthwise 5x5/2"};
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    frl_cpu_depthwise *job = &filtering->job;
    *job = (frl_cpu_depthwise){
        .line_stride = frl_cpu_dim(x, 2) * frl_cpu_row_stride(x),
        .pixel_stride = frl_cpu_row_stride(x),
        .channels = frl_cpu_dim(x, 3),
        .down = frl_cpu_axis_of(build->layer, 0, frl_cpu_dim(filter, 1)),
        .across = frl_cpu_axis_of(build->layer, 1, frl_cpu_dim(filter, 2)),
        .filter_stride = filter_stride(frl_cpu_dim(x, 3)),
        .zero = frl_cpu_is_f32(x) ? 0 : frl_tensor_zero_point(x, 0),
    };
    const frl_cpu_window window = choose_window(kernels, job);
    const size_t vectors = job->across.output * frl_divide_up(job->channels, kernels->lanes);
    const double taps = (double)frl_cpu_extent(filter, 1, 3);
    filtering->kernel = kernels->depthwise[frl_cpu_element_of(x)][window];
    filtering->kernel_name = names[window];
    filtering->finish = frl_cpu_finish_of(build->layer);
    filtering->x_slot = frl_cpu_slot(build, x);
    filtering->line_cycles =
        (double)vectors * (2 + taps * (window == FRL_CPU_ANY_WINDOW ? 2 : 0.6));
    filtering->line_bytes = (job->across.input * job->down.stride + job->across.output) *
                            job->channels * frl_cpu_element_bytes(x);
    if (window != FRL_CPU_ANY_WINDOW) {
void *padding = frl_workload_allocate(build->workload, job->line_stride);
if (!padding)
return frl_out_of_memory();
job->padding = memset(padding, job->zero, job->line_stride);
}
return share_filter(build, filtering);
}

void frl_cpu_filtering_reserve(frl_cpu_build *build, frl_cpu_filtering *filtering, size_t lines)
{
    const size_t elements = lines * filtering->job.across.output * filtering->job.channels;
    if (filtering->finish.rescales)
        filtering->finish.sums = frl_cpu_reserve(build, elements * sizeof(int32_t));
}

void frl_cpu_filter_lines(const frl_cpu_filtering *filtering, const frl_cpu_task *task,
                          size_t image, frl_cpu_span lines, frl_cpu_target target)
{
    frl_cpu_depthwise job = filtering->job;
    job.x = (const char *)task->call->inputs[filtering->x_slot] +
            image * job.down.input * job.line_stride;
    job.first_line = lines.first;
    job.lines = lines.count;
    job.result = frl_cpu_begin_block(&filtering->finish, task, target, job.channels);
    filtering->kernel(&job);
    frl_cpu_finish_block(&filtering->finish, task, target, lines.count * job.across.output,
                         (frl_cpu_span){0, job.channels});
}

typedef struct depthwise_step {
    frl_cpu_step step;
    frl_cpu_bands bands;
    frl_cpu_filtering filtering;
} depthwise_step;

static void run(const void *step, const frl_cpu_task *task)
{
    const depthwise_step *self = step;
    const frl_cpu_band band = frl_cpu_band_of(&self->bands, task);
    frl_cpu_filter_lines(&self->filtering, task, band.image, band.lines, band.target);
    frl_cpu_chain_finish(&self->bands.chain, task, band.block);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    depthwise_step *self = (depthwise_step *)build->step;
    self->step.run = run;
    FRL_TRY(frl_cpu_filtering_create(build, &self->filtering));
    FRL_TRY(frl_cpu_bands_create(build, &self->bands, self->filtering.line_cycles,
                                 self->filtering.line_bytes));
    frl_cpu_filtering_reserve(build, &self->filtering, self->bands.lines.size);
    *kernel = self->filtering.kernel_name;
    return NULL;
}

const frl_cpu_op frl_cpu_depthwise_op = {frl_cpu_conv_supports, frl_cpu_weighted_needs, create,
                                         sizeof(depthwise_step), true};
