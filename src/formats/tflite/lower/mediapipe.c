/* MediaPipe's custom operators. Their options are the interpreter's own C structs of int32. */
#include "formats/flatbuffer.h"
#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"

enum {
    STRUCT_PADDING,
    STRUCT_STRIDE_WIDTH,
    STRUCT_STRIDE_HEIGHT,
    STRUCT_WINDOW_WIDTH, /* a pool's struct goes on */
    STRUCT_WINDOW_HEIGHT,
    STRUCT_ACTIVATION,
    STRUCT_FIELDS,
};

/* Gives the call the options that a built-in operator would have. */
static bool adopt_options(frl_lite_call *call, size_t field_count, frl_lite_options *options)
{
    if (call->record->custom_size < field_count * sizeof(int32_t))
        return frl_lite_fail(call, "its options have %zu bytes, and need %zu",
                             call->record->custom_size, field_count * sizeof(int32_t));
    int64_t fields[STRUCT_FIELDS] = {0};
    for (size_t i = 0; i < field_count; i++)
        fields[i] =
            frl_little_signed(call->record->custom_data + i * sizeof(int32_t), sizeof(int32_t));
    call->options = options;
    *options = FRL_LITE_DEFAULT_OPTIONS;
    options->padding = fields[STRUCT_PADDING] - 1; /* the struct's 0 is "unknown" */
    options->strides[1] = fields[STRUCT_STRIDE_HEIGHT];
    options->strides[2] = fields[STRUCT_STRIDE_WIDTH];
    options->window[1] = fields[STRUCT_WINDOW_HEIGHT];
    options->window[2] = fields[STRUCT_WINDOW_WIDTH];
    options->activation = fields[STRUCT_ACTIVATION];
    return true;
}

/* What SAME padding adds to the height and the width of `x`, for a window with these strides. */
static frl_tensor *same_padding(frl_tensor *x, frl_tensor *window, frl_tensor *strides)
{
    frl_tensor *last = shifted(dimensions(x, 1, 3), -1);
    frl_tensor *left = shifted(frl_make_binary(FRL_FN_MOD, last, strides), 1);
    return frl_make_binary_by(FRL_FN_MAX, minus(window, left), 0);
}

frl_tensor *frl_lite_transpose_conv_bias(frl_lite_call *outer)
{
    frl_lite_options options;
    frl_lite_call call = *outer;
    if (!adopt_options(&call, STRUCT_WINDOW_WIDTH, &options))
        return NULL;
    frl_tensor *pads = NULL;
    if (options.padding == FRL_LITE_SAME) {
        frl_tensor *strides = frl_make_ints(call.graph, 2, options.strides + 1);
        frl_tensor *total = same_padding(call.in[0], dimensions(call.in[1], 1, 3), strides);
        frl_tensor *leading = frl_make_binary_by(FRL_FN_DIV, total, 2);
        pads = JOIN(leading, minus(total, leading));
        options.padding = FRL_LITE_VALID;
    }
    frl_layer *layer = frl_layer_begin(call.graph, FRL_OP_TRANSPOSE_CONV, 3, call.in);
    frl_lite_set_window(&call, layer, 2);
    if (pads)
        frl_layer_bind(layer, FRL_ATTR_PADS, pads);
    return frl_layer_end(layer);
}

static bool adopt_pool_options(frl_lite_call *call, frl_lite_options *options)
{
    if (!adopt_options(call, STRUCT_FIELDS, options))
        return false;
    if (options->window[1] == options->strides[1] && options->window[2] == options->strides[2])
        return true;
    return frl_lite_refuse(call,
                           "windows that are not as large as the strides are not implemented");
}

/* The second output is the place of each maximum within its window, as a float. */
frl_tensor *frl_lite_max_pool_with_argmax(frl_lite_call *outer)
{
    frl_lite_options options;
    frl_lite_call call = *outer;
    if (!adopt_pool_options(&call, &options))
        return NULL;
    frl_tensor *x = call.in[0];
    frl_tensor *place = frl_layer_end(frl_lite_begin_pool(&call, x, FRL_FN_ARG_MAX));
    frl_tensor *width = dimension(x, 2);
    frl_tensor *coordinates[] = {quotient(place, width), frl_make_binary(FRL_FN_MOD, place, width)};
    frl_tensor *window = frl_make_ints(call.graph, 2, options.window + 1);
    frl_tensor *leading = frl_make_binary_by(FRL_FN_DIV, same_padding(x, window, window), 2);
    for (int64_t i = 0; i < 2; i++) {
        if (options.padding == FRL_LITE_SAME)
            coordinates[i] = plus(coordinates[i], frl_make_slice(leading, 0, i, i + 1));
        coordinates[i] =
            frl_make_binary_by(FRL_FN_MOD, coordinates[i], (double)options.window[1 + i]);
    }
    frl_tensor *row_start = scaled(coordinates[0], (double)options.window[2]);
    call.results[1] =
        frl_make_cast(plus(row_start, coordinates[1]), frl_lite_output(&call, 1)->declared.type);
    return frl_lite_finish(&call, frl_lite_begin_pool(&call, x, FRL_FN_MAX));
}

/* Spreads each value along the depth, to the place that it came from, and then into space. */
frl_tensor *frl_lite_max_unpool(frl_lite_call *outer)
{
    frl_lite_options options;
    frl_lite_call call = *outer;
    if (!adopt_pool_options(&call, &options))
        return NULL;
    frl_tensor *x = call.in[0];
    frl_tensor *area = LIST(call.graph, options.window[1] * options.window[2]);
    frl_tensor *places = unsqueeze(iota(area), 1);
    frl_tensor *chosen = unsqueeze(as_index(call.in[1]), 3);
    frl_tensor *is_chosen = frl_make_binary(FRL_FN_EQUAL, chosen, places);
    frl_tensor *zero = frl_lite_zero(call.graph, x);
    frl_tensor *spread = frl_make_select(is_chosen, unsqueeze(x, 3), zero);
    spread = reshape_to(spread, JOIN(dimensions(x, 0, 3), LIST(call.graph, -1)));
    return frl_make_with(FRL_OP_DEPTH_TO_SPACE, spread, FRL_ATTR_WINDOW, 2, options.window + 1);
}
