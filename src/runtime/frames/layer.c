/* Putting a FRAME layer before a model's input. */
#include <math.h>

#include "graph/compose.h"
#include "graph/edit.h"
#include "runtime/frames/frames.h"

/* Three weights and an offset. */
typedef struct mixture {
    double of[4];
} mixture;

typedef struct picture_input {
    const frl_tensor *declared;
    const frl_tensor *stored; /* whose type and scale the layer gives */
    int64_t height, width, channels;
    bool channels_first;
} picture_input;

static bool is_channel_count(int64_t size)
{
    return size == 1 || size == 3;
}

/* An open batch becomes 1. */
static frl_error *find_shape(const frl_tensor *input, picture_input *shape)
{
    const int64_t *last = input->dims + FRL_MAX(input->rank, 3) - 3;
    bool is_picture =
        input->rank == 3 || (input->rank == 4 && input->dims[0] <= 1 && input->dims[0]);
    if (is_picture && is_channel_count(last[2]))
        *shape = (picture_input){input, input, last[0], last[1], last[2], false};
    else if (is_picture && is_channel_count(last[0]))
        *shape = (picture_input){input, input, last[1], last[2], last[0], true};
    else
        is_picture = false;
    if (!is_picture || input->type == FRL_BOOL || input->quantisation.count > 1)
        return frl_error_create(FRL_ERROR_OPTION,
                                "input '%s' is %s %s, which is not one picture of 1 or 3 channels",
                                input->name, frl_type_name(input->type), FRL_SHAPE_OF(input));
    if (shape->height == FRL_OPEN || shape->width == FRL_OPEN)
        return frl_error_create(FRL_ERROR_OPTION,
                                "input '%s' is %s: give the size to resize to with '" FRL_SHAPE_KEY
                                "%s'",
                                input->name, FRL_SHAPE_OF(input), input->name);
    return NULL;
}

/* The bytes that a model makes of its float input before anything else, or NULL. */
static const frl_tensor *quantised_form(const frl_tensor *input)
{
    const frl_layer *user = input->type == FRL_FLOAT32 ? frl_sole_user(input) : NULL;
    if (user && user->op == FRL_OP_TRANSPOSE)
        return quantised_form(user->outputs[0]);
    const frl_tensor *result = user && user->op == FRL_OP_QUANTISE ? user->outputs[0] : NULL;
    return result && frl_type_size(result->type) == 1 && result->quantisation.count == 1 ? result
                                                                                         : NULL;
}

/* ---- From a frame's components to the model's values ---- */

/* Red, green or blue, or with 3 the luma, from 0 to 255. */
static mixture colour_of(const frl_frame_words *words, size_t colour)
{
    const double red = words->is_bt709 ? 0.2126 : 0.299;
    const double blue = words->is_bt709 ? 0.0722 : 0.114;
    const double green = 1 - red - blue;
    const int plane_count = frl_pixel_format_row_of(words->format)->plane_count;
    if (words->format == FRL_PIXELS_GREY)
        return (mixture){{1}};
    if (plane_count == 1)
        return colour == 3 ? (mixture){{red, green, blue}}
                           : (mixture){{colour == 0, colour == 1, colour == 2}};

    const double chroma[4][2] = {{0, 2 * (1 - red)},
                                 {-2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green},
                                 {2 * (1 - blue), 0}};
    const double black = words->is_full_range ? 0 : 16;
    const double y = words->is_full_range ? 1 : 255.0 / 219;
    const double u = chroma[colour][0] * (words->is_full_range ? 1 : 255.0 / 224);
    const double v = chroma[colour][1] * (words->is_full_range ? 1 : 255.0 / 224);
    return (mixture){{y, u, v, -black * y - 128 * (u + v)}};
}

static frl_channel_values stated_values(const frl_network *network, size_t input, const char *key)
{
    const frl_tensor *stated = frl_graph_input_metadata(network->source, input, key);
    frl_channel_values result = {0};
    const size_t count = stated && stated->type == FRL_FLOAT32 ? frl_tensor_count(stated) : 0;
    for (; is_channel_count((int64_t)count) && result.count < count; result.count++)
        result.values[result.count] = frl_load_float(stated->data, FRL_FLOAT32, result.count);
    return result;
}

