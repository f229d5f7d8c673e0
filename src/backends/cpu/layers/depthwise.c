#include "backends/cpu/product/depthwise.h"

#include "backends/cpu/scheduling/bands.h"

enum {
    MOST_INTEGER_TAPS = FRL_CPU_EXACT_IN_FLOAT / (UINT8_MAX * UINT8_MAX),
    /* The packed filter starts with its form, then has its columns, and then its taps. */
    FORM_BYTES = 64,
    /* A line that costs more, as a long filter over a recording does, is made in pieces. */
    MOST_PIECE_CYCLES = 4 * 1000 * 1000,
    LEAST_PIECE_PIXELS = 64,
};

typedef struct depthwise_step {
    frl_cpu_step step;
    frl_cpu_bands bands;
    frl_cpu_depthwise_fn *kernel;
    frl_cpu_depthwise job;
    frl_cpu_finish finish;
    frl_cpu_split pieces; /* of a line */
    size_t x_slot;
} depthwise_step;

bool frl_cpu_is_depthwise(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (frl_layer_op(layer) != FRL_OP_CONV || frl_tensor_rank(filter) != 4)
        return false;
    const size_t channels = frl_cpu_dim(frl_layer_input(layer, 0), 3);
    return frl_cpu_dim(filter, 3) == 1 && frl_cpu_dim(filter, 0) == channels &&
           (frl_cpu_is_f32(filter) || frl_cpu_extent(filter, 1, 3) <= MOST_INTEGER_TAPS);
}

static size_t taps_offset(size_t channels)
{
    return FORM_BYTES + frl_cpu_columns_bytes(channels);
}

static frl_error *fill_filter(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    const frl_cpu_source source = frl_cpu_source_of(frl_layer_input(build->layer, 0));
    const size_t channels = frl_cpu_dim(filter, 0);
    const frl_cpu_columns columns = frl_cpu_columns_at((char *)memory + FORM_BYTES, channels);
    frl_cpu_matrix matrix = {
        .element = frl_cpu_element_of(filter),
        .column_step = frl_cpu_extent(filter, 1, 3),
        .depth_step = 1,
        .segments = frl_cpu_dim(filter, 1),
        .segment_length = frl_cpu_dim(filter, 2),
        .input_zero = source.zero,
    };
    FRL_TRY(frl_cpu_columns_fill(build, columns, channels, channels));
    FRL_TRY(frl_workload_constant(build->workload, filter, &matrix.data));
    FRL_TRY(frl_cpu_fit_sums(build->layer, &matrix, &columns, channels));
    *(frl_cpu_filter_form *)memory =
        frl_cpu_pack_filter(&build->cpu->kernels, &matrix, source, &columns, channels,
                            (float *)((char *)memory + taps_offset(channels)));
    return NULL;
}

static frl_error *share_filter(frl_cpu_build *build, depthwise_step *self)
{
    frl_cpu_depthwise *job = &self->job;
    const size_t taps = job->down.kernel * job->across.kernel;
    const uint64_t key[] = {frl_layer_key(build->layer)};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = taps_offset(job->channels) +
                 frl_cpu_filter_bytes(&build->cpu->kernels, taps, job->channels),
        .fill = fill_filter,
        .argument = build,
        .persists = true,
        .serves_every_shape = true,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    const frl_cpu_filter_form *form = memory;
    job->filter = (const float *)((const char *)memory + taps_offset(job->channels));
    job->in_bytes = form->in_bytes;
    job->has_infinity = form->has_infinity;
    self->finish.columns = frl_cpu_columns_at((const char *)memory + FORM_BYTES, job->channels);
    self->finish.rescales |= form->must_keep_sums && !self->finish.result.keep_sums;
    return NULL;
}

static frl_cpu_window choose_window(const frl_cpu_kernels *kernels, const frl_cpu_depthwise *job)
{
    const frl_cpu_axis across = job->across;
    if (job->channels < kernels->lanes)
        return FRL_CPU_FEW_CHANNELS;
    if (across.stride != 1 && (across.stride != 2 || across.dilation != 1))
        return FRL_CPU_ANY_WINDOW;
    if (across.kernel == 3)
        return across.stride == 1 ? FRL_CPU_3_WIDE : FRL_CPU_3_WIDE_STRIDE_2;
    if (across.kernel == 5)
        return across.stride == 1 ? FRL_CPU_5_WIDE : FRL_CPU_5_WIDE_STRIDE_2;
    return FRL_CPU_ANY_WINDOW;
}

