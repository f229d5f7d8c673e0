/* Where a FRAME layer finds a frame's components, and its constants. docs/layers.md has the
 * arithmetic. */
#ifndef FERRULE_NUMERICS_FRAME_H
#define FERRULE_NUMERICS_FRAME_H

#include "checked.h"
#include "ferrule/graph.h"

enum {
    FRL_FRAME_LEAST_SIDE = 4,
    FRL_FRAME_MOST_SIDE = 1 << 15,
    FRL_FRAME_WEIGHT_BITS = 14, /* of a position's fraction */
    FRL_FRAME_ONE = 1 << FRL_FRAME_WEIGHT_BITS,
    FRL_FRAME_FACTORS = 7, /* for each output channel: see frl_frame_channel */
};

/* What one unit of the layer's transform stands for. */
#define FRL_FRAME_TRANSFORM_UNIT 0x1p-32F

/* Components that are sampled on one grid and lie together, such as NV12's U and V. */
typedef struct frl_frame_plane {
    int32_t start, stride;    /* in bytes */
    int32_t step;             /* from a sample to the next in its row */
    int32_t shift_x, shift_y; /* 1 along an axis that is subsampled */
    int32_t count;
    int32_t places[3]; /* of each component within a sample */
    int32_t width, height;
} frl_frame_plane;

/* The components, in the planes' order, are Y, U and V; R, G and B; or grey alone. */
typedef struct frl_frame_layout {
    int32_t width, height;
    int32_t bytes;
    int32_t plane_count;
    frl_frame_plane planes[3];
} frl_frame_layout;

/* One row of FACTORS. The weights here are for samples times FRL_FRAME_ONE. */
typedef struct frl_frame_channel {
    float weights[3], offset;
    float least, most;
    float fill;
} frl_frame_channel;

typedef struct frl_pixel_format_row {
    const char *name;
    int pixel_bytes; /* in the first plane */
    int plane_count;
    struct {
        uint8_t step, shift_x, shift_y, count, places[3];
        uint8_t quarters; /* where it starts, in quarters of the first plane's size */
    } planes[3];
} frl_pixel_format_row;

/* NULL for a value that is not a format. */
FRL_API const frl_pixel_format_row *frl_pixel_format_row_of(int64_t format);
/* The size, as a height and a width, of the largest picture that the tensor's shape holds. False if
 * no frame of the format has that shape. */
FRL_API bool frl_frame_extent(const frl_pixel_format_row *format, const frl_tensor *pixels,
                              int64_t extent[2]);
/* These two are for a resolved layer. */
FRL_API frl_frame_layout frl_frame_layout_of(const frl_layer *layer);
FRL_API frl_frame_channel frl_frame_channel_of(const frl_layer *layer, size_t channel);

#endif
