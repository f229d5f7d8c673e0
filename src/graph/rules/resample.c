/* Layers that read a signal at other positions. */
#include "numerics/resample.h"
#include "graph/rules/quantised.h"
#include "graph/rules/window.h"
#include "numerics/frame.h"

static bool check_choices(const frl_layer *layer)
{
    return frl_check_range(layer, FRL_ATTR_INTERPOLATION, 0, FRL_INTERPOLATION_CUBIC) &&
           frl_check_range(layer, FRL_ATTR_COORDINATES, 0, FRL_COORDINATES_REGION) &&
           frl_check_range(layer, FRL_ATTR_NEAREST, 0, FRL_NEAREST_HALF_UP);
}

/* ---- Resizing ---- */

bool frl_resize_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    bool blends = frl_layer_int(layer, FRL_ATTR_INTERPOLATION) != FRL_INTERPOLATION_NEAREST;
    return check_choices(layer) && frl_check_rescale(layer) &&
           frl_check_range(layer, FRL_ATTR_SIZES, 0, INT32_MAX) &&
           frl_check_domain(layer, x, "the input", blends ? FRL_ON_NUMBERS : FRL_ON_ALL) &&
           frl_give_type_of(layer, x);
}

/* Either of `size` and `factor` may be NULL. */
static bool measure_axis(const frl_layer *layer, const int64_t *size, const double *factor,
                         frl_resampling *axis)
{
    double input = (double)axis->input;
    if (factor && !(*factor > 0 && *factor * input <= INT32_MAX && *factor <= INT32_MAX))
        return frl_layer_fail(layer, "a factor of %g gives no size from %" PRId64, *factor,
                              axis->input);
    if (size) {
        axis->output = *size;
    } else if (factor) {
        /* A factor such as 0.7 in float32 is a little short, and is not meant to lose a pixel. */
        double length = *factor * input;
        axis->output = (int64_t)(length < 0x1p24 ? (float)length : length);
    }
    if (axis->output && !axis->input)
        return frl_layer_fail(layer, "an empty axis cannot be resized to %" PRId64, axis->output);
    if (axis->output)
        axis->factor = factor ? *factor : (double)axis->output / input;
    if (axis->output && axis->factor * input < 0.5)
        return frl_layer_fail(layer,
                              "a factor of %g leaves nothing of %" PRId64 " to fill %" PRId64,
                              axis->factor, axis->input, axis->output);
    return true;
}

static void write_axes(frl_layer *layer, const frl_resampling *axes, int rank)
{
    int64_t sizes[FRL_MAX_RANK] = {0};
    double factors[FRL_MAX_RANK] = {0};
    double region[2 * FRL_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        sizes[i] = axes[i].output;
        factors[i] = axes[i].factor;
        region[i] = axes[i].start;
        region[rank + i] = axes[i].end;
    }
    frl_layer_unset(layer, FRL_ATTR_AXES);
    frl_layer_unset(layer, FRL_ATTR_REGION);
    frl_layer_set_ints(layer, FRL_ATTR_SIZES, (size_t)rank, sizes);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, (size_t)rank, factors);
    if (frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION)
        frl_layer_set_floats(layer, FRL_ATTR_REGION, 2 * (size_t)rank, region);
}