static frl_error *describe_job(frl_cpu_build *build, frl_cpu_depthwise *job)
{
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    *job = (frl_cpu_depthwise){
        .line_stride = frl_cpu_dim(x, 2) * frl_cpu_row_stride(x),
        .pixel_stride = frl_cpu_row_stride(x),
        .channels = frl_cpu_dim(x, 3),
        .down = frl_cpu_axis_of(build->layer, 0, frl_cpu_dim(filter, 1)),
        .across = frl_cpu_axis_of(build->layer, 1, frl_cpu_dim(filter, 2)),
    };
    const bool reads_line = frl_cpu_is_padded(job->down) || build->cpu->kernels.dot_depth == 4;
    const size_t bytes = (reads_line ? job->line_stride : 0) + FRL_CPU_MOST_LANES;
    void *padding = frl_workload_allocate(build->workload, bytes);
    if (!padding)
        return frl_out_of_memory();
    job->padding = memset(padding, frl_cpu_is_f32(x) ? 0 : frl_tensor_zero_point(x, 0), bytes);
    return NULL;
}

static void filter_in_pieces(const depthwise_step *self, const frl_cpu_task *task,
                             const frl_cpu_depthwise *whole)
{
    const size_t count = frl_cpu_span_count(self->pieces);
    for (size_t i = 0; i < whole->lines * count && !frl_call_is_cancelled(task->call); i++) {
        const size_t line = i / count;
        const frl_cpu_span pixels = frl_cpu_span_of(self->pieces, i % count);
        const frl_cpu_coverage read = frl_cpu_cover(whole->across, pixels);
        frl_cpu_depthwise job = *whole;
        job.x = (const char *)job.x + (read.inside ? read.first * job.pixel_stride : 0);
        job.across.pad = read.before;
        job.across.input = read.inside;
        job.across.output = pixels.count;
        job.first_line += line;
        job.lines = 1;
        job.result.y =
            (char *)job.result.y + (line * whole->across.output + pixels.first) * job.result.stride;
        self->kernel(&job);
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const depthwise_step *self = step;
    const frl_cpu_band band = frl_cpu_band_of(&self->bands, task);
    frl_cpu_depthwise job = self->job;
    job.x = (const char *)task->call->inputs[self->x_slot] +
            band.image * job.down.input * job.line_stride;
    job.first_line = band.lines.first;
    job.lines = band.lines.count;
    job.ring_lines = task->ring_lines;
    job.result = frl_cpu_begin_block(&self->finish, task, band.target, job.channels);
    if (self->pieces.size < self->pieces.units)
        filter_in_pieces(self, task, &job);
    else
        self->kernel(&job);
    frl_cpu_finish_block(&self->finish, task, band.target, band.block.rows.count,
                         band.block.columns);
    frl_cpu_chain_finish(&self->bands.chain, task, band.block);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    static const char *const names[FRL_CPU_WINDOWS] = {
        "narrow depthwise", "depthwise",   "depthwise 3",
        "depthwise 3/2",    "depthwise 5", "depthwise 5/2",
    };
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    depthwise_step *self = (depthwise_step *)build->step;
    const frl_cpu_depthwise *job = &self->job;
    FRL_TRY(describe_job(build, &self->job));
    const frl_cpu_window window = choose_window(kernels, job);
    *kernel = names[window];
    self->step.run = run;
    self->kernel = kernels->depthwise[frl_cpu_element_of(x)][window];
    self->finish = frl_cpu_finish_of(build->layer);
    self->x_slot = frl_cpu_slot(build, x);
    FRL_TRY(share_filter(build, self));

    const size_t vectors = job->across.output * frl_divide_up(job->channels, kernels->lanes);
    const double taps = (double)(job->down.kernel * job->across.kernel);
    const size_t line_elements = job->across.output * job->channels;
    const double cycles = (double)vectors * (2 + 0.7 * taps);
    const size_t piece =
        (size_t)((double)job->across.output * FRL_MIN(MOST_PIECE_CYCLES / cycles, 1));
    self->pieces = (frl_cpu_split){job->across.output, FRL_MAX(piece, LEAST_PIECE_PIXELS)};
    FRL_TRY(frl_cpu_bands_create(build, &self->bands, cycles,
                                 line_elements *
                                     (self->finish.rescales ? 4 : frl_cpu_element_bytes(x))));
    if (self->finish.rescales)
        self->finish.sums =
            frl_cpu_reserve(build, self->bands.lines.size * line_elements * sizeof(int32_t));
    return frl_cpu_absorb_activation(build, &self->bands.chain, &self->finish.result);
}

const frl_cpu_op frl_cpu_depthwise_op = {frl_cpu_conv_supports, frl_cpu_weighted_needs, create,
                                         sizeof(depthwise_step), true};
