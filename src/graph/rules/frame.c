#include "numerics/frame.h"

#include <math.h>

#include "graph/rules/operands.h"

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
