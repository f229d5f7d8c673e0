#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "picture.h"

typedef struct layout {
    extent size;
    bool channels_first;
} layout;

/* What each axis holds, by rank and in order of preference: batch, height, width, channels, or all
 * the pixels of a grey square. */
static const char *const forms[2][8] = {
    {"NHWC", "NCHW", "HWC", "CHW", "NHW", "NS", "HW"},
    {"NCHW", "NHWC", "CHW", "HWC", "NHW", "NS", "HW"},
};

static size_t square_side(int64_t pixels)
{
    size_t side = pixels > 1 ? (size_t)sqrt((double)pixels) : 0;
    return (int64_t)side * (int64_t)side == pixels ? side : 0;
}

/* 0 if the form cannot describe the shape, and more the better the evidence that it does. */
static int rate_form(const char *form, int rank, const int64_t *dims)
{
    if ((int)strlen(form) != rank)
        return 0;
    if (strcmp(form, "NS") == 0)
        return dims[0] <= 1 && square_side(dims[1]) ? 2 : 0;
    if (strcmp(form, "HW") == 0)
        return dims[0] != 1 && (dims[0] > 0) == (dims[1] > 0);
    if (strcmp(form, "NHW") == 0)
        return dims[1] > 0 && dims[2] > 0 ? 2 : 0;
    int64_t channels = dims[strchr(form, 'C') - form];
    if (channels == 1 || channels == 3 || channels == 4)
        return 3;
    return channels == FRL_OPEN;
}

/* Fills in the shape of `values`, taking what the model leaves open from the picture. */
static layout apply_form(const char *form, const int64_t *dims, extent own, array *values)
{
    layout place = {{own.width, own.height, 1}, strstr(form, "CH") != NULL};
    for (int axis = 0; form[axis]; axis++) {
        size_t ignored = 1;
        size_t *size = &ignored;
        if (form[axis] == 'H')
            size = &place.size.height;
        if (form[axis] == 'W')
            size = &place.size.width;
        if (form[axis] == 'C') {
            size = &place.size.channels;
            *size = own.channels < 3 ? 1 : 3;
        }
        if (form[axis] == 'S')
            place.size.height = place.size.width = square_side(dims[axis]);
        if (dims[axis] != FRL_OPEN)
            *size = (size_t)dims[axis];
        values->dims[values->rank++] = (int64_t)*size;
    }
    return place;
}

static const char *choose_form(const frl_tensor *input, bool channels_first)
{
    const char *best = NULL;
    int best_rating = 0;
    for (const char *const *form = forms[channels_first]; *form; form++) {
        int rating = rate_form(*form, frl_tensor_rank(input), frl_tensor_dims(input));
        if (rating > best_rating) {
            best = *form;
            best_rating = rating;
        }
    }
    return best;
}

/* stored = (pixel - mean) / deviation / scale + zero_point */
typedef struct mapping {
    double mean[4];
    double deviation[4];
    double scale;
    double zero_point;
} mapping;

static void spread(const channel_values *given, double otherwise, double values[4])
{
    for (size_t channel = 0; channel < 4; channel++) {
        size_t index = given->count == 3 ? channel : 0;
        values[channel] = index < given->count ? given->values[index] : otherwise;
    }
}

static void tell_values(const double *values, size_t count, char **description)
{
    for (size_t i = 0; i < count || i == 0; i++)
        append_text(description, "%s%g", i ? "," : "", values[i]);
}

