#include "backends/cpu/product/depthwise.h"

#include "backends/cpu/scheduling/bands.h"

enum {
    MOST_INTEGER_TAPS = FRL_CPU_EXACT_IN_FLOAT / (UINT8_MAX * UINT8_MAX),
    /* The packed filter starts with its form, then has its columns, and then its taps. */
    FORM_BYTES = 64,
    /* A line that costs more, as a long filter over a recording does, is made in pieces. */
    MOST_PIECE_CYCLES = 1000 * 1000,
    LEAST_PIECE_PIXELS = 64,
    /* Bounds on what is staged for joined pixels: of a line, and under the dilated window. */
    MOST_JOINED_PIXELS = 1024,
    MOST_JOINED_WINDOW = 1 << 14,
};

typedef struct depthwise_step {
    frl_cpu_step step;
    frl_cpu_bands bands;
    frl_cpu_depthwise_fn *kernel;
    frl_cpu_depthwise job;
    frl_cpu_finish finish;
    frl_cpu_split pieces; /* of a line */
    size_t x_slot, element_bytes;
    /* With few channels, `joined` neighbouring pixels pass as one that fills whole vectors. They
     * are read from padded lines in scratch, and written to lines there. */
    size_t joined, staged_input, staged_output;
    /* A filter that is not a constant is packed by each task, into scratch. */
    size_t filter_slot, late_filter, band_count;
} depthwise_step;

static bool has_small_groups(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    const size_t group = frl_cpu_dim(filter, 3);
    return (group == 2 || group == 4) && frl_cpu_is_f32(filter) && frl_tensor_is_constant(filter) &&
           frl_cpu_dim(filter, 0) >= FRL_CPU_MOST_LANES;
}

/* Over one channel, as where sound is decimated, a product's lanes can run along its taps. */
static bool is_long_strided_filter(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    const frl_cpu_axis across = frl_cpu_axis_of(layer, 1, frl_cpu_dim(filter, 2));
    return frl_cpu_is_f32(filter) && across.kernel >= FRL_CPU_MOST_LANES && across.stride > 1 &&
           across.dilation == 1;
}

bool frl_cpu_is_depthwise(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (frl_layer_op(layer) != FRL_OP_CONV || frl_tensor_rank(filter) != 4)
        return false;
    const size_t channels = frl_cpu_dim(frl_layer_input(layer, 0), 3);
    if (channels == 1 && is_long_strided_filter(layer))
        return false;
    return (frl_cpu_dim(filter, 3) == 1 || has_small_groups(layer)) &&
           frl_cpu_dim(filter, 0) == channels &&
           (frl_cpu_is_f32(filter) || frl_cpu_extent(filter, 1, 3) <= MOST_INTEGER_TAPS);
}

static size_t taps_offset(size_t channels)
{
    return FORM_BYTES + frl_cpu_columns_bytes(channels);
}

static frl_cpu_matrix matrix_of(const frl_cpu_depthwise *job, frl_cpu_element element)
{
    return (frl_cpu_matrix){
        .element = element,
        .column_step = job->down.kernel * job->group * job->across.kernel,
        .depth_step = 1,
        .segments = job->down.kernel * job->group,
        .segment_length = job->across.kernel,
    };
}

/* Repeats the filter for joined pixels, and puts a group's weights in the kernels' order. */
static void rearrange(const depthwise_step *self, size_t bytes, const char *from, char *to)
{
    const frl_cpu_depthwise *job = &self->job;
    const size_t width = job->across.kernel;
    for (size_t column = 0; column < job->channels * self->joined; column++) {
        const size_t channel = column % job->channels;
        for (size_t line = 0; line < job->down.kernel * job->group; line++) {
            const size_t first = (channel * job->down.kernel + line / job->group) * width;
            for (size_t x = 0; x < width; x++, to += bytes)
                memcpy(to,
                       from + ((first + x) * job->group + (channel ^ line) % job->group) * bytes,
                       bytes);
        }
    }
}

