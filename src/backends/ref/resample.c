/* Kernels that read a signal between its samples. */
#include "numerics/resample.h"
#include "backends/ref/kernels.h"

/* The weight of a sample at some distance, for linear or cubic interpolation. */
static double weight_at(double distance, bool cubic, double alpha)
{
    double d = fabs(distance);
    if (!cubic)
        return fmax(1 - d, 0);
    if (d <= 1)
        return ((alpha + 2) * d - (alpha + 3)) * d * d + 1;
    return d < 2 ? alpha * (d - 1) * (d - 2) * (d - 2) : 0;
}

static frl_value nearest_value(const frl_array *array, double real)
{
    return frl_value_from_real(array, array->is_float ? real : nearbyint(real));
}

/* ---- Resizing in double, an axis at a time ---- */

typedef struct pass {
    const frl_layer *layer;
    frl_resampling axis;
    int64_t outer;
    int64_t inner;
    const double *from;
    double *to;
} pass;

static void add_sample(const pass *job, int64_t index, int64_t source, double weight)
{
    for (int64_t row = 0; row < job->outer; row++) {
        double *to = job->to + (row * job->axis.output + index) * job->inner;
        const double *from = job->from + (row * job->axis.input + source) * job->inner;
        for (int64_t i = 0; i < job->inner; i++)
            to[i] += weight * from[i];
    }
}

