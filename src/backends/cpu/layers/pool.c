/* Pooling. */
#include "backends/cpu/scheduling/bands.h"

enum {
    /* Of a window of bytes, so that its sum fits in 32 bits. */
    MOST_SUMMED_BYTES = 1 << 22,
    MOST_SUMMED_INT16 = 1 << 14,
};

static frl_function function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

/* Everything but the operands and the window. */
static frl_cpu_fold describe_fold(const frl_layer *layer, frl_cpu_pooling *job)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_function function = function_of(layer);
    *job =
        (frl_cpu_pooling){.divisor = 1, .least = frl_cpu_least(layer), .most = frl_cpu_most(layer)};
    if (frl_cpu_is_f32(x))
        return function == FRL_FN_MAX ? FRL_CPU_MAX_F32 : FRL_CPU_SUM_F32;
    const frl_cpu_range range = frl_cpu_range_of(layer);
    job->flip = frl_cpu_source_of(x).flip;
    job->range = (frl_cpu_range){0, range.least, range.most};
    if (frl_tensor_type(x) == FRL_INT16)
        return function == FRL_FN_MAX ? FRL_CPU_MAX_I16 : FRL_CPU_MEAN_I16;
    if (function != FRL_FN_MAX)
        return FRL_CPU_MEAN_Q8;
    job->range = (frl_cpu_range){0, range.least + job->flip, range.most + job->flip};
    return FRL_CPU_MAX_Q8;
}

static double tap_cycles(const frl_cpu_build *build, frl_cpu_fold fold, size_t channels)
{
    const size_t lanes = build->cpu->kernels.lanes * (fold == FRL_CPU_MAX_Q8 ? 4 : 1);
    return 1.5 * (double)frl_divide_up(channels, lanes);
}

typedef struct pool_step {
    frl_cpu_step step;
    frl_cpu_bands bands;
    frl_cpu_pooling job;
    frl_cpu_fold fold;
    frl_cpu_axis down, across;
    size_t pixel_stride;
    /* Where the padding ends, if a mean counts it; otherwise 0. */
    size_t padded_height, padded_width;
    bool is_mean;
    int32_t zero;
} pool_step;

static frl_cpu_axis window_axis(const frl_layer *layer, size_t index)
{
    return frl_cpu_axis_of(layer, index,
                           (size_t)frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL)[index]);
}

static bool always_meets_input(frl_cpu_axis axis)
{
    const uint64_t last = (uint64_t)(axis.output - 1) * axis.stride;
    return axis.pad <= (uint64_t)(axis.kernel - 1) * axis.dilation &&
           last < axis.input + axis.pad && axis.dilation <= axis.input;
}

static bool is_symmetric_int16(const frl_tensor *tensor)
{
    return frl_tensor_type(tensor) == FRL_INT16 && frl_tensor_scale_count(tensor) == 1 &&
           !frl_tensor_zero_point(tensor, 0);
}

static bool supports_pool(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_function function = function_of(layer);
    const bool is_float = frl_cpu_is_f32(frl_layer_input(layer, 0));
    if (function != FRL_FN_MAX && function != FRL_FN_MEAN && (function != FRL_FN_ADD || !is_float))
        return frl_cpu_refuse_function(layer, reason);
    const bool is_int16 = is_symmetric_int16(frl_layer_input(layer, 0)) &&
                          is_symmetric_int16(frl_layer_output(layer, 0));
    if ((!is_int16 && !frl_cpu_check_same_type(layer, reason)) ||
        !frl_cpu_check_window(layer, reason))
        return false;
    const frl_cpu_axis down = window_axis(layer, 0);
    const frl_cpu_axis across = window_axis(layer, 1);
    const int most = is_float ? INT32_MAX : is_int16 ? MOST_SUMMED_INT16 : MOST_SUMMED_BYTES;
    if ((double)down.kernel * (double)across.kernel > most)
        return frl_refuse(reason, "a window of %zux%zu is too large", down.kernel, across.kernel);
    return (always_meets_input(down) && always_meets_input(across)) ||
           frl_refuse(reason, "a window may lie wholly in the padding");
}

/* The taps of one output's window that come before `end`, counted from the leading padding. */
static size_t taps_before(frl_cpu_axis axis, size_t output, size_t end)
{
    const size_t start = output * axis.stride;
    if (end <= start)
        return 0;
    const size_t room =
        axis.dilation == 1 ? end - start : frl_divide_up(end - start, axis.dilation);
    return FRL_MIN(room, axis.kernel);
}

