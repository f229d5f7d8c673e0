/* The part of each frame that a run shows the model, and the way back from the model's pixels. */
#include <math.h>

#include "runtime/frames/frames.h"
#include "runtime/running/runner.h"

/* In pixels. Beyond it, floats no longer tell one pixel from the next. */
#define FARTHEST 0x1p23

struct frl_cropping {
    frl_crop crop; /* of size 0 for the whole frame */
    int64_t transform[2][3];
};

static frl_value *transform_value(const frl_runner *runner, size_t frame)
{
    const frl_network *network = runner->network;
    return &runner->values[network->program
                               ->inputs[network->input_count + network->state_count + frame]];
}

frl_error *frl_crops_create(frl_runner *runner)
{
    const size_t count = runner->network->frame_count;
    runner->croppings = frl_arena_allocate(&runner->arena, count, sizeof *runner->croppings);
    if (!runner->croppings)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        frl_value *value = transform_value(runner, i);
        value->tensor.data = runner->croppings[i].transform;
        value->is_input = value->has_values = true;
    }
    return NULL;
}

bool frl_find_frame(const frl_network *network, size_t input, size_t *frame)
{
    for (*frame = 0; *frame < network->frame_count; ++*frame) {
        if (network->frames[*frame].input == input)
            return true;
    }
    return false;
}

static frl_error *about_frame(const frl_network *network, size_t frame, frl_error *error)
{
    return frl_error_wrap(error, "input '%s'",
                          frl_network_input(network, network->frames[frame].input)->name);
}

static frl_error *read_crop(const frl_crop *given, frl_crop *crop)
{
    *crop = (frl_crop){0};
    if (!given)
        return NULL;
    if (given->size < sizeof *crop)
        return frl_error_create(FRL_ERROR_ARGUMENT, "a crop needs a `size`");
    *crop = *given;
    if (!(fabsf(crop->x) < FARTHEST && fabsf(crop->y) < FARTHEST && isfinite(crop->angle)))
        return frl_error_create(FRL_ERROR_INPUT, "a crop cannot lie at (%g, %g) with the angle %g",
                                crop->x, crop->y, crop->angle);
    if (!(crop->width > 0 && crop->width < FARTHEST && crop->height > 0 && crop->height < FARTHEST))
        return frl_error_create(FRL_ERROR_INPUT, "a crop cannot be %g by %g pixels", crop->width,
                                crop->height);
    return NULL;
}

frl_error *frl_runner_set_crop(frl_runner *runner, size_t index, const frl_crop *crop)
{
    const frl_network *network = runner->network;
    size_t frame = 0;
    if (!frl_find_frame(network, index, &frame))
        return frl_error_create(FRL_ERROR_ARGUMENT,
                                "input %zu does not take frames: see the option 'frame'", index);
    frl_crop checked;
    FRL_TRY(frl_model_wrap_error(network->model,
                                 about_frame(network, frame, read_crop(crop, &checked))));
    frl_runner_recover(runner);
    runner->croppings[frame].crop = checked;
    return NULL;
}

/* Its height and width. False if the option leaves that open, and no frame has been given. */
static bool find_size(const frl_runner *runner, size_t frame, int64_t size[2])
{
    const frl_frame_input *input = &runner->network->frames[frame];
    size[0] = input->words.height;
    size[1] = input->words.width;
    return size[0] ||
           frl_frame_extent(frl_pixel_format_row_of(input->words.format),
                            &runner->values[runner->network->program->inputs[input->input]].tensor,
                            size);
}

/* Each row takes an x, a y and 1 in the model's input to one coordinate in the frame. */
static void find_transform(const frl_runner *runner, size_t frame, const int64_t size[2],
                           double transform[2][3])
{
    const frl_frame_input *input = &runner->network->frames[frame];
    frl_crop crop = runner->croppings[frame].crop;
    if (!crop.size)
        crop =
            (frl_crop){0, (float)size[1] / 2, (float)size[0] / 2, (float)size[1], (float)size[0]};
    double across = crop.width / (double)input->width;
    double down = crop.height / (double)input->height;
    if (input->words.letterboxes)
        across = down = fmax(across, down);

    /* A float is never quite a right angle, but one that is meant to be should act as one. */
    const double angle = crop.angle;
    const double quarters = angle / M_PI_2;
    const bool is_square = fabs(quarters - rint(quarters)) < 1e-6;
    const double cosine = is_square ? rint(cos(angle)) : cos(angle);
    const double sine = is_square ? rint(sin(angle)) : sin(angle);
    const double rows[2][3] = {{across * cosine, -down * sine, crop.x},
                               {across * sine, down * cosine, crop.y}};
    memcpy(transform, rows, sizeof rows);
    for (size_t i = 0; i < 2; i++)
        transform[i][2] -=
            (rows[i][0] * (double)input->width + rows[i][1] * (double)input->height) / 2;
}

/* Whether two rectangles lie apart along a side of the first. Each is a width and a height. The
 * second has its centre at `offset` from the first's, and is turned by the angle of `cosine`. */
static bool lie_apart(const double first[2], const double second[2], const double offset[2],
                      double cosine, double sine)
{
    bool are_apart = false;
    for (size_t i = 0; i < 2; i++)
        are_apart |=
            2 * fabs(offset[i]) >= first[i] + second[i] * fabs(cosine) + second[1 - i] * fabs(sine);
    return are_apart;
}

static frl_error *check_overlap(const frl_crop *crop, const int64_t size[2])
{
    const double cosine = cos((double)crop->angle);
    const double sine = sin((double)crop->angle);
    const double frame[] = {(double)size[1], (double)size[0]};
    const double own[] = {crop->width, crop->height};
    const double offset[] = {crop->x - frame[0] / 2, crop->y - frame[1] / 2};
    const double turned[] = {offset[0] * cosine + offset[1] * sine,
                             offset[1] * cosine - offset[0] * sine};
    if (!crop->size || !(lie_apart(frame, own, offset, cosine, sine) ||
                         lie_apart(own, frame, turned, cosine, sine)))
        return NULL;
    return frl_error_create(
        FRL_ERROR_INPUT, "a crop of %g by %g about (%g, %g) lies outside the frame of %dx%d",
        crop->width, crop->height, crop->x, crop->y, (int)size[1], (int)size[0]);
}

frl_error *frl_crops_begin_run(frl_runner *runner)
{
    for (size_t frame = 0; frame < runner->network->frame_count; frame++) {
        frl_cropping *cropping = &runner->croppings[frame];
        int64_t size[2];
        if (!find_size(runner, frame, size))
            continue; /* planning says what is wrong with its shape */
        FRL_TRY(about_frame(runner->network, frame, check_overlap(&cropping->crop, size)));
        double transform[2][3];
        find_transform(runner, frame, size, transform);
        for (size_t i = 0; i < 6; i++)
            frl_store_float(cropping->transform, FRL_INT64, i,
                            rint(transform[i / 3][i % 3] / FRL_FRAME_TRANSFORM_UNIT));
    }
    return NULL;
}

frl_point frl_runner_to_frame(const frl_runner *runner, size_t index, float x, float y)
{
    size_t frame = 0;
    int64_t size[2] = {0};
    if (!frl_find_frame(runner->network, index, &frame) ||
        (!find_size(runner, frame, size) && !runner->croppings[frame].crop.size))
        return (frl_point){NAN, NAN};
    double by[2][3];
    find_transform(runner, frame, size, by);
    return (frl_point){(float)(by[0][0] * x + by[0][1] * y + by[0][2]),
                       (float)(by[1][0] * x + by[1][1] * y + by[1][2])};
}