/* Makes SIZES, FACTORS and REGION cover every axis. */
static bool resolve_axes(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_list sizes = frl_list_of(layer, FRL_ATTR_SIZES);
    size_t factor_count = 0;
    size_t region_count = 0;
    const double *factors = frl_layer_floats(layer, FRL_ATTR_FACTORS, &factor_count);
    const double *region = NULL;
    if (frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION)
        region = frl_layer_floats(layer, FRL_ATTR_REGION, &region_count);
    if (x->rank && !sizes.count && !factor_count)
        return frl_layer_fail(layer, "resize needs sizes or factors");
    frl_axes named;
    if (!frl_read_axes(layer, FRL_ATTR_AXES, x->rank, (size_t)x->rank, &named) ||
        !frl_check_length(layer, FRL_ATTR_SIZES, (size_t)named.count) ||
        !frl_check_length(layer, FRL_ATTR_FACTORS, (size_t)named.count) ||
        (region_count && !frl_check_length(layer, FRL_ATTR_REGION, 2 * (size_t)named.count)))
        return false;

    frl_resampling axes[FRL_MAX_RANK] = {0};
    for (int i = 0; i < x->rank; i++)
        axes[i] = (frl_resampling){x->dims[i], x->dims[i], .factor = 1, .end = 1};
    for (int i = 0; i < named.count; i++) {
        frl_resampling *axis = &axes[named.items[i]];
        if (!measure_axis(layer, sizes.count ? &sizes.values[i] : NULL,
                          factor_count ? &factors[i] : NULL, axis))
            return false;
        axis->start = region_count ? region[i] : 0;
        axis->end = region_count ? region[named.count + i] : 1;
    }
    write_axes(layer, axes, x->rank);
    return !frl_graph_failed(layer->graph);
}

/* Whether the positions follow from the sizes alone, as the rounded forms need. */
static bool has_plain_positions(const frl_layer *layer)
{
    for (int i = 0; i < frl_input(layer, 0)->rank; i++) {
        frl_resampling axis = frl_resampling_of(layer, i);
        if (axis.output && frl_unrounded_length(&axis) != (double)axis.output)
            return false;
    }
    int64_t coordinates = frl_layer_int(layer, FRL_ATTR_COORDINATES);
    return coordinates <= FRL_COORDINATES_ALIGN_CORNERS ||
           coordinates == FRL_COORDINATES_PIXEL_CENTRE;
}

/* The ROUNDING of the resolved layer, or 0 if it has none. */
static frl_rounding rounding_of(const frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    int64_t given = frl_layer_int(layer, FRL_ATTR_ROUNDING);
    int64_t interpolation = frl_layer_int(layer, FRL_ATTR_INTERPOLATION);
    if (!has_plain_positions(layer))
        return 0;
    if (interpolation == FRL_INTERPOLATION_NEAREST)
        return given == FRL_ROUNDING_FLOAT ? FRL_ROUNDING_FLOAT : 0;
    if (interpolation != FRL_INTERPOLATION_LINEAR || frl_layer_int(layer, FRL_ATTR_ANTIALIAS) ||
        frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_PIXEL_CENTRE ||
        !frl_type_is_integer(x->type) || frl_type_size(x->type) > 2 || frl_resized_plane(layer) < 0)
        return 0;
    if (given || !frl_is_quantised(x))
        return given == FRL_ROUNDING_SINGLE ? FRL_ROUNDING_DOUBLE : (frl_rounding)given;
    if (layer->graph->builder->resolver->fixed_rounding)
        return frl_type_is_signed(x->type) ? FRL_ROUNDING_DOUBLE : FRL_ROUNDING_FLOAT;
    /* Positions in float32 are too coarse for 16 bits. */
    return frl_type_size(x->type) == 1 ? FRL_ROUNDING_FLOAT : 0;
}

bool frl_resize_expand(frl_layer *layer, frl_tensor **results)
{
    if (!frl_any_quantised(layer) || !resolve_axes(layer))
        return false;
    bool copies = frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST &&
                  !frl_layer_has(layer, FRL_ATTR_REGION);
    if (frl_same_encoding(frl_input(layer, 0), layer->outputs[0]) && (copies || rounding_of(layer)))
        return false;
    return frl_through_float(layer, results);
}

bool frl_resize_resolve(frl_layer *layer)
{
    if (!resolve_axes(layer))
        return false;
    frl_rounding rounding = rounding_of(layer);
    frl_layer_unset(layer, FRL_ATTR_ROUNDING);
    if (rounding)
        frl_layer_set_int(layer, FRL_ATTR_ROUNDING, rounding);
    if (frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC &&
        !frl_layer_has(layer, FRL_ATTR_ALPHA))
        frl_layer_set_float(layer, FRL_ATTR_ALPHA, -0.75);
    frl_dims shape = {frl_input(layer, 0)->rank};
    return frl_read_list(layer, FRL_ATTR_SIZES, shape.rank, 0, shape.dims) &&
           frl_give_shape(layer, 0, &shape);
}

