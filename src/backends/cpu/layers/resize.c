/* Nearest and bilinear resizing of the two axes before the last. */
#include "backends/cpu/scheduling/bands.h"
#include "numerics/resample.h"

typedef struct resize_step {
    frl_cpu_step step;
    frl_cpu_bands bands;
    size_t image_stride, pixel_bytes;
    frl_cpu_blend_fn *blend; /* NULL for the nearest */
    int32_t flip;
    frl_cpu_tap *down, *across;
    size_t *nearest; /* the first input of each tap across */
} resize_step;

static bool is_nearest(const frl_layer *layer)
{
    return frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int rank = frl_tensor_rank(x);
    if (frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC ||
        frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION ||
        frl_layer_int(layer, FRL_ATTR_ANTIALIAS))
        return frl_refuse(reason, "it has no cubic, antialiased or cropping resize");
    for (int axis = 0; axis < FRL_MAX(rank, 1); axis++) {
        if (axis == rank - 3 || axis == rank - 2)
            continue;
        const frl_resampling along = rank ? frl_resampling_of(layer, axis) : (frl_resampling){0};
        if (rank < 3 || !frl_is_untouched(&along))
            return frl_refuse(reason, "it resizes only the two axes before the channels");
    }
    if (is_nearest(layer))
        return true;
    if (frl_cpu_is_q8(x) && !frl_layer_int(layer, FRL_ATTR_ROUNDING))
        return frl_refuse(reason, "it does not blend integers in double precision");
    return frl_cpu_check_same_type(layer, reason);
}

/* With inputs as indices. */
static frl_cpu_tap tap_at(const frl_resampling *axis, int64_t index, bool nearest)
{
    if (nearest) {
        const size_t source = (size_t)frl_nearest_source(axis, index);
        return (frl_cpu_tap){source, source};
    }
    const frl_neighbours both = frl_neighbours_of(axis, index);
    const bool is_fixed = axis->rounding && axis->rounding != FRL_ROUNDING_FLOAT;
    return (frl_cpu_tap){(size_t)both.index[0], (size_t)both.index[1],
                         both.weight[1] * (is_fixed ? 1024 : 1)};
}

static frl_cpu_tap *make_taps(frl_cpu_build *build, int axis, size_t stride)
{
    const frl_resampling along = frl_resampling_of(build->layer, axis);
    const size_t count = (size_t)along.output;
    const bool is_float = frl_cpu_is_f32(frl_layer_input(build->layer, 0));
    frl_cpu_tap *taps = frl_cpu_allocate(build, count, sizeof *taps);
    for (size_t i = count; taps && i--;) {
        frl_cpu_tap *tap = &taps[i];
        *tap = tap_at(&along, (int64_t)i, is_nearest(build->layer));
        /* An input that has no weight must not be read, since zero times infinity is NaN. */
        if (is_float && (tap->share == 0 || tap->share == 1)) {
            const size_t only = tap->share == 0 ? tap->first : tap->second;
            *tap = (frl_cpu_tap){only, only, 0.5F};
        }
        tap->first *= stride;
        tap->second *= stride;
        const bool runs_on =
            i + 1 < count && tap[1].first == tap->first && tap[1].second == tap->second;
        tap->run = runs_on ? tap[1].run + 1 : 1;
    }
    return taps;
}

static void run(const void *step, const frl_cpu_task *task)
{
    const resize_step *self = step;
    const frl_cpu_band band = frl_cpu_band_of(&self->bands, task);
    const size_t width = self->bands.width;
    const char *x = (const char *)task->call->inputs[0] + band.image * self->image_stride;
    for (size_t line = 0; line < band.lines.count; line++) {
        const frl_cpu_tap down = self->down[band.lines.first + line];
        char *y = band.target.y + line * width * band.target.stride;
        if (self->blend)
            self->blend(&(frl_cpu_blend){x, y, width, self->bands.channels, band.target.stride,
                                         down, self->across, self->flip});
        else
            task->kernels->gather_rows(&(frl_cpu_rows){width, self->pixel_bytes,
                                                       .a = x + down.first, .y = y,
                                                       .y_stride = band.target.stride},
                                       self->nearest);
    }
    frl_cpu_chain_finish(&self->bands.chain, task, band.block);
}

static bool has_exact_shares(const frl_cpu_tap *taps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float parts = taps[i].share * FRL_CPU_EXACT_SHARES;
        const int least = taps[i].first == taps[i].second ? -FRL_CPU_EXACT_SHARES : 0;
        if (!(parts >= (float)least && parts <= FRL_CPU_EXACT_SHARES) || parts != (float)(int)parts)
            return false;
    }
    return true;
}

static frl_cpu_blend_fn *choose_blend(const frl_cpu_build *build, const resize_step *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    if (frl_cpu_is_f32(y))
        return kernels->blend_f32;
    if (frl_layer_int(build->layer, FRL_ATTR_ROUNDING) != FRL_ROUNDING_FLOAT)
        return kernels->blend_q8_fixed;
    return has_exact_shares(self->down, frl_cpu_dim(y, -3)) &&
                   has_exact_shares(self->across, frl_cpu_dim(y, -2))
               ? kernels->blend_q8_exact
               : kernels->blend_q8_float;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    resize_step *self = (resize_step *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const size_t width = frl_cpu_dim(frl_layer_output(build->layer, 0), -2);
    const size_t line_stride = frl_cpu_dim(x, -2) * frl_cpu_row_stride(x);
    self->step.run = run;
    self->image_stride = frl_cpu_dim(x, -3) * line_stride;
    self->pixel_bytes = frl_cpu_dim(x, -1) * frl_cpu_element_bytes(x);
    self->flip = frl_cpu_source_of(x).flip;
    self->down = make_taps(build, frl_tensor_rank(x) - 3, line_stride);
    self->across = make_taps(build, frl_tensor_rank(x) - 2, frl_cpu_row_stride(x));
    self->nearest = frl_cpu_allocate(build, width, sizeof *self->nearest);
    if (!self->down || !self->across || !self->nearest)
        return frl_out_of_memory();
    for (size_t i = 0; i < width; i++)
        self->nearest[i] = self->across[i].first;
    self->blend = is_nearest(build->layer) ? NULL : choose_blend(build, self);
    *kernel = self->blend ? "bilinear" : "nearest";
    const size_t vectors = width * frl_divide_up(frl_cpu_dim(x, -1), build->cpu->kernels.lanes);
    return frl_cpu_bands_create(build, &self->bands, (double)vectors * (self->blend ? 5 : 2),
                                width * self->pixel_bytes);
}

const frl_cpu_op frl_cpu_resize_op = {supports, NULL, create, sizeof(resize_step), true};