static mapping choose_mapping(const frl_tensor *input, const arguments *given, char **description)
{
    frl_type type = frl_tensor_type(input);
    bool quantised = !frl_type_is_float(type) && frl_tensor_scale_count(input) > 0;
    bool normalised = given->mean.count > 0 || given->deviation.count > 0;
    bool raw = !normalised && !frl_type_is_float(type) && (frl_type_size(type) == 1 || !quantised);
    mapping map = {.scale = 1};
    spread(&given->mean, raw && type == FRL_INT8 ? 128 : 0, map.mean);
    spread(&given->deviation, raw || normalised ? 1 : 255, map.deviation);
    if (raw) {
        append_text(description, type == FRL_INT8 ? ", pixels less 128" : ", pixels as they are");
        return map;
    }
    if (normalised) {
        append_text(description, ", (pixel - ");
        tell_values(map.mean, given->mean.count, description);
        append_text(description, ") / ");
        tell_values(map.deviation, given->deviation.count, description);
    } else {
        append_text(description, ", scaled to 0..1");
    }
    if (quantised) {
        map.scale = frl_tensor_scale(input, 0);
        map.zero_point = frl_tensor_zero_point(input, 0);
        append_text(description, ", quantised");
    }
    return map;
}

/* A batch gets the same picture throughout. Returns how many values the type could not hold. */
static size_t store_pixels(const float *pixels, layout place, const mapping *map, bool bgr,
                           array *values)
{
    size_t channels = place.size.channels;
    size_t area = place.size.width * place.size.height;
    double least = frl_type_is_float(values->type) ? -INFINITY : type_least(values->type) - 1;
    double greatest = frl_type_is_float(values->type) ? INFINITY : type_greatest(values->type) + 1;
    size_t clipped = 0;
    for (size_t i = 0; i < values->count; i++) {
        size_t channel = (place.channels_first ? i / area : i) % channels;
        size_t pixel = (place.channels_first ? i : i / channels) % area;
        size_t source = bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
        double real =
            (pixels[pixel * channels + source] - map->mean[channel]) / map->deviation[channel];
        double stored = real / map->scale + map->zero_point;
        clipped += stored < least || stored > greatest;
        store_rounded(values->data, values->type, i, stored);
    }
    return clipped;
}

static void tell_geometry(const picture *image, layout place, bool bgr, char **description)
{
    static const char *const colours[2][5] = {{"", "grey", "", "RGB", "RGBA"},
                                              {"", "grey", "", "BGR", "BGRA"}};
    extent own = picture_extent(image);
    append_text(description, "%s %zux%zu", image->format, image->width, image->height);
    if (image->orientation > 1)
        append_text(description, ", turned upright");
    if (own.width != place.size.width || own.height != place.size.height)
        append_text(description, ", resized to %zux%zu", place.size.width, place.size.height);
    if (own.channels % 2 == 0 && place.size.channels != 4)
        append_text(description, ", alpha dropped");
    append_text(description, ", %s", colours[bgr][place.size.channels]);
    if (place.size.channels > 1)
        append_text(description, ", channels %s", place.channels_first ? "first" : "last");
}

frl_error *picture_to_input(const picture *image, const frl_tensor *input, bool channels_first,
                            const arguments *given, array *values, char **description)
{
    *values = (array){.type = frl_tensor_type(input)};
    const char *form = choose_form(input, channels_first);
    if (!form || values->type == FRL_BOOL || frl_tensor_scale_count(input) > 1)
        return bad_input(
            "this is a picture, but input '%s' is %s, which is not; "
            "give a .npy file, or a picture's shape with --shape",
            frl_tensor_name(input),
            shape_phrase(values->type, frl_tensor_rank(input), frl_tensor_dims(input)).text);
    layout place = apply_form(form, frl_tensor_dims(input), picture_extent(image), values);
    if (place.size.channels == 1 && (given->mean.count > 1 || given->deviation.count > 1))
        return bad_usage("input '%s' is grey, so --mean and --std take one number each",
                         frl_tensor_name(input));
    TRY(array_allocate(values));

    tell_geometry(image, place, given->bgr, description);
    if (values->count == 0)
        return NULL;
    mapping map = choose_mapping(input, given, description);
    float *pixels = picture_resize(image, place.size);
    size_t clipped = store_pixels(pixels, place, &map, given->bgr, values);
    free(pixels);
    if (clipped > 0)
        append_text(description, ", %zu values clipped", clipped);
    if (fabs(map.deviation[0]) < 1)
        note("--mean and --std are in pixel units: multiply figures meant for 0..1 by 255");
    return NULL;
}