static frl_error *fill_filter(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const depthwise_step *self = (const depthwise_step *)build->step;
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    const frl_cpu_source source = frl_cpu_source_of(frl_layer_input(build->layer, 0));
    const size_t count = self->job.channels * self->joined;
    const frl_cpu_columns columns = frl_cpu_columns_at((char *)memory + FORM_BYTES, count);
    frl_cpu_matrix matrix = matrix_of(&self->job, frl_cpu_element_of(filter));
    matrix.input_zero = source.zero;
    FRL_TRY(frl_cpu_columns_fill(build, columns, count, self->job.channels));
    if (!frl_tensor_is_constant(filter))
        return NULL;
    FRL_TRY(frl_workload_constant(build->workload, filter, &matrix.data));
    char *rearranged = NULL;
    if (self->joined > 1 || self->job.group > 1) {
        rearranged =
            frl_context_allocate(build->cpu->context, frl_tensor_bytes(filter) * self->joined);
        if (!rearranged)
            return frl_out_of_memory();
        rearrange(self, frl_cpu_element_bytes(filter), matrix.data, rearranged);
        matrix.data = rearranged;
    }
    frl_error *error = frl_cpu_fit_sums(build->layer, &matrix, &columns, count);
    if (!error)
        *(frl_cpu_filter_form *)memory =
            frl_cpu_pack_filter(&build->cpu->kernels, &matrix, source, &columns, count,
                                (float *)((char *)memory + taps_offset(count)));
    frl_context_release(build->cpu->context, rearranged);
    return error;
}

static frl_error *share_filter(frl_cpu_build *build, depthwise_step *self)
{
    frl_cpu_depthwise *job = &self->job;
    const size_t taps = job->down.kernel * job->group * job->across.kernel;
    const size_t count = job->channels * self->joined;
    const uint64_t key[] = {frl_layer_key(build->layer), count, taps};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = taps_offset(count) + frl_cpu_filter_bytes(&build->cpu->kernels, taps, count),
        .fill = fill_filter,
        .argument = build,
        .persists = true,
        .serves_every_shape = true,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    const frl_cpu_filter_form *form = memory;
    job->filter = (const float *)((const char *)memory + taps_offset(count));
    job->in_bytes = form->in_bytes;
    job->has_infinity = form->has_infinity;
    self->finish.columns = frl_cpu_columns_at((const char *)memory + FORM_BYTES, count);
    self->finish.rescales |= form->must_keep_sums && !self->finish.result.keep_sums;
    return NULL;
}

static frl_cpu_window choose_window(const frl_cpu_build *build, const depthwise_step *self)
{
    const frl_cpu_depthwise *job = &self->job;
    const frl_cpu_axis across = job->across;
    if (job->group > 1)
        return across.kernel == 3 && across.stride == 1 ? FRL_CPU_GROUPED_3_WIDE : FRL_CPU_GROUPED;
    if (self->joined > 1)
        return FRL_CPU_ANY_WINDOW;
    if (job->channels < build->cpu->kernels.lanes)
        return FRL_CPU_FEW_CHANNELS;
    if (across.stride != 1 && (across.stride != 2 || across.dilation != 1))
        return FRL_CPU_ANY_WINDOW;
    if (across.kernel == 3)
        return across.stride == 1 ? FRL_CPU_3_WIDE : FRL_CPU_3_WIDE_STRIDE_2;
    if (across.kernel == 5)
        return across.stride == 1 ? FRL_CPU_5_WIDE : FRL_CPU_5_WIDE_STRIDE_2;
    return across.stride == 1 && self->element_bytes == sizeof(float) ? FRL_CPU_ANY_WIDTH
                                                                      : FRL_CPU_ANY_WINDOW;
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
        .group = frl_cpu_dim(filter, 3),
    };
    const size_t bytes = (frl_cpu_is_padded(job->down) ? job->line_stride : 0) + FRL_CPU_MOST_LANES;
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

/* Turns the job into one over the joined pixels of a span, which it copies to scratch. */
static void stage_input(const depthwise_step *self, const frl_cpu_task *task, frl_cpu_span pixels,
                        frl_cpu_depthwise *job)
{
    const size_t bytes = job->channels * self->element_bytes;
    const frl_cpu_coverage down =
        frl_cpu_cover(job->down, (frl_cpu_span){job->first_line, job->lines});
    const frl_cpu_coverage across = frl_cpu_cover(job->across, pixels);
    const size_t lines = frl_cpu_reach(job->down, job->lines);
    const size_t width = frl_cpu_reach(job->across, frl_round_up(pixels.count, self->joined));
    char *staged = task->scratch + self->staged_input;
    memset(staged, *(const char *)job->padding, lines * width * bytes);
    for (size_t line = 0; line < down.inside && across.inside; line++) {
        const char *x = (const char *)job->x + across.first * job->pixel_stride +
                        ((down.first + line) & (job->ring_lines - 1)) * job->line_stride;
        char *y = staged + ((down.before + line) * width + across.before) * bytes;
        if (job->pixel_stride == bytes)
            memcpy(y, x, across.inside * bytes);
        else
            task->kernels->copy_rows(&(frl_cpu_rows){
                across.inside, bytes, x, .y = y, .a_stride = job->pixel_stride, .y_stride = bytes});
    }
    job->x = staged;
    job->pixel_stride = bytes;
    job->line_stride = width * bytes;
    job->channels *= self->joined;
    job->down.input = lines;
    job->across.input = width - self->joined + 1;
    job->across.output = frl_divide_up(pixels.count, self->joined);
    job->across.stride = self->joined;
    job->first_line = job->ring_lines = job->down.pad = job->across.pad = 0;
}