/* The inputs that one output's window has. */
static frl_cpu_span clip(frl_cpu_axis axis, size_t output)
{
    const size_t skipped = taps_before(axis, output, axis.pad);
    return (frl_cpu_span){output * axis.stride + skipped * axis.dilation - axis.pad,
                          taps_before(axis, output, axis.pad + axis.input) - skipped};
}

static void set_divisor(const pool_step *self, size_t line, size_t pixel, frl_cpu_pooling *job)
{
    const size_t taps = job->height * job->width;
    const size_t divisor = self->padded_height
                               ? taps_before(self->down, line, self->padded_height) *
                                     taps_before(self->across, pixel, self->padded_width)
                               : taps;
    job->divisor = divisor;
    job->offset = (int32_t)(divisor - taps) * self->zero - (int32_t)taps * job->flip;
}

static void pool_line(const pool_step *self, const frl_cpu_task *task, const char *image,
                      size_t line, frl_cpu_target target)
{
    const frl_cpu_axis across = self->across;
    const frl_cpu_span lines = clip(self->down, line);
    frl_cpu_pooling job = self->job;
    job.height = lines.count;
    job.y_stride = target.stride;
    for (size_t pixel = 0; pixel < across.output; pixel += job.pixels) {
        const frl_cpu_span taps = clip(across, pixel);
        const size_t spare = across.input - 1 - taps.first - (taps.count - 1) * across.dilation;
        job.width = taps.count;
        job.pixels = taps.count == across.kernel
                         ? FRL_MIN(spare / across.stride + 1, across.output - pixel)
                         : 1;
        job.x = image + (lines.first * across.input + taps.first) * self->pixel_stride;
        job.y = target.y + pixel * target.stride;
        if (self->is_mean)
            set_divisor(self, line, pixel, &job);
        task->kernels->pool[self->fold](&job);
    }
}

static void run_pool(const void *step, const frl_cpu_task *task)
{
    const pool_step *self = step;
    const frl_cpu_band band = frl_cpu_band_of(&self->bands, task);
    const char *image = (const char *)task->call->inputs[0] +
                        band.image * self->down.input * self->across.input * self->pixel_stride;
    frl_cpu_target target = band.target;
    for (size_t line = 0; line < band.lines.count; line++) {
        pool_line(self, task, image, band.lines.first + line, target);
        target.y += self->across.output * target.stride;
    }
    frl_cpu_chain_finish(&self->bands.chain, task, band.block);
}

static frl_error *create_pool(frl_cpu_build *build, const char **kernel)
{
    pool_step *self = (pool_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    frl_cpu_pooling *job = &self->job;
    self->step.run = run_pool;
    self->fold = describe_fold(layer, job);
    self->down = window_axis(layer, 0);
    self->across = window_axis(layer, 1);
    self->pixel_stride = frl_cpu_row_stride(x);
    self->is_mean = function_of(layer) == FRL_FN_MEAN;
    self->zero = frl_cpu_is_q8(x) ? frl_tensor_zero_point(x, 0) : 0;
    if (frl_layer_int(layer, FRL_ATTR_COUNT_PADDING)) {
        const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
        self->padded_height = self->down.pad + self->down.input + (size_t)pads[2];
        self->padded_width = self->across.pad + self->across.input + (size_t)pads[3];
    }
    job->channels = frl_cpu_dim(x, 3);
    job->pixel_step = self->across.stride * self->pixel_stride;
    job->tap_stride = self->across.dilation * self->pixel_stride;
    job->line_stride = self->down.dilation * self->across.input * self->pixel_stride;
    *kernel = self->is_mean                      ? "mean pool"
              : function_of(layer) == FRL_FN_MAX ? "max pool"
                                                 : "sum pool";
    const double taps =
        (double)(self->down.kernel * self->across.kernel) * (double)self->across.output;
    return frl_cpu_bands_create(build, &self->bands,
                                taps * tap_cycles(build, self->fold, job->channels),
                                self->down.stride * self->across.input * self->pixel_stride);
}

const frl_cpu_op frl_cpu_pool_op = {supports_pool, NULL, create_pool, sizeof(pool_step), true};
