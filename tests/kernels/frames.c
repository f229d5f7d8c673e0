/* Sampling a frame. Places and weights are multiples of an eighth, so every step is exact. */
#include "backends/cpu/jobs/frame.h"
#include "harness.h"

enum {
    TO_BYTES = 1,
    ROTATED = 2,
};

/* The planes follow one another, and the last ends with its last sample. */
static frl_frame_layout draw_layout(trial *t)
{
    const frl_pixel_format_row *format =
        frl_pixel_format_row_of((int64_t)draw_size(t, 1, FRL_PIXELS_UYVY, FRL_PIXELS_NV12));
    frl_frame_layout layout = {(int32_t)draw_size(t, 4, 150, 1920)};
    layout.height = (int32_t)draw_size(t, 4, 12, 48);
    for (; layout.plane_count < format->plane_count; layout.plane_count++) {
        const int32_t i = layout.plane_count;
        frl_frame_plane *plane = &layout.planes[i];
        *plane = (frl_frame_plane){layout.bytes,
                                   0,
                                   format->planes[i].step,
                                   format->planes[i].shift_x,
                                   format->planes[i].shift_y,
                                   format->planes[i].count};
        for (int32_t j = 0; j < plane->count; j++)
            plane->places[j] = format->planes[i].places[j];
        plane->width = (layout.width + plane->shift_x) >> plane->shift_x;
        plane->height = (layout.height + plane->shift_y) >> plane->shift_y;
        plane->stride = plane->width * plane->step + (int32_t)draw_size(t, 0, 3, 0);
        layout.bytes += (plane->height - 1) * plane->stride + plane->width * plane->step;
    }
    return layout;
}

static void draw_transform(trial *t, frl_cpu_framing *job)
{
    const int32_t sides[] = {job->layout.width, job->layout.height};
    for (size_t axis = 0; axis < 2; axis++) {
        float *row = job->transform[axis];
        row[axis] = (float)draw_size(t, 0, 60, 40) / 8 - 2;
        row[!axis] = t->variant & ROTATED ? (float)draw_size(t, 0, 8, 5) / 8 - 0.5F : 0;
        row[2] = (float)draw_size(t, 0, 8 * (size_t)sides[axis] + 16, 16) / 8 - 2;
    }
}

static double interpolate(const frl_frame_plane *plane, const uint8_t *first, double x, double y)
{
    x = fmin(fmax(ldexp(x, -plane->shift_x) - 0.5, 0), plane->width - 1);
    y = fmin(fmax(ldexp(y, -plane->shift_y) - 0.5, 0), plane->height - 1);
    double sum = 0;
    for (ptrdiff_t row = (ptrdiff_t)y; row <= (ptrdiff_t)ceil(y); row++)
        for (ptrdiff_t column = (ptrdiff_t)x; column <= (ptrdiff_t)ceil(x); column++)
            sum += first[row * plane->stride + column * plane->step] *
                   (1 - fabs(x - (double)column)) * (1 - fabs(y - (double)row));
    return sum;
}

static double expected_value(const frl_cpu_framing *job, const frl_frame_channel *channel,
                             size_t column, size_t row)
{
    double at[2];
    for (size_t axis = 0; axis < 2; axis++) {
        const float *by = job->transform[axis];
        at[axis] = ((double)column + 0.5) * by[0] + ((double)row + 0.5) * by[1] + by[2];
    }
    if (at[0] < 0 || at[0] >= job->layout.width || at[1] < 0 || at[1] >= job->layout.height)
        return channel->fill;
    double sum = channel->offset;
    const float *weight = channel->weights;
    for (int32_t i = 0; i < job->layout.plane_count; i++) {
        const frl_frame_plane *plane = &job->layout.planes[i];
        for (int32_t j = 0; j < plane->count; j++)
            sum += (double)*weight++ * FRL_FRAME_ONE *
                   interpolate(plane, job->pixels + plane->start + plane->places[j], at[0], at[1]);
    }
    return clamped(sum, channel->least, channel->most);
}

static void check_frame(trial *t)
{
    frl_cpu_framing job = {draw_layout(t), .gives_bytes = t->variant & TO_BYTES};
    job.channel_count = draw_size(t, 0, 3, 3) ? 3 : 1;
    const float least = draw_bool(t) ? -128 : 0;
    for (size_t i = 0; i < job.channel_count; i++) {
        frl_frame_channel *channel = &job.channels[i];
        *channel = (frl_frame_channel){{0}, least + 9, least + 2, least + 255};
        channel->fill = least + (float)draw(t, 0, 255);
        for (size_t j = 0; j < 3; j++)
            channel->weights[j] = (float)draw(t, -2, 6) / 8 / FRL_FRAME_ONE;
    }
    draw_transform(t, &job);
    job.width = draw_size(t, 1, draw_bool(t) ? 40 : 200, 640);
    job.first_row = draw_size(t, 0, 2, 0);
    job.rows = draw_size(t, 1, 4, 16);
    job.pixels = new_bytes(t, (size_t)job.layout.bytes);
    job.scratch =
        new_output(t, frl_round_up(job.width, t->kernels->lanes) * FRL_CPU_FRAME_WORDS * 4);

    const size_t row_values = job.width * job.channel_count;
    const size_t count = (job.first_row + job.rows) * row_values;
    const size_t bytes = count * (job.gives_bytes ? 1 : sizeof(float));
    void *expected = new_output(t, bytes);
    job.y = new_output(t, bytes);
    for (size_t at = job.first_row * row_values; at < count; at++) {
        const double value = expected_value(&job, &job.channels[at % job.channel_count],
                                            at % row_values / job.channel_count, at / row_values);
        if (job.gives_bytes)
            ((uint8_t *)expected)[at] = (uint8_t)lrint(value);
        else
            ((float *)expected)[at] = (float)value;
    }
    RUN(t, job.rows * job.width, t->kernels->sample_frame(&job));
    expect_bytes(t, expected, job.y, bytes);
}

const kernel_case frame_cases[] = {
    {"frame_f32", check_frame},
    {"frame_q8", check_frame, TO_BYTES},
    {"frame_rotated_f32", check_frame, ROTATED},
    {"frame_rotated_q8", check_frame, ROTATED | TO_BYTES},
    {NULL},
};
