#include "picture.h"

#include <stdlib.h>

enum {
    MOST_PIXELS = 1 << 28,
    ORIENTATION_TAG = 0x112,
    TIFF_ENTRY_BYTES = 12,
};

bool is_picture(const contents *file)
{
    return starts_with(file, PNG_MAGIC) || starts_with(file, JPEG_MAGIC);
}

frl_error *picture_decode(const contents *file, picture *image)
{
    return (starts_with(file, PNG_MAGIC) ? picture_decode_png : picture_decode_jpeg)(file, image);
}

frl_error *picture_allocate(picture *image)
{
    if (image->width > MOST_PIXELS / image->height)
        return frl_error_create(FRL_ERROR_LIMIT,
                                "the picture is %zux%zu, and the limit is %d pixels", image->width,
                                image->height, MOST_PIXELS);
    image->samples = allocate(image->width * image->height, image->channels * image->sample_bytes);
    return NULL;
}

static size_t tiff_number(const uint8_t *tiff, size_t offset, size_t bytes)
{
    size_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

int exif_orientation(const uint8_t *tiff, size_t size)
{
    if (size < 8 || tiff_number(tiff, 2, 2) != 42 || tiff_number(tiff, 4, 4) > size - 2)
        return 0;
    size_t entry = tiff_number(tiff, 4, 4) + 2;
    size_t count = tiff_number(tiff, entry - 2, 2);
    for (; count > 0 && size - entry >= TIFF_ENTRY_BYTES; count--, entry += TIFF_ENTRY_BYTES) {
        if (tiff_number(tiff, entry, 2) == ORIENTATION_TAG) {
            size_t orientation = tiff_number(tiff, entry + 8, 2);
            return orientation <= 8 ? (int)orientation : 0;
        }
    }
    return 0;
}

/* How a place in the upright picture is found in the stored one. */
static const struct {
    bool transposed;
    bool from_right;
    bool from_bottom;
} orientations[9] = {
    [2] = {false, true, false}, [3] = {false, true, true}, [4] = {false, false, true},
    [5] = {true, false, false}, [6] = {true, false, true}, [7] = {true, true, true},
    [8] = {true, true, false},
};

extent picture_extent(const picture *image)
{
    if (orientations[image->orientation].transposed)
        return (extent){image->height, image->width, image->channels};
    return (extent){image->width, image->height, image->channels};
}

static const uint8_t *find_pixel(const picture *image, size_t x, size_t y)
{
    size_t column = orientations[image->orientation].transposed ? y : x;
    size_t row = orientations[image->orientation].transposed ? x : y;
    if (orientations[image->orientation].from_right)
        column = image->width - 1 - column;
    if (orientations[image->orientation].from_bottom)
        row = image->height - 1 - row;
    return image->samples + (row * image->width + column) * image->channels * image->sample_bytes;
}

static float sample(const picture *image, const uint8_t *pixel, size_t channel)
{
    if (image->sample_bytes == 1)
        return pixel[channel];
    return (float)(pixel[2 * channel] << 8 | pixel[2 * channel + 1]) / 257;
}

void picture_row(const picture *image, size_t y, size_t channels, float *row)
{
    bool colour = image->channels >= 3;
    bool alpha = image->channels % 2 == 0;
    size_t width = picture_extent(image).width;
    for (size_t x = 0; x < width; x++, row += channels) {
        const uint8_t *pixel = find_pixel(image, x, y);
        if (channels == 1 && colour) {
            /* Luma, as in BT.601. */
            row[0] = (299 * sample(image, pixel, 0) + 587 * sample(image, pixel, 1) +
                      114 * sample(image, pixel, 2)) /
                     1000;
            continue;
        }
        for (size_t channel = 0; channel < channels && channel < 3; channel++)
            row[channel] = sample(image, pixel, colour ? channel : 0);
        if (channels == 4)
            row[3] = alpha ? sample(image, pixel, image->channels - 1) : 255;
    }
}