/* ---- Sampling at a grid's points ---- */

static bool has_grid_in_pixels(const frl_layer *layer)
{
    return frl_layer_has(layer, FRL_ATTR_COORDINATES) &&
           frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_ASYMMETRIC;
}

uint32_t frl_grid_sample_since(const frl_layer *layer)
{
    return has_grid_in_pixels(layer) ? 2 : 1;
}

bool frl_grid_sample_types(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    int64_t border = frl_layer_int(layer, FRL_ATTR_BORDER);
    if (border != FRL_BORDER_CONSTANT && border != FRL_BORDER_EDGE && border != FRL_BORDER_REFLECT)
        return frl_layer_fail(
            layer, "the border is %" PRId64 " but must be constant, edge or reflect", border);
    return check_choices(layer) &&
           frl_check_range(layer, FRL_ATTR_COORDINATES, FRL_COORDINATES_ASYMMETRIC,
                           FRL_COORDINATES_ALIGN_CORNERS) &&
           frl_check_domain(layer, x, "the input", FRL_ON_NUMBERS) &&
           frl_check_domain(layer, frl_input(layer, 1), "the grid", FRL_ON_FLOATS) &&
           frl_give_type_of(layer, x);
}

bool frl_grid_sample_expand(frl_layer *layer, frl_tensor **results)
{
    frl_tensor *x = frl_input(layer, 0);
    if (frl_any_quantised(layer))
        return frl_through_float(layer, results);
    if (!frl_check_rank(layer, x, "the input", 3, FRL_MOST_SPATIAL + 2) ||
        !frl_layer_int(layer, FRL_ATTR_CHANNELS_FIRST))
        return false;
    frl_layer *inner =
        frl_begin_again(layer, (frl_tensor *[]){frl_channels_to_last(x), frl_input(layer, 1)});
    if (inner)
        frl_layer_unset(inner, FRL_ATTR_CHANNELS_FIRST);
    return frl_expand_to(results, frl_channels_to_first(frl_layer_end(inner)));
}

bool frl_grid_sample_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    frl_dims shape = frl_dims_of(frl_input(layer, 1));
    int last = x->rank - 1;
    if (shape.rank != x->rank || shape.dims[0] != x->dims[0] || shape.dims[last] != x->rank - 2)
        return frl_layer_fail(
            layer, "the grid is %s but the input has a batch of %" PRId64 " and %d spatial axes",
            FRL_SHAPE_OF(&shape), x->dims[0], x->rank - 2);
    if (!frl_count_between(x, 1, last))
        return frl_layer_fail(layer, "the input is %s, which has nothing to sample",
                              FRL_SHAPE_OF(x));
    if (!frl_layer_has(layer, FRL_ATTR_COORDINATES))
        frl_layer_set_int(layer, FRL_ATTR_COORDINATES, FRL_COORDINATES_HALF_PIXEL);
    shape.dims[last] = x->dims[last];
    return frl_give_shape(layer, 0, &shape);
}

/* ---- Frames ---- */

enum {
    PIXELS,
    TRANSFORM,
};

bool frl_frame_types(frl_layer *layer)
{
    if (frl_input(layer, PIXELS)->type != FRL_UINT8 ||
        frl_input(layer, TRANSFORM)->type != FRL_INT64)
        return frl_layer_fail(layer, "the pixels must be uint8 and the transform int64");
    const frl_type type = layer->outputs[0]->type;
    if (type == FRL_TYPE_UNKNOWN)
        return frl_give_type(layer, 0, FRL_FLOAT32);
    return frl_type_is_float(type) || type == FRL_INT8 || type == FRL_UINT8 ||
           frl_layer_fail(layer, "it gives floats, int8 or uint8, not %s", frl_type_name(type));
}