static double value_for(const frl_channel_values *given, size_t channel, double otherwise)
{
    return given->count ? given->values[given->count == 3 ? channel : 0] : otherwise;
}

/* With no mean or deviation, floats are from 0 to 1, and bytes take the pixels as they are. */
static void find_factors(const frl_frame_words *words, picture_input input, size_t channel,
                         double *factors)
{
    const frl_tensor *stored = input.stored;
    const frl_type type = input.declared->type;
    const bool is_normalised = words->mean.count || words->deviation.count;
    const bool is_raw = !is_normalised && !frl_type_is_float(type) &&
                        (frl_type_size(type) == 1 || !frl_is_quantised(stored));
    const bool is_integer = !frl_type_is_float(stored->type);
    const bool quantises = !is_raw && is_integer && frl_is_quantised(stored);
    const double mean = value_for(&words->mean, channel, is_raw && type == FRL_INT8 ? 128 : 0);
    const double deviation =
        value_for(&words->deviation, channel, is_raw || is_normalised ? 1 : 255);
    const double gain = 1 / deviation / (quantises ? frl_tensor_scale(stored, 0) : 1);
    const double black = (quantises ? frl_tensor_zero_point(stored, 0) : 0) - mean * gain;
    const double white = black + 255 * gain;

    const size_t colour = words->gives_bgr ? 2 - channel : channel;
    const mixture mix = colour_of(words, input.channels == 1 ? 3 : colour);
    for (size_t i = 0; i < 3; i++)
        factors[i] = mix.of[i] * gain;
    factors[3] = black + mix.of[3] * gain;
    factors[4] = fmin(black, white);
    factors[5] = fmax(black, white);
    factors[6] = black + value_for(&words->fill, channel, 0) * gain;
    for (size_t i = 4; i < FRL_FRAME_FACTORS && is_integer; i++)
        factors[i] = fmin(fmax(factors[i], (double)frl_type_min(stored->type)),
                          (double)frl_type_max(stored->type));
}

static frl_error *check_channels(const frl_frame_words *words, int64_t channels)
{
    if (channels == 1 &&
        (words->mean.count > 1 || words->deviation.count > 1 || words->fill.count > 1))
        return frl_error_create(FRL_ERROR_OPTION,
                                "the input is grey, so mean, std and fill take one number each");
    for (size_t i = 0; i < words->deviation.count; i++) {
        if (words->deviation.values[i] == 0)
            return frl_error_create(FRL_ERROR_OPTION, "std must not be 0");
    }
    return NULL;
}

/* ---- The layers ---- */

/* Shaped as OpenCV's arrays are, unless the rows are padded. */
static frl_tensor *new_pixels(frl_graph *graph, const frl_frame_words *words, const char *name)
{
    const frl_pixel_format_row *format = frl_pixel_format_row_of(words->format);
    const bool is_padded = words->stride != words->width * format->pixel_bytes;
    const int rank = format->pixel_bytes == 1 || is_padded ? 2 : 3;
    int64_t dims[] = {FRL_OPEN, FRL_OPEN, format->pixel_bytes};
    if (words->width) {
        dims[0] = format->planes[1].shift_y ? words->rows / 2 * 3 : words->rows;
        dims[1] = rank == 2 ? words->stride : words->width;
    }
    frl_tensor *pixels = frl_tensor_new(graph, FRL_UINT8);
    frl_tensor_set_name(pixels, name);
    frl_tensor_set_shape(pixels, rank, dims);
    return pixels;
}

static frl_tensor *sample(const frl_frame_words *words, frl_tensor *pixels, picture_input shape)
{
    const frl_tensor *input = shape.declared;
    frl_graph *graph = input->graph;
    frl_tensor *transform = frl_graph_add_input(graph, "crop", FRL_INT64, 2, (int64_t[]){2, 3});
    frl_layer *layer = frl_layer_begin(graph, FRL_OP_FRAME, FRL_TENSORS(pixels, transform));
    double factors[3][FRL_FRAME_FACTORS];
    for (size_t i = 0; i < (size_t)shape.channels; i++)
        find_factors(words, shape, i, factors[i]);
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, (size_t)shape.channels * FRL_FRAME_FACTORS,
                         (const double *)factors);
    frl_layer_set_int(layer, FRL_ATTR_PIXEL_FORMAT, words->format);
    frl_layer_set_ints(layer, FRL_ATTR_SIZES, FRL_INTS(shape.height, shape.width));
    if (words->width)
        frl_layer_set_ints(layer, FRL_ATTR_WINDOW, FRL_INTS(words->height, words->width));
    /* The passes cancel this with the model's own QUANTISE. */
    if (shape.stored != input)
        return frl_make_dequantise(frl_end_like(layer, shape.stored));
    if (frl_type_size(input->type) == 1 || input->type == FRL_FLOAT32)
        return frl_end_like(layer, input);
    frl_tensor *stored = frl_layer_end(layer);
    if (!frl_type_is_float(input->type))
        stored = frl_make_unary(FRL_FN_ROUND, stored);
    return frl_make_bitcast(frl_make_cast(stored, input->type), input);
}

