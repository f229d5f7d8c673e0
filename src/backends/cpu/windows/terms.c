#include "terms.h"

#include "numerics/resample.h"

enum {
    MOST_TERMS_OF_OUTPUT = 1 << 16, /* over all the axes but the last that has any */
    MOST_TERMS_OF_AXIS = 1 << 23,
    OUTPUTS_PER_POLL = 1 << 12,
};

static bool is_pool(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_POOL;
}

/* ---- Pools ----------------------------------------------------------------------------------- */

typedef struct pool_axis {
    int64_t input, kernel, stride, dilation, leading, trailing;
} pool_axis;

static pool_axis pool_axis_of(const frl_layer *layer, int axis)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int spatial = frl_tensor_rank(x) - 2;
    const int64_t *pads = frl_layer_ints(layer, FRL_ATTR_PADS, NULL);
    if (axis < 1 || axis > spatial)
        return (pool_axis){frl_tensor_dims(x)[axis], 1, 1, 1, 0, 0};
    return (pool_axis){frl_tensor_dims(x)[axis],
                       frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL)[axis - 1],
                       frl_layer_ints(layer, FRL_ATTR_STRIDES, NULL)[axis - 1],
                       frl_layer_ints(layer, FRL_ATTR_DILATIONS, NULL)[axis - 1],
                       pads[axis - 1],
                       pads[spatial + axis - 1]};
}

/* How many of an output's taps lie before an index of the input. */
static int64_t taps_before(const pool_axis *axis, int64_t output, int64_t index)
{
    const int64_t distance = index + axis->leading - output * axis->stride;
    return frl_clamp((distance + axis->dilation - 1) / axis->dilation, 0, axis->kernel);
}

static size_t pool_terms(const pool_axis *axis, int64_t output, frl_cpu_term *terms)
{
    const int64_t end = taps_before(axis, output, axis->input);
    size_t count = 0;
    for (int64_t tap = taps_before(axis, output, 0); tap < end; tap++) {
        const int64_t index = output * axis->stride + tap * axis->dilation - axis->leading;
        terms[count++] = (frl_cpu_term){0, 1, (int32_t)index};
    }
    return count;
}

/* ---- Resizing -------------------------------------------------------------------------------- */

typedef struct resize_axis {
    frl_resampling along;
    frl_interpolation interpolation;
    bool excludes_outside;
    double alpha, shrink, reach;
} resize_axis;

static resize_axis resize_axis_of(const frl_layer *layer, int index)
{
    resize_axis axis = {
        .along = frl_resampling_of(layer, index),
        .interpolation = (frl_interpolation)frl_layer_int(layer, FRL_ATTR_INTERPOLATION),
        .excludes_outside = frl_layer_int(layer, FRL_ATTR_EXCLUDE_OUTSIDE),
        .alpha = frl_layer_float(layer, FRL_ATTR_ALPHA),
    };
    if (frl_is_untouched(&axis.along))
        axis.interpolation = FRL_INTERPOLATION_NEAREST;
    axis.shrink = frl_layer_int(layer, FRL_ATTR_ANTIALIAS) ? fmin(axis.along.factor, 1) : 1;
    axis.reach = (axis.interpolation == FRL_INTERPOLATION_CUBIC ? 2 : 1) / axis.shrink;
    return axis;
}

static double weight_of(const resize_axis *axis, int64_t index, double position)
{
    const double distance = fabs((double)index - position) * axis->shrink;
    if (axis->interpolation == FRL_INTERPOLATION_CUBIC)
        return frl_cpu_cubic_weight(distance, axis->alpha);
    return FRL_MAX(1 - distance, 0);
}

/* Samples beyond an edge join the term of that edge. */
static size_t resize_terms(const resize_axis *axis, int64_t output, frl_cpu_term *terms)
{
    if (axis->interpolation == FRL_INTERPOLATION_NEAREST) {
        terms[0] = (frl_cpu_term){0, 1, (int32_t)frl_nearest_source(&axis->along, output)};
        return 1;
    }
    const int64_t size = axis->along.input;
    const double position =
        fmin(frl_source_position(&axis->along, output), (double)size + axis->reach);
    int64_t first = (int64_t)ceil(fmax(position, -axis->reach) - axis->reach);
    int64_t last = (int64_t)floor(fmax(position, -axis->reach) + axis->reach);
    first = axis->excludes_outside ? FRL_MAX(first, 0) : first;
    last = axis->excludes_outside ? FRL_MIN(last, size - 1) : last;
    double total = 0;
    for (int64_t i = first; i <= last; i++)
        total += weight_of(axis, i, position);
    size_t count = 0;
    double weight = 0;
    for (int64_t i = first; i <= last; i++) {
        weight += weight_of(axis, i, position);
        if (i < last && (i < 0 || i >= size - 1))
            continue;
        if (weight != 0)
            terms[count++] =
                (frl_cpu_term){0, (float)(weight / total), (int32_t)frl_clamp(i, 0, size - 1)};
        weight = 0;
    }
    if (!count)
        terms[count++] = (frl_cpu_term){0, 0, (int32_t)frl_clamp(first, 0, size - 1)};
    return count;
}

/* ---- Either ---------------------------------------------------------------------------------- */

bool frl_cpu_works_along(const frl_layer *layer, int axis)
{
    if (is_pool(layer)) {
        const pool_axis along = pool_axis_of(layer, axis);
        return along.kernel > 1 || along.stride > 1 || along.leading || along.trailing;
    }
    const frl_resampling along = frl_resampling_of(layer, axis);
    return !frl_is_untouched(&along);
}