static bool resolve_window(frl_layer *layer, const frl_pixel_format_row *format)
{
    const frl_tensor *pixels = frl_input(layer, PIXELS);
    int64_t extent[2];
    if (!frl_frame_extent(format, pixels, extent))
        return frl_layer_fail(layer, "no %s frame has the shape %s", format->name,
                              FRL_SHAPE_OF(pixels));
    if (frl_tensor_count(pixels) > INT32_MAX)
        return frl_layer_over_limit(layer, "a frame must be under 2 GiB");
    if (!frl_check_length(layer, FRL_ATTR_WINDOW, 2))
        return false;
    const frl_list given = frl_list_of(layer, FRL_ATTR_WINDOW);
    const int64_t *size = given.count ? given.values : extent;
    for (int axis = 0; axis < 2; axis++) {
        if (size[axis] < FRL_FRAME_LEAST_SIDE || size[axis] > FRL_FRAME_MOST_SIDE)
            return frl_layer_fail(layer, "a frame's sides must be from %d to %d, not %" PRId64,
                                  FRL_FRAME_LEAST_SIDE, FRL_FRAME_MOST_SIDE, size[axis]);
        if (size[axis] > extent[axis])
            return frl_layer_fail(
                layer, "pixels of the shape %s are too few for %" PRId64 "x%" PRId64 " in %s",
                FRL_SHAPE_OF(pixels), size[1], size[0], format->name);
    }
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, 2, size);
    return true;
}

/* With these bounds no step overflows, and a result needs no saturation of its own. */
static bool check_factors(const frl_layer *layer, size_t *channels)
{
    size_t count = 0;
    const double *factors = frl_layer_floats(layer, FRL_ATTR_FACTORS, &count);
    *channels = count / FRL_FRAME_FACTORS;
    if (count % FRL_FRAME_FACTORS || (*channels != 1 && *channels != 3))
        return frl_layer_fail(layer, "it needs %d factors for each of 1 or 3 channels, but has %zu",
                              FRL_FRAME_FACTORS, count);
    const frl_type type = layer->outputs[0]->type;
    for (size_t i = 0; i < count; i++) {
        const bool is_stored = !frl_type_is_float(type) && i % FRL_FRAME_FACTORS >= 4;
        if (!(fabs(factors[i]) <= 1e30) || (is_stored && (factors[i] < (double)frl_type_min(type) ||
                                                          factors[i] > (double)frl_type_max(type))))
            return frl_layer_fail(layer, "factor %zu is out of range for %s", i,
                                  frl_type_name(type));
    }
    return true;
}

bool frl_frame_resolve(frl_layer *layer)
{
    const int64_t number = frl_layer_int(layer, FRL_ATTR_PIXEL_FORMAT);
    const frl_pixel_format_row *format = frl_pixel_format_row_of(number);
    if (!format)
        return frl_layer_fail(layer, "there is no pixel format %" PRId64, number);
    const frl_tensor *transform = frl_input(layer, TRANSFORM);
    if (transform->rank != 2 || transform->dims[0] != 2 || transform->dims[1] != 3)
        return frl_layer_fail(layer, "the transform must be 2 by 3, but is %s",
                              FRL_SHAPE_OF(transform));
    const frl_list sizes = frl_list_of(layer, FRL_ATTR_SIZES);
    if (sizes.count != 2)
        return frl_layer_fail(layer, "it needs two sizes, but has %zu", sizes.count);
    size_t channels = 0;
    return frl_check_range(layer, FRL_ATTR_SIZES, 1, FRL_FRAME_MOST_SIDE) &&
           resolve_window(layer, format) && check_factors(layer, &channels) &&
           frl_give_shape(layer, 0,
                          &(frl_dims){4, {1, sizes.values[0], sizes.values[1], (int64_t)channels}});
}
