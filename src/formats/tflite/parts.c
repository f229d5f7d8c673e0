#include "formats/tflite/parts.h"

frl_tensor *frl_lite_index(frl_tensor *x)
{
    return frl_make_cast(frl_lite_plain(x), FRL_INT64);
}

frl_tensor *frl_lite_flat(frl_tensor *x)
{
    return frl_make_reshape(x, FRL_INTS(-1));
}

frl_tensor *frl_lite_scalar(frl_tensor *x)
{
    return frl_make_reshape(x, 0, (const int64_t[]){0});
}

frl_tensor *frl_lite_dims(frl_tensor *x, int64_t start, int64_t end)
{
    return frl_make_slice(frl_make_shape(x), 0, start, end);
}

frl_tensor *frl_lite_dim(frl_tensor *x, int64_t axis)
{
    return frl_lite_dims(x, axis, axis == -1 ? FRL_MAX_RANK : axis + 1);
}

frl_tensor *frl_lite_join(frl_tensor *a, frl_tensor *b)
{
    return frl_make_concat(0, FRL_TENSORS(a, b));
}

frl_tensor *frl_lite_all(frl_tensor *list, int64_t value)
{
    if (!list)
        return NULL;
    return frl_lite_broadcast(frl_make_ints(list->graph, 1, &value), frl_make_shape(list));
}

frl_tensor *frl_lite_iota(frl_tensor *count)
{
    if (!count)
        return NULL;
    frl_layer *layer = frl_layer_begin(count->graph, FRL_OP_IOTA, 0, NULL);
    frl_layer_bind(layer, FRL_ATTR_COUNT, count);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_reshape_to(frl_tensor *x, frl_tensor *shape)
{
    return frl_make_bound(FRL_OP_RESHAPE, x, FRL_ATTR_SHAPE, shape);
}

frl_tensor *frl_lite_broadcast(frl_tensor *x, frl_tensor *shape)
{
    return frl_make_bound(FRL_OP_BROADCAST, x, FRL_ATTR_SHAPE, shape);
}

frl_tensor *frl_lite_unsqueeze(frl_tensor *x, int64_t axis)
{
    return frl_make_with(FRL_OP_UNSQUEEZE, x, FRL_ATTR_AXES, 1, &axis);
}

frl_tensor *frl_lite_along(frl_tensor *list, frl_tensor *x, int64_t next_axis)
{
    frl_tensor *ones = frl_lite_all(frl_lite_dims(x, next_axis, FRL_MAX_RANK), 1);
    return frl_lite_reshape_to(list, frl_lite_join(frl_make_shape(list), ones));
}

frl_tensor *frl_lite_head(frl_tensor *x, frl_tensor *end)
{
    frl_layer *layer = frl_begin_on(FRL_OP_SLICE, x);
    frl_layer_set_int(layer, FRL_ATTR_AXES, 0);
    frl_layer_set_int(layer, FRL_ATTR_STARTS, 0);
    frl_layer_bind(layer, FRL_ATTR_ENDS, end);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_non_zero(frl_tensor *x)
{
    frl_layer *layer = frl_begin_on(FRL_OP_NON_ZERO, x);
    frl_tensor *coordinates = frl_layer_end(layer);
    return frl_lite_head(coordinates, frl_layer_result(layer, 1));
}

frl_tensor *frl_lite_coordinates(frl_tensor *shape)
{
    if (!shape)
        return NULL;
    frl_tensor *everywhere = frl_lite_broadcast(frl_make_scalar(shape->graph, FRL_BOOL, 1), shape);
    return frl_layer_end(frl_begin_on(FRL_OP_NON_ZERO, everywhere));
}

frl_tensor *frl_lite_scatter(frl_function function, frl_tensor *x, frl_tensor *indices,
                             frl_tensor *updates)
{
    if (!x)
        return NULL;
    frl_layer *layer =
        frl_layer_begin(x->graph, FRL_OP_SCATTER_ND, FRL_TENSORS(x, indices, updates));
    if (function)
        frl_layer_set_int(layer, FRL_ATTR_FUNCTION, function);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_pad_axes(frl_tensor *x, size_t count, const int64_t *axes, frl_tensor *pads)
{
    frl_layer *layer = frl_begin_on(FRL_OP_PAD, x);
    frl_layer_set_ints(layer, FRL_ATTR_AXES, count, axes);
    frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    return frl_layer_end(layer);
}

frl_tensor *frl_lite_part(frl_tensor *x, int part)
{
    frl_tensor *column = frl_make_slice(x, -1, part, part + 1);
    return frl_make_with(FRL_OP_SQUEEZE, column, FRL_ATTR_AXES, FRL_INTS(-1));
}

frl_tensor *frl_lite_complex(frl_tensor *real, frl_tensor *imaginary)
{
    frl_tensor *parts[] = {frl_lite_unsqueeze(real, -1), frl_lite_unsqueeze(imaginary, -1)};
    return frl_make_concat(-1, FRL_COUNT_OF(parts), parts);
}

frl_flex_map frl_lite_custom_options(frl_lite_call *call)
{
    frl_flex_map map = {0};
    if (!frl_flex_open(call->record->custom_data, call->record->custom_size, &map))
        frl_lite_fail(call, "its options are not a FlexBuffer map");
    return map;
}

double frl_lite_number_option(frl_lite_call *call, const frl_flex_map *map, const char *key)
{
    double value = 0;
    if (!frl_flex_number(map, key, &value))
        frl_lite_fail(call, "its option '%s' is missing", key);
    return value;
}

int64_t frl_lite_count_option(frl_lite_call *call, const frl_flex_map *map, const char *key,
                              int64_t least)
{
    double count = frl_lite_number_option(call, map, key);
    if (count >= (double)least && count <= INT32_MAX)
        return (int64_t)count;
    frl_lite_fail(call, "its option '%s' is %g", key, count);
    return least;
}
