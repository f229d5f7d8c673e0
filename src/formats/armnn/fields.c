/* Reads a layer's descriptor. */
#include <inttypes.h>
#include <stdarg.h>

#include "formats/armnn/reader.h"

enum {
    NHWC,
    NCHW,
    NDHWC,
    NCDHW
};

frl_tensor *frl_armnn_refuse(frl_armnn_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(call->graph, frl_error_create_v(FRL_ERROR_UNSUPPORTED, format, arguments));
    va_end(arguments);
    return NULL;
}

frl_tensor *frl_armnn_fail(frl_armnn_call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_graph_fail_with(call->graph, frl_error_create_v(FRL_ERROR_MODEL, format, arguments));
    va_end(arguments);
    return NULL;
}

size_t frl_armnn_choice(frl_armnn_call *call, size_t field, size_t count, const char *what)
{
    size_t choice = (size_t)frl_flat_unsigned(call->descriptor, field, 1);
    if (choice < count)
        return choice;
    frl_armnn_refuse(call, "the %s %zu is not implemented", what, choice);
    return 0;
}

bool frl_armnn_channels_first(frl_armnn_call *call, size_t field, bool fallback)
{
    if (!frl_flat_has(call->descriptor, field))
        return fallback;
    size_t layout = frl_armnn_choice(call, field, NCDHW + 1, "data layout");
    return layout == NCHW || layout == NCDHW;
}

frl_armnn_list frl_armnn_ints(frl_armnn_call *call, frl_flat_table table, size_t field)
{
    const frl_flat_vector stored = frl_flat_list(table, field, 4);
    frl_armnn_list list = {0};
    if (stored.count > FRL_COUNT_OF(list.values)) {
        frl_armnn_fail(call, "a list in its descriptor has %zu values", stored.count);
        return list;
    }
    for (; list.count < stored.count; list.count++)
        list.values[list.count] = frl_flat_int_at(stored, list.count);
    return list;
}

void frl_armnn_set_list(frl_armnn_call *call, frl_layer *layer, frl_attr attr, size_t field)
{
    const frl_armnn_list list = frl_armnn_ints(call, call->descriptor, field);
    if (list.count)
        frl_layer_set_ints(layer, attr, list.count, list.values);
}

void frl_armnn_set_pads(frl_armnn_call *call, frl_layer *layer, size_t field)
{
    const frl_armnn_list pairs = frl_armnn_ints(call, call->descriptor, field);
    if (pairs.count % 2)
        frl_armnn_fail(call, "it has %zu pads, but needs two for each axis", pairs.count);
    const size_t axes = pairs.count / 2;
    int64_t pads[2 * FRL_MAX_RANK];
    for (size_t i = 0; i < 2 * axes; i++)
        pads[i % 2 * axes + i / 2] = pairs.values[i];
    frl_layer_set_ints(layer, FRL_ATTR_PADS, 2 * axes, pads);
}