double frl_cpu_most_terms(const frl_layer *layer, int axis)
{
    if (is_pool(layer)) {
        const pool_axis along = pool_axis_of(layer, axis);
        return (double)FRL_MIN(along.kernel, along.input);
    }
    const resize_axis along = resize_axis_of(layer, axis);
    return along.interpolation == FRL_INTERPOLATION_NEAREST ? 1 : floor(2 * along.reach) + 2;
}

/* Positions only rise or only fall, so the two ends speak for all. */
static bool always_has_terms(const frl_layer *layer, int axis, int64_t last)
{
    if (is_pool(layer)) {
        const pool_axis along = pool_axis_of(layer, axis);
        return along.leading <= (along.kernel - 1) * along.dilation &&
               last * along.stride < along.input + along.leading &&
               (along.kernel == 1 || along.dilation <= along.input);
    }
    const frl_resampling along = frl_resampling_of(layer, axis);
    return frl_is_untouched(&along) ||
           (!frl_is_outside_region(&along, frl_source_position(&along, 0)) &&
            !frl_is_outside_region(&along, frl_source_position(&along, last)));
}

bool frl_cpu_check_terms(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    double crossed = 1;
    double latest = 1;
    for (int axis = 0; axis < frl_tensor_rank(y); axis++) {
        const int64_t outputs = frl_tensor_dims(y)[axis];
        const double most = frl_cpu_most_terms(layer, axis);
        if (!always_has_terms(layer, axis, outputs - 1))
            return frl_refuse(reason, "an output may lie wholly outside the input");
        if (most > 1) {
            crossed *= latest;
            latest = most;
        }
        if (!(most * (double)outputs <= MOST_TERMS_OF_AXIS) || crossed > MOST_TERMS_OF_OUTPUT)
            return frl_refuse(reason, "its lists of inputs along axis %d would be too long", axis);
    }
    return frl_tensor_count(frl_layer_input(layer, 0)) <= INT32_MAX ||
           frl_refuse(reason, "it counts inputs in 32 bits");
}

frl_error *frl_cpu_list_terms(frl_cpu_build *build, const frl_layer *layer, int axis, size_t stride,
                              frl_cpu_axis_terms *list)
{
    const size_t outputs = frl_cpu_dim(frl_layer_output(layer, 0), axis);
    const size_t room = outputs * (size_t)frl_cpu_most_terms(layer, axis);
    const bool pools = is_pool(layer);
    const bool is_mean = pools && frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_MEAN;
    const bool counts_padding = is_mean && frl_layer_int(layer, FRL_ATTR_COUNT_PADDING);
    const pool_axis pool = pools ? pool_axis_of(layer, axis) : (pool_axis){0};
    const resize_axis resize = pools ? (resize_axis){{0}} : resize_axis_of(layer, axis);
    *list = (frl_cpu_axis_terms){outputs, stride, 1};
    list->terms = frl_cpu_allocate(build, room, sizeof *list->terms);
    list->starts = frl_cpu_allocate(build, outputs + 1, sizeof *list->starts);
    list->divisors = is_mean ? frl_cpu_allocate(build, outputs, sizeof(float)) : NULL;
    if (!list->terms || !list->starts || (is_mean && !list->divisors))
        return frl_out_of_memory();
    for (size_t i = 0; i < outputs; i++) {
        if (i % OUTPUTS_PER_POLL == OUTPUTS_PER_POLL - 1 &&
            frl_workload_is_cancelled(build->workload))
            return frl_error_create(FRL_ERROR_CANCELLED, "planning was cancelled");
        frl_cpu_term *terms = list->terms + list->starts[i];
        const size_t count =
            pools ? pool_terms(&pool, (int64_t)i, terms) : resize_terms(&resize, (int64_t)i, terms);
        for (size_t j = 0; j < count; j++)
            terms[j].offset = (size_t)terms[j].place * stride;
        list->starts[i + 1] = list->starts[i] + (uint32_t)count;
        list->most = FRL_MAX(list->most, count);
        if (is_mean)
            list->divisors[i] =
                counts_padding ? (float)taps_before(&pool, (int64_t)i, pool.input + pool.trailing)
                               : (float)count;
    }
    return NULL;
}

/* The zero becomes a term with no weight, beside the input that the output before has there. */
frl_error *frl_cpu_list_gathered_terms(frl_cpu_build *build, const frl_tensor *indices,
                                       size_t inputs, frl_cpu_axis_terms *list)
{
    const size_t outputs = frl_cpu_dim(indices, 1);
    const void *values = NULL;
    *list = (frl_cpu_axis_terms){outputs, sizeof(float), frl_cpu_dim(indices, 0)};
    list->terms = frl_cpu_allocate(build, frl_tensor_count(indices), sizeof *list->terms);
    list->starts = frl_cpu_allocate(build, outputs + 1, sizeof *list->starts);
    if (!list->terms || !list->starts)
        return frl_out_of_memory();
    FRL_TRY(frl_workload_constant(build->workload, indices, &values));
    for (size_t i = 0; i <= outputs; i++)
        list->starts[i] = (uint32_t)(i * list->most);
    const int64_t zero = (int64_t)inputs;
    for (size_t tap = 0; tap < list->most; tap++) {
        const int64_t *row = (const int64_t *)values + tap * outputs;
        int64_t latest = 0;
        for (size_t i = outputs; i--;)
            latest = row[i] >= 0 && row[i] < zero ? row[i] : latest;
        for (size_t i = 0; i < outputs; i++) {
            const int64_t index = row[i] < 0 ? row[i] + zero + 1 : row[i];
            if (index < 0 || index > zero)
                return frl_cpu_index_error(row[i], inputs + 1);
            latest = index < zero ? index : latest;
            list->terms[i * list->most + tap] =
                (frl_cpu_term){0, index < zero ? 1.0F : 0.0F, (int32_t)latest};
        }
    }
    return NULL;
}
