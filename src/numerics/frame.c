#include "frame.h"

#define LUMA        \
    {               \
        1, 0, 0, 1, \
        {           \
            0       \
        }           \
    }

static const frl_pixel_format_row formats[] = {
    [FRL_PIXELS_GREY] = {"grey", 1, 1, {LUMA}},
    [FRL_PIXELS_RGB] = {"rgb", 3, 1, {{3, 0, 0, 3, {0, 1, 2}}}},
    [FRL_PIXELS_BGR] = {"bgr", 3, 1, {{3, 0, 0, 3, {2, 1, 0}}}},
    [FRL_PIXELS_RGBA] = {"rgba", 4, 1, {{4, 0, 0, 3, {0, 1, 2}}}},
    [FRL_PIXELS_BGRA] = {"bgra", 4, 1, {{4, 0, 0, 3, {2, 1, 0}}}},
    [FRL_PIXELS_NV12] = {"nv12", 1, 2, {LUMA, {2, 1, 1, 2, {0, 1}, 4}}},
    [FRL_PIXELS_NV21] = {"nv21", 1, 2, {LUMA, {2, 1, 1, 2, {1, 0}, 4}}},
    [FRL_PIXELS_I420] = {"i420", 1, 3, {LUMA, {1, 1, 1, 1, {0}, 4}, {1, 1, 1, 1, {0}, 5}}},
    [FRL_PIXELS_YUYV] = {"yuyv", 2, 2, {{2, 0, 0, 1, {0}}, {4, 1, 0, 2, {1, 3}}}},
    [FRL_PIXELS_UYVY] = {"uyvy", 2, 2, {{2, 0, 0, 1, {1}}, {4, 1, 0, 2, {0, 2}}}},
};

const frl_pixel_format_row *frl_pixel_format_row_of(int64_t format)
{
    return format > 0 && format < (int64_t)FRL_COUNT_OF(formats) ? &formats[format] : NULL;
}

bool frl_frame_extent(const frl_pixel_format_row *format, const frl_tensor *pixels,
                      int64_t extent[2])
{
    const int rank = frl_tensor_rank(pixels);
    const int64_t *dims = frl_tensor_dims(pixels);
    if (rank != 2 && (rank != 3 || dims[2] != format->pixel_bytes))
        return false;
    const bool has_chroma_rows = format->planes[1].shift_y;
    extent[0] = has_chroma_rows ? dims[0] / 3 * 2 : dims[0];
    extent[1] = rank == 3 ? dims[1] : dims[1] / format->pixel_bytes;
    if (has_chroma_rows && (dims[0] % 3 || dims[1] % 2))
        return false;
    extent[1] -= format->planes[1].shift_x ? extent[1] % 2 : 0;
    return true;
}

frl_frame_layout frl_frame_layout_of(const frl_layer *layer)
{
    const frl_tensor *pixels = frl_layer_input(layer, 0);
    const frl_pixel_format_row *format = &formats[frl_layer_int(layer, FRL_ATTR_PIXEL_FORMAT)];
    const int64_t *visible = frl_layer_ints(layer, FRL_ATTR_WINDOW, NULL);
    int64_t extent[2] = {0};
    frl_frame_extent(format, pixels, extent);
    frl_frame_layout layout = {(int32_t)visible[1], (int32_t)visible[0],
                               (int32_t)frl_tensor_count(pixels), format->plane_count};
    const int32_t stride = (int32_t)(layout.bytes / frl_tensor_dims(pixels)[0]);
    for (int i = 0; i < format->plane_count; i++) {
        frl_frame_plane *plane = &layout.planes[i];
        plane->step = format->planes[i].step;
        plane->shift_x = format->planes[i].shift_x;
        plane->shift_y = format->planes[i].shift_y;
        plane->count = format->planes[i].count;
        for (int j = 0; j < plane->count; j++)
            plane->places[j] = format->planes[i].places[j];
        plane->start = (int32_t)(extent[0] * stride * format->planes[i].quarters / 4);
        plane->stride = plane->step == 1 ? stride >> plane->shift_x : stride;
        plane->width = (layout.width + plane->shift_x) >> plane->shift_x;
        plane->height = (layout.height + plane->shift_y) >> plane->shift_y;
    }
    return layout;
}

frl_frame_channel frl_frame_channel_of(const frl_layer *layer, size_t channel)
{
    const double *row =
        frl_layer_floats(layer, FRL_ATTR_FACTORS, NULL) + channel * FRL_FRAME_FACTORS;
    frl_frame_channel result = {{0}, (float)row[3], (float)row[4], (float)row[5], (float)row[6]};
    for (size_t i = 0; i < 3; i++)
        result.weights[i] = (float)(row[i] / FRL_FRAME_ONE);
    return result;
}
