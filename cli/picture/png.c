#include "picture.h"

#ifdef HAVE_PNG

#include <png.h>
#include <string.h>

typedef struct decoder {
    contents rest;
    frl_error *error;
} decoder;

static void on_error(png_structp png, png_const_charp message)
{
    decoder *state = png_get_error_ptr(png);
    state->error = bad_input("the PNG is damaged: %s", message);
    png_longjmp(png, 1);
}

/* Warnings are about chunks that do not change the pixels, such as colour profiles. */
static void on_warning(png_structp png, png_const_charp message)
{
}

static void on_read(png_structp png, png_bytep target, size_t size)
{
    decoder *state = png_get_io_ptr(png);
    if (size > state->rest.size)
        png_error(png, "the file is cut short");
    memcpy(target, state->rest.bytes, size);
    state->rest.bytes += size;
    state->rest.size -= size;
}

static frl_error *decode(png_structp png, png_infop info, picture *image)
{
    png_read_info(png, info);
    png_set_expand(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    image->width = png_get_image_width(png, info);
    image->height = png_get_image_height(png, info);
    image->channels = png_get_channels(png, info);
    image->sample_bytes = png_get_bit_depth(png, info) / 8U;
    image->format = image->sample_bytes == 2 ? "16-bit PNG" : "PNG";
    TRY(picture_allocate(image));
    for (int pass = 0; pass < passes; pass++) {
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->samples + y * png_get_rowbytes(png, info), NULL);
    }
    png_read_end(png, info);
#ifdef PNG_eXIf_SUPPORTED
    png_bytep exif = NULL;
    png_uint_32 size = 0;
    if (png_get_eXIf_1(png, info, &size, &exif))
        image->orientation = exif_orientation(exif, size);
#endif
    return NULL;
}

/* Apart from its caller, whose variables a jump could otherwise lose. */
__attribute__((noinline)) static void try_decode(png_structp png, png_infop info, picture *image,
                                                 decoder *state)
{
    if (setjmp(png_jmpbuf(png)) == 0)
        state->error = decode(png, info, image);
}

frl_error *picture_decode_png(const contents *file, picture *image)
{
    decoder state = {.rest = *file};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &state, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    if (info) {
        png_set_read_fn(png, &state, on_read);
        try_decode(png, info, image, &state);
    } else {
        state.error = frl_error_create(FRL_ERROR_MEMORY, "libpng could not start");
    }
    png_destroy_read_struct(&png, &info, NULL);
    return state.error;
}

frl_error *picture_encode_png(const uint8_t *pixels, extent size, contents *file)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)size.width,
                       .height = (png_uint_32)size.height,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
    *file = (contents){allocate(bytes, 1)};
    if (!png_image_write_to_memory(&image, file->bytes, &bytes, 0, pixels, 0, NULL))
        return frl_error_create(FRL_ERROR_IO, "cannot make a PNG: %s", image.message);
    file->size = bytes;
    return NULL;
}

#else

frl_error *picture_encode_png(const uint8_t *pixels, extent size, contents *file)
{
    return bad_input("the command was built without libpng, so it cannot write a picture");
}

frl_error *picture_decode_png(const contents *file, picture *image)
{
    return bad_input("this is a PNG, but the command was built without libpng; give a .npy file");
}

#endif
