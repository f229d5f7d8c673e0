#include "formats/tflite/lower/parts.h"

frl_tensor *frl_lite_all(frl_tensor *list, int64_t value)
{
    return broadcast_to(LIST(graph_of(list), value), frl_make_shape(list));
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
    return squeeze(frl_make_slice(x, -1, part, part + 1), -1);
}

frl_tensor *frl_lite_complex(frl_tensor *real, frl_tensor *imaginary)
{
    frl_tensor *parts[] = {unsqueeze(real, -1), unsqueeze(imaginary, -1)};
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