static frl_error *add_layer(frl_network *network, frl_frame_input *frame, frl_tensor **copies)
{
    frl_graph *graph = network->graph;
    frl_port *port = graph->inputs[frame->input];
    frl_tensor *input = port->tensor;
    frl_frame_words *words = &frame->words;
    /* The stated normalisation of a uint8 input only cancels its scale. */
    const bool takes_real_values =
        frl_type_is_float(input->type) || (frl_is_quantised(input) && input->type != FRL_UINT8);
    if (takes_real_values && !words->mean.count && !words->deviation.count) {
        words->mean = stated_values(network, frame->input, FRL_METADATA_MEAN);
        words->deviation = stated_values(network, frame->input, FRL_METADATA_DEVIATION);
    }
    picture_input shape = {0};
    FRL_TRY(find_shape(input, &shape));
    FRL_TRY(check_channels(words, shape.channels));
    const frl_tensor *original = frl_graph_input(network->source, frame->input);
    if (quantised_form(original))
        shape.stored = quantised_form(original);
    frame->width = shape.width;
    frame->height = shape.height;

    frl_tensor *pixels = new_pixels(graph, words, input->name);
    FRL_TRY(frl_builder_take_error(&network->builder));
    port->tensor = pixels;
    frl_graph_set_origin(graph, 0, input->name, "frame");
    frl_tensor *result = sample(words, pixels, shape);
    if (shape.channels_first)
        result = frl_make_transpose(result, FRL_INTS(0, 3, 1, 2));
    if (input->rank == 3)
        result = frl_make_reshape(result, 3, input->dims);
    copies[original->id] = result;
    return frl_builder_take_error(&network->builder);
}

/* `name` is NULL for the first input. */
static frl_error *add_frame(frl_network *network, const char *name, const char *text,
                            frl_tensor **copies)
{
    frl_frame_input frame = {0};
    frl_suggestion suggestion = {.wanted = name ? name : ""};
    for (; name && frame.input < network->input_count; frame.input++) {
        if (!strcmp(frl_network_input(network, frame.input)->name, name))
            break;
        frl_suggestion_offer(&suggestion, frl_network_input(network, frame.input)->name);
    }
    if (frame.input == network->input_count)
        return frl_suggestion_append(&suggestion,
                                     frl_error_create(FRL_ERROR_OPTION, "there is no such input"));
    for (size_t i = 0; i < network->frame_count; i++) {
        if (network->frames[i].input == frame.input)
            return frl_error_create(FRL_ERROR_OPTION, "another option gives that input frames");
    }
    FRL_TRY(frl_frame_words_read(text, &frame.words));
    FRL_TRY(add_layer(network, &frame, copies));
    frl_frame_input *frames =
        frl_graph_grow(network->graph, network->frames, network->frame_count, sizeof frame);
    if (frames) {
        frames[network->frame_count++] = frame;
        network->frames = frames;
    }
    return frl_builder_take_error(&network->builder);
}

frl_error *frl_frames_add_layers(frl_network *network, frl_tensor **copies)
{
    const frl_options *options = network->options;
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        const bool is_named = !strncmp(setting->key, FRL_FRAME_KEY, strlen(FRL_FRAME_KEY));
        const char *name = is_named ? setting->key + strlen(FRL_FRAME_KEY) : NULL;
        if (is_named || !strcmp(setting->key, "frame"))
            FRL_TRY(frl_error_wrap(add_frame(network, name, setting->value, copies), "option '%s'",
                                   setting->key));
    }
    return NULL;
}