static void filter_joined(const depthwise_step *self, const frl_cpu_task *task,
                          const frl_cpu_depthwise *whole)
{
    const size_t bytes = whole->channels * (whole->result.keep_sums ? 4 : self->element_bytes);
    const size_t stride = whole->result.stride;
    for (size_t i = 0; i < frl_cpu_span_count(self->pieces); i++) {
        if (i && frl_call_is_cancelled(task->call))
            return;
        const frl_cpu_span pixels = frl_cpu_span_of(self->pieces, i);
        frl_cpu_depthwise job = *whole;
        stage_input(self, task, pixels, &job);
        job.result.y = task->scratch + self->staged_output;
        job.result.stride = bytes * self->joined;
        self->kernel(&job);
        for (size_t line = 0; line < job.lines; line++) {
            const char *x = (char *)job.result.y + line * job.across.output * job.result.stride;
            char *y =
                (char *)whole->result.y + (line * whole->across.output + pixels.first) * stride;
            if (stride == bytes)
                memcpy(y, x, pixels.count * bytes);
            else
                task->kernels->copy_rows(&(frl_cpu_rows){pixels.count, bytes, x, .y = y,
                                                         .a_stride = bytes, .y_stride = stride});
        }
    }
}

static bool is_one_column(const frl_cpu_depthwise *job)
{
    return job->across.input == 1 && job->across.output == 1 && job->across.kernel == 1 &&
           !job->across.pad && !job->ring_lines;
}

static void filter_some_lines(const depthwise_step *self, frl_cpu_depthwise job, size_t first,
                              size_t end)
{
    job.result.y = (char *)job.result.y + (first - job.first_line) * job.result.stride;
    job.first_line = first;
    job.lines = end - first;
    if (job.lines)
        self->kernel(&job);
}

/* A tile is pixels of one line. So in an image one pixel wide, the lines whose windows meet no
 * padding pass as the pixels of the first of them. */
static void filter_column(const depthwise_step *self, frl_cpu_depthwise job)
{
    const frl_cpu_axis down = job.down;
    const size_t reach = frl_cpu_reach(down, 1);
    const size_t padded = down.pad + down.input;
    const size_t end = job.first_line + job.lines;
    const size_t inner_end = FRL_MIN(padded < reach ? 0 : (padded - reach) / down.stride + 1, end);
    const size_t inner = FRL_MAX(frl_divide_up(down.pad, down.stride), job.first_line);
    if (inner >= inner_end) {
        self->kernel(&job);
        return;
    }
    filter_some_lines(self, job, job.first_line, inner);
    filter_some_lines(self, job, inner_end, end);
    job.across = (frl_cpu_axis){inner_end - inner, inner_end - inner, 1, 1, 1, 0};
    job.pixel_stride = down.stride * job.line_stride;
    filter_some_lines(self, job, inner, inner + 1);
}

static void filter_band(const depthwise_step *self, const frl_cpu_task *task, frl_cpu_depthwise job)
{
    const frl_cpu_band band = frl_cpu_band_of(&self->bands, task);
    job.x = (const char *)task->call->inputs[self->x_slot] +
            band.image * job.down.input * job.line_stride;
    job.first_line = band.lines.first;
    job.lines = band.lines.count;
    job.ring_lines = task->ring_lines;
    job.result = frl_cpu_begin_block(&self->finish, task, band.target, job.channels);
    if (self->joined > 1)
        filter_joined(self, task, &job);
    else if (self->pieces.size < self->pieces.units)
        filter_in_pieces(self, task, &job);
    else if (job.lines > 1 && is_one_column(&job))
        filter_column(self, job);
    else
        self->kernel(&job);
    frl_cpu_finish_block(&self->finish, task, band.target, band.block.rows.count,
                         band.block.columns);
    frl_cpu_chain_finish(&self->bands.chain, task, band.block);
}

static void run(const void *step, const frl_cpu_task *task)
{
    filter_band(step, task, ((const depthwise_step *)step)->job);
}

