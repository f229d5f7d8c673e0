#include "picture.h"

#ifdef HAVE_JPEG

#include <jerror.h>
#include <jpeglib.h>
#include <setjmp.h>
#include <string.h>

typedef struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr handlers;
    jmp_buf escape;
    frl_error *error;
} decoder;

static void on_error(j_common_ptr jpeg)
{
    decoder *state = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    state->error = jpeg->err->msg_code == JWRN_JPEG_EOF
                       ? bad_input("the JPEG is damaged: the file is cut short")
                       : bad_input("the JPEG cannot be decoded: %s", message);
    longjmp(state->escape, 1);
}

/* After most warnings libjpeg goes on with pixels that it has made up. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless)
        on_error(jpeg);
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg)
{
    static const char prefix[6] = "Exif\0";
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
        if (marker->data_length > sizeof prefix && memcmp(marker->data, prefix, sizeof prefix) == 0)
            return exif_orientation(marker->data + sizeof prefix,
                                    marker->data_length - sizeof prefix);
    }
    return 0;
}

/* Inks are stored inverted, as Adobe's programs write them: 255 is none. */
static void inks_to_rgb(picture *image)
{
    for (size_t i = 0; i < image->width * image->height; i++) {
        const uint8_t *inks = image->samples + 4 * i;
        unsigned light = inks[3];
        for (size_t channel = 0; channel < 3; channel++)
            image->samples[3 * i + channel] = (uint8_t)((inks[channel] * light + 127) / 255);
    }
    image->channels = 3;
    image->format = "CMYK JPEG";
}

static frl_error *decode(struct jpeg_decompress_struct *jpeg, const contents *file, picture *image)
{
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file->bytes, file->size);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    jpeg_calc_output_dimensions(jpeg);
    *image = (picture){.format = "JPEG",
                       .width = jpeg->output_width,
                       .height = jpeg->output_height,
                       .channels = (size_t)jpeg->output_components,
                       .sample_bytes = 1,
                       .orientation = find_orientation(jpeg)};
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return bad_input("the JPEG has %zu channels, in no known colours", image->channels);
    TRY(picture_allocate(image));
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->samples + jpeg->output_scanline * image->width * image->channels;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (jpeg->out_color_space == JCS_CMYK)
        inks_to_rgb(image);
    return NULL;
}

/* Apart from its caller, whose variables a jump could otherwise lose. */
__attribute__((noinline)) static void try_decode(decoder *state, const contents *file,
                                                 picture *image)
{
    if (setjmp(state->escape) == 0)
        state->error = decode(&state->jpeg, file, image);
}

frl_error *picture_decode_jpeg(const contents *file, picture *image)
{
    decoder state = {0};
    state.jpeg.client_data = &state;
    state.jpeg.err = jpeg_std_error(&state.handlers);
    state.handlers.error_exit = on_error;
    state.handlers.emit_message = on_message;
    try_decode(&state, file, image);
    jpeg_destroy_decompress(&state.jpeg);
    return state.error;
}

#else

frl_error *picture_decode_jpeg(const contents *file, picture *image)
{
    return bad_input("this is a JPEG, but the command was built without libjpeg; give a .npy file");
}

#endif
