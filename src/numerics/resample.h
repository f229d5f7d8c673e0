/* Where each output of a resolved RESIZE or PAD lies in its input, written once for the backends.
 */
#ifndef FERRULE_NUMERICS_RESAMPLE_H
#define FERRULE_NUMERICS_RESAMPLE_H

#include <math.h>

#include "checked.h"
#include "ferrule/graph.h"

/* One axis. */
typedef struct frl_resampling {
    int64_t input;
    int64_t output;
    double factor;
    double start; /* of the region */
    double end;
    frl_coordinates coordinates;
    frl_nearest nearest;
    frl_rounding rounding; /* 0 for exact positions */
} frl_resampling;

static inline frl_resampling frl_resampling_of(const frl_layer *layer, int axis)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    size_t region_count = 0;
    const double *region = frl_layer_floats(layer, FRL_ATTR_REGION, &region_count);
    return (frl_resampling){
        .input = frl_tensor_dims(x)[axis],
        .output = frl_layer_ints(layer, FRL_ATTR_SIZES, NULL)[axis],
        .factor = frl_layer_floats(layer, FRL_ATTR_FACTORS, NULL)[axis],
        .start = region_count ? region[axis] : 0,
        .end = region_count ? region[frl_tensor_rank(x) + axis] : 1,
        .coordinates = (frl_coordinates)frl_layer_int(layer, FRL_ATTR_COORDINATES),
        .nearest = (frl_nearest)frl_layer_int(layer, FRL_ATTR_NEAREST),
        .rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING),
    };
}

/* Such an axis is copied, whatever its coordinates. */
static inline bool frl_is_untouched(const frl_resampling *axis)
{
    return axis->input == axis->output && axis->factor == 1 && axis->start == 0 && axis->end == 1;
}

/* The output's length before it was rounded to a whole number. */
static inline double frl_unrounded_length(const frl_resampling *axis)
{
    double length = axis->factor * (double)axis->input;
    double whole = (double)axis->output;
    return fabs(length - whole) <= whole * 0x1p-23 ? whole : length;
}

/* Multiplying before dividing keeps a position exact where it is a whole or a half. */
static inline double frl_source_position(const frl_resampling *axis, int64_t index)
{
    double i = (double)index;
    double input = (double)axis->input;
    double length = frl_unrounded_length(axis);
    double centre = (i + 0.5) * input / length;
    double span = (axis->end - axis->start) * (input - 1);
    switch (axis->coordinates) {
    case FRL_COORDINATES_ASYMMETRIC:
        return i * input / length;
    case FRL_COORDINATES_PIXEL_CENTRE:
        return centre;
    case FRL_COORDINATES_HALF_PIXEL_OR_0:
        return axis->output > 1 ? centre - 0.5 : 0;
    case FRL_COORDINATES_HALF_PIXEL_CENTRED:
        return (i + 0.5 - (double)axis->output / 2) * input / length + (input - 1) / 2;
    case FRL_COORDINATES_ALIGN_CORNERS:
        return length > 1 ? i * span / (length - 1) : 0;
    case FRL_COORDINATES_REGION:
        return axis->start * (input - 1) + (length > 1 ? i * span / (length - 1) : span / 2);
    default:
        return centre - 0.5;
    }
}

/* Whether the output takes BETA instead of a value from this position. */
static inline bool frl_is_outside_region(const frl_resampling *axis, double position)
{
    return axis->coordinates == FRL_COORDINATES_REGION &&
           !(position >= 0 && position <= (double)(axis->input - 1));
}

/* The position under ROUNDING FLOAT: a step that is rounded to float32, times the index. */
static inline float frl_float_position(const frl_resampling *axis, int64_t index)
{
    bool corners = axis->coordinates == FRL_COORDINATES_ALIGN_CORNERS && axis->output > 1;
    float step = (float)(axis->input - corners) / (float)(axis->output - corners);
    if (axis->coordinates == FRL_COORDINATES_HALF_PIXEL)
        return ((float)index + 0.5F) * step - 0.5F;
    return ((float)index + (axis->coordinates == FRL_COORDINATES_PIXEL_CENTRE ? 0.5F : 0)) * step;
}

