/* Transforms the weights of Winograd's convolution, and finds those that do not suit it. */
#include <math.h>

#include "winograd.h"

enum {
    TAPS = FRL_CPU_WINOGRAD_TAPS,
    INNER_TAPS = 5,
    FEW_MAGNITUDES = 3,
    /* Clear in a float of six significant bits, such as a small integer or a binary fraction. */
    LOW_BITS = (1 << 18) - 1,
    /* The bits of 2^-14. Below that a float16 model's dead weights have few digits too. */
    LEAST_MAGNITUDE = (127 - 14) << 23,
    /* The shared memory starts with a bool: whether the weights suit the method. */
    HEADER_BYTES = FRL_CACHE_LINE,
};

/* Keeps the products with a gain from being subnormal. */
#define LEAST_GAIN 0x1p-60F

/* The corners of a filter are also the corners of its transform. The other taps are kept apart. */
static const int inner_places[TAPS] = {-1, 0, -1, 1, 2, 3, -1, 4, -1};

size_t frl_cpu_position_bytes(const frl_cpu_tiling *tiling, size_t columns)
{
    return frl_cpu_panel_bytes(&tiling->step.cpu->kernels, &tiling->matrix, columns);
}

static size_t inner_tap_offset(const frl_cpu_tiling *tiling, frl_cpu_span slab, size_t tap)
{
    return INNER_TAPS * frl_cpu_position_bytes(tiling, slab.first) +
           (size_t)inner_places[tap] * frl_cpu_position_bytes(tiling, slab.count);
}

const char *frl_cpu_tap_panels(const frl_cpu_tiling *tiling, frl_cpu_span slab, size_t tap)
{
    if (inner_places[tap] >= 0)
        return tiling->inner_taps + inner_tap_offset(tiling, slab, tap);
    const size_t last = tiling->side + 1;
    const size_t position = (tap / 3 ? last * (last + 1) : 0) + (tap % 3 ? last : 0);
    return tiling->weights + tiling->positions * frl_cpu_position_bytes(tiling, slab.first) +
           position * frl_cpu_position_bytes(tiling, slab.count);
}

/* Whether one output's weights look made by hand, so that a user expects exact results of them. */
static bool counts_or_averages(const uint32_t *weights, size_t count)
{
    uint32_t magnitudes[FEW_MAGNITUDES + 1];
    size_t found = 0;
    uint32_t all_bits = 0;
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t magnitude = weights[i] & INT32_MAX;
        size_t known = 0;
        while (known < found && magnitudes[known] != magnitude)
            known++;
        if (magnitude && known == found && found <= FEW_MAGNITUDES)
            magnitudes[found++] = magnitude;
        all_bits |= magnitude;
        largest = FRL_MAX(largest, magnitude);
        if (found > FEW_MAGNITUDES && (all_bits & LOW_BITS))
            return false;
    }
    return largest >= LEAST_MAGNITUDE;
}

static bool any_counts_or_averages(const frl_cpu_matrix *taps, size_t columns)
{
    for (size_t i = 0; i < columns; i++)
        if (counts_or_averages((const uint32_t *)taps->data + i * taps->column_step,
                               taps->column_step))
            return true;
    return false;
}

static bool is_finite(const void *floats, size_t bytes)
{
    bool finite = true;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        finite &= isfinite(((const float *)floats)[i]) != 0;
    return finite;
}

/* The squares of each input channel's weights, summed, over the largest such sum. */
static void measure_gains(const frl_cpu_matrix *taps, size_t columns, size_t channels, float *gains)
{
    const float *weights = taps->data;
    for (size_t i = 0; i < channels; i++)
        gains[i] = 0;
    for (size_t tap = 0; tap < columns * TAPS; tap++, weights += channels)
        for (size_t i = 0; i < channels; i++)
            gains[i] += weights[i] * weights[i];
    float largest = 0;
    for (size_t i = 0; i < channels; i++)
        largest = FRL_MAX(largest, gains[i]);
    for (size_t i = 0; i < channels; i++)
        gains[i] = fmaxf(gains[i] / largest, LEAST_GAIN);
}

typedef struct transforming {
    const frl_cpu_tiling *tiling;
    frl_cpu_matrix taps;
    frl_cpu_columns columns;
    char *plain; /* room for a panel of all the taps */
    char *weights, *inner_taps;
} transforming;

/* The panel is first packed as for a plain product, with a segment for each tap. The headers of the
 * positions' panels stay zero. Returns false if it is guarded, and a weight is not finite. */
