/* Decoded pictures, and how they become a model's input. */
#ifndef CLI_PICTURE_H
#define CLI_PICTURE_H

#include "arguments.h"
#include "array.h"
#include "file.h"

#define PNG_MAGIC "\x89PNG"
#define JPEG_MAGIC "\xff\xd8\xff"

typedef struct picture {
    const char *format; /* such as "CMYK JPEG" */
    size_t width;       /* as stored, before the orientation is applied */
    size_t height;
    size_t channels;     /* grey or RGB, and then perhaps alpha */
    size_t sample_bytes; /* 1, or 2 with the high byte first */
    int orientation;     /* EXIF's 2 to 8, or else upright */
    uint8_t *samples;    /* the owner frees them, also after an error */
} picture;

bool is_picture(const contents *file);
frl_error *picture_decode(const contents *file, picture *image);
frl_error *picture_decode_png(const contents *file, picture *image);
frl_error *picture_decode_jpeg(const contents *file, picture *image);
/* For the decoders, once they have set the sizes. */
frl_error *picture_allocate(picture *image);
/* From the TIFF structure that holds a picture's EXIF data; 0 if it states none. */
int exif_orientation(const uint8_t *tiff, size_t size);

typedef struct extent {
    size_t width;
    size_t height;
    size_t channels;
} extent;

/* The size of the picture when it is upright. */
extent picture_extent(const picture *image);
/* One row of the upright picture as grey, RGB or RGBA, from 0 to 255. */
void picture_row(const picture *image, size_t y, size_t channels, float *row);
/* The upright picture at another size, channels last, through an antialiasing triangle filter. */
float *picture_resize(const picture *image, extent size);

/* From RGB pixels. The caller frees the bytes, also after an error. */
frl_error *picture_encode_png(const uint8_t *pixels, extent size, contents *file);

/* Resizes, lays out, normalises and quantises the picture for `input`, and adds what it did to
 * `description`. `channels_first` decides where the input's shape does not. */
frl_error *picture_to_input(const picture *image, const frl_tensor *input, bool channels_first,
                            const arguments *given, array *values, char **description);

#endif
