/* Boxes and masks, drawn onto the picture at its own size. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "output/detections.h"
#include "output/stale.h"
#include "picture/picture.h"

const char *colour_of_class(size_t class_index, uint8_t colour[3])
{
    static const struct {
        const char *name;
        uint8_t values[3];
    } colours[] = {
        {"red", {240, 40, 40}},     {"green", {30, 210, 70}}, {"blue", {40, 100, 255}},
        {"yellow", {255, 220, 0}},  {"pink", {255, 90, 210}}, {"cyan", {0, 220, 230}},
        {"orange", {255, 140, 20}},
    };
    memcpy(colour, colours[class_index % COUNT_OF(colours)].values, 3);
    return colours[class_index % COUNT_OF(colours)].name;
}

/* The class of the box whose outline the pixel is on, or SIZE_MAX. The best box lies on top. */
static size_t outline_at(const detections *found, extent size, double x, double y)
{
    double thickness = fmax(2, (double)(size.width + size.height) / 400);
    for (size_t i = 0; i < found->count; i++) {
        const double *box = found->items[i].box;
        double depth =
            fmin(fmin(y - box[0] * (double)size.height, box[2] * (double)size.height - y),
                 fmin(x - box[1] * (double)size.width, box[3] * (double)size.width - x));
        if (depth >= 0 && depth < thickness)
            return found->items[i].class_index;
    }
    return SIZE_MAX;
}

/* Class 0 is the background. */
static size_t mask_at(const detections *found, extent size, double x, double y)
{
    size_t row = (size_t)(y / (double)size.height * (double)found->height);
    size_t column = (size_t)(x / (double)size.width * (double)found->width);
    size_t class_index = found->mask[row * found->width + column];
    return class_index ? class_index : SIZE_MAX;
}

static uint8_t *paint(const picture *image, const detections *found)
{
    extent size = picture_extent(image);
    uint8_t *pixels = allocate(size.height, size.width * 3);
    float *row = allocate(size.width, 3 * sizeof *row);
    for (size_t y = 0; y < size.height; y++) {
        picture_row(image, y, 3, row);
        for (size_t x = 0; x < size.width; x++) {
            size_t class_index =
                (found->mask ? mask_at : outline_at)(found, size, (double)x + 0.5, (double)y + 0.5);
            float cover = found->mask ? 0.5F : 1;
            uint8_t colour[3];
            colour_of_class(class_index, colour);
            for (size_t channel = 0; channel < 3; channel++) {
                float value = row[3 * x + channel];
                value += class_index == SIZE_MAX ? 0 : cover * ((float)colour[channel] - value);
                pixels[3 * (y * size.width + x) + channel] = (uint8_t)lrintf(value);
            }
        }
    }
    free(row);
    return pixels;
}

frl_error *detections_draw(const session *opened, const detections *found)
{
    const char *path = opened->given->draw;
    const input *source = opened->inputs;
    while (source < opened->inputs + opened->input_count && !source->image.samples)
        source++;
    if (source == opened->inputs + opened->input_count)
        return bad_usage("--draw needs a picture among the inputs");
    uint8_t *pixels = paint(&source->image, found);
    contents file = {0};
    frl_error *error = frl_error_wrap(
        picture_encode_png(pixels, picture_extent(&source->image), &file), "%s", path);
    if (!error)
        error = file_write(path, &file);
    if (!error)
        mark_result(path, path);
    free(file.bytes);
    free(pixels);
    return error;
}