static void blend_index(const pass *job, int64_t index)
{
    const frl_resampling *axis = &job->axis;
    double position = frl_source_position(axis, index);
    bool outside = frl_is_outside_region(axis, position);
    double initial = outside ? frl_layer_float(job->layer, FRL_ATTR_BETA) : 0;
    for (int64_t row = 0; row < job->outer; row++)
        for (int64_t i = 0; i < job->inner; i++)
            job->to[(row * axis->output + index) * job->inner + i] = initial;
    if (outside)
        return;

    bool cubic = frl_layer_int(job->layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC;
    double alpha = frl_layer_float(job->layer, FRL_ATTR_ALPHA);
    double shrink = frl_layer_int(job->layer, FRL_ATTR_ANTIALIAS) ? fmin(axis->factor, 1) : 1;
    double reach = (cubic ? 2 : 1) / shrink;
    position = fmin(position, (double)axis->input + reach);
    int64_t first = (int64_t)ceil(fmax(position, -reach) - reach);
    int64_t last = (int64_t)floor(fmax(position, -reach) + reach);
    if (frl_layer_int(job->layer, FRL_ATTR_EXCLUDE_OUTSIDE)) {
        first = FRL_MAX(first, 0);
        last = FRL_MIN(last, axis->input - 1);
    }
    double total = 0;
    for (int64_t i = first; i <= last; i++)
        total += weight_at(((double)i - position) * shrink, cubic, alpha);
    for (int64_t i = first; i <= last; i++) {
        double weight = weight_at(((double)i - position) * shrink, cubic, alpha);
        if (weight != 0)
            add_sample(job, index, frl_clamp(i, 0, axis->input - 1), weight / total);
    }
}

/* The axes that shrink go first, so that no step is larger than both the input and the output. */
static void resize_in_double(const frl_call *call, const frl_array *x, const frl_array *y)
{
    double *from = call->scratch;
    double *to = from + FRL_MAX(x->count, y->count);
    int64_t dims[FRL_MAX_RANK] = {0};
    frl_array shape = {.rank = x->rank, .dims = dims};
    for (int axis = 0; axis < x->rank; axis++)
        dims[axis] = x->dims[axis];
    for (int64_t i = 0; i < x->count && frl_goes_on(call, i); i++)
        from[i] = frl_load_float(x->data, x->type, (size_t)i);

    for (int step = 0; step < 2 * x->rank; step++) {
        int axis = step % x->rank;
        pass job = {call->layer,
                    frl_resampling_of(call->layer, axis),
                    frl_array_span(&shape, 0, axis),
                    frl_array_span(&shape, axis + 1, shape.rank),
                    from,
                    to};
        if (frl_is_untouched(&job.axis) || (job.axis.output < job.axis.input) != (step < x->rank))
            continue;
        for (int64_t i = 0; i < job.axis.output && !frl_call_is_cancelled(call); i++)
            blend_index(&job, i);
        dims[axis] = job.axis.output;
        to = from;
        from = job.to;
    }
    for (int64_t i = 0; i < y->count && frl_goes_on(call, i); i++)
        frl_array_set(y, i, nearest_value(y, from[i]));
}

/* ---- The two bilinear forms for integers ---- */

/* The corners are in the order in which the float form adds them: down, then across. A double holds
 * the other form's sum exactly. */
static double blend_corners(const int64_t *corners, const frl_neighbours *rows,
                            const frl_neighbours *columns, frl_rounding rounding)
{
    float sum = 0;
    double exact_sum = 0;
    for (int i = 0; i < 4; i++) {
        sum += (float)corners[i] * rows->weight[i % 2] * columns->weight[i / 2];
        exact_sum += (double)corners[i] * rows->weight[i % 2] * columns->weight[i / 2];
    }
    return rounding == FRL_ROUNDING_FLOAT ? floorf(sum + 0.5F) : round(exact_sum);
}

static void resize_bilinear(const frl_layer *layer, const frl_array *x, const frl_array *y)
{
    int plane = frl_resized_plane(layer);
    frl_resampling down = frl_resampling_of(layer, plane);
    frl_resampling across = frl_resampling_of(layer, plane + 1);
    int64_t channels = frl_array_span(x, plane + 2, x->rank);
    int64_t pixels = frl_array_span(y, 0, plane + 2);
    for (int64_t pixel = 0; pixel < pixels && !frl_array_is_abandoned(y); pixel++) {
        int64_t image = pixel / across.output / down.output;
        frl_neighbours rows = frl_neighbours_of(&down, pixel / across.output % down.output);
        frl_neighbours columns = frl_neighbours_of(&across, pixel % across.output);
        for (int64_t channel = 0; channel < channels; channel++) {
            int64_t corners[4];
            for (int i = 0; i < 4; i++) {
                int64_t row = image * down.input + rows.index[i % 2];
                int64_t source = row * across.input + columns.index[i / 2];
                corners[i] = frl_load_int(x->data, x->type, (size_t)(source * channels + channel));
            }
            frl_store_float(y->data, y->type, (size_t)(pixel * channels + channel),
                            blend_corners(corners, &rows, &columns, down.rounding));
        }
    }
}

size_t frl_ref_resize_scratch(const frl_layer *layer)
{
    if (frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST)
        return frl_ref_remap_scratch(layer);
    size_t larger = FRL_MAX(frl_tensor_count(frl_layer_input(layer, 0)),
                            frl_tensor_count(frl_layer_output(layer, 0)));
    return frl_layer_int(layer, FRL_ATTR_ROUNDING)
               ? 0
               : frl_scratch_for((int64_t)larger, 2 * sizeof(double));
}

frl_error *frl_ref_resize(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    if (frl_layer_int(call->layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST)
        return frl_ref_resize_nearest(call);
    if (frl_layer_int(call->layer, FRL_ATTR_ROUNDING))
        resize_bilinear(call->layer, &x, &y);
    else
        resize_in_double(call, &x, &y);
    return NULL;
}

/* ---- Sampling at a grid's points ---- */

typedef struct sampler {
    frl_array x;
    frl_border border;
    frl_interpolation interpolation;
    bool align_corners;
    double positions[FRL_MAX_RANK]; /* of one point, along each axis of `x` */
} sampler;

/* Where the border takes a position that is outside the image. */
static double bring_inside(const sampler *job, double position, int64_t size)
{
    double last = (double)size - 1;
    double margin = job->align_corners ? 0 : 0.5;
    double width = last + 2 * margin;
    if (job->border == FRL_BORDER_CONSTANT || (position >= -margin && position <= last + margin))
        return position;
    if (job->border == FRL_BORDER_EDGE || width == 0)
        return fmin(fmax(position, 0), last);
    return fabs(remainder(position + margin, 2 * width)) - margin;
}

/* `block` counts the blocks of all the axes from `axis` on. */
static double sample(const sampler *job, int axis, int64_t block, int64_t channel)
{
    int64_t size = job->x.dims[axis];
    if (axis == job->x.rank - 1)
        return frl_load_float(job->x.data, job->x.type, (size_t)(block * size + channel));
    bool cubic = job->interpolation == FRL_INTERPOLATION_CUBIC;
    double position = job->positions[axis];
    double sum = 0;
    for (int tap = -cubic; tap <= 1 + cubic; tap++) {
        double index = floor(position) + tap;
        double weight = weight_at(index - position, cubic, -0.75);
        index = bring_inside(job, index, size);
        if (weight != 0 && index >= 0 && index < (double)size)
            sum += weight * sample(job, axis + 1, block * size + (int64_t)index, channel);
    }
    return sum;
}

frl_error *frl_ref_grid_sample(const frl_call *call)
{
    const frl_layer *layer = call->layer;
    frl_array grid = frl_call_input(call, 1);
    frl_array y = frl_call_output(call, 0);
    sampler job = {
        .x = frl_call_input(call, 0),
        .border = (frl_border)frl_layer_int(layer, FRL_ATTR_BORDER),
        .interpolation = (frl_interpolation)frl_layer_int(layer, FRL_ATTR_INTERPOLATION),
        .align_corners = frl_layer_int(layer, FRL_ATTR_COORDINATES) != FRL_COORDINATES_HALF_PIXEL,
    };
    bool in_pixels = frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_ASYMMETRIC;
    int spatial = y.rank - 2;
    int64_t channels = y.dims[y.rank - 1];
    int64_t points = frl_array_span(&y, 1, y.rank - 1);
    for (int64_t point = 0; point < y.dims[0] * points && !frl_call_is_cancelled(call); point++) {
        for (int axis = 1; axis <= spatial; axis++) {
            double size = (double)job.x.dims[axis];
            double position = frl_array_get(&grid, (point + 1) * spatial - axis).real;
            double part = (position + 1) / 2;
            if (!in_pixels)
                position = job.align_corners ? part * (size - 1) : part * size - 0.5;
            if (job.interpolation == FRL_INTERPOLATION_NEAREST)
                position = nearbyintf((float)position);
            job.positions[axis] = bring_inside(&job, position, job.x.dims[axis]);
        }
        for (int64_t i = 0; i < channels; i++)
            frl_array_set(&y, point * channels + i,
                          nearest_value(&y, sample(&job, 1, point / points, i)));
    }
    return NULL;
}