static void pack_and_run(const void *step, const frl_cpu_task *task)
{
    const depthwise_step *self = step;
    frl_cpu_depthwise job = self->job;
    frl_cpu_matrix matrix = matrix_of(&job, FRL_CPU_F32);
    float *filter = (float *)(task->scratch + self->late_filter);
    matrix.data = task->call->inputs[self->filter_slot];
    memset(filter, 0, frl_cpu_filter_bytes(task->kernels, matrix.column_step, job.channels));
    job.filter = filter;
    job.has_infinity = frl_cpu_pack_filter(task->kernels, &matrix, (frl_cpu_source){0},
                                           &self->finish.columns, job.channels, filter)
                           .has_infinity;
    frl_cpu_task band = *task;
    const size_t end = self->band_count * (task->index + 1) / self->step.tasks;
    for (band.index = self->band_count * task->index / self->step.tasks;
         band.index < end && !frl_call_is_cancelled(task->call); band.index++)
        filter_band(self, &band, job);
}

/* The size of the input decides nothing, since the packed filter depends on this. */
static size_t choose_joined(const frl_cpu_build *build, const frl_cpu_depthwise *job)
{
    const size_t lanes = build->cpu->kernels.lanes;
    const double window =
        (double)frl_cpu_reach(job->down, 1) * (double)frl_cpu_reach(job->across, 1);
    if (2 * job->channels > lanes || job->across.stride != 1 || window > MOST_JOINED_WINDOW ||
        job->down.stride > job->down.kernel ||
        !frl_tensor_is_constant(frl_layer_input(build->layer, 1)))
        return 1;
    return lanes >> __builtin_ctzll(job->channels);
}

static void reserve_staging(frl_cpu_build *build, depthwise_step *self)
{
    const frl_cpu_depthwise *job = &self->job;
    const size_t lines = self->bands.lines.size;
    self->pieces.size = FRL_MIN(self->pieces.size, MOST_JOINED_PIXELS);
    const size_t pixels =
        frl_round_up(FRL_MIN(self->pieces.size, self->pieces.units), self->joined);
    self->staged_input = frl_cpu_reserve(build, frl_cpu_reach(job->down, lines) *
                                                    frl_cpu_reach(job->across, pixels) *
                                                    job->channels * self->element_bytes);
    self->staged_output = frl_cpu_reserve(build, lines * pixels * job->channels * sizeof(int32_t));
}

static void plan_late_packing(frl_cpu_build *build, depthwise_step *self)
{
    const size_t taps = self->job.down.kernel * self->job.across.kernel;
    self->filter_slot = frl_cpu_slot(build, frl_layer_input(build->layer, 1));
    self->late_filter = frl_cpu_reserve(
        build, frl_cpu_filter_bytes(&build->cpu->kernels, taps, self->job.channels));
    self->band_count = self->step.tasks;
    self->step.tasks = FRL_MIN(self->band_count, self->step.is_shared ? build->cpu->threads : 1);
    self->step.run = pack_and_run;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    static const char *const names[FRL_CPU_WINDOWS] = {
        "narrow depthwise", "depthwise",      "depthwise 3",  "depthwise 3/2",  "depthwise 5",
        "depthwise 5/2",    "wide depthwise", "small groups", "small groups 3",
    };
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    depthwise_step *self = (depthwise_step *)build->step;
    const frl_cpu_depthwise *job = &self->job;
    FRL_TRY(describe_job(build, &self->job));
    self->element_bytes = frl_cpu_element_bytes(x);
    self->joined = choose_joined(build, job);
    const frl_cpu_window window = choose_window(build, self);
    *kernel = self->joined > 1 ? "joined depthwise" : names[window];
    self->step.run = run;
    self->kernel = kernels->depthwise[frl_cpu_element_of(x)][window];
    self->finish = frl_cpu_finish_of(build->layer);
    self->x_slot = frl_cpu_slot(build, x);
    FRL_TRY(share_filter(build, self));

    const size_t vectors = frl_divide_up(job->across.output, self->joined) *
                           frl_divide_up(job->channels * self->joined, kernels->lanes);
    const double taps = (double)(job->down.kernel * job->group * job->across.kernel);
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
    if (!frl_tensor_is_constant(frl_layer_input(build->layer, 1)))
        plan_late_packing(build, self);
    if (self->joined > 1) {
        reserve_staging(build, self);
        return NULL;
    }
    return frl_cpu_absorb_activation(build, &self->bands.chain, &self->finish.result);
}

const frl_cpu_op frl_cpu_depthwise_op = {frl_cpu_conv_supports, frl_cpu_conv_needs, create,
                                         sizeof(depthwise_step), true};