/* The position under ROUNDING DOUBLE, in 1024ths, held within the input. */
static inline int64_t frl_fixed_position(const frl_resampling *axis, int64_t index)
{
    bool corners = axis->coordinates == FRL_COORDINATES_ALIGN_CORNERS && axis->output > 1;
    int64_t intervals = axis->output - corners;
    int64_t step = (1024 * (axis->input - corners) + intervals / 2) / intervals;
    int64_t offset = axis->coordinates == FRL_COORDINATES_HALF_PIXEL ? step / 2 - 512 : 0;
    return frl_clamp(index * step + offset, 0, 1024 * (axis->input - 1));
}

static inline int64_t frl_clamp_index(const frl_resampling *axis, double whole)
{
    return (int64_t)fmin(fmax(whole, 0), (double)(axis->input - 1));
}

/* Where an output of a linear RESIZE lies. Only under ROUNDING FLOAT can it be beyond an edge. */
static inline double frl_linear_position(const frl_resampling *axis, int64_t index)
{
    if (axis->rounding == FRL_ROUNDING_FLOAT)
        return frl_float_position(axis, index);
    if (axis->rounding)
        return (double)frl_fixed_position(axis, index) / 1024;
    if (frl_is_untouched(axis))
        return (double)index;
    return fmin(fmax(frl_source_position(axis, index), 0), (double)(axis->input - 1));
}

/* The inputs on either side of that position. Under ROUNDING DOUBLE the weights are 1024ths. */
typedef struct frl_neighbours {
    int64_t index[2];
    float weight[2];
} frl_neighbours;

static inline frl_neighbours frl_neighbours_of(const frl_resampling *axis, int64_t index)
{
    double position = frl_linear_position(axis, index);
    int64_t lower = frl_clamp_index(axis, floor(position));
    float part = (float)(position - (double)lower);
    return (frl_neighbours){{lower, frl_clamp_index(axis, ceil(position))}, {1 - part, part}};
}

/* The index that a nearest-neighbour output copies, or -1 outside the region. */
static inline int64_t frl_nearest_source(const frl_resampling *axis, int64_t index)
{
    if (frl_is_untouched(axis))
        return index;
    double position =
        axis->rounding ? frl_float_position(axis, index) : frl_source_position(axis, index);
    if (frl_is_outside_region(axis, position))
        return -1;
    const double rounded[] = {
        [FRL_NEAREST_FLOOR] = floor(position),
        [FRL_NEAREST_CEIL] = ceil(position),
        [FRL_NEAREST_HALF_DOWN] = ceil(position - 0.5),
        [FRL_NEAREST_HALF_UP] = floor(position + 0.5),
    };
    return frl_clamp_index(axis, rounded[axis->nearest]);
}

/* The first of two neighbouring axes outside which nothing is resized, or -1 if there are none. A
 * linear RESIZE that has a ROUNDING has them. */
static inline int frl_resized_plane(const frl_layer *layer)
{
    int rank = frl_tensor_rank(frl_layer_input(layer, 0));
    int first = rank - 2;
    for (int axis = rank - 1, last = -1; axis >= 0; axis--) {
        frl_resampling along = frl_resampling_of(layer, axis);
        if (frl_is_untouched(&along))
            continue;
        if (last < 0)
            last = axis;
        if (axis < last - 1)
            return -1;
        first = FRL_MIN(FRL_MAX(last - 1, 0), rank - 2);
    }
    return first;
}

static inline int64_t frl_modulo(int64_t value, int64_t period)
{
    return (value % period + period) % period;
}

/* The index that an output of a PAD copies, or -1 for its value. */
static inline int64_t frl_padded_source(const frl_layer *layer, int axis, int64_t index)
{
    int64_t size = frl_tensor_dims(frl_layer_input(layer, 0))[axis];
    index -= frl_layer_ints(layer, FRL_ATTR_PADS, NULL)[axis];
    if (index >= 0 && index < size)
        return index;
    switch (frl_layer_int(layer, FRL_ATTR_BORDER)) {
    case FRL_BORDER_REFLECT:
        index = size > 1 ? frl_modulo(index, 2 * size - 2) : 0;
        return FRL_MIN(index, 2 * size - 2 - index);
    case FRL_BORDER_SYMMETRIC:
        index = frl_modulo(index, 2 * size);
        return FRL_MIN(index, 2 * size - 1 - index);
    case FRL_BORDER_EDGE:
        return frl_clamp(index, 0, size - 1);
    case FRL_BORDER_WRAP:
        return frl_modulo(index, size);
    default:
        return -1;
    }
}

#endif