static bool transform_panel(const transforming *job, frl_cpu_span slab, size_t at)
{
    const frl_cpu_tiling *tiling = job->tiling;
    const frl_cpu_kernels *kernels = &tiling->step.cpu->kernels;
    const frl_cpu_span panel = {slab.first + at, FRL_MIN(slab.count - at, tiling->panel_columns)};
    frl_cpu_matrix nothing = job->taps;
    nothing.segments = 0;
    const size_t header = frl_cpu_panel_bytes(kernels, &nothing, panel.count);
    const size_t tap_bytes = frl_cpu_position_bytes(tiling, panel.count) - header;
    const size_t start = frl_cpu_position_bytes(tiling, at) + header;
    const frl_cpu_rows rows = {
        .columns = tap_bytes,
        .a = job->plain + header,
        .y = job->weights + tiling->positions * frl_cpu_position_bytes(tiling, slab.first) + start,
        .a_stride = tap_bytes,
        .y_stride = frl_cpu_position_bytes(tiling, slab.count),
    };
    frl_cpu_pack_panel(kernels, &job->taps, &job->columns, panel, job->plain);
    kernels->winograd[tiling->kind].filter(&rows);
    if (!tiling->is_guarded)
        return true;
    for (size_t tap = 0; tap < TAPS; tap++)
        if (inner_places[tap] >= 0)
            memcpy(job->inner_taps + inner_tap_offset(tiling, slab, tap) + start,
                   job->plain + header + tap * tap_bytes, tap_bytes);
    /* The second position of the second line has a share of every tap. */
    return is_finite((const char *)rows.y + (tiling->side + 3) * rows.y_stride, tap_bytes);
}

static bool transform_weights(const transforming *job, const frl_workload *workload)
{
    const frl_cpu_split slabs = job->tiling->slab_columns;
    if (job->tiling->is_guarded && any_counts_or_averages(&job->taps, slabs.units))
        return false;
    for (size_t i = 0; i < frl_cpu_span_count(slabs) && !frl_workload_is_cancelled(workload); i++) {
        const frl_cpu_span slab = frl_cpu_span_of(slabs, i);
        for (size_t at = 0; at < slab.count; at += job->tiling->panel_columns)
            if (!transform_panel(job, slab, at))
                return false;
    }
    return true;
}

/* Where the panels of a position start, if there were only one slab. */
static size_t panels_offset(const frl_cpu_tiling *tiling, size_t position)
{
    const size_t count = tiling->slab_columns.units;
    return HEADER_BYTES + frl_cpu_columns_bytes(count) +
           position * frl_cpu_position_bytes(tiling, count);
}

static size_t gains_offset(const frl_cpu_tiling *tiling)
{
    return panels_offset(tiling, tiling->positions + (tiling->is_guarded ? INNER_TAPS : 0));
}

static frl_error *fill_weights(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const frl_cpu_tiling *tiling = (const frl_cpu_tiling *)build->step;
    const size_t count = tiling->slab_columns.units;
    transforming job = {
        .tiling = tiling,
        .taps = tiling->matrix,
        .columns = frl_cpu_columns_at((char *)memory + HEADER_BYTES, count),
        .weights = (char *)memory + panels_offset(tiling, 0),
        .inner_taps = (char *)memory + panels_offset(tiling, tiling->positions),
    };
    job.taps.segments = TAPS;
    FRL_TRY(frl_cpu_columns_fill(build, job.columns, count, count));
    FRL_TRY(
        frl_workload_constant(build->workload, frl_layer_input(build->layer, 1), &job.taps.data));
    FRL_TRY(frl_cpu_fit_sums(build->layer, &job.taps, &job.columns, count));
    if (tiling->is_guarded)
        measure_gains(&job.taps, count, tiling->channels,
                      (float *)((char *)memory + gains_offset(tiling)));
    job.plain = frl_context_allocate(
        build->cpu->context,
        frl_cpu_panel_bytes(&build->cpu->kernels, &job.taps, tiling->panel_columns));
    if (!job.plain)
        return frl_out_of_memory();
    *(bool *)memory = transform_weights(&job, build->workload);
    frl_context_release(build->cpu->context, job.plain);
    return NULL;
}

frl_error *frl_cpu_tiling_share_weights(frl_cpu_build *build, frl_cpu_tiling *tiling)
{
    const size_t count = tiling->slab_columns.units;
    const uint64_t key[] = {frl_layer_key(build->layer), tiling->kind, tiling->channels, count,
                            tiling->is_guarded};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = gains_offset(tiling) + (tiling->is_guarded ? tiling->channels * sizeof(float) : 0),
        .fill = fill_weights,
        .argument = build,
        .persists = true,
        .serves_every_shape = !frl_cpu_method_varies(build->cpu, build->layer),
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    if (!*(const bool *)memory)
        return NULL;
    tiling->finish.columns = frl_cpu_columns_at((const char *)memory + HEADER_BYTES, count);
    tiling->weights = (const char *)memory + panels_offset(tiling, 0);
    tiling->inner_taps = (const char *)memory + panels_offset(tiling, tiling->positions);
    if (tiling->is_guarded)
        tiling->gains = (const float *)((const char *)memory + gains_offset(tiling));
    return NULL;
}
