/* Each float step here is part of the layer's definition, so none may be reordered or fused. */
#include "numerics/frame.h"

#include <math.h>

#include "backends/ref/kernels.h"

/* The first of two neighbouring samples, and the second's weight. */
typedef struct tap {
    int32_t index, weight;
} tap;

static float position(const int64_t *transform, int64_t column, int64_t row)
{
    const float across = (float)transform[0] * FRL_FRAME_TRANSFORM_UNIT;
    const float down = (float)transform[1] * FRL_FRAME_TRANSFORM_UNIT;
    const float origin = (float)transform[2] * FRL_FRAME_TRANSFORM_UNIT;
    return ((float)column + 0.5F) * across + (((float)row + 0.5F) * down + origin);
}

static tap tap_at(float at, int32_t shift, int32_t samples)
{
    const float scaled = at * (float)(FRL_FRAME_ONE >> shift) - 0.5F * FRL_FRAME_ONE;
    const int32_t fixed = (int32_t)fminf(fmaxf(scaled, 0), (float)(samples - 1) * FRL_FRAME_ONE);
    const int32_t index = FRL_MIN(fixed / FRL_FRAME_ONE, samples - 2);
    return (tap){index, fixed - index * FRL_FRAME_ONE};
}

static void sample(const frl_frame_layout *layout, const uint8_t *pixels, float x, float y,
                   float *components)
{
    for (int32_t i = 0; i < layout->plane_count; i++) {
        const frl_frame_plane *plane = &layout->planes[i];
        const tap across = tap_at(x, plane->shift_x, plane->width);
        const tap down = tap_at(y, plane->shift_y, plane->height);
        for (int32_t j = 0; j < plane->count; j++) {
            int32_t rows[2];
            for (int32_t row = 0; row < 2; row++) {
                const int32_t at = plane->start + (down.index + row) * plane->stride +
                                   across.index * plane->step + plane->places[j];
                rows[row] = pixels[at] * (FRL_FRAME_ONE - across.weight) +
                            pixels[at + plane->step] * across.weight;
            }
            *components++ =
                (float)rows[0] + (float)(rows[1] - rows[0]) * ((float)down.weight / FRL_FRAME_ONE);
        }
    }
}

static float convert(const frl_frame_channel *channel, const float *components)
{
    float sum = channel->offset;
    for (size_t i = 0; i < 3; i++)
        sum += components[i] * channel->weights[i];
    return fminf(fmaxf(sum, channel->least), channel->most);
}

frl_error *frl_ref_frame(const frl_call *call)
{
    const frl_frame_layout layout = frl_frame_layout_of(call->layer);
    const int64_t *transform = call->inputs[1];
    const frl_array result = frl_call_output(call, 0);
    const int64_t width = result.dims[2];
    const size_t channel_count = (size_t)result.dims[3];
    frl_frame_channel channels[3];
    for (size_t i = 0; i < channel_count; i++)
        channels[i] = frl_frame_channel_of(call->layer, i);

    for (int64_t at = 0; at < result.dims[1] * width && frl_goes_on(call, at); at++) {
        const float x = position(transform, at % width, at / width);
        const float y = position(transform + 3, at % width, at / width);
        const bool is_inside =
            x >= 0 && x < (float)layout.width && y >= 0 && y < (float)layout.height;
        float components[3] = {0};
        sample(&layout, call->inputs[0], x, y, components);
        for (size_t i = 0; i < channel_count; i++) {
            const float value = is_inside ? convert(&channels[i], components) : channels[i].fill;
            frl_store_float(result.data, result.type, (size_t)at * channel_count + i,
                            result.is_float ? value : rintf(value));
        }
    }
    return NULL;
}
